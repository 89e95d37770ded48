//! Runs a learner as operations of the engine, in the order they were asked for, while the game goes on.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lanista_engine::{Engine, Lane, Task, Var};
use lanista_graph::Weights;

use super::{Committed, Learner, Resources, SharedCommit, UpdateOutcome};
use crate::algorithms::UpdateRequest;
use crate::buffers::Experience;
use crate::env::AgentId;
use crate::error::Error;
use crate::lock;
use crate::model::MemoryNeeds;
use crate::rollout::Trajectory;

/// What comes back from each update.
pub struct NewPolicy {
    pub weights: Weights,
    pub optimizer_steps: u64,
}

pub struct BackgroundLearner {
    engine: Arc<Engine>,
    /// What every operation declares: the learner's core, and that it writes `variable`.
    task: Task,
    variable: Var,
    /// The engine keeps operations apart, so this lock is never waited for.
    learner: Arc<Mutex<Learner>>,
    /// The engine only shares a failure, so the error itself is handed over here.
    failure: Arc<Mutex<Option<Error>>>,
    behavior: Arc<str>,
    has_chosen_devices: bool,
    policy_sender: Sender<NewPolicy>,
    policies: Receiver<NewPolicy>,
    pub committed: SharedCommit,
    pub memory: MemoryNeeds,
}

impl BackgroundLearner {
    pub fn new(behavior: &str, learner: Learner, resources: &Resources) -> BackgroundLearner {
        let variable = resources.engine.variable();
        let (policy_sender, policies) = channel();
        BackgroundLearner {
            engine: resources.engine.clone(),
            // The normal lanes are left to replicas, which the learner waits for.
            task: Task::on(resources.core(0)).lane(Lane::Priority).writes(variable),
            variable,
            committed: learner.optimization.committed.clone(),
            memory: learner.memory,
            learner: Arc::new(Mutex::new(learner)),
            failure: Arc::default(),
            behavior: behavior.into(),
            has_chosen_devices: false,
            policy_sender,
            policies,
        }
    }

    pub fn add(&self, trajectory: Trajectory, scales: Option<Weights>) -> Result<(), Error> {
        self.push("evaluating a trajectory", move |learner| learner.add(trajectory, scales.as_ref()))
    }

    pub fn abandon(&self, agent: AgentId) -> Result<(), Error> {
        self.push("abandoning an episode", move |learner| {
            learner.abandon(agent);
            Ok(())
        })
    }

    pub fn set_lessons(&self, lessons: String) -> Result<(), Error> {
        self.push("changing lessons", move |learner| {
            learner.set_lessons(&lessons);
            Ok(())
        })
    }

    /// Each update sends one policy, unless it fails.
    pub fn update(&mut self, request: UpdateRequest) -> Result<(), Error> {
        if !self.has_chosen_devices {
            self.has_chosen_devices = true;
            self.push("choosing devices", move |learner| {
                learner.choose_devices(request.step);
                Ok(())
            })?;
        }
        let behavior = self.behavior.clone();
        let policies = self.policy_sender.clone();
        self.push("learning", move |learner| {
            // Nobody receives once the run has been dropped.
            let publish =
                |weights, optimizer_steps| _ = policies.send(NewPolicy { weights, optimizer_steps });
            if let UpdateOutcome::Undone(cause) = learner.update(request, publish)? {
                tracing::warn!("Behaviour {behavior:?}: {cause}. That update is undone.");
            }
            Ok(())
        })
    }

    /// The policy of the next update, or `None` if `patience` runs out first.
    pub fn next_policy(&self, patience: Duration) -> Option<NewPolicy> {
        self.policies.recv_timeout(patience).ok()
    }

    /// Hands the weights and the buffer to `receive`, once everything asked for so far is done. That happens even
    /// after a failure.
    pub fn snapshot(
        &self,
        with_buffer: bool,
        receive: impl FnOnce(Committed, Vec<Arc<Experience>>) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        self.push_task(self.task.clone().name("taking a snapshot").always(), move |learner| {
            let buffer =
                if with_buffer { learner.buffer().experiences().cloned().collect() } else { Vec::new() };
            receive(learner.optimization.snapshot(), buffer)
        })
    }

    /// Waits for everything asked for so far. Returns false if `patience` runs out first.
    pub fn wait(&self, patience: Option<Duration>) -> Result<bool, Error> {
        match self.engine.wait_for(self.variable, patience) {
            Ok(()) => Ok(true),
            Err(lanista_engine::Error::TimedOut { .. }) => Ok(false),
            Err(cause) => Err(self.typed(cause)),
        }
    }

    /// Returns any failure so far, without waiting.
    pub fn check(&self) -> Result<(), Error> {
        self.engine.check(self.variable).map_err(|cause| self.typed(cause))
    }

    fn typed(&self, cause: lanista_engine::Error) -> Error {
        lock(&self.failure).take().unwrap_or_else(|| cause.into())
    }

    fn push(
        &self,
        name: &'static str,
        work: impl FnOnce(&mut Learner) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        self.push_task(self.task.clone().name(name), work)
    }

    fn push_task(
        &self,
        task: Task,
        work: impl FnOnce(&mut Learner) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let learner = self.learner.clone();
        let failure = self.failure.clone();
        Ok(self.engine.push(task, move |_| {
            work(&mut lock(&learner)).map_err(|error| lock(&failure).get_or_insert(error).to_string().into())
        })?)
    }
}
