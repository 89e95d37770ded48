//! The numbers gathered between two summaries.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

/// The tag of each episode's return, without its group's.
pub const CUMULATIVE_REWARD: &str = "Environment/Cumulative Reward";
/// The tag of each group's return.
pub const GROUP_REWARD: &str = "Environment/Group Cumulative Reward";
/// The tag of the rating in self-play.
pub const ELO: &str = "Self-play/ELO";

/// A histogram keeps at most this many values of one period, evenly spread over it.
const MAX_SAMPLES: usize = 1 << 16;

/// How the values of one period become the one that a chart shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregation {
    /// Their mean.
    Average,
    /// The last of them.
    MostRecent,
    /// Their total.
    Sum,
    /// Their mean, and the values themselves.
    Histogram,
}

/// The values of one statistic in one period.
#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    aggregation: Aggregation,
    /// How many there were.
    pub count: u64,
    /// Their total.
    pub sum: f64,
    squares: f64,
    /// The values themselves, for a histogram.
    pub samples: Vec<f32>,
    sample_every: u64,
}

/// Tallies by their TensorBoard tags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statistics(pub BTreeMap<String, Tally>);

/// Statistics that the game's thread and a learner both add to.
#[derive(Clone, Debug, Default)]
pub struct SharedStatistics(Arc<Mutex<Statistics>>);

impl SharedStatistics {
    /// Holds them for as long as the guard lives.
    pub fn lock(&self) -> MutexGuard<'_, Statistics> {
        crate::lock(&self.0)
    }
}

impl Statistics {
    /// Adds a value to an average.
    pub fn add(&mut self, tag: &str, value: f64) {
        self.add_as(tag, value, Aggregation::Average);
    }

    /// Adds a value. The first of a period decides the tag's aggregation.
    pub fn add_as(&mut self, tag: &str, value: f64, aggregation: Aggregation) {
        let tally = self.tally(tag, aggregation);
        match aggregation {
            Aggregation::MostRecent => *tally = Tally::new(aggregation),
            Aggregation::Histogram => tally.sample(value),
            Aggregation::Average | Aggregation::Sum => {}
        }
        tally.add(value);
    }

    /// Adds each of `values` to an average.
    pub fn add_all(&mut self, tag: &str, values: &[f32]) {
        let tally = self.tally(tag, Aggregation::Average);
        for &value in values {
            tally.add(value.into());
        }
    }

    /// `None` if the period had no such value.
    pub fn get(&self, tag: &str) -> Option<&Tally> {
        self.0.get(tag)
    }

    fn tally(&mut self, tag: &str, aggregation: Aggregation) -> &mut Tally {
        // Looking first saves allocating the key at every step.
        if !self.0.contains_key(tag) {
            self.0.insert(tag.to_owned(), Tally::new(aggregation));
        }
        self.0.get_mut(tag).expect("it was just inserted")
    }
}

impl Tally {
    fn new(aggregation: Aggregation) -> Tally {
        Tally { aggregation, count: 0, sum: 0.0, squares: 0.0, samples: Vec::new(), sample_every: 1 }
    }

    fn add(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        self.squares += value * value;
    }

    fn sample(&mut self, value: f64) {
        if self.count.is_multiple_of(self.sample_every) {
            self.samples.push(value as f32);
        }
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().step_by(2).copied().collect();
            self.sample_every *= 2;
        }
    }

    /// The mean of the values.
    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }

    /// The population standard deviation of the values.
    pub fn deviation(&self) -> f64 {
        (self.squares / self.count as f64 - self.mean().powi(2)).max(0.0).sqrt()
    }

    /// What a chart shows.
    pub fn value(&self) -> f64 {
        if self.aggregation == Aggregation::Sum { self.sum } else { self.mean() }
    }
}
