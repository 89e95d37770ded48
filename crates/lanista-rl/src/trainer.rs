//! One behaviour, as the thread that steps the game sees it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lanista_engine::{Cause, Device, Engine};
use lanista_graph::{NoiseKey, Weights};

use crate::collector::{Collector, Report};
use crate::settings::{Settings, TrainerType};
use crate::worker::Worker;
use crate::{
    Acting, Aggregation, CUMULATIVE_REWARD, Checkpoint, Course, Error, GROUP_REWARD, League, Learner, Model,
    Occasion, Progress, Recruit, RunOptions, State, Statistics, Status, Team, Trajectory, lock,
};

/// How long to wait for an update before the caller gets to attend to other things.
const PATIENCE: Duration = Duration::from_millis(100);
/// An exchange with a non-finite record adds one to a level, from which a clean exchange takes a little.
/// A steady stream of them fills it and stops the run.
const FAULT_LIMIT: f64 = 50.0;
const FAULT_RELIEF: f64 = 0.05;
const MAX_FAULT_WARNINGS: u32 = 20;

pub struct Trainer {
    pub(crate) name: String,
    model: Arc<Model>,
    pub(crate) progress: Progress,
    /// Steps taken while not learning, which summaries show and checkpoints do not.
    idle_steps: u64,
    acting: Acting,
    policy: Weights,
    /// What the teams that are not learning play with, and the past policies it is drawn from.
    opponent: Weights,
    snapshots: Vec<Weights>,
    /// `None` in inference.
    worker: Option<Worker>,
    updating: bool,
    pub(crate) statistics: Arc<Mutex<Statistics>>,
    /// The sum and count of the returns since the last update.
    returns: (f64, u64),
    /// How many of the latest returns lessons look at.
    pub(crate) returns_kept: usize,
    fault_level: f64,
    fault_warnings: u32,
}

