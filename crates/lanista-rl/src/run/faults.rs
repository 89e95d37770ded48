//! Tolerates the odd NaN from a game, but not a stream of them.

use crate::error::Error;

/// An exchange with a non-finite record adds one to a level, and the run stops when that reaches this limit.
const LIMIT: f64 = 50.0;
/// What a clean exchange takes from the level.
const RELIEF: f64 = 0.05;
const MAX_WARNINGS: u32 = 20;

#[derive(Default)]
pub struct FaultMeter {
    level: f64,
    warnings: u32,
}

impl FaultMeter {
    /// Counts one exchange, with the description of its first non-finite record.
    pub fn record(&mut self, behavior: &str, fault: Option<String>) -> Result<(), Error> {
        let Some(fault) = fault else {
            self.level = (self.level - RELIEF).max(0.0);
            return Ok(());
        };
        self.level += 1.0;
        if self.level >= LIMIT {
            let remedy = "look for a division by zero in CollectObservations or AddReward";
            return Err(Error::NotFinite(format!("{fault}, and this keeps happening; {remedy}")));
        }
        if self.warnings < MAX_WARNINGS {
            self.warnings += 1;
            tracing::warn!("Behaviour {behavior:?}: {fault}. That agent's unfinished trajectory is dropped.");
        }
        Ok(())
    }
}
