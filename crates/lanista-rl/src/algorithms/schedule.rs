//! Hyperparameters that change over a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a value changes on the way to `max_steps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    /// It stays.
    Constant,
    /// It goes to its final value in a straight line.
    Linear,
}

impl Schedule {
    /// The value at `step`, on the way from `start` to `end`.
    pub fn at(self, start: f64, end: f64, step: u64, max_steps: u64) -> f32 {
        let left = 1.0 - step.min(max_steps) as f64 / max_steps.max(1) as f64;
        match self {
            Schedule::Constant => start as f32,
            Schedule::Linear => (end + (start - end) * left) as f32,
        }
    }
}
