//! One behaviour, as the thread that steps the game sees it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use lanista_engine::Engine;
use lanista_graph::{NoiseKey, Weights};

use super::faults::FaultMeter;
use super::observers::BehaviorSetup;
use super::opponents::Opponents;
use super::saver::{SaveRequest, Saver, is_disposable};
use crate::algorithms::{UpdateRequest, UpdateSchedule};
use crate::buffers::Sequences;
use crate::cancel::Cancel;
use crate::env::{AgentId, BehaviorSpec, Status, Team};
use crate::error::Error;
use crate::learner::{BackgroundLearner, Learner, Resources};
use crate::model::Model;
use crate::networks::RunningNormalizer;
use crate::rollout::{Collector, Inference, Report, Totals, Trajectory};
use crate::settings::Settings;
use crate::state::{CheckpointReason, EpisodeLog, League, Progress, RunProgress, Score};
use crate::statistics::{Aggregation, CUMULATIVE_REWARD, ELO, GROUP_REWARD, SharedStatistics, Statistics};

/// How long any wait lasts before the run looks whether it has been cancelled.
const PATIENCE: Duration = Duration::from_millis(50);
/// If a learner beside the game finishes no update in this many exchanges, it has no free core, and the game gives way.
const LONGEST_LAG: u64 = 1024;
/// In one of every so many stretches of this many exchanges, the agents play as the exported model would. Its own
/// faults, such as getting stuck where a random policy would not, are then learnt from too.
const REHEARSAL: u64 = 256;
const REHEARSAL_EVERY: u64 = 4;

/// The agents that share a Behavior Name, and so a policy.
pub struct Behavior {
    name: String,
    pub(super) model: Arc<Model>,
    pub(super) progress: Progress,
    /// The step that this run found it at.
    pub(super) first_step: u64,
    /// Steps taken while not learning, which summaries show and checkpoints do not.
    idle_steps: u64,
    inference: Inference,
    /// Present if the exported model plays otherwise than the policy that explores.
    as_exported: Option<Inference>,
    policy: Weights,
    normalizer: RunningNormalizer,
    /// Whether any network reads the normaliser.
    normalizes: bool,
    opponents: Opponents,
    schedule: Box<dyn UpdateSchedule>,
    /// `None` in inference.
    pub(super) learner: Option<BackgroundLearner>,
    pub(super) saver: Option<Saver>,
    /// The count of inferences at which each unfinished update was asked for, oldest first.
    pending_updates: VecDeque<u64>,
    is_beside_game: bool,
    cancel: Cancel,
    pub(super) statistics: SharedStatistics,
    pub(super) faults: FaultMeter,
    pub(super) episodes: EpisodeLog,
    returns_since_update: Returns,
    /// How many of the latest returns lessons look at.
    pub(super) returns_kept: usize,
    has_warned_of_groups: bool,
}

#[derive(Default)]
struct Returns {
    total: f64,
    episodes: u64,
}

impl Behavior {
    /// Its Behavior Name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it is trained.
    pub fn settings(&self) -> &Settings {
        &self.model.settings
    }

    /// What its agents see and do.
    pub fn spec(&self) -> &BehaviorSpec {
        self.model.spec()
    }

    /// Its counters and scores.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The step that summaries show.
    pub fn step(&self) -> u64 {
        self.progress.step + self.idle_steps
    }

    /// False in inference, and past `max_steps`.
    pub fn is_learning(&self) -> bool {
        self.learner.is_some() && self.progress.step <= self.settings().max_steps
    }

    /// Its self-play, if the settings have any.
    pub fn league(&self) -> Option<&League> {
        self.progress.league.as_ref().filter(|_| self.settings().self_play.is_some())
    }

