//! Carries what an earlier run learnt over to a behaviour whose game or networks may have changed since.
//!
//! Every weight that still applies is kept. New inputs start at zero weight, so the policy acts as before until
//! it learns to use them. New outputs, and layers that no longer fit, start as in a new network.

use std::collections::{BTreeSet, HashMap};

use lanista_graph::{Param, Tensor, Weights};

use super::builder::OPTIMIZERS;
use super::layout::{Layout, Layouts, Part};
use super::normalizer::Moments;
use super::policy::PolicyNetwork;
use super::sensor_matching::{SensorMatch, match_sensors};
use crate::env::SensorKind;
use crate::error::Error;

/// What became of an earlier run's state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    /// How the game has changed.
    pub changes: Vec<String>,
    /// The trainable numbers that were carried over.
    pub kept: usize,
    /// The trainable numbers that start afresh.
    pub new: usize,
    /// What could not be kept, each as a sentence without its full stop.
    pub lost: Vec<String>,
    /// Whether the policy acts as it did, given the observations that it had.
    pub policy_is_whole: bool,
}

/// One of the two models that a warm start lines up.
#[derive(Clone, Copy)]
pub(crate) struct Side<'m> {
    pub policy: &'m PolicyNetwork,
    pub layouts: &'m Layouts,
    pub algorithm: &'static str,
}

pub(crate) struct WarmStart<'m> {
    old: Side<'m>,
    new: Side<'m>,
    /// For each of today's sensors, the earlier one whose weights it keeps.
    sensors: Vec<Option<SensorMatch>>,
    /// The earlier sensors whose values can no longer be told apart.
    scrambled: Vec<usize>,
    changes: Vec<String>,
    lost: Vec<String>,
}

