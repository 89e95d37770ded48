//! Soft actor-critic in its first form, with a value network (Haarnoja et al., 2018), a learned entropy weight,
//! and expectations over discrete actions (Christodoulou, 2019).

use lanista_graph::{Adam, Init, Param, Scope, Value};

use super::{Estimates, POLICY_LOSS, VALUE_LOSS};
use crate::Status;
use crate::batch::{Batch, Outputs};
use crate::model::Workshop;
use crate::networks::{Blueprint, Body, Part, Recall, ValueHeads};
use crate::settings;

/// A branch's entropy is steered to this share of the largest it can have.
const DISCRETE_ENTROPY_SHARE: f32 = 0.2;

#[derive(Debug)]
struct Critic {
    body: Body,
    heads: ValueHeads,
}

#[derive(Debug)]
pub struct Sac {
    q: [Critic; 2],
    value: Critic,
    target: Critic,
    /// Each parameter of `value`, with its counterpart in `target`.
    followers: Vec<(Param, Param)>,
    tau: f32,
    continuous_log_alpha: Param,
    branch_log_alphas: Param,
    actor_adam: Adam,
    critic_adam: Adam,
    alpha_adam: Adam,
}

impl Critic {
    fn new(scope: &mut Scope<'_>, blueprint: Blueprint<'_>, signals: &[&str], of_actions: bool) -> Critic {
        let actions = &blueprint.spec.actions;
        let (inputs, outputs) =
            if of_actions { (actions.continuous_part(), actions.branch_parts()) } else { Default::default() };
        let body = Body::new(scope, blueprint, &inputs);
        Critic { heads: ValueHeads::new(scope, blueprint, body.width, signals, &outputs), body }
    }
}

impl Sac {
    pub fn new(shop: &mut Workshop<'_>, settings: &settings::Sac) -> Sac {
        let (blueprint, signals, mut scope) = (shop.blueprint, shop.signals, shop.scope());
        let q = ["q1", "q2"].map(|name| Critic::new(&mut scope.at(name), blueprint, signals, true));
        let [value, target] =
            ["critic", "target"].map(|name| Critic::new(&mut scope.at(name), blueprint, signals, false));
        let (start, branches) =
            (Init::Constant(settings.init_entcoef.ln() as f32), blueprint.spec.actions.branches.len());
        let branch_log_alphas = scope.at("log_alpha").param("branches", &[branches], start);
        let continuous_log_alpha = scope.at("log_alpha").param("continuous", &[1], start);
        blueprint.record(&branch_log_alphas, 0, &[(Part::Other("branches"), branches)], 1, false);

        let followers: Vec<_> =
            shop.weights.under("critic").into_iter().zip(shop.weights.under("target")).collect();
        followers
            .iter()
            .for_each(|(leader, follower)| shop.weights.set(follower, shop.weights.get(leader).clone()));
        let (actor_adam, critic_adam) =
            (shop.adam("actor", &["actor"]), shop.adam("critic", &["q1", "q2", "critic"]));
        let (tau, alpha_adam) = (settings.tau as f32, shop.adam("log_alpha", &["log_alpha"]));
        Sac {
            q,
            value,
            target,
            followers,
            tau,
            continuous_log_alpha,
            branch_log_alphas,
            actor_adam,
            critic_adam,
            alpha_adam,
        }
    }

    pub fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g> {
        let (features, memory) = self
            .value
            .body
            .forward(batch.seen(), batch.recall(|experience| &experience.critic_memories, 0, 1));
        Estimates { values: self.value.heads.forward(features), baselines: None, memory }
    }

