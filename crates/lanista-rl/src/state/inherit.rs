//! Starts a behaviour from an earlier state, whose game and settings may differ.

use super::{Progress, State};
use crate::error::Error;
use crate::model::Model;
use crate::networks::{Transfer, WarmStart};

impl State {
    /// Takes over every weight of `earlier` that still applies. To `resume` also takes its counters, self-play and
    /// buffer. On an error nothing has changed.
    pub fn inherit(&mut self, earlier: State, resume: bool) -> Result<Transfer, Error> {
        let model = self.model.clone();
        let warm_start = WarmStart::new(earlier.model.side(), model.side(), resume)?;
        let fresh_policy = self.weights.only(&model.policy.params);
        let mut transfer = warm_start.carry_weights(&earlier.weights, &mut self.weights);
        warm_start.carry_moments(&earlier.moments, &mut self.moments);
        model.policy.normalizer.write(&self.moments, &mut self.weights);
        if !resume {
            return Ok(transfer);
        }

        self.progress = Progress { seed: self.progress.seed, ..earlier.progress };
        if earlier.model.settings.algorithm.name() != model.settings.algorithm.name() {
            self.progress.schedule.clear();
        }
        if transfer.policy_is_whole {
            for snapshot in &earlier.snapshots {
                let mut carried = fresh_policy.clone();
                warm_start.carry_weights(snapshot, &mut carried);
                self.snapshots.push(carried);
            }
        } else {
            // They describe a policy that no longer exists.
            self.progress.smoothed_return = None;
            self.progress.best = None;
            self.progress.recent_returns.clear();
            if self.progress.league.take().is_some() {
                transfer.lost.push("self-play starts afresh, without its ELO and its past opponents".into());
            }
        }

        let steps: usize = earlier.buffer.iter().map(|experience| experience.trajectory.steps()).sum();
        let misfit = buffer_misfit(&earlier.model, &model, transfer.policy_is_whole).or_else(|| {
            let fits = warm_start.keeps_sensor_order()
                && earlier.buffer.iter().all(|experience| model.could_have_made(experience));
            (!fits).then_some("the sensors, actions or memory_size have changed")
        });
        match misfit {
            None => self.buffer = earlier.buffer,
            Some(_) if steps == 0 => {}
            Some(cause) => {
                let buffer = match earlier.model.settings.algorithm.saves_replay_buffer() {
                    Some(_) => format!("its replay buffer of {steps} steps is"),
                    None => format!("the {steps} steps that it had not yet learnt from are"),
                };
                transfer.lost.push(format!("{buffer} not used, since {cause}"));
            }
        }
        Ok(transfer)
    }
}

/// Why stored steps would mean something else to the new model, even if their sizes fit.
fn buffer_misfit(old: &Model, new: &Model, policy_is_whole: bool) -> Option<&'static str> {
    let is_on_policy = new.settings.algorithm.saves_replay_buffer().is_none();
    if old.settings.algorithm.name() != new.settings.algorithm.name() {
        Some("trainer_type has changed")
    } else if old.policy.settings.sequence_length() != new.policy.settings.sequence_length() {
        Some("sequence_length has changed")
    } else if is_on_policy && old.settings.reward_signals.names() != new.settings.reward_signals.names() {
        Some("the reward signals have changed")
    } else if is_on_policy && !policy_is_whole {
        Some("another network played them")
    } else {
        None
    }
}
