//! A training run from its configuration to its last save, as one call.

mod builder;
mod game;
mod observers;
mod stopping;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lanista_rl::learner::{Devices, Ranks};
use lanista_rl::run::{RunOptions, Timings};
use lanista_rl::state::{CheckpointReason, Progress};
use lanista_rl::{Cancel, Cause, Run};
use lanista_unity::ImageOrder;

use self::builder::Builder;
pub use self::game::{Game, GameSetup};
use self::observers::{Everyone, TensorBoard};
pub use self::observers::{Observer, Request};
pub use self::stopping::Ending;
use self::stopping::StoppingRules;
use crate::config::Config;
use crate::files;
use crate::restore::Choice;
use crate::results::History;
use crate::results::status::Gauges;

/// The most training that a crash can cost.
const AUTOSAVE_EVERY: Duration = Duration::from_secs(5 * 60);

/// A configuration, with what a run is told besides. A [`Config`] converts into one with the defaults.
#[derive(Clone, Debug)]
pub struct Experiment {
    /// As in a configuration file.
    pub config: Config,
    /// Its share of the machine's cores. All of them by default.
    pub threads: usize,
    /// Where gradient steps are taken. On the CPU by default.
    pub devices: Devices,
    /// Keeps gradients in `f32` even where the processor computes them faster from `bfloat16`.
    pub exact_gradients: bool,
    /// The checkpoint to resume, if the configuration says to.
    pub resume_from: Choice,
    /// A folder that gets a copy of each behaviour's newest model.
    pub export_to: Option<PathBuf>,
    /// Stops once every behaviour's smoothed return has reached this, in the last lesson.
    pub stop_at_reward: Option<f64>,
    /// Stops this long after the first behaviour has appeared.
    pub stop_after: Option<Duration>,
    /// The axis order of uncompressed images in recordings, if not that of the game's package.
    pub image_order: Option<ImageOrder>,
    /// The other processes of the run. Only the first reads and writes results, and decides when to stop.
    pub ranks: Option<Ranks>,
}

impl From<Config> for Experiment {
    fn from(config: Config) -> Experiment {
        Experiment {
            config,
            threads: RunOptions::default().threads,
            devices: Devices::Cpu,
            exact_gradients: false,
            resume_from: Choice::default(),
            export_to: None,
            stop_at_reward: None,
            stop_after: None,
            image_order: None,
            ranks: None,
        }
    }
}

/// What a run came to.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Why it stopped.
    pub ending: Ending,
    /// Its folder under `results_dir`. `None` on every rank but the first.
    pub folder: Option<PathBuf>,
    /// Each behaviour's name, counters and scores, in the order they appeared.
    pub behaviors: Vec<(String, Progress)>,
    /// Where the time went.
    pub timings: Timings,
}

/// Why a run failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be started, resumed or watched as configured. Nothing stored has changed.
    #[error("{0}")]
    Refused(crate::Error),
    /// The game could not be started. Nothing stored has changed.
    #[error("{0}")]
    Game(Cause),
    /// Training could not go on. Its last good state is saved.
    #[error(transparent)]
    Training(#[from] lanista_rl::Error),
    /// The last update or the last save failed.
    #[error("{}{cause}", earlier.as_ref().map_or(String::new(), |earlier| format!("{earlier}; and then ")))]
    Finishing {
        /// What went wrong then.
        cause: lanista_rl::Error,
        /// The failure that had stopped the run, if any.
        earlier: Option<Box<lanista_rl::Error>>,
    },
}

