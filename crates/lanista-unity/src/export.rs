//! A policy as the model that a given package loads.

use lanista_graph::{Graph, Shape, Tensor, Value, Weights};
use lanista_onnx::Options;
use lanista_rl::env::{Actions, SensorKind};
use lanista_rl::model::Model;
use lanista_rl::networks::{ObservationBatch, Policy, RecurrentState};

use crate::{Error, Package, check, fail};

/// The one opset that all of Unity's importers take.
const OPSET: i64 = 9;

/// A policy as the model that `package` loads, once it has passed [`check`].
///
/// The plain action outputs always sample, as in the Python trainer's models, whatever `deterministic` was set
/// to in training. Ticking Deterministic Inference in Unity selects the outputs that do not.
pub fn export(model: &Model, weights: &Weights, package: Package) -> Result<lanista_onnx::Model, Error> {
    let actions = &model.policy.spec.actions;
    if package.model_version() == 2 && model.settings.network_settings.memory_size() > 0 {
        fail!(
            Export,
            "package {package} could not load a model with memory; remove network_settings.memory, or update com.unity.ml-agents to 2.0 or later"
        );
    }
    if package < Package(1, 7, 0) && actions.continuous > 0 && !actions.branches.is_empty() {
        fail!(
            Export,
            "package {package} could not load a model with both continuous and discrete actions; that needs 1.7 or later"
        );
    }
    let output_names =
        trace(&Graph::default(), model, package).into_iter().map(|(name, _)| name.to_owned()).collect();
    let options = Options {
        opset: OPSET,
        output_names,
        transpose_weights: true,
        split_dense_inputs: package.guesses_widths(),
        ..Options::default()
    };
    let exported = lanista_onnx::export(weights, &options, |graph| {
        trace(graph, model, package).into_iter().map(|(_, value)| value).collect()
    });
    let exported =
        exported.map_err(|error| Error::Export(format!("its model cannot be exported: {error}")))?;
    match check(&exported, package).as_slice() {
        [] => Ok(exported),
        problems => fail!(Export, "package {package} would not take its model: {}", problems.join("; ")),
    }
}

/// Values with the names that Unity looks for.
type Outputs<'g> = Vec<(&'static str, Value<'g>)>;

fn trace<'g>(graph: &'g Graph, model: &Model, package: Package) -> Outputs<'g> {
    let actions = &model.policy.spec.actions;
    let memory_size = model.settings.network_settings.memory_size();
    let version = package.model_version();

    let seen = sensors(graph, model, package);
    let input = |name, shape: &[usize]| graph.input(name, Shape::rows(seen[0].rows(), shape));
    let allowed =
        if actions.choices() > 0 { Some(input("action_masks", &[actions.choices()])) } else { None };
    let recall = if memory_size > 0 {
        RecurrentState::Step(input("recurrent_in", &[1, memory_size]))
    } else {
        RecurrentState::None
    };
    let policy = model.policy.play(&ObservationBatch::padded(seen), allowed, recall);

    let mut outputs = vec![
        ("version_number", number(graph, version as usize)),
        ("memory_size", number(graph, memory_size)),
    ];
    if version == 2 {
        outputs.extend(version_2_actions(graph, &policy, actions));
    } else {
        outputs.extend(version_3_actions(graph, &policy, actions));
    }
    if let Some(memory) = policy.memory {
        outputs.push(("recurrent_out", memory));
    }
    outputs
}

fn version_3_actions<'g>(graph: &'g Graph, policy: &Policy<'g>, actions: &Actions) -> Outputs<'g> {
    let mut outputs = Vec::new();
    if let Some(gaussian) = policy.continuous {
        outputs.extend([
            ("continuous_actions", gaussian.for_game(gaussian.draw())),
            ("continuous_action_output_shape", number(graph, actions.continuous)),
            ("deterministic_continuous_actions", gaussian.for_game(gaussian.mean)),
        ]);
    }
    if !actions.branches.is_empty() {
        let sizes = Tensor::from_fn(&[1, actions.branches.len()], |branch| actions.branches[branch] as f32);
        outputs.extend([
            ("discrete_actions", Value::concat(&policy.choices(false), 1)),
            ("discrete_action_output_shape", graph.constant(sizes)),
            ("deterministic_discrete_actions", Value::concat(&policy.choices(true), 1)),
        ]);
    }
    outputs
}

/// Here Unity itself samples the discrete actions, from their log-probabilities.
fn version_2_actions<'g>(graph: &'g Graph, policy: &Policy<'g>, actions: &Actions) -> Outputs<'g> {
    let mut outputs = Vec::new();
    if let Some(gaussian) = policy.continuous {
        outputs.extend([
            ("continuous_actions", gaussian.for_game(gaussian.draw())),
            ("continuous_action_output_shape", number(graph, actions.continuous)),
        ]);
    }
    if !actions.branches.is_empty() {
        outputs.extend([
            ("discrete_actions", Value::concat(&policy.branch_log_probabilities(), 1)),
            ("discrete_action_output_shape", number(graph, actions.choices())),
        ]);
    }
    // Packages before 1.7 know one kind of action at a time, under other names.
    if let [(_, action), _] = outputs[..] {
        outputs.extend([
            ("action", action),
            ("is_continuous_control", number(graph, usize::from(actions.continuous > 0))),
            ("action_output_shape", number(graph, actions.continuous + actions.choices())),
        ]);
    }
    outputs
}

fn number(graph: &Graph, value: usize) -> Value<'_> {
    graph.constant(Tensor::new(&[1], &[value as f32]))
}

/// Declares the inputs that the package feeds, and returns each sensor as the actor takes it.
fn sensors<'g>(graph: &'g Graph, model: &Model, package: Package) -> Vec<Value<'g>> {
    let batch = graph.extent("batch");
    let input = |name: &str, shape: &[usize]| graph.input(name, Shape::rows(batch, shape));
    let kinds = model.policy.spec.sensors.iter().map(|sensor| sensor.kind);
    let is_version_2 = package.model_version() == 2;

    // Version 2 joins all vectors into one input, and numbers the images among themselves.
    let vectors_len: usize =
        kinds.clone().filter(|kind| matches!(kind, SensorKind::Vector { .. })).map(SensorKind::count).sum();
    let vectors = if is_version_2 && vectors_len > 0 {
        Some(input("vector_observation", &[vectors_len]))
    } else {
        None
    };
    let mut next_column = 0;
    let mut next_image = 0;

    let mut sensors = Vec::new();
    for (index, kind) in kinds.enumerate() {
        let name = format!("obs_{index}");
        sensors.push(match kind {
            SensorKind::Vector { len } if is_version_2 => {
                let start = next_column;
                next_column += len;
                match vectors {
                    Some(vectors) => vectors.columns(start, len),
                    None => graph.scalar(0.0).broadcast_to([batch, 0.into()]),
                }
            }
            SensorKind::Vector { len } => input(&name, &[len]),
            SensorKind::Image { height, width, channels } => {
                let name = if is_version_2 { format!("visual_observation_{next_image}") } else { name };
                next_image += 1;
                input(&name, &[channels, height, width]).transpose(&[0, 2, 3, 1])
            }
            SensorKind::Entities { capacity, features } => {
                let entities = input(&name, &[capacity, features]);
                // These packages copy the list flat into a channels-last tensor, which this undoes.
                if package.uses_barracuda() {
                    entities.transpose(&[0, 2, 1]).reshape(entities.shape())
                } else {
                    entities
                }
            }
        });
    }
    sensors
}
