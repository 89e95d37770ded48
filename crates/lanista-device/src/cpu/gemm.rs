//! The one matrix product behind dense layers, convolutions and recurrence.
//!
//! A tile of the result stays in registers while left elements are broadcast against rows of the right
//! operand. Left elements are found through two tables of offsets, so a transposed matrix or the patches of an
//! image need no copy. The right operand is copied into panels only where that pays.

use fearless_simd::{Level, dispatch, prelude::*};
use fearless_simd_macros::simd;
use lanista_graph::{Buffer, LINE};

use super::math::{Floats, splat};
use super::movement::transpose;

/// The depth and width of the block of the right operand that is kept in the second-level cache.
const BLOCK_DEPTH: usize = 256;
const BLOCK_WIDTH: usize = 512;
/// A right operand of at most this many elements stays in cache without being packed.
const SMALL: usize = 32 * 1024;
/// With at most this many rows the right operand is read too few times to repay packing...
const FEW_ROWS: usize = 48;
/// ...and is streamed this many rows at a time, which the hardware prefetches well.
const STREAM_DEPTH: usize = 32;
/// Rows of a transposed left operand that are packed at once: whole lines, and whole tiles.
const STRIP: usize = 3 * LINE;
const MAX_TILE: usize = 8 * 4 * LINE;

/// A row-major matrix, or the transpose of one. `rows` and `columns` are after any transposition.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub transposed: bool,
}

impl<'a> Matrix<'a> {
    pub fn new(data: &'a [f32], rows: usize, columns: usize) -> Matrix<'a> {
        Matrix { data: &data[..rows * columns], rows, columns, transposed: false }
    }

    pub fn t(self) -> Matrix<'a> {
        Matrix { rows: self.columns, columns: self.rows, transposed: !self.transposed, ..self }
    }
}

/// A matrix whose element `(i, k)` is `data[rows[i] + depth[k]]`.
#[derive(Clone, Copy)]
pub struct Scattered<'a> {
    pub data: &'a [f32],
    pub rows: &'a [usize],
    pub depth: &'a [usize],
}

/// What the product is added to.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    /// This row, in every row.
    Bias(&'a [f32]),
    /// What the result already holds.
    Result,
}

/// The working space of products.
pub struct Gemm {
    level: Level,
    rows: Vec<usize>,
    depth: Vec<usize>,
    flipped: Buffer,
    packs: Packs,
}

#[derive(Default)]
struct Packs {
    right: Buffer,
    left: Buffer,
    left_rows: Vec<usize>,
    left_depth: Vec<usize>,
}

impl Gemm {
    pub fn new(level: Level) -> Gemm {
        Gemm {
            level,
            rows: Vec::new(),
            depth: Vec::new(),
            flipped: Buffer::default(),
            packs: Packs::default(),
        }
    }

    /// `c = start + a · b`.
    pub fn multiply(&mut self, a: Matrix<'_>, b: Matrix<'_>, start: Start<'_>, c: &mut [f32]) {
        let (m, k, n) = (a.rows, a.columns, b.columns);
        // Computing the transposed product is cheaper when that spares transposing a large `b`.
        if b.transposed && matches!(start, Start::Zero) && 2 * m * (k + n) < k * n {
            let mut flipped = std::mem::take(&mut self.flipped);
            flipped.set_len(n * m);
            self.multiply_directly(b.t(), a.t(), start, &mut flipped);
            dispatch!(self.level, simd => transpose(simd, &flipped, m, [n, m], c, n));
            self.flipped = flipped;
        } else {
            self.multiply_directly(a, b, start, c);
        }
    }

    fn multiply_directly(&mut self, a: Matrix<'_>, b: Matrix<'_>, start: Start<'_>, c: &mut [f32]) {
        let (row_stride, depth_stride) = if a.transposed { (1, a.rows) } else { (a.columns, 1) };
        fill_offsets(&mut self.rows, a.rows, row_stride);
        fill_offsets(&mut self.depth, a.columns, depth_stride);
        let left = Scattered { data: a.data, rows: &self.rows, depth: &self.depth };
        // Walking down the columns of a large matrix would take a cache line for every few elements.
        let pack_left = a.transposed && a.data.len() > SMALL && b.columns > 4 * LINE;
        dispatch!(self.level, simd => blocks(simd, left, pack_left, b, start, c, &mut self.packs));
    }

    /// As [`Gemm::multiply`], for a left operand in any layout.
    pub fn multiply_scattered(&mut self, a: Scattered<'_>, b: Matrix<'_>, start: Start<'_>, c: &mut [f32]) {
        dispatch!(self.level, simd => blocks(simd, a, false, b, start, c, &mut self.packs));
    }
}