/// Trains, resumes or watches a run, and stores its checkpoints, models and curves under `results_dir`.
///
/// `start_game` is called once the run is known to be possible. Nothing is shared between calls, so several may run
/// at once under different run ids. Progress and warnings go to [`tracing`].
pub fn train<G: Game>(
    config: impl Into<Experiment>,
    start_game: impl FnOnce(GameSetup<'_>) -> Result<G, Cause>,
    observers: &mut [&mut dyn Observer],
    cancel: &Cancel,
) -> Result<Outcome, Error> {
    let experiment = &config.into();
    let history = open_history(experiment).map_err(Error::Refused)?;
    let (seed, logs) = seed_and_logs(experiment, history.as_ref())?;
    let mut run = Run::new(RunOptions {
        threads: experiment.threads,
        devices: experiment.devices.clone(),
        exact_gradients: experiment.exact_gradients,
        inference: experiment.config.checkpoint_settings.inference,
        parameters: experiment.config.parameters(seed),
        progress: history.as_ref().map(|history| history.run_progress().clone()).unwrap_or_default(),
        ranks: experiment.ranks.clone(),
        cancel: cancel.clone(),
    })
    .map_err(|cause| Error::Refused(cause.into()))?;
    let mut game = start_game(GameSetup { seed, logs: &logs }).map_err(Error::Game)?;
    let started = Instant::now();

    let rules = match history {
        Some(_) => StoppingRules::new(experiment.stop_after, experiment.stop_at_reward),
        None => StoppingRules::default(),
    };
    let history = history.map(RefCell::new);
    let builder = Builder { experiment, history: history.as_ref(), seed, package: game.package() };
    let mut session =
        Session { builder, rules, gauges: Gauges::default(), last_autosave: started, saved_steps: 0 };
    let played = session.play(&mut run, &mut game, observers);
    for observer in observers {
        observer.stopped(&run, &game);
    }
    if let Ok(ending) = played {
        if ending == Ending::TimeUp {
            run.cancel();
        }
        ending.announce();
        session.rules.warn_of_misses(&run);
    }

    let finished = run.finish_while(|| drop(game));
    if let Some(history) = &history
        && let Err(cause) = history.borrow().write_timers(&session.gauges, started.elapsed(), run.timings())
    {
        tracing::warn!("{cause}.");
    }
    if let Err(cause) = finished {
        return Err(Error::Finishing { cause, earlier: played.err().map(Box::new) });
    }
    Ok(Outcome {
        ending: played?,
        folder: history.as_ref().map(|history| history.borrow().path()),
        behaviors: run
            .behaviors()
            .iter()
            .map(|behavior| (behavior.name().to_owned(), behavior.progress().clone()))
            .collect(),
        timings: run.timings(),
    })
}

/// `None` on every rank but the first.
fn open_history(experiment: &Experiment) -> crate::Result<Option<History>> {
    match experiment.stop_at_reward {
        Some(_) if experiment.config.checkpoint_settings.inference => {
            return Err(
                "--stop-at-reward is for training; to measure a model's return, use `lanista eval`".into()
            );
        }
        Some(target) if !target.is_finite() => {
            return Err(format!("--stop-at-reward is {target}, but must be a number").into());
        }
        _ => {}
    }
    let is_first = experiment.ranks.as_ref().is_none_or(|ranks| ranks.own == 0);
    is_first
        .then(|| History::open(&experiment.config, &experiment.resume_from, experiment.export_to.as_deref()))
        .transpose()
}

/// The seed, and the folder for the players' logs. All ranks get the first's.
fn seed_and_logs(experiment: &Experiment, history: Option<&History>) -> Result<(i32, PathBuf), Error> {
    let config = &experiment.config;
    let mut own = (0, PathBuf::new());
    if let Some(history) = history {
        let seed = history.seed().filter(|_| config.env_settings.seed == -1).unwrap_or_else(|| config.seed());
        tracing::debug!("The seed is {seed}.");
        own = (seed, absolute(history.logs()).map_err(Error::Refused)?);
    }
    let Some(ranks) = &experiment.ranks else { return Ok(own) };
    let (seed, logs) = ranks.of_first("start", || own)?;
    // This machine need not share the first's disk.
    Ok((seed, if history.is_some() || logs.is_dir() { logs } else { std::env::temp_dir() }))
}

fn absolute(path: &Path) -> crate::Result<PathBuf> {
    Ok(std::path::absolute(path).map_err(files::failed("find", path))?)
}

/// What is kept from one exchange to the next.
struct Session<'s> {
    builder: Builder<'s>,
    rules: StoppingRules,
    gauges: Gauges,
    last_autosave: Instant,
    /// The steps of all behaviours at the last save that was asked for here.
    saved_steps: u64,
}

impl Session<'_> {
    /// Advances the run until there is a reason to stop.
    fn play(
        &mut self,
        run: &mut Run,
        game: &mut dyn Game,
        observers: &mut [&mut dyn Observer],
    ) -> Result<Ending, lanista_rl::Error> {
        let mut tensorboard = self.builder.history.map(TensorBoard);
        loop {
            if let Some(ending) = self.rules.ending(run, game) {
                return Ok(ending);
            }
            self.builder.package = game.package();
            let curves: &mut dyn lanista_rl::run::Observer = match &mut tensorboard {
                Some(tensorboard) => tensorboard,
                None => &mut (),
            };
            let mut everyone =
                Everyone { own: &mut [curves, &mut self.gauges, &mut self.rules], callers: observers };
            run.advance(game, &mut self.builder, &mut everyone)?;

            let mut is_save_asked = game.take_play_stopped();
            for observer in &mut *observers {
                is_save_asked |= observer.tick(run, game) == Some(Request::Save);
            }
            self.save_if_due(run, is_save_asked)?;
        }
    }

    fn save_if_due(&mut self, run: &mut Run, is_asked: bool) -> Result<(), lanista_rl::Error> {
        let steps = run.behaviors().iter().map(|behavior| behavior.progress().step).sum();
        let curves_wait =
            self.builder.history.is_some_and(|history| history.borrow_mut().take_autosave_request());
        if is_asked {
            run.save(CheckpointReason::Scheduled)?;
        } else if curves_wait || steps != self.saved_steps && self.last_autosave.elapsed() > AUTOSAVE_EVERY {
            run.save(CheckpointReason::Autosave)?;
            self.last_autosave = Instant::now();
        } else {
            return Ok(());
        }
        self.saved_steps = steps;
        Ok(())
    }
}
