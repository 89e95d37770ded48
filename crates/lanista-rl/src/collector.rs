//! Assembles one team's records and actions into trajectories.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::groups::Groups;
use crate::settings::{Settings, TrainerType};
use crate::{AgentId, Decided, Status, Team, Trajectory};

/// What comes out of a collector.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Closed(Box<Trajectory>),
    /// An episode that had given trajectories was cut off.
    Abandoned(AgentId),
}

pub struct Collector {
    horizon: usize,
    sequence_length: usize,
    keeps_mates: bool,
    agents: HashMap<AgentId, Agent>,
    groups: Groups,
    /// For each record of the current step, whether it plays a part in its agent's trajectory.
    counts: Vec<bool>,
}

struct Agent {
    /// Its last observation is the one being acted on.
    trajectory: Trajectory,
    /// Whether the trajectory holds an action whose outcome is yet to come.
    acted: bool,
    memory: Vec<f32>,
    group: i32,
}

impl Collector {
    pub fn new(settings: &Settings) -> Collector {
        let (agents, groups, counts) = Default::default();
        let (horizon, keeps_mates) = (settings.time_horizon, settings.trainer_type == TrainerType::Poca);
        Collector {
            horizon,
            sequence_length: settings.sequence_length(),
            keeps_mates,
            agents,
            groups,
            counts,
        }
    }

    /// Drops the unfinished trajectories and the memories of a player's agents.
    pub fn interrupt(&mut self, player: u32, reports: &mut Vec<Report>) {
        let mut agents: Vec<AgentId> =
            self.agents.keys().filter(|agent| agent.player == player).copied().collect();
        agents.sort_unstable();
        agents.into_iter().for_each(|agent| self.drop_agent(agent, reports));
    }

    /// Takes in a step's records. Returns a description of each that was not finite, whose agent starts afresh.
    pub fn observe(&mut self, team: &mut Team, exchange: u64, reports: &mut Vec<Report>) -> Vec<String> {
        self.counts.clear();
        self.counts.resize(team.records.len(), true);
        self.fold_decisions_into_later_endings(team);
        let faults = (0..team.records.len()).filter_map(|row| self.screen(team, row, reports)).collect();
        if team.records.iter().any(|record| record.group > 0) {
            self.update_groups(team);
        }
        let mut leavers: Vec<&crate::Record> = Vec::new();
        for (row, record) in team.records.iter().enumerate() {
            if self.counts[row] {
                self.counts[row] = self.take_record(team, row, exchange, reports);
                leavers.extend((record.status != Status::Deciding && record.group > 0).then_some(record));
            }
        }
        leavers.into_iter().for_each(|record| self.groups.leave(record.agent, record.group));
        faults
    }

    /// The episodes under way, each as it stands so far.
    pub fn unfinished_episodes(&self) -> impl Iterator<Item = (AgentId, crate::Totals)> {
        self.agents.iter().map(|(&id, agent)| (id, agent.trajectory.totals))
    }

    /// The memory of each decision of the step last observed.
    pub fn memories<'c>(&'c self, team: &'c Team) -> impl Iterator<Item = &'c [f32]> {
        team.decisions()
            .map(|row| self.agents.get(&team.records[row].agent).map_or(&[][..], |agent| &agent.memory))
    }

    /// Notes what was decided for the step last observed.
    pub fn record(&mut self, team: &Team, decided: &Decided<'_>) {
        let decisions = decided.entropies.len();
        for (index, row) in team.decisions().enumerate().filter(|&(_, row)| self.counts[row]) {
            let Some(agent) = self.agents.get_mut(&team.records[row].agent) else { continue };
            let [action, log_probabilities, memory] =
                [decided.actions, decided.log_probabilities, decided.memories]
                    .map(|all| &all[index * (all.len() / decisions)..][..all.len() / decisions]);
            let trajectory = &mut agent.trajectory;
            trajectory.actions.extend_from_slice(action);
            trajectory.log_probabilities.extend_from_slice(log_probabilities);
            trajectory.allowed.extend_from_slice(team.allowed_at(row));
            agent.memory.resize(memory.len(), 0.0);
            if trajectory.steps().is_multiple_of(self.sequence_length) {
                trajectory.memories.extend_from_slice(&agent.memory);
            }
            agent.memory.copy_from_slice(memory);
            agent.acted = true;
        }
    }

