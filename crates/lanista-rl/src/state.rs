//! Everything that learning would need in order to go on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lanista_engine::Cause;
use lanista_graph::Weights;
use serde::{Deserialize, Serialize};

use crate::cadence::Cadence;
use crate::settings::Settings;
use crate::{BehaviorSpec, Error, Experience, League, Model, Moments};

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
        let (model, weights) = Model::new(spec, settings, seed)?;
        let progress = Progress { seed, moments: Moments::new(&model.spec), ..Progress::default() };
        Ok(State { model: Arc::new(model), weights, progress, snapshots: Vec::new(), buffer: Vec::new() })
    }
}
