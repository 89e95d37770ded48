//! Reads format 1. Its header is rewritten as that of format 2.

use lanista_rl::networks::{Moment, Moments};
use lanista_rl::state::State;
use safetensors::SafeTensors;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::header::{Header, Stored};
use super::tensors;
use crate::{Result, bail};

/// The keys that format 2 has changed. All others are as they were.
#[derive(Deserialize)]
struct OldHeader {
    occasion: String,
    course: Value,
    progress: OldProgress,
    snapshots: usize,
    #[serde(flatten)]
    unchanged: Map<String, Value>,
}

#[derive(Deserialize)]
struct OldProgress {
    seed: u64,
    step: u64,
    inferences: u64,
    cadence: Cadence,
    moments: Vec<Vec<OldMoment>>,
    /// `null` for a return beyond `f32`.
    recent_returns: Vec<Option<f32>>,
    league: Option<Map<String, Value>>,
    smoothed_return: Option<OldScore>,
    best: Option<OldScore>,
}

#[derive(Deserialize)]
struct Cadence {
    updates: u64,
    optimizer_steps: u64,
    gathered: u64,
    owed: [f64; 2],
}

#[derive(Deserialize)]
struct OldMoment {
    count: f64,
    mean: f64,
    spread: f64,
}

#[derive(Deserialize)]
struct OldScore {
    lessons_passed: usize,
    value: Option<f64>,
}

pub fn header(text: &str) -> Result<Header> {
    let OldHeader { occasion, course, progress, snapshots, unchanged } = serde_json::from_str(text)?;
    let Cadence { updates, optimizer_steps, gathered, owed } = progress.cadence;
    let league = progress.league.map(|mut league| {
        let opponent = league.remove("opponent");
        league.insert("opponents".into(), json!([opponent]));
        league
    });
    // These means leant towards short episodes, so they match no later conditions.
    let score = |OldScore { lessons_passed, value }| json!({"conditions": format!("format 1, {lessons_passed} lessons passed"), "value": value});

    let mut new = Value::Object(unchanged);
    new["reason"] = json!(if occasion == "precaution" { "autosave" } else { &occasion });
    new["run"] = course;
    new["snapshots"] = json!(snapshots);
    new["progress"] = json!({
        "seed": progress.seed,
        "step": progress.step,
        "inferences": progress.inferences,
        "updates": updates,
        "optimizer_steps": optimizer_steps,
        "schedule": {"gathered": gathered, "owed to policy": owed[0], "owed to reward signals": owed[1]},
        "league": league,
        "smoothed_return": progress.smoothed_return.map(score),
        "best": progress.best.map(score),
    });
    Ok(serde_json::from_value::<Stored>(new)?.into())
}

/// Reads what format 2 keeps in tensors: here the header has the numbers, and each snapshot has tensors of its own.
pub fn fill_rest(state: &mut State, text: &str, file: &SafeTensors<'_>) -> Result<()> {
    let OldHeader { progress, snapshots, .. } = serde_json::from_str(text)?;
    for slot in 0..snapshots {
        let mut snapshot = state.weights.only(&state.model.policy.params);
        tensors::fill(&mut snapshot, file, |name| format!("snapshot/{slot}/{name}"))?;
        state.snapshots.push(snapshot);
    }
    if !progress.moments.iter().map(Vec::len).eq(state.moments.0.iter().map(Vec::len)) {
        bail!("its normaliser does not match its sensors");
    }
    let moment = |OldMoment { count, mean, spread }| Moment { count, mean, spread };
    state.moments = Moments(
        progress.moments.into_iter().map(|sensor| sensor.into_iter().map(moment).collect()).collect(),
    );
    state.progress.recent_returns = progress.recent_returns.into_iter().flatten().collect();
    Ok(())
}
