//! SAC's replay buffer, its draws, and when they are due.

use std::sync::Arc;

use lanista_graph::{NoiseKey, Weights};

use super::Sac;
use crate::algorithms::critic::{Critic, CriticRunner};
use crate::algorithms::{
    Cloner, Counters, FINAL_LEARNING_RATE, LEARNING_RATE_TAG, OwedSteps, Placed, Trainer, TrainerSetup,
    Update, UpdateRequest, UpdateSchedule,
};
use crate::buffers::{
    Computation, Experience, LEARNING_RATE, Minibatches, ReplayBuffer, Scheduled, Sequences,
};
use crate::env::{AgentId, Column, ColumnData};
use crate::error::Error;
use crate::rollout::Trajectory;

/// A full replay buffer is cut to this share of its size, as in ML-Agents.
const REPLAY_KEPT: f64 = 0.8;
/// However many gradient steps are owed, they are drawn and committed this many at a time.
const STEPS_AT_ONCE: usize = 256;
/// A larger reward or raw observation overflows Adam's squared gradients, and would spoil every update that draws it.
const LARGEST_INPUT: f32 = 1e12;

/// The names of the schedule's counters in a checkpoint.
const GATHERED: &str = "gathered";
const OWED_TO_POLICY: &str = "owed to policy";
const OWED_TO_SIGNALS: &str = "owed to reward signals";

/// Owes gradient steps in proportion to the steps played after `buffer_init_steps`.
pub struct ReplayRatio {
    settings: Sac,
    sequence_length: usize,
    /// The steps since the buffer was empty, without and with padding.
    gathered: u64,
    padded_steps: usize,
    owed_to_policy: f64,
    owed_to_signals: f64,
}

impl ReplayRatio {
    pub fn new(settings: &Sac, counters: &Counters, buffer: &Sequences) -> ReplayRatio {
        let counter = |name| counters.get(name).copied().unwrap_or(0.0);
        ReplayRatio {
            settings: settings.clone(),
            sequence_length: buffer.length(),
            gathered: if buffer.count() == 0 { 0 } else { counter(GATHERED) as u64 },
            padded_steps: buffer.padded_steps(),
            owed_to_policy: counter(OWED_TO_POLICY),
            owed_to_signals: counter(OWED_TO_SIGNALS),
        }
    }
}

impl UpdateSchedule for ReplayRatio {
    fn record(&mut self, trajectory: &Trajectory) {
        let counted_from = self.gathered.max(self.settings.buffer_init_steps);
        self.gathered = self.gathered.saturating_add(trajectory.steps() as u64);
        self.padded_steps += trajectory.padded_steps(self.sequence_length);
        let counted = self.gathered.saturating_sub(counted_from) as f64;
        self.owed_to_policy += counted / self.settings.steps_per_update;
        self.owed_to_signals += counted / self.settings.steps_per_signal_update();
    }

    fn is_due(&self) -> bool {
        self.padded_steps >= self.settings.batch_size && self.owed_to_policy.max(self.owed_to_signals) > 1.0
    }

    fn start_update(&mut self) -> OwedSteps {
        // ML-Agents steps for as long as more than one is owed.
        let pay = |owed: &mut f64| {
            let paid = (*owed - 1.0).ceil().max(0.0);
            *owed -= paid;
            paid as usize
        };
        OwedSteps { policy: pay(&mut self.owed_to_policy), reward_signals: pay(&mut self.owed_to_signals) }
    }

    fn counters(&self) -> Counters {
        Counters::from([
            (GATHERED.into(), self.gathered as f64),
            (OWED_TO_POLICY.into(), self.owed_to_policy),
            (OWED_TO_SIGNALS.into(), self.owed_to_signals),
        ])
    }
}

pub struct SacTrainer {
    settings: Sac,
    max_steps: u64,
    normalizes: bool,
    critic: CriticRunner,
    buffer: ReplayBuffer,
    objective: Placed,
    reward_objectives: Option<Placed>,
    cloner: Option<Cloner>,
}

