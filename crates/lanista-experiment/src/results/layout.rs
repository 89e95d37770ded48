//! The names of the files in a run's folder.

use std::path::{Component, Path, PathBuf};

use super::checkpoint::{BUFFER_EXTENSION, EXTENSION};
use crate::{Result, bail, files};

/// The folder of the status, the timers and the players' logs.
pub const LOGS: &str = "run_logs";
/// The settings that the run last trained with.
pub const CONFIGURATION: &str = "configuration.yaml";
pub(super) const LOCK: &str = ".lock";
/// Holds the files of an `mlagents-learn` run whose names Lanista needs for its own.
pub(super) const BEFORE_LANISTA: &str = "before_lanista";
pub(super) const MODEL_EXTENSION: &str = "onnx";
const BEST: &str = "best";
const AUTOSAVE: &str = ".auto";
const MAX_NAME: usize = 150;

/// The folder of a run.
pub fn run_path(results: &Path, run_id: &str) -> Result<PathBuf> {
    let mut parts = Path::new(run_id).components().peekable();
    if parts.peek().is_none() || !parts.all(|part| matches!(part, Component::Normal(_))) {
        bail!(
            "the run id {run_id:?} must name a folder inside {}; use --results-dir to put it elsewhere",
            results.display()
        );
    }
    Ok(results.join(run_id))
}

/// The path with `.suffix` added to its name.
pub(super) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    path.with_file_name(format!("{}.{suffix}", files::name_of(path)))
}

/// The folders in a run's, among which are its behaviours'.
pub(crate) fn folders_in(run: &Path) -> Vec<PathBuf> {
    files::list(run).into_iter().filter(|entry| entry.is_dir() && !files::is_draft(entry)).collect()
}

/// `<B>.onnx`, beside the behaviour's folder.
pub(super) fn current_model(folder: &Path) -> PathBuf {
    sibling(folder, MODEL_EXTENSION)
}

pub(super) fn model_of(checkpoint: &Path) -> PathBuf {
    checkpoint.with_extension(MODEL_EXTENSION)
}

pub(super) fn numbered(folder: &Path, step: u64, is_autosave: bool) -> PathBuf {
    let mark = if is_autosave { AUTOSAVE } else { "" };
    folder.join(format!("{}-{step}{mark}.{EXTENSION}", files::name_of(folder)))
}

/// Whether a file is named `<B>-<step>` or `<B>-<step>.auto`, with this extension.
pub(super) fn is_numbered(path: &Path, extension: &str) -> bool {
    let name = files::name_of(path);
    let behavior = path.parent().map(files::name_of).unwrap_or_default();
    let step = name
        .strip_prefix(&format!("{behavior}-"))
        .and_then(|rest| rest.strip_suffix(&format!(".{extension}")));
    step.is_some_and(|step| step.trim_end_matches(AUTOSAVE).parse::<u64>().is_ok())
}

/// The best checkpoint in a behaviour's folder.
pub fn best_path(folder: &Path) -> PathBuf {
    folder.join(format!("{BEST}.{EXTENSION}"))
}

/// A free name for a checkpoint that is never pruned: `<label>.<step>`, with a count if that is taken.
pub(super) fn unpruned(folder: &Path, label: &str, step: u64) -> PathBuf {
    files::first_free(|count| match count {
        1 => folder.join(format!("{label}.{step}.{EXTENSION}")),
        _ => folder.join(format!("{label}.{step}.{count}.{EXTENSION}")),
    })
}

pub(super) fn former_best(folder: &Path, step: u64) -> PathBuf {
    unpruned(folder, BEST, step)
}

/// Whether a file is the checkpoint or model of the best, or of a former best.
pub(super) fn is_best(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut parts = stem.split('.');
    (files::has_extension(path, EXTENSION) || files::has_extension(path, MODEL_EXTENSION))
        && parts.next() == Some(BEST)
        && parts.all(|part| part.parse::<u64>().is_ok())
}

pub(super) fn is_buffer(path: &Path) -> bool {
    files::name_of(path)
        .strip_suffix(&format!(".{BUFFER_EXTENSION}"))
        .is_some_and(|sum| sum.len() == 8 && u32::from_str_radix(sum, 16).is_ok())
}

/// Whether an entry of the folder of logs is written by a player rather than by a trainer.
pub(super) fn is_player_log(path: &Path) -> bool {
    files::name_of(path).starts_with("Player-") && files::has_extension(path, "log")
}

/// A behaviour's name as one path component on any system. What could be read as anything else is escaped.
pub fn file_name_for(behavior: &str) -> Result<String> {
    let stem = behavior.split('.').next().unwrap_or_default().trim_end().to_lowercase();
    let is_port = stem.len() == 4
        && (stem.starts_with("com") || stem.starts_with("lpt"))
        && stem.ends_with(|c: char| c.is_ascii_digit());
    let is_reserved = is_port
        || ["con", "prn", "aux", "nul", LOGS, BEFORE_LANISTA].contains(&&*stem)
        || behavior.eq_ignore_ascii_case(CONFIGURATION);
    let escape = |(at, c): (usize, char)| {
        let is_first = at == 0;
        let is_last = at + c.len_utf8() == behavior.len();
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
        for (name, file) in cases {
            assert_eq!(file_name_for(name).unwrap(), file);
        }
        assert!(file_name_for("").is_err());
    }
}
