//! Standardises observations by their running mean and variance.

use lanista_graph::{Graph, Param, Scope, Value, Weights};
use serde::{Deserialize, Serialize};

use super::layout::Architecture;
use crate::env::{BehaviorSpec, Observations, SensorKind};

/// Standardised observations are clipped to this many standard deviations.
const CLIP: f32 = 5.0;
/// A smaller deviation, relative to the mean, is taken for rounding and is not magnified further.
const RESOLUTION: f64 = 2e-6;
/// The least deviation of an image's channel, as a share of the largest. The few lit cells of a grid lie far out, so
/// clipping would make them all alike; this bounds them instead.
const CHANNEL_FLOOR: f32 = 0.1;

/// What is known of one element of a vector, one feature of entities, or one channel of an image.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    /// How many samples there have been.
    pub count: f64,
    /// Their mean.
    pub mean: f64,
    /// One, plus the sum of squared distances from the mean.
    ///
    /// The one stands for a first sample of unit variance, as in ML-Agents, and keeps a constant element from
    /// dividing by zero. Unlike there, that sample does not lie at zero, so it never drags the mean.
    pub spread: f64,
}

impl Default for Moment {
    fn default() -> Self {
        Moment { count: 0.0, mean: 0.0, spread: 1.0 }
    }
}

impl Moment {
    fn deviation(self, architecture: Architecture) -> f32 {
        let deviation = match architecture {
            Architecture::Normalized if self.count > 1.0 => {
                // Without the first sample, which would swamp an observation that varies little.
                let measured = ((self.spread - 1.0).max(0.0) / self.count).sqrt();
                measured.max(RESOLUTION * (1.0 + self.mean.abs()))
            }
            _ => (self.spread / (self.count + 1.0)).sqrt(),
        };
        // The spread of huge observations can be beyond `f32`, and weights must stay finite.
        (deviation as f32).min(f32::MAX)
    }
}

/// How many moments a sensor has, if it is standardised at all.
fn moment_count(kind: SensorKind, architecture: Architecture) -> Option<usize> {
    match (kind, architecture) {
        (SensorKind::Vector { len }, _) => Some(len),
        (_, Architecture::MlAgents) => None,
        (SensorKind::Entities { features, .. }, Architecture::Normalized) => Some(features),
        (SensorKind::Image { channels, .. }, Architecture::Normalized) => Some(channels),
    }
}

/// The moments of each sensor. One that is not standardised has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments(pub Vec<Vec<Moment>>);

impl Moments {
    /// Before any observation.
    pub fn new(spec: &BehaviorSpec, architecture: Architecture) -> Moments {
        let len = |kind| moment_count(kind, architecture).unwrap_or(0);
        Moments(spec.sensors.iter().map(|sensor| vec![Moment::default(); len(sensor.kind)]).collect())
    }

    /// Adds the first `rows` of `observations`, by Chan's formula for merging two samples.
    pub(crate) fn add(&mut self, observations: &Observations, rows: usize) {
        let columns = self.0.iter_mut().zip(&observations.columns);
        for (moments, column) in columns.filter(|(moments, _)| !moments.is_empty()) {
            let values = column.numbers(0..rows);
            // Distances from the first sample are small even where the values are not, so nothing cancels.
            let Some(origins) = values.get(..moments.len()) else { continue };
            let added = (values.len() / moments.len()) as f64;
            let mut sums = vec![0.0; moments.len()];
            let mut squares = vec![0.0; moments.len()];
            for row in values.chunks_exact(moments.len()) {
                for (((sum, square), &x), &origin) in sums.iter_mut().zip(&mut squares).zip(row).zip(origins)
                {
                    let distance = f64::from(x) - f64::from(origin);
                    *sum += distance;
                    *square += distance * distance;
                }
            }
            for (((moment, sum), square), &origin) in moments.iter_mut().zip(sums).zip(squares).zip(origins) {
                let count = moment.count + added;
                let shift = f64::from(origin) + sum / added - moment.mean;
                moment.spread += square - sum * sum / added + shift * shift * moment.count * added / count;
                moment.mean += shift * (added / count);
                moment.count = count;
            }
        }
    }
}

/// The parameters through which networks see the moments.
#[derive(Clone, Debug)]
pub struct Normalizer {
    scales: Vec<Scale>,
    architecture: Architecture,
}

#[derive(Clone, Debug)]
struct Scale {
    sensor: usize,
    is_image: bool,
    mean: Param,
    deviation: Param,
}

impl Normalizer {
    pub(crate) fn new(scope: &mut Scope<'_>, spec: &BehaviorSpec, architecture: Architecture) -> Normalizer {
        let mut scales = Vec::new();
        for (index, sensor) in spec.sensors.iter().enumerate() {
            let Some(len) = moment_count(sensor.kind, architecture) else { continue };
            let mut scope = scope.at(format_args!("normalizer/sensor/{index}"));
            let mean = scope.state("mean", &[len], 0.0);
            let deviation = scope.state("deviation", &[len], 1.0);
            let is_image = matches!(sensor.kind, SensorKind::Image { .. });
            scales.push(Scale { sensor: index, is_image, mean, deviation });
        }
        Normalizer { scales, architecture }
    }

