//! How each behaviour of an experiment starts.

use std::cell::RefCell;

use lanista_rl::Cause;
use lanista_rl::buffers::Recordings;
use lanista_rl::env::BehaviorSpec;
use lanista_rl::run::{BehaviorBuilder, BehaviorSetup, Sighting};
use lanista_rl::settings::Settings;
use lanista_rl::state::State;
use lanista_unity::Package;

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
        if !config.is_unwritten(behavior) {
            return Ok(config.settings_for(behavior)?);
        }
        let mut earlier = self.history.and_then(|history| history.borrow().earlier_trainer(behavior));
        if let Some(ranks) = &self.experiment.ranks {
            earlier = ranks.of_first("earlier trainer", || earlier)?;
        }
        Ok(config.unwritten_settings(behavior, spec, sighting, earlier))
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
