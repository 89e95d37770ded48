//! Fits the discount to the length of the game's episodes.
//!
//! Too near to one, standing still costs less than the critic's error, and an agent in a maze gets stuck in loops. Too
//! far from it, a runner trades a fall a few seconds on for speed now, and a walker never risks a step.

use crate::env::Actions;

/// Before any episode has ended. It is ML-Agents' default.
pub const FIRST_GAMMA: f32 = 0.99;
const GAMMAS: [f32; 2] = [0.98, 0.995];
/// How far one episode moves it.
const RATE: f32 = 0.05;

/// How many horizons of `1 / (1 - gamma)` steps an episode should last. It is discrete choices that go round in loops.
pub fn horizons(actions: &Actions) -> f32 {
    if actions.branches.is_empty() { 0.25 } else { 3.0 }
}

/// The discount after an episode of so many steps.
pub fn after_episode(gamma: f32, steps: u64, horizons: f32) -> f32 {
    let fitting = (1.0 - horizons / steps as f32).clamp(GAMMAS[0], GAMMAS[1]);
    gamma + RATE * (fitting - gamma)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_horizon_settles_at_four_episodes_or_with_choices_at_a_third_of_one() {
        let cases = [
            (0, vec![], 0.98),
            (25, vec![], 0.99),
            (125, vec![], 0.995),
            (125, vec![2], 0.98),
            (375, vec![2], 0.992),
            (u64::MAX, vec![2], 0.995),
        ];
        for (steps, branches, wanted) in cases {
            let horizons = horizons(&Actions { continuous: 1, branches });
            let gamma = (0..300).fold(FIRST_GAMMA, |gamma, _| after_episode(gamma, steps, horizons));
            assert!((gamma - wanted).abs() < 1e-5, "{steps}: {gamma}");
        }
    }
}
