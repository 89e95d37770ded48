//! Self-play across behaviours: whose turn it is to learn, and the ratings.

use super::Run;
use super::teams::TeamKey;
use crate::rollout::Report;
use crate::state::elo_change;
use crate::statistics::ELO;

/// The learning team has left the game if its opponents take this many steps while it has no episode.
const STEPS_WITHOUT_LEARNER: u64 = 1000;
/// Or if it leaves episodes open, and reports nothing while each opponent plays this many times its `time_horizon`.
const HORIZONS_WITHOUT_LEARNER: f64 = 100.0;

/// What the opponents have played since the learning team last reported anything.
#[derive(Default)]
pub struct LearnerAbsence {
    /// Their steps while it had no episode.
    steps: u64,
    /// The steps of an average one of them while it had one, as a multiple of its `time_horizon`.
    horizons: f64,
}

impl LearnerAbsence {
    fn has_left(&self) -> bool {
        self.steps > STEPS_WITHOUT_LEARNER || self.horizons > HORIZONS_WITHOUT_LEARNER
    }
}

impl Run {
    /// For a team that plays with past policies, which of its behaviour's opponents it is.
    pub(super) fn opponent_number(&self, team: TeamKey) -> Option<usize> {
        let before = self.roster.iter().take_while(|member| member.key != team);
        let earlier =
            before.filter(|member| member.key.behavior == team.behavior && self.is_opponent(member.key));
        self.is_opponent(team).then(|| earlier.count())
    }

    pub(super) fn is_opponent(&self, team: TeamKey) -> bool {
        self.behaviors[team.behavior].league().is_some() && self.progress.rotation.front() != Some(&team.id)
    }

    /// Lets a team that has just joined the roster take its turns.
    pub(super) fn join_league(&mut self, team: TeamKey) {
        let teams = self.roster.iter().filter(|member| member.key.behavior == team.behavior).count();
        let behavior = &mut self.behaviors[team.behavior];
        behavior.seat_opponents(teams);
        if behavior.league().is_some() {
            if !self.progress.rotation.contains(&team.id) {
                self.progress.rotation.push_back(team.id);
            }
        } else if teams == 2 && behavior.is_learning() {
            tracing::warn!(
                "Behaviour {:?} has several Team Ids but no self_play, so all its teams learn at once. If they are \
                 opponents, add self_play to its settings.",
                behavior.name()
            );
        }
    }

    /// Passes over the teams that this run has not seen. They keep their places in the rotation.
    pub(super) fn skip_absent_teams(&mut self) {
        let is_present = |id: &i32| {
            let mut members = self.roster.iter().filter(|member| member.key.id == *id);
            members.any(|member| self.behaviors[member.key.behavior].league().is_some())
        };
        if let Some(first) = self.progress.rotation.iter().position(is_present) {
            self.progress.rotation.rotate_left(first);
        }
    }

    pub(super) fn count_opponents_report(&mut self, team: TeamKey, report: &Report) {
        let Report::Closed(trajectory) = report else { return };
        let steps = trajectory.steps() as u64;
        if let Some(league) = &mut self.behaviors[team.behavior].progress.league {
            league.ghost_steps += steps;
        }
        let mut opponents = 1;
        let mut learners_horizon = None;
        for member in self.roster.iter().filter(|member| member.running_episodes > 0) {
            let behavior = &self.behaviors[member.key.behavior];
            if self.is_opponent(member.key) {
                opponents += member.running_episodes;
            } else if behavior.league().is_some() {
                learners_horizon = learners_horizon.max(Some(behavior.settings().time_horizon));
            }
        }
        match learners_horizon {
            Some(horizon) => {
                self.learner_absence.horizons += steps as f64 / opponents as f64 / horizon as f64
            }
            None => self.learner_absence.steps += steps,
        }
    }

    /// Rates a game that a learning behaviour has ended with `last_reward`, against each opposing team.
    pub(super) fn rate(&mut self, index: usize, last_reward: f32) {
        let Some(own) = self.behaviors[index].league().map(|league| league.elo) else { return };
        // A team of several behaviours is rated by the last of them.
        let mut rivals: Vec<(TeamKey, usize)> = Vec::new();
        for member in self.roster.iter().rev() {
            if let Some(number) = self.opponent_number(member.key)
                && rivals.iter().all(|(rival, _)| rival.id != member.key.id)
            {
                rivals.push((member.key, number));
            }
        }
        let mut gain = 0.0;
        for &(rival, number) in &rivals {
            let Some(league) = &mut self.behaviors[rival.behavior].progress.league else { continue };
            let rating = league.opponent_elo(number);
            let change = elo_change(own, *rating, last_reward) / rivals.len() as f64;
            *rating -= change;
            gain += change;
        }
        let behavior = &mut self.behaviors[index];
        if let Some(league) = behavior.progress.league.as_mut().filter(|_| !rivals.is_empty()) {
            league.elo += gain;
            behavior.statistics.lock().add(ELO, league.elo);
        }
    }

    /// Returns whether another team learns from now on.
    pub(super) fn keep_leagues(&mut self) -> bool {
        let mut is_due = self.learner_absence.has_left();
        for behavior in &mut self.behaviors {
            is_due |= behavior.keep_league(false);
        }
        if !is_due || self.progress.rotation.is_empty() {
            return false;
        }
        self.learner_absence = LearnerAbsence::default();
        self.progress.rotation.rotate_left(1);
        self.skip_absent_teams();
        for behavior in &mut self.behaviors {
            behavior.keep_league(true);
            // The episodes under way change sides, and so will not be reported whole.
            behavior.episodes.discard();
        }
        true
    }
}
