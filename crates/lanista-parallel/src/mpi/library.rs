//! The calls into the MPI library. No result code is read: by the standard's default, an error ends the whole job.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use libloading::Library;

use super::JoinError;
use crate::Error;

/// `MPI_COMM_WORLD` and `MPI_BYTE` in MPICH's binary interface, which Intel's and Microsoft's share.
const MPICH_WORLD: c_int = 0x4400_0000;
const MPICH_BYTE: c_int = 0x4c00_010d;
/// `MPI_THREAD_SERIALIZED` in both interfaces.
const SERIALIZED: c_int = 2;
/// More than `MPI_MAX_PROCESSOR_NAME` in both.
const LONGEST_NAME: usize = 1024;

/// An initialised library, and what it says of this process.
pub struct Session {
    pub wire: Box<dyn Wire>,
    pub library: String,
    pub rank: usize,
    pub size: usize,
    pub machine: String,
}

/// Moves bytes between all members. A process has at most one, so `&mut self` keeps MPI's calls serial.
pub trait Wire: Send {
    /// Every member's bytes, given their lengths.
    fn all_gather(&mut self, own: &[u8], lengths: &[usize]) -> Result<Vec<u8>, Error>;

    /// Sends each member an equal share of `own`, and returns what each sent here.
    fn all_to_all(&mut self, own: &[f32]) -> Result<Vec<f32>, Error>;

    /// Waits for all members to do the same, and shuts the library down.
    ///
    /// # Safety
    /// This must be the thread that called [`initialize`].
    unsafe fn finalize(self: Box<Self>);
}

/// The library, whose handles are `H`: addresses in Open MPI, and numbers in MPICH.
struct Functions<H> {
    world: H,
    byte: H,
    rank: c_int,
    size: c_int,
    all_gather_v:
        unsafe extern "C" fn(*const u8, c_int, H, *mut u8, *const c_int, *const c_int, H, H) -> c_int,
    all_to_all: unsafe extern "C" fn(*const f32, c_int, H, *mut f32, c_int, H, H) -> c_int,
    barrier: unsafe extern "C" fn(H) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

/// Initialises the first of these libraries that loads.
pub fn initialize(names: &[String]) -> Result<Session, JoinError> {
    static INITIALIZED: AtomicBool = AtomicBool::new(false);

    // SAFETY: loading runs only the initialisers of the MPI library that the user installed or named.
    let loaded = names.iter().find_map(|name| Some((name, unsafe { Library::new(name) }.ok()?)));
    let (name, library) = loaded.ok_or_else(|| JoinError::NoLibrary(names.to_vec()))?;
    // MPI leaves threads and exit handlers behind, so it is never unloaded.
    let library: &'static Library = Box::leak(library.into());
    if INITIALIZED.swap(true, Ordering::Relaxed) {
        return Err(JoinError::Twice);
    }
    let address = |name: &str| {
        // SAFETY: only the symbol's address is taken.
        unsafe { library.get::<*mut c_void>(name) }.ok().map(|symbol| symbol.expose_provenance())
    };
    // SAFETY: only Open MPI has these symbols, and its handles are their addresses; the other libraries share
    // MPICH's handles. The flag above lets only one call get here.
    let session = unsafe {
        match address("ompi_mpi_comm_world").zip(address("ompi_mpi_byte")) {
            Some((world, byte)) => start(library, name, world, byte),
            None => start(library, name, MPICH_WORLD, MPICH_BYTE),
        }
    };
    session.map_err(|reason| JoinError::Unusable { library: name.clone(), reason })
}

/// # Safety
/// `world` and `byte` must be the library's `MPI_COMM_WORLD` and `MPI_BYTE`, and a process may call this only once.
unsafe fn start<H: Copy + Send + 'static>(
    library: &'static Library,
    name: &str,
    world: H,
    byte: H,
) -> Result<Session, String> {
    type Init = unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, &mut c_int) -> c_int;
    type Ask<H> = unsafe extern "C" fn(H, &mut c_int) -> c_int;
    type Name = unsafe extern "C" fn(&mut [u8; LONGEST_NAME], &mut c_int) -> c_int;

    // SAFETY: each field has the MPI standard's signature for that function.
    let mut functions = unsafe {
        Functions {
            world,
            byte,
            rank: 0,
            size: 0,
            all_gather_v: function(library, "MPI_Allgatherv")?,
            all_to_all: function(library, "MPI_Alltoall")?,
            barrier: function(library, "MPI_Barrier")?,
            finalize: function(library, "MPI_Finalize")?,
        }
    };
    let null = std::ptr::null_mut();
    let mut granted = 0;
    let mut machine = [0; LONGEST_NAME];
    let mut machine_len = 0;
    // SAFETY: each type is the standard's signature, and the standard allows null for `argc` and `argv`.
    unsafe {
        function::<Init>(library, "MPI_Init_thread")?(null, null, SERIALIZED, &mut granted);
        function::<Ask<H>>(library, "MPI_Comm_rank")?(world, &mut functions.rank);
        function::<Ask<H>>(library, "MPI_Comm_size")?(world, &mut functions.size);
        function::<Name>(library, "MPI_Get_processor_name")?(&mut machine, &mut machine_len);
    }
    if granted < SERIALIZED {
        return Err("it was built without MPI_THREAD_SERIALIZED".into());
    }
    Ok(Session {
        library: name.to_owned(),
        rank: functions.rank as usize,
        size: functions.size as usize,
        machine: String::from_utf8_lossy(&machine[..machine_len as usize]).into_owned(),
        wire: Box::new(functions),
    })
}

