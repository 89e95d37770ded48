//! Environment parameters, and the lessons that change them as behaviours improve.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A parameter that the game reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    /// At least one. All but the last have criteria.
    pub lessons: Vec<Lesson>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    pub value: Sampler,
    pub name: String,
    #[serde(default)]
    pub completion_criteria: Option<Criteria>,
}

/// The game draws from it on every read. A seed of -1 is derived from the run's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "sampler_type", content = "sampler_parameters", rename_all = "lowercase", deny_unknown_fields)]
pub enum Sampler {
    Constant(Constant),
    Uniform(Uniform),
    Gaussian(Gaussian),
    MultiRangeUniform(MultiRange),
}

crate::settings!(Constant { seed: i32 = -1, value: f64 = 0.0 });
crate::settings!(Uniform { seed: i32 = -1, min_value: f64 = 0.0, max_value: f64 = 1.0 });
crate::settings!(Gaussian { seed: i32 = -1, mean: f64 = 1.0, st_dev: f64 = 1.0 });
crate::settings!(MultiRange { seed: i32 = -1, intervals: Vec<[f64; 2]> = vec![[0.0, 1.0]], });

crate::settings!(
    /// When a lesson is over.
    Criteria {
        /// Whose results count.
        behavior: String = String::new(),
        measure: Measure = Measure::Reward,
        /// How many episodes must have ended in this lesson. Their mean return is the reward measured.
        min_lesson_length: usize = 0,
        signal_smoothing: bool = true,
        threshold: f64 = 0.0,
        /// Starts every episode anew when the lesson ends.
        require_reset: bool = false,
    }
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Reward,
    /// The share of `max_steps` that is done.
    Progress,
}

impl Sampler {
    pub fn constant(value: f64) -> Sampler {
        Sampler::Constant(Constant { value, ..Constant::default() })
    }

    pub fn seed_mut(&mut self) -> &mut i32 {
        match self {
            Sampler::Constant(Constant { seed, .. })
            | Sampler::Uniform(Uniform { seed, .. })
            | Sampler::Gaussian(Gaussian { seed, .. })
            | Sampler::MultiRangeUniform(MultiRange { seed, .. }) => seed,
        }
    }
}

/// As `mlagents-learn` words it.
impl std::fmt::Display for Sampler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Sampler::Constant(own) => write!(f, "Float: value={:?}", own.value),
            Sampler::Uniform(own) => {
                write!(f, "Uniform sampler: min={:?}, max={:?}", own.min_value, own.max_value)
            }
            Sampler::Gaussian(own) => {
                write!(f, "Gaussian sampler: mean={:?}, stddev={:?}", own.mean, own.st_dev)
            }
            Sampler::MultiRangeUniform(own) => {
                write!(f, "MultiRangeUniform sampler: intervals={:?}", own.intervals)
            }
        }
    }
}

impl Criteria {
    /// Whether the lesson is over. `smoothed` carries the reward measure from one test to the next.
    pub(crate) fn are_met(&self, progress: f64, returns: &VecDeque<f32>, smoothed: &mut f64) -> bool {
        if returns.len() < self.min_lesson_length {
            return false;
        }
        if self.measure == Measure::Progress {
            return progress > self.threshold;
        }
        if returns.is_empty() {
            return false;
        }
        let mean = returns.iter().map(|&x| f64::from(x)).sum::<f64>() / returns.len() as f64;
        *smoothed = if self.signal_smoothing { 0.25 * *smoothed + 0.75 * mean } else { mean };
        *smoothed > self.threshold
    }
}
