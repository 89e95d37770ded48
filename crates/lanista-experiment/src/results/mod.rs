//! A run's folder, laid out as `mlagents-learn` lays it out. Its history only grows.
//!
//! [`History`] is the way in. Opening it, and beginning a behaviour, only read. A behaviour's first write comes
//! after it has trained a step, and passes one gate (`RunFolder::admit`). If the folder holds anything that the
//! behaviour does not descend from (`branch`), the gate first copies the run to `<run>.oldN` (`aside`).

mod aside;
mod branch;
pub mod checkpoint;
mod claim;
mod curves;
pub mod events;
mod folder;
mod history;
pub mod layout;
mod models;
pub mod python;
mod recorder;
pub mod status;
pub mod store;
#[cfg(test)]
mod tests;

pub use history::History;
pub use layout::file_name_for;
