//! The last save of a behaviour, which nothing may hold up.

use std::time::Duration;

use super::Run;
use crate::error::Error;
use crate::state::CheckpointReason;

/// How long a cancelled run waits for a learner before it saves without it. `mpirun` kills a second after its signal.
const GRACE: Duration = Duration::from_millis(100);

impl Run {
    /// Lets updates end, or undoes them if the run is cancelled. Then saves every behaviour and waits for the disk.
    ///
    /// Call it after a failure too: what is saved is the last good state.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.finish_while(|| {})
    }

    /// As [`Run::finish`], with something else to do while the disk works, such as closing the game.
    pub fn finish_while(&mut self, meanwhile: impl FnOnce()) -> Result<(), Error> {
        let all: Vec<usize> = (0..self.behaviors.len()).collect();
        let submitted = self.submit_last_saves(&all);
        if let Some(ranks) = &self.resources.ranks {
            ranks.leave();
        }
        meanwhile();
        let stored = self.await_saves(&all);
        self.mention_untrained();
        submitted.and(stored)
    }

    fn mention_untrained(&self) {
        for behavior in &self.behaviors {
            let Some(learner) = &behavior.learner else { continue };
            let step = behavior.progress().step;
            if step == behavior.first_step || learner.committed.snapshot().optimizer_steps > 0 {
                continue;
            }
            let name = behavior.name();
            let message = format!(
                "Behaviour {name:?} stopped at step {step}, before its first update, so this run has not trained it."
            );
            // Whoever stops a run early expects that.
            if self.is_cancelled() { tracing::info!("{message}") } else { tracing::warn!("{message}") }
        }
    }

    /// Saves a behaviour for the last time, and lets go of its learner and its sink.
    pub(super) fn retire(&mut self, index: usize) -> Result<(), Error> {
        self.submit_last_saves(&[index])?;
        self.await_saves(&[index])?;
        let behavior = &mut self.behaviors[index];
        behavior.learner = None;
        if let Some(saver) = behavior.saver.take() {
            self.timings.saving += saver.time_spent();
        }
        Ok(())
    }

    /// A failure of one behaviour does not keep any from being saved. The first is returned.
    fn submit_last_saves(&mut self, behaviors: &[usize]) -> Result<(), Error> {
        let mut outcomes = Vec::new();
        let mut busy = behaviors.to_vec();
        let mut has_saved_at_once = false;
        while !busy.is_empty() {
            let patience = GRACE / busy.len() as u32;
            let was_cancelled = self.resources.cancel.is_cancelled();
            busy.retain(|&index| {
                let behavior = &self.behaviors[index];
                let Some(learner) = &behavior.learner else { return false };
                let waited = learner.wait(Some(patience));
                if let Ok(false) = waited {
                    return true;
                }
                outcomes.push(waited.map(drop).map_err(behavior.blame()));
                outcomes.push(
                    behavior.save(CheckpointReason::Final, &mut self.progress).map_err(behavior.blame()),
                );
                false
            });
            if was_cancelled && !has_saved_at_once {
                has_saved_at_once = true;
                for &index in &busy {
                    let behavior = &self.behaviors[index];
                    outcomes.push(behavior.save_at_once(&mut self.progress).map_err(behavior.blame()));
                }
            }
        }
        outcomes.into_iter().collect()
    }

    fn await_saves(&self, behaviors: &[usize]) -> Result<(), Error> {
        let mut outcomes = Vec::new();
        for &index in behaviors {
            let behavior = &self.behaviors[index];
            if let (Some(learner), Some(saver)) = (&behavior.learner, &behavior.saver) {
                outcomes.push(learner.wait(None).map(drop).map_err(behavior.blame()));
                outcomes.push(saver.wait(None).map(drop).map_err(behavior.blame()));
            }
        }
        outcomes.into_iter().collect()
    }
}
