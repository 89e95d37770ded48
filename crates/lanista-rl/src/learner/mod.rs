//! Owns a behaviour's weights, runs its algorithm's updates on devices, and undoes those that go wrong.

mod background;
mod gpu_trial;
mod optimization;
mod placement;
mod ranks;
mod replica;
mod replica_group;

use std::sync::Arc;

use lanista_graph::Weights;

pub(crate) use self::background::BackgroundLearner;
use self::optimization::Optimization;
pub(crate) use self::optimization::{Committed, SharedCommit};
use self::placement::Placer;
pub use self::placement::{Devices, Resources};
pub use self::ranks::Ranks;
use crate::algorithms::{Cloner, Trainer, TrainerSetup, UpdateRequest};
use crate::buffers::{Computation, Recordings, Scheduled, Sequences};
use crate::env::AgentId;
use crate::error::Error;
use crate::model::{MemoryNeeds, Model};
use crate::rollout::Trajectory;
use crate::state::State;
use crate::statistics::SharedStatistics;

/// Learning stops when this many updates in a row go non-finite.
const MAX_SETBACKS: u32 = 3;

/// One behaviour's algorithm, with the weights that it improves.
pub struct Learner {
    model: Arc<Model>,
    trainer: Box<dyn Trainer>,
    optimization: Optimization,
    memory: MemoryNeeds,
    setbacks: u32,
}

/// How an update ended, if learning can go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateOutcome {
    /// All of it was kept.
    Committed,
    /// It was undone, for this cause.
    Undone(String),
    /// It was undone, since the run is stopping.
    Cancelled,
}

impl Learner {
    /// Takes the weights and the buffer of `state`, and plans the algorithm's losses on `resources`.
    pub fn new(
        state: State,
        recordings: &Recordings,
        resources: &Resources,
        statistics: &SharedStatistics,
    ) -> Result<Learner, Error> {
        let State { model, mut weights, buffer, progress, .. } = state;
        let settings = &model.settings;
        if !buffer.iter().all(|experience| model.could_have_made(experience)) {
            return Err(Error::Unsuitable(
                "its buffer does not fit its sensors, actions and settings".into(),
            ));
        }
        if !recordings.fit(model.spec()) {
            return Err(Error::Unsuitable("its demonstrations do not fit its sensors and actions".into()));
        }
        let mut memory = MemoryNeeds::new(model.spec(), settings, weights.params());
        // A threaded game does not wait anyway, and ranks must make their calls to each other in one order.
        let can_overlap = !settings.threaded && resources.ranks.is_none() && memory.can_spare_a_buffer();
        let mut placer = Placer::new(resources, settings.algorithm.batch_size(), can_overlap);

        let mut reward_objectives = Vec::new();
        for signal in model.signals.iter() {
            reward_objectives.extend(signal.objective(&model.policy, recordings, &mut weights)?);
        }
        let mut cloner = None;
        if let (Some(cloning), Some(adam)) = (&settings.behavioral_cloning, &model.cloning_adam) {
            cloner = Some(Cloner::new(
                cloning,
                &*settings.algorithm,
                &model.policy,
                adam,
                recordings,
                &mut placer,
            )?);
        }
        let first_own_group = placer.groups.len();
        let mut setup = TrainerSetup {
            policy: &model.policy,
            signals: &model.signals,
            max_steps: settings.max_steps,
            buffer,
            buffer_allowance: memory.buffer_allowance(),
            beside_game: resources.is_background,
            reward_objectives,
            cloner,
            statistics,
            placement: &mut placer,
        };
        let trainer = model.networks.clone().trainer(&mut setup)?;
        let unsupported = setup.reward_objectives.first().map(|objective| objective.name);
        if let Some(setting) = unsupported.or(setup.cloner.map(|_| "behavioral_cloning")) {
            return Err(Error::Unsuitable(format!(
                "{} cannot use {setting}; remove it",
                settings.algorithm.name()
            )));
        }

        let mut groups = placer.groups;
        memory.minibatch =
            groups.iter().map(|group| group.working_bytes(model.policy.settings.sequence_length())).sum();
        memory.check(0, 0.0)?;
        for group in &mut groups[first_own_group..] {
            group.counts_as_optimizer_step =
                group.trained().iter().any(|param| model.policy.params.contains(param));
        }
        let committed = Committed { weights, optimizer_steps: progress.optimizer_steps };
        let optimization = Optimization::new(committed, groups, statistics.clone());
        Ok(Learner { model, trainer, optimization, memory, setbacks: 0 })
    }

