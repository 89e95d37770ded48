//! Two `bfloat16` numbers in each 32-bit word, which some processors multiply at twice the rate of `f32`.
//!
//! An operand's two halves along the summed axis are paired, so it keeps its layout at half the depth, and the
//! `f32` product runs on it unchanged but for one instruction. Sums stay `f32`.

use fearless_simd::{Level, dispatch, prelude::*};
use fearless_simd_macros::simd;
use lanista_graph::Buffer;

use crate::cpu::math::Floats;

/// Proof that this processor can multiply pairs.
#[derive(Clone, Copy)]
pub struct Pairs(Level);

impl Pairs {
    /// Only AMD's: on Intel's cores the instruction is no faster than the two that it replaces.
    #[cfg(target_arch = "x86_64")]
    pub fn where_faster(level: Level) -> Option<Pairs> {
        static IS_AMD: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            raw_cpuid::CpuId::new().get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD")
        });
        (level.as_avx512().is_some() && is_x86_feature_detected!("avx512bf16") && *IS_AMD)
            .then_some(Pairs(level))
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn where_faster(_: Level) -> Option<Pairs> {
        None
    }

    /// Pairs the halves of the middle axis of `[_, depth, inner]`. An odd one out is paired with zero.
    pub fn make(self, source: &[f32], depth: usize, inner: usize, words: &mut Buffer) {
        let half = depth.div_ceil(2) * inner;
        words.set_len(source.len() / (depth * inner) * half);
        dispatch!(self.0, simd => make(simd, source, depth * inner, half, words));
    }
}

#[simd]
fn make<S: Simd>(_: S, source: &[f32], whole: usize, half: usize, words: &mut [f32]) {
    let rounded = |x: &f32| x.to_bits().saturating_add(0x8000) & 0xffff_0000;
    for (block, words) in source.chunks_exact(whole).zip(words.chunks_exact_mut(half)) {
        let (first, second) = block.split_at(half);
        for ((word, high), low) in words.iter_mut().zip(first).zip(second) {
            *word = f32::from_bits(rounded(high) | rounded(low) >> 16);
        }
        for (word, high) in words[second.len()..].iter_mut().zip(&first[second.len()..]) {
            *word = f32::from_bits(rounded(high));
        }
    }
}

/// How a product's kernel multiplies two vectors of words and adds them to a sum.
pub trait Arithmetic: Copy {
    fn mul_add<S: Simd>(self, simd: S, left: Floats<S>, right: Floats<S>, sum: Floats<S>) -> Floats<S>;
}

#[derive(Clone, Copy)]
pub struct Singles;

impl Arithmetic for Singles {
    #[inline(always)]
    fn mul_add<S: Simd>(self, _: S, left: Floats<S>, right: Floats<S>, sum: Floats<S>) -> Floats<S> {
        left.mul_add(right, sum)
    }
}

impl Arithmetic for Pairs {
    #[inline(always)]
    fn mul_add<S: Simd>(self, simd: S, left: Floats<S>, right: Floats<S>, sum: Floats<S>) -> Floats<S> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = simd.level().as_avx512() {
            let wide = |x: Floats<S>| fearless_simd::f32x16::from_slice(avx512, x.as_slice()).into();
            // SAFETY: a `Pairs` exists only where AVX-512 and its BF16 extension were detected.
            let total = unsafe { dot_pairs(wide(left), wide(right), wide(sum)) };
            return Floats::<S>::from_slice(simd, fearless_simd::f32x16::simd_from(avx512, total).as_slice());
        }
        unreachable!("no pairs are made for {:?}: {:?}", simd.level(), [left, right, sum].map(|x| x[0]))
    }
}

/// Assembly, since the intrinsic would not inline into kernels that are compiled without the extension.
///
/// # Safety
/// The processor must have AVX-512 and its BF16 extension.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
#[inline]
unsafe fn dot_pairs(left: Wide, right: Wide, mut sum: Wide) -> Wide {
    // SAFETY: the caller vouches for the extension, and the instruction touches only these registers.
    unsafe {
        std::arch::asm!(
            "vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) left, in(zmm_reg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[cfg(target_arch = "x86_64")]
type Wide = std::arch::x86_64::__m512;
