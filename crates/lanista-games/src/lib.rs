//! Small games that run in the trainer's own process.
//!
//! A game is an [`Arena`]. A [`Playground`] runs any number of them as one
//! [`Environment`](lanista_rl::Environment).
//!
//! ```
//! use lanista_games::{Pendulum, Playground};
//! use lanista_rl::Environment;
//! use lanista_rl::env::Step;
//!
//! let mut playground = Playground::new(1).with(4, Pendulum::default());
//! let mut step = Step::default();
//! playground.observe(&mut step)?;
//! assert_eq!(step.teams[0].behavior, "Pendulum");
//! assert_eq!(step.teams[0].records.len(), 4);
//! # Ok::<(), lanista_rl::Cause>(())
//! ```

#![warn(missing_docs)]

mod corridor;
mod line;
mod pendulum;
mod playground;

pub use corridor::Corridor;
pub use line::{Line, Walker};
pub use pendulum::Pendulum;
pub use playground::{AgentSlot, Arena, Outcome, Playground, Random};
