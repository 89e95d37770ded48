//! The ways of naming a run, behaviour, checkpoint or model, which every command shares.
//!
//! A name is a path within the results folder, as a run id is, or else any path.
//!
//! | Name | Its checkpoints |
//! | --- | --- |
//! | `first`, `results/first` | The newest of each behaviour |
//! | `first/Walker`, `results/first/Walker` | The newest of that behaviour |
//! | A `.safetensors` or `.pt` file | That one |
//! | An `.onnx` file | The one that it was exported from |

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crate::restore::{self, Choice};
use crate::results::layout::{CONFIGURATION, LOGS};
use crate::results::{checkpoint, file_name_for, python};
use crate::{files, models};

/// A message lists no more than this many names.
const MAX_LISTED: usize = 20;

type Result<T> = std::result::Result<T, Error>;

/// Why a name leads to no checkpoint.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing that was trained has this name.
    #[error("there is no checkpoint, model or run named {}; {instead}", name.display())]
    NotFound {
        /// As it was given.
        name: PathBuf,
        /// What there is, as near as the name gets.
        instead: String,
    },
    /// The name is that of some other kind of file.
    #[error("{} is not a .{}, .pt or .onnx file", .0.display(), checkpoint::EXTENSION)]
    OtherFile(PathBuf),
    /// A run or behaviour has no checkpoint, or none any more.
    #[error("there is no checkpoint in {}, which holds {}", .0.display(), contents(.0))]
    NoCheckpoint(PathBuf),
    /// A model's checkpoint is gone.
    #[error(
        "this needs a checkpoint, and the one that {} was exported from is not beside it; name {} instead",
        model.display(),
        alternatives(stored)
    )]
    NoSource {
        /// The `.onnx` file.
        model: PathBuf,
        /// The other checkpoints of its behaviour.
        stored: Vec<PathBuf>,
    },
    /// A model cannot be read.
    #[error(transparent)]
    Model(#[from] models::Error),
    /// A checkpoint or its folder cannot be read.
    #[error(transparent)]
    Checkpoint(crate::Error),
}

/// What a name stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A run's folder.
    Run(PathBuf),
    /// A behaviour's folder.
    Behavior(PathBuf),
    /// A `.safetensors` or `.pt` file.
    Checkpoint(PathBuf),
    /// An `.onnx` file.
    Model(PathBuf),
}

/// The checkpoints that a name stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoints {
    /// The folder of their run, unless they were copied out of it.
    pub run: Option<PathBuf>,
    /// At least one, each under its behaviour's name as [`file_name_for`] writes it.
    pub by_behavior: BTreeMap<String, PathBuf>,
}

/// The checkpoints that `name` stands for, with run ids looked up in `results`.
pub fn checkpoints(name: &Path, results: &Path) -> Result<Checkpoints> {
    Target::find(name, results)?.checkpoints()
}

impl Checkpoints {
    /// The one checkpoint, if nothing says for certain which behaviour it is for: a `.pt` file outside its run.
    pub fn of_unknown_behavior(&self) -> Option<&Path> {
        let only = self.only()?;
        (self.run.is_none() && python::is_checkpoint(only)).then_some(only)
    }

    /// The checkpoint, if there is just one.
    pub fn only(&self) -> Option<&Path> {
        if self.by_behavior.len() == 1 {
            self.by_behavior.values().next().map(PathBuf::as_path)
        } else {
            None
        }
    }
}

/// The run that `folder` is, or is directly inside.
pub fn run_around(folder: &Path) -> Option<PathBuf> {
    let folder = with_name(folder);
    [folder.clone(), parent(&folder)].into_iter().find(|folder| is_run(folder))
}

impl Target {
    /// What `name` stands for, with run ids looked up in `results`. An error lists what there is.
    pub fn find(name: &Path, results: &Path) -> Result<Target> {
        Target::find_moved(name, results, Path::to_owned)
    }

    /// As [`Target::find`], where `follow` gives the present place of what may have been set aside.
    pub(crate) fn find_moved(
        name: &Path,
        results: &Path,
        follow: impl Fn(&Path) -> PathBuf,
    ) -> Result<Target> {
        let places: Vec<PathBuf> = places(name, results).iter().map(|place| follow(place)).collect();
        let mut targets = places.iter().filter_map(|place| Target::at(place));
        let Some(target) = targets.next() else { return Err(absence(name, &places, results)) };
        if let Some(other) = targets.find(|other| !is_same(other.path(), target.path())) {
            tracing::warn!(
                "{} is taken to mean {}. For the other, write {}.",
                name.display(),
                target.path().display(),
                Path::new(".").join(other.path()).display()
            );
        }
        Ok(target)
    }

