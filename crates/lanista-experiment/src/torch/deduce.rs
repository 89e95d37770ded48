//! Works out what a `.pt` file was trained with. It records its actions, but of its sensors and settings only
//! what the shapes of its weights give away.

use lanista_rl::settings::{
    Conditioning, Hyperparameters, Memory, Network, Settings, TrainerType, VisualEncoder,
};
use lanista_rl::{Actions, BehaviorSpec, Sensor, SensorKind};

use super::archive::Archive;
use super::names::{POLICY, locate};
use crate::{Result, bail};

const PROCESSORS: &str = "network_body.observation_encoder.processors";
const MAX_SENSORS: usize = 256;
/// The width of attention's output, and of what goes in front of each entity.
const EMBEDDING: usize = 128;

impl Archive {
    pub fn trainer_type(&self) -> TrainerType {
        match ["Optimizer:q_network", "Optimizer:adam"].map(|module| self.modules.contains_key(module)) {
            [true, _] => TrainerType::Sac,
            [_, true] => TrainerType::Poca,
            _ => TrainerType::Ppo,
        }
    }

    pub fn shares_critic(&self) -> bool {
        self.modules[POLICY].keys().any(|key| key.starts_with("value_heads."))
    }

    /// The shape of one of the actor's parameters, by Lanista's name, with outputs first.
    fn shape_of(&self, name: &str) -> Option<&[usize]> {
        let (module, key) = locate(self, TrainerType::Ppo, &format!("actor/{name}"))?;
        Some(&self.get(module, &key)?.shape)
    }

    fn len_of(&self, name: &str, axis: usize) -> Option<usize> {
        self.shape_of(name)?.get(axis).copied()
    }

    pub fn actions(&self) -> Actions {
        let branches = (0..).map_while(|branch| self.len_of(&format!("branch/{branch}/bias"), 0)).collect();
        Actions { continuous: self.len_of("mean/bias", 0).unwrap_or(0), branches }
    }

    /// The width of the goal, if the actor generates a layer from one.
    pub fn goal_width(&self) -> Option<usize> {
        self.len_of("hyper/mlp/0/weight", 1)
    }

    pub fn network(&self) -> Result<Network> {
        let plain_layers =
            (0..).take_while(|layer| self.shape_of(&format!("mlp/{layer}/weight")).is_some()).count();
        let hidden_units = self.len_of("mlp/0/weight", 0).or(self.len_of("hyper/bias", 0));
        let has = |part: &str| self.modules[POLICY].keys().any(|key| key.contains(part));
        let first_filters =
            (0..MAX_SENSORS).find_map(|sensor| self.len_of(&format!("sensor/{sensor}/conv/0/bias"), 0));
        Ok(Network {
            normalize: has(".normalizer."),
            hidden_units: hidden_units.ok_or(
                "its networks are laid out as before ML-Agents Release 17, which Lanista cannot read",
            )?,
            num_layers: plain_layers + usize::from(self.goal_width().is_some()),
            vis_encode_type: match first_filters {
                _ if has(".sequential.") => VisualEncoder::Resnet,
                Some(32) => VisualEncoder::NatureCnn,
                Some(35) => VisualEncoder::Match3,
                None if has(".dense.") => VisualEncoder::FullyConnected,
                _ => VisualEncoder::Simple,
            },
            memory: self
                .len_of("lstm/recurrent_weight", 1)
                .map(|half| Memory { memory_size: half.saturating_mul(2), ..Memory::default() }),
            goal_conditioning_type: if self.goal_width().is_some() {
                Conditioning::Hyper
            } else {
                Conditioning::None
            },
            deterministic: false,
        })
    }

    /// The settings that its weights belong to. What they do not show is taken from `current`.
    pub fn settings(&self, current: &Settings) -> Result<Settings> {
        let trainer_type = self.trainer_type();
        let mut settings =
            if current.trainer_type == trainer_type { current.clone() } else { Settings::of(trainer_type) };
        let mut network = self.network()?;
        // With no vector sensor there is no normaliser to tell by.
        network.normalize |=
            current.network_settings.normalize && self.unexplained_width(&network) == Some(0);
        network.memory.iter_mut().for_each(|memory| {
            memory.sequence_length = current.sequence_length().min(settings.sizes_and_rate().0)
        });
        (settings.network_settings, settings.behavioral_cloning) = (network, None);
        if let Hyperparameters::OnPolicy(own) = &mut settings.hyperparameters {
            own.shared_critic = Some(self.shares_critic());
        }
        let has_head = |signal: &str| {
            self.modules
                .values()
                .flat_map(|module| module.keys())
                .any(|key| key.contains(&format!("value_heads.{signal}.")))
        };
        let signals = &mut settings.reward_signals;
        signals.curiosity.take_if(|_| !has_head("curiosity"));
        signals.rnd.take_if(|_| !has_head("rnd"));
        signals.gail.take_if(|_| !has_head("gail"));
        signals.extrinsic = (has_head("extrinsic") || signals.names().is_empty()).then(Default::default);
        Ok(settings)
    }

    /// The sensor at a position, if it has weights or a normaliser of its own. Sides and capacities stay zero.
    fn evident_sensor(&self, sensor: usize) -> Option<SensorKind> {
        let name = |part: &str| format!("sensor/{sensor}/{part}/weight");
        let vector = self
            .get(POLICY, &format!("{PROCESSORS}.{sensor}.normalizer.running_mean"))
            .and_then(|mean| mean.shape.first().copied());
        let own = if self.shape_of("own/bias").is_some() { EMBEDDING } else { 0 };
        let entities = || {
            Some(SensorKind::Entities {
                capacity: 0,
                features: self.len_of(&name("embedding"), 1)?.checked_sub(own)?,
            })
        };
        let image = || {
            self.shape_of(&name("dense")).map(|_| SensorKind::Image {
                height: 0,
                width: 0,
                channels: self.len_of(&name("conv/0"), 1).unwrap_or(0),
            })
        };
        vector.map(|len| SensorKind::Vector { len }).or_else(entities).or_else(image)
    }

