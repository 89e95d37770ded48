//! The networks of `auto`, and the gradient steps of its critics and its actor.
//!
//! The critics train the actor's encoder, and the actor only reads it. So images and entities are encoded once for all.

use std::sync::Arc;

use lanista_graph::{Adam, Init, Param, Shape, Tensor, Value};

use super::critic::{self, Action, Critic};
use super::discount::FIRST_GAMMA;
use super::update::{AutoTrainer, Measures};
use super::{Auto, branches, entropy};
use crate::algorithms::{Networks, POLICY_LOSS, Trainer, TrainerSetup, VALUE_LOSS};
use crate::buffers::{Batch, Output};
use crate::env::Actions;
use crate::error::Error;
use crate::networks::{
    EntityLayout, ModelBuilder, Part, Policy, PolicyNetwork, RecurrentState, flat_actions,
};

/// The first weights of the entropy bonuses. They start high, so that the first thing that pays does not become a habit.
const CONTINUOUS_ALPHA: f32 = 0.2;
const BRANCH_ALPHA: f32 = 0.1;
/// Each step moves a weight's logarithm by this times the entropy's error, of which at most so much counts.
const ALPHA_RATE: f32 = 0.005;
const LARGEST_ERROR: f32 = 0.25;
/// The bounds of that logarithm, so that it comes back soon from a target that could not be met.
const LOG_ALPHAS: [f32; 2] = [-12.0, 5.0];
/// The atoms reach this much further than any return has.
const MARGIN: f32 = 1.3;
/// The share of the lower critic in a target. All of it would keep the agent from trying what it is unsure of.
const PESSIMISM: f32 = 0.75;
/// How fast the averages follow: those that give targets, and the rest of the exported actor.
const TARGET_RATE: f32 = 0.01;
const ACTOR_RATE: f32 = 0.002;
/// Under a layer norm, weights that grow learn ever more slowly. This stops that at about a third of the first rate.
const WEIGHT_DECAY: f32 = 0.01;
/// Stands in for zero where that is divided by, or its logarithm taken.
const TINY: f32 = 1e-30;

#[derive(Debug)]
pub struct AutoNetworks {
    settings: Auto,
    critics: [Critic; 2],
    targets: [Critic; 2],
    /// Each trained parameter, with its running average.
    averages: Vec<(Param, Param)>,
    continuous_log_alpha: Param,
    branch_log_alphas: Param,
    measures: Measures,
    actor_adam: Adam,
    critic_adam: Adam,
}

impl AutoNetworks {
    pub fn new(builder: &mut ModelBuilder<'_>, policy: &PolicyNetwork, settings: &Auto) -> AutoNetworks {
        let blueprint = builder.blueprint;
        let mut scope = builder.scope();
        let features = &policy.actor.trunk.encoder.parts;
        let mut critic = |name, index| {
            Critic::new(&mut scope.at(name).at(index), blueprint, features, settings.critic_units())
        };
        let [critics, targets] = ["critic", "target"].map(|name| [0, 1].map(|index| critic(name, index)));
        let measures = Measures {
            peak_return: scope.state("peak_return", &[], 0.0),
            fitted_gamma: scope.state("fitted_gamma", &[], FIRST_GAMMA),
            was_rewarded: scope.state("was_rewarded", &[], 0.0),
        };

        let scope = &mut scope.at("log_alpha");
        let branches = [blueprint.spec.actions.branches.len()];
        let start = Init::Constant(BRANCH_ALPHA.ln());
        let branch_log_alphas =
            blueprint.vector(scope, "branches", &branches, Part::Growing("branches"), start);
        let continuous_log_alpha = scope.state("continuous", &[], CONTINUOUS_ALPHA.ln());

        let actor = ["actor/mlp", "actor/mean", "actor/log_sigma", "actor/branch"];
        let encoder_and_critics = ["actor/sensor", "actor/own", "actor/attention", "critic"];
        AutoNetworks {
            settings: settings.clone(),
            critics,
            targets,
            averages: [builder.copy_network("actor", "average"), builder.copy_network("critic", "target")]
                .concat(),
            continuous_log_alpha,
            branch_log_alphas,
            measures,
            actor_adam: builder.adam("actor", &actor).with_weight_decay(WEIGHT_DECAY),
            critic_adam: builder.adam("critic", &encoder_and_critics).with_weight_decay(WEIGHT_DECAY),
        }
    }

