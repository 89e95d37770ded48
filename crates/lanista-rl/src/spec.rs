//! What a behaviour's agents see and do.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BehaviorSpec {
    pub sensors: Vec<Sensor>,
    pub actions: Actions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sensor {
    /// Empty if the game gives none.
    pub name: String,
    pub kind: SensorKind,
    /// Whether it says what the agent should achieve.
    pub goal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SensorKind {
    Vector {
        len: usize,
    },
    /// Held channels-last.
    Image {
        height: usize,
        width: usize,
        channels: usize,
    },
    /// Up to `capacity` rows of `features` numbers, in no particular order.
    Entities {
        capacity: usize,
        features: usize,
    },
}

/// An action is one row: the continuous values, then the chosen index of each branch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actions {
    pub continuous: usize,
    pub branches: Vec<usize>,
}

impl BehaviorSpec {
    /// Whether both have the same actions and the same kinds of sensors, whatever their names.
    pub fn is_like(&self, other: &BehaviorSpec) -> bool {
        self.actions == other.actions
            && self
                .sensors
                .iter()
                .map(|sensor| sensor.kind)
                .eq(other.sensors.iter().map(|sensor| sensor.kind))
    }
}

impl Sensor {
    pub fn new(kind: SensorKind) -> Sensor {
        Sensor { name: String::new(), kind, goal: false }
    }

    /// For messages.
    pub fn describe(&self, index: usize) -> String {
        if self.name.is_empty() {
            format!("sensor {index}")
        } else {
            format!("sensor {index} ({:?})", self.name)
        }
    }
}

impl SensorKind {
    pub fn shape(self) -> Vec<usize> {
        match self {
            SensorKind::Vector { len } => vec![len],
            SensorKind::Image { height, width, channels } => vec![height, width, channels],
            SensorKind::Entities { capacity, features } => vec![capacity, features],
        }
    }

    /// The numbers in one observation, padding included.
    pub fn count(self) -> usize {
        match self {
            SensorKind::Vector { len } => len,
            SensorKind::Image { height, width, channels } => {
                height.saturating_mul(width).saturating_mul(channels)
            }
            SensorKind::Entities { capacity, features } => capacity.saturating_mul(features),
        }
    }
}

impl std::fmt::Display for SensorKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            SensorKind::Vector { len } => write!(f, "{len} values"),
            SensorKind::Image { height, width, channels } => {
                write!(f, "a {width}x{height} image with {channels} channels")
            }
            SensorKind::Entities { capacity, features } => {
                write!(f, "up to {capacity} entities of {features} values")
            }
        }
    }
}

impl Actions {
    /// The width of an action row.
    pub fn columns(&self) -> usize {
        self.continuous + self.branches.len()
    }

    /// The choices of all branches together: the width of a mask.
    pub fn choices(&self) -> usize {
        self.branches.iter().sum()
    }

    /// Where each branch starts among the choices, and its size.
    pub fn branch_ranges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.branches.iter().scan(0, |next, &size| Some((std::mem::replace(next, *next + size), size)))
    }
}

impl std::fmt::Display for Actions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} continuous actions and discrete branches {:?}", self.continuous, self.branches)
    }
}
