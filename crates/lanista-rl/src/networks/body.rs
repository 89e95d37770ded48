//! From observations to features: sensor encoders, dense layers, goal conditioning and memory.

use lanista_graph::{Dim, Init, Linear, Lstm, Param, Scope, Shape, Value};

use super::layout::width;
use super::visual::Visual;
use super::{Attention, Blueprint, Part, Parts, Seen};
use crate::observations::PADDING_BELOW;
use crate::settings::Conditioning;
use crate::{Normalizer, SensorKind};

/// The width of entity embeddings, whatever `hidden_units` is.
const EMBEDDING: usize = 128;

/// The memory that a network starts from. Networks without memory ignore it.
#[derive(Clone, Copy)]
pub enum Recall<'g> {
    Nothing,
    /// `[rows, 1, size]`: each row is one step of its own agent.
    Step(Value<'g>),
    /// `[sequences, size]`, and the sequence that each row belongs to.
    Sequences {
        memory: Value<'g>,
        sequence: Value<'g>,
    },
}

/// The features after any LSTM, and the memory after each row.
pub fn remember<'g>(lstm: Option<&Lstm>, x: Value<'g>, recall: Recall<'g>) -> (Value<'g>, Option<Value<'g>>) {
    let (features, memory) = match (lstm, recall) {
        (Some(lstm), Recall::Step(memory)) => lstm.step(x, memory),
        (Some(lstm), Recall::Sequences { memory, sequence }) => lstm.sequences(x, memory, sequence),
        _ => return (x, None),
    };
    (features, Some(memory))
}

#[derive(Clone, Debug)]
enum SensorEncoder {
    Vector,
    Image(Visual),
    Entities(Linear),
}

/// Turns all sensors into one row of features.
#[derive(Clone, Debug)]
pub struct Encoder {
    sensors: Vec<SensorEncoder>,
    normalizer: Option<Normalizer>,
    /// Embeds the other sensors, to go in front of each entity.
    own: Option<Linear>,
    attention: Option<Attention>,
    goals: Vec<usize>,
    pub parts: Parts,
}

#[derive(Clone, Copy)]
pub struct Encoded<'g> {
    pub features: Value<'g>,
    goal: Option<Value<'g>>,
    /// Which row of `goal` each row has, unless it has its own.
    goal_of_rows: Option<Value<'g>>,
}

impl Encoder {
    pub fn new(scope: &mut Scope<'_>, blueprint: Blueprint<'_>) -> Encoder {
        let Blueprint { spec, settings, .. } = blueprint;
        let part = |(index, sensor): (usize, &crate::Sensor)| match sensor.kind {
            SensorKind::Vector { len: 0 } | SensorKind::Entities { .. } => None,
            SensorKind::Vector { len } => Some((Part::Sensor(index), len)),
            SensorKind::Image { .. } => Some((Part::Sensor(index), settings.hidden_units)),
        };
        let mut parts: Parts = spec.sensors.iter().enumerate().filter_map(part).collect();
        let (init, has_own) = (Attention::init(EMBEDDING), !parts.is_empty());
        let encoder = |(index, sensor): (usize, &crate::Sensor)| {
            let mut scope = scope.at(format_args!("sensor/{index}"));
            match sensor.kind {
                SensorKind::Vector { .. } => SensorEncoder::Vector,
                SensorKind::Image { height, width, channels } => {
                    SensorEncoder::Image(Visual::new(&mut scope, blueprint, [height, width, channels]))
                }
                SensorKind::Entities { features, .. } => {
                    let inputs = [
                        (Part::Other("own"), if has_own { EMBEDDING } else { 0 }),
                        (Part::Other("entity"), features),
                    ];
                    SensorEncoder::Entities(blueprint.layer_from(
                        &mut scope.at("embedding"),
                        &inputs,
                        EMBEDDING,
                        init,
                    ))
                }
            }
        };
        let sensors: Vec<SensorEncoder> = spec.sensors.iter().enumerate().map(encoder).collect();
        let has_entities = sensors.iter().any(|sensor| matches!(sensor, SensorEncoder::Entities(_)));
        let own = (has_entities && has_own)
            .then(|| blueprint.layer_from(&mut scope.at("own"), &parts, EMBEDDING, init));
        let is_goal = |at: &usize| matches!(parts[*at].0, Part::Sensor(index) if spec.sensors[index].goal);
        let goals = (0..parts.len()).filter(is_goal).collect();
        parts.extend(has_entities.then_some((Part::Other("attention"), EMBEDDING)));
        let (attention, normalizer) = (
            has_entities.then(|| Attention::new(scope, EMBEDDING)),
            settings.normalize.then(|| blueprint.normalizer.clone()),
        );
        Encoder { sensors, normalizer, own, attention, goals, parts }
    }

