//! The learning algorithms, each in a folder with its settings, networks, losses, update and schedule.
//!
//! An algorithm comes in four parts, which a behaviour makes in this order:
//!
//! 1. [`Algorithm`]: its hyperparameters, and what it needs of acting.
//! 2. [`Networks`]: its critics and optimisers, beside the actor that every behaviour has.
//! 3. [`UpdateSchedule`]: when to learn. It lives on the game's thread, which so never has to ask the learner.
//! 4. [`Trainer`]: its buffer and its update. It lives on the learner's thread.
//!
//! Devices, checkpoints, self-play and the undoing of bad updates are not an algorithm's concern. The example
//! `reinforce` of `lanista-games` adds one from outside this crate, through [`AlgorithmSettings::Custom`].

pub mod auto;
pub(crate) mod cloning;
mod critic;
pub mod poca;
pub mod ppo;
mod registry;
pub mod sac;
mod schedule;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use lanista_graph::{NoiseKey, Weights};

pub use self::cloning::Cloner;
pub use self::registry::{AlgorithmSettings, TrainerType};
pub use self::schedule::Schedule;
use crate::buffers::{Computation, Experience, Minibatches, Scheduled, Sequences};
use crate::env::{AgentId, BehaviorSpec};
use crate::error::Error;
use crate::networks::settings::Network;
use crate::networks::{Architecture, ModelBuilder, PolicyNetwork};
use crate::rewards::Signal;
use crate::rewards::settings::RewardSignals;
use crate::rollout::{RolloutNeeds, Trajectory};
use crate::statistics::SharedStatistics;
use crate::validation::BadSetting;

/// The TensorBoard tag of the actor's loss.
pub const POLICY_LOSS: &str = "Losses/Policy Loss";
/// The TensorBoard tag of the critic's loss.
pub const VALUE_LOSS: &str = "Losses/Value Loss";
const LEARNING_RATE_TAG: &str = "Policy/Learning Rate";
/// Where a linear schedule of the learning rate ends.
const FINAL_LEARNING_RATE: f64 = 1e-10;

/// A trainer type with its hyperparameters.
pub trait Algorithm: Debug + Send + Sync {
    /// Its `trainer_type`.
    fn name(&self) -> &'static str;

    /// The steps in each gradient step.
    fn batch_size(&self) -> usize;

    /// The steps that its buffer holds.
    fn buffer_size(&self) -> usize;

    /// The learning rate at the start.
    fn learning_rate(&self) -> f64;

    /// What it needs of acting.
    fn rollout_needs(&self) -> RolloutNeeds;

    /// Declares its networks and optimisers. The actor is already declared, under `actor`.
    fn networks(&self, builder: &mut ModelBuilder<'_>, policy: &PolicyNetwork) -> Arc<dyn Networks>;

    /// Its schedule, from the `counters` and `buffer` of a checkpoint. Both are empty in a new run.
    fn schedule(&self, counters: &Counters, buffer: &Sequences) -> Box<dyn UpdateSchedule>;

    /// Refuses hyperparameters that could not train. The sizes and the learning rate are checked for it.
    fn validate(&self, _network: &Network) -> Result<(), BadSetting> {
        Ok(())
    }

    /// The settings that it accepts, but that probably do not do what was meant.
    fn warnings(&self, _signals: &RewardSignals) -> Vec<BadSetting> {
        Vec::new()
    }

    /// The steps that must be played before its first update.
    fn warm_up_steps(&self) -> u64 {
        self.buffer_size() as u64
    }

    /// The most steps that should be played between two updates. Ranks sync several times as often.
    fn longest_update_interval(&self) -> usize {
        self.buffer_size()
    }

    /// `save_replay_buffer`, or `None` if its buffer holds only what is yet to be learnt from, which is always saved.
    fn saves_replay_buffer(&self) -> Option<bool> {
        None
    }

    /// Whether its buffer holds fewer steps than its size where memory is short, rather than be refused.
    fn fits_buffer_to_memory(&self) -> bool {
        false
    }

    /// Refuses reward signals that it cannot learn from.
    fn check_signals(&self, _signals: &RewardSignals) -> Result<(), BadSetting> {
        Ok(())
    }

    /// Whether it can have `self_play` and `behavioral_cloning`.
    fn learns_from_others(&self) -> bool {
        true
    }

    /// The kind of layers of its networks, the actor included.
    fn architecture(&self) -> Architecture {
        Architecture::MlAgents
    }

    /// Sets those of the `network_settings` that it leaves no choice in.
    fn shape_network(&self, _network: &mut Network) {}

    /// Refuses a game that it cannot learn.
    fn check_game(&self, _spec: &BehaviorSpec, _has_groups: bool) -> Result<(), Error> {
        Ok(())
    }

    /// How it shares the machine with the game.
    fn pacing(&self) -> Pacing {
        Pacing::default()
    }
}

/// How an algorithm shares the machine with the game.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pacing {
    /// Its updates follow each other at low priority, and the game does not wait for them.
    pub beside_game: bool,
    /// The most cores that it learns on, if fewer than the run's.
    pub max_cores: Option<usize>,
}

