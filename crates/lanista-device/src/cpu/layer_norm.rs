//! Standardises rows, and takes a gradient back through that.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use lanista_graph::LAYER_NORM_EPSILON;

use super::math::{Floats, splat};

/// Sets each row of `out` to that of `x`, less its mean and over its deviation.
#[simd]
pub fn forward<S: Simd>(simd: S, x: &[f32], width: usize, out: &mut [f32]) {
    for (row, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
        let scale = centre(simd, row, out);
        for value in out {
            *value *= scale;
        }
    }
}

/// The gradient of `x`, given `upstream`, which is that of the result.
#[simd]
pub fn backward<S: Simd>(simd: S, x: &[f32], upstream: &[f32], width: usize, out: &mut [f32]) {
    let rows = x.chunks_exact(width).zip(upstream.chunks_exact(width));
    for ((row, upstream), out) in rows.zip(out.chunks_exact_mut(width)) {
        let scale = centre(simd, row, out);
        let shift = mean(simd, upstream);
        let stretch = mean_product(simd, out, upstream) * scale * scale;
        for (centred, upstream) in out.iter_mut().zip(upstream) {
            *centred = (upstream - shift - *centred * stretch) * scale;
        }
    }
}

/// Writes the row less its mean, and returns one over its deviation.
#[inline(always)]
fn centre<S: Simd>(simd: S, row: &[f32], centred: &mut [f32]) -> f32 {
    let mean = mean(simd, row);
    for (centred, value) in centred.iter_mut().zip(row) {
        *centred = value - mean;
    }
    (mean_product(simd, centred, centred) + LAYER_NORM_EPSILON).sqrt().recip()
}

#[inline(always)]
fn mean<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let vectors = row.chunks_exact(Floats::<S>::LEN);
    let rest: f32 = vectors.remainder().iter().sum();
    let mut total = splat(simd, 0.0);
    for vector in vectors {
        total += Floats::<S>::from_slice(simd, vector);
    }
    (total.reduce_sum() + rest) * (row.len() as f32).recip()
}

#[inline(always)]
fn mean_product<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let left = a.chunks_exact(Floats::<S>::LEN);
    let right = b.chunks_exact(Floats::<S>::LEN);
    let rest: f32 = left.remainder().iter().zip(right.remainder()).map(|(a, b)| a * b).sum();
    let mut total = splat(simd, 0.0);
    for (a, b) in left.zip(right) {
        total = Floats::<S>::from_slice(simd, a).mul_add(Floats::<S>::from_slice(simd, b), total);
    }
    (total.reduce_sum() + rest) * (a.len() as f32).recip()
}
