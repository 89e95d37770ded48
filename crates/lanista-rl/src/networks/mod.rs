//! The networks of ML-Agents, with its sizes and initialisations, since users' settings were tuned to them.

mod attention;
mod body;
mod layout;
mod policy;
mod seen;
mod visual;

pub(crate) use attention::Attention;
pub use body::Recall;
pub(crate) use body::{Body, Encoder, Mlp, ValueHeads, remember};
pub(crate) use layout::{Blueprint, Growth, Layouts, Part, Parts};
pub(crate) use policy::flat_actions;
pub use policy::{Actor, Gaussian, Policy};
pub use seen::Seen;
pub(crate) use seen::{Entities, SensorFeed};
