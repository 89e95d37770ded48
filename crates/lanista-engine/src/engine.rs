//! Pushing, waiting, stopping and starting.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use crate::schedule::Work;
use crate::stream::Mark;
use crate::sync::{Condvar, Mutex, lock};
use crate::worker::{Guard, Line, Phase, Shared, State};
use crate::{
    Bulk, Completion, Context, Device, Driver, Error, Failure, Lane, Operation, Outcome, Task, Var, trace,
};

/// How an [`Engine`] is set up.
#[derive(Clone)]
pub struct Config {
    /// Workers in each lane of each device, at least one. They start when their lane is first used.
    pub normal_workers: usize,
    /// Likewise for the priority lane.
    pub priority_workers: usize,
    /// Likewise for the copy lane.
    pub copy_workers: usize,
    /// How many operations may be unfinished before a push blocks. Operations themselves are never blocked.
    pub capacity: usize,
    /// For debugging: no workers. Operations run one at a time, on the threads that push and wait.
    pub serial: bool,
    /// Records every operation for [`Engine::take_trace`].
    pub trace: bool,
    /// Gives workers their streams, on devices that run work later than it is submitted.
    pub driver: Option<Arc<dyn Driver>>,
    /// Runs on each worker as it starts, such as to lower its priority.
    pub on_worker_start: fn(),
}

impl Default for Config {
    fn default() -> Self {
        Config {
            normal_workers: 1,
            priority_workers: 1,
            copy_workers: 1,
            capacity: 4096,
            serial: false,
            trace: false,
            driver: None,
            on_worker_start: || {},
        }
    }
}

impl Config {
    pub(crate) fn workers(&self, lane: Lane) -> usize {
        match lane {
            Lane::Normal => self.normal_workers.max(1),
            Lane::Priority => self.priority_workers.max(1),
            Lane::Copy => self.copy_workers.max(1),
        }
    }
}

/// Any number of threads may use one engine, and engines share nothing. Dropping it stops it.
pub struct Engine {
    shared: Arc<Shared>,
}

impl Engine {
    /// A running engine, which has no threads until something is pushed.
    pub fn new(config: Config) -> Engine {
        let config = Config { capacity: config.capacity.max(1), ..config };
        let shared = Shared {
            config,
            state: Line(Mutex::new(State::new())),
            inbox: Line::default(),
            progress: Condvar::new(),
            work_news: Line::default(),
            progress_news: Line::default(),
        };
        Engine { shared: Arc::new(shared) }
    }

    /// A new variable.
    pub fn variable(&self) -> Var {
        self.state().schedule.new_variable()
    }

    /// How many writes to `var` have finished.
    pub fn version(&self, var: Var) -> Result<u64, Error> {
        Ok(self.state().schedule.variable(var)?.version)
    }

    /// Queues an operation that is done when `work` returns.
    pub fn push(
        &self,
        task: Task,
        work: impl FnOnce(&mut Context<'_>) -> Outcome + Send + 'static,
    ) -> Result<(), Error> {
        self.submit(task, Work::Once(Box::new(work)))
    }

    /// Queues an operation that frees its worker when `work` returns, and keeps its variables until the
    /// [`Completion`] is finished.
    pub fn push_async(
        &self,
        task: Task,
        work: impl FnOnce(&mut Context<'_>, Completion) + Send + 'static,
    ) -> Result<(), Error> {
        self.submit(task, Work::Async(Box::new(work)))
    }

    /// Queues one run of a reusable operation.
    pub fn push_operation(&self, operation: &Operation) -> Result<(), Error> {
        self.submit(operation.task.clone(), Work::Reusable(operation.work.clone()))
    }

    /// Merges up to `size` consecutive pushes into one operation.
    pub fn bulk(&self, size: usize) -> Bulk<'_> {
        Bulk::new(self, size)
    }

    /// Deletes `var` and runs `clean_up`, once everything pushed before is done with it.
    pub fn delete(&self, var: Var, clean_up: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let task = Task::on(Device::Cpu(0)).lane(Lane::Priority).priority(u16::MAX).name("delete").always();
        let work = |_: &mut Context<'_>| {
            clean_up();
            Ok(())
        };
        self.submit(task.writes(var), Work::Delete(Box::new(work)))
    }

