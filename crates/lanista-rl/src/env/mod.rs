//! The trainer's view of a game: what its agents see and do, and the exchanges with it.

mod observations;
mod sampler;
mod spec;
mod step;

use std::sync::Arc;

use lanista_engine::{Cause, Engine};

pub(crate) use observations::PADDING_BELOW;
pub use observations::{Column, ColumnData, Observations, RowLengthError};
pub use sampler::{Constant, Gaussian, MultiRange, Sampler, Uniform};
pub use spec::{Actions, BehaviorSpec, MAX_ACTIONS, MAX_SENSOR_VALUES, MAX_SENSORS, Sensor, SensorKind};
pub use step::{AgentId, Record, Status, Step, Team};

/// Any number of running copies of a game, called players, each with any number of agents.
pub trait Environment {
    /// Adds the records of the players that are waiting for actions to an emptied `step`. It may return with
    /// none after a short wait, so that the caller can attend to other things.
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause>;

    /// Answers the players of the last [`Environment::observe`] with the actions now in `step`.
    fn act(&mut self, step: &Step) -> Result<(), Cause>;

    /// Sets the game's parameters, and with `reset` also starts every episode anew.
    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause>;

    /// Called now and then while the players wait for a long update.
    fn idle(&mut self) {}

    /// Offers the run's workers, on its first `threads` cores, for work such as decoding images.
    fn share_workers(&mut self, _engine: Arc<Engine>, _threads: usize) {}
}