    pub(super) fn new(
        name: &str,
        setup: BehaviorSetup,
        resources: &Resources,
        background: &Arc<Engine>,
        learns: bool,
    ) -> Result<Behavior, Error> {
        let BehaviorSetup { mut state, recordings, sink } = setup;
        let model = state.model.clone();
        let settings = &model.settings;
        let normalizer =
            RunningNormalizer::new(&model.policy.normalizer, state.moments.clone(), &state.weights);
        state.weights.copy_from(normalizer.scales(), &model.policy.normalizer.params());
        let mut progress = state.progress.clone();
        if let Some(self_play) = &settings.self_play {
            progress.league.get_or_insert(League::new(self_play.initial_elo, progress.step));
        }
        let buffer =
            Sequences::new(settings.network_settings.sequence_length(), state.buffer.iter().cloned());
        let pacing = settings.algorithm.pacing();
        // Ranks take each gradient step together.
        let is_beside_game = pacing.beside_game && resources.ranks.is_none();
        let mut behavior = Behavior {
            name: name.to_owned(),
            first_step: progress.step,
            idle_steps: 0,
            inference: Inference::for_rollout(&model.policy, settings.algorithm.rollout_needs())?,
            as_exported: model.policy.average.is_some().then(|| Inference::new(&model.policy)).transpose()?,
            policy: state.weights.only(&model.policy.params),
            normalizer,
            normalizes: model.normalizes(),
            opponents: Opponents::new(std::mem::take(&mut state.snapshots)),
            schedule: settings.algorithm.schedule(&progress.schedule, &buffer),
            learner: None,
            saver: sink.filter(|_| learns).map(|sink| Saver::new(sink, resources)),
            pending_updates: VecDeque::new(),
            is_beside_game,
            cancel: resources.cancel.clone(),
            statistics: SharedStatistics::default(),
            faults: FaultMeter::default(),
            episodes: EpisodeLog::default(),
            returns_since_update: Returns::default(),
            returns_kept: 1,
            has_warned_of_groups: false,
            progress,
            model,
        };
        if learns {
            let resources = &Resources {
                engine: if is_beside_game { background.clone() } else { resources.engine.clone() },
                is_background: is_beside_game,
                // Such a learner keeps two cores busy.
                first_core: resources.first_core * if is_beside_game { 2 } else { 1 },
                threads: resources.threads.min(pacing.max_cores.unwrap_or(usize::MAX)),
                ..resources.clone()
            };
            let learner = Learner::new(state, &recordings, resources, &behavior.statistics)?;
            behavior.learner = Some(BackgroundLearner::new(name, learner, resources));
        }
        behavior.seat_opponents(1);
        behavior.keep_league(false);
        Ok(behavior)
    }

    /// Names this behaviour in an error.
    pub(super) fn blame(&self) -> impl FnOnce(Error) -> Error {
        |cause| cause.in_behavior(&self.name)
    }

    pub(super) fn collector(&self) -> Collector {
        let settings = self.settings();
        let needs = settings.algorithm.rollout_needs();
        Collector::new(settings.time_horizon, settings.network_settings.sequence_length(), needs)
    }

    /// Takes up the newest policy. Returns false if the game must wait longer for an update.
    pub(super) fn catch_up(&mut self) -> Result<bool, Error> {
        let Some(learner) = &self.learner else { return Ok(true) };
        learner.check()?;
        self.saver.as_ref().map_or(Ok(()), Saver::check)?;
        while let (Some(learner), Some(&asked_at)) = (&self.learner, self.pending_updates.front()) {
            let must_wait = if self.is_beside_game {
                self.progress.inferences - asked_at > LONGEST_LAG
            } else {
                // A threaded game goes on until the next update is due, so its policy is never more than one behind.
                !self.settings().threaded || self.schedule.is_due()
            };
            let Some(new) = learner.next_policy(if must_wait { PATIENCE } else { Duration::ZERO }) else {
                return Ok(!must_wait);
            };
            self.pending_updates.pop_front();
            self.policy = new.weights;
            self.progress.optimizer_steps = new.optimizer_steps;
            self.refresh_scales();
        }
        Ok(true)
    }

    /// Fills in the team's actions, from the latest policy or from that of an `opponent`.
    pub(super) fn decide(
        &mut self,
        team: &mut Team,
        collector: &mut Collector,
        opponent: Option<usize>,
    ) -> Result<(), Error> {
        self.progress.inferences += 1;
        let key = NoiseKey::new(self.progress.seed).named("acting").with(self.progress.inferences);
        let key = team.records.first().map_or(key, |record| key.with(record.agent.player.into()));
        // Exchanges are counted from zero in every run, so the step that it began at keeps their noise apart.
        let lasting_key = NoiseKey::new(self.progress.seed).named("held").with(self.first_step);
        let weights = opponent.map_or(&self.policy, |opponent| self.opponents.policy(opponent));
        let is_rehearsal = self.progress.inferences / REHEARSAL % REHEARSAL_EVERY == REHEARSAL_EVERY - 1;
        let plays_as_exported = is_rehearsal || !self.is_learning();
        let inference =
            self.as_exported.as_mut().filter(|_| plays_as_exported).unwrap_or(&mut self.inference);
        let decisions = inference.decide_in_episodes(
            team,
            collector.memories(team),
            |agent| collector.totals(agent),
            weights,
            [key, lasting_key],
        )?;
        collector.record(team, &decisions);
        team.actions.extend_from_slice(decisions.for_game);
        self.statistics.lock().add_all("Policy/Entropy", decisions.entropies);
        Ok(())
    }

    /// The multiple of `interval` that the trajectory would reach, if any.
    pub(super) fn milestone(&self, trajectory: &Trajectory, interval: u64) -> Option<u64> {
        let reached = (self.step() + trajectory.steps() as u64) / interval * interval;
        (self.step() > 0 && reached > self.step()).then_some(reached)
    }

