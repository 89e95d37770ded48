//! Says what an unknown key or name was probably meant to be.

use std::sync::LazyLock;

use lanista_rl::settings::{Settings, TrainerType};
use serde_json::Value;

use super::Config;
use super::behaviors::hyperparameter_names;
use super::yaml::Node;

// Groups of settings by their dotted paths, in which `*` stands for a name of the user's.
const BEHAVIOR: &str = "behaviors.*";
pub const PARAMETER: &str = "environment_parameters.*";
pub const LESSON: &str = "environment_parameters.*.curriculum";

/// The groups that a behaviour has only if its file writes them.
const OPTIONAL_GROUPS: [&str; 6] = [
    "behavioral_cloning",
    "self_play",
    "network_settings.memory",
    "reward_signals.curiosity",
    "reward_signals.gail",
    "reward_signals.rnd",
];

static HOMES: LazyLock<Vec<Home>> = LazyLock::new(homes);

/// The group in which a key is written. The default is the left margin.
#[derive(Clone, Default)]
pub struct Place<'n> {
    path: String,
    /// All that the file says of the behaviour that the group is part of.
    behavior: Option<&'n Node>,
}

/// A group in which a key is a setting.
struct Home {
    key: String,
    path: String,
    /// Completes "it belongs ...".
    directions: String,
}

impl<'n> Place<'n> {
    pub fn at(path: &str) -> Place<'n> {
        Place { path: path.to_owned(), behavior: None }
    }

    pub fn of_behavior(behavior: &'n Node) -> Place<'n> {
        Place { path: BEHAVIOR.to_owned(), behavior: Some(behavior) }
    }

    pub fn below(&self, key: &str) -> Place<'n> {
        Place { path: join(&self.path, key), behavior: self.behavior }
    }

    /// The remedy for a key that is written here, and is not among `fields`.
    pub fn advice(&self, key: &str, fields: &[&str]) -> String {
        let homes: Vec<&Home> = HOMES.iter().filter(|home| home.key == key).collect();
        let remoteness = |home: &Home| (self.lacks(home), self.distance_to(home));
        if let Some(least) = homes.iter().map(|home| remoteness(home)).min() {
            let nearest = homes.iter().filter(|home| remoteness(home) == least);
            let directions: Vec<&str> = nearest.map(|home| home.directions.as_str()).collect();
            return format!("it belongs {}", directions.join(" or "));
        }
        match nearest(key, fields.iter().copied()) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("the settings there are {}", fields.join(", ")),
        }
    }

    /// Whether `home` lies in an optional group that the file does not use.
    fn lacks(&self, home: &Home) -> bool {
        OPTIONAL_GROUPS.iter().any(|group| {
            let is_used = self.behavior.is_some_and(|behavior| behavior.has_path(group));
            home.path.starts_with(&join(BEHAVIOR, group)) && !is_used
        })
    }

    /// How many groups a key would leave and enter on its way to `home`.
    fn distance_to(&self, home: &Home) -> usize {
        let from = || self.path.split_terminator('.');
        let to = || home.path.split_terminator('.');
        let shared = from().zip(to()).take_while(|(from, to)| from == to).count();
        from().count() + to().count() - 2 * shared
    }
}

/// The known name that is nearest to `given`, if one is near.
pub fn nearest<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let given: String = given.chars().take(64).collect::<String>().to_lowercase();
    let scored = known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&given, &name.to_lowercase()), name));
    scored.filter(|&(score, _)| score >= 0.65).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Whether a word is a setting of a behaviour or of the run.
pub fn is_setting(key: &str) -> bool {
    HOMES.iter().any(|home| home.key == key && !home.path.starts_with(PARAMETER))
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

/// Every key, with each place where it belongs.
fn homes() -> Vec<Home> {
    let mut homes = hyperparameter_homes();
    let mut behavior = serde_json::to_value(fullest_behavior()).unwrap_or_default();
    behavior["hyperparameters"] = Value::Null;
    add_homes(&behavior, BEHAVIOR, "directly under the behaviour's name", &mut homes);
    let file = serde_json::to_value(Config::default()).unwrap_or_default();
    add_homes(&file, "", "at the left margin", &mut homes);
    homes.extend(parameter_homes());
    homes
}

fn fullest_behavior() -> Settings {
    let mut settings = Settings {
        self_play: Some(Default::default()),
        behavioral_cloning: Some(Default::default()),
        ..Settings::default()
    };
    settings.network_settings.memory = Some(Default::default());
    settings.reward_signals.curiosity = Some(Default::default());
    settings.reward_signals.gail = Some(Default::default());
    settings.reward_signals.rnd = Some(Default::default());
    settings
}

fn add_homes(group: &Value, path: &str, directions: &str, homes: &mut Vec<Home>) {
    let Value::Object(entries) = group else { return };
    for (key, value) in entries {
        homes.push(Home { key: key.clone(), path: path.to_owned(), directions: directions.to_owned() });
        let inner = join(path, key);
        // The game's own reward has no network, so its `network_settings` are accepted but never advised.
        if !inner.ends_with("extrinsic.network_settings") {
            let written = inner.trim_start_matches(BEHAVIOR).trim_start_matches('.');
            add_homes(value, &inner, &format!("under {written}"), homes);
        }
    }
}

fn hyperparameter_homes() -> Vec<Home> {
    let mut owners = indexmap::IndexMap::<String, Vec<&str>>::new();
    for trainer_type in TrainerType::ALL {
        for key in hyperparameter_names(trainer_type) {
            owners.entry(key).or_default().push(trainer_type.defaults().name());
        }
    }
    let mut homes = Vec::new();
    for (key, owners) in owners {
        let mut directions = "under the hyperparameters".to_owned();
        if owners.len() < TrainerType::ALL.len() {
            directions += &format!(" of {}", owners.join(" or "));
        }
        homes.push(Home { key, path: join(BEHAVIOR, "hyperparameters"), directions });
    }
    homes
}

fn parameter_homes() -> Vec<Home> {
    let criteria =
        ["behavior", "measure", "min_lesson_length", "signal_smoothing", "threshold", "require_reset"];
    let sampler = ["min_value", "max_value", "mean", "st_dev", "intervals"];
    let groups: [(String, &str, &[&str]); 5] = [
        (
            PARAMETER.into(),
            "directly under the parameter's name",
            &["curriculum", "sampler_type", "sampler_parameters"],
        ),
        (join(PARAMETER, "sampler_parameters"), "under sampler_parameters", &sampler),
        (LESSON.into(), "in a lesson, level with its name", &["value", "completion_criteria"]),
        (join(LESSON, "value"), "under the lesson's value", &["sampler_type", "sampler_parameters"]),
        (join(LESSON, "completion_criteria"), "under completion_criteria", &criteria),
    ];
    let mut homes = Vec::new();
    for (path, directions, keys) in groups {
        for &key in keys {
            homes.push(Home { key: key.to_owned(), path: path.clone(), directions: directions.to_owned() });
        }
    }
    homes
}
