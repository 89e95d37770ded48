//! Workers that give way to the game, the Editor and the desktop.

use lanista_engine::{Config, Engine};
use thread_priority::ThreadPriority;

/// A thousand agents may each close a trajectory at every exchange, and the game must not wait to hand them over.
const QUEUE: usize = 1 << 16;

pub fn background_engine() -> Engine {
    Engine::new(Config { on_worker_start: lower_priority, capacity: QUEUE, ..Config::default() })
}

fn lower_priority() {
    if let Err(cause) = set_lowest() {
        tracing::debug!("A learner's thread keeps its priority: {cause}.");
    }
}

/// Unlike a nice thread, one of the idle class is put off its core the moment that another wakes.
#[cfg(target_os = "linux")]
fn set_lowest() -> Result<(), thread_priority::Error> {
    use thread_priority::{NormalThreadSchedulePolicy, ThreadSchedulePolicy};
    let idle = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle);
    thread_priority::set_thread_priority_and_policy(
        thread_priority::thread_native_id(),
        ThreadPriority::Min,
        idle,
    )
}

#[cfg(not(target_os = "linux"))]
fn set_lowest() -> Result<(), thread_priority::Error> {
    ThreadPriority::Min.set_for_current()
}
