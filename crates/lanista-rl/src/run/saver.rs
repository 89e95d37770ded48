//! The last stage of a checkpoint: it queues for the disk, on the engine's copy lane.
//!
//! A checkpoint flows one way. The game's thread starts it with the counters, the learner adds the weights when it
//! has caught up with those, and it ends here.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use lanista_engine::{Engine, Lane, Task, Var};
use lanista_graph::Weights;

use super::observers::CheckpointSink;
use crate::buffers::Experience;
use crate::error::Error;
use crate::learner::{Committed, Resources};
use crate::lock;
use crate::model::Model;
use crate::networks::Moments;
use crate::settings::Settings;
use crate::state::{Checkpoint, CheckpointReason, Progress, RunProgress, State};

/// After a scheduled checkpoint the disk rests for this many times as long, so that a short interval costs little.
const REST_PER_SAVE: u32 = 3;
/// So little training is at stake during a rest.
const LONGEST_REST: Duration = Duration::from_secs(1);

/// What the game's thread knows of a checkpoint.
pub struct SaveRequest {
    pub model: Arc<Model>,
    pub moments: Moments,
    pub progress: Progress,
    pub snapshots: Vec<Weights>,
    pub run: RunProgress,
    pub reason: CheckpointReason,
    pub reward: Option<f64>,
}

/// Whether the scheduled checkpoint of this step will have been pruned by the end of the run.
pub fn is_disposable(settings: &Settings, step: u64) -> bool {
    let later = settings.max_steps.saturating_sub(step) / settings.checkpoint_every();
    let kept = settings.keep_checkpoints.max(0) as u64;
    (1..=later).contains(&kept)
}

impl SaveRequest {
    /// Whether newer checkpoints will have pruned this one by the end of the run.
    pub fn will_be_pruned(&self) -> bool {
        self.reason != CheckpointReason::Scheduled || is_disposable(&self.model.settings, self.progress.step)
    }

    fn with(self, learnt: Committed, buffer: Vec<Arc<Experience>>) -> Checkpoint {
        let SaveRequest { model, moments, progress, snapshots, run, reason, reward } = self;
        let Committed { mut weights, optimizer_steps } = learnt;
        model.policy.normalizer.write(&moments, &mut weights);
        let progress = Progress { optimizer_steps, ..progress };
        Checkpoint {
            state: State { model, weights, moments, progress, snapshots, buffer },
            run,
            reason,
            reward,
        }
    }
}

#[derive(Clone)]
pub struct Saver {
    /// A learner's operation holds a saver, and must not be the one to drop the engine.
    engine: Weak<Engine>,
    task: Task,
    disk: Var,
    sink: CheckpointSink,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    newest_serial: u64,
    time_spent: Duration,
    rests_until: Option<Instant>,
}

struct Waiting {
    checkpoint: Checkpoint,
    will_be_pruned: bool,
}

impl Saver {
    pub fn new(sink: CheckpointSink, resources: &Resources) -> Saver {
        let disk = resources.engine.variable();
        Saver {
            engine: Arc::downgrade(&resources.engine),
            // One failed save must not hold back the next.
            task: Task::on(resources.core(0)).lane(Lane::Copy).name("saving").writes(disk).always(),
            disk,
            sink,
            queue: Arc::default(),
        }
    }

    pub fn submit(
        &self,
        request: SaveRequest,
        learnt: Committed,
        buffer: Vec<Arc<Experience>>,
    ) -> Result<(), Error> {
        let will_be_pruned = request.will_be_pruned();
        let checkpoint = request.with(learnt, buffer);
        {
            let mut queue = lock(&self.queue);
            // An urgent save has overtaken this one.
            if checkpoint.run.serial < queue.newest_serial && checkpoint.reason != CheckpointReason::Best {
                return Ok(());
            }
            queue.newest_serial = queue.newest_serial.max(checkpoint.run.serial);
            // When the disk falls behind, what would only be pruned later makes way for its successor.
            queue
                .waiting
                .retain(|older| !(older.will_be_pruned && supersedes(&checkpoint, &older.checkpoint)));
            queue.waiting.push_back(Waiting { checkpoint, will_be_pruned });
        }
        let queue = self.queue.clone();
        let sink = self.sink.clone();
        Ok(self.engine()?.push(self.task.clone(), move |_| {
            let start = Instant::now();
            let Some(next) = lock(&queue).waiting.pop_front() else { return Ok(()) };
            let reason = next.checkpoint.reason;
            let outcome = sink(next.checkpoint);
            let mut queue = lock(&queue);
            queue.time_spent += start.elapsed();
            if reason == CheckpointReason::Scheduled {
                queue.rests_until = Some(Instant::now() + LONGEST_REST.min(start.elapsed() * REST_PER_SAVE));
            }
            outcome
        })?)
    }

    pub fn has_backlog(&self) -> bool {
        !lock(&self.queue).waiting.is_empty()
    }

    pub fn is_resting(&self) -> bool {
        lock(&self.queue).rests_until.is_some_and(|end| Instant::now() < end)
    }

    pub fn time_spent(&self) -> Duration {
        lock(&self.queue).time_spent
    }

    /// Waits for the checkpoints submitted so far. Returns false if `patience` runs out first.
    pub fn wait(&self, patience: Option<Duration>) -> Result<bool, Error> {
        match self.engine()?.wait_for(self.disk, patience) {
            Ok(()) => Ok(true),
            Err(lanista_engine::Error::TimedOut { .. }) => Ok(false),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Returns any failure so far, without waiting.
    pub fn check(&self) -> Result<(), Error> {
        Ok(self.engine()?.check(self.disk)?)
    }

    fn engine(&self) -> Result<Arc<Engine>, Error> {
        Ok(self.engine.upgrade().ok_or(lanista_engine::Error::Stopped)?)
    }
}

fn supersedes(new: &Checkpoint, old: &Checkpoint) -> bool {
    let conditions =
        |checkpoint: &Checkpoint| checkpoint.state.progress.best.as_ref().map(|best| best.conditions.clone());
    new.reason == old.reason && (new.reason != CheckpointReason::Best || conditions(new) == conditions(old))
}
