//! Runs a critic and the reward signals over each new trajectory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use lanista_device::Executor;
use lanista_graph::{NoiseKey, Value, Weights};

use super::TrainerSetup;
use crate::buffers::{Batch, Computation, Experience, Output, Sample, Span};
use crate::env::{AgentId, Status};
use crate::error::Error;
use crate::networks::RecurrentState;
use crate::networks::settings::Network;
use crate::rewards::Signal;
use crate::rollout::Trajectory;
use crate::statistics::SharedStatistics;

/// The estimate that holds the critic's memories before each sequence.
const CRITIC_MEMORIES: &str = "critic memories";
/// Long trajectories are run about this many rows at a time, which bounds the memory that images take.
const CHUNK: usize = 128;

/// A network that estimates returns, with one column for each reward signal.
pub(super) trait Critic: Send + Sync {
    fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g>;

    /// How many memories it carries side by side, if the network has memory.
    fn memories(&self) -> usize {
        1
    }

    /// Updates any state that depends on the trajectories seen so far.
    fn observe(&self, _trajectory: &Trajectory, _weights: &mut Weights) {}

    /// The memory at `position` that each sequence starts from.
    fn recurrent_state<'g>(&self, batch: &Batch<'g, '_>, position: usize) -> RecurrentState<'g> {
        batch.recurrent_state(|experience| experience.estimate(CRITIC_MEMORIES), position, self.memories())
    }

    /// The name and length of what a [`CriticRunner`] stores with a trajectory of `steps`.
    fn stored_memories(&self, steps: usize, network: &Network) -> (&'static str, usize) {
        (CRITIC_MEMORIES, steps.div_ceil(network.sequence_length()) * network.memory_size() * self.memories())
    }
}

pub(super) struct Estimates<'g> {
    pub values: Value<'g>,
    /// What advantages are measured from, if not the values.
    pub baselines: Option<Value<'g>>,
    /// The critic's memories after each row, side by side.
    pub memory: Option<Value<'g>>,
}

/// What the critic and the reward signals make of a trajectory.
pub(super) struct Evaluation {
    /// The trajectory, with the critic's memories.
    pub experience: Experience,
    /// For each signal, each step's reward.
    pub rewards: Vec<Vec<f32>>,
    /// `[steps + 1, signals]`.
    pub values: Vec<f32>,
    /// `[steps, signals]`, or empty.
    pub baselines: Vec<f32>,
}

pub(super) struct CriticRunner {
    critic: Arc<dyn Critic>,
    values: Planned,
    rewards: Planned,
    pub signals: Arc<[Signal]>,
    pub statistics: SharedStatistics,
    sequence_length: usize,
    memory_width: usize,
    /// For the agents whose episodes go on.
    episodes: HashMap<AgentId, Episode>,
}

struct Planned {
    computation: Computation,
    executor: Executor,
}

struct Episode {
    critic_memory: Vec<f32>,
    /// One total for each signal.
    rewards: Vec<f64>,
}

impl CriticRunner {
    pub fn new(critic: Arc<dyn Critic>, setup: &TrainerSetup<'_>) -> Result<CriticRunner, Error> {
        let values = Batch::trace("values", setup.policy, |batch| {
            let Estimates { values, baselines, memory } = critic.estimate(batch);
            let nothing = values.columns(0, 0);
            vec![
                Output::metric("values", values),
                Output::metric("baselines", baselines.unwrap_or(nothing)),
                Output::metric("memory", memory.unwrap_or(nothing)),
            ]
        })?;
        let rewards = Batch::trace("rewards", setup.policy, |batch| {
            setup.signals.iter().map(|signal| Output::metric(signal.name, signal.reward(batch))).collect()
        })?;
        Ok(CriticRunner {
            values: Planned::new(values),
            rewards: Planned::new(rewards),
            signals: setup.signals.clone(),
            statistics: setup.statistics.clone(),
            sequence_length: setup.policy.settings.sequence_length(),
            memory_width: setup.policy.settings.memory_size() * critic.memories(),
            episodes: HashMap::new(),
            critic,
        })
    }

