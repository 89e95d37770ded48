//! Kernels that summarise an axis. The order of additions depends only on the shape.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::denormals::flush_one;
use super::math::{Floats, Function, splat};

/// Terms added before their total joins the result, which keeps long sums accurate.
const CHUNK: usize = 32;

/// Sums the middle axis of `[_, len, inner]` and multiplies by `scale`.
#[simd]
pub fn sum<S: Simd>(simd: S, source: &[f32], len: usize, inner: usize, scale: f32, target: &mut [f32]) {
    let lanes = Floats::<S>::LEN;
    target.fill(0.0);
    if len == 0 {
        return;
    }
    for (block, totals) in source.chunks_exact(len * inner).zip(target.chunks_exact_mut(inner)) {
        if inner == 1 {
            for chunk in block.chunks(CHUNK * lanes) {
                let vectors = chunk.chunks_exact(lanes);
                totals[0] += vectors.remainder().iter().sum::<f32>();
                if chunk.len() >= lanes {
                    let mut total = splat(simd, 0.0);
                    for vector in vectors {
                        total += Floats::<S>::from_slice(simd, vector);
                    }
                    totals[0] += total.reduce_sum();
                }
            }
            continue;
        }
        for chunk in block.chunks(CHUNK * inner) {
            let whole = inner - inner % lanes;
            for column in (0..whole).step_by(lanes) {
                let mut total = splat(simd, 0.0);
                for row in chunk.chunks_exact(inner) {
                    total += Floats::<S>::from_slice(simd, &row[column..][..lanes]);
                }
                let target = &mut totals[column..][..lanes];
                (total + Floats::<S>::from_slice(simd, target)).store_slice(target);
            }
            for column in whole..inner {
                totals[column] += chunk.chunks_exact(inner).map(|row| row[column]).sum::<f32>();
            }
        }
    }
    if scale != 1.0 {
        for total in target.iter_mut() {
            *total *= scale;
        }
    }
}

/// Moves `mean` this share of the way to `other`.
#[simd]
pub fn blend<S: Simd>(_: S, mean: &mut [f32], other: &[f32], share: f32) {
    for (mean, other) in mean.iter_mut().zip(other) {
        *mean += share * (other - *mean);
    }
}

/// Replaces each row of `width` with its softmax.
#[simd]
pub fn softmax<S: Simd>(simd: S, rows: &mut [f32], width: usize) {
    for row in rows.chunks_exact_mut(width) {
        let largest = row.iter().fold(row[0], |largest, &x| if x > largest { x } else { largest });
        for x in row.iter_mut() {
            *x -= largest;
        }
    }
    Function::Exp.apply(simd, rows);
    for row in rows.chunks_exact_mut(width) {
        let total: f32 = row.iter().sum();
        for x in row.iter_mut() {
            *x = flush_one(*x / total);
        }
    }
}

/// Shares each mass between the two whole positions around its own, in rows of `width`.
#[simd]
pub fn rebin<S: Simd>(_: S, masses: &[f32], positions: &[f32], width: usize, out: &mut [f32]) {
    out.fill(0.0);
    let last = width - 1;
    let rows = masses.chunks_exact(width).zip(positions.chunks_exact(width));
    for ((masses, positions), out) in rows.zip(out.chunks_exact_mut(width)) {
        for (&mass, &position) in masses.iter().zip(positions) {
            let position = position.clamp(0.0, last as f32);
            let below = position as u32;
            let above = mass * (position - below as f32);
            out[below as usize] += mass - above;
            out[last.min(below as usize + 1)] += above;
        }
    }
}

pub fn argmax(row: &[f32]) -> usize {
    (1..row.len()).fold(0, |best, i| if row[i] > row[best] { i } else { best })
}

/// The position at which the running total of `probabilities` passes `uniform`.
pub fn pick(probabilities: &[f32], uniform: f32) -> usize {
    let mut left = uniform;
    let passed = probabilities.iter().position(|&probability| {
        left -= probability;
        left < 0.0
    });
    // Rounding can leave a sliver past the end, which must not go to an impossible choice.
    passed.unwrap_or_else(|| argmax(probabilities))
}
