//! Stores what one behaviour learns, in an order that loses least when it is cut short.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use lanista_rl::state::{Checkpoint, CheckpointReason, State};
use lanista_rl::statistics::Statistics;
use lanista_unity::Package;

use super::branch::{Branch, Lineage};
use super::curves::CurveLog;
use super::folder::RunFolder;
use super::layout::{self, LOGS};
use super::models::{self, MAX_MODEL, Publisher};
use super::store::CheckpointStore;
use super::{checkpoint, python};
use crate::{Result, files, lock};

/// Checkpoints arrive on a worker and summaries on the game's thread, so each has locks of its own.
pub(super) struct Recorder {
    run: Arc<Mutex<RunFolder>>,
    behavior: String,
    /// The name of its folder.
    name: String,
    package: Package,
    /// Nothing is written until the behaviour is past this step.
    first_step: u64,
    resumes_python: bool,
    branch: Option<Branch>,
    /// Whether it has passed the gate.
    admitted: AtomicBool,
    has_renewed_best: AtomicBool,
    store: Mutex<CheckpointStore>,
    publisher: Mutex<Publisher>,
    curves: Mutex<CurveLog>,
}

/// How a behaviour starts.
pub(super) struct Start<'s> {
    pub behavior: &'s str,
    pub state: &'s mut State,
    /// The checkpoint of this run that it goes on from.
    pub resumed: Option<&'s Path>,
    pub package: Package,
    pub hyperparameters: String,
    pub export_to: Option<PathBuf>,
}

impl Recorder {
    /// Only reads. Gives the state the score that a new best has to beat.
    pub fn new(run: &Arc<Mutex<RunFolder>>, start: Start<'_>) -> Result<Recorder> {
        let Start { behavior, state, resumed, package, hyperparameters, export_to } = start;
        let name = layout::file_name_for(behavior)?;
        let run_folder = lock(run);
        let folder = run_folder.path().join(&name);
        let Lineage { ancestors, mut branch } =
            Lineage::find(&folder, resumed, &state.model.policy.spec, &state.model.settings);
        if run_folder.starts_over {
            branch = Some(Branch { reason: "--force starts it over", leaving: Vec::new() });
        }
        let best = checkpoint::read_header(&layout::best_path(&folder)).ok().filter(|_| branch.is_none());
        state.progress.best = best.and_then(|best| best.progress.best);
        Ok(Recorder {
            run: run.clone(),
            behavior: behavior.to_owned(),
            name,
            package,
            first_step: state.progress.step,
            resumes_python: resumed.is_some_and(python::is_checkpoint),
            branch,
            admitted: AtomicBool::new(false),
            has_renewed_best: AtomicBool::new(false),
            store: Mutex::new(CheckpointStore::new(behavior, package, ancestors)),
            publisher: Mutex::new(Publisher::new(&folder, export_to)),
            curves: Mutex::new(CurveLog::new(state.progress.step, hyperparameters)),
        })
    }

    /// Adds a summary to the curves. Returns true if it has to wait for the first checkpoint of a branch.
    pub fn summarize(&self, trained_steps: u64, step: u64, statistics: &Statistics) -> Result<bool> {
        lock(&self.curves).push(step, statistics);
        if trained_steps <= self.first_step {
            return Ok(false);
        }
        if self.branch.is_some() && !self.admitted.load(SeqCst) {
            return Ok(true);
        }
        let folder = self.continued_folder()?;
        lock(&self.curves).flush(&folder)?;
        Ok(false)
    }

