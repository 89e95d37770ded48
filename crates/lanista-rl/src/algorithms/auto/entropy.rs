//! The entropies that the policy is steered to. They fall with the steps played, and need no end to fall towards.

/// A value that goes from `first` towards `last`.
pub struct Target {
    /// Its name among the scheduled hyperparameters.
    pub name: &'static str,
    first: f32,
    last: f32,
    /// The step at which it is half-way.
    half_way: f32,
}

/// That of each continuous action: about that of a deviation of 0.15 at first, and of 0.05 in the end.
pub const CONTINUOUS: Target = Target { name: "entropy", first: -0.5, last: -1.5, half_way: 400_000.0 };
/// That of each branch, as a share of the largest that its mask allows.
pub const BRANCH_SHARE: Target = Target { name: "entropy share", first: 0.8, last: 0.2, half_way: 20_000.0 };

impl Target {
    /// Its name, and its value at a step.
    pub fn at(&self, step: u64) -> (&'static str, f32) {
        (self.name, self.last + (self.first - self.last) / (1.0 + step as f32 / self.half_way))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_passes_half_way_and_never_its_end() {
        assert_eq!([0, 400_000, u64::MAX].map(|step| CONTINUOUS.at(step).1), [-0.5, -1.0, -1.5]);
    }
}
