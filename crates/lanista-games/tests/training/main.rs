//! The trainers, on the built-in games.

mod games;
mod harness;
mod presets;
mod spy;

mod auto;
mod bad_input;
mod cancelling;
mod growth;
mod learning;
mod ranks;
mod resuming;
mod robustness;
mod scores;
mod self_play;
mod trajectories;
mod updates;
