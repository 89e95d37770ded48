//! The handle that formulas are written with: arithmetic, movement and reductions.

use crate::{
    Binary, Dim, Distribution, Graph, LAYER_NORM_EPSILON, NodeId, Op, Reduction, Shape, Tensor, Unary,
};

/// The result of one operation in a [`Graph`].
#[derive(Clone, Copy, Debug)]
pub struct Value<'g> {
    pub(crate) graph: &'g Graph,
    pub(crate) id: NodeId,
}

/// `Ok` if a shape rule holds.
pub(crate) fn require(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(problem) }
}

const NO_SUCH_AXIS: &str = "there is no such axis of fixed length";

impl<'g> Value<'g> {
    /// The graph that this value belongs to.
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    /// Its axes, outermost first.
    pub fn shape(self) -> Shape {
        self.graph.shape_of(self.id)
    }

    /// The length of the first axis.
    pub fn rows(self) -> Dim {
        self.shape().first().copied().unwrap_or(Dim::ONE)
    }

    /// The length of the last axis.
    pub fn width(self) -> usize {
        self.shape().last().map_or(1, |dim| dim.factor)
    }

    fn last_axis(self) -> usize {
        self.shape().len().saturating_sub(1)
    }

    pub(crate) fn apply(self, op: Op, shape: Result<Shape, &str>) -> Self {
        self.graph.push(op, &[self], shape)
    }

    /// Applies a function to each element.
    pub fn unary(self, unary: Unary) -> Self {
        self.apply(Op::Unary(unary), Ok(self.shape()))
    }

    /// Applies a function to each pair of elements, broadcasting by NumPy's rules.
    pub fn binary(self, binary: Binary, other: Self) -> Self {
        let shape = self.shape().broadcast(&other.shape()).ok_or("the shapes do not broadcast");
        self.graph.push(Op::Binary(binary), &[self, other], shape)
    }

    /// The absolute value of each element.
    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    /// The exponential of each element.
    pub fn exp(self) -> Self {
        self.unary(Unary::Exp)
    }

    /// The natural logarithm of each element.
    pub fn ln(self) -> Self {
        self.unary(Unary::Log)
    }

    /// The square root of each element.
    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    /// The square of each element.
    pub fn square(self) -> Self {
        self * self
    }

    /// `1 / (1 + exp(-x))`.
    pub fn sigmoid(self) -> Self {
        self.unary(Unary::Sigmoid)
    }

    /// The hyperbolic tangent of each element.
    pub fn tanh(self) -> Self {
        self.unary(Unary::Tanh)
    }

    /// `x * sigmoid(x)`.
    pub fn swish(self) -> Self {
        self.unary(Unary::Swish)
    }

    /// `x` above zero, and zero elsewhere.
    pub fn relu(self) -> Self {
        self.leaky_relu(0.0)
    }

    /// `x` above zero, and `x * slope` elsewhere.
    pub fn leaky_relu(self, slope: f32) -> Self {
        self.unary(Unary::LeakyRelu(slope))
    }

    /// `ln(1 + exp(x))`, without overflow.
    pub fn softplus(self) -> Self {
        self.max(self.graph.scalar(0.0)) + ((-self.abs()).exp() + 1.0).ln()
    }

    /// Limits each element to the range from `low` to `high`.
    pub fn clip(self, low: f32, high: f32) -> Self {
        self.unary(Unary::Clip(low, high))
    }

    /// The smaller of each pair of elements.
    pub fn min(self, other: Self) -> Self {
        self.binary(Binary::Min, other)
    }

    /// The larger of each pair of elements.
    pub fn max(self, other: Self) -> Self {
        self.binary(Binary::Max, other)
    }

    /// One where `self < other`, zero elsewhere.
    pub fn less(self, other: Self) -> Self {
        self.binary(Binary::Less, other)
    }

    /// Indices `[rows, 1]` as `[rows, count]` of zeros with a single one.
    pub fn one_hot(self, count: usize) -> Self {
        let positions = self.graph.constant(Tensor::from_fn(&[count], |i| i as f32));
        (self - positions).abs().less(self.graph.scalar(0.5))
    }