    /// Stores a checkpoint, unless the behaviour has not trained a step.
    pub fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        if checkpoint.state.progress.step <= self.first_step {
            return self.deliver_if_finished(checkpoint);
        }
        if checkpoint.reason != CheckpointReason::Best {
            return self.save_numbered(checkpoint);
        }
        if self.branch.is_some() && !self.admitted.load(SeqCst) {
            self.save_numbered(&Checkpoint { reason: CheckpointReason::Autosave, ..checkpoint.clone() })?;
        }
        let folder = self.continued_folder()?;
        self.renew_best_once(&folder)?;
        lock(&self.store).add_best(&folder, checkpoint, &models::export(&checkpoint.state, self.package)?)
    }

    /// The folder, for a write that is no numbered checkpoint and so cannot be the first of a branch.
    fn continued_folder(&self) -> Result<PathBuf> {
        let mut run = lock(&self.run);
        if !self.admitted.load(SeqCst) {
            run.admit(&self.name, None, |_| Ok(None))?;
            self.admitted.store(true, SeqCst);
        }
        run.behavior_folder(&self.name)
    }

    /// The weights go first, then the models, then the buffer. Only then is anything pruned.
    fn save_numbered(&self, checkpoint: &Checkpoint) -> Result<()> {
        let mut store = lock(&self.store);
        let path = match self.save_weights(&mut store, checkpoint) {
            Err(cause) if checkpoint.reason == CheckpointReason::Final => {
                let Ok(advice) = self.rescue(&store, checkpoint) else { return Err(cause) };
                return Err(format!("{cause}; the weights are kept: {advice}").into());
            }
            outcome => outcome?,
        };
        let folder = path.parent().unwrap_or(&path);
        let settings = &checkpoint.state.model.settings;

        let model = models::export(&checkpoint.state, self.package)?;
        let model_path = layout::model_of(&path);
        let is_autosave = checkpoint.reason == CheckpointReason::Autosave;
        if !is_autosave && !python::has_twin(&path) {
            files::replace(&model_path, &model)?;
        }
        let published = lock(&self.publisher).publish(folder, &model);
        let best = self.complete_best(&store, folder, checkpoint, &model);
        if let Err(cause) = store.add_buffer(&path, checkpoint) {
            let buffer = match settings.algorithm.saves_replay_buffer() {
                Some(_) => "the replay buffer",
                None => "the steps not yet learnt from",
            };
            tracing::warn!("{cause}. The weights and the model are saved, but not {buffer}.");
        }
        if !is_autosave {
            tracing::info!("Exported {}", model_path.display());
        }
        let pruned = store.prune(folder, settings);
        if let Err(cause) = self.write_records(&store, folder, checkpoint) {
            tracing::warn!("{cause}.");
        }
        published?;
        if checkpoint.reason == CheckpointReason::Final {
            tracing::info!("Copied {} to {}.", model_path.display(), layout::current_model(folder).display());
        }
        best.and(pruned)
    }

    /// Sees that `best.onnx` fits this game, and that a run which ends has one.
    fn complete_best(
        &self,
        store: &CheckpointStore,
        folder: &Path,
        checkpoint: &Checkpoint,
        model: &[u8],
    ) -> Result<()> {
        self.renew_best_once(folder)?;
        if checkpoint.reason != CheckpointReason::Final || layout::best_path(folder).exists() {
            return Ok(());
        }
        let mut stand_in = checkpoint.clone();
        stand_in.reason = CheckpointReason::Best;
        // Any best score was earned by other weights.
        stand_in.state.progress.best = None;
        store.add_best(folder, &stand_in, model)
    }

    fn renew_best_once(&self, folder: &Path) -> Result<()> {
        if !self.has_renewed_best.load(SeqCst) {
            models::renew_best(folder, self.package)?;
            self.has_renewed_best.store(true, SeqCst);
        }
        Ok(())
    }

    fn save_weights(&self, store: &mut CheckpointStore, checkpoint: &Checkpoint) -> Result<PathBuf> {
        let mut run = lock(&self.run);
        let folder = run.behavior_folder(&self.name)?;
        if self.admitted.load(SeqCst) {
            drop(run);
            return store.add_weights(&folder, checkpoint);
        }
        let mut path = PathBuf::new();
        run.admit(&self.name, self.branch.as_ref(), |folder| {
            path = store.add_weights(folder, checkpoint)?;
            Ok(Some(path.clone()))
        })?;
        self.admitted.store(true, SeqCst);
        Ok(path)
    }

    /// Stores last weights that could not take their place wherever else they can go. Returns how to go on from them.
    fn rescue(&self, store: &CheckpointStore, checkpoint: &Checkpoint) -> Result<String> {
        let step = checkpoint.state.progress.step;
        let folder = lock(&self.run).path().join(&self.name);
        let beside = layout::unpruned(&folder, "rescued", step);
        if store.add_apart(&beside, checkpoint).is_ok() {
            return Ok(format!("go on with --resume-from \"{}\"", beside.display()));
        }
        let temporary = tempfile::Builder::new()
            .prefix("lanista-rescued-")
            .tempdir()
            .map_err(files::failed("write in", &std::env::temp_dir()))?;
        let path = temporary.path().join(files::name_of(&layout::numbered(&folder, step, false)));
        store.add_apart(&path, checkpoint)?;
        _ = temporary.keep();
        Ok(format!(
            "to go on, --resume after copying into {} the file \"{}\"",
            folder.display(),
            path.display()
        ))
    }

    /// The curves, configuration and status, none of which is needed in order to resume.
    fn write_records(&self, store: &CheckpointStore, folder: &Path, checkpoint: &Checkpoint) -> Result<()> {
        let curves = lock(&self.curves).flush(folder);
        let mut run = lock(&self.run);
        run.status.record(&self.behavior, &store.entries(), &layout::current_model(folder), checkpoint);
        curves.and(run.write_configuration()).and(run.status.write(&run.path().join(LOGS)))
    }

    /// A run that has nothing left to train still hands its model to `--export-to`.
    fn deliver_if_finished(&self, Checkpoint { state, reason, .. }: &Checkpoint) -> Result<()> {
        if *reason != CheckpointReason::Final || state.progress.step <= state.model.settings.max_steps {
            return Ok(());
        }
        tracing::info!(
            "{} is past its max_steps already, so nothing was trained or saved. Raise max_steps to go on.",
            self.behavior
        );
        let folder = lock(&self.run).path().join(&self.name);
        let current = layout::current_model(&folder);
        // On a branch, or from a `.pt`, the weights may have been altered to fit other settings.
        let model = if self.branch.is_none() && !self.resumes_python {
            models::export(state, self.package)?
        } else if self.branch.is_none() && current.exists() {
            files::read(&current, MAX_MODEL)?
        } else {
            return Ok(());
        };
        lock(&self.publisher).deliver(&folder, &model)
    }
}
