//! Reverse-mode differentiation. Each rule builds more graph, so gradients have gradients too.

use crate::{Binary, Dim, Node, Op, Reduction, Shape, Unary, Value};

impl<'g> Value<'g> {
    /// The gradient of the sum of this value's elements with respect to each of `sources`.
    pub fn gradients(self, sources: &[Self]) -> Vec<Self> {
        let graph = self.graph;
        if graph.has_failed() {
            return sources.to_vec();
        }
        let nodes: Vec<Node> = (0..=self.id).map(|id| graph.node(id)).collect();
        let mut depends = vec![false; nodes.len()];
        for (id, node) in nodes.iter().enumerate() {
            let mut paths = node.operands.iter().enumerate();
            depends[id] = sources.iter().any(|source| source.id == id)
                || paths.any(|(position, &operand)| depends[operand] && carries_gradient(&node.op, position));
        }

        let mut totals: Vec<Option<Self>> = vec![None; nodes.len()];
        let one = graph.scalar(1.0);
        totals[self.id] = Some(one.broadcast_to(self.shape()));
        for (id, node) in nodes.iter().enumerate().rev() {
            let Some(upstream) = totals[id] else { continue };
            let operands: Vec<Self> = node.operands.iter().map(|&id| Value { graph, id }).collect();
            let wanted =
                |&position: &usize| depends[node.operands[position]] && carries_gradient(&node.op, position);
            let mut rule = Rule {
                op: &node.op,
                operands: &operands,
                result: Value { graph, id },
                upstream,
                shared: None,
            };
            for position in (0..operands.len()).filter(wanted) {
                let Some(gradient) = rule.gradient(position) else {
                    graph.fail(&node.op.name(), &operands, format!("operand {position} has no gradient"));
                    continue;
                };
                let gradient = gradient.summed_to(&operands[position].shape());
                let total = &mut totals[node.operands[position]];
                *total = Some(total.map_or(gradient, |sum| sum + gradient));
            }
        }
        graph.mark_gradient(one.id);
        let total = |source: &Self| totals.get(source.id).copied().flatten();
        let zeros = |source: &Self| graph.scalar(0.0).broadcast_to(source.shape());
        sources.iter().map(|source| total(source).unwrap_or_else(|| zeros(source))).collect()
    }

    /// Undoes a broadcast from `shape`.
    fn summed_to(self, shape: &Shape) -> Self {
        let own = self.shape();
        let leading = own.len().saturating_sub(shape.len());
        let mut sum = self;
        if leading > 0 {
            // One pass over all the leading axes, as for a bias.
            let joined = std::iter::once(Dim::product(&own[..leading])).chain(own[leading..].iter().copied());
            sum = sum.reshape(joined.collect::<Shape>()).sum(0).reshape(Shape(own[leading..].to_vec()));
        }
        let stretched = shape.iter().enumerate().filter(|(_, dim)| **dim == Dim::ONE);
        stretched.fold(sum, |sum, (axis, _)| sum.sum(axis))
    }
}

/// False for operands that the result does not vary smoothly with: indices, noise and detached values.
fn carries_gradient(op: &Op, position: usize) -> bool {
    match op {
        Op::Detach | Op::Noise { .. } | Op::ArgMax | Op::Categorical | Op::Rebin => false,
        Op::Binary(Binary::Less) | Op::Unary(Unary::LeakySlope(_)) => false,
        Op::Gather | Op::Scatter => position == 0,
        Op::MaxPool(_) | Op::MaxUnpool(_) => position == 1,
        Op::Attention { .. } | Op::Lstm => position < 3,
        _ => position == 0 || !op.is_alias(),
    }
}

/// One node's part in the backward walk.
struct Rule<'a, 'g> {
    op: &'a Op,
    operands: &'a [Value<'g>],
    result: Value<'g>,
    upstream: Value<'g>,
    /// Work that the gradients of several operands have in common.
    shared: Option<Value<'g>>,
}

