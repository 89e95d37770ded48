//! Turns all of an agent's sensors into one row of features.

use lanista_graph::{Init, Linear, Scope, Shape, Value};

use super::attention::Attention;
use super::inputs::{ObservationBatch, Packing};
use super::layout::{Architecture, Blueprint, Part, Parts};
use super::normalizer::Normalizer;
use super::settings::{Conditioning, Network};
use super::visual::Visual;
use crate::env::{BehaviorSpec, PADDING_BELOW, SensorKind};
use crate::error::Error;

/// The width of entity embeddings, whatever `hidden_units` is.
fn embedding_width(architecture: Architecture) -> usize {
    match architecture {
        Architecture::MlAgents => 128,
        Architecture::Normalized => 32,
    }
}

#[derive(Clone, Debug)]
enum SensorEncoder {
    Vector,
    Image(Visual),
    Entities(Linear),
}

/// Vectors as they are and images through convolutions, side by side, and then attention over any entities.
#[derive(Clone, Debug)]
pub(crate) struct Encoder {
    sensors: Vec<SensorEncoder>,
    normalizer: Option<Normalizer>,
    /// Embeds the other sensors, to go in front of each entity.
    own: Option<Linear>,
    attention: Option<Attention>,
    /// The positions of the goal sensors among `parts`.
    goals: Vec<usize>,
    /// What the features are made of.
    pub parts: Parts,
}

#[derive(Clone, Copy)]
pub(crate) struct Encoded<'g> {
    pub features: Value<'g>,
    pub goal: Option<Value<'g>>,
    /// Which row of `goal` each row has, unless it has its own.
    pub goal_of_rows: Option<Value<'g>>,
}

