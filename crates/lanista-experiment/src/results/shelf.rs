//! One behaviour's checkpoints and models: finding, adding and pruning them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lanista_rl::{Checkpoint, Occasion};
use lanista_unity::Package;

use super::checkpoint::{self, BUFFER_EXTENSION, EXTENSION, Header, TooNew};
use super::status::{Entry, Status};
use crate::{Result, files};

const BEST: &str = "best";
/// In the name of a checkpoint that is only a precaution, and so does not count towards `keep_checkpoints`.
const PRECAUTION: &str = ".auto";
/// This many of the newest checkpoints keep their buffers, and stay even if they are only precautions.
const NEWEST: usize = 2;

#[derive(Clone, Debug)]
pub struct Kept {
    pub path: PathBuf,
    pub header: Header,
}

/// Whether a file has a name that [`Shelf`] gives to numbered checkpoints in its folder.
fn is_numbered(path: &Path) -> bool {
    let (name, folder) = (files::name_of(path), path.parent().map(files::name_of).unwrap_or_default());
    let step =
        name.strip_prefix(&format!("{folder}-")).and_then(|rest| rest.strip_suffix(&format!(".{EXTENSION}")));
    step.is_some_and(|step| step.trim_end_matches(PRECAUTION).parse::<u64>().is_ok())
}

/// The numbered checkpoints in a behaviour's folder whose headers can be read, oldest first, and the errors of
/// the others.
pub fn survey(folder: &Path) -> Result<(Vec<Kept>, Vec<String>)> {
    let (mut kept, mut damaged) = (Vec::new(), Vec::new());
    for path in files::list(folder).into_iter().filter(|path| is_numbered(path)) {
        match checkpoint::read_header(&path) {
            Ok(header) => kept.push(Kept { path, header }),
            Err(cause) if cause.is::<TooNew>() => return Err(cause),
            Err(cause) => damaged.push(cause.to_string()),
        }
    }
    kept.sort_by_key(|kept| kept.header.course.serial);
    Ok((kept, damaged))
}

/// The newest whole checkpoint in a behaviour's folder. It is an error if there are some, and none is whole.
pub fn newest(folder: &Path) -> Result<Option<Kept>> {
    let (kept, mut damaged) = survey(folder)?;
    let mut candidates = kept
        .into_iter()
        .map(|kept| kept.path)
        .rev()
        .chain(Some(best_path(folder)).filter(|best| best.exists()));
    let whole = candidates.find_map(|path| {
        checkpoint::verify(&path)
            .map_err(|cause| damaged.push(cause.to_string()))
            .ok()
            .map(|header| Kept { path, header })
    });
    match (whole, damaged.first()) {
        (None, Some(first)) => Err(format!("{first}, and there is no other to go on from").into()),
        (whole, _) => {
            damaged.iter().for_each(|cause| tracing::warn!("{cause}, and is passed over."));
            Ok(whole)
        }
    }
}

pub fn best_path(folder: &Path) -> PathBuf {
    folder.join(format!("{BEST}.{EXTENSION}"))
}

pub struct Shelf {
    behavior: String,
    /// The behaviour's folder.
    folder: PathBuf,
    package: Package,
    export_to: Option<PathBuf>,
    kept: Vec<Kept>,
    status: Arc<Mutex<Status>>,
}

impl Shelf {
    pub fn open(
        behavior: &str,
        folder: PathBuf,
        package: Package,
        export_to: Option<PathBuf>,
        status: Arc<Mutex<Status>>,
    ) -> Result<Shelf> {
        files::create_folder(&folder)?;
        Ok(Shelf {
            behavior: behavior.to_owned(),
            kept: survey(&folder)?.0,
            folder,
            package,
            export_to,
            status,
        })
    }

