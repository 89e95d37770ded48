//! Collectives between processes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lanista_graph::Buffer;

use super::library::Wire;
use crate::{Collective, Error, Reduce};

/// The tag of a member's last call, which ends the group whatever the others are calling.
const FAREWELL: &str = "farewell";

/// This process's end of an MPI group. It may be used and dropped on any thread, at any time: its clones take
/// turns, and once the [`Mpi`](super::Mpi) is gone, every call fails with [`Error::Left`].
#[derive(Clone)]
pub struct Communicator {
    /// `None` once MPI is finalised.
    link: Arc<Mutex<Option<Link>>>,
    rank: usize,
    size: usize,
}

struct Link {
    wire: Box<dyn Wire>,
    size: usize,
    /// Whether a call has failed. All members then know it, and none makes another.
    ended: bool,
}

impl Communicator {
    pub(super) fn new(wire: Box<dyn Wire>, rank: usize, size: usize) -> Communicator {
        Communicator { link: Arc::new(Mutex::new(Some(Link { wire, size, ended: false }))), rank, size }
    }

    /// Leaves the group, and shuts MPI down once all have.
    ///
    /// # Safety
    /// This must be the thread that initialised MPI.
    pub(super) unsafe fn finalize(&mut self) {
        self.leave();
        if let Some(link) = self.lock().take() {
            // SAFETY: the caller vouches for the thread.
            unsafe { link.wire.finalize() };
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Link>> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_link<T>(&self, call: impl FnOnce(&mut Link) -> Result<T, Error>) -> Result<T, Error> {
        match &mut *self.lock() {
            None => Err(Error::Left { replica: self.rank.to_string() }),
            Some(link) if link.ended => Err(Error::Left { replica: "of another rank".into() }),
            Some(link) => call(link).inspect_err(|_| link.ended = true),
        }
    }
}

impl Collective for Communicator {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn rendezvous(&mut self, tag: &str, payload: Vec<u8>) -> Result<Vec<Vec<u8>>, Error> {
        self.with_link(|link| link.rendezvous(tag, &payload))
    }

    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>, reduce: Reduce, scale: f32) -> Result<(), Error> {
        self.with_link(|link| link.all_reduce(buffers, reduce, scale))
    }

    fn leave(&mut self) {
        // This call always ends in `Error::Left`, on every member.
        _ = self.rendezvous(FAREWELL, Vec::new());
    }
}

impl Link {
    /// Gathers the lengths of each member's tag and payload, and then those themselves.
    fn rendezvous(&mut self, tag: &str, payload: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let own = [tag.len() as u64, payload.len() as u64].map(u64::to_le_bytes).concat();
        let sizes = self.wire.all_gather(&own, &vec![own.len(); self.size])?;
        let sizes: Vec<usize> =
            sizes.as_chunks().0.iter().map(|&size| u64::from_le_bytes(size) as usize).collect();
        let lengths: Vec<usize> = sizes.chunks(2).map(|pair| pair[0] + pair[1]).collect();
        let all = self.wire.all_gather(&[tag.as_bytes(), payload].concat(), &lengths)?;

        let mut rest = &all[..];
        let mut take = |size: usize| rest.split_off(..size).unwrap_or_default();
        let (tags, payloads): (Vec<&[u8]>, Vec<Vec<u8>>) =
            sizes.chunks(2).map(|pair| (take(pair[0]), take(pair[1]).to_vec())).unzip();
        if let Some(rank) = tags.iter().position(|other| *other == FAREWELL.as_bytes()) {
            return Err(Error::Left { replica: rank.to_string() });
        }
        if let Some(other) = tags.iter().find(|other| **other != tag.as_bytes()) {
            return Err(Error::Mismatch(format!("{tag} and {}", String::from_utf8_lossy(other))));
        }
        Ok(payloads)
    }

    /// Each member combines one share of the elements, and then all gather the shares.
    fn all_reduce(&mut self, buffers: &mut [Buffer], reduce: Reduce, scale: f32) -> Result<(), Error> {
        let samples = self.rendezvous(&reduce.describe(buffers), &(reduce.samples() as u64).to_le_bytes())?;
        let samples = samples
            .iter()
            .map(|bytes| bytes.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes) as usize));
        let mut own = buffers.iter().map(|buffer| &buffer[..]).collect::<Vec<_>>().concat();
        let share = own.len().div_ceil(self.size).max(1);
        own.resize(share * self.size, 0.0);
        let received = self.wire.all_to_all(&own)?;
        reduce.combine(received.chunks(share).zip(samples), scale, &mut own[..share]);
        let all = self.wire.all_gather(bytemuck::cast_slice(&own[..share]), &vec![4 * share; self.size])?;
        let mut rest = &all[..];
        for buffer in buffers {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(buffer);
            bytes.copy_from_slice(rest.split_off(..bytes.len()).unwrap_or_default());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A group of one.
    struct Echo;

    impl Wire for Echo {
        fn all_gather(&mut self, own: &[u8], _: &[usize]) -> Result<Vec<u8>, Error> {
            Ok(own.to_vec())
        }

        fn all_to_all(&mut self, own: &[f32]) -> Result<Vec<f32>, Error> {
            Ok(own.to_vec())
        }

        unsafe fn finalize(self: Box<Self>) {}
    }

    #[test]
    fn a_communicator_that_outlives_the_library_gets_an_error() {
        let mut first = Communicator::new(Box::new(Echo), 0, 1);
        let mut second = first.clone();
        drop(first.clone());
        assert_eq!(second.all_gather(&[1.0]).unwrap(), [[1.0]]);
        // SAFETY: an `Echo` works on any thread.
        unsafe { first.finalize() };
        let late = std::thread::spawn(move || second.all_gather(&[1.0])).join().unwrap();
        assert!(matches!(late, Err(Error::Left { .. })));
    }
}
