//! The `lanista` program: flags and YAML, the results folder, checkpoints, statistics and the dashboard.
//!
//! The parts that read files are public, for tools and tests.
//!
//! ```
//! use lanista::config::Config;
//!
//! let (config, warnings) = Config::parse(b"behaviors:\n  Walker:\n    max_steps: 2e6\n", false);
//! assert_eq!(config?.settings_for("Walker")?.max_steps, 2_000_000);
//! assert!(warnings.is_empty());
//! # Ok::<(), lanista_rl::Cause>(())
//! ```

mod cli;
mod commands;
pub mod config;
mod console;
mod dashboard;
mod devices;
mod files;
mod follower;
mod game;
pub mod origin;
mod recordings;
pub mod results;
mod session;
mod stop;
pub mod torch;
mod training;

use std::process::ExitCode;

pub type Result<T, E = lanista_rl::Cause> = std::result::Result<T, E>;

/// Returns an error with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => { return Err(format!($($message)*).into()) };
}
use bail;

/// Runs the command on the command line. Every error is printed here.
pub fn main() -> ExitCode {
    return_large_blocks();
    console::install();
    match commands::run(cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error.to_string());
            ExitCode::FAILURE
        }
    }
}

/// Left to itself, glibc keeps freed tensors in the arena of each thread, which adds a third to the peak.
fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this sets two of the allocator's numbers, before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Seconds since 1970.
fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// What these locks guard stays usable after a panic elsewhere, which is reported where it happened.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
