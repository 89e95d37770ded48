//! How a run fails.

use std::error::Error;

/// Why a program could not be run.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// An input's length does not fit its shape.
    #[error("input {name} has {length} elements, which does not fit its shape {shape} and the other inputs")]
    InputLength {
        /// The input's name.
        name: String,
        /// How many elements it was given.
        length: usize,
        /// The shape that it was declared with.
        shape: String,
    },
    /// The weights have no value for the parameter of this name.
    #[error("the weights lack the parameter {0}")]
    MissingParam(String),
    /// A program with assignments was given weights that it may not write.
    #[error("the program assigns parameters, so it needs `step` rather than `run`")]
    ReadOnlyWeights,
    /// A piece of a batch was given to an executor that does not [take pieces](crate::Executor::takes_pieces).
    #[error("this executor takes only whole batches")]
    Indivisible,
    /// An index into rows is out of range, or not a whole number.
    #[error("{index} is not the index of one of {rows} rows")]
    Index {
        /// The index that was given.
        index: f32,
        /// How many rows there are.
        rows: usize,
    },
    /// The GPU could not be opened, is too small, or was lost. The caller's weights are unchanged.
    #[error("the GPU {name} failed: {cause}")]
    Gpu {
        /// The adapter's name.
        name: String,
        /// What the driver reported.
        cause: String,
    },
    /// The all-reduce failed.
    #[error("{0}")]
    Replicas(Box<dyn Error + Send + Sync>),
}
