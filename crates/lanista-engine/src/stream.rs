//! Devices that run work later than it is submitted.
//!
//! After an operation on such a device, its worker records an event and releases the dependents at once.
//! Those on the same device make their stream wait for the event; all others block on it.

use std::any::Any;
use std::sync::Arc;

use crate::{Cause, Device, Outcome};

/// Makes the streams and events of the devices that have them.
pub trait Driver: Send + Sync {
    /// Called once by each worker of `device`. `None` means that its work is done when an operation returns.
    fn stream(&self, device: Device) -> Result<Option<Box<dyn Stream>>, Cause>;

    /// Called when every event in the device's pool is in use.
    fn event(&self, device: Device) -> Arc<dyn Event>;
}

/// A queue of work that a device runs in order.
pub trait Stream: Any + Send {
    /// Makes `event` stand for everything submitted so far.
    fn record(&mut self, event: &dyn Event) -> Outcome;

    /// Holds back later work until `event`, from any stream of this device, has happened.
    fn wait(&mut self, event: &dyn Event) -> Outcome;
}

/// A point in a [`Stream`]'s work that others can wait for.
pub trait Event: Any + Send + Sync {
    /// Blocks until the recorded work is done.
    fn synchronize(&self) -> Outcome;
}

/// An event, with the stream that it was recorded on.
#[derive(Clone)]
pub(crate) struct Mark {
    pub event: Arc<dyn Event>,
    pub device: Device,
    pub worker: usize,
}

#[derive(Default)]
pub(crate) struct EventPool(Vec<(Device, Arc<dyn Event>)>);

impl EventPool {
    /// An event of `device` that nothing refers to any more.
    pub fn reuse(&self, device: Device) -> Option<Arc<dyn Event>> {
        let free = self.0.iter().find(|(owner, event)| *owner == device && Arc::strong_count(event) == 1);
        free.map(|(_, event)| event.clone())
    }

    pub fn add(&mut self, device: Device, event: Arc<dyn Event>) {
        self.0.push((device, event));
    }
}
