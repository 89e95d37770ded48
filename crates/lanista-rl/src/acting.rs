//! Chooses actions.

use lanista_device::Executor;
use lanista_graph::{Graph, NoiseKey, Shape, Value, Weights};

use crate::batch::append_mask;
use crate::networks::{Entities, SensorFeed};
use crate::settings::TrainerType;
use crate::{Error, Model, Recall, Seen, Team};

/// The actor, planned for inference.
pub struct Acting {
    executor: Executor,
    sensors: SensorFeed,
    memory_size: usize,
}

/// One row for each decision, in order.
pub struct Decided<'a> {
    pub for_game: &'a [f32],
    pub(crate) actions: &'a [f32],
    pub(crate) log_probabilities: &'a [f32],
    pub entropies: &'a [f32],
    pub memories: &'a [f32],
}

impl Acting {
    pub fn new(model: &Model) -> Result<Acting, Error> {
        let (graph, settings) = (Graph::default(), &model.settings);
        let (rows, memory_size, deterministic) =
            (graph.extent("agents"), settings.memory_size(), settings.network_settings.deterministic);
        let allowed = graph.input("allowed", Shape::rows(rows, &[model.spec.actions.choices()]));
        let memory = graph.input("memory", Shape::rows(rows, &[1, memory_size]));
        let (seen, sensors) = Seen::declare(&graph, &model.spec, rows, Entities::Packed);
        let policy = model.actor.forward(&seen, Some(allowed), Recall::Step(memory));

        let continuous = policy
            .continuous
            .map(|gaussian| (gaussian, if deterministic { gaussian.mean } else { gaussian.draw() }));
        let choices = policy.choices(deterministic);
        let with_choices = |first| {
            Value::concat(&Option::into_iter(first).chain(choices.iter().copied()).collect::<Vec<_>>(), 1)
        };
        let for_game = with_choices(continuous.map(|(gaussian, draw)| gaussian.for_game(draw)));
        let (actions, log_probabilities) = match settings.trainer_type {
            TrainerType::Sac => (for_game, for_game.columns(0, 0)),
            _ => {
                let draws = with_choices(continuous.map(|(_, draw)| draw));
                (draws, policy.log_probabilities(draws))
            }
        };
        let program = graph.finish(&[
            for_game,
            actions,
            log_probabilities,
            policy.entropy(),
            policy.memory.unwrap_or(memory),
        ])?;
        Ok(Acting { executor: Executor::new(&program), sensors, memory_size })
    }

    /// Decides for each of a team's decisions, from its memory. An empty memory stands for zeros.
    pub fn decide<'m>(
        &mut self,
        team: &Team,
        memories: impl Iterator<Item = &'m [f32]>,
        weights: &Weights,
        key: NoiseKey,
    ) -> Result<Decided<'_>, Error> {
        let [allowed, memory, sensors @ ..] = self.executor.empty_inputs() else {
            unreachable!("declared in this order")
        };
        for (row, remembered) in team.decisions().zip(memories) {
            append_mask(team.allowed_at(row), allowed);
            memory.extend_from_slice(remembered);
            memory.grow(self.memory_size - remembered.len()).fill(0.0);
            self.sensors.append(sensors, &team.observations, row..row + 1);
        }
        self.executor.seed(key, 0);
        self.executor.run(weights)?;
        let [for_game, actions, log_probabilities, entropies, memories] =
            [0, 1, 2, 3, 4].map(|position| self.executor.output(position));
        if !entropies.iter().chain(for_game).all(|x| x.is_finite()) {
            let remedy = "set normalize: true, or scale the game's observations down";
            return Err(Error::NotFinite(format!("its policy gave a NaN or infinite action; {remedy}")));
        }
        Ok(Decided { for_game, actions, log_probabilities, entropies, memories })
    }
}
