//! The configuration file of `mlagents-learn`, resolved once into settings that the rest of the program trusts.

mod behaviors;
mod legacy;
mod parameters;
mod reading;
mod schema;
mod suggestions;
mod yaml;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lanista_rl::settings::Settings;
use lanista_rl::{Parameter, settings};
use serde::{Deserialize, Serialize};

use self::parameters::Curriculum;
pub use self::schema::schema;
use self::yaml::Node;
use crate::{Result, bail, files};

pub const DEFAULT_TIMEOUT: u64 = 60;
/// Each behaviour takes a copy of `default_settings`.
const MAX_BEHAVIORS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub default_settings: Option<Settings>,
    pub behaviors: IndexMap<String, Settings>,
    pub env_settings: EnvSettings,
    pub engine_settings: EngineSettings,
    pub environment_parameters: Option<IndexMap<String, Curriculum>>,
    pub checkpoint_settings: CheckpointSettings,
    pub torch_settings: TorchSettings,
    pub debug: bool,
    /// The file it came from.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    /// For behaviours that get the built-in defaults.
    #[serde(skip)]
    pub always_deterministic: bool,
}

settings!(EnvSettings {
    /// A built game. Without one, Lanista waits for the Editor.
    env_path: Option<PathBuf> = None,
    env_args: Option<Vec<String>> = None,
    base_port: u16 = 5005,
    num_envs: u16 = 1,
    num_areas: i32 = 1,
    /// Seconds for a player to start or answer.
    timeout_wait: u64 = DEFAULT_TIMEOUT,
    /// -1 draws one.
    seed: i32 = -1,
    /// For each player. -1 is no limit.
    max_lifetime_restarts: i64 = 10,
    restarts_rate_limit_n: i64 = 1,
    restarts_rate_limit_period_s: u64 = 60,
});

settings!(EngineSettings {
    width: i32 = 84,
    height: i32 = 84,
    quality_level: i32 = 5,
    time_scale: f64 = 20.0,
    target_frame_rate: i32 = -1,
    capture_frame_rate: i32 = 60,
    no_graphics: bool = false,
    no_graphics_monitor: bool = false,
});

settings!(CheckpointSettings {
    run_id: String = "ppo".into(),
    /// Another run, whose weights this one starts from.
    initialize_from: Option<String> = None,
    /// Deprecated: use `resume`.
    load_model: bool = false,
    resume: bool = false,
    force: bool = false,
    /// Deprecated: training is the default.
    train_model: bool = false,
    inference: bool = false,
    results_dir: PathBuf = "results".into(),
});

settings!(TorchSettings {
    /// `cpu`, `cuda`, `cuda:N` or `mps`.
    device: Option<String> = None,
});

/// Something wrong or doubtful on a line of the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub line: usize,
    pub message: String,
}

