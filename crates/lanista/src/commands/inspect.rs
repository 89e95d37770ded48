//! `lanista inspect`: what a model, checkpoint or recording holds.

use std::path::Path;

use lanista_onnx::Model;
use lanista_rl::{BehaviorSpec, Status};
use lanista_unity::{ImageOrder, Package};

use super::export::MAX_MODEL;
use crate::cli::Inspect;
use crate::results::checkpoint;
use crate::torch::Archive;
use crate::{Result, bail, files, recordings};

/// One for each way in which packages load models.
const PACKAGES: [Package; 5] =
    [Package(1, 0, 8), Package(1, 9, 1), Package(2, 0, 1), Package(3, 0, 0), Package::CURRENT];

pub fn run(flags: &Inspect) -> Result<String> {
    let path = &flags.file;
    let lines = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "onnx" => {
            let model = Model::from_bytes(files::read(path, MAX_MODEL)?)
                .map_err(|cause| format!("{}: {cause}", path.display()))?;
            if model.graph.outputs.is_empty() {
                bail!("{} is not an ONNX model: it has no outputs", path.display());
            }
            describe_model(&model, flags, flags.package)
        }
        checkpoint::EXTENSION => describe_checkpoint(path, flags)?,
        "pt" => describe_pythons(path)?,
        "demo" => describe_demo(path)?,
        _ => bail!("{} is not a .onnx, .{}, .pt or .demo file", path.display(), checkpoint::EXTENSION),
    };
    Ok(lines.join("\n"))
}

fn describe_model(model: &Model, flags: &Inspect, package: Option<Package>) -> Vec<String> {
    let text = model.to_string();
    let is_interface = |line: &&str| {
        flags.nodes
            || ["producer ", "opset ", "input ", "output "].iter().any(|start| line.starts_with(start))
    };
    let mut lines: Vec<String> = text.lines().filter(is_interface).map(str::to_owned).collect();
    for package in package.map_or(PACKAGES.to_vec(), |package| vec![package]) {
        let problems = lanista_unity::check(model, package);
        lines.push(format!(
            "package {package}: {}",
            if problems.is_empty() { "breaks no known rule" } else { "would trip on" }
        ));
        lines.extend(problems.iter().map(|problem| format!("  {problem}")));
    }
    lines
}

fn describe_spec(spec: &BehaviorSpec) -> Vec<String> {
    let sensors = spec.sensors.iter().enumerate().map(|(index, sensor)| {
        format!("{}: {}{}", sensor.describe(index), sensor.kind, if sensor.goal { ", a goal" } else { "" })
    });
    sensors.chain([format!("actions: {}", spec.actions)]).collect()
}

fn describe_checkpoint(path: &Path, flags: &Inspect) -> Result<Vec<String>> {
    let (header, state) = checkpoint::read(path)?;
    let (progress, package) = (&header.progress, flags.package.unwrap_or(header.package));
    let mut lines = vec![
        format!(
            "behaviour {:?}, trained by {:?} with package {}",
            header.behavior, header.settings.trainer_type, header.package
        ),
        format!(
            "step {}, after {} optimiser steps, with seed {}",
            progress.step, progress.cadence.optimizer_steps, progress.seed as i32
        ),
    ];
    lines.extend(progress.smoothed_return.map(|score| format!("smoothed return {:.3}", score.value)));
    lines.extend(
        progress
            .league
            .as_ref()
            .map(|league| format!("ELO {:.1}, with {} snapshots", league.elo, header.snapshots)),
    );
    lines.extend(
        header
            .course
            .lessons
            .iter()
            .map(|(name, (lesson, _))| format!("parameter {name:?} in lesson {lesson}")),
    );
    lines.extend(describe_spec(&header.spec));
    match lanista_unity::export(&state.model, &state.weights, package) {
        Ok(model) => lines.extend(describe_model(&model, flags, Some(package))),
        Err(cause) => lines.push(cause.to_string()),
    }
    Ok(lines)
}

fn describe_pythons(path: &Path) -> Result<Vec<String>> {
    let archive = Archive::open(path)?;
    let mut lines = vec![format!(
        "a checkpoint of mlagents-learn, trained by {:?}, at step {}",
        archive.trainer_type(),
        archive.step()?
    )];
    lines.extend(describe_spec(&BehaviorSpec {
        sensors: archive.evident_sensors().unwrap_or_default(),
        actions: archive.actions(),
    }));
    lines.push(serde_saphyr::to_string(&serde_json::json!({"network_settings": archive.network()?}))?);
    Ok(lines)
}

fn describe_demo(path: &Path) -> Result<Vec<String>> {
    let demo = recordings::read(path, ImageOrder::Planar)?;
    let steps: usize = demo.trajectories.iter().map(|trajectory| trajectory.steps()).sum();
    let finished = demo.trajectories.iter().filter(|trajectory| trajectory.ending != Status::Deciding);
    let returns: Vec<f32> = finished.map(|trajectory| trajectory.rewards.iter().sum()).collect();
    let mut lines = vec![format!(
        "a recording of behaviour {:?}: {steps} steps, {} finished episodes",
        demo.behavior,
        returns.len()
    )];
    lines.extend(
        (!returns.is_empty())
            .then(|| format!("mean return {:.3}", returns.iter().sum::<f32>() / returns.len() as f32)),
    );
    lines.extend(describe_spec(&demo.spec));
    Ok(lines)
}
