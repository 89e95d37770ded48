//! From the collectors' reports to the summaries, checkpoints, updates, lessons and team changes that they make due.

use serde::{Deserialize, Serialize};

use super::observers::{Observer, Summary};
use super::self_play::LearnerAbsence;
use super::teams::TeamKey;
use super::{CurrentLesson, Run};
use crate::env::{Environment, Status};
use crate::error::Error;
use crate::rollout::{Report, Trajectory};
use crate::state::CheckpointReason;
use crate::statistics::Aggregation;

/// The game's own statistics beyond this many names are dropped, so that memory stays bounded.
const MAX_TAGS: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub struct TeamReports {
    team: TeamKey,
    reports: Vec<Report>,
}

impl Run {
    pub(super) fn take_reports(&mut self) -> Vec<TeamReports> {
        let slots = self.slots.iter_mut().flatten().filter(|slot| !slot.reports.is_empty());
        slots.map(|slot| TeamReports { team: slot.key, reports: std::mem::take(&mut slot.reports) }).collect()
    }

    /// Adds the game's own statistics to every behaviour's.
    pub(super) fn record_statistics(&self, values: &[(String, f32, Aggregation)]) {
        if values.is_empty() {
            return;
        }
        for behavior in &self.behaviors {
            let mut statistics = behavior.statistics.lock();
            for (tag, value, aggregation) in values {
                if statistics.0.len() < MAX_TAGS || statistics.get(tag).is_some() {
                    statistics.add_as(tag, f64::from(*value), *aggregation);
                }
            }
        }
    }

    pub(super) fn learn(
        &mut self,
        all: Vec<TeamReports>,
        environment: &mut dyn Environment,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        for TeamReports { team, reports } in all {
            for report in reports {
                self.take_report(team, report, observer).map_err(self.behaviors[team.behavior].blame())?;
            }
        }
        let cancel = &self.resources.cancel;
        for behavior in &mut self.behaviors {
            if cancel.is_cancelled() {
                return Ok(());
            }
            behavior.learn_if_due().map_err(behavior.blame())?;
            // Ranks must make their calls to each other in one order, so their updates take turns.
            if self.resources.ranks.is_some() {
                while !behavior.catch_up().map_err(behavior.blame())? && !cancel.is_cancelled() {}
            }
        }

        let lesson_change = self.curriculum.advance(&mut self.progress, &self.behaviors);
        if lesson_change.is_some() {
            let lessons = self.describe_lessons();
            for behavior in &mut self.behaviors {
                behavior.forget_returns();
                behavior.set_lessons(&lessons).map_err(behavior.blame())?;
            }
        }
        let team_changed = self.keep_leagues();
        if lesson_change.is_some() || team_changed {
            self.configure(
                environment,
                team_changed || lesson_change.is_some_and(|change| change.needs_reset),
            )?;
        }
        Ok(())
    }

    fn take_report(
        &mut self,
        team: TeamKey,
        report: Report,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        if let Some(member) = self.roster.iter_mut().find(|member| member.key == team) {
            member.running_episodes = match &report {
                Report::Began(_) => member.running_episodes + 1,
                Report::Closed(trajectory) if trajectory.ending == Status::Deciding => {
                    member.running_episodes
                }
                Report::Closed(_) | Report::Abandoned(_) => member.running_episodes.saturating_sub(1),
            };
        }
        if self.is_opponent(team) {
            self.count_opponents_report(team, &report);
            // It may have been learning when the episode began.
            if let Report::Abandoned(agent) = report {
                self.behaviors[team.behavior].abandon(agent)?;
            }
            return Ok(());
        }
        if self.behaviors[team.behavior].league().is_some() {
            self.learner_absence = LearnerAbsence::default();
        }
        if let Report::Closed(trajectory) = &report {
            self.before_counting(team.behavior, trajectory, observer)?;
        }
        self.behaviors[team.behavior].take_report(report)
    }

    /// Makes the summary and checkpoint that a trajectory would reach, and rates the game it ends.
    fn before_counting(
        &mut self,
        index: usize,
        trajectory: &Trajectory,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let behavior = &self.behaviors[index];
        if let Some(step) = behavior.milestone(trajectory, behavior.settings().summary_freq) {
            self.summarize(index, step, observer)?;
        }
        let behavior = &self.behaviors[index];
        if behavior.is_learning()
            && behavior.milestone(trajectory, behavior.settings().checkpoint_every()).is_some()
        {
            behavior.save_on_schedule(&mut self.progress)?;
        }
        if trajectory.ending != Status::Deciding {
            observer.episode(behavior.name(), trajectory.totals);
        }
        if let Some(&last_reward) = trajectory.rewards.last()
            && trajectory.is_terminal()
            && !trajectory.totals.outlived
        {
            self.rate(index, last_reward);
        }
        Ok(())
    }

    /// Every environment parameter's present value or sampler.
    pub(super) fn describe_lessons(&self) -> String {
        let describe =
            |current: CurrentLesson<'_>| format!("; {} is {}", current.parameter, current.lesson.value);
        let mut each: Vec<String> = self.lessons().map(describe).collect();
        each.sort();
        each.concat()
    }

    fn summarize(&mut self, index: usize, step: u64, observer: &mut dyn Observer) -> Result<(), Error> {
        let mut statistics = self.behaviors[index].take_statistics()?;
        for current in self.lessons() {
            let tag = format!("Environment/Lesson Number/{}", current.parameter);
            statistics.add_as(&tag, current.number as f64, Aggregation::MostRecent);
        }
        let lessons = self.describe_lessons();
        let behavior = &mut self.behaviors[index];
        if behavior.score(&statistics, &lessons) {
            behavior.save(CheckpointReason::Best, &mut self.progress)?;
        }
        observer.summary(&Summary { behavior, step, statistics });
        Ok(())
    }
}
