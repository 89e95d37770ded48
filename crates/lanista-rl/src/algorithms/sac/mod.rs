//! Soft actor-critic in its first form, with a value network (Haarnoja et al., 2018), a learnt entropy weight,
//! and expectations over discrete actions (Christodoulou, 2019).
//!
//! Every `steps_per_update` steps of play owe one gradient step on a draw from the replay buffer (`update`), which
//! moves all networks at once (`losses`).

mod losses;
mod update;

use std::sync::Arc;

use self::losses::SacNetworks;
use self::update::ReplayRatio;
use super::{Algorithm, Counters, Networks, Schedule, UpdateSchedule};
use crate::buffers::Sequences;
use crate::networks::settings::Network;
use crate::networks::{ModelBuilder, PolicyNetwork};
use crate::rollout::RolloutNeeds;
use crate::validation::{BadSetting, UNIT, require, within};

crate::settings!(
    /// The hyperparameters of `sac`.
    Sac {
        /// The step size of the optimisers.
        learning_rate: f64 = 3e-4,
        /// How the learning rate changes on the way to `max_steps`.
        learning_rate_schedule: Schedule = Schedule::Constant,
        /// Steps in each gradient step.
        batch_size: usize = 128,
        /// Steps that the replay buffer holds.
        buffer_size: usize = 50_000,
        /// Steps to collect before learning starts.
        buffer_init_steps: u64 = 0,
        /// How fast the target network follows.
        tau: f64 = 0.005,
        /// Steps collected for each gradient step.
        steps_per_update: f64 = 1.0,
        /// Saves the replay buffer with the newest checkpoint.
        save_replay_buffer: bool = false,
        /// The first weight of the entropy bonus.
        init_entcoef: f64 = 1.0,
        /// Follows `steps_per_update` unless given.
        reward_signal_steps_per_update: Option<f64> = None,
    }
);

impl Sac {
    pub(super) fn complete(&mut self) {
        self.reward_signal_steps_per_update = Some(self.steps_per_signal_update());
    }

    fn steps_per_signal_update(&self) -> f64 {
        self.reward_signal_steps_per_update.unwrap_or(self.steps_per_update)
    }
}

impl Algorithm for Sac {
    fn name(&self) -> &'static str {
        "sac"
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn buffer_size(&self) -> usize {
        self.buffer_size
    }

    fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    fn rollout_needs(&self) -> RolloutNeeds {
        RolloutNeeds { squashed_actions: true, ..RolloutNeeds::default() }
    }

    fn networks(&self, builder: &mut ModelBuilder<'_>, _: &PolicyNetwork) -> Arc<dyn Networks> {
        Arc::new(SacNetworks::new(builder, self))
    }

    fn schedule(&self, counters: &Counters, buffer: &Sequences) -> Box<dyn UpdateSchedule> {
        Box::new(ReplayRatio::new(self, counters, buffer))
    }

    fn validate(&self, _: &Network) -> Result<(), BadSetting> {
        within("hyperparameters.tau", self.tau, UNIT)?;
        let weight = self.init_entcoef;
        let problem = format_args!("is {weight}, but must be above 0");
        require(weight > 0.0 && weight.is_finite(), "hyperparameters.init_entcoef", problem)?;
        within("hyperparameters.steps_per_update", self.steps_per_update, 1e-3..=f64::MAX)?;
        within(
            "hyperparameters.reward_signal_steps_per_update",
            self.steps_per_signal_update(),
            1e-3..=f64::MAX,
        )
    }

    fn warm_up_steps(&self) -> u64 {
        self.buffer_init_steps.max(self.batch_size as u64)
    }

    fn saves_replay_buffer(&self) -> Option<bool> {
        Some(self.save_replay_buffer)
    }
}
