//! Static tensor graphs, traced from ordinary Rust functions.
//!
//! A model is one forward function. Trace it once for each purpose: to act, to learn, to export.
//! Gradients and optimiser steps are more graph, so a back end only ever runs a [`Program`].
//!
//! ```
//! use lanista_graph::{Adam, Graph, Init, Linear, Weights};
//!
//! let mut weights = Weights::default();
//! let mut scope = weights.scope(7);
//! let layer = Linear::new(&mut scope.at("layer"), 3, 1, Init::He(1.0));
//! let adam = Adam::new(&mut weights, "adam", &[layer.weight.clone(), layer.bias.clone()]);
//!
//! let graph = Graph::training();
//! let rows = graph.extent("rows");
//! let x = graph.input("x", [rows, 3.into()]);
//! let y = graph.input("y", [rows, 1.into()]);
//! let loss = (layer.forward(x) - y).square().mean_all();
//! adam.minimize(loss, graph.scalar(1e-3));
//!
//! let program = graph.finish(&[loss])?;
//! assert_eq!(program.inputs().len(), 2);
//! # Ok::<(), lanista_graph::TraceError>(())
//! ```

#![warn(missing_docs)]

mod adam;
mod gradient;
mod graph;
mod layers;
mod noise;
mod op;
mod shape;
mod structured;
mod tensor;
mod value;
mod weights;

pub use adam::Adam;
pub use graph::{Graph, Mode, Node, NodeId, Program, TraceError};
pub use layers::{Conv, Linear, Lstm};
pub use noise::NoiseKey;
pub use op::{Binary, Distribution, LAYER_NORM_EPSILON, Op, Reduction, Unary, Window};
pub use shape::{Dim, Extent, Shape};
pub use tensor::{Buffer, LINE, Tensor};
pub use value::Value;
pub use weights::{Init, Param, Scope, Weights};
