//! Every operation a graph can hold. Results have the shape recorded on their node.

use crate::{Dim, Param, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The program's input of this position.
    Input(usize),
    Param(Param),
    Constant(Tensor),
    Scalar(f32),
    /// The run-time length of an axis, as a scalar.
    Size(Dim),
    /// Random numbers in the shape of the operand, whose values are not read.
    Noise {
        distribution: Distribution,
        stream: usize,
    },

    Unary(Unary),
    /// Both operands stretch to the result's shape.
    Binary(Binary),
    Broadcast,

    Reshape,
    /// The operand, but no gradient flows back.
    Detach,
    /// The first operand, which an exporter may write as the named operator over the others.
    Composite(String),
    /// The operand, combined over all replicas.
    AllReduce,

    Transpose(Vec<usize>),
    Slice {
        axis: usize,
        start: usize,
    },
    /// Zeros, with the operand placed at `start`: the adjoint of a slice.
    Pad {
        axis: usize,
        start: usize,
    },
    Concat {
        axis: usize,
    },
    /// `(x, index)`: row `index[i]` of `x` for each `i`.
    Gather,
    /// `(x, index)`: zeros, with row `i` of `x` added to row `index[i]`.
    Scatter,

    /// Keeps the axis, with length one.
    Reduce {
        kind: Reduction,
        axis: usize,
    },
    /// Over the last axis, like the next two.
    Softmax,
    ArgMax,
    /// `(log-probabilities, uniform noise)`: a sampled index.
    Categorical,

    /// `(a, b)` or `(a, b, bias)`. Leading axes are a batch, which a `b` of rank two is shared across.
    MatMul {
        transpose_a: bool,
        transpose_b: bool,
    },

    /// `(image [n, h, w, c], filter [kh, kw, c, out])`, and optionally a bias.
    Conv(Window),
    /// `(result's gradient, filter)`.
    ConvImageGrad(Window),
    /// `(image, result's gradient)`.
    ConvFilterGrad(Window),
    /// `(image, values)`: for each window, the value where the image is largest.
    MaxPool(Window),
    /// `(image, values)`: each window's value, added where the image is largest.
    MaxUnpool(Window),

    /// `(queries, keys, values, owner)`: self-attention within each run of rows that share an owner.
    Attention {
        heads: usize,
        scale: f32,
    },
    /// `(queries, keys, values, owner, result's gradient)`: the three gradients side by side.
    AttentionGrad {
        heads: usize,
        scale: f32,
    },

    /// `(input gates, recurrent weight, memory, sequence)`: hidden and cell state after each row.
    Lstm,
    /// `(states, memory, sequence)`: the state before each row.
    LstmPrevious,
    /// `(gates, recurrent weight, previous states, sequence, states' gradient)`: the gates' gradient.
    LstmGrad,
    /// `(hidden state, x, W, R, B, memory)`: the first operand, which an exporter writes as one LSTM step over
    /// the others. `W`, `R` and `B` are laid out as ONNX defines them.
    LstmStepOutput,
    /// `(state, the step's output)`: the first operand, exported as that step's new memory.
    LstmStepMemory,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Copy,
    Neg,
    Abs,
    Exp,
    Log,
    Sqrt,
    Sigmoid,
    Tanh,
    Swish,
    /// The derivative of swish, kept whole because every dense layer's gradient needs it.
    SwishSlope,
    LeakyRelu(f32),
    /// One above zero, and the given slope elsewhere.
    LeakySlope(f32),
    Clip(f32, f32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    /// One where the first operand is smaller, zero elsewhere.
    Less,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Normal,
    /// Between zero and one, both excluded.
    Uniform,
}

/// A square window sliding over an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    /// Zeros added on every side.
    pub padding: usize,
}

impl Window {
    /// How many places the window takes along a side, if it fits at all.
    pub fn places(self, side: usize) -> Option<usize> {
        let slack = (side + 2 * self.padding).checked_sub(self.size)?;
        Some(slack.checked_div(self.stride)? + 1)
    }
}

impl Op {
    /// True if the result is the first operand's data, so that nothing is computed.
    pub fn is_alias(&self) -> bool {
        matches!(self, Op::Reshape | Op::Detach | Op::Composite(_) | Op::LstmStepOutput | Op::LstmStepMemory)
    }

    /// True if each element of the result depends on one element of each operand.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Op::Unary(_) | Op::Binary(_) | Op::Broadcast)
    }

    /// The operation's name, for messages.
    pub fn name(&self) -> String {
        match self {
            Op::Unary(unary) => format!("{unary:?}"),
            Op::Binary(binary) => format!("{binary:?}"),
            other => format!("{other:?}").chars().take_while(char::is_ascii_alphanumeric).collect(),
        }
    }
}
