//! Owns a behaviour's weights and buffer, and improves the weights.

use std::sync::{Arc, Mutex};

use lanista_graph::{NoiseKey, Param, Tensor, Weights};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::algorithms::{Algorithm, cloning};
use crate::appraiser::Appraiser;
use crate::crew::Crew;
use crate::devices::{self, Cost};
use crate::model::OPTIMIZERS;
use crate::seat::{Losses, Minibatches};
use crate::settings::{self, Hyperparameters, OnPolicy};
use crate::{
    AgentId, Computation, Error, Experience, Knobs, Model, Order, RunOptions, Span, State, Statistics, Store,
    Trajectory, footprint, lock,
};

const LEARNING_RATE: &str = "Policy/Learning Rate";
const FINAL_LEARNING_RATE: f64 = 1e-10;
/// A full replay buffer is cut to this share of its size.
const REPLAY_KEPT: f64 = 0.8;
/// Keeping good weights to go back to costs a copy, so it is done at most once in this many gradient steps.
const STEPS_BETWEEN_FALLBACKS: usize = 200;
/// Learning stops when it goes non-finite this many times without getting that far again.
const MAX_SETBACKS: u32 = 3;
/// An update of this many sequences dwarfs the cost of allocating its buffers, so it does not keep them.
const LONG_UPDATE: usize = 50_000;
/// SAC draws at most this many minibatches at a time, however many are owed.
const DRAWS_AT_ONCE: usize = 256;

/// Recorded play, with actions in the game's units.
#[derive(Clone, Debug, Default)]
pub struct Recordings {
    pub cloning: Vec<Arc<Experience>>,
    pub gail: Vec<Arc<Experience>>,
}

pub struct Learner {
    model: Arc<Model>,
    weights: Weights,
    buffer: Store,
    appraiser: Appraiser,
    /// For PPO and MA-POCA this also trains the reward signals, which learn from the same minibatches...
    crew: Crew,
    /// ...unless they and the critic are left to this one, so that the game can go on as soon as the policy is ready.
    late_crew: Option<Crew>,
    unfinished: Option<Passes>,
    replay_signals: Option<Crew>,
    cloning: Option<(Crew, Store)>,
    key: NoiseKey,
    statistics: Arc<Mutex<Statistics>>,
    fallback: Fallback,
}

/// An update of PPO or MA-POCA, drawn up.
struct Passes {
    buffer: Store,
    spans: Vec<Span>,
    size: usize,
    knobs: Knobs,
    key: NoiseKey,
}

impl Passes {
    fn take(&self, crew: &mut Crew, weights: &mut Weights) -> Result<Losses, Error> {
        let Passes { ref buffer, ref spans, size, knobs, key } = *self;
        let losses =
            crew.run(weights, Minibatches { experiences: buffer.experiences(), spans, size, knobs, key });
        if spans.len() >= LONG_UPDATE {
            crew.rest();
        }
        losses
    }
}

/// Weights known to be finite.
struct Fallback {
    params: Vec<Param>,
    weights: Weights,
    steps_since: usize,
    setbacks: u32,
    /// Whether an update began and did not end well.
    needed: bool,
}

