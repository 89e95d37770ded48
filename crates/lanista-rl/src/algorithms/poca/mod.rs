//! Multi-agent posthumous credit assignment (Cohen et al., 2022).
//!
//! The actor's loss, the epochs and the schedule are PPO's. The critic attends over whoever is in the agent's group
//! at each step, and an advantage is measured from a baseline that knows everything but the agent's own action.

mod critic;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::critic::PocaNetworks;
use super::ppo::Ppo;
use super::{Algorithm, Counters, Networks, UpdateSchedule};
use crate::buffers::Sequences;
use crate::networks::settings::Network;
use crate::networks::{ModelBuilder, PolicyNetwork};
use crate::rewards::settings::RewardSignals;
use crate::rollout::RolloutNeeds;
use crate::validation::{BadSetting, require};

/// The hyperparameters of `poca`: PPO's, without `shared_critic`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Poca(pub Ppo);

impl Poca {
    pub(super) fn complete(&mut self) {
        self.0.complete_schedules();
    }
}

impl Algorithm for Poca {
    fn name(&self) -> &'static str {
        "poca"
    }

    fn batch_size(&self) -> usize {
        self.0.batch_size
    }

    fn buffer_size(&self) -> usize {
        self.0.buffer_size
    }

    fn learning_rate(&self) -> f64 {
        self.0.learning_rate
    }

    fn rollout_needs(&self) -> RolloutNeeds {
        RolloutNeeds { mates: true, ..self.0.rollout_needs() }
    }

    fn networks(&self, builder: &mut ModelBuilder<'_>, _: &PolicyNetwork) -> Arc<dyn Networks> {
        Arc::new(PocaNetworks::new(builder, &self.0))
    }

    fn schedule(&self, counters: &Counters, buffer: &Sequences) -> Box<dyn UpdateSchedule> {
        self.0.schedule(counters, buffer)
    }

    fn validate(&self, network: &Network) -> Result<(), BadSetting> {
        require(self.0.shared_critic != Some(true), "hyperparameters.shared_critic", "is only for ppo")?;
        self.0.validate(network)?;
        // The attention has four heads.
        let hidden = network.hidden_units;
        let problem = format_args!("is {hidden}, but poca needs a multiple of 4");
        require(hidden.is_multiple_of(4), "network_settings.hidden_units", problem)
    }

    fn warnings(&self, signals: &RewardSignals) -> Vec<BadSetting> {
        let learnt = signals.names().into_iter().filter(|&name| name != "extrinsic");
        let problem =
            "rewards each agent alone, while poca's critic values the whole group, so it may not help";
        learnt.map(|name| BadSetting::new(&format!("reward_signals.{name}"), problem)).collect()
    }
}
