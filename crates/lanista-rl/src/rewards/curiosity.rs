//! The intrinsic curiosity module (Pathak et al., 2017): the error in predicting an action's outcome, in
//! features that were learnt by telling the action from its outcome.

use lanista_graph::{Adam, Init, Linear, Param, Value};

use super::settings;
use crate::buffers::{Batch, Output};
use crate::networks::{ModelBuilder, Part, RecurrentState, Trunk, flat_actions};

const HIDDEN: usize = 256;
/// The paper's β.
const FORWARD_SHARE: f32 = 0.2;
const LOSS_SCALE: f32 = 10.0;

#[derive(Debug)]
pub struct Curiosity {
    trunk: Trunk,
    /// The inverse model, with a head for each kind of action.
    inverse: Linear,
    continuous: Option<Linear>,
    discrete: Option<Linear>,
    forward: [Linear; 2],
    /// Zero until the first update, since an untrained error means nothing.
    trained: Param,
    adam: Adam,
    learning_rate: f32,
}

struct Prediction<'g> {
    /// The features before and after each action.
    before: Value<'g>,
    after: Value<'g>,
    /// The forward model's error.
    error: Value<'g>,
}

impl Curiosity {
    pub fn new(builder: &mut ModelBuilder<'_>, settings: &settings::Curiosity) -> Curiosity {
        let network = settings.network_settings.without_memory();
        let blueprint = builder.blueprint.with(&network);
        let actions = &blueprint.spec.actions;
        let mut top = builder.scope();
        let scope = &mut top.at("curiosity");

        let trunk = Trunk::new(scope, blueprint, &[]);
        let inverse = Linear::new(&mut scope.at("inverse"), 2 * trunk.width, HIDDEN, Init::He(1.0));
        let mut head =
            |name, parts: Vec<_>| blueprint.layer_to(&mut scope.at(name), HIDDEN, &parts, Init::Xavier(1.0));
        let continuous = (actions.continuous > 0).then(|| head("continuous", actions.continuous_part()));
        let discrete = (actions.choices() > 0).then(|| head("discrete", actions.branch_parts()));
        let inputs = [vec![(Part::Features("state"), trunk.width)], actions.flat_parts()].concat();
        let forward = [
            blueprint.layer_from(&mut scope.at("forward/0"), &inputs, HIDDEN, Init::He(1.0)),
            Linear::new(&mut scope.at("forward/1"), HIDDEN, trunk.width, Init::Xavier(1.0)),
        ];
        let trained = scope.state("trained", &[], 0.0);
        let adam = builder.adam("curiosity", &["curiosity"]);
        let learning_rate = settings.learning_rate as f32;
        Curiosity { trunk, inverse, continuous, discrete, forward, trained, adam, learning_rate }
    }

    fn predict<'g>(&self, batch: &Batch<'g, '_>) -> Prediction<'g> {
        let [before, after] = [batch.observations(), batch.next_observations()]
            .map(|observations| self.trunk.forward(observations, RecurrentState::None).0);
        let inputs = Value::concat(&[before, flat_actions(&batch.network.spec.actions, batch.actions())], 1);
        let predicted = self.forward[1].forward(self.forward[0].forward(inputs).swish());
        Prediction { before, after, error: 0.5 * (after - predicted).square().sum(1) }
    }

    /// Capped so that it is at most one once multiplied by `strength`.
    pub fn reward<'g>(&self, batch: &Batch<'g, '_>, strength: f32) -> Value<'g> {
        let error = self.predict(batch).error;
        error.min(batch.graph.scalar(strength.recip())) * batch.graph.param(&self.trained)
    }

    pub fn objective<'g>(&self, batch: &Batch<'g, '_>) -> Vec<Output<'g>> {
        let graph = batch.graph;
        let spec = &batch.network.spec.actions;
        let actions = batch.actions();
        let Prediction { before, after, error } = self.predict(batch);

        let hidden = self.inverse.forward(Value::concat(&[before, after], 1)).swish();
        let mut misses = Vec::new();
        if let Some(head) = &self.continuous {
            misses.push((actions.columns(0, spec.continuous) - head.forward(hidden)).square());
        }
        if let Some(head) = &self.discrete {
            let logits = head.forward(hidden);
            for ((start, size), column) in spec.branch_ranges().zip(spec.continuous..) {
                let surprises = -(logits.columns(start, size).softmax() + 1e-10).ln();
                misses.push(surprises * actions.columns(column, 1).one_hot(size));
            }
        }
        let forward_loss = error.mean_all();
        let inverse_loss = Value::concat(&misses, 1).sum(1).mean_all();

        let loss = LOSS_SCALE * (FORWARD_SHARE * forward_loss + (1.0 - FORWARD_SHARE) * inverse_loss);
        self.adam.minimize(loss, graph.scalar(self.learning_rate));
        graph.assign(&self.trained, graph.scalar(1.0));
        vec![
            Output::loss("Losses/Curiosity Forward Loss", forward_loss),
            Output::loss("Losses/Curiosity Inverse Loss", inverse_loss),
        ]
    }
}