impl<'m> WarmStart<'m> {
    /// To `resume` is to claim that the policy plays as before, so a sensor whose weights cannot be kept is refused.
    pub fn new(old: Side<'m>, new: Side<'m>, resume: bool) -> Result<WarmStart<'m>, Error> {
        if old.policy.actor.architecture != new.policy.actor.architecture {
            return Err(Error::Unsuitable(format!(
                "it was trained with trainer_type: {}, whose networks have nothing in common with those of {}; set it \
                 back, or start a new run",
                old.algorithm, new.algorithm
            )));
        }
        let mut warm_start = WarmStart {
            old,
            new,
            sensors: Vec::new(),
            scrambled: Vec::new(),
            changes: Vec::new(),
            lost: Vec::new(),
        };
        warm_start.line_up_sensors(resume)?;
        warm_start.line_up_actions()?;
        let before = old.policy.settings.normalize;
        let now = new.policy.settings.normalize;
        if before != now {
            return Err(Error::Unsuitable(format!(
                "it was trained with normalize: {before}, so its weights mean nothing with normalize: {now}; set it back"
            )));
        }
        Ok(warm_start)
    }

    fn line_up_sensors(&mut self, resume: bool) -> Result<(), Error> {
        let old = &self.old.policy.spec.sensors;
        let new = &self.new.policy.spec.sensors;
        for (index, earlier) in match_sensors(old, new)?.into_iter().enumerate() {
            let sensor = &new[index];
            let name = sensor.describe(index);
            let Some(earlier) = earlier else {
                self.changes.push(format!("{name} is new"));
                self.sensors.push(None);
                continue;
            };
            let change = format!("{name} went from {} to {}", old[earlier].kind, sensor.kind);
            let found = SensorMatch::new(earlier, &old[earlier], sensor);
            match found {
                Some(_) if old[earlier].kind == sensor.kind => {}
                Some(_) => self.changes.push(change),
                None if resume => {
                    return Err(Error::Unsuitable(format!(
                        "{change}, and only a Vector or Buffer Sensor is known to grow at its end, so its weights \
                         would land on the wrong values; set the sensor back, or keep the other weights with \
                         --initialize-from in place of --resume"
                    )));
                }
                None => {
                    self.lost.push(format!(
                        "{change}, and its values may have moved, so its weights start afresh"
                    ));
                    self.scrambled.push(earlier);
                }
            }
            self.sensors.push(found);
        }
        Ok(())
    }

    fn line_up_actions(&mut self) -> Result<(), Error> {
        let before = &self.old.policy.spec.actions;
        let now = &self.new.policy.spec.actions;
        let branches_remain = before.branches.len() <= now.branches.len()
            && before.branches.iter().zip(&now.branches).all(|(before, now)| before <= now);
        if before.continuous > now.continuous || !branches_remain {
            return Err(Error::Unsuitable(format!(
                "it was trained with {before}, but now has {now}; actions can be added at the end, not removed"
            )));
        }
        if before != now {
            self.changes.push(format!("the actions went from {before} to {now}"));
        }
        Ok(())
    }

    /// Whether every sensor has the position that it had, so that stored observations line up with it.
    pub fn keeps_sensor_order(&self) -> bool {
        let mut sensors = self.sensors.iter().enumerate();
        sensors.all(|(index, found)| found.is_some_and(|found| found.old_index == index))
    }

    /// Copies each earlier element's moments to its place in `to`.
    pub fn carry_moments(&self, from: &Moments, to: &mut Moments) {
        for (found, moments) in self.sensors.iter().zip(&mut to.0) {
            let Some(found) = found else { continue };
            for (element, moment) in from.0[found.old_index].iter().enumerate() {
                moments[found.new_position(element)] = *moment;
            }
        }
    }

    /// Replaces the fresh values in `to` with those of `from` that still apply.
    pub fn carry_weights(&self, from: &Weights, to: &mut Weights) -> Transfer {
        let fresh = to.clone();
        let mut unused: HashMap<&str, (&Param, &Tensor)> =
            from.iter().map(|(param, tensor)| (param.name(), (param, tensor))).collect();
        let mut transfer =
            Transfer { changes: self.changes.clone(), lost: self.lost.clone(), ..Transfer::default() };
        let mut restarted = BTreeSet::new();
        for (param, fresh_value) in fresh.iter() {
            let earlier = self.old_name(param.name()).and_then(|name| unused.remove(name.as_str()));
            let fitted = earlier.and_then(|(old, stored)| self.fit(old, stored, param, fresh_value));
            let kept = fitted.as_ref().map_or(0, |(_, kept)| *kept);
            if param.is_trainable() {
                transfer.kept += kept;
                transfer.new += fresh_value.values().len() - kept;
                let was_needed = earlier.is_some() || is_actors(param.name()) && !self.is_new_part(param);
                if fitted.is_none() && was_needed {
                    restarted.insert(layer_of(param));
                }
            }
            if let Some((tensor, _)) = fitted {
                to.set(param, tensor);
            }
        }
        let dropped: BTreeSet<&str> = unused
            .values()
            .filter(|(param, _)| param.is_trainable())
            .map(|(param, _)| layer_of(param))
            .collect();

        let policy_changed = restarted.iter().chain(&dropped).any(|layer| is_actors(layer));
        transfer.policy_is_whole = !policy_changed && self.scrambled.is_empty();
        if !restarted.is_empty() || !transfer.policy_is_whole {
            // Adam's state describes gradients of the earlier networks, and would make the first steps too large.
            let optimizers = fresh.iter().filter(|(param, _)| param.name().starts_with(OPTIMIZERS));
            for (param, value) in optimizers {
                to.set(param, value.clone());
            }
        }
        if !restarted.is_empty() {
            transfer.lost.push(format!(
                "it was trained with other network_settings or another trainer_type, so these start afresh: {}",
                summarize(&restarted)
            ));
        }
        if !dropped.is_empty() {
            transfer.lost.push(format!("these have no place any more: {}", summarize(&dropped)));
        }
        transfer
    }

    /// Whether a parameter of the actor exists because of something that the game has gained.
    fn is_new_part(&self, param: &Param) -> bool {
        let has = |part: &str| param.name().contains(part);
        let had_continuous = self.old.policy.spec.actions.continuous > 0;
        let is_new_head = has("/branch/") || !had_continuous && (has("/mean/") || has("/log_sigma"));
        let has_new_sensor = self.sensors.iter().any(Option::is_none);
        is_new_head || has_new_sensor && (has("/sensor/") || has("/attention/") || has("/own/"))
    }

    /// What a parameter was called, given that sensors may have moved. `None` for one of a new sensor.
    fn old_name(&self, name: &str) -> Option<String> {
        let Some((before, rest)) = name.split_once("sensor/") else { return Some(name.to_owned()) };
        let (index, after) = rest.split_once('/')?;
        let found = self.sensors[index.parse::<usize>().ok()?]?;
        Some(format!("{before}sensor/{}/{after}", found.old_index))
    }

    /// The stored tensor in the shape of `fresh`, with how many of its numbers were kept. `None` if it does not fit.
    fn fit(&self, old: &Param, stored: &Tensor, new: &Param, fresh: &Tensor) -> Option<(Tensor, usize)> {
        let whole = || (stored.clone(), stored.values().len());
        let (Some(before), Some(now)) = (layout_of(self.old, old), layout_of(self.new, new)) else {
            return (old.shape() == new.shape()).then(whole);
        };
        let other_axes =
            |param: &Param| [&param.shape()[..now.axis], &param.shape()[now.axis + 1..]].concat();
        if before.axis != now.axis || before.repeat != now.repeat || other_axes(old) != other_axes(new) {
            return None;
        }
        let moves = self.moves(&before, &now)?;
        let is_unmoved =
            moves.len() * now.repeat == old.shape()[now.axis] && moves.iter().all(|(from, to)| from == to);
        if is_unmoved && old.shape() == new.shape() {
            return Some(whole());
        }

        // A sensor that starts afresh needs weights to learn from, and there is no earlier play to preserve.
        let starts_at_zero = now.is_input && new.is_trainable() && self.scrambled.is_empty();
        let mut grown = if starts_at_zero { Tensor::zeros(new.shape()) } else { fresh.clone() };
        let run = now.repeat * new.shape()[now.axis + 1..].iter().product::<usize>();
        let block = |param: &Param| param.shape()[now.axis..].iter().product::<usize>().max(1);
        let mut kept = 0;
        for (source, target) in
            stored.values().chunks(block(old)).zip(grown.values_mut().chunks_mut(block(new)))
        {
            for &(from, to) in &moves {
                target[to * run..][..run].copy_from_slice(&source[from * run..][..run]);
                kept += run;
            }
        }
        Some((grown, kept))
    }

    /// Where each position of an old axis lies on the new one, or `None` if a part has no place.
    fn moves(&self, before: &Layout, now: &Layout) -> Option<Vec<(usize, usize)>> {
        let mut moves = Vec::new();
        let mut old_end = 0;
        for &(old_part, len) in &before.parts {
            let old_start = old_end;
            old_end += len;
            if len == 0 || matches!(old_part, Part::Sensor(old) if self.scrambled.contains(&old)) {
                continue;
            }
            let mut part = old_part;
            let mut vector = None;
            let mut can_grow = !matches!(part, Part::Features(_));
            if let Part::Sensor(old) = old_part {
                let index = self
                    .sensors
                    .iter()
                    .position(|found| found.is_some_and(|found| found.old_index == old))?;
                part = Part::Sensor(index);
                can_grow = matches!(self.new.policy.spec.sensors[index].kind, SensorKind::Vector { .. });
                vector = self.sensors[index].filter(|_| can_grow);
            }
            let fits = |new_len: usize| new_len == len || can_grow && new_len > len;
            let at = now.parts.iter().position(|&(new_part, new_len)| new_part == part && fits(new_len))?;
            let new_start: usize = now.parts[..at].iter().map(|(_, len)| len).sum();
            for element in 0..len {
                let position = vector.map_or(element, |found| found.new_position(element));
                moves.push((old_start + element, new_start + position));
            }
        }
        Some(moves)
    }
}