    /// Waits for the writes to `var` that have been pushed so far, and returns any failure it carries.
    pub fn wait_for(&self, var: Var, timeout: Option<Duration>) -> Result<(), Error> {
        let mut state = self.state_for_waiting()?;
        let variable = state.schedule.variable(var)?;
        let target = variable.writes_pushed;
        variable.watchers += 1;
        let written =
            |state: &mut State| state.schedule.variable(var).map_or(true, |known| known.version >= target);
        let (mut state, outcome) = self.wait_until(state, timeout, written);
        let Ok(variable) = state.schedule.variable(var) else { return Ok(()) };
        variable.watchers -= 1;
        outcome?;
        let mark = variable.written.clone();
        report_failure_of(&mut state, var)?;
        drop(state);
        synchronize(mark.as_slice())
    }

    /// As [`Engine::wait_for`], but for reads too, so that the data may be overwritten. It counts as a write.
    pub fn wait_until_free(&self, var: Var, timeout: Option<Duration>) -> Result<(), Error> {
        self.push(Task::on(Device::Cpu(0)).lane(Lane::Priority).name("wait").writes(var), |_| Ok(()))?;
        self.wait_for(var, timeout)
    }

    /// Waits until no operation is left, and returns every failure that no wait has returned.
    pub fn wait_all(&self, timeout: Option<Duration>) -> Result<(), Error> {
        let (mut state, outcome) =
            self.wait_until(self.state_for_waiting()?, timeout, |state| self.is_empty(state));
        outcome?;
        let marks = state.schedule.frontier.clone();
        let reported = state.schedule.report(|_| true);
        drop(state);
        reported.and(synchronize(&marks))
    }

    /// Returns the failure that `var` carries now, if any, without waiting.
    pub fn check(&self, var: Var) -> Result<(), Error> {
        report_failure_of(&mut self.state(), var)
    }

    /// Runs everything that was pushed, joins the workers and frees their streams and events. Only then does
    /// it return the failures that no wait has returned. Variables stay valid.
    pub fn stop(&self) -> Result<(), Error> {
        let mut state = self.settled(self.state_for_waiting()?);
        if state.phase == Phase::Stopped {
            return Ok(());
        }
        state.phase = Phase::Draining;
        let (mut state, _) = self.wait_until(state, None, |state| self.is_empty(state));
        state.phase = Phase::Joining;
        for pool in &state.pools {
            pool.wake.notify_all();
        }
        let threads = std::mem::take(&mut state.threads);
        let marks = state.schedule.frontier.clone();
        drop(state);
        let synchronized = synchronize(&marks);
        // A worker catches its operations' panics, so there is nothing to learn from joining it.
        for thread in threads {
            drop(thread.join());
        }

        let mut state = self.state();
        let retired = (std::mem::take(&mut state.pools), std::mem::take(&mut state.events));
        state.insiders.clear();
        state.schedule.clear_marks();
        state.phase = Phase::Stopped;
        self.shared.announce_progress(&state);
        let reported = state.schedule.report(|_| true);
        drop(state);
        drop(retired);
        reported.and(synchronized)
    }

    /// Accepts operations again after [`Engine::stop`].
    pub fn start(&self) -> Result<(), Error> {
        self.settled(self.state_for_waiting()?).phase = Phase::Running;
        Ok(())
    }

    /// The operations run since the last call, in the JSON that Perfetto opens. Needs [`Config::trace`].
    pub fn take_trace(&self) -> String {
        let spans = std::mem::take(&mut self.state().spans);
        trace::to_json(&spans)
    }

