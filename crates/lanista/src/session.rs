//! What happens around learning: how each behaviour starts, and where its statistics and checkpoints go.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use lanista_rl::settings::Settings;
use lanista_rl::{
    BehaviorSpec, CUMULATIVE_REWARD, ELO, GROUP_REWARD, Hooks, Occasion, Recordings, Recruit, Save, State,
    Summary, Totals,
};
use lanista_unity::{ImageOrder, Package};
use serde_json::Value;

use crate::config::Config;
use crate::dashboard::Board;
use crate::origin::{self, Earlier};
use crate::results::events::EventWriter;
use crate::results::shelf::Shelf;
use crate::results::status::{Gauges, Status};
use crate::results::{RunFolder, file_name_for};
use crate::{Result, bail, console, files, lock, recordings};

pub struct Session {
    pub config: Config,
    pub folder: RunFolder,
    /// The run that is resumed or initialised from, if any.
    pub earlier: Earlier,
    pub seed: i32,
    pub package: Package,
    pub image_order: Option<ImageOrder>,
    pub export_to: Option<PathBuf>,
    pub status: Arc<Mutex<Status>>,
    pub gauges: Gauges,
    /// `None` prints plain lines.
    pub board: Option<Board>,
    pub started: Instant,
    pub events: Vec<(String, EventWriter)>,
}

impl Hooks for Session {
    fn begin(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<Recruit> {
        let (settings, name) = (self.config.settings_for(behavior)?, file_name_for(behavior)?);
        let same_file = |other: &&String| {
            file_name_for(other).is_ok_and(|other| other.to_lowercase() == name.to_lowercase())
        };
        if let Some(other) = self.events.iter().map(|(other, _)| other).find(same_file) {
            bail!(
                "its files could not be told from those of {other:?}; give one of them another Behavior Name"
            );
        }
        let listing = listing(&serde_json::to_value(&settings)?, 0);
        if self.board.is_none() {
            tracing::info!("Hyperparameters for behavior name {behavior}: ");
            console::print(&listing);
        }
        let (folder, inference) = (self.folder.path.join(&name), self.config.checkpoint_settings.inference);
        let mut state = State::new(spec.clone(), settings, self.seed as u64)?;
        let resumed_own = self.start(behavior, &mut state, &folder)?;

        let (mut recordings, mut save) = (Recordings::default(), None);
        if !inference {
            // A model that Unity could not load must fail now, not after the training.
            let model = lanista_unity::export(&state.model, &state.weights, self.package)?;
            recordings = recordings::load(
                &state.model.settings,
                spec,
                self.image_order.unwrap_or(self.package.image_order()),
            )?;
            let shelf = Shelf::open(
                behavior,
                folder.clone(),
                self.package,
                self.export_to.clone(),
                self.status.clone(),
            )?;
            if resumed_own && let Err(cause) = shelf.publish(&model.to_bytes()?) {
                tracing::warn!("{cause}.");
            }
            save = Some(saver(shelf));
        }
        files::create_folder(&folder)?;
        self.events.push((behavior.to_owned(), EventWriter::create(&folder, state.progress.step, &listing)?));
        Ok(Recruit { state, recordings, save })
    }

    fn summarize(&mut self, Summary { trainer, step, statistics }: Summary<'_>) -> Result<()> {
        let behavior = trainer.name();
        for (_, events) in self.events.iter_mut().filter(|(name, _)| name == behavior) {
            events.add(step, &statistics).unwrap_or_else(|cause| tracing::warn!("{cause}."));
        }
        self.gauges.add(behavior, trainer.step(), trainer.is_learning(), &statistics);
        if let Some(board) = &mut self.board {
            board.summarize(behavior, &statistics);
            return Ok(());
        }
        let rewards = match (statistics.get(CUMULATIVE_REWARD), statistics.get(GROUP_REWARD)) {
            (Some(own), Some(group)) => {
                format!("Mean Reward: {:.3}. Mean Group Reward: {:.3}", own.mean(), group.mean())
            }
            (Some(own), None) => {
                format!("Mean Reward: {:.3}. Std of Reward: {:.3}", own.mean(), own.deviation())
            }
            (None, _) => "No episode was completed since last summary".to_owned(),
        };
        let (seconds, activity) = (
            self.started.elapsed().as_secs_f64(),
            if trainer.is_learning() { "Training" } else { "Not Training" },
        );
        let elo = statistics.get(ELO).map_or(String::new(), |elo| format!(" ELO: {:.3}.", elo.mean()));
        tracing::info!("{behavior}. Step: {step}. Time Elapsed: {seconds:.3} s. {rewards}. {activity}.{elo}");
        Ok(())
    }

    fn episode(&mut self, behavior: &str, totals: Totals) {
        self.board.iter_mut().for_each(|board| board.episode(behavior, totals.reward + totals.group_reward));
    }
}

impl Session {
    /// Loads what the behaviour starts from. Returns whether that is a checkpoint of this very run by Lanista.
    fn start(&self, behavior: &str, state: &mut State, folder: &Path) -> Result<bool> {
        let (run, earlier) = (&self.config.checkpoint_settings, self.earlier.checkpoint_of(behavior));
        if let Some(path) = earlier.filter(|_| run.resume) {
            tracing::info!("Resuming from {}.", folder.display());
            origin::inherit(state, path, true)?;
            self.earlier.complete(behavior, path, state);
            tracing::info!("Resuming training from step {}.", state.progress.step);
            tracing::info!("The checkpoint in use is {}.", path.display());
            return Ok(!origin::is_pythons(path));
        }
        let Some(path) =
            init_path(&state.model.settings, behavior, &self.earlier.run)?.or(earlier.map(Path::to_owned))
        else {
            self.explain_fresh_start(behavior)?;
            return Ok(false);
        };
        tracing::info!("Initializing from {}.", path.display());
        origin::inherit(state, &path, false)?;
        tracing::info!("Starting training from step 0 and saving to {}.", folder.display());
        Ok(false)
    }

