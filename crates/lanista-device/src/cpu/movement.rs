//! Kernels that only move elements.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use lanista_graph::LINE;

use super::math::{Floats, add, splat};
use crate::error::RunError;

/// Writes the transpose of a `[rows, columns]` block. Each side has its own distance between rows.
#[simd]
pub fn transpose<S: Simd>(
    simd: S,
    source: &[f32],
    source_stride: usize,
    size: [usize; 2],
    target: &mut [f32],
    target_stride: usize,
) {
    let lanes = Floats::<S>::LEN;
    let [rows, columns] = size;
    let whole_rows = rows - rows % lanes;
    let whole_columns = columns - columns % lanes;
    for row in (0..whole_rows).step_by(lanes) {
        for column in (0..whole_columns).step_by(lanes) {
            let mut square = [splat(simd, 0.0); LINE];
            for i in 0..lanes {
                square[i] =
                    Floats::<S>::from_slice(simd, &source[(row + i) * source_stride + column..][..lanes]);
            }
            // Interleaving the two halves rotates the bits of an element's position by one.
            for _ in 0..lanes.ilog2() {
                let before = square;
                for i in 0..lanes / 2 {
                    (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + lanes / 2]);
                }
            }
            for i in 0..lanes {
                square[i].store_slice(&mut target[(column + i) * target_stride + row..][..lanes]);
            }
        }
    }
    for row in 0..rows {
        for column in if row < whole_rows { whole_columns } else { 0 }..columns {
            target[column * target_stride + row] = source[row * source_stride + column];
        }
    }
}

/// Copies `len` elements from each row of `source` to each row of `target`. Both start at their first element.
pub fn copy_rows(source: &[f32], source_stride: usize, len: usize, target: &mut [f32], target_stride: usize) {
    if len == 0 {
        return;
    }
    for (from, to) in source.chunks(source_stride).zip(target.chunks_mut(target_stride)) {
        match len {
            1 => to[0] = from[0],
            _ => to[..len].copy_from_slice(&from[..len]),
        }
    }
}

/// An index that came as a float.
#[inline(always)]
pub fn row_index(index: f32, rows: usize) -> Result<usize, RunError> {
    let row = index as usize;
    if row < rows && row as f32 == index { Ok(row) } else { Err(RunError::Index { index, rows }) }
}

pub fn gather(source: &[f32], indices: &[f32], target: &mut [f32]) -> Result<(), RunError> {
    let width = target.len() / indices.len();
    for (to, &index) in target.chunks_exact_mut(width).zip(indices) {
        to.copy_from_slice(&source[row_index(index, source.len() / width)? * width..][..width]);
    }
    Ok(())
}

#[simd]
pub fn scatter<S: Simd>(
    simd: S,
    source: &[f32],
    indices: &[f32],
    width: usize,
    target: &mut [f32],
) -> Result<(), RunError> {
    let rows = target.len() / width;
    target.fill(0.0);
    for (from, &index) in source.chunks_exact(width).zip(indices) {
        add(simd, &mut target[row_index(index, rows)? * width..][..width], from);
    }
    Ok(())
}

/// The range of each run of equal values.
pub fn runs(owners: &[f32]) -> impl Iterator<Item = std::ops::Range<usize>> {
    owners.chunk_by(|a, b| a == b).scan(0, |next, run| {
        *next += run.len();
        Some(*next - run.len()..*next)
    })
}
