//! Self-play: one team learns against past versions of the policy, and is rated by ELO.

use lanista_graph::{Distribution, NoiseKey};
use serde::{Deserialize, Serialize};

use crate::settings::SelfPlay;

/// One behaviour's self-play, apart from the snapshots' weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct League {
    /// The rating of the latest policy.
    pub elo: f64,
    /// The rating of each snapshot.
    pub snapshot_elos: Vec<f64>,
    /// Where the next snapshot goes, in the ring of `window`.
    pub next_slot: usize,
    /// For each opposing team, the snapshot that it plays with, or `None` for the latest policy.
    pub opponents: Vec<Option<usize>>,
    /// The steps taken by teams that were not learning.
    pub ghost_steps: u64,
    /// The step of the last snapshot.
    pub last_save: u64,
    /// The ghost step of the last change of opponents.
    pub last_swap: u64,
    /// The step at which this behaviour last handed over to another team.
    pub last_team_change: u64,
    /// Counts the changes of opponents, and keys their draws.
    pub swaps: u64,
}

impl League {
    /// A league that starts at `step`, as if everything had just happened.
    pub fn new(elo: f64, step: u64) -> League {
        League { elo, last_save: step, last_team_change: step, ..League::default() }
    }

    /// The slot to put the latest policy into, if a snapshot is due.
    pub(crate) fn save_if_due(&mut self, settings: &SelfPlay, step: u64) -> Option<usize> {
        if step.saturating_sub(self.last_save) <= settings.save_steps && !self.snapshot_elos.is_empty() {
            return None;
        }
        let slot = (self.next_slot % settings.window).min(self.snapshot_elos.len());
        if slot == self.snapshot_elos.len() {
            self.snapshot_elos.push(self.elo);
        }
        self.snapshot_elos[slot] = self.elo;
        self.next_slot = slot + 1;
        self.last_save = step;
        Some(slot)
    }

    pub(crate) fn change_team_if_due(&mut self, settings: &SelfPlay, step: u64) -> bool {
        let is_due = step.saturating_sub(self.last_team_change) > settings.team_change();
        if is_due {
            self.last_team_change = step;
        }
        is_due
    }

    /// Lets each opponent draw anew, if that is due or `forced`, and says whether it did.
    pub(crate) fn swap_if_due(&mut self, settings: &SelfPlay, forced: bool, key: NoiseKey) -> bool {
        if !forced && self.ghost_steps.saturating_sub(self.last_swap) <= settings.swap_steps {
            return false;
        }
        self.last_swap = self.ghost_steps;
        self.swaps += 1;
        let key = key.named("opponent").with(self.swaps);
        // Snapshots beyond a window that has shrunk are carried along, but never renewed.
        let choices = self.snapshot_elos.len().min(settings.window);
        for (opponent, draw) in self.opponents.iter_mut().zip((0..).step_by(2)) {
            let is_latest =
                f64::from(key.sample(Distribution::Uniform, draw)) < settings.play_against_latest_model_ratio;
            *opponent = (!is_latest).then(|| key.below(choices, draw + 1));
        }
        true
    }

    /// The rating of whoever an opponent plays as.
    pub(crate) fn opponent_elo(&mut self, opponent: usize) -> &mut f64 {
        let slot = self.opponents.get(opponent).copied().flatten();
        slot.and_then(|slot| self.snapshot_elos.get_mut(slot)).unwrap_or(&mut self.elo)
    }
}

/// What the learner gains and its opponent loses by a game whose last reward was `reward`.
pub(crate) fn elo_change(own: f64, opponent: f64, reward: f32) -> f64 {
    let result = if reward == 0.0 { 0.5 } else { f64::from(u8::from(reward > 0.0)) };
    result - 1.0 / (1.0 + 10f64.powf((opponent - own) / 400.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_hundred_points_are_odds_of_ten_to_one() {
        assert_eq!([1.0, 0.0, -1.0].map(|reward| elo_change(1200.0, 1200.0, reward)), [0.5, 0.0, -0.5]);
        assert!((elo_change(1600.0, 1200.0, 0.1) - 1.0 / 11.0).abs() < 1e-12);
    }

    #[test]
    fn snapshots_fill_a_ring_and_each_opponent_draws_its_own_by_the_ratio() {
        let settings = SelfPlay {
            save_steps: 10,
            window: 3,
            play_against_latest_model_ratio: 0.25,
            ..SelfPlay::default()
        };
        let mut league = League { opponents: vec![None; 2], ..League::new(1200.0, 0) };
        let slots: Vec<_> =
            (0..50).filter_map(|step| Some((step, league.save_if_due(&settings, step)?))).collect();
        assert_eq!(slots, [(0, 0), (11, 1), (22, 2), (33, 0), (44, 1)]);

        let mut pairs = [[0; 4]; 4];
        for _ in 0..16_000 {
            league.swap_if_due(&settings, true, NoiseKey::new(1));
            pairs[league.opponents[0].unwrap_or(3)][league.opponents[1].unwrap_or(3)] += 1;
        }
        assert!(pairs.as_flattened().iter().all(|count| (880..1120).contains(count)), "{pairs:?}");
    }
}
