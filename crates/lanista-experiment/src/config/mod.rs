//! The configuration file of `mlagents-learn`, resolved once into settings that the rest of the program trusts.

mod auto;
mod behaviors;
mod error;
mod file;
mod legacy;
mod listing;
mod parameters;
mod problem;
mod python_tags;
mod reading;
mod schema;
mod suggestions;
mod yaml;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lanista_rl::run::Parameter;
use lanista_rl::settings;
use lanista_rl::settings::Settings;
use serde::{Deserialize, Serialize};

pub use self::auto::trainer_for;
pub use self::error::Error;
pub use self::listing::listing;
use self::parameters::Curriculum;
pub use self::problem::Problem;
use self::problem::Warnings;
pub use self::schema::schema;
use crate::files;

/// The seconds of `timeout_wait` unless it is given.
pub const DEFAULT_TIMEOUT: u64 = 60;

/// A configuration file, with every setting filled in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    /// For the behaviours that are not listed.
    pub default_settings: Option<Settings>,
    /// By Behavior Name.
    pub behaviors: IndexMap<String, Settings>,
    /// How the game is started and reached.
    pub env_settings: EnvSettings,
    /// How Unity runs it.
    pub engine_settings: EngineSettings,
    /// What the game reads from `EnvironmentParameters`, by name.
    pub environment_parameters: Option<IndexMap<String, Curriculum>>,
    /// Where the run is kept, and what it starts from.
    pub checkpoint_settings: CheckpointSettings,
    /// Which device learns.
    pub torch_settings: TorchSettings,
    /// Shows the game's own output, and more of Lanista's.
    pub debug: bool,
    /// The file it came from.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    /// Whether behaviours that get the built-in defaults take the likeliest action.
    #[serde(skip)]
    pub always_deterministic: bool,
    /// Whether they get `auto` even where it would otherwise give way to a classic trainer.
    #[serde(skip)]
    pub insists_on_auto: bool,
}

settings!(
    /// Which game to run, and how many copies.
    EnvSettings {
        /// A built game. Without one, Lanista waits for the Editor.
        env_path: Option<PathBuf> = None,
        /// Passed to the built game.
        env_args: Option<Vec<String>> = None,
        /// The first player's port. Each other takes the next.
        base_port: u16 = 5005,
        /// How many players to run.
        num_envs: u16 = 1,
        /// For a scene with a Training Area Replicator.
        num_areas: i32 = 1,
        /// Seconds for a player to start or answer.
        timeout_wait: u64 = DEFAULT_TIMEOUT,
        /// -1 draws one.
        seed: i32 = -1,
        /// For each player. -1 is no limit.
        max_lifetime_restarts: i64 = 10,
        /// The most restarts of a player in each period. -1 is no limit.
        restarts_rate_limit_n: i64 = 1,
        /// That period, in seconds.
        restarts_rate_limit_period_s: u64 = 60,
    }
);

settings!(
    /// What Unity's engine is told.
    EngineSettings {
        /// Of a player's window, in pixels.
        width: i32 = 84,
        /// Likewise.
        height: i32 = 84,
        /// As in Unity's Quality settings.
        quality_level: i32 = 5,
        /// How many times faster than real time the game runs.
        time_scale: f64 = 20.0,
        /// -1 is as fast as possible.
        target_frame_rate: i32 = -1,
        /// The frames in each second of game time.
        capture_frame_rate: i32 = 60,
        /// Runs the players without a window.
        no_graphics: bool = false,
        /// Gives only the first player a window.
        no_graphics_monitor: bool = false,
    }
);

settings!(
    /// Which run this is, and where it starts.
    CheckpointSettings {
        /// The name of the run's folder.
        run_id: String = "ppo".into(),
        /// Another run, whose weights this one starts from.
        initialize_from: Option<String> = None,
        /// Deprecated: use `resume`.
        load_model: bool = false,
        /// Goes on from the newest checkpoint.
        resume: bool = false,
        /// Starts over, and sets the old run aside.
        force: bool = false,
        /// Deprecated: training is the default.
        train_model: bool = false,
        /// Plays without learning.
        inference: bool = false,
        /// The folder of all runs.
        results_dir: PathBuf = "results".into(),
    }
);

