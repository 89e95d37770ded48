//! Everything that Lanista knows about Unity: the ML-Agents protocol, player processes, `.demo` recordings,
//! and the models that Unity loads.
//!
//! [`Unity`] is an [`Environment`](lanista_rl::Environment) over the Editor or built players. [`export`] turns
//! a policy into a model for a given package, and [`check`] says what Unity would trip on in any model.
//!
//! ```
//! use lanista_rl::env::{Actions, BehaviorSpec, Sensor, SensorKind};
//! use lanista_rl::state::State;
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

#![warn(missing_docs)]

mod check;
mod client;
mod clock;
mod conversation;
mod decoding;
pub mod demo;
mod environment;
mod error;
mod export;
mod grpc;
mod images;
mod launch;
mod options;
mod package;
#[expect(missing_docs, reason = "the fields are those of a published schema")]
pub mod proto;
mod records;
mod side_channel;

pub use check::check;
pub use client::{Client, play};
pub use conversation::{Conversation, PlayerSetup};
pub use environment::Unity;
pub use error::Error;
use error::fail;
pub use export::export;
pub use grpc::MAX_MESSAGE;
pub use launch::find_executable;
pub use options::{EDITOR_PORT, Launch, RestartLimits, UnityOptions};
pub use package::{ImageOrder, Package};
pub use side_channel::EngineSettings;
