//! One module for each command that is more than a few lines.

mod eval;
mod export;
mod init;
mod inspect;
mod report;

use std::path::Path;

use clap::CommandFactory;
use lanista_parallel::Mpi;
use lanista_rl::Ranks;
use lanista_unity::Unity;

use crate::cli::{Cli, Command, Demo, Learn};
use crate::config::{self, Config};
use crate::results::layout;
use crate::training::{self, Orders};
use crate::{Result, console, devices, follower, game, recordings, restore};

const DEMO_CONFIG: &str = include_str!("demo.yaml");

pub fn run(command: Command) -> Result<()> {
    if !matches!(command, Command::Learn(_) | Command::Demo(_) | Command::Init(_)) {
        console::log_to_stderr();
    }
    let output = match command {
        Command::Learn(flags) => return learn(&flags),
        Command::Demo(flags) => return demo(&flags),
        Command::Init(flags) => init::run(&flags)?,
        Command::Check { config } => check(&config)?,
        Command::Eval(flags) => eval::run(&flags)?,
        Command::Export(flags) => export::run(&flags)?,
        Command::Inspect(flags) => inspect::run(&flags)?,
        Command::Report(flags) => report::run(&flags)?,
        Command::Devices => devices::list(),
        Command::Schema => serde_json::to_string_pretty(&config::schema())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lanista", &mut script);
            String::from_utf8(script)?
        }
    };
    console::print(&output);
    Ok(())
}

fn learn(flags: &Learn) -> Result<()> {
    // Kept to the end, so that MPI is closed last and on this thread.
    let mpi = Mpi::join()?;
    let ranks = mpi.as_ref().map(|mpi| Ranks::new(mpi.communicator())).filter(|ranks| ranks.count > 1);
    let mut config = Config::load(flags.config.as_deref())?;
    flags.apply(&mut config);
    if flags.config.is_none() && config.checkpoint_settings.resume {
        config = own_config(config, flags, ranks.as_ref())?;
    }
    let mut options = game::unity_options(&config, Some(&flags.game))?;
    if let Some(ranks) = &ranks {
        let launch = options
            .launch
            .as_mut()
            .ok_or("each rank runs its own copies of the game; build it and give it with --env")?;
        launch.first_player = ranks.own as u32 * u32::from(launch.players);
        let port = u16::try_from(u32::from(options.port) + launch.first_player);
        options.port = port.map_err(|_| "the ranks need ports above 65535; lower --base-port")?;
    }
    let orders = Orders {
        flags: &flags.training,
        resume_from: flags.resume_from.clone().unwrap_or_default(),
        image_order: options.image_order,
        ranks: ranks.clone(),
    };
    let start = |seed, logs: &Path| -> Result<Box<dyn game::Game>> {
        options.seed = seed;
        if let Some(launch) = &mut options.launch {
            launch.log_folder = logs.to_owned();
        }
        Ok(Box::new(Unity::start(options)?))
    };
    match &ranks {
        Some(ranks) if ranks.own > 0 => follower::follow(config, orders, ranks, start),
        _ => training::train(config, orders, start),
    }
}

/// The settings that the resumed run was trained with, under the flags that gave `typed`.
fn own_config(typed: Config, flags: &Learn, ranks: Option<&Ranks>) -> Result<Config> {
    let run = &typed.checkpoint_settings;
    let mut config = Config::default();
    if ranks.is_none_or(|ranks| ranks.own == 0) {
        config = restore::stored_config(&layout::run_path(&run.results_dir, &run.run_id)?)?;
    }
    // The other ranks need not share the first's disk.
    if let Some(ranks) = ranks {
        let own = (config.to_yaml()?, config.source);
        let (yaml, source) = ranks.of_first("configuration", || own)?;
        config = Config { source, ..Config::parse(yaml.as_bytes(), false).0? };
    }
    if let Some(source) = &config.source {
        tracing::info!("No configuration file was given, so the settings are those of {}.", source.display());
    }
    flags.game.apply(&mut config);
    config.checkpoint_settings = typed.checkpoint_settings;
    config.always_deterministic = typed.always_deterministic;
    for settings in config.behaviors.values_mut().chain(config.default_settings.as_mut()) {
        settings.network_settings.deterministic |= typed.always_deterministic;
    }
    Ok(config)
}

fn demo(flags: &Demo) -> Result<()> {
    let mut config = Config::parse(DEMO_CONFIG.as_bytes(), false).0?;
    config.checkpoint_settings.results_dir = flags.results_dir.clone();
    config.env_settings.seed = flags.seed;
    let orders =
        Orders { flags: &flags.training, resume_from: Default::default(), image_order: None, ranks: None };
    training::train(config, orders, |seed, _| Ok(Box::new(game::demo(seed))))
}

fn check(path: &Path) -> Result<String> {
    let config = Config::load(Some(path))?;
    game::unity_options(&config, None)?;
    training::prepare(&config, &Default::default())?;
    for settings in config.behaviors.values().chain(&config.default_settings) {
        recordings::check(settings)?;
    }
    Ok(config.to_yaml()?)
}
