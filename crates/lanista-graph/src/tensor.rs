//! Host storage for `f32` data.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// The floats in a cache line, and in the widest vector register.
pub const LINE: usize = 16;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

/// A growable run of floats, aligned and padded to whole cache lines so that kernels need no tail loop.
#[derive(Clone, Default)]
pub struct Buffer {
    lines: Vec<Line>,
    len: usize,
}

impl Buffer {
    /// A buffer of `len` zeros.
    pub fn zeros(len: usize) -> Buffer {
        Buffer { lines: bytemuck::zeroed_vec(len.div_ceil(LINE)), len }
    }

    /// Sets the length, keeping the capacity. Elements past the old length hold stale values.
    #[inline]
    pub fn set_len(&mut self, len: usize) {
        if len > self.lines.len() * LINE {
            self.lines.resize(len.div_ceil(LINE), Line([0.0; LINE]));
        }
        self.len = len;
    }

    /// Empties the buffer, keeping the capacity.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Grows by `count` elements and returns them, for the caller to overwrite.
    #[inline]
    pub fn grow(&mut self, count: usize) -> &mut [f32] {
        let start = self.len;
        self.set_len(start + count);
        &mut self[start..]
    }

    /// Appends one element.
    #[inline]
    pub fn push(&mut self, value: f32) {
        self.grow(1)[0] = value;
    }

    /// Appends elements.
    #[inline]
    pub fn extend_from_slice(&mut self, values: &[f32]) {
        match *values {
            // Batches are gathered a row at a time, and for one number a call to `memcpy` is most of the cost.
            [value] => self.push(value),
            _ => self.grow(values.len()).copy_from_slice(values),
        }
    }

    /// Replaces the contents.
    pub fn set(&mut self, values: &[f32]) {
        self.clear();
        self.extend_from_slice(values);
    }

    /// The elements and the padding after them: a multiple of [`LINE`] floats.
    #[inline]
    pub fn padded(&self) -> &[f32] {
        bytemuck::cast_slice(&self.lines)
    }

    /// As [`Buffer::padded`], for writing.
    #[inline]
    pub fn padded_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.padded()[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        let len = self.len;
        &mut self.padded_mut()[..len]
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// A row-major array. Clones share their data until one of them is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: Arc<[usize]>,
    data: Arc<Buffer>,
}

impl Tensor {
    /// A copy of `values`, in row-major order.
    ///
    /// # Panics
    /// If `values` does not have one element for each of `shape`.
    pub fn new(shape: &[usize], values: &[f32]) -> Tensor {
        assert_eq!(shape.iter().product::<usize>(), values.len(), "a tensor of shape {shape:?}");
        Tensor::from_fn(shape, |index| values[index])
    }

    /// A tensor of zeros.
    pub fn zeros(shape: &[usize]) -> Tensor {
        Tensor { shape: shape.into(), data: Arc::new(Buffer::zeros(shape.iter().product())) }
    }

    /// Fills a tensor from each element's row-major position.
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(usize) -> f32) -> Tensor {
        let mut tensor = Tensor::zeros(shape);
        for (index, value) in tensor.values_mut().iter_mut().enumerate() {
            *value = element(index);
        }
        tensor
    }

    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, in row-major order.
    #[inline]
    pub fn values(&self) -> &Buffer {
        &self.data
    }

    /// The elements for writing, copied first if a clone shares them.
    pub fn values_mut(&mut self) -> &mut [f32] {
        self.buffer_mut()
    }

    /// As [`Tensor::values_mut`], with the padding.
    #[inline]
    pub fn padded_mut(&mut self) -> &mut [f32] {
        self.buffer_mut().padded_mut()
    }

    fn buffer_mut(&mut self) -> &mut Buffer {
        Arc::make_mut(&mut self.data)
    }

    /// True if neither has been written since one was cloned from the other.
    pub fn shares_data_with(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.data, &other.data)
    }

    /// Whether no element is infinite or NaN.
    pub fn is_finite(&self) -> bool {
        self.data.iter().fold(true, |finite, value| finite & value.is_finite())
    }

    /// A copy whose axis `i` is this tensor's axis `order[i]`.
    pub fn permuted(&self, order: &[usize]) -> Tensor {
        let shape: Vec<usize> = order.iter().map(|&axis| self.shape[axis]).collect();
        let strides: Vec<usize> = order.iter().map(|&axis| self.shape[axis + 1..].iter().product()).collect();
        let mut result = Tensor::zeros(&shape);
        Tensor::gather_strided(&self.data, &shape, &strides, result.values_mut());
        result
    }

    /// Fills `target`, of `shape`, by stepping through `source` with one stride per axis.
    pub fn gather_strided(source: &[f32], shape: &[usize], strides: &[usize], target: &mut [f32]) {
        match (shape, strides) {
            _ if target.is_empty() => {}
            ([], _) => target[0] = source[0],
            ([_], [1]) => target.copy_from_slice(&source[..target.len()]),
            ([_], [stride]) => target.iter_mut().enumerate().for_each(|(i, to)| *to = source[i * stride]),
            _ => {
                for (i, part) in target.chunks_exact_mut(target.len() / shape[0]).enumerate() {
                    Tensor::gather_strided(&source[i * strides[0]..], &shape[1..], &strides[1..], part);
                }
            }
        }
    }
}
