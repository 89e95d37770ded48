//! Generative adversarial imitation (Ho and Ermon, 2016) with a gradient penalty, and optionally the
//! variational bottleneck of VAIL (Peng et al., 2018).

use std::sync::Arc;

use lanista_graph::{Adam, Distribution, Init, Linear, Param, Value, Weights};

use crate::batch::{Batch, Outputs};
use crate::model::Workshop;
use crate::networks::{Blueprint, Body, Entities, Gaussian, Part, Recall, Seen, flat_actions};
use crate::settings::{self, TrainerType};
use crate::{BehaviorSpec, Moments, Normalizer, Status, Store};

const EPSILON: f32 = 1e-7;
const PENALTY_WEIGHT: f32 = 10.0;
const CODE_SIZE: usize = 128;
/// The information that the bottleneck should let through, and how fast its weight adapts.
const INFORMATION: f32 = 0.5;
const BETA_RATE: f32 = 5e-4;

#[derive(Debug)]
pub struct Gail {
    normalizer: Normalizer,
    body: Body,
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

impl Gail {
    pub fn new(shop: &mut Workshop<'_>, settings: &settings::Gail) -> Gail {
        let (network, shared, mut scope) =
            (settings.network_settings.without_memory(), shop.blueprint, shop.scope());
        let scope = &mut scope.at("gail");
        let normalizer = Normalizer::new(scope, shared.spec);
        let blueprint = Blueprint { normalizer: &normalizer, ..shared.with(&network) };
        let action_parts = [blueprint.spec.actions.flat_parts(), vec![(Part::Other("done"), 1)]].concat();
        let body = Body::new(scope, blueprint, if settings.use_actions { &action_parts } else { &[] });
        let bottleneck = settings.use_vail.then(|| Bottleneck {
            sigma: scope.param("sigma", &[CODE_SIZE], Init::Constant(1.0)),
            beta: scope.state("beta", &[], 0.0),
            mean: Linear::new(&mut scope.at("code"), body.width, CODE_SIZE, Init::He(0.1)),
        });
        let head = Linear::new(
            &mut scope.at("head"),
            if settings.use_vail { CODE_SIZE } else { body.width },
            1,
            Init::Xavier(0.2),
        );
        let (use_actions, learning_rate) = (settings.use_actions, settings.learning_rate as f32);
        Gail {
            normalizer,
            body,
            bottleneck,
            head,
            use_actions,
            adam: shop.adam("gail", &["gail"]),
            learning_rate,
        }
    }

    pub fn normalize_by(&self, spec: &BehaviorSpec, recorded: &Store, weights: &mut Weights) {
        let mut moments = Moments::new(spec);
        recorded.experiences().iter().for_each(|experience| moments.add(&experience.trajectory));
        self.normalizer.write(&moments, weights);
    }

    /// Each sensor and then, if used, the action in the game's units with whether it ended the episode.
    /// Entities keep their padding, so that the policy's and the expert's can be mixed element by element.
    fn inputs<'g>(&self, batch: &Batch<'g, '_>, recorded: bool) -> Vec<Value<'g>> {
        let (mut inputs, spec) = (batch.observations(0, Entities::Padded).sensors, &batch.model.spec.actions);
        if self.use_actions {
            let flat = flat_actions(spec, batch.actions());
            let in_game_units = recorded || batch.model.settings.trainer_type == TrainerType::Sac;
            let continuous = Gaussian::action_for_game(flat.columns(0, spec.continuous), in_game_units);
            let ended = batch.ends(|status| status != Status::Deciding);
            inputs
                .push(Value::concat(&[continuous, flat.columns(spec.continuous, spec.choices()), ended], 1));
        }
        inputs
    }

    /// The probability that each row is the expert's, and the bottleneck's code before any noise.
    fn discriminate<'g>(&self, inputs: &[Value<'g>], noisy: bool) -> (Value<'g>, Value<'g>) {
        let (sensors, action) = inputs.split_at(inputs.len() - usize::from(self.use_actions));
        let encoded = self.body.encoder.forward(&Seen::padded(sensors.to_vec()));
        let features = self.body.finish(encoded, action.first().copied(), Recall::Nothing).0;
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
        -(1.0 - self.discriminate(&self.inputs(batch, false), false).0 * (1.0 - EPSILON)).ln()
    }

    pub fn objective<'g>(&self, batch: &Batch<'g, '_>, recorded: Arc<Store>) -> Outputs<'g> {
        let (graph, own_inputs, expert_inputs) =
            (batch.graph, self.inputs(batch, false), self.inputs(&batch.drawn_from(recorded), true));
        let ((own, own_code), (expert, expert_code)) =
            (self.discriminate(&own_inputs, true), self.discriminate(&expert_inputs, true));
        let confusion = -((expert + EPSILON).ln() + (1.0 - own + EPSILON).ln()).mean_all();
        let penalty = PENALTY_WEIGHT * self.gradient_penalty(&own_inputs, &expert_inputs);
        let mut outputs = vec![
            ("Losses/GAIL Loss", confusion),
            ("Policy/GAIL Policy Estimate", own.mean_all()),
            ("Policy/GAIL Expert Estimate", expert.mean_all()),
            ("Policy/GAIL Grad Mag Loss", penalty),
        ];
        let mut loss = confusion + penalty;
        if let Some(Bottleneck { sigma, beta, .. }) = &self.bottleneck {
            let variance = graph.param(sigma).square();
            let divergence =
                (0.5 * (expert_code.square() + own_code.square()) + variance - 1.0 - variance.ln())
                    .sum(1)
                    .mean_all();
            // The gradient sees the weight after its own step, as in ML-Agents.
            let next_beta =
                (graph.param(beta) + BETA_RATE * (divergence.detach().all_reduce() - INFORMATION)).relu();
            loss = loss + next_beta * (divergence - INFORMATION);
            graph.assign(beta, next_beta);
            outputs.extend([("Policy/GAIL Beta", next_beta), ("Losses/GAIL KL Loss", divergence)]);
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
        let slopes =
            self.discriminate(&mixed, true).0.gradients(&mixed).into_iter().filter(|slope| slope.width() > 0);
        let (vectors, mut groups): (Vec<_>, Vec<_>) = slopes.partition(|slope| slope.shape().len() == 2);
        groups.extend((!vectors.is_empty()).then(|| Value::concat(&vectors, 1)));
        let penalties = groups.iter().map(|slope| {
            let axis = if slope.shape().len() == 4 { 3 } else { 1 };
            ((slope.square().sum(axis) + EPSILON).sqrt() - 1.0).square().mean_all()
        });
        penalties.fold(own[0].graph().scalar(0.0), |sum, penalty| sum + penalty) / groups.len() as f32
    }
}
