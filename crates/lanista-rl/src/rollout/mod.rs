//! Acting in the game, and gathering what happens into trajectories.

mod collector;
mod groups;
mod held_noise;
mod inference;
mod trajectory;

pub(crate) use collector::{Collector, Report};
pub(crate) use inference::append_mask;
pub use inference::{Decisions, Inference};
pub use trajectory::{Mates, Totals, Trajectory};

/// What an algorithm needs of acting, and of the trajectories that it gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RolloutNeeds {
    /// Continuous actions are the tanh of a draw, whose deviation depends on the observation.
    pub squashed_actions: bool,
    /// Trajectories hold the log-probabilities of their actions.
    pub log_probabilities: bool,
    /// Trajectories hold the steps of the agent's group.
    pub mates: bool,
    /// Trajectories hold the mask of their last observation too.
    pub last_mask: bool,
    /// An agent draws its discrete choices from noise that it holds for several decisions. Where the policy is unsure,
    /// it then keeps going one way rather than dither.
    pub held_choices: bool,
}
