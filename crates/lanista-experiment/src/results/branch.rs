//! Decides whether a behaviour goes on from all that its folder holds, or branches off.

use std::path::{Path, PathBuf};

use lanista_rl::env::BehaviorSpec;
use lanista_rl::model::Model;
use lanista_rl::settings::{Network, Settings};

use super::checkpoint::{self, EXTENSION, Header};
use super::layout::{self, MODEL_EXTENSION};
use super::store::{self, Stored};
use super::{events, models, python};
use crate::files;

/// How a behaviour stands to what is stored in its folder.
pub(super) struct Lineage {
    /// The numbered checkpoints that it descends from, oldest first. It may prune these and no others.
    pub ancestors: Vec<Stored>,
    pub branch: Option<Branch>,
}

/// A parting from the line of training that a folder holds.
pub(super) struct Branch {
    /// Completes the sentence "The run branches here, since ...".
    pub reason: &'static str,
    /// The names of the other line's files, which leave the behaviour's folder once they are set aside.
    pub leaving: Vec<String>,
}

/// Whether a checkpoint was trained with this game, network, trainer and reward signals, and in self-play or not.
fn has_design(header: &Header, spec: &BehaviorSpec, settings: &Settings) -> bool {
    let network = |settings: &Settings| Network { deterministic: false, ..settings.network_settings.clone() };
    // Some hyperparameters, such as `shared_critic`, decide which networks there are.
    let shapes = |settings: &Settings| {
        Model::shapes(spec, &Settings { behavioral_cloning: None, ..settings.clone() }).ok()
    };
    header.spec == *spec
        && header.settings.algorithm.name() == settings.algorithm.name()
        && header.settings.reward_signals == settings.reward_signals
        && header.settings.self_play.is_some() == settings.self_play.is_some()
        && network(&header.settings) == network(settings)
        && shapes(&header.settings) == shapes(settings)
}

impl Lineage {
    /// Reads a behaviour's folder. `resumed` is the checkpoint in it that the behaviour goes on from.
    pub fn find(folder: &Path, resumed: Option<&Path>, spec: &BehaviorSpec, settings: &Settings) -> Lineage {
        let start = resumed.and_then(|path| checkpoint::read_header(path).ok());
        let mut ancestors = store::readable(folder);
        ancestors.retain(|Stored { path, header }| {
            let precedes = |start: &Header| {
                header.run.serial <= start.run.serial && header.progress.step <= start.progress.step
            };
            !layout::is_best(path)
                && start.as_ref().is_some_and(precedes)
                && has_design(header, spec, settings)
        });
        let best = layout::best_path(folder);
        let best_fits = start.is_some()
            && checkpoint::read_header(&best).is_ok_and(|header| has_design(&header, spec, settings));

        let is_ancestor = |path: &Path| ancestors.iter().any(|ancestor| ancestor.path == path);
        let is_foreign = |path: &Path| {
            if layout::is_numbered(path, EXTENSION) {
                !is_ancestor(path)
            } else if layout::is_numbered(path, MODEL_EXTENSION) {
                !python::has_twin(path) && !is_ancestor(&path.with_extension(EXTENSION))
            } else if path == best || path == layout::model_of(&best) {
                !best_fits
            } else {
                // Counting from step 0 again would hide these curves.
                resumed.is_none() && events::is_event_file(path)
            }
        };
        let contents = files::list(folder);
        let skips_python_steps = resumed.is_some_and(|path| {
            python::is_checkpoint(path)
                && python::checkpoints(folder)
                    .first()
                    .is_some_and(|newest| !path.ends_with(files::name_of(newest)))
        });
        let branches = contents.iter().any(|path| is_foreign(path))
            || skips_python_steps
            || !models::has_checkpoint(&layout::current_model(folder), folder);
        if !branches {
            return Lineage { ancestors, branch: None };
        }

        let reason = match &start {
            _ if resumed.is_none() => "training starts again from step 0",
            Some(start) if !has_design(start, spec, settings) => {
                "the sensors, actions, network, trainer, reward signals or use of self-play have changed"
            }
            _ => "the folder holds checkpoints or models that this training does not go on from",
        };
        let is_ancestors_buffer = |path: &PathBuf| {
            ancestors.iter().any(|Stored { path: own, header }| header.buffer_paths(own).contains(path))
        };
        let leaves = |path: &&PathBuf| {
            is_foreign(path) || layout::is_best(path) || layout::is_buffer(path) && !is_ancestors_buffer(path)
        };
        let leaving = contents.iter().filter(leaves).map(|path| files::name_of(path)).collect();
        Lineage { ancestors, branch: Some(Branch { reason, leaving }) }
    }
}
