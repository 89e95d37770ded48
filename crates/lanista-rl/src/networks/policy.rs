//! The actor, and the distributions over actions that it gives.

use std::f32::consts::{E, LN_2, TAU};

use lanista_graph::{Distribution, Init, Linear, Param, Scope, Value};

use super::encoder::Encoded;
use super::inputs::ObservationBatch;
use super::layout::{Architecture, Blueprint, Part};
use super::normalizer::Normalizer;
use super::settings::Network;
use super::trunk::{RecurrentState, Trunk};
use crate::env::{Actions, BehaviorSpec};

const EPSILON: f32 = 1e-7;
/// An unsquashed policy sends the game its action clipped to this, and divided by it.
const GAME_SCALE: f32 = 3.0;
/// The deviations of a normalised actor lie between the exponential of this and one.
const LEAST_LOG_SIGMA: f32 = -5.0;
/// Makes them start at 0.4.
const WIDE_START: f32 = 1.5;
/// Such an actor is kept random so that it explores. To play, its deviations are divided by this, and its logits
/// multiplied. What randomness is left lets it out of loops.
const SHARPNESS: f32 = 4.0;

/// All that acting and export need of a model.
#[derive(Clone, Debug)]
pub struct PolicyNetwork {
    /// What it sees and does.
    pub spec: BehaviorSpec,
    /// Its sizes.
    pub settings: Network,
    /// The network itself.
    pub actor: Actor,
    /// A running average of a normalised actor, which plays more steadily. It is what gets exported.
    pub average: Option<Actor>,
    /// The behaviour's normaliser, which its other networks share.
    pub normalizer: Normalizer,
    /// The normaliser's parameters, the actor's and its average's.
    pub params: Vec<Param>,
}

/// Where a Gaussian's standard deviation comes from.
#[derive(Clone, Debug)]
enum LogSigma {
    /// A parameter that is the same for all observations.
    Free(Param),
    Conditional(Linear),
}

/// A trunk with a head for the continuous actions and one for each branch.
#[derive(Clone, Debug)]
pub struct Actor {
    pub(crate) trunk: Trunk,
    continuous: Option<(Linear, LogSigma)>,
    branches: Vec<Linear>,
    actions: Actions,
    squashed: bool,
    pub(crate) architecture: Architecture,
}

/// What an actor makes of a batch of observations.
pub struct Policy<'g> {
    /// `None` without continuous actions.
    pub continuous: Option<Gaussian<'g>>,
    /// Each branch's probabilities, `[rows, choices]`, with forbidden choices at zero.
    pub branches: Vec<Value<'g>>,
    /// The memory after each row.
    pub memory: Option<Value<'g>>,
    pub(crate) features: Value<'g>,
}

/// The distribution of the continuous actions.
#[derive(Clone, Copy)]
pub struct Gaussian<'g> {
    /// `[rows, actions]`, before any squashing.
    pub mean: Value<'g>,
    deviation: Value<'g>,
    squashed: bool,
}

impl PolicyNetwork {
    /// As [`Actor::forward`], for playing to win rather than to explore.
    pub fn play<'g>(
        &self,
        observations: &ObservationBatch<'g>,
        allowed: Option<Value<'g>>,
        state: RecurrentState<'g>,
    ) -> Policy<'g> {
        let Some(average) = &self.average else { return self.actor.forward(observations, allowed, state) };
        let (features, memory) = average.trunk.forward(observations, state);
        average.heads(features, memory, allowed, Some(SHARPNESS))
    }
}

