//! Picks one checkpoint in a behaviour's folder.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::results::{layout, python, store};
use crate::{Result, bail};

/// Which of a behaviour's checkpoints.
#[derive(Clone, Debug, Default)]
pub enum Choice {
    /// The newest that is whole, whichever trainer saved it.
    #[default]
    Newest,
    /// `best.safetensors`.
    Best,
    /// The one with the highest step up to this.
    UpToStep(u64),
    /// This file if it is in the behaviour's folder, and otherwise the newest.
    File(PathBuf),
}

impl FromStr for Choice {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Choice, Self::Err> {
        Ok(if text == "best" {
            Choice::Best
        } else {
            text.parse().map_or(Choice::File(text.into()), Choice::UpToStep)
        })
    }
}

/// The chosen checkpoint in a behaviour's folder, or `None` if the folder has no checkpoints at all.
pub fn choose(folder: &Path, choice: &Choice) -> Result<Option<PathBuf>> {
    let own = store::survey(folder)?.stored;
    let pythons = python::checkpoints(folder);
    let python_is_newer = store::readable(folder).last().is_some_and(|own| python::saved_after(folder, own));
    let chosen = match choice {
        Choice::File(file) if file.is_file() && canonical(file)?.parent() == Some(&canonical(folder)?) => {
            Some(file.clone())
        }
        Choice::Newest | Choice::File(_) => newest(folder, python_is_newer)?.or(pythons.first().cloned()),
        Choice::Best => Some(layout::best_path(folder)).filter(|best| best.exists()),
        Choice::UpToStep(most) => {
            let own = own.iter().map(|stored| (stored.header.progress.step, &stored.path));
            let pythons = pythons.iter().filter_map(|path| Some((python::step_of(path)?, path)));
            let is_newer_trainers = |path: &Path| python::is_checkpoint(path) == python_is_newer;
            let candidates = pythons.chain(own).filter(|(step, _)| step <= most);
            candidates
                .max_by_key(|(step, path)| (is_newer_trainers(path), *step))
                .map(|(_, path)| path.clone())
        }
    };
    if chosen.is_none() && !(pythons.is_empty() && own.is_empty()) {
        bail!("{} keeps no such checkpoint; look there for the steps it has", folder.display());
    }
    Ok(chosen)
}

fn newest(folder: &Path, python_is_newer: bool) -> Result<Option<PathBuf>> {
    if python_is_newer && let Some(path) = python::newest(folder) {
        return Ok(Some(path));
    }
    Ok(store::newest(folder)?.map(|stored| stored.path).or_else(|| python::newest(folder)))
}

fn canonical(path: &Path) -> Result<PathBuf> {
    Ok(path.canonicalize().map_err(crate::files::failed("find", path))?)
}
