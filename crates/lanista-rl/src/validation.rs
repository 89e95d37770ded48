//! Refuses settings that could not train.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::settings::{Hyperparameters, Settings, TrainerType};

/// Rows are indexed by floats, which are exact up to this many.
const MAX_BATCH: usize = 1 << 20;
const MAX_WIDTH: usize = 16_384;
const MAX_LAYERS: usize = 256;
const UNIT: RangeInclusive<f64> = 0.0..=1.0;
const NOT_NEGATIVE: RangeInclusive<f64> = 0.0..=f32::MAX as f64;

/// A setting, by its dotted path, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} {problem}")]
pub struct BadSetting {
    pub key: String,
    pub problem: String,
}

type Check = Result<(), BadSetting>;

fn require(holds: bool, key: &str, problem: impl Display) -> Check {
    if holds { Ok(()) } else { Err(BadSetting { key: key.to_owned(), problem: problem.to_string() }) }
}

fn within<T: PartialOrd + Display + Copy>(key: &str, value: T, range: RangeInclusive<T>) -> Check {
    require(
        value >= *range.start(),
        key,
        format_args!("is {value}, but must be at least {}", range.start()),
    )?;
    require(value <= *range.end(), key, format_args!("is {value}, but must be at most {}", range.end()))
}

fn positive(key: &str, value: f64) -> Check {
    require(value > 0.0 && value.is_finite(), key, format_args!("is {value}, but must be above 0"))
}

impl Settings {
    pub fn validate(&self) -> Check {
        let (batch, buffer, learning_rate) = self.sizes_and_rate();
        within("hyperparameters.batch_size", batch, 1..=MAX_BATCH)?;
        let problem = format_args!(
            "is {batch}, more than buffer_size ({buffer}), so nothing would be learnt; make buffer_size several times batch_size"
        );
        require(batch <= buffer, "hyperparameters.batch_size", problem)?;
        within("hyperparameters.learning_rate", learning_rate, NOT_NEGATIVE)?;
        within("time_horizon", self.time_horizon, 1..=usize::MAX)?;
        within("summary_freq", self.summary_freq, 1..=u64::MAX)?;
        within("checkpoint_interval", self.checkpoint_interval, 1..=u64::MAX)?;
        self.validate_trainer()?;
        self.validate_networks()?;
        self.validate_signals()?;
        if let Some(own) = &self.self_play {
            within("self_play.window", own.window, 1..=10_000)?;
            within("self_play.initial_elo", own.initial_elo, -1e6..=1e6)?;
        }
        if let Some(own) = &self.behavioral_cloning {
            require(!own.demo_path.as_os_str().is_empty(), "behavioral_cloning", "needs a demo_path")?;
            within("behavioral_cloning.strength", own.strength, NOT_NEGATIVE)?;
            within("behavioral_cloning.batch_size", own.batch_size.unwrap_or(0), 0..=MAX_BATCH)?;
        }
        Ok(())
    }

    fn validate_trainer(&self) -> Check {
        match (&self.hyperparameters, self.trainer_type) {
            (Hyperparameters::Sac(own), TrainerType::Sac) => {
                within("hyperparameters.tau", own.tau, UNIT)?;
                positive("hyperparameters.init_entcoef", own.init_entcoef)?;
                within("hyperparameters.steps_per_update", own.steps_per_update, 1e-3..=f64::MAX)?;
                let for_signals = own.reward_signal_steps_per_update.unwrap_or(1.0);
                within("hyperparameters.reward_signal_steps_per_update", for_signals, 1e-3..=f64::MAX)
            }
            (Hyperparameters::OnPolicy(own), TrainerType::Ppo | TrainerType::Poca) => {
                let shares = self.trainer_type == TrainerType::Poca && own.shared_critic == Some(true);
                require(!shares, "hyperparameters.shared_critic", "is only for ppo")?;
                within("hyperparameters.beta", own.beta, f32::MIN.into()..=f32::MAX.into())?;
                within("hyperparameters.epsilon", own.epsilon, NOT_NEGATIVE)?;
                within("hyperparameters.lambd", own.lambd, UNIT)?;
                within("hyperparameters.num_epoch", own.num_epoch, 1..=10_000)
            }
            _ => require(false, "hyperparameters", "are those of another trainer_type"),
        }
    }

    fn validate_networks(&self) -> Check {
        for (key, network) in self.networks() {
            within(&format!("{key}.hidden_units"), network.hidden_units, 1..=MAX_WIDTH)?;
            within(&format!("{key}.num_layers"), network.num_layers, 0..=MAX_LAYERS)?;
        }
        let hidden = self.network_settings.hidden_units;
        let splits = self.trainer_type != TrainerType::Poca || hidden.is_multiple_of(4);
        require(
            splits,
            "network_settings.hidden_units",
            format_args!("is {hidden}, but poca needs a multiple of 4"),
        )?;
        let Some(memory) = &self.network_settings.memory else { return Ok(()) };
        let (size, length, batch) = (memory.memory_size, memory.sequence_length, self.sizes_and_rate().0);
        within("network_settings.memory.memory_size", size, 2..=MAX_WIDTH)?;
        require(
            size.is_multiple_of(2),
            "network_settings.memory.memory_size",
            format_args!("is {size}, but must be even"),
        )?;
        let problem = format_args!("is {length}, but must be from 1 to batch_size ({batch})");
        require((1..=batch).contains(&length), "network_settings.memory.sequence_length", problem)
    }

    fn validate_signals(&self) -> Check {
        let signals = &self.reward_signals;
        let all = [
            signals.extrinsic.as_ref().map(|own| ("extrinsic", own.gamma, own.strength, 0.0)),
            signals.curiosity.as_ref().map(|own| ("curiosity", own.gamma, own.strength, own.learning_rate)),
            signals.rnd.as_ref().map(|own| ("rnd", own.gamma, own.strength, own.learning_rate)),
            signals.gail.as_ref().map(|own| ("gail", own.gamma, own.strength, own.learning_rate)),
        ];
        require(
            all.iter().any(Option::is_some),
            "reward_signals",
            "is empty; add `extrinsic: {}` for the game's own reward",
        )?;
        for (name, gamma, strength, learning_rate) in all.into_iter().flatten() {
            within(&format!("reward_signals.{name}.gamma"), gamma, UNIT)?;
            within(&format!("reward_signals.{name}.strength"), strength, f32::MIN.into()..=f32::MAX.into())?;
            within(&format!("reward_signals.{name}.learning_rate"), learning_rate, NOT_NEGATIVE)?;
        }
        let has_demo = signals.gail.as_ref().is_none_or(|gail| !gail.demo_path.as_os_str().is_empty());
        require(has_demo, "reward_signals.gail", "needs a demo_path")
    }
}
