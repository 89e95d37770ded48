//! All networks and optimisers of one behaviour.

use std::cell::RefCell;

use lanista_graph::{Adam, Param, Scope, Weights};

use crate::algorithms::{Algorithm, poca::Poca, ppo::Ppo, sac::Sac};
use crate::networks::{Actor, Blueprint, Layouts};
use crate::settings::{Conditioning, Hyperparameters, Network, Settings, TrainerType};
use crate::signals::Signal;
use crate::{BehaviorSpec, Error, Experience, Normalizer, SensorKind};

/// The scope of all optimiser state.
pub(crate) const OPTIMIZERS: &str = "adam";

/// The structure of a behaviour's networks. Their values are kept apart, in [`Weights`].
#[derive(Debug)]
pub struct Model {
    pub spec: BehaviorSpec,
    pub settings: Settings,
    pub actor: Actor,
    pub normalizer: Normalizer,
    /// What acting needs: the actor's parameters and the normaliser's.
    pub policy_params: Vec<Param>,
    pub(crate) algorithm: Algorithm,
    pub(crate) signals: Vec<Signal>,
    pub(crate) cloning_adam: Option<Adam>,
    pub(crate) layouts: Layouts,
}

/// Where a model's parts declare their parameters.
pub(crate) struct Workshop<'w> {
    pub weights: &'w mut Weights,
    pub blueprint: Blueprint<'w>,
    pub signals: &'w [&'static str],
    seed: u64,
}

impl Workshop<'_> {
    pub fn scope(&mut self) -> Scope<'_> {
        self.weights.scope(self.seed)
    }

    /// An optimiser of everything declared in `scopes`.
    pub fn adam(&mut self, name: &str, scopes: &[&str]) -> Adam {
        let params: Vec<Param> = scopes.iter().flat_map(|scope| self.weights.under(scope)).collect();
        Adam::new(self.weights, &format!("{OPTIMIZERS}/{name}"), &params)
    }
}

impl Model {
    /// The model, and first weights that depend only on `seed`.
    pub fn new(spec: BehaviorSpec, settings: Settings, seed: u64) -> Result<(Model, Weights), Error> {
        settings.validate()?;
        check_spec(&spec, &settings).map_err(Error::Unsuitable)?;
        let (mut weights, layouts, signal_names) =
            (Weights::default(), RefCell::default(), settings.reward_signals.names());
        let normalizer = Normalizer::new(&mut weights.scope(seed), &spec);
        let blueprint = Blueprint {
            spec: &spec,
            settings: &settings.network_settings,
            normalizer: &normalizer,
            layouts: &layouts,
        };
        let shop = &mut Workshop { weights: &mut weights, blueprint, signals: &signal_names, seed };

        let actor =
            Actor::new(&mut shop.scope().at("actor"), blueprint, settings.trainer_type == TrainerType::Sac);
        let algorithm = match (&settings.hyperparameters, settings.trainer_type) {
            (Hyperparameters::Sac(own), _) => Algorithm::Sac(Sac::new(shop, own).into()),
            (_, TrainerType::Poca) => Algorithm::Poca(Poca::new(shop).into()),
            (Hyperparameters::OnPolicy(own), _) => {
                Algorithm::Ppo(Ppo::new(shop, actor.body.width, own.shared_critic == Some(true)).into())
            }
        };
        let signals = Signal::all(shop, &settings.reward_signals);
        let cloning_adam = settings.behavioral_cloning.is_some().then(|| shop.adam("cloning", &["actor"]));
        let (policy_params, layouts) =
            ([normalizer.params(), weights.under("actor")].concat(), layouts.into_inner());
        Ok((
            Model {
                spec,
                settings,
                actor,
                normalizer,
                policy_params,
                algorithm,
                signals,
                cloning_adam,
                layouts,
            },
            weights,
        ))
    }

    /// Whether any network reads the shared normaliser.
    pub(crate) fn normalizes(&self) -> bool {
        self.settings.networks().any(|(_, network)| network.normalize)
    }

    /// Whether this model could have made `experience`, for data that comes from outside.
    pub fn could_have_made(&self, experience: &Experience) -> bool {
        let (spec, trajectory, mates) = (&self.spec, &experience.trajectory, &experience.trajectory.mates);
        let (steps, columns, signals) = (trajectory.steps(), spec.actions.columns(), self.signals.len());
        let memories = steps.div_ceil(self.settings.sequence_length()) * self.settings.memory_size();
        let (on_policy, groups) =
            (self.settings.trainer_type != TrainerType::Sac, self.settings.trainer_type == TrainerType::Poca);
        let mate_rows = mates.ends.last().copied().unwrap_or(0);
        let lengths = [
            (trajectory.actions.len(), steps * columns),
            (trajectory.allowed.len(), steps * spec.actions.choices()),
            (trajectory.memories.len(), memories),
            (trajectory.log_probabilities.len(), steps * columns * usize::from(on_policy)),
            (experience.advantages.len(), steps * usize::from(on_policy)),
            (experience.returns.len(), steps * signals * usize::from(on_policy)),
            (experience.baselines.len(), steps * signals * usize::from(groups)),
            (experience.critic_memories.len(), memories * (1 + usize::from(groups))),
            (mates.ends.len(), (steps + 1) * usize::from(groups)),
            (mates.actions.len(), mate_rows.saturating_mul(columns)),
        ];
        lengths.iter().all(|(actual, expected)| actual == expected)
            && trajectory.observations.holds(spec, steps + 1)
            && (!groups || mates.ends.is_sorted() && mates.observations.holds(spec, mate_rows))
    }
}

impl Network {
    pub(crate) fn without_memory(&self) -> Network {
        Network { memory: None, ..self.clone() }
    }
}

fn check_spec(spec: &BehaviorSpec, settings: &Settings) -> Result<(), String> {
    if spec.sensors.iter().all(|sensor| sensor.kind.count() == 0) {
        return Err(
            "its agents observe nothing; add a sensor, or raise Space Size in Behavior Parameters".into()
        );
    }
    if spec.actions.columns() == 0 || spec.actions.branches.contains(&0) {
        return Err(format!(
            "its agents have {}; give them an action, and every branch a size, in Behavior Parameters",
            spec.actions
        ));
    }
    for ((index, sensor), (key, network)) in spec
        .sensors
        .iter()
        .enumerate()
        .flat_map(|sensor| settings.networks().map(move |network| (sensor, network)))
    {
        let (sensor_name, kind, smallest) =
            (sensor.describe(index), sensor.kind, network.vis_encode_type.minimum_side());
        match kind {
            SensorKind::Image { height, width, .. } if height.min(width) < smallest => {
                return Err(format!(
                    "{sensor_name} is {kind}, but {key}.vis_encode_type needs at least {smallest}x{smallest}; enlarge the \
                     sensor, or choose match3 (from 5x5) or fully_connected (any size)"
                ));
            }
            SensorKind::Image { .. } | SensorKind::Entities { .. } if kind.count() == 0 => {
                return Err(format!("{sensor_name} is {kind}; remove it or give it a size"));
            }
            SensorKind::Entities { .. }
                if sensor.goal && network.goal_conditioning_type == Conditioning::Hyper =>
            {
                return Err(format!(
                    "{sensor_name} has variable length and cannot be a goal; set its Observation Type to Default"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}
