//! When an experiment stops.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use lanista_rl::Run;
use lanista_rl::run::{self, Behavior, Summary};

use super::Game;

/// Why an experiment stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every behaviour has passed its `max_steps`.
    MaxSteps,
    /// It was cancelled, or another rank has left.
    Cancelled,
    /// The game has ended of its own accord.
    GameOver,
    /// [`Experiment::stop_after`](super::Experiment::stop_after) has passed.
    TimeUp,
    /// Every behaviour has reached [`Experiment::stop_at_reward`](super::Experiment::stop_at_reward).
    RewardReached,
}

impl Ending {
    pub(super) fn announce(self) {
        match self {
            Ending::MaxSteps => {}
            Ending::Cancelled => {
                tracing::info!("Learning was interrupted. Please wait while the graph is generated.")
            }
            Ending::GameOver => tracing::info!("The game has ended."),
            Ending::TimeUp => tracing::info!("The time of --stop-after is up."),
            Ending::RewardReached => tracing::info!("The return of --stop-at-reward is reached."),
        }
    }
}

#[derive(Default)]
pub struct StoppingRules {
    time_limit: Option<Duration>,
    target: Option<f64>,
    playing_since: Option<Instant>,
    /// The behaviours that have had a summary. Until then, a score may be from another game or other settings.
    summarized: HashSet<String>,
}

impl run::Observer for StoppingRules {
    fn began(&mut self, behavior: &Behavior) {
        self.playing_since.get_or_insert_with(Instant::now);
        self.summarized.remove(behavior.name());
    }

    fn summary(&mut self, summary: &Summary<'_>) {
        self.summarized.insert(summary.behavior.name().to_owned());
    }
}

impl StoppingRules {
    pub fn new(time_limit: Option<Duration>, target: Option<f64>) -> StoppingRules {
        StoppingRules { time_limit, target, ..StoppingRules::default() }
    }

    pub fn ending(&self, run: &Run, game: &dyn Game) -> Option<Ending> {
        let behaviors = run.behaviors();
        let has_reached = |behavior: &Behavior| self.shortfall(run, behavior).is_none();
        let has_target = self.target.is_some() && !behaviors.is_empty();
        if run.is_cancelled() {
            Some(Ending::Cancelled)
        } else if game.is_over() {
            Some(Ending::GameOver)
        } else if has_target && behaviors.iter().all(has_reached) {
            Some(Ending::RewardReached)
        } else if run.is_finished()
            || has_target && behaviors.iter().all(|one| has_reached(one) || !one.is_learning())
        {
            Some(Ending::MaxSteps)
        } else {
            let (since, limit) = self.playing_since.zip(self.time_limit)?;
            (since.elapsed() >= limit).then_some(Ending::TimeUp)
        }
    }

    pub fn warn_of_misses(&self, run: &Run) {
        let Some(target) = self.target else { return };
        for behavior in run.behaviors() {
            let cause = match self.shortfall(run, behavior) {
                None => continue,
                Some(Shortfall::EarlyLesson) => "the curriculum is not in its last lesson".to_owned(),
                Some(Shortfall::NoScore) => {
                    "too few of its episodes had ended by its last summary".to_owned()
                }
                Some(Shortfall::Below(value)) => format!("its smoothed return is {value:.3}"),
            };
            tracing::warn!("Behaviour {:?} has missed --stop-at-reward {target}: {cause}.", behavior.name());
        }
    }

    /// `None` if the behaviour has reached the target.
    fn shortfall(&self, run: &Run, behavior: &Behavior) -> Option<Shortfall> {
        match &behavior.progress().smoothed_return {
            _ if !run.lessons().all(|lesson| lesson.is_last) => Some(Shortfall::EarlyLesson),
            Some(score) if self.summarized.contains(behavior.name()) => {
                (Some(score.value) < self.target).then_some(Shortfall::Below(score.value))
            }
            _ => Some(Shortfall::NoScore),
        }
    }
}

enum Shortfall {
    EarlyLesson,
    NoScore,
    Below(f64),
}
