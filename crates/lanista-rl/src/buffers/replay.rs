//! The buffer of off-policy learning.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use lanista_graph::NoiseKey;

use super::experience::{Experience, Experiences, Span};
use super::sequences::Sequences;
use crate::env::{AgentId, Status};

/// A ring of past steps: the newest are added and the oldest dropped, each in constant time.
///
/// It links each trajectory to the next of the same episode, so returns can reach across `time_horizon`.
#[derive(Clone, Debug)]
pub struct ReplayBuffer {
    sequences: Sequences,
    /// For each experience, how many positions later its episode goes on. Zero if it does not, or not yet.
    successors: VecDeque<usize>,
    /// The experiences that have been dropped. With a position, this gives a number that never changes.
    dropped: usize,
    /// The number of the latest experience of each episode that goes on.
    unfinished: HashMap<AgentId, usize>,
}

/// The discounted rewards of several steps, and where to bootstrap from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NStepReturn {
    /// The discounted sum.
    pub reward: f64,
    /// What the value of the observation after the steps is multiplied by: zero if the episode ended there.
    pub discount: f64,
    /// The position of the experience that holds that observation.
    pub experience: u32,
    /// Its row there.
    pub row: u32,
}

impl ReplayBuffer {
    /// A buffer that starts with `experiences`, oldest first.
    pub fn new(
        sequence_length: usize,
        experiences: impl IntoIterator<Item = Arc<Experience>>,
    ) -> ReplayBuffer {
        let mut buffer = ReplayBuffer {
            sequences: Sequences::new(sequence_length, []),
            successors: VecDeque::new(),
            dropped: 0,
            unfinished: HashMap::default(),
        };
        for experience in experiences {
            buffer.push(experience);
        }
        buffer
    }

    /// Adds the newest experience.
    pub fn push(&mut self, experience: Arc<Experience>) {
        let trajectory = &experience.trajectory;
        let position = self.successors.len();
        if let Some(number) = self.unfinished.remove(&trajectory.agent) {
            let earlier = number - self.dropped;
            let before = self.sequences.get(earlier as u32).trajectory.totals;
            let continues = before.began == trajectory.totals.began
                && before.steps.checked_add(trajectory.steps() as u64) == Some(trajectory.totals.steps);
            if continues {
                self.successors[earlier] = position - earlier;
            }
        }
        if trajectory.ending == Status::Deciding {
            self.unfinished.insert(trajectory.agent, self.dropped + position);
        }
        self.successors.push_back(0);
        self.sequences.push(experience);
    }

    /// What it holds.
    pub fn sequences(&self) -> &Sequences {
        &self.sequences
    }

    /// `count` uniform draws of a sequence, or none from an empty buffer.
    pub fn sample(&self, count: usize, key: NoiseKey) -> Vec<Span> {
        if self.sequences.count() == 0 {
            return Vec::new();
        }
        (0..count).map(|position| self.sequences.draw(key, position)).collect()
    }

    /// Drops the oldest experiences, as long as at least `padded_steps` remain.
    pub fn keep_newest(&mut self, padded_steps: usize) {
        while !self.successors.is_empty() {
            let oldest = &self.sequences.get(0).trajectory;
            if self.sequences.padded_steps() - oldest.padded_steps(self.sequences.length()) < padded_steps {
                return;
            }
            if self.unfinished.get(&oldest.agent) == Some(&self.dropped) {
                self.unfinished.remove(&oldest.agent);
            }
            self.sequences.pop_oldest();
            self.successors.pop_front();
            self.dropped += 1;
        }
    }

