//! Moves each environment parameter through its lessons.

use super::Run;
use crate::{Lesson, Parameter};

impl Run {
    /// Returns whether any lesson ended, and whether one asked for a reset.
    pub(super) fn advance_lessons(&mut self) -> (bool, bool) {
        let (mut changed, mut reset) = (false, false);
        for Parameter { name, lessons } in &self.options.parameters {
            let Some((number, smoothed)) = self.options.course.lessons.get_mut(name) else { continue };
            let Some(criteria) =
                lessons[*number].completion_criteria.as_ref().filter(|_| *number + 1 < lessons.len())
            else {
                continue;
            };
            let Some(trainer) = self.trainers.iter().find(|trainer| trainer.name == criteria.behavior) else {
                continue;
            };
            let progress = trainer.step() as f64 / trainer.settings().max_steps as f64;
            if criteria.are_met(progress, &trainer.progress.recent_returns, smoothed) {
                (*number, changed, reset) = (*number + 1, true, reset || criteria.require_reset);
                announce_lesson((name, *number, &lessons[*number]));
            }
        }
        self.trainers
            .iter_mut()
            .filter(|_| changed)
            .for_each(|trainer| trainer.progress.recent_returns.clear());
        (changed, reset)
    }
}

pub(super) fn announce_lesson((name, _, lesson): (&str, usize, &Lesson)) {
    tracing::info!("Parameter '{name}' is in lesson '{}' and has value '{}'.", lesson.name, lesson.value);
}