impl Trainer {
    pub(crate) fn new(
        name: &str,
        recruit: Recruit,
        learning: Option<(Arc<Engine>, Device, &RunOptions)>,
    ) -> Result<Trainer, Error> {
        let Recruit { mut state, recordings, save } = recruit;
        let (model, statistics) = (state.model.clone(), Arc::<Mutex<Statistics>>::default());
        model.normalizer.write(&state.progress.moments, &mut state.weights);
        let (mut progress, snapshots) = (state.progress.clone(), std::mem::take(&mut state.snapshots));
        if state.buffer.is_empty() {
            progress.cadence.forget_buffer();
        }
        let new_league =
            |initial_elo| progress.league.take().unwrap_or_else(|| League::new(initial_elo, progress.step));
        progress.league = model.settings.self_play.as_ref().map(|own| own.initial_elo).map(new_league);
        progress
            .league
            .iter_mut()
            .for_each(|league| league.snapshot_elos.resize(snapshots.len(), league.elo));

        let policy = state.weights.only(&model.policy_params);
        let opponent = progress
            .league
            .as_ref()
            .map(|league| league.opponent.and_then(|slot| snapshots.get(slot)).unwrap_or(&policy).clone());
        let worker = learning.map(|(engine, device, options)| {
            let learner = Learner::new(state, recordings, options, statistics.clone())?;
            Ok::<_, Error>(Worker::new(engine, device, name, model.clone(), learner, save))
        });
        let mut trainer = Trainer {
            name: name.to_owned(),
            acting: Acting::new(&model)?,
            worker: worker.transpose()?,
            opponent: opponent.unwrap_or_default(),
            model,
            progress,
            idle_steps: 0,
            policy,
            snapshots,
            updating: false,
            statistics,
            returns: (0.0, 0),
            returns_kept: 1,
            fault_level: 0.0,
            fault_warnings: 0,
        };
        trainer.keep_league(false);
        Ok(trainer)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn settings(&self) -> &Settings {
        &self.model.settings
    }

    pub fn spec(&self) -> &crate::BehaviorSpec {
        &self.model.spec
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The step that summaries show.
    pub fn step(&self) -> u64 {
        self.progress.step + self.idle_steps
    }

    pub fn is_learning(&self) -> bool {
        self.worker.is_some() && self.progress.step <= self.settings().max_steps
    }

    pub(crate) fn worker(&self) -> Option<&Worker> {
        self.worker.as_ref()
    }

    /// Warns of records that were not finite, and fails if they keep coming.
    pub(crate) fn note_faults(&mut self, faults: &[String]) -> Result<(), Cause> {
        let Some(fault) = faults.first() else {
            self.fault_level = (self.fault_level - FAULT_RELIEF).max(0.0);
            return Ok(());
        };
        (self.fault_level, self.fault_warnings) =
            (self.fault_level + 1.0, self.fault_warnings.saturating_add(1));
        if self.fault_level >= FAULT_LIMIT {
            return Err(format!("{fault}, and this keeps happening; look for a division by zero in CollectObservations or AddReward").into());
        }
        if self.fault_warnings <= MAX_FAULT_WARNINGS {
            tracing::warn!(
                "Behaviour {:?}: {fault}. That agent's unfinished trajectory is dropped.",
                self.name
            );
        }
        Ok(())
    }

    /// Takes up the newest policy. Returns false if the game must wait longer for an update.
    pub(crate) fn catch_up(&mut self) -> Result<bool, Cause> {
        let Some(worker) = &self.worker else { return Ok(true) };
        worker.check()?;
        let settings = &self.model.settings;
        // A threaded game goes on until the next update is due, so its policy is never more than one behind.
        let must_wait = !settings.threaded || self.progress.cadence.clone().order(settings, 0).is_some();
        if self.updating && worker.await_updates(if must_wait { PATIENCE } else { Duration::ZERO })? {
            self.updating = false;
            self.policy = worker.take_policy().unwrap_or_else(|| self.policy.clone());
            if settings.threaded {
                self.refresh_normalizer();
            }
        }
        Ok(!(self.updating && must_wait))
    }

    /// Fills in the team's actions.
    pub(crate) fn decide(
        &mut self,
        team: &mut Team,
        collector: &mut Collector,
        as_opponent: bool,
    ) -> Result<(), Cause> {
        self.progress.inferences += 1;
        let key = NoiseKey::new(self.progress.seed).named("acting").with(self.progress.inferences);
        let key = team.records.first().map_or(key, |record| key.with(record.agent.player.into()));
        let decided = self.acting.decide(
            team,
            collector.memories(team),
            if as_opponent { &self.opponent } else { &self.policy },
            key,
        )?;
        collector.record(team, &decided);
        team.actions.extend_from_slice(decided.for_game);
        lock(&self.statistics).add_all("Policy/Entropy", decided.entropies);
        Ok(())
    }

    /// The multiple of `interval` that the trajectory would reach, if any.
    pub(crate) fn milestone(&self, trajectory: &Trajectory, interval: u64) -> Option<u64> {
        let reached = (self.step() + trajectory.steps() as u64) / interval * interval;
        (self.step() > 0 && reached > self.step()).then_some(reached)
    }

    /// Counts a learning team's report and hands it to the learner.
    pub(crate) fn digest(&mut self, report: Report) -> Result<(), Cause> {
        let trajectory = match report {
            Report::Closed(trajectory) => *trajectory,
            Report::Abandoned(agent) => {
                return self.worker.iter().try_for_each(|worker| worker.abandon(agent));
            }
        };
        if trajectory.ending != Status::Deciding {
            self.count_episode(&trajectory);
        }
        if !self.is_learning() {
            self.idle_steps += trajectory.steps() as u64;
            return Ok(());
        }
        self.progress.step += trajectory.steps() as u64;
        self.progress.cadence.gather(&self.model.settings, &trajectory);
        let normalizer = self.model.normalizes().then(|| {
            self.progress.moments.add(&trajectory);
            let mut normalizer = self.policy.only(&self.model.normalizer.params());
            self.model.normalizer.write(&self.progress.moments, &mut normalizer);
            normalizer
        });
        if let (Some(normalizer), None) = (&normalizer, &self.progress.league) {
            self.policy.copy_from(normalizer, &self.model.normalizer.params());
        }
        self.worker
            .iter()
            .zip([(trajectory, normalizer)])
            .try_for_each(|(worker, (trajectory, normalizer))| worker.absorb(trajectory, normalizer))
    }

    /// Starts an update if one is due and none is under way.
    pub(crate) fn learn_if_due(&mut self) -> Result<(), Cause> {
        let (true, false, Some(worker)) = (self.is_learning(), self.updating, &mut self.worker) else {
            return Ok(());
        };
        let Some(order) = self.progress.cadence.order(&self.model.settings, self.progress.step) else {
            return Ok(());
        };
        (self.updating, self.returns) = (true, (0.0, 0));
        worker.update(order)
    }

    /// Takes a snapshot and changes the opponent when those are due. Returns whether another team should learn.
    pub(crate) fn keep_league(&mut self, team_changed: bool) -> bool {
        let (Some(league), Some(own)) = (&mut self.progress.league, &self.model.settings.self_play) else {
            return false;
        };
        match league.save_if_due(own, self.progress.step) {
            Some(slot) if slot < self.snapshots.len() => self.snapshots[slot] = self.policy.clone(),
            Some(_) => self.snapshots.push(self.policy.clone()),
            None => {}
        }
        if league.swap_if_due(own, team_changed, NoiseKey::new(self.progress.seed)) {
            self.opponent = league.opponent.map_or(&self.policy, |slot| &self.snapshots[slot]).clone();
        }
        // A behaviour that has finished must still hand over to those that have not.
        league.change_team_if_due(own, self.progress.step + self.idle_steps)
    }

    pub(crate) fn save(&mut self, occasion: Occasion, course: &mut Course) -> Result<(), Cause> {
        let Some(worker) = &mut self.worker else { return Ok(()) };
        course.serial += 1;
        let (model, progress, snapshots) =
            (self.model.clone(), self.progress.clone(), self.snapshots.clone());
        let state = State { model, progress, snapshots, weights: Weights::default(), buffer: Vec::new() };
        let reward = (self.returns.1 > 0).then(|| self.returns.0 / self.returns.1 as f64);
        worker.save(Checkpoint { state, course: course.clone(), occasion, reward })
    }

    /// In self-play the acting normaliser changes only with the weights, like those of the opponents.
    fn refresh_normalizer(&mut self) {
        if self.progress.league.is_none() {
            self.model.normalizer.write(&self.progress.moments, &mut self.policy);
        }
    }

    fn count_episode(&mut self, Trajectory { totals, .. }: &Trajectory) {
        let mut statistics = lock(&self.statistics);
        statistics.add_as(CUMULATIVE_REWARD, totals.reward, Aggregation::Histogram);
        statistics.add("Environment/Episode Length", totals.steps.saturating_sub(1) as f64);
        if self.model.settings.trainer_type == TrainerType::Poca && !totals.outlived {
            statistics.add_as(GROUP_REWARD, totals.group_reward, Aggregation::Histogram);
        }
        self.returns = (self.returns.0 + totals.reward, self.returns.1 + 1);
        let recent = &mut self.progress.recent_returns;
        recent.push_back(totals.reward as f32);
        recent.drain(..recent.len().saturating_sub(self.returns_kept));
    }
}
