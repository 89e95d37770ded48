//! Runs operations on per-device worker threads, in the order that their variables require.
//!
//! An operation declares the variables it reads and writes. On each variable, operations take effect in the
//! order they were pushed: neighbouring readers overlap and a writer runs alone. Everything else runs at once.
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use lanista_engine::{Config, Device, Engine, Lane, Task};
//!
//! let engine = Engine::new(Config::default());
//! let text = Arc::new(Mutex::new(String::new()));
//! let variable = engine.variable();
//! for (word, device) in [("in ", Device::Cpu(0)), ("order", Device::Cpu(1))] {
//!     let text = text.clone();
//!     engine.push(Task::on(device).lane(Lane::Copy).writes(variable), move |_| {
//!         text.lock().unwrap().push_str(word);
//!         Ok(())
//!     })?;
//! }
//! engine.wait_for(variable, None)?;
//! assert_eq!(*text.lock().unwrap(), "in order");
//! # Ok::<(), lanista_engine::Error>(())
//! ```
//!
//! # Failure
//! An operation that fails or panics marks the variables it writes. Later operations that touch one are
//! skipped and pass the mark on, while unrelated work continues. The first wait that meets a failure returns
//! it and clears it everywhere. [`Engine::wait_all`] and [`Engine::stop`] return every one not yet reported.

#![warn(missing_docs)]

mod bulk;
mod engine;
mod error;
mod gang;
#[cfg(test)]
mod model_check;
mod schedule;
mod stream;
mod task;
mod trace;
mod worker;

pub use bulk::Bulk;
pub use engine::{Config, Engine};
pub use error::{Cause, Error, Failure, Outcome, panic_message};
pub use stream::{Driver, Event, Stream};
pub use task::{Context, Device, Lane, Operation, Task, Var};
pub use worker::Completion;

/// The unit tests explore every interleaving of the same code, under `loom`.
mod sync {
    #[cfg(test)]
    pub use loom::{sync::*, thread};
    #[cfg(not(test))]
    pub use std::{sync::*, thread};

    /// No user code runs under the engine's locks, so a poisoned one still guards sound state.
    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
