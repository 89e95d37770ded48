//! The one matrix product behind dense layers, convolutions and recurrence.
//!
//! A tile of the result stays in registers while left elements are broadcast against rows of the right
//! operand. Left elements are found through two tables of offsets, so a transposed matrix or the patches of an
//! image need no copy. The right operand is copied into panels only where that pays.

mod blocks;
mod dots;
mod pairs;
mod tiles;

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use lanista_graph::{Buffer, LINE};

use self::blocks::{Packs, blocks};
use self::dots::dots;
pub use self::pairs::Pairs;
use self::pairs::{Arithmetic, Singles};
use super::movement::transpose;

/// A matrix of at most this many elements stays in cache without being packed.
const SMALL: usize = 32 * 1024;
/// With at most this many rows or columns, and the sum running along memory, a product is made of dot products.
const THIN: usize = 3;
/// Rounding an operand pays if each element is then used about this often.
const WORTH_PAIRING: usize = 24;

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

    fn scattered(
        self,
        chosen: Range<usize>,
        rows: &'a mut Vec<usize>,
        depth: &'a mut Vec<usize>,
    ) -> Scattered<'a> {
        let (row_stride, depth_stride) = if self.transposed { (1, self.rows) } else { (self.columns, 1) };
        fill_offsets(rows, chosen, row_stride);
        fill_offsets(depth, 0..self.columns, depth_stride);
        Scattered { data: self.data, rows, depth }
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
    /// If present, large products round their operands.
    pub pairs: Option<Pairs>,
    paired: [Buffer; 2],
    rows: Vec<usize>,
    depth: Vec<usize>,
    flipped: Buffer,
    packs: Packs,
}

impl Gemm {
    pub fn new(level: Level) -> Gemm {
        Gemm {
            level,
            pairs: None,
            paired: Default::default(),
            rows: Vec::new(),
            depth: Vec::new(),
            flipped: Buffer::default(),
            packs: Packs::default(),
        }
    }

    /// `c = start + a · b`.
    pub fn multiply(&mut self, a: Matrix<'_>, b: Matrix<'_>, start: Start<'_>, c: &mut [f32]) {
        let (m, k, n) = (a.rows, a.columns, b.columns);
        if m.min(n) <= THIN && k >= LINE && !a.transposed && (b.transposed || n == 1) {
            let found = |of_many: usize, of_few: usize, sum: f32| {
                let (row, column) = if m < n { (of_few, of_many) } else { (of_many, of_few) };
                c[row * n + column] = match start {
                    Start::Zero => sum,
                    Start::Bias(bias) => sum + bias[column],
                    Start::Result => sum + c[row * n + column],
                };
            };
            let (many, few) = if m < n { (b.data, a.data) } else { (a.data, b.data) };
            return dispatch!(self.level, simd => dots(simd, many, few, k, found));
        }
        let Some(pairs) = self.pairs.filter(|_| m * n > WORTH_PAIRING * (m + n) && k >= 2 * LINE) else {
            return self.multiply_with(Singles, a, b, start, c);
        };
        let [mut left, mut right] = std::mem::take(&mut self.paired);
        pairs.make(a.data, k, if a.transposed { m } else { 1 }, &mut left);
        pairs.make(b.data, k, if b.transposed { 1 } else { n }, &mut right);
        let a = Matrix { data: &left, columns: k.div_ceil(2), ..a };
        let b = Matrix { data: &right, rows: k.div_ceil(2), ..b };
        self.multiply_with(pairs, a, b, start, c);
        self.paired = [left, right];
    }

    fn multiply_with(
        &mut self,
        words: impl Arithmetic,
        a: Matrix<'_>,
        b: Matrix<'_>,
        start: Start<'_>,
        c: &mut [f32],
    ) {
        let (m, k, n) = (a.rows, a.columns, b.columns);
        // The transposed product is cheaper where it spares transposing a large `b`, or fills more of each vector.
        let spares_work = b.transposed && 2 * m * (k + n) < k * n || a.transposed && 2 * n < LINE.min(m);
        if spares_work && matches!(start, Start::Zero) {
            let mut flipped = std::mem::take(&mut self.flipped);
            flipped.set_len(n * m);
            self.multiply_directly(words, b.t(), a.t(), start, &mut flipped);
            dispatch!(self.level, simd => transpose(simd, &flipped, m, [n, m], c, n));
            self.flipped = flipped;
        } else {
            self.multiply_directly(words, a, b, start, c);
        }
    }

    fn multiply_directly(
        &mut self,
        words: impl Arithmetic,
        a: Matrix<'_>,
        b: Matrix<'_>,
        start: Start<'_>,
        c: &mut [f32],
    ) {
        let left = a.scattered(0..a.rows, &mut self.rows, &mut self.depth);
        // Walking down the columns of a large matrix would take a cache line for every few elements.
        let pack_left = a.transposed && a.data.len() > SMALL && b.columns > 4 * LINE;
        dispatch!(self.level, simd => blocks(simd, words, left, pack_left, b, start, c, &mut self.packs));
    }

    /// Sets `c` to these rows of `a · b`.
    pub fn multiply_rows(&mut self, a: Matrix<'_>, rows: Range<usize>, b: Matrix<'_>, c: &mut [f32]) {
        let left = a.scattered(rows, &mut self.rows, &mut self.depth);
        dispatch!(self.level, simd => blocks(simd, Singles, left, false, b, Start::Zero, c, &mut self.packs));
    }

    /// As [`Gemm::multiply`], for a left operand in any layout.
    pub fn multiply_scattered(&mut self, a: Scattered<'_>, b: Matrix<'_>, start: Start<'_>, c: &mut [f32]) {
        dispatch!(self.level, simd => blocks(simd, Singles, a, false, b, start, c, &mut self.packs));
    }
}

fn fill_offsets(offsets: &mut Vec<usize>, positions: Range<usize>, stride: usize) {
    offsets.clear();
    offsets.extend(positions.map(|i| i * stride));
}
