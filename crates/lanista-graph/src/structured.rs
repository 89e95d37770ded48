//! Operations with structure of their own: products, images, attention and recurrence.

use crate::value::require;
use crate::{Dim, Op, Shape, Value, Window};

impl<'g> Value<'g> {
    /// The matrix product over the last two axes. A right operand of rank two serves the whole batch.
    pub fn matmul(self, other: Self) -> Self {
        self.product(false, other, false, None)
    }

    /// `self · weight + bias`, for a weight `[inputs, outputs]`.
    pub fn linear(self, weight: Self, bias: Self) -> Self {
        self.product(false, weight, false, Some(bias))
    }

    pub(crate) fn product(self, transpose_a: bool, b: Self, transpose_b: bool, bias: Option<Self>) -> Self {
        let shape = || {
            let left = self.shape();
            let right = b.shape();
            let (batch, rows, inner) = matrix(&left, transpose_a)?;
            let (right_batch, right_inner, columns) = matrix(&right, transpose_b)?;
            require(inner == right_inner, "the inner lengths differ")?;
            require(batch == right_batch || right_batch.is_empty(), "the batch axes differ")?;
            require(bias.is_none_or(|bias| *bias.shape() == [columns]), "the bias has another length")?;
            Ok(batch.iter().copied().chain([rows, columns]).collect())
        };
        let operands = match bias {
            Some(bias) => vec![self, b, bias],
            None => vec![self, b],
        };
        self.graph.push(Op::MatMul { transpose_a, transpose_b }, &operands, shape())
    }

    /// Slides `filter` `[size, size, channels, out]` over channels-last images `[n, height, width, channels]`.
    pub fn conv(self, filter: Self, bias: Option<Self>, window: Window) -> Self {
        let shape = || {
            let places = window_places(&self.shape(), window)?;
            let out = filter.width();
            let expected = Shape::from([window.size, window.size, self.width(), out]);
            require(filter.shape() == expected, "the filter does not match the window and channels")?;
            require(bias.is_none_or(|bias| bias.shape() == [out].into()), "the bias has another length")?;
            Ok(places.with(3, out))
        };
        let operands = match bias {
            Some(bias) => vec![self, filter, bias],
            None => vec![self, filter],
        };
        self.graph.push(Op::Conv(window), &operands, shape())
    }

    /// The largest value in each window of channels-last images.
    pub fn max_pool(self, size: usize, stride: usize) -> Self {
        let window = Window { size, stride, padding: 0 };
        self.graph.push(Op::MaxPool(window), &[self, self], window_places(&self.shape(), window))
    }

    /// Multi-head attention of these queries `[rows, width]` within each run of equal `owner` `[rows]`.
    pub fn attention(self, keys: Self, values: Self, owner: Self, heads: usize, scale: f32) -> Self {
        let shape = || {
            let own = self.shape();
            require(own.len() == 2 && own[1].extent.is_none(), "queries must be rows of fixed width")?;
            require(keys.shape() == own && values.shape() == own, "keys and values must match the queries")?;
            require(*owner.shape() == [own[0]], "it takes one owner for each row")?;
            require(heads > 0 && self.width().is_multiple_of(heads), "the heads must divide the width")?;
            Ok(own)
        };
        self.graph.push(Op::Attention { heads, scale }, &[self, keys, values, owner], shape())
    }

    /// Runs an LSTM over these input gates `[rows, 4 * hidden]`, in the order input, forget, cell, output.
    ///
    /// Each run of rows with equal `sequence` `[rows]` starts from that row of `memory` `[_, 2 * hidden]`.
    /// The result holds the hidden and cell state after each row, side by side. `memory` gets no gradient.
    pub fn lstm(self, recurrent_weight: Self, memory: Self, sequence: Self) -> Self {
        let shape = || {
            let rows = self.rows();
            let hidden = self.width() / 4;
            require(hidden > 0 && self.shape() == Shape::rows(rows, &[4 * hidden]), "it takes four gates")?;
            require(recurrent_weight.shape() == [hidden, 4 * hidden].into(), "the weight does not match")?;
            require(
                memory.shape() == Shape::rows(memory.rows(), &[2 * hidden]),
                "the memory does not match",
            )?;
            require(*sequence.shape() == [rows], "it takes one sequence number for each row")?;
            Ok(Shape::rows(rows, &[2 * hidden]))
        };
        self.graph.push(Op::Lstm, &[self, recurrent_weight, memory, sequence], shape())
    }
}

/// The batch axes, rows and columns of a stack of matrices.
fn matrix(shape: &Shape, transposed: bool) -> Result<(&[Dim], Dim, Dim), &'static str> {
    match **shape {
        [ref batch @ .., rows, columns] if transposed => Ok((batch, columns, rows)),
        [ref batch @ .., rows, columns] => Ok((batch, rows, columns)),
        _ => Err("each operand needs at least two axes"),
    }
}

/// The shape of `images` with each side replaced by the number of places the window takes along it.
fn window_places(images: &Shape, window: Window) -> Result<Shape, &'static str> {
    let fixed = images.len() == 4 && images[1..].iter().all(|dim| dim.extent.is_none());
    require(fixed, "images must be [n, height, width, channels]")?;
    let places = |axis: usize| window.places(images[axis].factor).ok_or("the window does not fit the image");
    Ok(images.with(1, places(1)?).with(2, places(2)?))
}
