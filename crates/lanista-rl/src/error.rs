//! What can go wrong in training.

use lanista_engine::Cause;

use crate::validation::BadSetting;

/// Why a behaviour could not be built, or a run could not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting has a value that could not train.
    #[error(transparent)]
    Setting(#[from] BadSetting),
    /// The behaviour, its settings and what it should start from do not go together.
    #[error("{0}")]
    Unsuitable(String),
    /// The environment broke the rules of [`Environment`](crate::Environment).
    #[error("{0}")]
    BadStep(String),
    /// The settings imply more memory than the machine has.
    #[error(
        "its settings need at least {needed:.1} GiB of memory, and this machine has {available:.1} GiB; {remedy}"
    )]
    Memory {
        /// In GiB.
        needed: f64,
        /// In GiB.
        available: f64,
        /// What to change.
        remedy: &'static str,
    },
    /// This loss or parameter went non-finite in one update, which the learner then undoes.
    #[error("{0} became NaN or infinite")]
    Diverged(String),
    /// Numbers keep going non-finite, in the game or in learning.
    #[error("{0}")]
    NotFinite(String),
    /// The run was asked to stop in the middle of an update, which the learner then undoes.
    #[error("the run was cancelled")]
    Cancelled,
    /// A network or loss has shapes that do not fit.
    #[error(transparent)]
    Trace(#[from] lanista_graph::TraceError),
    /// A device could not run a program.
    #[error(transparent)]
    Device(#[from] lanista_device::RunError),
    /// A replica or rank failed or left.
    #[error(transparent)]
    Replicas(#[from] lanista_parallel::Error),
    /// Work on the engine failed, with this message.
    #[error("{0}")]
    Background(String),
    /// From the environment, or from whatever builds behaviours.
    #[error("{0}")]
    Outside(Cause),
    /// One of the above, with the behaviour that it belongs to.
    #[error("behaviour {name:?}: {cause}")]
    Behavior {
        /// The Behavior Name.
        name: String,
        /// What went wrong.
        cause: Box<Error>,
    },
}

impl Error {
    pub(crate) fn in_behavior(self, name: &str) -> Error {
        Error::Behavior { name: name.to_owned(), cause: Box::new(self) }
    }
}

/// Keeps a failure's cause, without the name of the worker that met it.
impl From<lanista_engine::Error> for Error {
    fn from(error: lanista_engine::Error) -> Error {
        match error {
            lanista_engine::Error::Failed(failures) => Error::Background(failures[0].cause.to_string()),
            other => Error::Background(other.to_string()),
        }
    }
}
