//! The storage under every buffer.

use std::collections::VecDeque;
use std::sync::Arc;

use lanista_graph::NoiseKey;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::experience::{Experience, Experiences, Span};

/// A ring of experiences, each cut into sequences from its start. Padding is counted but never stored.
#[derive(Clone, Debug)]
pub struct Sequences {
    experiences: VecDeque<Arc<Experience>>,
    /// The sequences ever added, up to and including each experience's.
    ends: VecDeque<usize>,
    /// The sequences that have been dropped from the front.
    dropped: usize,
    length: usize,
}

impl Experiences for Sequences {
    fn get(&self, position: u32) -> &Experience {
        &self.experiences[position as usize]
    }
}

impl Sequences {
    /// Sequences of up to `length` steps.
    pub fn new(length: usize, experiences: impl IntoIterator<Item = Arc<Experience>>) -> Sequences {
        let mut sequences = Sequences {
            experiences: VecDeque::new(),
            ends: VecDeque::new(),
            dropped: 0,
            length: length.max(1),
        };
        for experience in experiences {
            sequences.push(experience);
        }
        sequences
    }

    pub(super) fn push(&mut self, experience: Arc<Experience>) {
        let added = experience.trajectory.steps().div_ceil(self.length);
        self.ends.push_back(self.dropped + self.count() + added);
        self.experiences.push_back(experience);
    }

    pub(super) fn pop_oldest(&mut self) -> Option<Arc<Experience>> {
        self.dropped = self.ends.pop_front()?;
        self.experiences.pop_front()
    }

    /// Oldest first.
    pub fn experiences(&self) -> impl ExactSizeIterator<Item = &Arc<Experience>> + Clone {
        self.experiences.iter()
    }

    /// The most steps in a sequence.
    pub fn length(&self) -> usize {
        self.length
    }

    /// How many sequences there are.
    pub fn count(&self) -> usize {
        self.ends.back().map_or(0, |end| end - self.dropped)
    }

    /// The steps, as if every sequence had the full length.
    pub fn padded_steps(&self) -> usize {
        self.count() * self.length
    }

    /// Every sequence, oldest first.
    pub fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::with_capacity(self.count());
        for (position, experience) in self.experiences.iter().enumerate() {
            for start in (0..experience.trajectory.steps()).step_by(self.length) {
                spans.push(self.span(position, start));
            }
        }
        spans
    }

    /// A uniformly drawn sequence. There must be one.
    pub(super) fn draw(&self, key: NoiseKey, position: usize) -> Span {
        self.nth(key.below(self.count(), position as u64))
    }

    /// A sequence by its age, from zero for the oldest.
    pub(super) fn nth(&self, sequence: usize) -> Span {
        let sequence = self.dropped + sequence;
        let index = self.ends.partition_point(|&end| end <= sequence);
        let first = index.checked_sub(1).map_or(self.dropped, |before| self.ends[before]);
        self.span(index, (sequence - first) * self.length)
    }

    /// For each epoch, the first `taken` of a fresh shuffle of all sequences.
    pub(super) fn shuffled(&self, epochs: usize, taken: usize, key: NoiseKey) -> Vec<Span> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(key.named("shuffle").bits(0));
        let mut all = self.spans();
        let mut spans = Vec::with_capacity(epochs * taken);
        for _ in 0..epochs {
            all.shuffle(&mut random);
            spans.extend(all.iter().take(taken));
        }
        spans
    }

    fn span(&self, position: usize, start: usize) -> Span {
        let len = self.length.min(self.experiences[position].trajectory.steps() - start);
        Span { experience: position as u32, start: start as u32, len: len as u32 }
    }
}
