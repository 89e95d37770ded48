//! Reading files within limits, and replacing them so that a crash leaves the old one or the new one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::{Result, bail};

/// Unfinished files start with this, which Unity's importer and file browsers pass over.
const DRAFT: &str = ".draft-";
/// On Windows, an importer or virus scanner that has a file open blocks replacing it, usually briefly.
const PATIENCE: Duration = Duration::from_secs(if cfg!(windows) { 3 } else { 0 });

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path).map_err(failed("read", path))?, Vec::new());
    let len = file.metadata().map_err(failed("read", path))?.len();
    if len <= limit {
        bytes
            .try_reserve_exact(len as usize)
            .map_err(|_| format!("there is not enough memory to read {}", path.display()))?;
        file.take(limit + 1).read_to_end(&mut bytes).map_err(failed("read", path))?;
    }
    if len.max(bytes.len() as u64) > limit {
        bail!("{} is larger than the limit of {} MiB for such a file", path.display(), limit >> 20);
    }
    Ok(bytes)
}

/// The entries of a folder in order, or none if it cannot be read.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

pub fn create_folder(path: &Path) -> Result<()> {
    Ok(fs::create_dir_all(path).map_err(failed("create", path))?)
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_with(path, |file| file.write_all(bytes))
}

/// Writes a draft beside `path`, syncs it, and renames it over `path`.
pub fn replace_with(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let attempt = || {
        let (file, draft) = tempfile::Builder::new()
            .prefix(DRAFT)
            .make_in(folder, |draft| faulty(|| File::create_new(draft)))?
            .into_parts();
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        faulty(|| write(&mut writer))?;
        faulty(|| writer.into_inner()?.sync_all())?;
        let start = Instant::now();
        while let Err(error) = faulty(|| fs::rename(&draft, path)) {
            if start.elapsed() >= PATIENCE {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        // Only Unix can sync a folder, which makes the new name durable, and not on every file system.
        _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    };
    Ok(attempt().map_err(failed("write", path))?)
}

pub fn remove(path: &Path) -> Result<()> {
    match faulty(|| fs::remove_file(path)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", path)(error).into()),
        _ => Ok(()),
    }
}

/// Clears what a killed trainer left unfinished.
pub fn remove_drafts(folder: &Path) {
    list(folder)
        .iter()
        .filter(|path| name_of(path).starts_with(DRAFT))
        .for_each(|draft| drop(fs::remove_file(draft)));
}

pub fn failed(verb: &str, path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}

#[cfg(not(test))]
fn faulty<T>(operation: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    operation()
}

#[cfg(test)]
thread_local! {
    /// How many more of this thread's operations succeed before all fail.
    pub static OPERATIONS_LEFT: std::cell::Cell<usize> = const { std::cell::Cell::new(usize::MAX) };
}

#[cfg(test)]
fn faulty<T>(operation: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    OPERATIONS_LEFT.set(OPERATIONS_LEFT.get().checked_sub(1).ok_or(io::ErrorKind::StorageFull)?);
    operation()
}
