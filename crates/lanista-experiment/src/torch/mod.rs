//! Imports the `.pt` checkpoints of `mlagents-learn`.
//!
//! `pickle` and `archive` read the file, `settings`, `sensors` and `own_model` work out what it was trained with,
//! and `import` copies its weights to where `names` says that they belong.

mod archive;
mod error;
mod import;
mod names;
mod own_model;
mod pickle;
mod sensors;
mod settings;

pub use self::archive::Archive;
pub use self::error::Error;
pub use self::sensors::parse_sensor;
pub use self::settings::PythonTrainer;
