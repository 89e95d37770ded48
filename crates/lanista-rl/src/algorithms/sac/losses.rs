//! SAC's networks, and the one gradient step that moves them all.

use std::sync::Arc;

use lanista_graph::{Adam, Init, Param, Scope, Tensor, Value};

use super::Sac;
use super::update::SacTrainer;
use crate::algorithms::critic::{Critic, Estimates};
use crate::algorithms::{Networks, POLICY_LOSS, Trainer, TrainerSetup, VALUE_LOSS};
use crate::buffers::{Batch, Output};
use crate::env::Status;
use crate::error::Error;
use crate::networks::settings::Network;
use crate::networks::{Blueprint, ModelBuilder, Part, RecurrentState, Trunk, ValueHeads};
use crate::rewards::Signal;

/// A branch's entropy is steered to this share of the largest it can have.
const DISCRETE_ENTROPY_SHARE: f32 = 0.2;

#[derive(Debug)]
pub struct SacNetworks {
    settings: Sac,
    q: [ValueNetwork; 2],
    value: ValueNetwork,
    target: ValueNetwork,
    /// Each parameter of `value`, with its counterpart in `target`.
    target_pairs: Vec<(Param, Param)>,
    continuous_log_alpha: Param,
    branch_log_alphas: Param,
    actor_adam: Adam,
    critic_adam: Adam,
    alpha_adam: Adam,
}

/// A Q network takes the continuous actions as inputs, and has an output for each discrete choice.
#[derive(Debug)]
struct ValueNetwork {
    trunk: Trunk,
    heads: ValueHeads,
}

/// What the policy would do now at each observation. Each is `None` without that kind of action.
struct FreshActions<'g> {
    continuous: Option<Value<'g>>,
    /// Of the continuous action.
    log_probability: Option<Value<'g>>,
    /// `[rows, branches]`.
    negative_entropies: Option<Value<'g>>,
    /// `[rows, choices]`.
    probabilities: Option<Value<'g>>,
}

/// A Q network's values, with one column for each signal. With branches, they are sums over the branches.
struct QValues<'g> {
    of_stored: Value<'g>,
    of_fresh: Value<'g>,
}

impl ValueNetwork {
    fn new(
        scope: &mut Scope<'_>,
        blueprint: Blueprint<'_>,
        signals: &[&str],
        of_actions: bool,
    ) -> ValueNetwork {
        let actions = &blueprint.spec.actions;
        let inputs = if of_actions { actions.continuous_part() } else { Vec::new() };
        let outputs = if of_actions { actions.branch_parts() } else { Vec::new() };
        let trunk = Trunk::new(scope, blueprint, &inputs);
        ValueNetwork { heads: ValueHeads::new(scope, blueprint, trunk.width, signals, &outputs), trunk }
    }
}

impl SacNetworks {
    pub fn new(builder: &mut ModelBuilder<'_>, settings: &Sac) -> SacNetworks {
        let blueprint = builder.blueprint;
        let signals = builder.signals;
        let mut scope = builder.scope();
        let q = ["q1", "q2"].map(|name| ValueNetwork::new(&mut scope.at(name), blueprint, signals, true));
        let value = ValueNetwork::new(&mut scope.at("critic"), blueprint, signals, false);
        let target = ValueNetwork::new(&mut scope.at("target"), blueprint, signals, false);

        let start = Init::Constant(settings.init_entcoef.ln() as f32);
        let branches = blueprint.spec.actions.branches.len();
        let scope = &mut scope.at("log_alpha");
        let branch_log_alphas =
            blueprint.vector(scope, "branches", &[branches], Part::Growing("branches"), start);
        let continuous_log_alpha = scope.param("continuous", &[1], start);
        SacNetworks {
            settings: settings.clone(),
            q,
            value,
            target,
            target_pairs: builder.copy_network("critic", "target"),
            continuous_log_alpha,
            branch_log_alphas,
            actor_adam: builder.adam("actor", &["actor"]),
            critic_adam: builder.adam("critic", &["q1", "q2", "critic"]),
            alpha_adam: builder.adam("log_alpha", &["log_alpha"]),
        }
    }