impl Problem {
    fn at(line: usize, message: impl Into<String>) -> Problem {
        Problem { line, message: message.into() }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for Problem {}

impl Config {
    /// Reads a file, logging any warnings. Without one, every behaviour gets the defaults.
    pub fn load(path: Option<&Path>) -> Result<Config> {
        path.map_or(Ok(Config::default()), |path| Config::read(path, true))
    }

    /// Reads the settings of an earlier run, whose recordings need not exist any more.
    pub fn load_unchecked(path: &Path) -> Result<Config> {
        Config::read(path, false)
    }

    fn read(path: &Path, check_files: bool) -> Result<Config> {
        let (outcome, warnings) = Config::parse(&files::read(path, yaml::MAX_BYTES)?, check_files);
        warnings.iter().for_each(|warning| tracing::warn!("{}, {warning}", path.display()));
        let config = outcome.map_err(|problem| format!("{}, {problem}", path.display()))?;
        Ok(Config { source: Some(path.to_owned()), ..config })
    }

    /// The settings or the first error, and the warnings. `check_files` looks for the files that it names.
    pub fn parse(bytes: &[u8], check_files: bool) -> (Result<Config, Problem>, Vec<Problem>) {
        let warnings = RefCell::new(Vec::new());
        let root = yaml::parse(bytes, &mut warnings.borrow_mut());
        let config = root.and_then(|root| Resolver { warnings: &warnings, check_files }.config(root));
        let mut warnings = warnings.into_inner();
        warnings.sort();
        warnings.dedup();
        (config, warnings)
    }

    pub fn to_yaml(&self) -> Result<String> {
        Ok(serde_saphyr::to_string(self)?)
    }

    /// The settings of a behaviour that the game has.
    pub fn settings_for(&self, behavior: &str) -> Result<Settings> {
        if let Some(settings) = self.behaviors.get(behavior).or(self.default_settings.as_ref()) {
            return Ok(settings.clone());
        }
        let Some(source) = &self.source else {
            tracing::warn!(
                "No configuration file was given, so {behavior} gets the default settings. `lanista init` writes one to edit."
            );
            let mut settings = Settings::default();
            settings.network_settings.deterministic = self.always_deterministic;
            settings.complete();
            return Ok(settings);
        };
        let names = || self.behaviors.keys().map(String::as_str);
        let hint = suggestions::nearest(behavior, names())
            .map_or(String::new(), |near| format!(" (is {near:?} meant to be it?)"));
        bail!(
            "{} has no settings for it, only for {:?}{hint}; make the name under `behaviors` match Behavior Name in the \
             agent's Behavior Parameters, or add `default_settings`",
            source.display(),
            names().collect::<Vec<_>>()
        )
    }

    /// The parameters, with the seeds that were left open counted up from the run's.
    pub fn parameters(&self, seed: i32) -> Vec<Parameter> {
        let mut seeds = (0..).map(|offset| seed.wrapping_add(offset));
        let parameter = |(name, Curriculum { curriculum }): (&String, &Curriculum)| {
            let mut lessons = curriculum.clone();
            let open = lessons.iter_mut().map(|lesson| lesson.value.seed_mut()).filter(|seed| **seed == -1);
            open.zip(&mut seeds).for_each(|(open, seed)| *open = seed);
            Parameter { name: name.clone(), lessons }
        };
        self.environment_parameters.iter().flatten().map(parameter).collect()
    }
}

struct Resolver<'w> {
    warnings: &'w RefCell<Vec<Problem>>,
    check_files: bool,
}

impl Resolver<'_> {
    fn config(&self, mut root: Node) -> Result<Config, Problem> {
        let (defaults, inherited);
        if legacy::is_flat(&root) {
            let advice = "this is the format from before Release 3; `lanista check` prints it in today's, which you can save with `> new.yaml`";
            self.warnings.borrow_mut().push(Problem::at(root.line, advice));
            ((root, defaults), inherited) = (legacy::unflatten(root), None);
        } else {
            legacy::gather_parameters(&mut root);
            defaults = root.take("default_settings");
            inherited = defaults.clone();
        }
        let (behaviors, parameters) =
            (entries(&mut root, "behaviors")?, entries(&mut root, "environment_parameters")?);
        if behaviors.len() > MAX_BEHAVIORS {
            return Err(Problem::at(root.line, format!("the file has more than {MAX_BEHAVIORS} behaviours")));
        }
        let mut config: Config = reading::read("the file", &root, self.warnings)?;
        let may_be_relative = config.checkpoint_settings.initialize_from.is_some();
        config.default_settings = defaults
            .map(|node| self.behavior("default_settings", node, None, may_be_relative))
            .transpose()?;
        for (name, node) in behaviors {
            if node.get("hyperparameters").or(node.get("trainer_type")).is_none()
                && suggestions::is_setting(&name)
            {
                return Err(Problem::at(
                    node.line,
                    format!("{name} stands where a behaviour's name should; indent it under one"),
                ));
            }
            config
                .behaviors
                .insert(name.to_string(), self.behavior(&name, node, inherited.as_ref(), may_be_relative)?);
        }
        for (name, node) in parameters {
            let (line, curriculum) = (node.line, parameters::resolve(&name, node, self.warnings)?);
            let mut judges = curriculum
                .curriculum
                .iter()
                .flat_map(|lesson| &lesson.completion_criteria)
                .map(|criteria| &criteria.behavior);
            if let Some(unknown) = judges
                .find(|judge| !config.behaviors.contains_key(*judge) && config.default_settings.is_none())
            {
                let message = format!(
                    "{name} waits for the behavior {unknown:?}, which this file lacks, so its lesson will never end"
                );
                self.warnings.borrow_mut().push(Problem::at(line, message));
            }
            config.environment_parameters.get_or_insert_default().insert(name.to_string(), curriculum);
        }
        Ok(config)
    }

    fn behavior(
        &self,
        name: &str,
        node: Node,
        inherited: Option<&Node>,
        may_be_relative: bool,
    ) -> Result<Settings, Problem> {
        let settings = behaviors::resolve(name, node.clone(), inherited, self.warnings)?;
        // A bare file name is looked for in the run that `--initialize-from` names, which is not known yet.
        let is_bare = |path: &&PathBuf| {
            path.components().count() == 1 && (may_be_relative || path.extension().is_some())
        };
        let paths = [
            ("init_path", settings.init_path.as_ref().filter(|path| !is_bare(path)), "write `null` for none"),
            (
                "behavioral_cloning.demo_path",
                settings.behavioral_cloning.as_ref().map(|own| &own.demo_path),
                "paths start from the folder that Lanista is run in",
            ),
            (
                "reward_signals.gail.demo_path",
                settings.reward_signals.gail.as_ref().map(|own| &own.demo_path),
                "paths start from the folder that Lanista is run in",
            ),
        ];
        for (key, path, remedy) in paths.into_iter().filter(|_| self.check_files) {
            if let Some(path) = path.filter(|path| !path.exists()) {
                return Err(Problem::at(
                    node.line_of(key),
                    format!("{key} is {}, but there is no such file; {remedy}", path.display()),
                ));
            }
        }
        Ok(settings)
    }
}

/// Takes out a group whose keys are names.
fn entries(root: &mut Node, key: &str) -> Result<yaml::Map, Problem> {
    let Some(mut group) = root.take(key) else { return Ok(yaml::Map::new()) };
    let line = group.line;
    group.entries_mut().map(std::mem::take).ok_or_else(|| {
        Problem::at(line, format!("{key} must hold names, each indented below it and followed by `:`"))
    })
}
