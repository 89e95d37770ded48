//! Where the ranks of a run hand each other what their games have done.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Hooks, Parcel, Run};
use crate::collector::Report;
use crate::{Aggregation, BehaviorSpec, Environment, Error, Ranks};

/// The longest that a rank plays on before it meets the others, and so about the longest that they wait for it.
const ROUND: Duration = Duration::from_millis(50);
/// An update takes in all that has been gathered, so a round brings no more than this share of a buffer.
const ROUNDS_PER_BUFFER: usize = 8;

#[derive(Serialize, Deserialize)]
struct Post {
    newcomers: Vec<(String, i32, BehaviorSpec)>,
    parcels: Vec<Parcel>,
    statistics: Vec<(String, f32, Aggregation)>,
}

impl Run {
    pub(super) fn is_meeting_due(&self, ranks: &Ranks) -> bool {
        let steps =
            |report: &Report| if let Report::Closed(trajectory) = report { trajectory.steps() } else { 0 };
        self.last_meeting.elapsed() >= ROUND
            || self.seats.iter().any(|seat| {
                let gathered = seat.reports.iter().map(steps).sum::<usize>() * ranks.count;
                gathered * ROUNDS_PER_BUFFER >= self.trainers[seat.trainer].settings().sizes_and_rate().1
            })
    }

    /// Waits for the other ranks. Everything that changes what is learnt happens in here, alike on all of them.
    pub(super) fn meet(
        &mut self,
        ranks: &Ranks,
        environment: &mut dyn Environment,
        hooks: &mut dyn Hooks,
    ) -> Result<(), Error> {
        environment.idle();
        let newcomers = self.step.teams[self.seats.len()..].iter();
        let post = Post {
            newcomers: newcomers.map(|team| (team.behavior.clone(), team.id, (*team.spec).clone())).collect(),
            parcels: self.take_parcels(),
            statistics: std::mem::take(&mut self.unshared),
        };
        let posts = match ranks.gather("meeting", &post) {
            Err(Error::Replicas(lanista_parallel::Error::Left { replica })) => {
                tracing::info!("Rank {replica} has stopped, so the run ends.");
                self.disbanded = true;
                return Ok(());
            }
            posts => posts?,
        };
        let mut parcels = Vec::new();
        for post in posts {
            for (behavior, team, spec) in &post.newcomers {
                self.enlist(behavior, *team, spec, hooks)?;
            }
            self.record(&post.statistics);
            parcels.extend(post.parcels);
        }
        self.learn(parcels, environment, hooks)?;
        self.last_meeting = Instant::now();
        Ok(())
    }
}
