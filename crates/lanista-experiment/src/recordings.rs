//! Loads the demonstrations that a behaviour's settings name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lanista_rl::buffers::{Experience, Recordings};
use lanista_rl::env::BehaviorSpec;
use lanista_rl::settings::Settings;
use lanista_unity::demo::{Demo, MAX_FILE};
use lanista_unity::{Error, ImageOrder};

use crate::{Result, bail, files};

/// Reads one `.demo` file.
pub fn read(path: &Path, order: ImageOrder) -> Result<Demo> {
    Ok(Demo::parse(files::read(path, MAX_FILE)?.into(), order).map_err(in_file(path))?)
}

/// Loads a behaviour's demonstrations for training. `order` is that of the connected package, which is taken
/// to have made the recordings too.
pub fn load(settings: &Settings, spec: &BehaviorSpec, order: ImageOrder) -> Result<Recordings> {
    let mut recordings = Recordings::default();
    for path in demo_paths(settings) {
        let mut experiences: Vec<Arc<Experience>> = Vec::new();
        read_each(path, order, |demo| {
            experiences
                .extend(demo.fitted_to(spec)?.into_iter().map(|trajectory| Arc::new(trajectory.into())));
            Ok(())
        })?;
        if cloning_path(settings) == Some(path) {
            recordings.cloning = experiences.clone();
        }
        if gail_path(settings) == Some(path) {
            recordings.gail = experiences;
        }
    }
    Ok(recordings)
}

/// Fails and warns as [`load`] would, as far as that can be told without the game.
pub fn check(settings: &Settings) -> Result<()> {
    for path in demo_paths(settings) {
        read_each(path, ImageOrder::Planar, |_| Ok(()))?;
    }
    Ok(())
}

fn cloning_path(settings: &Settings) -> Option<&Path> {
    Some(&settings.behavioral_cloning.as_ref()?.demo_path)
}

fn gail_path(settings: &Settings) -> Option<&Path> {
    Some(&settings.reward_signals.gail.as_ref()?.demo_path)
}

/// Each `demo_path` once.
fn demo_paths(settings: &Settings) -> Vec<&Path> {
    let mut paths: Vec<&Path> = [cloning_path(settings), gail_path(settings)].into_iter().flatten().collect();
    paths.dedup();
    paths
}

/// Hands over each recording that a `demo_path` stands for.
///
/// Every Play with Record ticked leaves a file, however soon it is stopped. So one without a whole step is
/// skipped, as long as some other has one.
fn read_each(path: &Path, order: ImageOrder, mut take: impl FnMut(Demo) -> Result<(), Error>) -> Result<()> {
    let files = files_at(path)?;
    let mut empty = Vec::new();
    for file in &files {
        match Demo::parse(files::read(file, MAX_FILE)?.into(), order) {
            Ok(demo) if demo.trajectories.is_empty() => empty.push(file),
            Err(Error::EmptyRecording) => empty.push(file),
            parsed => parsed.and_then(&mut take).map_err(in_file(file))?,
        }
    }
    if empty.len() == files.len() {
        bail!(
            "{} holds no whole step; record again with Record ticked, and let the agent act before you stop Play",
            path.display()
        );
    }
    for file in empty {
        tracing::warn!("Skipping {}, which holds no whole step. It can be deleted.", file.display());
    }
    Ok(())
}

/// The file itself, or the `.demo` files in a folder.
fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut paths = files::list(path);
    // On foreign disks, macOS keeps a file's attributes beside it under the same name with `._` in front.
    paths.retain(|file| files::has_extension(file, "demo") && !files::name_of(file).starts_with("._"));
    if paths.is_empty() {
        bail!("{} holds no .demo file", path.display());
    }
    Ok(paths)
}

fn in_file(path: &Path) -> impl FnOnce(Error) -> String {
    move |cause| format!("{}: {cause}", path.display())
}

#[cfg(test)]
mod tests {
    use lanista_rl::env::{Actions, Record, Sensor, SensorKind, Team};
    use lanista_rl::settings::Cloning;
    use lanista_unity::proto::{Action, AgentInfo, Brain, DemoRecord};

    use super::*;

    fn spec() -> BehaviorSpec {
        let sensors = vec![Sensor::new(SensorKind::Vector { len: 1 })];
        BehaviorSpec { sensors, actions: Actions { continuous: 1, branches: Vec::new() } }
    }

    fn recording(records: usize) -> Vec<u8> {
        let mut team = Team::new("B", 0, Arc::new(spec()));
        team.observations.columns[0].push(&[1.0]).unwrap();
        team.push(Record::default(), None);
        let action = Action { continuous: vec![0.5], ..Action::default() };
        let record = DemoRecord { agent: AgentInfo::of(&team, 0), action };
        Demo::encode(&Brain::of(&team), &vec![record; records])
    }

    #[test]
    fn checking_and_training_skip_empty_recordings_and_refuse_the_same_folders() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
        let cloning = Cloning { demo_path: folder.path().into(), ..Cloning::default() };
        let settings = Settings { behavioral_cloning: Some(cloning), ..Settings::default() };
        let episodes = || {
            let loaded = load(&settings, &spec(), ImageOrder::Planar).map_err(|error| error.to_string());
            assert_eq!(check(&settings).err().map(|error| error.to_string()).as_ref(), loaded.as_ref().err());
            loaded.map(|recordings| recordings.cloning.len())
        };

        write("blank.demo", b"");
        write("no-records.demo", &recording(0));
        write("one-record.demo", &recording(1));
        assert!(episodes().unwrap_err().contains("holds no whole step"));
        write("good.demo", &recording(5));
        assert_eq!(episodes(), Ok(1));
        write("cut.demo", &recording(5)[..70]);
        assert!(episodes().unwrap_err().contains("cut.demo: it is cut short or damaged"));
    }
}
