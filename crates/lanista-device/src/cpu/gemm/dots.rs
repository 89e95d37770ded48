//! Products with so few rows or columns that tiles would leave most lanes empty.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::cpu::math::{Floats, load, splat};

/// Rows taken together, so that their sums do not wait for each other.
const ROWS: usize = 4;

/// Calls `found` with each row of `many`, each row of `few`, and their dot product. Rows have `depth` elements.
#[simd]
pub fn dots<S: Simd, F: FnMut(usize, usize, f32)>(
    simd: S,
    many: &[f32],
    few: &[f32],
    depth: usize,
    mut found: F,
) {
    let count = many.len() / depth;
    for first in (0..count).step_by(ROWS) {
        // A short group takes its last row again, and drops the repeats.
        let rows: [&[f32]; ROWS] =
            std::array::from_fn(|i| &many[(first + i).min(count - 1) * depth..][..depth]);
        for (index, other) in few.chunks_exact(depth).enumerate() {
            let mut sums = [splat(simd, 0.0); ROWS];
            for at in (0..depth).step_by(Floats::<S>::LEN) {
                let other = load(simd, &other[at..]);
                for i in 0..ROWS {
                    sums[i] = load(simd, &rows[i][at..]).mul_add(other, sums[i]);
                }
            }
            for (row, sum) in (first..count).zip(sums) {
                found(row, index, sum.reduce_sum());
            }
        }
    }
}
