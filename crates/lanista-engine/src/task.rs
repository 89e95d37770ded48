//! What an operation declares about itself.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Outcome, Stream};

/// Where an operation runs. Each device has its own workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Device {
    /// One core's worth of the processor.
    Cpu(usize),
    /// The GPU of this index.
    Gpu(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu(index) => write!(f, "cpu:{index}"),
            Device::Gpu(index) => write!(f, "gpu:{index}"),
        }
    }
}

/// Each device has separate workers for each lane, so that work in one never waits behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Computation, and the members of gangs.
    Normal,
    /// Work that must not wait behind computation.
    Priority,
    /// Transfers, and writing to disk.
    Copy,
}

/// Stands for something that operations share. The engine orders access to it, and holds no data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    pub(crate) index: usize,
    /// Tells this variable from one of another engine, or a deleted one that had its index.
    pub(crate) tag: u64,
}

/// Where an operation runs and what it touches.
#[derive(Clone, Debug)]
pub struct Task {
    pub(crate) device: Device,
    pub(crate) lane: Lane,
    pub(crate) priority: u16,
    pub(crate) name: &'static str,
    pub(crate) always: bool,
    pub(crate) uses: SmallVec<Use, 2>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub var: Var,
    pub writes: bool,
}

impl Task {
    /// A task on the normal lane of `device`, with no variables.
    pub fn on(device: Device) -> Task {
        Task {
            device,
            lane: Lane::Normal,
            priority: 0,
            name: "operation",
            always: false,
            uses: SmallVec::new(),
        }
    }

    /// Waits for earlier writes to `var`, and holds back later ones.
    pub fn reads(self, var: Var) -> Task {
        self.using(Use { var, writes: false })
    }

    /// A variable that is both read and written counts as written.
    pub fn writes(self, var: Var) -> Task {
        self.using(Use { var, writes: true })
    }

    /// Moves the task to another lane of its device.
    pub fn lane(self, lane: Lane) -> Task {
        Task { lane, ..self }
    }

    /// Among the operations of a lane that are ready, the highest goes first.
    pub fn priority(self, priority: u16) -> Task {
        Task { priority, ..self }
    }

    /// Shown in errors and traces.
    pub fn name(self, name: &'static str) -> Task {
        Task { name, ..self }
    }

    /// Runs even if a variable carries a failure, as a clean-up must.
    pub fn always(self) -> Task {
        Task { always: true, ..self }
    }

    pub(crate) fn using(mut self, new: Use) -> Task {
        match self.uses.iter_mut().find(|known| known.var == new.var) {
            Some(known) => known.writes |= new.writes,
            None => self.uses.push(new),
        }
        self
    }
}

/// What a running operation is told.
pub struct Context<'w> {
    /// The device whose worker runs it.
    pub device: Device,
    pub(crate) stream: Option<&'w mut dyn Stream>,
}

impl Context<'_> {
    /// The worker's own stream, if the device's [`Driver`](crate::Driver) makes streams of this type.
    pub fn stream<S: Stream>(&mut self) -> Option<&mut S> {
        (self.stream.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }
}

pub(crate) type Reusable = Arc<dyn Fn(&mut Context<'_>) -> Outcome + Send + Sync>;

/// An operation that can be pushed any number of times. It lives until its last push has run.
#[derive(Clone)]
pub struct Operation {
    pub(crate) task: Task,
    pub(crate) work: Reusable,
}

impl Operation {
    /// Pairs a task with the work that each push of it runs.
    pub fn new(task: Task, work: impl Fn(&mut Context<'_>) -> Outcome + Send + Sync + 'static) -> Operation {
        Operation { task, work: Arc::new(work) }
    }
}