fn fill_offsets(offsets: &mut Vec<usize>, count: usize, stride: usize) {
    offsets.clear();
    offsets.extend((0..count).map(|i| i * stride));
}

/// Vectors across a tile: as many as leave registers for the right operand's row.
const fn tile_vectors<S: Simd>() -> usize {
    if Floats::<S>::LEN == LINE || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

#[simd]
fn blocks<S: Simd>(
    simd: S,
    a: Scattered<'_>,
    pack_left: bool,
    b: Matrix<'_>,
    start: Start<'_>,
    c: &mut [f32],
    packs: &mut Packs,
) {
    let (m, k, n) = (a.rows.len(), a.depth.len(), b.columns);
    assert!(b.rows == k && b.data.len() == k * n && c.len() == m * n, "the operands of a product must fit");
    if k == 0 || c.is_empty() {
        return match start {
            Start::Zero => c.fill(0.0),
            Start::Bias(bias) => c.chunks_exact_mut(n.max(1)).for_each(|row| row.copy_from_slice(bias)),
            Start::Result => {}
        };
    }
    let largest = |offsets: &[usize]| offsets.iter().fold(0, |largest: usize, &offset| largest.max(offset));
    assert!(largest(a.rows) + largest(a.depth) < a.data.len(), "offsets must stay inside the left operand");

    let panel_width = tile_vectors::<S>() * Floats::<S>::LEN;
    let in_place = !b.transposed && n.is_multiple_of(Floats::<S>::LEN) && (m <= FEW_ROWS || k * n <= SMALL);
    let block_depth =
        k.div_ceil(k.div_ceil(if in_place && k * n > SMALL { STREAM_DEPTH } else { BLOCK_DEPTH }));
    let strip = if pack_left { STRIP } else { m };
    for column in (0..n).step_by(BLOCK_WIDTH) {
        let width = BLOCK_WIDTH.min(n - column);
        for level in (0..k).step_by(block_depth) {
            let depth = block_depth.min(k - level);
            let right = if in_place {
                Panels {
                    data: &b.data[level * n + column..],
                    row_stride: n,
                    panel_stride: panel_width,
                    width,
                }
            } else {
                pack_right(simd, b, [level, column], [depth, width], &mut packs.right)
            };
            let start = match start {
                _ if level > 0 => Start::Result,
                Start::Bias(bias) => Start::Bias(&bias[column..column + width]),
                other => other,
            };
            for row in (0..m).step_by(strip) {
                let rows = &a.rows[row..m.min(row + strip)];
                let mut left = Scattered { data: a.data, rows, depth: &a.depth[level..level + depth] };
                if pack_left {
                    left = pack_columns(left, &mut packs.left, &mut packs.left_rows, &mut packs.left_depth);
                }
                tiles(simd, left, right, start, &mut c[row * n + column..], n);
            }
        }
    }
}

/// A block of the right operand, cut into panels as wide as a tile. Rows are whole vectors.
#[derive(Clone, Copy)]
struct Panels<'a> {
    data: &'a [f32],
    row_stride: usize,
    panel_stride: usize,
    width: usize,
}

#[inline(always)]
fn pack_right<'p, S: Simd>(
    simd: S,
    b: Matrix<'_>,
    [level, column]: [usize; 2],
    [depth, width]: [usize; 2],
    packed: &'p mut Buffer,
) -> Panels<'p> {
    let lanes = Floats::<S>::LEN;
    let row_stride = (tile_vectors::<S>() * lanes).min(width.next_multiple_of(lanes));
    let panel_stride = depth * row_stride;
    packed.set_len(width.div_ceil(row_stride) * panel_stride);
    // Lanes past the last column keep stale values: they only reach lanes of a tile that are dropped.
    if b.transposed {
        for (panel, first) in packed.chunks_exact_mut(panel_stride).zip((0..width).step_by(row_stride)) {
            let source = &b.data[(column + first) * b.rows + level..];
            transpose(simd, source, b.rows, [row_stride.min(width - first), depth], panel, row_stride);
        }
    } else {
        for k in 0..depth {
            let row = &b.data[(level + k) * b.columns + column..];
            for (panel, first) in (0..width).step_by(row_stride).enumerate() {
                let target = &mut packed[panel * panel_stride + k * row_stride..][..row_stride];
                match row.get(first..first + row_stride) {
                    Some(source) => copy_vectors(simd, source, target),
                    None => target[..row.len() - first].copy_from_slice(&row[first..]),
                }
            }
        }
    }
    Panels { data: packed, row_stride, panel_stride, width }
}

