//! One behaviour's checkpoints: finding, adding and pruning them.

use std::path::{Path, PathBuf};

use lanista_rl::settings::Settings;
use lanista_rl::state::{Checkpoint, CheckpointReason};
use lanista_unity::Package;

use super::checkpoint::{self, EXTENSION, Header, Segments};
use super::status::Entry;
use super::{layout, python};
use crate::{Error, Result, bail, files};

/// This many of the newest checkpoints keep their buffers, and stay even if they are only autosaves.
const NEWEST: usize = 2;

/// A checkpoint on disk.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Its file.
    pub path: PathBuf,
    /// What it says of itself.
    pub header: Header,
}

/// The numbered checkpoints in a behaviour's folder.
#[derive(Default)]
pub struct Survey {
    /// Those whose headers can be read, oldest first.
    pub stored: Vec<Stored>,
    /// What is wrong with each of the others.
    pub damaged: Vec<String>,
}

/// Reads the headers in a behaviour's folder. A checkpoint of a later format is an error.
pub fn survey(folder: &Path) -> Result<Survey> {
    let mut survey = Survey::default();
    for path in files::list(folder).into_iter().filter(|path| layout::is_numbered(path, EXTENSION)) {
        match checkpoint::read_header(&path) {
            Ok(header) => survey.stored.push(Stored { path, header }),
            Err(cause @ Error::TooNew(_)) => return Err(cause),
            Err(cause) => survey.damaged.push(cause.to_string()),
        }
    }
    survey.stored.sort_by_key(|stored| stored.header.run.serial);
    Ok(survey)
}

/// The numbered and best checkpoints in a behaviour's folder whose headers can be read, oldest first.
pub(crate) fn readable(folder: &Path) -> Vec<Stored> {
    let mut stored = Vec::new();
    for path in files::list(folder) {
        if (layout::is_numbered(&path, EXTENSION) || path == layout::best_path(folder))
            && let Ok(header) = checkpoint::read_header(&path)
        {
            stored.push(Stored { path, header });
        }
    }
    stored.sort_by_key(|stored| stored.header.run.serial);
    stored
}

/// The newest whole checkpoint in a behaviour's folder. It is an error if there are some, and none is whole.
pub fn newest(folder: &Path) -> Result<Option<Stored>> {
    let Survey { stored, mut damaged } = survey(folder)?;
    let mut candidates: Vec<PathBuf> = stored.into_iter().rev().map(|stored| stored.path).collect();
    if layout::best_path(folder).exists() {
        candidates.push(layout::best_path(folder));
    }
    for path in candidates {
        match checkpoint::verify(&path) {
            Ok(header) => {
                for cause in damaged {
                    tracing::warn!("{cause}, and is passed over.");
                }
                return Ok(Some(Stored { path, header }));
            }
            Err(cause) => damaged.push(cause.to_string()),
        }
    }
    if let Some(first) = damaged.first() {
        bail!("{first}, and there is no other to go on from");
    }
    Ok(None)
}

/// Writes the checkpoints of one line of training, and prunes only those.
pub(super) struct CheckpointStore {
    behavior: String,
    package: Package,
    /// The line's numbered checkpoints, oldest first.
    line: Vec<Stored>,
    segments: Segments,
}

impl CheckpointStore {
    pub fn new(behavior: &str, package: Package, ancestors: Vec<Stored>) -> CheckpointStore {
        CheckpointStore {
            behavior: behavior.to_owned(),
            package,
            line: ancestors,
            segments: Segments::default(),
        }
    }

    /// Writes a numbered checkpoint without waiting for its buffer, and returns its path.
    pub fn add_weights(&mut self, folder: &Path, checkpoint: &Checkpoint) -> Result<PathBuf> {
        let progress = &checkpoint.state.progress;
        let path = layout::numbered(folder, progress.step, checkpoint.reason == CheckpointReason::Autosave);
        self.line.retain(|stored| stored.path.parent() == Some(folder) && stored.path.exists());
        // A step that is saved again keeps the buffer that it was saved with.
        let same = self.line.iter().rfind(|stored| {
            stored.header.progress.step == progress.step && stored.header.progress.updates == progress.updates
        });
        let buffer = same.map(|same| same.header.buffer.clone()).unwrap_or_default();
        match self.write(&path, checkpoint, buffer) {
            Err(Error::File(cause)) if cause.is_lack_of_space() && self.remove_unlearnt_steps() => {
                self.write(&path, checkpoint, Vec::new())?;
            }
            outcome => outcome?,
        }
        Ok(path)
    }

