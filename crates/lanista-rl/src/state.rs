//! Everything that learning would need in order to go on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lanista_engine::Cause;
use lanista_graph::Weights;
use serde::{Deserialize, Serialize};

use crate::cadence::Cadence;
use crate::footprint;
use crate::settings::Settings;
use crate::{
    BehaviorSpec, CUMULATIVE_REWARD, Error, Experience, GROUP_REWARD, League, Model, Moments, Statistics,
    Tally,
};

/// The share of a smoothed return that comes from earlier summaries: TensorBoard's default.
const SMOOTHING: f64 = 0.6;

/// One behaviour's state. A clone is a snapshot that shares the large parts.
#[derive(Clone, Debug)]
pub struct State {
    pub model: Arc<Model>,
    pub weights: Weights,
    pub progress: Progress,
    /// The past policies of self-play.
    pub snapshots: Vec<Weights>,
    /// The steps not yet learnt from, or the replay buffer.
    pub buffer: Vec<Arc<Experience>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Every random number is a function of this and of the counters below.
    pub seed: u64,
    pub step: u64,
    /// How many batches of decisions have been made.
    pub inferences: u64,
    pub cadence: Cadence,
    pub moments: Moments,
    /// The latest episodes' returns, for lessons.
    pub recent_returns: VecDeque<f32>,
    pub league: Option<League>,
    /// The return, own and group, smoothed over summaries.
    pub smoothed_return: Option<Score>,
    /// The highest smoothed return so far or, in self-play, ELO.
    pub best: Option<Score>,
}

/// Returns in different lessons cannot be compared, so any in a later lesson is higher.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Score {
    pub lessons_passed: usize,
    pub value: f64,
}

impl Progress {
    /// Takes in a summary's statistics, and returns whether the behaviour has never done better.
    pub(crate) fn score(&mut self, statistics: &Statistics, lessons_passed: usize) -> bool {
        let Some(own) = statistics.get(CUMULATIVE_REWARD) else { return false };
        let latest = own.mean() + statistics.get(GROUP_REWARD).map_or(0.0, Tally::mean);
        let before = self
            .smoothed_return
            .filter(|score| score.lessons_passed == lessons_passed)
            .map_or(latest, |score| score.value);
        let smoothed = Score { lessons_passed, value: SMOOTHING * before + (1.0 - SMOOTHING) * latest };
        let score =
            Some(self.league.as_ref().map_or(smoothed, |league| Score { lessons_passed, value: league.elo }));
        let is_best = score > self.best;
        (self.smoothed_return, self.best) = (Some(smoothed), if is_best { score } else { self.best });
        is_best
    }
}

/// What the behaviours of a run have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    /// Counts the run's checkpoints, so the highest marks the newest.
    pub serial: u64,
    /// Each environment parameter's lesson, and the smoothed measure that ends it.
    pub lessons: BTreeMap<String, (usize, f64)>,
    /// The teams of self-play in the order they will learn. The first is learning.
    pub rotation: VecDeque<i32>,
}

/// Why a checkpoint was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// `checkpoint_interval` came round, or someone asked.
    Scheduled,
    /// Only so that a crash loses little.
    Precaution,
    /// The behaviour has never done better.
    Best,
    Final,
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub state: State,
    pub course: Course,
    pub occasion: Occasion,
    /// The mean return of the episodes since the last update.
    pub reward: Option<f64>,
}

/// Stores a checkpoint. It is called on a worker, for one checkpoint of a behaviour at a time.
pub type Save = Arc<dyn Fn(Checkpoint) -> Result<(), Cause> + Send + Sync>;

impl State {
    /// A behaviour that has learnt nothing yet.
    pub fn new(spec: BehaviorSpec, settings: Settings, seed: u64) -> Result<State, Error> {
        settings.validate()?;
        footprint::check(&spec, &settings).map_err(Error::Unsuitable)?;
        State::unchecked(spec, settings, seed)
    }

    /// A lower bound on the parameters, to refuse a file that claims more than it could hold.
    pub fn least_parameters(spec: &BehaviorSpec, settings: &Settings) -> f64 {
        footprint::least_parameters(spec, settings)
    }

    /// As [`State::new`], but without asking whether training would fit in memory: for weights to be filled in.
    pub fn unchecked(spec: BehaviorSpec, settings: Settings, seed: u64) -> Result<State, Error> {
        let (model, weights) = Model::new(spec, settings, seed)?;
        let progress = Progress { seed, moments: Moments::new(&model.spec), ..Progress::default() };
        Ok(State { model: Arc::new(model), weights, progress, snapshots: Vec::new(), buffer: Vec::new() })
    }
}