    fn critic_step<'g>(&self, batch: &Batch<'g, '_>, fixed_gamma: Option<f32>) -> Vec<Output<'g>> {
        let graph = batch.graph;
        let gamma =
            fixed_gamma.map_or_else(|| graph.param(&self.measures.fitted_gamma), |gamma| graph.scalar(gamma));
        // What the critics call one, in the game's units.
        let unit = graph.param(&self.measures.peak_return).max(graph.scalar(TINY)) * (MARGIN / critic::RANGE);
        let wanted = self.target(batch, gamma, unit);

        let spec = &batch.network.spec.actions;
        let taken = flat_actions(spec, batch.actions());
        let taken = Action {
            continuous: (spec.continuous > 0).then(|| taken.columns(0, spec.continuous)),
            choices: (spec.choices() > 0).then(|| taken.columns(spec.continuous, spec.choices())),
        };
        let features = batch.network.actor.trunk.encoder.forward(batch.observations()).features;
        let logits = self.critics.each_ref().map(|critic| critic.logits(features, taken));
        let predicted = logits.map(|logits| logits.softmax().detach());
        // This has the gradient of the cross-entropy, and takes less work.
        let surrogate = (predicted[0] - wanted) * logits[0] + (predicted[1] - wanted) * logits[1];
        let stepped = self.critic_adam.minimize(surrogate.sum(1).mean_all(), batch.learning_rate());
        self.follow(&self.critic_adam, &stepped, TARGET_RATE);

        let cross_entropy = -(wanted * (predicted[0] + TINY).ln()).sum(1).mean_all();
        vec![
            Output::loss(VALUE_LOSS, cross_entropy),
            Output::metric("Policy/Extrinsic Value Estimate", critic::mean(predicted[0]).mean_all() * unit),
            Output::metric("Policy/Gamma", gamma),
        ]
    }

    /// The distribution of the next rewards plus the return after them.
    ///
    /// Entropy stays out of it. As a reward for living on, it would make reaching a goal look bad.
    fn target<'g>(&self, batch: &Batch<'g, '_>, gamma: Value<'g>, unit: Value<'g>) -> Value<'g> {
        let PolicyNetwork { spec, actor, average, .. } = batch.network;
        let steps = lookahead(&spec.actions);
        let [rewards, discounts] = n_step_returns(batch, steps, gamma);
        let encoder = &average.as_ref().unwrap_or(actor).trunk.encoder;
        let later = encoder.forward(&batch.declare_observations(steps, EntityLayout::Packed));
        let (next, _) = draw(&actor.after_encoder(later, batch.allowed(steps), RecurrentState::None));
        let [first, second] =
            self.targets.each_ref().map(|target| target.logits(later.features, next).softmax());
        let is_first_lower = critic::mean(first).less(critic::mean(second));
        let share = is_first_lower * (2.0 * PESSIMISM - 1.0) + (1.0 - PESSIMISM);
        critic::back_up(second + share * (first - second), rewards / unit, discounts)
    }

    fn actor_step<'g>(&self, batch: &Batch<'g, '_>) -> Vec<Output<'g>> {
        let graph = batch.graph;
        let PolicyNetwork { spec, actor, .. } = batch.network;
        let encoded = actor.trunk.encoder.forward(batch.observations());
        let allowed = batch.allowed(0);
        let policy = actor.after_encoder(encoded, allowed, RecurrentState::None);
        let (action, log_probability) = draw(&policy);
        let [first, second] = self
            .critics
            .each_ref()
            .map(|critic| critic::mean(critic.logits(encoded.features, action).softmax()));
        let value = (first + second) * 0.5;

        let mut gain = value;
        let mut outputs = Vec::new();
        let mut excesses = Vec::new();
        if let Some(log_probability) = log_probability {
            let alpha = graph.param(&self.continuous_log_alpha).exp();
            gain = gain - alpha * log_probability;
            let per_action = -log_probability.mean_all() / spec.actions.continuous as f32;
            excesses
                .push((&self.continuous_log_alpha, per_action - batch.scheduled(entropy::CONTINUOUS.name)));
            outputs.push(Output::metric("Policy/Continuous Entropy Coeff", alpha));
        }
        if let Some((allowed, choices)) = allowed.zip(action.choices) {
            let alphas = graph.param(&self.branch_log_alphas).exp();
            let worths = value.gradients(&[choices])[0].detach();
            gain = gain - branches::cross_entropy(&spec.actions, &policy, allowed, worths, alphas);
            let [entropies, largest] = branches::entropies(&spec.actions, &policy, allowed);
            let excess = (entropies - batch.scheduled(entropy::BRANCH_SHARE.name) * largest).mean(0);
            excesses.push((&self.branch_log_alphas, excess.reshape(alphas.shape())));
            outputs.push(Output::metric("Policy/Discrete Entropy Coeff", alphas.mean_all()));
        }
        let loss = -gain.mean_all();
        // All that replicas combine comes before its first use, so that they need only one exchange.
        let excesses: Vec<_> =
            excesses.into_iter().map(|(param, excess)| (param, excess.all_reduce())).collect();
        let stepped = self.actor_adam.minimize(loss, batch.learning_rate());
        self.follow(&self.actor_adam, &stepped, ACTOR_RATE);
        // Until a reward has been seen nothing lowers the entropy, so the weights would sink. The first reward would
        // then make the policy certain at once.
        let rate = graph.param(&self.measures.was_rewarded) * ALPHA_RATE;
        for (log_alpha, excess) in excesses {
            let moved = graph.param(log_alpha) - excess.clip(-LARGEST_ERROR, LARGEST_ERROR) * rate;
            graph.assign(log_alpha, moved.clip(LOG_ALPHAS[0], LOG_ALPHAS[1]));
        }
        outputs.push(Output::loss(POLICY_LOSS, loss));
        outputs
    }

