//! The game behind a run: Unity, or a built-in one.

use std::path::Path;
use std::time::Duration;

use lanista_games::{Pendulum, Playground};
use lanista_rl::Environment;
use lanista_unity::{EngineSettings, Launch, Package, RestartLimits, Unity, UnityOptions};

use crate::cli;
use crate::config::{Config, DEFAULT_TIMEOUT};
use crate::{Result, bail};

/// An environment, and what a run needs to know about it besides.
pub trait Game: Environment {
    /// The package that its models are exported for.
    fn package(&self) -> Package {
        Package::CURRENT
    }

    /// What the run is waiting for, while nobody is playing.
    fn awaited(&self) -> Option<&'static str> {
        None
    }

    /// What to do if the game is what limits the speed.
    fn advice(&self) -> Option<&'static str> {
        None
    }

    /// Whether Play was stopped since the last call.
    fn take_play_stopped(&mut self) -> bool {
        false
    }

    /// Whether it has ended of its own accord and will not come back.
    fn is_over(&self) -> bool {
        false
    }
}

impl Game for Playground {}

impl Game for Unity {
    fn package(&self) -> Package {
        self.package().unwrap_or(Package::CURRENT)
    }

    fn awaited(&self) -> Option<&'static str> {
        (self.connected_players() == 0).then_some(if self.is_editor() {
            "Press Play in the Unity Editor"
        } else {
            "Starting the game"
        })
    }

    fn advice(&self) -> Option<&'static str> {
        Some(if self.is_editor() {
            "add training areas, or build it and use --num-envs"
        } else {
            "raise --num-envs, or add training areas"
        })
    }

    fn take_play_stopped(&mut self) -> bool {
        self.take_play_stopped()
    }

    fn is_over(&self) -> bool {
        self.is_over()
    }
}

/// The game of `lanista demo`.
pub fn demo(seed: i32) -> Playground {
    Playground::new(seed as u64).with(16, Pendulum::default())
}

/// The seed that was asked for, or a drawn one.
pub fn seed(config: &Config) -> i32 {
    use std::hash::{BuildHasher, RandomState};
    if config.env_settings.seed == -1 {
        (RandomState::new().hash_one(0) % 10_000) as i32
    } else {
        config.env_settings.seed
    }
}

/// Checks the game's settings and finds its executable, before anything is started or written.
pub fn unity_options(config: &Config, flags: Option<&cli::Game>) -> Result<UnityOptions> {
    let env = &config.env_settings;
    if env.num_envs == 0 || env.num_areas < 1 || env.timeout_wait == 0 {
        bail!("num_envs, num_areas and timeout_wait must each be at least 1");
    }
    if env.num_envs > 1 && env.env_path.is_none() {
        bail!(
            "num_envs is {}, but the Editor is only one; build the game and give it with --env",
            env.num_envs
        );
    }
    Ok(UnityOptions {
        engine: engine_settings(config)?,
        launch: env.env_path.as_deref().map(|path| launch(config, path)).transpose()?,
        port: port(config, flags),
        seed: seed(config),
        listen: flags.and_then(|flags| flags.listen),
        num_areas: env.num_areas,
        timeout: Duration::from_secs(env.timeout_wait),
        // A dumped configuration always holds the default, which nobody asked for.
        editor_times_out: flags.is_some_and(|flags| flags.timeout_wait.is_some())
            || env.timeout_wait != DEFAULT_TIMEOUT,
        image_order: flags.and_then(cli::Game::image_order),
    })
}

/// The Editor's port, or the first built player's.
fn port(config: &Config, flags: Option<&cli::Game>) -> u16 {
    let base_port = config.env_settings.base_port;
    if config.env_settings.env_path.is_some() {
        return base_port;
    }
    let Some(flags) = flags else { return lanista_unity::EDITOR_PORT };
    if base_port != Config::default().env_settings.base_port && base_port != flags.port_of_editor {
        tracing::warn!(
            "base_port is for built games only. For the Editor, change Editor Training Port in Project Settings > \
             ML-Agents, and give the same number with --port-of-editor."
        );
    }
    flags.port_of_editor
}

fn launch(config: &Config, path: &Path) -> Result<Launch> {
    let env = &config.env_settings;
    let headless_from = if config.engine_settings.no_graphics {
        0
    } else if config.engine_settings.no_graphics_monitor {
        1
    } else {
        u32::MAX
    };
    Ok(Launch {
        executable: lanista_unity::find_executable(path)?,
        arguments: env.env_args.iter().flatten().map(Into::into).collect(),
        players: env.num_envs,
        first_player: 0,
        headless_from,
        log_folder: std::env::temp_dir(),
        show_output: config.debug,
        // A negative limit means none.
        restarts: RestartLimits {
            lifetime: env.max_lifetime_restarts.try_into().ok(),
            in_period: env.restarts_rate_limit_n.try_into().ok(),
            period: Duration::from_secs(env.restarts_rate_limit_period_s),
        },
    })
}

fn engine_settings(config: &Config) -> Result<EngineSettings> {
    let engine = &config.engine_settings;
    if !(engine.time_scale > 0.0 && engine.time_scale.is_finite()) {
        bail!("time_scale is {}, but must be above 0", engine.time_scale);
    }
    Ok(EngineSettings {
        width: engine.width,
        height: engine.height,
        quality_level: engine.quality_level,
        time_scale: engine.time_scale as f32,
        target_frame_rate: engine.target_frame_rate,
        capture_frame_rate: engine.capture_frame_rate,
    })
}