    fn at(path: &Path) -> Option<Target> {
        let path = with_name(path);
        if path.is_file() {
            if is_checkpoint(&path) {
                return Some(Target::Checkpoint(path));
            }
            return files::has_extension(&path, "onnx").then_some(Target::Model(path));
        }
        if is_run(&path) {
            Some(Target::Run(path))
        } else if is_behavior(&path) {
            Some(Target::Behavior(path))
        } else if !behaviors_in(&path).is_empty() {
            // A run that was copied without its settings and logs.
            Some(Target::Run(path))
        } else {
            None
        }
    }

    /// The folder or file.
    pub fn path(&self) -> &Path {
        match self {
            Target::Run(path) | Target::Behavior(path) | Target::Checkpoint(path) | Target::Model(path) => {
                path
            }
        }
    }

    /// The folder of the run that it is or belongs to, unless it was copied out of that.
    pub fn run(&self) -> Option<PathBuf> {
        match self {
            Target::Run(run) => Some(run.clone()),
            Target::Behavior(folder) => run_around(folder),
            Target::Checkpoint(file) | Target::Model(file) => run_around(&parent(file)),
        }
    }

    /// The folders of the behaviours that it names or belongs to.
    pub fn behavior_folders(&self) -> Vec<PathBuf> {
        let candidates = match self {
            Target::Run(run) => return behaviors_in(run),
            Target::Behavior(folder) => vec![folder.clone()],
            Target::Checkpoint(file) => vec![parent(file)],
            // A behaviour's current model lies beside its folder, and the others inside.
            Target::Model(file) => vec![file.with_extension(""), parent(file)],
        };
        candidates.into_iter().filter(|folder| is_behavior(folder)).take(1).collect()
    }

    /// Its checkpoints. It is an error if it has none.
    pub fn checkpoints(&self) -> Result<Checkpoints> {
        let mut by_behavior = BTreeMap::new();
        match self {
            Target::Run(_) | Target::Behavior(_) => {
                for folder in self.behavior_folders() {
                    if let Some(newest) =
                        restore::choose(&folder, &Choice::Newest).map_err(Error::Checkpoint)?
                    {
                        by_behavior.insert(files::name_of(&folder), newest);
                    }
                }
            }
            Target::Checkpoint(file) => {
                by_behavior.insert(behavior_of(file)?, file.clone());
            }
            Target::Model(file) => {
                let source = self.source_of_model(file)?;
                by_behavior.insert(behavior_of(&source)?, source);
            }
        }
        if by_behavior.is_empty() {
            return Err(Error::NoCheckpoint(self.path().to_owned()));
        }
        Ok(Checkpoints { run: self.run(), by_behavior })
    }

    /// The checkpoint with the model's weights. Its name alone could be that of a later one.
    fn source_of_model(&self, file: &Path) -> Result<PathBuf> {
        let model = models::read(file)?;
        let mut stored = Vec::new();
        let mut likeliest = vec![file.with_extension("pt"), file.with_extension(checkpoint::EXTENSION)];
        for folder in self.behavior_folders() {
            if let Ok(Some(newest)) = restore::choose(&folder, &Choice::Newest) {
                likeliest.push(newest);
            }
            stored.extend(files::list(&folder).into_iter().filter(|file| is_checkpoint(file)));
        }
        if let Some(source) =
            likeliest.iter().chain(&stored).find(|path| models::is_exported_from(&model, path))
        {
            return Ok(source.clone());
        }
        Err(Error::NoSource { model: file.to_owned(), stored })
    }
}

/// Where a name may lead, in order of precedence.
fn places(name: &Path, results: &Path) -> Vec<PathBuf> {
    // On Windows, the backslash at the end of "my run\" escapes the quote, which then arrives as part of the name.
    let name = match name.to_str() {
        Some(text) if cfg!(windows) => Path::new(text.trim_end_matches('"')),
        _ => name,
    };
    let name: PathBuf = name.components().collect();
    match name.components().next() {
        Some(Component::Normal(_)) => vec![results.join(&name), name],
        Some(Component::ParentDir) => vec![name.clone(), results.join(&name)],
        Some(_) => vec![name],
        None => Vec::new(),
    }
}

