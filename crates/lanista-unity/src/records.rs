//! Reads behaviours and agents' records, as they come from a player or from a recording.
//!
//! A failure is a phrase about the behaviour, which the caller puts into the right kind of error.

use lanista_rl::env::{Actions, AgentId, BehaviorSpec, Record, Sensor, SensorKind, Status, Team};

use crate::ImageOrder;
use crate::decoding::Workers;
use crate::images::{self, Image, OLD_AXIS_ORDER, Pixels};
use crate::proto::{AgentInfo, Brain, EQUIVARIANT, GOAL_SIGNAL, Observation, PNG, VARIABLE_SIZE};

const MAX_SENSORS: usize = 256;
const MAX_ACTIONS: usize = 1 << 16;
const MAX_NAME_LEN: usize = 256;
/// The most values in one observation of one sensor.
const MAX_SENSOR_VALUES: usize = 1 << 26;
/// The most values in all of a behaviour's observations in one message.
const MAX_MESSAGE_VALUES: usize = 1 << 29;

pub const SAME_SENSORS: &str =
    "give all agents with one Behavior Name the same sensors and Behavior Parameters";

/// How a package lays out images.
#[derive(Clone, Copy, Debug)]
pub struct ImageFormat {
    /// Decides where an observation's own properties do not.
    pub declares_channels_last: bool,
    pub order: ImageOrder,
}

impl ImageFormat {
    fn is_channels_last(self, observation: &Observation) -> bool {
        match observation.properties[..] {
            [EQUIVARIANT, EQUIVARIANT, 1] => true,
            [1, EQUIVARIANT, EQUIVARIANT] => false,
            _ => self.declares_channels_last,
        }
    }
}

pub fn actions(brain: &Brain) -> Result<Actions, String> {
    let (continuous, branches) = match (&brain.actions, &brain.deprecated_sizes[..]) {
        (Some(spec), _) if spec.continuous != 0 || spec.branch_count != 0 => {
            (spec.continuous, &spec.branches[..])
        }
        (_, &[size, ..]) if brain.deprecated_is_continuous => (size, &[][..]),
        (_, sizes) => (0, sizes),
    };
    let sizes = || branches.iter().chain([&continuous]);
    let total: u64 = sizes().map(|&size| size.max(1) as u64).sum();
    if sizes().any(|&size| size < 0) || total > MAX_ACTIONS as u64 {
        return Err(format!(
            "its action sizes are negative or add up to more than {MAX_ACTIONS}; correct Actions in its Behavior \
             Parameters"
        ));
    }
    Ok(Actions {
        continuous: continuous as usize,
        branches: branches.iter().map(|&size| size as usize).collect(),
    })
}

/// The sensors come from a behaviour's first record.
pub fn spec(actions: Actions, first: &AgentInfo, format: ImageFormat) -> Result<BehaviorSpec, String> {
    let count = first.observations.len();
    if count > MAX_SENSORS {
        return Err(format!("its agents have {count} sensors, and at most {MAX_SENSORS} are supported"));
    }
    let mut sensors = Vec::new();
    for (index, observation) in first.observations.iter().enumerate() {
        let name = &observation.name[..observation.name.len().min(MAX_NAME_LEN)];
        let mut sensor = Sensor {
            name: String::from_utf8_lossy(name).into_owned(),
            kind: SensorKind::Vector { len: 0 },
            goal: observation.kind == GOAL_SIGNAL,
        };
        sensor.kind =
            kind(observation, format).map_err(|cause| format!("{}: {cause}", sensor.describe(index)))?;
        sensors.push(sensor);
    }
    Ok(BehaviorSpec { sensors, actions })
}

/// A warning for each uncompressed image whose width looks like a count of channels, and the reverse. Unlike
/// a PNG, such an image has no size of its own to prove the mistake.
pub fn axis_order_warnings(spec: &BehaviorSpec, first: &AgentInfo, format: ImageFormat) -> Vec<String> {
    const USUAL_CHANNELS: usize = 4;
    let mut warnings = Vec::new();
    for (index, (sensor, observation)) in spec.sensors.iter().zip(&first.observations).enumerate() {
        if let SensorKind::Image { height, width, channels } = sensor.kind
            && observation.compression != PNG
            && !format.is_channels_last(observation)
            && width <= USUAL_CHANNELS
            && height.min(channels) > USUAL_CHANNELS
        {
            warnings.push(format!(
                "{} is {}. It probably {OLD_AXIS_ORDER}.",
                sensor.describe(index),
                sensor.kind
            ));
        }
    }
    warnings
}

