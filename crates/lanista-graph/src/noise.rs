//! Counter-based random numbers: each is a pure function of its key and position.

use crate::Distribution;

/// Names one sequence of random numbers. Derive a key for each use instead of sharing a generator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NoiseKey(u64);

impl NoiseKey {
    /// The root key of a seed.
    pub fn new(seed: u64) -> NoiseKey {
        NoiseKey(0).with(seed)
    }

    /// An independent key for a numbered stream or step.
    pub fn with(self, number: u64) -> NoiseKey {
        NoiseKey(self.bits(number))
    }

    /// An independent key for a name.
    pub fn named(self, name: &str) -> NoiseKey {
        name.bytes().fold(self, |key, byte| key.with(byte.into()))
    }

    /// The output at `position` of the SplitMix64 generator that starts from this key.
    #[inline]
    pub fn bits(self, position: u64) -> u64 {
        let mut x = self.0.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    }

    /// A whole number below `bound`, for `position`.
    pub fn below(self, bound: usize, position: u64) -> usize {
        ((u128::from(self.bits(position)) * bound as u128) >> 64) as usize
    }

    /// The draw at `position`.
    #[inline]
    pub fn sample(self, distribution: Distribution, position: u64) -> f32 {
        let bits = self.bits(position);
        // Half a step off the grid keeps the value inside (0, 1), so its logarithm is finite.
        let open_unit = |word: u32| ((word >> 9) as f32 + 0.5) / (1 << 23) as f32;
        let first = open_unit(bits as u32);
        let second = open_unit((bits >> 32) as u32);
        match distribution {
            Distribution::Uniform => first,
            Distribution::Normal => (-2.0 * first.ln()).sqrt() * (std::f32::consts::TAU * second).cos(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_splitmix64() {
        // The generator's published first outputs for the state 1234567.
        let outputs = [0, 1, 2].map(|position| NoiseKey(1_234_567).bits(position));
        assert_eq!(outputs, [6457827717110365317, 3203168211198807973, 9817491932198370423]);
    }

    #[test]
    fn normal_streams_have_unit_moments_and_no_correlation() {
        let count = 100_000;
        let draw = |stream, i| f64::from(NoiseKey::new(1).with(stream).sample(Distribution::Normal, i));
        let mean_of = |f: &dyn Fn(u64) -> f64| (0..count).map(f).sum::<f64>() / count as f64;
        assert!(mean_of(&|i| draw(0, i)).abs() < 0.01);
        assert!((mean_of(&|i| draw(0, i).powi(2)) - 1.0).abs() < 0.02);
        assert!((mean_of(&|i| draw(0, i).powi(4)) - 3.0).abs() < 0.1);
        assert!(mean_of(&|i| draw(0, i) * draw(1, i)).abs() < 0.01);
    }
}
