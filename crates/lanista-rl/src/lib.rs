//! Trains the behaviours of a game with PPO, SAC or MA-POCA, as Unity's ML-Agents does, or with `auto`.
//!
//! Implement [`Environment`] for a game, and complete a [`Run`]. This crate opens no socket and no file.
//!
//! The modules follow the data, and each uses only those before it: [`env`](mod@env), [`networks`], [`rollout`],
//! [`buffers`], [`rewards`], [`algorithms`], [`settings`](mod@settings), [`model`], [`state`], [`learner`], [`run`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use lanista_rl::env::{Actions, BehaviorSpec, Record, Sampler, Sensor, SensorKind, Status, Step, Team};
//! use lanista_rl::run::{Fresh, Observer, RunOptions, Summary};
//! use lanista_rl::settings::{AlgorithmSettings, Ppo, Settings};
//! use lanista_rl::statistics::{CUMULATIVE_REWARD, Tally};
//! use lanista_rl::{Cause, Environment, Run};
//!
//! /// Shows a number, and pays for answering with the same one.
//! #[derive(Default)]
//! struct Echo {
//!     shown: f32,
//!     answer: Option<f32>,
//! }
//!
//! impl Environment for Echo {
//!     fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
//!         if step.teams.is_empty() {
//!             let sensors = vec![Sensor::new(SensorKind::Vector { len: 1 })];
//!             let actions = Actions { continuous: 1, branches: vec![] };
//!             step.teams.push(Team::new("Echo", 0, Arc::new(BehaviorSpec { sensors, actions })));
//!         }
//!         // Each episode is one step: report how the last one ended, then ask for the next decision.
//!         let ending = self.answer.map(|answer| (Status::Ended, -(answer - self.shown).abs()));
//!         self.shown = (self.shown + 1.37) % 1.0 - 0.5;
//!         for (status, reward) in ending.into_iter().chain([(Status::Deciding, 0.0)]) {
//!             step.teams[0].observations.columns[0].push(&[self.shown])?;
//!             step.teams[0].push(Record { status, reward, ..Record::default() }, None);
//!         }
//!         Ok(())
//!     }
//!
//!     fn act(&mut self, step: &Step) -> Result<(), Cause> {
//!         self.answer = Some(step.teams[0].actions[0]);
//!         Ok(())
//!     }
//!
//!     fn configure(&mut self, _: &[(String, Sampler)], _reset: bool) -> Result<(), Cause> {
//!         Ok(())
//!     }
//! }
//!
//! struct Curve(Vec<f64>);
//!
//! impl Observer for Curve {
//!     fn summary(&mut self, summary: &Summary<'_>) {
//!         self.0.extend(summary.statistics.get(CUMULATIVE_REWARD).map(Tally::mean));
//!     }
//! }
//!
//! let ppo = Ppo { batch_size: 32, buffer_size: 256, learning_rate: 3e-3, ..Ppo::default() };
//! let algorithm = AlgorithmSettings::Ppo(ppo);
//! let settings = Settings { algorithm, max_steps: 10_000, summary_freq: 500, ..Settings::default() };
//! let mut curve = Curve(Vec::new());
//! Run::new(RunOptions::default())?.complete(&mut Echo::default(), &mut Fresh { settings, seed: 1 }, &mut curve)?;
//! assert!(curve.0[0] < -0.2 && curve.0[19] > -0.15, "{:?}", curve.0);
//! # Ok::<(), lanista_rl::Error>(())
//! ```

#![warn(missing_docs)]

pub mod algorithms;
pub mod buffers;
mod cancel;
pub mod env;
mod error;
pub mod learner;
pub mod model;
pub mod networks;
pub mod rewards;
pub mod rollout;
pub mod run;
pub mod settings;
pub mod state;
pub mod statistics;
mod validation;

pub use lanista_engine::{Cause, Device};

pub use crate::cancel::Cancel;
pub use crate::env::Environment;
pub use crate::error::Error;
pub use crate::run::Run;

/// A panic elsewhere is reported where it happened, and what these locks guard is checked before use.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