    /// The same value, through which no gradient flows.
    pub fn detach(self) -> Self {
        self.apply(Op::Detach, Ok(self.shape()))
    }

    /// The same value, marked as being operator `name` of `operands` for an exporter that knows the name.
    pub fn composite(self, name: &str, operands: &[Self]) -> Self {
        self.graph.push(Op::Composite(name.to_owned()), &[&[self], operands].concat(), Ok(self.shape()))
    }

    /// This value combined over the replicas that run the program together; itself when there is one.
    pub fn all_reduce(self) -> Self {
        self.apply(Op::AllReduce, Ok(self.shape()))
    }

    /// Fresh random numbers in this value's shape. Streams are numbered in the order they are traced.
    pub fn noise_like(self, distribution: Distribution) -> Self {
        self.apply(self.graph.noise(distribution), Ok(self.shape()))
    }

    /// In a training graph, zeroes each element with probability `rate` and scales up the others.
    pub fn dropout(self, rate: f32) -> Self {
        if !self.graph.mode().training {
            return self;
        }
        self * self.graph.scalar(rate).less(self.noise_like(Distribution::Uniform)) / (1.0 - rate)
    }

    /// Stretches this value to `shape`, by NumPy's rules.
    pub fn broadcast_to(self, shape: impl Into<Shape>) -> Self {
        let own = self.shape();
        let shape = shape.into();
        if own == shape {
            return self;
        }
        let problem = format!("it does not stretch to {shape}");
        self.apply(Op::Broadcast, own.broadcast(&shape).filter(|both| *both == shape).ok_or(&problem))
    }

    /// The same elements in another shape.
    pub fn reshape(self, shape: impl Into<Shape>) -> Self {
        let own = self.shape();
        let shape = shape.into();
        if own == shape {
            return self;
        }
        let problem = format!("{shape} has another number of elements");
        self.apply(Op::Reshape, if own.count() == shape.count() { Ok(shape) } else { Err(&problem) })
    }

    /// Joins all axes but the first.
    pub fn flatten(self) -> Self {
        self.reshape([self.rows(), Dim::product(self.shape().get(1..).unwrap_or_default())])
    }

    /// Axis `i` of the result is axis `order[i]` of this value.
    pub fn transpose(self, order: &[usize]) -> Self {
        let own = self.shape();
        let valid = order.len() == own.len() && (0..own.len()).all(|axis| order.contains(&axis));
        let shape = require(valid, "the order must name each axis once")
            .map(|()| order.iter().map(|&axis| own[axis]).collect());
        self.apply(Op::Transpose(order.to_vec()), shape)
    }

    /// `len` positions of a fixed axis, from `start` on.
    pub fn slice(self, axis: usize, start: usize, len: usize) -> Self {
        let own = self.shape();
        let shape = match own.get(axis).and_then(|dim| dim.fixed()) {
            Some(length) if (start, len) == (0, length) => return self,
            Some(length) => require(start + len <= length, "the range passes the end of the axis"),
            None => Err(NO_SUCH_AXIS),
        };
        self.apply(Op::Slice { axis, start }, shape.map(|()| own.with(axis, len)))
    }

    /// A range of the last axis.
    pub fn columns(self, start: usize, len: usize) -> Self {
        self.slice(self.last_axis(), start, len)
    }

