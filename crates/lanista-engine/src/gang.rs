//! Operations that borrow from their caller and run at the same time, so that they may wait for each other.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::schedule::Work;
use crate::{Context, Device, Engine, Error, Task};

type Borrowing<'a> = Box<dyn FnOnce() + Send + 'a>;

impl Engine {
    /// Runs each of `members` on the normal lane of its device and `leader` on this thread, and returns when all
    /// have ended.
    ///
    /// They may block on each other. A gang joins all its lanes at once, so gangs have one order on every device,
    /// and a lane gets as many workers as one gang needs of it. If the gang is refused, nothing has run. A member's
    /// panic is a failure like any operation's.
    ///
    /// An operation may lead a gang, unless it is on a normal lane, where it would hold a worker that gangs need.
    pub fn run_gang<T>(
        &self,
        name: &'static str,
        members: impl IntoIterator<Item = (Device, impl FnOnce() + Send)>,
        leader: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        let (running, ended) = channel();
        let latch = Latch { running: Some(running), ended };
        let mut jobs = Vec::new();
        for (device, work) in members {
            // SAFETY: only the lifetime changes. `work` goes into a `Member`, which gives up its sender only after
            // `work` has been run or dropped, and dropping `latch` waits for every sender. `latch` is a local, so
            // that happens before this function returns or unwinds, whatever the engine does with the job.
            let work = unsafe { std::mem::transmute::<Borrowing<'_>, Borrowing<'static>>(Box::new(work)) };
            let member = Member { work, _running: latch.running.clone() };
            let run = move |_: &mut Context<'_>| {
                member.run();
                Ok(())
            };
            jobs.push((Task::on(device).name(name), Work::Once(Box::new(run))));
        }
        self.submit_together(jobs)?;
        Ok(leader())
    }
}

/// Fields drop in order, so the sender outlives the work even if that panics or never runs.
struct Member {
    work: Borrowing<'static>,
    _running: Option<Sender<Infallible>>,
}

impl Member {
    fn run(self) {
        (self.work)();
    }
}

/// Waits, when dropped, until every clone of its sender is gone.
struct Latch {
    running: Option<Sender<Infallible>>,
    ended: Receiver<Infallible>,
}

impl Drop for Latch {
    fn drop(&mut self) {
        self.running = None;
        let Err(_) = self.ended.recv();
    }
}
