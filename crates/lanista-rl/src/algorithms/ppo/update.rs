//! PPO's buffer, its epochs, and when they are due.

use std::sync::Arc;

use lanista_graph::Weights;

use super::Ppo;
use super::advantages::{ADVANTAGES, estimate_advantages};
use crate::algorithms::critic::{Critic, CriticRunner};
use crate::algorithms::{
    Cloner, FINAL_LEARNING_RATE, LEARNING_RATE_TAG, OwedSteps, Placed, Schedule, Trainer, TrainerSetup,
    Update, UpdateRequest, UpdateSchedule,
};
use crate::buffers::{Computation, LEARNING_RATE, Minibatches, RolloutBuffer, Scheduled, Sequences};
use crate::env::AgentId;
use crate::error::Error;
use crate::rollout::Trajectory;

/// The scheduled hyperparameters that the losses read.
pub const EPSILON: &str = "epsilon";
pub const BETA: &str = "beta";
pub const ADVANTAGE_MEAN: &str = "advantage mean";
pub const ADVANTAGE_DEVIATION: &str = "advantage deviation";

/// Where their linear schedules end.
const FINAL_EPSILON: f64 = 0.1;
const FINAL_BETA: f64 = 1e-5;

/// Advantages of this size may overflow the value loss, though the actor, which sees them normalised, would not notice.
const HUGE_ADVANTAGE: f64 = 1e9;

/// The schedule of an algorithm that learns from its buffer once that is full, and then empties it.
pub struct WhenFull {
    buffer_size: usize,
    sequence_length: usize,
    padded_steps: usize,
}

impl WhenFull {
    /// Due when there are more than `buffer_size` steps, counting those in `buffer`.
    pub fn new(buffer_size: usize, buffer: &Sequences) -> WhenFull {
        WhenFull { buffer_size, sequence_length: buffer.length(), padded_steps: buffer.padded_steps() }
    }
}

impl UpdateSchedule for WhenFull {
    fn record(&mut self, trajectory: &Trajectory) {
        self.padded_steps += trajectory.padded_steps(self.sequence_length);
    }

    fn is_due(&self) -> bool {
        self.padded_steps > self.buffer_size
    }

    fn start_update(&mut self) -> OwedSteps {
        self.padded_steps = 0;
        OwedSteps::default()
    }
}

pub struct PpoTrainer {
    settings: Ppo,
    max_steps: u64,
    critic: CriticRunner,
    is_terminal: fn(&Trajectory) -> bool,
    buffer: RolloutBuffer,
    /// The actor's objective, with any others that the game waits for.
    first: Placed,
    /// The objectives that are learnt while the game goes on.
    rest: Option<Placed>,
    cloner: Option<Cloner>,
}

impl PpoTrainer {
    /// `objectives` start with the actor's. The reward signals learn from the same minibatches.
    pub(in crate::algorithms) fn new(
        settings: Ppo,
        critic: Arc<dyn Critic>,
        mut objectives: Vec<Computation>,
        is_terminal: fn(&Trajectory) -> bool,
        setup: &mut TrainerSetup<'_>,
    ) -> Result<PpoTrainer, Error> {
        objectives.append(&mut setup.reward_objectives);
        let rest = setup.placement.gains_from_going_first(&objectives).then(|| objectives.split_off(1));
        Ok(PpoTrainer {
            settings,
            max_steps: setup.max_steps,
            critic: CriticRunner::new(critic, setup)?,
            is_terminal,
            buffer: RolloutBuffer::new(
                setup.policy.settings.sequence_length(),
                std::mem::take(&mut setup.buffer),
            ),
            first: setup.placement.place(objectives)?,
            rest: rest.map(|objectives| setup.placement.place(objectives)).transpose()?,
            cloner: setup.cloner.take(),
        })
    }

    fn learn_policy(
        &self,
        request: UpdateRequest,
        minibatches: Minibatches<'_>,
        update: &mut dyn Update,
    ) -> Result<(), Error> {
        update.train(self.first, minibatches)?;
        if let Some(cloner) = &self.cloner {
            cloner.update(request.step, request.key, update)?;
        }
        let tags = [LEARNING_RATE_TAG, "Policy/Epsilon", "Policy/Beta"];
        for (tag, value) in tags.into_iter().zip(self.rate_epsilon_and_beta(request.step)) {
            update.report(tag, value.into());
        }
        update.publish_policy()
    }

    fn has_huge_advantages(&self) -> bool {
        let (mean, deviation) = self.buffer.mean_and_deviation(ADVANTAGES);
        mean.abs().max(deviation) > HUGE_ADVANTAGE
    }

    fn rate_epsilon_and_beta(&self, step: u64) -> [f32; 3] {
        let own = &self.settings;
        let at = |schedule: Option<Schedule>, start, end| {
            schedule.unwrap_or(own.learning_rate_schedule).at(start, end, step, self.max_steps)
        };
        [
            at(None, own.learning_rate, FINAL_LEARNING_RATE),
            at(own.epsilon_schedule, own.epsilon, FINAL_EPSILON),
            at(own.beta_schedule, own.beta, FINAL_BETA),
        ]
    }
}

impl Trainer for PpoTrainer {
    fn add(&mut self, trajectory: Trajectory, weights: &mut Weights) -> Result<(), Error> {
        let steps = trajectory.steps();
        let is_terminal = (self.is_terminal)(&trajectory);
        let evaluation = self.critic.evaluate(trajectory, weights)?;
        self.critic.report_means("Value Estimate", &evaluation.values, steps);
        if !evaluation.baselines.is_empty() {
            self.critic.report_means("Baseline Estimate", &evaluation.baselines, steps);
        }
        self.buffer.push(estimate_advantages(
            evaluation,
            &self.critic.signals,
            self.settings.lambd,
            is_terminal,
        ));
        Ok(())
    }

    fn abandon(&mut self, agent: AgentId) {
        self.critic.abandon(agent);
    }

    fn update(&mut self, request: UpdateRequest, update: &mut dyn Update) -> Result<(), Error> {
        let size = self.settings.batch_size / self.buffer.sequences().length();
        let minibatches = Minibatches {
            experiences: self.buffer.sequences(),
            spans: &self.buffer.epochs(self.settings.num_epoch, size, request.key),
            size,
            scheduled: &self.scheduled(request.step),
            key: request.key,
        };
        let mut rest = self.rest;
        let mut outcome = Ok(());
        // A published policy cannot be taken back, so it waits for a critic that is likely to fail.
        if let Some(objectives) = rest.take_if(|_| self.has_huge_advantages()) {
            outcome = update.train(objectives, minibatches);
        }
        let outcome = match (outcome.and_then(|()| self.learn_policy(request, minibatches, update)), rest) {
            // The policy stays as it was, so a resumed run can still learn from these steps.
            (Err(Error::Cancelled), _) => return Err(Error::Cancelled),
            (Ok(()), Some(rest)) => update.train(rest, minibatches),
            (outcome, _) => outcome,
        };
        self.buffer.clear();
        outcome
    }

    fn buffer(&self) -> &Sequences {
        self.buffer.sequences()
    }

    fn scheduled(&self, step: u64) -> Scheduled {
        let [learning_rate, epsilon, beta] = self.rate_epsilon_and_beta(step);
        let (mean, deviation) = self.buffer.mean_and_deviation(ADVANTAGES);
        vec![
            (LEARNING_RATE, learning_rate),
            (EPSILON, epsilon),
            (BETA, beta),
            (ADVANTAGE_MEAN, mean as f32),
            (ADVANTAGE_DEVIATION, deviation as f32),
        ]
    }
}
