//! The buffer of on-policy learning.

use std::sync::Arc;

use lanista_graph::NoiseKey;

use super::experience::{Experience, Span};
use super::sequences::Sequences;

/// The steps played since the last update, which learns from all of them and then empties it.
#[derive(Clone, Debug)]
pub struct RolloutBuffer {
    sequences: Sequences,
}

impl RolloutBuffer {
    /// A buffer that starts with `experiences`.
    pub fn new(sequence_length: usize, experiences: Vec<Arc<Experience>>) -> RolloutBuffer {
        RolloutBuffer { sequences: Sequences::new(sequence_length, experiences) }
    }

    /// Adds an experience.
    pub fn push(&mut self, experience: Experience) {
        self.sequences.push(Arc::new(experience));
    }

    /// What it holds.
    pub fn sequences(&self) -> &Sequences {
        &self.sequences
    }

    /// Empties it.
    pub fn clear(&mut self) {
        self.sequences = Sequences::new(self.sequences.length(), []);
    }

    /// Each epoch's shuffle, cut to whole minibatches of `minibatch` sequences.
    pub fn epochs(&self, epochs: usize, minibatch: usize, key: NoiseKey) -> Vec<Span> {
        let count = self.sequences.count();
        self.sequences.shuffled(epochs, count - count % minibatch.max(1), key)
    }

    /// The mean and population standard deviation of an estimate, over all steps.
    pub fn mean_and_deviation(&self, estimate: &str) -> (f64, f64) {
        let values = self.sequences.experiences().flat_map(|experience| experience.estimate(estimate));
        let values = values.map(|&value| f64::from(value));
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let variance = values.map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        (mean, variance.sqrt())
    }
}
