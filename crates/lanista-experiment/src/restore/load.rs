//! Loads a checkpoint into a behaviour, and says what could not be kept.

use std::path::Path;

use lanista_rl::env::BehaviorSpec;
use lanista_rl::networks::Transfer;
use lanista_rl::settings::Settings;
use lanista_rl::state::State;

use crate::results::checkpoint::{self, Header};
use crate::results::{python, store};
use crate::torch::Archive;
use crate::{Error, Result};

/// A checkpoint as it was saved. A `.pt` file needs the game's `spec` and `settings` for what it does not record.
pub fn load(path: &Path, spec: &BehaviorSpec, settings: &Settings, with_buffer: bool) -> Result<State> {
    if python::is_checkpoint(path) {
        let archive = Archive::open(path)?;
        let import = || archive.import(archive.spec(spec)?, archive.settings(settings)?);
        let state = import().map_err(|cause| Error::Misfit { path: path.to_owned(), cause: cause.into() })?;
        if with_buffer {
            explain_python_buffer(path, &state.model.settings);
        }
        return Ok(state);
    }
    let (header, mut state) = checkpoint::read(path)?;
    if with_buffer {
        load_buffer(path, &header, &mut state);
    }
    Ok(state)
}

/// Gives `state` what the checkpoint at `path` learnt and, to `resume`, its progress and buffer.
pub fn inherit(state: &mut State, path: &Path, resume: bool) -> Result<()> {
    let earlier = load(path, &state.model.policy.spec, &state.model.settings, resume)?;
    let had_replay =
        earlier.model.settings.algorithm.saves_replay_buffer().is_some() && !earlier.buffer.is_empty();
    let transfer = state
        .inherit(earlier, resume)
        .map_err(|cause| Error::Misfit { path: path.to_owned(), cause: cause.into() })?;
    report(&transfer);
    if had_replay
        && !state.buffer.is_empty()
        && state.model.settings.algorithm.saves_replay_buffer() == Some(false)
    {
        tracing::warn!(
            "The saved replay buffer is loaded, but later checkpoints will delete it, since save_replay_buffer is now false."
        );
    }
    Ok(())
}

fn report(transfer: &Transfer) {
    if !transfer.changes.is_empty() {
        tracing::info!("The game has grown: {}.", transfer.changes.join("; "));
    }
    for loss in &transfer.lost {
        tracing::warn!("Not all of the checkpoint is kept: {loss}.");
    }
    if transfer.new > 0 {
        let effect = if transfer.policy_is_whole {
            "New inputs start at zero weight"
        } else {
            "It will not play as it did"
        };
        tracing::info!("Kept {} weights and added {}. {effect}.", transfer.kept, transfer.new);
    }
}

fn load_buffer(path: &Path, header: &Header, state: &mut State) {
    let problem = match checkpoint::read_buffer(path, header) {
        Ok(buffer) => {
            state.buffer = buffer;
            None
        }
        Err(cause) => Some(cause.to_string()),
    };
    match (header.settings.algorithm.saves_replay_buffer(), problem) {
        _ if !state.buffer.is_empty() => {}
        (None, None) => {}
        (None, Some(cause)) => {
            tracing::warn!(
                "The steps that were gathered before this checkpoint will be gathered again ({cause})."
            );
        }
        (Some(false), _) => {
            tracing::info!("The replay buffer starts empty, since save_replay_buffer was false.")
        }
        (Some(true), problem) => {
            let cause = problem.unwrap_or("it was not saved with this checkpoint".to_owned());
            if let Some(step) = load_earlier_replay_buffer(path, header, state) {
                tracing::info!("The replay buffer is that of step {step} ({cause}).");
            } else {
                tracing::warn!("The replay buffer starts empty ({cause}).");
            }
        }
    }
}

/// Replayed steps may be of any age, so the last buffer before a checkpoint will do. Returns its step.
fn load_earlier_replay_buffer(path: &Path, header: &Header, state: &mut State) -> Option<u64> {
    for earlier in store::readable(path.parent()?).into_iter().rev() {
        let fits = earlier.header.run.serial < header.run.serial
            && earlier.header.progress.step <= header.progress.step
            && earlier.header.spec == header.spec
            && earlier.header.settings.algorithm.name() == header.settings.algorithm.name()
            && earlier.header.settings.reward_signals == header.settings.reward_signals
            && !earlier.header.buffer.is_empty();
        if fits && let Ok(buffer) = checkpoint::read_buffer(&earlier.path, &earlier.header) {
            state.buffer = buffer;
            return Some(earlier.header.progress.step);
        }
    }
    None
}

fn explain_python_buffer(checkpoint: &Path, settings: &Settings) {
    let buffer = checkpoint.with_file_name(python::REPLAY_BUFFER);
    if buffer.exists() {
        tracing::warn!(
            "Lanista cannot read the replay buffer of mlagents-learn, so it starts empty. {} stays where it is.",
            buffer.display()
        );
    } else if settings.algorithm.saves_replay_buffer().is_some() {
        tracing::info!("The replay buffer starts empty, since none was saved with this checkpoint.");
    }
}
