//! Every operation a graph can hold. Results have the shape recorded on their node.

use crate::{Dim, Param, Tensor};

/// What a layer norm adds to the variance, so that a constant row gives zeros.
pub const LAYER_NORM_EPSILON: f32 = 1e-5;

/// What a node computes.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Op {
    /// The program's input of this position.
    Input(usize),
    /// A parameter's value at the start of the run.
    Param(Param),
    /// A fixed tensor.
    Constant(Tensor),
    /// A fixed number.
    Scalar(f32),
    /// The run-time length of an axis, as a scalar.
    Size(Dim),
    /// Random numbers in the shape of the operand, whose values are not read.
    Noise { distribution: Distribution, stream: usize },

    /// A function of each element.
    Unary(Unary),
    /// Both operands stretch to the result's shape.
    Binary(Binary),
    /// The operand, stretched to the result's shape.
    Broadcast,

    /// The operand's elements in the result's shape.
    Reshape,
    /// The operand, but no gradient flows back.
    Detach,
    /// The first operand, which an exporter may write as the named operator over the others.
    Composite(String),
    /// The operand, combined over all replicas.
    AllReduce,

    /// Axis `i` of the result is this axis of the operand.
    Transpose(Vec<usize>),
    /// The range of `axis` that begins at `start`.
    Slice { axis: usize, start: usize },
    /// Zeros, with the operand placed at `start`: the adjoint of a slice.
    Pad { axis: usize, start: usize },
    /// The operands, joined along `axis`.
    Concat { axis: usize },
    /// `(x, index)`: row `index[i]` of `x` for each `i`.
    Gather,
    /// `(x, index)`: zeros, with row `i` of `x` added to row `index[i]`.
    Scatter,

    /// Reduces `axis`, and keeps it with length one.
    Reduce { kind: Reduction, axis: usize },
    /// The softmax over the last axis. `ArgMax` and `Categorical` work on that axis too.
    Softmax,
    /// The position of the first largest element.
    ArgMax,
    /// `(log-probabilities, uniform noise)`: a sampled index.
    Categorical,
    /// The last axis, less its mean and over its standard deviation.
    LayerNorm,
    /// `(x, result's gradient)`.
    LayerNormGrad,
    /// `(masses, positions)`: zeros, with each mass shared between the two whole positions around its own.
    Rebin,

    /// `(a, b)` or `(a, b, bias)`. Leading axes are a batch, which a `b` of rank two is shared across.
    MatMul { transpose_a: bool, transpose_b: bool },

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
    Attention { heads: usize, scale: f32 },
    /// `(queries, keys, values, owner, result's gradient)`: the three gradients side by side.
    AttentionGrad { heads: usize, scale: f32 },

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

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    /// The element itself.
    Copy,
    /// `-x`.
    Neg,
    /// The absolute value.
    Abs,
    /// The exponential.
    Exp,
    /// The natural logarithm.
    Log,
    /// The square root.
    Sqrt,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * sigmoid(x)`.
    Swish,
    /// The derivative of swish, kept whole because every dense layer's gradient needs it.
    SwishSlope,
    /// `x` above zero, and `x` times the given slope elsewhere.
    LeakyRelu(f32),
    /// One above zero, and the given slope elsewhere.
    LeakySlope(f32),
    /// The nearest number between these lower and upper limits.
    Clip(f32, f32),
}

/// A function of two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// One where the first operand is smaller, zero elsewhere.
    Less,
}

/// How the elements along an axis become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
}

/// What random numbers are drawn from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// With mean zero and variance one.
    Normal,
    /// Between zero and one, both excluded.
    Uniform,
}

/// A square window sliding over an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The length of its side.
    pub size: usize,
    /// How far it moves between places.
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
