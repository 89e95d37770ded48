//! Where experience waits to be learnt from, and how minibatches of it reach a graph.

mod batch;
mod computation;
mod demonstrations;
mod experience;
mod replay;
mod rollout;
mod sequences;

pub use batch::Batch;
pub use computation::{
    Computation, LEARNING_RATE, Minibatches, Output, OutputKind, Piece, Sample, Scheduled,
};
pub use demonstrations::{DemonstrationBuffer, Recordings};
pub use experience::{Experience, Experiences, Span};
pub use replay::ReplayBuffer;
pub use rollout::RolloutBuffer;
pub use sequences::Sequences;
