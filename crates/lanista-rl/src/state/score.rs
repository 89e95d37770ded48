//! How well a behaviour plays, measured so that two scores can be compared.
//!
//! The episodes that have ended by some moment are mostly the short ones. So episodes count in the order in
//! which they began, each only once those before it have ended.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Progress;
use crate::env::AgentId;
use crate::rollout::Totals;

/// The share of a smoothed return that comes from earlier summaries: TensorBoard's default.
const SMOOTHING: f64 = 0.6;
/// A mean of fewer episodes waits for the next summary.
const LEAST_EPISODES: u64 = 10;
/// One episode in this many may still be running, so that a stuck agent cannot hold up the score for ever.
const EPISODES_PER_STRAGGLER: u64 = 100;
/// Settling this often keeps the log small when summaries are rare.
const EPISODES_PER_SETTLING: u64 = 4096;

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

/// The episodes that have not yet been scored, numbered in the order in which they began.
#[derive(Debug, Default)]
pub struct EpisodeLog {
    episodes: BTreeMap<u64, Episode>,
    /// The episodes before those, which count towards the next mean.
    settled: Sum,
    /// The number of each agent's episode under way.
    running: HashMap<AgentId, u64>,
    /// How many have ever begun.
    begun: u64,
    /// Episodes with lower numbers do not count.
    first_counted: u64,
}

#[derive(Clone, Copy, Debug)]
enum Episode {
    Running,
    /// Only the last member of a group knows the group's whole return.
    Ended {
        own: f64,
        group: Option<f64>,
    },
    /// Of those that had begun by then, only the short ones had time to end.
    CutOff {
        begun_by_then: u64,
    },
}

#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    ended: u64,
    own: f64,
    groups: u64,
    group: f64,
}

impl EpisodeLog {
    pub fn began(&mut self, agent: AgentId) {
        self.running.insert(agent, self.begun);
        self.episodes.insert(self.begun, Episode::Running);
        self.begun += 1;
        if self.begun.is_multiple_of(EPISODES_PER_SETTLING) {
            self.settle();
        }
    }

    /// A straggler, which a score has gone ahead without, counts towards the next.
    pub fn ended(&mut self, agent: AgentId, totals: &Totals) {
        if let Some(number) = self.running.remove(&agent) {
            let group = (!totals.outlived).then_some(totals.group_reward);
            self.episodes.insert(number, Episode::Ended { own: totals.reward, group });
        }
    }

    pub fn cut_off(&mut self, agent: AgentId) {
        if let Some(episode) = self.running.remove(&agent).and_then(|number| self.episodes.get_mut(&number)) {
            *episode = Episode::CutOff { begun_by_then: self.begun };
        }
    }

    /// Leaves out every episode that has begun so far, as when the conditions change.
    pub fn discard(&mut self) {
        self.running.clear();
        self.episodes.clear();
        self.settled = Sum::default();
    }

    /// The mean return, own and group, of as many of the oldest episodes as have ended. They are then forgotten.
    pub fn take_mean(&mut self) -> Option<f64> {
        self.settle();
        if self.settled.ended < LEAST_EPISODES {
            return None;
        }
        let sum = std::mem::take(&mut self.settled);
        Some(sum.own / sum.ended as f64 + sum.group / sum.groups.max(1) as f64)
    }

    /// Moves the longest run of oldest episodes that has ended, stragglers aside, into the settled sum.
    fn settle(&mut self) {
        let mut first_counted = self.first_counted;
        let mut sum = self.settled;
        let mut running = 0;
        let mut first_unsettled = 0;
        for (&number, &episode) in &self.episodes {
            match episode {
                Episode::CutOff { begun_by_then } => first_counted = first_counted.max(begun_by_then),
                _ if number < first_counted => {}
                Episode::Running => running += 1,
                Episode::Ended { own, group } => sum.add(own, group),
            }
            if running * EPISODES_PER_STRAGGLER <= sum.ended {
                self.first_counted = first_counted;
                self.settled = sum;
                first_unsettled = number + 1;
            }
        }
        self.episodes = self.episodes.split_off(&first_unsettled);
    }
}

impl Sum {
    fn add(&mut self, own: f64, group: Option<f64>) {
        self.ended += 1;
        self.own += own;
        if let Some(group) = group {
            self.groups += 1;
            self.group += group;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn begin(log: &mut EpisodeLog, agents: Range<i32>) {
        for id in agents {
            log.began(AgentId { player: 0, id });
        }
    }

    fn end(log: &mut EpisodeLog, agents: Range<i32>, reward: f64) {
        for id in agents {
            log.ended(AgentId { player: 0, id }, &Totals { reward, ..Totals::default() });
        }
    }

    #[test]
    fn quick_successes_wait_for_the_slow_failures_that_began_with_them() {
        let mut log = EpisodeLog::default();
        begin(&mut log, 0..100);
        end(&mut log, 40..60, 1.0);
        begin(&mut log, 40..60);
        end(&mut log, 45..60, 1.0);
        assert_eq!(log.take_mean(), None);
        end(&mut log, 0..40, 0.0);
        end(&mut log, 60..100, 0.0);
        // Four of the second episodes are still running, which is too many to go ahead without.
        end(&mut log, 44..45, 0.0);
        assert_eq!(log.take_mean(), Some(0.2));
        end(&mut log, 40..44, 0.0);
        assert_eq!(log.take_mean(), Some(0.75));
    }

    #[test]
    fn a_reset_or_a_new_lesson_leaves_out_the_episodes_that_it_overlaps() {
        let mut log = EpisodeLog::default();
        begin(&mut log, 0..21);
        end(&mut log, 1..21, 9.0);
        begin(&mut log, 1..21);
        end(&mut log, 1..21, 9.0);
        log.cut_off(AgentId { player: 0, id: 0 });
        begin(&mut log, 0..10);
        end(&mut log, 0..10, 1.0);
        assert_eq!(log.take_mean(), Some(1.0));

        begin(&mut log, 0..10);
        log.discard();
        begin(&mut log, 10..20);
        end(&mut log, 0..10, 9.0);
        end(&mut log, 10..20, 2.0);
        assert_eq!(log.take_mean(), Some(2.0));
    }

    #[test]
    fn a_stuck_agent_delays_the_score_only_for_a_while() {
        let mut log = EpisodeLog::default();
        begin(&mut log, 0..1);
        for _ in 0..100 {
            assert_eq!(log.take_mean(), None);
            begin(&mut log, 1..2);
            end(&mut log, 1..2, 3.0);
        }
        assert_eq!(log.take_mean(), Some(3.0));
    }

    #[test]
    fn the_log_stays_small_between_rare_summaries() {
        let mut log = EpisodeLog::default();
        begin(&mut log, 0..1);
        for episode in 0..10 * EPISODES_PER_SETTLING {
            begin(&mut log, 1..2);
            end(&mut log, 1..2, (episode % 2) as f64);
            assert!(log.episodes.len() as u64 <= EPISODES_PER_SETTLING + 1);
        }
        assert_eq!(log.take_mean(), Some(0.5));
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
