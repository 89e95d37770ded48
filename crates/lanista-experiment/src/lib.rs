//! A training run, with its configuration, results folder and checkpoints. [`train::train`] is the way in.
//!
//! ```
//! use lanista_experiment::config::Config;
//!
//! let (config, warnings) = Config::parse(b"behaviors:\n  Walker:\n    max_steps: 2e6\n", false);
//! assert_eq!(config?.settings_for("Walker")?.max_steps, 2_000_000);
//! assert!(warnings.is_empty());
//! # Ok::<(), lanista_rl::Cause>(())
//! ```

#![warn(missing_docs)]

pub mod config;
mod error;
pub mod files;
pub mod locate;
pub mod models;
pub mod recordings;
pub mod restore;
pub mod results;
pub mod torch;
pub mod train;

use self::error::bail;
pub use self::error::{Error, Result};

/// Seconds since 1970.
fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// What these locks guard stays usable after a panic elsewhere, which is reported where it happened.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