    /// Each standardised sensor's mean and standard deviation.
    pub fn params(&self) -> Vec<Param> {
        self.scales.iter().flat_map(|scale| [scale.mean.clone(), scale.deviation.clone()]).collect()
    }

    /// Sets its parameters in `weights` from `moments`.
    pub fn write(&self, moments: &Moments, weights: &mut Weights) {
        for scale in &self.scales {
            let moments = &moments.0[scale.sensor];
            for (mean, moment) in weights.get_mut(&scale.mean).values_mut().iter_mut().zip(moments) {
                *mean = moment.mean as f32;
            }
            let deviations = moments.iter().map(|moment| moment.deviation(self.architecture));
            let floor =
                if scale.is_image { CHANNEL_FLOOR * deviations.clone().fold(0.0, f32::max) } else { 0.0 };
            for (stored, deviation) in
                weights.get_mut(&scale.deviation).values_mut().iter_mut().zip(deviations)
            {
                *stored = deviation.max(floor);
            }
        }
    }

    /// A sensor's mean and deviation, if it is standardised.
    pub(crate) fn scale<'g>(&self, sensor: usize, graph: &'g Graph) -> Option<[Value<'g>; 2]> {
        let scale = self.scales.iter().find(|scale| scale.sensor == sensor)?;
        Some([&scale.mean, &scale.deviation].map(|param| graph.param(param)))
    }

    pub(crate) fn apply<'g>(&self, sensor: usize, x: Value<'g>) -> Value<'g> {
        self.scale(sensor, x.graph())
            .map_or(x, |[mean, deviation]| ((x - mean) / deviation).clip(-CLIP, CLIP))
    }
}

/// The one owner of a run's moments. Acting, learning and checkpoints read the tensors that it hands out.
pub(crate) struct RunningNormalizer {
    normalizer: Normalizer,
    moments: Moments,
    scales: Weights,
}

impl RunningNormalizer {
    pub fn new(normalizer: &Normalizer, moments: Moments, weights: &Weights) -> RunningNormalizer {
        let mut scales = weights.only(&normalizer.params());
        normalizer.write(&moments, &mut scales);
        RunningNormalizer { normalizer: normalizer.clone(), moments, scales }
    }

    pub fn add(&mut self, observations: &Observations, rows: usize) {
        self.moments.add(observations, rows);
        self.normalizer.write(&self.moments, &mut self.scales);
    }

    pub fn moments(&self) -> &Moments {
        &self.moments
    }

    /// The normaliser's parameters as they are now.
    pub fn scales(&self) -> &Weights {
        &self.scales
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::Sensor;

    #[test]
    fn a_small_signal_far_from_zero_survives_and_a_constant_stays_zero() {
        let sensors = vec![Sensor::new(SensorKind::Vector { len: 2 })];
        let spec = BehaviorSpec { sensors, actions: Default::default() };
        let mut weights = Weights::default();
        let normalizer = Normalizer::new(&mut weights.scope(0), &spec, Architecture::MlAgents);
        let mut running =
            RunningNormalizer::new(&normalizer, Moments::new(&spec, Architecture::MlAgents), &weights);
        let mut signs = [1.0, -1.0].into_iter().cycle();
        for rows in [1, 7, 0, 91, 1] {
            let mut observations = Observations::new(&spec);
            for sign in signs.by_ref().take(rows) {
                observations.columns[0].push(&[1800.0 + sign, 0.1]).unwrap();
            }
            observations.columns[0].push(&[1e9, 1e9]).unwrap();
            running.add(&observations, rows);
        }
        let values = |param: &Param| running.scales().get(param).values().to_vec();
        assert_eq!(values(&normalizer.scales[0].mean), [1800.0, 0.1]);
        assert_eq!(values(&normalizer.scales[0].deviation), [1.0, (1.0f64 / 101.0).sqrt() as f32]);
    }

    #[test]
    fn real_entities_are_measured_by_feature_and_images_by_channel() {
        let entities = SensorKind::Entities { capacity: 2, features: 2 };
        let image = SensorKind::Image { height: 2, width: 1, channels: 2 };
        let spec =
            BehaviorSpec { sensors: [entities, image].map(Sensor::new).into(), actions: Default::default() };
        let mut moments = Moments::new(&spec, Architecture::Normalized);
        for list in [[0.0; 4], [1.0, 30.0, 0.0, 0.0], [2.0, 30.0, 6.0, 30.0]] {
            let mut observations = Observations::new(&spec);
            observations.columns[0].push(&list).unwrap();
            observations.columns[1].push_bytes(&[0, 0, 255, 0]).unwrap();
            moments.add(&observations, 1);
        }
        let moment = |count, mean, spread| Moment { count, mean, spread };
        assert_eq!(moments.0[0], [moment(3.0, 3.0, 15.0), moment(3.0, 30.0, 1.0)]);
        assert_eq!(moments.0[1], [moment(6.0, 0.5, 2.5), moment(6.0, 0.0, 1.0)]);
        let mut weights = Weights::default();
        let normalizer = Normalizer::new(&mut weights.scope(0), &spec, Architecture::Normalized);
        normalizer.write(&moments, &mut weights);
        assert_eq!(weights.get(&normalizer.scales[1].deviation).values()[..], [0.5, 0.05]);
        assert!(Moments::new(&spec, Architecture::MlAgents).0.iter().all(Vec::is_empty));
    }
}
