//! The loop that joins a game to its behaviours.

mod behavior;
mod curriculum;
mod faults;
mod finish;
mod observers;
mod opponents;
mod priority;
mod rank_sync;
mod reports;
mod saver;
mod self_play;
mod teams;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lanista_engine::{Config, Engine};

pub use self::behavior::Behavior;
use self::curriculum::Curriculum;
pub use self::curriculum::{Criteria, CurrentLesson, Lesson, Measure, Parameter};
pub use self::observers::{
    BehaviorBuilder, BehaviorSetup, CheckpointSink, Fresh, Observer, Sighting, Summary,
};
use self::self_play::LearnerAbsence;
use self::teams::{RosterEntry, TeamSlot};
use crate::cancel::Cancel;
use crate::env::{AgentId, Environment, Step};
use crate::error::Error;
use crate::learner::{Devices, Ranks, Resources};
use crate::rollout::Totals;
use crate::state::{CheckpointReason, RunProgress};
use crate::statistics::Aggregation;

/// What a run is given.
#[derive(Clone, Debug)]
pub struct RunOptions {
    /// The cores that learning and decoding share. All of the machine's by default.
    pub threads: usize,
    /// Where gradient steps are taken.
    pub devices: Devices,
    /// Keeps gradients in `f32` even where the processor computes them faster from `bfloat16`.
    pub exact_gradients: bool,
    /// Acts, and neither learns nor saves.
    pub inference: bool,
    /// What the game reads.
    pub parameters: Vec<Parameter>,
    /// From the newest checkpoint, when resuming.
    pub progress: RunProgress,
    /// The other processes that play for the same policies. Only the first's states and progress count.
    pub ranks: Option<Ranks>,
    /// Ends the run, even in the middle of an update.
    pub cancel: Cancel,
}

impl Default for RunOptions {
    fn default() -> RunOptions {
        RunOptions {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            devices: Devices::Cpu,
            exact_gradients: false,
            inference: false,
            parameters: Vec::new(),
            progress: RunProgress::default(),
            ranks: None,
            cancel: Cancel::default(),
        }
    }
}

/// Where the time of the thread that steps the game has gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    /// Waiting for the game.
    pub game: Duration,
    /// Collecting records and choosing actions.
    pub acting: Duration,
    /// Handing steps to the learners, and waiting for their updates.
    pub learning: Duration,
    /// Storing checkpoints, which happens beside the rest.
    pub saving: Duration,
    /// How many exchanges had any record.
    pub exchanges: u64,
}

/// A training run, which its caller advances. It has threads of its own, and shares nothing with other runs.
pub struct Run {
    resources: Resources,
    /// For the learners that the game does not wait for. It has no threads until there is one.
    background: Arc<Engine>,
    is_inference: bool,
    curriculum: Curriculum,
    progress: RunProgress,
    behaviors: Vec<Behavior>,
    /// The teams of all ranks, in the order they appeared.
    roster: Vec<RosterEntry>,
    /// One for each team of `step`. `None` if its behaviour was rebuilt, until it plays again.
    slots: Vec<Option<TeamSlot>>,
    step: Step,
    has_started: bool,
    /// Whether `step` holds decisions that wait for an update to end.
    is_unanswered: bool,
    learner_absence: LearnerAbsence,
    last_sync: Instant,
    /// The game's statistics since then.
    unshared_statistics: Vec<(String, f32, Aggregation)>,
    timings: Timings,
}

impl Run {
    /// A run that has not yet touched its game.
    pub fn new(options: RunOptions) -> Result<Run, Error> {
        let RunOptions { threads, devices, exact_gradients, inference, parameters, progress, ranks, cancel } =
            options;
        let engine = Arc::new(Engine::new(Config::default()));
        Ok(Run {
            resources: Resources {
                engine,
                is_background: false,
                threads,
                first_core: 0,
                devices,
                exact_gradients,
                ranks,
                cancel: cancel.child(),
            },
            background: Arc::new(priority::background_engine()),
            is_inference: inference,
            curriculum: Curriculum::new(parameters)?,
            progress,
            behaviors: Vec::new(),
            roster: Vec::new(),
            slots: Vec::new(),
            step: Step::default(),
            has_started: false,
            is_unanswered: false,
            learner_absence: LearnerAbsence::default(),
            last_sync: Instant::now(),
            unshared_statistics: Vec::new(),
            timings: Timings::default(),
        })
    }

    /// In the order they appeared.
    pub fn behaviors(&self) -> &[Behavior] {
        &self.behaviors
    }

