//! Generalised advantage estimation (Schulman et al., 2016).

use crate::algorithms::critic::Evaluation;
use crate::buffers::Experience;
use crate::rewards::Signal;

/// The estimates that an experience gets: `[steps]`, and twice `[steps, signals]`.
pub const ADVANTAGES: &str = "advantages";
pub const RETURNS: &str = "returns";
pub const BASELINES: &str = "baselines";

/// Gives each step its λ-returns, and its advantage: their excess over the baseline, averaged over the signals.
///
/// Unless the trajectory `is_terminal`, the value of its last observation stands for all that comes after.
pub fn estimate_advantages(
    evaluation: Evaluation,
    signals: &[Signal],
    lambda: f64,
    is_terminal: bool,
) -> Experience {
    let Evaluation { mut experience, rewards, values, baselines } = evaluation;
    let steps = experience.trajectory.steps();
    let columns = signals.len();
    let expected = if baselines.is_empty() { &values } else { &baselines };

    let mut returns = vec![0.0; steps * columns];
    let mut advantages = vec![0.0; steps];
    for (column, (signal, rewards)) in signals.iter().zip(&rewards).enumerate() {
        let mut own_values: Vec<f32> = values.iter().skip(column).step_by(columns).copied().collect();
        if is_terminal && !signal.outlives_episodes() {
            own_values[steps] = 0.0;
        }
        for (step, own_return) in
            lambda_returns(rewards, &own_values, signal.gamma, lambda).into_iter().enumerate()
        {
            let at = step * columns + column;
            returns[at] = own_return;
            advantages[step] += (own_return - expected[at]) / columns as f32;
        }
    }
    experience.set_estimate(ADVANTAGES, advantages);
    experience.set_estimate(RETURNS, returns);
    experience.set_estimate(BASELINES, baselines);
    experience
}

/// Each step's λ-return. `values` has one more element than `rewards`; a missing value counts as zero.
pub fn lambda_returns(rewards: &[f32], values: &[f32], gamma: f64, lambda: f64) -> Vec<f32> {
    let value = |step: usize| values.get(step).map_or(0.0, |&value| f64::from(value));
    let mut later = value(rewards.len());
    let mut returns = vec![0.0; rewards.len()];
    for step in (0..rewards.len()).rev() {
        later = f64::from(rewards[step]) + gamma * (lambda * later + (1.0 - lambda) * value(step + 1));
        returns[step] = later as f32;
    }
    returns
}

#[cfg(test)]
mod tests {
    use super::lambda_returns;

    #[test]
    fn returns_run_from_one_step_ahead_to_the_whole_discounted_sum() {
        let rewards = [1.0, 2.0, 4.0];
        let values = [10.0, 20.0, 40.0, 8.0];
        assert_eq!(lambda_returns(&rewards, &values, 0.5, 0.0), [11.0, 22.0, 8.0]);
        assert_eq!(lambda_returns(&rewards, &values, 0.5, 1.0), [4.0, 6.0, 8.0]);
        assert_eq!(lambda_returns(&rewards, &values, 0.5, 0.5), [9.5, 14.0, 8.0]);
    }
}
