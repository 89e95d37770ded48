//! Where the ranks of a run hand each other what their games have done.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Run;
use super::observers::{BehaviorBuilder, Observer, Sighting};
use super::reports::TeamReports;
use crate::env::{BehaviorSpec, Environment};
use crate::error::Error;
use crate::learner::Ranks;
use crate::rollout::Report;
use crate::state::State;
use crate::statistics::Aggregation;

/// The longest that a rank plays on between two syncs, and so about the longest that the others wait for it.
const ROUND: Duration = Duration::from_millis(50);
/// An update takes in all that has been gathered, so a round brings no more than this share of an update's steps.
const ROUNDS_PER_UPDATE: usize = 8;

/// What one rank has to tell.
#[derive(Serialize, Deserialize)]
struct Message {
    /// By Behavior Name and Team Id.
    new_teams: Vec<(String, i32, BehaviorSpec, Sighting)>,
    reports: Vec<TeamReports>,
    statistics: Vec<(String, f32, Aggregation)>,
}

impl Run {
    pub(super) fn is_sync_due(&self, ranks: &Ranks) -> bool {
        let steps =
            |report: &Report| if let Report::Closed(trajectory) = report { trajectory.steps() } else { 0 };
        self.last_sync.elapsed() >= ROUND
            || self.slots.iter().flatten().any(|slot| {
                let gathered = slot.reports.iter().map(steps).sum::<usize>() * ranks.count;
                gathered * ROUNDS_PER_UPDATE
                    >= self.behaviors[slot.key.behavior].settings().algorithm.longest_update_interval()
            })
    }

    /// Waits for the other ranks. Everything that changes what is learnt happens in here, alike on all of them.
    pub(super) fn sync(
        &mut self,
        ranks: &Ranks,
        environment: &mut dyn Environment,
        builder: &mut dyn BehaviorBuilder,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        environment.idle();
        let new_teams = self.step.teams.iter().skip(self.slots.len());
        let own = Message {
            new_teams: new_teams
                .map(|team| (team.behavior.clone(), team.id, (*team.spec).clone(), Sighting::of(team)))
                .collect(),
            reports: self.take_reports(),
            statistics: std::mem::take(&mut self.unshared_statistics),
        };
        let messages = match ranks.gather("sync", &own) {
            Err(Error::Replicas(lanista_parallel::Error::Left { replica })) => {
                tracing::info!("Rank {replica} has stopped, so the run ends.");
                self.resources.cancel.cancel();
                return Ok(());
            }
            messages => messages?,
        };
        let mut reports = Vec::new();
        for message in messages {
            for (behavior, team, spec, sighting) in &message.new_teams {
                self.enlist(behavior, *team, spec, *sighting, builder, observer)?;
            }
            self.record_statistics(&message.statistics);
            reports.extend(message.reports);
        }
        self.skip_absent_teams();
        self.learn(reports, environment, observer)?;
        self.last_sync = Instant::now();
        Ok(())
    }
}

/// Gives every rank the first's state, so that only the first needs the checkpoint.
pub fn adopt_first_state(ranks: &Ranks, state: &mut State) -> Result<(), Error> {
    let settings = ranks.gather("settings", &format!("{:?}", state.model.settings))?;
    if let Some(rank) = settings.iter().position(|other| *other != settings[0]) {
        return Err(Error::Unsuitable(format!(
            "rank {rank} has other settings for it than rank 0; give all the same file"
        )));
    }
    if state.model.settings.threaded {
        return Err(Error::Unsuitable(
            "ranks learn in step, so it cannot be threaded; set threaded: false".into(),
        ));
    }
    state.progress = ranks.of_first("progress", || state.progress.clone())?;
    state.moments = ranks.of_first("moments", || state.moments.clone())?;
    state.buffer = ranks.of_first("buffer", || state.buffer.clone())?;

    let policy = &state.model.policy.params;
    let snapshots = ranks.of_first("snapshots", || state.snapshots.len())?;
    state.snapshots.resize(snapshots, state.weights.only(policy));
    for snapshot in &mut state.snapshots {
        ranks.align(snapshot, policy)?;
    }
    let all = state.weights.params().to_vec();
    ranks.align(&mut state.weights, &all)
}
