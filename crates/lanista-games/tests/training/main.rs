//! The trainers, on the built-in games.

mod growth;
mod learning;
mod ranks;
mod robustness;
mod trajectories;

use std::sync::{Arc, Mutex};

use lanista_rl::settings::{Hyperparameters, OnPolicy, Sac, Settings};
use lanista_rl::*;

/// Starts every behaviour from one function, and keeps what a run reports.
struct Harness<'h> {
    start: Box<dyn FnMut(&BehaviorSpec) -> Recruit + 'h>,
    returns: Vec<(String, f64)>,
    summaries: Vec<Statistics>,
    checkpoints: Arc<Mutex<Vec<Checkpoint>>>,
}

impl Hooks for Harness<'_> {
    fn begin(&mut self, _: &str, spec: &BehaviorSpec) -> Result<Recruit, Cause> {
        let checkpoints = self.checkpoints.clone();
        let save: Save = Arc::new(move |checkpoint| {
            checkpoints.lock().unwrap().push(checkpoint);
            Ok(())
        });
        Ok(Recruit { save: Some(save), ..(self.start)(spec) })
    }

    fn summarize(&mut self, summary: Summary<'_>) -> Result<(), Cause> {
        self.summaries.push(summary.statistics);
        Ok(())
    }

    fn episode(&mut self, behavior: &str, totals: Totals) {
        self.returns
            .extend((!totals.outlived).then(|| (behavior.to_owned(), totals.reward + totals.group_reward)));
    }
}

impl<'h> Harness<'h> {
    fn starting(start: impl FnMut(&BehaviorSpec) -> Recruit + 'h) -> Harness<'h> {
        Harness {
            start: Box::new(start),
            returns: Vec::new(),
            summaries: Vec::new(),
            checkpoints: Arc::default(),
        }
    }

    fn fresh(settings: &'h Settings, seed: u64) -> Harness<'h> {
        Harness::starting(move |spec| State::new(spec.clone(), settings.clone(), seed).unwrap().into())
    }

    fn train(&mut self, mut game: impl Environment, options: RunOptions) -> Result<(), Error> {
        let (mut run, mut outcome) = (Run::new(options), Ok(()));
        while outcome.is_ok() && !run.is_finished() {
            outcome = run.advance(&mut game, self);
        }
        outcome.and(run.finish())
    }

    fn last_checkpoint(&self) -> Checkpoint {
        self.checkpoints.lock().unwrap().last().unwrap().clone()
    }

    fn mean_of_last(&self, behavior: &str, episodes: usize) -> f64 {
        let own = self.returns.iter().rev().filter(|(name, _)| name == behavior);
        own.take(episodes).map(|(_, total)| total).sum::<f64>() / episodes as f64
    }
}

fn on_policy(settings: &mut Settings) -> &mut OnPolicy {
    let Hyperparameters::OnPolicy(own) = &mut settings.hyperparameters else { panic!("not on-policy") };
    own
}

fn sac(settings: &mut Settings) -> &mut Sac {
    let Hyperparameters::Sac(own) = &mut settings.hyperparameters else { panic!("not SAC") };
    own
}

/// The base settings of ML-Agents' own learning tests.
fn base(trainer_type: settings::TrainerType) -> Settings {
    use settings::Schedule::{Constant, Linear};
    let mut settings = Settings { summary_freq: 500, ..Settings::of(trainer_type) };
    match &mut settings.hyperparameters {
        Hyperparameters::OnPolicy(own) => {
            (own.learning_rate, own.batch_size, own.buffer_size) = (5e-3, 16, 64);
            (own.learning_rate_schedule, own.beta_schedule, own.epsilon_schedule) =
                (Constant, Some(Linear), Some(Linear));
            (settings.network_settings.hidden_units, settings.max_steps) = (32, 3000);
        }
        Hyperparameters::Sac(own) => {
            (own.learning_rate, own.batch_size, own.buffer_size, own.buffer_init_steps) =
                (5e-3, 8, 5000, 100);
            (own.tau, own.init_entcoef) = (0.01, 0.01);
            (settings.network_settings.hidden_units, settings.max_steps) = (16, 1000);
        }
    }
    settings.network_settings.num_layers = 1;
    settings
}

const NUMBER: SensorKind = SensorKind::Vector { len: 1 };

/// A game whose every step is shown to a function, which may change it.
struct Watched<F>(lanista_games::Playground, F);

impl<F: FnMut(&mut Step)> Environment for Watched<F> {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        self.0.observe(step).map(|()| self.1(step))
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.0.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.0.configure(parameters, reset)
    }
}
