//! The actor, and the distributions over actions that it gives.

use std::f32::consts::{E, LN_2, TAU};

use lanista_graph::{Distribution, Init, Linear, Param, Scope, Value};

use super::{Blueprint, Body, Part, Recall, Seen};
use crate::Actions;

const EPSILON: f32 = 1e-7;
/// An unsquashed policy sends the game its action clipped to this, and divided by it.
const GAME_SCALE: f32 = 3.0;

#[derive(Clone, Debug)]
enum Spread {
    /// One for all observations.
    Free(Param),
    Conditional(Linear),
}

#[derive(Clone, Debug)]
pub struct Actor {
    pub(crate) body: Body,
    continuous: Option<(Linear, Spread)>,
    branches: Vec<Linear>,
    actions: Actions,
}

/// What an actor makes of a batch of observations.
pub struct Policy<'g> {
    pub continuous: Option<Gaussian<'g>>,
    /// Each branch's probabilities, `[rows, choices]`, with forbidden choices at zero.
    pub branches: Vec<Value<'g>>,
    /// The memory after each row.
    pub memory: Option<Value<'g>>,
    pub(crate) features: Value<'g>,
}

#[derive(Clone, Copy)]
pub struct Gaussian<'g> {
    pub mean: Value<'g>,
    deviation: Value<'g>,
    /// Whether an action is the tanh of a draw, as in SAC.
    squashed: bool,
}

impl Actor {
    pub(crate) fn new(scope: &mut Scope<'_>, blueprint: Blueprint<'_>, squashed: bool) -> Actor {
        let (body, actions) = (Body::new(scope, blueprint, &[]), blueprint.spec.actions.clone());
        let continuous = (actions.continuous > 0).then(|| {
            let mut head = |name| {
                blueprint.layer_to(&mut scope.at(name), body.width, &actions.continuous_part(), Init::He(0.2))
            };
            let mean = head("mean");
            if squashed {
                return (mean, Spread::Conditional(head("log_sigma")));
            }
            let free = scope.param("log_sigma", &[1, actions.continuous], Init::Constant(0.0));
            blueprint.record(&free, 1, &actions.continuous_part(), 1, false);
            (mean, Spread::Free(free))
        });
        let branch = |(index, &size)| {
            blueprint.layer_to(
                &mut scope.at("branch").at(index),
                body.width,
                &[(Part::Branch(index), size)],
                Init::He(0.1),
            )
        };
        let branches = actions.branches.iter().enumerate().map(branch).collect();
        Actor { body, continuous, branches, actions }
    }

    /// `allowed` is `[rows, choices]`, one where a choice may be taken; without it all may.
    pub fn forward<'g>(&self, seen: &Seen<'g>, allowed: Option<Value<'g>>, recall: Recall<'g>) -> Policy<'g> {
        let (features, memory) = self.body.forward(seen, recall);
        let continuous = self.continuous.as_ref().map(|(mean, spread)| {
            let (graph, mean) = (features.graph(), mean.forward(features));
            let log_sigma = match spread {
                Spread::Conditional(layer) => layer.forward(features).clip(-20.0, 2.0),
                // Barracuda does not stretch a constant over the batch by itself.
                Spread::Free(param) if graph.mode().exporting => mean * 0.0 + graph.param(param),
                Spread::Free(param) => graph.param(param),
            };
            Gaussian { mean, deviation: log_sigma.exp(), squashed: matches!(spread, Spread::Conditional(_)) }
        });
        let branches =
            self.branches.iter().zip(self.actions.branch_ranges()).map(|(layer, (start, size))| {
                let logits = layer.forward(features);
                let masked = |allowed: Value<'g>| logits * allowed - (allowed * -1.0 + 1.0) * 1e8;
                allowed.map_or(logits, |allowed| masked(allowed.columns(start, size))).softmax()
            });
        Policy { continuous, branches: branches.collect(), memory, features }
    }
}

impl<'g> Gaussian<'g> {
    /// A draw before any squashing. Gradients flow through it.
    pub fn draw(self) -> Value<'g> {
        self.mean + self.mean.noise_like(Distribution::Normal) * self.deviation
    }

    /// The action that learning works with, for a draw or the mean.
    pub(crate) fn action(self, draw: Value<'g>) -> Value<'g> {
        if self.squashed { draw.tanh() } else { draw }
    }

    /// What the game gets, for a draw or the mean: always between -1 and 1.
    pub fn for_game(self, draw: Value<'g>) -> Value<'g> {
        Gaussian::action_for_game(self.action(draw), self.squashed)
    }

    pub(crate) fn action_for_game(action: Value<'g>, squashed: bool) -> Value<'g> {
        if squashed { action } else { action.clip(-GAME_SCALE, GAME_SCALE) / GAME_SCALE }
    }

    /// As [`Gaussian::for_game`], but with a gradient beyond the clipping too.
    pub(crate) fn in_game_units(self, draw: Value<'g>) -> Value<'g> {
        if self.squashed { draw.tanh() } else { draw / GAME_SCALE }
    }

    /// Of each dimension of a draw's action.
    pub(crate) fn log_probability(self, draw: Value<'g>) -> Value<'g> {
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

    /// One column for each continuous dimension and each branch of `draws`, which is laid out like an action.
    pub(crate) fn log_probabilities(&self, draws: Value<'g>) -> Value<'g> {
        let first_branch = draws.width() - self.branches.len();
        let continuous =
            self.continuous.map(|gaussian| gaussian.log_probability(draws.columns(0, first_branch)));
        let branches = self.branch_log_probabilities().into_iter().zip(first_branch..);
        let branches =
            branches.map(|(all, column)| (all * draws.columns(column, 1).one_hot(all.width())).sum(1));
        Value::concat(&continuous.into_iter().chain(branches).collect::<Vec<_>>(), 1)
    }

    /// `[rows, 1]`: the mean over continuous dimensions, plus the sum over branches.
    pub(crate) fn entropy(&self) -> Value<'g> {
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