    /// Frees the space of steps that can be gathered again, but of no replay buffer. Returns whether there were any.
    fn remove_unlearnt_steps(&self) -> bool {
        let mut has_freed = false;
        for Stored { path, header } in &self.line {
            if header.settings.algorithm.saves_replay_buffer().is_none() {
                for buffer in header.buffer_paths(path).iter().filter(|buffer| buffer.exists()) {
                    has_freed |= files::remove(buffer).is_ok();
                }
            }
        }
        has_freed
    }

    /// Writes the buffer of the checkpoint at `path`, and then the checkpoint again, to name it.
    pub fn add_buffer(&mut self, path: &Path, checkpoint: &Checkpoint) -> Result<()> {
        if checkpoint.state.buffer.is_empty() {
            return Ok(());
        }
        let checksums = self.segments.write(path, &checkpoint.state)?;
        self.write(path, checkpoint, checksums)
    }

    fn write(&mut self, path: &Path, checkpoint: &Checkpoint, buffer: Vec<u32>) -> Result<()> {
        let header = checkpoint::write_weights(path, &self.behavior, self.package, checkpoint, buffer)?;
        self.line.retain(|stored| stored.path != path);
        self.line.push(Stored { path: path.to_owned(), header });
        Ok(())
    }

    /// Writes a checkpoint that is no part of the line, and so is never pruned.
    pub fn add_apart(&self, path: &Path, checkpoint: &Checkpoint) -> Result<()> {
        checkpoint::write_weights(path, &self.behavior, self.package, checkpoint, Vec::new()).map(drop)
    }

    /// Makes a checkpoint the best. A stored best that it does not beat like for like is kept under its step.
    pub fn add_best(&self, folder: &Path, checkpoint: &Checkpoint, model: &[u8]) -> Result<()> {
        let path = layout::best_path(folder);
        if let Ok(stored) = checkpoint::read_header(&path)
            && let Some(old) = &stored.progress.best
            && !checkpoint.state.progress.best.as_ref().is_some_and(|new| new.matches_or_beats(old))
        {
            let former = layout::former_best(folder, stored.progress.step);
            files::link(&path, &former)?;
            if layout::model_of(&path).exists() {
                files::copy(&layout::model_of(&path), &layout::model_of(&former))?;
            }
            tracing::info!("The best under the earlier conditions is kept as {}.", former.display());
        }
        self.add_apart(&path, checkpoint)?;
        files::replace(&layout::model_of(&path), model)
    }

    /// Removes what newer checkpoints of the line have superseded.
    pub fn prune(&mut self, folder: &Path, settings: &Settings) -> Result<()> {
        let keep = usize::try_from(settings.keep_checkpoints).ok().filter(|&keep| keep > 0);
        // A replay buffer is superseded only by another.
        let last_replay = self.line.iter().rposition(|stored| !stored.header.buffer.is_empty());
        let last_replay = last_replay.filter(|_| settings.algorithm.saves_replay_buffer() == Some(true));
        let mut counted = 0;
        let mut needed_buffers = Vec::new();
        for (age, at) in (0..self.line.len()).rev().enumerate() {
            let Stored { path, header } = &self.line[at];
            let is_superseded = if header.reason == CheckpointReason::Autosave {
                age >= NEWEST
            } else {
                counted += 1;
                keep.is_some_and(|keep| counted > keep)
            };
            if is_superseded && last_replay != Some(at) {
                if !python::has_twin(path) {
                    files::remove(&layout::model_of(path))?;
                }
                files::remove(path)?;
                self.line.remove(at);
            } else if age < NEWEST || last_replay == Some(at) {
                needed_buffers.extend(header.buffer_paths(path));
            }
        }
        for path in files::list(folder) {
            if layout::is_buffer(&path) && path.is_file() && !needed_buffers.contains(&path) {
                files::remove(&path)?;
            }
        }
        Ok(())
    }

    /// The line as `training_status.json` lists it.
    pub fn entries(&self) -> Vec<Entry> {
        let counted = self.line.iter().filter(|stored| stored.header.reason != CheckpointReason::Autosave);
        let entry = |Stored { path, header }: &Stored| Entry {
            steps: header.progress.step,
            file_path: layout::model_of(path).display().to_string(),
            reward: header.reward,
            creation_time: header.created,
            // If `mlagents-learn` resumed this run, it would prune the files listed here.
            auxillary_file_paths: Vec::new(),
        };
        counted.map(entry).collect()
    }
}
