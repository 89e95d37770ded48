//! Proximal policy optimisation (Schulman et al., 2017), as ML-Agents computes it: the ratio is taken and
//! clipped for each continuous dimension and each branch on its own, and the value loss is not clipped.

use lanista_graph::{Adam, TraceError, Value};

use super::{Estimates, POLICY_LOSS, VALUE_LOSS};
use crate::batch::{Batch, Outputs};
use crate::model::Workshop;
use crate::networks::{Body, Policy, ValueHeads};
use crate::{Computation, Model};

#[derive(Debug)]
pub struct Ppo {
    /// `None` if the heads sit on the actor's body.
    body: Option<Body>,
    heads: ValueHeads,
    /// Adam treats each parameter on its own, so two optimisers take exactly the steps of one.
    actor_adam: Adam,
    critic_adam: Adam,
}

impl Ppo {
    pub fn new(shop: &mut Workshop<'_>, actor_width: usize, shared_critic: bool) -> Ppo {
        let (blueprint, signals) = (shop.blueprint, shop.signals);
        let body = (!shared_critic).then(|| Body::new(&mut shop.scope().at("critic"), blueprint, &[]));
        let heads = ValueHeads::new(&mut shop.scope().at("critic"), blueprint, actor_width, signals, &[]);
        Ppo {
            body,
            heads,
            actor_adam: shop.adam("actor", &["actor"]),
            critic_adam: shop.adam("critic", &["critic"]),
        }
    }

    pub fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g> {
        let body = self.body.as_ref().unwrap_or(&batch.model.actor.body);
        let (features, memory) =
            body.forward(batch.seen(), batch.recall(|experience| &experience.critic_memories, 0, 1));
        Estimates { values: self.heads.forward(features), baselines: None, memory }
    }

    pub fn objectives(&self, model: &Model) -> Result<Vec<Computation>, TraceError> {
        if self.body.is_none() {
            return Ok(vec![Computation::trace("actor", model, |batch| self.shared_objective(batch))?]);
        }
        let critic = Computation::objective("critic", model, |batch| {
            let loss = value_loss(batch, self.estimate(batch).values);
            self.critic_adam.minimize(0.5 * loss, batch.learning_rate());
            vec![(VALUE_LOSS, loss)]
        });
        Ok(vec![actor_objective(model, &self.actor_adam)?, critic?])
    }

    fn shared_objective<'g>(&self, batch: &Batch<'g, '_>) -> Outputs<'g> {
        let (policy, policy_loss, with_entropy) = policy_loss(batch);
        // With memory the critic starts each sequence from a memory of its own, so the body runs again.
        let values = if policy.memory.is_some() {
            self.estimate(batch).values
        } else {
            self.heads.forward(policy.features)
        };
        let value_loss = value_loss(batch, values);
        self.actor_adam.minimize(with_entropy + 0.5 * value_loss, batch.learning_rate());
        self.critic_adam.minimize(0.5 * value_loss, batch.learning_rate());
        let [policy_loss, value_loss] = [policy_loss, value_loss].map(Value::all_reduce);
        vec![(POLICY_LOSS, policy_loss.abs()), (VALUE_LOSS, value_loss)]
    }
}

pub fn actor_objective(model: &Model, adam: &Adam) -> Result<Computation, TraceError> {
    Computation::trace("actor", model, |batch| {
        let (_, loss, with_entropy) = policy_loss(batch);
        adam.minimize(with_entropy, batch.learning_rate());
        // The size of the whole minibatch's loss, which is less than that of its parts' losses.
        vec![(POLICY_LOSS, loss.all_reduce().abs())]
    })
}

/// The policy, its clipped surrogate loss, and that loss less the entropy bonus.
fn policy_loss<'g>(batch: &Batch<'g, '_>) -> (Policy<'g>, Value<'g>, Value<'g>) {
    let policy = batch.model.actor.forward(batch.seen(), batch.allowed(), batch.actor_recall());
    let (actions, advantages, epsilon) = (batch.actions(), batch.advantages(), batch.epsilon());
    let old = batch
        .stored("log-probabilities", actions.width(), |experience| &experience.trajectory.log_probabilities);
    let ratio = (policy.log_probabilities(actions) - old).exp();
    let clipped = ratio.max(1.0 - epsilon).min(1.0 + epsilon);
    let loss = -(ratio * advantages).min(clipped * advantages).mean_all();
    let with_entropy = loss - batch.beta() * policy.entropy().mean_all();
    (policy, loss, with_entropy)
}

pub fn returns<'g>(batch: &Batch<'g, '_>) -> Value<'g> {
    batch.stored("returns", batch.model.signals.len(), |experience| &experience.returns)
}

fn value_loss<'g>(batch: &Batch<'g, '_>, values: Value<'g>) -> Value<'g> {
    (returns(batch) - values).square().mean_all()
}
