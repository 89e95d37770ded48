//! One behaviour's past policies, and those of them that its opposing teams play with.

use lanista_graph::{NoiseKey, Weights};

use crate::settings::SelfPlay;
use crate::state::League;

#[derive(Default)]
pub struct Opponents {
    pub snapshots: Vec<Weights>,
    /// One for each of [`League::opponents`], as it was when it was drawn.
    policies: Vec<Weights>,
}

impl Opponents {
    pub fn new(snapshots: Vec<Weights>) -> Opponents {
        Opponents { snapshots, policies: Vec::new() }
    }

    /// Makes room for this many opposing teams. One that has not drawn yet plays with the `latest` policy.
    pub fn seat(&mut self, teams: usize, league: &mut League, latest: &Weights) {
        league.snapshot_elos.resize(self.snapshots.len(), league.elo);
        league.opponents.resize(teams.max(league.opponents.len()), None);
        for slot in &league.opponents[self.policies.len()..] {
            self.policies.push(slot.and_then(|slot| self.snapshots.get(slot)).unwrap_or(latest).clone());
        }
    }

    pub fn policy(&self, opponent: usize) -> &Weights {
        &self.policies[opponent]
    }

    pub fn save_if_due(&mut self, league: &mut League, settings: &SelfPlay, step: u64, latest: &Weights) {
        match league.save_if_due(settings, step) {
            Some(slot) if slot < self.snapshots.len() => self.snapshots[slot] = latest.clone(),
            Some(_) => self.snapshots.push(latest.clone()),
            None => {}
        }
    }

    pub fn swap_if_due(
        &mut self,
        league: &mut League,
        settings: &SelfPlay,
        forced: bool,
        key: NoiseKey,
        latest: &Weights,
    ) {
        if league.swap_if_due(settings, forced, key) {
            self.policies.clear();
            self.seat(0, league, latest);
        }
    }
}