fn kind(observation: &Observation, format: ImageFormat) -> Result<SensorKind, String> {
    let shape = &observation.shape;
    let size = |axis: usize| usize::try_from(shape[axis]).unwrap_or(usize::MAX);
    let kind = match shape.len() {
        1 => SensorKind::Vector { len: size(0) },
        2 if matches!(observation.properties[..], [VARIABLE_SIZE, _]) => {
            SensorKind::Entities { capacity: size(0), features: size(1) }
        }
        3 if format.is_channels_last(observation) => {
            SensorKind::Image { height: size(0), width: size(1), channels: size(2) }
        }
        3 => SensorKind::Image { channels: size(0), height: size(1), width: size(2) },
        axes => {
            return Err(format!(
                "it has {axes} axes but is not a vector, an image or a Buffer Sensor; use one of those"
            ));
        }
    };
    if kind.count() > MAX_SENSOR_VALUES || (0..shape.len()).any(|axis| size(axis) > MAX_SENSOR_VALUES) {
        return Err(format!("its shape {shape:?} is negative or has more than {MAX_SENSOR_VALUES} values"));
    }
    if kind.count() == 0 && shape.len() > 1 {
        return Err(format!("it is {kind}; remove it or give it a size"));
    }
    Ok(kind)
}

/// The numbers that one record unpacks to.
pub fn values_per_record(spec: &BehaviorSpec) -> usize {
    spec.sensors.iter().map(|sensor| sensor.kind.count()).sum::<usize>() + spec.actions.choices()
}

/// Adds the agents' records to their team. After an error the team may hold part of a row.
pub fn append(
    team: &mut Team,
    player: u32,
    agents: &[AgentInfo],
    format: ImageFormat,
    workers: &Workers,
) -> Result<(), String> {
    let spec = team.spec.clone();
    if values_per_record(&spec).saturating_mul(agents.len()) > MAX_MESSAGE_VALUES {
        return Err(format!(
            "one step of its {} agents holds more than {MAX_MESSAGE_VALUES} values; use fewer agents or smaller \
             sensors",
            agents.len()
        ));
    }
    let images = workers.decode(check_and_find_images(&spec, agents, format)?);
    let mut next_image = 0;
    let mut values = Vec::new();
    for agent in agents {
        for (index, column) in team.observations.columns.iter_mut().enumerate() {
            let kind = spec.sensors[index].kind;
            let pushed = if let SensorKind::Image { .. } = kind {
                next_image += 1;
                match images.pixels(next_image - 1) {
                    Ok(Pixels::Bytes(bytes)) => column.push_bytes(bytes),
                    Ok(Pixels::Floats(floats)) => column.push(floats),
                    Err(cause) => return Err(blame(&spec, index, agent, cause)),
                }
            } else {
                let floats = images::floats(&agent.observations[index], kind.count());
                values.clear();
                values.extend(floats.map_err(|cause| blame(&spec, index, agent, &cause))?);
                column.push(&values)
            };
            pushed.map_err(|cause| blame(&spec, index, agent, &cause.to_string()))?;
        }
        // An agent that has never set a mask sends none.
        if agent.forbidden.len() == spec.actions.choices() {
            team.push(record(player, agent), Some(&mut agent.forbidden.iter().map(|&byte| byte == 0)));
        } else {
            team.push(record(player, agent), None);
        }
    }
    Ok(())
}

/// Checks that every agent has the sensors of `spec`, and returns all their images in order.
fn check_and_find_images(
    spec: &BehaviorSpec,
    agents: &[AgentInfo],
    format: ImageFormat,
) -> Result<Vec<Image>, String> {
    let mut images = Vec::new();
    for agent in agents {
        if agent.observations.len() != spec.sensors.len() {
            return Err(format!(
                "agent {} has {} sensors where others have {}; {SAME_SENSORS}",
                agent.id,
                agent.observations.len(),
                spec.sensors.len()
            ));
        }
        for (index, (observation, sensor)) in agent.observations.iter().zip(&spec.sensors).enumerate() {
            let own = kind(observation, format).map_err(|cause| blame(spec, index, agent, &cause))?;
            if own != sensor.kind {
                let cause = format!("it is {own} where others are {}; {SAME_SENSORS}", sensor.kind);
                return Err(blame(spec, index, agent, &cause));
            }
            if let SensorKind::Image { height, width, channels } = own {
                images.push(Image {
                    observation: observation.clone(),
                    height,
                    width,
                    channels,
                    declared_channels_last: format.is_channels_last(observation),
                    order: format.order,
                });
            }
        }
    }
    Ok(images)
}

fn blame(spec: &BehaviorSpec, sensor: usize, agent: &AgentInfo, cause: &str) -> String {
    format!("{} of agent {}: {cause}", spec.sensors[sensor].describe(sensor), agent.id)
}

fn record(player: u32, agent: &AgentInfo) -> Record {
    let status = match (agent.done, agent.max_step_reached) {
        (false, _) => Status::Deciding,
        (true, false) => Status::Ended,
        (true, true) => Status::Interrupted,
    };
    Record {
        agent: AgentId { player, id: agent.id },
        status,
        reward: agent.reward,
        group: agent.group_id,
        group_reward: agent.group_reward,
    }
}
