//! Everything that learning needs in order to go on.

mod inherit;
mod league;
mod score;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lanista_graph::Weights;
use serde::{Deserialize, Serialize};

pub use self::league::League;
pub(crate) use self::league::elo_change;
pub(crate) use self::score::EpisodeLog;
pub use self::score::Score;
use crate::algorithms::Counters;
use crate::buffers::Experience;
use crate::env::BehaviorSpec;
use crate::error::Error;
use crate::model::{MemoryNeeds, Model};
use crate::networks::Moments;
use crate::settings::Settings;

/// One behaviour's state. A clone is a snapshot that shares the large parts.
#[derive(Clone, Debug)]
pub struct State {
    /// The structure of its networks.
    pub model: Arc<Model>,
    /// Their values, and their optimisers' state.
    pub weights: Weights,
    /// What the normaliser has seen. The normaliser's parameters in `weights` are derived from it.
    pub moments: Moments,
    /// Its counters and scores.
    pub progress: Progress,
    /// The past policies of self-play.
    pub snapshots: Vec<Weights>,
    /// The steps not yet learnt from, or the replay buffer.
    pub buffer: Vec<Arc<Experience>>,
}

/// How far a behaviour has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Every random number is a function of this and of the counters below.
    pub seed: u64,
    /// The decisions that have been handed to the learner.
    pub step: u64,
    /// The batches of decisions that have been made.
    pub inferences: u64,
    /// The updates that have been started.
    pub updates: u64,
    /// The gradient steps that the policy has taken and kept, not counting those of cloning.
    pub optimizer_steps: u64,
    /// The algorithm's update schedule.
    pub schedule: Counters,
    /// The latest episodes' returns, for lessons.
    pub recent_returns: VecDeque<f32>,
    /// Its self-play. It is carried along while the settings have none.
    pub league: Option<League>,
    /// The return, own and group, smoothed over summaries.
    pub smoothed_return: Option<Score>,
    /// The highest smoothed return or, in self-play, ELO, under the latest conditions.
    pub best: Option<Score>,
}

/// What the behaviours of a run have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunProgress {
    /// Counts the run's checkpoints, so the highest marks the newest.
    pub serial: u64,
    /// By environment parameter. Those that the run's settings do not mention are carried along.
    pub lessons: BTreeMap<String, LessonProgress>,
    /// The teams of self-play in the order they will learn. The first is learning.
    pub rotation: VecDeque<i32>,
}

/// Where one environment parameter stands in its curriculum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LessonProgress {
    /// The lesson, from zero.
    pub number: usize,
    /// The smoothed reward that ends it.
    pub measure: f64,
}

/// Why a checkpoint was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointReason {
    /// `checkpoint_interval` came round, or someone asked.
    Scheduled,
    /// Only so that a crash loses little.
    Autosave,
    /// The behaviour has never done better.
    Best,
    /// The behaviour stops.
    Final,
}

/// A behaviour's state at one moment of a run.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// The behaviour's own.
    pub state: State,
    /// The run's.
    pub run: RunProgress,
    /// Why it was taken.
    pub reason: CheckpointReason,
    /// The mean return of the episodes since the last update.
    pub reward: Option<f64>,
}

impl State {
    /// A behaviour that has learnt nothing yet. Settings that could not train it on this machine are refused.
    pub fn new(spec: BehaviorSpec, settings: Settings, seed: u64) -> Result<State, Error> {
        let shapes = Model::shapes(&spec, &settings)?;
        MemoryNeeds::new(&spec, &settings, shapes.params()).check(0, 0.0)?;
        State::unchecked(spec, settings, seed)
    }

    /// As [`State::new`], but without asking whether training would fit in memory: for weights to be filled in.
    pub fn unchecked(spec: BehaviorSpec, settings: Settings, seed: u64) -> Result<State, Error> {
        let mut weights = Weights::default();
        let model = Model::declare(&spec, &settings, seed, &mut weights)?;
        Ok(State {
            model: Arc::new(model),
            weights,
            moments: Moments::new(&spec, settings.algorithm.architecture()),
            progress: Progress { seed, ..Progress::default() },
            snapshots: Vec::new(),
            buffer: Vec::new(),
        })
    }
}
