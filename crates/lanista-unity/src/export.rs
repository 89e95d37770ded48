//! A policy as the model that a given package loads.

use lanista_graph::{Graph, Shape, Tensor, Value, Weights};
use lanista_onnx::Options;
use lanista_rl::{Model, Recall, Seen, SensorKind};

use crate::{Error, Package, check, fail};

/// The one opset that all of Unity's importers take.
const OPSET: i64 = 9;

/// The model, once it has passed [`check`].
pub fn export(model: &Model, weights: &Weights, package: Package) -> Result<lanista_onnx::Model, Error> {
    let actions = &model.spec.actions;
    if package.model_version() == 2 && model.settings.memory_size() > 0 {
        fail!(
            "package {package} could not load a model with memory; remove network_settings.memory, or update com.unity.ml-agents to 2.0 or later"
        );
    }
    if package < Package(1, 7, 0) && actions.continuous > 0 && !actions.branches.is_empty() {
        fail!(
            "package {package} could not load a model with both continuous and discrete actions; that needs 1.7 or later"
        );
    }
    let output_names =
        trace(&Graph::default(), model, package).into_iter().map(|(name, _)| name.to_owned()).collect();
    let options = Options { opset: OPSET, output_names, transpose_weights: true, ..Options::default() };
    let exported = lanista_onnx::export(weights, &options, |graph| {
        trace(graph, model, package).into_iter().map(|(_, value)| value).collect()
    });
    let exported = exported.map_err(|error| Error(format!("its model cannot be exported: {error}")))?;
    match check(&exported, package).as_slice() {
        [] => Ok(exported),
        problems => fail!("package {package} would not take its model: {}", problems.join("; ")),
    }
}

fn trace<'g>(graph: &'g Graph, model: &Model, package: Package) -> Vec<(&'static str, Value<'g>)> {
    let (actions, memory_size, version) =
        (&model.spec.actions, model.settings.memory_size(), package.model_version());
    let seen = sensors(graph, model, package);
    let input = |name, shape: &[usize]| graph.input(name, Shape::rows(seen[0].rows(), shape));
    let allowed = (actions.choices() > 0).then(|| input("action_masks", &[actions.choices()]));
    let recall = if memory_size > 0 {
        Recall::Step(input("recurrent_in", &[1, memory_size]))
    } else {
        Recall::Nothing
    };
    let policy = model.actor.forward(&Seen::padded(seen), allowed, recall);

    let always_deterministic = model.settings.network_settings.deterministic;
    let constant =
        |shape: &[usize], values: &[usize]| graph.constant(Tensor::from_fn(shape, |i| values[i] as f32));
    let number = |value: usize| constant(&[1], &[value]);
    let mut outputs =
        vec![("version_number", number(version as usize)), ("memory_size", number(memory_size))];
    let mut kinds = Vec::new();
    if let Some(gaussian) = policy.continuous {
        let drawn = gaussian.for_game(if always_deterministic { gaussian.mean } else { gaussian.draw() });
        outputs.extend([
            ("continuous_actions", drawn),
            ("continuous_action_output_shape", number(actions.continuous)),
        ]);
        outputs.extend(
            (version == 3).then(|| ("deterministic_continuous_actions", gaussian.for_game(gaussian.mean))),
        );
        kinds.push((drawn, 1, actions.continuous));
    }
    if version == 3 && !actions.branches.is_empty() {
        let [drawn, likeliest] = [always_deterministic, true]
            .map(|deterministic| Value::concat(&policy.choices(deterministic), 1));
        let sizes = constant(&[1, actions.branches.len()], &actions.branches);
        outputs.extend([
            ("discrete_actions", drawn),
            ("discrete_action_output_shape", sizes),
            ("deterministic_discrete_actions", likeliest),
        ]);
    } else if !actions.branches.is_empty() {
        let log_probabilities = Value::concat(&policy.branch_log_probabilities(), 1);
        outputs.extend([
            ("discrete_actions", log_probabilities),
            ("discrete_action_output_shape", number(actions.choices())),
        ]);
        kinds.push((log_probabilities, 0, actions.choices()));
    }
    if let (2, &[(action, is_continuous, size)]) = (version, &kinds[..]) {
        outputs.extend([
            ("action", action),
            ("is_continuous_control", number(is_continuous)),
            ("action_output_shape", number(size)),
        ]);
    }
    outputs.extend(policy.memory.map(|memory| ("recurrent_out", memory)));
    outputs
}

/// Declares the inputs that the package feeds, and returns each sensor as the actor takes it.
fn sensors<'g>(graph: &'g Graph, model: &Model, package: Package) -> Vec<Value<'g>> {
    let (batch, kinds) = (graph.extent("batch"), model.spec.sensors.iter().map(|sensor| sensor.kind));
    let input = |name: String, shape: &[usize]| graph.input(&name, Shape::rows(batch, shape));
    let is_old = package.model_version() == 2;
    let vector_len: usize =
        kinds.clone().filter(|kind| matches!(kind, SensorKind::Vector { .. })).map(SensorKind::count).sum();
    let all_vectors = (is_old && vector_len > 0).then(|| input("vector_observation".into(), &[vector_len]));
    let (mut vector_start, mut images) = (0, 0..);
    let sensor = |(index, kind): (usize, SensorKind)| match kind {
        SensorKind::Vector { len } if is_old => {
            vector_start += len;
            all_vectors.map_or(graph.scalar(0.0).broadcast_to([batch, 0.into()]), |all| {
                all.columns(vector_start - len, len)
            })
        }
        SensorKind::Vector { len } => input(format!("obs_{index}"), &[len]),
        SensorKind::Image { height, width, channels } => {
            let name = if is_old {
                format!("visual_observation_{}", images.next().unwrap_or(0))
            } else {
                format!("obs_{index}")
            };
            input(name, &[channels, height, width]).transpose(&[0, 2, 3, 1])
        }
        SensorKind::Entities { capacity, features } => {
            let entities = input(format!("obs_{index}"), &[capacity, features]);
            // These packages copy the list flat into a channels-last tensor, which this undoes.
            if package.uses_barracuda() {
                entities.transpose(&[0, 2, 1]).reshape(entities.shape())
            } else {
                entities
            }
        }
    };
    kinds.enumerate().map(sensor).collect()
}
