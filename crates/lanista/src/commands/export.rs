//! `lanista export`: a checkpoint as a model for a chosen package.

use std::path::{Path, PathBuf};

use lanista_onnx::Model;
use lanista_rl::settings::Settings;
use lanista_rl::{BehaviorSpec, Sensor, SensorKind, State};
use lanista_unity::Package;

use crate::cli::Export;
use crate::restore::{self, Choice};
use crate::results::{checkpoint, file_name_for, python};
use crate::torch::Archive;
use crate::{Result, bail, files};

pub const MAX_MODEL: u64 = 2 << 30;

pub fn run(flags: &Export) -> Result<String> {
    let given = &flags.checkpoint;
    let path = if given.is_dir() { restore::choose(given, &Choice::Newest)? } else { Some(given.clone()) };
    let path = path.ok_or_else(|| {
        format!("there is no checkpoint in {}; name a behaviour's folder inside the run's", given.display())
    })?;
    let (name, package, state) = if python::is_checkpoint(&path) {
        let folder = std::path::absolute(&path)?.parent().map(files::name_of).unwrap_or_default();
        (
            folder,
            Package::CURRENT,
            import(&path, &flags.sensors)
                .map_err(|cause| format!("cannot export {}: {cause}", path.display()))?,
        )
    } else if flags.sensors.is_empty() {
        let (header, state) = checkpoint::read(&path)?;
        (file_name_for(&header.behavior)?, header.package, state)
    } else {
        bail!("--sensors is only for .pt files; this checkpoint knows its own");
    };
    let (package, output) = (
        flags.package.unwrap_or(package),
        flags.output.clone().unwrap_or(PathBuf::from(format!("{name}.onnx"))),
    );
    if !files::has_extension(&output, "onnx") {
        bail!("--output must end in .onnx, or Unity will not import it");
    }
    files::replace(&output, &lanista_unity::export(&state.model, &state.weights, package)?.to_bytes()?)?;
    Ok(format!("Exported {} for package {package}, from step {}.", output.display(), state.progress.step))
}

/// `8` is a vector, `20x6` a list of entities and `3x84x84` an image, channels first. `goal:` marks a goal.
pub fn parse_sensor(text: &str) -> Result<Sensor, String> {
    let shape = text.strip_prefix("goal:").unwrap_or(text);
    let sizes: Option<Vec<usize>> = shape.split('x').map(|size| size.trim().parse().ok()).collect();
    let kind = sizes.as_deref().and_then(kind_of).ok_or("write a sensor as 8, 20x6, 3x84x84 or goal:2")?;
    Ok(Sensor { goal: shape != text, ..Sensor::new(kind) })
}

fn kind_of(shape: &[usize]) -> Option<SensorKind> {
    match *shape {
        [len] => Some(SensorKind::Vector { len }),
        [capacity, features] => Some(SensorKind::Entities { capacity, features }),
        [channels, height, width] => Some(SensorKind::Image { height, width, channels }),
        _ => None,
    }
}

/// A `.pt` file does not record its sensors. They come from the flag, the model beside it, or its normalisers.
fn import(path: &Path, given: &[Sensor]) -> Result<State> {
    const ASK: &str = "give its sensors in order, as in --sensors 8,3x84x84,20x6,goal:2";
    let archive = Archive::open(path)?;
    let settings = archive.settings(&Settings::default())?;
    let found = (!given.is_empty())
        .then(|| given.to_vec())
        .or_else(|| sensors_beside(path))
        .or_else(|| archive.evident_sensors());
    let mut sensors = found.ok_or(format!("it does not show its sensors; {ASK}"))?;
    if let Some(goal) = archive.goal_width().filter(|_| given.is_empty()) {
        let width = |sensor: &Sensor| {
            if let SensorKind::Image { .. } = sensor.kind {
                settings.network_settings.hidden_units
            } else {
                sensor.kind.count()
            }
        };
        let mut candidates = sensors.iter_mut().filter(|sensor| width(sensor) == goal);
        let (Some(only), None) = (candidates.next(), candidates.next()) else {
            bail!("it does not show which sensors are goals; {ASK}")
        };
        only.goal = true;
    }
    archive.import(BehaviorSpec { sensors, actions: archive.actions() }, settings)
}

/// The inputs of a model that the same trainer exported into the same folder.
fn sensors_beside(path: &Path) -> Option<Vec<Sensor>> {
    let models = files::list(std::path::absolute(path).ok()?.parent()?)
        .into_iter()
        .filter(|model| model.with_extension("pt").exists());
    let model = std::iter::once(path.with_extension("onnx"))
        .chain(models)
        .find(|model| files::has_extension(model, "onnx") && model.exists())?;
    let model = Model::from_bytes(files::read(&model, MAX_MODEL).ok()?).ok()?;
    let inputs = model.graph.inputs.iter().filter(|input| input.name.starts_with("obs_"));
    let sensor = |(index, input): (usize, &lanista_onnx::proto::ValueInfo)| {
        let shape: Vec<usize> =
            input.dims().iter().skip(1).map(|dim| dim.length?.try_into().ok()).collect::<Option<_>>()?;
        kind_of(&shape).filter(|_| input.name == format!("obs_{index}")).map(Sensor::new)
    };
    inputs.enumerate().map(sensor).collect::<Option<Vec<Sensor>>>().filter(|sensors| !sensors.is_empty())
}