    /// Moves the average of each of an optimiser's parameters towards its new value.
    fn follow(&self, adam: &Adam, stepped: &[Value<'_>], rate: f32) {
        for (param, &value) in adam.params().iter().zip(stepped) {
            let (_, average) =
                self.averages.iter().find(|(trained, _)| trained == param).expect("all have one");
            value.graph().assign(average, value.graph().param(average) * (1.0 - rate) + value * rate);
        }
    }
}

impl Networks for AutoNetworks {
    fn trainer(self: Arc<Self>, setup: &mut TrainerSetup<'_>) -> Result<Box<dyn Trainer>, Error> {
        let fixed_gamma = (!self.settings.fit_gamma).then_some(setup.signals[0].gamma as f32);
        let objectives = vec![
            Batch::objective("critic", setup.policy, |batch| self.critic_step(batch, fixed_gamma))?,
            Batch::objective("actor", setup.policy, |batch| self.actor_step(batch))?,
        ];
        Ok(Box::new(AutoTrainer::new(&self.settings, self.measures.clone(), fixed_gamma, objectives, setup)?))
    }
}

/// The rewards in a target. The more there is to choose, the sooner stored play strays from what the policy would do.
fn lookahead(actions: &Actions) -> usize {
    2 + 6usize.div_ceil(actions.columns())
}

/// The discounted sum of up to `steps` rewards, and the discount of the value that follows them. Both are `[rows, 1]`.
fn n_step_returns<'g>(batch: &Batch<'g, '_>, steps: usize, gamma: Value<'g>) -> [Value<'g>; 2] {
    // Each row is the rewards, how many there are, and whether the episode goes on after them.
    let ahead = batch.input("rewards ahead", Shape::rows(batch.rows, &[steps + 2]), move |piece, input| {
        let (rewards, goes_on) = piece.experience.trajectory.rewards_ahead(piece.steps.start, steps);
        input.extend_from_slice(rewards);
        input.grow(steps - rewards.len()).fill(0.0);
        input.extend_from_slice(&[rewards.len() as f32, goes_on.into()]);
    });
    let log_gamma = (gamma + TINY).ln();
    let delays = batch.graph.constant(Tensor::from_fn(&[steps], |delay| delay as f32));
    let sum = (ahead.columns(0, steps) * (delays * log_gamma).exp()).sum(1);
    [sum, (ahead.columns(steps, 1) * log_gamma).exp() * ahead.columns(steps + 1, 1)]
}

/// A draw of the continuous actions with its log-probability, and the detached probabilities of all choices.
fn draw<'g>(policy: &Policy<'g>) -> (Action<'g>, Option<Value<'g>>) {
    let drawn = policy.continuous.map(|gaussian| (gaussian, gaussian.draw()));
    let action = Action {
        continuous: drawn.map(|(gaussian, draw)| gaussian.action(draw)),
        choices: (!policy.branches.is_empty()).then(|| Value::concat(&policy.branches, 1).detach()),
    };
    (action, drawn.map(|(gaussian, draw)| gaussian.log_probability(draw).sum(1)))
}
