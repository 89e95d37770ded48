//! Fits the discount to the length of the game's episodes.
//!
//! Too near to one, standing still costs less than the critic's error, and an agent in a maze gets stuck in loops. Too
//! far from it, a runner trades a fall a few seconds on for speed now, and a walker never risks a step.

use crate::env::Status;

/// Before any episode has ended. It is ML-Agents' default.
pub const FIRST_GAMMA: f32 = 0.99;
const GAMMAS: [f32; 2] = [0.98, 0.995];
/// How far one episode moves it.
const RATE: f32 = 0.05;

/// How many horizons of `1 / (1 - gamma)` steps an episode should last.
pub fn horizons(has_branches: bool, ending: Status) -> f32 {
    // Nothing past a time limit is ever paid, but an episode that ends sooner could have lasted much longer.
    let horizons = if ending == Status::Interrupted { 1.0 } else { 0.25 };
    // It is discrete choices that go round in loops.
    if has_branches { 4.0 * horizons } else { horizons }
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
    fn it_settles_by_the_length_and_the_end_of_episodes_within_its_bounds() {
        let cases = [
            (0, false, Status::Ended, 0.98),
            (25, false, Status::Ended, 0.99),
            (125, false, Status::Ended, 0.995),
            (125, false, Status::Interrupted, 0.992),
            (125, true, Status::Interrupted, 0.98),
            (125, true, Status::Ended, 0.992),
            (u64::MAX, true, Status::Ended, 0.995),
        ];
        for (steps, has_branches, ending, wanted) in cases {
            let horizons = horizons(has_branches, ending);
            let gamma = (0..300).fold(FIRST_GAMMA, |gamma, _| after_episode(gamma, steps, horizons));
            assert!((gamma - wanted).abs() < 1e-5, "{steps}: {gamma}");
        }
    }
}
