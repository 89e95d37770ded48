//! Cuts a buffer into files, so that a checkpoint writes only what is new since the last.

use std::path::Path;
use std::sync::{Arc, Weak};

use lanista_rl::buffers::Experience;
use lanista_rl::state::State;

use super::buffer::{buffer_path, write_segment};
use crate::Result;

/// About the size of a full segment. The last one, and the first of a full ring, are written anew each time.
const FULL: usize = 16 << 20;

/// The full segments that have been written.
#[derive(Default)]
pub struct Segments {
    written: Vec<Segment>,
}

/// Experiences never change and keep their order, so its ends and its length identify a run of them.
#[derive(Clone)]
struct Segment {
    first: Weak<Experience>,
    last: Weak<Experience>,
    len: usize,
    checksum: u32,
}

impl Segments {
    /// Stores a state's buffer beside its checkpoint, and returns the checksum of each of its files, in order.
    pub fn write(&mut self, checkpoint: &Path, state: &State) -> Result<Vec<u32>> {
        self.written.retain(|segment| buffer_path(checkpoint, segment.checksum).exists());
        let mut checksums = Vec::new();
        let mut still_used = Vec::new();
        let mut rest = &state.buffer[..];
        while !rest.is_empty() {
            let (len, is_full) = self.next_cut(rest);
            let checksum = match self.starting(rest) {
                Some(known) => known.checksum,
                None => write_segment(checkpoint, &rest[..len], state.model.spec())?,
            };
            if is_full {
                let first = Arc::downgrade(&rest[0]);
                still_used.push(Segment { first, last: Arc::downgrade(&rest[len - 1]), len, checksum });
            }
            checksums.push(checksum);
            rest = &rest[len..];
        }
        self.written = still_used;
        Ok(checksums)
    }

    /// How many of `experiences` go into the next file, and whether they fill it.
    fn next_cut(&self, experiences: &[Arc<Experience>]) -> (usize, bool) {
        if let Some(known) = self.starting(experiences) {
            return (known.len, true);
        }
        let mut bytes = 0;
        for (at, experience) in experiences.iter().enumerate() {
            if bytes >= FULL || self.starting(&experiences[at..]).is_some() {
                return (at, bytes >= FULL);
            }
            bytes += experience.trajectory.bytes();
        }
        (experiences.len(), bytes >= FULL)
    }

    /// The written segment that `experiences` start with, if any.
    fn starting(&self, experiences: &[Arc<Experience>]) -> Option<&Segment> {
        let is_at = |at: usize, wanted: &Weak<Experience>| {
            experiences.get(at).is_some_and(|experience| Arc::as_ptr(experience) == wanted.as_ptr())
        };
        self.written.iter().find(|segment| is_at(0, &segment.first) && is_at(segment.len - 1, &segment.last))
    }
}
