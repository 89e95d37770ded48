//! `training_status.json` and `timers.json`, for the tools that read them. Resuming a Lanista run needs neither.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use lanista_rl::run::Timings;
use lanista_rl::state::{Checkpoint, CheckpointReason, LessonProgress};
use lanista_rl::statistics::Statistics;
use serde::Serialize;
use serde_json::{Value, json};

use super::checkpoint::EXTENSION;
use crate::{Result, files};

const MAX_BYTES: u64 = 64 << 20;
const FILE: &str = "training_status.json";

/// The contents of `training_status.json`.
#[derive(Default)]
pub struct Status {
    /// By behaviour or parameter.
    sections: serde_json::Map<String, Value>,
}

/// One checkpoint in the status, spelt as `mlagents-learn` spells it.
#[derive(Clone, Serialize)]
pub struct Entry {
    /// The step at which it was taken.
    pub steps: u64,
    /// Its model.
    pub file_path: String,
    /// The mean return at that time.
    pub reward: Option<f64>,
    /// Seconds since 1970.
    pub creation_time: f64,
    /// Its other files.
    pub auxillary_file_paths: Vec<String>,
}

impl Status {
    /// Starts from what is in the folder of logs, if that can be read.
    pub fn open(logs: &Path) -> Status {
        let bytes = files::read(&logs.join(FILE), MAX_BYTES).unwrap_or_default();
        Status { sections: serde_json::from_slice(&bytes).unwrap_or_default() }
    }

    /// Whether it holds nothing, as when its file is missing or damaged.
    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    /// Each parameter's lesson, as a [`RunProgress`](lanista_rl::state::RunProgress) holds it.
    pub fn lessons(&self) -> BTreeMap<String, LessonProgress> {
        self.sections
            .iter()
            .filter_map(|(name, section)| {
                let number = section.get("lesson_num")?.as_u64()? as usize;
                Some((name.clone(), LessonProgress { number, measure: 0.0 }))
            })
            .collect()
    }

    /// A behaviour's rating in self-play.
    pub fn elo(&self, behavior: &str) -> Option<f64> {
        self.sections.get(behavior)?.get("elo")?.as_f64()
    }

    /// Takes in a behaviour's checkpoints, the last of which is `checkpoint`. What that does not mention stays.
    pub fn record(&mut self, behavior: &str, entries: &[Entry], current: &Path, checkpoint: &Checkpoint) {
        let section = self.section(behavior);
        section["checkpoints"] = json!(entries);
        if let (CheckpointReason::Final, Some(last)) = (checkpoint.reason, entries.last()) {
            let weights = Path::new(&last.file_path).with_extension(EXTENSION);
            section["final_checkpoint"] = json!(Entry {
                file_path: current.display().to_string(),
                auxillary_file_paths: vec![weights.display().to_string()],
                ..last.clone()
            });
        } else if let Some(keys) = section.as_object_mut() {
            keys.shift_remove("final_checkpoint");
        }
        if let Some(league) = &checkpoint.state.progress.league {
            section["elo"] = json!(league.elo);
        }
        for (name, lesson) in &checkpoint.run.lessons {
            self.section(name)["lesson_num"] = json!(lesson.number);
        }
        self.sections.insert(
            "metadata".into(),
            json!({"stats_format_version": "0.3.0", "lanista_version": env!("CARGO_PKG_VERSION")}),
        );
    }

    /// Writes the file into the folder of logs.
    pub fn write(&self, logs: &Path) -> Result<()> {
        files::replace(&logs.join(FILE), &serde_json::to_vec_pretty(&self.sections)?)
    }

    fn section(&mut self, name: &str) -> &mut Value {
        let section = self.sections.entry(name).or_insert(Value::Null);
        if !section.is_object() {
            *section = json!({});
        }
        section
    }
}

/// Each statistic's latest, least and greatest value over the summaries.
#[derive(Default)]
pub struct Gauges(BTreeMap<String, Gauge>);

#[derive(Serialize)]
struct Gauge {
    value: f64,
    min: f64,
    max: f64,
    count: u64,
}

impl Gauges {
    /// Takes in one summary.
    pub fn add(&mut self, behavior: &str, step: u64, is_training: bool, statistics: &Statistics) {
        let own = [("Step", step as f64), ("Is Training", is_training.into())]
            .map(|(tag, value)| (tag, value, value));
        for (tag, mean, sum) in
            statistics.0.iter().map(|(tag, tally)| (tag.as_str(), tally.mean(), tally.sum)).chain(own)
        {
            for (kind, value) in [("mean", mean), ("sum", sum)] {
                let name = format!("{behavior}.{}.{kind}", tag.replace('/', ".").replace(' ', ""));
                let gauge = self.0.entry(name).or_insert(Gauge { value, min: value, max: value, count: 0 });
                *gauge = Gauge {
                    value,
                    min: gauge.min.min(value),
                    max: gauge.max.max(value),
                    count: gauge.count + 1,
                };
            }
        }
    }

    /// Writes `timers.json` into the folder of logs.
    pub fn write(&self, logs: &Path, elapsed: Duration, timings: Timings) -> Result<()> {
        let timer = |total: Duration| json!({"total": total.as_secs_f64(), "count": timings.exchanges, "self": total.as_secs_f64()});
        let mut saving = timer(timings.saving);
        saving["is_parallel"] = true.into();
        let arguments: Vec<String> =
            std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
        let root = json!({
            "name": "root",
            "gauges": self.0,
            "metadata": {
                "timer_format_version": "0.1.0",
                "start_time_seconds": format!("{:.0}", crate::now() - elapsed.as_secs_f64()),
                "end_time_seconds": format!("{:.0}", crate::now()),
                "command_line_arguments": arguments.join(" "),
                "lanista_version": env!("CARGO_PKG_VERSION"),
            },
            "total": elapsed.as_secs_f64(),
            "count": 1,
            "self": elapsed.saturating_sub(timings.game + timings.acting + timings.learning).as_secs_f64(),
            "children": {"env_step": timer(timings.game), "acting": timer(timings.acting), "trainer_advance": timer(timings.learning), "saving": saving},
        });
        files::replace(&logs.join("timers.json"), &serde_json::to_vec_pretty(&root)?)
    }
}