    /// The weights after the last update that was kept.
    pub fn weights(&self) -> &Weights {
        &self.optimization.weights
    }

    /// What the algorithm's buffer holds.
    pub fn buffer(&self) -> &Sequences {
        self.trainer.buffer()
    }

    /// Every kind of gradient step that it takes.
    pub fn objectives(&self) -> impl Iterator<Item = &Computation> {
        self.optimization.groups.iter().flat_map(|group| group.objectives())
    }

    /// The scheduled hyperparameters that an update at `step` would use.
    pub fn scheduled(&self, step: u64) -> Scheduled {
        self.trainer.scheduled(step)
    }

    /// Adds a trajectory to the buffer. `scales` are the normaliser's parameters, with the trajectory counted.
    pub fn add(&mut self, trajectory: Trajectory, scales: Option<&Weights>) -> Result<(), Error> {
        if trajectory.steps() == 0
            || !trajectory.fits(&self.model.policy, self.model.settings.algorithm.rollout_needs())
        {
            return Err(Error::BadStep("a trajectory does not fit its sensors, actions and settings".into()));
        }
        let weights = &mut self.optimization.weights;
        for (param, tensor) in scales.into_iter().flat_map(Weights::iter) {
            weights.set(param, tensor.clone());
        }
        self.trainer.add(trajectory, weights)
    }

    /// Forgets an episode that was cut off.
    pub fn abandon(&mut self, agent: AgentId) {
        self.trainer.abandon(agent);
    }

    /// Tells the algorithm what the environment parameters now are.
    pub fn set_lessons(&mut self, lessons: &str) {
        self.trainer.set_lessons(lessons);
    }

    /// Moves to a GPU where one learns as the CPU does, and sooner. It tries on the buffer, and changes no weight.
    pub fn choose_devices(&mut self, step: u64) {
        let scheduled = self.trainer.scheduled(step);
        for group in &mut self.optimization.groups {
            gpu_trial::move_if_better(group, &self.optimization.weights, self.trainer.buffer(), &scheduled);
        }
    }

    /// Learns from the buffer. Unless it fails, `publish` is called once, as soon as the policy is ready: with its
    /// weights and the count of optimiser steps.
    pub fn update(
        &mut self,
        request: UpdateRequest,
        publish: impl FnOnce(Weights, u64),
    ) -> Result<UpdateOutcome, Error> {
        let mut update = self.optimization.begin(&self.model.policy.params, publish);
        let learnt = self.trainer.update(request, &mut update);
        let outcome = match update.commit_or_undo(learnt) {
            Ok(()) => {
                self.setbacks = 0;
                UpdateOutcome::Committed
            }
            Err(Error::Cancelled) => UpdateOutcome::Cancelled,
            Err(cause @ Error::Diverged(_)) => {
                let cause = format!("{cause} at step {}", request.step);
                self.setbacks += 1;
                if self.setbacks >= MAX_SETBACKS {
                    let remedy = "lower learning_rate, set normalize: true, or scale the game's rewards and observations down";
                    return Err(Error::NotFinite(format!(
                        "{cause}, {MAX_SETBACKS} times in a row; {remedy}"
                    )));
                }
                UpdateOutcome::Undone(cause)
            }
            Err(other) => return Err(other),
        };
        update.publish_once();
        Ok(outcome)
    }
}
