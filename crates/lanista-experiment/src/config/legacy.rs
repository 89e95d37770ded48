//! Rewrites the layouts of ML-Agents' Release 3 and earlier as today's.

use lanista_rl::settings::TrainerType;

use super::behaviors::hyperparameter_names;
use super::yaml::{Node, Value};

/// Keys that old trainers wrote into their settings, and that mean nothing now.
const OBSOLETE: [&str; 4] = ["summary_path", "model_path", "output_path", "use_recurrent"];

/// Before Release 3, behaviours stood at the top level with flat settings, and `default` held shared ones.
pub fn is_flat(root: &Node) -> bool {
    let Value::Map(entries) = &root.value else { return false };
    root.get("behaviors").is_none() && entries.values().any(|node| node.get("trainer").is_some())
}

/// The file in today's layout, and its `default`, which each of its behaviours has already taken in.
pub fn unflatten(mut root: Node) -> (Node, Option<Node>) {
    let (line, shared) = (root.line, root.take("default"));
    for own in root.entries_mut().into_iter().flat_map(|behaviors| behaviors.values_mut()) {
        // Those releases replaced whole values, such as all reward signals, rather than merging them.
        let mut flat = shared.clone().unwrap_or(Node::map(own.line, []));
        own.entries_mut().into_iter().flatten().for_each(|(key, node)| flat.set(key, node.clone()));
        *own = nest(Node { line: own.line, ..flat });
    }
    (Node::map(line, [("behaviors", root)]), shared.map(nest))
}

fn nest(mut flat: Node) -> Node {
    let line = flat.line;
    let group = |flat: &mut Node, keys: &[&str]| {
        Node::map(line, keys.iter().filter_map(|&key| Some((key, flat.take(key)?))).collect::<Vec<_>>())
    };
    let is_true = |node: &Node| {
        node.as_text().is_some_and(|text| ["true", "yes", "on"].contains(&&*text.to_lowercase()))
    };
    let recurrent = flat.get("use_recurrent").is_some_and(is_true);
    let (memory, mut network) = (
        group(&mut flat, &["sequence_length", "memory_size"]),
        group(&mut flat, &["normalize", "hidden_units", "num_layers", "vis_encode_type"]),
    );
    if recurrent {
        network.set("memory", memory);
    }
    let trainer = flat.take("trainer").unwrap_or(Node::text(line, "ppo"));
    let (ours, theirs) = if trainer.as_text() == Some("sac") {
        (TrainerType::Sac, TrainerType::Ppo)
    } else {
        (TrainerType::Ppo, TrainerType::Sac)
    };
    let hyperparameters =
        group(&mut flat, &hyperparameter_names(ours).iter().map(String::as_str).collect::<Vec<_>>());
    hyperparameter_names(theirs)
        .iter()
        .map(String::as_str)
        .chain(OBSOLETE)
        .for_each(|key| drop(flat.take(key)));
    flat.overlay(Node::map(
        line,
        [("trainer_type", trainer), ("hyperparameters", hyperparameters), ("network_settings", network)],
    ));
    flat
}

/// Release 3 had `parameter_randomization` and `curriculum` where there is now `environment_parameters`.
pub fn gather_parameters(root: &mut Node) {
    let mut parameters = Vec::new();
    for (name, sampler) in
        root.take("parameter_randomization").iter_mut().filter_map(Node::entries_mut).flatten()
    {
        if let Some(kind) = sampler.take("sampler-type") {
            let kind = Node::text(kind.line, &kind.as_text().unwrap_or_default().replace('_', ""));
            parameters.push((
                name.clone(),
                Node::map(
                    kind.line,
                    [("sampler_type", kind.clone()), ("sampler_parameters", sampler.clone())],
                ),
            ));
        }
    }
    for (behavior, criteria) in root.take("curriculum").iter_mut().filter_map(Node::entries_mut).flatten() {
        let items = |node: Option<Node>| {
            if let Some(Value::List(items)) = node.map(|node| node.value) { items } else { Vec::new() }
        };
        let (line, thresholds) = (criteria.line, items(criteria.take("thresholds")));
        for (name, values) in criteria.take("parameters").iter_mut().filter_map(Node::entries_mut).flatten() {
            let lesson = |(number, value): (usize, Node)| {
                let mut lesson = Node::map(
                    line,
                    [("name", Node::text(line, &format!("Lesson{number}"))), ("value", value)],
                );
                if let Some(threshold) = thresholds.get(number) {
                    let mut own = criteria.clone();
                    own.overlay(Node::map(
                        line,
                        [("behavior", Node::text(line, behavior)), ("threshold", threshold.clone())],
                    ));
                    lesson.set("completion_criteria", own);
                }
                lesson
            };
            let lessons = items(Some(values.clone())).into_iter().enumerate().map(lesson).collect();
            parameters.push((
                name.clone(),
                Node::map(line, [("curriculum", Node { line, value: Value::List(lessons) })]),
            ));
        }
    }
    if !parameters.is_empty() {
        root.overlay(Node::map(
            root.line,
            [(
                "environment_parameters",
                Node { line: root.line, value: Value::Map(parameters.into_iter().collect()) },
            )],
        ));
    }
}
