//! A group of processes that `mpirun` or `srun` started. The MPI library is opened at run time, and only moves
//! bytes: sums are made here in rank order, so every member gets the same bits.

#[cfg(target_os = "linux")]
mod binding;
mod communicator;
mod launcher;
mod library;

use std::marker::PhantomData;

pub use self::communicator::Communicator;
use self::launcher::Launch;
use crate::{Collective, Error};

/// Why a process that an MPI launcher started could not join the others.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// None of these files loads.
    #[error("an MPI launcher started this, but none of {0:?} loads; set LANISTA_MPI to the library's file")]
    NoLibrary(Vec<String>),
    /// The file that loaded lacks something that is needed.
    #[error(
        "{library} cannot be used, since {reason}; set LANISTA_MPI to the file of the launcher's MPI library"
    )]
    Unusable {
        /// The file's name.
        library: String,
        /// What it lacks.
        reason: String,
    },
    /// The library does not see the launcher's group, so each process would train alone.
    #[error(
        "the launcher says {said}, but {library} makes this rank {rank} of {size}, so it belongs to another MPI; \
         set LANISTA_MPI to the file of the launcher's own library"
    )]
    ForeignLibrary {
        /// The file's name.
        library: String,
        /// The launcher's variable, with its value.
        said: String,
        /// This process's rank, according to the library.
        rank: usize,
        /// The group's size, according to the library.
        size: usize,
    },
    /// MPI starts only once in a process.
    #[error("this process has already joined its MPI group")]
    Twice,
    /// Another rank left at once.
    #[error(transparent)]
    Group(#[from] Error),
}

/// Keeps MPI initialised. Dropping it leaves the group, waits until all have left, and finalises MPI.
///
/// MPI must be finalised on the thread that initialised it, so this cannot move to another. Its
/// [`Communicator`]s can.
///
/// ```compile_fail
/// fn send(mpi: lanista_parallel::Mpi) {
///     std::thread::spawn(move || drop(mpi));
/// }
/// ```
pub struct Mpi {
    communicator: Communicator,
    ranks_on_this_machine: usize,
    ranks_on_these_cores: usize,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Mpi {
    /// Joins the group, if a launcher started this process among others. `LANISTA_MPI` may name the library's file.
    ///
    /// Call it before starting any thread or process. Unless told otherwise, Open MPI binds each rank to one core or
    /// socket; this frees the calling thread again, and whatever it starts later inherits that.
    pub fn join() -> Result<Option<Mpi>, JoinError> {
        let Some(launch) = Launch::detect(|name| std::env::var(name).ok()) else { return Ok(None) };
        #[cfg(target_os = "linux")]
        binding::undo_default();
        let session = library::initialize(&launch.libraries)?;
        let mut mpi = Mpi {
            communicator: Communicator::new(session.wire, session.rank, session.size),
            ranks_on_this_machine: 1,
            ranks_on_these_cores: 1,
            stays_on_its_thread: PhantomData,
        };
        if let Some(said) = launch.contradiction(session.rank, session.size) {
            let library = session.library;
            return Err(JoinError::ForeignLibrary { library, said, rank: session.rank, size: session.size });
        }
        mpi.ranks_on_this_machine = mpi.count_ranks_with("machine", &session.machine)?;
        let cores = session.machine;
        #[cfg(target_os = "linux")]
        let cores = format!("{cores} {}", binding::allowed_cores());
        mpi.ranks_on_these_cores = mpi.count_ranks_with("cores", &cores)?;
        Ok(Some(mpi))
    }

    /// This process's end of the group, for use on any thread.
    pub fn communicator(&self) -> Communicator {
        self.communicator.clone()
    }

    /// How many ranks run on this machine, including this one.
    pub fn ranks_on_this_machine(&self) -> usize {
        self.ranks_on_this_machine
    }

    /// This rank's share of the cores that it may use, at least one. A rank with cores of its own gets them all.
    pub fn share_of_cores(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (cores / self.ranks_on_these_cores).max(1)
    }

    fn count_ranks_with(&mut self, tag: &str, own: &str) -> Result<usize, Error> {
        let all = self.communicator.rendezvous(tag, own.into())?;
        Ok(all.iter().filter(|other| *other == own.as_bytes()).count())
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        // SAFETY: an `Mpi` is made on the thread that initialised the library, and is not `Send`.
        unsafe { self.communicator.finalize() };
    }
}
