//! The `self_play` of a configuration file.

use crate::validation::{BadSetting, UNIT, within};

crate::settings!(
    /// One team at a time learns, against past versions of the policy.
    SelfPlay {
        /// Steps between snapshots of the policy.
        save_steps: u64 = 20_000,
        /// Steps before another team learns. Five times `save_steps` unless given.
        team_change: Option<u64> = None,
        /// Opponents' steps between changes of opponent.
        swap_steps: u64 = 2000,
        /// How many snapshots to draw opponents from.
        window: usize = 10,
        /// How likely an opponent is to be the latest policy rather than a snapshot.
        play_against_latest_model_ratio: f64 = 0.5,
        /// The rating of an untrained policy.
        initial_elo: f64 = 1200.0,
    }
);

impl SelfPlay {
    /// The steps before another team learns.
    pub fn team_change(&self) -> u64 {
        self.team_change.unwrap_or(self.save_steps.saturating_mul(5))
    }

    pub(super) fn validate(&self) -> Result<(), BadSetting> {
        within("self_play.window", self.window, 1..=10_000)?;
        within("self_play.initial_elo", self.initial_elo, -1e6..=1e6)
    }

    pub(super) fn warnings(&self, max_steps: u64) -> Vec<BadSetting> {
        let mut warnings = Vec::new();
        if !UNIT.contains(&self.play_against_latest_model_ratio) {
            let key = "self_play.play_against_latest_model_ratio";
            warnings.push(BadSetting::new(key, "is a probability, and should be from 0 to 1"));
        }
        if self.team_change() > max_steps {
            let problem = format!(
                "is {}, more than max_steps ({max_steps}), so an opponent with another Behavior Name stays untrained \
                 for all of this one's training; lower team_change or raise max_steps",
                self.team_change()
            );
            warnings.push(BadSetting::new("self_play.team_change", problem));
        }
        warnings
    }
}
