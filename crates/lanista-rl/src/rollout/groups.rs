//! What the members of each cooperating group last did.

use std::collections::{BTreeMap, HashMap};

use super::trajectory::Trajectory;
use crate::env::{AgentId, BehaviorSpec, Observations, Record, Status, Team};

/// The rows of a member's observations.
const ACTED_ON: usize = 0;
const LED_TO: usize = 1;

#[derive(Default)]
pub struct Groups {
    /// By player and group, then by agent.
    groups: HashMap<(u32, i32), BTreeMap<i32, Member>>,
}

/// An agent's latest completed step.
struct Member {
    observations: Observations,
    action: Vec<f32>,
    reward: f32,
    is_playing: bool,
}

impl Groups {
    /// Notes that the record at `row` completes the last action of `trajectory`.
    pub fn report(&mut self, team: &Team, row: usize, trajectory: &Trajectory, keeps_step: bool) {
        let Record { agent, group, reward, status, .. } = team.records[row];
        if group <= 0 {
            return;
        }
        let members = self.groups.entry((agent.player, group)).or_default();
        let member = members.entry(agent.id).or_insert_with(|| Member {
            observations: Observations::new(&team.spec),
            action: Vec::new(),
            reward,
            is_playing: true,
        });
        member.reward = reward;
        member.is_playing = status == Status::Deciding;
        if keeps_step {
            let step = trajectory.steps();
            member.observations.truncate(0);
            member.observations.push_row(&trajectory.observations, step);
            member.observations.push_row(&team.observations, row);
            member.action.clear();
            member.action.extend_from_slice(&trajectory.actions[step * team.spec.actions.columns()..]);
        }
    }

    pub fn leave(&mut self, agent: AgentId, group: i32) {
        if let Some(members) = self.groups.get_mut(&(agent.player, group)) {
            members.remove(&agent.id);
            if members.is_empty() {
                self.groups.remove(&(agent.player, group));
            }
        }
    }

    /// Whether another member of the record's group is still playing.
    pub fn outlive(&self, record: &Record) -> bool {
        self.mates(record).any(|mate| mate.is_playing)
    }

    /// How many mates all members have, added up.
    pub fn total_mates(&self) -> usize {
        self.groups.values().map(|members| members.len() * (members.len() - 1)).sum()
    }

    /// Adds the mates' latest steps to a trajectory.
    pub fn append_steps(&self, record: &Record, spec: &BehaviorSpec, trajectory: &mut Trajectory) {
        let stored = &mut trajectory.mates;
        if stored.ends.is_empty() {
            stored.observations = Observations::new(spec);
        }
        let mut reward = 0.0;
        for mate in self.mates(record) {
            stored.observations.push_row(&mate.observations, ACTED_ON);
            stored.actions.extend_from_slice(&mate.action);
            reward += mate.reward;
        }
        stored.ends.push(stored.actions.len() / spec.actions.columns());
        stored.rewards.push(reward);
    }

    /// Ends a trajectory with what the mates see now.
    pub fn append_last_observations(
        &self,
        record: &Record,
        spec: &BehaviorSpec,
        trajectory: &mut Trajectory,
    ) {
        let stored = &mut trajectory.mates;
        for mate in self.mates(record) {
            stored.observations.push_row(&mate.observations, LED_TO);
            stored.actions.resize(stored.actions.len() + mate.action.len(), 0.0);
        }
        stored.ends.push(stored.actions.len() / spec.actions.columns());
    }

    fn mates(&self, record: &Record) -> impl Iterator<Item = &Member> {
        let members = self.groups.get(&(record.agent.player, record.group)).into_iter().flatten();
        members.filter(|(id, _)| **id != record.agent.id).map(|(_, member)| member)
    }
}
