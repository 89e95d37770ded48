//! What the members of each cooperating group last did.

use std::collections::{BTreeMap, HashMap};

use crate::{AgentId, BehaviorSpec, Observations, Record, Status, Team, Trajectory};

#[derive(Default)]
pub struct Groups {
    /// By player and group, then by agent.
    groups: HashMap<(u32, i32), BTreeMap<i32, Member>>,
}

/// An agent's latest completed step.
struct Member {
    /// What it acted on, and what that led to.
    observations: Observations,
    action: Vec<f32>,
    reward: f32,
    playing: bool,
}

impl Groups {
    /// Notes that the record at `row` completes the last action of `trajectory`. `detailed` keeps that step.
    pub fn report(&mut self, team: &Team, row: usize, trajectory: &Trajectory, detailed: bool) {
        let Record { agent, group, reward, status, .. } = team.records[row];
        if group <= 0 {
            return;
        }
        let newcomer = || Member {
            observations: Observations::new(&team.spec),
            action: Vec::new(),
            reward,
            playing: true,
        };
        let member =
            self.groups.entry((agent.player, group)).or_default().entry(agent.id).or_insert_with(newcomer);
        (member.reward, member.playing) = (reward, status == Status::Deciding);
        if detailed {
            member.observations.truncate(0);
            member.observations.push_row(&trajectory.observations, trajectory.steps());
            member.observations.push_row(&team.observations, row);
            member.action.clear();
            member
                .action
                .extend_from_slice(&trajectory.actions[trajectory.steps() * team.spec.actions.columns()..]);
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
        self.mates(record).any(|mate| mate.playing)
    }

    /// Adds the mates' latest steps to a trajectory or, for its `last` observation, what they see now.
    pub fn append_mates(
        &self,
        record: &Record,
        spec: &BehaviorSpec,
        last: bool,
        trajectory: &mut Trajectory,
    ) {
        let (all, mut reward) = (&mut trajectory.mates, 0.0);
        if all.ends.is_empty() {
            all.observations = Observations::new(spec);
        }
        for mate in self.mates(record) {
            all.observations.push_row(&mate.observations, last.into());
            all.actions.extend(mate.action.iter().map(|&x| if last { 0.0 } else { x }));
            reward += mate.reward;
        }
        all.ends.push(all.actions.len() / spec.actions.columns());
        all.rewards.extend((!last).then_some(reward));
    }

    fn mates(&self, record: &Record) -> impl Iterator<Item = &Member> {
        let members = self.groups.get(&(record.agent.player, record.group)).into_iter().flatten();
        members.filter(|(id, _)| **id != record.agent.id).map(|(_, member)| member)
    }
}
