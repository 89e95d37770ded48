//! What a checkpoint says of itself, and the JSON that it is stored as.

use std::collections::BTreeMap;

use lanista_rl::env::{Actions, BehaviorSpec, Sensor, SensorKind};
use lanista_rl::settings::Settings;
use lanista_rl::state::{Checkpoint, CheckpointReason, League, LessonProgress, Progress, RunProgress, Score};
use lanista_unity::Package;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Result;

/// Everything but the tensors.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The Behavior Name.
    pub behavior: String,
    /// The Unity package that the game had.
    pub package: Package,
    /// Why it was taken.
    pub reason: CheckpointReason,
    /// Seconds since 1970.
    pub created: f64,
    /// The mean return of the episodes since the last update.
    pub reward: Option<f64>,
    /// The game's sensors and actions.
    pub spec: BehaviorSpec,
    /// What it was trained with.
    pub settings: Settings,
    /// Without the recent returns, which are a tensor.
    pub progress: Progress,
    /// The run's lessons, teams and count of checkpoints.
    pub run: RunProgress,
    /// How many past policies of self-play it holds.
    pub snapshots: usize,
    /// The checksum of each of the buffer's files, which is also in that file's name.
    pub buffer: Vec<u32>,
}

impl Header {
    pub(super) fn new(behavior: &str, package: Package, checkpoint: &Checkpoint, buffer: Vec<u32>) -> Header {
        let Checkpoint { state, run, reason, reward } = checkpoint;
        Header {
            behavior: behavior.to_owned(),
            package,
            reason: *reason,
            created: crate::now(),
            reward: reward.filter(|reward| reward.is_finite()),
            spec: state.model.spec().clone(),
            settings: state.model.settings.clone(),
            progress: Progress { recent_returns: Default::default(), ..state.progress.clone() },
            run: run.clone(),
            snapshots: state.snapshots.len(),
            buffer,
        }
    }

    pub(super) fn to_json(&self) -> Result<String> {
        let Header {
            behavior,
            package,
            reason,
            created,
            reward,
            spec,
            settings,
            progress,
            run,
            snapshots,
            buffer,
        } = self.clone();
        let stored = Stored {
            behavior,
            package,
            reason,
            created,
            reward,
            spec: spec.into(),
            settings,
            progress: progress.into(),
            run: run.into(),
            snapshots,
            buffer,
        };
        Ok(serde_json::to_string(&stored)?)
    }

    pub(super) fn from_json(text: &str) -> Result<Header> {
        Ok(serde_json::from_str::<Stored>(text)?.into())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    behavior: String,
    package: Package,
    #[serde(with = "Reason")]
    reason: CheckpointReason,
    created: f64,
    reward: Option<f64>,
    spec: StoredSpec,
    /// As in a configuration file.
    settings: Settings,
    progress: StoredProgress,
    run: StoredRun,
    snapshots: usize,
    #[serde(deserialize_with = "checksums")]
    buffer: Vec<u32>,
}

/// Before format 3 a buffer was one file, or `null`.
fn checksums<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u32>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Checksums {
        One(Option<u32>),
        Several(Vec<u32>),
    }
    Ok(match Checksums::deserialize(deserializer)? {
        Checksums::One(checksum) => checksum.into_iter().collect(),
        Checksums::Several(checksums) => checksums,
    })
}