    /// Where each environment parameter stands.
    pub fn lessons(&self) -> impl Iterator<Item = CurrentLesson<'_>> {
        self.curriculum.lessons(&self.progress)
    }

    /// Where the time has gone.
    pub fn timings(&self) -> Timings {
        let savers = self.behaviors.iter().filter_map(|behavior| behavior.saver.as_ref());
        Timings {
            saving: self.timings.saving + savers.map(|saver| saver.time_spent()).sum::<Duration>(),
            ..self.timings
        }
    }

    /// A behaviour's episodes that are under way, each as it stands so far, not counting opponents'.
    pub fn unfinished_episodes(&self, behavior: &str) -> Vec<(AgentId, Totals)> {
        let is_own = |slot: &&TeamSlot| {
            self.behaviors[slot.key.behavior].name() == behavior && !self.is_opponent(slot.key)
        };
        self.slots
            .iter()
            .flatten()
            .filter(is_own)
            .flat_map(|slot| slot.collector.unfinished_episodes())
            .collect()
    }

    /// Stops it as its [`RunOptions::cancel`] would.
    pub fn cancel(&self) {
        self.resources.cancel.cancel();
    }

    /// Whether it has been cancelled, or another rank has left.
    pub fn is_cancelled(&self) -> bool {
        self.resources.cancel.is_cancelled()
    }

    /// True once it is cancelled, or every behaviour seen has passed its `max_steps`. Inference has no `max_steps`.
    pub fn is_finished(&self) -> bool {
        let has_trained_all = !self.behaviors.is_empty() && !self.behaviors.iter().any(Behavior::is_learning);
        self.is_cancelled() || has_trained_all && !self.is_inference
    }

    /// Advances it until it is finished or fails, and then makes the last save.
    pub fn complete(
        &mut self,
        environment: &mut dyn Environment,
        builder: &mut dyn BehaviorBuilder,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !self.is_finished() {
            outcome = self.advance(environment, builder, observer);
        }
        outcome.and(self.finish())
    }

    /// Makes one exchange with the game, or waits a moment for the game or an update.
    ///
    /// Actions go out before the trajectories that just closed are learnt from, so the game steps meanwhile.
    pub fn advance(
        &mut self,
        environment: &mut dyn Environment,
        builder: &mut dyn BehaviorBuilder,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        if !self.has_started {
            self.start(environment)?;
        }
        let ranks = self.resources.ranks.clone();
        let mut clock = Stopwatch(Instant::now());
        if !self.is_unanswered {
            self.step.clear();
            let observed = environment.observe(&mut self.step);
            self.timings.game += clock.lap();
            observed.map_err(Error::Outside)?;
            // All ranks build a new behaviour together.
            if let Some(ranks) = ranks.as_ref().filter(|_| self.step.teams.len() > self.slots.len()) {
                self.sync(ranks, environment, builder, observer)?;
                if self.is_cancelled() {
                    return Ok(());
                }
            }
            self.collect(builder, observer)?;
            match ranks {
                Some(_) => self.unshared_statistics.append(&mut self.step.statistics),
                None => self.record_statistics(&self.step.statistics),
            }
            self.is_unanswered = true;
            self.timings.acting += clock.lap();
        }

        let is_ready = self.catch_up()?;
        self.timings.learning += clock.lap();
        if !is_ready {
            environment.idle();
            return Ok(());
        }
        self.decide()?;
        self.is_unanswered = false;
        environment.act(&self.step).map_err(Error::Outside)?;
        self.timings.acting += clock.lap();

        match ranks {
            None => {
                let reports = self.take_reports();
                self.learn(reports, environment, observer)?;
            }
            Some(ranks) if self.is_sync_due(&ranks) => self.sync(&ranks, environment, builder, observer)?,
            Some(_) => {}
        }
        self.timings.learning += clock.lap();
        Ok(())
    }

    /// Saves every behaviour, without waiting for the disk.
    pub fn save(&mut self, reason: CheckpointReason) -> Result<(), Error> {
        for behavior in &self.behaviors {
            behavior.save(reason, &mut self.progress).map_err(behavior.blame())?;
        }
        Ok(())
    }

    fn start(&mut self, environment: &mut dyn Environment) -> Result<(), Error> {
        self.has_started = true;
        if let Some(ranks) = &self.resources.ranks {
            self.progress = ranks.of_first("run progress", || self.progress.clone())?;
        }
        self.curriculum.start(&mut self.progress);
        environment.share_workers(self.resources.engine.clone(), self.resources.threads);
        self.configure(environment, true)
    }

    fn configure(&self, environment: &mut dyn Environment, reset: bool) -> Result<(), Error> {
        let values =
            self.lessons().map(|current| (current.parameter.to_owned(), current.lesson.value.clone()));
        environment.configure(&values.collect::<Vec<_>>(), reset).map_err(Error::Outside)
    }

    /// Returns whether every behaviour has the policy that the game waits for.
    fn catch_up(&mut self) -> Result<bool, Error> {
        for behavior in &mut self.behaviors {
            if !behavior.catch_up().map_err(behavior.blame())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn decide(&mut self) -> Result<(), Error> {
        self.timings.exchanges += u64::from(self.step.teams.iter().any(|team| !team.records.is_empty()));
        for position in 0..self.slots.len() {
            let opponent = self.slots[position].as_ref().and_then(|slot| self.opponent_number(slot.key));
            let team = &mut self.step.teams[position];
            if let Some(slot) = &mut self.slots[position]
                && team.decisions().next().is_some()
            {
                let behavior = &mut self.behaviors[slot.key.behavior];
                behavior.decide(team, &mut slot.collector, opponent).map_err(behavior.blame())?;
            }
        }
        Ok(())
    }
}

/// Waits for the learners' operations, which hold on to the engine, so that the engine ends on this thread.
impl Drop for Run {
    fn drop(&mut self) {
        self.cancel();
        // Any failure has been returned by `finish`, or nobody asked.
        _ = self.background.wait_all(None);
        _ = self.resources.engine.wait_all(None);
    }
}

struct Stopwatch(Instant);

impl Stopwatch {
    fn lap(&mut self) -> Duration {
        let start = std::mem::replace(&mut self.0, Instant::now());
        self.0 - start
    }
}
