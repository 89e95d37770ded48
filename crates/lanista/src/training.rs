//! A training run from its start to its last save.

use std::path::Path;
use std::time::{Duration, Instant};

use lanista_rl::{Devices, Occasion, Ranks, Run, RunOptions, Trainer};
use lanista_unity::{ImageOrder, Package};

use crate::cli::Training;
use crate::config::Config;
use crate::dashboard::{Board, Key, Screen};
use crate::game::Game;
use crate::restore::{self, Choice};
use crate::results::History;
use crate::session::Session;
use crate::{Result, console, devices, follower, game, stop};

/// The most training that a crash can cost.
const AUTOSAVE_EVERY: Duration = Duration::from_secs(5 * 60);

/// What a run is told besides its configuration.
pub struct Orders<'o> {
    pub flags: &'o Training,
    pub resume_from: Choice,
    pub image_order: Option<ImageOrder>,
    pub ranks: Option<Ranks>,
}

/// Everything that can be checked without the run's folder or the game.
pub fn prepare(config: &Config, flags: &Training) -> Result<()> {
    restore::initial(config)?;
    devices_for(config, flags).map(drop)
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
    let flags = orders.flags;
    let settings = &config.checkpoint_settings;
    console::show_debug(config.debug);
    let devices = devices_for(&config, flags)?;
    let history = History::open(&config, &orders.resume_from, flags.export_to.as_deref())?;
    let seed = history.seed().filter(|_| config.env_settings.seed == -1).unwrap_or(game::seed(&config));
    tracing::debug!("The seed is {seed}.");
    let logs = std::path::absolute(history.logs())?;
    if let Some(ranks) = &orders.ranks {
        ranks.of_first(follower::START, || (seed, logs.clone()))?;
    }
    let options = RunOptions {
        ranks: orders.ranks.clone(),
        devices,
        exact_gradients: flags.exact_gradients,
        inference: settings.inference,
        parameters: config.parameters(seed),
        course: history.course().clone(),
    };

    stop::listen()?;
    let screen = if flags.plain || config.debug || orders.ranks.is_some() { None } else { Screen::open() };
    let mut game = start(seed, &logs)?;
    let mut session = Session {
        board: screen.is_some().then(|| Board::new(&settings.run_id)),
        image_order: orders.image_order,
        package: Package::CURRENT,
        started: Instant::now(),
        gauges: Default::default(),
        config,
        history,
        seed,
    };
    let mut run = Run::new(options);
    let outcome = drive(&mut run, &mut *game, &mut session, screen, flags);
    if let Some(board) = &session.board {
        console::print(&board.summary());
    }

    let saved = run.finish_while(|| drop(game));
    if let Err(cause) =
        session.history.write_timers(&session.gauges, session.started.elapsed(), run.timings())
    {
        tracing::warn!("{cause}.");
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
    let mut playing_since = None;
    let mut last_autosave = Instant::now();
    let mut saved_steps = 0;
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
        } else if session.history.take_autosave_request()
            || last_autosave.elapsed() > AUTOSAVE_EVERY && steps != saved_steps
        {
            run.save(Occasion::Precaution)?;
            last_autosave = Instant::now();
            saved_steps = steps;
        }
        if playing_since.is_none() && !run.trainers().is_empty() {
            playing_since = Some(Instant::now());
        }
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
    if let Some(board) = &mut session.board {
        board.observe(run, game);
    }
    drop(screen);
    if let Some(reason) = reason {
        tracing::info!("{reason}");
    }
    Ok(())
}
