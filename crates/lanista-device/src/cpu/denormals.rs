//! Replaces denormal numbers with zero where kernels can make them.
//!
//! Intel's processors take up to a hundred times longer over arithmetic on them. The processor's own flush-to-zero
//! mode is undefined behaviour around Rust code, so kernels flush their results instead. Making a denormal is then
//! slow once, but it is not stored, to be read by each row of a matrix product or by every later step.
//!
//! They arise in three ways, and are flushed in each:
//! - A state decays: Adam's moments without a gradient, and an LSTM's cell and its gradient over time.
//! - A function has an exponential tail: `exp`, sigmoid, the slope of swish, and softmax.
//! - Such a tail, or a tiny gradient, is multiplied or divided element by element.
//!
//! The sums inside a matrix product are not flushed. One is denormal only while all its terms so far are.

use fearless_simd::prelude::*;

use super::math::Floats;

const SIGN: u32 = 1 << 31;

/// Replaces each denormal with a zero of its sign.
#[inline(always)]
pub fn flush<S: Simd>(_: S, x: Floats<S>) -> Floats<S> {
    x.abs().simd_lt(f32::MIN_POSITIVE).select(Floats::<S>::from_bits(x.to_bits() & SIGN), x)
}

/// As [`flush`], for loops that the compiler vectorises.
#[inline(always)]
pub fn flush_one(x: f32) -> f32 {
    if x.abs() < f32::MIN_POSITIVE { f32::from_bits(x.to_bits() & SIGN) } else { x }
}
