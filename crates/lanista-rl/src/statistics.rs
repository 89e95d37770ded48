//! The numbers gathered between two summaries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const CUMULATIVE_REWARD: &str = "Environment/Cumulative Reward";
pub const GROUP_REWARD: &str = "Environment/Group Cumulative Reward";
pub const ELO: &str = "Self-play/ELO";

/// A histogram keeps at most this many values of one period, evenly spread over it.
const MAX_SAMPLES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregation {
    Average,
    MostRecent,
    Sum,
    /// The average, and the values themselves.
    Histogram,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    pub aggregation: Aggregation,
    pub count: u64,
    pub sum: f64,
    squares: f64,
    /// Only for a histogram.
    pub samples: Vec<f32>,
    sample_every: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statistics(pub BTreeMap<String, Tally>);

impl Statistics {
    pub fn add(&mut self, tag: &str, value: f64) {
        self.add_as(tag, value, Aggregation::Average);
    }

    pub fn add_as(&mut self, tag: &str, value: f64, aggregation: Aggregation) {
        let tally = self.tally(tag, aggregation);
        if aggregation == Aggregation::MostRecent {
            (tally.count, tally.sum, tally.squares) = (0, 0.0, 0.0);
        }
        if aggregation == Aggregation::Histogram && tally.count.is_multiple_of(tally.sample_every) {
            tally.samples.push(value as f32);
            if tally.samples.len() == MAX_SAMPLES {
                tally.samples = tally.samples.iter().step_by(2).copied().collect();
                tally.sample_every *= 2;
            }
        }
        (tally.count, tally.sum, tally.squares) =
            (tally.count + 1, tally.sum + value, tally.squares + value * value);
    }

    /// Adds each of `values` to an average.
    pub fn add_all(&mut self, tag: &str, values: &[f32]) {
        let tally = self.tally(tag, Aggregation::Average);
        for &value in values {
            let value = f64::from(value);
            (tally.count, tally.sum, tally.squares) =
                (tally.count + 1, tally.sum + value, tally.squares + value * value);
        }
    }

    pub fn get(&self, tag: &str) -> Option<&Tally> {
        self.0.get(tag)
    }

    fn tally(&mut self, tag: &str, aggregation: Aggregation) -> &mut Tally {
        if !self.0.contains_key(tag) {
            let empty =
                Tally { aggregation, count: 0, sum: 0.0, squares: 0.0, samples: Vec::new(), sample_every: 1 };
            self.0.insert(tag.to_owned(), empty);
        }
        self.0.get_mut(tag).expect("just made sure")
    }
}

impl Tally {
    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }

    /// Of the whole population.
    pub fn deviation(&self) -> f64 {
        (self.squares / self.count as f64 - self.mean().powi(2)).max(0.0).sqrt()
    }

    /// What a chart shows.
    pub fn value(&self) -> f64 {
        if self.aggregation == Aggregation::Sum { self.sum } else { self.mean() }
    }
}
