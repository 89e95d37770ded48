//! All networks and optimisers of one behaviour.

mod memory;

use std::cell::RefCell;
use std::sync::Arc;

use lanista_graph::{Adam, Weights};

pub(crate) use self::memory::{MemoryNeeds, bytes_of};
use crate::algorithms::Networks;
use crate::buffers::Experience;
use crate::env::BehaviorSpec;
use crate::error::Error;
use crate::networks::{
    Actor, Architecture, Blueprint, Layouts, ModelBuilder, Normalizer, PolicyNetwork, Side,
};
use crate::rewards::Signal;
use crate::settings::Settings;

/// The structure of a behaviour's networks. Their values are kept apart, in [`Weights`].
#[derive(Debug)]
pub struct Model {
    /// What it was built from.
    pub settings: Settings,
    /// What acts, and is exported.
    pub policy: PolicyNetwork,
    pub(crate) networks: Arc<dyn Networks>,
    pub(crate) signals: Arc<[Signal]>,
    pub(crate) cloning_adam: Option<Adam>,
    layouts: Layouts,
}

impl Model {
    /// Declares its parameters in `weights`, with first values that depend only on `seed`.
    pub(crate) fn declare(
        spec: &BehaviorSpec,
        settings: &Settings,
        seed: u64,
        weights: &mut Weights,
    ) -> Result<Model, Error> {
        settings.validate()?;
        spec.validate()?;
        let mut settings = settings.clone();
        settings.algorithm.clone().shape_network(&mut settings.network_settings);
        let settings = &settings;
        let architecture = settings.algorithm.architecture();
        for (key, network) in settings.networks().filter(|_| architecture == Architecture::MlAgents) {
            network.check_sensors(&key, spec)?;
        }
        let normalizer = Normalizer::new(&mut weights.scope(seed), spec, architecture);
        let layouts = RefCell::default();
        let blueprint = Blueprint {
            spec,
            settings: &settings.network_settings,
            architecture,
            normalizer: &normalizer,
            layouts: &layouts,
        };

        let squashed = settings.algorithm.rollout_needs().squashed_actions;
        let actor = Actor::new(&mut weights.scope(seed).at("actor"), blueprint, squashed);
        let average = (architecture == Architecture::Normalized)
            .then(|| Actor::new(&mut weights.scope(seed).at("average"), blueprint, squashed));
        let policy = PolicyNetwork {
            spec: spec.clone(),
            settings: settings.network_settings.clone(),
            actor,
            average,
            normalizer: normalizer.clone(),
            params: [normalizer.params(), weights.under("actor"), weights.under("average")].concat(),
        };
        let builder =
            &mut ModelBuilder { weights, seed, blueprint, signals: &settings.reward_signals.names() };
        let networks = settings.algorithm.networks(builder, &policy);
        let signals = Signal::all(builder, &settings.reward_signals);
        let cloning_adam = settings.behavioral_cloning.is_some().then(|| builder.adam("cloning", &["actor"]));
        Ok(Model {
            settings: settings.clone(),
            policy,
            networks,
            signals,
            cloning_adam,
            layouts: layouts.into_inner(),
        })
    }

    /// The parameters that such a model would have, optimisers included, without allocating any.
    pub fn shapes(spec: &BehaviorSpec, settings: &Settings) -> Result<Weights, Error> {
        let mut shapes = Weights::shapes_only();
        Model::declare(spec, settings, 0, &mut shapes)?;
        Ok(shapes)
    }

    /// What its agents see and do.
    pub fn spec(&self) -> &BehaviorSpec {
        &self.policy.spec
    }

    /// Whether this model could have made `experience`, for data that comes from outside.
    pub fn could_have_made(&self, experience: &Experience) -> bool {
        let trajectory = &experience.trajectory;
        let lengths =
            self.networks.estimate_lengths(trajectory.steps(), &self.policy.settings, self.signals.len());
        trajectory.steps() > 0
            && trajectory.fits(&self.policy, self.settings.algorithm.rollout_needs())
            && lengths.iter().all(|&(name, length)| experience.estimate(name).len() == length)
    }

    /// Whether any network reads the shared normaliser.
    pub(crate) fn normalizes(&self) -> bool {
        self.settings.networks().any(|(_, network)| network.normalize)
    }

    pub(crate) fn side(&self) -> Side<'_> {
        Side { policy: &self.policy, layouts: &self.layouts, algorithm: self.settings.algorithm.name() }
    }
}
