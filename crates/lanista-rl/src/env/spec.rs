//! What a behaviour's agents see and do.

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The most sensors that a behaviour can have.
pub const MAX_SENSORS: usize = 256;
/// The most values in one observation of one sensor.
pub const MAX_SENSOR_VALUES: usize = 1 << 26;
/// The most continuous actions and discrete choices, together.
pub const MAX_ACTIONS: usize = 1 << 16;

/// The sensors and actions that all agents of a behaviour have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BehaviorSpec {
    /// In the order of their observations.
    pub sensors: Vec<Sensor>,
    /// What each decision chooses.
    pub actions: Actions,
}

/// One source of observations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sensor {
    /// Empty if the game gives none.
    pub name: String,
    /// The shape of its observations.
    pub kind: SensorKind,
    /// Whether it says what the agent should achieve.
    pub goal: bool,
}

/// The shape of a sensor's observations.
#[expect(missing_docs, reason = "the sizes are named for what they are")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SensorKind {
    /// A row of numbers.
    Vector { len: usize },
    /// A camera or grid, held channels-last.
    Image { height: usize, width: usize, channels: usize },
    /// Up to `capacity` rows of `features` numbers, in no particular order.
    Entities { capacity: usize, features: usize },
}

/// An action is one row: the continuous values, then the chosen index of each branch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actions {
    /// How many continuous values there are.
    pub continuous: usize,
    /// The number of choices in each discrete branch.
    pub branches: Vec<usize>,
}

impl BehaviorSpec {
    /// Refuses agents that could not learn, and sizes beyond the limits.
    pub fn validate(&self) -> Result<(), Error> {
        let refuse = |message: String| Err(Error::Unsuitable(message));
        if self.sensors.len() > MAX_SENSORS {
            return refuse(format!("its agents have more than {MAX_SENSORS} sensors"));
        }
        if self.sensors.iter().all(|sensor| sensor.kind.count() == 0) {
            return refuse(
                "its agents observe nothing; add a sensor, or raise Space Size in Behavior Parameters".into(),
            );
        }
        for (index, sensor) in self.sensors.iter().enumerate() {
            let kind = sensor.kind;
            let is_empty = kind.count() == 0 && !matches!(kind, SensorKind::Vector { .. });
            if is_empty {
                return refuse(format!("{} is {kind}; remove it or give it a size", sensor.describe(index)));
            }
            if kind.count() > MAX_SENSOR_VALUES {
                return refuse(format!(
                    "{} has more than {MAX_SENSOR_VALUES} values",
                    sensor.describe(index)
                ));
            }
        }
        let actions = &self.actions;
        let total =
            actions.branches.iter().fold(actions.continuous, |total, &size| total.saturating_add(size));
        if total > MAX_ACTIONS {
            return refuse(format!("its action sizes add up to more than {MAX_ACTIONS}"));
        }
        if total == 0 || actions.branches.contains(&0) {
            return refuse(format!(
                "its agents have {actions}; give them an action, and every branch a size, in Behavior Parameters"
            ));
        }
        Ok(())
    }

    /// Whether both have the same actions and the same kinds of sensors, whatever their names.
    pub fn is_like(&self, other: &BehaviorSpec) -> bool {
        let own_kinds = self.sensors.iter().map(|sensor| sensor.kind);
        let other_kinds = other.sensors.iter().map(|sensor| sensor.kind);
        self.actions == other.actions && own_kinds.eq(other_kinds)
    }
}

impl Sensor {
    /// A sensor that has no name and is not a goal.
    pub fn new(kind: SensorKind) -> Sensor {
        Sensor { name: String::new(), kind, goal: false }
    }

    /// How messages name the sensor at this position.
    pub fn describe(&self, index: usize) -> String {
        if self.name.is_empty() {
            format!("sensor {index}")
        } else {
            format!("sensor {index} ({:?})", self.name)
        }
    }
}

impl SensorKind {
    /// The axes of one observation.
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
        let mut end = 0;
        self.branches.iter().map(move |&size| {
            end += size;
            (end - size, size)
        })
    }
}

impl std::fmt::Display for Actions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} continuous actions and discrete branches {:?}", self.continuous, self.branches)
    }
}
