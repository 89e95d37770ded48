//! Publishes a behaviour's newest model, without ever losing the one that it replaces.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};

use lanista_rl::state::State;
use lanista_unity::Package;

use super::checkpoint::{self, EXTENSION};
use super::layout::{self, MODEL_EXTENSION};
use super::{python, store};
use crate::{Result, files};

pub(super) const MAX_MODEL: u64 = 2 << 30;

pub(super) fn export(state: &State, package: Package) -> Result<Vec<u8>> {
    Ok(lanista_unity::export(&state.model, &state.weights, package)?.to_bytes()?)
}

/// Whether the model at `path`, if there is one, comes from a checkpoint in a behaviour's folder.
pub(super) fn has_checkpoint(path: &Path, folder: &Path) -> bool {
    if !path.exists() {
        return true;
    }
    let Ok(model) = files::read(path, MAX_MODEL) else { return false };
    let is_same = |other: &PathBuf| {
        files::has_extension(other, MODEL_EXTENSION)
            && (python::has_twin(other) || other.with_extension(EXTENSION).exists())
            && files::read(other, model.len() as u64).is_ok_and(|other| other == model)
    };
    // Autosaves have no model beside them.
    let exports_same = |path: &Path| {
        (!layout::model_of(path).exists() || python::has_twin(path))
            && checkpoint::read(path)
                .and_then(|(header, state)| export(&state, header.package))
                .is_ok_and(|other| other == model)
    };
    files::list(folder).iter().rev().any(is_same)
        || store::readable(folder).iter().rev().any(|stored| exports_same(&stored.path))
}

/// Makes `best.onnx` the model of the best checkpoint for this package. It can be another's after an upgrade of the
/// package, or after a kill between the two files.
pub(super) fn renew_best(folder: &Path, package: Package) -> Result<()> {
    let best = layout::best_path(folder);
    let Ok((_, state)) = checkpoint::read(&best) else { return Ok(()) };
    let model = export(&state, package)?;
    let path = layout::model_of(&best);
    if path.is_file() {
        let found = files::read(&path, MAX_MODEL)?;
        if found == model {
            return Ok(());
        }
        keep_copy(folder, &path, &found)?;
    }
    files::replace(&path, &model)
}

/// Keeps the `model` that is at `path` in a behaviour's folder, under a name that is never pruned.
fn keep_copy(folder: &Path, path: &Path, model: &[u8]) -> Result<()> {
    let copy = files::first_free(|number| folder.join(format!("replaced.{number}.{MODEL_EXTENSION}")));
    files::replace(&copy, model)?;
    tracing::info!("The model that was in {} is kept as {}.", path.display(), copy.display());
    Ok(())
}

/// Writes `<B>.onnx` in the run's folder and in that of `--export-to`.
pub(super) struct Publisher {
    export_to: Option<PathBuf>,
    /// Fingerprints of the models that may be replaced: this line's own, and those of which a copy is kept.
    replaceable: HashSet<u64>,
}

impl Publisher {
    /// The run's current model is replaceable, since it is either an ancestor's or about to be set aside.
    pub fn new(folder: &Path, export_to: Option<PathBuf>) -> Publisher {
        let mut replaceable = HashSet::new();
        if let Ok(current) = files::read(&layout::current_model(folder), MAX_MODEL) {
            replaceable.insert(fingerprint(&current));
        }
        Publisher { export_to, replaceable }
    }

    /// Writes both copies, even if one of them fails.
    pub fn publish(&mut self, folder: &Path, model: &[u8]) -> Result<()> {
        let in_run = self.replace(folder, &layout::current_model(folder), model);
        let delivered = self.deliver(folder, model);
        in_run.and(delivered)
    }

    /// Writes only the copy for `--export-to`.
    pub fn deliver(&mut self, folder: &Path, model: &[u8]) -> Result<()> {
        let Some(export_to) = &self.export_to else { return Ok(()) };
        files::create_folder(export_to)?;
        let path = export_to.join(files::name_of(&layout::current_model(folder)));
        self.replace(folder, &path, model)
    }

    fn replace(&mut self, folder: &Path, path: &Path, model: &[u8]) -> Result<()> {
        self.replaceable.insert(fingerprint(model));
        if path.is_file() {
            let found = files::read(path, MAX_MODEL)?;
            if found == model {
                return Ok(());
            }
            if !self.replaceable.contains(&fingerprint(&found)) && !has_checkpoint(path, folder) {
                keep_copy(folder, path, &found)?;
                self.replaceable.insert(fingerprint(&found));
            }
        }
        files::replace(path, model)
    }
}

fn fingerprint(model: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(model);
    hasher.finish()
}
