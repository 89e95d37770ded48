//! Standardises vector observations by their running mean and variance.

use lanista_graph::{Param, Scope, Value, Weights};
use serde::{Deserialize, Serialize};

use super::layout::Architecture;
use crate::env::{BehaviorSpec, Observations, SensorKind};

/// Standardised observations are clipped to this many standard deviations.
const CLIP: f32 = 5.0;
/// A smaller deviation, relative to the mean, is taken for rounding and is not magnified further.
const RESOLUTION: f64 = 2e-6;

/// What is known of one element of a vector sensor.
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

/// The moments of each sensor's elements. Sensors that are not vectors have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments(pub Vec<Vec<Moment>>);

impl Moments {
    /// Before any observation.
    pub fn new(spec: &BehaviorSpec) -> Moments {
        let len = |kind| if let SensorKind::Vector { len } = kind { len } else { 0 };
        Moments(spec.sensors.iter().map(|sensor| vec![Moment::default(); len(sensor.kind)]).collect())
    }

    /// Adds the first `rows` of `observations`, by Chan's formula for merging two samples.
    pub(crate) fn add(&mut self, observations: &Observations, rows: usize) {
        let added = rows as f64;
        for (moments, column) in self.0.iter_mut().zip(&observations.columns) {
            if moments.is_empty() || rows == 0 {
                continue;
            }
            // Distances from the first row are small even where the values are not, so nothing cancels.
            let origins = column.vectors(0..1);
            let mut sums = vec![0.0; moments.len()];
            let mut squares = vec![0.0; moments.len()];
            for row in column.vectors(0..rows).chunks_exact(moments.len()) {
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
    mean: Param,
    deviation: Param,
}

impl Normalizer {
    pub(crate) fn new(scope: &mut Scope<'_>, spec: &BehaviorSpec, architecture: Architecture) -> Normalizer {
        let mut scales = Vec::new();
        for (index, sensor) in spec.sensors.iter().enumerate() {
            let SensorKind::Vector { len } = sensor.kind else { continue };
            let mut scope = scope.at(format_args!("normalizer/sensor/{index}"));
            let mean = scope.state("mean", &[len], 0.0);
            let deviation = scope.state("deviation", &[len], 1.0);
            scales.push(Scale { sensor: index, mean, deviation });
        }
        Normalizer { scales, architecture }
    }

    /// Each vector sensor's mean and standard deviation.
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
            for (deviation, moment) in weights.get_mut(&scale.deviation).values_mut().iter_mut().zip(moments)
            {
                *deviation = moment.deviation(self.architecture);
            }
        }
    }

    pub(crate) fn apply<'g>(&self, sensor: usize, x: Value<'g>) -> Value<'g> {
        let Some(scale) = self.scales.iter().find(|scale| scale.sensor == sensor) else { return x };
        ((x - x.graph().param(&scale.mean)) / x.graph().param(&scale.deviation)).clip(-CLIP, CLIP)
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
        let mut running = RunningNormalizer::new(&normalizer, Moments::new(&spec), &weights);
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
}