impl Actor {
    /// A `squashed` actor's continuous action is the tanh of a draw, whose deviation depends on the observation.
    pub(crate) fn new(scope: &mut Scope<'_>, blueprint: Blueprint<'_>, squashed: bool) -> Actor {
        let trunk = Trunk::new(scope, blueprint, &[]);
        let actions = blueprint.spec.actions.clone();
        let mut continuous = None;
        if actions.continuous > 0 {
            let outputs = actions.continuous_part();
            let mut head =
                |name| blueprint.layer_to(&mut scope.at(name), trunk.width, &outputs, Init::He(0.2));
            let mean = head("mean");
            let log_sigma = if squashed {
                LogSigma::Conditional(head("log_sigma"))
            } else {
                let shape = [1, actions.continuous];
                LogSigma::Free(blueprint.vector(
                    scope,
                    "log_sigma",
                    &shape,
                    Part::Continuous,
                    Init::Constant(0.0),
                ))
            };
            continuous = Some((mean, log_sigma));
        }
        let mut branches = Vec::new();
        for (index, part) in actions.branch_parts().into_iter().enumerate() {
            branches.push(blueprint.layer_to(
                &mut scope.at("branch").at(index),
                trunk.width,
                &[part],
                Init::He(0.1),
            ));
        }
        Actor { trunk, continuous, branches, actions, squashed, architecture: blueprint.architecture }
    }

    /// `allowed` is `[rows, choices]`, one where a choice may be taken; without it all may.
    pub fn forward<'g>(
        &self,
        observations: &ObservationBatch<'g>,
        allowed: Option<Value<'g>>,
        state: RecurrentState<'g>,
    ) -> Policy<'g> {
        self.after_encoder(self.trunk.encoder.forward(observations), allowed, state)
    }

    /// The part after the encoder, whose features a critic may share.
    pub(crate) fn after_encoder<'g>(
        &self,
        encoded: Encoded<'g>,
        allowed: Option<Value<'g>>,
        state: RecurrentState<'g>,
    ) -> Policy<'g> {
        let (features, memory) = self.trunk.after_encoder(encoded, None, state);
        self.heads(features, memory, allowed, None)
    }

    fn heads<'g>(
        &self,
        features: Value<'g>,
        memory: Option<Value<'g>>,
        allowed: Option<Value<'g>>,
        sharpness: Option<f32>,
    ) -> Policy<'g> {
        let graph = features.graph();
        let continuous = self.continuous.as_ref().map(|(mean, log_sigma)| {
            let mean = mean.forward(features);
            let log_sigma = match log_sigma {
                LogSigma::Conditional(layer) if self.architecture == Architecture::Normalized => {
                    (layer.forward(features) - WIDE_START).sigmoid() * LEAST_LOG_SIGMA
                }
                LogSigma::Conditional(layer) => layer.forward(features).clip(-20.0, 2.0),
                // Barracuda does not stretch a constant over the batch by itself.
                LogSigma::Free(param) if graph.mode().exporting => mean * 0.0 + graph.param(param),
                LogSigma::Free(param) => graph.param(param),
            };
            let log_sigma = sharpness.map_or(log_sigma, |sharpness| log_sigma - sharpness.ln());
            Gaussian { mean, deviation: log_sigma.exp(), squashed: self.squashed }
        });
        let mut branches = Vec::new();
        for (layer, (start, size)) in self.branches.iter().zip(self.actions.branch_ranges()) {
            let logits = layer.forward(features);
            let mut logits = sharpness.map_or(logits, |sharpness| logits * sharpness);
            if let Some(allowed) = allowed {
                let allowed = allowed.columns(start, size);
                logits = logits * allowed - (allowed * -1.0 + 1.0) * 1e8;
            }
            branches.push(logits.softmax());
        }
        Policy { continuous, branches, memory, features }
    }

    /// Continuous actions as a trajectory holds them, in the game's units.
    pub(crate) fn stored_for_game<'g>(&self, actions: Value<'g>) -> Value<'g> {
        scale_for_game(actions, self.squashed)
    }
}

