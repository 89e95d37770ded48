//! `trainer_type: auto` in a file, over a file that names another trainer, and where there is no file.

use lanista_rl::env::BehaviorSpec;
use lanista_rl::run::Sighting;
use lanista_rl::settings::{
    AlgorithmSettings, Auto, BadSetting, Extrinsic, Network, RewardSignals, Settings, TrainerType,
};
use serde_json::{Value, json};

use super::problem::{Problem, Warnings};
use super::reading::read;
use super::yaml::Node;
use super::{Config, Error};

impl Config {
    /// Gives every behaviour `trainer_type: auto`, and says which of its settings that sets aside.
    pub fn switch_to_auto(&mut self) -> Result<(), Error> {
        let named = self.behaviors.iter_mut().map(|(name, settings)| (name.as_str(), settings));
        let defaults = self.default_settings.iter_mut().map(|settings| ("default_settings", settings));
        for (name, settings) in defaults.chain(named) {
            if settings.algorithm.trainer_type() == Some(TrainerType::Auto) {
                continue;
            }
            let switched = switched(settings);
            switched.validate().map_err(|cause| Error::NotForAuto { behavior: name.to_owned(), cause })?;
            tracing::info!("With --auto, {name:?} sets aside {}.", set_aside(settings, &switched).join(", "));
            *settings = switched;
        }
        self.insists_on_auto = true;
        Ok(())
    }

    /// The settings of a behaviour that no file has any for. `earlier` is the trainer of the weights that it starts
    /// from, if there are any.
    pub(crate) fn unwritten_settings(
        &self,
        behavior: &str,
        spec: &BehaviorSpec,
        sighting: Sighting,
        earlier: Option<TrainerType>,
    ) -> Settings {
        let (trainer_type, reason) = match earlier {
            _ if self.insists_on_auto => (TrainerType::Auto, String::new()),
            Some(TrainerType::Auto) => (TrainerType::Auto, String::new()),
            Some(_) => (TrainerType::Ppo, ", since auto cannot go on from its checkpoint".to_owned()),
            None => trainer_for(spec, sighting),
        };
        let mut settings = Settings::of(trainer_type);
        settings.network_settings.deterministic = self.always_deterministic;
        settings.complete();
        tracing::info!(
            "No configuration file was given, so {behavior} gets the default settings of {}{reason}. `lanista init` \
             writes one to edit.",
            settings.algorithm.name()
        );
        settings
    }
}

/// `auto` if it can train such a game. Otherwise a classic trainer, with a clause that says why.
pub fn trainer_for(spec: &BehaviorSpec, sighting: Sighting) -> (TrainerType, String) {
    let auto = TrainerType::Auto.defaults();
    if sighting.has_groups {
        (TrainerType::Poca, ", since its agents are in groups".to_owned())
    } else if auto.check_game(spec, false).is_err() {
        (TrainerType::Ppo, ", since auto cannot learn from cameras yet".to_owned())
    } else {
        (TrainerType::Auto, String::new())
    }
}

/// Fills in the defaults in which `auto` differs, and refuses what is written against the choices that it makes itself.
pub(super) fn prepare(name: &str, behavior: &mut Node, warnings: &Warnings) -> Result<(), Problem> {
    let mut defaults = Settings::of(TrainerType::Auto);
    defaults.complete();
    if behavior.get("summary_freq").is_none() {
        behavior.set("summary_freq", Node::text(behavior.line, &defaults.summary_freq.to_string()));
    }
    keep_written_gamma(behavior);
    let Some(written) = behavior.get("network_settings") else { return Ok(()) };
    // Any other mistake there is reported when the whole behaviour is read.
    let Ok(network) = read::<Network>("network_settings", written, warnings) else { return Ok(()) };
    let own = json!(defaults.network_settings);
    for key in ["normalize", "goal_conditioning_type"] {
        if let Some(node) = written.get(key).filter(|_| json!(network)[key] != own[key]) {
            let bad =
                BadSetting::new(&format!("network_settings.{key}"), "is chosen by auto itself; remove it");
            return Err(Problem::at(node.line, format!("in {name}, {bad}")));
        }
    }
    Ok(())
}

fn keep_written_gamma(behavior: &mut Node) {
    if behavior.has_path("reward_signals.extrinsic.gamma") && !behavior.has_path("hyperparameters.fit_gamma")
    {
        let line = behavior.line;
        let mut hyperparameters = behavior.take("hyperparameters").unwrap_or(Node::null(line));
        hyperparameters.set("fit_gamma", Node::text(line, "false"));
        behavior.set("hyperparameters", hyperparameters);
    }
}

/// Keeps what describes the game and the run. What `auto` cannot do stays too, to be refused.
fn switched(classic: &Settings) -> Settings {
    let auto = Settings::of(TrainerType::Auto);
    let Network { memory, deterministic, .. } = classic.network_settings.clone();
    let extrinsic = classic.reward_signals.extrinsic.as_ref();
    // Nearly every file has the default, which says nothing about its game.
    let fit_gamma = !classic.reward_signals.has_own_gamma();
    let mut settings = Settings {
        algorithm: AlgorithmSettings::Auto(Auto { fit_gamma, ..Auto::default() }),
        network_settings: Network { memory, deterministic, ..auto.network_settings },
        reward_signals: RewardSignals {
            extrinsic: extrinsic.map(|own| Extrinsic { gamma: own.gamma, ..Extrinsic::default() }),
            gail: classic.reward_signals.gail.clone(),
            ..RewardSignals::default()
        },
        time_horizon: auto.time_horizon,
        threaded: auto.threaded,
        ..classic.clone()
    };
    settings.complete();
    settings
}

/// The keys that `classic` gives a value of its own, and that `switched` has another for.
fn set_aside(classic: &Settings, switched: &Settings) -> Vec<String> {
    let mut keys = vec![format!("the hyperparameters of {}", classic.algorithm.name())];
    if matches!(switched.algorithm, AlgorithmSettings::Auto(Auto { fit_gamma: true, .. })) {
        keys.push("the default gamma".into());
    }
    let classic = Settings { algorithm: switched.algorithm.clone(), ..classic.clone() };
    add_changed_keys("", [&json!(classic), &json!(switched), &json!(Settings::default())], &mut keys);
    keys
}

fn add_changed_keys(path: &str, [before, after, default]: [&Value; 3], keys: &mut Vec<String>) {
    match before.as_object().filter(|_| after.is_object()) {
        Some(entries) => {
            for (key, value) in entries {
                add_changed_keys(&format!("{path}.{key}"), [value, &after[key], &default[key]], keys);
            }
        }
        None if before != after && before != default => keys.push(path[1..].to_owned()),
        None => {}
    }
}
