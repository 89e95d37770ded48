//! Reading files within limits, and replacing them so that a crash leaves the old one or the new one.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crc32c::Crc32cWriter;

use crate::{Error, Result};

/// Unfinished files start with this, which Unity's importer and file browsers pass over.
const DRAFT: &str = ".draft-";
const BLOCK: usize = 1 << 16;
/// On Windows, an importer or virus scanner that has a file open blocks replacing it, usually briefly.
const PATIENCE: Duration = Duration::from_secs(if cfg!(windows) { 3 } else { 0 });

/// A whole file, unless it has more than `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = File::open(path).map_err(failed("read", path))?;
    let too_large = |limit| Error::TooLarge { path: path.to_owned(), limit };
    let mut bytes = Vec::new();
    let len = file.metadata().map_err(failed("read", path))?.len();
    if len <= limit {
        bytes.try_reserve_exact(len as usize).map_err(|_| too_large("the free memory".into()))?;
        file.take(limit + 1).read_to_end(&mut bytes).map_err(failed("read", path))?;
    }
    if len.max(bytes.len() as u64) > limit {
        return Err(too_large(format!("the limit of {} MiB for such a file", limit >> 20)));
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

/// The last part of a path.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Compares without regard to case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Creates a folder and those above it.
pub fn create_folder(path: &Path) -> Result<()> {
    Ok(fs::create_dir_all(path).map_err(failed("create", path))?)
}

/// Makes `bytes` the contents of `path`, all at once.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_with(path, |file| file.write_all(bytes))
}

/// Writes a draft beside `path`, syncs it, reads it back, and renames it over `path`.
pub fn replace_with(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace_checked(path, write, |_| Ok(()))
}

/// As [`replace_with`], but the draft must also pass `check`.
pub fn replace_checked(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    check: impl FnOnce(&Path) -> io::Result<()>,
) -> Result<()> {
    let attempt = || {
        let (mut file, draft) = tempfile::Builder::new()
            .prefix(DRAFT)
            .make_in(folder_of(path), |draft| faulty(|| File::create_new(draft)))?
            .into_parts();
        let mut writer = BufWriter::with_capacity(BLOCK, Crc32cWriter::new(&mut file));
        #[cfg(test)]
        if FILLS_THE_DISK.with_borrow(|path| path.exists()) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        faulty(|| write(&mut writer))?;
        writer.flush()?;
        let written = writer.get_ref().crc32c();
        drop(writer);
        faulty(|| file.sync_all())?;
        drop(file);
        if faulty(|| checksum_of(&draft))? != written {
            return Err(io::Error::other("the disk gave back other bytes than were written"));
        }
        check(&draft)?;
        rename(&draft, path)
    };
    Ok(attempt().map_err(failed("write", path))?)
}

fn checksum_of(path: &Path) -> io::Result<u32> {
    let mut summer = Crc32cWriter::new(io::sink());
    io::copy(&mut BufReader::with_capacity(BLOCK, File::open(path)?), &mut summer)?;
    Ok(summer.crc32c())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let start = Instant::now();
    while let Err(error) = faulty(|| fs::rename(from, to)) {
        if start.elapsed() >= PATIENCE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    sync_folder(folder_of(to));
    Ok(())
}

/// Makes the names in a folder durable. Only Unix can, and not on every file system.
pub(crate) fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Copies a file with its time, by which the checkpoints of `mlagents-learn` are dated.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    let mut source = File::open(from).map_err(failed("read", from))?;
    let modified =
        source.metadata().and_then(|metadata| metadata.modified()).map_err(failed("read", from))?;
    replace_checked(
        to,
        |copy| io::copy(&mut source, copy).map(drop),
        |draft| File::options().write(true).open(draft)?.set_modified(modified),
    )
}

/// Gives a second name to a file that nobody writes in place. File systems without hard links get a copy.
pub(crate) fn link(from: &Path, to: &Path) -> Result<()> {
    faulty(|| fs::hard_link(from, to)).or_else(|_| copy(from, to))
}

/// Creates a folder that appears whole or not at all. Only one process at a time may be creating `path`.
pub(crate) fn create_folder_with(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let draft = path.with_file_name(format!("{DRAFT}{}", name_of(path)));
    _ = fs::remove_dir_all(&draft);
    let outcome = create_folder(&draft)
        .and_then(|()| fill(&draft))
        .and_then(|()| Ok(rename(&draft, path).map_err(failed("create", path))?));
    if outcome.is_err() {
        _ = fs::remove_dir_all(&draft);
    }
    outcome
}

/// The first of `name(1)`, `name(2)` and so on that does not exist.
pub(crate) fn first_free(name: impl Fn(u64) -> PathBuf) -> PathBuf {
    (1..).map(name).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match faulty(|| fs::remove_file(path)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", path)(error).into()),
        _ => Ok(()),
    }
}

pub(crate) fn is_draft(path: &Path) -> bool {
    name_of(path).starts_with(DRAFT)
}

/// Clears what a killed trainer left unfinished.
pub(crate) fn remove_drafts(folder: &Path) {
    for draft in list(folder).iter().filter(|path| is_draft(path)) {
        _ = fs::remove_file(draft);
    }
}

/// An operation on a file or folder that the system refused.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {}: {cause}", path.display())]
pub struct FileError {
    /// What was tried, such as `read`.
    pub verb: &'static str,
    /// The file or folder.
    pub path: PathBuf,
    /// The system's reason.
    pub cause: io::Error,
}

impl FileError {
    /// Whether removing other files could let the operation succeed.
    pub fn is_lack_of_space(&self) -> bool {
        matches!(self.cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}

/// Words an error as "cannot `verb` `path`".
pub fn failed(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> FileError {
    move |cause| FileError { verb, path: path.to_owned(), cause }
}

#[cfg(not(test))]
fn faulty<T>(operation: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    operation()
}

#[cfg(test)]
thread_local! {
    /// How many more of this thread's operations succeed before all fail.
    pub static OPERATIONS_LEFT: std::cell::Cell<usize> = const { std::cell::Cell::new(usize::MAX) };
    /// While this file exists, this thread finds the disk full.
    pub static FILLS_THE_DISK: std::cell::RefCell<PathBuf> = std::cell::RefCell::default();
}

#[cfg(test)]
fn faulty<T>(operation: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    OPERATIONS_LEFT.set(OPERATIONS_LEFT.get().checked_sub(1).ok_or(io::ErrorKind::StorageFull)?);
    operation()
}
