//! A behaviour's settings, with the names and defaults of ML-Agents' configuration files.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Declares a struct of settings, each with its default.
#[macro_export]
macro_rules! settings {
    ($(#[$outer:meta])* $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $(#[$outer])*
        pub struct $name { $($(#[$inner])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                $name { $($field: $default,)* }
            }
        }
    };
}

macro_rules! choices {
    ($($(#[$outer:meta])* $name:ident { $($variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        $(#[$outer])*
        pub enum $name { $($variant),* }
    )*};
}

choices! {
    TrainerType { Ppo, Sac, Poca }
    /// How a value changes on the way to `max_steps`.
    Schedule { Constant, Linear }
    VisualEncoder { Simple, NatureCnn, Resnet, Match3, FullyConnected }
    Conditioning { Hyper, None }
}

settings!(Settings {
    trainer_type: TrainerType = TrainerType::Ppo,
    hyperparameters: Hyperparameters = Hyperparameters::OnPolicy(OnPolicy::default()),
    /// Steps between numbered checkpoints.
    checkpoint_interval: u64 = 500_000,
    network_settings: Network = Network::default(),
    /// Replaces the default, which is `extrinsic` alone.
    reward_signals: RewardSignals = RewardSignals { extrinsic: Some(Extrinsic::default()), ..RewardSignals::default() },
    /// A checkpoint to take the first weights from.
    init_path: Option<PathBuf> = None,
    /// How many numbered checkpoints to keep. Zero or less keeps all.
    keep_checkpoints: i64 = 5,
    /// Spreads `keep_checkpoints` evenly over `max_steps`, in place of `checkpoint_interval`.
    even_checkpoints: bool = false,
    /// Decisions to train for, over all agents.
    max_steps: u64 = 500_000,
    /// Steps an agent collects before they are learnt from, unless its episode ends first.
    time_horizon: usize = 64,
    /// Steps between lines of statistics.
    summary_freq: u64 = 50_000,
    /// Keeps the game running during updates.
    threaded: bool = false,
    self_play: Option<SelfPlay> = None,
    behavioral_cloning: Option<Cloning> = None,
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Hyperparameters {
    OnPolicy(OnPolicy),
    Sac(Sac),
}

settings!(
    /// For `ppo` and `poca`.
    OnPolicy {
        /// Steps in each gradient step.
        batch_size: usize = 1024,
        /// Steps to collect before each update.
        buffer_size: usize = 10_240,
        learning_rate: f64 = 3e-4,
        /// The weight of the entropy bonus, which keeps the policy exploring.
        beta: f64 = 5e-3,
        /// How far one update may move the probability of an action.
        epsilon: f64 = 0.2,
        /// How much advantages rely on actual rewards rather than estimates.
        lambd: f64 = 0.95,
        /// Passes over the buffer in each update.
        num_epoch: usize = 3,
        /// Gives the actor and critic one body. Only for `ppo`.
        #[serde(skip_serializing_if = "Option::is_none")]
        shared_critic: Option<bool> = None,
        learning_rate_schedule: Schedule = Schedule::Linear,
        /// Follows `learning_rate_schedule` unless given.
        beta_schedule: Option<Schedule> = None,
        /// Follows `learning_rate_schedule` unless given.
        epsilon_schedule: Option<Schedule> = None,
    }
);

settings!(
    /// For `sac`.
    Sac {
        learning_rate: f64 = 3e-4,
        learning_rate_schedule: Schedule = Schedule::Constant,
        /// Steps in each gradient step.
        batch_size: usize = 128,
        /// Steps that the replay buffer holds.
        buffer_size: usize = 50_000,
        /// Steps to collect before learning starts.
        buffer_init_steps: u64 = 0,
        /// How fast the target network follows.
        tau: f64 = 0.005,
        /// Steps collected for each gradient step.
        steps_per_update: f64 = 1.0,
        /// Saves the replay buffer with the newest checkpoint.
        save_replay_buffer: bool = false,
        /// The first weight of the entropy bonus.
        init_entcoef: f64 = 1.0,
        /// Follows `steps_per_update` unless given.
        reward_signal_steps_per_update: Option<f64> = None,
    }
);

settings!(Network {
    /// Standardises vector observations by their running mean and variance.
    normalize: bool = false,
    hidden_units: usize = 128,
    num_layers: usize = 2,
    vis_encode_type: VisualEncoder = VisualEncoder::Simple,
    /// Adds an LSTM.
    memory: Option<Memory> = None,
    /// With `hyper`, goal sensors generate the weights of the last layer.
    goal_conditioning_type: Conditioning = Conditioning::Hyper,
    /// Takes the likeliest action instead of sampling.
    deterministic: bool = false,
});

settings!(Memory {
    /// Steps that gradients flow back through.
    sequence_length: usize = 64,
    /// An even number.
    memory_size: usize = 128,
});

settings!(RewardSignals {
    #[serde(skip_serializing_if = "Option::is_none")]
    extrinsic: Option<Extrinsic> = None,
    #[serde(skip_serializing_if = "Option::is_none")]
    curiosity: Option<Curiosity> = None,
    #[serde(skip_serializing_if = "Option::is_none")]
    rnd: Option<Rnd> = None,
    #[serde(skip_serializing_if = "Option::is_none")]
    gail: Option<Gail> = None,
});

macro_rules! signal {
    ($(#[$outer:meta])* $name:ident { $($own:tt)* }) => {
        settings!($(#[$outer])* $name {
            /// How much a reward one step later is worth.
            gamma: f64 = 0.99,
            /// What the reward is multiplied by.
            strength: f64 = 1.0,
            network_settings: Network = Network::default(),
            $($own)*
        });
    };
}

signal!(
    /// The game's own reward.
    Extrinsic {}
);
signal!(
    /// A reward for outcomes that the agent could not predict.
    Curiosity { learning_rate: f64 = 3e-4, }
);
signal!(
    /// A reward for observations that the agent has rarely seen.
    Rnd { learning_rate: f64 = 1e-4, }
);
signal!(
    /// A reward for resembling recorded play.
    Gail {
        learning_rate: f64 = 3e-4,
        /// Compares actions as well as observations.
        use_actions: bool = false,
        /// Adds a variational bottleneck, which steadies learning.
        use_vail: bool = false,
        /// A `.demo` file, or a folder of them.
        demo_path: PathBuf = PathBuf::new(),
    }
);

settings!(SelfPlay {
    /// Steps between snapshots of the policy.
    save_steps: u64 = 20_000,
    /// Steps before another team learns. Five times `save_steps` unless given.
    team_change: Option<u64> = None,
    /// Opponents' steps between changes of opponent.
    swap_steps: u64 = 2000,
    /// How many snapshots to draw opponents from.
    window: usize = 10,
    play_against_latest_model_ratio: f64 = 0.5,
    initial_elo: f64 = 1200.0,
});

settings!(
    /// Trains the policy to copy recorded actions.
    Cloning {
        /// A `.demo` file, or a folder of them.
        demo_path: PathBuf = PathBuf::new(),
        /// Steps over which cloning fades out. With zero it never does.
        steps: u64 = 0,
        /// Its learning rate, as a multiple of the trainer's.
        strength: f64 = 1.0,
        /// The most recorded steps to use in each pass. Zero uses all.
        samples_per_update: usize = 0,
        num_epoch: Option<usize> = None,
        batch_size: Option<usize> = None,
    }
);

impl Schedule {
    /// The value at `step`, on the way from `start` to `end`.
    pub fn at(self, start: f64, end: f64, step: u64, max_steps: u64) -> f32 {
        let left = 1.0 - step.min(max_steps) as f64 / max_steps.max(1) as f64;
        (if self == Schedule::Linear { end + (start - end) * left } else { start }) as f32
    }
}

impl SelfPlay {
    pub fn team_change(&self) -> u64 {
        self.team_change.unwrap_or(self.save_steps.saturating_mul(5))
    }
}

impl Settings {
    /// The defaults of a trainer type.
    pub fn of(trainer_type: TrainerType) -> Settings {
        match trainer_type {
            TrainerType::Sac => Settings {
                trainer_type,
                hyperparameters: Hyperparameters::Sac(Sac::default()),
                ..Settings::default()
            },
            _ => Settings { trainer_type, ..Settings::default() },
        }
    }

    /// Writes out the settings that follow others unless given.
    pub fn complete(&mut self) {
        match &mut self.hyperparameters {
            Hyperparameters::OnPolicy(own) => {
                own.beta_schedule.get_or_insert(own.learning_rate_schedule);
                own.epsilon_schedule.get_or_insert(own.learning_rate_schedule);
                own.shared_critic =
                    own.shared_critic.or((self.trainer_type == TrainerType::Ppo).then_some(false));
            }
            Hyperparameters::Sac(own) => {
                _ = own.reward_signal_steps_per_update.get_or_insert(own.steps_per_update)
            }
        }
        self.self_play.iter_mut().for_each(|own| own.team_change = Some(own.team_change()));
    }

    /// The batch size, buffer size and first learning rate, which every trainer has.
    pub fn sizes_and_rate(&self) -> (usize, usize, f64) {
        match &self.hyperparameters {
            Hyperparameters::OnPolicy(own) => (own.batch_size, own.buffer_size, own.learning_rate),
            Hyperparameters::Sac(own) => (own.batch_size, own.buffer_size, own.learning_rate),
        }
    }

    /// One without memory.
    pub fn sequence_length(&self) -> usize {
        self.network_settings.memory.as_ref().map_or(1, |memory| memory.sequence_length)
    }

    /// Zero without memory.
    pub fn memory_size(&self) -> usize {
        self.network_settings.memory.as_ref().map_or(0, |memory| memory.memory_size)
    }

    pub fn checkpoint_every(&self) -> u64 {
        match u64::try_from(self.keep_checkpoints) {
            Ok(keep @ 1..) if self.even_checkpoints => (self.max_steps / keep).max(1),
            _ => self.checkpoint_interval,
        }
    }

    /// The settings of every network, each with the path of its key.
    pub(crate) fn networks(&self) -> impl Iterator<Item = (&'static str, &Network)> {
        let RewardSignals { curiosity, rnd, gail, .. } = &self.reward_signals;
        let all = [
            Some(("network_settings", &self.network_settings)),
            curiosity
                .as_ref()
                .map(|own| ("reward_signals.curiosity.network_settings", &own.network_settings)),
            rnd.as_ref().map(|own| ("reward_signals.rnd.network_settings", &own.network_settings)),
            gail.as_ref().map(|own| ("reward_signals.gail.network_settings", &own.network_settings)),
        ];
        all.into_iter().flatten()
    }
}
