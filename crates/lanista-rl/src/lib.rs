//! Trains the behaviours of a game with PPO, SAC or MA-POCA, as Unity's ML-Agents does.
//!
//! Implement [`Environment`] for a game, say how each behaviour starts with [`Hooks`], and advance a [`Run`].
//! This crate opens no socket and no file.
//!
//! ```
//! use std::sync::Arc;
//! use lanista_rl::settings::{Hyperparameters, OnPolicy, Settings};
//! use lanista_rl::*;
//!
//! /// Shows a number, and pays for answering with the same one.
//! #[derive(Default)]
//! struct Echo { shown: f32, answer: Option<f32> }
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
//!             step.teams[0].observations.columns[0].push(&[self.shown]);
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
//! struct Rewards(Vec<f64>);
//!
//! impl Hooks for Rewards {
//!     fn begin(&mut self, _behavior: &str, spec: &BehaviorSpec) -> Result<Recruit, Cause> {
//!         let ppo = OnPolicy { batch_size: 32, buffer_size: 256, learning_rate: 3e-3, ..OnPolicy::default() };
//!         let hyperparameters = Hyperparameters::OnPolicy(ppo);
//!         let settings = Settings { hyperparameters, max_steps: 10_000, summary_freq: 500, ..Settings::default() };
//!         Ok(State::new(spec.clone(), settings, 1)?.into())
//!     }
//!
//!     fn summarize(&mut self, summary: Summary<'_>) -> Result<(), Cause> {
//!         self.0.extend(summary.statistics.get(CUMULATIVE_REWARD).map(Tally::mean));
//!         Ok(())
//!     }
//! }
//!
//! let (mut run, mut game, mut rewards) = (Run::new(RunOptions::default()), Echo::default(), Rewards(vec![]));
//! while !run.is_finished() {
//!     run.advance(&mut game, &mut rewards)?;
//! }
//! run.finish()?;
//! assert!(rewards.0[0] < -0.2 && rewards.0[19] > -0.15, "{:?}", rewards.0);
//! # Ok::<(), Error>(())
//! ```

mod acting;
mod algorithms;
mod appraiser;
mod batch;
mod cadence;
mod collector;
mod crew;
pub mod curriculum;
mod devices;
mod environment;
mod footprint;
mod groups;
mod learner;
mod model;
mod networks;
mod normalizer;
mod observations;
mod ranks;
mod run;
mod seat;
mod self_play;
pub mod settings;
mod signals;
mod spec;
mod state;
mod statistics;
mod trainer;
mod trajectory;
mod transfer;
mod validation;
mod worker;

pub use acting::{Acting, Decided};
pub use batch::{Computation, Knobs, Sample};
pub use cadence::Order;
pub use curriculum::{Criteria, Lesson, Measure, Parameter, Sampler};
pub use devices::Devices;
pub use environment::{AgentId, Environment, Record, Status, Step, Team};
pub use lanista_engine::{Cause, Device};
pub use learner::{Learner, Recordings};
pub use model::Model;
pub use networks::{Actor, Gaussian, Policy, Recall, Seen};
pub use normalizer::{Moment, Moments, Normalizer};
pub use observations::{Column, Observations};
pub use ranks::Ranks;
pub use run::{Hooks, Recruit, Run, RunOptions, Summary, Timings};
pub use self_play::League;
pub use spec::{Actions, BehaviorSpec, Sensor, SensorKind};
pub use state::{Checkpoint, Course, Occasion, Progress, Save, Score, State};
pub use statistics::{Aggregation, CUMULATIVE_REWARD, ELO, GROUP_REWARD, Statistics, Tally};
pub use trainer::Trainer;
pub use trajectory::{Experience, Mates, Span, Store, Totals, Trajectory};
pub use transfer::Transfer;
pub use validation::BadSetting;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Setting(#[from] BadSetting),
    /// The behaviour, its settings and what it should start from do not go together.
    #[error("{0}")]
    Unsuitable(String),
    #[error(transparent)]
    Trace(#[from] lanista_graph::TraceError),
    #[error(transparent)]
    Run(#[from] lanista_device::RunError),
    #[error(transparent)]
    Replicas(#[from] lanista_parallel::Error),
    #[error("{0}")]
    NotFinite(String),
    #[error("behaviour {name:?}: {cause}")]
    Behavior { name: String, cause: Cause },
    /// From the environment or the hooks.
    #[error("{0}")]
    Outside(Cause),
}

/// A panic elsewhere is reported where it happened, and what these locks guard is checked before use.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
