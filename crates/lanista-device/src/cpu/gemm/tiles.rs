//! The part of a product that stays in registers.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use lanista_graph::LINE;

use super::pairs::Arithmetic;
use super::{SMALL, Scattered, Start};
use crate::cpu::math::{Floats, load, prefetch, splat, store};

/// A tile that sums at most this deep would spend longer waiting for its result's lines than computing.
const SHALLOW: usize = 64;

/// A block of the right operand, cut into panels as wide as a tile. Whole vectors can be read from each row.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub data: &'a [f32],
    pub row_stride: usize,
    pub panel_stride: usize,
    pub width: usize,
    /// The wrapping offset from `data` to the next block, if that should be prefetched.
    pub next_block: Option<usize>,
}

/// Vectors across a tile: as many as leave registers for the right operand's row.
pub const fn tile_vectors<S: Simd>() -> usize {
    if Floats::<S>::LEN == LINE || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// Covers one block of the result with tiles, each as tall as its width leaves registers for.
///
/// # Safety
/// Each sum of one of `a.rows` and one of `a.depth` must be a position in `a.data`.
#[inline(always)]
pub unsafe fn tiles<S: Simd, A: Arithmetic>(
    simd: S,
    words: A,
    a: Scattered<'_>,
    b: Panels<'_>,
    start: Start<'_>,
    c: &mut [f32],
    c_stride: usize,
) {
    let lanes = Floats::<S>::LEN;
    let most = tile_vectors::<S>();
    let tallest = if b.width > (most - 1) * lanes { 6 } else { 8 };
    let mut row = 0;
    let turns = a.rows.len().div_ceil(tallest);
    let fetches_result = c.len() > SMALL && a.depth.len() <= SHALLOW;
    let block = b.data;
    let rows_ahead = if b.next_block.is_some() { a.depth.len() } else { 0 };
    let mut upcoming = (0..rows_ahead).flat_map(|level| {
        let first = b.next_block.unwrap_or(0).wrapping_add(level * b.row_stride);
        (0..b.width).step_by(most * lanes).map(move |column| first.wrapping_add(column))
    });
    while row < a.rows.len() {
        // Eight rows make two even tiles rather than a full one and a sliver.
        let height = match a.rows.len() - row {
            7 | 8 if tallest == 6 => 4,
            left => left.min(tallest),
        };
        let a = Scattered { rows: &a.rows[row..row + height], ..a };
        for (panel, column) in (0..b.width).step_by(most * lanes).enumerate() {
            let width = (most * lanes).min(b.width - column);
            let b = Panels { data: &b.data[panel * b.panel_stride..], width, ..b };
            let start = if let Start::Bias(bias) = start { Start::Bias(&bias[column..]) } else { start };
            let c = &mut c[row * c_stride + column..];
            // Each tile fetches its share of what comes next, so that memory works while the tiles do.
            for start in upcoming.by_ref().take(a.depth.len().div_ceil(turns)) {
                prefetch(block.as_ptr().wrapping_add(start), most * lanes);
            }
            if fetches_result {
                (height..2 * height)
                    .for_each(|below| prefetch(c.as_ptr().wrapping_add(below * c_stride), width));
            }
            macro_rules! of_height {
                ($vectors:literal $(, $tall:literal)?) => {
                    // SAFETY: `a` has some of the rows that the caller vouches for.
                    unsafe { match height {
                        1 | 2 => tile::<S, A, 2, $vectors>(simd, words, a, b, start, c, c_stride),
                        3 | 4 => tile::<S, A, 4, $vectors>(simd, words, a, b, start, c, c_stride),
                        $(7 | 8 => tile::<S, A, $tall, $vectors>(simd, words, a, b, start, c, c_stride),)?
                        _ => tile::<S, A, 6, $vectors>(simd, words, a, b, start, c, c_stride),
                    } }
                };
            }
            match width.div_ceil(lanes) {
                1 => of_height!(1, 8),
                3 if most > 2 => of_height!(3, 8),
                4 if most > 2 => of_height!(4),
                _ => of_height!(2, 8),
            }
        }
        row += height;
    }
}

/// Up to `ROWS` rows of the result, `VECTORS` vectors wide or a little less.
///
/// # Safety
/// Each sum of one of `a.rows` and one of `a.depth` must be a position in `a.data`.
#[simd]
#[expect(clippy::needless_range_loop, reason = "fixed-length index loops unroll into registers")]
unsafe fn tile<S: Simd, A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    words: A,
    a: Scattered<'_>,
    b: Panels<'_>,
    start: Start<'_>,
    c: &mut [f32],
    c_stride: usize,
) {
    let lanes = Floats::<S>::LEN;
    assert!((a.depth.len() - 1) * b.row_stride + VECTORS * lanes <= b.data.len());
    // A short tile computes its last row again, and drops the repeats.
    let mut rows = [a.data.as_ptr(); ROWS];
    for i in 0..ROWS {
        rows[i] = rows[i].wrapping_add(a.rows[i.min(a.rows.len() - 1)]);
    }
    let mut sums = [[splat(simd, 0.0); VECTORS]; ROWS];
    for (k, &offset) in a.depth.iter().enumerate() {
        let mut right = [splat(simd, 0.0); VECTORS];
        for j in 0..VECTORS {
            // SAFETY: the assertion above covers these lanes of the panel's last row.
            let values =
                unsafe { b.data.get_unchecked(k * b.row_stride + j * lanes..).get_unchecked(..lanes) };
            right[j] = Floats::<S>::from_slice(simd, values);
        }
        for i in 0..ROWS {
            // SAFETY: the caller vouches for every sum of offsets.
            let left = splat(simd, unsafe { *rows[i].add(offset) });
            for j in 0..VECTORS {
                sums[i][j] = words.mul_add(simd, left, right[j], sums[i][j]);
            }
        }
    }
    if b.width < VECTORS * lanes {
        // A loop over `sums` itself that did not unroll would keep them in memory throughout.
        let spilled: [[_; VECTORS]; ROWS] = std::array::from_fn(|i| std::array::from_fn(|j| sums[i][j]));
        return finish_rows(
            simd,
            spilled.as_flattened(),
            VECTORS,
            [a.rows.len(), b.width],
            start,
            c,
            c_stride,
        );
    }
    macro_rules! finish_each {
        ($start:expr) => {
            for i in 0..ROWS {
                if i < a.rows.len() {
                    let row = &mut c[i * c_stride..][..VECTORS * lanes];
                    for j in 0..VECTORS {
                        finish(simd, sums[i][j], $start, j * lanes, &mut row[j * lanes..][..lanes]);
                    }
                }
            }
        };
    }
    // Deciding once leaves each case straight code.
    match start {
        Start::Zero => finish_each!(Start::Zero),
        Start::Bias(bias) => finish_each!(Start::Bias(&bias[..VECTORS * lanes])),
        Start::Result => finish_each!(Start::Result),
    }
}

#[inline(always)]
fn finish<S: Simd>(simd: S, sum: Floats<S>, start: Start<'_>, column: usize, target: &mut [f32]) {
    let total = match start {
        Start::Zero => sum,
        Start::Bias(bias) => sum + load(simd, &bias[column..][..target.len()]),
        Start::Result => sum + load(simd, target),
    };
    store(simd, total, target);
}

#[inline(always)]
fn finish_rows<S: Simd>(
    simd: S,
    sums: &[Floats<S>],
    vectors: usize,
    [rows, width]: [usize; 2],
    start: Start<'_>,
    c: &mut [f32],
    c_stride: usize,
) {
    for (row, sums) in sums.chunks_exact(vectors).take(rows).enumerate() {
        for (j, target) in c[row * c_stride..][..width].chunks_mut(Floats::<S>::LEN).enumerate() {
            finish(simd, sums[j], start, j * Floats::<S>::LEN, target);
        }
    }
}