    /// Counts a learning team's report, and hands it to the learner.
    pub(super) fn take_report(&mut self, report: Report) -> Result<(), Error> {
        match report {
            Report::Began(agent) => self.episodes.began(agent),
            Report::Closed(trajectory) => self.take_trajectory(*trajectory)?,
            Report::Abandoned(agent) => {
                self.episodes.cut_off(agent);
                self.abandon(agent)?;
            }
        }
        Ok(())
    }

    pub(super) fn abandon(&self, agent: AgentId) -> Result<(), Error> {
        self.learner.as_ref().map_or(Ok(()), |learner| learner.abandon(agent))
    }

    /// Asks for an update if one is due, and the learner has room for it.
    pub(super) fn learn_if_due(&mut self) -> Result<(), Error> {
        // Beside the game the next update waits ready, so that the learner is not idle until the next exchange.
        let has_room = self.pending_updates.len() <= usize::from(self.is_beside_game);
        let is_due = self.is_learning() && has_room && self.schedule.is_due();
        let Some(learner) = self.learner.as_mut().filter(|_| is_due) else { return Ok(()) };
        self.pending_updates.push_back(self.progress.inferences);
        // Beside the game few episodes end between two updates, so there the returns are those since the last summary.
        if !self.is_beside_game {
            self.returns_since_update = Returns::default();
        }
        self.progress.updates += 1;
        learner.update(UpdateRequest {
            step: self.progress.step,
            key: NoiseKey::new(self.progress.seed).named("learning").with(self.progress.updates),
            owed: self.schedule.start_update(),
        })
    }

    /// The statistics since the last call. If the game waits for updates, they include all that it has done.
    pub(super) fn take_statistics(&mut self) -> Result<Statistics, Error> {
        if let Some(learner) =
            self.learner.as_ref().filter(|_| !self.settings().threaded && !self.is_beside_game)
        {
            while !learner.wait(Some(PATIENCE))? && !self.cancel.is_cancelled() {}
        }
        if self.is_beside_game {
            self.returns_since_update = Returns::default();
        }
        Ok(std::mem::take(&mut *self.statistics.lock()))
    }

    /// Scores the episodes that have ended under these `lessons`. Returns whether it has never done better.
    pub(super) fn score(&mut self, statistics: &Statistics, lessons: &str) -> bool {
        let sensors: Vec<String> = self.spec().sensors.iter().map(|sensor| sensor.kind.to_string()).collect();
        let game = format!("sensors of {}; {}{lessons}", sensors.join(", "), self.spec().actions);
        let elo = self.league().map(|league| league.elo);
        let measure = if elo.is_some() { "return in self-play" } else { "return" };
        let conditions = format!("{measure}; {game}");
        self.progress.smoothed_return.take_if(|earlier| earlier.conditions != conditions);
        let latest = self.episodes.take_mean().map(|value| Score { conditions, value });
        if !self.is_learning() {
            return false;
        }
        let smoothed = latest.map(|latest| self.progress.smooth_return(latest));
        let score = match elo {
            Some(value) => statistics.get(ELO).map(|_| Score { conditions: format!("ELO; {game}"), value }),
            None => smoothed,
        };
        score.is_some_and(|score| self.progress.offer_best(score))
    }

    /// Tells the learner what the game's parameters now are.
    pub(super) fn set_lessons(&self, lessons: &str) -> Result<(), Error> {
        self.learner.as_ref().map_or(Ok(()), |learner| learner.set_lessons(lessons.to_owned()))
    }

    /// Forgets the returns so far, since a lesson has changed.
    pub(super) fn forget_returns(&mut self) {
        self.progress.recent_returns.clear();
        self.progress.smoothed_return = None;
        self.episodes.discard();
    }

    /// Makes room for this many opposing teams, in self-play.
    pub(super) fn seat_opponents(&mut self, teams: usize) {
        if let (Some(league), Some(_)) = (&mut self.progress.league, &self.model.settings.self_play) {
            self.opponents.seat(teams, league, &self.policy);
        }
    }

    /// Takes a snapshot and changes the opponents when those are due. Returns whether another team should learn.
    pub(super) fn keep_league(&mut self, team_changed: bool) -> bool {
        let step_shown = self.step();
        let (Some(league), Some(settings)) = (&mut self.progress.league, &self.model.settings.self_play)
        else {
            return false;
        };
        self.opponents.save_if_due(league, settings, self.progress.step, &self.policy);
        self.opponents.swap_if_due(
            league,
            settings,
            team_changed,
            NoiseKey::new(self.progress.seed),
            &self.policy,
        );
        // A behaviour that has finished must still hand over to those that have not.
        league.change_team_if_due(settings, step_shown)
    }

