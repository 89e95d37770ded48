//! Layers: plain structs of parameters, each with one forward function.

use crate::{Dim, Init, Op, Param, Scope, Shape, Tensor, Value, Window};

/// A dense layer over the last axis.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[inputs, outputs]`.
    pub weight: Param,
    /// `[outputs]`.
    pub bias: Param,
}

impl Linear {
    /// Declares a weight that starts as `init` says, and a bias of zeros.
    pub fn new(scope: &mut Scope<'_>, inputs: usize, outputs: usize, init: Init) -> Linear {
        let weight = scope.param("weight", &[inputs, outputs], init);
        Linear { weight, bias: scope.param("bias", &[outputs], Init::Constant(0.0)) }
    }

    /// `x · weight + bias`.
    pub fn forward<'g>(&self, x: Value<'g>) -> Value<'g> {
        x.linear(x.graph.param(&self.weight), x.graph.param(&self.bias))
    }
}

/// A convolution over channels-last images, initialised as PyTorch does.
#[derive(Clone, Debug)]
pub struct Conv {
    /// `[size, size, channels, out]`.
    pub weight: Param,
    /// `[out]`.
    pub bias: Param,
    /// How the filter slides.
    pub window: Window,
}

impl Conv {
    /// Declares a filter from `channels` to `out` channels, and its bias.
    pub fn new(scope: &mut Scope<'_>, channels: usize, out: usize, window: Window) -> Conv {
        let init = Init::Uniform(((window.size * window.size * channels) as f32).sqrt().recip());
        let weight = scope.param("weight", &[window.size, window.size, channels, out], init);
        Conv { weight, bias: scope.param("bias", &[out], init), window }
    }

    /// Convolves `images` `[n, height, width, channels]`.
    pub fn forward<'g>(&self, images: Value<'g>) -> Value<'g> {
        images.conv(images.graph.param(&self.weight), Some(images.graph.param(&self.bias)), self.window)
    }
}

/// One LSTM layer with PyTorch's parameters. Its memory is the hidden state followed by the cell state.
#[derive(Clone, Debug)]
pub struct Lstm {
    /// `[inputs, 4 * hidden]`, with the gates in the order input, forget, cell, output.
    pub input_weight: Param,
    /// `[hidden, 4 * hidden]`.
    pub recurrent_weight: Param,
    /// `[4 * hidden]`.
    pub input_bias: Param,
    /// `[4 * hidden]`. It is added to the other bias; PyTorch keeps both.
    pub recurrent_bias: Param,
}

impl Lstm {
    /// Each gate's weights are Xavier-uniform on their own, and both biases start the forget gate at one.
    pub fn new(scope: &mut Scope<'_>, inputs: usize, hidden: usize) -> Lstm {
        let gate_init = |fan_in: usize| Init::Uniform((6.0 / (fan_in + hidden) as f32).sqrt());
        let bias = Tensor::from_fn(&[4 * hidden], |i| if i / hidden == 1 { 1.0 } else { 0.0 });
        Lstm {
            input_weight: scope.param("input_weight", &[inputs, 4 * hidden], gate_init(inputs)),
            recurrent_weight: scope.param("recurrent_weight", &[hidden, 4 * hidden], gate_init(hidden)),
            input_bias: scope.param_from("input_bias", bias.clone()),
            recurrent_bias: scope.param_from("recurrent_bias", bias),
        }
    }

    /// The length of the hidden state, which is half that of the memory.
    pub fn hidden(&self) -> usize {
        self.recurrent_weight.shape()[0]
    }

    /// The output and the memory after each row of packed sequences, laid out as for [`Value::lstm`].
    pub fn sequences<'g>(
        &self,
        x: Value<'g>,
        memory: Value<'g>,
        sequence: Value<'g>,
    ) -> (Value<'g>, Value<'g>) {
        let [input_weight, recurrent_weight, bias] = self.values(x);
        let states = x.linear(input_weight, bias).lstm(recurrent_weight, memory, sequence);
        (states.columns(0, self.hidden()), states)
    }

    /// One step for each row of `x`, from `memory` `[rows, 1, 2 * hidden]`: the output and the new memory.
    /// This is the form that can be exported.
    pub fn step<'g>(&self, x: Value<'g>, memory: Value<'g>) -> (Value<'g>, Value<'g>) {
        let [input_weight, recurrent_weight, bias] = self.values(x);
        let graph = x.graph;
        let hidden = self.hidden();
        let before = memory.flatten();
        let gates = x.linear(input_weight, bias) + before.columns(0, hidden).matmul(recurrent_weight);
        let [input, forget, candidate, output] =
            [0, 1, 2, 3].map(|gate| gates.columns(gate * hidden, hidden));
        let cell = forget.sigmoid() * before.columns(hidden, hidden) + input.sigmoid() * candidate.tanh();
        let output = output.sigmoid() * cell.tanh();

        let per_gate = |weight: Value<'g>| {
            let reordered = Value::concat(&[0, 3, 1, 2].map(|gate| weight.columns(gate * hidden, hidden)), 1);
            reordered.transpose(&[1, 0]).reshape([Dim::ONE, (4 * hidden).into(), weight.rows()])
        };
        let biases =
            [&self.input_bias, &self.recurrent_bias].map(|bias| graph.param(bias).reshape([1, 4 * hidden]));
        let biases = Value::concat(&biases.map(per_gate), 1).flatten();
        let operands = [output, x, per_gate(input_weight), per_gate(recurrent_weight), biases, memory];
        let marked = graph.push(Op::LstmStepOutput, &operands, Ok(output.shape()));
        let after = Value::concat(&[output, cell], 1);
        let shape = Shape::rows(x.rows(), &[1, 2 * hidden]);
        let shape = if memory.shape() == shape { Ok(shape) } else { Err("the memory does not match") };
        (marked, graph.push(Op::LstmStepMemory, &[after, marked], shape))
    }

    fn values<'g>(&self, x: Value<'g>) -> [Value<'g>; 3] {
        let value = |param| x.graph.param(param);
        [
            value(&self.input_weight),
            value(&self.recurrent_weight),
            value(&self.input_bias) + value(&self.recurrent_bias),
        ]
    }
}
