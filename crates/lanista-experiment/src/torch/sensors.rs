//! Works out which sensors a `.pt` file was trained with, which it does not record.
//!
//! The model that was exported with it has them all. Without one, the shapes of its weights show some.

use std::collections::BTreeMap;

use lanista_rl::env::{BehaviorSpec, Sensor, SensorKind};
use lanista_rl::settings::Network;

use super::archive::Archive;
use super::error::{Error, Result};
use super::names::POLICY;

pub(super) const MAX_SENSORS: usize = 256;
const PROCESSORS: &str = "network_body.observation_encoder.processors";
/// The width of attention's output, and of what goes in front of each entity.
const EMBEDDING: usize = 128;

/// `8` is a vector, `20x6` a list of entities and `3x84x84` an image, channels first. `goal:` marks a goal.
pub fn parse_sensor(text: &str) -> Result<Sensor> {
    let shape = text.strip_prefix("goal:").unwrap_or(text);
    let sizes: Option<Vec<usize>> = shape.split('x').map(|size| size.trim().parse().ok()).collect();
    let kind = sizes.as_deref().and_then(kind_of).ok_or(Error::BadSensor)?;
    Ok(Sensor { goal: shape != text, ..Sensor::new(kind) })
}

/// The sensor whose observations have this shape, with an image's channels first.
pub(super) fn kind_of(shape: &[usize]) -> Option<SensorKind> {
    match *shape {
        [len] => Some(SensorKind::Vector { len }),
        [capacity, features] => Some(SensorKind::Entities { capacity, features }),
        [channels, height, width] => Some(SensorKind::Image { height, width, channels }),
        _ => None,
    }
}

impl Archive {
    /// Its sensors' shapes, if its own model or its normalisers show them all.
    pub fn sensor_kinds(&self) -> Option<Vec<SensorKind>> {
        self.inputs_of_own_model().or_else(|| self.normalized_vectors())
    }

    /// Its sensors, without names. It is an error if their shapes, or which of them are goals, cannot be told.
    pub fn sensors(&self) -> Result<Vec<Sensor>> {
        let kinds = self.sensor_kinds().ok_or(Error::UnknownSensors)?;
        let goals = self.goals_among(&kinds).ok_or(Error::UnknownGoals)?;
        let sensor = |(index, kind)| Sensor { goal: goals.contains(&index), ..Sensor::new(kind) };
        Ok(kinds.into_iter().enumerate().map(sensor).collect())
    }

    /// What it was trained on, given that the game may have changed into `current` since. Sensors have no names.
    ///
    /// Where only the game can fill in what the file does not show, a warning says what was assumed.
    pub fn spec(&self, current: &BehaviorSpec) -> Result<BehaviorSpec> {
        let mut sensors = match (self.sensors(), self.sensor_kinds()) {
            (Ok(sensors), _) => sensors,
            (Err(_), Some(kinds)) if kinds.len() == current.sensors.len() => kinds
                .into_iter()
                .zip(&current.sensors)
                .map(|(kind, now)| Sensor { kind, ..now.clone() })
                .collect(),
            (Err(_), _) => self.sensors_like(current)?,
        };
        for sensor in &mut sensors {
            sensor.name.clear();
        }
        Ok(BehaviorSpec { sensors, actions: self.actions() })
    }

    /// The sensor at a position, if it has weights or a normaliser of its own. Sides and capacities stay zero.
    pub(super) fn evident_sensor(&self, index: usize) -> Option<SensorKind> {
        if let Some(mean) = self.get(POLICY, &format!("{PROCESSORS}.{index}.normalizer.running_mean")) {
            return Some(SensorKind::Vector { len: *mean.shape.first()? });
        }
        if let Some(inputs) = self.len_of(&format!("sensor/{index}/embedding/weight"), 1) {
            let in_front = if self.shape_of("own/bias").is_some() { EMBEDDING } else { 0 };
            return Some(SensorKind::Entities { capacity: 0, features: inputs.checked_sub(in_front)? });
        }
        self.shape_of(&format!("sensor/{index}/dense/weight"))?;
        let channels = self.len_of(&format!("sensor/{index}/conv/0/weight"), 1).unwrap_or(0);
        Some(SensorKind::Image { height: 0, width: 0, channels })
    }

    /// How many of the first layer's inputs come from vector sensors that have no normaliser.
    pub(super) fn unexplained_width(&self, network: &Network) -> Option<usize> {
        let generated = || self.len_of("hyper/generator/bias", 0)?.checked_div(network.hidden_units);
        let inputs = self.len_of("mlp/0/weight", 1).or_else(generated)?;
        let attention = if self.shape_of("attention/key/bias").is_some() { EMBEDDING } else { 0 };
        let explained = (0..MAX_SENSORS)
            .filter_map(|index| self.evident_sensor(index))
            .map(|kind| encoded_width(kind, network))
            .fold(attention, usize::saturating_add);
        inputs.checked_sub(explained)
    }

    /// Its sensors, if they are all vectors with normalisers.
    fn normalized_vectors(&self) -> Option<Vec<SensorKind>> {
        let kinds: Vec<SensorKind> = (0..MAX_SENSORS).map_while(|index| self.evident_sensor(index)).collect();
        let are_vectors = kinds.iter().all(|kind| matches!(kind, SensorKind::Vector { len: 1.. }));
        let are_all = self.unexplained_width(&self.network().ok()?) == Some(0);
        (are_vectors && are_all && !kinds.is_empty()).then_some(kinds)
    }

