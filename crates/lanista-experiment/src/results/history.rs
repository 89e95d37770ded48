//! A run's stored history, as one training sees it: where each behaviour starts, and where its results go.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lanista_rl::run::{CheckpointSink, Timings};
use lanista_rl::settings::{AlgorithmSettings, Settings, TrainerType};
use lanista_rl::state::{CheckpointReason, RunProgress, State};
use lanista_rl::statistics::Statistics;
use lanista_unity::Package;

use super::claim::Claim;
use super::curves::CurveLog;
use super::folder::{self, RunFolder};
use super::layout::{self, LOGS, file_name_for};
use super::recorder::{Recorder, Start};
use super::status::Gauges;
use super::store;
use crate::config::Config;
use crate::restore::{self, Choice, Earlier};
use crate::{Error, Result, bail, files, lock};

/// What a behaviour starts from.
struct Source {
    checkpoint: PathBuf,
    /// Whether it takes more than the weights.
    is_resumed: bool,
}

/// The results folder of a run. It changes no stored file until a behaviour has trained a step.
pub struct History {
    config: Config,
    path: PathBuf,
    /// The run that is resumed or initialised from, if any.
    earlier: Earlier,
    export_to: Option<PathBuf>,
    /// `None` in inference.
    run: Option<Arc<Mutex<RunFolder>>>,
    behaviors: BTreeMap<String, Output>,
    logs: PathBuf,
    wants_autosave: bool,
}

enum Output {
    Training(Arc<Recorder>),
    Watching(CurveLog),
}

impl History {
    /// Checks that the run may be started, resumed or watched as `config` says, and locks it for training.
    pub fn open(config: &Config, resume_from: &Choice, export_to: Option<&Path>) -> Result<History> {
        let settings = &config.checkpoint_settings;
        let run_id = &settings.run_id;
        let path = layout::run_path(&settings.results_dir, run_id)?;
        if settings.resume && !path.is_dir() {
            return Err(Error::NoSuchRun { run_id: run_id.clone(), results: settings.results_dir.clone() });
        }
        let initial = restore::initial(config)?;
        let claim = if settings.inference { None } else { Some(Claim::new(&path)?) };
        if !settings.resume && !settings.force && folder::is_taken(&path) {
            return Err(Error::RunExists(run_id.clone()));
        }
        let mut earlier = if settings.resume { Earlier::find(&path, resume_from)? } else { initial };
        // What is saved from here on must count as newer than everything there, even after going back.
        for stored in layout::folders_in(&path).iter().flat_map(|folder| store::readable(folder)) {
            earlier.run_progress.serial = earlier.run_progress.serial.max(stored.header.run.serial);
        }

        let mut run = None;
        let mut logs = inference_folder(&path).join(LOGS);
        if let Some(claim) = claim {
            if let Some(export_to) = export_to {
                files::create_folder(export_to)?;
            }
            let configuration = restore::with_absent_behaviors(config, &earlier).to_yaml()?;
            run = Some(Arc::new(Mutex::new(RunFolder::open(claim, configuration, settings.resume))));
            logs = path.join(LOGS);
        } else if config.env_settings.env_path.is_some() {
            files::create_folder(&logs)?;
        }
        Ok(History {
            config: config.clone(),
            path,
            earlier,
            export_to: export_to.map(Path::to_owned),
            run,
            behaviors: BTreeMap::new(),
            logs,
            wants_autosave: false,
        })
    }

    /// The seed of the run that is resumed.
    pub fn seed(&self) -> Option<i32> {
        self.earlier.seed
    }

    /// The lessons, teams and count of checkpoints to go on from.
    pub fn run_progress(&self) -> &RunProgress {
        &self.earlier.run_progress
    }

    /// The run's folder, where it is now.
    pub fn path(&self) -> PathBuf {
        self.run.as_ref().map_or(self.path.clone(), |run| lock(run).path().to_owned())
    }

    /// The folder for the players' logs.
    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// The algorithm of the checkpoint that a behaviour starts from, if it has one. Any `.pt` file counts as PPO's.
    pub(crate) fn earlier_algorithm(&self, behavior: &str, settings: &Settings) -> Option<AlgorithmSettings> {
        let run = self.run.as_deref().map(lock);
        // A checkpoint that cannot be found or read is reported when the behaviour begins.
        let source = self.source(run.as_deref(), behavior, settings).ok()??;
        let header = super::checkpoint::read_header(&source.checkpoint);
        Some(header.map_or(TrainerType::Ppo.defaults(), |header| header.settings.algorithm))
    }

