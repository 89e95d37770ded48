//! Assembles one team's records and actions into trajectories.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::RolloutNeeds;
use super::groups::Groups;
use super::inference::Decisions;
use super::trajectory::{Totals, Trajectory};
use crate::env::{AgentId, Status, Team};

/// What comes out of a collector. Every episode has a `Began`, and ends in a `Closed` or an `Abandoned`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Began(AgentId),
    Closed(Box<Trajectory>),
    /// An episode was cut off, and its unfinished trajectory dropped.
    Abandoned(AgentId),
}

pub struct Collector {
    time_horizon: usize,
    sequence_length: usize,
    needs: RolloutNeeds,
    agents: HashMap<AgentId, Agent>,
    groups: Groups,
    /// For each record of the current step, whether it plays a part in its agent's trajectory.
    is_used: Vec<bool>,
}

struct Agent {
    /// Its last observation is the one being acted on.
    trajectory: Trajectory,
    /// Whether the trajectory holds an action whose outcome is yet to come.
    has_acted: bool,
    memory: Vec<f32>,
    group: i32,
}

impl Collector {
    pub fn new(time_horizon: usize, sequence_length: usize, needs: RolloutNeeds) -> Collector {
        Collector {
            time_horizon,
            sequence_length,
            needs,
            agents: HashMap::default(),
            groups: Groups::default(),
            is_used: Vec::new(),
        }
    }

    /// Drops the unfinished trajectories and the memories of a player's agents.
    pub fn interrupt(&mut self, player: u32, reports: &mut Vec<Report>) {
        let mut agents: Vec<AgentId> =
            self.agents.keys().filter(|agent| agent.player == player).copied().collect();
        agents.sort_unstable();
        for agent in agents {
            self.abandon(agent, reports);
        }
    }

    /// Takes in a step's records. Describes the first that was not finite; the agent of each starts afresh.
    pub fn observe(&mut self, team: &mut Team, exchange: u64, reports: &mut Vec<Report>) -> Option<String> {
        self.is_used.clear();
        self.is_used.resize(team.records.len(), true);
        self.fold_decisions_into_later_endings(team);
        let mut first_fault = None;
        for row in 0..team.records.len() {
            if let Some(fault) = self.drop_if_not_finite(team, row, reports) {
                first_fault.get_or_insert(fault);
            }
        }
        if team.records.iter().any(|record| record.group > 0) {
            self.update_groups(team);
        }
        let mut leavers = Vec::new();
        for (row, record) in team.records.iter().enumerate() {
            if self.is_used[row] {
                self.is_used[row] = self.take_record(team, row, exchange, reports);
                if record.status != Status::Deciding && record.group > 0 {
                    leavers.push(record);
                }
            }
        }
        for record in leavers {
            self.groups.leave(record.agent, record.group);
        }
        first_fault
    }

    /// The episodes under way, each as it stands so far.
    pub fn unfinished_episodes(&self) -> impl Iterator<Item = (AgentId, Totals)> {
        self.agents.iter().map(|(&id, agent)| (id, agent.trajectory.totals))
    }

    /// The steps in the unfinished trajectories.
    pub fn open_steps(&self) -> usize {
        self.agents.values().map(|agent| agent.trajectory.steps()).sum()
    }

    /// How many mates are stored with a step, on average.
    pub fn mates_per_step(&self) -> f64 {
        if self.needs.mates {
            self.groups.total_mates() as f64 / self.agents.len().max(1) as f64
        } else {
            0.0
        }
    }

    /// The memory of each decision of the step last observed.
    pub fn memories<'c>(&'c self, team: &'c Team) -> impl Iterator<Item = &'c [f32]> {
        team.decisions()
            .map(|row| self.agents.get(&team.records[row].agent).map_or(&[][..], |agent| &agent.memory))
    }

    /// An agent's episode so far.
    pub fn totals(&self, agent: AgentId) -> Totals {
        self.agents.get(&agent).map(|agent| agent.trajectory.totals).unwrap_or_default()
    }

