//! The buffer of imitation learning.

use std::sync::Arc;

use lanista_graph::NoiseKey;

use super::experience::{Experience, Span};
use super::sequences::Sequences;
use crate::env::BehaviorSpec;
use crate::error::Error;

/// Recorded play, with actions in the game's units.
#[derive(Clone, Debug, Default)]
pub struct Recordings {
    /// From `behavioral_cloning.demo_path`.
    pub cloning: Vec<Arc<Experience>>,
    /// From `reward_signals.gail.demo_path`.
    pub gail: Vec<Arc<Experience>>,
}

impl Recordings {
    /// Whether each step has an observation and an action of `spec`, for data that comes from outside.
    pub(crate) fn fit(&self, spec: &BehaviorSpec) -> bool {
        self.cloning.iter().chain(&self.gail).all(|experience| {
            let trajectory = &experience.trajectory;
            trajectory.observations.holds(spec, trajectory.steps() + 1)
                && trajectory.actions.len() == trajectory.steps() * spec.actions.columns()
        })
    }
}

/// Recorded steps. It never changes, and is never empty.
#[derive(Debug)]
pub struct DemonstrationBuffer {
    sequences: Sequences,
}

impl DemonstrationBuffer {
    /// Refuses recordings that hold no step.
    pub fn new(
        sequence_length: usize,
        recordings: Vec<Arc<Experience>>,
    ) -> Result<DemonstrationBuffer, Error> {
        let sequences = Sequences::new(sequence_length, recordings);
        if sequences.count() == 0 {
            return Err(Error::Unsuitable("its demonstrations hold no step to learn from".into()));
        }
        Ok(DemonstrationBuffer { sequences })
    }

    /// What it holds.
    pub fn sequences(&self) -> &Sequences {
        &self.sequences
    }

    /// The uniform draw of a sequence at this position of the key's stream.
    pub fn draw(&self, key: NoiseKey, position: usize) -> Span {
        self.sequences.draw(key, position)
    }

    /// For each epoch, the first `taken` sequences of a fresh shuffle.
    pub fn epochs(&self, epochs: usize, taken: usize, key: NoiseKey) -> Vec<Span> {
        self.sequences.shuffled(epochs, taken, key)
    }
}
