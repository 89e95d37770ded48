//! What there is to go on from in a run's folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lanista_rl::state::{League, RunProgress, State};

use super::{Choice, choose};
use crate::results::status::Status;
use crate::results::{checkpoint, file_name_for, layout, python};
use crate::{Result, bail, files};

/// The checkpoint of each behaviour of an earlier run.
#[derive(Default)]
pub struct Earlier {
    /// The run's folder.
    pub run: PathBuf,
    /// By the name of the behaviour's folder.
    pub checkpoints: BTreeMap<String, PathBuf>,
    /// For the behaviours that have none of their own, if it is not known whose it is.
    pub for_any_behavior: Option<PathBuf>,
    /// The lessons and teams at the newest of them.
    pub run_progress: RunProgress,
    /// `mlagents-learn` does not record one.
    pub seed: Option<i32>,
}

impl Earlier {
    /// Chooses a checkpoint for each behaviour of a run.
    pub fn find(run: &Path, choice: &Choice) -> Result<Earlier> {
        let mut earlier = Earlier { run: run.to_owned(), ..Earlier::default() };
        let mut uses_pythons = false;
        for folder in layout::folders_in(run) {
            let Some(path) = choose(&folder, choice)? else { continue };
            if python::is_checkpoint(&path) {
                uses_pythons = true;
            } else {
                let header = checkpoint::read_header(&path)?;
                earlier.seed = Some(header.progress.seed as i32);
                if header.run.serial > earlier.run_progress.serial {
                    earlier.run_progress = header.run;
                }
            }
            earlier.checkpoints.insert(files::name_of(&folder), path);
        }
        if matches!(choice, Choice::File(file) if !earlier.checkpoints.values().any(|path| path == file)) {
            bail!(
                "--resume-from takes `best`, a step, or a checkpoint in one of the behaviours' folders of {}",
                run.display()
            );
        }
        // The status has the lessons of `mlagents-learn`, and those that a checkpoint's config did not mention.
        let status_is_newer = uses_pythons && python::trained_last(run);
        let status = earlier.status();
        if status_is_newer && status.is_empty() {
            tracing::warn!(
                "{} has no readable training_status.json, where mlagents-learn keeps lessons and ELO, so any start over.",
                run.join(layout::LOGS).display()
            );
        }
        for (name, lesson) in status.lessons() {
            if status_is_newer || !earlier.run_progress.lessons.contains_key(&name) {
                earlier.run_progress.lessons.insert(name, lesson);
            }
        }
        Ok(earlier)
    }

    /// The chosen checkpoint of a behaviour.
    pub fn checkpoint_of(&self, behavior: &str) -> Option<&Path> {
        let own = self.checkpoints.get(&file_name_for(behavior).ok()?);
        own.or(self.for_any_behavior.as_ref()).map(PathBuf::as_path)
    }

    /// Restores the rating that a `.pt` file does not hold.
    pub(crate) fn complete(&self, behavior: &str, path: &Path, state: &mut State) {
        if python::is_checkpoint(path) {
            state.progress.league =
                self.status().elo(behavior).map(|elo| League::new(elo, state.progress.step));
        }
    }

    fn status(&self) -> Status {
        Status::open(&self.run.join(layout::LOGS))
    }
}
