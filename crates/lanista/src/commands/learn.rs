//! `lanista learn` and `lanista demo`: from flags to a call of [`train`].

use lanista_experiment::train::{Experiment, Game, GameSetup, Observer, train};
use lanista_games::{Pendulum, Playground};
use lanista_parallel::Mpi;
use lanista_rl::learner::{Devices, Ranks};
use lanista_unity::Unity;

use crate::cli::{Demo, Learn, Training};
use crate::config::Config;
use crate::dashboard::Dashboard;
use crate::plain::PlainLines;
use crate::results::layout;
use crate::{Result, console, devices, game, restore, stop};

const DEMO_CONFIG: &str = include_str!("demo.yaml");

pub fn learn(flags: &Learn) -> Result<()> {
    // Kept to the end, so that MPI is closed last and on this thread.
    let mpi = Mpi::join()?;
    let ranks = mpi.as_ref().map(|mpi| Ranks::new(mpi.communicator())).filter(|ranks| ranks.count > 1);
    if ranks.as_ref().is_some_and(|ranks| ranks.own > 0) {
        console::show_only_problems();
    }
    let mut config = Config::load(flags.config.as_deref())?;
    flags.apply(&mut config);
    if flags.config.is_none() && config.checkpoint_settings.resume {
        config = own_config(config, flags, ranks.as_ref())?;
    }
    if flags.auto {
        config.switch_to_auto()?;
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

    let mut experiment = Experiment {
        resume_from: flags.resume_from.clone().unwrap_or_default(),
        image_order: options.image_order,
        ranks,
        ..experiment(config, &flags.training)?
    };
    if let Some(mpi) = &mpi {
        experiment.threads = mpi.share_of_cores();
    }
    watch(experiment, &flags.training, |GameSetup { seed, logs }| {
        options.seed = seed;
        if let Some(launch) = &mut options.launch {
            launch.log_folder = logs.to_owned();
        }
        Ok(Unity::start(options)?)
    })
}

pub fn demo(flags: &Demo) -> Result<()> {
    let mut config = Config::parse(DEMO_CONFIG.as_bytes(), false).0?;
    config.checkpoint_settings.results_dir = flags.results_dir.clone();
    config.env_settings.seed = flags.seed;
    watch(experiment(config, &flags.training)?, &flags.training, |setup| {
        Ok(Playground::new(setup.seed as u64).with(16, Pendulum::default()))
    })
}

pub fn devices_for(config: &Config, flags: &Training) -> Result<Devices> {
    let torch_device = flags.torch_device.as_deref().or(config.torch_settings.device.as_deref());
    devices::choose(&flags.devices, torch_device, config.env_settings.seed != -1)
}

fn experiment(config: Config, flags: &Training) -> Result<Experiment> {
    console::show_debug(config.debug);
    Ok(Experiment {
        devices: devices_for(&config, flags)?,
        exact_gradients: flags.exact_gradients,
        export_to: flags.export_to.clone(),
        stop_at_reward: flags.stop_at_reward,
        stop_after: flags.stop_after,
        ..config.into()
    })
}

/// Trains with the dashboard, or with plain lines, until it ends or a signal stops it.
fn watch<G: Game>(
    experiment: Experiment,
    flags: &Training,
    start_game: impl FnOnce(GameSetup<'_>) -> Result<G>,
) -> Result<()> {
    let is_plain = flags.plain || experiment.config.debug || experiment.ranks.is_some();
    let dashboard =
        if is_plain { None } else { Dashboard::new(&experiment.config.checkpoint_settings.run_id) };
    let mut observer: Box<dyn Observer> = match dashboard {
        Some(dashboard) => Box::new(dashboard),
        None => Box::new(PlainLines::default()),
    };
    train(experiment, start_game, &mut [&mut *observer], &stop::listen()?)?;
    Ok(())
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
