//! How well a behaviour plays, measured so that two scores can be compared.
//!
//! The episodes that have ended by some moment are mostly the short ones. So episodes are grouped by when they
//! began, and a group counts only once it has ended.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Progress;
use crate::rollout::Totals;

/// The share of a smoothed return that comes from earlier summaries: TensorBoard's default.
const SMOOTHING: f64 = 0.6;
/// A mean of fewer episodes waits for the next summary.
const LEAST_EPISODES: u64 = 10;
/// One episode in this many may still be running, so that a stuck agent cannot hold up the score for ever.
const EPISODES_PER_STRAGGLER: u64 = 100;

/// A return or rating, with what it was measured under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The measure, sensors, actions and lessons. Scores under other conditions say nothing about each other.
    pub conditions: String,
    /// Higher is better.
    pub value: f64,
}

impl Score {
    /// Whether it is at least as high as `other`, under the same conditions.
    pub fn matches_or_beats(&self, other: &Score) -> bool {
        self.conditions == other.conditions && self.value >= other.value
    }
}

impl Progress {
    /// Blends a new mean return into the smoothed one, and returns that.
    pub(crate) fn smooth_return(&mut self, latest: Score) -> Score {
        let earlier = self.smoothed_return.take().filter(|earlier| earlier.conditions == latest.conditions);
        let before = earlier.map_or(latest.value, |earlier| earlier.value);
        let smoothed = Score { value: SMOOTHING * before + (1.0 - SMOOTHING) * latest.value, ..latest };
        self.smoothed_return.insert(smoothed).clone()
    }

    /// Makes `score` the best unless that is as high under the same conditions, and says whether it did.
    pub(crate) fn offer_best(&mut self, score: Score) -> bool {
        let is_best = !self.best.as_ref().is_some_and(|best| best.matches_or_beats(&score));
        if is_best {
            self.best = Some(score);
        }
        is_best
    }
}

/// The episodes that have not yet been scored, by the exchange at which they began.
#[derive(Debug, Default)]
pub struct EpisodeLog {
    cohorts: BTreeMap<u64, Cohort>,
    /// Episodes that began up to here do not count.
    discarded_through: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cohort {
    running: u64,
    ended: u64,
    own_returns: f64,
    /// Only the last member of a group knows its whole return.
    groups_ended: u64,
    group_returns: f64,
    /// If one was cut off: the newest cohort at that moment. Up to there, only short episodes had time to end.
    cut_through: Option<u64>,
}

impl EpisodeLog {
    pub fn began(&mut self, exchange: u64) {
        self.cohorts.entry(exchange).or_default().running += 1;
    }

    pub fn ended(&mut self, totals: &Totals) {
        let cohort = self.cohorts.entry(totals.began).or_default();
        cohort.running = cohort.running.saturating_sub(1);
        cohort.ended += 1;
        cohort.own_returns += totals.reward;
        if !totals.outlived {
            cohort.groups_ended += 1;
            cohort.group_returns += totals.group_reward;
        }
    }

    pub fn cut_off(&mut self, began: u64) {
        let newest = self.newest();
        if let Some(cohort) = self.cohorts.get_mut(&began) {
            cohort.running = cohort.running.saturating_sub(1);
            cohort.cut_through = newest;
        }
    }

    /// Leaves out every episode that has begun so far, as when the conditions change.
    pub fn discard(&mut self) {
        self.discarded_through = self.discarded_through.max(self.newest());
        self.cohorts.clear();
    }

    /// The mean return, own and group, of the oldest cohorts that have ended. They are then forgotten.
    pub fn take_mean(&mut self) -> Option<f64> {
        let mut discarded_through = self.discarded_through;
        let mut sum = Cohort::default();
        let mut settled = None;
        for (&began, cohort) in &self.cohorts {
            discarded_through = discarded_through.max(cohort.cut_through);
            if Some(began) > discarded_through {
                sum.add(cohort);
            }
            let has_ended = sum.ended >= LEAST_EPISODES && sum.running * EPISODES_PER_STRAGGLER <= sum.ended;
            if has_ended || sum.ended + sum.running == 0 {
                settled = Some((began, discarded_through, sum));
            }
        }
        let (last, discarded_through, sum) = settled?;
        self.discarded_through = discarded_through;
        self.cohorts = self.cohorts.split_off(&(last + 1));
        let group_mean = sum.group_returns / sum.groups_ended.max(1) as f64;
        (sum.ended > 0).then(|| sum.own_returns / sum.ended as f64 + group_mean)
    }

    fn newest(&self) -> Option<u64> {
        self.cohorts.last_key_value().map(|(&began, _)| began)
    }
}

impl Cohort {
    fn add(&mut self, other: &Cohort) {
        self.running += other.running;
        self.ended += other.ended;
        self.own_returns += other.own_returns;
        self.groups_ended += other.groups_ended;
        self.group_returns += other.group_returns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(log: &mut EpisodeLog, began: u64, episodes: usize) {
        for _ in 0..episodes {
            log.began(began);
        }
    }

    fn end(log: &mut EpisodeLog, began: u64, episodes: usize, reward: f64) {
        for _ in 0..episodes {
            log.ended(&Totals { began, reward, ..Totals::default() });
        }
    }

    #[test]
    fn quick_successes_wait_for_the_slow_failures_that_began_with_them() {
        let mut log = EpisodeLog::default();
        begin(&mut log, 0, 100);
        end(&mut log, 0, 20, 1.0);
        begin(&mut log, 5, 20);
        end(&mut log, 5, 15, 1.0);
        assert_eq!(log.take_mean(), None);
        end(&mut log, 0, 80, 0.0);
        assert_eq!(log.take_mean(), Some(0.2));
        end(&mut log, 5, 5, 0.0);
        assert_eq!(log.take_mean(), Some(0.75));
    }

    #[test]
    fn a_reset_or_a_new_lesson_leaves_out_the_episodes_that_it_overlaps() {
        let mut log = EpisodeLog::default();
        begin(&mut log, 0, 21);
        end(&mut log, 0, 20, 9.0);
        begin(&mut log, 5, 20);
        end(&mut log, 5, 20, 9.0);
        log.cut_off(0);
        begin(&mut log, 6, 10);
        end(&mut log, 6, 10, 1.0);
        assert_eq!(log.take_mean(), Some(1.0));

        begin(&mut log, 7, 10);
        log.discard();
        begin(&mut log, 8, 10);
        end(&mut log, 7, 10, 9.0);
        end(&mut log, 8, 10, 2.0);
        assert_eq!(log.take_mean(), Some(2.0));
    }

    #[test]
    fn a_stuck_agent_delays_the_score_only_for_a_while() {
        let mut log = EpisodeLog::default();
        begin(&mut log, 0, 1);
        for began in 1..=100 {
            assert_eq!(log.take_mean(), None);
            begin(&mut log, began, 1);
            end(&mut log, began, 1, 3.0);
        }
        assert_eq!(log.take_mean(), Some(3.0));
    }

    #[test]
    fn a_score_under_other_conditions_is_the_best_however_low() {
        let score = |conditions: &str, value| Score { conditions: conditions.into(), value };
        let mut progress = Progress::default();
        let offers = [score("easy", 5.0), score("easy", 4.0), score("hard", 1.0), score("hard", 2.0)];
        assert_eq!(offers.map(|offer| progress.offer_best(offer)), [true, false, true, true]);
        progress.smooth_return(score("easy", 5.0));
        assert_eq!(progress.smooth_return(score("hard", 1.0)).value, 1.0);
    }
}
