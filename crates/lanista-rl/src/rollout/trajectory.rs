//! What one agent has experienced.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::RolloutNeeds;
use crate::env::{AgentId, BehaviorSpec, Observations, Status};
use crate::networks::PolicyNetwork;

/// Consecutive steps of one agent, up to the end of its episode or `time_horizon`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trajectory {
    /// Whose steps they are.
    pub agent: AgentId,
    /// One row more than there are steps: the last is what the final action led to.
    pub observations: Observations,
    /// As the policy drew them, before any scaling for the game.
    pub actions: Vec<f32>,
    /// One for each column of each action, if the algorithm needs them.
    pub log_probabilities: Vec<f32>,
    /// Each step's mask of discrete choices, and the last observation's if the algorithm needs it.
    pub allowed: Vec<bool>,
    /// Each step's own reward plus its group's.
    pub rewards: Vec<f32>,
    /// The policy's memory before each sequence.
    pub memories: Vec<f32>,
    /// [`Status::Deciding`] if the episode goes on.
    pub ending: Status,
    /// The episode so far, earlier trajectories included.
    pub totals: Totals,
    /// Empty unless the algorithm needs them.
    pub mates: Mates,
}

/// What an episode adds up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// The agent's own return.
    pub reward: f64,
    /// Its group's return.
    pub group_reward: f64,
    /// Its length.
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
    /// What each mate saw.
    pub observations: Observations,
    /// What each did. Zeros at the last observation, where nobody has acted yet.
    pub actions: Vec<f32>,
    /// Each step's sum of the mates' own rewards.
    pub rewards: Vec<f32>,
}

impl Trajectory {
    /// No steps yet.
    pub fn new(spec: &BehaviorSpec, agent: AgentId) -> Trajectory {
        Trajectory { agent, observations: Observations::new(spec), ..Trajectory::default() }
    }

    /// How many actions it holds.
    pub fn steps(&self) -> usize {
        self.rewards.len()
    }

    /// The steps it counts for in a buffer, where its last sequence is padded to the full length.
    pub fn padded_steps(&self, sequence_length: usize) -> usize {
        self.steps().next_multiple_of(sequence_length)
    }

    /// Whether the agent could have earned nothing more after it.
    pub fn is_terminal(&self) -> bool {
        self.ending == Status::Ended
    }

    /// Up to `n` rewards from step `start` on, and whether the episode could have gone on after them.
    pub fn rewards_ahead(&self, start: usize, n: usize) -> (&[f32], bool) {
        let end = self.steps().min(start + n);
        (&self.rewards[start..end], end < self.steps() || !self.is_terminal())
    }

    /// About the memory that it takes, without its mates.
    pub fn bytes(&self) -> usize {
        let floats = self.actions.capacity() + self.rewards.capacity();
        size_of::<Trajectory>()
            + self.observations.bytes()
            + size_of::<f32>() * floats
            + self.allowed.capacity()
    }

    /// Whether `policy` could have played it, for data that comes from outside.
    pub(crate) fn fits(&self, policy: &PolicyNetwork, needs: RolloutNeeds) -> bool {
        let PolicyNetwork { spec, settings, .. } = policy;
        let steps = self.steps();
        let action_values = steps * spec.actions.columns();
        let mates_fit = if needs.mates { self.mates.fit(spec, steps) } else { self.mates.ends.is_empty() };
        self.observations.holds(spec, steps + 1)
            && self.actions.len() == action_values
            && self.log_probabilities.len() == if needs.log_probabilities { action_values } else { 0 }
            && self.allowed.len() == (steps + usize::from(needs.last_mask)) * spec.actions.choices()
            && self.memories.len() == steps.div_ceil(settings.sequence_length()) * settings.memory_size()
            && mates_fit
    }
}

impl Mates {
    /// The rows of the mates at one observation.
    pub fn at(&self, row: usize) -> Range<usize> {
        row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]
    }

    fn fit(&self, spec: &BehaviorSpec, steps: usize) -> bool {
        let rows = self.ends.last().copied().unwrap_or(0);
        self.ends.len() == steps + 1
            && self.ends.is_sorted()
            && self.actions.len() == rows.saturating_mul(spec.actions.columns())
            && self.observations.holds(spec, rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_stops_with_its_trajectory_and_bootstraps_unless_the_episode_ended() {
        for (ending, goes_on) in
            [(Status::Deciding, true), (Status::Interrupted, true), (Status::Ended, false)]
        {
            let trajectory = Trajectory { rewards: vec![1.0, 2.0, 4.0], ending, ..Trajectory::default() };
            assert_eq!(trajectory.rewards_ahead(0, 2), (&[1.0, 2.0][..], true));
            assert_eq!(trajectory.rewards_ahead(1, 2), (&[2.0, 4.0][..], goes_on));
            assert_eq!(trajectory.rewards_ahead(1, 9), (&[2.0, 4.0][..], goes_on));
        }
    }
}
