//! The intrinsic curiosity module (Pathak et al., 2017): the error in predicting an action's outcome, in
//! features that were learnt by telling the action from its outcome.

use lanista_graph::{Adam, Init, Linear, Param, Value};

use crate::batch::{Batch, Outputs};
use crate::model::Workshop;
use crate::networks::{Body, Part, Recall, flat_actions};
use crate::settings;

const HIDDEN: usize = 256;
const FORWARD_SHARE: f32 = 0.2;
const LOSS_SCALE: f32 = 10.0;

#[derive(Debug)]
pub struct Curiosity {
    body: Body,
    inverse: Linear,
    continuous: Option<Linear>,
    discrete: Option<Linear>,
    forward: [Linear; 2],
    /// Zero until the first update, since an untrained error means nothing.
    trained: Param,
    adam: Adam,
    learning_rate: f32,
}

impl Curiosity {
    pub fn new(shop: &mut Workshop<'_>, settings: &settings::Curiosity) -> Curiosity {
        let network = settings.network_settings.without_memory();
        let (blueprint, mut scope) = (shop.blueprint.with(&network), shop.scope());
        let (scope, actions) = (&mut scope.at("curiosity"), &blueprint.spec.actions);
        let body = Body::new(scope, blueprint, &[]);
        let inverse = Linear::new(&mut scope.at("inverse"), 2 * body.width, HIDDEN, Init::He(1.0));
        let mut head =
            |name, parts: Vec<_>| blueprint.layer_to(&mut scope.at(name), HIDDEN, &parts, Init::Xavier(1.0));
        let continuous = (actions.continuous > 0).then(|| head("continuous", actions.continuous_part()));
        let discrete = (actions.choices() > 0).then(|| head("discrete", actions.branch_parts()));
        let inputs = [vec![(Part::Other("state"), body.width)], actions.flat_parts()].concat();
        let forward = [
            blueprint.layer_from(&mut scope.at("forward/0"), &inputs, HIDDEN, Init::He(1.0)),
            Linear::new(&mut scope.at("forward/1"), HIDDEN, body.width, Init::Xavier(1.0)),
        ];
        let (trained, learning_rate) = (scope.state("trained", &[], 0.0), settings.learning_rate as f32);
        Curiosity {
            body,
            inverse,
            continuous,
            discrete,
            forward,
            trained,
            adam: shop.adam("curiosity", &["curiosity"]),
            learning_rate,
        }
    }

    /// The features before and after each action, and the forward model's error.
    fn predict<'g>(&self, batch: &Batch<'g, '_>) -> [Value<'g>; 3] {
        let [before, after] =
            [batch.seen(), batch.seen_next()].map(|seen| self.body.forward(seen, Recall::Nothing).0);
        let inputs = Value::concat(&[before, flat_actions(&batch.model.spec.actions, batch.actions())], 1);
        let predicted = self.forward[1].forward(self.forward[0].forward(inputs).swish());
        [before, after, 0.5 * (after - predicted).square().sum(1)]
    }

    /// Capped so that it is at most one once multiplied by `strength`.
    pub fn reward<'g>(&self, batch: &Batch<'g, '_>, strength: f32) -> Value<'g> {
        let [.., error] = self.predict(batch);
        error.min(batch.graph.scalar(strength.recip())) * batch.graph.param(&self.trained)
    }

    pub fn objective<'g>(&self, batch: &Batch<'g, '_>) -> Outputs<'g> {
        let (graph, spec, actions) = (batch.graph, &batch.model.spec.actions, batch.actions());
        let [before, after, error] = self.predict(batch);
        let hidden = self.inverse.forward(Value::concat(&[before, after], 1)).swish();
        let mut misses = Vec::new();
        misses.extend(
            self.continuous
                .as_ref()
                .map(|head| (actions.columns(0, spec.continuous) - head.forward(hidden)).square()),
        );
        if let Some(logits) = self.discrete.as_ref().map(|head| head.forward(hidden)) {
            for ((start, size), at) in spec.branch_ranges().zip(spec.continuous..) {
                misses.push(
                    -(logits.columns(start, size).softmax() + 1e-10).ln()
                        * actions.columns(at, 1).one_hot(size),
                );
            }
        }
        let (forward_loss, inverse_loss) = (error.mean_all(), Value::concat(&misses, 1).sum(1).mean_all());
        let loss = LOSS_SCALE * (FORWARD_SHARE * forward_loss + (1.0 - FORWARD_SHARE) * inverse_loss);
        self.adam.minimize(loss, graph.scalar(self.learning_rate));
        graph.assign(&self.trained, graph.scalar(1.0));
        vec![("Losses/Curiosity Forward Loss", forward_loss), ("Losses/Curiosity Inverse Loss", inverse_loss)]
    }
}
