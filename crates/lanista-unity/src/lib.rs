//! Everything that Lanista knows about Unity: the ML-Agents protocol, player processes, `.demo` recordings,
//! and the models that Unity loads.
//!
//! [`Unity`] is an [`Environment`](lanista_rl::Environment) over the Editor or built players. [`export`] turns
//! a policy into a model for a given package, and [`check`] says what Unity would trip on in any model.
//!
//! ```
//! use lanista_rl::{Actions, BehaviorSpec, Sensor, SensorKind, State};
//! use lanista_unity::{Package, check, export};
//!
//! let sensors = vec![Sensor::new(SensorKind::Vector { len: 8 })];
//! let spec = BehaviorSpec { sensors, actions: Actions { continuous: 2, branches: vec![3] } };
//! let state = State::new(spec, Default::default(), 1)?;
//!
//! let model = export(&state.model, &state.weights, "3.0.0".parse()?)?;
//! assert_eq!(model.graph.inputs[0].to_string(), "obs_0: float32 [batch, 8]");
//! assert!(!check(&model, "1.0.8".parse::<Package>()?).is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod client;
mod conversation;
pub mod demo;
mod environment;
mod export;
mod grpc;
mod images;
mod launch;
mod package;
pub mod proto;
mod records;
mod side_channel;

pub use check::check;
pub use client::{Client, play};
pub use conversation::Conversation;
pub use environment::{EDITOR_PORT, Launch, RestartLimits, Unity, UnityOptions};
pub use export::export;
pub use grpc::MAX_MESSAGE;
pub use launch::find_executable;
pub use package::{ImageOrder, Package};
pub use side_channel::EngineSettings;

/// A message for the person at the keyboard: what went wrong, and what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// Returns an [`Error`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::Error(format!($($message)*))) };
}
use fail;