    /// Drops every experience that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&Experience) -> bool) {
        let kept = self.sequences.experiences().filter(|experience| keep(experience));
        *self = ReplayBuffer::new(self.sequences.length(), kept.cloned());
    }

    /// The return of up to `n` steps from the start of `span`. It stops early where the stored episode does.
    pub fn n_step_return(&self, span: Span, n: usize, gamma: f64) -> NStepReturn {
        let mut sum =
            NStepReturn { reward: 0.0, discount: 1.0, experience: span.experience, row: span.start };
        let mut trajectory = &self.sequences.get(sum.experience).trajectory;
        for _ in 0..n {
            if sum.row as usize == trajectory.steps() {
                let later = self.successors[sum.experience as usize];
                if later == 0 {
                    break;
                }
                sum.experience += later as u32;
                sum.row = 0;
                trajectory = &self.sequences.get(sum.experience).trajectory;
            }
            let Some(&reward) = trajectory.rewards.get(sum.row as usize) else { break };
            sum.reward += sum.discount * f64::from(reward);
            sum.discount *= gamma;
            sum.row += 1;
        }
        if sum.row as usize == trajectory.steps() && trajectory.is_terminal() {
            sum.discount = 0.0;
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::{Totals, Trajectory};

    /// A trajectory of an episode that began at `began` and has `steps` steps by its end.
    fn part(agent: i32, began: u64, steps: u64, rewards: &[f32], ending: Status) -> Arc<Experience> {
        let trajectory = Trajectory {
            agent: AgentId { player: 0, id: agent },
            rewards: rewards.to_vec(),
            ending,
            totals: Totals { began, steps, ..Totals::default() },
            ..Trajectory::default()
        };
        Arc::new(trajectory.into())
    }

    fn returns(buffer: &ReplayBuffer, experience: u32, start: u32, n: usize) -> (f64, f64, u32, u32) {
        let sum = buffer.n_step_return(Span { experience, start, len: 1 }, n, 0.5);
        (sum.reward, sum.discount, sum.experience, sum.row)
    }

    #[test]
    fn returns_cross_the_horizon_and_stop_where_the_episode_does() {
        let mut buffer = ReplayBuffer::new(
            1,
            [
                part(3, 0, 2, &[9.0, 9.0], Status::Deciding),
                part(1, 0, 2, &[1.0, 2.0], Status::Deciding),
                part(2, 0, 2, &[5.0, 6.0], Status::Deciding),
                part(1, 0, 4, &[4.0, 8.0], Status::Ended),
                // Agent 2 was reset, so this is another episode.
                part(2, 7, 4, &[7.0, 7.0], Status::Interrupted),
            ],
        );
        assert_eq!(returns(&buffer, 1, 1, 1), (2.0, 0.5, 1, 2));
        assert_eq!(returns(&buffer, 1, 1, 2), (4.0, 0.25, 3, 1));
        assert_eq!(returns(&buffer, 1, 1, 9), (6.0, 0.0, 3, 2));
        assert_eq!(returns(&buffer, 2, 1, 9), (6.0, 0.5, 2, 2));
        assert_eq!(returns(&buffer, 4, 1, 9), (7.0, 0.5, 4, 2));

        buffer.keep_newest(7);
        buffer.push(part(3, 0, 3, &[9.0], Status::Ended));
        assert_eq!(buffer.sequences().count(), 9);
        assert_eq!(returns(&buffer, 0, 1, 9), (6.0, 0.0, 2, 2));
    }

    #[test]
    fn draws_are_uniform_over_what_the_ring_still_holds() {
        let mut buffer = ReplayBuffer::new(2, []);
        for steps in (1..=5).cycle().take(50) {
            buffer.push(part(0, 0, 0, &vec![0.0; steps], Status::Ended));
            buffer.keep_newest(12);
        }
        let spans = buffer.sequences().spans();
        assert_eq!(spans.iter().map(|span| span.len).collect::<Vec<_>>(), [2, 1, 2, 2, 2, 2, 1]);
        let draws = buffer.sample(7000, NoiseKey::new(1));
        for span in spans {
            let count = draws.iter().filter(|&&drawn| drawn == span).count();
            assert!((900..1100).contains(&count), "{span:?}: {count}");
        }
    }
}
