//! What agents have experienced, and the store that learning draws from.

use std::ops::Range;
use std::sync::Arc;

use lanista_graph::NoiseKey;
use serde::{Deserialize, Serialize};

use crate::{AgentId, BehaviorSpec, Observations, Status};

/// Consecutive steps of one agent. Each observation is held once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trajectory {
    pub agent: AgentId,
    /// One row more than there are steps: the last is what the final action led to.
    pub observations: Observations,
    /// As the policy drew them, before any scaling for the game.
    pub actions: Vec<f32>,
    /// One for each column of each action. Empty where no algorithm will read them.
    pub log_probabilities: Vec<f32>,
    pub allowed: Vec<bool>,
    /// Each step's own reward plus its group's.
    pub rewards: Vec<f32>,
    /// The policy's memory before each sequence.
    pub memories: Vec<f32>,
    /// [`Status::Deciding`] if the episode goes on.
    pub ending: Status,
    /// The episode so far.
    pub totals: Totals,
    /// Only for MA-POCA.
    pub mates: Mates,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub reward: f64,
    pub group_reward: f64,
    pub steps: u64,
    /// The exchange of the run at which it began.
    pub began: u64,
    /// Whether a member of the agent's group was still playing at the last step.
    pub outlived: bool,
}

/// The other members of an agent's group at each of its observations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mates {
    /// The number of rows below, up to and including each observation's.
    pub ends: Vec<usize>,
    pub observations: Observations,
    /// Zeros for the last observation, at which nobody has acted yet.
    pub actions: Vec<f32>,
    /// Each step's sum of the mates' own rewards.
    pub rewards: Vec<f32>,
}

impl Trajectory {
    pub fn new(spec: &BehaviorSpec, agent: AgentId) -> Trajectory {
        Trajectory { agent, observations: Observations::new(spec), ..Trajectory::default() }
    }

    pub fn steps(&self) -> usize {
        self.rewards.len()
    }

    /// The steps it counts for in a buffer, where its last sequence is padded to the full length.
    pub fn padded_steps(&self, sequence_length: usize) -> usize {
        self.steps().next_multiple_of(sequence_length)
    }

    /// Whether nothing more could have been earned after it.
    pub(crate) fn is_final(&self) -> bool {
        self.ending == Status::Ended
    }
}

impl Mates {
    /// The rows of the mates at one observation.
    pub(crate) fn at(&self, row: usize) -> Range<usize> {
        row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]
    }
}

/// A trajectory with what the critic made of it. Values have one column for each reward signal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    pub trajectory: Trajectory,
    pub returns: Vec<f32>,
    pub advantages: Vec<f32>,
    pub baselines: Vec<f32>,
    /// The critic's memory before each sequence; for MA-POCA, the value's and the baseline's side by side.
    pub critic_memories: Vec<f32>,
}

impl From<Trajectory> for Experience {
    fn from(trajectory: Trajectory) -> Self {
        Experience { trajectory, ..Experience::default() }
    }
}

/// One sequence of a [`Store`]: a range of the steps of one experience.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub experience: u32,
    pub start: u32,
    pub len: u32,
}

/// Experiences, cut into sequences from their starts. Padding is counted but never stored.
#[derive(Clone, Debug)]
pub struct Store {
    experiences: Vec<Arc<Experience>>,
    /// The number of sequences up to and including each experience's.
    ends: Vec<usize>,
    sequence_length: usize,
}

impl Store {
    pub fn new(sequence_length: usize, experiences: impl IntoIterator<Item = Arc<Experience>>) -> Store {
        let mut store = Store { experiences: Vec::new(), ends: Vec::new(), sequence_length };
        experiences.into_iter().for_each(|experience| store.push(experience));
        store
    }

    pub fn push(&mut self, experience: Arc<Experience>) {
        self.ends.push(self.sequence_count() + experience.trajectory.steps().div_ceil(self.sequence_length));
        self.experiences.push(experience);
    }

    pub fn experiences(&self) -> &[Arc<Experience>] {
        &self.experiences
    }

    pub fn sequence_count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn padded_steps(&self) -> usize {
        self.sequence_count() * self.sequence_length
    }

    /// Drops the oldest experiences, as long as at least `padded_steps` remain.
    pub fn keep_newest(&mut self, padded_steps: usize) {
        let surplus = self.sequence_count().saturating_sub(padded_steps.div_ceil(self.sequence_length));
        let dropped = self.ends.partition_point(|&end| end <= surplus);
        *self = Store::new(self.sequence_length, self.experiences.split_off(dropped));
    }

    /// Every sequence, oldest first.
    pub fn sequences(&self) -> Vec<Span> {
        let of = |index: usize| {
            (0..self.experiences[index].trajectory.steps())
                .step_by(self.sequence_length)
                .map(move |start| self.span(index, start))
        };
        (0..self.experiences.len()).flat_map(of).collect()
    }

    /// A uniformly drawn sequence.
    pub fn draw(&self, key: NoiseKey, position: usize) -> Span {
        let sequence = key.below(self.sequence_count(), position as u64);
        let index = self.ends.partition_point(|&end| end <= sequence);
        let first = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.span(index, (sequence - first) * self.sequence_length)
    }

    fn span(&self, index: usize, start: usize) -> Span {
        let len = self.sequence_length.min(self.experiences[index].trajectory.steps() - start);
        Span { experience: index as u32, start: start as u32, len: len as u32 }
    }
}
