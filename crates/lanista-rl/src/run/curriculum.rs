//! Environment parameters, and the lessons that change them as behaviours improve.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::behavior::Behavior;
use crate::env::Sampler;
use crate::error::Error;
use crate::state::{LessonProgress, RunProgress};

/// The share of a smoothed measure that comes from its last value, as in ML-Agents.
const SMOOTHING: f64 = 0.25;

/// A parameter that the game reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Its key in `Academy.Instance.EnvironmentParameters`.
    pub name: String,
    /// At least one. All but the last have criteria.
    pub lessons: Vec<Lesson>,
}

/// One stage of a parameter's curriculum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    /// What the game reads during it.
    pub value: Sampler,
    /// What messages call it.
    pub name: String,
    /// When the next one starts.
    #[serde(default)]
    pub completion_criteria: Option<Criteria>,
}

crate::settings!(
    /// When a lesson is over.
    Criteria {
        /// Whose results count.
        behavior: String = String::new(),
        /// What is compared with the threshold.
        measure: Measure = Measure::Reward,
        /// How many episodes must have ended in this lesson. Their mean return is the reward measured.
        min_lesson_length: usize = 0,
        /// Blends each measured reward with the one before.
        signal_smoothing: bool = true,
        /// What the measure must exceed.
        threshold: f64 = 0.0,
        /// Starts every episode anew when the lesson ends.
        require_reset: bool = false,
    }
);

/// What ends a lesson.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    /// The mean return of the latest episodes.
    Reward,
    /// The share of `max_steps` that is done.
    Progress,
}

/// Where one parameter stands.
#[derive(Clone, Copy, Debug)]
pub struct CurrentLesson<'c> {
    /// The parameter's name.
    pub parameter: &'c str,
    /// The lesson's number, from zero.
    pub number: usize,
    /// Whether no other comes after it.
    pub is_last: bool,
    /// The lesson itself.
    pub lesson: &'c Lesson,
}

pub(super) struct Curriculum {
    parameters: Vec<Parameter>,
}

/// What the end of some lessons asks of the game.
pub(super) struct LessonChange {
    pub needs_reset: bool,
}

impl Curriculum {
    pub fn new(parameters: Vec<Parameter>) -> Result<Curriculum, Error> {
        for Parameter { name, lessons } in &parameters {
            let Some((_, earlier)) = lessons.split_last() else {
                return Err(Error::Unsuitable(format!(
                    "the environment parameter {name:?} has no lessons; give it a value"
                )));
            };
            if let Some(endless) = earlier.iter().find(|lesson| lesson.completion_criteria.is_none()) {
                return Err(Error::Unsuitable(format!(
                    "the lesson {:?} of the environment parameter {name:?} would never end; give it \
                     completion_criteria, or make it the last",
                    endless.name
                )));
            }
        }
        Ok(Curriculum { parameters })
    }

    /// A stored lesson beyond a shortened curriculum counts as its last, and stays stored.
    pub fn lessons<'c>(&'c self, progress: &'c RunProgress) -> impl Iterator<Item = CurrentLesson<'c>> {
        self.parameters.iter().map(|parameter| parameter.current(progress))
    }

    /// How many of a behaviour's latest returns its criteria look at.
    pub fn returns_needed(&self, behavior: &str) -> usize {
        let lessons = self.parameters.iter().flat_map(|parameter| &parameter.lessons);
        let own = lessons
            .flat_map(|lesson| &lesson.completion_criteria)
            .filter(|criteria| criteria.behavior == behavior);
        own.fold(1, |most, criteria| most.max(criteria.min_lesson_length))
    }

    /// Gives each parameter an entry in `progress`, and says where it stands.
    pub fn start(&self, progress: &mut RunProgress) {
        for parameter in &self.parameters {
            progress.lessons.entry(parameter.name.clone()).or_default();
            parameter.current(progress).announce();
        }
    }

    /// Ends each lesson whose criteria are met.
    pub fn advance(&self, progress: &mut RunProgress, behaviors: &[Behavior]) -> Option<LessonChange> {
        let mut change: Option<LessonChange> = None;
        for parameter in &self.parameters {
            let current = parameter.current(progress);
            let Some(criteria) = current.lesson.completion_criteria.as_ref().filter(|_| !current.is_last)
            else {
                continue;
            };
            let Some(behavior) = behaviors.iter().find(|behavior| behavior.name() == criteria.behavior)
            else {
                continue;
            };
            let Some(LessonProgress { number, measure }) = progress.lessons.get_mut(&parameter.name) else {
                continue;
            };
            let share_done = behavior.step() as f64 / behavior.settings().max_steps as f64;
            if criteria.are_met(share_done, &behavior.progress().recent_returns, measure) {
                *number += 1;
                change.get_or_insert(LessonChange { needs_reset: false }).needs_reset |=
                    criteria.require_reset;
                parameter.current(progress).announce();
            }
        }
        change
    }
}

impl Parameter {
    fn current(&self, progress: &RunProgress) -> CurrentLesson<'_> {
        let last = self.lessons.len() - 1;
        let number = progress.lessons.get(&self.name).map_or(0, |stored| stored.number.min(last));
        CurrentLesson {
            parameter: &self.name,
            number,
            is_last: number == last,
            lesson: &self.lessons[number],
        }
    }
}

impl CurrentLesson<'_> {
    fn announce(self) {
        let CurrentLesson { parameter, lesson, .. } = self;
        tracing::info!(
            "Parameter '{parameter}' is in lesson '{}' and has value '{}'.",
            lesson.name,
            lesson.value
        );
    }
}

impl Criteria {
    /// `smoothed` carries the reward measure from one test to the next.
    fn are_met(&self, share_done: f64, returns: &VecDeque<f32>, smoothed: &mut f64) -> bool {
        if returns.len() < self.min_lesson_length {
            return false;
        }
        if self.measure == Measure::Progress {
            return share_done > self.threshold;
        }
        if returns.is_empty() {
            return false;
        }
        let mean = returns.iter().map(|&x| f64::from(x)).sum::<f64>() / returns.len() as f64;
        *smoothed =
            if self.signal_smoothing { SMOOTHING * *smoothed + (1.0 - SMOOTHING) * mean } else { mean };
        *smoothed > self.threshold
    }
}
