//! Why a configuration cannot be used.

use std::path::PathBuf;

use super::Problem;

/// Why a configuration cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read from the disk.
    #[error(transparent)]
    Read(crate::Error),
    /// A line of the file is wrong.
    #[error("{}, {problem}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The first thing that is wrong in it.
        problem: Problem,
    },
    /// The game has a behaviour that the file has no settings for. The message calls that behaviour "it".
    #[error(
        "{} has no settings for it, only for {listed:?}{}; make the name under `behaviors` match Behavior Name in the \
         agent's Behavior Parameters, or add `default_settings`",
        path.display(),
        nearest.as_ref().map_or(String::new(), |name| format!(" (is {name:?} meant to be it?)"))
    )]
    UnknownBehavior {
        /// The file.
        path: PathBuf,
        /// The behaviours that it has.
        listed: Vec<String>,
        /// One of those whose name is much like the game's.
        nearest: Option<String>,
    },
    /// A behaviour that is switched to `auto` has a setting that `auto` cannot take.
    #[error("--auto cannot train {behavior:?}: {cause}")]
    NotForAuto {
        /// Its name.
        behavior: String,
        /// The setting.
        cause: lanista_rl::settings::BadSetting,
    },
    /// A setting, such as a path that is not Unicode, has no form in YAML.
    #[error("cannot write the settings as YAML: {0}")]
    Unwritable(String),
}
