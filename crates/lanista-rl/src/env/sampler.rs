//! The values of environment parameters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the game draws a parameter from, on every read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "sampler_type", content = "sampler_parameters", rename_all = "lowercase", deny_unknown_fields)]
pub enum Sampler {
    /// Always one value.
    Constant(Constant),
    /// Any value of a range.
    Uniform(Uniform),
    /// A normal distribution.
    Gaussian(Gaussian),
    /// Any value of several ranges.
    MultiRangeUniform(MultiRange),
}

macro_rules! sampler {
    ($(#[$outer:meta])* $name:ident { $($own:tt)* }) => {
        crate::settings!($(#[$outer])* $name {
            /// With -1, it is derived from the run's seed.
            seed: i32 = -1,
            $($own)*
        });
    };
}

sampler!(
    /// The parameters of a constant.
    Constant {
        /// What the game always reads.
        value: f64 = 0.0,
    }
);
sampler!(
    /// The parameters of a uniform sampler.
    Uniform {
        /// The least value.
        min_value: f64 = 0.0,
        /// The greatest value.
        max_value: f64 = 1.0,
    }
);
sampler!(
    /// The parameters of a Gaussian sampler.
    Gaussian {
        /// The centre of the distribution.
        mean: f64 = 1.0,
        /// Its standard deviation.
        st_dev: f64 = 1.0,
    }
);
sampler!(
    /// The parameters of a sampler over several ranges.
    MultiRange {
        /// The least and greatest value of each range.
        intervals: Vec<[f64; 2]> = vec![[0.0, 1.0]],
    }
);

impl Sampler {
    /// A parameter that always has `value`.
    pub fn constant(value: f64) -> Sampler {
        Sampler::Constant(Constant { value, ..Constant::default() })
    }

    /// The seed of the game's draws.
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