fn is_actors(name: &str) -> bool {
    name.starts_with("actor/")
}

/// A parameter's name without its last part, if that is only `weight` or `bias`.
fn layer_of(param: &Param) -> &str {
    match param.name().rsplit_once('/') {
        Some((layer, last)) if last.ends_with("weight") || last.ends_with("bias") => layer,
        _ => param.name(),
    }
}

/// The actor's layers by name, and the other networks that have any of `layers`.
fn summarize(layers: &BTreeSet<&str>) -> String {
    let mut names: Vec<String> = Vec::new();
    for layer in layers {
        let network = layer.split('/').next().unwrap_or_default();
        names.push(if is_actors(layer) { (*layer).to_owned() } else { format!("layers of {network}") });
    }
    names.dedup();
    names.join(", ")
}

/// An optimiser's moments are laid out like their parameter, and a normaliser like its sensor.
fn layout_of(side: Side<'_>, param: &Param) -> Option<Layout> {
    if let Some((_, rest)) = param.name().split_once("normalizer/sensor/") {
        let sensor = rest.split('/').next()?.parse().ok()?;
        return Some(Layout::outputs(0, &[(Part::Sensor(sensor), param.shape()[0])]));
    }
    // The moments are called `adam/<optimiser>/<m or v>/<parameter>`.
    let name = match param.name().strip_prefix(OPTIMIZERS) {
        Some(rest) => rest.splitn(4, '/').nth(3)?,
        None => param.name(),
    };
    side.layouts.get(name).cloned()
}
