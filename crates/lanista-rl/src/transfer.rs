//! Carries what an earlier run learnt over to a behaviour, even if the game has grown since.
//!
//! Every weight that still applies is kept. New inputs start at zero weight, so the policy acts as before until
//! it learns to use them. New outputs start as in a new network.

use lanista_graph::{Param, Tensor, Weights};

use crate::model::OPTIMIZERS;
use crate::networks::{Growth, Part};
use crate::{BehaviorSpec, Error, Model, Sensor, SensorKind, State};

/// What became of an earlier run's weights.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    /// How the game has grown.
    pub growth: Vec<String>,
    pub kept: usize,
    pub new: usize,
    /// The networks of the earlier run that have no place now.
    pub dropped: Vec<String>,
}

/// Lines up two models of one behaviour.
struct Matching<'m> {
    old: &'m Model,
    new: &'m Model,
    /// The earlier position of each sensor.
    sensors: Vec<Option<usize>>,
}

impl State {
    /// Takes the weights, optimiser state and normaliser of `earlier` and, to `resume`, its progress too.
    pub fn inherit(&mut self, earlier: State, resume: bool) -> Result<Transfer, Error> {
        let model = self.model.clone();
        let (old, new) = (&*earlier.model, &*model);
        let matching =
            Matching { old, new, sensors: match_sensors(&old.spec, &new.spec).map_err(Error::Unsuitable)? };
        let mut transfer =
            Transfer { growth: matching.growth().map_err(Error::Unsuitable)?, ..Transfer::default() };
        let fresh_policy = self.weights.only(&new.policy_params);
        matching.carry(&earlier.weights, &mut self.weights, &mut transfer).map_err(Error::Unsuitable)?;

        let mut moments = std::mem::take(&mut self.progress.moments);
        for (sensor, old_sensor) in
            matching.sensors.iter().enumerate().filter_map(|(sensor, old)| Some((sensor, (*old)?)))
        {
            let (from, to) = (&earlier.progress.moments.0[old_sensor], &mut moments.0[sensor]);
            matching.sensor_elements(sensor, from.len(), to.len()).for_each(|(old, new)| to[new] = from[old]);
        }
        if resume {
            self.progress = crate::Progress { seed: self.progress.seed, ..earlier.progress };
            for snapshot in &earlier.snapshots {
                let mut carried = fresh_policy.clone();
                matching
                    .carry(snapshot, &mut carried, &mut Transfer::default())
                    .map_err(Error::Unsuitable)?;
                self.snapshots.push(carried);
            }
            let same_signals = old.settings.reward_signals.names() == new.settings.reward_signals.names();
            if same_signals && earlier.buffer.iter().all(|experience| new.could_have_made(experience)) {
                self.buffer = earlier.buffer;
            }
        }
        // Networks that do not normalise leave the moments alone, so these only ever describe real samples.
        new.normalizer.write(&moments, &mut self.weights);
        self.progress.moments = moments;
        Ok(transfer)
    }
}

