//! What a run asks of the program around it: to build behaviours, to store checkpoints, and to watch.

use std::sync::Arc;

use lanista_engine::Cause;
use serde::{Deserialize, Serialize};

use super::behavior::Behavior;
use crate::buffers::Recordings;
use crate::env::{BehaviorSpec, Team};
use crate::rollout::Totals;
use crate::settings::Settings;
use crate::state::{Checkpoint, State};
use crate::statistics::Statistics;

/// Says how each behaviour starts.
pub trait BehaviorBuilder {
    /// Called when a behaviour first appears, and again if its sensors or actions change. By then, its last
    /// checkpoint has been stored and its sink dropped.
    fn build(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<BehaviorSetup, Cause>;

    /// What a run calls. A builder that chooses settings by the game overrides it.
    fn build_sighted(
        &mut self,
        behavior: &str,
        spec: &BehaviorSpec,
        _sighting: Sighting,
    ) -> Result<BehaviorSetup, Cause> {
        self.build(behavior, spec)
    }
}

/// What a behaviour's first records show, besides its sensors and actions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// Whether any of its agents is in a group.
    pub has_groups: bool,
    /// How many agents one player has.
    pub agents: usize,
}

impl Sighting {
    /// What a team's records show.
    pub fn of(team: &Team) -> Sighting {
        let players = || team.decisions().map(|row| team.records[row].agent.player);
        let first_player = players().next();
        Sighting {
            has_groups: team.records.iter().any(|record| record.group > 0),
            agents: players().filter(|&player| Some(player) == first_player).count(),
        }
    }
}

impl<F: FnMut(&str, &BehaviorSpec) -> Result<BehaviorSetup, Cause>> BehaviorBuilder for F {
    fn build(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<BehaviorSetup, Cause> {
        self(behavior, spec)
    }
}

/// Starts every behaviour afresh, and saves nothing.
#[derive(Clone, Debug)]
pub struct Fresh {
    /// The same for all.
    pub settings: Settings,
    /// Fixes the first weights and every later random number.
    pub seed: u64,
}

impl BehaviorBuilder for Fresh {
    fn build(&mut self, _: &str, spec: &BehaviorSpec) -> Result<BehaviorSetup, Cause> {
        Ok(State::new(spec.clone(), self.settings.clone(), self.seed)?.into())
    }
}

/// How a behaviour starts.
pub struct BehaviorSetup {
    /// New, or from a checkpoint.
    pub state: State,
    /// For cloning and GAIL.
    pub recordings: Recordings,
    /// Where its checkpoints go, if anywhere.
    pub sink: Option<CheckpointSink>,
}

impl From<State> for BehaviorSetup {
    fn from(state: State) -> Self {
        BehaviorSetup { state, recordings: Recordings::default(), sink: None }
    }
}

/// Stores a checkpoint. It is called on a worker, for one checkpoint of a behaviour at a time.
pub type CheckpointSink = Arc<dyn Fn(Checkpoint) -> Result<(), Cause> + Send + Sync>;

/// Watches a run, on the thread that steps the game. It cannot change what is learnt.
pub trait Observer {
    /// A behaviour has been built.
    fn began(&mut self, _behavior: &Behavior) {}

    /// A behaviour has taken another `summary_freq` steps.
    fn summary(&mut self, _summary: &Summary<'_>) {}

    /// An episode of a learning team has ended.
    fn episode(&mut self, _behavior: &str, _totals: Totals) {}
}

/// Watches nothing.
impl Observer for () {}

/// What a behaviour has done since its last summary.
pub struct Summary<'r> {
    /// The behaviour as it is now.
    pub behavior: &'r Behavior,
    /// A multiple of `summary_freq`.
    pub step: u64,
    /// Its own statistics, and the game's.
    pub statistics: Statistics,
}