impl<'g> Rule<'_, 'g> {
    /// The gradient of one operand, before any broadcast is undone.
    fn gradient(&mut self, position: usize) -> Option<Value<'g>> {
        let graph = self.result.graph;
        let x = self.operands;
        let y = self.result;
        let up = self.upstream;
        let shape = x[position].shape();
        let adjoint = |op, operands: &[Value<'g>]| graph.push(op, operands, Ok(shape.clone()));
        Some(match (self.op, position) {
            (&Op::Unary(unary), _) => unary_gradient(unary, x[0], y, up)?,
            (&Op::Binary(binary), _) => binary_gradient(binary, position, [x[0], x[1]], y, up)?,
            (Op::Broadcast, _) | (Op::MatMul { .. } | Op::Conv(_), 2) => up,
            (op, _) if op.is_alias() => up.reshape(shape),

            (Op::Transpose(order), _) => {
                let mut inverse: Vec<usize> = (0..order.len()).collect();
                inverse.sort_by_key(|&axis| order[axis]);
                up.transpose(&inverse)
            }
            (&Op::Slice { axis, start }, _) => adjoint(Op::Pad { axis, start }, &[up]),
            (&Op::Pad { axis, start }, _) => up.slice(axis, start, shape[axis].factor),
            (&Op::Concat { axis }, _) => {
                let start = x[..position].iter().map(|part| part.shape()[axis].factor).sum();
                up.slice(axis, start, shape[axis].factor)
            }
            (Op::Gather, _) => up.scatter_rows(x[1], shape[0]),
            (Op::Scatter, _) => up.gather_rows(x[1]),

            (Op::Reduce { kind: Reduction::Sum, .. }, _) => up.broadcast_to(shape),
            (&Op::Reduce { kind: Reduction::Mean, axis }, _) => {
                (up / graph.size(shape[axis])).broadcast_to(shape)
            }
            (Op::Softmax, _) => y * (up - (up * y).sum(shape.len() - 1)),
            (Op::LayerNorm, _) => adjoint(Op::LayerNormGrad, &[x[0], up]),

            (&Op::MatMul { transpose_a: false, transpose_b }, 0) => {
                up.product(false, x[1], !transpose_b, None)
            }
            (&Op::MatMul { transpose_a: true, transpose_b }, 0) => x[1].product(transpose_b, up, true, None),
            (&Op::MatMul { transpose_a, transpose_b }, _) => {
                let as_rows = |value: Value<'g>| match value.shape().split_last() {
                    Some((&width, batch)) if shape.len() == 2 => value.reshape([Dim::product(batch), width]),
                    _ => value,
                };
                let a = as_rows(x[0]);
                let up = as_rows(up);
                if transpose_b {
                    up.product(true, a, transpose_a, None)
                } else {
                    a.product(!transpose_a, up, false, None)
                }
            }

            // These three are each other's adjoints.
            (&Op::Conv(window), 0) => adjoint(Op::ConvImageGrad(window), &[up, x[1]]),
            (&Op::Conv(window), _) => adjoint(Op::ConvFilterGrad(window), &[x[0], up]),
            (&Op::ConvImageGrad(window), 0) => up.conv(x[1], None, window),
            (&Op::ConvImageGrad(window), _) => adjoint(Op::ConvFilterGrad(window), &[up, x[0]]),
            (&Op::ConvFilterGrad(window), 0) => adjoint(Op::ConvImageGrad(window), &[x[1], up]),
            (&Op::ConvFilterGrad(window), _) => x[0].conv(up, None, window),
            (&Op::MaxPool(window), _) => adjoint(Op::MaxUnpool(window), &[x[0], up]),
            (&Op::MaxUnpool(window), _) => adjoint(Op::MaxPool(window), &[x[0], up]),

            (&Op::Attention { heads, scale }, _) => {
                let width = y.width();
                let all = self.shared.get_or_insert_with(|| {
                    let operands = [x[0], x[1], x[2], x[3], up];
                    graph.push(Op::AttentionGrad { heads, scale }, &operands, Ok(shape.with(1, 3 * width)))
                });
                all.columns(position * width, width)
            }
            (Op::Lstm, 0 | 1) => {
                let previous = graph.push(Op::LstmPrevious, &[y, x[2], x[3]], Ok(y.shape()));
                let hidden = previous.columns(0, y.width() / 2);
                let gates = *self.shared.get_or_insert_with(|| {
                    let operands = [x[0] + hidden.matmul(x[1]), x[1], previous, x[3], up];
                    graph.push(Op::LstmGrad, &operands, Ok(x[0].shape()))
                });
                if position == 0 { gates } else { hidden.product(true, gates, false, None) }
            }
            _ => return None,
        })
    }
}

fn unary_gradient<'g>(unary: Unary, x: Value<'g>, y: Value<'g>, up: Value<'g>) -> Option<Value<'g>> {
    let scalar = |value| x.graph.scalar(value);
    Some(match unary {
        Unary::Copy => up,
        Unary::Neg => -up,
        Unary::Abs => up * (scalar(0.0).less(x) - x.less(scalar(0.0))),
        Unary::Exp => up * y,
        Unary::Log => up / x,
        Unary::Sqrt => up * 0.5 / y,
        Unary::Sigmoid => up * y * (1.0 - y),
        Unary::Tanh => up * (1.0 - y * y),
        Unary::Swish => up * x.unary(Unary::SwishSlope),
        Unary::SwishSlope => {
            let s = x.sigmoid();
            up * s * (1.0 - s) * (2.0 + x * (1.0 - 2.0 * s))
        }
        // With a slope that keeps the sign, the result tells the side and the operand need not be kept.
        Unary::LeakyRelu(slope) => up * (if slope >= 0.0 { y } else { x }).unary(Unary::LeakySlope(slope)),
        Unary::Clip(low, high) => up * (1.0 - x.less(scalar(low)) - scalar(high).less(x)),
        Unary::LeakySlope(_) => return None,
    })
}

fn binary_gradient<'g>(
    binary: Binary,
    position: usize,
    operands: [Value<'g>; 2],
    y: Value<'g>,
    up: Value<'g>,
) -> Option<Value<'g>> {
    let own = operands[position];
    let other = operands[1 - position];
    Some(match (binary, position) {
        (Binary::Add, _) | (Binary::Sub, 0) => up,
        (Binary::Sub, _) => -up,
        (Binary::Mul, _) => up * other,
        (Binary::Div, 0) => up / other,
        (Binary::Div, _) => -(up * y / own),
        // A tie shares the gradient equally, as in PyTorch.
        (Binary::Min, _) => up * (0.5 * (1.0 + own.less(other) - other.less(own))),
        (Binary::Max, _) => up * (0.5 * (1.0 + other.less(own) - own.less(other))),
        (Binary::Less, _) => return None,
    })
}
