//! A training run from its start to its last save.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lanista_rl::{Devices, Occasion, Ranks, Run, RunOptions, Trainer};
use lanista_unity::{ImageOrder, Package};

use crate::cli::Training;
use crate::config::Config;
use crate::dashboard::{Board, Key, Screen};
use crate::game::Game;
use crate::origin::{Choice, Earlier};
use crate::results::RunFolder;
use crate::results::status::Status;
use crate::session::{self, Session};
use crate::{Result, bail, console, devices, files, follower, game, stop};

/// The most training that a crash can cost.
const PRECAUTION_EVERY: Duration = Duration::from_secs(5 * 60);

/// What a run is told besides its configuration.
pub struct Orders<'o> {
    pub flags: &'o Training,
    pub resume_from: Choice,
    pub image_order: Option<ImageOrder>,
    pub ranks: Option<Ranks>,
}

/// Everything that can be checked without touching the run's folder. Returns the run to initialise from.
pub fn prepare(config: &Config, flags: &Training) -> Result<(Devices, Earlier)> {
    let run = &config.checkpoint_settings;
    let path = RunFolder::path_for(&run.results_dir, &run.run_id)?;
    let mut earlier = Earlier::default();
    if let Some(other) = run.initialize_from.as_ref().filter(|_| !run.resume) {
        if run.results_dir.join(other) == path {
            bail!("a run cannot initialise from itself; use --resume, or another --run-id");
        }
        earlier = Earlier {
            course: Default::default(),
            seed: None,
            ..Earlier::find(&run.results_dir.join(other), &Choice::Newest)?
        };
        if earlier.checkpoints.is_empty() {
            bail!(
                "there is no checkpoint in {} to initialise from; check the name after --initialize-from",
                earlier.run.display()
            );
        }
    }
    for (behavior, settings) in config.behaviors.iter().filter(|_| !run.resume) {
        session::init_path(settings, behavior, &earlier.run)?;
    }
    Ok((devices_for(config, flags)?, earlier))
}

pub fn devices_for(config: &Config, flags: &Training) -> Result<Devices> {
    let torch_device = flags.torch_device.as_deref().or(config.torch_settings.device.as_deref());
    devices::choose(&flags.devices, torch_device, config.env_settings.seed != -1)
}

/// `start` gets the seed and the folder for logs, and starts the game.
pub fn train(
    config: Config,
    orders: Orders<'_>,
    start: impl FnOnce(i32, &Path) -> Result<Box<dyn Game>>,
) -> Result<()> {
    let (flags, settings) = (orders.flags, config.checkpoint_settings.clone());
    console::show_debug(config.debug);
    let (devices, mut earlier) = prepare(&config, flags)?;
    flags.export_to.as_deref().map(files::create_folder).transpose()?;
    let folder = RunFolder::claim(&settings)?;
    if settings.resume {
        earlier = Earlier::find(&folder.path, &orders.resume_from)?;
    }
    if !settings.inference {
        files::replace(&folder.configuration(), config.to_yaml()?.as_bytes())?;
    }
    let seed = earlier.seed.filter(|_| config.env_settings.seed == -1).unwrap_or(game::seed(&config));
    tracing::debug!("The seed is {seed}.");
    let logs = std::path::absolute(folder.logs())?;
    orders
        .ranks
        .iter()
        .try_for_each(|ranks| ranks.of_first(follower::START, || (seed, logs.clone())).map(drop))?;
    let options = RunOptions {
        ranks: orders.ranks.clone(),
        devices,
        exact_gradients: flags.exact_gradients,
        inference: settings.inference,
        parameters: config.parameters(seed),
        course: earlier.course.clone(),
    };

    stop::listen()?;
    let screen = if flags.plain || config.debug || orders.ranks.is_some() { None } else { Screen::open() };
    let mut game = start(seed, &logs)?;
    let mut session = Session {
        status: Arc::new(Mutex::new(Status::open(&folder.logs()))),
        board: screen.is_some().then(|| Board::new(&settings.run_id)),
        export_to: flags.export_to.clone(),
        image_order: orders.image_order,
        package: Package::CURRENT,
        started: Instant::now(),
        gauges: Default::default(),
        events: Vec::new(),
        config,
        folder,
        earlier,
        seed,
    };
    let mut run = Run::new(options);
    let outcome = drive(&mut run, &mut *game, &mut session, screen, flags);
    session.board.iter().for_each(|board| console::print(&board.summary()));

    let saved = run.finish_while(|| drop(game));
    if !settings.inference {
        let timers = session.gauges.write(&session.folder.logs(), session.started.elapsed(), run.timings());
        timers.unwrap_or_else(|cause| tracing::warn!("{cause}."));
    }
    if let (Err(_), Err(second)) = (&outcome, &saved) {
        console::error(&second.to_string());
    }
    outcome.and(saved.map_err(Into::into))
}

/// Advances the run until there is a reason to stop.
fn drive(
    run: &mut Run,
    game: &mut dyn Game,
    session: &mut Session,
    mut screen: Option<Screen>,
    flags: &Training,
) -> Result<()> {
    let (mut playing_since, mut last_precaution, mut saved_steps) = (None, Instant::now(), 0);
    let has_arrived = |trainer: &Trainer| {
        let reached = trainer
            .progress()
            .smoothed_return
            .zip(flags.stop_at_reward)
            .is_some_and(|(score, target)| score.value >= target);
        reached || !trainer.is_learning()
    };
    let reason = loop {
        session.package = game.package();
        run.advance(game, session)?;
        let key = screen
            .as_mut()
            .zip(session.board.as_mut())
            .and_then(|(screen, board)| screen.refresh(board, run, game));
        let steps = run.trainers().iter().map(|trainer| trainer.progress().step).sum();
        if game.take_play_stopped() || key == Some(Key::Save) {
            run.save(Occasion::Scheduled)?;
            saved_steps = steps;
        } else if last_precaution.elapsed() > PRECAUTION_EVERY && steps != saved_steps {
            run.save(Occasion::Precaution)?;
            (last_precaution, saved_steps) = (Instant::now(), steps);
        }
        playing_since = playing_since.or((!run.trainers().is_empty()).then(Instant::now));
        let in_last_lessons = || run.lessons().all(|(.., lesson)| lesson.completion_criteria.is_none());
        match playing_since {
            _ if stop::is_requested() => {
                break Some("Learning was interrupted. Please wait while the graph is generated.");
            }
            _ if game.is_over() => break Some("The game has ended."),
            _ if run.is_finished() => break None,
            Some(since) if flags.stop_after.is_some_and(|limit| since.elapsed() >= limit) => {
                break Some("The time of --stop-after is up.");
            }
            Some(_)
                if flags.stop_at_reward.is_some()
                    && run.trainers().iter().all(has_arrived)
                    && in_last_lessons() =>
            {
                break Some("The return of --stop-at-reward is reached.");
            }
            _ => {}
        }
    };
    session.board.iter_mut().for_each(|board| board.observe(run, game));
    drop(screen);
    reason.inspect(|reason| tracing::info!("{reason}"));
    Ok(())
}
