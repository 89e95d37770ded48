//! Random network distillation (Burda et al., 2018): the error in imitating a fixed random network, which is
//! large where the agent has rarely been.

use lanista_graph::{Adam, Value};

use crate::batch::{Batch, Outputs};
use crate::model::Workshop;
use crate::networks::{Body, Recall};
use crate::settings;

#[derive(Debug)]
pub struct Rnd {
    predictor: Body,
    target: Body,
    adam: Adam,
    learning_rate: f32,
}

impl Rnd {
    pub fn new(shop: &mut Workshop<'_>, settings: &settings::Rnd) -> Rnd {
        let network = settings.network_settings.without_memory();
        let blueprint = shop.blueprint.with(&network);
        let [predictor, target] =
            ["rnd", "rnd_target"].map(|name| Body::new(&mut shop.scope().at(name), blueprint, &[]));
        Rnd {
            predictor,
            target,
            adam: shop.adam("rnd", &["rnd"]),
            learning_rate: settings.learning_rate as f32,
        }
    }

    pub fn reward<'g>(&self, batch: &Batch<'g, '_>) -> Value<'g> {
        let [predicted, target] =
            [&self.predictor, &self.target].map(|body| body.forward(batch.seen(), Recall::Nothing).0);
        (predicted - target).square().sum(1)
    }

    pub fn objective<'g>(&self, batch: &Batch<'g, '_>) -> Outputs<'g> {
        let loss = self.reward(batch).mean_all();
        self.adam.minimize(loss, batch.graph.scalar(self.learning_rate));
        vec![("Losses/RND Loss", loss)]
    }
}
