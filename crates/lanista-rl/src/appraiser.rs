//! Turns a trajectory into experience: its rewards, values, returns and advantages.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lanista_device::Executor;
use lanista_graph::{NoiseKey, Weights};

use crate::algorithms::lambda_returns;
use crate::settings::{Hyperparameters, TrainerType};
use crate::{
    AgentId, Computation, Error, Experience, Knobs, Model, Sample, Span, Statistics, Status, Trajectory, lock,
};

/// Long trajectories are run about this many rows at a time, which bounds the memory that images take.
const CHUNK: usize = 128;

pub struct Appraiser {
    model: Arc<Model>,
    critic: (Computation, Executor),
    rewards: (Computation, Executor),
    /// For the agents whose episodes go on.
    episodes: HashMap<AgentId, Episode>,
}

struct Episode {
    critic_memory: Vec<f32>,
    /// One total for each signal.
    rewards: Vec<f64>,
}

impl Appraiser {
    pub fn new(model: Arc<Model>) -> Result<Appraiser, Error> {
        let critic = Computation::trace("values", &model, |batch| {
            let estimates = model.algorithm.estimate(batch);
            let nothing = estimates.values.columns(0, 0);
            let optional = [estimates.baselines, estimates.memory].map(|value| value.unwrap_or(nothing));
            vec![("values", estimates.values), ("baselines", optional[0]), ("memory", optional[1])]
        })?;
        let rewards = Computation::trace("rewards", &model, |batch| {
            model.signals.iter().map(|signal| (signal.name, signal.reward(batch))).collect()
        })?;
        let [critic, rewards] = [critic, rewards].map(|computation| {
            let executor = Executor::new(&computation.program);
            (computation, executor)
        });
        Ok(Appraiser { model, critic, rewards, episodes: HashMap::new() })
    }

    /// Forgets an episode that was cut off.
    pub fn abandon(&mut self, agent: AgentId) {
        self.episodes.remove(&agent);
    }

    pub fn appraise(
        &mut self,
        trajectory: Trajectory,
        weights: &Weights,
        statistics: &Mutex<Statistics>,
    ) -> Result<Arc<Experience>, Error> {
        let model = self.model.clone();
        let (settings, signals, steps) = (&model.settings, model.signals.len(), trajectory.steps());
        let (length, groups) = (settings.sequence_length(), settings.trainer_type == TrainerType::Poca);
        let width = settings.memory_size() * (1 + usize::from(groups));
        let new_episode = || Episode { critic_memory: vec![0.0; width], rewards: vec![0.0; signals] };
        let mut episode = self.episodes.remove(&trajectory.agent).unwrap_or_else(new_episode);
        let mut shared =
            Arc::new(Experience { critic_memories: episode.critic_memory.clone(), ..trajectory.into() });

        let (mut values, mut baselines, mut rewards) = (Vec::new(), Vec::new(), vec![Vec::new(); signals]);
        let chunk = CHUNK.next_multiple_of(length);
        for start in (0..=steps).step_by(chunk) {
            let paid = run(&mut self.rewards, &shared, start..steps.min(start + chunk), weights)?;
            rewards
                .iter_mut()
                .enumerate()
                .for_each(|(signal, rewards)| rewards.extend_from_slice(paid.output(signal)));
            let critic = run(&mut self.critic, &shared, start..(steps + 1).min(start + chunk), weights)?;
            values.extend_from_slice(critic.output(0));
            baselines.extend_from_slice(critic.output(1));
            for (memory, done) in critic.output(2).chunks(width.max(1)).zip(start + 1..=steps) {
                episode.critic_memory.copy_from_slice(memory);
                if done % length == 0 {
                    Arc::make_mut(&mut shared).critic_memories.extend_from_slice(memory);
                }
            }
        }
        let experience = Arc::make_mut(&mut shared);
        experience.critic_memories.truncate(steps.div_ceil(length) * width);
        baselines.truncate(steps * signals);

        let trajectory = &experience.trajectory;
        // An agent that leaves its group early still shares in what the others go on to earn.
        let is_final = trajectory.is_final() && !(groups && trajectory.totals.outlived);
        let mut statistics = lock(statistics);
        for (column, (signal, rewards)) in model.signals.iter().zip(&rewards).enumerate() {
            let of_signal =
                |all: &[f32]| all.iter().skip(column).step_by(signals).copied().collect::<Vec<f32>>();
            let mean =
                |values: &[f32]| values[..steps].iter().map(|&x| f64::from(x)).sum::<f64>() / steps as f64;
            episode.rewards[column] += mean(rewards) * steps as f64;
            if trajectory.ending != Status::Deciding {
                statistics.add(&signal.tag("Reward"), episode.rewards[column]);
            }
            let mut values = of_signal(&values);
            let Hyperparameters::OnPolicy(own) = &settings.hyperparameters else {
                statistics.add(&signal.tag("Value"), mean(&values));
                continue;
            };
            statistics.add(&signal.tag("Value Estimate"), mean(&values));
            if is_final && !signal.outlives_episodes() {
                values[steps] = 0.0;
            }
            let returns = lambda_returns(rewards, &values, signal.gamma, own.lambd);
            let expected = if groups { of_signal(&baselines) } else { values };
            if groups {
                statistics.add(&signal.tag("Baseline Estimate"), mean(&expected));
            }
            experience.returns.resize(steps * signals, 0.0);
            experience.advantages.resize(steps, 0.0);
            for step in 0..steps {
                experience.returns[step * signals + column] = returns[step];
                experience.advantages[step] += (returns[step] - expected[step]) / signals as f32;
            }
        }
        experience.baselines = baselines;
        if trajectory.ending == Status::Deciding {
            self.episodes.insert(trajectory.agent, episode);
        }
        Ok(shared)
    }
}

fn run<'e>(
    (computation, executor): &'e mut (Computation, Executor),
    experience: &Arc<Experience>,
    rows: std::ops::Range<usize>,
    weights: &Weights,
) -> Result<&'e Executor, Error> {
    let spans = &[Span { experience: 0, start: rows.start as u32, len: rows.len() as u32 }];
    let experiences = std::slice::from_ref(experience);
    computation.load(
        executor,
        Sample { experiences, spans, knobs: Knobs::default(), key: NoiseKey::default(), first_row: 0 },
    );
    executor.run(weights)?;
    Ok(executor)
}
