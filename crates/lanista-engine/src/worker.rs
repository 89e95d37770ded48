//! The threads that run operations, and the state they share with those that push and wait.
//!
//! Two locks, always taken in this order: `state`, then `inbox`. While every worker of a lane is awake, a
//! push to it only appends to the inbox, which workers empty in bulk before they sleep. That keeps a fast
//! producer and its workers off each other's cache lines.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::schedule::{Schedule, Work};
use crate::stream::{EventPool, Mark};
use crate::sync::{Condvar, Mutex, MutexGuard, lock, thread};
use crate::trace::Span;
use crate::{Cause, Config, Context, Device, Error, Lane, Outcome, Stream, Task, panic_message};

/// How long a thread looks for news before it sleeps: about what waking it would cost.
const LINGER: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 25 });

pub type Guard<'s> = MutexGuard<'s, State>;

pub struct Shared {
    pub config: Config,
    pub state: Line<Mutex<State>>,
    pub inbox: Line<Mutex<Inbox>>,
    /// Signalled when a watched variable is written, the engine empties, or there is room again.
    pub progress: Condvar,
    /// Hints for lingering workers and waiters. Correctness never depends on them.
    pub work_news: Line<AtomicUsize>,
    pub progress_news: Line<AtomicUsize>,
}

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Line<T>(pub T);

#[derive(Default)]
pub struct Inbox {
    pub jobs: Vec<(Task, Work)>,
    /// How many jobs it may hold without passing the engine's capacity.
    pub room: usize,
    /// The lanes whose workers will all look here before they sleep.
    pub awake: Vec<(Device, Lane)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// Only operations may push.
    Draining,
    /// Workers are leaving.
    Joining,
    Stopped,
}

pub struct State {
    pub phase: Phase,
    pub schedule: Schedule,
    pub pools: Vec<Pool>,
    pub threads: Vec<thread::JoinHandle<()>>,
    /// The threads that are workers or, in serial mode, are running an operation, each with its lane.
    pub insiders: Vec<(thread::ThreadId, Lane)>,
    pub events: EventPool,
    pub spans: Vec<Span>,
    pub sleeping_waiters: usize,
    pub blocked_pushers: usize,
    arrivals: Vec<(Task, Work)>,
}

/// The workers of one lane of one device.
pub struct Pool {
    key: (Device, Lane),
    ready: BinaryHeap<(u16, Reverse<u64>, usize)>,
    pub wake: Arc<Condvar>,
    started: usize,
    asleep: usize,
    /// Sleepers that have been signalled and are not yet running.
    waking: usize,
    lingering: usize,
    /// In serial mode, the worker whose role the pushing or waiting thread takes.
    stand_in: Option<Worker>,
}

struct Worker {
    id: usize,
    key: (Device, Lane),
    stream: Option<Option<Box<dyn Stream>>>,
    marks: Vec<Mark>,
}

impl State {
    pub fn new() -> State {
        State {
            phase: Phase::Running,
            schedule: Schedule::new(),
            pools: Vec::new(),
            threads: Vec::new(),
            insiders: Vec::new(),
            events: EventPool::default(),
            spans: Vec::new(),
            sleeping_waiters: 0,
            blocked_pushers: 0,
            arrivals: Vec::new(),
        }
    }

    pub fn is_inside(&self) -> bool {
        self.own_lane().is_some()
    }

    /// The lane that the calling thread works for, if any.
    pub fn own_lane(&self) -> Option<Lane> {
        let own = thread::current().id();
        self.insiders.iter().find(|(thread, _)| *thread == own).map(|&(_, lane)| lane)
    }
}

impl Shared {
    /// Starts the workers of a lane on its first use, and more if it has fewer than `least`.
    pub fn open_lane(
        self: &Arc<Self>,
        state: &mut State,
        key: (Device, Lane),
        least: usize,
    ) -> Result<(), Error> {
        let index = state.pools.iter().position(|pool| pool.key == key).unwrap_or(state.pools.len());
        let new_worker = |id| Worker { id, key, stream: None, marks: Vec::new() };
        if index == state.pools.len() {
            let ready = BinaryHeap::new();
            let wake = Arc::new(Condvar::new());
            let stand_in = Some(new_worker(index));
            state.pools.push(Pool {
                key,
                ready,
                wake,
                started: 0,
                asleep: 0,
                waking: 0,
                lingering: 0,
                stand_in,
            });
        }
        let workers = if self.config.serial { 0 } else { self.config.workers(key.1).max(least) };
        while state.pools[index].started < workers {
            let shared = self.clone();
            let worker = new_worker(state.threads.len());
            let builder = thread::Builder::new().name(format!("{} {:?}", key.0, key.1));
            state.threads.push(builder.spawn(move || shared.work(index, worker))?);
            state.pools[index].started += 1;
        }
        Ok(())
    }

