//! Resolves a whole file: its run-wide sections, then each behaviour and parameter.

use std::path::Path;

use lanista_rl::settings::Settings;

use super::parameters::Curriculum;
use super::problem::{Problem, Warnings};
use super::yaml::{Map, Node};
use super::{Config, behaviors, legacy, parameters, reading, suggestions};

/// Each behaviour takes a copy of `default_settings`, so their number bounds the memory.
const MAX_BEHAVIORS: usize = 1000;

/// The settings that a file's tree stands for. `check_files` looks for the files that it names.
pub fn resolve(mut root: Node, check_files: bool, warnings: &Warnings) -> Result<Config, Problem> {
    let is_flat = legacy::is_flat(&root);
    let defaults = if is_flat {
        let advice = "this is the format from before Release 3; `lanista check` prints it in today's, which you can \
                      save with `> new.yaml`";
        warnings.add(root.line, advice);
        legacy::unflatten(&mut root)
    } else {
        legacy::gather_parameters(&mut root);
        root.take("default_settings")
    };
    let written_behaviors = take_named(&mut root, "behaviors")?;
    let written_parameters = take_named(&mut root, "environment_parameters")?;
    if written_behaviors.len() > MAX_BEHAVIORS {
        return Err(Problem::at(root.line, format!("the file has more than {MAX_BEHAVIORS} behaviours")));
    }

    let mut config: Config = reading::read("the file", &root, warnings)?;
    if config.checkpoint_settings.train_model {
        let advice = "train_model is deprecated; training is the default, and `inference: true` turns it off";
        warnings.add(root.line_of("checkpoint_settings.train_model"), advice);
    }
    let behavior = |name: &str, node: &Node, inherited: Option<&Node>| {
        let settings = behaviors::resolve(name, node.clone(), inherited, warnings)?;
        if check_files {
            check_paths(&settings, node)?;
        }
        Ok::<Settings, Problem>(settings)
    };
    if let Some(defaults) = &defaults {
        config.default_settings = Some(behavior("default_settings", defaults, None)?);
    }
    let inherited = if is_flat { None } else { defaults.as_ref() };
    for (name, node) in &written_behaviors {
        let looks_like_a_behavior = node.get("hyperparameters").or(node.get("trainer_type")).is_some();
        if !looks_like_a_behavior && suggestions::is_setting(name) {
            let message = format!("{name} stands where a behaviour's name should; indent it under one");
            return Err(Problem::at(node.line, message));
        }
        config.behaviors.insert(name.to_string(), behavior(name, node, inherited)?);
    }
    for (name, node) in written_parameters {
        let line = node.line;
        let curriculum = parameters::resolve(&name, node, warnings)?;
        if let Some(unknown) = unknown_behavior(&curriculum, &config) {
            let message = format!(
                "{name} waits for the behavior {unknown:?}, which this file lacks, so its lesson will never end"
            );
            warnings.add(line, message);
        }
        config.environment_parameters.get_or_insert_default().insert(name.to_string(), curriculum);
    }
    Ok(config)
}

/// Takes out a group whose keys are the user's names.
fn take_named(root: &mut Node, key: &str) -> Result<Map, Problem> {
    let Some(mut group) = root.take(key) else { return Ok(Map::new()) };
    let line = group.line;
    group.entries_mut().map(std::mem::take).ok_or_else(|| {
        Problem::at(line, format!("{key} must hold names, each indented below it and followed by `:`"))
    })
}

/// A behaviour that would end one of the lessons, but that has no settings.
fn unknown_behavior<'c>(curriculum: &'c Curriculum, config: &Config) -> Option<&'c str> {
    if config.default_settings.is_some() {
        return None;
    }
    let criteria = curriculum.curriculum.iter().filter_map(|lesson| lesson.completion_criteria.as_ref());
    criteria.map(|criteria| criteria.behavior.as_str()).find(|name| !config.behaviors.contains_key(*name))
}

fn check_paths(settings: &Settings, behavior: &Node) -> Result<(), Problem> {
    const FROM_HERE: &str = "paths start from the folder that Lanista is run in";
    let require = |key: &str, path: &Path, remedy: &str| {
        if path.exists() {
            return Ok(());
        }
        let message = format!("{key} is {}, but there is no such file; {remedy}", path.display());
        Err(Problem::at(behavior.line_of(key), message))
    };
    // Any other `init_path` may name something in the results folder, which a flag can still change.
    if let Some(path) = &settings.init_path
        && (path.is_absolute() || path.as_os_str().eq_ignore_ascii_case("none"))
    {
        require("init_path", path, "write `null` for none")?;
    }
    if let Some(cloning) = &settings.behavioral_cloning {
        require("behavioral_cloning.demo_path", &cloning.demo_path, FROM_HERE)?;
    }
    if let Some(gail) = &settings.reward_signals.gail {
        require("reward_signals.gail.demo_path", &gail.demo_path, FROM_HERE)?;
    }
    Ok(())
}
