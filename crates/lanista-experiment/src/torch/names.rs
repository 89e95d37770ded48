//! Where `mlagents-learn` keeps each of Lanista's parameters.

use super::archive::Archive;
use super::settings::PythonTrainer;

/// The module that holds the actor.
pub const POLICY: &str = "Policy";

/// The module and key of a parameter, if the archive has it.
pub fn locate(archive: &Archive, name: &str) -> Option<(&'static str, String)> {
    let (network, path) = name.split_once('/')?;
    let (module, prefix, body) = match network {
        "actor" => (POLICY, "", "network_body"),
        "critic" if archive.trainer() == PythonTrainer::Sac => {
            ("Optimizer:value_network", "", "network_body")
        }
        "critic" | "group_critic" => ("Optimizer:critic", "", "network_body"),
        "target" => ("Optimizer:target_network", "", "network_body"),
        "q1" => ("Optimizer:q_network", "q1_network.", "network_body"),
        "q2" => ("Optimizer:q_network", "q2_network.", "network_body"),
        "curiosity" => ("Module:Curiosity", "", "_state_encoder"),
        "rnd" => ("Module:RND-pred", "", "_encoder"),
        "rnd_target" => ("Module:RND-target", "", "_encoder"),
        "gail" => ("Module:GAIL", "", "encoder"),
        _ => return None,
    };
    let path: Vec<&str> = path.split('/').collect();
    let hyper_layer = || {
        (0..).step_by(2).take(300).find(|at| {
            archive
                .get(module, &format!("{prefix}{body}._body_endoder.layers.{at}.hypernet.0.bias"))
                .is_some()
        })
    };
    let in_body = in_body(&path, hyper_layer).into_iter().map(|key| format!("{body}.{key}"));
    let mut keys = in_body.chain(beside_body(&path)).map(|key| format!("{prefix}{key}"));
    keys.find(|key| archive.get(module, key).is_some()).map(|key| (module, key))
}

/// The keys that a parameter of a body can have. Activations take the odd positions of PyTorch's lists.
fn in_body(path: &[&str], hyper_layer: impl Fn() -> Option<usize>) -> Vec<String> {
    let number = |text: &str| text.parse::<usize>().unwrap_or(0);
    let hyper = |rest: String| match hyper_layer() {
        Some(at) => vec![format!("_body_endoder.layers.{at}.{rest}")],
        None => Vec::new(),
    };
    match *path {
        ["sensor", sensor, ref rest @ ..] => {
            let keys = match *rest {
                ["conv", layer, leaf] => {
                    vec![format!("conv_layers.{}.{leaf}", 2 * number(layer)), in_resnet(number(layer), leaf)]
                }
                ["dense", leaf] => vec![format!("dense.0.{leaf}"), format!("dense.{leaf}")],
                ["embedding", leaf] => vec![format!("self_ent_encoder.seq_layers.0.{leaf}")],
                _ => Vec::new(),
            };
            keys.into_iter().map(|key| format!("observation_encoder.processors.{sensor}.{key}")).collect()
        }
        ["own", leaf] => vec![format!("observation_encoder.x_self_encoder.seq_layers.0.{leaf}")],
        ["attention", layer, leaf] => vec![format!("observation_encoder.rsa.{}.{leaf}", projection(layer))],
        ["group", "attention", layer, leaf] => vec![format!("self_attn.{}.{leaf}", projection(layer))],
        ["observing", leaf] => vec![format!("obs_encoder.self_ent_encoder.seq_layers.0.{leaf}")],
        ["acting", leaf] => vec![format!("obs_action_encoder.self_ent_encoder.seq_layers.0.{leaf}")],
        ["most_agents"] => vec!["_current_max_agents".into()],
        ["mlp", layer, leaf] => {
            ["_body_endoder.seq_layers", "_body_endoder.layers", "linear_encoder.seq_layers"]
                .map(|list| format!("{list}.{}.{leaf}", 2 * number(layer)))
                .into()
        }
        ["hyper", "bias"] => hyper("bias".into()),
        ["hyper", "mlp", layer, leaf] => hyper(format!("hypernet.{}.{leaf}", 2 * number(layer))),
        ["hyper", "generator", leaf] => hyper(format!("hypernet.5.{leaf}")),
        ["lstm", name] => {
            let (of, leaf) = name.split_once('_').unwrap_or_default();
            vec![format!("lstm.lstm.{leaf}_{}_l0", if of == "input" { "ih" } else { "hh" })]
        }
        _ => Vec::new(),
    }
}

/// Each of a ResNet's stages is a convolution, a pooling and two blocks, with two convolutions in each block.
fn in_resnet(convolution: usize, leaf: &str) -> String {
    let stage_start = 4 * (convolution / 5);
    match (convolution % 5).checked_sub(1) {
        None => format!("sequential.{stage_start}.{leaf}"),
        Some(in_blocks) => {
            let block = stage_start + 2 + in_blocks / 2;
            let layer = 1 + 2 * (in_blocks % 2);
            format!("sequential.{block}.layers.{layer}.{leaf}")
        }
    }
}

fn projection(layer: &str) -> String {
    if layer == "out" { "fc_out".into() } else { format!("fc_{}", &layer[..1]) }
}

/// The key of a head, or of a reward module's own layer.
fn beside_body(path: &[&str]) -> Option<String> {
    Some(match *path {
        ["mean", leaf] => format!("action_model._continuous_distribution.mu.{leaf}"),
        ["log_sigma", ..] => format!("action_model._continuous_distribution.{}", path.join(".")),
        ["branch", branch, leaf] => format!("action_model._discrete_distribution.branches.{branch}.{leaf}"),
        ["value", signal, leaf] => format!("value_heads.value_heads.{signal}.{leaf}"),
        ["inverse", leaf] => format!("inverse_model_action_encoding.0.seq_layers.0.{leaf}"),
        [kind @ ("continuous" | "discrete"), leaf] => format!("{kind}_action_prediction.{leaf}"),
        ["forward", "0", leaf] => format!("forward_model_next_state_prediction.0.seq_layers.0.{leaf}"),
        ["forward", "1", leaf] => format!("forward_model_next_state_prediction.1.{leaf}"),
        ["head", leaf] => format!("_estimator.0.{leaf}"),
        ["code", leaf] => format!("_z_mu_layer.{leaf}"),
        ["sigma"] => "_z_sigma".into(),
        ["beta"] => "_beta".into(),
        _ => return None,
    })
}

/// Whether a key is a parameter in its own right, rather than a buffer or a second name for one.
pub fn is_parameter(key: &str) -> bool {
    let is_alias = key.contains("processors.") && !key.contains("observation_encoder.processors.");
    !is_alias && !key.contains(".normalizer.")
}

/// Each optimiser, with the modules whose parameters it numbers in turn.
pub fn optimizers(
    trainer: PythonTrainer,
    shared_critic: bool,
) -> &'static [(&'static str, &'static [&'static str])] {
    match trainer {
        PythonTrainer::Ppo if shared_critic => &[("Optimizer:value_optimizer", &[POLICY])],
        PythonTrainer::Ppo => &[("Optimizer:value_optimizer", &[POLICY, "Optimizer:critic"])],
        PythonTrainer::Poca => &[("Optimizer:adam", &[POLICY, "Optimizer:critic"])],
        PythonTrainer::Sac => &[
            ("Optimizer:policy_optimizer", &[POLICY]),
            ("Optimizer:value_optimizer", &["Optimizer:q_network", "Optimizer:value_network"]),
        ],
    }
}
