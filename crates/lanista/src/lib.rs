//! The `lanista` program: flags, commands and the dashboard.

mod cli;
mod commands;
mod console;
mod dashboard;
mod devices;
mod game;
mod output;
mod plain;
mod stop;

use std::process::ExitCode;

use clap::Parser;
use lanista_experiment::{config, files, recordings, restore, results, torch};

/// A command's errors are only ever printed, so any will do.
type Result<T, E = lanista_rl::Cause> = std::result::Result<T, E>;

/// Returns an error with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => { return Err(format!($($message)*).into()) };
}
use bail;

/// Runs the command on the command line. Every error is printed here.
pub fn main() -> ExitCode {
    return_large_blocks();
    // SAFETY: this is the start of the program, before any other thread exists.
    unsafe { devices::skip_search_for_desktop() };
    console::install();
    let code = match commands::run(cli::Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error.to_string());
            ExitCode::FAILURE
        }
    };
    output::flush();
    code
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
