//! MA-POCA's critic, and its losses.

use std::sync::Arc;

use lanista_graph::{Adam, Init, Linear, Lstm, Param, Shape, Value, Weights};

use crate::algorithms::critic::{Critic, Estimates};
use crate::algorithms::ppo::Ppo;
use crate::algorithms::ppo::advantages::{ADVANTAGES, BASELINES, RETURNS};
use crate::algorithms::ppo::losses::actor_objective;
use crate::algorithms::ppo::update::{EPSILON, PpoTrainer};
use crate::algorithms::{Networks, Trainer, TrainerSetup, VALUE_LOSS};
use crate::buffers::{Batch, Output, Piece};
use crate::error::Error;
use crate::networks::settings::Network;
use crate::networks::{
    Attention, Encoder, EntityLayout, Mlp, ModelBuilder, ObservationBatch, Part, ValueHeads, apply_memory,
    flat_actions,
};
use crate::rollout::Trajectory;

#[derive(Debug)]
pub struct PocaNetworks {
    settings: Ppo,
    /// The largest group seen so far.
    most_agents: Param,
    encoder: Encoder,
    /// The paper's `g`, which embeds an observation.
    observing: Linear,
    /// The paper's `f`, which embeds an observation with its action.
    acting: Linear,
    attention: Attention,
    mlp: Mlp,
    lstm: Option<Lstm>,
    heads: ValueHeads,
    actor_adam: Adam,
    critic_adam: Adam,
}

/// Each row's agent followed by its mates, in one list.
struct Members<'g> {
    observations: ObservationBatch<'g>,
    /// The row of each member.
    owners: Value<'g>,
    /// Whether each member is its row's own agent.
    is_own: Value<'g>,
    /// How many members each row has.
    counts: Value<'g>,
    /// Where the mates stand in the list.
    mates: Value<'g>,
    mate_actions: Value<'g>,
}

impl PocaNetworks {
    pub fn new(builder: &mut ModelBuilder<'_>, settings: &Ppo) -> PocaNetworks {
        let blueprint = builder.blueprint;
        let signals = builder.signals;
        let network = blueprint.settings;
        let hidden = network.hidden_units;
        let mut top = builder.scope();
        let scope = &mut top.at("group_critic");

        let most_agents = scope.state("most_agents", &[], 1.0);
        let encoder = Encoder::new(scope, blueprint);
        let with_action = [encoder.parts.clone(), blueprint.spec.actions.flat_parts()].concat();
        let init = Attention::init(hidden);
        let observing = blueprint.layer_from(&mut scope.at("observing"), &encoder.parts, hidden, init);
        let acting = blueprint.layer_from(&mut scope.at("acting"), &with_action, hidden, init);
        let attention = Attention::new(&mut scope.at("group"), hidden, Attention::init(hidden));
        let gain = (0.125 / hidden as f32).sqrt();
        let mlp = Mlp::new(
            scope,
            blueprint,
            &[(Part::Features("group"), hidden)],
            network.num_layers.max(1),
            Init::He(gain),
        );
        let lstm = network
            .memory
            .as_ref()
            .map(|memory| Lstm::new(&mut scope.at("lstm"), hidden, memory.memory_size / 2));
        // The heads also see how full the group is.
        let head_inputs = lstm.as_ref().map_or(hidden, Lstm::hidden) + 1;
        let heads = ValueHeads::new(scope, blueprint, head_inputs, signals, &[]);
        PocaNetworks {
            settings: settings.clone(),
            most_agents,
            encoder,
            observing,
            acting,
            attention,
            mlp,
            lstm,
            heads,
            actor_adam: builder.adam("actor", &["actor"]),
            critic_adam: builder.adam("group_critic", &["group_critic"]),
        }
    }

    /// Both the value and the baseline follow the returns. Only the baseline's loss is clipped.
    fn objective<'g>(&self, batch: &Batch<'g, '_>) -> Vec<Output<'g>> {
        let Estimates { values, baselines, .. } = self.estimate(batch);
        let baselines = baselines.expect("this critic gives baselines");
        let returns = batch.estimate(RETURNS, values.width());
        let epsilon = batch.scheduled(EPSILON);
        let value_loss = (returns - values).square().mean_all();

        let old = batch.estimate(BASELINES, values.width());
        let clipped = old + (baselines - old).max(-epsilon).min(epsilon);
        let baseline_loss = (returns - baselines).square().max((returns - clipped).square()).mean_all();

        self.critic_adam.minimize(0.5 * (value_loss + 0.5 * baseline_loss), batch.learning_rate());
        vec![Output::loss(VALUE_LOSS, value_loss), Output::loss("Losses/Baseline Loss", baseline_loss)]
    }
}

