//! The game behind a run: Unity, or a built-in one.

use std::path::PathBuf;
use std::time::Duration;

use lanista_games::{Pendulum, Playground};
use lanista_rl::Environment;
use lanista_unity::{EngineSettings, Launch, Package, RestartLimits, Unity, UnityOptions};

use crate::cli;
use crate::config::{Config, DEFAULT_TIMEOUT};
use crate::{Result, bail};

/// An environment, and what a run needs to know about it besides.
pub trait Game: Environment {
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
    let (env, engine) = (&config.env_settings, &config.engine_settings);
    if env.num_envs == 0 || env.num_areas < 1 || env.timeout_wait == 0 {
        bail!("num_envs, num_areas and timeout_wait must each be at least 1");
    }
    if env.num_envs > 1 && env.env_path.is_none() {
        bail!(
            "num_envs is {}, but the Editor is only one; build the game and give it with --env",
            env.num_envs
        );
    }
    let launch = |path: &PathBuf| -> Result<Launch> {
        let [lifetime, in_period] =
            [env.max_lifetime_restarts, env.restarts_rate_limit_n].map(|limit| usize::try_from(limit).ok());
        Ok(Launch {
            executable: lanista_unity::find_executable(path)?,
            arguments: env.env_args.iter().flatten().map(Into::into).collect(),
            players: env.num_envs,
            first_player: 0,
            headless_from: if engine.no_graphics {
                0
            } else if engine.no_graphics_monitor {
                1
            } else {
                u32::MAX
            },
            log_folder: std::env::temp_dir(),
            show_output: config.debug,
            restarts: RestartLimits {
                lifetime,
                in_period,
                period: Duration::from_secs(env.restarts_rate_limit_period_s),
            },
        })
    };
    let crate::config::EngineSettings {
        width,
        height,
        quality_level,
        time_scale,
        target_frame_rate,
        capture_frame_rate,
        ..
    } = *engine;
    if !(time_scale > 0.0 && time_scale.is_finite()) {
        bail!("time_scale is {time_scale}, but must be above 0");
    }
    let editor_port = flags.map_or(lanista_unity::EDITOR_PORT, |flags| flags.port_of_editor);
    Ok(UnityOptions {
        launch: env.env_path.as_ref().map(launch).transpose()?,
        port: if env.env_path.is_some() { env.base_port } else { editor_port },
        seed: seed(config),
        listen: flags.and_then(|flags| flags.listen),
        num_areas: env.num_areas,
        engine: EngineSettings {
            width,
            height,
            quality_level,
            time_scale: time_scale as f32,
            target_frame_rate,
            capture_frame_rate,
        },
        timeout: Duration::from_secs(env.timeout_wait),
        // A dumped configuration always holds the default, which nobody asked for.
        editor_times_out: flags.is_some_and(|flags| flags.timeout_wait.is_some())
            || env.timeout_wait != DEFAULT_TIMEOUT,
        image_order: flags.and_then(cli::Game::image_order),
    })
}