    /// Saves because `checkpoint_interval` has come round, unless the last such save has only just ended.
    pub(super) fn save_on_schedule(&self, run: &mut RunProgress) -> Result<(), Error> {
        let is_resting = self.saver.as_ref().is_some_and(Saver::is_resting);
        if is_resting && is_disposable(self.settings(), self.progress.step) {
            return Ok(());
        }
        self.save(CheckpointReason::Scheduled, run)
    }

    /// Saves what the learner has made of everything so far, without waiting for it.
    pub(super) fn save(&self, reason: CheckpointReason, run: &mut RunProgress) -> Result<(), Error> {
        let (Some(learner), Some(saver)) = (&self.learner, &self.saver) else { return Ok(()) };
        let request = self.save_request(reason, run);
        // Each waiting checkpoint holds a copy of the weights, so one that must be kept waits for those before it.
        if !request.will_be_pruned() && saver.has_backlog() {
            while !saver.wait(Some(PATIENCE))? && !self.cancel.is_cancelled() {}
        }
        let with_buffer = reason != CheckpointReason::Best
            && self.settings().algorithm.saves_replay_buffer() != Some(false);
        let saver = saver.clone();
        learner.snapshot(with_buffer, move |learnt, buffer| saver.submit(request, learnt, buffer))
    }

    /// Saves the last commit, without the buffer, whatever the learner is doing.
    pub(super) fn save_at_once(&self, run: &mut RunProgress) -> Result<(), Error> {
        let (Some(learner), Some(saver)) = (&self.learner, &self.saver) else { return Ok(()) };
        saver.submit(
            self.save_request(CheckpointReason::Final, run),
            learner.committed.snapshot(),
            Vec::new(),
        )
    }

    fn save_request(&self, reason: CheckpointReason, run: &mut RunProgress) -> SaveRequest {
        run.serial += 1;
        let returns = &self.returns_since_update;
        SaveRequest {
            model: self.model.clone(),
            moments: self.normalizer.moments().clone(),
            progress: Progress { schedule: self.schedule.counters(), ..self.progress.clone() },
            snapshots: self.opponents.snapshots.clone(),
            run: run.clone(),
            reason,
            reward: (returns.episodes > 0).then(|| returns.total / returns.episodes as f64),
        }
    }

    fn take_trajectory(&mut self, trajectory: Trajectory) -> Result<(), Error> {
        self.warn_of_group_rewards(trajectory.totals);
        if trajectory.ending != Status::Deciding {
            self.count_episode(trajectory.agent, trajectory.totals);
        }
        if !self.is_learning() {
            self.idle_steps += trajectory.steps() as u64;
            return Ok(());
        }
        self.progress.step += trajectory.steps() as u64;
        self.schedule.record(&trajectory);
        let mut scales = None;
        if self.normalizes {
            self.normalizer.add(&trajectory.observations, trajectory.steps());
            self.refresh_scales();
            scales = Some(self.normalizer.scales().clone());
        }
        self.learner.as_ref().map_or(Ok(()), |learner| learner.add(trajectory, scales))
    }

    /// In self-play the acting policy's scales change only with its weights, like those of its opponents.
    fn refresh_scales(&mut self) {
        if self.league().is_none() {
            for (param, tensor) in self.normalizer.scales().iter() {
                self.policy.set(param, tensor.clone());
            }
        }
    }

    fn count_episode(&mut self, agent: AgentId, totals: Totals) {
        let mut statistics = self.statistics.lock();
        statistics.add_as(CUMULATIVE_REWARD, totals.reward, Aggregation::Histogram);
        statistics.add("Environment/Episode Length", totals.steps.saturating_sub(1) as f64);
        if self.settings().algorithm.rollout_needs().mates && !totals.outlived {
            statistics.add_as(GROUP_REWARD, totals.group_reward, Aggregation::Histogram);
        }
        self.episodes.ended(agent, &totals);
        self.returns_since_update.total += totals.reward;
        self.returns_since_update.episodes += 1;
        let recent = &mut self.progress.recent_returns;
        // Finite rewards can add up to more than an `f32` holds.
        recent.push_back((totals.reward as f32).clamp(f32::MIN, f32::MAX));
        recent.drain(..recent.len().saturating_sub(self.returns_kept));
    }

    fn warn_of_group_rewards(&mut self, totals: Totals) {
        if totals.group_reward != 0.0 && !self.has_warned_of_groups && self.is_learning() {
            self.has_warned_of_groups = true;
            let algorithm = &self.settings().algorithm;
            if !algorithm.rollout_needs().mates {
                tracing::warn!(
                    "Behaviour {:?} gets group rewards, but {} cannot tell which member of a group earned them; set \
                     trainer_type: poca.",
                    self.name,
                    algorithm.name()
                );
            }
        }
    }
}
