//! How operations and calls fail.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::Device;

/// Any error that an operation can return.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What an operation returns.
pub type Outcome = Result<(), Cause>;

/// Why a call to an engine failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// In the order they happened; never empty.
    #[error("{}", .0.iter().map(|failure| failure.to_string()).collect::<Vec<_>>().join("; "))]
    Failed(Vec<Arc<Failure>>),
    /// A wait ended before these operations did.
    #[error("timed out with these still running: {}", running.join(", "))]
    TimedOut {
        /// Their names.
        running: Vec<String>,
    },
    /// An operation made a call that could block its own worker for ever.
    #[error("an operation cannot wait for the engine that runs it; declare the variable instead")]
    WaitInsideOperation,
    /// The variable is not one of this engine's.
    #[error("the variable was deleted, or belongs to another engine")]
    UnknownVariable,
    /// A gang needs workers, and [`Config::serial`](crate::Config::serial) has none.
    #[error("a serial engine cannot run operations that wait for each other")]
    GangOnSerialEngine,
    /// The engine accepts no operation until it is started again.
    #[error("the engine is stopped")]
    Stopped,
    /// The system refused a thread.
    #[error("cannot start a worker thread: {0}")]
    Spawn(#[from] std::io::Error),
}

/// An operation that returned an error, panicked or never completed.
#[derive(Debug)]
pub struct Failure {
    /// The name of its task.
    pub operation: &'static str,
    /// Where it ran.
    pub device: Device,
    /// What went wrong.
    pub cause: Cause,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}: {}", self.operation, self.device, self.cause)
    }
}

/// Describes a caught panic.
pub fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text =
        payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", text.unwrap_or("no message"))
}
