//! The shell's job control. A job in the background that reads its terminal, or changes that terminal's mode,
//! is stopped by the system.

/// Whether the terminal on standard input belongs to another job.
#[cfg(unix)]
pub fn is_in_background() -> bool {
    // SAFETY: this takes no pointer, and reports a bad descriptor as -1.
    let foreground = unsafe { libc::tcgetpgrp(libc::STDIN_FILENO) };
    // SAFETY: this takes nothing and cannot fail.
    let own = unsafe { libc::getpgrp() };
    // A terminal that is not this session's gives -1, and has no job control over it.
    foreground > 0 && foreground != own
}

/// Stops this job as the terminal would on Ctrl-Z, until `fg` or `bg`.
#[cfg(unix)]
pub fn suspend() {
    // SAFETY: this takes no pointer. Process 0 means the caller's own process group.
    unsafe { libc::kill(0, libc::SIGTSTP) };
}

#[cfg(windows)]
pub fn is_in_background() -> bool {
    false
}

#[cfg(windows)]
pub fn suspend() {}
