//! Notices when rewards first tell one way of playing from another. A penalty that every step pays alike does not.

use crate::env::Status;
use crate::rollout::Trajectory;

#[derive(Default)]
pub struct FirstReward {
    /// What the first step paid.
    usual: Option<f32>,
}

impl FirstReward {
    /// Whether a step of this trajectory pays otherwise than the first did.
    pub fn is_in(&mut self, trajectory: &Trajectory) -> bool {
        let Some((&last, earlier)) = trajectory.rewards.split_last() else { return false };
        let usual = *self.usual.get_or_insert(trajectory.rewards[0]);
        let ends_as_usual = match trajectory.ending {
            Status::Deciding => last == usual,
            // A time limit can fall between two decisions, and then only part of a step is paid.
            Status::Interrupted => (usual.min(0.0)..=usual.max(0.0)).contains(&last),
            // An end stops the usual payments.
            Status::Ended => last == 0.0 && usual == 0.0,
        };
        !ends_as_usual || earlier.iter().any(|&reward| reward != usual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_penalty_is_no_reward_until_an_episode_ends_it() {
        let cases: [(f32, &[f32], _, _); 7] = [
            (0.0, &[0.0], Status::Ended, false),
            (-0.5, &[-0.5, -0.2], Status::Interrupted, false),
            (-0.5, &[-0.5, 0.5], Status::Interrupted, true),
            (-0.5, &[-0.5], Status::Ended, true),
            (-0.5, &[-0.2], Status::Deciding, true),
            (0.0, &[1.0, 0.0], Status::Deciding, true),
            (0.0, &[1.0], Status::Ended, true),
        ];
        for (usual, rewards, ending, wanted) in cases {
            let mut first_reward = FirstReward::default();
            assert!(!first_reward.is_in(&Trajectory { rewards: vec![usual; 2], ..Trajectory::default() }));
            let next = Trajectory { rewards: rewards.to_vec(), ending, ..Trajectory::default() };
            assert_eq!(first_reward.is_in(&next), wanted, "{usual}, then {rewards:?} {ending:?}");
        }
    }
}
