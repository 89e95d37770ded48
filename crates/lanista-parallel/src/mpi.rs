//! A group of processes that `mpirun` or `srun` started. The MPI library is opened at run time, and only moves
//! bytes: sums are made here in rank order, so every member gets the same bits.

use std::ffi::{c_int, c_void};

use lanista_engine::Cause;
use lanista_graph::Buffer;
use libloading::Library;

use crate::{Collective, Error, Reduce};

/// Open MPI's launcher sets the first, and MPICH's family and Slurm one of the others.
const LAUNCHED: [(&str, &[&str]); 3] = [
    ("OMPI_COMM_WORLD_SIZE", &[OPEN_MPI]),
    ("PMIX_RANK", &[OPEN_MPI, MPICH, INTEL]),
    ("PMI_SIZE", &[MPICH, INTEL, OPEN_MPI]),
];
const OPEN_MPI: &str = if cfg!(target_os = "macos") { "libmpi.40.dylib" } else { "libmpi.so.40" };
const MPICH: &str = if cfg!(windows) { "msmpi.dll" } else { "libmpich.so.12" };
const INTEL: &str = "libmpi.so.12";
/// `MPI_COMM_WORLD` and `MPI_BYTE` in MPICH's binary interface, which Intel's and Microsoft's share.
const MPICH_HANDLES: [c_int; 2] = [0x4400_0000, 0x4c00_010d];
/// `MPI_THREAD_SERIALIZED` in both interfaces.
const SERIALIZED: c_int = 2;
/// The tag of a member's last call, which ends the group whatever the others are calling.
const FAREWELL: &str = "farewell";

/// This process's end of the group. Make and drop it on the main thread. Dropping it waits until all have left.
pub struct Mpi {
    wire: Box<dyn Wire>,
    rank: usize,
    size: usize,
    /// Once members have disagreed, some may make no more calls.
    ended: bool,
}

trait Wire: Send {
    /// Every member's bytes, given their lengths.
    fn gather(&mut self, own: &[u8], lengths: &[usize]) -> Result<Vec<u8>, Error>;

    /// Sends each member its `share` of `own`, and returns what each sent here.
    fn deal(&mut self, own: &[f32], share: usize) -> Result<Vec<f32>, Error>;
}

/// The library, whose handles are `H`: addresses in Open MPI, and numbers in MPICH.
struct Functions<H> {
    world: H,
    byte: H,
    all_gather_v:
        unsafe extern "C" fn(*const u8, c_int, H, *mut u8, *const c_int, *const c_int, H, H) -> c_int,
    all_to_all: unsafe extern "C" fn(*const f32, c_int, H, *mut f32, c_int, H, H) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

impl Mpi {
    /// Joins the group, if a launcher started this process among others. `LANISTA_MPI` may name the library's file.
    pub fn join() -> Result<Option<Mpi>, Cause> {
        let is_alone = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]
            .into_iter()
            .find_map(std::env::var_os)
            .is_some_and(|size| size == "1");
        let Some((_, usual)) =
            LAUNCHED.iter().find(|(variable, _)| !is_alone && std::env::var_os(variable).is_some())
        else {
            return Ok(None);
        };
        let names = std::env::var("LANISTA_MPI")
            .map_or(usual.iter().map(ToString::to_string).collect(), |name| vec![name]);
        // SAFETY: loading runs only the initialisers of the MPI library that the user installed or named.
        let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok());
        let library = library.ok_or_else(|| format!("an MPI launcher started this, but none of {names:?} loads; set LANISTA_MPI to the library's file"))?;
        // MPI leaves threads and exit handlers behind, so it is never unloaded.
        let library: &Library = Box::leak(library.into());
        let address = |name: &str| {
            // SAFETY: only the symbol's address is taken.
            unsafe { library.get::<*mut c_void>(name) }.ok().map(|symbol| symbol.expose_provenance())
        };
        Ok(Some(match address("ompi_mpi_comm_world").zip(address("ompi_mpi_byte")) {
            Some(handles) => Mpi::start::<usize>(library, handles.into())?,
            None => Mpi::start(library, MPICH_HANDLES)?,
        }))
    }

    fn start<H: Copy + Send + 'static>(
        library: &'static Library,
        [world, byte]: [H; 2],
    ) -> Result<Mpi, Cause> {
        type Init = unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, &mut c_int) -> c_int;
        type Ask<H> = unsafe extern "C" fn(H, &mut c_int) -> c_int;
        let null = std::ptr::null_mut();
        let [mut granted, mut rank, mut size] = [0; 3];
        // SAFETY: each type is the MPI standard's signature, and the standard allows null for `argc` and `argv`.
        let (all_gather_v, all_to_all, finalize) = unsafe {
            library.get::<Init>("MPI_Init_thread")?(null, null, SERIALIZED, &mut granted);
            library.get::<Ask<H>>("MPI_Comm_rank")?(world, &mut rank);
            library.get::<Ask<H>>("MPI_Comm_size")?(world, &mut size);
            (*library.get("MPI_Allgatherv")?, *library.get("MPI_Alltoall")?, *library.get("MPI_Finalize")?)
        };
        if granted < SERIALIZED {
            return Err("this MPI library was built without MPI_THREAD_SERIALIZED".into());
        }
        let wire = Box::new(Functions { world, byte, all_gather_v, all_to_all, finalize });
        Ok(Mpi { wire, rank: rank as usize, size: size as usize, ended: false })
    }
}

