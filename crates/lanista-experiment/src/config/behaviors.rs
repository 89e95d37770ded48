//! Resolves one behaviour's settings.

use std::cell::RefCell;

use lanista_rl::settings::{Hyperparameters, OnPolicy, Sac, Settings, TrainerType};

use super::Problem;
use super::reading::read;
use super::yaml::{Node, Value};

/// The settings of the behaviour `name`: `own` laid over the file's `defaults`, over the built-in ones.
pub fn resolve(
    name: &str,
    own: Node,
    defaults: Option<&Node>,
    warnings: &RefCell<Vec<Problem>>,
) -> Result<Settings, Problem> {
    let type_of = |node: &Node| {
        node.get("trainer_type").map(|node| read::<TrainerType>("trainer_type", node, warnings)).transpose()
    };
    let default_type = defaults.map(type_of).transpose()?.flatten().unwrap_or(TrainerType::Ppo);
    let trainer_type = type_of(&own)?.unwrap_or(default_type);
    let mut node = own.clone();
    if let Some(defaults) = defaults {
        node = inheritance(defaults.clone(), default_type, trainer_type);
        node.overlay(if own.is_null() { Node::map(own.line, []) } else { own });
    }
    modernize(&mut node, warnings);

    let mut others = node.clone();
    let hyperparameters = others.take("hyperparameters").unwrap_or(Node::map(node.line, []));
    let mut settings: Settings = read(name, &others, warnings)?;
    settings.hyperparameters = match trainer_type {
        TrainerType::Sac => Hyperparameters::Sac(read("sac's hyperparameters", &hyperparameters, warnings)?),
        _ => Hyperparameters::OnPolicy(read("hyperparameters", &hyperparameters, warnings)?),
    };
    settings.complete();
    settings.validate().map_err(|bad| Problem::at(node.line_of(&bad.key), format!("in {name}, {bad}")))?;
    if settings
        .self_play
        .as_ref()
        .is_some_and(|own| !(0.0..=1.0).contains(&own.play_against_latest_model_ratio))
    {
        let line = node.line_of("self_play.play_against_latest_model_ratio");
        warnings.borrow_mut().push(Problem::at(
            line,
            "play_against_latest_model_ratio is a probability, and should be from 0 to 1",
        ));
    }
    Ok(settings)
}

/// The hyperparameters that a trainer type has.
pub fn hyperparameter_names(trainer_type: TrainerType) -> Vec<String> {
    let all = match trainer_type {
        TrainerType::Sac => serde_json::to_value(Sac::default()),
        TrainerType::Poca => serde_json::to_value(OnPolicy::default()),
        TrainerType::Ppo => {
            serde_json::to_value(OnPolicy { shared_critic: Some(false), ..OnPolicy::default() })
        }
    };
    all.unwrap_or_default().as_object().into_iter().flat_map(|all| all.keys().cloned()).collect()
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
        for key in
            ["beta_schedule", "epsilon_schedule"].into_iter().filter(|_| default_type != TrainerType::Sac)
        {
            entries.entry(key.into()).or_insert(schedule.clone());
        }
        let (theirs, ours) = (hyperparameter_names(default_type), hyperparameter_names(trainer_type));
        entries.retain(|key, _| {
            ours.iter().any(|name| **key == *name) || theirs.iter().all(|name| **key != *name)
        });
    }
    defaults.set("hyperparameters", hyperparameters);
    defaults
}

/// Rewrites the keys that earlier releases of ML-Agents had.
fn modernize(node: &mut Node, warnings: &RefCell<Vec<Problem>>) {
    let warn = |node: &Node, message: &str| warnings.borrow_mut().push(Problem::at(node.line, message));
    node.take("framework")
        .inspect(|framework| warn(framework, "framework no longer means anything; remove it"));
    node.take("default_override");
    let Some(Value::Map(signals)) =
        node.entries_mut().and_then(|entries| entries.get_mut("reward_signals")).map(|node| &mut node.value)
    else {
        return;
    };
    for signal in signals.values_mut() {
        if let Some(size) = signal.take("encoding_size") {
            warn(&size, "encoding_size is deprecated; use network_settings.hidden_units");
            if signal.get("network_settings").is_none() {
                signal.set("network_settings", Node::map(size.line, [("hidden_units", size)]));
            }
        }
        let network = signal.entries_mut().and_then(|entries| entries.get_mut("network_settings"));
        network
            .and_then(|network| network.take("memory"))
            .inspect(|memory| warn(memory, "a reward signal cannot have memory, so this is ignored"));
    }
}
