//! How each behaviour of an experiment starts.

use std::cell::RefCell;

use lanista_rl::Cause;
use lanista_rl::buffers::Recordings;
use lanista_rl::env::BehaviorSpec;
use lanista_rl::run::{BehaviorBuilder, BehaviorSetup, Sighting};
use lanista_rl::settings::{AlgorithmSettings, Settings};
use lanista_rl::state::State;
use lanista_unity::Package;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Experiment;
use crate::results::History;
use crate::{config, recordings};

pub struct Builder<'b> {
    pub experiment: &'b Experiment,
    /// `None` on every rank but the first, from which the others get their state.
    pub history: Option<&'b RefCell<History>>,
    pub seed: i32,
    /// That of the game as it is now.
    pub package: Package,
}

impl Builder<'_> {
    fn settings(&self, behavior: &str, spec: &BehaviorSpec, sighting: Sighting) -> Result<Settings, Cause> {
        let config = &self.experiment.config;
        let mut settings = if config.is_unwritten(behavior) {
            let earlier =
                self.of_earlier(behavior, &Settings::default(), |earlier| earlier.trainer_type())?;
            config.unwritten_settings(behavior, spec, sighting, earlier)
        } else {
            config.settings_for(behavior)?
        };
        if let AlgorithmSettings::Auto(mut auto) = settings.algorithm.clone() {
            // Critics that have learnt keep their width on any machine.
            let earlier = self.of_earlier(behavior, &settings, |earlier| match earlier {
                AlgorithmSettings::Auto(earlier) => Some(earlier.critic_units()),
                _ => None,
            })?;
            auto.critic_units = auto.critic_units.or(earlier);
            // Ranks must all choose alike, whatever their machines are.
            let cores = if self.experiment.ranks.is_some() { 0 } else { self.experiment.threads };
            auto.fit_width(sighting.agents * usize::from(config.env_settings.num_envs), cores);
            settings.algorithm = AlgorithmSettings::Auto(auto);
        }
        Ok(settings)
    }

    /// Something about the algorithm of the checkpoint that a behaviour starts from, which only the first rank can read.
    fn of_earlier<T: Serialize + DeserializeOwned>(
        &self,
        behavior: &str,
        settings: &Settings,
        part: impl FnOnce(AlgorithmSettings) -> Option<T>,
    ) -> Result<Option<T>, Cause> {
        let earlier = self.history.and_then(|history| history.borrow().earlier_algorithm(behavior, settings));
        let own = earlier.and_then(part);
        match &self.experiment.ranks {
            Some(ranks) => Ok(ranks.of_first("earlier algorithm", || own)?),
            None => Ok(own),
        }
    }
}

impl BehaviorBuilder for Builder<'_> {
    fn build(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<BehaviorSetup, Cause> {
        self.build_sighted(behavior, spec, Sighting::default())
    }

    fn build_sighted(
        &mut self,
        behavior: &str,
        spec: &BehaviorSpec,
        sighting: Sighting,
    ) -> Result<BehaviorSetup, Cause> {
        let config = &self.experiment.config;
        let settings = self.settings(behavior, spec, sighting)?;
        if settings.algorithm.trainer_type().is_none() {
            return Err(format!(
                "a checkpoint file cannot name the algorithm {}; train it with lanista_rl::Run",
                settings.algorithm.name()
            )
            .into());
        }
        let listing = config::listing(&settings);
        let mut state = State::new(spec.clone(), settings, self.seed as u64)?;
        let mut sink = None;
        if let Some(history) = self.history {
            sink = history.borrow_mut().begin(behavior, &mut state, self.package, listing)?;
        }
        let mut recordings = Recordings::default();
        if !config.checkpoint_settings.inference {
            // A model that Unity could not load must fail now, not after the training.
            lanista_unity::export(&state.model, &state.weights, self.package)?;
            let image_order = self.experiment.image_order.unwrap_or(self.package.image_order());
            recordings = recordings::load(&state.model.settings, spec, image_order)?;
        }
        Ok(BehaviorSetup { state, recordings, sink })
    }
}
