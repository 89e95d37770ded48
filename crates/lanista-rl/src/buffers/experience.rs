//! A trajectory with what an algorithm has made of it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::rollout::Trajectory;

/// What a buffer holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    /// What happened.
    pub trajectory: Trajectory,
    estimates: Vec<(Cow<'static, str>, Vec<f32>)>,
}

impl From<Trajectory> for Experience {
    fn from(trajectory: Trajectory) -> Self {
        Experience { trajectory, estimates: Vec::new() }
    }
}

impl Experience {
    /// The numbers that the algorithm has stored under a name, such as advantages. Empty if there are none.
    pub fn estimate(&self, name: &str) -> &[f32] {
        self.estimates.iter().find(|(own, _)| own == name).map_or(&[], |(_, values)| values)
    }

    /// Stores numbers under a name, in place of any earlier ones.
    pub fn set_estimate(&mut self, name: impl Into<Cow<'static, str>>, values: Vec<f32>) {
        let name = name.into();
        self.estimates.retain(|(own, _)| *own != name);
        if !values.is_empty() {
            self.estimates.push((name, values));
        }
    }

    /// Every estimate, with its name.
    pub fn estimates(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.estimates.iter().map(|(name, values)| (&**name, &values[..]))
    }
}

/// One sequence of a buffer: consecutive steps of one experience.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The experience's position in the buffer.
    pub experience: u32,
    /// The first step.
    pub start: u32,
    /// How many steps there are.
    pub len: u32,
}

/// What spans point into.
pub trait Experiences: Sync {
    /// The experience of a span that was taken from here.
    fn get(&self, position: u32) -> &Experience;
}

/// A lone experience is at every position.
impl Experiences for Experience {
    fn get(&self, _: u32) -> &Experience {
        self
    }
}