/// The error for a name that stands for nothing at any of its `places`.
fn absence(name: &Path, places: &[PathBuf], results: &Path) -> Error {
    match places.iter().find(|place| place.is_file()) {
        Some(file) => Error::OtherFile(file.clone()),
        None => Error::NotFound { name: name.to_owned(), instead: describe_nearest(places, results) },
    }
}

/// What the deepest run or behaviour on the way to `places` holds, or else which runs there are.
fn describe_nearest(places: &[PathBuf], results: &Path) -> String {
    for place in places {
        let nearest = place.ancestors().find(|folder| folder.is_dir() && folder.file_name().is_some());
        let Some(folder) = nearest else { continue };
        let is_named_or_trained = folder == place || is_run(folder) || is_behavior(folder);
        if is_named_or_trained && !is_same(folder, results) {
            return format!("{} holds {}", folder.display(), contents(folder));
        }
    }
    let runs = files::list(results).into_iter().filter(|folder| !behaviors_in(folder).is_empty());
    let runs: Vec<String> = runs.map(|run| files::name_of(&run)).collect();
    if runs.is_empty() {
        return format!("{} has no runs, so give the run's folder, or --results-dir", results.display());
    }
    format!("the runs in {} are {}", results.display(), listing(runs.into_iter()))
}

fn alternatives(checkpoints: &[PathBuf]) -> String {
    if checkpoints.is_empty() {
        return "its run".to_owned();
    }
    format!("one of {}", listing(checkpoints.iter().map(|file| file.display().to_string())))
}

fn contents(folder: &Path) -> String {
    let names = files::list(folder).into_iter().map(|entry| files::name_of(&entry));
    listing(names.filter(|name| !name.starts_with('.')))
}

fn listing(names: impl Iterator<Item = String>) -> String {
    let names: Vec<String> = names.collect();
    match names.len() {
        0 => "nothing".to_owned(),
        1..=MAX_LISTED => names.join(", "),
        count => format!("{} and {} more", names[..MAX_LISTED].join(", "), count - MAX_LISTED),
    }
}

fn is_checkpoint(file: &Path) -> bool {
    python::is_checkpoint(file) || files::has_extension(file, checkpoint::EXTENSION)
}

/// Whether a folder holds checkpoints, statistics, or numbered models of its own name.
fn is_behavior(folder: &Path) -> bool {
    files::list(folder).iter().any(|file| {
        let is_own_model = files::has_extension(file, "onnx")
            && before_step(file) == folder.file_name().and_then(|name| name.to_str());
        is_checkpoint(file) || is_own_model || files::name_of(file).starts_with("events.out.tfevents.")
    })
}

fn behaviors_in(run: &Path) -> Vec<PathBuf> {
    files::list(run).into_iter().filter(|folder| is_behavior(folder)).collect()
}

fn is_run(folder: &Path) -> bool {
    folder.join(LOGS).is_dir() || folder.join(CONFIGURATION).is_file() && !behaviors_in(folder).is_empty()
}

/// The behaviour of a checkpoint, as a folder's name. A `.pt` file does not record it.
fn behavior_of(file: &Path) -> Result<String> {
    if !python::is_checkpoint(file) {
        let header = checkpoint::read_header(file).map_err(Error::Checkpoint)?;
        return file_name_for(&header.behavior).map_err(Error::Checkpoint);
    }
    let folder = parent(file);
    match before_step(file) {
        Some(name) if !is_run(&parent(&folder)) => Ok(name.to_owned()),
        _ => Ok(files::name_of(&folder)),
    }
}

/// `Walker`, for `Walker-5000.pt`.
fn before_step(file: &Path) -> Option<&str> {
    let (name, step) = file.file_stem()?.to_str()?.rsplit_once('-')?;
    step.parse::<u64>().is_ok().then_some(name)
}

/// The same place, by a path that ends in its name rather than in `.` or `..`.
fn with_name(path: &Path) -> PathBuf {
    if path.file_name().is_some() {
        return path.to_owned();
    }
    let absolute = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned());
    // Only Windows resolves `..` without the file system.
    if absolute.file_name().is_some() { absolute } else { absolute.canonicalize().unwrap_or(absolute) }
}

fn parent(path: &Path) -> PathBuf {
    with_name(path.parent().unwrap_or(path))
}

fn is_same(a: &Path, b: &Path) -> bool {
    a.canonicalize().ok() == b.canonicalize().ok()
}