    /// Writes a checkpoint and its models, and only then removes what it supersedes.
    pub fn add(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let (name, state, occasion) = (files::name_of(&self.folder), &checkpoint.state, checkpoint.occasion);
        let path = match occasion {
            Occasion::Best => best_path(&self.folder),
            Occasion::Precaution => {
                self.folder.join(format!("{name}-{}{PRECAUTION}.{EXTENSION}", state.progress.step))
            }
            Occasion::Scheduled | Occasion::Final => {
                self.folder.join(format!("{name}-{}.{EXTENSION}", state.progress.step))
            }
        };
        let header = checkpoint::write(&path, &self.behavior, self.package, checkpoint)?;
        if occasion != Occasion::Best {
            self.kept.retain(|kept| kept.path != path);
            self.kept.push(Kept { path: path.clone(), header });
        }
        let model = lanista_unity::export(&state.model, &state.weights, self.package)?.to_bytes()?;
        let model_path = path.with_extension("onnx");
        if occasion != Occasion::Precaution && !is_pythons(&path) {
            files::replace(&model_path, &model)?;
        }
        if occasion == Occasion::Best {
            return Ok(());
        }
        let current = self.publish(&model);
        if occasion != Occasion::Precaution {
            tracing::info!("Exported {}", model_path.display());
        }
        self.prune(state.model.settings.keep_checkpoints)?;
        self.record(checkpoint)?;
        let current = current?;
        if occasion == Occasion::Final {
            tracing::info!("Copied {} to {}.", model_path.display(), current.display());
            if !best_path(&self.folder).exists() {
                self.add(&Checkpoint {
                    occasion: Occasion::Best,
                    state: lanista_rl::State { buffer: Vec::new(), ..state.clone() },
                    ..checkpoint.clone()
                })?;
            }
        }
        Ok(())
    }

    /// Makes `model` the behaviour's current one, and returns its path.
    pub fn publish(&self, model: &[u8]) -> Result<PathBuf> {
        let name = format!("{}.onnx", files::name_of(&self.folder));
        let current = self.folder.with_file_name(&name);
        let outcomes: Vec<Result<()>> =
            [Some(current.clone()), self.export_to.as_ref().map(|folder| folder.join(name))]
                .iter()
                .flatten()
                .map(|path| files::replace(path, model))
                .collect();
        outcomes.into_iter().collect::<Result<()>>().map(|()| current)
    }

    /// Touches only what lies in this folder under the names that `add` gives, whatever any file says.
    fn prune(&mut self, keep: i64) -> Result<()> {
        let (keep, mut counted) =
            (usize::try_from(keep).ok().filter(|&keep| keep > 0).unwrap_or(usize::MAX), 0);
        for (age, at) in (0..self.kept.len()).rev().enumerate() {
            let Kept { path, header } = &self.kept[at];
            let is_precaution = header.occasion == Occasion::Precaution;
            counted += usize::from(!is_precaution);
            if if is_precaution { age >= NEWEST } else { counted > keep } {
                if !is_pythons(path) {
                    files::remove(&path.with_extension("onnx"))?;
                }
                files::remove(path)?;
                self.kept.remove(at);
            }
        }
        let needed: Vec<PathBuf> = self
            .kept
            .iter()
            .rev()
            .take(NEWEST)
            .filter_map(|kept| kept.header.buffer_path(&kept.path))
            .collect();
        let is_ours = |path: &PathBuf| {
            files::name_of(path)
                .strip_suffix(&format!(".{BUFFER_EXTENSION}"))
                .is_some_and(|sum| sum.len() == 8 && u32::from_str_radix(sum, 16).is_ok())
        };
        files::list(&self.folder)
            .into_iter()
            .filter(|path| is_ours(path) && !needed.contains(path))
            .try_for_each(|path| files::remove(&path))
    }

    fn record(&self, checkpoint: &Checkpoint) -> Result<()> {
        let counted = self.kept.iter().filter(|kept| kept.header.occasion != Occasion::Precaution);
        let entries = counted.map(|Kept { path, header }| Entry {
            steps: header.progress.step,
            file_path: path.with_extension("onnx").display().to_string(),
            reward: header.reward,
            creation_time: header.created,
            auxillary_file_paths: vec![path.display().to_string()],
        });
        let current = self.folder.with_file_name(format!("{}.onnx", files::name_of(&self.folder)));
        crate::lock(&self.status).record(&self.behavior, entries.collect(), &current, checkpoint)
    }
}

/// Whether the model of this step was exported by `mlagents-learn`, and so is not Lanista's to touch.
fn is_pythons(checkpoint: &Path) -> bool {
    checkpoint.with_extension("pt").exists()
}

#[cfg(test)]
mod tests {
    use lanista_games::{Arena, Pendulum};
    use lanista_rl::settings::Settings;
    use lanista_rl::{Course, State, Trajectory};

