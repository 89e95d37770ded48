//! Claims a run's folder for one trainer.

use std::fs::{self, File, TryLockError};
use std::path::{Component, Path, PathBuf};

use crate::config::CheckpointSettings;
use crate::{Result, bail, files};

const LOCK: &str = ".lock";
const LOGS: &str = "run_logs";
const CONFIGURATION: &str = "configuration.yaml";
/// Holds the files of an `mlagents-learn` run whose names Lanista needs for its own.
const KEPT: &str = "before_lanista";
const MAX_NAME: usize = 150;

pub struct RunFolder {
    pub path: PathBuf,
    /// The system releases it however the process ends.
    _lock: File,
}

impl RunFolder {
    pub fn path_for(results: &Path, run_id: &str) -> Result<PathBuf> {
        let mut parts = Path::new(run_id).components().peekable();
        if parts.peek().is_none() || !parts.all(|part| matches!(part, Component::Normal(_))) {
            bail!(
                "the run id {run_id:?} must name a folder inside {}; use --results-dir to put it elsewhere",
                results.display()
            );
        }
        Ok(results.join(run_id))
    }

    pub fn claim(settings: &CheckpointSettings) -> Result<RunFolder> {
        let (run_id, path) =
            (&settings.run_id, RunFolder::path_for(&settings.results_dir, &settings.run_id)?);
        if settings.resume && !path.is_dir() {
            bail!(
                "there is no run {run_id:?} in {} to resume; check --run-id, or leave out --resume",
                settings.results_dir.display()
            );
        }
        files::create_folder(&path)?;
        let lock = File::options()
            .create(true)
            .truncate(false)
            .write(true)
            .open(path.join(LOCK))
            .map_err(files::failed("write in", &path))?;
        // Some network drives cannot lock at all, which must not stop a run.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another trainer is using {}; stop it, or choose another --run-id", path.display());
        }
        let folder = RunFolder { path, _lock: lock };
        // A start that never reached the game left only logs and settings, and does not take the name.
        let is_taken =
            folder.contents().iter().any(|entry| ![LOGS, CONFIGURATION].contains(&&*files::name_of(entry)));
        match (is_taken, settings.resume, settings.force) {
            (true, false, false) => bail!(
                "the run {run_id:?} already exists; go on with --resume, start over with --force, or choose another --run-id"
            ),
            (true, false, true) => folder.set_aside()?,
            (true, true, _) if !settings.inference => folder.keep_python_files()?,
            _ => {}
        }
        files::create_folder(&folder.logs())?;
        folder.contents().iter().chain([&folder.path]).for_each(|inner| files::remove_drafts(inner));
        Ok(folder)
    }

    pub fn logs(&self) -> PathBuf {
        self.path.join(LOGS)
    }

    pub fn configuration(&self) -> PathBuf {
        self.path.join(CONFIGURATION)
    }

    fn contents(&self) -> Vec<PathBuf> {
        files::list(&self.path).into_iter().filter(|entry| files::name_of(entry) != LOCK).collect()
    }

    /// Windows cannot rename a folder with an open file in it, so the contents move instead.
    fn set_aside(&self) -> Result<()> {
        let names = (1..)
            .map(|number| self.path.with_file_name(format!("{}.old{number}", files::name_of(&self.path))));
        let aside = names.into_iter().find(|path| !path.exists()).unwrap_or_default();
        fs::create_dir(&aside).map_err(files::failed("create", &aside))?;
        let contents = self.contents();
        for (count, entry) in contents.iter().enumerate() {
            let moved = |entry: &Path| aside.join(entry.file_name().unwrap_or_default());
            if let Err(error) = fs::rename(entry, moved(entry)) {
                contents[..count].iter().for_each(|entry| drop(fs::rename(moved(entry), entry)));
                _ = fs::remove_dir(&aside);
                bail!(
                    "cannot move {} aside: {error}; close whatever has it open, such as TensorBoard",
                    entry.display()
                );
            }
        }
        tracing::info!("The earlier run is now in {}.", aside.display());
        Ok(())
    }

    fn keep_python_files(&self) -> Result<()> {
        let (kept, inner) = (
            self.path.join(KEPT),
            self.contents().iter().flat_map(|entry| files::list(entry)).collect::<Vec<_>>(),
        );
        let has = |extension| inner.iter().any(|file| files::has_extension(file, extension));
        if !has("pt") || has(super::checkpoint::EXTENSION) {
            return Ok(());
        }
        files::create_folder(&kept)?;
        for file in
            self.contents().into_iter().chain(files::list(&self.logs())).filter(|entry| entry.is_file())
        {
            let copy = kept.join(file.file_name().unwrap_or_default());
            if !copy.exists() {
                files::replace_with(&copy, |copy| std::io::copy(&mut File::open(&file)?, copy).map(drop))?;
            }
        }
        tracing::info!(
            "This run was made by mlagents-learn. Copies of the files that will be rewritten are in {}.",
            kept.display()
        );
        Ok(())
    }
}

/// A behaviour's name as one path component on any system. What could be read as anything else is escaped.
pub fn file_name_for(behavior: &str) -> Result<String> {
    let stem = behavior.split('.').next().unwrap_or_default().trim_end().to_lowercase();
    let is_port = stem.len() == 4
        && (stem.starts_with("com") || stem.starts_with("lpt"))
        && stem.ends_with(|c: char| c.is_ascii_digit());
    let is_reserved = is_port
        || ["con", "prn", "aux", "nul", LOGS, KEPT].contains(&&*stem)
        || behavior.eq_ignore_ascii_case(CONFIGURATION);
    let escape = |(at, c): (usize, char)| {
        let (is_first, is_last) = (at == 0, at + c.len_utf8() == behavior.len());
        let is_special =
            c.is_control() || r#"/\:*?"<>|"#.contains(c) || (is_first || is_last) && ". ".contains(c);
        if is_special || is_first && is_reserved { format!("%{:02X}", u32::from(c)) } else { c.to_string() }
    };
    let name: String = behavior.char_indices().map(escape).collect();
    if name.is_empty() || name.len() > MAX_NAME {
        bail!(
            "its name must have 1 to {MAX_NAME} letters to name a file; change Behavior Name in its Behavior Parameters"
        );
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::file_name_for;

    #[test]
    fn names_stay_readable_and_stay_inside_the_folder() {
        let cases = [
            ("My Behavior é 100%", "My Behavior é 100%"),
            ("../x", "%2E.%2Fx"),
            ("..", "%2E%2E"),
            ("C:\\x", "C%3A%5Cx"),
            ("nul.txt", "%6Eul.txt"),
            ("COM1", "%43OM1"),
            ("run_logs", "%72un_logs"),
            ("a\u{1b}[2J ", "a%1B[2J%20"),
        ];
        cases.into_iter().for_each(|(name, file)| assert_eq!(file_name_for(name).unwrap(), file));
        assert!(file_name_for("").is_err());
    }
}
