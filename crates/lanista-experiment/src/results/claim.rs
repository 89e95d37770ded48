//! Keeps a run's folder to one trainer at a time.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use super::layout::{self, LOCK, LOGS};
use crate::{Error, Result, files};

/// A locked folder. If nothing was stored in it, dropping the claim takes away what claiming made.
pub(super) struct Claim {
    pub path: PathBuf,
    /// The system releases it however the process ends.
    lock: File,
    /// The lock's file and the folders, if they were not there before. Inner ones come first.
    created: Vec<PathBuf>,
}

impl Claim {
    pub fn new(path: &Path) -> Result<Claim> {
        let logs = path.join(LOGS);
        let lock_path = path.join(LOCK);
        let created = std::iter::once(lock_path.as_path())
            .chain(logs.ancestors())
            .filter(|path| !path.exists())
            .map(Path::to_owned)
            .collect();
        files::create_folder(&logs)?;
        let lock = File::options()
            .create(true)
            .truncate(false)
            .write(true)
            .open(&lock_path)
            .map_err(files::failed("write in", path))?;
        // Some network drives cannot lock at all, which must not stop a run.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::InUse(path.to_owned()));
        }
        Ok(Claim { path: path.to_owned(), lock, created })
    }

    /// Makes sure of a locked folder to write in, even if this one was moved or deleted.
    pub fn renew(&mut self) -> Result<()> {
        self.created.clear();
        let path = match self.path.join(LOCK).metadata() {
            Ok(found) if is_same_file(&found, &self.lock) => {
                return files::create_folder(&self.path.join(LOGS));
            }
            // Another run has taken the name.
            Ok(_) => files::first_free(|number| layout::sibling(&self.path, &format!("moved{number}"))),
            Err(_) => self.path.clone(),
        };
        let renewed = Claim::new(&path)?;
        tracing::warn!("{} was moved or deleted. Saving goes on in {}.", self.path.display(), path.display());
        *self = renewed;
        self.created.clear();
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for path in &self.created {
            // Removing a folder fails unless it is empty.
            _ = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
        }
    }
}

#[cfg(unix)]
fn is_same_file(found: &fs::Metadata, open: &File) -> bool {
    use std::os::unix::fs::MetadataExt;
    open.metadata().map_or(true, |open| open.dev() == found.dev() && open.ino() == found.ino())
}

/// Windows does not move a folder that has an open file in it.
#[cfg(not(unix))]
fn is_same_file(_: &fs::Metadata, _: &File) -> bool {
    true
}