    fn submit(&self, task: Task, work: Work) -> Result<(), Error> {
        let shared = &self.shared;
        let key = (task.device, task.lane);
        if task.priority == 0 {
            let mut inbox = lock(&shared.inbox.0);
            if inbox.jobs.len() < inbox.room && inbox.awake.contains(&key) {
                inbox.jobs.push((task, work));
                if inbox.jobs.len() == 1 {
                    shared.work_news.0.fetch_add(1, Ordering::Relaxed);
                }
                return Ok(());
            }
        }
        let mut state = self.state();
        loop {
            shared.collect(&mut state, []);
            state = shared.run_serially(state);
            let has_room = state.schedule.jobs.len() < shared.config.capacity;
            match state.phase {
                Phase::Running if has_room => break,
                Phase::Running | Phase::Draining if state.is_inside() => break,
                Phase::Running => state.blocked_pushers += 1,
                _ => return Err(Error::Stopped),
            }
            state = shared.progress.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.blocked_pushers -= 1;
        }
        shared.open_lane(&mut state, key, 1)?;
        shared.collect(&mut state, [(task, work)]);
        drop(shared.run_serially(state));
        Ok(())
    }

    /// Queues all of a gang's jobs or none. Their pusher waits for them, so they need no room in the queue.
    pub(crate) fn submit_together(&self, jobs: Vec<(Task, Work)>) -> Result<(), Error> {
        if self.shared.config.serial {
            return Err(Error::GangOnSerialEngine);
        }
        let mut state = self.state();
        match (state.phase, state.own_lane()) {
            (_, Some(Lane::Normal)) => return Err(Error::WaitInsideOperation),
            (Phase::Running, _) | (Phase::Draining, Some(_)) => {}
            _ => return Err(Error::Stopped),
        }
        for (task, _) in &jobs {
            let members = jobs.iter().filter(|(other, _)| other.device == task.device).count();
            self.shared.open_lane(&mut state, (task.device, task.lane), members)?;
        }
        self.shared.collect(&mut state, jobs);
        Ok(())
    }

    fn state(&self) -> Guard<'_> {
        lock(&self.shared.state.0)
    }

    fn state_for_waiting(&self) -> Result<Guard<'_>, Error> {
        let mut state = self.state();
        if state.is_inside() {
            return Err(Error::WaitInsideOperation);
        }
        self.shared.collect(&mut state, []);
        Ok(state)
    }

    fn is_empty(&self, state: &mut State) -> bool {
        self.shared.collect(state, []);
        state.schedule.jobs.is_empty()
    }

    /// Waits out another thread's `stop`.
    fn settled<'e>(&'e self, state: Guard<'e>) -> Guard<'e> {
        self.wait_until(state, None, |state| matches!(state.phase, Phase::Running | Phase::Stopped)).0
    }

    fn wait_until<'e>(
        &'e self,
        mut state: Guard<'e>,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut State) -> bool,
    ) -> (Guard<'e>, Result<(), Error>) {
        let shared = &self.shared;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut lingered = false;
        loop {
            state = shared.run_serially(state);
            if done(&mut state) {
                return (state, Ok(()));
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                let running = state.schedule.running();
                return (state, Err(Error::TimedOut { running }));
            }
            if !lingered {
                lingered = true;
                let news = &shared.progress_news.0;
                state = shared.linger(state, news, news.load(Ordering::Relaxed));
                continue;
            }
            state.sleeping_waiters += 1;
            state = match left {
                Some(left) => {
                    shared.progress.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => shared.progress.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
            state.sleeping_waiters -= 1;
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Err(Error::WaitInsideOperation) = self.stop() {
            // An operation held the last reference. Its worker cannot join itself, so another thread does.
            let engine = Engine { shared: self.shared.clone() };
            crate::sync::thread::spawn(move || drop(engine));
        }
    }
}

fn report_failure_of(state: &mut State, var: Var) -> Result<(), Error> {
    match state.schedule.variable(var)?.failure.clone() {
        Some(carried) => state.schedule.report(|failure| Arc::ptr_eq(failure, &carried)),
        None => Ok(()),
    }
}

fn synchronize(marks: &[Mark]) -> Result<(), Error> {
    marks.iter().try_for_each(|mark| {
        let failed = |cause| {
            Error::Failed(vec![Arc::new(Failure { operation: "stream", device: mark.device, cause })])
        };
        mark.event.synchronize().map_err(failed)
    })
}