    pub fn abandon(&mut self, agent: AgentId) {
        self.episodes.remove(&agent);
    }

    pub fn evaluate(&mut self, trajectory: Trajectory, weights: &mut Weights) -> Result<Evaluation, Error> {
        self.critic.observe(&trajectory, weights);
        let steps = trajectory.steps();
        let mut episode = self.episodes.remove(&trajectory.agent).unwrap_or_else(|| Episode {
            critic_memory: vec![0.0; self.memory_width],
            rewards: vec![0.0; self.signals.len()],
        });
        let mut experience = Experience::from(trajectory);
        let mut memories = episode.critic_memory.clone();
        let mut rewards = vec![Vec::new(); self.signals.len()];
        let mut values = Vec::new();
        let mut baselines = Vec::new();

        let chunk = CHUNK.next_multiple_of(self.sequence_length);
        for start in (0..=steps).step_by(chunk) {
            // Each chunk starts from the memory that the one before it has left.
            experience.set_estimate(CRITIC_MEMORIES, memories.clone());
            let paid = self.rewards.run(&experience, start..steps.min(start + chunk), weights)?;
            for (signal, rewards) in rewards.iter_mut().enumerate() {
                rewards.extend_from_slice(paid.output(signal));
            }
            let critic = self.values.run(&experience, start..(steps + 1).min(start + chunk), weights)?;
            values.extend_from_slice(critic.output(0));
            baselines.extend_from_slice(critic.output(1));
            for (memory, steps_done) in
                critic.output(2).chunks(self.memory_width.max(1)).zip(start + 1..=steps)
            {
                episode.critic_memory.copy_from_slice(memory);
                if steps_done % self.sequence_length == 0 {
                    memories.extend_from_slice(memory);
                }
            }
        }
        memories.truncate(steps.div_ceil(self.sequence_length) * self.memory_width);
        experience.set_estimate(CRITIC_MEMORIES, memories);
        baselines.truncate(steps * self.signals.len());

        for (total, rewards) in episode.rewards.iter_mut().zip(&rewards) {
            *total += rewards.iter().map(|&reward| f64::from(reward)).sum::<f64>();
        }
        if experience.trajectory.ending == Status::Deciding {
            self.episodes.insert(experience.trajectory.agent, episode);
        } else {
            let mut statistics = self.statistics.lock();
            for (signal, total) in self.signals.iter().zip(episode.rewards) {
                statistics.add(&signal.tag("Reward"), total);
            }
        }
        Ok(Evaluation { experience, rewards, values, baselines })
    }

    /// Reports each signal's mean over the first `steps` rows of `estimates`, under the name `what`.
    pub fn report_means(&self, what: &str, estimates: &[f32], steps: usize) {
        let mut statistics = self.statistics.lock();
        for (column, signal) in self.signals.iter().enumerate() {
            let own = estimates.iter().skip(column).step_by(self.signals.len()).take(steps);
            statistics.add(&signal.tag(what), own.map(|&value| f64::from(value)).sum::<f64>() / steps as f64);
        }
    }
}

impl Planned {
    fn new(computation: Computation) -> Planned {
        Planned { executor: Executor::new(&computation.program), computation }
    }

    fn run(
        &mut self,
        experience: &Experience,
        rows: Range<usize>,
        weights: &Weights,
    ) -> Result<&Executor, Error> {
        let spans = &[Span { experience: 0, start: rows.start as u32, len: rows.len() as u32 }];
        let sample =
            Sample { experiences: experience, spans, scheduled: &[], key: NoiseKey::default(), first_row: 0 };
        self.computation.load(&mut self.executor, sample);
        self.executor.run(weights)?;
        Ok(&self.executor)
    }
}
