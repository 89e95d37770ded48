//! When to learn. The thread that steps the game decides, so that it need not ask the learner.

use serde::{Deserialize, Serialize};

use crate::Trajectory;
use crate::settings::{Hyperparameters, Settings};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cadence {
    pub updates: u64,
    /// The gradient steps of the policy, not counting those of cloning.
    pub optimizer_steps: u64,
    /// Steps gathered since the buffer was last empty, and the same with padding.
    gathered: u64,
    padded: u64,
    /// SAC's gradient steps that are owed: to the policy, and to the reward signals.
    owed: [f64; 2],
}

/// One update.
#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    /// Counts the updates, and keys their random numbers.
    pub number: u64,
    /// The behaviour's step, for schedules.
    pub step: u64,
    /// SAC's gradient steps: of the policy, and of the reward signals.
    pub minibatches: [usize; 2],
}

impl Cadence {
    pub(crate) fn forget_buffer(&mut self) {
        (self.gathered, self.padded) = (0, 0);
    }

    pub(crate) fn gather(&mut self, settings: &Settings, trajectory: &Trajectory) {
        let before = self.gathered;
        self.gathered += trajectory.steps() as u64;
        self.padded += trajectory.padded_steps(settings.sequence_length()) as u64;
        if let Hyperparameters::Sac(own) = &settings.hyperparameters {
            let counted = self.gathered.saturating_sub(before.max(own.buffer_init_steps)) as f64;
            self.owed[0] += counted / own.steps_per_update;
            self.owed[1] += counted / own.reward_signal_steps_per_update.unwrap_or(own.steps_per_update);
        }
    }

    /// The update that is due, if any, which is then counted as done.
    pub(crate) fn order(&mut self, settings: &Settings, step: u64) -> Option<Order> {
        let mut minibatches = [0; 2];
        match &settings.hyperparameters {
            Hyperparameters::OnPolicy(own) if self.padded > own.buffer_size as u64 => {
                let batch = own.batch_size - own.batch_size % settings.sequence_length();
                self.optimizer_steps += own.num_epoch as u64 * (self.padded / batch as u64);
                self.forget_buffer();
            }
            Hyperparameters::Sac(own)
                if self.padded >= own.batch_size as u64 && self.owed.iter().any(|&owed| owed > 1.0) =>
            {
                minibatches = self.owed.map(|owed| (owed - 1.0).ceil().max(0.0) as usize);
                self.owed.iter_mut().zip(minibatches).for_each(|(owed, paid)| *owed -= paid as f64);
                self.optimizer_steps += minibatches[0] as u64;
            }
            _ => return None,
        }
        self.updates += 1;
        Some(Order { number: self.updates, step, minibatches })
    }
}
