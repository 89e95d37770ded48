//! Starts from step 0: with the weights that `--initialize-from` or `init_path` names, or with none.

use std::path::{Path, PathBuf};

use lanista_rl::settings::Settings;

use super::{Choice, Earlier, choose};
use crate::config::Config;
use crate::results::{file_name_for, layout};
use crate::{Result, bail};

/// The run that `config` initialises from, if any. Also checks the run id and each `init_path`. Only reads.
pub fn initial(config: &Config) -> Result<Earlier> {
    let run = &config.checkpoint_settings;
    layout::run_path(&run.results_dir, &run.run_id)?;
    let mut earlier = Earlier::default();
    if run.resume {
        return Ok(earlier);
    }
    if let Some(other) = &run.initialize_from {
        let Earlier { run, checkpoints, .. } = Earlier::find(&run.results_dir.join(other), &Choice::Newest)?;
        if checkpoints.is_empty() {
            bail!(
                "there is no checkpoint in {} to initialise from; check the name after --initialize-from",
                run.display()
            );
        }
        earlier = Earlier { run, checkpoints, ..earlier };
    }
    for (behavior, settings) in &config.behaviors {
        init_path(settings, behavior, &earlier.run, Path::to_owned)?;
    }
    Ok(earlier)
}

/// The file that a behaviour's `init_path` means. A bare name may lie in its folder of the `earlier` run. `follow`
/// gives the place of a file that has been set aside.
pub(crate) fn init_path(
    settings: &Settings,
    behavior: &str,
    earlier: &Path,
    follow: impl Fn(&Path) -> PathBuf,
) -> Result<Option<PathBuf>> {
    let Some(given) = &settings.init_path else { return Ok(None) };
    let mut candidates = vec![follow(given)];
    if given.components().count() == 1 {
        candidates.insert(0, follow(&earlier.join(file_name_for(behavior)?).join(given)));
    }
    let found = match candidates.into_iter().find(|path| path.exists()) {
        Some(folder) if folder.is_dir() => choose(&folder, &Choice::Newest)?,
        found => found,
    };
    if found.is_none() {
        bail!("init_path is {}, but there is no such checkpoint; write `null` for none", given.display());
    }
    Ok(found)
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