impl Network {
    /// Refuses sensors that a network with these settings cannot encode. `key` is the path of the settings.
    pub(crate) fn check_sensors(&self, key: &str, spec: &BehaviorSpec) -> Result<(), Error> {
        let smallest = self.vis_encode_type.minimum_side();
        for (index, sensor) in spec.sensors.iter().enumerate() {
            let name = sensor.describe(index);
            match sensor.kind {
                kind @ SensorKind::Image { height, width, .. } if height.min(width) < smallest => {
                    return Err(Error::Unsuitable(format!(
                        "{name} is {kind}, but {key}.vis_encode_type needs at least {smallest}x{smallest}; enlarge the \
                         sensor, or choose match3 (from 5x5) or fully_connected (any size)"
                    )));
                }
                SensorKind::Entities { .. }
                    if sensor.goal && self.goal_conditioning_type == Conditioning::Hyper =>
                {
                    return Err(Error::Unsuitable(format!(
                        "{name} has variable length and cannot be a goal; set its Observation Type to Default"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Encoder {
    pub fn new(scope: &mut Scope<'_>, blueprint: Blueprint<'_>) -> Encoder {
        let Blueprint { spec, settings, architecture, .. } = blueprint;
        let embedding = embedding_width(architecture);
        let mut parts = Parts::new();
        let mut goals = Vec::new();
        for (index, sensor) in spec.sensors.iter().enumerate() {
            let width = match sensor.kind {
                SensorKind::Vector { len: 0 } | SensorKind::Entities { .. } => continue,
                SensorKind::Vector { len } => len,
                SensorKind::Image { .. } => settings.hidden_units,
            };
            if sensor.goal {
                goals.push(parts.len());
            }
            parts.push((Part::Sensor(index), width));
        }

        let init = match architecture {
            Architecture::MlAgents => Attention::init(embedding),
            Architecture::Normalized => Init::He(1.0),
        };
        let own_width = if parts.is_empty() { 0 } else { embedding };
        let mut sensors = Vec::new();
        for (index, sensor) in spec.sensors.iter().enumerate() {
            let mut scope = scope.at(format_args!("sensor/{index}"));
            sensors.push(match sensor.kind {
                SensorKind::Vector { .. } => SensorEncoder::Vector,
                SensorKind::Image { height, width, channels } => {
                    SensorEncoder::Image(Visual::new(&mut scope, blueprint, [height, width, channels]))
                }
                SensorKind::Entities { features, .. } => {
                    let inputs = [(Part::Features("own"), own_width), (Part::Growing("entity"), features)];
                    SensorEncoder::Entities(blueprint.layer_from(
                        &mut scope.at("embedding"),
                        &inputs,
                        embedding,
                        init,
                    ))
                }
            });
        }

        let mut own = None;
        let mut attention = None;
        if sensors.iter().any(|sensor| matches!(sensor, SensorEncoder::Entities(_))) {
            if own_width > 0 {
                own = Some(blueprint.layer_from(&mut scope.at("own"), &parts, embedding, init));
            }
            attention = Some(Attention::new(scope, embedding, init));
            parts.push((Part::Features("attention"), embedding));
        }
        let normalizer = settings.normalize.then(|| blueprint.normalizer.clone());
        Encoder { sensors, normalizer, own, attention, goals, parts }
    }

    /// The parts of the features that are goals.
    pub fn goal_parts(&self) -> Parts {
        self.goals.iter().map(|&at| self.parts[at]).collect()
    }

    pub fn forward<'g>(&self, observations: &ObservationBatch<'g>) -> Encoded<'g> {
        let scaled = |sensor, x| self.normalizer.as_ref().map_or(x, |normalizer| normalizer.apply(sensor, x));
        let mut encodings = Vec::new();
        let mut lists = Vec::new();
        for (index, (encoder, &x)) in self.sensors.iter().zip(&observations.sensors).enumerate() {
            match encoder {
                SensorEncoder::Vector if x.width() == 0 => {}
                SensorEncoder::Vector => encodings.push(scaled(index, x)),
                SensorEncoder::Image(visual) => {
                    let scale =
                        self.normalizer.as_ref().and_then(|normalizer| normalizer.scale(index, x.graph()));
                    encodings.push(visual.forward(x, scale));
                }
                SensorEncoder::Entities(embedding) => {
                    lists.push(EntityList { embedding, raw: x, scaled: scaled(index, x) });
                }
            }
        }
        let goal = |(number, &at): (usize, &usize)| match (&observations.goals, self.parts[at].0) {
            (Some(goals), Part::Sensor(sensor)) => scaled(sensor, goals.distinct[number]),
            _ => encodings[at],
        };
        let goals: Vec<Value<'g>> = self.goals.iter().enumerate().map(goal).collect();
        if let Some(attention) = &self.attention {
            let own = self.own.as_ref().map(|layer| layer.forward(Value::concat(&encodings, 1)).swish());
            encodings.push(match &observations.packing {
                Some(packing) => attend_packed(attention, packing, own, &lists),
                None => attend_padded(attention, observations, own, &lists),
            });
        }
        Encoded {
            features: Value::concat(&encodings, 1),
            goal: (!goals.is_empty()).then(|| Value::concat(&goals, 1)),
            goal_of_rows: observations.goals.as_ref().map(|goals| goals.of_rows),
        }
    }
}

/// The entities of one sensor. Only their raw values show which are padding.
#[derive(Clone, Copy)]
struct EntityList<'e, 'g> {
    embedding: &'e Linear,
    raw: Value<'g>,
    scaled: Value<'g>,
}

/// Each entity, with the agent's own embedding in front of it.
fn embed<'g>(list: EntityList<'_, 'g>, own: Option<Value<'g>>) -> Value<'g> {
    let axis = list.scaled.shape().len() - 1;
    list.embedding.forward(own.map_or(list.scaled, |own| Value::concat(&[own, list.scaled], axis))).swish()
}

fn attend_packed<'g>(
    attention: &Attention,
    packing: &Packing<'g>,
    own: Option<Value<'g>>,
    lists: &[EntityList<'_, 'g>],
) -> Value<'g> {
    let per_sensor = lists.iter().zip(&packing.positions).map(|(&list, &positions)| {
        let own = own.map(|own| own.gather_rows(packing.owners.gather_rows(positions)));
        let embedded = embed(list, own);
        if lists.len() == 1 { embedded } else { embedded.scatter_rows(positions, packing.owners.rows()) }
    });
    let joint = per_sensor.reduce(|all, more| all + more).expect("packing implies an entity sensor");
    attention.pool_packed(joint, packing.owners, packing.counts)
}

fn attend_padded<'g>(
    attention: &Attention,
    observations: &ObservationBatch<'g>,
    own: Option<Value<'g>>,
    lists: &[EntityList<'_, 'g>],
) -> Value<'g> {
    let mut embedded = Vec::new();
    let mut padding = Vec::new();
    for &list in lists {
        padding.push(list.raw.square().sum(2).flatten().less(list.raw.graph().scalar(PADDING_BELOW)));
        // Copies, since Barracuda cannot expand along an axis next to the batch.
        let capacity = list.raw.shape()[1].factor;
        let own = own.map(|own| own.reshape(Shape::rows(observations.rows, &[1, own.width()])));
        embedded.push(embed(list, own.map(|own| Value::concat(&vec![own; capacity], 1))));
    }
    attention.pool_padded(Value::concat(&embedded, 1), Value::concat(&padding, 1))
}
