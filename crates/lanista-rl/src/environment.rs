//! The trainer's view of a game.

use std::sync::Arc;

use lanista_engine::Cause;
use serde::{Deserialize, Serialize};

use crate::{Aggregation, BehaviorSpec, Observations, Sampler};

/// Any number of running copies of a game, called players, each with any number of agents.
pub trait Environment {
    /// Adds the records of the players that are waiting for actions to an emptied `step`. It may return with
    /// none after a short wait, so that the caller can attend to other things.
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause>;

    /// Answers the players of the last [`Environment::observe`] with the actions now in `step`.
    fn act(&mut self, step: &Step) -> Result<(), Cause>;

    /// Sets the game's parameters, and with `reset` also starts every episode anew.
    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause>;

    /// Called now and then while the players wait for a long update.
    fn idle(&mut self) {}
}

/// One exchange with the waiting players. It is reused, so teams keep their positions.
#[derive(Debug, Default)]
pub struct Step {
    pub teams: Vec<Team>,
    /// The players whose episodes were cut off, by a reset or a restart, before these records.
    pub interrupted_players: Vec<u32>,
    /// What the game itself reports.
    pub statistics: Vec<(String, f32, Aggregation)>,
}

/// The agents of one behaviour on one team.
#[derive(Debug)]
pub struct Team {
    pub behavior: String,
    pub id: i32,
    pub spec: Arc<BehaviorSpec>,
    /// In the order they happened. An agent's ending may be followed by its next episode's first decision.
    pub records: Vec<Record>,
    /// One row for each record.
    pub observations: Observations,
    /// For each record, whether each discrete choice may be taken.
    pub allowed: Vec<bool>,
    /// Filled by the trainer: one row for each record that is a decision, as the game should apply it.
    pub actions: Vec<f32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AgentId {
    pub player: u32,
    pub id: i32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub agent: AgentId,
    pub status: Status,
    /// Earned since the agent's last record.
    pub reward: f32,
    /// Agents of one player and team with the same number above zero cooperate.
    pub group: i32,
    pub group_reward: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// The agent needs an action.
    #[default]
    Deciding,
    /// Its episode is over, and nothing more was to be earned.
    Ended,
    /// Its episode ran out of time.
    Interrupted,
}

impl Step {
    pub fn clear(&mut self) {
        self.interrupted_players.clear();
        self.statistics.clear();
        self.teams.iter_mut().for_each(|team| team.truncate(0));
    }
}

impl Team {
    pub fn new(behavior: &str, id: i32, spec: Arc<BehaviorSpec>) -> Team {
        let (observations, behavior) = (Observations::new(&spec), behavior.to_owned());
        Team {
            behavior,
            id,
            spec,
            records: Vec::new(),
            observations,
            allowed: Vec::new(),
            actions: Vec::new(),
        }
    }

    /// Adds a record whose observations have been pushed. Without a mask, every choice is allowed.
    pub fn push(&mut self, record: Record, allowed: Option<&mut dyn Iterator<Item = bool>>) {
        self.records.push(record);
        self.allowed.extend(allowed.into_iter().flatten());
        self.allowed.resize(self.records.len() * self.spec.actions.choices(), true);
    }

    /// Keeps the first `records`, and no actions.
    pub fn truncate(&mut self, records: usize) {
        self.records.truncate(records);
        self.observations.truncate(records);
        self.allowed.truncate(records * self.spec.actions.choices());
        self.actions.clear();
    }

    /// The positions of the records that need an action.
    pub fn decisions(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.records.len()).filter(|&row| self.records[row].status == Status::Deciding)
    }

    pub fn allowed_at(&self, row: usize) -> &[bool] {
        let choices = self.spec.actions.choices();
        &self.allowed[row * choices..][..choices]
    }
}