/// An algorithm's parameters, whose values are kept apart in [`Weights`].
pub trait Networks: Debug + Send + Sync {
    /// Traces the losses, and places them on devices.
    fn trainer(self: Arc<Self>, setup: &mut TrainerSetup<'_>) -> Result<Box<dyn Trainer>, Error>;

    /// The name and length of each estimate of a stored experience. A buffer that differs is not resumed.
    fn estimate_lengths(
        &self,
        _steps: usize,
        _network: &Network,
        _signals: usize,
    ) -> Vec<(&'static str, usize)> {
        Vec::new()
    }
}

/// What an [`UpdateSchedule`] keeps in a checkpoint, by name.
pub type Counters = BTreeMap<String, f64>;

/// Decides when an update is due.
pub trait UpdateSchedule: Send {
    /// Counts a trajectory that goes to the trainer.
    fn record(&mut self, trajectory: &Trajectory);

    /// Whether an update should start.
    fn is_due(&self) -> bool;

    /// Counts the update that is due as started.
    fn start_update(&mut self) -> OwedSteps;

    /// What it needs in order to resume, besides the buffer.
    fn counters(&self) -> Counters {
        Counters::new()
    }
}

/// The gradient steps that an update owes, where the schedule decides that rather than the buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwedSteps {
    /// Those of the policy and its critics.
    pub policy: usize,
    /// Those of the learnt reward signals.
    pub reward_signals: usize,
}

/// One update, as the game's thread asks for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct UpdateRequest {
    /// The behaviour's step, for scheduled hyperparameters.
    pub step: u64,
    /// Keys all of its random numbers.
    pub key: NoiseKey,
    /// From [`UpdateSchedule::start_update`].
    pub owed: OwedSteps,
}

/// An algorithm's buffer, and its update.
pub trait Trainer: Send {
    /// Puts a trajectory into the buffer. It may change state in `weights` that no objective assigns.
    fn add(&mut self, trajectory: Trajectory, weights: &mut Weights) -> Result<(), Error>;

    /// Forgets an episode that was cut off.
    fn abandon(&mut self, _agent: AgentId) {}

    /// Describes the environment parameters, at the start and whenever a lesson changes.
    fn set_lessons(&mut self, _lessons: &str) {}

    /// Learns. On an error, everything since the last commit is undone; otherwise all of it is committed.
    fn update(&mut self, request: UpdateRequest, update: &mut dyn Update) -> Result<(), Error>;

    /// What the buffer holds.
    fn buffer(&self) -> &Sequences;

    /// The scheduled hyperparameters that an update at `step` would use.
    fn scheduled(&self, step: u64) -> Scheduled;
}

/// What a [`Trainer`] is made from.
pub struct TrainerSetup<'s> {
    /// The actor.
    pub policy: &'s PolicyNetwork,
    /// The reward signals.
    pub signals: &'s Arc<[Signal]>,
    /// Where schedules end.
    pub max_steps: u64,
    /// What the buffer starts with.
    pub buffer: Vec<Arc<Experience>>,
    /// The bytes that a buffer may take, if it fits itself to the machine.
    pub buffer_allowance: usize,
    /// Whether the game goes on regardless, so that an update may take as many gradient steps as it has time for.
    pub beside_game: bool,
    /// The gradient steps of the learnt reward signals. If they are not taken, those signals are refused.
    pub reward_objectives: Vec<Computation>,
    /// If it is not taken, `behavioral_cloning` is refused.
    pub cloner: Option<Cloner>,
    /// Where to report anything but the outputs of objectives.
    pub statistics: &'s SharedStatistics,
    /// Puts objectives on devices.
    pub placement: &'s mut dyn Placement,
}

/// Puts objectives on the run's devices.
pub trait Placement {
    /// Places objectives that learn from the same minibatches. They run side by side, so no two may assign the same
    /// parameter, and each sees the others' as they were when [`Update::train`] was called.
    fn place(&mut self, objectives: Vec<Computation>) -> Result<Placed, Error>;

    /// Whether the game would go on clearly sooner if the first objective ran ahead of the others.
    fn gains_from_going_first(&self, objectives: &[Computation]) -> bool;
}

/// Objectives that have been placed together.
#[derive(Clone, Copy, Debug)]
pub struct Placed(pub(crate) usize);

/// What a [`Trainer`] can do during an update.
pub trait Update {
    /// Takes one step of each objective on each minibatch. A loss that is not finite is [`Error::Diverged`].
    fn train(&mut self, objectives: Placed, minibatches: Minibatches<'_>) -> Result<(), Error>;

    /// Adds a metric to the next summary, if the update is committed.
    fn report(&mut self, tag: &'static str, value: f64);

    /// Keeps the steps so far, whatever becomes of the rest. A weight that is not finite is [`Error::Diverged`].
    fn commit(&mut self) -> Result<(), Error>;

    /// Commits, and lets the game go on with the policy as it is. The rest of the update must not change it.
    fn publish_policy(&mut self) -> Result<(), Error>;
}