    /// Gives a behaviour's fresh `state` what it starts from, and returns what stores its checkpoints. That is `None`
    /// in inference. `hyperparameters` is shown in TensorBoard.
    ///
    /// A behaviour may begin again once its last checkpoint is stored. It then goes on from that.
    pub fn begin(
        &mut self,
        behavior: &str,
        state: &mut State,
        package: Package,
        hyperparameters: String,
    ) -> Result<Option<CheckpointSink>> {
        self.check_name(behavior)?;
        let resumed = self.restore(behavior, state)?;
        let Some(run) = &self.run else {
            let curves = CurveLog::new(state.progress.step, hyperparameters);
            self.behaviors.insert(behavior.to_owned(), Output::Watching(curves));
            return Ok(None);
        };
        let export_to = self.export_to.clone();
        let start =
            Start { behavior, state, resumed: resumed.as_deref(), package, hyperparameters, export_to };
        let recorder = Arc::new(Recorder::new(run, start)?);
        self.behaviors.insert(behavior.to_owned(), Output::Training(recorder.clone()));
        // Only the final save ends a run by failing. Until then training goes on, and the next save may succeed.
        Ok(Some(Arc::new(move |checkpoint| match recorder.save(&checkpoint) {
            Err(cause) if checkpoint.reason != CheckpointReason::Final => {
                tracing::warn!("{cause}. Training goes on, and the next checkpoint tries again.");
                Ok(())
            }
            outcome => Ok(outcome?),
        })))
    }

    /// Adds the summary for `step` to a behaviour's curves. `trained_steps` is the step that a checkpoint would have.
    pub fn summarize(&mut self, behavior: &str, trained_steps: u64, step: u64, statistics: &Statistics) {
        let outcome = match self.behaviors.get_mut(behavior) {
            Some(Output::Training(recorder)) => {
                recorder.summarize(trained_steps, step, statistics).map(|waits| self.wants_autosave |= waits)
            }
            Some(Output::Watching(curves)) => {
                curves.push(step, statistics);
                file_name_for(behavior)
                    .and_then(|name| curves.flush(&inference_folder(&self.path).join(name)))
            }
            None => Ok(()),
        };
        if let Err(cause) = outcome {
            tracing::warn!("{cause}.");
        }
    }

    /// Whether the run should autosave at once, because the curves of a branch wait for its first checkpoint.
    pub fn take_autosave_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_autosave)
    }

    /// Writes `timers.json`, if anything was trained.
    pub fn write_timers(&self, gauges: &Gauges, elapsed: Duration, timings: Timings) -> Result<()> {
        match self.run.as_deref().map(lock) {
            Some(run) if run.is_written() => gauges.write(&run.path().join(LOGS), elapsed, timings),
            _ => Ok(()),
        }
    }

    /// Some file systems ignore case, and escaping can give two names one folder.
    fn check_name(&self, behavior: &str) -> Result<()> {
        let name = file_name_for(behavior)?.to_lowercase();
        for other in self.behaviors.keys().filter(|other| *other != behavior) {
            if file_name_for(other)?.to_lowercase() == name {
                bail!(
                    "its files could not be told from those of {other:?}; give one of them another Behavior Name"
                );
            }
        }
        Ok(())
    }

    /// Loads what a behaviour starts from. Returns the checkpoint if that is one of this run's, and is resumed.
    fn restore(&self, behavior: &str, state: &mut State) -> Result<Option<PathBuf>> {
        // While this is held, no other behaviour can set anything aside.
        let run = self.run.as_deref().map(lock);
        let folder = self.folder_of(run.as_deref(), behavior)?;
        match self.source(run.as_deref(), behavior, &state.model.settings)? {
            Some(Source { checkpoint, is_resumed: true }) => {
                tracing::info!("Resuming from {}.", folder.display());
                restore::inherit(state, &checkpoint, true)?;
                self.earlier.complete(behavior, &checkpoint, state);
                tracing::info!("Resuming training from step {}.", state.progress.step);
                tracing::info!("The checkpoint in use is {}.", checkpoint.display());
                return Ok(Some(checkpoint));
            }
            Some(Source { checkpoint, .. }) => {
                tracing::info!("Initializing from {}.", checkpoint.display());
                restore::inherit(state, &checkpoint, false)?;
                tracing::info!("Starting training from step 0 and saving to {}.", folder.display());
            }
            None => restore::explain_fresh_start(&self.config, &self.earlier, behavior)?,
        }
        Ok(None)
    }

    fn source(&self, run: Option<&RunFolder>, behavior: &str, settings: &Settings) -> Result<Option<Source>> {
        let name = file_name_for(behavior)?;
        let earlier = self.earlier.checkpoint_of(behavior);
        let resumed = if run.is_some_and(|run| run.has_admitted(&name)) {
            restore::choose(&self.folder_of(run, behavior)?, &Choice::Newest)?
        } else {
            earlier.filter(|_| self.config.checkpoint_settings.resume).map(Path::to_owned)
        };
        if let Some(checkpoint) = resumed {
            return Ok(Some(Source { checkpoint, is_resumed: true }));
        }
        let as_it_was = |path: &Path| run.map_or(path.to_owned(), |run| run.as_it_was(path));
        let results = &self.config.checkpoint_settings.results_dir;
        let given = restore::init_path(settings, behavior, results, &self.earlier.run, as_it_was)?;
        Ok(given.or(earlier.map(as_it_was)).map(|checkpoint| Source { checkpoint, is_resumed: false }))
    }

    fn folder_of(&self, run: Option<&RunFolder>, behavior: &str) -> Result<PathBuf> {
        Ok(run.map_or(self.path.as_path(), |run| run.path()).join(file_name_for(behavior)?))
    }
}

/// Where watching a run puts its curves and logs, so that the run's own stay as they are.
fn inference_folder(run: &Path) -> PathBuf {
    layout::sibling(run, "inference")
}
