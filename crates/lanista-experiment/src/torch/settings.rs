//! Works out a `.pt` file's trainer, actions and settings from the names and shapes of its weights.

use lanista_rl::env::Actions;
use lanista_rl::settings::{
    AlgorithmSettings, Conditioning, Memory, Network, Settings, TrainerType, VisualEncoder,
};

use super::archive::{Archive, Stored};
use super::error::{Error, Result};
use super::names::{POLICY, locate};
use super::sensors::MAX_SENSORS;

/// Which of `mlagents-learn`'s trainers wrote a file. Each lays out its modules in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PythonTrainer {
    /// One critic, and one optimiser for it and the policy.
    Ppo,
    /// Q-networks and a target network, with an optimiser apart from the policy's.
    Sac,
    /// A critic of the whole group.
    Poca,
}

impl Archive {
    /// The trainer that wrote it.
    pub fn trainer(&self) -> PythonTrainer {
        if self.modules.contains_key("Optimizer:q_network") {
            PythonTrainer::Sac
        } else if self.modules.contains_key("Optimizer:adam") {
            PythonTrainer::Poca
        } else {
            PythonTrainer::Ppo
        }
    }

    /// The actions of its policy.
    pub fn actions(&self) -> Actions {
        let branches = (0..).map_while(|branch| self.len_of(&format!("branch/{branch}/bias"), 0)).collect();
        Actions { continuous: self.len_of("mean/bias", 0).unwrap_or(0), branches }
    }

    /// The `network_settings` of its policy.
    pub fn network(&self) -> Result<Network> {
        let Some(hidden_units) = self.len_of("mlp/0/weight", 0).or(self.len_of("hyper/bias", 0)) else {
            return Err(Error::OldLayout);
        };
        let plain_layers =
            (0..).take_while(|layer| self.shape_of(&format!("mlp/{layer}/weight")).is_some()).count();
        let has_goal = self.goal_width().is_some();
        // `memory_size` counts the LSTM's output and its cell.
        let memory_size = self.len_of("lstm/recurrent_weight", 1).map(|half| half.saturating_mul(2));
        Ok(Network {
            normalize: self.policy_has(".normalizer."),
            hidden_units,
            num_layers: plain_layers + usize::from(has_goal),
            vis_encode_type: self.visual_encoder(),
            memory: memory_size.map(|memory_size| Memory { memory_size, ..Memory::default() }),
            goal_conditioning_type: if has_goal { Conditioning::Hyper } else { Conditioning::None },
            deterministic: false,
        })
    }

    /// The settings that its weights belong to. What they do not show is taken from `current`.
    pub fn settings(&self, current: &Settings) -> Result<Settings> {
        let mut settings = self.with_own_trainer(current);
        let mut network = self.network()?;
        // With no vector sensor there is no normaliser to tell by.
        network.normalize |=
            current.network_settings.normalize && self.unexplained_width(&network) == Some(0);
        if let Some(memory) = &mut network.memory {
            let batch_size = settings.algorithm.batch_size();
            memory.sequence_length = current.network_settings.sequence_length().min(batch_size);
        }
        settings.network_settings = network;
        settings.behavioral_cloning = None;

        let signals = &mut settings.reward_signals;
        if !self.has_value_head("curiosity") {
            signals.curiosity = None;
        }
        if !self.has_value_head("rnd") {
            signals.rnd = None;
        }
        if !self.has_value_head("gail") {
            signals.gail = None;
        }
        let has_extrinsic = self.has_value_head("extrinsic") || signals.names().is_empty();
        signals.extrinsic = if has_extrinsic { Some(Default::default()) } else { None };
        Ok(settings)
    }

    /// `current` if it is for this file's trainer, and otherwise that trainer's defaults.
    fn with_own_trainer(&self, current: &Settings) -> Settings {
        let trainer_type = match self.trainer() {
            PythonTrainer::Ppo => TrainerType::Ppo,
            PythonTrainer::Sac => TrainerType::Sac,
            PythonTrainer::Poca => TrainerType::Poca,
        };
        let mut settings = if current.algorithm.trainer_type() == Some(trainer_type) {
            current.clone()
        } else {
            Settings::of(trainer_type)
        };
        if let AlgorithmSettings::Ppo(own) = &mut settings.algorithm {
            own.shared_critic = Some(self.shares_critic());
        }
        settings
    }

    pub(super) fn shares_critic(&self) -> bool {
        self.modules[POLICY].keys().any(|key| key.starts_with("value_heads."))
    }

    /// The width of the goal, if the actor generates a layer from one.
    pub(super) fn goal_width(&self) -> Option<usize> {
        self.len_of("hyper/mlp/0/weight", 1)
    }

    /// A parameter, by Lanista's name.
    pub(super) fn stored(&self, name: &str) -> Option<&Stored> {
        let (module, key) = locate(self, name)?;
        self.get(module, &key)
    }

    /// The shape of one of the actor's parameters, with outputs first.
    pub(super) fn shape_of(&self, name: &str) -> Option<&[usize]> {
        Some(&self.stored(&format!("actor/{name}"))?.shape)
    }

    pub(super) fn len_of(&self, name: &str, axis: usize) -> Option<usize> {
        self.shape_of(name)?.get(axis).copied()
    }

    fn visual_encoder(&self) -> VisualEncoder {
        if self.policy_has(".sequential.") {
            return VisualEncoder::Resnet;
        }
        let first_filters =
            (0..MAX_SENSORS).find_map(|sensor| self.len_of(&format!("sensor/{sensor}/conv/0/bias"), 0));
        match first_filters {
            Some(32) => VisualEncoder::NatureCnn,
            Some(35) => VisualEncoder::Match3,
            None if self.policy_has(".dense.") => VisualEncoder::FullyConnected,
            _ => VisualEncoder::Simple,
        }
    }

    fn policy_has(&self, part_of_key: &str) -> bool {
        self.modules[POLICY].keys().any(|key| key.contains(part_of_key))
    }

    fn has_value_head(&self, signal: &str) -> bool {
        let head = format!("value_heads.{signal}.");
        self.modules.values().flat_map(|module| module.keys()).any(|key| key.contains(&head))
    }
}