/// # Safety
/// `F` must be the type of a pointer to that function.
unsafe fn function<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    let symbol = unsafe { library.get::<F>(name) };
    symbol.map(|symbol| *symbol).map_err(|_| format!("it has no {name}"))
}

fn counted(bytes: usize) -> Result<c_int, Error> {
    bytes.try_into().map_err(|_| Error::Mismatch(format!("MPI cannot move {bytes} bytes at once")))
}

impl<H: Copy + Send> Wire for Functions<H> {
    fn all_gather(&mut self, own: &[u8], lengths: &[usize]) -> Result<Vec<u8>, Error> {
        assert!(lengths.len() == self.size as usize && lengths[self.rank as usize] == own.len());
        let mut counts = Vec::new();
        let mut starts = Vec::new();
        let mut total = 0;
        for &len in lengths {
            counts.push(counted(len)?);
            starts.push(counted(total)?);
            total += len;
        }
        let mut all = vec![0; counted(total)? as usize];
        // SAFETY: there is a count and a start for each member, and `all` has room for each count at its start.
        unsafe {
            (self.all_gather_v)(
                own.as_ptr(),
                own.len() as c_int,
                self.byte,
                all.as_mut_ptr(),
                counts.as_ptr(),
                starts.as_ptr(),
                self.byte,
                self.world,
            )
        };
        Ok(all)
    }

    fn all_to_all(&mut self, own: &[f32]) -> Result<Vec<f32>, Error> {
        let share = counted(size_of_val(own) / self.size as usize)?;
        let mut received = vec![0.0; own.len()];
        // SAFETY: both buffers have at least `share` bytes for each member.
        unsafe {
            (self.all_to_all)(
                own.as_ptr(),
                share,
                self.byte,
                received.as_mut_ptr(),
                share,
                self.byte,
                self.world,
            )
        };
        Ok(received)
    }

    unsafe fn finalize(self: Box<Self>) {
        // A launcher that is stopping a job kills every rank as soon as one exits, and `MPI_Finalize` need not wait
        // for the others. The barrier keeps this rank alive while another is still saving.
        // SAFETY: the caller vouches for the thread, and no call can follow, since this consumes the wire.
        unsafe {
            (self.barrier)(self.world);
            (self.finalize)();
        }
    }
}
