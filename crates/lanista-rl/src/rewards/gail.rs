//! Generative adversarial imitation (Ho and Ermon, 2016) with a gradient penalty, and optionally the
//! variational bottleneck of VAIL (Peng et al., 2018).

use std::sync::Arc;

use lanista_graph::{Adam, Distribution, Init, Linear, Param, Value, Weights};

use super::settings;
use crate::buffers::{Batch, DemonstrationBuffer, Output};
use crate::env::{BehaviorSpec, Status};
use crate::networks::{
    Architecture, Blueprint, EntityLayout, ModelBuilder, Moments, Normalizer, ObservationBatch, Part,
    RecurrentState, Trunk, flat_actions,
};

const EPSILON: f32 = 1e-7;
const PENALTY_WEIGHT: f32 = 10.0;
const CODE_SIZE: usize = 128;
/// The information that the bottleneck should let through.
const INFORMATION: f32 = 0.5;
/// How fast the bottleneck's weight adapts.
const BETA_RATE: f32 = 5e-4;

#[derive(Debug)]
pub struct Gail {
    normalizer: Normalizer,
    trunk: Trunk,
    bottleneck: Option<Bottleneck>,
    head: Linear,
    use_actions: bool,
    adam: Adam,
    learning_rate: f32,
}

#[derive(Debug)]
struct Bottleneck {
    sigma: Param,
    beta: Param,
    mean: Linear,
}

/// Whose steps a batch holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Player {
    Policy,
    Expert,
}

impl Gail {
    pub fn new(builder: &mut ModelBuilder<'_>, settings: &settings::Gail) -> Gail {
        let network = settings.network_settings.without_memory();
        let shared = builder.blueprint;
        let mut top = builder.scope();
        let scope = &mut top.at("gail");

        let normalizer = Normalizer::new(scope, shared.spec, shared.architecture);
        let blueprint = Blueprint { normalizer: &normalizer, ..shared.with(&network) };
        let action_parts = [blueprint.spec.actions.flat_parts(), vec![(Part::Features("done"), 1)]].concat();
        let trunk = Trunk::new(scope, blueprint, if settings.use_actions { &action_parts } else { &[] });
        let bottleneck = settings.use_vail.then(|| Bottleneck {
            sigma: scope.param("sigma", &[CODE_SIZE], Init::Constant(1.0)),
            beta: scope.state("beta", &[], 0.0),
            mean: Linear::new(&mut scope.at("code"), trunk.width, CODE_SIZE, Init::He(0.1)),
        });
        let head_inputs = if settings.use_vail { CODE_SIZE } else { trunk.width };
        let head = Linear::new(&mut scope.at("head"), head_inputs, 1, Init::Xavier(0.2));
        Gail {
            normalizer,
            trunk,
            bottleneck,
            head,
            use_actions: settings.use_actions,
            adam: builder.adam("gail", &["gail"]),
            learning_rate: settings.learning_rate as f32,
        }
    }

    pub fn normalize_by(&self, spec: &BehaviorSpec, recorded: &DemonstrationBuffer, weights: &mut Weights) {
        let mut moments = Moments::new(spec, Architecture::MlAgents);
        for experience in recorded.sequences().experiences() {
            moments.add(&experience.trajectory.observations, experience.trajectory.steps());
        }
        self.normalizer.write(&moments, weights);
    }

    /// Each sensor and then, if used, the action in the game's units with whether it ended the episode.
    /// Entities keep their padding, so that the policy's and the expert's can be mixed element by element.
    fn inputs<'g>(&self, batch: &Batch<'g, '_>, player: Player) -> Vec<Value<'g>> {
        let spec = &batch.network.spec.actions;
        let mut inputs = batch.declare_observations(0, EntityLayout::Padded).sensors;
        if self.use_actions {
            let flat = flat_actions(spec, batch.actions());
            let mut continuous = flat.columns(0, spec.continuous);
            if player == Player::Policy {
                continuous = batch.network.actor.stored_for_game(continuous);
            }
            let ended = batch.ends(|status| status != Status::Deciding);
            inputs
                .push(Value::concat(&[continuous, flat.columns(spec.continuous, spec.choices()), ended], 1));
        }
        inputs
    }

