//! From the configuration and flags to the options of a Unity game.

use std::path::Path;
use std::time::Duration;

use lanista_unity::{EngineSettings, Launch, RestartLimits, UnityOptions};

use crate::cli;
use crate::config::{Config, DEFAULT_TIMEOUT};
use crate::{Result, bail};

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
        seed: config.seed(),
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
