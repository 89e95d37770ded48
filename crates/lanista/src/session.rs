//! What happens around learning: how each behaviour starts, and where its statistics and checkpoints go.

use std::time::Instant;

use lanista_rl::{
    BehaviorSpec, CUMULATIVE_REWARD, ELO, GROUP_REWARD, Hooks, Recordings, Recruit, State, Summary, Totals,
};
use lanista_unity::{ImageOrder, Package};
use serde_json::Value;

use crate::config::Config;
use crate::dashboard::Board;
use crate::results::History;
use crate::results::status::Gauges;
use crate::{Result, console, recordings};

pub struct Session {
    pub config: Config,
    pub history: History,
    pub seed: i32,
    pub package: Package,
    pub image_order: Option<ImageOrder>,
    pub gauges: Gauges,
    /// `None` prints plain lines.
    pub board: Option<Board>,
    pub started: Instant,
}

impl Hooks for Session {
    fn begin(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<Recruit> {
        let settings = self.config.settings_for(behavior)?;
        let listing = listing(&serde_json::to_value(&settings)?, 0);
        if self.board.is_none() {
            tracing::info!("Hyperparameters for behavior name {behavior}: ");
            console::print(&listing);
        }
        let mut state = State::new(spec.clone(), settings, self.seed as u64)?;
        let save = self.history.begin(behavior, &mut state, self.package, listing)?;
        let mut recordings = Recordings::default();
        if !self.config.checkpoint_settings.inference {
            // A model that Unity could not load must fail now, not after the training.
            lanista_unity::export(&state.model, &state.weights, self.package)?;
            let image_order = self.image_order.unwrap_or(self.package.image_order());
            recordings = recordings::load(&state.model.settings, spec, image_order)?;
        }
        Ok(Recruit { state, recordings, save })
    }

    fn summarize(&mut self, Summary { trainer, step, statistics }: Summary<'_>) -> Result<()> {
        let behavior = trainer.name();
        self.history.summarize(behavior, trainer.progress().step, step, &statistics);
        self.gauges.add(behavior, trainer.step(), trainer.is_learning(), &statistics);
        if let Some(board) = &mut self.board {
            board.summarize(behavior, &statistics);
            return Ok(());
        }
        let rewards = match (statistics.get(CUMULATIVE_REWARD), statistics.get(GROUP_REWARD)) {
            (Some(own), Some(group)) => {
                format!("Mean Reward: {:.3}. Mean Group Reward: {:.3}", own.mean(), group.mean())
            }
            (Some(own), None) => {
                format!("Mean Reward: {:.3}. Std of Reward: {:.3}", own.mean(), own.deviation())
            }
            (None, _) => "No episode was completed since last summary".to_owned(),
        };
        let seconds = self.started.elapsed().as_secs_f64();
        let activity = if trainer.is_learning() { "Training" } else { "Not Training" };
        let elo = statistics.get(ELO).map_or(String::new(), |elo| format!(" ELO: {:.3}.", elo.mean()));
        tracing::info!("{behavior}. Step: {step}. Time Elapsed: {seconds:.3} s. {rewards}. {activity}.{elo}");
        Ok(())
    }

    fn episode(&mut self, behavior: &str, totals: Totals) {
        if let Some(board) = &mut self.board {
            board.episode(behavior, totals.reward + totals.group_reward);
        }
    }
}

/// Settings in the layout that `mlagents-learn` prints.
fn listing(settings: &Value, depth: usize) -> String {
    let line = |(key, value): (&String, &Value)| {
        let text = match value {
            Value::Object(_) => format!("\n{}", listing(value, depth + 1)),
            Value::Null => "None\n".to_owned(),
            Value::Bool(on) => if *on { "True\n" } else { "False\n" }.to_owned(),
            Value::String(text) => console::one_line(text) + "\n",
            other => format!("{other}\n"),
        };
        format!("\t{}{key}:\t{text}", "  ".repeat(depth))
    };
    settings.as_object().into_iter().flatten().map(line).collect()
}
