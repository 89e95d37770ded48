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

#![warn(missing_docs)]

mod builder;
mod container;
mod export;
mod operators;
#[expect(missing_docs, reason = "the fields are those of a published schema")]
pub mod proto;
mod split;
mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use container::Container;
pub use export::export;
pub use proto::{Attribute, Model};

/// The versions of the standard operators that can be written.
pub const OPSETS: std::ops::RangeInclusive<i64> = 9..=18;

/// How a model is written.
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
    /// Writes a dense layer over joined columns as one `Gemm` for each part and then `Add`, and one over a slice
    /// of columns as a `Gemm` over all of them. For importers that misjudge the width of a `Concat` or `Slice`.
    pub split_dense_inputs: bool,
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
            split_dense_inputs: false,
            custom_operators: BTreeMap::new(),
        }
    }
}

/// A node to write in place of a traced composite.
#[derive(Clone, Debug)]
pub struct CustomOperator {
    /// Empty for a standard operator.
    pub domain: String,
    /// The version of that domain.
    pub version: i64,
    /// The operator's name.
    pub op_type: String,
    /// Given to every such node.
    pub attributes: Vec<Attribute>,
}

/// Why a model could not be exported, stored or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The forward function is not valid.
    #[error(transparent)]
    Trace(#[from] lanista_graph::TraceError),
    /// Constants could not be computed ahead.
    #[error(transparent)]
    Run(#[from] lanista_device::RunError),
    /// The named operation cannot be written.
    #[error("{0} has no ONNX form; trace another path when `graph.mode().exporting`")]
    Unsupported(String),
    /// The options do not fit the model.
    #[error("{0}")]
    Options(String),
    /// The model does not fit into one message.
    #[error("the model is larger than the 2 GiB that one ONNX message can hold; save it to a path instead")]
    TooLarge,
    /// The bytes are not a model.
    #[error("not an ONNX model: {0}")]
    Decode(#[from] prost::DecodeError),
    /// A file or folder could not be written.
    #[error("cannot write {}: {source}", path.display())]
    Save {
        /// What was being written.
        path: PathBuf,
        /// The system's reason.
        source: std::io::Error,
    },
    /// A stream could not be written.
    #[error(transparent)]
    Write(#[from] std::io::Error),
}
