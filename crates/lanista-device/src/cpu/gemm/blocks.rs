//! Cuts a product into blocks that fit the caches, and packs their operands where that pays.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use lanista_graph::{Buffer, LINE};

use super::pairs::Arithmetic;
use super::tiles::{Panels, tile_vectors, tiles};
use super::{Matrix, SMALL, Scattered, Start, fill_offsets};
use crate::cpu::math::Floats;
use crate::cpu::movement::transpose;

/// The depth and width of the block of the right operand that is kept in the second-level cache.
const BLOCK_DEPTH: usize = 256;
const BLOCK_WIDTH: usize = 512;
/// A matrix of more than this is not expected in cache, and is fetched ahead.
const LARGE: usize = 512 * 1024;
/// With at most this many rows the right operand is read too few times to repay packing.
const FEW_ROWS: usize = 48;
/// A large right operand that is not packed is streamed this many rows at a time.
const STREAM_DEPTH: usize = 64;
/// Rows of a transposed left operand that are packed at once: whole lines, and whole tiles.
const STRIP: usize = 3 * LINE;

#[derive(Default)]
pub struct Packs {
    right: Buffer,
    left: Buffer,
    left_rows: Vec<usize>,
    left_depth: Vec<usize>,
}

#[simd]
#[expect(clippy::too_many_arguments, reason = "two of them only choose the instructions")]
pub fn blocks<S: Simd, A: Arithmetic>(
    simd: S,
    words: A,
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
    assert!(
        largest(a.rows).saturating_add(largest(a.depth)) < a.data.len(),
        "offsets must stay inside the left operand"
    );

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
                    next_block: (k * n > LARGE)
                        .then(|| if level + depth < k { depth * n } else { width.wrapping_sub(level * n) }),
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
                // SAFETY: `left` has some of the offsets whose largest sum was checked above, or else those that
                // `pack_columns` sized its copy for.
                unsafe { tiles(simd, words, left, right, start, &mut c[row * n + column..], n) };
            }
        }
    }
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
    // The rows of a narrow head are left where they are, so a vector runs on into the rows after its own.
    if !b.transposed && b.columns < lanes {
        packed.set(&b.data[level * width..][..depth * width]);
        packed.grow(lanes);
        return Panels { data: packed, row_stride: width, panel_stride: 0, width, next_block: None };
    }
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
        let zero = std::hint::black_box(0);
        for k in 0..depth {
            let row = &b.data[(level + k) * b.columns + column..];
            for (panel, first) in (0..width).step_by(row_stride).enumerate() {
                let target = &mut packed[panel * panel_stride + k * row_stride..][..row_stride];
                match row.get(first..first + row_stride) {
                    Some(source) => copy_vectors(simd, zero, source, target),
                    None => target[..row.len() - first].copy_from_slice(&row[first..]),
                }
            }
        }
    }
    Panels { data: packed, row_stride, panel_stride, width, next_block: None }
}

#[inline(always)]
fn copy_vectors<S: Simd>(simd: S, zero: u32, source: &[f32], target: &mut [f32]) {
    for (from, to) in source.chunks_exact(Floats::<S>::LEN).zip(target.chunks_exact_mut(Floats::<S>::LEN)) {
        // Hiding the zero keeps the compiler from turning these few vectors into a call to `memcpy`.
        Floats::<S>::from_bits(Floats::<S>::from_slice(simd, from).to_bits() | zero).store_slice(to);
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
    let count = a.rows.len();
    let line_stride = a.depth.len() * LINE;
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
    fill_offsets(depth, 0..a.depth.len(), LINE);
    Scattered { data: packed, rows, depth }
}
