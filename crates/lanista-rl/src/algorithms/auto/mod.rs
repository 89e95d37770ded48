//! A soft actor-critic that needs no hyperparameters, and spends the machine's free cores on each step of play.
//!
//! `docs/auto.md` explains its parts. The critic (`critic`) classifies discounted returns (`discount`) that are
//! brought to one scale (`scale`). It and the actor have a gradient step each (`losses`), which they take side by side on
//! draws from the replay buffer (`update`), as often as there is time for (`pace`) or as the settings say (`schedule`).

mod branches;
mod critic;
mod discount;
mod entropy;
mod first_reward;
mod losses;
mod pace;
mod scale;
mod schedule;
mod update;

use std::sync::Arc;

use self::losses::AutoNetworks;
use self::schedule::FixedRatio;
use super::{Algorithm, Counters, Networks, Pacing, UpdateSchedule};
use crate::buffers::Sequences;
use crate::env::{BehaviorSpec, SensorKind};
use crate::error::Error;
use crate::networks::settings::{Conditioning, MAX_WIDTH, Network};
use crate::networks::{Architecture, ModelBuilder, PolicyNetwork};
use crate::rewards::settings::RewardSignals;
use crate::rollout::RolloutNeeds;
use crate::validation::{BadSetting, not_yet, require, within};

/// The smallest minibatch, and that of every step at a fixed ratio.
const BATCH: usize = 128;
const LEARNING_RATE: f64 = 1e-3;
/// The widths of the critics. A wide one learns more from each gradient step, which takes it three times as long.
const NARROW: usize = 128;
const WIDE: usize = 256;
/// The steps that are played before the first update.
const WARM_UP: usize = 1000;
/// The side of the largest square image. A larger one leaves time for too few gradient steps.
const LARGEST_GRID: usize = 40;

crate::settings!(
    /// The hyperparameters of `auto`. None needs setting.
    Auto {
        /// The most cores that it learns on. Without this, all that are free.
        max_cores: Option<usize> = None,
        /// Steps played for each gradient step. The game then waits for them, and a seed repeats a run.
        steps_per_update: Option<f64> = None,
        /// Fits `gamma` to the length of episodes. It is off in a file that sets `gamma`.
        fit_gamma: bool = true,
        /// The width of the critics. Without this, it is fitted to the agents and the cores when a run begins.
        critic_units: Option<usize> = None,
        /// The most steps that the replay buffer holds. It holds fewer if memory is short.
        buffer_size: usize = 1_000_000,
    }
);

impl Auto {
    /// Chooses the critics' width, unless it is set. At a game's usual pace, a core for each agent pays for wide ones.
    pub fn fit_width(&mut self, agents: usize, cores: usize) {
        let cores = cores.min(self.max_cores.unwrap_or(usize::MAX));
        // A run that a seed repeats must not depend on the machine.
        let has_time = self.steps_per_update.is_none() && (1..=cores).contains(&agents);
        self.critic_units.get_or_insert(if has_time { WIDE } else { NARROW });
    }

    /// The width of the critics.
    pub fn critic_units(&self) -> usize {
        self.critic_units.unwrap_or(NARROW)
    }
}

