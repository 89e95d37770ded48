//! Rewrites the layouts of ML-Agents' Release 3 and earlier as today's.

use lanista_rl::settings::TrainerType;

use super::behaviors::hyperparameter_names;
use super::yaml::{Map, Node, Value};

/// Keys that old trainers wrote into their settings, and that have no counterpart.
const OBSOLETE: [&str; 4] = ["summary_path", "model_path", "output_path", "use_recurrent"];

/// Before Release 3, behaviours stood at the top level with flat settings, and `default` held shared ones.
pub fn is_flat(root: &Node) -> bool {
    let Value::Map(entries) = &root.value else { return false };
    root.get("behaviors").is_none() && entries.values().any(|node| node.get("trainer").is_some())
}

/// Puts a flat file into today's layout. Returns its `default`, which each of its behaviours has taken in.
pub fn unflatten(root: &mut Node) -> Option<Node> {
    let shared = root.take("default");
    let mut behaviors = Node::map(root.line, []);
    for (name, own) in root.clone().into_entries() {
        let mut flat = shared.clone().unwrap_or(Node::map(own.line, []));
        flat.line = own.line;
        // Those releases replaced whole values, such as all reward signals, rather than merging them.
        for (key, node) in own.into_entries() {
            flat.set(&key, node);
        }
        behaviors.set(&name, nest(flat));
    }
    *root = Node::map(root.line, [("behaviors", behaviors)]);
    shared.map(nest)
}

/// Sorts one behaviour's flat settings into their groups.
fn nest(mut flat: Node) -> Node {
    let line = flat.line;
    let memory = take_group(&mut flat, &["sequence_length", "memory_size"]);
    let mut network = take_group(&mut flat, &["normalize", "hidden_units", "num_layers", "vis_encode_type"]);
    let use_recurrent = flat.get("use_recurrent").and_then(Node::as_text).unwrap_or_default().to_lowercase();
    if ["true", "yes", "on"].contains(&use_recurrent.as_str()) {
        network.set("memory", memory);
    }

    let trainer = flat.take("trainer").unwrap_or(Node::text(line, "ppo"));
    let trainer_type = if trainer.as_text() == Some("sac") { TrainerType::Sac } else { TrainerType::Ppo };
    let hyperparameters = take_group(&mut flat, &hyperparameter_names(trainer_type));
    // What is left of these came from a `default` for the other trainer.
    for any_type in [TrainerType::Ppo, TrainerType::Sac] {
        take_group(&mut flat, &hyperparameter_names(any_type));
    }
    take_group(&mut flat, &OBSOLETE);

    let groups =
        [("trainer_type", trainer), ("hyperparameters", hyperparameters), ("network_settings", network)];
    flat.overlay(Node::map(line, groups));
    flat
}

/// Takes out those of the keys that are written, as a group of their own.
fn take_group(flat: &mut Node, keys: &[impl AsRef<str>]) -> Node {
    let mut group = Node::map(flat.line, []);
    for key in keys {
        if let Some(node) = flat.take(key.as_ref()) {
            group.set(key.as_ref(), node);
        }
    }
    group
}

/// Release 3 had `parameter_randomization` and `curriculum` where later ones have `environment_parameters`.
pub fn gather_parameters(root: &mut Node) {
    let mut parameters = Map::new();
    for (name, mut sampler) in take_entries(root, "parameter_randomization") {
        if let Some(kind) = sampler.take("sampler-type") {
            let line = kind.line;
            let kind = Node::text(line, &kind.as_text().unwrap_or_default().replace('_', ""));
            parameters
                .insert(name, Node::map(line, [("sampler_type", kind), ("sampler_parameters", sampler)]));
        }
    }
    for (behavior, mut criteria) in take_entries(root, "curriculum") {
        let thresholds = criteria.take("thresholds").map(Node::into_items).unwrap_or_default();
        let values_by_name = take_entries(&mut criteria, "parameters");
        criteria.set("behavior", Node::text(criteria.line, &behavior));
        for (name, values) in values_by_name {
            parameters.insert(name, curriculum(values.into_items(), &thresholds, &criteria));
        }
    }
    if !parameters.is_empty() {
        let parameters = Node { line: root.line, value: Value::Map(parameters) };
        root.overlay(Node::map(root.line, [("environment_parameters", parameters)]));
    }
}

fn take_entries(node: &mut Node, key: &str) -> Map {
    node.take(key).map(Node::into_entries).unwrap_or_default()
}

/// One lesson for each value. They share their `criteria`, but for the threshold.
fn curriculum(values: Vec<Node>, thresholds: &[Node], criteria: &Node) -> Node {
    let line = criteria.line;
    let mut lessons = Vec::new();
    for (number, value) in values.into_iter().enumerate() {
        let name = Node::text(line, &format!("Lesson{number}"));
        let mut lesson = Node::map(line, [("name", name), ("value", value)]);
        if let Some(threshold) = thresholds.get(number) {
            let mut own = criteria.clone();
            own.set("threshold", threshold.clone());
            lesson.set("completion_criteria", own);
        }
        lessons.push(lesson);
    }
    Node::map(line, [("curriculum", Node { line, value: Value::List(lessons) })])
}