    /// The positions of the goals, if only one choice of sensors adds up to the goal's width.
    fn goals_among(&self, kinds: &[SensorKind]) -> Option<Vec<usize>> {
        let Some(goal_width) = self.goal_width() else { return Some(Vec::new()) };
        let network = self.network().ok().filter(|_| goal_width <= self.byte_len())?;
        // For each sum of widths, the one choice that makes it, or `None` if several do.
        let mut choices = BTreeMap::from([(0_usize, Some(Vec::new()))]);
        for (index, &kind) in kinds.iter().enumerate() {
            let width = encoded_width(kind, &network);
            for (sum, choice) in choices.clone() {
                let sum = sum.saturating_add(width);
                if width > 0 && sum <= goal_width {
                    let choice = choice.map(|earlier| [earlier, vec![index]].concat());
                    choices.entry(sum).and_modify(|other| *other = None).or_insert(choice);
                }
            }
        }
        choices.remove(&goal_width)?
    }

    /// What the weights show of each sensor, completed from the game's.
    fn sensors_like(&self, current: &BehaviorSpec) -> Result<Vec<Sensor>> {
        let network = self.network()?;
        let unexplained =
            self.unexplained_width(&network).ok_or(Error::Damaged("its weights do not fit each other"))?;
        let game_vectors: Vec<&Sensor> = current
            .sensors
            .iter()
            .filter(|sensor| matches!(sensor.kind, SensorKind::Vector { .. }))
            .collect();
        let has_only_empty_vectors = game_vectors.iter().all(|sensor| sensor.kind.count() == 0);
        let mut unnormalized = Vec::new();
        if unexplained > 0 || !network.normalize && has_only_empty_vectors {
            unnormalized = unnormalized_vectors(&game_vectors, unexplained)?;
        }

        let evident: Vec<Option<SensorKind>> =
            (0..MAX_SENSORS).map(|index| self.evident_sensor(index)).collect();
        let count = evident.iter().flatten().count() + unnormalized.len();
        let mut unnormalized = unnormalized.into_iter();
        let mut unmatched: Vec<&Sensor> = current.sensors.iter().collect();
        let mut sensors = Vec::new();
        for (index, kind) in evident.into_iter().take(count).enumerate() {
            let sensor = match kind {
                None => unnormalized.next(),
                Some(kind @ SensorKind::Vector { .. }) => {
                    let twin = if count == current.sensors.len() {
                        current.sensors.get(index)
                    } else {
                        take_first(&mut unmatched, |now| now == kind)
                    };
                    Some(Sensor { goal: twin.is_some_and(|twin| twin.goal), ..Sensor::new(kind) })
                }
                Some(kind) => take_first(&mut unmatched, |now| now.shape().len() == kind.shape().len())
                    .map(|twin| Sensor { kind: completed(kind, twin.kind), ..twin.clone() }),
            };
            sensors.push(sensor.ok_or(Error::MissingSensor(index))?);
        }
        if sensors.is_empty() {
            return Err(Error::Damaged("it was trained without sensors"));
        }
        if !sensors.iter().map(|sensor| sensor.kind).eq(current.sensors.iter().map(|sensor| sensor.kind)) {
            let assumed: Vec<String> = sensors.iter().map(|sensor| sensor.kind.to_string()).collect();
            tracing::warn!(
                "The .pt file does not record its sensors, and the game has changed. They are taken to have been: {}. \
                 If that is wrong, put the .onnx of the same step beside it.",
                assumed.join("; ")
            );
        }
        Ok(sensors)
    }
}

/// How many of the first layer's inputs a sensor makes. Entities all go through attention instead.
fn encoded_width(kind: SensorKind, network: &Network) -> usize {
    match kind {
        SensorKind::Vector { len } => len,
        SensorKind::Image { .. } => network.hidden_units,
        SensorKind::Entities { .. } => 0,
    }
}

fn take_first<'s>(sensors: &mut Vec<&'s Sensor>, fits: impl Fn(SensorKind) -> bool) -> Option<&'s Sensor> {
    let index = sensors.iter().position(|sensor| fits(sensor.kind))?;
    Some(sensors.remove(index))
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

/// The earlier vector sensors, of which only the `total` length is known.
fn unnormalized_vectors(current: &[&Sensor], total: usize) -> Result<Vec<Sensor>> {
    let mut sensors: Vec<Sensor> = current.iter().map(|&sensor| sensor.clone()).collect();
    let now: usize = sensors.iter().map(|sensor| sensor.kind.count()).sum();
    if now == total {
        return Ok(sensors);
    }
    if let [only] = &mut sensors[..] {
        only.kind = SensorKind::Vector { len: total };
        return Ok(sensors);
    }
    let could_be_new: Vec<usize> =
        (0..sensors.len()).filter(|&index| sensors[index].kind.count() + total == now).collect();
    let [new] = could_be_new[..] else {
        return Err(Error::AmbiguousVectors { trained: total, now });
    };
    sensors.remove(new);
    Ok(sensors)
}
