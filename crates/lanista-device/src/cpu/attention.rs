//! Self-attention within runs of packed rows.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use lanista_graph::Buffer;

use super::math::{add_scaled, dot};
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
    /// One head's part of a row, in a matrix with `stride` elements to a row.
    #[inline(always)]
    fn part(&self, row: usize, head: usize, stride: usize) -> Range<usize> {
        let size = self.width / self.heads;
        row * stride + head * size..row * stride + (head + 1) * size
    }

    /// The weights `[query, head, key]` within one run.
    #[inline(always)]
    fn weigh<S: Simd>(&self, simd: S, run: &Range<usize>, weights: &mut Buffer) {
        weights.set_len(run.len() * self.heads * run.len());
        for (at, scores) in weights.chunks_exact_mut(run.len()).enumerate() {
            let (query, head) = (run.start + at / self.heads, at % self.heads);
            let query = &self.queries[self.part(query, head, self.width)];
            for (score, key) in scores.iter_mut().zip(run.clone()) {
                *score = self.scale * dot(simd, query, &self.keys[self.part(key, head, self.width)]);
            }
        }
        softmax(simd, weights, run.len());
    }
}

#[simd]
pub fn forward<S: Simd>(simd: S, of: &Attention<'_>, weights: &mut Buffer, out: &mut [f32]) {
    out.fill(0.0);
    for run in runs(of.owners) {
        of.weigh(simd, &run, weights);
        for (at, weights) in weights.chunks_exact(run.len()).enumerate() {
            let (query, head) = (run.start + at / of.heads, at % of.heads);
            let out = &mut out[of.part(query, head, of.width)];
            for (&weight, key) in weights.iter().zip(run.clone()) {
                add_scaled(simd, out, weight, &of.values[of.part(key, head, of.width)]);
            }
        }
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
    let ([weights, slopes], width) = (scratch, of.width);
    out.fill(0.0);
    for run in runs(of.owners) {
        of.weigh(simd, &run, weights);
        slopes.set_len(run.len());
        for (at, weights) in weights.chunks_exact(run.len()).enumerate() {
            let (query, head) = (run.start + at / of.heads, at % of.heads);
            let upstream = &upstream[of.part(query, head, width)];
            let mut mean_slope = 0.0;
            for (i, key) in run.clone().enumerate() {
                slopes[i] = dot(simd, upstream, &of.values[of.part(key, head, width)]);
                mean_slope += weights[i] * slopes[i];
            }
            for (i, key) in run.clone().enumerate() {
                let score_slope = of.scale * weights[i] * (slopes[i] - mean_slope);
                let (for_query, for_key) = (of.part(query, head, 3 * width), of.part(key, head, 3 * width));
                add_scaled(simd, &mut out[for_query], score_slope, &of.keys[of.part(key, head, width)]);
                add_scaled(
                    simd,
                    &mut out[width..][for_key.clone()],
                    score_slope,
                    &of.queries[of.part(query, head, width)],
                );
                add_scaled(simd, &mut out[2 * width..][for_key], weights[i], upstream);
            }
        }
    }
}
