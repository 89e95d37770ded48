//! `lanista export`: checkpoints as models for a chosen package.

use std::path::{Path, PathBuf};

use lanista_experiment::{locate, models};
use lanista_rl::env::{BehaviorSpec, Sensor};
use lanista_rl::settings::Settings;
use lanista_rl::state::State;
use lanista_unity::Package;

use crate::cli::Export;
use crate::results::{checkpoint, python};
use crate::torch::Archive;
use crate::{Result, bail, files};

/// A model that is ready to be written.
struct Exported {
    path: PathBuf,
    bytes: Vec<u8>,
    package: Package,
    step: u64,
}

pub fn run(flags: &Export) -> Result<String> {
    let checkpoints = locate::checkpoints(&flags.name, &flags.results_dir)?.by_behavior;
    if checkpoints.len() > 1 && (flags.output.is_some() || !flags.sensors.is_empty()) {
        bail!(
            "--output and --sensors are for one behaviour, and {} has {:?}; name one of their folders",
            flags.name.display(),
            checkpoints.keys()
        );
    }
    if flags.output.as_ref().is_some_and(|output| !files::has_extension(output, "onnx")) {
        bail!("--output must end in .onnx, or Unity will not import it");
    }
    // Nothing is written until every behaviour has its model, so that a refusal changes no file.
    let mut models = Vec::new();
    for (behavior, checkpoint) in &checkpoints {
        let path = flags.output.clone().unwrap_or_else(|| format!("{behavior}.onnx").into());
        let model = export(checkpoint, path, flags)
            .map_err(|cause| format!("cannot export {}: {cause}", checkpoint.display()))?;
        if flags.output.is_none() && replaces_another(&model) && locate::run_around(Path::new(".")).is_some()
        {
            bail!(
                "{} is one of this run's own models; export from another folder, or name a file with --output",
                model.path.display()
            );
        }
        models.push(model);
    }
    let mut lines = Vec::new();
    for model in models {
        if replaces_another(&model) {
            let kept = keep_copy(&model.path)?;
            lines.push(format!("Kept the earlier {} as {}.", model.path.display(), kept.display()));
        }
        files::replace(&model.path, &model.bytes)?;
        lines.push(format!(
            "Exported {} for package {}, from step {}.",
            model.path.display(),
            model.package,
            model.step
        ));
    }
    Ok(lines.join("\n"))
}

fn export(checkpoint: &Path, path: PathBuf, flags: &Export) -> Result<Exported> {
    let mut trained_with = Package::CURRENT;
    let state = if python::is_checkpoint(checkpoint) {
        import(checkpoint, &flags.sensors)?
    } else if flags.sensors.is_empty() {
        let (header, state) = checkpoint::read(checkpoint)?;
        trained_with = header.package;
        state
    } else {
        bail!("--sensors is only for .pt files; this checkpoint knows its own");
    };
    let package = flags.package.unwrap_or(trained_with);
    let bytes = lanista_unity::export(&state.model, &state.weights, package)?.to_bytes()?;
    Ok(Exported { path, bytes, package, step: state.progress.step })
}

/// A `.pt` file, with the `given` sensors if there are any.
fn import(path: &Path, given: &[Sensor]) -> Result<State> {
    let archive = Archive::open(path)?;
    let settings = archive.settings(&Settings::default())?;
    let sensors = if given.is_empty() {
        let ask =
            |cause| format!("{cause}; give its sensors in order, as in --sensors 8,3x84x84,20x6,goal:2");
        archive.sensors().map_err(ask)?
    } else {
        given.to_vec()
    };
    Ok(archive.import(BehaviorSpec { sensors, actions: archive.actions() }, settings)?)
}

/// Whether a different file is in the model's way.
fn replaces_another(model: &Exported) -> bool {
    model.path.exists() && !holds(&model.path, &model.bytes)
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    files::read(path, models::MAX_FILE).is_ok_and(|stored| stored == bytes)
}

/// Copies a model to a name like `Walker.old1.onnx`. Moving it would break Unity's references to it.
fn keep_copy(path: &Path) -> Result<PathBuf> {
    let bytes = files::read(path, models::MAX_FILE)?;
    let original = outside_assets(path)?;
    let mut number = 1;
    loop {
        let copy = original.with_extension(format!("old{number}.onnx"));
        if copy.symlink_metadata().is_err() {
            files::replace(&copy, &bytes)?;
            return Ok(copy);
        }
        if holds(&copy, &bytes) {
            return Ok(copy);
        }
        number += 1;
    }
}

/// The path itself or, if Unity would import a file there, the same name beside the project's `Assets`.
fn outside_assets(path: &Path) -> Result<PathBuf> {
    let real = path.canonicalize().map_err(files::failed("find", path))?;
    let outermost = real.ancestors().filter(|folder| folder.ends_with("Assets")).last();
    Ok(outermost.map_or(path.to_owned(), |assets| assets.with_file_name(files::name_of(path))))
}
