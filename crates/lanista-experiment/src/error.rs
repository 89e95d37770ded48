//! What can go wrong with a run's files.

use std::path::PathBuf;

use lanista_rl::Cause;

use crate::files::FileError;
use crate::results::checkpoint::FORMAT;
use crate::{config, torch};

/// With this crate's error, unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run's files could not be found, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused an operation on a file or folder.
    #[error(transparent)]
    File(#[from] FileError),
    /// A file is beyond the limit for its kind, or beyond the machine's memory.
    #[error("{} is larger than {limit}", path.display())]
    TooLarge {
        /// The file.
        path: PathBuf,
        /// What it exceeds.
        limit: String,
    },
    /// A checkpoint is of a later format. Unlike damage, this is no reason to fall back on an earlier one.
    #[error("a checkpoint is in format {0}, and this Lanista reads up to {FORMAT}; update Lanista")]
    TooNew(u32),
    /// A checkpoint is torn, corrupt or something else.
    #[error("{} is not a whole Lanista checkpoint ({cause})", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Box<Error>,
    },
    /// There is no run to resume.
    #[error("there is no run {run_id:?} in {} to resume; check --run-id, or leave out --resume", results.display())]
    NoSuchRun {
        /// As it was given.
        run_id: String,
        /// The folder of all runs.
        results: PathBuf,
    },
    /// A new run would take the id of an existing one.
    #[error(
        "the run {0:?} already exists; go on with --resume, start over with --force, or choose another --run-id"
    )]
    RunExists(String),
    /// Another trainer has this run's folder.
    #[error("another trainer is using {}; stop it, or choose another --run-id", .0.display())]
    InUse(PathBuf),
    /// A checkpoint does not fit the game or the settings.
    #[error("cannot start from {}: {cause}", path.display())]
    Misfit {
        /// The checkpoint.
        path: PathBuf,
        /// What does not fit.
        cause: Cause,
    },
    /// A configuration file is unusable.
    #[error(transparent)]
    Config(#[from] Box<config::Error>),
    /// A `.pt` file is unusable.
    #[error(transparent)]
    Torch(#[from] Box<torch::Error>),
    /// Stored settings describe no possible behaviour.
    #[error(transparent)]
    Behavior(#[from] lanista_rl::Error),
    /// A model cannot be exported, or a recording is unusable.
    #[error(transparent)]
    Unity(#[from] lanista_unity::Error),
    /// Bytes could not be encoded or decoded.
    #[error(transparent)]
    Encoding(Cause),
    /// Anything else that was asked for cannot be done. The message says why, and what to change.
    #[error("{0}")]
    Invalid(String),
}

macro_rules! conversions {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl From<$source> for Error {
            fn from(cause: $source) -> Error {
                Error::$variant(cause.into())
            }
        }
    )*};
}

conversions! {
    config::Error => Config,
    torch::Error => Torch,
    serde_json::Error => Encoding,
    postcard::DeserializerError<postcard::UnexpectedEnd, std::convert::Infallible> => Encoding,
    safetensors::SafeTensorError => Encoding,
    lanista_onnx::Error => Encoding,
    std::num::ParseIntError => Encoding,
    String => Invalid,
    &str => Invalid,
}

/// Returns [`Error::Invalid`] with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::Invalid(format!($($message)*))) };
}
pub(crate) use bail;