    /// How many of the first layer's inputs come from vector sensors that have no normaliser.
    fn unexplained_width(&self, network: &Network) -> Option<usize> {
        let generated = || self.len_of("hyper/generator/bias", 0)?.checked_div(network.hidden_units);
        let attention = if self.shape_of("attention/key/bias").is_some() { EMBEDDING } else { 0 };
        let width = |kind| match kind {
            SensorKind::Vector { len } => len,
            SensorKind::Image { .. } => network.hidden_units,
            SensorKind::Entities { .. } => 0,
        };
        let evident = (0..MAX_SENSORS)
            .filter_map(|sensor| self.evident_sensor(sensor))
            .map(width)
            .fold(attention, usize::saturating_add);
        self.len_of("mlp/0/weight", 1).or_else(generated)?.checked_sub(evident)
    }

    /// Its sensors, if they are all vectors whose lengths it shows.
    pub fn evident_sensors(&self) -> Option<Vec<Sensor>> {
        let kinds: Vec<SensorKind> =
            (0..MAX_SENSORS).map_while(|sensor| self.evident_sensor(sensor)).collect();
        let complete = self.unexplained_width(&self.network().ok()?) == Some(0)
            && kinds.iter().all(|kind| kind.count() > 0 && kind.shape().len() == 1);
        complete.then(|| kinds.into_iter().map(Sensor::new).collect())
    }

    /// What it was trained on, given that the game may have grown into `current` since.
    pub fn spec(&self, current: &BehaviorSpec) -> Result<BehaviorSpec> {
        let unexplained =
            self.unexplained_width(&self.network()?).ok_or("its weights do not fit each other")?;
        let evident: Vec<Option<SensorKind>> =
            (0..MAX_SENSORS).map(|sensor| self.evident_sensor(sensor)).collect();
        let is_vector = |sensor: &&Sensor| matches!(sensor.kind, SensorKind::Vector { .. });
        let (mut plain, mut others): (Vec<&Sensor>, Vec<&Sensor>) =
            current.sensors.iter().partition(is_vector);
        // Vectors without normalisers show only their total length.
        let mut vectors: Vec<Sensor> = Vec::new();
        if unexplained > 0
            || !self.network()?.normalize && plain.iter().all(|sensor| sensor.kind.count() == 0)
        {
            vectors = unnormalized_vectors(&plain, unexplained)?;
        }
        let (count, mut vectors) = (evident.iter().flatten().count() + vectors.len(), vectors.into_iter());
        let same_count = count == current.sensors.len();
        let mut sensors = Vec::new();
        for (index, kind) in evident.into_iter().take(count).enumerate() {
            let like = |pool: &mut Vec<&Sensor>, fits: &dyn Fn(SensorKind) -> bool| {
                pool.iter().position(|sensor| fits(sensor.kind)).map(|at| pool.remove(at).clone())
            };
            let sensor = match kind {
                None => vectors.next(),
                Some(kind @ SensorKind::Vector { .. }) => {
                    let twin = if same_count {
                        Some(current.sensors[index].clone())
                    } else {
                        like(&mut plain, &|own| own == kind)
                    };
                    Some(Sensor { goal: twin.is_some_and(|twin| twin.goal), ..Sensor::new(kind) })
                }
                Some(evident) => like(&mut others, &|own| own.shape().len() == evident.shape().len())
                    .map(|twin| Sensor { kind: completed(evident, twin.kind), ..twin }),
            };
            let Some(sensor) = sensor else {
                bail!("it was trained with a sensor {index} that the game no longer has")
            };
            sensors.push(Sensor { name: String::new(), ..sensor });
        }
        if sensors.is_empty() {
            bail!("it was trained without sensors");
        }
        Ok(BehaviorSpec { sensors, actions: self.actions() })
    }
}

/// What the weights show of a sensor, with the rest from the game's.
fn completed(evident: SensorKind, current: SensorKind) -> SensorKind {
    match (evident, current) {
        (SensorKind::Entities { features, .. }, SensorKind::Entities { capacity, .. }) => {
            SensorKind::Entities { capacity, features }
        }
        (SensorKind::Image { channels: channels @ 1.., .. }, SensorKind::Image { height, width, .. }) => {
            SensorKind::Image { height, width, channels }
        }
        _ => current,
    }
}

/// The earlier vector sensors, given their total length: the current ones, a single one that has grown, or all
/// but the only one that makes up the difference.
fn unnormalized_vectors(current: &[&Sensor], total: usize) -> Result<Vec<Sensor>> {
    let now: usize = current.iter().map(|sensor| sensor.kind.count()).sum();
    let added: Vec<usize> =
        (0..current.len()).filter(|&at| current[at].kind.count() + total == now).collect();
    let without = |skipped: Option<usize>| {
        (0..current.len()).filter(|&at| Some(at) != skipped).map(|at| current[at].clone()).collect()
    };
    Ok(match (current, &added[..]) {
        _ if now == total => without(None),
        ([only], _) => vec![Sensor { kind: SensorKind::Vector { len: total }, ..(*only).clone() }],
        (_, &[only]) => without(Some(only)),
        _ => bail!(
            "it was trained on {total} vector observations and the game has {now}, and a .pt file does not say which \
             sensors they came from; start from it once with the game as it was, then add to the game"
        ),
    })
}