fn counted(bytes: usize) -> Result<c_int, Error> {
    bytes.try_into().map_err(|_| Error::Mismatch(format!("MPI cannot move {bytes} bytes at once")))
}

// No result code is read: by the standard's default, an error ends the whole job.
impl<H: Copy + Send> Wire for Functions<H> {
    fn gather(&mut self, own: &[u8], lengths: &[usize]) -> Result<Vec<u8>, Error> {
        let mut all = vec![0; counted(lengths.iter().sum())? as usize];
        let counts: Vec<c_int> = lengths.iter().map(|&len| len as c_int).collect();
        let starts: Vec<c_int> =
            counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
        let Functions { world, byte, all_gather_v, .. } = &*self;
        let len = own.len() as c_int;
        // SAFETY: `all` holds every count at its start, there is one of each for each member, and `&mut self` keeps calls serial.
        unsafe {
            all_gather_v(
                own.as_ptr(),
                len,
                *byte,
                all.as_mut_ptr(),
                counts.as_ptr(),
                starts.as_ptr(),
                *byte,
                *world,
            )
        };
        Ok(all)
    }

    fn deal(&mut self, own: &[f32], share: usize) -> Result<Vec<f32>, Error> {
        let mut dealt = vec![0.0; own.len()];
        let bytes = counted(4 * share)?;
        // SAFETY: the one caller makes `own` a share for each member, and `dealt` is as long.
        unsafe {
            (self.all_to_all)(
                own.as_ptr(),
                bytes,
                self.byte,
                dealt.as_mut_ptr(),
                bytes,
                self.byte,
                self.world,
            )
        };
        Ok(dealt)
    }
}

impl<H> Drop for Functions<H> {
    fn drop(&mut self) {
        // SAFETY: the library was initialised, and nothing calls it after this.
        unsafe { (self.finalize)() };
    }
}

impl Collective for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn rendezvous(&mut self, tag: &str, payload: Vec<u8>) -> Result<Vec<Vec<u8>>, Error> {
        if std::mem::replace(&mut self.ended, true) {
            return Err(Error::Left { replica: "of another rank".into() });
        }
        let own = [tag.len() as u64, payload.len() as u64].map(u64::to_le_bytes).concat();
        let sizes = self.wire.gather(&own, &vec![own.len(); self.size])?;
        let sizes: Vec<usize> =
            sizes.as_chunks().0.iter().map(|&size| u64::from_le_bytes(size) as usize).collect();
        let lengths: Vec<usize> = sizes.chunks(2).map(|pair| pair[0] + pair[1]).collect();
        let all = self.wire.gather(&[tag.as_bytes(), &payload].concat(), &lengths)?;
        let mut rest = &all[..];
        let parts: Vec<&[u8]> =
            sizes.iter().map(|&size| rest.split_off(..size).unwrap_or_default()).collect();
        if let Some(rank) = parts.chunks(2).position(|pair| pair[0] == FAREWELL.as_bytes()) {
            return Err(Error::Left { replica: rank.to_string() });
        }
        if let Some(other) = parts.chunks(2).find(|pair| pair[0] != tag.as_bytes()) {
            return Err(Error::Mismatch(format!("{tag} and {}", String::from_utf8_lossy(other[0]))));
        }
        self.ended = false;
        Ok(parts.chunks(2).map(|pair| pair[1].to_vec()).collect())
    }

    /// Each member combines one share of the elements, and then all gather the shares.
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>, reduce: Reduce, scale: f32) -> Result<(), Error> {
        let samples =
            self.rendezvous(&reduce.describe(buffers), (reduce.samples() as u64).to_le_bytes().into())?;
        let samples = samples
            .iter()
            .map(|bytes| bytes.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes) as usize));
        let mut own = buffers.iter().map(|buffer| &buffer[..]).collect::<Vec<_>>().concat();
        let share = own.len().div_ceil(self.size).max(1);
        own.resize(share * self.size, 0.0);
        let dealt = self.wire.deal(&own, share)?;
        reduce.combine(dealt.chunks(share).zip(samples), scale, &mut own[..share]);
        let all = self.wire.gather(bytemuck::cast_slice(&own[..share]), &vec![4 * share; self.size])?;
        let mut rest = &all[..];
        for buffer in buffers {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(buffer);
            bytes.copy_from_slice(rest.split_off(..bytes.len()).unwrap_or_default());
        }
        Ok(())
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        _ = self.rendezvous(FAREWELL, Vec::new());
    }
}
