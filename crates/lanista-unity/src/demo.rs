//! `.demo` files, which Unity's Demonstration Recorder writes.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use lanista_rl::{Actions, BehaviorSpec, Status, Team, Trajectory};
use prost::Message;

use crate::conversation::split_key;
use crate::proto::{self, Action, Brain, DemoHeader, DemoRecord};
use crate::records::{self, ImageFormat};
use crate::{Error, ImageOrder, fail};

/// The largest file that is read, in bytes, and the most values that its observations may unpack to.
pub const MAX_FILE: u64 = 4 << 30;
const MAX_VALUES: usize = 8 << 30;
/// The header's length, and room for the header.
const HEADER_SPACE: usize = 33;

pub struct Demo {
    pub header: DemoHeader,
    pub behavior: String,
    pub spec: BehaviorSpec,
    /// One for each episode, with each observation paired with the action that was chosen for it.
    pub trajectories: Vec<Trajectory>,
}

impl Demo {
    /// A file does not say which package wrote it: `order` is that of uncompressed images declared as planar.
    pub fn parse(mut file: Bytes, order: ImageOrder) -> Result<Demo, Error> {
        let foreign = || Error("it is not a .demo file from Unity's Demonstration Recorder".into());
        let header: DemoHeader =
            delimited(&mut file.slice(..file.len().min(HEADER_SPACE))).ok_or_else(foreign)?;
        file.advance(file.len().min(HEADER_SPACE));
        let brain: Brain = delimited(&mut file)
            .filter(|_| (0..=1).contains(&header.api_version) && header.steps >= 0)
            .ok_or_else(foreign)?;

        let (mut team, mut actions, mut values): (Option<Team>, Vec<Action>, usize) = (None, Vec::new(), 0);
        // A recording that was never closed says it has no steps. A closed one ends with a second header.
        while actions.len() < header.steps as usize || header.steps == 0 && !file.is_empty() {
            let DemoRecord { agent, action } = match delimited(&mut file) {
                Some(record) => record,
                None if header.steps == 0 => break,
                None => fail!(
                    "it is cut short or damaged at step {} of {}; record it again",
                    actions.len(),
                    header.steps
                ),
            };
            let declared_planar = agent
                .observations
                .iter()
                .any(|seen| seen.properties == [1, proto::EQUIVARIANT, proto::EQUIVARIANT]);
            let format = ImageFormat {
                declares_channels_last: true,
                order: if declared_planar { order } else { ImageOrder::ChannelsLast },
            };
            let team = match &mut team {
                Some(team) => team,
                None => team.insert(Team::new(
                    "",
                    0,
                    Arc::new(records::spec(action_space(&brain, &action)?, &agent, format)?),
                )),
            };
            values += team.spec.actions.choices()
                + team.spec.sensors.iter().map(|sensor| sensor.kind.count()).sum::<usize>();
            if values > MAX_VALUES {
                fail!("it unpacks to more than {MAX_VALUES} values");
            }
            let appended = records::append(team, 0, &[agent], format);
            appended.map_err(|cause| Error(format!("step {}: {cause}", actions.len())))?;
            actions.push(action);
        }
        let Some(team) = team else { fail!("it holds no steps; record with Record ticked and Play running") };
        let (trajectories, behavior) = (episodes(&team, &actions)?, split_key(&brain.name).0.to_owned());
        Ok(Demo { header, behavior, spec: (*team.spec).clone(), trajectories })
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
                "it was recorded with {}, but the behaviour has {}; {REMEDY}",
                self.spec.actions,
                spec.actions
            );
        }
        // Old packages recorded an empty vector sensor that newer ones leave out.
        let filled = |spec: &BehaviorSpec| {
            spec.sensors.iter().map(|sensor| sensor.kind).filter(|kind| kind.count() > 0).collect::<Vec<_>>()
        };
        if filled(&self.spec) != filled(spec) {
            let [recorded, wanted] = [&self.spec, spec]
                .map(|spec| filled(spec).iter().map(ToString::to_string).collect::<Vec<_>>().join("; "));
            fail!("it was recorded with sensors of {recorded}, but the behaviour has {wanted}; {REMEDY}");
        }
        let refit = |mut trajectory: Trajectory| {
            let recorded =
                std::mem::replace(&mut trajectory.observations, lanista_rl::Observations::new(spec)).columns;
            let mut recorded =
                recorded.into_iter().zip(&self.spec.sensors).filter(|(_, sensor)| sensor.kind.count() > 0);
            let wanted = trajectory
                .observations
                .columns
                .iter_mut()
                .zip(&spec.sensors)
                .filter(|(_, sensor)| sensor.kind.count() > 0);
            wanted.zip(&mut recorded).for_each(|((column, _), (own, _))| *column = own);
            trajectory
        };
        Ok(self.trajectories.into_iter().map(refit).collect())
    }
}

fn delimited<M: Message + Default>(file: &mut Bytes) -> Option<M> {
    let len = prost::decode_length_delimiter(&mut *file).ok().filter(|&len| len <= file.len())?;
    proto::decode(file.split_to(len), &[&[1]]).ok()
}

/// The recorded action space leaves out the continuous actions of actuator components, which records include.
fn action_space(brain: &Brain, first: &Action) -> Result<Actions, Error> {
    let declared = records::actions(brain)?;
    Ok(Actions { continuous: declared.continuous.max(first.continuous.len()), ..declared })
}

/// A record holds the action that was taken before its observation, so each observation's is in the next.
fn episodes(team: &Team, actions: &[Action]) -> Result<Vec<Trajectory>, Error> {
    let (spec, mut trajectories) = (&*team.spec, Vec::new());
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
            let Action { deprecated, continuous, discrete } = &actions[row];
            let current = continuous.iter().copied().chain(discrete.iter().map(|&choice| choice as f32));
            let action: Vec<f32> = if continuous.is_empty() && discrete.is_empty() {
                deprecated.clone()
            } else {
                current.collect()
            };
            let mut choices = action.iter().skip(spec.actions.continuous).zip(&spec.actions.branches);
            let valid = action.iter().all(|x| x.is_finite())
                && choices.all(|(choice, &size)| (0.0..size as f32).contains(choice));
            if action.len() != spec.actions.columns() || !valid {
                fail!(
                    "step {row} has the action {:?}, which does not fit its {}",
                    &action[..action.len().min(32)],
                    spec.actions
                );
            }
            trajectory.actions.extend(action);
            trajectory.allowed.extend(team.allowed_at(row - 1));
            trajectory.rewards.push(team.records[row].reward);
        }
        if let Some(step) = (0..episode.len()).find(|&step| trajectory.observations.repair(step).is_some()) {
            fail!("step {} has an observation that is NaN or infinite", episode[step]);
        }
        trajectories.push(trajectory);
    }
    Ok(trajectories)
}
