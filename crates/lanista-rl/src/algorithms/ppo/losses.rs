//! PPO's critic and losses, as ML-Agents computes them: the ratio is taken and clipped for each continuous
//! dimension and each branch on its own, and the value loss is not clipped.

use std::sync::Arc;

use lanista_graph::{Adam, TraceError, Value};

use super::Ppo;
use super::advantages::{ADVANTAGES, RETURNS};
use super::update::{ADVANTAGE_DEVIATION, ADVANTAGE_MEAN, BETA, EPSILON, PpoTrainer};
use crate::algorithms::critic::{Critic, Estimates};
use crate::algorithms::{Networks, POLICY_LOSS, Trainer, TrainerSetup, VALUE_LOSS};
use crate::buffers::{Batch, Computation, Output};
use crate::error::Error;
use crate::networks::settings::Network;
use crate::networks::{ModelBuilder, Policy, PolicyNetwork, Trunk, ValueHeads};
use crate::rollout::Trajectory;

#[derive(Debug)]
pub struct PpoNetworks {
    settings: Ppo,
    /// `None` if the heads sit on the actor's trunk.
    trunk: Option<Trunk>,
    heads: ValueHeads,
    /// Adam treats each parameter on its own, so two optimisers take exactly the steps of one.
    actor_adam: Adam,
    critic_adam: Adam,
}

impl PpoNetworks {
    pub fn new(builder: &mut ModelBuilder<'_>, policy: &PolicyNetwork, settings: &Ppo) -> PpoNetworks {
        let blueprint = builder.blueprint;
        let signals = builder.signals;
        let mut top = builder.scope();
        let scope = &mut top.at("critic");
        let trunk = (settings.shared_critic != Some(true)).then(|| Trunk::new(scope, blueprint, &[]));
        let heads = ValueHeads::new(scope, blueprint, policy.actor.trunk.width, signals, &[]);
        PpoNetworks {
            settings: settings.clone(),
            trunk,
            heads,
            actor_adam: builder.adam("actor", &["actor"]),
            critic_adam: builder.adam("critic", &["critic"]),
        }
    }

    /// The actor's step and then the critic's, or one step of both if they share a trunk.
    fn objectives(&self, network: &PolicyNetwork) -> Result<Vec<Computation>, TraceError> {
        if self.trunk.is_none() {
            return Ok(vec![Batch::trace("actor", network, |batch| self.shared_objective(batch))?]);
        }
        let critic = Batch::objective("critic", network, |batch| {
            let loss = value_loss(batch, self.estimate(batch).values);
            self.critic_adam.minimize(0.5 * loss, batch.learning_rate());
            vec![Output::loss(VALUE_LOSS, loss)]
        })?;
        Ok(vec![actor_objective(network, &self.actor_adam)?, critic])
    }

    fn shared_objective<'g>(&self, batch: &Batch<'g, '_>) -> Vec<Output<'g>> {
        let policy = batch.policy();
        let (surrogate, with_entropy) = policy_loss(batch, &policy);
        // With memory the critic starts each sequence from a memory of its own, so the trunk runs again.
        let values = match policy.memory {
            Some(_) => self.estimate(batch).values,
            None => self.heads.forward(policy.features),
        };
        let value_loss = value_loss(batch, values);
        self.actor_adam.minimize(with_entropy + 0.5 * value_loss, batch.learning_rate());
        self.critic_adam.minimize(0.5 * value_loss, batch.learning_rate());
        vec![shown_policy_loss(surrogate), Output::loss(VALUE_LOSS, value_loss.all_reduce())]
    }
}

impl Critic for PpoNetworks {
    fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g> {
        let trunk = self.trunk.as_ref().unwrap_or(&batch.network.actor.trunk);
        let (features, memory) = trunk.forward(batch.observations(), self.recurrent_state(batch, 0));
        Estimates { values: self.heads.forward(features), baselines: None, memory }
    }
}

impl Networks for PpoNetworks {
    fn trainer(self: Arc<Self>, setup: &mut TrainerSetup<'_>) -> Result<Box<dyn Trainer>, Error> {
        let objectives = self.objectives(setup.policy)?;
        Ok(Box::new(PpoTrainer::new(
            self.settings.clone(),
            self,
            objectives,
            Trajectory::is_terminal,
            setup,
        )?))
    }

    fn estimate_lengths(
        &self,
        steps: usize,
        network: &Network,
        signals: usize,
    ) -> Vec<(&'static str, usize)> {
        vec![(ADVANTAGES, steps), (RETURNS, steps * signals), self.stored_memories(steps, network)]
    }
}

pub fn actor_objective(network: &PolicyNetwork, adam: &Adam) -> Result<Computation, TraceError> {
    Batch::trace("actor", network, |batch| {
        let (surrogate, with_entropy) = policy_loss(batch, &batch.policy());
        adam.minimize(with_entropy, batch.learning_rate());
        vec![shown_policy_loss(surrogate)]
    })
}

/// The clipped surrogate loss, and that loss less the entropy bonus.
fn policy_loss<'g>(batch: &Batch<'g, '_>, policy: &Policy<'g>) -> (Value<'g>, Value<'g>) {
    let actions = batch.actions();
    let centred = batch.estimate(ADVANTAGES, 1) - batch.scheduled(ADVANTAGE_MEAN);
    let advantages = centred / (batch.scheduled(ADVANTAGE_DEVIATION) + 1e-10);
    let epsilon = batch.scheduled(EPSILON);
    let old = batch.log_probabilities();

    let ratio = (policy.log_probabilities(actions) - old).exp();
    let clipped = ratio.max(1.0 - epsilon).min(1.0 + epsilon);
    let surrogate = -(ratio * advantages).min(clipped * advantages).mean_all();
    (surrogate, surrogate - batch.scheduled(BETA) * policy.entropy().mean_all())
}

/// ML-Agents shows the absolute value. It is taken last, since the shares of a minibatch can cancel.
fn shown_policy_loss(surrogate: Value<'_>) -> Output<'_> {
    Output::loss(POLICY_LOSS, surrogate.all_reduce().abs())
}

fn value_loss<'g>(batch: &Batch<'g, '_>, values: Value<'g>) -> Value<'g> {
    (batch.estimate(RETURNS, values.width()) - values).square().mean_all()
}