    fn objective<'g>(&self, batch: &Batch<'g, '_>, signals: &[Signal]) -> Vec<Output<'g>> {
        let graph = batch.graph;
        let branches = batch.network.spec.actions.branches.len().max(1) as f32;
        let continuous_alpha = graph.param(&self.continuous_log_alpha).exp();
        let branch_alphas = graph.param(&self.branch_log_alphas).exp();
        let fresh = fresh_actions(batch);
        let [q1, q2] = self.q_values(batch, &fresh);
        let Estimates { values, memory, .. } = self.estimate(batch);

        // Q follows the reward plus the target network's value of what came next.
        let backup = self.backup(batch, signals, memory);
        let [q1_loss, q2_loss] =
            [&q1, &q2].map(|q| 0.5 * (q.of_stored / branches - backup).square().mean_all());

        // V follows the smaller Q plus the entropy bonus, and the policy climbs the first Q plus that bonus.
        let continuous_cost = fresh.log_probability.map_or(graph.scalar(0.0), |log| continuous_alpha * log);
        let branch_cost =
            fresh.negative_entropies.map_or(graph.scalar(0.0), |each| (branch_alphas * each).sum(1));
        let soft_value = (q1.of_fresh.min(q2.of_fresh) - branch_cost) / branches - continuous_cost;
        let value_loss = 0.5 * (values - soft_value.detach()).square().mean_all();
        let policy_loss = (continuous_cost + branch_cost - q1.of_fresh.mean(1)).mean_all();
        let alpha_loss = self.alpha_loss(batch, &fresh);

        let rate = batch.learning_rate();
        self.actor_adam.minimize(policy_loss, rate);
        let stepped = self.critic_adam.minimize(q1_loss + q2_loss + value_loss, rate);
        self.alpha_adam.minimize(alpha_loss, rate);
        self.follow_with_target(batch, &stepped);

        let mut outputs = vec![
            Output::loss(POLICY_LOSS, policy_loss),
            Output::loss(VALUE_LOSS, value_loss),
            Output::loss("Losses/Q1 Loss", q1_loss),
            Output::loss("Losses/Q2 Loss", q2_loss),
            Output::metric("Policy/Continuous Entropy Coeff", continuous_alpha),
        ];
        if fresh.negative_entropies.is_some() {
            outputs.push(Output::metric("Policy/Discrete Entropy Coeff", branch_alphas.mean_all()));
        }
        outputs
    }

    fn q_values<'g>(&self, batch: &Batch<'g, '_>, fresh: &FreshActions<'g>) -> [QValues<'g>; 2] {
        let spec = &batch.network.spec.actions;
        let actions = batch.actions();
        let blank = batch.blank_state();
        let one_hot = |(&size, column)| actions.columns(column, 1).one_hot(size);
        let chosen = join(spec.branches.iter().zip(spec.continuous..).map(one_hot).collect());
        self.q.each_ref().map(|q| {
            let encoded = q.trunk.encoder.forward(batch.observations());
            let heads = |action| q.heads.each(q.trunk.after_encoder(encoded, action, blank).0);
            let of_stored = heads(fresh.continuous.map(|_| actions.columns(0, spec.continuous)));
            let of_fresh =
                if fresh.continuous.is_some() { heads(fresh.continuous) } else { of_stored.clone() };
            QValues {
                of_stored: expectation(&of_stored, chosen),
                of_fresh: expectation(&of_fresh, fresh.probabilities),
            }
        })
    }

    /// The Bellman backup of each signal. `memory` is the value network's, after each row.
    fn backup<'g>(&self, batch: &Batch<'g, '_>, signals: &[Signal], memory: Option<Value<'g>>) -> Value<'g> {
        let (features, _) =
            self.target.trunk.forward(batch.next_observations(), after_first_step(batch, memory));
        let next_values = self.target.heads.forward(features);
        let ended = batch.ends(|status| status == Status::Ended);
        let mut backups = Vec::new();
        for (column, signal) in signals.iter().enumerate() {
            let next = signal.gamma as f32 * next_values.columns(column, 1);
            backups.push(
                signal.reward(batch) + if signal.outlives_episodes() { next } else { (1.0 - ended) * next },
            );
        }
        Value::concat(&backups, 1).detach()
    }

    /// Each entropy weight grows while its entropy is below the target.
    fn alpha_loss<'g>(&self, batch: &Batch<'g, '_>, fresh: &FreshActions<'g>) -> Value<'g> {
        let graph = batch.graph;
        let spec = &batch.network.spec.actions;
        let mut loss = graph.scalar(0.0);
        if let Some(log_probability) = fresh.log_probability {
            let shortfall = (log_probability - spec.continuous as f32).detach();
            loss = loss - (graph.param(&self.continuous_log_alpha) * shortfall).mean_all();
        }
        if let Some(negative_entropies) = fresh.negative_entropies {
            let target = |branch: usize| DISCRETE_ENTROPY_SHARE * (spec.branches[branch] as f32).ln();
            let targets = graph.constant(Tensor::from_fn(&[spec.branches.len()], target));
            let shortfalls = (negative_entropies + targets).detach();
            loss = loss - (graph.param(&self.branch_log_alphas) * shortfalls).mean_all();
        }
        loss
    }

    /// Moves the target network a little towards the value network, whose new values are among `stepped`.
    fn follow_with_target<'g>(&self, batch: &Batch<'g, '_>, stepped: &[Value<'g>]) {
        let tau = self.settings.tau as f32;
        for (online, target) in &self.target_pairs {
            let position = self.critic_adam.params().iter().position(|param| param == online);
            let online = stepped[position.expect("the value network is trained")];
            batch.graph.assign(target, online * tau + batch.graph.param(target) * (1.0 - tau));
        }
    }
}

