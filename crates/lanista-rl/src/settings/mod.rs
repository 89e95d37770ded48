//! A behaviour's settings, with the names and defaults of ML-Agents' configuration files.

mod self_play;

use std::path::PathBuf;

pub use self::self_play::SelfPlay;
pub use crate::algorithms::auto::Auto;
pub use crate::algorithms::cloning::Cloning;
pub use crate::algorithms::poca::Poca;
pub use crate::algorithms::ppo::Ppo;
pub use crate::algorithms::sac::Sac;
pub use crate::algorithms::{AlgorithmSettings, Schedule, TrainerType};
pub use crate::networks::settings::{Conditioning, Memory, Network, VisualEncoder};
pub use crate::rewards::settings::{Curiosity, Extrinsic, Gail, RewardSignals, Rnd};
pub use crate::validation::BadSetting;
use crate::validation::{MAX_BATCH, NOT_NEGATIVE, not_yet, require, within};

crate::settings!(
    /// How one behaviour is trained.
    Settings {
        /// The `trainer_type` and its `hyperparameters`.
        #[serde(flatten)]
        algorithm: AlgorithmSettings = TrainerType::Ppo.defaults(),
        /// Steps between numbered checkpoints.
        checkpoint_interval: u64 = 500_000,
        /// The shape of the actor and the critics.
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
        /// Lets one team at a time learn against past policies.
        self_play: Option<SelfPlay> = None,
        /// Also trains the policy to copy recorded play.
        behavioral_cloning: Option<Cloning> = None,
    }
);

impl Settings {
    /// The defaults of a trainer type.
    pub fn of(trainer_type: TrainerType) -> Settings {
        let settings = Settings { algorithm: trainer_type.defaults(), ..Settings::default() };
        match trainer_type {
            // It needs far fewer steps, and `best` is chosen at summaries.
            TrainerType::Auto => Settings { summary_freq: 10_000, ..settings },
            _ => settings,
        }
    }

    /// Writes out the settings that follow others unless given.
    pub fn complete(&mut self) {
        self.algorithm.complete();
        self.algorithm.shape_network(&mut self.network_settings);
        if let Some(self_play) = &mut self.self_play {
            self_play.team_change = Some(self_play.team_change());
        }
    }

    /// The steps between numbered checkpoints.
    pub fn checkpoint_every(&self) -> u64 {
        match u64::try_from(self.keep_checkpoints) {
            Ok(keep @ 1..) if self.even_checkpoints => (self.max_steps / keep).max(1),
            _ => self.checkpoint_interval,
        }
    }

    /// The settings of every network, each with the path of its key.
    pub fn networks(&self) -> impl Iterator<Item = (String, &Network)> {
        [("network_settings".to_owned(), &self.network_settings)]
            .into_iter()
            .chain(self.reward_signals.networks())
    }

    /// Refuses settings that could not train.
    pub fn validate(&self) -> Result<(), BadSetting> {
        let batch = self.algorithm.batch_size();
        let buffer = self.algorithm.buffer_size();
        within("hyperparameters.batch_size", batch, 1..=MAX_BATCH)?;
        let problem = format_args!(
            "is {batch}, more than buffer_size ({buffer}), so nothing would be learnt; make buffer_size several times batch_size"
        );
        require(batch <= buffer, "hyperparameters.batch_size", problem)?;
        within("hyperparameters.learning_rate", self.algorithm.learning_rate(), NOT_NEGATIVE)?;
        within("time_horizon", self.time_horizon, 1..=usize::MAX)?;
        within("summary_freq", self.summary_freq, 1..=u64::MAX)?;
        within("checkpoint_interval", self.checkpoint_interval, 1..=u64::MAX)?;
        for (key, network) in self.networks() {
            network.validate(&key)?;
        }
        self.algorithm.validate(&self.network_settings)?;
        if let Some(memory) = &self.network_settings.memory {
            memory.validate(batch)?;
        }
        self.reward_signals.validate()?;
        self.algorithm.check_signals(&self.reward_signals)?;
        if !self.algorithm.learns_from_others() {
            let problem = not_yet(self.algorithm.name());
            require(self.self_play.is_none(), "self_play", &problem)?;
            require(self.behavioral_cloning.is_none(), "behavioral_cloning", &problem)?;
        }
        self.self_play.as_ref().map_or(Ok(()), SelfPlay::validate)?;
        self.behavioral_cloning.as_ref().map_or(Ok(()), Cloning::validate)
    }

    /// The settings that can train, but probably not as they were meant to.
    pub fn warnings(&self) -> Vec<BadSetting> {
        let mut warnings = self.algorithm.warnings(&self.reward_signals);
        let warm_up = self.algorithm.warm_up_steps();
        if self.max_steps <= warm_up {
            let problem = format!(
                "is {}, but {} first learns after {warm_up} steps, so the model would stay untrained; raise max_steps",
                self.max_steps,
                self.algorithm.name()
            );
            warnings.push(BadSetting::new("max_steps", problem));
        }
        if let Some(self_play) = &self.self_play {
            warnings.extend(self_play.warnings(self.max_steps));
        }
        warnings
    }
}