impl Algorithm for Auto {
    fn name(&self) -> &'static str {
        "auto"
    }

    fn batch_size(&self) -> usize {
        BATCH
    }

    fn buffer_size(&self) -> usize {
        self.buffer_size
    }

    fn learning_rate(&self) -> f64 {
        LEARNING_RATE
    }

    fn rollout_needs(&self) -> RolloutNeeds {
        RolloutNeeds {
            squashed_actions: true,
            last_mask: true,
            held_choices: true,
            ..RolloutNeeds::default()
        }
    }

    fn networks(&self, builder: &mut ModelBuilder<'_>, policy: &PolicyNetwork) -> Arc<dyn Networks> {
        Arc::new(AutoNetworks::new(builder, policy, self))
    }

    fn schedule(&self, counters: &Counters, buffer: &Sequences) -> Box<dyn UpdateSchedule> {
        Box::new(FixedRatio::new(self, counters, buffer))
    }

    fn validate(&self, network: &Network) -> Result<(), BadSetting> {
        require(network.memory.is_none(), "network_settings.memory", not_yet(self.name()))?;
        let has_default_encoder = network.vis_encode_type == Network::default().vis_encode_type;
        require(
            has_default_encoder,
            "network_settings.vis_encode_type",
            "is chosen by auto itself; remove it",
        )?;
        within("hyperparameters.max_cores", self.max_cores.unwrap_or(1), 1..=usize::MAX)?;
        within("hyperparameters.steps_per_update", self.steps_per_update.unwrap_or(1.0), 1e-2..=1e6)?;
        within("hyperparameters.critic_units", self.critic_units(), 2..=MAX_WIDTH)?;
        within("hyperparameters.buffer_size", self.buffer_size, WARM_UP..=usize::MAX)
    }

    fn warm_up_steps(&self) -> u64 {
        WARM_UP as u64
    }

    fn longest_update_interval(&self) -> usize {
        WARM_UP
    }

    fn saves_replay_buffer(&self) -> Option<bool> {
        Some(true)
    }

    fn fits_buffer_to_memory(&self) -> bool {
        true
    }

    fn check_signals(&self, signals: &RewardSignals) -> Result<(), BadSetting> {
        if let Some(learnt) = signals.names().into_iter().find(|&name| name != "extrinsic") {
            return Err(BadSetting::new(&format!("reward_signals.{learnt}"), not_yet(self.name())));
        }
        require(
            !(self.fit_gamma && signals.has_own_gamma()),
            "hyperparameters.fit_gamma",
            "would override reward_signals.extrinsic.gamma; set it to false, or remove gamma",
        )?;
        let is_unscaled = signals.extrinsic.as_ref().is_some_and(|own| own.strength == 1.0);
        require(
            is_unscaled,
            "reward_signals.extrinsic.strength",
            "means nothing to auto, which scales rewards itself; remove it",
        )
    }

    fn learns_from_others(&self) -> bool {
        false
    }

    fn check_game(&self, spec: &BehaviorSpec, has_groups: bool) -> Result<(), Error> {
        if has_groups {
            let problem = "its agents are in groups, which auto cannot train yet; set trainer_type: poca";
            return Err(Error::Unsuitable(problem.into()));
        }
        for (index, sensor) in spec.sensors.iter().enumerate() {
            if matches!(sensor.kind, SensorKind::Image { height, width, .. } if height * width > LARGEST_GRID.pow(2))
            {
                return Err(Error::Unsuitable(format!(
                    "{} is {}, and auto cannot learn from cameras or grids of over {LARGEST_GRID}x{LARGEST_GRID} yet; \
                     set trainer_type: ppo",
                    sensor.describe(index),
                    sensor.kind
                )));
            }
        }
        Ok(())
    }

    fn architecture(&self) -> Architecture {
        Architecture::Normalized
    }

    fn shape_network(&self, network: &mut Network) {
        network.normalize = true;
        network.goal_conditioning_type = Conditioning::None;
    }

    fn pacing(&self) -> Pacing {
        Pacing { beside_game: self.steps_per_update.is_none(), max_cores: self.max_cores }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critics_are_wide_where_each_agent_has_a_core_and_nothing_says_otherwise() {
        let fitted = |mut settings: Auto, agents, cores| {
            settings.fit_width(agents, cores);
            settings.critic_units()
        };
        assert_eq!(fitted(Auto::default(), 8, 8), WIDE);
        assert_eq!(fitted(Auto::default(), 9, 8), NARROW);
        assert_eq!(fitted(Auto::default(), 0, 8), NARROW);
        assert_eq!(fitted(Auto { max_cores: Some(2), ..Auto::default() }, 8, 8), NARROW);
        assert_eq!(fitted(Auto { steps_per_update: Some(1.0), ..Auto::default() }, 1, 8), NARROW);
        assert_eq!(fitted(Auto { critic_units: Some(64), ..Auto::default() }, 1, 8), 64);
    }
}