    pub fn objective<'g>(&self, batch: &Batch<'g, '_>) -> Outputs<'g> {
        let (graph, model, spec) = (batch.graph, batch.model, &batch.model.spec.actions);
        let (continuous_log_alpha, branch_log_alphas) =
            (graph.param(&self.continuous_log_alpha), graph.param(&self.branch_log_alphas));
        let (continuous_alpha, branch_alphas) = (continuous_log_alpha.exp(), branch_log_alphas.exp());
        let join = |columns: Vec<Value<'g>>| (!columns.is_empty()).then(|| Value::concat(&columns, 1));

        // A fresh action, its log-probability, and each branch's negative entropy.
        let policy = model.actor.forward(batch.seen(), batch.allowed(), batch.actor_recall());
        let fresh = policy.continuous.map(|gaussian| {
            let draw = gaussian.draw();
            (gaussian.action(draw), gaussian.log_probability(draw).sum(1))
        });
        let branch_logs = policy.branch_log_probabilities();
        let certainties = join(branch_logs.iter().map(|&log| (log.exp() * log).sum(1)).collect());
        let probabilities = join(branch_logs).map(Value::exp);

        // Each Q network's value of the stored action and of the policy's, with one column for each signal.
        // With branches it has an output for each choice, and these are sums over the branches.
        let (actions, blank) = (batch.actions(), batch.blank_recall());
        let taken = join(
            spec.branches
                .iter()
                .zip(spec.continuous..)
                .map(|(&size, at)| actions.columns(at, 1).one_hot(size))
                .collect(),
        );
        let [(taken_q1, policy_q1), (taken_q2, policy_q2)] = self.q.each_ref().map(|q| {
            let encoded = q.body.encoder.forward(batch.seen());
            let outputs = |action| q.heads.each(q.body.finish(encoded, action, blank).0);
            let weigh = |outputs: &[Value<'g>], weights: Option<Value<'g>>| {
                Value::concat(
                    &outputs
                        .iter()
                        .map(|&q| weights.map_or(q, |weights| (q * weights).sum(1)))
                        .collect::<Vec<_>>(),
                    1,
                )
            };
            let of_taken = outputs(fresh.map(|_| actions.columns(0, spec.continuous)));
            let of_fresh = fresh.map_or(of_taken.clone(), |(action, _)| outputs(Some(action)));
            (weigh(&of_taken, taken), weigh(&of_fresh, probabilities))
        });
        let branches = spec.branches.len().max(1) as f32;

        // Q follows the reward plus the target network's value of what came next.
        let Estimates { values, memory, .. } = self.estimate(batch);
        let next_values = self
            .target
            .heads
            .forward(self.target.body.forward(batch.seen_next(), after_first_step(batch, memory)).0);
        let ended = batch.ends(|status| status == Status::Ended);
        let backups = model.signals.iter().enumerate().map(|(column, signal)| {
            let next = signal.gamma as f32 * next_values.columns(column, 1);
            signal.reward(batch) + if signal.outlives_episodes() { next } else { (1.0 - ended) * next }
        });
        let backup = Value::concat(&backups.collect::<Vec<_>>(), 1).detach();
        let [q1_loss, q2_loss] =
            [taken_q1, taken_q2].map(|q| 0.5 * (q / branches - backup).square().mean_all());

        // V follows the smaller Q plus the entropy bonus, and the policy climbs the first Q plus that bonus.
        let continuous_cost =
            fresh.map_or(graph.scalar(0.0), |(_, log_probability)| continuous_alpha * log_probability);
        let branch_cost =
            certainties.map_or(graph.scalar(0.0), |certainties| (branch_alphas * certainties).sum(1));
        let soft_value = (policy_q1.min(policy_q2) - branch_cost) / branches - continuous_cost;
        let value_loss = 0.5 * (values - soft_value.detach()).square().mean_all();
        let policy_loss = (continuous_cost + branch_cost - policy_q1.mean(1)).mean_all();

        // Each entropy weight grows while its entropy is below the target.
        let targets = lanista_graph::Tensor::from_fn(&[spec.branches.len()], |b| {
            DISCRETE_ENTROPY_SHARE * (spec.branches[b] as f32).ln()
        });
        let shortfalls = [
            fresh.map(|(_, log_probability)| {
                continuous_log_alpha * (log_probability - spec.continuous as f32).detach()
            }),
            certainties
                .map(|certainties| branch_log_alphas * (certainties + graph.constant(targets)).detach()),
        ];
        let alpha_loss =
            shortfalls.into_iter().flatten().fold(graph.scalar(0.0), |loss, term| loss - term.mean_all());

        let rate = batch.learning_rate();
        self.actor_adam.minimize(policy_loss, rate);
        let stepped = self.critic_adam.minimize(q1_loss + q2_loss + value_loss, rate);
        self.alpha_adam.minimize(alpha_loss, rate);
        for (leader, follower) in &self.followers {
            let at = self
                .critic_adam
                .params()
                .iter()
                .position(|param| param == leader)
                .expect("the value network is trained");
            graph.assign(follower, stepped[at] * self.tau + graph.param(follower) * (1.0 - self.tau));
        }

        let mut outputs = vec![
            (POLICY_LOSS, policy_loss),
            (VALUE_LOSS, value_loss),
            ("Losses/Q1 Loss", q1_loss),
            ("Losses/Q2 Loss", q2_loss),
        ];
        outputs.push(("Policy/Continuous Entropy Coeff", continuous_alpha));
        outputs.extend(certainties.map(|_| ("Policy/Discrete Entropy Coeff", branch_alphas.mean_all())));
        outputs
    }
}

/// Sequences of next observations start from the value network's memory after each first step.
fn after_first_step<'g>(batch: &Batch<'g, '_>, memory: Option<Value<'g>>) -> Recall<'g> {
    let Some(memory) = memory else { return Recall::Nothing };
    let (sequences, sequence) = batch.sequences();
    let first_rows =
        batch.input("first rows", [sequences], |piece, input| input.push(piece.rows_before as f32));
    Recall::Sequences { memory: memory.detach().gather_rows(first_rows), sequence }
}