    fn explain_fresh_start(&self, behavior: &str) -> Result<()> {
        let (run, known) = (&self.earlier.run, self.earlier.checkpoints.keys().collect::<Vec<_>>());
        let is_listed = |folder: &&String| {
            self.config.behaviors.keys().any(|name| file_name_for(name).is_ok_and(|own| own == **folder))
        };
        // A behaviour can join those of the earlier run. If none of those is left, it has more likely been renamed.
        if !known.is_empty()
            && !self.config.behaviors.is_empty()
            && !known.iter().any(is_listed)
            && self.config.default_settings.is_none()
        {
            bail!(
                "{} has checkpoints only for {known:?}; if it was renamed, give it one of those as its init_path",
                run.display()
            );
        }
        if self.config.checkpoint_settings.resume || !known.is_empty() {
            tracing::warn!(
                "{} has no checkpoint for {behavior}, only for {known:?}, so it starts from nothing.",
                run.display()
            );
        } else if self.config.checkpoint_settings.inference {
            tracing::warn!(
                "{behavior} plays untrained. Add --resume or --initialize-from to see what it has learnt."
            );
        }
        Ok(())
    }
}

/// The file that a behaviour's `init_path` means. A bare name may lie in its folder of the `earlier` run.
pub fn init_path(settings: &Settings, behavior: &str, earlier: &Path) -> Result<Option<PathBuf>> {
    let Some(given) = &settings.init_path else { return Ok(None) };
    let beside = (given.components().count() == 1)
        .then(|| file_name_for(behavior).map(|name| earlier.join(name).join(given)))
        .transpose()?;
    let found = match beside.iter().chain([given]).find(|path| path.exists()) {
        Some(folder) if folder.is_dir() => origin::choose(folder, &origin::Choice::Newest)?,
        found => found.cloned(),
    };
    found.map(Some).ok_or_else(|| {
        format!("init_path is {}, but there is no such checkpoint; write `null` for none", given.display())
            .into()
    })
}

/// Only the final save ends a run by failing. Until then training goes on, and the next save may succeed.
fn saver(shelf: Shelf) -> Save {
    let shelf = Mutex::new(shelf);
    Arc::new(move |checkpoint| match lock(&shelf).add(&checkpoint) {
        Err(cause) if checkpoint.occasion != Occasion::Final => {
            tracing::warn!("{cause}. Training goes on, and the next checkpoint tries again.");
            Ok(())
        }
        outcome => outcome,
    })
}

/// Settings in the layout that `mlagents-learn` prints.
fn listing(settings: &Value, depth: usize) -> String {
    let line = |(key, value): (&String, &Value)| {
        let text = match value {
            Value::Object(_) => format!("\n{}", listing(value, depth + 1)),
            Value::Null => "None\n".to_owned(),
            Value::Bool(on) => if *on { "True\n" } else { "False\n" }.to_owned(),
            Value::String(text) => console::one_line(text) + "\n",
            other => format!("{other}\n"),
        };
        format!("\t{}{key}:\t{text}", "  ".repeat(depth))
    };
    settings.as_object().into_iter().flatten().map(line).collect()
}
