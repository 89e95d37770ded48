//! The folder of a run that is training, and the gate that each behaviour's first write passes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::branch::Branch;
use super::claim::Claim;
use super::layout::{self, CONFIGURATION, LOCK, LOGS};
use super::status::Status;
use super::{aside, python};
use crate::{Result, files};

const MAX_CONFIGURATION: u64 = 64 << 20;

pub(super) struct RunFolder {
    claim: Claim,
    pub status: Status,
    /// The text of `configuration.yaml` for this training.
    configuration: String,
    /// What that file held before.
    earlier_configuration: Option<Vec<u8>>,
    /// Whether `--force` has yet to clear out an earlier run.
    pub starts_over: bool,
    /// The behaviours that have passed the gate.
    admitted: BTreeSet<String>,
    /// The copies of the run that were set aside, oldest first.
    asides: Vec<PathBuf>,
    /// The behaviours that have written since the last of those, and so are not covered by it.
    changed_since_aside: BTreeSet<String>,
}

/// Whether a folder holds a run. A start that never trained has left at most logs and settings.
pub(super) fn is_taken(run: &Path) -> bool {
    aside::files_of(run).iter().any(|file| {
        !file.starts_with(run.join(LOGS)) && ![LOCK, CONFIGURATION].contains(&&*files::name_of(file))
    })
}

impl RunFolder {
    /// Changes no file.
    pub fn open(claim: Claim, configuration: String, resumes: bool) -> RunFolder {
        RunFolder {
            status: if resumes { Status::open(&claim.path.join(LOGS)) } else { Status::default() },
            configuration,
            earlier_configuration: files::read(&claim.path.join(CONFIGURATION), MAX_CONFIGURATION).ok(),
            starts_over: !resumes && is_taken(&claim.path),
            admitted: BTreeSet::new(),
            asides: Vec::new(),
            changed_since_aside: BTreeSet::new(),
            claim,
        }
    }

    pub fn path(&self) -> &Path {
        &self.claim.path
    }

    /// Whether a behaviour has written anything.
    pub fn has_admitted(&self, name: &str) -> bool {
        self.admitted.contains(name)
    }

    /// Whether any behaviour has.
    pub fn is_written(&self) -> bool {
        !self.admitted.is_empty()
    }

    /// Where a path leads that was given before anything was set aside.
    pub fn as_it_was(&self, path: &Path) -> PathBuf {
        let moved = || {
            let run = self.path().canonicalize().ok()?;
            let path = std::path::absolute(path).ok()?;
            let root = path.ancestors().find(|folder| folder.canonicalize().is_ok_and(|own| own == run))?;
            Some(self.asides.first()?.join(path.strip_prefix(root).ok()?))
        };
        moved().unwrap_or(path.to_owned())
    }

    /// A behaviour's folder, made again if it is gone.
    pub fn behavior_folder(&mut self, name: &str) -> Result<PathBuf> {
        self.claim.renew()?;
        let folder = self.path().join(name);
        files::create_folder(&folder)?;
        Ok(folder)
    }

    /// The gate: lets a behaviour that has trained make its first write, and sets aside what it parts from.
    ///
    /// `write` gets the behaviour's folder. On a branch it must store a numbered checkpoint and return its path.
    /// The other line is removed only after that, so the run can be resumed at every instant.
    pub fn admit(
        &mut self,
        name: &str,
        branch: Option<&Branch>,
        write: impl FnOnce(&Path) -> Result<Option<PathBuf>>,
    ) -> Result<()> {
        let folder = self.behavior_folder(name)?;
        let run = self.path().to_owned();
        let is_first = !self.is_written();
        if is_first {
            files::remove_drafts(&run);
            for inner in layout::folders_in(&run) {
                files::remove_drafts(&inner);
            }
        }
        let follows_python = is_first && python::trained_last(&run);
        if let Some(branch) = branch {
            self.set_aside(name, branch.reason)?;
        } else if follows_python && aside::is_new_to_lanista(&run) {
            let kept = aside::copy_python_files(&run)?;
            tracing::info!(
                "This run was made by mlagents-learn. Copies of the files that will be rewritten are in {}.",
                kept.display()
            );
        } else if follows_python {
            self.set_aside(name, "mlagents-learn has trained in its folder")?;
        }

        let mut leaving: Vec<PathBuf> = match branch {
            _ if self.starts_over => aside::files_of(&run),
            Some(branch) => branch.leaving.iter().map(|file| folder.join(file)).collect(),
            None => Vec::new(),
        };
        let written = write(&folder)?;
        leaving.retain(|file| Some(file) != written.as_ref() && !layout::is_player_log(file));
        for file in leaving {
            if let Err(cause) = files::remove(&file) {
                tracing::warn!("{cause}. It belongs to what was set aside, and can be deleted.");
            }
        }
        if self.starts_over {
            for inner in
                layout::folders_in(&run).iter().filter(|inner| !inner.ends_with(LOGS) && **inner != folder)
            {
                _ = std::fs::remove_dir(inner);
            }
        }
        self.starts_over = false;
        self.admitted.insert(name.to_owned());
        self.changed_since_aside.insert(name.to_owned());
        if let Err(cause) = self.write_configuration() {
            tracing::warn!("{cause}.");
        }
        Ok(())
    }

    /// Writes `configuration.yaml`, unless it says the same already.
    pub fn write_configuration(&self) -> Result<()> {
        let path = self.path().join(CONFIGURATION);
        if files::read(&path, MAX_CONFIGURATION).is_ok_and(|stored| stored == self.configuration.as_bytes()) {
            return Ok(());
        }
        files::replace(&path, self.configuration.as_bytes())
    }

    fn set_aside(&mut self, name: &str, reason: &str) -> Result<()> {
        if !self.asides.is_empty() && !self.changed_since_aside.contains(name) {
            return Ok(());
        }
        // Another behaviour may have rewritten the settings that this one's stored line was trained with.
        let configuration = self.earlier_configuration.as_deref().filter(|_| !self.has_admitted(name));
        let aside = aside::copy_run(self.path(), configuration, self.starts_over)?;
        tracing::info!(
            "The run branches here, since {reason}. The earlier run is now in {}.",
            aside.display()
        );
        self.asides.push(aside);
        self.changed_since_aside.clear();
        Ok(())
    }
}