    /// Admits what the inbox holds and then `newest`, and renews its room and its list of awake lanes.
    pub fn collect(&self, state: &mut State, newest: impl IntoIterator<Item = (Task, Work)>) {
        let mut arrivals = std::mem::take(&mut state.arrivals);
        {
            let mut inbox = lock(&self.inbox.0);
            std::mem::swap(&mut inbox.jobs, &mut arrivals);
            arrivals.extend(newest);
            let room = self.config.capacity.saturating_sub(state.schedule.jobs.len() + arrivals.len());
            inbox.room = if state.phase == Phase::Running { room } else { 0 };
            inbox.awake.clear();
            let awake = state.pools.iter().filter(|pool| pool.started > 0 && pool.asleep == pool.waking);
            inbox.awake.extend(awake.map(|pool| pool.key));
        }
        for (task, work) in arrivals.drain(..) {
            state.schedule.admit(task, work);
        }
        state.arrivals = arrivals;
        self.hand_out(state, None);
    }

    /// Queues the jobs that became ready, and wakes workers for them. The caller takes one from `own` pool.
    fn hand_out(&self, state: &mut State, own: Option<usize>) {
        for id in state.schedule.ready.drain(..) {
            let job = &state.schedule.jobs[id];
            let key = (job.task.device, job.task.lane);
            let index = state.pools.iter().position(|pool| pool.key == key).expect("opened by the push");
            let pool = &mut state.pools[index];
            pool.ready.push((job.task.priority, Reverse(job.number), id));
            if pool.lingering > 0 {
                self.work_news.0.fetch_add(1, Ordering::Relaxed);
            }
            let takers = pool.lingering + pool.waking + usize::from(own == Some(index));
            if pool.ready.len() > takers && pool.asleep > pool.waking {
                pool.waking += 1;
                pool.wake.notify_one();
            }
        }
    }

    pub fn announce_progress(&self, state: &State) {
        self.progress_news.0.fetch_add(1, Ordering::Relaxed);
        if state.sleeping_waiters + state.blocked_pushers > 0 {
            self.progress.notify_all();
        }
    }

    fn release(&self, state: &mut State, id: usize, mark: Option<Mark>, own: Option<usize>) {
        let watched = state.schedule.release(id, mark);
        self.hand_out(state, own);
        let pending = state.schedule.jobs.len();
        // A blocked producer is woken for a quarter of the queue at a time, or when a worker runs dry.
        let has_room = state.blocked_pushers > 0 && pending == self.config.capacity * 3 / 4;
        if watched || pending == 0 || has_room || own.is_none() {
            self.announce_progress(state);
        }
    }

    /// Lets go of the state until `news` changes, for at most [`LINGER`].
    pub fn linger<'s>(&'s self, state: Guard<'s>, news: &AtomicUsize, seen: usize) -> Guard<'s> {
        drop(state);
        let start = Instant::now();
        while news.load(Ordering::Relaxed) == seen && start.elapsed() < LINGER {
            std::hint::spin_loop();
        }
        lock(&self.state.0)
    }

    fn work(self: Arc<Self>, pool: usize, mut worker: Worker) {
        (self.config.on_worker_start)();
        let mut state = lock(&self.state.0);
        state.insiders.push((thread::current().id(), worker.key.1));
        let wake = state.pools[pool].wake.clone();
        let mut lingered = false;
        while state.phase != Phase::Joining {
            if let Some((_, _, id)) = state.pools[pool].ready.pop() {
                state = self.execute(state, id, &mut worker, Some(pool));
                lingered = false;
                continue;
            }
            let seen = self.work_news.0.load(Ordering::Relaxed);
            if !lingered {
                state.pools[pool].lingering += 1;
                self.collect(&mut state, []);
                if state.pools[pool].ready.is_empty() {
                    state = self.linger(state, &self.work_news.0, seen);
                    lingered = self.work_news.0.load(Ordering::Relaxed) == seen;
                }
                state.pools[pool].lingering -= 1;
                continue;
            }
            // Counting this worker as asleep first makes `collect` close the inbox to its lane, so no push is missed.
            state.pools[pool].asleep += 1;
            self.collect(&mut state, []);
            if state.blocked_pushers > 0 {
                self.announce_progress(&state);
            }
            if state.pools[pool].ready.is_empty() {
                state = wake.wait(state).unwrap_or_else(std::sync::PoisonError::into_inner);
            }
            let pool = &mut state.pools[pool];
            pool.asleep -= 1;
            pool.waking = pool.waking.saturating_sub(1);
            lingered = false;
        }
    }