    /// Joins values along an axis.
    ///
    /// # Panics
    /// If there are none.
    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let first = parts[0];
        if parts.len() == 1 {
            return first;
        }
        let length = |part: &Self| part.shape().get(axis)?.fixed();
        let shape = parts.iter().map(length).sum::<Option<usize>>().ok_or(NO_SUCH_AXIS).and_then(|total| {
            let joined = first.shape().with(axis, total);
            let fits = parts.iter().all(|part| part.shape().with(axis, total) == joined);
            require(fits, "the other axes differ").map(|()| joined)
        });
        first.graph.push(Op::Concat { axis }, parts, shape)
    }

    /// Row `index[i]` for each `i`. `index` has shape `[n]`.
    pub fn gather_rows(self, index: Self) -> Self {
        let valid = index.shape().len() == 1 && !self.shape().is_empty();
        let shape = require(valid, "it takes rows and a list of indices");
        self.graph.push(Op::Gather, &[self, index], shape.map(|()| self.shape().with(0, index.rows())))
    }

    /// `rows` rows of zeros, with row `i` of this value added to row `index[i]`.
    pub fn scatter_rows(self, index: Self, rows: Dim) -> Self {
        let valid = !self.shape().is_empty() && *index.shape() == [self.rows()];
        let shape = require(valid, "it takes one index for each row");
        self.graph.push(Op::Scatter, &[self, index], shape.map(|()| self.shape().with(0, rows)))
    }

    fn reduce(self, kind: Reduction, axis: usize) -> Self {
        let own = self.shape();
        if own.get(axis) == Some(&Dim::ONE) {
            return self;
        }
        let shape = require(axis < own.len(), "there is no such axis").map(|()| own.with(axis, 1));
        self.apply(Op::Reduce { kind, axis }, shape)
    }

    /// Sums over an axis, which is kept with length one.
    pub fn sum(self, axis: usize) -> Self {
        self.reduce(Reduction::Sum, axis)
    }

    /// Averages over an axis, which is kept with length one.
    pub fn mean(self, axis: usize) -> Self {
        self.reduce(Reduction::Mean, axis)
    }

    /// The sum of all elements, as a scalar.
    pub fn sum_all(self) -> Self {
        self.reshape([self.shape().count()]).sum(0).reshape(Shape::default())
    }

    /// The mean of all elements, as a scalar.
    pub fn mean_all(self) -> Self {
        self.reshape([self.shape().count()]).mean(0).reshape(Shape::default())
    }

    fn over_last_axis(self, op: Op, operands: &[Self], width: usize) -> Self {
        let own = self.shape();
        let valid = own.last().and_then(|dim| dim.fixed()).is_some_and(|length| length > 0);
        self.graph.push(op, operands, require(valid, NO_SUCH_AXIS).map(|()| own.with(own.len() - 1, width)))
    }

    /// The softmax over the last axis.
    pub fn softmax(self) -> Self {
        self.over_last_axis(Op::Softmax, &[self], self.width())
    }

    /// The position of the first largest element of the last axis, which is kept with length one.
    pub fn argmax(self) -> Self {
        self.over_last_axis(Op::ArgMax, &[self], 1)
    }

    /// A position on the last axis, drawn with these log-probabilities.
    pub fn sample_categorical(self) -> Self {
        self.pick_categorical(self.columns(0, 1).noise_like(Distribution::Uniform))
    }

    /// As [`Value::sample_categorical`], from a given number between zero and one for each row. An exported model draws its own.
    pub fn pick_categorical(self, uniform: Self) -> Self {
        let uniform = uniform.broadcast_to(self.columns(0, 1).shape());
        self.over_last_axis(Op::Categorical, &[self, uniform], 1)
    }

    /// Moves each of these masses to its position on the last axis, and shares it between the two nearest whole ones.
    /// Positions are limited to the axis. No gradient flows back.
    pub fn rebin(self, positions: Self) -> Self {
        let positions = positions.broadcast_to(self.shape());
        self.over_last_axis(Op::Rebin, &[self, positions], self.width())
    }

    /// Standardises the last axis, with no learned scale or shift.
    pub fn layer_norm(self) -> Self {
        let axis = self.last_axis();
        let centred = self - self.mean(axis);
        centred / (centred.square().mean(axis) + LAYER_NORM_EPSILON).sqrt()
    }

    /// As [`Value::layer_norm`], but several times as fast, and without a second derivative.
    pub fn fused_layer_norm(self) -> Self {
        if self.graph.mode().exporting {
            return self.layer_norm();
        }
        self.over_last_axis(Op::LayerNorm, &[self], self.width())
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl std::ops::$trait for Value<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$trait, other)
            }
        }

        impl std::ops::$trait<f32> for Value<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                self.binary(Binary::$trait, self.graph.scalar(other))
            }
        }

        impl<'g> std::ops::$trait<Value<'g>> for f32 {
            type Output = Value<'g>;

            fn $method(self, other: Value<'g>) -> Value<'g> {
                other.graph.scalar(self).binary(Binary::$trait, other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}