    /// Notes what was decided for the step last observed.
    pub fn record(&mut self, team: &Team, decisions: &Decisions<'_>) {
        let count = decisions.entropies.len();
        for (index, row) in team.decisions().enumerate().filter(|&(_, row)| self.is_used[row]) {
            let Some(agent) = self.agents.get_mut(&team.records[row].agent) else { continue };
            let trajectory = &mut agent.trajectory;
            trajectory.actions.extend_from_slice(row_of(decisions.actions, index, count));
            trajectory.log_probabilities.extend_from_slice(row_of(decisions.log_probabilities, index, count));
            trajectory.allowed.extend_from_slice(team.allowed_at(row));

            let memory = row_of(decisions.memories, index, count);
            agent.memory.resize(memory.len(), 0.0);
            if trajectory.steps().is_multiple_of(self.sequence_length) {
                trajectory.memories.extend_from_slice(&agent.memory);
            }
            agent.memory.copy_from_slice(memory);
            agent.has_acted = true;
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
                self.is_used[row] = false;
            }
        }
    }

    fn drop_if_not_finite(
        &mut self,
        team: &mut Team,
        row: usize,
        reports: &mut Vec<Report>,
    ) -> Option<String> {
        let record = team.records[row];
        let what = match team.observations.repair(row) {
            Some((sensor, index)) => {
                format!("value {index} of {}", team.spec.sensors[sensor].describe(sensor))
            }
            None if !(record.reward + record.group_reward).is_finite() => "the reward".to_owned(),
            None => return None,
        };
        self.is_used[row] = false;
        self.abandon(record.agent, reports);
        Some(format!("{what} of agent {} is NaN or infinite", record.agent.id))
    }

    fn update_groups(&mut self, team: &Team) {
        // In reverse, so that an ending wins over the first decision of the episode after it.
        for (row, record) in team.records.iter().enumerate().rev().filter(|&(row, _)| self.is_used[row]) {
            let Some(agent) = self.agents.get(&record.agent).filter(|agent| agent.has_acted) else {
                continue;
            };
            self.groups.report(team, row, &agent.trajectory, self.needs.mates);
        }
    }

    /// Returns whether the agent now waits for the action of this record.
    fn take_record(&mut self, team: &Team, row: usize, exchange: u64, reports: &mut Vec<Report>) -> bool {
        let record = &team.records[row];
        let goes_on = record.status == Status::Deciding;
        let starting_here = |totals| {
            let mut trajectory = Trajectory { totals, ..Trajectory::new(&team.spec, record.agent) };
            trajectory.observations.push_row(&team.observations, row);
            trajectory
        };
        let Some(agent) = self.agents.get_mut(&record.agent) else {
            if goes_on {
                let trajectory = starting_here(Totals { began: exchange, ..Totals::default() });
                let agent = Agent { trajectory, has_acted: false, memory: Vec::new(), group: record.group };
                self.agents.insert(record.agent, agent);
                reports.push(Report::Began(record.agent));
            }
            return goes_on;
        };
        if !std::mem::take(&mut agent.has_acted) {
            return false;
        }
        if agent.group != record.group {
            self.groups.leave(record.agent, agent.group);
            agent.group = record.group;
        }

        let trajectory = &mut agent.trajectory;
        trajectory.observations.push_row(&team.observations, row);
        trajectory.rewards.push(record.reward + record.group_reward);
        trajectory.totals.reward += f64::from(record.reward);
        trajectory.totals.group_reward += f64::from(record.group_reward);
        trajectory.totals.steps += 1;
        if self.needs.mates {
            self.groups.append_steps(record, &team.spec, trajectory);
        }
        if goes_on && trajectory.steps() < self.time_horizon {
            return true;
        }

        if self.needs.mates {
            self.groups.append_last_observations(record, &team.spec, trajectory);
        }
        if self.needs.last_mask {
            trajectory.allowed.extend_from_slice(team.allowed_at(row));
        }
        trajectory.ending = record.status;
        trajectory.totals.outlived = self.groups.outlive(record);
        let mut closed = std::mem::take(trajectory);
        if goes_on {
            *trajectory = starting_here(closed.totals);
        } else {
            self.agents.remove(&record.agent);
        }
        closed.observations.shrink_to_fit();
        closed.mates.observations.shrink_to_fit();
        reports.push(Report::Closed(closed.into()));
        goes_on
    }

    fn abandon(&mut self, id: AgentId, reports: &mut Vec<Report>) {
        let Some(agent) = self.agents.remove(&id) else { return };
        self.groups.leave(id, agent.group);
        reports.push(Report::Abandoned(id));
    }
}

/// One of `rows` rows of equal width.
fn row_of(values: &[f32], row: usize, rows: usize) -> &[f32] {
    let width = values.len() / rows;
    &values[row * width..][..width]
}
