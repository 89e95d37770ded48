//! A run's folder, laid out as `mlagents-learn` lays it out.

pub mod checkpoint;
pub mod events;
mod folder;
pub mod shelf;
pub mod status;

pub use folder::{RunFolder, file_name_for};