impl Learner {
    pub fn new(
        state: State,
        recordings: Recordings,
        options: &RunOptions,
        statistics: Arc<Mutex<Statistics>>,
    ) -> Result<Learner, Error> {
        let State { model, mut weights, buffer, progress, .. } = state;
        let (settings, length) = (&model.settings, model.settings.sequence_length());
        let (cloned, imitated) =
            (Store::new(length, recordings.cloning), Arc::new(Store::new(1, recordings.gail)));
        let lacking = [
            (settings.behavioral_cloning.is_some(), &cloned),
            (settings.reward_signals.gail.is_some(), &*imitated),
        ];
        if lacking.iter().any(|(wanted, store)| *wanted && store.sequence_count() == 0) {
            return Err(Error::Unsuitable("its demonstrations hold no step to learn from".into()));
        }
        let rows = settings.sizes_and_rate().0;
        let crew = |objectives: Vec<_>| Crew::new(objectives.into(), rows, options);
        let mut objectives = model.algorithm.objectives(&model)?;
        let mut signals = model
            .signals
            .iter()
            .filter_map(|signal| signal.objective(&model, &imitated, &mut weights))
            .collect::<Result<Vec<_>, _>>()?;
        if let Hyperparameters::OnPolicy(_) = settings.hyperparameters {
            objectives.append(&mut signals);
        }
        let costs: Vec<Cost> = objectives.iter().map(|objective| Cost::of(objective, rows)).collect();
        // Ranks must make their calls to each other in one order, and a threaded game does not wait anyway.
        // Otherwise the game fills a second buffer while the rest is learnt from the first.
        let policy_first = options.ranks.is_none()
            && !settings.threaded
            && devices::gains_from_going_first(&costs, options.devices.count())
            && footprint::can_spare_a_buffer(&model.spec, settings);
        let late = policy_first.then(|| objectives.split_off(1));
        let cloning = model.cloning_adam.as_ref().map(|adam| cloning::objective(&model, adam)).transpose()?;
        let optimizers = weights.under(OPTIMIZERS);
        let params: Vec<Param> =
            weights.params().iter().filter(|param| !optimizers.contains(param)).cloned().collect();
        Ok(Learner {
            crew: crew(objectives)?,
            late_crew: late.map(crew).transpose()?,
            unfinished: None,
            replay_signals: (!signals.is_empty()).then(|| crew(signals)).transpose()?,
            cloning: cloning.map(|objective| crew(vec![objective])).transpose()?.zip(Some(cloned)),
            fallback: Fallback {
                weights: weights.only(&params),
                params,
                steps_since: 0,
                setbacks: 0,
                needed: false,
            },
            appraiser: Appraiser::new(model.clone())?,
            buffer: Store::new(length, buffer),
            key: NoiseKey::new(progress.seed).named("learning"),
            model,
            weights,
            statistics,
        })
    }

    /// The weights after the last update that ended well.
    pub fn weights(&mut self) -> &Weights {
        if std::mem::take(&mut self.fallback.needed) {
            // The normaliser only ever sees finite observations, and acting goes on from its newest state.
            let normalizer = self.weights.only(&self.model.normalizer.params());
            self.weights.copy_from(&self.fallback.weights, &self.fallback.params);
            self.weights.copy_from(&normalizer, &self.model.normalizer.params());
            self.weights
                .under(OPTIMIZERS)
                .iter()
                .for_each(|param| self.weights.set(param, Tensor::zeros(param.shape())));
            self.forget_replicas();
        }
        &self.weights
    }

    pub fn buffer(&self) -> &Store {
        &self.buffer
    }

    /// Every kind of gradient step that this learner takes.
    pub fn objectives(&self) -> impl Iterator<Item = &Computation> {
        let crews = [
            Some(&self.crew),
            self.late_crew.as_ref(),
            self.replay_signals.as_ref(),
            self.cloning.as_ref().map(|(crew, _)| crew),
        ];
        crews.into_iter().flatten().flat_map(|crew| crew.objectives.iter())
    }

    /// Adds a trajectory to the buffer. `normalizer` holds that part's parameters, with the trajectory counted.
    pub fn absorb(&mut self, trajectory: Trajectory, normalizer: Option<&Weights>) -> Result<(), Error> {
        normalizer
            .into_iter()
            .flat_map(Weights::iter)
            .for_each(|(param, tensor)| self.weights.set(param, tensor.clone()));
        if let Algorithm::Poca(poca) = &self.model.algorithm {
            poca.notice_group_size(&trajectory, &mut self.weights);
        }
        self.buffer.push(self.appraiser.appraise(trajectory, &self.weights, &self.statistics)?);
        Ok(())
    }

    pub fn abandon(&mut self, agent: AgentId) {
        self.appraiser.abandon(agent);
    }

    /// Learns from the buffer. If that makes anything non-finite, it is undone and the cause is returned.
    pub fn update(&mut self, order: Order) -> Result<Option<String>, Error> {
        Ok(self.update_policy(order)?.or(self.update_the_rest(order)?))
    }

    /// The part of an update that acting waits for. [`Learner::update_the_rest`] must come next.
    pub(crate) fn update_policy(&mut self, order: Order) -> Result<Option<String>, Error> {
        let (model, key) = (self.model.clone(), self.key.with(order.number));
        self.guarded(order, |this| match &model.settings.hyperparameters {
            Hyperparameters::OnPolicy(own) => this.learn_from_all(own, order, key),
            Hyperparameters::Sac(own) => this.replay(own, order, key),
        })
    }

