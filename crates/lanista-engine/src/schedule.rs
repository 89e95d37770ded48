//! The dependency bookkeeping: plain data, with no threads or locks of its own.
//!
//! An operation joins the queues of all its variables in one call, so any two operations have the same order
//! on every variable they share, and no cycle can form.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use slab::Slab;

use crate::stream::Mark;
use crate::task::Reusable;
use crate::{Cause, Completion, Context, Error, Failure, Outcome, Task, Var};

pub type Once = Box<dyn FnOnce(&mut Context<'_>) -> Outcome + Send>;
pub type Later = Box<dyn FnOnce(&mut Context<'_>, Completion) + Send>;

pub enum Work {
    Once(Once),
    Reusable(Reusable),
    Async(Later),
    /// Frees the task's variable afterwards.
    Delete(Once),
}

pub struct Job {
    pub task: Task,
    pub work: Option<Work>,
    /// The position in the order of pushing.
    pub number: u64,
    /// Variables that have not yet granted access.
    blockers: usize,
    /// What must happen before it counts as done: returning and, if asynchronous, completing.
    holds: u8,
    deletes: bool,
    pub failure: Option<Arc<Failure>>,
}

#[derive(Default)]
pub struct Variable {
    tag: u64,
    deleted: bool,
    /// Jobs that have no access yet, and whether each writes.
    queue: VecDeque<(usize, bool)>,
    readers: usize,
    writing: bool,
    pub writes_pushed: u64,
    pub version: u64,
    pub watchers: usize,
    pub failure: Option<Arc<Failure>>,
    pub written: Option<Mark>,
    /// The latest read on each stream since the last write.
    read: Vec<Mark>,
}

pub struct Schedule {
    pub jobs: Slab<Job>,
    /// Jobs that just got access to all their variables, for the caller to hand to workers.
    pub ready: Vec<usize>,
    /// Failures that no wait has returned yet.
    pub unreported: Vec<Arc<Failure>>,
    /// The latest mark of each stream.
    pub frontier: Vec<Mark>,
    variables: Slab<Variable>,
    pushed: u64,
    next_tag: u64,
}

impl Schedule {
    pub fn new() -> Schedule {
        Schedule {
            jobs: Slab::new(),
            ready: Vec::new(),
            unreported: Vec::new(),
            frontier: Vec::new(),
            variables: Slab::new(),
            pushed: 0,
            next_tag: RandomState::new().hash_one(0),
        }
    }

    pub fn new_variable(&mut self) -> Var {
        self.next_tag = self.next_tag.wrapping_add(1);
        Var {
            index: self.variables.insert(Variable { tag: self.next_tag, ..Variable::default() }),
            tag: self.next_tag,
        }
    }

    pub fn variable(&mut self, var: Var) -> Result<&mut Variable, Error> {
        self.variables.get_mut(var.index).filter(|known| known.tag == var.tag).ok_or(Error::UnknownVariable)
    }

    /// A job that names an unknown variable fails instead of running.
    pub fn admit(&mut self, mut task: Task, work: Work) {
        let declared = task.uses.len();
        task.uses.retain(|used| self.variable(used.var).is_ok_and(|variable| !variable.deleted));
        let id = self.jobs.vacant_key();
        let valid = task.uses.len() == declared;
        let deletes = matches!(work, Work::Delete(_));
        let mut blockers = 0;
        for used in &task.uses {
            let variable = &mut self.variables[used.var.index];
            variable.deleted = deletes;
            variable.writes_pushed += u64::from(used.writes);
            if !(variable.queue.is_empty() && variable.try_grant(used.writes)) {
                variable.queue.push_back((id, used.writes));
                blockers += 1;
            }
        }
        task.always &= valid;
        self.pushed += 1;
        self.jobs.insert(Job {
            task,
            work: Some(work),
            number: self.pushed,
            blockers,
            holds: 1,
            deletes,
            failure: None,
        });
        if !valid {
            self.fail(id, Error::UnknownVariable.into());
        }
        if blockers == 0 {
            self.ready.push(id);
        }
    }

    /// Takes a ready job's work, and adds the marks that must come before it. It inherits any failure.
    pub fn begin(&mut self, id: usize, marks: &mut Vec<Mark>) -> Work {
        let job = &mut self.jobs[id];
        for used in &job.task.uses {
            let variable = &self.variables[used.var.index];
            job.failure = job.failure.take().or_else(|| variable.failure.clone());
            if let Some(written) = &variable.written {
                marks.push(written.clone());
            }
            if used.writes {
                marks.extend_from_slice(&variable.read);
            }
        }
        job.work.take().expect("a job becomes ready once")
    }

    /// Keeps a job from being done until one more [`Schedule::release`].
    pub fn hold(&mut self, id: usize) {
        self.jobs[id].holds += 1;
    }

    pub fn fail(&mut self, id: usize, cause: Cause) {
        let job = &mut self.jobs[id];
        let failure = Arc::new(Failure { operation: job.task.name, device: job.task.device, cause });
        self.unreported.push(failure.clone());
        job.failure = Some(failure);
    }

    /// Drops one hold; the last passes the job's variables on. True if a thread waits for one of them.
    pub fn release(&mut self, id: usize, mark: Option<Mark>) -> bool {
        if let Some(mark) = mark {
            for used in &self.jobs[id].task.uses {
                let variable = &mut self.variables[used.var.index];
                if used.writes {
                    variable.written = Some(mark.clone());
                    variable.read.clear();
                } else {
                    replace_mark(&mut variable.read, &mark);
                }
            }
            replace_mark(&mut self.frontier, &mark);
        }
        self.jobs[id].holds -= 1;
        if self.jobs[id].holds > 0 {
            return false;
        }
        let job = self.jobs.remove(id);
        let failure =
            job.failure.filter(|failure| self.unreported.iter().any(|known| Arc::ptr_eq(known, failure)));
        let mut watched = false;
        for used in &job.task.uses {
            let variable = &mut self.variables[used.var.index];
            if used.writes {
                variable.writing = false;
                variable.version += 1;
                variable.failure.clone_from(&failure);
                watched |= variable.watchers > 0;
            } else {
                variable.readers -= 1;
            }
            while let Some(&(next, writes)) = variable.queue.front()
                && variable.try_grant(writes)
            {
                variable.queue.pop_front();
                self.jobs[next].blockers -= 1;
                if self.jobs[next].blockers == 0 {
                    self.ready.push(next);
                }
            }
            if job.deletes {
                self.variables.remove(used.var.index);
            }
        }
        watched
    }

    /// Hands over the unreported failures that are `wanted`, and clears them from every variable.
    pub fn report(&mut self, wanted: impl Fn(&Arc<Failure>) -> bool) -> Result<(), Error> {
        let failures: Vec<Arc<Failure>> = self.unreported.extract_if(.., |failure| wanted(failure)).collect();
        if failures.is_empty() {
            return Ok(());
        }
        self.variables
            .iter_mut()
            .for_each(|(_, variable)| drop(variable.failure.take_if(|failure| wanted(failure))));
        Err(Error::Failed(failures))
    }

    /// Forgets every event, once their work is known to be done.
    pub fn clear_marks(&mut self) {
        self.frontier.clear();
        for (_, variable) in &mut self.variables {
            variable.written = None;
            variable.read = Vec::new();
        }
    }

    /// Names the jobs that have begun and are not done.
    pub fn running(&self) -> Vec<String> {
        let begun = self.jobs.iter().filter(|(_, job)| job.work.is_none());
        begun.map(|(_, job)| format!("{} on {}", job.task.name, job.task.device)).collect()
    }
}

impl Variable {
    fn try_grant(&mut self, writes: bool) -> bool {
        let free = !self.writing && (!writes || self.readers == 0);
        if free {
            self.writing = writes;
            self.readers += usize::from(!writes);
        }
        free
    }
}

fn replace_mark(marks: &mut Vec<Mark>, mark: &Mark) {
    marks.retain(|known| known.worker != mark.worker);
    marks.push(mark.clone());
}