settings!(
    /// Where learning runs.
    TorchSettings {
        /// `cpu`, `cuda`, `cuda:N` or `mps`.
        device: Option<String> = None,
    }
);

impl Config {
    /// Reads a file, logging any warnings. Without one, every behaviour gets the defaults.
    pub fn load(path: Option<&Path>) -> Result<Config, Error> {
        path.map_or(Ok(Config::default()), |path| Config::read(path, true))
    }

    /// Reads the settings of an earlier run, whose recordings need not exist any more.
    pub fn load_unchecked(path: &Path) -> Result<Config, Error> {
        Config::read(path, false)
    }

    fn read(path: &Path, check_files: bool) -> Result<Config, Error> {
        let bytes = files::read(path, yaml::MAX_BYTES).map_err(Error::Read)?;
        let (outcome, warnings) = Config::parse(&bytes, check_files);
        for warning in warnings {
            tracing::warn!("{}, {warning}", path.display());
        }
        let config = outcome.map_err(|problem| Error::Invalid { path: path.to_owned(), problem })?;
        Ok(Config { source: Some(path.to_owned()), ..config })
    }

    /// The settings or the first error, and the warnings. `check_files` looks for the files that it names.
    pub fn parse(bytes: &[u8], check_files: bool) -> (Result<Config, Problem>, Vec<Problem>) {
        let warnings = Warnings::default();
        let config =
            yaml::parse(bytes, &warnings).and_then(|root| file::resolve(root, check_files, &warnings));
        (config, warnings.into_sorted())
    }

    /// A file that loads as these settings.
    pub fn to_yaml(&self) -> Result<String, Error> {
        serde_saphyr::to_string(self).map_err(|cause| Error::Unwritable(cause.to_string()))
    }

    /// Whether a behaviour has no settings because there is no file. It then gets those that suit its game.
    pub fn is_unwritten(&self, behavior: &str) -> bool {
        self.source.is_none() && self.default_settings.is_none() && !self.behaviors.contains_key(behavior)
    }

    /// The settings that are written for a behaviour or, if there is no file, the defaults of `ppo`.
    pub fn settings_for(&self, behavior: &str) -> Result<Settings, Error> {
        if let Some(settings) = self.behaviors.get(behavior).or(self.default_settings.as_ref()) {
            return Ok(settings.clone());
        }
        let Some(source) = &self.source else {
            let mut settings = Settings::default();
            settings.complete();
            return Ok(settings);
        };
        let nearest = suggestions::nearest(behavior, self.behaviors.keys().map(String::as_str));
        Err(Error::UnknownBehavior {
            path: source.clone(),
            listed: self.behaviors.keys().cloned().collect(),
            nearest: nearest.map(str::to_owned),
        })
    }

    /// The seed that was asked for, or a drawn one.
    pub fn seed(&self) -> i32 {
        match self.env_settings.seed {
            -1 => (RandomState::new().hash_one(0) % 10_000) as i32,
            seed => seed,
        }
    }

    /// The parameters, with the seeds that were left open counted up from the run's.
    pub fn parameters(&self, seed: i32) -> Vec<Parameter> {
        let mut parameters = Vec::new();
        let Some(curricula) = &self.environment_parameters else { return parameters };
        let mut next_seed = seed;
        for (name, Curriculum { curriculum }) in curricula {
            let mut lessons = curriculum.clone();
            for lesson in &mut lessons {
                let seed = lesson.value.seed_mut();
                if *seed == -1 {
                    *seed = next_seed;
                    next_seed = next_seed.wrapping_add(1);
                }
            }
            parameters.push(Parameter { name: name.clone(), lessons });
        }
        parameters
    }
}