    pub(crate) fn update_the_rest(&mut self, order: Order) -> Result<Option<String>, Error> {
        let Some(passes) = self.unfinished.take() else { return Ok(None) };
        self.guarded(order, |Learner { late_crew, weights, .. }| {
            late_crew.as_mut().map_or(Ok(Vec::new()), |crew| passes.take(crew, weights))
        })
    }

    fn guarded(
        &mut self,
        order: Order,
        learn: impl FnOnce(&mut Learner) -> Result<Losses, Error>,
    ) -> Result<Option<String>, Error> {
        self.fallback.needed = true;
        let (losses, unfinished) = (learn(self), self.unfinished.take());
        let losses = losses.inspect_err(|_| {
            // A lost GPU or rank leaves the weights whole, and they are newer than the fallback.
            let is_whole = |param| self.weights.try_get(param).is_some_and(Tensor::is_finite);
            self.fallback.needed = !self.weights.params().iter().all(is_whole);
        })?;
        let bad_loss = losses.iter().find(|(_, value)| !value.is_finite()).map(|(tag, _)| *tag);
        let bad_weight = || {
            self.fallback.params.iter().find(|param| !self.weights.get(param).is_finite()).map(Param::name)
        };
        if let Some(what) = bad_loss.or_else(bad_weight) {
            let cause = format!("{what} became NaN or infinite at step {}", order.step);
            (self.fallback.setbacks, self.fallback.steps_since) = (self.fallback.setbacks + 1, 0);
            self.weights();
            if self.fallback.setbacks < MAX_SETBACKS {
                return Ok(Some(cause));
            }
            let remedy =
                "lower learning_rate, set normalize: true, or scale the game's rewards and observations down";
            return Err(Error::NotFinite(format!("{cause}, {MAX_SETBACKS} times in a row; {remedy}")));
        }
        (self.fallback.needed, self.unfinished) = (false, unfinished);
        if self.unfinished.is_none() && self.fallback.steps_since >= STEPS_BETWEEN_FALLBACKS {
            self.fallback.weights = self.weights.only(&self.fallback.params);
            (self.fallback.steps_since, self.fallback.setbacks) = (0, 0);
        }
        let mut statistics = lock(&self.statistics);
        losses.into_iter().for_each(|(tag, value)| statistics.add(tag, value));
        Ok(None)
    }