    use super::*;

    fn checkpoint(step: u64, occasion: Occasion) -> Checkpoint {
        let (spec, settings) = (
            Pendulum::default().seats().remove(0).spec,
            Settings { keep_checkpoints: 1, ..Settings::default() },
        );
        let mut state = State::new(spec, settings, step).unwrap();
        (state.progress.step, state.buffer) =
            (step, vec![Arc::new(Trajectory { rewards: vec![step as f32], ..Trajectory::default() }.into())]);
        Checkpoint { state, course: Course { serial: step, ..Course::default() }, occasion, reward: None }
    }

    fn shelf(run: &Path) -> Shelf {
        Shelf::open("B", run.join("B"), Package::CURRENT, None, Arc::new(Mutex::new(Status::open(run))))
            .unwrap()
    }

    #[test]
    fn a_fault_at_any_file_operation_leaves_a_whole_checkpoint_with_its_buffer() {
        let mut resumed_at = Vec::new();
        for operations in 0.. {
            let run = tempfile::tempdir().unwrap();
            let mut shelf = shelf(run.path());
            shelf.add(&checkpoint(1, Occasion::Scheduled)).unwrap();
            files::OPERATIONS_LEFT.set(operations);
            let outcome = shelf.add(&checkpoint(2, Occasion::Final));
            files::OPERATIONS_LEFT.set(usize::MAX);

            let Kept { path, header } = newest(&run.path().join("B")).unwrap().unwrap();
            let expected = checkpoint(header.progress.step, header.occasion).state;
            assert_eq!(checkpoint::read(&path).unwrap().1.weights, expected.weights);
            assert_eq!(checkpoint::read_buffer(&path, &header).unwrap(), expected.buffer);
            lanista_onnx::Model::from_bytes(std::fs::read(run.path().join("B.onnx")).unwrap()).unwrap();
            resumed_at.push(header.progress.step);
            if outcome.is_ok() {
                break;
            }
        }
        assert!(
            resumed_at.len() > 20
                && resumed_at.is_sorted()
                && resumed_at[0] == 1
                && resumed_at.ends_with(&[2]),
            "{resumed_at:?}"
        );
    }

    #[test]
    fn pruning_spares_foreign_files_and_precautions_push_nothing_out() {
        let run = tempfile::tempdir().unwrap();
        let mut shelf = shelf(run.path());
        ["B-1.pt", "B-1.onnx", "notes.buffer", "B-0.safetensors"]
            .iter()
            .for_each(|name| std::fs::write(run.path().join("B").join(name), "theirs").unwrap());
        for (step, occasion) in [(1, Occasion::Scheduled), (2, Occasion::Scheduled), (2, Occasion::Scheduled)]
            .into_iter()
            .chain((3..6).map(|step| (step, Occasion::Precaution)))
        {
            shelf.add(&checkpoint(step, occasion)).unwrap();
        }
        let (buffers, names): (Vec<String>, Vec<String>) = files::list(&run.path().join("B"))
            .iter()
            .map(|path| files::name_of(path))
            .partition(|name| name.ends_with("buffer"));
        assert_eq!(
            names,
            [
                "B-0.safetensors",
                "B-1.onnx",
                "B-1.pt",
                "B-2.onnx",
                "B-2.safetensors",
                "B-4.auto.safetensors",
                "B-5.auto.safetensors"
            ]
        );
        assert_eq!(
            (buffers.len(), std::fs::read(run.path().join("B/B-1.onnx")).unwrap()),
            (3, b"theirs".into())
        );
    }

    #[test]
    fn non_finite_weights_are_never_written() {
        let (run, mut bad) = (tempfile::tempdir().unwrap(), checkpoint(1, Occasion::Final));
        let param = bad.state.weights.find("critic/mlp/0/bias").unwrap().clone();
        bad.state.weights.get_mut(&param).values_mut()[3] = f32::NAN;
        assert!(
            shelf(run.path())
                .add(&bad)
                .unwrap_err()
                .to_string()
                .starts_with("critic/mlp/0/bias is NaN or infinite")
        );
        assert_eq!(files::list(&run.path().join("B")), [] as [PathBuf; 0]);
    }
}
