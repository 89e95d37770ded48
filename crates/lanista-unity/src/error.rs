//! What can go wrong. Each message is for the person at the keyboard, and says what to change.

/// A failure, by what is to blame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A port cannot be listened on.
    #[error("{0}")]
    Network(String),
    /// A built player cannot be found or started, or keeps failing.
    #[error("{0}")]
    Player(String),
    /// The game did not connect or answer in time.
    #[error("{0}")]
    Timeout(String),
    /// A message breaks the protocol or its limits.
    #[error("{0}")]
    Protocol(String),
    /// A package's version is unreadable, or the package lacks what is asked of it.
    #[error("{0}")]
    Package(String),
    /// A behaviour's sensors or actions are unusable.
    #[error("behaviour {name:?}: {problem}")]
    Behavior {
        /// Its Behavior Name.
        name: String,
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// A policy cannot be written as a model that the package loads.
    #[error("{0}")]
    Export(String),
    /// A `.demo` file is damaged, is something else, or does not fit the behaviour.
    #[error("{0}")]
    Recording(String),
    /// A `.demo` file was begun, but has no step in it.
    #[error("it holds no steps; record again with Record ticked, and stop Play after the agent has acted")]
    EmptyRecording,
}

/// Returns an [`Error`] of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)*) => { return Err($crate::Error::$kind(format!($($message)*))) };
}
pub(crate) use fail;
