//! The files that `mlagents-learn` leaves in a run's folder, and which trainer wrote there last.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::store::{self, Stored};
use super::{events, layout};
use crate::files;
use crate::torch::Archive;

/// Its replay buffer, in a behaviour's folder.
pub const REPLAY_BUFFER: &str = "last_replay_buffer.hdf5";

/// Whether a path names a checkpoint of `mlagents-learn`.
pub fn is_checkpoint(path: &Path) -> bool {
    files::has_extension(path, "pt")
}

/// Whether `mlagents-learn` has a checkpoint of this name, so that the model of this name is its own.
pub(super) fn has_twin(path: &Path) -> bool {
    path.with_extension("pt").exists()
}

/// The step in a checkpoint's name.
pub fn step_of(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.rsplit_once('-')?.1.parse().ok()
}

/// Its checkpoints in a behaviour's folder, newest first.
pub fn checkpoints(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        files::list(folder).into_iter().filter(|path| is_checkpoint(path)).collect();
    paths.sort_by_key(|path| {
        Reverse(if path.ends_with("checkpoint.pt") { Some(u64::MAX) } else { step_of(path) })
    });
    paths
}

/// Its newest whole checkpoint. It overwrites its files in place, so the very newest may be torn.
pub(crate) fn newest(folder: &Path) -> Option<PathBuf> {
    checkpoints(folder)
        .into_iter()
        .find(|path| Archive::open(path).inspect_err(|cause| tracing::warn!("{cause}.")).is_ok())
}

/// Whether it saved a checkpoint in a behaviour's folder after Lanista saved `own`.
pub(crate) fn saved_after(folder: &Path, own: &Stored) -> bool {
    let Some(saved) = checkpoints(folder).iter().filter_map(|path| modified(path)).reduce(f64::max) else {
        return false;
    };
    // Copying a folder changes its files' times, but not the time in the name of an event file.
    match files::list(folder).iter().filter_map(|path| events::begun_by_python(path)).max() {
        Some(begun) => saved.min(begun as f64 + 1.0) > own.header.created,
        None => Some(saved) > modified(&own.path),
    }
}

/// Whether it was the last to train in a run's folder, so that the configuration and status there are its own.
pub(crate) fn trained_last(run: &Path) -> bool {
    let folders = layout::folders_in(run);
    let own = folders.iter().flat_map(|folder| store::readable(folder));
    match own.max_by_key(|stored| stored.header.run.serial) {
        Some(own) => folders.iter().any(|folder| saved_after(folder, &own)),
        None => folders.iter().any(|folder| !checkpoints(folder).is_empty()),
    }
}

/// Seconds since 1970.
fn modified(path: &Path) -> Option<f64> {
    Some(path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
}