impl SacTrainer {
    pub(super) fn new(
        settings: Sac,
        critic: Arc<dyn Critic>,
        objective: Computation,
        setup: &mut TrainerSetup<'_>,
    ) -> Result<SacTrainer, Error> {
        let for_rewards = std::mem::take(&mut setup.reward_objectives);
        Ok(SacTrainer {
            settings,
            max_steps: setup.max_steps,
            normalizes: setup.policy.settings.normalize,
            critic: CriticRunner::new(critic, setup)?,
            buffer: ReplayBuffer::new(
                setup.policy.settings.sequence_length(),
                std::mem::take(&mut setup.buffer),
            ),
            objective: setup.placement.place(vec![objective])?,
            reward_objectives: if for_rewards.is_empty() {
                None
            } else {
                Some(setup.placement.place(for_rewards)?)
            },
            cloner: setup.cloner.take(),
        })
    }

    fn learn(
        &self,
        UpdateRequest { step, key, owed }: UpdateRequest,
        update: &mut dyn Update,
    ) -> Result<(), Error> {
        update.report(LEARNING_RATE_TAG, self.learning_rate(step).into());
        // Cloning takes its turn after every step of the policy.
        let at_once = if self.cloner.is_some() { 1 } else { STEPS_AT_ONCE };
        for first in (0..owed.policy).step_by(at_once) {
            if first > 0 && first.is_multiple_of(STEPS_AT_ONCE) {
                update.commit()?;
            }
            let key = key.with(0).with(first as u64);
            self.replay(self.objective, at_once.min(owed.policy - first), step, key, update)?;
            if let Some(cloner) = &self.cloner {
                cloner.update(step, key, update)?;
            }
        }
        let Some(objectives) = self.reward_objectives else { return Ok(()) };
        for first in (0..owed.reward_signals).step_by(STEPS_AT_ONCE) {
            let key = key.with(1).with(first as u64);
            self.replay(objectives, STEPS_AT_ONCE.min(owed.reward_signals - first), step, key, update)?;
        }
        Ok(())
    }

    /// Takes `count` gradient steps, each on a fresh draw.
    fn replay(
        &self,
        objectives: Placed,
        count: usize,
        step: u64,
        key: NoiseKey,
        update: &mut dyn Update,
    ) -> Result<(), Error> {
        let size = self.settings.batch_size / self.buffer.sequences().length();
        let minibatches = Minibatches {
            experiences: self.buffer.sequences(),
            spans: &self.buffer.sample(size * count, key.named("replay")),
            size,
            scheduled: &self.scheduled(step),
            key,
        };
        update.train(objectives, minibatches)
    }

    fn drop_huge_inputs(&mut self) {
        let is_usable = |values: &[f32]| values.iter().all(|value| value.abs() <= LARGEST_INPUT);
        let is_usable_column = |column: &Column| match column.data() {
            ColumnData::Floats(values) | ColumnData::Entities { values, .. } => is_usable(values),
            ColumnData::Bytes(_) => true,
        };
        self.buffer.retain(|Experience { trajectory, .. }| {
            is_usable(&trajectory.rewards)
                && (self.normalizes || trajectory.observations.columns.iter().all(is_usable_column))
        });
    }

    fn learning_rate(&self, step: u64) -> f32 {
        let own = &self.settings;
        own.learning_rate_schedule.at(own.learning_rate, FINAL_LEARNING_RATE, step, self.max_steps)
    }
}

impl Trainer for SacTrainer {
    fn add(&mut self, trajectory: Trajectory, weights: &mut Weights) -> Result<(), Error> {
        let steps = trajectory.steps();
        let evaluation = self.critic.evaluate(trajectory, weights)?;
        self.critic.report_means("Value", &evaluation.values, steps);
        self.buffer.push(Arc::new(evaluation.experience));
        Ok(())
    }

    fn abandon(&mut self, agent: AgentId) {
        self.critic.abandon(agent);
    }

    fn update(&mut self, request: UpdateRequest, update: &mut dyn Update) -> Result<(), Error> {
        let outcome = self.learn(request, update);
        if let Err(Error::Diverged(_)) = outcome {
            self.drop_huge_inputs();
        }
        let Sac { batch_size, buffer_size, .. } = self.settings;
        if self.buffer.sequences().padded_steps() > buffer_size {
            self.buffer.keep_newest(batch_size.max((REPLAY_KEPT * buffer_size as f64) as usize));
        }
        outcome
    }

    fn buffer(&self) -> &Sequences {
        self.buffer.sequences()
    }

    fn scheduled(&self, step: u64) -> Scheduled {
        vec![(LEARNING_RATE, self.learning_rate(step))]
    }
}