#[inline(always)]
fn copy_vectors<S: Simd>(simd: S, source: &[f32], target: &mut [f32]) {
    for (from, to) in source.chunks_exact(Floats::<S>::LEN).zip(target.chunks_exact_mut(Floats::<S>::LEN)) {
        // Adding zero keeps the compiler from turning these few vectors into a call to `memcpy`.
        (Floats::<S>::from_slice(simd, from) + 0.0).store_slice(to);
    }
}

/// Copies a strip whose rows are neighbours in memory, so that each line of rows is contiguous in depth.
#[inline(always)]
fn pack_columns<'p>(
    a: Scattered<'_>,
    packed: &'p mut Buffer,
    rows: &'p mut Vec<usize>,
    depth: &'p mut Vec<usize>,
) -> Scattered<'p> {
    let (count, line_stride) = (a.rows.len(), a.depth.len() * LINE);
    packed.set_len(count.div_ceil(LINE) * line_stride);
    for (k, offset) in a.depth.iter().enumerate() {
        let (lines, rest) = a.data[a.rows[0] + offset..][..count].as_chunks::<LINE>();
        for (index, line) in lines.iter().enumerate() {
            packed[index * line_stride + k * LINE..][..LINE].copy_from_slice(line);
        }
        if !rest.is_empty() {
            packed[lines.len() * line_stride + k * LINE..][..rest.len()].copy_from_slice(rest);
        }
    }
    rows.clear();
    rows.extend((0..count).map(|i| i / LINE * line_stride + i % LINE));
    fill_offsets(depth, a.depth.len(), LINE);
    Scattered { data: packed, rows, depth }
}

/// Covers one block of the result with tiles, each as tall as its width leaves registers for.
#[inline(always)]
fn tiles<S: Simd>(
    simd: S,
    a: Scattered<'_>,
    b: Panels<'_>,
    start: Start<'_>,
    c: &mut [f32],
    c_stride: usize,
) {
    let (lanes, most) = (Floats::<S>::LEN, tile_vectors::<S>());
    let tallest = if b.width > (most - 1) * lanes { 6 } else { 8 };
    let mut row = 0;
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
            macro_rules! of_height {
                ($vectors:literal $(, $tall:literal)?) => {
                    match height {
                        1 | 2 => tile::<S, 2, $vectors>(simd, a, b, start, c, c_stride),
                        3 | 4 => tile::<S, 4, $vectors>(simd, a, b, start, c, c_stride),
                        $(7 | 8 => tile::<S, $tall, $vectors>(simd, a, b, start, c, c_stride),)?
                        _ => tile::<S, 6, $vectors>(simd, a, b, start, c, c_stride),
                    }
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
#[simd]
fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    a: Scattered<'_>,
    b: Panels<'_>,
    start: Start<'_>,
    c: &mut [f32],
    c_stride: usize,
) {
    let full = VECTORS * Floats::<S>::LEN;
    if b.width == full {
        return accumulate::<S, ROWS, VECTORS>(simd, a, b, start, c, c_stride);
    }
    let mut whole = [0.0; MAX_TILE];
    accumulate::<S, ROWS, VECTORS>(simd, a, b, Start::Zero, &mut whole, full);
    for (row, sums) in whole.chunks_exact(full).take(a.rows.len()).enumerate() {
        for (column, (target, sum)) in c[row * c_stride..][..b.width].iter_mut().zip(sums).enumerate() {
            *target = match start {
                Start::Zero => *sum,
                Start::Bias(bias) => sum + bias[column],
                Start::Result => sum + *target,
            };
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "fixed-length index loops unroll into registers")]
fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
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
            // SAFETY: `blocks` checked the largest sum of offsets, and `pack_columns` sized its own copy.
            let left = splat(simd, unsafe { *rows[i].add(offset) });
            for j in 0..VECTORS {
                sums[i][j] = left.mul_add(right[j], sums[i][j]);
            }
        }
    }
    for i in 0..ROWS {
        if i < a.rows.len() {
            let row = &mut c[i * c_stride..][..VECTORS * lanes];
            for j in 0..VECTORS {
                let target = &mut row[j * lanes..][..lanes];
                let sum = match start {
                    Start::Zero => sums[i][j],
                    Start::Bias(bias) => {
                        sums[i][j] + Floats::<S>::from_slice(simd, &bias[j * lanes..][..lanes])
                    }
                    Start::Result => sums[i][j] + Floats::<S>::from_slice(simd, target),
                };
                sum.store_slice(target);
            }
        }
    }
}
