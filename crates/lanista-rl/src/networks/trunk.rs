//! From encoded sensors to a network's outputs: dense layers, goal conditioning, memory and value heads.

use lanista_graph::{Dim, Init, Linear, Lstm, Param, Scope, Shape, Value};

use super::encoder::{Encoded, Encoder};
use super::inputs::ObservationBatch;
use super::layout::{Architecture, Blueprint, Layout, Part, width};
use super::settings::Conditioning;

/// The memory that a network starts from. Networks without memory ignore it.
#[derive(Clone, Copy)]
pub enum RecurrentState<'g> {
    /// For a network without memory.
    None,
    /// `[rows, 1, size]`: each row is one step of its own agent.
    Step(Value<'g>),
    /// The rows are sequences of steps, one after another.
    Sequences {
        /// `[sequences, size]`.
        memory: Value<'g>,
        /// The sequence that each row belongs to.
        sequence: Value<'g>,
    },
}

/// The features after any LSTM, and the memory after each row.
pub(crate) fn apply_memory<'g>(
    lstm: Option<&Lstm>,
    x: Value<'g>,
    state: RecurrentState<'g>,
) -> (Value<'g>, Option<Value<'g>>) {
    let (features, memory) = match (lstm, state) {
        (Some(lstm), RecurrentState::Step(memory)) => lstm.step(x, memory),
        (Some(lstm), RecurrentState::Sequences { memory, sequence }) => lstm.sequences(x, memory, sequence),
        _ => return (x, None),
    };
    (features, Some(memory))
}

/// Dense layers, each followed by its architecture's activation.
#[derive(Clone, Debug)]
pub(crate) struct Mlp {
    layers: Vec<Linear>,
    architecture: Architecture,
}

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
            0 if blueprint.architecture == Architecture::Normalized => {
                // Without a bias, the norm would hide how far an input is from the mean.
                let scope = &mut scope.at("mlp/0");
                let weight = scope.param("weight", &[width(inputs), hidden], init);
                blueprint.record(&weight, Layout::inputs(0, inputs));
                Linear { weight, bias: scope.param("bias", &[hidden], Init::Uniform(1.0)) }
            }
            0 => blueprint.layer_from(&mut scope.at("mlp/0"), inputs, hidden, init),
            _ => Linear::new(&mut scope.at("mlp").at(index), hidden, hidden, init),
        };
        Mlp { layers: (0..layers).map(layer).collect(), architecture: blueprint.architecture }
    }

    pub fn forward<'g>(&self, x: Value<'g>) -> Value<'g> {
        self.layers.iter().fold(x, |x, layer| match self.architecture {
            Architecture::MlAgents => layer.forward(x).swish(),
            Architecture::Normalized => layer.forward(x).fused_layer_norm().relu(),
        })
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
        let bias = scope.param("bias", &[hidden], Init::Constant(0.0));
        let mlp = Mlp::new(scope, blueprint, goal, 2, Init::He(1.0));
        let generated = width(inputs) * hidden;
        let init = Init::Uniform((generated as f32).sqrt().recip());
        let generator = Linear::new(&mut scope.at("generator"), hidden, generated, init);
        blueprint.record(&generator.weight, Layout { repeat: hidden, ..Layout::inputs(1, inputs) });
        blueprint.record(&generator.bias, Layout { repeat: hidden, ..Layout::inputs(0, inputs) });
        HyperLayer { bias, mlp, generator }
    }

    fn forward<'g>(&self, x: Value<'g>, goal: Value<'g>, goal_of_rows: Option<Value<'g>>) -> Value<'g> {
        let rows = x.rows();
        let inputs = x.width();
        let bias = x.graph().param(&self.bias);
        let weights = self.generator.forward(self.mlp.forward(goal).layer_norm());
        let weights = goal_of_rows.map_or(weights, |of_rows| weights.gather_rows(of_rows));
        let weights = weights.reshape(Shape::rows(rows, &[inputs, bias.width()]));
        (x.reshape([rows, Dim::ONE, inputs.into()]).matmul(weights).flatten() + bias).swish()
    }
}

/// Everything between the sensors and a network's heads.
#[derive(Clone, Debug)]
pub struct Trunk {
    pub(crate) encoder: Encoder,
    mlp: Mlp,
    hyper: Option<HyperLayer>,
    lstm: Option<Lstm>,
    /// The number of features it gives.
    pub width: usize,
}

impl Trunk {
    /// `extra` is what joins the encoded sensors, such as an action.
    pub fn new(scope: &mut Scope<'_>, blueprint: Blueprint<'_>, extra: &[(Part, usize)]) -> Trunk {
        let settings = blueprint.settings;
        let hidden = settings.hidden_units;
        let encoder = Encoder::new(scope, blueprint);
        let inputs = [&encoder.parts[..], extra].concat();

        // With a goal, the last layer is generated instead of plain.
        let goal = encoder.goal_parts();
        let is_conditioned = !goal.is_empty() && settings.goal_conditioning_type == Conditioning::Hyper;
        let plain_layers = settings.num_layers.max(1) - usize::from(is_conditioned);
        let mlp = Mlp::new(scope, blueprint, &inputs, plain_layers, Init::He(1.0));
        let last_inputs = if plain_layers == 0 { inputs } else { vec![(Part::Features("hidden"), hidden)] };
        let hyper =
            is_conditioned.then(|| HyperLayer::new(&mut scope.at("hyper"), blueprint, &last_inputs, &goal));

        let lstm = settings
            .memory
            .as_ref()
            .map(|memory| Lstm::new(&mut scope.at("lstm"), hidden, memory.memory_size / 2));
        Trunk { encoder, mlp, hyper, width: lstm.as_ref().map_or(hidden, Lstm::hidden), lstm }
    }

    /// The features, and the memory after each row.
    pub fn forward<'g>(
        &self,
        observations: &ObservationBatch<'g>,
        state: RecurrentState<'g>,
    ) -> (Value<'g>, Option<Value<'g>>) {
        self.after_encoder(self.encoder.forward(observations), None, state)
    }

    /// The part after the encoder, which can be run for several values of `extra`.
    pub(crate) fn after_encoder<'g>(
        &self,
        encoded: Encoded<'g>,
        extra: Option<Value<'g>>,
        state: RecurrentState<'g>,
    ) -> (Value<'g>, Option<Value<'g>>) {
        let inputs = extra.map_or(encoded.features, |extra| Value::concat(&[encoded.features, extra], 1));
        let mut x = self.mlp.forward(inputs);
        if let (Some(hyper), Some(goal)) = (&self.hyper, encoded.goal) {
            x = hyper.forward(x, goal, encoded.goal_of_rows);
        }
        apply_memory(self.lstm.as_ref(), x, state)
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
        let outputs = if choices.is_empty() { &[(Part::Features("value"), 1)] } else { choices };
        let head = |signal| {
            blueprint.layer_to(&mut scope.at("value").at(signal), inputs, outputs, Init::Xavier(1.0))
        };
        ValueHeads(signals.iter().map(head).collect())
    }

    /// The outputs of each head.
    pub fn each<'g>(&self, features: Value<'g>) -> Vec<Value<'g>> {
        self.0.iter().map(|head| head.forward(features)).collect()
    }

    /// The heads' outputs side by side.
    pub fn forward<'g>(&self, features: Value<'g>) -> Value<'g> {
        Value::concat(&self.each(features), 1)
    }
}
