//! Behavioural cloning: supervised steps that pull the actor towards recorded actions.

use lanista_graph::{Adam, TraceError, Value};

use crate::settings::{Cloning, Schedule};
use crate::{Computation, Model, Store};

pub const LOSS: &str = "Losses/Pretraining Loss";
const DEFAULT_EPOCHS: usize = 3;

/// The squared error of a drawn action in the game's units, plus the cross-entropy averaged over branches.
pub fn objective(model: &Model, adam: &Adam) -> Result<Computation, TraceError> {
    Computation::objective("cloning", model, |batch| {
        let (policy, recorded) =
            (model.actor.forward(batch.seen(), None, batch.blank_recall()), batch.actions());
        let first_branch = model.spec.actions.continuous;
        let continuous = policy.continuous.map(|gaussian| {
            (gaussian.in_game_units(gaussian.draw()) - recorded.columns(0, first_branch)).square()
        });
        let branches = policy.branch_log_probabilities().into_iter().zip(first_branch..);
        let surprises: Vec<_> =
            branches.map(|(log, at)| -(log * recorded.columns(at, 1).one_hot(log.width())).sum(1)).collect();
        let discrete = (!surprises.is_empty()).then(|| Value::concat(&surprises, 1));
        let loss = [continuous, discrete]
            .into_iter()
            .flatten()
            .fold(batch.graph.scalar(0.0), |loss, term| loss + term.mean_all());
        adam.minimize(loss, batch.learning_rate());
        vec![(LOSS, loss)]
    })
}

impl Cloning {
    /// `None` once cloning has faded out.
    pub(crate) fn learning_rate(&self, trainers_rate: f64, step: u64) -> Option<f32> {
        let schedule = if self.steps > 0 { Schedule::Linear } else { Schedule::Constant };
        Some(schedule.at(trainers_rate * self.strength, 1e-10, step, self.steps)).filter(|&rate| rate > 1e-10)
    }

    /// The passes of one update, the minibatches of a pass, and the sequences of a minibatch.
    pub(crate) fn plan(
        &self,
        recorded: &Store,
        trainers_batch: usize,
        sequence_length: usize,
    ) -> (usize, usize, usize) {
        let given = |setting: Option<usize>| setting.filter(|&value| value > 0);
        let sequences = (given(self.batch_size).unwrap_or(trainers_batch).min(recorded.padded_steps())
            / sequence_length)
            .max(1);
        let cap = given(Some(self.samples_per_update / sequences)).unwrap_or(usize::MAX);
        let minibatches = (recorded.padded_steps() / sequences).min(cap) / sequence_length;
        (given(self.num_epoch).unwrap_or(DEFAULT_EPOCHS), minibatches.max(1), sequences)
    }
}
