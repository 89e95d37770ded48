//! Element-wise functions on vectors, accurate to a few units in the last place. NaN stays NaN.

use fearless_simd::prelude::*;
use lanista_graph::LINE;

use super::denormals::flush;

pub type Floats<S> = <S as Simd>::f32s;

/// ln 2 in two parts. The first has few enough bits for its product with any exponent to be exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Floats<S> {
    Floats::<S>::splat(simd, value)
}

/// A vector from the start of `values`, filled up with zeros if there are too few.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32]) -> Floats<S> {
    if let Some(whole) = values.get(..Floats::<S>::LEN) {
        return Floats::<S>::from_slice(simd, whole);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        // SAFETY: the token proves AVX-512, and the mask leaves out every lane past the end of `values`.
        let masked =
            unsafe { std::arch::x86_64::_mm512_maskz_loadu_ps((1 << values.len()) - 1, values.as_ptr()) };
        return Floats::<S>::from_slice(simd, fearless_simd::f32x16::simd_from(avx512, masked).as_slice());
    }
    Floats::<S>::from_fn(simd, |lane| values.get(lane).copied().unwrap_or(0.0))
}

/// Stores as many lanes as `target` has room for.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only x86 has masks"))]
pub fn store<S: Simd>(simd: S, vector: Floats<S>, target: &mut [f32]) {
    if let Some(whole) = target.get_mut(..Floats::<S>::LEN) {
        return vector.store_slice(whole);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        let lanes = fearless_simd::f32x16::from_slice(avx512, vector.as_slice());
        let mask = (1 << target.len()) - 1;
        // SAFETY: as in `load`.
        return unsafe { std::arch::x86_64::_mm512_mask_storeu_ps(target.as_mut_ptr(), mask, lanes.into()) };
    }
    // Counting to a constant keeps the compiler from calling `memcpy` for these few.
    for (lane, &value) in vector.as_slice().iter().enumerate() {
        if let Some(target) = target.get_mut(lane) {
            *target = value;
        }
    }
}

/// Asks for `len` elements from `start` on to be brought into cache. The address need not be valid.
#[inline(always)]
pub fn prefetch(start: *const f32, len: usize) {
    for _address in (0..len).step_by(LINE).map(|at| start.wrapping_add(at)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 has the instruction.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast())
        };
    }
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
    flush(simd, splat(simd, 1.0) / (exp(simd, -x) + 1.0))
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
        for chunk in values.chunks_mut(Floats::<S>::LEN) {
            let x = load(simd, chunk);
            let y = match self {
                Function::Exp => flush(simd, exp(simd, x)),
                Function::Sigmoid => sigmoid(simd, x),
                Function::Tanh => tanh(simd, x),
            };
            store(simd, y, chunk);
        }
    }
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sum = splat(simd, 0.0);
    for at in (0..a.len()).step_by(Floats::<S>::LEN) {
        sum = load(simd, &a[at..]).mul_add(load(simd, &b[..a.len()][at..]), sum);
    }
    sum.reduce_sum()
}

#[inline(always)]
pub fn add<S: Simd>(simd: S, sum: &mut [f32], x: &[f32]) {
    for (sum, x) in sum.chunks_mut(Floats::<S>::LEN).zip(x.chunks(Floats::<S>::LEN)) {
        store(simd, load(simd, sum) + load(simd, x), sum);
    }
}
