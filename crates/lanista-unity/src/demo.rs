//! `.demo` files, which Unity's Demonstration Recorder writes.

use std::sync::Arc;

use bytes::Bytes;
use lanista_rl::env::{Actions, BehaviorSpec, Observations, SensorKind, Status, Team};
use lanista_rl::rollout::Trajectory;
use prost::Message;

use crate::conversation::split_key;
use crate::decoding::Workers;
use crate::proto::{self, Action, AgentInfo, Brain, DemoHeader, DemoRecord};
use crate::records::{self, ImageFormat};
use crate::{Error, ImageOrder, fail};

/// The largest file that is read, in bytes.
pub const MAX_FILE: u64 = 4 << 30;
/// The most values that a file's observations may unpack to.
const MAX_VALUES: usize = 8 << 30;
/// The header's length, and room for the header.
const HEADER_SPACE: usize = 33;
const FOREIGN: &str = "it is not a .demo file from Unity's Demonstration Recorder";

/// The contents of one file.
pub struct Demo {
    /// The file's own summary. A recording that was never closed says that it has no steps.
    pub header: DemoHeader,
    /// The recorded agent's Behavior Name.
    pub behavior: String,
    /// The recorded agent's sensors and actions.
    pub spec: BehaviorSpec,
    /// One for each episode, with each observation paired with the action that was chosen for it.
    pub trajectories: Vec<Trajectory>,
}

impl Demo {
    /// A file does not say which package wrote it: `order` is that of uncompressed images declared as planar.
    pub fn parse(mut file: Bytes, order: ImageOrder) -> Result<Demo, Error> {
        let header = take_header(&mut file)?;
        // Closing a recording counts its last episode, so only one that was never closed has neither count.
        let is_unclosed = header.steps == 0 && header.episodes == 0;
        let brain: Brain = match delimited(&mut file) {
            Some(brain) => brain,
            None if header.api_version == 0 => fail!(Recording, "{FOREIGN}"),
            None if header.steps == 0 => return Err(Error::EmptyRecording),
            None => fail!(Recording, "it is cut short or damaged before its first step; record it again"),
        };

        let workers = Workers::default();
        let mut team: Option<Team> = None;
        let mut actions: Vec<Action> = Vec::new();
        // A closed recording ends with a second header, so its records have to be counted.
        while is_unclosed || actions.len() < header.steps as usize {
            let step = actions.len();
            let DemoRecord { agent, action } = match delimited(&mut file) {
                Some(record) => record,
                None if is_unclosed => break,
                None => {
                    fail!(
                        Recording,
                        "it is cut short or damaged at step {step} of {}; record it again",
                        header.steps
                    )
                }
            };
            let format = image_format(&agent, order);
            let team = match &mut team {
                Some(team) => team,
                None => {
                    let spec = first_spec(&brain, &agent, &action, format).map_err(Error::Recording)?;
                    team.insert(Team::new("", 0, Arc::new(spec)))
                }
            };
            if records::values_per_record(&team.spec).saturating_mul(step + 1) > MAX_VALUES {
                fail!(Recording, "it unpacks to more than {MAX_VALUES} values; make a shorter recording");
            }
            records::append(team, 0, &[agent], format, &workers)
                .map_err(|cause| Error::Recording(format!("step {step}: {cause}")))?;
            actions.push(action);
        }
        let team = team.ok_or(Error::EmptyRecording)?;
        Ok(Demo {
            header,
            behavior: split_key(&brain.name).0.to_owned(),
            spec: (*team.spec).clone(),
            trajectories: episodes(&team, &actions)?,
        })
    }

    /// The file that Unity would write for these records, each with the action taken before it.
    pub fn encode(brain: &Brain, records: &[DemoRecord]) -> Vec<u8> {
        let episodes = 1 + records.iter().filter(|record| record.agent.done).count() as i32;
        let mean_reward = records.iter().map(|record| record.agent.reward).sum::<f32>() / episodes as f32;
        let header = DemoHeader {
            api_version: 1,
            name: "Lanista".into(),
            steps: records.len() as i32,
            episodes,
            mean_reward,
        };
        let mut file = header.encode_length_delimited_to_vec();
        file.resize(HEADER_SPACE, 0);
        file.extend(brain.encode_length_delimited_to_vec());
        file.extend(records.iter().flat_map(Message::encode_length_delimited_to_vec));
        file.extend(header.encode_to_vec());
        file
    }

    /// The trajectories as a behaviour with `spec` would have stored them, or how the two differ.
    pub fn fitted_to(self, spec: &BehaviorSpec) -> Result<Vec<Trajectory>, Error> {
        const REMEDY: &str = "record it again with the agent as it is now";
        if self.spec.actions != spec.actions {
            fail!(
                Recording,
                "it was recorded with {}, but the behaviour has {}; {REMEDY}",
                self.spec.actions,
                spec.actions
            );
        }
        if filled_sensors(&self.spec) != filled_sensors(spec) {
            let recorded = describe_sensors(&self.spec);
            let wanted = describe_sensors(spec);
            fail!(
                Recording,
                "it was recorded with sensors of {recorded}, but the behaviour has {wanted}; {REMEDY}"
            );
        }
        let mut trajectories = self.trajectories;
        for trajectory in &mut trajectories {
            let mut fitted = Observations::new(spec);
            for (from, to) in filled_positions(&self.spec).zip(filled_positions(spec)) {
                std::mem::swap(&mut trajectory.observations.columns[from], &mut fitted.columns[to]);
            }
            trajectory.observations = fitted;
        }
        Ok(trajectories)
    }
}