    /// The schedules' values at a step, and the statistics of the buffer's advantages.
    pub fn knobs(&self, step: u64) -> Knobs {
        let max_steps = self.model.settings.max_steps;
        let own = match &self.model.settings.hyperparameters {
            Hyperparameters::OnPolicy(own) => own,
            Hyperparameters::Sac(own) => {
                let learning_rate =
                    own.learning_rate_schedule.at(own.learning_rate, FINAL_LEARNING_RATE, step, max_steps);
                return Knobs { learning_rate, ..Knobs::default() };
            }
        };
        let at = |schedule: Option<settings::Schedule>, start, end| {
            schedule.unwrap_or(own.learning_rate_schedule).at(start, end, step, max_steps)
        };
        let advantages = || {
            self.buffer
                .experiences()
                .iter()
                .flat_map(|experience| &experience.advantages)
                .map(|&x| f64::from(x))
        };
        let count = advantages().count() as f64;
        let mean = advantages().sum::<f64>() / count;
        Knobs {
            learning_rate: at(None, own.learning_rate, FINAL_LEARNING_RATE),
            epsilon: at(own.epsilon_schedule, own.epsilon, 0.1),
            beta: at(own.beta_schedule, own.beta, 1e-5),
            advantage_mean: mean as f32,
            advantage_deviation: (advantages().map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt()
                as f32,
        }
    }

    fn learn_from_all(&mut self, own: &OnPolicy, order: Order, key: NoiseKey) -> Result<Losses, Error> {
        let (length, knobs) = (self.model.settings.sequence_length(), self.knobs(order.step));
        let (buffer, size) =
            (std::mem::replace(&mut self.buffer, Store::new(length, [])), own.batch_size / length);
        let spans = shuffled_passes(&buffer, own.num_epoch, buffer.sequence_count() / size * size, key);
        self.fallback.steps_since += spans.len() / size;
        let passes = Passes { buffer, spans, size, knobs, key };
        let mut losses = passes.take(&mut self.crew, &mut self.weights)?;
        self.unfinished = self.late_crew.is_some().then_some(passes);
        losses.extend(self.imitate(order.step, key)?);
        let schedules = [
            (LEARNING_RATE, knobs.learning_rate),
            ("Policy/Epsilon", knobs.epsilon),
            ("Policy/Beta", knobs.beta),
        ];
        losses.extend(schedules.map(|(tag, value)| (tag, value.into())));
        Ok(losses)
    }

    fn replay(&mut self, own: &settings::Sac, order: Order, key: NoiseKey) -> Result<Losses, Error> {
        let (size, knobs) = (own.batch_size / self.model.settings.sequence_length(), self.knobs(order.step));
        let mut losses = vec![(LEARNING_RATE, knobs.learning_rate.into())];
        for (for_signals, owed) in [false, true].into_iter().zip(order.minibatches) {
            // Cloning takes its turn after every step of the policy.
            let at_once = if self.cloning.is_some() && !for_signals { 1 } else { DRAWS_AT_ONCE };
            for first in (0..owed).step_by(at_once) {
                let Some(crew) =
                    (if for_signals { self.replay_signals.as_mut() } else { Some(&mut self.crew) })
                else {
                    break;
                };
                let key = key.with(for_signals.into()).with(first as u64);
                let draws = 0..size * at_once.min(owed - first);
                let spans: Vec<Span> =
                    draws.map(|position| self.buffer.draw(key.named("replay"), position)).collect();
                losses.extend(crew.run(
                    &mut self.weights,
                    Minibatches { experiences: self.buffer.experiences(), spans: &spans, size, knobs, key },
                )?);
                if !for_signals {
                    losses.extend(self.imitate(order.step, key)?);
                }
            }
        }
        self.fallback.steps_since += order.minibatches[0];
        if self.buffer.padded_steps() > own.buffer_size {
            self.buffer.keep_newest(own.batch_size.max((REPLAY_KEPT * own.buffer_size as f64) as usize));
        }
        Ok(losses)
    }

    /// One update of behavioural cloning, if the settings ask for that. Returns its loss.
    pub fn imitate(&mut self, step: u64, key: NoiseKey) -> Result<Losses, Error> {
        let (settings, (batch_size, _, rate)) = (&self.model.settings, self.model.settings.sizes_and_rate());
        let (Some((crew, recorded)), Some(own)) = (&mut self.cloning, &settings.behavioral_cloning) else {
            return Ok(Vec::new());
        };
        let Some(learning_rate) = own.learning_rate(rate, step) else {
            return Ok(vec![(cloning::LOSS, 0.0)]);
        };
        let ((passes, minibatches, size), key) =
            (own.plan(recorded, batch_size, settings.sequence_length()), key.named("cloning"));
        let (spans, knobs) = (
            shuffled_passes(recorded, passes, minibatches * size, key),
            Knobs { learning_rate, ..Knobs::default() },
        );
        let losses = crew.run(
            &mut self.weights,
            Minibatches { experiences: recorded.experiences(), spans: &spans, size, knobs, key },
        )?;
        self.forget_replicas();
        Ok(losses)
    }

    fn forget_replicas(&mut self) {
        let crews = [
            Some(&mut self.crew),
            self.late_crew.as_mut(),
            self.replay_signals.as_mut(),
            self.cloning.as_mut().map(|(crew, _)| crew),
        ];
        crews.into_iter().flatten().for_each(Crew::forget_weights);
    }
}

/// `passes` times, the first `taken` of a fresh shuffle of all sequences.
fn shuffled_passes(store: &Store, passes: usize, taken: usize, key: NoiseKey) -> Vec<Span> {
    let (mut sequences, mut rng) =
        (store.sequences(), Xoshiro256PlusPlus::seed_from_u64(key.named("shuffle").bits(0)));
    let mut spans = Vec::with_capacity(passes * taken);
    for _ in 0..passes {
        sequences.shuffle(&mut rng);
        spans.extend(sequences.iter().take(taken));
    }
    spans
}
