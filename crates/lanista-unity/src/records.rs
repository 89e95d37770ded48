//! Reads behaviours and agents' records, as they come from a player or from a recording.

use lanista_parallel::{Collective, DataParallel, Device};
use lanista_rl::{Actions, AgentId, BehaviorSpec, Record, Sensor, SensorKind, Status, Team};

use crate::images::{self, Pixels};
use crate::proto::{AgentInfo, Brain, EQUIVARIANT, GOAL_SIGNAL, Observation, PNG, VARIABLE_SIZE};
use crate::{Error, ImageOrder, fail};

const MAX_SENSORS: usize = 256;
const MAX_ACTIONS: usize = 1 << 16;
/// In one observation of one sensor, and in all observations of a behaviour in one message.
const MAX_SENSOR_VALUES: usize = 1 << 26;
const MAX_MESSAGE_VALUES: usize = 1 << 29;
/// Decoding is spread over threads that each get at least this many values, about a third of a millisecond.
const VALUES_PER_THREAD: usize = 250_000;

/// How a package lays out images.
#[derive(Clone, Copy, Debug)]
pub struct ImageFormat {
    /// Decides where an observation's own properties do not.
    pub declares_channels_last: bool,
    pub order: ImageOrder,
}

pub fn actions(brain: &Brain) -> Result<Actions, Error> {
    let (continuous, branches) = match (&brain.actions, &brain.deprecated_sizes[..]) {
        (Some(spec), _) if spec.continuous != 0 || spec.branch_count != 0 => {
            (spec.continuous, &spec.branches[..])
        }
        (_, &[size, ..]) if brain.deprecated_is_continuous => (size, &[][..]),
        (_, sizes) => (0, sizes),
    };
    let total = branches
        .iter()
        .chain([&continuous])
        .try_fold(0, |total, &size| Some(total + usize::try_from(size).ok()?.max(1)));
    if total.is_none_or(|total| total > MAX_ACTIONS) {
        fail!("its action sizes are negative or add up to more than {MAX_ACTIONS}");
    }
    Ok(Actions {
        continuous: continuous as usize,
        branches: branches.iter().map(|&size| size as usize).collect(),
    })
}

/// The sensors come from a behaviour's first record.
pub fn spec(actions: Actions, first: &AgentInfo, format: ImageFormat) -> Result<BehaviorSpec, Error> {
    if first.observations.len() > MAX_SENSORS {
        fail!(
            "its agents have {} sensors, and at most {MAX_SENSORS} are supported",
            first.observations.len()
        );
    }
    let sensor = |(index, observation): (usize, &Observation)| {
        let name = String::from_utf8_lossy(&observation.name[..observation.name.len().min(256)]).into_owned();
        let mut sensor =
            Sensor { name, kind: SensorKind::Vector { len: 0 }, goal: observation.kind == GOAL_SIGNAL };
        sensor.kind = kind(observation, format)
            .map_err(|cause| Error(format!("{}: {cause}", sensor.describe(index))))?;
        Ok(sensor)
    };
    Ok(BehaviorSpec {
        sensors: first.observations.iter().enumerate().map(sensor).collect::<Result<_, Error>>()?,
        actions,
    })
}

fn kind(
    Observation { shape, properties, .. }: &Observation,
    format: ImageFormat,
) -> Result<SensorKind, Error> {
    let size = |axis: usize| usize::try_from(shape[axis]).unwrap_or(usize::MAX);
    let kind = match (shape.len(), &properties[..]) {
        (1, _) => SensorKind::Vector { len: size(0) },
        (2, [VARIABLE_SIZE, _]) => SensorKind::Entities { capacity: size(0), features: size(1) },
        (3, properties) => {
            let channels_last = match properties {
                [EQUIVARIANT, EQUIVARIANT, 1] => true,
                [1, EQUIVARIANT, EQUIVARIANT] => false,
                _ => format.declares_channels_last,
            };
            let [height, width, channels] = if channels_last { [0, 1, 2] } else { [1, 2, 0] }.map(size);
            SensorKind::Image { height, width, channels }
        }
        _ => fail!(
            "it has {} axes but is not a vector, an image or a Buffer Sensor; use one of those",
            shape.len()
        ),
    };
    if kind.count() > MAX_SENSOR_VALUES || (0..shape.len()).any(|axis| size(axis) > MAX_SENSOR_VALUES) {
        fail!("its shape {shape:?} is negative or has more than {MAX_SENSOR_VALUES} values");
    }
    if kind.count() == 0 && shape.len() > 1 {
        fail!("it is {kind}; remove it or give it a size");
    }
    Ok(kind)
}

