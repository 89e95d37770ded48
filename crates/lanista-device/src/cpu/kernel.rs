//! Picks the kernel for each operation that is not fused.

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use lanista_graph::{Buffer, Dim, Op, Reduction, Shape, Tensor, Window};

use super::attention::{self, Attention};
use super::gemm::{Gemm, Matrix, Start};
use super::image::{Geometry, Images};
use super::movement::{self, copy_rows};
use super::{Memory, layer_norm, lstm, reduce};
use crate::error::RunError;
use crate::plan::Operand;

/// The working space of all kernels.
pub struct Kernels {
    level: Level,
    pub gemm: Gemm,
    images: Images,
    sequences: lstm::Sequences,
    scratch: [Buffer; 2],
    axes: [Vec<usize>; 2],
}

impl Kernels {
    pub fn new(level: Level) -> Kernels {
        Kernels {
            level,
            gemm: Gemm::new(level),
            images: Images::new(level),
            sequences: Default::default(),
            scratch: Default::default(),
            axes: Default::default(),
        }
    }

    /// Computes `op` into `out`, which already has the length of `shape`.
    pub fn run(
        &mut self,
        op: &Op,
        operands: &[Operand],
        shape: &Shape,
        memory: &Memory<'_, '_>,
        out: &mut [f32],
    ) -> Result<(), RunError> {
        if out.is_empty() {
            return Ok(());
        }
        let Kernels { level, gemm, images, sequences, scratch, axes } = self;
        let x = |position: usize| -> &[f32] { memory.read(operands[position].place) };
        let count = |dims: &[Dim]| Dim::product(dims).resolve(&memory.feed.extents);
        let shape_of = |position: usize| &operands[position].shape;
        let width = |shape: &Shape| count(&shape[shape.len() - 1..]);
        let bias = || if operands.len() > 2 { Start::Bias(x(2)) } else { Start::Zero };
        let geometry =
            |window: Window, images: &Shape| Geometry::new(window, [1, 2, 3].map(|axis| images[axis].factor));
        let attending = |heads, scale| {
            let queries = x(0);
            let keys = x(1);
            let values = x(2);
            let owners = x(3);
            Attention { queries, keys, values, owners, width: width(shape_of(0)), heads, scale }
        };
        match *op {
            Op::Size(dim) => out[0] = count(&[dim]) as f32,
            Op::Noise { distribution, stream } => {
                memory.feed.draw(distribution, stream, count(shape.get(1..).unwrap_or_default()), out);
            }

            // Such as channels-last images to channels-first, and back.
            Op::Transpose(ref order) if swapped_blocks(order).is_some() => {
                let [rows, columns] =
                    swapped_blocks(order).unwrap_or_default().map(|axes| count(&shape_of(0)[axes]));
                for (from, to) in x(0).chunks_exact(rows * columns).zip(out.chunks_exact_mut(rows * columns))
                {
                    dispatch!(*level, simd => movement::transpose(simd, from, columns, [rows, columns], to, rows));
                }
            }
            Op::Transpose(ref order) => {
                let [lengths, strides] = axes;
                lengths.splice(.., shape.iter().map(|&dim| count(&[dim])));
                strides.splice(.., order.iter().map(|&axis| count(&shape_of(0)[axis + 1..])));
                Tensor::gather_strided(x(0), lengths, strides, out);
            }
            Op::Slice { axis, start } => {
                let skipped = start * count(&shape[axis + 1..]);
                let len = count(&shape[axis..]);
                copy_rows(&x(0)[skipped..], count(&shape_of(0)[axis..]), len, out, len);
            }
            Op::Pad { axis, start } => {
                let skipped = start * count(&shape[axis + 1..]);
                let len = count(&shape_of(0)[axis..]);
                out.fill(0.0);
                copy_rows(x(0), len, len, &mut out[skipped..], count(&shape[axis..]));
            }
            Op::Concat { axis } => {
                let mut filled = 0;
                for (position, part) in operands.iter().enumerate() {
                    let len = count(&part.shape[axis..]);
                    copy_rows(x(position), len, len, &mut out[filled..], count(&shape[axis..]));
                    filled += len;
                }
            }
            Op::Gather => movement::gather(x(0), x(1), out)?,
            Op::Scatter => {
                dispatch!(*level, simd => movement::scatter(simd, x(0), x(1), count(&shape[1..]), out))?
            }

            Op::Reduce { kind, axis } => {
                let [_, len, inner] = shape_of(0).around(axis).map(|dim| count(&[dim]));
                let scale = if kind == Reduction::Mean { (len as f32).recip() } else { 1.0 };
                dispatch!(*level, simd => reduce::sum(simd, x(0), len, inner, scale, out));
            }
            Op::Softmax => {
                out.copy_from_slice(x(0));
                dispatch!(*level, simd => reduce::softmax(simd, out, width(shape)));
            }
            Op::ArgMax => {
                let rows = x(0).chunks_exact(width(shape_of(0)));
                for (index, row) in out.iter_mut().zip(rows) {
                    *index = reduce::argmax(row) as f32;
                }
            }
            Op::Categorical => {
                let [probabilities, _] = scratch;
                let width = width(shape_of(0));
                probabilities.set(x(0));
                dispatch!(*level, simd => reduce::softmax(simd, probabilities, width));
                for ((index, row), &uniform) in
                    out.iter_mut().zip(probabilities.chunks_exact(width)).zip(x(1))
                {
                    *index = reduce::pick(row, uniform) as f32;
                }
            }
            Op::Rebin => dispatch!(*level, simd => reduce::rebin(simd, x(0), x(1), width(shape), out)),
            Op::LayerNorm => dispatch!(*level, simd => layer_norm::forward(simd, x(0), width(shape), out)),
            Op::LayerNormGrad => {
                dispatch!(*level, simd => layer_norm::backward(simd, x(0), x(1), width(shape), out))
            }

            Op::MatMul { transpose_a, transpose_b } => {
                let a = shape_of(0);
                let b = shape_of(1);
                // When the right operand is shared, the whole batch is one tall matrix.
                let batch_axes = if b.len() == 2 && !transpose_a { 0 } else { a.len() - 2 };
                let a_size = [count(&a[batch_axes..a.len() - 1]), width(a)];
                let b_size = [count(&b[b.len() - 2..][..1]), width(b)];
                let matrix = |position, index: usize, [rows, columns]: [usize; 2], transposed| {
                    let matrix = Matrix::new(&x(position)[index * rows * columns..], rows, columns);
                    if transposed { matrix.t() } else { matrix }
                };
                for (index, out) in out.chunks_exact_mut(count(&shape[batch_axes..])).enumerate() {
                    let right = matrix(1, if b.len() == 2 { 0 } else { index }, b_size, transpose_b);
                    gemm.multiply(matrix(0, index, a_size, transpose_a), right, bias(), out);
                }
            }

            Op::Conv(window) => images.convolve(gemm, geometry(window, shape_of(0)), x(0), x(1), bias(), out),
            Op::ConvImageGrad(window) => {
                images.image_gradient(gemm, geometry(window, shape), x(0), x(1), out)
            }
            Op::ConvFilterGrad(window) => {
                images.filter_gradient(gemm, geometry(window, shape_of(0)), x(0), x(1), out)
            }
            Op::MaxPool(window) => {
                let values = x(1);
                images.for_each_maximum(geometry(window, shape_of(0)), x(0), |pooled, at| {
                    out[pooled] = values[at]
                });
            }
            Op::MaxUnpool(window) => {
                let values = x(1);
                out.fill(0.0);
                images
                    .for_each_maximum(geometry(window, shape), x(0), |pooled, at| out[at] += values[pooled]);
            }

            Op::Attention { heads, scale } => {
                dispatch!(*level, simd => attention::forward(simd, &attending(heads, scale), &mut scratch[0], out));
            }
            Op::AttentionGrad { heads, scale } => {
                dispatch!(*level, simd => attention::backward(simd, &attending(heads, scale), x(4), scratch, out));
            }

            Op::Lstm => {
                dispatch!(*level, simd => lstm::forward(simd, [0, 1, 2, 3].map(x), width(shape) / 2, gemm, sequences, out))?;
            }
            Op::LstmPrevious => lstm::previous([0, 1, 2].map(x), width(shape), out)?,
            Op::LstmGrad => {
                dispatch!(*level, simd => lstm::backward(simd, [0, 1, 2, 3, 4].map(x), width(shape) / 4, gemm, sequences, out));
            }

            Op::Input(_) | Op::Param(_) | Op::Constant(_) | Op::Scalar(_) => {
                unreachable!("leaves are read in place")
            }
            Op::Unary(_) | Op::Binary(_) | Op::Broadcast | Op::AllReduce => {
                unreachable!("these have steps of their own")
            }
            Op::Reshape | Op::Detach | Op::Composite(_) | Op::LstmStepOutput | Op::LstmStepMemory => {
                unreachable!("aliases compute nothing")
            }
        }
        Ok(())
    }
}

/// If an order only swaps the last two runs of axes, those runs.
fn swapped_blocks(order: &[usize]) -> Option<[Range<usize>; 2]> {
    let first = (0..order.len()).find(|&axis| order[axis] != axis)?;
    let [rows, columns] = [first..order[first], order[first]..order.len()];
    order[first..].iter().copied().eq(columns.clone().chain(rows.clone())).then_some([rows, columns])
}
