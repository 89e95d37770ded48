//! Self-play across behaviours: ratings, and whose turn it is to learn.

use super::Run;
use crate::self_play::elo_change;
use crate::{ELO, Trainer, lock};

impl Run {
    pub(super) fn rate(&mut self, index: usize, last_reward: f32) {
        let Some(own) = self.trainers[index].progress.league.as_ref().map(|league| league.elo) else {
            return;
        };
        let rival = self.roster.iter().rfind(|&&team| self.is_opponent(team)).map(|team| team.0);
        let Some(rating) = rival
            .and_then(|rival| self.trainers[rival].progress.league.as_mut())
            .map(|league| league.opponent_elo())
        else {
            return;
        };
        let change = elo_change(own, *rating, last_reward);
        *rating -= change;
        let Trainer { progress, statistics, .. } = &mut self.trainers[index];
        if let Some(league) = &mut progress.league {
            league.elo += change;
            lock(statistics).add(ELO, league.elo);
        }
    }

    /// Returns whether another team learns from now on.
    pub(super) fn keep_leagues(&mut self) -> bool {
        let mut due = false;
        self.trainers.iter_mut().for_each(|trainer| due |= trainer.keep_league(false));
        if due {
            self.options.course.rotation.rotate_left(1);
            self.trainers.iter_mut().for_each(|trainer| _ = trainer.keep_league(true));
        }
        due
    }
}
