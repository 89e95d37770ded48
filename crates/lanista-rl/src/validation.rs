//! Declaring settings, and refusing those that could not train.

use std::fmt::Display;
use std::ops::RangeInclusive;

/// Declares a struct of settings, each with its default.
#[macro_export]
macro_rules! settings {
    ($(#[$outer:meta])* $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $(#[$outer])*
        pub struct $name { $($(#[$inner])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                $name { $($field: $default,)* }
            }
        }
    };
}

/// Rows are indexed by floats, which stay exact well beyond this many.
pub(crate) const MAX_BATCH: usize = 1 << 20;
/// An update's minibatches are all drawn before it starts.
pub(crate) const MAX_EPOCHS: usize = 10_000;
pub(crate) const UNIT: RangeInclusive<f64> = 0.0..=1.0;
pub(crate) const NOT_NEGATIVE: RangeInclusive<f64> = 0.0..=f32::MAX as f64;
pub(crate) const FINITE: RangeInclusive<f64> = f32::MIN as f64..=f32::MAX as f64;

/// A setting and what is wrong or doubtful about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} {problem}")]
pub struct BadSetting {
    /// Its dotted path under the behaviour.
    pub key: String,
    /// The rest of a sentence that starts with the key.
    pub problem: String,
}

impl BadSetting {
    /// The setting at `key` has this `problem`.
    pub fn new(key: &str, problem: impl Display) -> BadSetting {
        BadSetting { key: key.to_owned(), problem: problem.to_string() }
    }
}

pub(crate) fn require(holds: bool, key: &str, problem: impl Display) -> Result<(), BadSetting> {
    if holds { Ok(()) } else { Err(BadSetting::new(key, problem)) }
}

/// The problem with a setting that only the classic trainers have.
pub(crate) fn not_yet(algorithm: &str) -> String {
    format!("does not work with trainer_type: {algorithm} yet; remove it, or use ppo, sac or poca")
}

pub(crate) fn within<T: PartialOrd + Display + Copy>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), BadSetting> {
    let (least, most) = range.into_inner();
    require(value >= least, key, format_args!("is {value}, but must be at least {least}"))?;
    require(value <= most, key, format_args!("is {value}, but must be at most {most}"))
}
