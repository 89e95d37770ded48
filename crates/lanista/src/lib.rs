//! The `lanista` program: flags, commands and the dashboard.

mod cli;
mod commands;
mod console;
mod dashboard;
mod devices;
mod follower;
mod game;
mod session;
mod stop;
mod training;

use std::process::ExitCode;

use clap::Parser;
use lanista_experiment::{Result, bail, config, files, lock, recordings, restore, results, torch};

/// Runs the command on the command line. Every error is printed here.
pub fn main() -> ExitCode {
    return_large_blocks();
    // SAFETY: this is the start of the program, before any other thread exists.
    unsafe { devices::skip_search_for_desktop() };
    console::install();
    match commands::run(cli::Cli::parse().command) {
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
