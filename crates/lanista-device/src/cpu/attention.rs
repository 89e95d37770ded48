//! Self-attention within runs of packed rows.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use lanista_graph::Buffer;

use super::denormals::flush_one;
use super::math::{Floats, dot, load, splat, store};
use super::movement::runs;
use super::reduce::softmax;

pub struct Attention<'a> {
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub owners: &'a [f32],
    pub width: usize,
    pub heads: usize,
    pub scale: f32,
}

impl Attention<'_> {
    /// Fills `out` `[head, row, other]` with the product of each row's part in `a` and each other's in `b`.
    #[inline(always)]
    fn compare<S: Simd>(
        &self,
        simd: S,
        run: &Range<usize>,
        [a, b]: [&[f32]; 2],
        scale: f32,
        out: &mut Buffer,
    ) {
        let width = self.width;
        let size = self.width / self.heads;
        out.set_len(self.heads * run.len() * run.len());
        let out = &mut out[..];
        let mut at = 0;
        for head in 0..self.heads {
            for row in run.clone() {
                let own = &a[row * width + head * size..][..size];
                for other in run.clone() {
                    out[at] = scale * dot(simd, own, &b[other * width + head * size..]);
                    at += 1;
                }
            }
        }
    }

    /// The weights `[head, query, key]` within one run.
    #[inline(always)]
    fn weigh<S: Simd>(&self, simd: S, run: &Range<usize>, weights: &mut Buffer) {
        self.compare(simd, run, [self.queries, self.keys], self.scale, weights);
        softmax(simd, weights, run.len());
    }

    /// Sets each row of the run in `out` to a sum of its rows in `source`, by `weights` or by their transpose.
    #[inline(always)]
    fn mix<S: Simd>(
        &self,
        simd: S,
        run: &Range<usize>,
        weights: Weights<'_>,
        source: &[f32],
        out: &mut [f32],
        stride: usize,
    ) {
        let len = run.len();
        let size = self.width / self.heads;
        let (weights, [by_row, by_other]) = match weights {
            Weights::Plain(weights) => (weights, [len, 1]),
            Weights::Transposed(weights) => (weights, [1, len]),
        };
        for (head, weights) in weights.chunks_exact(len * len).enumerate() {
            for column in (head * size..(head + 1) * size).step_by(Floats::<S>::LEN) {
                for row in 0..len {
                    let mut sum = splat(simd, 0.0);
                    for other in 0..len {
                        let part = load(simd, &source[(run.start + other) * self.width + column..]);
                        sum = part.mul_add(weights[row * by_row + other * by_other], sum);
                    }
                    store(simd, sum, &mut out[(run.start + row) * stride..][column..(head + 1) * size]);
                }
            }
        }
    }
}

enum Weights<'w> {
    Plain(&'w [f32]),
    Transposed(&'w [f32]),
}

#[simd]
pub fn forward<S: Simd>(simd: S, of: &Attention<'_>, weights: &mut Buffer, out: &mut [f32]) {
    for run in runs(of.owners) {
        of.weigh(simd, &run, weights);
        of.mix(simd, &run, Weights::Plain(weights), of.values, out, of.width);
    }
}

/// Each row of `out` holds the gradients of its query, key and value.
#[simd]
pub fn backward<S: Simd>(
    simd: S,
    of: &Attention<'_>,
    upstream: &[f32],
    scratch: &mut [Buffer; 2],
    out: &mut [f32],
) {
    let [weights, slopes] = scratch;
    let width = of.width;
    for run in runs(of.owners) {
        of.weigh(simd, &run, weights);
        of.compare(simd, &run, [upstream, of.values], of.scale, slopes);
        for (weights, slopes) in weights.chunks_exact(run.len()).zip(slopes.chunks_exact_mut(run.len())) {
            let mean = dot(simd, weights, slopes);
            slopes
                .iter_mut()
                .zip(weights)
                .for_each(|(slope, weight)| *slope = flush_one(weight * (*slope - mean)));
        }
        of.mix(simd, &run, Weights::Plain(slopes), of.keys, out, 3 * width);
        of.mix(simd, &run, Weights::Transposed(slopes), of.queries, &mut out[width..], 3 * width);
        of.mix(simd, &run, Weights::Transposed(weights), upstream, &mut out[2 * width..], 3 * width);
    }
}