/// Adds the agents' records to their team. After an error the team may hold part of a row.
pub fn append(team: &mut Team, player: u32, agents: &[AgentInfo], format: ImageFormat) -> Result<(), Error> {
    let spec = team.spec.clone();
    let values_each: usize =
        spec.sensors.iter().map(|sensor| sensor.kind.count()).sum::<usize>() + spec.actions.choices();
    if values_each.saturating_mul(agents.len()) > MAX_MESSAGE_VALUES {
        fail!(
            "one step of its {} agents holds more than {MAX_MESSAGE_VALUES} values; use fewer agents or smaller sensors",
            agents.len()
        );
    }
    let blame = |agent: &AgentInfo, sensor: usize, cause| {
        Error(format!("{} of agent {}: {cause}", spec.sensors[sensor].describe(sensor), agent.id))
    };
    let mut images = Vec::new();
    for agent in agents {
        if agent.observations.len() != spec.sensors.len() {
            fail!(
                "agent {} has {} sensors where others have {}; {SAME_SENSORS}",
                agent.id,
                agent.observations.len(),
                spec.sensors.len()
            );
        }
        for (index, (observation, sensor)) in agent.observations.iter().zip(&spec.sensors).enumerate() {
            match kind(observation, format).map_err(|cause| blame(agent, index, cause))? {
                own if own != sensor.kind => {
                    return Err(blame(
                        agent,
                        index,
                        Error(format!("it is {own} where others are {}; {SAME_SENSORS}", sensor.kind)),
                    ));
                }
                SensorKind::Image { height, width, channels } => {
                    images.push((observation, [height, width, channels]))
                }
                _ => {}
            }
        }
    }

    let (mut images, mut values) = (decode_images(&images, format.order)?.into_iter(), Vec::new());
    for agent in agents {
        for (index, (observation, column)) in
            agent.observations.iter().zip(&mut team.observations.columns).enumerate()
        {
            let kind = spec.sensors[index].kind;
            match matches!(kind, SensorKind::Image { .. }).then(|| images.next()).flatten() {
                Some(Ok(Pixels::Bytes(bytes))) => column.push_bytes(&bytes),
                Some(Ok(Pixels::Floats(floats))) => column.push(&floats),
                Some(Err(cause)) => return Err(blame(agent, index, cause)),
                None => {
                    values.clear();
                    values.extend(
                        images::floats(observation, kind.count())
                            .map_err(|cause| blame(agent, index, cause))?,
                    );
                    column.push(&values);
                }
            }
        }
        let status = match (agent.done, agent.max_step_reached) {
            (false, _) => Status::Deciding,
            (true, false) => Status::Ended,
            (true, true) => Status::Interrupted,
        };
        let AgentInfo { id, reward, group_id: group, group_reward, .. } = *agent;
        // An agent that has never set a mask sends none.
        let mut allowed = (agent.forbidden.len() == spec.actions.choices())
            .then(|| agent.forbidden.iter().map(|&byte| byte == 0));
        team.push(
            Record { agent: AgentId { player, id }, status, reward, group, group_reward },
            allowed.as_mut().map(|mask| mask as _),
        );
    }
    Ok(())
}

const SAME_SENSORS: &str = "give all agents with one Behavior Name the same sensors and Behavior Parameters";

fn decode_images(
    images: &[(&Observation, [usize; 3])],
    order: ImageOrder,
) -> Result<Vec<Result<Pixels, Error>>, Error> {
    let decode = |images: &[(&Observation, [usize; 3])]| {
        images.iter().map(|&(image, shape)| images::decode(image, shape, order)).collect::<Vec<_>>()
    };
    let compressed = images.iter().filter(|(image, _)| image.compression == PNG);
    let threads =
        compressed.map(|(_, shape)| shape.iter().product::<usize>()).sum::<usize>() / VALUES_PER_THREAD;
    if threads < 2 {
        return Ok(decode(images));
    }
    let threads = threads.min(std::thread::available_parallelism().map_or(1, usize::from));
    let shares =
        DataParallel::new((), &(0..threads).map(Device::Cpu).collect::<Vec<_>>()).run(|(), replica| {
            let rank = replica.group.rank();
            Ok(decode(&images[images.len() * rank / threads..images.len() * (rank + 1) / threads]))
        });
    Ok(shares.map_err(|error| Error(error.to_string()))?.into_iter().flatten().collect())
}
