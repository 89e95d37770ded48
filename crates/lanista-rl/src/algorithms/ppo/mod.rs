//! Proximal policy optimisation (Schulman et al., 2017).
//!
//! Each trajectory gets its advantages as it arrives (`advantages`). Once the buffer is full, an update takes
//! several epochs of minibatches (`update`) down the clipped surrogate and the value loss (`losses`).

pub(super) mod advantages;
pub(super) mod losses;
pub(super) mod update;

use std::sync::Arc;

pub use self::advantages::lambda_returns;
use self::losses::PpoNetworks;
pub use self::update::WhenFull;
use super::{Algorithm, Counters, Networks, Schedule, UpdateSchedule};
use crate::buffers::Sequences;
use crate::networks::settings::Network;
use crate::networks::{ModelBuilder, PolicyNetwork};
use crate::rollout::RolloutNeeds;
use crate::validation::{BadSetting, FINITE, MAX_EPOCHS, NOT_NEGATIVE, UNIT, within};

crate::settings!(
    /// The hyperparameters of `ppo`, which `poca` shares.
    Ppo {
        /// Steps in each gradient step.
        batch_size: usize = 1024,
        /// Steps to collect before each update.
        buffer_size: usize = 10_240,
        /// The step size of the optimiser.
        learning_rate: f64 = 3e-4,
        /// The weight of the entropy bonus, which keeps the policy exploring.
        beta: f64 = 5e-3,
        /// How far one update may move the probability of an action.
        epsilon: f64 = 0.2,
        /// How much advantages rely on actual rewards rather than estimates.
        lambd: f64 = 0.95,
        /// Passes over the buffer in each update.
        num_epoch: usize = 3,
        /// Gives the actor and critic one trunk. Only for `ppo`.
        #[serde(skip_serializing_if = "Option::is_none")]
        shared_critic: Option<bool> = None,
        /// How the learning rate changes on the way to `max_steps`.
        learning_rate_schedule: Schedule = Schedule::Linear,
        /// Follows `learning_rate_schedule` unless given.
        beta_schedule: Option<Schedule> = None,
        /// Follows `learning_rate_schedule` unless given.
        epsilon_schedule: Option<Schedule> = None,
    }
);

impl Ppo {
    pub(super) fn complete(&mut self) {
        self.complete_schedules();
        self.shared_critic.get_or_insert(false);
    }

    pub(super) fn complete_schedules(&mut self) {
        self.beta_schedule.get_or_insert(self.learning_rate_schedule);
        self.epsilon_schedule.get_or_insert(self.learning_rate_schedule);
    }
}

impl Algorithm for Ppo {
    fn name(&self) -> &'static str {
        "ppo"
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
        RolloutNeeds { log_probabilities: true, ..RolloutNeeds::default() }
    }

    fn networks(&self, builder: &mut ModelBuilder<'_>, policy: &PolicyNetwork) -> Arc<dyn Networks> {
        Arc::new(PpoNetworks::new(builder, policy, self))
    }

    fn schedule(&self, _: &Counters, buffer: &Sequences) -> Box<dyn UpdateSchedule> {
        Box::new(WhenFull::new(self.buffer_size, buffer))
    }

    fn validate(&self, _: &Network) -> Result<(), BadSetting> {
        within("hyperparameters.beta", self.beta, FINITE)?;
        within("hyperparameters.epsilon", self.epsilon, NOT_NEGATIVE)?;
        within("hyperparameters.lambd", self.lambd, UNIT)?;
        within("hyperparameters.num_epoch", self.num_epoch, 1..=MAX_EPOCHS)
    }
}