    /// A game can end an episode after asking for a decision, which then never takes effect.
    fn fold_decisions_into_later_endings(&mut self, team: &mut Team) {
        let mut endings: HashMap<AgentId, usize> = HashMap::default();
        for row in (0..team.records.len()).rev() {
            let record = team.records[row];
            if record.status != Status::Deciding {
                endings.insert(record.agent, row);
            } else if let Some(&ending) = endings.get(&record.agent) {
                team.records[ending].reward += record.reward;
                team.records[ending].group_reward += record.group_reward;
                self.counts[row] = false;
            }
        }
    }

    fn screen(&mut self, team: &mut Team, row: usize, reports: &mut Vec<Report>) -> Option<String> {
        let record = team.records[row];
        let what = match team.observations.repair(row) {
            Some((sensor, index)) => {
                format!("value {index} of {}", team.spec.sensors[sensor].describe(sensor))
            }
            None if !(record.reward + record.group_reward).is_finite() => "the reward".to_owned(),
            None => return None,
        };
        self.counts[row] = false;
        self.drop_agent(record.agent, reports);
        Some(format!("{what} of agent {} is NaN or infinite", record.agent.id))
    }

    fn update_groups(&mut self, team: &Team) {
        // In reverse, so that an ending wins over the first decision of the episode after it.
        for (row, record) in team.records.iter().enumerate().rev().filter(|&(row, _)| self.counts[row]) {
            let Some(agent) = self.agents.get(&record.agent).filter(|agent| agent.acted) else { continue };
            self.groups.report(team, row, &agent.trajectory, self.keeps_mates);
        }
    }

    /// Returns whether the agent now waits for the action of this record.
    fn take_record(&mut self, team: &Team, row: usize, exchange: u64, reports: &mut Vec<Report>) -> bool {
        let record = &team.records[row];
        let starting = || {
            let mut trajectory = Trajectory::new(&team.spec, record.agent);
            trajectory.observations.push_row(&team.observations, row);
            trajectory.totals.began = exchange;
            trajectory
        };
        let Some(agent) = self.agents.get_mut(&record.agent) else {
            if record.status == Status::Deciding {
                self.agents.insert(
                    record.agent,
                    Agent { trajectory: starting(), acted: false, memory: Vec::new(), group: record.group },
                );
            }
            return record.status == Status::Deciding;
        };
        if !std::mem::take(&mut agent.acted) {
            return false;
        }
        if agent.group != record.group {
            self.groups.leave(record.agent, std::mem::replace(&mut agent.group, record.group));
        }
        let trajectory = &mut agent.trajectory;
        trajectory.observations.push_row(&team.observations, row);
        trajectory.rewards.push(record.reward + record.group_reward);
        trajectory.totals.reward += f64::from(record.reward);
        trajectory.totals.group_reward += f64::from(record.group_reward);
        trajectory.totals.steps += 1;
        if self.keeps_mates {
            self.groups.append_mates(record, &team.spec, false, trajectory);
        }
        if record.status == Status::Deciding && trajectory.steps() < self.horizon {
            return true;
        }

        if self.keeps_mates {
            self.groups.append_mates(record, &team.spec, true, trajectory);
        }
        (trajectory.ending, trajectory.totals.outlived) = (record.status, self.groups.outlive(record));
        let next = if record.status == Status::Deciding {
            Trajectory { totals: trajectory.totals, ..starting() }
        } else {
            Trajectory::default()
        };
        let mut closed = std::mem::replace(trajectory, next);
        closed.observations.shrink_to_fit();
        closed.mates.observations.shrink_to_fit();
        reports.push(Report::Closed(closed.into()));
        if record.status != Status::Deciding {
            self.agents.remove(&record.agent);
        }
        record.status == Status::Deciding
    }

    fn drop_agent(&mut self, id: AgentId, reports: &mut Vec<Report>) {
        let Some(Agent { trajectory, group, .. }) = self.agents.remove(&id) else { return };
        self.groups.leave(id, group);
        if trajectory.totals.steps > trajectory.steps() as u64 {
            reports.push(Report::Abandoned(id));
        }
    }
}
