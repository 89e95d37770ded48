//! Chooses actions.

use lanista_device::Executor;
use lanista_graph::{Buffer, Graph, NoiseKey, Shape, Value, Weights};

use super::{RolloutNeeds, Totals, held_noise};
use crate::env::{AgentId, Team};
use crate::error::Error;
use crate::networks::{EntityLayout, ObservationBatch, PolicyNetwork, RecurrentState, SensorFeed};

/// A policy, planned for acting.
pub struct Inference {
    executor: Executor,
    sensors: SensorFeed,
    memory_size: usize,
    /// The branches that draw from held noise: all or none.
    held_branches: usize,
}

/// What a policy decided. Each field has one row for each decision, in order.
pub struct Decisions<'a> {
    /// The actions as the game should apply them.
    pub for_game: &'a [f32],
    pub(crate) actions: &'a [f32],
    pub(crate) log_probabilities: &'a [f32],
    /// The entropy of each decision.
    pub entropies: &'a [f32],
    /// The memory after each.
    pub memories: &'a [f32],
}

impl Inference {
    /// For playing as the exported model does.
    pub fn new(network: &PolicyNetwork) -> Result<Inference, Error> {
        Inference::plan(network, None)
    }

    /// For gathering steps to learn from.
    pub(crate) fn for_rollout(network: &PolicyNetwork, needs: RolloutNeeds) -> Result<Inference, Error> {
        Inference::plan(network, Some(needs))
    }

    fn plan(network: &PolicyNetwork, needs: Option<RolloutNeeds>) -> Result<Inference, Error> {
        let memory_size = network.settings.memory_size();
        let deterministic = network.settings.deterministic;
        let graph = Graph::default();
        let rows = graph.extent("agents");
        let allowed = graph.input("allowed", Shape::rows(rows, &[network.spec.actions.choices()]));
        let memory = graph.input("memory", Shape::rows(rows, &[1, memory_size]));
        let holds = needs.is_some_and(|needs| needs.held_choices) && !deterministic;
        let held_branches = if holds { network.spec.actions.branches.len() } else { 0 };
        let held = graph.input("held noise", Shape::rows(rows, &[held_branches]));
        let (observations, sensors) =
            ObservationBatch::declare(&graph, &network.spec, rows, EntityLayout::Packed);
        let state = RecurrentState::Step(memory);
        let policy = match needs {
            Some(_) => network.actor.forward(&observations, Some(allowed), state),
            None => network.play(&observations, Some(allowed), state),
        };

        let draw =
            policy.continuous.map(|gaussian| if deterministic { gaussian.mean } else { gaussian.draw() });
        let continuous = policy.continuous.zip(draw);
        let pick = |branch: usize| policy.branches[branch].ln().pick_categorical(held.columns(branch, 1));
        let choices =
            if holds { (0..held_branches).map(pick).collect() } else { policy.choices(deterministic) };
        let for_game = join(continuous.map(|(gaussian, draw)| gaussian.for_game(draw)), &choices);
        let actions = join(continuous.map(|(gaussian, draw)| gaussian.action(draw)), &choices);
        let log_probabilities = if needs.is_some_and(|needs| needs.log_probabilities) {
            policy.log_probabilities(join(draw, &choices))
        } else {
            actions.columns(0, 0)
        };
        let outputs =
            [for_game, actions, log_probabilities, policy.entropy(), policy.memory.unwrap_or(memory)];
        Ok(Inference {
            executor: Executor::new(&graph.finish(&outputs)?),
            sensors,
            memory_size,
            held_branches,
        })
    }

    /// Decides for each of a team's decisions, from its memory. An empty or missing memory stands for zeros.
    pub fn decide<'m>(
        &mut self,
        team: &Team,
        memories: impl IntoIterator<Item = &'m [f32]>,
        weights: &Weights,
        key: NoiseKey,
    ) -> Result<Decisions<'_>, Error> {
        self.decide_in_episodes(team, memories, |_| Totals::default(), weights, [key; 2])
    }

    /// `episode` says how far an agent has come. The first key is this exchange's, and the second the whole run's.
    pub(crate) fn decide_in_episodes<'m>(
        &mut self,
        team: &Team,
        memories: impl IntoIterator<Item = &'m [f32]>,
        episode: impl Fn(AgentId) -> Totals,
        weights: &Weights,
        [key, lasting_key]: [NoiseKey; 2],
    ) -> Result<Decisions<'_>, Error> {
        team.validate()?;
        let [allowed, memory, held, sensors @ ..] = self.executor.empty_inputs() else {
            unreachable!("declared in this order")
        };
        let mut memories = memories.into_iter();
        for row in team.decisions() {
            append_mask(team.allowed_at(row), allowed);
            match memories.next() {
                None | Some([]) => memory.grow(self.memory_size).fill(0.0),
                Some(remembered) => memory.extend_from_slice(remembered),
            }
            for branch in 0..self.held_branches {
                let agent = team.records[row].agent;
                held.push(held_noise::uniform(lasting_key.with(branch as u64), agent, episode(agent)));
            }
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
        Ok(Decisions { for_game, actions, log_probabilities, entropies, memories })
    }
}

/// Action rows, from any continuous values and each branch's choice.
fn join<'g>(continuous: Option<Value<'g>>, choices: &[Value<'g>]) -> Value<'g> {
    Value::concat(&[continuous.as_slice(), choices].concat(), 1)
}

pub(crate) fn append_mask(allowed: &[bool], input: &mut Buffer) {
    for (value, &allowed) in input.grow(allowed.len()).iter_mut().zip(allowed) {
        *value = allowed.into();
    }
}
