//! Turns Ctrl-C, termination and a closing terminal into a request to save and stop.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use lanista_rl::Cancel;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Asks the command to save and stop, as a signal would.
pub fn request() {
    REQUESTED.store(true, Relaxed);
}

/// Whether a stop has been asked for.
pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// Makes signals request a stop, and returns what cancels a run when one does.
pub fn listen() -> std::io::Result<Cancel> {
    handle_signals()?;
    Ok(REQUESTED.clone().into())
}

/// A repeated signal changes nothing: launchers often pass one Ctrl-C on twice, and that must not cut a save short.
#[cfg(unix)]
fn handle_signals() -> std::io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, REQUESTED.clone())?;
    }
    Ok(())
}

#[cfg(windows)]
fn handle_signals() -> std::io::Result<()> {
    use windows_sys::Win32::System::Console::{CTRL_CLOSE_EVENT, SetConsoleCtrlHandler};

    extern "system" fn handle(event: u32) -> i32 {
        request();
        // After a close, log-off or shutdown, Windows ends the process as soon as this returns. Waiting here
        // leaves the main thread the few seconds that the system allows.
        if event >= CTRL_CLOSE_EVENT {
            std::thread::sleep(std::time::Duration::from_secs(3600));
        }
        1
    }
    // SAFETY: `handle` has the signature of a `HandlerRoutine`, lives as long as the process, and only sets a flag.
    if unsafe { SetConsoleCtrlHandler(Some(handle), 1) } == 0 {
        Err(std::io::Error::last_os_error())
    } else {
        Ok(())
    }
}