impl From<Stored> for Header {
    fn from(stored: Stored) -> Header {
        let Stored {
            behavior,
            package,
            reason,
            created,
            reward,
            spec,
            settings,
            progress,
            run,
            snapshots,
            buffer,
        } = stored;
        Header {
            behavior,
            package,
            reason,
            created,
            reward,
            spec: spec.into(),
            settings,
            progress: progress.into(),
            run: run.into(),
            snapshots,
            buffer,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CheckpointReason", rename_all = "snake_case")]
enum Reason {
    Scheduled,
    Autosave,
    Best,
    Final,
}

/// JSON writes a number that is not finite as `null`. No counter is worth losing the weights for, so that reads as 0.
fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(0.0))
}

#[derive(Serialize, Deserialize)]
struct Number(#[serde(deserialize_with = "number")] f64);

#[derive(Serialize, Deserialize)]
struct StoredSpec {
    sensors: Vec<StoredSensor>,
    #[serde(with = "StoredActions")]
    actions: Actions,
}

#[derive(Serialize, Deserialize)]
struct StoredSensor {
    name: String,
    #[serde(with = "StoredKind")]
    kind: SensorKind,
    goal: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SensorKind", rename_all = "snake_case")]
enum StoredKind {
    Vector { len: usize },
    Image { height: usize, width: usize, channels: usize },
    Entities { capacity: usize, features: usize },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Actions")]
struct StoredActions {
    continuous: usize,
    branches: Vec<usize>,
}

impl From<BehaviorSpec> for StoredSpec {
    fn from(BehaviorSpec { sensors, actions }: BehaviorSpec) -> StoredSpec {
        let sensors =
            sensors.into_iter().map(|Sensor { name, kind, goal }| StoredSensor { name, kind, goal });
        StoredSpec { sensors: sensors.collect(), actions }
    }
}

impl From<StoredSpec> for BehaviorSpec {
    fn from(StoredSpec { sensors, actions }: StoredSpec) -> BehaviorSpec {
        let sensors =
            sensors.into_iter().map(|StoredSensor { name, kind, goal }| Sensor { name, kind, goal });
        BehaviorSpec { sensors: sensors.collect(), actions }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredProgress {
    seed: u64,
    step: u64,
    inferences: u64,
    updates: u64,
    optimizer_steps: u64,
    schedule: BTreeMap<String, Number>,
    league: Option<WrappedLeague>,
    smoothed_return: Option<WrappedScore>,
    best: Option<WrappedScore>,
}

#[derive(Serialize, Deserialize)]
struct WrappedLeague(#[serde(with = "StoredLeague")] League);

#[derive(Serialize, Deserialize)]
#[serde(remote = "League")]
struct StoredLeague {
    elo: f64,
    snapshot_elos: Vec<f64>,
    next_slot: usize,
    opponents: Vec<Option<usize>>,
    ghost_steps: u64,
    last_save: u64,
    last_swap: u64,
    last_team_change: u64,
    swaps: u64,
}

#[derive(Serialize, Deserialize)]
struct WrappedScore(#[serde(with = "StoredScore")] Score);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Score")]
struct StoredScore {
    conditions: String,
    #[serde(deserialize_with = "number")]
    value: f64,
}

impl From<Progress> for StoredProgress {
    fn from(progress: Progress) -> StoredProgress {
        let Progress {
            seed,
            step,
            inferences,
            updates,
            optimizer_steps,
            schedule,
            recent_returns: _,
            league,
            smoothed_return,
            best,
        } = progress;
        StoredProgress {
            seed,
            step,
            inferences,
            updates,
            optimizer_steps,
            schedule: schedule.into_iter().map(|(name, value)| (name, Number(value))).collect(),
            league: league.map(WrappedLeague),
            smoothed_return: smoothed_return.map(WrappedScore),
            best: best.map(WrappedScore),
        }
    }
}

impl From<StoredProgress> for Progress {
    fn from(stored: StoredProgress) -> Progress {
        Progress {
            seed: stored.seed,
            step: stored.step,
            inferences: stored.inferences,
            updates: stored.updates,
            optimizer_steps: stored.optimizer_steps,
            schedule: stored.schedule.into_iter().map(|(name, value)| (name, value.0)).collect(),
            recent_returns: Default::default(),
            league: stored.league.map(|league| league.0),
            smoothed_return: stored.smoothed_return.map(|score| score.0),
            best: stored.best.map(|score| score.0),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredRun {
    serial: u64,
    /// Each parameter's lesson, and its smoothed measure.
    lessons: BTreeMap<String, (usize, Number)>,
    rotation: Vec<i32>,
}

impl From<RunProgress> for StoredRun {
    fn from(RunProgress { serial, lessons, rotation }: RunProgress) -> StoredRun {
        let lessons =
            lessons.into_iter().map(|(name, lesson)| (name, (lesson.number, Number(lesson.measure))));
        StoredRun { serial, lessons: lessons.collect(), rotation: rotation.into() }
    }
}

impl From<StoredRun> for RunProgress {
    fn from(StoredRun { serial, lessons, rotation }: StoredRun) -> RunProgress {
        let lessons = lessons
            .into_iter()
            .map(|(name, (number, Number(measure)))| (name, LessonProgress { number, measure }));
        RunProgress { serial, lessons: lessons.collect(), rotation: rotation.into() }
    }
}
