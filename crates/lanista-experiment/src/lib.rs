//! A training run's configuration, results folder and checkpoints.
//!
//! ```
//! use lanista_experiment::config::Config;
//!
//! let (config, warnings) = Config::parse(b"behaviors:\n  Walker:\n    max_steps: 2e6\n", false);
//! assert_eq!(config?.settings_for("Walker")?.max_steps, 2_000_000);
//! assert!(warnings.is_empty());
//! # Ok::<(), lanista_rl::Cause>(())
//! ```

pub mod config;
pub mod files;
pub mod locate;
pub mod models;
pub mod recordings;
pub mod restore;
pub mod results;
pub mod torch;

pub type Result<T, E = lanista_rl::Cause> = std::result::Result<T, E>;

/// Returns an error with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err(format!($($message)*).into()) };
}

/// Seconds since 1970.
fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// What these locks guard stays usable after a panic elsewhere, which is reported where it happened.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
