//! Runs one behaviour's learner and its saving as operations of the engine, in the order they were asked for.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lanista_engine::{Cause, Device, Engine, Error, Lane, Outcome, Task, Var};
use lanista_graph::Weights;

use crate::settings::Hyperparameters;
use crate::{AgentId, Checkpoint, Learner, Model, Occasion, Order, Save, Trajectory, lock};

/// With every checkpoint to be kept, the game waits once this many are waiting for the disk.
const MAX_UNSAVED: usize = 4;

pub struct Worker {
    engine: Arc<Engine>,
    device: Device,
    shared: Arc<Shared>,
    /// Written by everything that touches the learner, by updates alone, and by saving.
    learner: Var,
    updates: Var,
    disk: Var,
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
        Worker { engine, device, shared, learner, updates, disk }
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

    pub fn update(&self, order: Order) -> Result<(), Cause> {
        self.push(self.task("learning").writes(self.updates), move |shared, learner| {
            if let Some(cause) = learner.update(order)? {
                tracing::warn!("Behaviour {:?}: {cause}. Going back to the last good weights.", shared.name);
            }
            *lock(&shared.published) = Some(learner.weights().only(&shared.model.policy_params));
            Ok(())
        })
    }

    /// Waits for the updates asked for so far. Returns false if `patience` ran out first.
    pub fn await_updates(&self, patience: Duration) -> Result<bool, Cause> {
        match self.engine.wait_for(self.updates, Some(patience)) {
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
    pub fn save(&self, mut checkpoint: Checkpoint) -> Result<(), Cause> {
        let Some(save) = self.shared.save.clone() else { return Ok(()) };
        let keep = usize::try_from(self.shared.model.settings.keep_checkpoints).ok().filter(|&keep| keep > 0);
        if keep.is_none() && lock(&self.shared.unsaved).len() >= MAX_UNSAVED {
            self.await_disk()?;
        }
        let taken = self.engine.variable();
        self.push(self.task("taking a snapshot").writes(taken), move |shared, learner| {
            checkpoint.state.weights = learner.weights().clone();
            let unwanted = matches!(&shared.model.settings.hyperparameters, Hyperparameters::Sac(own) if !own.save_replay_buffer);
            if !unwanted && checkpoint.occasion != Occasion::Best {
                checkpoint.state.buffer = learner.buffer().experiences().to_vec();
            }
            // When the disk falls behind, what would be pruned as soon as it was written is not written.
            let (mut unsaved, occasion) = (lock(&shared.unsaved), checkpoint.occasion);
            let kept = if occasion == Occasion::Scheduled { keep.unwrap_or(usize::MAX) } else { 1 };
            let alike = || (0..unsaved.len()).filter(|&at| unsaved[at].occasion == occasion);
            if let Some(oldest) = alike().next().filter(|_| alike().count() >= kept) {
                unsaved.remove(oldest);
            }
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
