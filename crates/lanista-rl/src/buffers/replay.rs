//! The buffer of off-policy learning.

use std::sync::Arc;

use lanista_graph::NoiseKey;

use super::experience::{Experience, Span};
use super::sequences::Sequences;

/// A ring of past steps: the newest are added and the oldest dropped, each in constant time.
#[derive(Clone, Debug)]
pub struct ReplayBuffer {
    sequences: Sequences,
}

impl ReplayBuffer {
    /// A buffer that starts with `experiences`, oldest first.
    pub fn new(
        sequence_length: usize,
        experiences: impl IntoIterator<Item = Arc<Experience>>,
    ) -> ReplayBuffer {
        ReplayBuffer { sequences: Sequences::new(sequence_length, experiences) }
    }

    /// Adds the newest experience.
    pub fn push(&mut self, experience: Arc<Experience>) {
        self.sequences.push(experience);
    }

    /// Removes the oldest experience, if at least `padded_steps` remain without it.
    pub fn pop_oldest_leaving(&mut self, padded_steps: usize) -> Option<Arc<Experience>> {
        let oldest = self.sequences.experiences().next()?.trajectory.padded_steps(self.sequences.length());
        if self.sequences.padded_steps() - oldest < padded_steps {
            return None;
        }
        self.sequences.pop_oldest()
    }

    /// What it holds.
    pub fn sequences(&self) -> &Sequences {
        &self.sequences
    }

    /// `count` uniform draws of a sequence, or none from an empty buffer.
    pub fn sample(&self, count: usize, key: NoiseKey) -> Vec<Span> {
        self.sample_recent(count, 1, key)
    }

    /// As [`ReplayBuffer::sample`], but each is the newest of `draws` uniform draws.
    pub fn sample_recent(&self, count: usize, draws: usize, key: NoiseKey) -> Vec<Span> {
        let held = self.sequences.count();
        if held == 0 {
            return Vec::new();
        }
        let newest = |first: usize| (first..first + draws).map(|draw| key.below(held, draw as u64)).max();
        (0..count)
            .filter_map(|position| newest(position * draws))
            .map(|sequence| self.sequences.nth(sequence))
            .collect()
    }

    /// Drops the oldest experiences, as long as at least `padded_steps` remain.
    pub fn keep_newest(&mut self, padded_steps: usize) {
        while self.pop_oldest_leaving(padded_steps).is_some() {}
    }

    /// Drops every experience that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&Experience) -> bool) {
        let kept = self.sequences.experiences().filter(|experience| keep(experience));
        *self = ReplayBuffer::new(self.sequences.length(), kept.cloned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::Trajectory;

    #[test]
    fn draws_are_uniform_over_what_the_ring_still_holds() {
        let mut buffer = ReplayBuffer::new(2, []);
        for steps in (1..=5).cycle().take(50) {
            buffer.push(Arc::new(Trajectory { rewards: vec![0.0; steps], ..Trajectory::default() }.into()));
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