    /// In serial mode, runs what is ready on this thread, unless an operation is running already.
    pub fn run_serially<'s>(self: &'s Arc<Self>, mut state: Guard<'s>) -> Guard<'s> {
        while self.config.serial && state.insiders.is_empty() {
            let ready = state.pools.iter_mut().enumerate().filter(|(_, pool)| !pool.ready.is_empty());
            let Some((index, pool)) = ready.max_by_key(|(_, pool)| pool.ready.peek().copied()) else { break };
            let Some((_, _, id)) = pool.ready.pop() else { break };
            let Some(mut worker) = pool.stand_in.take() else { break };
            state.insiders.push((thread::current().id(), worker.key.1));
            state = self.execute(state, id, &mut worker, None);
            state.insiders.clear();
            state.pools[index].stand_in = Some(worker);
        }
        state
    }

    fn execute<'s>(
        self: &'s Arc<Self>,
        mut state: Guard<'s>,
        id: usize,
        worker: &mut Worker,
        own: Option<usize>,
    ) -> Guard<'s> {
        let work = state.schedule.begin(id, &mut worker.marks);
        let job = &state.schedule.jobs[id];
        let name = job.task.name;
        let skip = job.failure.is_some() && !job.task.always;
        drop(state);

        let started = self.config.trace.then(Instant::now);
        let attempt = || if skip { Ok(None) } else { self.perform(id, work, worker) };
        let outcome = catch_unwind(AssertUnwindSafe(attempt))
            .unwrap_or_else(|panic| Err(panic_message(&*panic).into()));
        worker.marks.clear();

        let mut state = lock(&self.state.0);
        let (device, lane) = worker.key;
        if let Some(start) = started {
            state.spans.push(Span { name, device, lane, worker: worker.id, start, end: Instant::now() });
        }
        let mark = outcome.unwrap_or_else(|cause| {
            state.schedule.fail(id, cause);
            None
        });
        self.release(&mut state, id, mark, own);
        state
    }

    fn perform(self: &Arc<Self>, id: usize, work: Work, worker: &mut Worker) -> Result<Option<Mark>, Cause> {
        let device = worker.key.0;
        let driver = self.config.driver.as_deref();
        let stream = match &mut worker.stream {
            Some(stream) => stream,
            unopened => unopened.insert(driver.map_or(Ok(None), |driver| driver.stream(device))?),
        };
        for mark in worker.marks.iter().filter(|mark| mark.worker != worker.id) {
            match stream {
                Some(stream) if mark.device == device => stream.wait(&*mark.event)?,
                _ => mark.event.synchronize()?,
            }
        }
        let mut context = Context { device, stream: stream.as_deref_mut() };
        match work {
            Work::Once(work) | Work::Delete(work) => work(&mut context)?,
            Work::Reusable(work) => work(&mut context)?,
            Work::Async(work) => {
                lock(&self.state.0).schedule.hold(id);
                work(&mut context, Completion { shared: self.clone(), id, outcome: None });
            }
        }
        let (Some(stream), Some(driver)) = (stream, driver) else { return Ok(None) };
        let reused = lock(&self.state.0).events.reuse(device);
        let event = reused.unwrap_or_else(|| {
            let event = driver.event(device);
            lock(&self.state.0).events.add(device, event.clone());
            event
        });
        stream.record(&*event)?;
        Ok(Some(Mark { event, device, worker: worker.id }))
    }
}

/// Ends an asynchronous operation, from any thread. Dropping it unused fails the operation.
pub struct Completion {
    shared: Arc<Shared>,
    id: usize,
    outcome: Option<Outcome>,
}

impl Completion {
    /// Ends the operation with this outcome, and releases its variables.
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state.0);
        if let Err(cause) =
            self.outcome.take().unwrap_or_else(|| Err("its completion was dropped unused".into()))
        {
            state.schedule.fail(self.id, cause);
        }
        self.shared.release(&mut state, self.id, None, None);
    }
}