/// The positions of the sensors that hold values. Old packages recorded an empty one that newer ones leave out.
fn filled_positions(spec: &BehaviorSpec) -> impl Iterator<Item = usize> {
    (0..spec.sensors.len()).filter(|&index| spec.sensors[index].kind.count() > 0)
}

fn filled_sensors(spec: &BehaviorSpec) -> Vec<SensorKind> {
    filled_positions(spec).map(|index| spec.sensors[index].kind).collect()
}

fn describe_sensors(spec: &BehaviorSpec) -> String {
    filled_sensors(spec).iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

fn take_header(file: &mut Bytes) -> Result<DemoHeader, Error> {
    // Unity creates the file before it writes anything.
    if file.is_empty() {
        return Err(Error::EmptyRecording);
    }
    // A header is its length, then version 1, then the name. Unity writes it whole even where a long name and
    // large counts take it past its room, which overwrites the Behavior Parameters.
    if let [len, 0x08, 0x01, 0x12, ..] = file[..]
        && usize::from(len) >= HEADER_SPACE
    {
        fail!(
            Recording,
            "it is damaged: Unity wrote its header over its Behavior Parameters, as it does when the name is too \
             long; record it again with a Demonstration Name of at most 12 English letters"
        );
    }
    let mut room = file.split_to(file.len().min(HEADER_SPACE));
    match delimited::<DemoHeader>(&mut room) {
        Some(header) if (0..=1).contains(&header.api_version) && header.steps >= 0 => Ok(header),
        _ => fail!(Recording, "{FOREIGN}"),
    }
}

/// Only packages from 3.0 on declare images as planar, and only those differ in the order they send.
fn image_format(agent: &AgentInfo, planar_order: ImageOrder) -> ImageFormat {
    let planar = [1, proto::EQUIVARIANT, proto::EQUIVARIANT];
    let declares_planar = agent.observations.iter().any(|observation| observation.properties == planar);
    let order = if declares_planar { planar_order } else { ImageOrder::ChannelsLast };
    ImageFormat { declares_channels_last: true, order }
}

/// Takes a message that follows its own length.
fn delimited<M: Message + Default>(file: &mut Bytes) -> Option<M> {
    let len = prost::decode_length_delimiter(&mut *file).ok().filter(|&len| len <= file.len())?;
    proto::decode(file.split_to(len), &[&[1]]).ok()
}

/// The recorded action space leaves out the continuous actions of actuator components, which records include.
fn first_spec(
    brain: &Brain,
    agent: &AgentInfo,
    action: &Action,
    format: ImageFormat,
) -> Result<BehaviorSpec, String> {
    let mut actions = records::actions(brain)?;
    actions.continuous = actions.continuous.max(action.continuous.len());
    records::spec(actions, agent, format)
}

/// A record holds the action that was taken before its observation, so each observation's is in the next.
fn episodes(team: &Team, actions: &[Action]) -> Result<Vec<Trajectory>, Error> {
    let spec = &*team.spec;
    let mut trajectories = Vec::new();
    // Play may have stopped between a last observation and its record's action.
    let is_cut = actions.last().is_some_and(|last| *last == Action::default());
    let rows: Vec<usize> = (0..actions.len() - usize::from(is_cut)).collect();
    for episode in rows
        .split_inclusive(|&row| team.records[row].status != Status::Deciding)
        .filter(|episode| episode.len() > 1)
    {
        let mut trajectory = Trajectory {
            ending: team.records[episode[episode.len() - 1]].status,
            ..Trajectory::new(spec, Default::default())
        };
        for &row in episode {
            trajectory.observations.push_row(&team.observations, row);
        }
        for &row in &episode[1..] {
            let action = action_row(&actions[row]);
            if !fits(&action, &spec.actions) {
                let start = &action[..action.len().min(32)];
                fail!(
                    Recording,
                    "step {row} has the action {start:?}, which does not fit its {}",
                    spec.actions
                );
            }
            trajectory.actions.extend(action);
            trajectory.allowed.extend(team.allowed_at(row - 1));
            trajectory.rewards.push(team.records[row].reward);
        }
        if let Some(step) = (0..episode.len()).find(|&step| trajectory.observations.repair(step).is_some()) {
            fail!(Recording, "step {} has an observation that is NaN or infinite", episode[step]);
        }
        trajectories.push(trajectory);
    }
    Ok(trajectories)
}

fn action_row(action: &Action) -> Vec<f32> {
    if action.continuous.is_empty() && action.discrete.is_empty() {
        return action.deprecated.clone();
    }
    action.continuous.iter().copied().chain(action.discrete.iter().map(|&choice| choice as f32)).collect()
}

fn fits(row: &[f32], actions: &Actions) -> bool {
    let mut choices = row.iter().skip(actions.continuous).zip(&actions.branches);
    row.len() == actions.columns()
        && row.iter().all(|x| x.is_finite())
        && choices.all(|(choice, &size)| (0.0..size as f32).contains(choice))
}