impl Matching<'_> {
    fn growth(&self) -> Result<Vec<String>, String> {
        let (old, new) = (&self.old.spec, &self.new.spec);
        let mut changes = Vec::new();
        for (index, (sensor, earlier)) in new.sensors.iter().zip(&self.sensors).enumerate() {
            let (name, kind) = (sensor.describe(index), sensor.kind);
            match earlier.map(|earlier| old.sensors[earlier].kind) {
                None => changes.push(format!("{name} is new")),
                Some(before) if before != kind => {
                    changes.push(format!("{name} went from {before} to {kind}"))
                }
                Some(_) => {}
            }
        }
        let (before, now) = (&old.actions, &new.actions);
        let branches_remain = before.branches.len() <= now.branches.len()
            && before.branches.iter().zip(&now.branches).all(|(a, b)| a <= b);
        if before.continuous > now.continuous || !branches_remain {
            return Err(format!(
                "it was trained with {before}, but now has {now}; actions can be added at the end, not removed"
            ));
        }
        changes.extend((before != now).then(|| format!("the actions went from {before} to {now}")));
        let [before, now] = [self.old, self.new].map(|model| model.settings.network_settings.normalize);
        if before != now {
            return Err(format!(
                "it was trained with normalize: {before}, so its weights mean nothing with normalize: {now}; set it back"
            ));
        }
        Ok(changes)
    }

    fn carry(&self, from: &Weights, to: &mut Weights, transfer: &mut Transfer) -> Result<(), String> {
        let mut unused: Vec<&Param> = from.iter().map(|(param, _)| param).collect();
        for (param, fresh) in to.clone().iter() {
            let counts = usize::from(param.is_trainable());
            let earlier =
                self.old_name(param.name()).and_then(|name| unused.iter().position(|old| old.name() == name));
            let Some(old) = earlier.map(|at| unused.remove(at)) else {
                if is_core(param) && param.is_trainable() && !self.is_new_part(param) {
                    return Err(settings_differ(format_args!("it has no {}", param.name())));
                }
                transfer.new += counts * fresh.values().len();
                continue;
            };
            let (tensor, stored) =
                (self.fit(old, from.get(old), param, fresh)?, from.get(old).values().len());
            (transfer.kept, transfer.new) =
                (transfer.kept + counts * stored, transfer.new + counts * (tensor.values().len() - stored));
            to.set(param, tensor);
        }
        for param in unused.into_iter().filter(|param| param.is_trainable()) {
            if is_core(param) {
                return Err(settings_differ(format_args!("its {} has no place", param.name())));
            }
            let network = param.name().split('/').next().unwrap_or_default().to_owned();
            transfer.dropped.extend((!transfer.dropped.contains(&network)).then_some(network));
        }
        Ok(())
    }

    /// Whether a parameter exists because of something that the game has gained.
    fn is_new_part(&self, param: &Param) -> bool {
        let (name, old) = (param.name(), &self.old.spec);
        let new_head = name.contains("/branch/")
            || old.actions.continuous == 0 && (name.contains("/mean/") || name.contains("/log_sigma"));
        let new_sensor = self.sensors.contains(&None)
            && ["/sensor/", "/attention/", "/own/"].iter().any(|part| name.contains(part));
        new_head || new_sensor
    }

    /// `None` for a parameter of a new sensor.
    fn old_name(&self, name: &str) -> Option<String> {
        let Some((before, rest)) = name.split_once("sensor/") else { return Some(name.to_owned()) };
        let (index, after) = rest.split_once('/')?;
        Some(format!("{before}sensor/{}/{after}", self.sensors[index.parse::<usize>().ok()?]?))
    }

    /// The stored tensor in the shape of `fresh`.
    fn fit(&self, old: &Param, stored: &Tensor, new: &Param, fresh: &Tensor) -> Result<Tensor, String> {
        let mismatch = || {
            settings_differ(format_args!("its {} is {:?}, not {:?}", old.name(), old.shape(), new.shape()))
        };
        let (Some(before), Some(now)) = (layout(self.old, old), layout(self.new, new)) else {
            return if old.shape() == new.shape() { Ok(stored.clone()) } else { Err(mismatch()) };
        };
        let other_axes =
            |param: &Param| [&param.shape()[..now.axis], &param.shape()[now.axis + 1..]].concat();
        if (before.axis, before.repeat) != (now.axis, now.repeat) || other_axes(old) != other_axes(new) {
            return Err(mismatch());
        }
        let moves = self.moves(&before, &now).ok_or_else(mismatch)?;
        if old.shape() == new.shape() && moves.iter().all(|(from, to)| from == to) {
            return Ok(stored.clone());
        }
        let mut grown =
            if now.is_input && new.is_trainable() { Tensor::zeros(new.shape()) } else { fresh.clone() };
        let run = now.repeat * new.shape()[now.axis + 1..].iter().product::<usize>();
        let [old_block, new_block] =
            [old, new].map(|param| param.shape()[now.axis..].iter().product::<usize>().max(1));
        for (from, to) in stored.values().chunks(old_block).zip(grown.values_mut().chunks_mut(new_block)) {
            moves
                .iter()
                .for_each(|&(old, new)| to[new * run..][..run].copy_from_slice(&from[old * run..][..run]));
        }
        Ok(grown)
    }

    /// Where each position of an old axis lies on the new one, or `None` if one has no place.
    fn moves(&self, before: &Growth, now: &Growth) -> Option<Vec<(usize, usize)>> {
        let (mut moves, mut old_start) = (Vec::new(), 0);
        for &(part, len) in before.parts.iter().filter(|(_, len)| *len > 0) {
            let part = if let Part::Sensor(old) = part {
                Part::Sensor(self.sensors.iter().position(|&s| s == Some(old))?)
            } else {
                part
            };
            let at = now.parts.iter().position(|&(new, new_len)| new == part && new_len >= len)?;
            let (new_start, new_len) =
                (now.parts[..at].iter().map(|(_, len)| len).sum::<usize>(), now.parts[at].1);
            let within: Vec<_> = match part {
                Part::Sensor(sensor) => self.sensor_elements(sensor, len, new_len).collect(),
                _ => (0..len).map(|i| (i, i)).collect(),
            };
            moves.extend(within.into_iter().map(|(old, new)| (old_start + old, new_start + new)));
            old_start += len;
        }
        Some(moves)
    }

    /// Observations are appended to each frame of a stacked sensor, and its newest frame comes last.
    fn sensor_elements(
        &self,
        sensor: usize,
        old_len: usize,
        new_len: usize,
    ) -> impl Iterator<Item = (usize, usize)> + use<> {
        let earlier = self.sensors[sensor].map(|old| &self.old.spec.sensors[old]);
        let new_frames = self.new.spec.sensors[sensor].frames();
        let old_frames = earlier.filter(|old| !old.name.is_empty()).map_or(new_frames, Sensor::frames);
        let (old_size, new_size) = ((old_len / old_frames).max(1), new_len / new_frames);
        let framed = old_len != new_len
            && old_len.is_multiple_of(old_frames)
            && old_frames <= new_frames
            && old_size <= new_size;
        (0..old_len).map(move |i| {
            (i, if framed { (i / old_size + new_frames - old_frames) * new_size + i % old_size } else { i })
        })
    }
}

