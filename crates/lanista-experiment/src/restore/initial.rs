//! Starts from step 0: with the weights that `--initialize-from` or `init_path` names, or with none.

use std::path::{Path, PathBuf};

use lanista_rl::settings::Settings;

use super::Earlier;
use crate::config::Config;
use crate::locate::{self, Target};
use crate::results::{file_name_for, layout};
use crate::{Result, bail};

/// What `config` initialises from, if any. Also checks the run id and each `init_path`. Only reads.
pub fn initial(config: &Config) -> Result<Earlier> {
    let run = &config.checkpoint_settings;
    layout::run_path(&run.results_dir, &run.run_id)?;
    let mut earlier = Earlier::default();
    if run.resume {
        return Ok(earlier);
    }
    if let Some(name) = &run.initialize_from {
        earlier = named(Path::new(name), config).map_err(|cause| format!("--initialize-from: {cause}"))?;
    }
    for (behavior, settings) in &config.behaviors {
        init_path(settings, behavior, &run.results_dir, &earlier.run, Path::to_owned)?;
    }
    // Which behaviours get the defaults is not known yet, and a bare name may lie in the folder of any.
    if let Some(name) = config.default_settings.as_ref().and_then(|settings| settings.init_path.as_ref())
        && run.initialize_from.is_none()
    {
        locate::checkpoints(name, &run.results_dir).map_err(|cause| format!("init_path: {cause}"))?;
    }
    Ok(earlier)
}

/// The checkpoints that `--initialize-from` names.
fn named(name: &Path, config: &Config) -> Result<Earlier, locate::Error> {
    let target = Target::find(name, &config.checkpoint_settings.results_dir)?;
    let found = target.checkpoints()?;
    let mut earlier = Earlier {
        run: found.run.clone().unwrap_or_else(|| target.path().to_owned()),
        checkpoints: found.by_behavior.clone(),
        ..Earlier::default()
    };
    if !config.behaviors.keys().any(|behavior| earlier.checkpoint_of(behavior).is_some()) {
        earlier.for_any_behavior = found.of_unknown_behavior().map(Path::to_owned);
    }
    Ok(earlier)
}

/// The checkpoint that a behaviour's `init_path` means. `follow` gives the place of a file that has been set aside.
///
/// As in `mlagents-learn`, a bare file name is first looked for in the behaviour's folder of the `earlier` run. A
/// name with one checkpoint may be another behaviour's.
pub(crate) fn init_path(
    settings: &Settings,
    behavior: &str,
    results: &Path,
    earlier: &Path,
    follow: impl Fn(&Path) -> PathBuf,
) -> Result<Option<PathBuf>> {
    let Some(given) = &settings.init_path else { return Ok(None) };
    let folder_name = file_name_for(behavior)?;
    let in_earlier = earlier.join(&folder_name).join(given);
    let is_in_earlier = given.components().count() == 1 && follow(&in_earlier).is_file();
    let name = if is_in_earlier { &in_earlier } else { given };
    let found = Target::find_moved(name, results, follow)
        .and_then(|target| target.checkpoints())
        .map_err(|cause| format!("init_path: {cause}"))?;
    let own = found.by_behavior.get(&folder_name).map(PathBuf::as_path);
    let Some(checkpoint) = own.or(found.only()) else {
        bail!(
            "init_path is {}, which has no checkpoint for {behavior}, only for {:?}; name one of their folders",
            given.display(),
            found.by_behavior.keys()
        );
    };
    Ok(Some(checkpoint.to_owned()))
}

/// Warns if a behaviour that starts from nothing was probably meant not to.
pub(crate) fn explain_fresh_start(config: &Config, earlier: &Earlier, behavior: &str) -> Result<()> {
    let run = earlier.run.display();
    let known: Vec<&String> = earlier.checkpoints.keys().collect();
    let any_is_listed = config.behaviors.keys().any(|name| earlier.checkpoint_of(name).is_some());
    // A behaviour can join those of the earlier run. If none of those is left, it has more likely been renamed.
    if !known.is_empty()
        && !config.behaviors.is_empty()
        && !any_is_listed
        && config.default_settings.is_none()
    {
        bail!(
            "{run} has checkpoints only for {known:?}; if it was renamed, give it one of those as its init_path"
        );
    }
    if config.checkpoint_settings.resume || !known.is_empty() {
        tracing::warn!(
            "{run} has no checkpoint for {behavior}, only for {known:?}, so it starts from nothing."
        );
    } else if config.checkpoint_settings.inference {
        tracing::warn!(
            "{behavior} plays untrained. Add --resume or --initialize-from to see what it has learnt."
        );
    }
    Ok(())
}