    pub fn forward<'g>(&self, seen: &Seen<'g>) -> Encoded<'g> {
        let scaled = |sensor, x| self.normalizer.as_ref().map_or(x, |scale| scale.apply(sensor, x));
        let (mut encodings, mut lists) = (Vec::new(), Vec::new());
        for (index, (encoder, &x)) in self.sensors.iter().zip(&seen.sensors).enumerate() {
            match encoder {
                SensorEncoder::Vector if x.width() == 0 => {}
                SensorEncoder::Vector => encodings.push(scaled(index, x)),
                SensorEncoder::Image(visual) => encodings.push(visual.forward(x)),
                SensorEncoder::Entities(embedding) => lists.push((embedding, x)),
            }
        }
        let goal = |(number, &at): (usize, &usize)| match (&seen.goals, self.parts[at].0) {
            (Some(goals), Part::Sensor(sensor)) => scaled(sensor, goals.distinct[number]),
            _ => encodings[at],
        };
        let goals: Vec<Value<'g>> = self.goals.iter().enumerate().map(goal).collect();
        if let Some(attention) = &self.attention {
            let own = self.own.as_ref().map(|layer| layer.forward(Value::concat(&encodings, 1)).swish());
            encodings.push(attend(attention, seen, own, &lists));
        }
        Encoded {
            features: Value::concat(&encodings, 1),
            goal: (!goals.is_empty()).then(|| Value::concat(&goals, 1)),
            goal_of_rows: seen.goals.as_ref().map(|goals| goals.of_rows),
        }
    }
}

fn attend<'g>(
    attention: &Attention,
    seen: &Seen<'g>,
    own: Option<Value<'g>>,
    lists: &[(&Linear, Value<'g>)],
) -> Value<'g> {
    let embed = |layer: &Linear, own: Option<Value<'g>>, entities: Value<'g>| {
        let axis = entities.shape().len() - 1;
        layer.forward(own.map_or(entities, |own| Value::concat(&[own, entities], axis))).swish()
    };
    let Some(packing) = &seen.packing else {
        let per_sensor = |&(layer, entities): &(&Linear, Value<'g>)| {
            // Copies, since Barracuda cannot expand along an axis next to the batch.
            let repeat = |own: Value<'g>| {
                Value::concat(
                    &vec![own.reshape(Shape::rows(seen.rows, &[1, EMBEDDING])); entities.shape()[1].factor],
                    1,
                )
            };
            let padding = entities.square().sum(2).flatten().less(entities.graph().scalar(PADDING_BELOW));
            (embed(layer, own.map(repeat), entities), padding)
        };
        let (embedded, padding): (Vec<_>, Vec<_>) = lists.iter().map(per_sensor).unzip();
        return attention.pool_padded(Value::concat(&embedded, 1), Value::concat(&padding, 1));
    };
    let per_sensor = lists.iter().zip(&packing.positions).map(|(&(layer, entities), &positions)| {
        let embedded =
            embed(layer, own.map(|own| own.gather_rows(packing.owners.gather_rows(positions))), entities);
        if lists.len() == 1 { embedded } else { embedded.scatter_rows(positions, packing.owners.rows()) }
    });
    let joint = per_sensor.reduce(|all, more| all + more).expect("packing implies an entity sensor");
    attention.pool_packed(joint, packing.owners, packing.counts)
}

/// Dense layers, each followed by swish.
#[derive(Clone, Debug)]
pub struct Mlp(Vec<Linear>);

impl Mlp {
    pub fn new(
        scope: &mut Scope<'_>,
        blueprint: Blueprint<'_>,
        inputs: &[(Part, usize)],
        layers: usize,
        init: Init,
    ) -> Mlp {
        let hidden = blueprint.settings.hidden_units;
        let layer = |index| match index {
            0 => blueprint.layer_from(&mut scope.at("mlp/0"), inputs, hidden, init),
            _ => Linear::new(&mut scope.at("mlp").at(index), hidden, hidden, init),
        };
        Mlp((0..layers).map(layer).collect())
    }

    pub fn forward<'g>(&self, x: Value<'g>) -> Value<'g> {
        self.0.iter().fold(x, |x, layer| layer.forward(x).swish())
    }
}

/// A dense layer whose weights are generated from the goal.
#[derive(Clone, Debug)]
struct HyperLayer {
    bias: Param,
    mlp: Mlp,
    generator: Linear,
}