fn scale_for_game(action: Value<'_>, squashed: bool) -> Value<'_> {
    if squashed { action } else { action.clip(-GAME_SCALE, GAME_SCALE) / GAME_SCALE }
}

impl<'g> Gaussian<'g> {
    /// A draw before any squashing. Gradients flow through it.
    pub fn draw(self) -> Value<'g> {
        self.mean + self.mean.noise_like(Distribution::Normal) * self.deviation
    }

    /// The action that learning works with, for a draw or the mean.
    pub fn action(self, draw: Value<'g>) -> Value<'g> {
        if self.squashed { draw.tanh() } else { draw }
    }

    /// What the game gets, for a draw or the mean: always between -1 and 1.
    pub fn for_game(self, draw: Value<'g>) -> Value<'g> {
        scale_for_game(self.action(draw), self.squashed)
    }

    /// As [`Gaussian::for_game`], but with a gradient beyond the clipping too.
    pub(crate) fn in_game_units(self, draw: Value<'g>) -> Value<'g> {
        if self.squashed { draw.tanh() } else { draw / GAME_SCALE }
    }

    /// The log-density of each dimension of a draw's action.
    pub fn log_probability(self, draw: Value<'g>) -> Value<'g> {
        let constant = (self.deviation + EPSILON).ln() + 0.5 * TAU.ln();
        let density = -(draw - self.mean).square() / (2.0 * self.deviation.square() + EPSILON) - constant;
        if self.squashed { density - 2.0 * (LN_2 - draw - (-2.0 * draw).softplus()) } else { density }
    }
}

impl<'g> Policy<'g> {
    /// Each branch's log-probabilities, kept finite for forbidden choices.
    pub fn branch_log_probabilities(&self) -> Vec<Value<'g>> {
        self.branches.iter().map(|&probabilities| (probabilities + EPSILON).ln()).collect()
    }

    /// Each branch's choice, `[rows, 1]`: drawn, or the likeliest.
    pub fn choices(&self, deterministic: bool) -> Vec<Value<'g>> {
        self.branches
            .iter()
            .map(|p| if deterministic { p.argmax() } else { p.ln().sample_categorical() })
            .collect()
    }

    /// The log-probability of each continuous dimension and each branch of `draws`, which is laid out like an action.
    pub fn log_probabilities(&self, draws: Value<'g>) -> Value<'g> {
        let first_branch = draws.width() - self.branches.len();
        let continuous =
            self.continuous.map(|gaussian| gaussian.log_probability(draws.columns(0, first_branch)));
        let branches = self.branch_log_probabilities().into_iter().zip(first_branch..);
        let branches =
            branches.map(|(all, column)| (all * draws.columns(column, 1).one_hot(all.width())).sum(1));
        Value::concat(&continuous.into_iter().chain(branches).collect::<Vec<_>>(), 1)
    }

    /// The entropy, `[rows, 1]`: the mean over continuous dimensions, plus the sum over branches.
    pub fn entropy(&self) -> Value<'g> {
        let continuous = self.continuous.map(|gaussian| {
            let mean = (0.5 * (TAU * E * gaussian.deviation.square() + EPSILON).ln()).mean(1);
            mean.broadcast_to([gaussian.mean.rows(), 1.into()])
        });
        let branches =
            self.branches.iter().zip(self.branch_log_probabilities()).map(|(&p, log)| -(p * log).sum(1));
        continuous
            .into_iter()
            .chain(branches)
            .reduce(|sum, term| sum + term)
            .expect("a behaviour has an action")
    }
}

/// Action rows as networks take them: the continuous values, then each branch one-hot.
pub fn flat_actions<'g>(spec: &Actions, actions: Value<'g>) -> Value<'g> {
    let continuous = (spec.continuous > 0).then(|| actions.columns(0, spec.continuous));
    let branches = spec
        .branches
        .iter()
        .zip(spec.continuous..)
        .map(|(&size, column)| actions.columns(column, 1).one_hot(size));
    Value::concat(&continuous.into_iter().chain(branches).collect::<Vec<_>>(), 1)
}
