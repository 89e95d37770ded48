//! Runs one behaviour's learner and its saving as operations of the engine, in the order they were asked for.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lanista_engine::{Cause, Device, Engine, Error, Lane, Outcome, Task, Var};
use lanista_graph::Weights;

use crate::settings::Hyperparameters;
use crate::{AgentId, Checkpoint, Learner, Model, Occasion, Order, Save, Trajectory, lock};

/// An update that starts during a save must copy all the weights, so it first waits this share of the time between saves.
const DISK_PATIENCE: f64 = 0.02;

pub struct Worker {
    engine: Arc<Engine>,
    device: Device,
    shared: Arc<Shared>,
    /// Written by everything that touches the learner, by updates alone, and by saving.
    learner: Var,
    updates: Var,
    disk: Var,
    last_save: Instant,
    /// How long the next update may wait for the disk.
    disk_patience: Option<Duration>,
}

struct Shared {
    name: String,
    model: Arc<Model>,
    learner: Mutex<Learner>,
    /// The policy after the newest update, until acting takes it.
    published: Mutex<Option<Weights>>,
    unsaved: Mutex<VecDeque<Checkpoint>>,
    save: Option<Save>,
    saving_micros: AtomicU64,
}

impl Shared {
    fn warn_of(&self, setback: Option<String>) {
        if let Some(cause) = setback {
            tracing::warn!("Behaviour {:?}: {cause}. Going back to the last good weights.", self.name);
        }
    }

    /// Whether newer checkpoints will have pruned this one by the end of the run.
    fn will_prune(&self, checkpoint: &Checkpoint) -> bool {
        let settings = &self.model.settings;
        let later =
            settings.max_steps.saturating_sub(checkpoint.state.progress.step) / settings.checkpoint_every();
        checkpoint.occasion != Occasion::Scheduled
            || (1..=later).contains(&(settings.keep_checkpoints.max(0) as u64))
    }
}

impl Worker {
    pub fn new(
        engine: Arc<Engine>,
        device: Device,
        name: &str,
        model: Arc<Model>,
        learner: Learner,
        save: Option<Save>,
    ) -> Worker {
        let (published, unsaved, saving_micros) = Default::default();
        let shared = Arc::new(Shared {
            name: name.to_owned(),
            model,
            learner: Mutex::new(learner),
            published,
            unsaved,
            save,
            saving_micros,
        });
        let [learner, updates, disk] = [(); 3].map(|()| engine.variable());
        Worker {
            engine,
            device,
            shared,
            learner,
            updates,
            disk,
            last_save: Instant::now(),
            disk_patience: None,
        }
    }

    pub fn absorb(&self, trajectory: Trajectory, normalizer: Option<Weights>) -> Result<(), Cause> {
        self.push(self.task("appraising"), move |_, learner| {
            Ok(learner.absorb(trajectory, normalizer.as_ref())?)
        })
    }

    pub fn abandon(&self, agent: AgentId) -> Result<(), Cause> {
        self.push(self.task("appraising"), move |_, learner| {
            learner.abandon(agent);
            Ok(())
        })
    }

    pub fn update(&mut self, order: Order) -> Result<(), Cause> {
        if let Some(patience) = self.disk_patience.take() {
            self.wait_for(self.disk, patience)?;
        }
        self.push(self.task("learning").writes(self.updates), move |shared, learner| {
            shared.warn_of(learner.update_policy(order)?);
            *lock(&shared.published) = Some(learner.weights().only(&shared.model.policy_params));
            Ok(())
        })?;
        self.push(self.task("learning values"), move |shared, learner| {
            shared.warn_of(learner.update_the_rest(order)?);
            Ok(())
        })
    }

    /// Waits for the policy of the updates asked for so far. Returns false if `patience` ran out first.
    pub fn await_updates(&self, patience: Duration) -> Result<bool, Cause> {
        self.wait_for(self.updates, patience)
    }

    fn wait_for(&self, var: Var, patience: Duration) -> Result<bool, Cause> {
        match self.engine.wait_for(var, Some(patience)) {
            Err(Error::TimedOut { .. }) => Ok(false),
            outcome => outcome.map(|()| true).map_err(plain),
        }
    }

    /// Waits for everything but saving.
    pub fn await_learner(&self) -> Result<(), Cause> {
        self.engine.wait_for(self.learner, None).map_err(plain)
    }

    pub fn await_disk(&self) -> Result<(), Cause> {
        self.engine.wait_for(self.disk, None).map_err(plain)
    }

    /// Returns any failure so far, without waiting.
    pub fn check(&self) -> Result<(), Cause> {
        [self.learner, self.disk].into_iter().try_for_each(|var| self.engine.check(var)).map_err(plain)
    }

    pub fn take_policy(&self) -> Option<Weights> {
        lock(&self.shared.published).take()
    }

    pub fn saving_time(&self) -> Duration {
        Duration::from_micros(self.shared.saving_micros.load(Relaxed))
    }

    /// Completes `checkpoint` with the learner's part, once that has caught up, and saves it on a copy worker.
    pub fn save(&mut self, mut checkpoint: Checkpoint) -> Result<(), Cause> {
        let Some(save) = self.shared.save.clone() else { return Ok(()) };
        // Each unsaved checkpoint holds a copy of the weights, so one that must be kept waits for those before it.
        if !self.shared.will_prune(&checkpoint) && !lock(&self.shared.unsaved).is_empty() {
            self.await_disk()?;
        }
        self.disk_patience =
            Some(std::mem::replace(&mut self.last_save, Instant::now()).elapsed().mul_f64(DISK_PATIENCE));
        let taken = self.engine.variable();
        self.push(self.task("taking a snapshot").writes(taken), move |shared, learner| {
            checkpoint.state.weights = learner.weights().clone();
            let unwanted = matches!(&shared.model.settings.hyperparameters, Hyperparameters::Sac(own) if !own.save_replay_buffer);
            if !unwanted && checkpoint.occasion != Occasion::Best {
                checkpoint.state.buffer = learner.buffer().experiences().to_vec();
            }
            // When the disk falls behind, what would only be pruned later makes way for its successor.
            let mut unsaved = lock(&shared.unsaved);
            unsaved.retain(|older| older.occasion != checkpoint.occasion || !shared.will_prune(older));
            unsaved.push_back(checkpoint);
            Ok(())
        })?;
        let (shared, task) =
            (self.shared.clone(), Task::on(self.device).lane(Lane::Copy).name("saving").always());
        self.engine.push(task.reads(taken).writes(self.disk), move |_| {
            let (start, next) = (Instant::now(), lock(&shared.unsaved).pop_front());
            let outcome = next.map_or(Ok(()), &*save);
            shared.saving_micros.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
            outcome
        })?;
        Ok(self.engine.delete(taken, || {})?)
    }

    fn task(&self, name: &'static str) -> Task {
        Task::on(self.device).name(name).writes(self.learner)
    }

    fn push(
        &self,
        task: Task,
        work: impl FnOnce(&Shared, &mut Learner) -> Outcome + Send + 'static,
    ) -> Result<(), Cause> {
        let shared = self.shared.clone();
        Ok(self.engine.push(task, move |_| work(&shared, &mut lock(&shared.learner)))?)
    }
}

/// A failure's cause, without the name of the worker that met it.
fn plain(error: Error) -> Cause {
    match error {
        Error::Failed(failures) => failures[0].cause.to_string().into(),
        other => other.into(),
    }
}
