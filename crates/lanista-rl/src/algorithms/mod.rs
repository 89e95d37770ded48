//! The learning algorithms. Each file holds one's networks and losses, whole.

pub(crate) mod cloning;
pub(crate) mod poca;
pub(crate) mod ppo;
pub(crate) mod sac;

use lanista_graph::{TraceError, Value};

use crate::batch::Batch;
use crate::{Computation, Model};

pub(crate) const POLICY_LOSS: &str = "Losses/Policy Loss";
pub(crate) const VALUE_LOSS: &str = "Losses/Value Loss";

#[derive(Debug)]
pub(crate) enum Algorithm {
    Ppo(Box<ppo::Ppo>),
    Poca(Box<poca::Poca>),
    Sac(Box<sac::Sac>),
}

/// What a critic makes of a batch. Each has one column for each reward signal.
pub(crate) struct Estimates<'g> {
    pub values: Value<'g>,
    pub baselines: Option<Value<'g>>,
    /// The critic's memories after each row, side by side.
    pub memory: Option<Value<'g>>,
}

impl Algorithm {
    pub fn estimate<'g>(&self, batch: &Batch<'g, '_>) -> Estimates<'g> {
        match self {
            Algorithm::Ppo(ppo) => ppo.estimate(batch),
            Algorithm::Poca(poca) => poca.estimate(batch),
            Algorithm::Sac(sac) => sac.estimate(batch),
        }
    }

    /// One gradient step, as programs that share no parameter and so can run side by side.
    pub fn objectives(&self, model: &Model) -> Result<Vec<Computation>, TraceError> {
        match self {
            Algorithm::Ppo(ppo) => ppo.objectives(model),
            Algorithm::Poca(poca) => poca.objectives(model),
            Algorithm::Sac(sac) => {
                Ok(vec![Computation::objective("sac", model, |batch| sac.objective(batch))?])
            }
        }
    }
}

/// Each step's λ-return, from the rewards and the values, which include the one after the last step.
pub(crate) fn lambda_returns(rewards: &[f32], values: &[f32], gamma: f64, lambda: f64) -> Vec<f32> {
    let mut later = f64::from(values[rewards.len()]);
    let mut returns = vec![0.0; rewards.len()];
    for step in (0..rewards.len()).rev() {
        later = f64::from(rewards[step])
            + gamma * (lambda * later + (1.0 - lambda) * f64::from(values[step + 1]));
        returns[step] = later as f32;
    }
    returns
}

#[cfg(test)]
mod tests {
    use super::lambda_returns;

    #[test]
    fn returns_run_from_one_step_ahead_to_the_whole_discounted_sum() {
        let (rewards, values) = ([1.0, 2.0, 4.0], [10.0, 20.0, 40.0, 8.0]);
        assert_eq!(lambda_returns(&rewards, &values, 0.5, 0.0), [11.0, 22.0, 8.0]);
        assert_eq!(lambda_returns(&rewards, &values, 0.5, 1.0), [4.0, 6.0, 8.0]);
        assert_eq!(lambda_returns(&rewards, &values, 0.5, 0.5), [9.5, 14.0, 8.0]);
    }
}
