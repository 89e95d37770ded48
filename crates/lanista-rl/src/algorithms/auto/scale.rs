//! Measures how large returns get, so that the critic's atoms can span them whatever the game's units are.

use foldhash::HashMap;

use crate::env::{AgentId, Status};
use crate::rollout::Trajectory;

/// A peak counts for half after this many steps, so that one freak reward does not blunt the critic for good.
const HALF_LIFE: f64 = 500_000.0;

#[derive(Default)]
pub struct ReturnScale {
    /// The discounted sum of the rewards so far, for each episode under way. It stands in for the return to come.
    running: HashMap<AgentId, f64>,
    /// Those of episodes that ran out of time, which the next ones go on from. Such an end is none to the critic.
    interrupted: Vec<f64>,
}

impl ReturnScale {
    /// The largest size of a return, given the largest before this trajectory.
    pub fn peak_after(&mut self, trajectory: &Trajectory, gamma: f32, peak: f32) -> f32 {
        let mut peak = f64::from(peak) * (-(trajectory.steps() as f64) / HALF_LIFE).exp2();
        let mut sum =
            self.running.remove(&trajectory.agent).or_else(|| self.interrupted.pop()).unwrap_or(0.0);
        for &reward in &trajectory.rewards {
            sum = f64::from(gamma) * sum + f64::from(reward);
            peak = peak.max(sum.abs());
        }
        match trajectory.ending {
            Status::Deciding => _ = self.running.insert(trajectory.agent, sum),
            Status::Interrupted => self.interrupted.push(sum),
            Status::Ended => {}
        }
        (peak as f32).min(f32::MAX)
    }

    pub fn abandon(&mut self, agent: AgentId) {
        self.running.remove(&agent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_spans_an_episodes_trajectories_and_fades() {
        let mut scale = ReturnScale::default();
        let mut peak_after = |rewards: &[f32], ending, peak| {
            scale.peak_after(
                &Trajectory { rewards: rewards.to_vec(), ending, ..Trajectory::default() },
                0.5,
                peak,
            )
        };
        assert_eq!(peak_after(&[-4.0, -4.0], Status::Deciding, 0.0), 6.0);
        assert_eq!(peak_after(&[-4.0], Status::Ended, 6.0), 7.0);
        assert_eq!(peak_after(&[-4.0], Status::Ended, 0.0), 4.0);
        assert_eq!(peak_after(&[4.0], Status::Interrupted, 0.0), 4.0);
        assert_eq!(peak_after(&[4.0], Status::Ended, 4.0), 6.0);
        assert_eq!(peak_after(&vec![0.0; HALF_LIFE as usize], Status::Ended, 8.0), 4.0);
        assert_eq!(peak_after(&[f32::MAX; 2], Status::Ended, 0.0), f32::MAX);
    }
}
