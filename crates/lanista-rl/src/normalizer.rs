//! Standardises vector observations by their running mean and variance.

use lanista_graph::{Param, Scope, Value, Weights};
use serde::{Deserialize, Serialize};

use crate::{BehaviorSpec, SensorKind, Trajectory};

/// What is known of one element of a vector sensor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub count: f64,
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

/// The moments of each sensor's elements. Empty for sensors that are not vectors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments(pub Vec<Vec<Moment>>);

impl Moments {
    pub fn new(spec: &BehaviorSpec) -> Moments {
        let len = |kind| if let SensorKind::Vector { len } = kind { len } else { 0 };
        Moments(spec.sensors.iter().map(|sensor| vec![Moment::default(); len(sensor.kind)]).collect())
    }

    /// Adds the observations at which the trajectory's actions were chosen.
    pub fn add(&mut self, trajectory: &Trajectory) {
        let added = trajectory.steps() as f64;
        for (moments, column) in self.0.iter_mut().zip(&trajectory.observations.columns) {
            let mut rows =
                column.vectors(0..trajectory.steps()).chunks_exact(moments.len().max(1)).peekable();
            let Some(&first) = rows.peek() else { continue };
            // Distances from the first row are small even where the values are not, so nothing cancels.
            let (mut sums, mut squares) = (vec![0.0; first.len()], vec![0.0; first.len()]);
            for row in rows {
                for (((sum, square), &x), &origin) in sums.iter_mut().zip(&mut squares).zip(row).zip(first) {
                    let distance = f64::from(x) - f64::from(origin);
                    (*sum, *square) = (*sum + distance, *square + distance * distance);
                }
            }
            for (((moment, sum), square), &origin) in moments.iter_mut().zip(sums).zip(squares).zip(first) {
                let (count, shift) = (moment.count + added, f64::from(origin) + sum / added - moment.mean);
                moment.spread += square - sum * sum / added + shift * shift * moment.count * added / count;
                (moment.mean, moment.count) = (moment.mean + shift * (added / count), count);
            }
        }
    }
}

/// The parameters through which networks see the moments.
#[derive(Clone, Debug)]
pub struct Normalizer {
    /// For each vector sensor, its position, mean and standard deviation.
    scales: Vec<(usize, Param, Param)>,
}

impl Normalizer {
    pub(crate) fn new(scope: &mut Scope<'_>, spec: &BehaviorSpec) -> Normalizer {
        let scales = spec.sensors.iter().enumerate().filter_map(|(index, sensor)| {
            let SensorKind::Vector { len } = sensor.kind else { return None };
            let mut scope = scope.at(format_args!("normalizer/sensor/{index}"));
            Some((index, scope.state("mean", &[len], 0.0), scope.state("deviation", &[len], 1.0)))
        });
        Normalizer { scales: scales.collect() }
    }

    pub fn params(&self) -> Vec<Param> {
        self.scales.iter().flat_map(|(_, mean, deviation)| [mean.clone(), deviation.clone()]).collect()
    }

    pub fn write(&self, moments: &Moments, weights: &mut Weights) {
        for (sensor, mean, deviation) in &self.scales {
            let moments = &moments.0[*sensor];
            weights
                .get_mut(mean)
                .values_mut()
                .iter_mut()
                .zip(moments)
                .for_each(|(x, moment)| *x = moment.mean as f32);
            let deviations = weights.get_mut(deviation).values_mut().iter_mut().zip(moments);
            deviations.for_each(|(x, moment)| *x = (moment.spread / (moment.count + 1.0)).sqrt() as f32);
        }
    }

    pub(crate) fn apply<'g>(&self, sensor: usize, x: Value<'g>) -> Value<'g> {
        let scale = self.scales.iter().find(|(index, ..)| *index == sensor);
        scale.map_or(x, |(_, mean, deviation)| {
            ((x - x.graph().param(mean)) / x.graph().param(deviation)).clip(-5.0, 5.0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sensor;

    #[test]
    fn a_small_signal_far_from_zero_survives_and_a_constant_stays_zero() {
        let spec = BehaviorSpec {
            sensors: vec![Sensor::new(SensorKind::Vector { len: 2 })],
            actions: Default::default(),
        };
        let (mut moments, mut weights) = (Moments::new(&spec), Weights::default());
        let normalizer = Normalizer::new(&mut weights.scope(0), &spec);
        let mut signs = [1.0, -1.0].into_iter().cycle();
        for steps in [1, 7, 0, 91, 1] {
            let mut trajectory =
                Trajectory { rewards: vec![0.0; steps], ..Trajectory::new(&spec, Default::default()) };
            signs
                .by_ref()
                .take(steps)
                .for_each(|sign| trajectory.observations.columns[0].push(&[1800.0 + sign, 0.1]));
            trajectory.observations.columns[0].push(&[1e9, 1e9]);
            moments.add(&trajectory);
        }
        normalizer.write(&moments, &mut weights);
        let [mean, deviation] = [0, 1].map(|i| weights.get(&normalizer.params()[i]).values().to_vec());
        assert_eq!((mean, deviation), (vec![1800.0, 0.1], vec![1.0, (1.0f64 / 101.0).sqrt() as f32]));
    }
}
