//! Resolves one behaviour's settings.

use lanista_rl::settings::BadSetting;
use lanista_rl::settings::{Settings, TrainerType};
use serde::Serialize;

use super::auto;
use super::problem::{Problem, Warnings};
use super::reading::{read, read_flattened, read_seed};
use super::suggestions::Place;
use super::yaml::Node;

/// The settings of the behaviour `name`: `own` laid over the file's `defaults`, over the built-in ones.
pub fn resolve(
    name: &str,
    own: Node,
    defaults: Option<&Node>,
    warnings: &Warnings,
) -> Result<Settings, Problem> {
    let own_type = written_trainer_type(&own, warnings)?;
    let mut trainer_type = own_type.unwrap_or(TrainerType::Ppo);
    let mut node = own.clone();
    if let Some(defaults) = defaults {
        let default_type = written_trainer_type(defaults, warnings)?.unwrap_or(TrainerType::Ppo);
        trainer_type = own_type.unwrap_or(default_type);
        node = inheritance(defaults.clone(), default_type, trainer_type);
        node.overlay(if own.is_null() { Node::map(own.line, []) } else { own });
    }
    modernize(&mut node, warnings);
    if trainer_type == TrainerType::Auto {
        auto::prepare(name, &mut node, warnings)?;
    }

    let settings = read_settings(name, &node, trainer_type, warnings)?;
    let located = |bad: BadSetting| Problem::at(node.line_of(&bad.key), format!("in {name}, {bad}"));
    settings.validate().map_err(located)?;
    for doubt in settings.warnings() {
        let Problem { line, message } = located(doubt);
        warnings.add(line, message);
    }
    Ok(settings)
}

fn written_trainer_type(behavior: &Node, warnings: &Warnings) -> Result<Option<TrainerType>, Problem> {
    behavior.get("trainer_type").map(|node| read("trainer_type", node, warnings)).transpose()
}

/// Reads the hyperparameters apart from the rest, since the trainer type says which there are.
fn read_settings(
    name: &str,
    node: &Node,
    trainer_type: TrainerType,
    warnings: &Warnings,
) -> Result<Settings, Problem> {
    let mut others = node.clone();
    let hyperparameters = others.take("hyperparameters").unwrap_or(Node::map(node.line, []));
    others.take("trainer_type");
    let place = Place::of_behavior(node);
    let mut settings: Settings =
        read_flattened(name, &others, &keys_of(Settings::default()), place.clone(), warnings)?;
    let key = format!("{}'s hyperparameters", trainer_type.defaults().name());
    settings.algorithm =
        read_seed(trainer_type, &key, &hyperparameters, place.below("hyperparameters"), warnings)?;
    settings.complete();
    Ok(settings)
}

/// The hyperparameters that a trainer type has.
pub fn hyperparameter_names(trainer_type: TrainerType) -> Vec<String> {
    let mut defaults = trainer_type.defaults();
    defaults.complete();
    keys_of(defaults.hyperparameters())
}

fn keys_of(group: impl Serialize) -> Vec<String> {
    match serde_json::to_value(group) {
        Ok(serde_json::Value::Object(entries)) => entries.keys().cloned().collect(),
        _ => Vec::new(),
    }
}

/// What a behaviour inherits from `default_settings`.
///
/// `mlagents-learn` completes the defaults before merging, and users' files rely on two effects of that: the
/// extrinsic signal stays, and the other schedules do not follow a behaviour's own `learning_rate_schedule`.
fn inheritance(mut defaults: Node, default_type: TrainerType, trainer_type: TrainerType) -> Node {
    let line = defaults.line;
    if defaults.get("reward_signals").is_none() {
        defaults.set("reward_signals", Node::map(line, [("extrinsic", Node::map(line, []))]));
    }
    let mut hyperparameters = defaults.take("hyperparameters").unwrap_or(Node::map(line, []));
    let schedule =
        hyperparameters.get("learning_rate_schedule").cloned().unwrap_or(Node::text(line, "linear"));
    if let Some(entries) = hyperparameters.entries_mut() {
        let own_names = hyperparameter_names(trainer_type);
        for name in hyperparameter_names(default_type) {
            // Under `auto` the same names mean other things.
            let crosses_auto = (default_type == TrainerType::Auto) != (trainer_type == TrainerType::Auto);
            if crosses_auto || !own_names.contains(&name) {
                entries.shift_remove(name.as_str());
            } else if name == "beta_schedule" || name == "epsilon_schedule" {
                entries.entry(name.into()).or_insert(schedule.clone());
            }
        }
    }
    defaults.set("hyperparameters", hyperparameters);
    defaults
}

/// Rewrites the keys that earlier releases of ML-Agents had.
fn modernize(behavior: &mut Node, warnings: &Warnings) {
    if let Some(framework) = behavior.take("framework") {
        warnings.add(framework.line, "framework no longer means anything; remove it");
    }
    behavior.take("default_override");
    let Some(signals) = behavior.get_mut("reward_signals").and_then(Node::entries_mut) else { return };
    for signal in signals.values_mut() {
        if let Some(size) = signal.take("encoding_size") {
            warnings.add(size.line, "encoding_size is deprecated; use network_settings.hidden_units");
            if signal.get("network_settings").is_none() {
                signal.set("network_settings", Node::map(size.line, [("hidden_units", size)]));
            }
        }
        if let Some(memory) = signal.get_mut("network_settings").and_then(|network| network.take("memory")) {
            warnings.add(memory.line, "a reward signal cannot have memory, so this is ignored");
        }
    }
}
