//! Fits the discount to the length of the game's episodes.
//!
//! Too near to one, standing still costs less than the critic's error, and an agent in a maze gets stuck in loops. Too
//! far from it, a runner trades a fall a few seconds on for speed now.

use crate::env::Actions;

/// Before any episode has ended. It is ML-Agents' default.
pub const FIRST_GAMMA: f32 = 0.99;
const GAMMAS: [f32; 2] = [0.98, 0.995];
/// How far one episode moves it.
const RATE: f32 = 0.05;

/// How many horizons of `1 / (1 - gamma)` steps an episode should last. It is discrete choices that go round in loops.
pub fn horizons(actions: &Actions) -> f32 {
    if actions.branches.is_empty() { 1.0 } else { 3.0 }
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
    fn it_settles_at_a_third_of_an_episode_within_its_bounds() {
        for (steps, wanted) in [(0, 0.98), (20, 0.98), (375, 0.992), (u64::MAX, 0.995)] {
            let gamma = (0..300).fold(FIRST_GAMMA, |gamma, _| after_episode(gamma, steps, 3.0));
            assert!((gamma - wanted).abs() < 1e-5, "{steps}: {gamma}");
        }
    }
}