/// The actor must carry over whole. Other networks may come and go with the settings.
fn is_core(param: &Param) -> bool {
    param.name().starts_with("actor/")
}

fn settings_differ(detail: std::fmt::Arguments<'_>) -> String {
    format!(
        "it was trained with other network_settings or another trainer_type ({detail}); set them back, or start a new run"
    )
}

/// An optimiser's moments are laid out like their parameter, and a normaliser like its sensor.
fn layout(model: &Model, param: &Param) -> Option<Growth> {
    if let Some((_, rest)) = param.name().split_once("normalizer/sensor/") {
        let part = (Part::Sensor(rest.split('/').next()?.parse().ok()?), param.shape()[0]);
        return Some(Growth { axis: 0, parts: vec![part], repeat: 1, is_input: false });
    }
    let name = param
        .name()
        .strip_prefix(OPTIMIZERS)
        .map_or(Some(param.name()), |rest| rest.splitn(4, '/').nth(3))?;
    model.layouts.get(name).cloned()
}

impl Sensor {
    /// Unity names a stacked sensor `StackingSensor_size<frames>_<the sensor's own name>`.
    fn unstacked(&self) -> Option<(usize, &str)> {
        let (frames, name) = self.name.strip_prefix("StackingSensor_size")?.split_once('_')?;
        Some((frames.parse().ok().filter(|&frames| frames > 0)?, name))
    }

    fn frames(&self) -> usize {
        self.unstacked().map_or(1, |(frames, _)| frames)
    }

    /// Its name without the sizes that Unity writes into it.
    fn family(&self) -> &str {
        let name = self.unstacked().map_or(self.name.as_str(), |(_, name)| name);
        name.rsplit_once("_size")
            .filter(|(_, size)| size.parse::<usize>().is_ok())
            .map_or(name, |(family, _)| family)
    }

    fn could_become(&self, new: &Sensor) -> bool {
        match (self.kind, new.kind) {
            (SensorKind::Vector { len: before }, SensorKind::Vector { len }) => before <= len,
            (SensorKind::Entities { features: before, .. }, SensorKind::Entities { features, .. }) => {
                before <= features
            }
            (
                SensorKind::Image { height, width, channels },
                SensorKind::Image { height: h, width: w, channels: c },
            ) => (height, width) == (h, w) && channels <= c,
            _ => false,
        }
    }
}

/// The earlier position of each sensor: by name where that is unambiguous, or else by order and size.
fn match_sensors(old: &BehaviorSpec, new: &BehaviorSpec) -> Result<Vec<Option<usize>>, String> {
    let (old, new) = (&old.sensors, &new.sensors);
    let by_name = |sensor: &Sensor| match (0..new.len())
        .filter(|&at| new[at].family() == sensor.family())
        .collect::<Vec<_>>()[..]
    {
        [only]
            if !sensor.name.is_empty()
                && old.iter().filter(|other| other.family() == sensor.family()).count() == 1 =>
        {
            Some(only)
        }
        _ => None,
    };
    // The order-keeping match is the only one if the earliest and the latest such match agree.
    let by_size = || {
        let (mut forwards, mut backwards) = (0..new.len(), (0..new.len()).rev());
        let earliest: Vec<usize> = old
            .iter()
            .map(|sensor| forwards.find(|&at| new[at].kind == sensor.kind))
            .collect::<Option<_>>()?;
        let latest = old.iter().rev().map(|sensor| backwards.find(|&at| new[at].kind == sensor.kind));
        latest.eq(earliest.iter().rev().map(|&at| Some(at))).then_some(earliest)
    };
    let in_place = || (old.len() == new.len()).then(|| (0..old.len()).collect());
    let places: Option<Vec<usize>> =
        old.iter().map(by_name).collect::<Option<_>>().or_else(in_place).or_else(by_size);
    let list = |sensors: &[Sensor]| {
        sensors.iter().map(|sensor| sensor.kind.to_string()).collect::<Vec<_>>().join("; ")
    };
    let places = places.filter(|places| old.iter().zip(places).all(|(sensor, &at)| sensor.could_become(&new[at]))).ok_or_else(|| {
        let rule = "sensors can be added or lengthened, but each earlier one must still be there and be recognisable";
        format!("it was trained on sensors of {}, but now has {}; {rule}", list(old), list(new))
    })?;
    Ok((0..new.len()).map(|at| places.iter().position(|&place| place == at)).collect())
}
