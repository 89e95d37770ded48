//! Element-wise functions on vectors, accurate to a few units in the last place. NaN stays NaN.

use fearless_simd::prelude::*;
use lanista_graph::LINE;

pub type Floats<S> = <S as Simd>::f32s;

/// ln 2 in two parts. The first has few enough bits for its product with any exponent to be exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Floats<S> {
    Floats::<S>::splat(simd, value)
}

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
fn horner<S: Simd, const N: usize>(simd: S, x: Floats<S>, coefficients: [f32; N]) -> Floats<S> {
    let mut sum = splat(simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// Writes x as n ln 2 + r, and multiplies the Taylor series of exp(r) by 2^n.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits along with the exponent's bias.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // At these limits 2^n becomes zero and infinity.
    let x = clip(simd, x, -88.0, 88.7);
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    let series = horner(simd, r, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    series * Floats::<S>::from_bits(rounded.to_bits() << 23)
}

/// Writes x as 2^n m with m near one; ln m is 2 atanh((m - 1) / (m + 1)).
#[inline(always)]
pub fn ln<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    let low = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    let shifted = x.to_bits() + (1f32.to_bits() - low);
    let n = (shifted >> 23).to_float::<Floats<S>>() - 127.0;
    let m = Floats::<S>::from_bits((shifted & 0x007f_ffff) + low);
    let s = (m - 1.0) / (m + 1.0);
    let series = s * horner(simd, s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    let finite = n.mul_add(LN_2[0], n.mul_add(LN_2[1], series));
    let positive = x.simd_lt(f32::INFINITY).select(finite, x);
    let special = x.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), splat(simd, f32::NAN));
    x.simd_gt(0.0).select(positive, special)
}

#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    splat(simd, 1.0) / (exp(simd, -x) + 1.0)
}

#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    // Near zero the closed form cancels, so the Taylor series takes over.
    let near = x * horner(simd, x * x, [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]);
    let far = sigmoid(simd, x + x).mul_add(2.0, -1.0);
    x.abs().simd_lt(0.3).select(near, far)
}

#[inline(always)]
pub fn clip<S: Simd>(simd: S, x: Floats<S>, low: f32, high: f32) -> Floats<S> {
    // Given a NaN, x86 returns the second operand and ARM the NaN.
    splat(simd, high).min(splat(simd, low).max(x))
}

/// The functions that kernels apply to whole slices.
#[derive(Clone, Copy)]
pub enum Function {
    Exp,
    Sigmoid,
    Tanh,
}

impl Function {
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, values: &mut [f32]) {
        let lanes = Floats::<S>::LEN;
        let mut chunks = values.chunks_exact_mut(lanes);
        for chunk in &mut chunks {
            self.apply_to_vector(simd, chunk);
        }
        let rest = chunks.into_remainder();
        if !rest.is_empty() {
            let mut padded = [0.0; LINE];
            padded[..rest.len()].copy_from_slice(rest);
            self.apply_to_vector(simd, &mut padded[..lanes]);
            rest.copy_from_slice(&padded[..rest.len()]);
        }
    }

    #[inline(always)]
    fn apply_to_vector<S: Simd>(self, simd: S, values: &mut [f32]) {
        let x = Floats::<S>::from_slice(simd, values);
        let y = match self {
            Function::Exp => exp(simd, x),
            Function::Sigmoid => sigmoid(simd, x),
            Function::Tanh => tanh(simd, x),
        };
        y.store_slice(values);
    }
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let (a, b) = (a.chunks_exact(Floats::<S>::LEN), b.chunks_exact(Floats::<S>::LEN));
    let rest: f32 = a.remainder().iter().zip(b.remainder()).map(|(a, b)| a * b).sum();
    let mut sum = splat(simd, 0.0);
    for (a, b) in a.zip(b) {
        sum = Floats::<S>::from_slice(simd, a).mul_add(Floats::<S>::from_slice(simd, b), sum);
    }
    sum.reduce_sum() + rest
}

/// `sum += factor * x`.
#[inline(always)]
pub fn add_scaled<S: Simd>(simd: S, sum: &mut [f32], factor: f32, x: &[f32]) {
    let (mut sum, mut x) = (sum.chunks_exact_mut(Floats::<S>::LEN), x.chunks_exact(Floats::<S>::LEN));
    for (sum, x) in (&mut sum).zip(&mut x) {
        Floats::<S>::from_slice(simd, x).mul_add(factor, Floats::<S>::from_slice(simd, sum)).store_slice(sum);
    }
    for (sum, x) in sum.into_remainder().iter_mut().zip(x.remainder()) {
        *sum += factor * x;
    }
}
