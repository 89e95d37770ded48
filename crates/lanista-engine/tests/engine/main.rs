mod failures;
mod gangs;
mod life_cycle;
mod ordering;
mod streams;

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use lanista_engine::{Config, Device, Engine, Task};

/// Long enough that only a real hang reaches it.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(600));
/// Only for waits that must time out, or that have nothing to wait for, so that a slow machine changes no result.
const BRIEFLY: Option<Duration> = Some(Duration::from_millis(20));

fn cpu(index: usize) -> Task {
    Task::on(Device::Cpu(index))
}

/// Serial mode must behave as the threaded engine does, so most tests run on both.
fn engines() -> [Engine; 2] {
    [false, true].map(|serial| Engine::new(Config { serial, ..Config::default() }))
}

/// Pushes an operation that runs until the returned sender is dropped, and waits for it to begin.
fn block(engine: &Engine, task: Task) -> Sender<()> {
    let (release, released) = channel::<()>();
    let (begin, begun) = channel();
    let work = move |_: &mut lanista_engine::Context<'_>| {
        begin.send(())?;
        released.iter().count();
        Ok(())
    };
    engine.push(task.name("blocker"), work).unwrap();
    begun.recv().unwrap();
    release
}
