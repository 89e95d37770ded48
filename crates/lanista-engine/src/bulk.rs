//! Merges many small operations into one.

use crate::schedule::Once;
use crate::{Context, Engine, Error, Outcome, Task};

/// Collects consecutive pushes to one lane, and pushes them as one operation over all their variables.
///
/// The first to fail skips the rest and marks everything the bulk writes. Waits do not see what is still
/// held here: call [`Bulk::flush`] or drop the bulk first.
pub struct Bulk<'e> {
    engine: &'e Engine,
    size: usize,
    task: Option<Task>,
    parts: Vec<Once>,
}

impl<'e> Bulk<'e> {
    pub(crate) fn new(engine: &'e Engine, size: usize) -> Bulk<'e> {
        Bulk { engine, size, task: None, parts: Vec::new() }
    }

    /// Adds an operation. What is held is flushed first if it has another device, lane, priority or `always`.
    pub fn push(
        &mut self,
        task: Task,
        work: impl FnOnce(&mut Context<'_>) -> Outcome + Send + 'static,
    ) -> Result<(), Error> {
        let kind = |task: &Task| (task.device, task.lane, task.priority, task.always);
        if self.task.as_ref().is_some_and(|held| kind(held) != kind(&task)) {
            self.flush()?;
        }
        self.task = Some(match self.task.take() {
            Some(held) => task.uses.iter().copied().fold(held, Task::using),
            None => task,
        });
        self.parts.push(Box::new(work));
        if self.parts.len() >= self.size { self.flush() } else { Ok(()) }
    }

    /// Pushes what is held to the engine.
    pub fn flush(&mut self) -> Result<(), Error> {
        let Some(task) = self.task.take() else { return Ok(()) };
        let parts = std::mem::take(&mut self.parts);
        self.engine.push(task, |context| parts.into_iter().try_for_each(|part| part(context)))
    }
}

impl Drop for Bulk<'_> {
    fn drop(&mut self) {
        // Only a stopped engine refuses, and `flush` is there for callers who need to know.
        let _ = self.flush();
    }
}
