//! Behavioural cloning: supervised steps that pull the actor towards recorded actions.

use std::path::PathBuf;

use lanista_graph::{Adam, NoiseKey, Value};

use super::{Algorithm, FINAL_LEARNING_RATE, Placed, Placement, Schedule, Update};
use crate::buffers::{Batch, DemonstrationBuffer, LEARNING_RATE, Minibatches, Output, Recordings};
use crate::error::Error;
use crate::networks::PolicyNetwork;
use crate::validation::{BadSetting, MAX_BATCH, MAX_EPOCHS, NOT_NEGATIVE, require, within};

const LOSS: &str = "Losses/Pretraining Loss";
const DEFAULT_EPOCHS: usize = 3;

crate::settings!(
    /// Trains the policy to copy recorded actions.
    Cloning {
        /// A `.demo` file, or a folder of them.
        demo_path: PathBuf = PathBuf::new(),
        /// Steps over which cloning fades out. With zero it never does.
        steps: u64 = 0,
        /// Its learning rate, as a multiple of the trainer's.
        strength: f64 = 1.0,
        /// The most recorded steps to use in each pass. Zero uses all.
        samples_per_update: usize = 0,
        /// Passes over the recordings in each update. Three unless given.
        num_epoch: Option<usize> = None,
        /// Steps in each gradient step. The trainer's unless given.
        batch_size: Option<usize> = None,
    }
);

impl Cloning {
    pub(crate) fn validate(&self) -> Result<(), BadSetting> {
        require(!self.demo_path.as_os_str().is_empty(), "behavioral_cloning", "needs a demo_path")?;
        within("behavioral_cloning.strength", self.strength, NOT_NEGATIVE)?;
        within("behavioral_cloning.num_epoch", self.num_epoch.unwrap_or(0), 0..=MAX_EPOCHS)?;
        within("behavioral_cloning.batch_size", self.batch_size.unwrap_or(0), 0..=MAX_BATCH)
    }
}

/// Behavioural cloning, ready to take its turn after an algorithm's own steps.
pub struct Cloner {
    recorded: DemonstrationBuffer,
    objective: Placed,
    first_learning_rate: f64,
    fades_over: u64,
    epochs: usize,
    minibatches_per_epoch: usize,
    /// In sequences.
    minibatch: usize,
}

impl Cloner {
    pub(crate) fn new(
        settings: &Cloning,
        algorithm: &dyn Algorithm,
        network: &PolicyNetwork,
        adam: &Adam,
        recordings: &Recordings,
        placement: &mut dyn Placement,
    ) -> Result<Cloner, Error> {
        let length = network.settings.sequence_length();
        let recorded = DemonstrationBuffer::new(length, recordings.cloning.clone())?;
        let objective = Batch::objective("cloning", network, |batch| {
            let loss = loss(batch);
            adam.minimize(loss, batch.learning_rate());
            vec![Output::loss(LOSS, loss)]
        })?;

        // ML-Agents takes zero for "not given".
        let given = |setting: Option<usize>| setting.filter(|&value| value > 0);
        let recorded_steps = recorded.sequences().padded_steps();
        let batch_size = given(settings.batch_size).unwrap_or(algorithm.batch_size()).min(recorded_steps);
        let minibatch = (batch_size / length).max(1);
        let most = given(Some(settings.samples_per_update / minibatch)).unwrap_or(usize::MAX);
        Ok(Cloner {
            recorded,
            objective: placement.place(vec![objective])?,
            first_learning_rate: algorithm.learning_rate() * settings.strength,
            fades_over: settings.steps,
            epochs: given(settings.num_epoch).unwrap_or(DEFAULT_EPOCHS),
            minibatches_per_epoch: ((recorded_steps / minibatch).min(most) / length).max(1),
            minibatch,
        })
    }

    /// Takes one update's passes over the recordings, unless cloning has faded out by `step`.
    pub fn update(&self, step: u64, key: NoiseKey, update: &mut dyn Update) -> Result<(), Error> {
        let schedule = if self.fades_over > 0 { Schedule::Linear } else { Schedule::Constant };
        let learning_rate = schedule.at(self.first_learning_rate, FINAL_LEARNING_RATE, step, self.fades_over);
        if learning_rate <= FINAL_LEARNING_RATE as f32 {
            update.report(LOSS, 0.0);
            return Ok(());
        }
        let key = key.named("cloning");
        let minibatches = Minibatches {
            experiences: self.recorded.sequences(),
            spans: &self.recorded.epochs(self.epochs, self.minibatches_per_epoch * self.minibatch, key),
            size: self.minibatch,
            scheduled: &[(LEARNING_RATE, learning_rate)],
            key,
        };
        update.train(self.objective, minibatches)
    }
}

/// The squared error of a drawn action in the game's units, plus the cross-entropy averaged over branches.
fn loss<'g>(batch: &Batch<'g, '_>) -> Value<'g> {
    let policy = batch.network.actor.forward(batch.observations(), None, batch.blank_state());
    let recorded = batch.actions();
    let first_branch = batch.network.spec.actions.continuous;

    let mut loss = batch.graph.scalar(0.0);
    if let Some(gaussian) = policy.continuous {
        let errors = gaussian.in_game_units(gaussian.draw()) - recorded.columns(0, first_branch);
        loss = loss + errors.square().mean_all();
    }
    let mut surprises = Vec::new();
    for (log_probabilities, column) in policy.branch_log_probabilities().into_iter().zip(first_branch..) {
        let chosen = recorded.columns(column, 1).one_hot(log_probabilities.width());
        surprises.push(-(log_probabilities * chosen).sum(1));
    }
    if !surprises.is_empty() {
        loss = loss + Value::concat(&surprises, 1).mean_all();
    }
    loss
}