impl Critic for PocaNetworks {
    /// The group's value, and the agent's baseline: the value given everything but its own action.
    fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g> {
        let Members { observations, owners, is_own, counts, mates, mate_actions } = members(batch);
        let encoded = self.encoder.forward(&observations).features;
        let observing = self.observing.forward(encoded).swish();
        let mates_encoded = encoded.gather_rows(mates);
        let with_actions =
            Value::concat(&[mates_encoded, flat_actions(&batch.network.spec.actions, mate_actions)], 1);
        let counterfactual =
            observing * is_own + self.acting.forward(with_actions).swish().scatter_rows(mates, owners.rows());

        let fullness = counts * 2.0 / batch.graph.param(&self.most_agents) - 1.0;
        let critic = |entities, memory_position| {
            let group = self.mlp.forward(self.attention.pool_packed(entities, owners, counts));
            let (features, memory) =
                apply_memory(self.lstm.as_ref(), group, self.recurrent_state(batch, memory_position));
            (self.heads.forward(Value::concat(&[features, fullness], 1)), memory)
        };
        let (values, value_memory) = critic(observing, 0);
        let (baselines, baseline_memory) = critic(counterfactual, 1);
        let memory =
            value_memory.zip(baseline_memory).map(|(value, baseline)| Value::concat(&[value, baseline], 1));
        Estimates { values, baselines: Some(baselines), memory }
    }

    fn memories(&self) -> usize {
        2
    }

    fn observe(&self, trajectory: &Trajectory, weights: &mut Weights) {
        let sizes = (0..=trajectory.steps()).map(|row| 1 + trajectory.mates.at(row).len());
        let most = sizes.fold(1, usize::max) as f32;
        if most > weights.get(&self.most_agents).values()[0] {
            weights.get_mut(&self.most_agents).values_mut()[0] = most;
        }
    }
}

impl Networks for PocaNetworks {
    fn trainer(self: Arc<Self>, setup: &mut TrainerSetup<'_>) -> Result<Box<dyn Trainer>, Error> {
        let actor = actor_objective(setup.policy, &self.actor_adam)?;
        let critic = Batch::objective("critic", setup.policy, |batch| self.objective(batch))?;
        // An agent that leaves its group early still shares in what the others go on to earn.
        let is_terminal = |trajectory: &Trajectory| trajectory.is_terminal() && !trajectory.totals.outlived;
        Ok(Box::new(PpoTrainer::new(self.settings.clone(), self, vec![actor, critic], is_terminal, setup)?))
    }

    fn estimate_lengths(
        &self,
        steps: usize,
        network: &Network,
        signals: usize,
    ) -> Vec<(&'static str, usize)> {
        let memories = self.stored_memories(steps, network);
        vec![(ADVANTAGES, steps), (RETURNS, steps * signals), (BASELINES, steps * signals), memories]
    }
}

fn members<'g>(batch: &Batch<'g, '_>) -> Members<'g> {
    let graph = batch.graph;
    let spec = &batch.network.spec;
    let columns = spec.actions.columns();
    let first_input = graph.input_count();
    let all_members = graph.extent("members");
    let all_mates = graph.extent("mates");

    let owners = graph.input("owners", [all_members]);
    let is_own = graph.input("is own", Shape::rows(all_members, &[1]));
    let counts = graph.input("members", Shape::rows(batch.rows, &[1]));
    let mates = graph.input("mates", [all_mates]);
    let mate_actions = graph.input("mates' actions", Shape::rows(all_mates, &[columns]));
    let (observations, feed) = ObservationBatch::declare(graph, spec, all_members, EntityLayout::Packed);
    batch.feed(first_input, move |Piece { experience, steps, .. }, inputs| {
        let [owners, is_own, counts, mates, mate_actions, sensors @ ..] = inputs else {
            unreachable!("declared above")
        };
        let trajectory = &experience.trajectory;
        for step in steps.clone() {
            let present = trajectory.mates.at(step);
            for member in 0..=present.len() {
                if member > 0 {
                    mates.push(owners.len() as f32);
                }
                owners.push(counts.len() as f32);
                is_own.push((member == 0).into());
            }
            counts.push((1 + present.len()) as f32);
            mate_actions
                .extend_from_slice(&trajectory.mates.actions[present.start * columns..present.end * columns]);
            feed.append(sensors, &trajectory.observations, step..step + 1);
            feed.append(sensors, &trajectory.mates.observations, present);
        }
    });
    Members { observations, owners, is_own, counts, mates, mate_actions }
}
