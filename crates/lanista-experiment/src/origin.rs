//! Where behaviours' first weights come from: checkpoints of Lanista or of `mlagents-learn`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use lanista_rl::settings::Settings;
use lanista_rl::{BehaviorSpec, Course, League, State};

use crate::results::status::Status;
use crate::results::{checkpoint, file_name_for, shelf};
use crate::torch::Archive;
use crate::{Result, bail, files};

/// Which of a behaviour's checkpoints.
#[derive(Clone, Debug, Default)]
pub enum Choice {
    #[default]
    Newest,
    Best,
    UpToStep(u64),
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

/// The checkpoint of each behaviour of an earlier run.
#[derive(Default)]
pub struct Earlier {
    pub run: PathBuf,
    /// By the name of the behaviour's folder.
    pub checkpoints: BTreeMap<String, PathBuf>,
    pub course: Course,
    pub seed: Option<i32>,
}

impl Earlier {
    pub fn find(run: &Path, choice: &Choice) -> Result<Earlier> {
        let mut earlier = Earlier { run: run.to_owned(), ..Earlier::default() };
        earlier.course.lessons = earlier.status().lessons();
        let mut highest_serial = 0;
        for folder in files::list(run).into_iter().filter(|entry| entry.is_dir()) {
            let serials = shelf::survey(&folder)?.0.into_iter().map(|kept| kept.header.course.serial);
            highest_serial = serials.fold(highest_serial, u64::max);
            let Some(path) = choose(&folder, choice)? else { continue };
            if !is_pythons(&path) {
                let header = checkpoint::read_header(&path)?;
                earlier.seed = Some(header.progress.seed as i32);
                if header.course.serial > earlier.course.serial {
                    earlier.course = header.course;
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
        // What is saved from now on must count as newer than everything there, even after going back.
        earlier.course.serial = earlier.course.serial.max(highest_serial);
        Ok(earlier)
    }

    pub fn checkpoint_of(&self, behavior: &str) -> Option<&Path> {
        self.checkpoints.get(&file_name_for(behavior).ok()?).map(PathBuf::as_path)
    }

    /// Restores what a checkpoint does not hold itself.
    pub fn complete(&self, behavior: &str, path: &Path, state: &mut State) {
        if is_pythons(path) {
            state.progress.league =
                self.status().elo(behavior).map(|elo| League::new(elo, state.progress.step));
        }
        let best = path.parent().and_then(|folder| checkpoint::read_header(&shelf::best_path(folder)).ok());
        state.progress.best = best.and_then(|best| best.progress.best);
    }

    fn status(&self) -> Status {
        Status::open(&self.run.join("run_logs"))
    }
}

pub fn is_pythons(path: &Path) -> bool {
    files::has_extension(path, "pt")
}

/// The chosen checkpoint in a behaviour's folder. Lanista's come first, since they are the later ones.
pub fn choose(folder: &Path, choice: &Choice) -> Result<Option<PathBuf>> {
    let step_of = |path: &Path| path.file_stem()?.to_str()?.rsplit_once('-')?.1.parse::<u64>().ok();
    let mut pythons: Vec<PathBuf> = files::list(folder).into_iter().filter(|path| is_pythons(path)).collect();
    pythons.sort_by_key(|path| {
        std::cmp::Reverse(if path.ends_with("checkpoint.pt") { Some(u64::MAX) } else { step_of(path) })
    });
    let chosen = match choice {
        Choice::File(file)
            if file.is_file()
                && std::fs::canonicalize(file)?.parent() == Some(&std::fs::canonicalize(folder)?) =>
        {
            Some(file.clone())
        }
        Choice::Newest | Choice::File(_) => match shelf::newest(folder)? {
            Some(kept) => Some(kept.path),
            // That trainer overwrites its files in place, so its newest may be torn.
            None => {
                let whole = pythons
                    .iter()
                    .find(|path| Archive::open(path).inspect_err(|cause| tracing::warn!("{cause}.")).is_ok());
                whole.or(pythons.first()).cloned()
            }
        },
        Choice::Best => Some(shelf::best_path(folder)).filter(|best| best.exists()),
        Choice::UpToStep(most) => {
            let own = shelf::survey(folder)?.0.into_iter().map(|kept| (kept.header.progress.step, kept.path));
            let all = pythons.iter().filter_map(|path| Some((step_of(path)?, path.clone()))).chain(own);
            all.filter(|(step, _)| step <= most).max_by_key(|(step, _)| *step).map(|(_, path)| path)
        }
    };
    if chosen.is_none() && !(pythons.is_empty() && shelf::survey(folder)?.0.is_empty()) {
        bail!("{} keeps no such checkpoint; look there for the steps it has", folder.display());
    }
    Ok(chosen)
}

/// A checkpoint as it was saved. A `.pt` file needs the game's `spec` and `settings` for what it does not record.
pub fn load(path: &Path, spec: &BehaviorSpec, settings: &Settings, with_buffer: bool) -> Result<State> {
    if is_pythons(path) {
        let archive = Archive::open(path)?;
        let import = || archive.import(archive.spec(spec)?, archive.settings(settings)?);
        return Ok(import().map_err(|cause| format!("cannot start from {}: {cause}", path.display()))?);
    }
    let (header, mut state) = checkpoint::read(path)?;
    if with_buffer {
        let lost = |cause| {
            tracing::warn!(
                "The steps that were gathered before this checkpoint will be gathered again ({cause})."
            )
        };
        state.buffer = checkpoint::read_buffer(path, &header).map_err(lost).unwrap_or_default();
    }
    Ok(state)
}

/// Gives `state` what the checkpoint at `path` learnt and, to `resume`, its progress.
pub fn inherit(state: &mut State, path: &Path, resume: bool) -> Result<()> {
    let earlier = load(path, &state.model.spec, &state.model.settings, resume)?;
    let transfer = state
        .inherit(earlier, resume)
        .map_err(|cause| format!("cannot start from {}: {cause}", path.display()))?;
    if !transfer.growth.is_empty() {
        tracing::info!("The game has grown: {}.", transfer.growth.join("; "));
    }
    if !transfer.dropped.is_empty() {
        tracing::info!(
            "The settings have no place for these networks of the checkpoint, or for parts of them: {}.",
            transfer.dropped.join(", ")
        );
    }
    if transfer.new > 0 {
        tracing::info!(
            "Kept {} weights and added {}. New inputs start at zero weight.",
            transfer.kept,
            transfer.new
        );
    }
    Ok(())
}
