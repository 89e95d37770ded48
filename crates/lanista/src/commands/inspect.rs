//! `lanista inspect`: what a run, checkpoint, model or recording holds.

use std::path::Path;

use lanista_experiment::locate::Target;
use lanista_experiment::models;
use lanista_onnx::Model;
use lanista_rl::env::{BehaviorSpec, Sensor, Status};
use lanista_rl::state::LessonProgress;
use lanista_unity::{ImageOrder, Package};

use crate::cli::Inspect;
use crate::results::{checkpoint, python};
use crate::torch::Archive;
use crate::{Result, console, files, recordings};

/// One for each way in which packages load models.
const PACKAGES: [Package; 5] =
    [Package(1, 0, 8), Package(1, 9, 1), Package(2, 0, 1), Package(3, 0, 0), Package::CURRENT];

pub fn run(flags: &Inspect) -> Result<String> {
    if files::has_extension(&flags.name, "demo") && !flags.name.is_dir() {
        return Ok(describe_demo(&flags.name)?.join("\n"));
    }
    let target = Target::find(&flags.name, &flags.results_dir)?;
    if let Target::Model(path) = &target {
        let mut lines = describe_model(&models::read(path)?, flags, flags.package);
        // A model is described whether or not its checkpoint is still there.
        if let Ok(sources) = target.checkpoints() {
            lines.extend(
                sources.by_behavior.values().map(|source| format!("exported from {}", shown(source))),
            );
        }
        return Ok(lines.join("\n"));
    }
    let mut descriptions = Vec::new();
    for path in target.checkpoints()?.by_behavior.values() {
        let lines =
            if python::is_checkpoint(path) { describe_pt(path)? } else { describe_checkpoint(path, flags)? };
        descriptions.push(format!("{}\n{}", shown(path), lines.join("\n")));
    }
    Ok(descriptions.join("\n\n"))
}

fn shown(path: &Path) -> String {
    console::one_line(&path.display().to_string())
}

fn describe_model(model: &Model, flags: &Inspect, package: Option<Package>) -> Vec<String> {
    let is_interface =
        |line: &str| ["producer ", "opset ", "input ", "output "].iter().any(|start| line.starts_with(start));
    let text = model.to_string();
    let mut lines: Vec<String> =
        text.lines().filter(|line| flags.nodes || is_interface(line)).map(str::to_owned).collect();
    for package in package.map_or(PACKAGES.to_vec(), |package| vec![package]) {
        let problems = lanista_unity::check(model, package);
        let verdict = if problems.is_empty() { "breaks no known rule" } else { "would trip on" };
        lines.push(format!("package {package}: {verdict}"));
        lines.extend(problems.iter().map(|problem| format!("  {problem}")));
    }
    lines
}

fn describe_spec(spec: &BehaviorSpec) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, sensor) in spec.sensors.iter().enumerate() {
        let role = if sensor.goal { ", a goal" } else { "" };
        lines.push(format!("{}: {}{role}", sensor.describe(index), sensor.kind));
    }
    lines.push(format!("actions: {}", spec.actions));
    lines
}

fn describe_checkpoint(path: &Path, flags: &Inspect) -> Result<Vec<String>> {
    let (header, state) = checkpoint::read(path)?;
    let progress = &header.progress;
    let mut lines = vec![
        format!(
            "behaviour {:?}, trained by {} with package {}",
            header.behavior,
            header.settings.algorithm.name(),
            header.package
        ),
        format!(
            "step {}, after {} optimiser steps, with seed {}",
            progress.step, progress.optimizer_steps, progress.seed as i32
        ),
    ];
    if let Some(score) = &progress.smoothed_return {
        lines.push(format!("smoothed return {:.3}", score.value));
    }
    if let Some(league) = &progress.league {
        lines.push(format!("ELO {:.1}, with {} snapshots", league.elo, header.snapshots));
    }
    for (name, LessonProgress { number: lesson, .. }) in &header.run.lessons {
        lines.push(format!("parameter {name:?} in lesson {lesson}"));
    }
    lines.extend(describe_spec(&header.spec));
    let package = flags.package.unwrap_or(header.package);
    match lanista_unity::export(&state.model, &state.weights, package) {
        Ok(model) => lines.extend(describe_model(&model, flags, Some(package))),
        Err(cause) => lines.push(cause.to_string()),
    }
    Ok(lines)
}

fn describe_pt(path: &Path) -> Result<Vec<String>> {
    let archive = Archive::open(path)?;
    let mut lines = vec![format!(
        "a checkpoint of mlagents-learn, trained by {:?}, at step {}",
        archive.trainer(),
        archive.step()?
    )];
    let sensors = match archive.sensors() {
        Ok(sensors) => sensors,
        Err(cause) => {
            lines.push(cause.to_string());
            archive.sensor_kinds().unwrap_or_default().into_iter().map(Sensor::new).collect()
        }
    };
    lines.extend(describe_spec(&BehaviorSpec { sensors, actions: archive.actions() }));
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
    if !returns.is_empty() {
        lines.push(format!("mean return {:.3}", returns.iter().sum::<f32>() / returns.len() as f32));
    }
    lines.extend(describe_spec(&demo.spec));
    Ok(lines)
}
