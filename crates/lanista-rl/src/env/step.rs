//! One exchange with a game.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::observations::Observations;
use super::spec::BehaviorSpec;
use crate::error::Error;
use crate::statistics::Aggregation;

/// One exchange with the waiting players.
#[derive(Debug, Default)]
pub struct Step {
    /// The step is reused, and teams keep their positions. A team that is replaced by one with other sensors
    /// or actions makes its behaviour save, and be built again, once no episode of that behaviour is under way.
    pub teams: Vec<Team>,
    /// The players whose episodes were cut off, by a reset or a restart, before these records.
    pub interrupted_players: Vec<u32>,
    /// What the game itself reports, by tag.
    pub statistics: Vec<(String, f32, Aggregation)>,
}

/// The agents of one behaviour on one team.
#[derive(Debug)]
pub struct Team {
    /// The Behavior Name.
    pub behavior: String,
    /// The Team Id.
    pub id: i32,
    /// What its agents see and do.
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

/// Tells an agent from all others of its behaviour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AgentId {
    /// The copy of the game that it is in.
    pub player: u32,
    /// Its number there.
    pub id: i32,
}

/// What one agent reports, apart from its observations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// Who reports.
    pub agent: AgentId,
    /// Whether its episode goes on.
    pub status: Status,
    /// Earned since the agent's last record.
    pub reward: f32,
    /// Agents of one player and team with the same number above zero cooperate.
    pub group: i32,
    /// Earned by its group since the agent's last record.
    pub group_reward: f32,
}

/// Where an agent's episode stands.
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
    /// Empties it for the next exchange.
    pub fn clear(&mut self) {
        self.interrupted_players.clear();
        self.statistics.clear();
        for team in &mut self.teams {
            team.truncate(0);
        }
    }
}

impl Team {
    /// A team with no records yet.
    pub fn new(behavior: &str, id: i32, spec: Arc<BehaviorSpec>) -> Team {
        Team {
            behavior: behavior.to_owned(),
            id,
            observations: Observations::new(&spec),
            spec,
            records: Vec::new(),
            allowed: Vec::new(),
            actions: Vec::new(),
        }
    }

    /// Adds a record whose observations have been pushed. Without a mask, every choice is allowed.
    pub fn push(&mut self, record: Record, allowed: Option<&mut dyn Iterator<Item = bool>>) {
        self.records.push(record);
        match allowed {
            Some(mask) => self.allowed.extend(mask),
            None => self.allowed.extend(std::iter::repeat_n(true, self.spec.actions.choices())),
        }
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

    /// The mask of one record.
    pub fn allowed_at(&self, row: usize) -> &[bool] {
        let choices = self.spec.actions.choices();
        &self.allowed[row * choices..][..choices]
    }

    /// Checks that each record has its observations and its mask.
    pub fn validate(&self) -> Result<(), Error> {
        let records = self.records.len();
        if !self.observations.holds(&self.spec, records) {
            let message = format!("its {records} records do not each have one observation of every sensor");
            return Err(Error::BadStep(message));
        }
        let choices = self.spec.actions.choices();
        if self.allowed.len() != records * choices {
            let message = format!("its {records} records do not each have a mask of {choices} choices");
            return Err(Error::BadStep(message));
        }
        Ok(())
    }
}
