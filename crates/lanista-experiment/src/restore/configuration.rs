//! A run's own `configuration.yaml`, as settings to go on with.

use std::path::Path;

use super::Earlier;
use crate::Result;
use crate::config::{Config, EnvSettings};
use crate::results::layout::{self, CONFIGURATION};
use crate::results::store;

/// The settings that a run last trained with, for resuming it without a file. A run that has lost its
/// `configuration.yaml` gives the settings in its checkpoints.
///
/// A results folder can come from anyone, so it never chooses the program that is run. Nor is the way that the
/// run was started repeated: `checkpoint_settings` are the defaults, and there is no `init_path`.
pub fn stored_config(run: &Path) -> Result<Config> {
    let path = run.join(CONFIGURATION);
    let mut config = if path.exists() { Config::load_unchecked(&path)? } else { Config::default() };
    config.env_settings = EnvSettings { num_areas: config.env_settings.num_areas, ..EnvSettings::default() };
    config.checkpoint_settings = Default::default();
    config.debug = false;
    if config.behaviors.is_empty() && config.default_settings.is_none() {
        // Without a file behind them, new behaviours get the built-in defaults.
        config.source = None;
        for folder in layout::folders_in(run) {
            if let Some(newest) = store::readable(&folder).pop() {
                config.behaviors.insert(newest.header.behavior, newest.header.settings);
            }
        }
    }
    for settings in config.behaviors.values_mut().chain(config.default_settings.as_mut()) {
        settings.init_path = None;
    }
    Ok(config)
}

/// `config`, with the stored settings of those behaviours of a resumed run that it has none for.
pub(crate) fn with_absent_behaviors(config: &Config, earlier: &Earlier) -> Config {
    let mut whole = config.clone();
    let is_absent =
        |name: &str| !config.behaviors.contains_key(name) && earlier.checkpoint_of(name).is_some();
    if config.checkpoint_settings.resume && config.default_settings.is_none() {
        for folder in layout::folders_in(&earlier.run) {
            if let Some(newest) = store::readable(&folder).pop()
                && is_absent(&newest.header.behavior)
            {
                let settings = lanista_rl::settings::Settings { init_path: None, ..newest.header.settings };
                whole.behaviors.insert(newest.header.behavior, settings);
            }
        }
    }
    whole
}
