//! Multi-agent posthumous credit assignment (Cohen et al., 2022). The actor and its loss are PPO's; the critic
//! attends over whoever is in the agent's group at each step.

use lanista_graph::{Adam, Init, Linear, Lstm, Param, Shape, TraceError, Value, Weights};

use super::{Estimates, VALUE_LOSS, ppo};
use crate::batch::{Batch, Piece};
use crate::model::Workshop;
use crate::networks::{Attention, Encoder, Entities, Mlp, Part, Seen, ValueHeads, flat_actions, remember};
use crate::{Computation, Model, Trajectory};

#[derive(Debug)]
pub struct Poca {
    /// The largest group seen so far.
    most_agents: Param,
    encoder: Encoder,
    /// The paper's `g`, and its `f`.
    observing: Linear,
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
    seen: Seen<'g>,
    /// The row of each member, and whether it is that row's own agent.
    owners: Value<'g>,
    is_own: Value<'g>,
    /// The members of each row.
    counts: Value<'g>,
    /// Where the mates stand in the list, and what they did.
    mates: Value<'g>,
    mate_actions: Value<'g>,
}

impl Poca {
    pub fn new(shop: &mut Workshop<'_>) -> Poca {
        let (blueprint, signals, mut scope) = (shop.blueprint, shop.signals, shop.scope());
        let (settings, scope) = (blueprint.settings, &mut scope.at("group_critic"));
        let (hidden, most_agents) = (settings.hidden_units, scope.state("most_agents", &[], 1.0));
        let (encoder, init) = (Encoder::new(scope, blueprint), Attention::init(hidden));
        let with_action = [encoder.parts.clone(), blueprint.spec.actions.flat_parts()].concat();
        let observing = blueprint.layer_from(&mut scope.at("observing"), &encoder.parts, hidden, init);
        let acting = blueprint.layer_from(&mut scope.at("acting"), &with_action, hidden, init);
        let attention = Attention::new(&mut scope.at("group"), hidden);
        let gain = (0.125 / hidden as f32).sqrt();
        let mlp = Mlp::new(
            scope,
            blueprint,
            &[(Part::Other("group"), hidden)],
            settings.num_layers.max(1),
            Init::He(gain),
        );
        let lstm = settings
            .memory
            .as_ref()
            .map(|memory| Lstm::new(&mut scope.at("lstm"), hidden, memory.memory_size / 2));
        let heads =
            ValueHeads::new(scope, blueprint, lstm.as_ref().map_or(hidden, Lstm::hidden) + 1, signals, &[]);
        let (actor_adam, critic_adam) =
            (shop.adam("actor", &["actor"]), shop.adam("group_critic", &["group_critic"]));
        Poca { most_agents, encoder, observing, acting, attention, mlp, lstm, heads, actor_adam, critic_adam }
    }

    pub fn notice_group_size(&self, trajectory: &Trajectory, weights: &mut Weights) {
        let most =
            (0..=trajectory.steps()).map(|row| 1 + trajectory.mates.at(row).len()).fold(1, usize::max) as f32;
        if most > weights.get(&self.most_agents).values()[0] {
            weights.get_mut(&self.most_agents).values_mut()[0] = most;
        }
    }

    /// The group's value, and the agent's baseline: the value given everything but its own action.
    pub fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g> {
        let Members { seen, owners, is_own, counts, mates, mate_actions } = members(batch);
        let encoded = self.encoder.forward(&seen).features;
        let observing = self.observing.forward(encoded).swish();
        let with_actions = Value::concat(
            &[encoded.gather_rows(mates), flat_actions(&batch.model.spec.actions, mate_actions)],
            1,
        );
        let counterfactual =
            observing * is_own + self.acting.forward(with_actions).swish().scatter_rows(mates, owners.rows());

        let fullness = counts * 2.0 / batch.graph.param(&self.most_agents) - 1.0;
        let critic = |entities, position| {
            let group = self.mlp.forward(self.attention.pool_packed(entities, owners, counts));
            let recall = batch.recall(|experience| &experience.critic_memories, position, 2);
            let (features, memory) = remember(self.lstm.as_ref(), group, recall);
            (self.heads.forward(Value::concat(&[features, fullness], 1)), memory)
        };
        let ((values, value_memory), (baselines, baseline_memory)) =
            (critic(observing, 0), critic(counterfactual, 1));
        let memory =
            value_memory.zip(baseline_memory).map(|(value, baseline)| Value::concat(&[value, baseline], 1));
        Estimates { values, baselines: Some(baselines), memory }
    }

    pub fn objectives(&self, model: &Model) -> Result<Vec<Computation>, TraceError> {
        let critic = Computation::objective("critic", model, |batch| {
            let Estimates { values, baselines, .. } = self.estimate(batch);
            let (returns, baselines, epsilon) =
                (ppo::returns(batch), baselines.expect("just computed"), batch.epsilon());
            let value_loss = (returns - values).square().mean_all();

            let old = batch.stored("baselines", returns.width(), |experience| &experience.baselines);
            let clipped = old + (baselines - old).max(-epsilon).min(epsilon);
            let baseline_loss = (returns - baselines).square().max((returns - clipped).square()).mean_all();

            self.critic_adam.minimize(0.5 * (value_loss + 0.5 * baseline_loss), batch.learning_rate());
            vec![(VALUE_LOSS, value_loss), ("Losses/Baseline Loss", baseline_loss)]
        });
        Ok(vec![ppo::actor_objective(model, &self.actor_adam)?, critic?])
    }
}

fn members<'g>(batch: &Batch<'g, '_>) -> Members<'g> {
    let (graph, first_input, columns) =
        (batch.graph, batch.graph.input_count(), batch.model.spec.actions.columns());
    let (members, all_mates) = (graph.extent("members"), graph.extent("mates"));
    let (owners, is_own) =
        (graph.input("owners", [members]), graph.input("is own", Shape::rows(members, &[1])));
    let counts = graph.input("members", Shape::rows(batch.rows, &[1]));
    let (mates, mate_actions) = (
        graph.input("mates", [all_mates]),
        graph.input("mates' actions", Shape::rows(all_mates, &[columns])),
    );
    let (seen, feed) = Seen::declare(graph, &batch.model.spec, members, Entities::Packed);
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
    Members { seen, owners, is_own, counts, mates, mate_actions }
}
