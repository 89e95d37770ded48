//! The networks of ML-Agents, with its sizes and initialisations, since users' settings were tuned to them.
//!
//! A network is a struct of parameters with one forward function. Their values are kept apart, in `Weights`.

mod attention;
mod builder;
mod encoder;
mod inputs;
mod layout;
mod normalizer;
mod policy;
mod sensor_matching;
pub(crate) mod settings;
mod trunk;
mod visual;
mod warm_start;

pub(crate) use attention::Attention;
pub use builder::ModelBuilder;
pub(crate) use encoder::Encoder;
pub use inputs::ObservationBatch;
pub(crate) use inputs::{EntityLayout, SensorFeed};
pub(crate) use layout::Layouts;
pub use layout::{Architecture, Blueprint, Part};
pub(crate) use normalizer::RunningNormalizer;
pub use normalizer::{Moment, Moments, Normalizer};
pub use policy::{Actor, Gaussian, Policy, PolicyNetwork, flat_actions};
pub(crate) use trunk::{Mlp, apply_memory};
pub use trunk::{RecurrentState, Trunk, ValueHeads};
pub use warm_start::Transfer;
pub(crate) use warm_start::{Side, WarmStart};
