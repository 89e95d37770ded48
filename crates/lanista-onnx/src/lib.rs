//! Exports any traced model as ONNX.
//!
//! An export traces the model's forward function into a graph of its own and reads a snapshot of the weights.
//! It shares nothing, so any number of threads can export at once, while training goes on.
//!
//! ```
//! use lanista_graph::{Init, Linear, Weights};
//! use lanista_onnx::{Options, export};
//!
//! let mut weights = Weights::default();
//! let layer = Linear::new(&mut weights.scope(1).at("layer"), 4, 2, Init::He(1.0));
//!
//! let options = Options { opset: 13, output_names: vec!["scores".into()], ..Options::default() };
//! let model = export(&weights, &options, |graph| {
//!     assert!(graph.mode().exporting);
//!     vec![layer.forward(graph.input("x", [graph.extent("batch"), 4.into()])).softmax()]
//! })?;
//! assert!(model.to_string().contains("output scores: float32 [batch, 2]"));
//!
//! let mut bytes = Vec::new();
//! model.write(&mut bytes)?;
//! # Ok::<(), lanista_onnx::Error>(())
//! ```

mod builder;
mod container;
mod export;
mod operators;
pub mod proto;
mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use container::Container;
pub use export::export;
pub use proto::{Attribute, Model};

pub const OPSETS: std::ops::RangeInclusive<i64> = 9..=18;

#[derive(Clone, Debug)]
pub struct Options {
    /// One of [`OPSETS`].
    pub opset: i64,
    /// By position. Inputs past the end keep their traced names.
    pub input_names: Vec<String>,
    /// By position. Outputs past the end are called `output_<position>`.
    pub output_names: Vec<String>,
    /// Labels for run-time axes, by input or output name and axis. The default label is the extent's name.
    pub dynamic_axes: BTreeMap<(String, usize), String>,
    /// If false, the weights become inputs after the real ones.
    pub include_weights: bool,
    /// Traces the model in training mode, with dropout for example.
    pub training: bool,
    /// Computes ahead whatever depends only on constants and included weights.
    pub fold_constants: bool,
    /// Stores dense weights as `[outputs, inputs]` with `transB`, as PyTorch does.
    pub transpose_weights: bool,
    /// What to write for each [`composite`](lanista_graph::Value::composite) of that name, instead of its body.
    pub custom_operators: BTreeMap<String, CustomOperator>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            opset: *OPSETS.end(),
            input_names: Vec::new(),
            output_names: Vec::new(),
            dynamic_axes: BTreeMap::new(),
            include_weights: true,
            training: false,
            fold_constants: true,
            transpose_weights: false,
            custom_operators: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CustomOperator {
    /// Empty for a standard operator.
    pub domain: String,
    /// The version of that domain.
    pub version: i64,
    pub op_type: String,
    pub attributes: Vec<Attribute>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] lanista_graph::TraceError),
    #[error(transparent)]
    Run(#[from] lanista_device::RunError),
    #[error("{0} has no ONNX form; trace another path when `graph.mode().exporting`")]
    Unsupported(String),
    #[error("{0}")]
    Options(String),
    #[error("the model is larger than the 2 GiB that one ONNX message can hold; save it to a path instead")]
    TooLarge,
    #[error("not an ONNX model: {0}")]
    Decode(#[from] prost::DecodeError),
    #[error("cannot write {}: {source}", path.display())]
    Save { path: PathBuf, source: std::io::Error },
    #[error(transparent)]
    Write(#[from] std::io::Error),
}