    /// The probability that each row is the expert's, and the bottleneck's code before any noise.
    fn discriminate<'g>(&self, inputs: &[Value<'g>], noisy: bool) -> (Value<'g>, Value<'g>) {
        let (sensors, action) = inputs.split_at(inputs.len() - usize::from(self.use_actions));
        let encoded = self.trunk.encoder.forward(&ObservationBatch::padded(sensors.to_vec()));
        let (features, _) = self.trunk.after_encoder(encoded, action.first().copied(), RecurrentState::None);
        let code = self.bottleneck.as_ref().map_or(features, |bottleneck| bottleneck.mean.forward(features));
        let sent = match &self.bottleneck {
            Some(Bottleneck { sigma, .. }) if noisy => {
                code + code.noise_like(Distribution::Normal) * code.graph().param(sigma)
            }
            _ => code,
        };
        (self.head.forward(sent).sigmoid(), code)
    }

    pub fn reward<'g>(&self, batch: &Batch<'g, '_>) -> Value<'g> {
        let (estimate, _) = self.discriminate(&self.inputs(batch, Player::Policy), false);
        -(1.0 - estimate * (1.0 - EPSILON)).ln()
    }

    pub fn objective<'g>(
        &self,
        batch: &Batch<'g, '_>,
        recorded: Arc<DemonstrationBuffer>,
    ) -> Vec<Output<'g>> {
        let graph = batch.graph;
        let own_inputs = self.inputs(batch, Player::Policy);
        let expert_inputs = self.inputs(&batch.drawn_from(recorded), Player::Expert);
        let (own, own_code) = self.discriminate(&own_inputs, true);
        let (expert, expert_code) = self.discriminate(&expert_inputs, true);

        let cross_entropy = -((expert + EPSILON).ln() + (1.0 - own + EPSILON).ln()).mean_all();
        let penalty = PENALTY_WEIGHT * self.gradient_penalty(&own_inputs, &expert_inputs);
        let mut outputs = vec![
            Output::loss("Losses/GAIL Loss", cross_entropy),
            Output::metric("Policy/GAIL Policy Estimate", own.mean_all()),
            Output::metric("Policy/GAIL Expert Estimate", expert.mean_all()),
            Output::loss("Policy/GAIL Grad Mag Loss", penalty),
        ];
        let mut loss = cross_entropy + penalty;
        if let Some(Bottleneck { sigma, beta, .. }) = &self.bottleneck {
            let variance = graph.param(sigma).square();
            let divergences =
                0.5 * (expert_code.square() + own_code.square()) + variance - 1.0 - variance.ln();
            let divergence = divergences.sum(1).mean_all();
            // The gradient sees the weight after its own step, as in ML-Agents.
            let next_beta =
                (graph.param(beta) + BETA_RATE * (divergence.detach().all_reduce() - INFORMATION)).relu();
            loss = loss + next_beta * (divergence - INFORMATION);
            graph.assign(beta, next_beta);
            outputs.push(Output::metric("Policy/GAIL Beta", next_beta));
            outputs.push(Output::loss("Losses/GAIL KL Loss", divergence));
        }
        self.adam.minimize(loss, graph.scalar(self.learning_rate));
        outputs
    }

    /// How far the discriminator's slope is from one, at random mixtures of the two batches.
    ///
    /// All vectors share one norm. An image has one for each pixel, and a list one for each feature.
    fn gradient_penalty<'g>(&self, own: &[Value<'g>], expert: &[Value<'g>]) -> Value<'g> {
        let mix = |(&own, &expert): (&Value<'g>, &Value<'g>)| {
            let share = own.noise_like(Distribution::Uniform);
            share * own + (1.0 - share) * expert
        };
        let mixed: Vec<Value<'g>> = own.iter().zip(expert).map(mix).collect();
        let (estimate, _) = self.discriminate(&mixed, true);
        let slopes = estimate.gradients(&mixed).into_iter().filter(|slope| slope.width() > 0);
        let (vectors, mut groups): (Vec<_>, Vec<_>) = slopes.partition(|slope| slope.shape().len() == 2);
        if !vectors.is_empty() {
            groups.push(Value::concat(&vectors, 1));
        }
        let mut total = own[0].graph().scalar(0.0);
        for slope in &groups {
            let axis = if slope.shape().len() == 4 { 3 } else { 1 };
            total = total + ((slope.square().sum(axis) + EPSILON).sqrt() - 1.0).square().mean_all();
        }
        total / groups.len() as f32
    }
}
