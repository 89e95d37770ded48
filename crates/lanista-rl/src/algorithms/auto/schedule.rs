//! When an update is asked for, and what it owes where the game waits for it.

use super::{Auto, WARM_UP};
use crate::algorithms::{Counters, OwedSteps, UpdateSchedule};
use crate::buffers::Sequences;
use crate::rollout::Trajectory;

/// Ranks take each gradient step together, so they need a ratio even if none is set.
const STEPS_PER_UPDATE_OF_RANKS: f64 = 4.0;
/// Fewer gradient steps are not worth handing over.
const LEAST_OWED: f64 = 16.0;
/// The name of the counter in a checkpoint.
const OWED: &str = "owed";

/// Owes gradient steps in proportion to the steps played. A learner beside the game goes by its own pace instead.
pub struct FixedRatio {
    steps_per_update: Option<f64>,
    owed: f64,
    /// The steps that are still to be played before the first update.
    warm_up: usize,
}

impl FixedRatio {
    pub fn new(settings: &Auto, counters: &Counters, buffer: &Sequences) -> FixedRatio {
        FixedRatio {
            steps_per_update: settings.steps_per_update,
            owed: counters.get(OWED).copied().unwrap_or(0.0),
            warm_up: WARM_UP.saturating_sub(buffer.count()),
        }
    }
}

impl UpdateSchedule for FixedRatio {
    fn record(&mut self, trajectory: &Trajectory) {
        let counted = trajectory.steps().saturating_sub(self.warm_up);
        self.warm_up = self.warm_up.saturating_sub(trajectory.steps());
        self.owed += counted as f64 / self.steps_per_update.unwrap_or(STEPS_PER_UPDATE_OF_RANKS);
    }

    fn is_due(&self) -> bool {
        self.warm_up == 0 && (self.steps_per_update.is_none() || self.owed >= LEAST_OWED)
    }

    fn start_update(&mut self) -> OwedSteps {
        let paid = self.owed.floor().max(0.0);
        self.owed -= paid;
        OwedSteps { policy: paid as usize, reward_signals: 0 }
    }

    fn counters(&self) -> Counters {
        Counters::from([(OWED.into(), self.owed)])
    }
}
