//! The replay buffer of `auto`, and its rounds of gradient steps.

use std::sync::Arc;
use std::time::Instant;

use lanista_graph::{NoiseKey, Param, Weights};

use super::first_reward::FirstReward;
use super::pace::{Pace, Round};
use super::scale::ReturnScale;
use super::{Auto, BATCH, WARM_UP, discount, entropy};
use crate::algorithms::{Placed, Trainer, TrainerSetup, Update, UpdateRequest};
use crate::buffers::{
    Computation, Experience, LEARNING_RATE, Minibatches, ReplayBuffer, Scheduled, Sequences,
};
use crate::env::{AgentId, Status};
use crate::error::Error;
use crate::rollout::Trajectory;

/// The name under which an experience says which lessons it was played in.
const LESSONS: &str = "lessons";
/// Each replayed step is the newest of this many draws, since recent play is most like the policy's.
const DRAWS: usize = 2;
/// The actor and the critics see each other's progress after at most this many gradient steps.
const STEPS_AT_ONCE: usize = 64;

/// What the trainer measures of the game, and the losses read.
#[derive(Clone, Debug)]
pub struct Measures {
    /// The largest size of a return, in the game's units.
    pub peak_return: Param,
    pub fitted_gamma: Param,
    /// One from the first reward on, and zero before it.
    pub was_rewarded: Param,
}

pub struct AutoTrainer {
    buffer: ReplayBuffer,
    /// What the buffer takes, and its limits.
    bytes: usize,
    most_bytes: usize,
    most_steps: usize,
    /// Identifies the present lessons, in a number that a float holds exactly.
    lessons: f32,
    scale: ReturnScale,
    first_reward: FirstReward,
    measures: Measures,
    fixed_gamma: Option<f32>,
    has_branches: bool,
    /// `None` if the game waits for what the schedule owes.
    pace: Option<Pace>,
    last_planned: Instant,
    objectives: Placed,
}

impl AutoTrainer {
    pub fn new(
        settings: &Auto,
        measures: Measures,
        fixed_gamma: Option<f32>,
        objectives: Vec<Computation>,
        setup: &mut TrainerSetup<'_>,
    ) -> Result<AutoTrainer, Error> {
        let buffer = ReplayBuffer::new(1, std::mem::take(&mut setup.buffer));
        Ok(AutoTrainer {
            bytes: bytes_of(&buffer),
            buffer,
            most_bytes: setup.buffer_allowance,
            most_steps: settings.buffer_size,
            lessons: 0.0,
            scale: ReturnScale::default(),
            first_reward: FirstReward::default(),
            measures,
            fixed_gamma,
            has_branches: !setup.policy.spec.actions.branches.is_empty(),
            pace: setup.beside_game.then(Pace::new),
            last_planned: Instant::now(),
            objectives: setup.placement.place(objectives)?,
        })
    }

    fn is_warm(&self) -> bool {
        self.buffer.sequences().count() >= WARM_UP
    }

    fn measure(&mut self, trajectory: &Trajectory, weights: &mut Weights) {
        let fitted = &mut weights.get_mut(&self.measures.fitted_gamma).values_mut()[0];
        if trajectory.ending != Status::Deciding {
            let horizons = discount::horizons(self.has_branches, trajectory.ending);
            *fitted = discount::after_episode(*fitted, trajectory.totals.steps, horizons);
        }
        let gamma = self.fixed_gamma.unwrap_or(*fitted);
        let peak = &mut weights.get_mut(&self.measures.peak_return).values_mut()[0];
        *peak = self.scale.peak_after(trajectory, gamma, *peak);
        if self.first_reward.is_in(trajectory) {
            weights.get_mut(&self.measures.was_rewarded).values_mut()[0] = 1.0;
        }
    }

    /// Drops the oldest steps while the buffer is over a limit, but never so many that learning would stop.
    fn trim(&mut self) {
        while self.bytes > self.most_bytes || self.buffer.sequences().count() > self.most_steps {
            let Some(oldest) = self.buffer.pop_oldest_leaving(WARM_UP) else { return };
            self.bytes -= oldest.trajectory.bytes();
        }
    }

    fn replay(&self, round: Round, request: UpdateRequest, update: &mut dyn Update) -> Result<(), Error> {
        for first in (0..round.count).step_by(STEPS_AT_ONCE) {
            let key = request.key.with(first as u64);
            let rows = round.size * STEPS_AT_ONCE.min(round.count - first);
            let minibatches = Minibatches {
                experiences: self.buffer.sequences(),
                spans: &self.buffer.sample_recent(rows, DRAWS, key.named("replay")),
                size: round.size,
                scheduled: &self.scheduled(request.step),
                key,
            };
            update.train(self.objectives, minibatches)?;
        }
        Ok(())
    }
}

impl Trainer for AutoTrainer {
    fn add(&mut self, trajectory: Trajectory, weights: &mut Weights) -> Result<(), Error> {
        self.measure(&trajectory, weights);
        let is_warm = self.is_warm();
        if let Some(pace) = self.pace.as_mut().filter(|_| is_warm) {
            pace.played(trajectory.steps());
        }
        self.bytes += trajectory.bytes();
        let mut experience = Experience::from(trajectory);
        experience.set_estimate(LESSONS, vec![self.lessons]);
        self.buffer.push(Arc::new(experience));
        self.trim();
        Ok(())
    }

    fn abandon(&mut self, agent: AgentId) {
        self.scale.abandon(agent);
    }

    /// Under other parameters the same action may have led elsewhere, or paid otherwise, so those steps are dropped.
    fn set_lessons(&mut self, lessons: &str) {
        let lessons = NoiseKey::default().named(lessons).below(1 << f32::MANTISSA_DIGITS, 0) as f32;
        self.lessons = lessons;
        let held = self.buffer.sequences().count();
        self.buffer.retain(|experience| experience.estimate(LESSONS) == [lessons]);
        let dropped = held - self.buffer.sequences().count();
        if dropped > 0 {
            tracing::info!("{dropped} steps under other environment parameters are no longer replayed.");
        }
        self.bytes = bytes_of(&self.buffer);
    }

    fn update(&mut self, request: UpdateRequest, update: &mut dyn Update) -> Result<(), Error> {
        let waited = std::mem::replace(&mut self.last_planned, Instant::now()).elapsed();
        if !self.is_warm() {
            return Ok(());
        }
        let round = match &mut self.pace {
            Some(pace) => pace.next_round(waited.as_secs_f64()),
            None => Round { count: request.owed.policy, size: BATCH },
        };
        self.replay(round, request, update)?;
        if let Some(pace) = self.pace.as_mut().filter(|_| round.count > 0) {
            pace.took(round, self.last_planned.elapsed().as_secs_f64());
            update.report("Policy/Batch Size", round.size as f64);
        }
        Ok(())
    }

    fn buffer(&self) -> &Sequences {
        self.buffer.sequences()
    }

    fn scheduled(&self, step: u64) -> Scheduled {
        vec![
            (LEARNING_RATE, super::LEARNING_RATE as f32),
            entropy::CONTINUOUS.at(step),
            entropy::BRANCH_SHARE.at(step),
        ]
    }
}

fn bytes_of(buffer: &ReplayBuffer) -> usize {
    buffer.sequences().experiences().map(|experience| experience.trajectory.bytes()).sum()
}
