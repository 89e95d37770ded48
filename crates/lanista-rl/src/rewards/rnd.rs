//! Random network distillation (Burda et al., 2018): the error in imitating a fixed random network, which is
//! large where the agent has rarely been.

use lanista_graph::{Adam, Value};

use super::settings;
use crate::buffers::{Batch, Output};
use crate::networks::{ModelBuilder, RecurrentState, Trunk};

#[derive(Debug)]
pub struct Rnd {
    predictor: Trunk,
    target: Trunk,
    adam: Adam,
    learning_rate: f32,
}

impl Rnd {
    pub fn new(builder: &mut ModelBuilder<'_>, settings: &settings::Rnd) -> Rnd {
        let network = settings.network_settings.without_memory();
        let blueprint = builder.blueprint.with(&network);
        Rnd {
            predictor: Trunk::new(&mut builder.scope().at("rnd"), blueprint, &[]),
            target: Trunk::new(&mut builder.scope().at("rnd_target"), blueprint, &[]),
            adam: builder.adam("rnd", &["rnd"]),
            learning_rate: settings.learning_rate as f32,
        }
    }

    pub fn reward<'g>(&self, batch: &Batch<'g, '_>) -> Value<'g> {
        let (predicted, _) = self.predictor.forward(batch.observations(), RecurrentState::None);
        let (target, _) = self.target.forward(batch.observations(), RecurrentState::None);
        (predicted - target).square().sum(1)
    }

    pub fn objective<'g>(&self, batch: &Batch<'g, '_>) -> Vec<Output<'g>> {
        let loss = self.reward(batch).mean_all();
        self.adam.minimize(loss, batch.graph.scalar(self.learning_rate));
        vec![Output::loss("Losses/RND Loss", loss)]
    }
}
