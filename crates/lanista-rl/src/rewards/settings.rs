//! The `reward_signals` of a configuration file.

use std::path::PathBuf;

use crate::networks::settings::Network;
use crate::validation::{BadSetting, FINITE, NOT_NEGATIVE, UNIT, require, within};

crate::settings!(
    /// The rewards that a behaviour learns from.
    RewardSignals {
        /// The game's own reward.
        #[serde(skip_serializing_if = "Option::is_none")]
        extrinsic: Option<Extrinsic> = None,
        /// A reward for outcomes that the agent could not predict.
        #[serde(skip_serializing_if = "Option::is_none")]
        curiosity: Option<Curiosity> = None,
        /// A reward for observations that the agent has rarely seen.
        #[serde(skip_serializing_if = "Option::is_none")]
        rnd: Option<Rnd> = None,
        /// A reward for resembling recorded play.
        #[serde(skip_serializing_if = "Option::is_none")]
        gail: Option<Gail> = None,
    }
);

macro_rules! signal {
    ($(#[$outer:meta])* $name:ident { $($own:tt)* }) => {
        crate::settings!($(#[$outer])* $name {
            /// How much a reward one step later is worth.
            gamma: f64 = 0.99,
            /// What the reward is multiplied by.
            strength: f64 = 1.0,
            /// The signal's own networks, if it has any.
            network_settings: Network = Network::default(),
            $($own)*
        });
    };
}

signal!(
    /// The settings of the game's own reward.
    Extrinsic {}
);
signal!(
    /// The settings of curiosity.
    Curiosity {
        /// The step size of its optimiser.
        learning_rate: f64 = 3e-4,
    }
);
signal!(
    /// The settings of random network distillation.
    Rnd {
        /// The step size of its optimiser.
        learning_rate: f64 = 1e-4,
    }
);
signal!(
    /// The settings of generative adversarial imitation.
    Gail {
        /// The step size of its optimiser.
        learning_rate: f64 = 3e-4,
        /// Compares actions as well as observations.
        use_actions: bool = false,
        /// Adds a variational bottleneck, which steadies learning.
        use_vail: bool = false,
        /// A `.demo` file, or a folder of them.
        demo_path: PathBuf = PathBuf::new(),
    }
);

/// What all signals have.
pub(super) struct Common<'s> {
    pub name: &'static str,
    pub gamma: f64,
    pub strength: f64,
    /// The network and learning rate of a signal that is learnt.
    pub learnt: Option<(&'s Network, f64)>,
}

impl RewardSignals {
    /// Whether the game's own rewards have another discount than the default.
    pub fn has_own_gamma(&self) -> bool {
        self.extrinsic.as_ref().is_some_and(|own| own.gamma != Extrinsic::default().gamma)
    }

    /// The signals in use, in the order of the critics' columns.
    pub fn names(&self) -> Vec<&'static str> {
        self.in_use().map(|signal| signal.name).collect()
    }

    /// The networks of the learnt signals, each with the path of its settings.
    pub fn networks(&self) -> impl Iterator<Item = (String, &Network)> {
        self.in_use().filter_map(|signal| {
            let (network, _) = signal.learnt?;
            Some((format!("reward_signals.{}.network_settings", signal.name), network))
        })
    }

    pub(super) fn in_use(&self) -> impl Iterator<Item = Common<'_>> {
        let common = |name, gamma, strength, learnt| Common { name, gamma, strength, learnt };
        let extrinsic = self.extrinsic.as_ref().map(|own| common("extrinsic", own.gamma, own.strength, None));
        macro_rules! learnt {
            ($name:ident) => {
                self.$name.as_ref().map(|own| {
                    common(
                        stringify!($name),
                        own.gamma,
                        own.strength,
                        Some((&own.network_settings, own.learning_rate)),
                    )
                })
            };
        }
        [extrinsic, learnt!(curiosity), learnt!(rnd), learnt!(gail)].into_iter().flatten()
    }

    pub(crate) fn validate(&self) -> Result<(), BadSetting> {
        let advice = "is empty; add `extrinsic: {}` for the game's own reward";
        require(self.in_use().next().is_some(), "reward_signals", advice)?;
        for Common { name, gamma, strength, learnt } in self.in_use() {
            within(&format!("reward_signals.{name}.gamma"), gamma, UNIT)?;
            within(&format!("reward_signals.{name}.strength"), strength, FINITE)?;
            if let Some((_, learning_rate)) = learnt {
                within(&format!("reward_signals.{name}.learning_rate"), learning_rate, NOT_NEGATIVE)?;
            }
        }
        let has_demo = self.gail.as_ref().is_none_or(|gail| !gail.demo_path.as_os_str().is_empty());
        require(has_demo, "reward_signals.gail", "needs a demo_path")
    }
}
