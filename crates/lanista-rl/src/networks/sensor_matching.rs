//! Finds each earlier sensor among today's, and each of its values within it.

use crate::env::{Sensor, SensorKind};
use crate::error::Error;

/// The name of the sensor that `CollectObservations` writes to, before its size.
const VECTOR_SENSOR: &str = "VectorSensor";

/// An earlier sensor whose every value has a known place in one of today's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SensorMatch {
    pub old_index: usize,
    /// The values in one frame of a vector, then and now. A sensor that is not stacked is one frame.
    old_frame: usize,
    new_frame: usize,
    added_frames: usize,
}

impl SensorMatch {
    /// `None` if the values may have moved, as when each ray of a Ray Perception Sensor gains a tag.
    pub fn new(old_index: usize, old: &Sensor, new: &Sensor) -> Option<SensorMatch> {
        let in_place = SensorMatch { old_index, old_frame: 1, new_frame: 1, added_frames: 0 };
        let (old_len, new_len) = match (old.kind, new.kind) {
            (SensorKind::Vector { len: old_len }, SensorKind::Vector { len: new_len }) => (old_len, new_len),
            (SensorKind::Entities { .. }, SensorKind::Entities { .. }) => return Some(in_place),
            (before, now) => return (before == now).then_some(in_place),
        };
        if old_len == 0 || old_len == new_len && (old.name.is_empty() || new.name.is_empty()) {
            return Some(in_place);
        }
        let new_frames = new.frames();
        let new_frame = new_len / new_frames;
        let old_frames =
            if old.name.is_empty() { guess_frames(old_len, new_frames, new_frame)? } else { old.frames() };
        let old_frame = old_len / old_frames;

        let is_whole = old_frame * old_frames == old_len && new_frame * new_frames == new_len;
        let is_same_sensor = old.name.is_empty() || old.family() == new.family();
        let frame_remains =
            old_frame == new_frame || old_frame < new_frame && is_same_sensor && new.grows_at_end();
        let added_frames = new_frames.checked_sub(old_frames)?;
        (is_whole && frame_remains).then_some(SensorMatch { old_index, old_frame, new_frame, added_frames })
    }

    /// Observations are appended to each frame of a stacked sensor, and its newest frame comes last.
    pub fn new_position(self, element: usize) -> usize {
        (element / self.old_frame + self.added_frames) * self.new_frame + element % self.old_frame
    }
}

/// The frames of a sensor whose name was not stored, if only their number or only their size can have changed.
fn guess_frames(old_len: usize, new_frames: usize, new_frame: usize) -> Option<usize> {
    match (old_len.is_multiple_of(new_frames), old_len.is_multiple_of(new_frame)) {
        (true, false) => Some(new_frames),
        (false, true) => Some(old_len / new_frame),
        _ => None,
    }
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
        match name.rsplit_once("_size") {
            Some((family, size)) if size.starts_with(|c: char| c.is_ascii_digit()) => family,
            _ => name,
        }
    }

    /// A Vector Sensor holds what the user's code adds, in that order. No other built-in vector can be a goal.
    fn grows_at_end(&self) -> bool {
        self.family() == VECTOR_SENSOR || self.goal
    }

    fn could_become(&self, new: &Sensor) -> bool {
        match (self.kind, new.kind) {
            (SensorKind::Vector { len: before }, SensorKind::Vector { len }) => before <= len,
            (SensorKind::Entities { features: before, .. }, SensorKind::Entities { features, .. }) => {
                before <= features
            }
            (SensorKind::Image { .. }, SensorKind::Image { .. }) => true,
            _ => false,
        }
    }
}

/// The earlier position of each of today's sensors: by name where that is unambiguous, and else by order and size.
pub(crate) fn match_sensors(old: &[Sensor], new: &[Sensor]) -> Result<Vec<Option<usize>>, Error> {
    let mut earlier: Vec<Option<usize>> = vec![None; new.len()];
    let mut old_left = Vec::new();
    for (index, sensor) in old.iter().enumerate() {
        match only_namesake(sensor, new).filter(|_| only_namesake(sensor, old).is_some()) {
            Some(place) => earlier[place] = Some(index),
            None => old_left.push(index),
        }
    }
    let new_left: Vec<usize> = (0..new.len()).filter(|&place| earlier[place].is_none()).collect();
    let places = if old_left.len() == new_left.len() {
        Some(new_left)
    } else {
        only_match_in_order(&old_left, &new_left, |index, place| old[index].kind == new[place].kind)
    };
    for (&index, &place) in old_left.iter().zip(places.iter().flatten()) {
        earlier[place] = Some(index);
    }

    let mut pairs = new.iter().zip(&earlier);
    if places.is_none()
        || !pairs.all(|(sensor, index)| index.is_none_or(|index| old[index].could_become(sensor)))
    {
        let list = |sensors: &[Sensor]| {
            sensors.iter().map(|sensor| sensor.kind.to_string()).collect::<Vec<_>>().join("; ")
        };
        return Err(Error::Unsuitable(format!(
            "it was trained on sensors of {}, but now has {}; sensors can be added or lengthened, but each earlier \
             one must still be there and be recognisable",
            list(old),
            list(new)
        )));
    }
    Ok(earlier)
}

fn only_namesake(sensor: &Sensor, among: &[Sensor]) -> Option<usize> {
    let is_namesake = |other: &Sensor| !sensor.name.is_empty() && other.family() == sensor.family();
    let first = among.iter().position(is_namesake);
    first.filter(|_| among.iter().rposition(is_namesake) == first)
}

/// A place for each of `old` that keeps their order. It is the only one if the earliest and the latest agree.
fn only_match_in_order(
    old: &[usize],
    places: &[usize],
    fits: impl Fn(usize, usize) -> bool,
) -> Option<Vec<usize>> {
    let mut forwards = places.iter().copied();
    let earliest: Vec<usize> =
        old.iter().map(|&index| forwards.find(|&place| fits(index, place))).collect::<Option<_>>()?;
    let mut backwards = places.iter().copied().rev();
    let latest = old.iter().rev().map(|&index| backwards.find(|&place| fits(index, place)));
    latest.eq(earliest.iter().rev().map(|&place| Some(place))).then_some(earliest)
}
