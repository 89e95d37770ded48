//! Copies of a run, made before anything in it is replaced. Nothing is moved, so a kill half way harms nothing, and
//! a file that another program has open is no obstacle.

use std::path::{Path, PathBuf};

use super::checkpoint::{BUFFER_EXTENSION, EXTENSION};
use super::layout::{self, BEFORE_LANISTA, CONFIGURATION, LOCK, LOGS};
use crate::{Result, files};

/// Every file of a run, without its lock and drafts.
pub(super) fn files_of(run: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in files::list(run) {
        if files::is_draft(&entry) || files::name_of(&entry) == LOCK {
            continue;
        }
        // A link can lead anywhere, so only one that stands for a behaviour's folder is followed.
        let is_behavior = || files::list(&entry).iter().any(|file| layout::is_numbered(file, EXTENSION));
        if entry.is_dir() && (!entry.is_symlink() || is_behavior()) {
            found.extend(files_of(&entry));
        } else {
            found.push(entry);
        }
    }
    found
}

/// Copies a run to `<run>.oldN`, with `configuration` in place of its own if given. If all its files are about to
/// be removed (`is_leaving`), the copy can share them.
pub(super) fn copy_run(run: &Path, configuration: Option<&[u8]>, is_leaving: bool) -> Result<PathBuf> {
    let aside = files::first_free(|number| layout::sibling(run, &format!("old{number}")));
    files::create_folder_with(&aside, |draft| {
        for file in files_of(run) {
            let copy = draft.join(file.strip_prefix(run).expect("it was found under the run"));
            files::create_folder(copy.parent().unwrap_or(draft))?;
            // `mlagents-learn` and the players write their files in place, which would change a shared one.
            let can_share = files::has_extension(&file, EXTENSION)
                || files::has_extension(&file, BUFFER_EXTENSION)
                || file.is_symlink()
                || is_leaving && !layout::is_player_log(&file);
            let outcome = if can_share { files::link(&file, &copy) } else { files::copy(&file, &copy) };
            // Another behaviour may prune its own checkpoints meanwhile.
            if file.exists() && !layout::is_player_log(&file) {
                outcome?;
            }
        }
        if let Some(configuration) = configuration {
            files::replace(&draft.join(CONFIGURATION), configuration)?;
        }
        for folder in layout::folders_in(draft) {
            files::sync_folder(&folder);
        }
        files::sync_folder(draft);
        Ok(())
    })?;
    Ok(aside)
}

/// Whether Lanista has never trained in a run's folder.
pub(super) fn is_new_to_lanista(run: &Path) -> bool {
    !run.join(BEFORE_LANISTA).exists()
        && !files_of(run).iter().any(|file| files::has_extension(file, EXTENSION))
}

/// Copies those files of a run of `mlagents-learn` that going on with it rewrites.
pub(super) fn copy_python_files(run: &Path) -> Result<PathBuf> {
    let kept = run.join(BEFORE_LANISTA);
    files::create_folder_with(&kept, |draft| {
        for file in [files::list(run), files::list(&run.join(LOGS))].concat() {
            if file.is_file() && !files::is_draft(&file) && files::name_of(&file) != LOCK {
                files::copy(&file, &draft.join(files::name_of(&file)))?;
            }
        }
        Ok(())
    })?;
    Ok(kept)
}
