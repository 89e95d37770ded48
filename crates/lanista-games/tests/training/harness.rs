//! Runs a game, and keeps what the run reports.

use std::sync::{Arc, Mutex};

use lanista_graph::NoiseKey;
use lanista_rl::env::{BehaviorSpec, Record, Team};
use lanista_rl::networks::Transfer;
use lanista_rl::rollout::{Inference, Totals};
use lanista_rl::run::{BehaviorBuilder, BehaviorSetup, CheckpointSink, Observer, RunOptions, Summary};
use lanista_rl::settings::Settings;
use lanista_rl::state::{Checkpoint, Score, State};
use lanista_rl::statistics::Statistics;
use lanista_rl::{Cause, Environment, Error, Run};

pub struct Harness<'h> {
    builder: Builder<'h>,
    pub log: Log,
}

/// Starts every behaviour from one function, or from its last checkpoint if it has one.
struct Builder<'h> {
    start: Box<dyn FnMut(&BehaviorSpec) -> BehaviorSetup + 'h>,
    /// Each with its Behavior Name, in the order they were stored.
    checkpoints: Arc<Mutex<Vec<(String, Checkpoint)>>>,
    transfers: Vec<Transfer>,
}

#[derive(Default)]
pub struct Log {
    /// Each with its Behavior Name.
    returns: Vec<(String, f64)>,
    pub summaries: Vec<Statistics>,
    /// At each summary that had one.
    pub smoothed_returns: Vec<Score>,
}

impl Builder<'_> {
    fn last_of(&self, behavior: &str) -> Option<Checkpoint> {
        let checkpoints = self.checkpoints.lock().unwrap();
        checkpoints.iter().rfind(|(name, _)| name == behavior).map(|(_, checkpoint)| checkpoint.clone())
    }
}

impl BehaviorBuilder for Builder<'_> {
    fn build(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<BehaviorSetup, Cause> {
        let mut setup = (self.start)(spec);
        if let Some(earlier) = self.last_of(behavior) {
            self.transfers.push(setup.state.inherit(earlier.state, true)?);
        }
        let name = behavior.to_owned();
        let checkpoints = self.checkpoints.clone();
        let sink: CheckpointSink = Arc::new(move |checkpoint| {
            checkpoints.lock().unwrap().push((name.clone(), checkpoint));
            Ok(())
        });
        Ok(BehaviorSetup { sink: Some(sink), ..setup })
    }
}

impl Observer for Log {
    fn summary(&mut self, summary: &Summary<'_>) {
        self.summaries.push(summary.statistics.clone());
        self.smoothed_returns.extend(summary.behavior.progress().smoothed_return.clone());
    }

    fn episode(&mut self, behavior: &str, totals: Totals) {
        if !totals.outlived {
            self.returns.push((behavior.to_owned(), totals.reward + totals.group_reward));
        }
    }
}

impl<'h> Harness<'h> {
    pub fn starting(start: impl FnMut(&BehaviorSpec) -> BehaviorSetup + 'h) -> Harness<'h> {
        let builder = Builder { start: Box::new(start), checkpoints: Arc::default(), transfers: Vec::new() };
        Harness { builder, log: Log::default() }
    }

    pub fn fresh(settings: &Settings, seed: u64) -> Harness<'h> {
        let settings = settings.clone();
        Harness::starting(move |spec| State::new(spec.clone(), settings.clone(), seed).unwrap().into())
    }

    /// A harness that goes on from this one's checkpoints, with other settings.
    pub fn resumed(&self, settings: &Settings) -> Harness<'h> {
        let resumed = Harness::fresh(settings, 1);
        resumed.builder.checkpoints.lock().unwrap().clone_from(&self.builder.checkpoints.lock().unwrap());
        resumed
    }

    /// A new run, from the progress of the newest checkpoint if there is one.
    pub fn new_run(&self, options: RunOptions) -> Run {
        let newest = self.checkpoints().into_iter().max_by_key(|checkpoint| checkpoint.run.serial);
        let progress = newest.map(|checkpoint| checkpoint.run).unwrap_or_default();
        Run::new(RunOptions { progress, ..options }).unwrap()
    }

    pub fn train(&mut self, mut game: impl Environment, options: RunOptions) -> Result<(), Error> {
        self.new_run(options).complete(&mut game, &mut self.builder, &mut self.log)
    }

    pub fn advance(&mut self, run: &mut Run, game: &mut dyn Environment) -> Result<(), Error> {
        run.advance(game, &mut self.builder, &mut self.log)
    }

    /// Advances a run until the game has been answered this many more times.
    pub fn play(&mut self, run: &mut Run, game: &mut dyn Environment, exchanges: u64) {
        let end = run.timings().exchanges + exchanges;
        while run.timings().exchanges < end {
            self.advance(run, game).unwrap();
        }
    }

    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        self.builder.checkpoints.lock().unwrap().iter().map(|(_, checkpoint)| checkpoint.clone()).collect()
    }

    pub fn last_checkpoint(&self) -> Checkpoint {
        self.checkpoints().pop().unwrap()
    }

    pub fn last_checkpoint_of(&self, behavior: &str) -> Checkpoint {
        self.builder.last_of(behavior).unwrap()
    }

    /// One for each behaviour that was built from a checkpoint.
    pub fn transfers(&self) -> &[Transfer] {
        &self.builder.transfers
    }

    pub fn mean_of_last(&self, behavior: &str, episodes: usize) -> f64 {
        let own = self.log.returns.iter().rev().filter(|(name, _)| name == behavior);
        own.take(episodes).map(|(_, total)| total).sum::<f64>() / episodes as f64
    }
}

pub fn on_threads(threads: usize) -> RunOptions {
    RunOptions { threads, ..RunOptions::default() }
}

pub fn is_finite(checkpoint: &Checkpoint) -> bool {
    checkpoint.state.weights.iter().all(|(_, tensor)| tensor.is_finite())
}

/// What a policy does, given one row for each sensor.
pub fn act(state: &State, observations: &[Vec<f32>]) -> Vec<f32> {
    let mut team = Team::new("B", 0, Arc::new(state.model.spec().clone()));
    for (column, row) in team.observations.columns.iter_mut().zip(observations) {
        column.push(row).unwrap();
    }
    team.push(Record::default(), None);
    let mut inference = Inference::new(&state.model.policy).unwrap();
    inference.decide(&team, [], &state.weights, NoiseKey::default()).unwrap().for_game.to_vec()
}