impl HyperLayer {
    fn new(
        scope: &mut Scope<'_>,
        blueprint: Blueprint<'_>,
        inputs: &[(Part, usize)],
        goal: &[(Part, usize)],
    ) -> HyperLayer {
        let hidden = blueprint.settings.hidden_units;
        let (bias, size) = (scope.param("bias", &[hidden], Init::Constant(0.0)), width(inputs) * hidden);
        let mlp = Mlp::new(scope, blueprint, goal, 2, Init::He(1.0));
        let generator = Linear::new(
            &mut scope.at("generator"),
            hidden,
            size,
            Init::Uniform((size as f32).sqrt().recip()),
        );
        blueprint.record(&generator.weight, 1, inputs, hidden, true);
        blueprint.record(&generator.bias, 0, inputs, hidden, true);
        HyperLayer { bias, mlp, generator }
    }

    fn forward<'g>(&self, x: Value<'g>, goal: Value<'g>, goal_of_rows: Option<Value<'g>>) -> Value<'g> {
        let (rows, inputs, bias) = (x.rows(), x.width(), x.graph().param(&self.bias));
        let weights = self.generator.forward(self.mlp.forward(goal).layer_norm());
        let weights = goal_of_rows.map_or(weights, |of_rows| weights.gather_rows(of_rows));
        let weights = weights.reshape(Shape::rows(rows, &[inputs, bias.width()]));
        (x.reshape([rows, Dim::ONE, inputs.into()]).matmul(weights).flatten() + bias).swish()
    }
}

/// Everything between the sensors and a network's heads.
#[derive(Clone, Debug)]
pub struct Body {
    pub encoder: Encoder,
    mlp: Mlp,
    hyper: Option<HyperLayer>,
    lstm: Option<Lstm>,
    /// The number of features it gives.
    pub width: usize,
}

impl Body {
    /// `extra` is what joins the encoded sensors, such as an action.
    pub fn new(scope: &mut Scope<'_>, blueprint: Blueprint<'_>, extra: &[(Part, usize)]) -> Body {
        let (settings, encoder) = (blueprint.settings, Encoder::new(scope, blueprint));
        let (hidden, inputs) = (settings.hidden_units, [&encoder.parts[..], extra].concat());
        let goal: Parts = encoder.goals.iter().map(|&at| encoder.parts[at]).collect();
        let conditioned = !goal.is_empty() && settings.goal_conditioning_type == Conditioning::Hyper;
        let plain_layers = settings.num_layers.max(1) - usize::from(conditioned);
        let mlp = Mlp::new(scope, blueprint, &inputs, plain_layers, Init::He(1.0));
        let last_inputs = if plain_layers == 0 { inputs } else { vec![(Part::Other("hidden"), hidden)] };
        let hyper =
            conditioned.then(|| HyperLayer::new(&mut scope.at("hyper"), blueprint, &last_inputs, &goal));
        let lstm = settings
            .memory
            .as_ref()
            .map(|memory| Lstm::new(&mut scope.at("lstm"), hidden, memory.memory_size / 2));
        Body { encoder, mlp, hyper, width: lstm.as_ref().map_or(hidden, Lstm::hidden), lstm }
    }

    /// The features, and the memory after each row.
    pub fn forward<'g>(&self, seen: &Seen<'g>, recall: Recall<'g>) -> (Value<'g>, Option<Value<'g>>) {
        self.finish(self.encoder.forward(seen), None, recall)
    }

    /// The part after the encoder, which can be run for several values of `extra`.
    pub fn finish<'g>(
        &self,
        encoded: Encoded<'g>,
        extra: Option<Value<'g>>,
        recall: Recall<'g>,
    ) -> (Value<'g>, Option<Value<'g>>) {
        let x = self
            .mlp
            .forward(extra.map_or(encoded.features, |extra| Value::concat(&[encoded.features, extra], 1)));
        let x = self
            .hyper
            .as_ref()
            .zip(encoded.goal)
            .map_or(x, |(hyper, goal)| hyper.forward(x, goal, encoded.goal_of_rows));
        remember(self.lstm.as_ref(), x, recall)
    }
}

/// One linear head for each reward signal.
#[derive(Clone, Debug)]
pub struct ValueHeads(Vec<Linear>);

impl ValueHeads {
    /// Each has one output, or one for each of `choices` if there are any.
    pub fn new(
        scope: &mut Scope<'_>,
        blueprint: Blueprint<'_>,
        inputs: usize,
        signals: &[&str],
        choices: &[(Part, usize)],
    ) -> ValueHeads {
        let outputs = if choices.is_empty() { &[(Part::Other("value"), 1)] } else { choices };
        let head = |signal| {
            blueprint.layer_to(&mut scope.at("value").at(signal), inputs, outputs, Init::Xavier(1.0))
        };
        ValueHeads(signals.iter().map(head).collect())
    }

    pub fn each<'g>(&self, features: Value<'g>) -> Vec<Value<'g>> {
        self.0.iter().map(|head| head.forward(features)).collect()
    }

    /// The heads' outputs side by side.
    pub fn forward<'g>(&self, features: Value<'g>) -> Value<'g> {
        Value::concat(&self.each(features), 1)
    }
}
