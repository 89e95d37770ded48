//! The lines that `mlagents-learn` prints, for wherever the dashboard is not shown.

use std::time::Instant;

use lanista_experiment::train::Observer;
use lanista_rl::run::{self, Behavior, Summary};
use lanista_rl::statistics::{CUMULATIVE_REWARD, ELO, GROUP_REWARD};

use crate::{config, console};

pub struct PlainLines {
    started: Instant,
}

impl Default for PlainLines {
    fn default() -> PlainLines {
        PlainLines { started: Instant::now() }
    }
}

impl Observer for PlainLines {}

impl run::Observer for PlainLines {
    fn began(&mut self, behavior: &Behavior) {
        if console::shows_info() {
            tracing::info!("Hyperparameters for behavior name {}: ", behavior.name());
            console::print(&config::listing(behavior.settings()));
        }
    }

    fn summary(&mut self, Summary { behavior, step, statistics }: &Summary<'_>) {
        let rewards = match (statistics.get(CUMULATIVE_REWARD), statistics.get(GROUP_REWARD)) {
            (Some(own), Some(group)) => {
                format!("Mean Reward: {:.3}. Mean Group Reward: {:.3}", own.mean(), group.mean())
            }
            (Some(own), None) => {
                format!("Mean Reward: {:.3}. Std of Reward: {:.3}", own.mean(), own.deviation())
            }
            (None, _) => "No episode was completed since last summary".to_owned(),
        };
        let name = behavior.name();
        let seconds = self.started.elapsed().as_secs_f64();
        let activity = if behavior.is_learning() { "Training" } else { "Not Training" };
        let elo = statistics.get(ELO).map_or(String::new(), |elo| format!(" ELO: {:.3}.", elo.mean()));
        tracing::info!("{name}. Step: {step}. Time Elapsed: {seconds:.3} s. {rewards}. {activity}.{elo}");
    }
}
