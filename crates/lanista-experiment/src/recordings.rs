//! Loads the demonstrations that a behaviour's settings name.

use std::path::Path;
use std::sync::Arc;

use lanista_rl::settings::Settings;
use lanista_rl::{BehaviorSpec, Experience, Recordings};
use lanista_unity::ImageOrder;
use lanista_unity::demo::{Demo, MAX_FILE};

use crate::{Result, bail, files};

pub fn read(path: &Path, order: ImageOrder) -> Result<Demo> {
    Ok(Demo::parse(files::read(path, MAX_FILE)?.into(), order)
        .map_err(|cause| format!("{}: {cause}", path.display()))?)
}

/// `order` is that of the connected package, which is taken to have made the recordings too.
pub fn load(settings: &Settings, spec: &BehaviorSpec, order: ImageOrder) -> Result<Recordings> {
    let (cloning, gail) = (
        settings.behavioral_cloning.as_ref().map(|own| &own.demo_path),
        settings.reward_signals.gail.as_ref().map(|own| &own.demo_path),
    );
    let load =
        |path: Option<&std::path::PathBuf>| path.map_or(Ok(Vec::new()), |path| load_all(path, spec, order));
    let cloned = load(cloning)?;
    Ok(Recordings { gail: if gail == cloning { cloned.clone() } else { load(gail)? }, cloning: cloned })
}

/// The `.demo` files that a `demo_path` stands for.
pub fn files_at(path: &Path) -> Result<Vec<std::path::PathBuf>> {
    let mut paths = if path.is_dir() { files::list(path) } else { vec![path.to_owned()] };
    paths.retain(|file| {
        file == path || files::has_extension(file, "demo") && !files::name_of(file).starts_with("._")
    });
    if paths.is_empty() {
        bail!("{} holds no .demo file", path.display());
    }
    Ok(paths)
}

fn load_all(path: &Path, spec: &BehaviorSpec, order: ImageOrder) -> Result<Vec<Arc<Experience>>> {
    let mut experiences = Vec::new();
    for file in files_at(path)? {
        let trajectories =
            read(&file, order)?.fitted_to(spec).map_err(|cause| format!("{}: {cause}", file.display()))?;
        experiences.extend(trajectories.into_iter().map(|trajectory| Arc::new(trajectory.into())));
    }
    if experiences.is_empty() {
        bail!("{} holds no whole step; record for longer", path.display());
    }
    Ok(experiences)
}