impl Critic for SacNetworks {
    fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g> {
        let (features, memory) =
            self.value.trunk.forward(batch.observations(), self.recurrent_state(batch, 0));
        Estimates { values: self.value.heads.forward(features), baselines: None, memory }
    }
}

impl Networks for SacNetworks {
    fn trainer(self: Arc<Self>, setup: &mut TrainerSetup<'_>) -> Result<Box<dyn Trainer>, Error> {
        let objective = Batch::objective("sac", setup.policy, |batch| self.objective(batch, setup.signals))?;
        Ok(Box::new(SacTrainer::new(self.settings.clone(), self, objective, setup)?))
    }

    fn estimate_lengths(&self, steps: usize, network: &Network, _: usize) -> Vec<(&'static str, usize)> {
        vec![self.stored_memories(steps, network)]
    }
}

fn fresh_actions<'g>(batch: &Batch<'g, '_>) -> FreshActions<'g> {
    let policy = batch.policy();
    let drawn = policy.continuous.map(|gaussian| (gaussian, gaussian.draw()));
    let continuous = drawn.map(|(gaussian, draw)| gaussian.action(draw));
    let log_probability = drawn.map(|(gaussian, draw)| gaussian.log_probability(draw).sum(1));
    let branch_logs = policy.branch_log_probabilities();
    let negative_entropies = join(branch_logs.iter().map(|&log| (log.exp() * log).sum(1)).collect());
    FreshActions {
        continuous,
        log_probability,
        negative_entropies,
        probabilities: join(branch_logs).map(Value::exp),
    }
}

fn join(columns: Vec<Value<'_>>) -> Option<Value<'_>> {
    (!columns.is_empty()).then(|| Value::concat(&columns, 1))
}

/// Each head's outputs, summed with these weights on the choices, side by side.
fn expectation<'g>(heads: &[Value<'g>], weights: Option<Value<'g>>) -> Value<'g> {
    let sums: Vec<_> = heads.iter().map(|&q| weights.map_or(q, |weights| (q * weights).sum(1))).collect();
    Value::concat(&sums, 1)
}

/// Sequences of next observations start from the value network's memory after each first step.
fn after_first_step<'g>(batch: &Batch<'g, '_>, memory: Option<Value<'g>>) -> RecurrentState<'g> {
    let Some(memory) = memory else { return RecurrentState::None };
    let (sequences, sequence) = batch.sequences();
    let first_rows =
        batch.input("first rows", [sequences], |piece, input| input.push(piece.rows_before as f32));
    RecurrentState::Sequences { memory: memory.detach().gather_rows(first_rows), sequence }
}
