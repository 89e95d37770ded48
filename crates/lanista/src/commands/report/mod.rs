//! `lanista report`: one page, with no scripts and nothing to fetch, that compares runs.

mod chart;
mod page;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lanista_experiment::locate::{self, Target};
use serde_json::Value;

use crate::cli::Report;
use crate::config::Config;
use crate::results::events::{Curves, read_curves};
use crate::results::layout::CONFIGURATION;
use crate::{Result, bail, files};

const FILE_NAME: &str = "report.html";
/// The palette of Okabe and Ito, which people with colour blindness can tell apart.
const COLORS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c"];

struct Run {
    name: String,
    color: &'static str,
    behaviors: BTreeMap<String, Curves>,
    /// By dotted path.
    settings: IndexMap<String, String>,
}

pub fn run(flags: &Report) -> Result<String> {
    // By the run's folder, so that several names within one run make one entry.
    let mut curves = IndexMap::<PathBuf, BTreeMap<String, Curves>>::new();
    for name in &flags.runs {
        let target = Target::find(name, &flags.results_dir)?;
        let folder = target.run().unwrap_or_else(|| target.path().to_owned());
        curves.entry(folder).or_default().extend(curves_of(&target)?);
    }
    let folders: Vec<PathBuf> = curves.keys().cloned().collect();
    let output = match &flags.output {
        Some(given) if files::has_extension(given, "html") || files::has_extension(given, "htm") => {
            given.clone()
        }
        Some(_) => bail!("--output must end in .html"),
        None => default_output(&folders),
    };

    let mut runs = Vec::new();
    for ((folder, behaviors), color) in curves.into_iter().zip(COLORS.into_iter().cycle()) {
        let is_ambiguous =
            folders.iter().any(|other| *other != folder && other.file_name() == folder.file_name());
        let name = if is_ambiguous { folder.display().to_string() } else { files::name_of(&folder) };
        runs.push(Run { name, color, behaviors, settings: settings_of(&folder)? });
    }
    files::replace(&output, page::page(&runs).as_bytes())?;
    Ok(format!("Wrote {}.", output.display()))
}

/// In the working folder or, if that is part of a run, beside the run.
fn default_output(reported: &[PathBuf]) -> PathBuf {
    let here = Path::new(".").canonicalize().unwrap_or_default();
    let mut reported = reported.iter().filter_map(|folder| folder.canonicalize().ok());
    match locate::run_around(Path::new(".")).or_else(|| reported.find(|folder| here.starts_with(folder))) {
        Some(run) => run.with_file_name(FILE_NAME),
        None => FILE_NAME.into(),
    }
}

fn curves_of(target: &Target) -> Result<BTreeMap<String, Curves>> {
    let mut behaviors = BTreeMap::new();
    for folder in target.behavior_folders() {
        let curves = read_curves(&folder)?;
        if !curves.is_empty() {
            behaviors.insert(files::name_of(&folder), curves);
        }
    }
    if behaviors.is_empty() {
        bail!("{} has no statistics; name a run that has reached its first summary", target.path().display());
    }
    Ok(behaviors)
}

fn settings_of(run: &Path) -> Result<IndexMap<String, String>> {
    let mut settings = IndexMap::new();
    match Config::load_unchecked(&run.join(CONFIGURATION)) {
        Ok(config) => flatten("", &serde_json::to_value(config)?, &mut settings),
        Err(cause) => tracing::warn!("The settings of {} are left out: {cause}.", run.display()),
    }
    // These say where a run was, not how it trained, and a page gets passed around.
    settings
        .retain(|key, _| !key.starts_with("checkpoint_settings.") && !key.starts_with("env_settings.env_"));
    Ok(settings)
}

fn flatten(path: &str, value: &Value, settings: &mut IndexMap<String, String>) {
    let below = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    match value {
        Value::Object(entries) => {
            for (key, value) in entries {
                flatten(&below(key), value, settings);
            }
        }
        Value::Array(items) => {
            for (index, value) in items.iter().enumerate() {
                flatten(&below(&index.to_string()), value, settings);
            }
        }
        Value::Null => {}
        Value::String(text) => {
            settings.insert(path.to_owned(), text.clone());
        }
        Value::Bool(_) | Value::Number(_) => {
            settings.insert(path.to_owned(), value.to_string());
        }
    }
}
