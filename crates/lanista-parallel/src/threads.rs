//! Collectives between the threads of one process.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use lanista_graph::Buffer;

use crate::{Collective, Error, Reduce};

/// What all replicas of one run share.
pub(crate) struct Hub {
    names: Vec<String>,
    timeout: Option<Duration>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The replicas that have stopped, earliest first.
    gone: Vec<usize>,
    rooms: HashMap<Vec<usize>, Room>,
}

/// A member's tag and payload.
type Call = (String, Vec<u8>);

/// Where the members of one group meet.
struct Room {
    arrived: Vec<Option<Call>>,
    meetings: u64,
    last: Arc<Vec<Call>>,
    desks: Arc<[Desk]>,
}

/// What one member lays out for the others during an all-reduce.
#[derive(Default)]
struct Desk {
    buffers: RwLock<Vec<Buffer>>,
    /// This member's share of the result.
    combined: RwLock<Buffer>,
}

impl Hub {
    pub fn new(names: Vec<String>, timeout: Option<Duration>) -> Arc<Hub> {
        Arc::new(Hub { names, timeout, state: Mutex::default(), changed: Condvar::new() })
    }

    pub fn name(&self, replica: usize) -> String {
        self.names[replica].clone()
    }

    pub fn everyone(self: &Arc<Self>, rank: usize) -> Member {
        self.join((0..self.names.len()).collect(), rank)
    }

    /// Wakes everyone who waits for `replica`.
    pub fn depart(&self, replica: usize) {
        self.state().gone.push(replica);
        self.changed.notify_all();
    }

    pub fn departures(&self) -> Vec<usize> {
        self.state().gone.clone()
    }

    fn join(self: &Arc<Self>, replicas: Vec<usize>, rank: usize) -> Member {
        let new_room = || {
            let desks = replicas.iter().map(|_| Desk::default()).collect();
            Room { arrived: vec![None; replicas.len()], meetings: 0, last: Arc::default(), desks }
        };
        let desks = self.state().rooms.entry(replicas.clone()).or_insert_with(new_room).desks.clone();
        Member { hub: self.clone(), replicas, rank, desks }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One thread's end of a group of replicas.
pub struct Member {
    hub: Arc<Hub>,
    /// The replica that has each rank.
    replicas: Vec<usize>,
    rank: usize,
    desks: Arc<[Desk]>,
}

impl Member {
    /// This member's end of the smaller group of `ranks`, or `None` if it is not among them.
    pub fn subgroup(&self, ranks: &[usize]) -> Option<Member> {
        let chosen = (0..self.size()).filter(|rank| ranks.contains(rank));
        let rank = chosen.clone().position(|rank| rank == self.rank)?;
        Some(self.hub.join(chosen.map(|rank| self.replicas[rank]).collect(), rank))
    }

    fn meet(&self, tag: &str, payload: Vec<u8>) -> Result<Arc<Vec<Call>>, Error> {
        let hub = &self.hub;
        let mut state = hub.state();
        let room = state.rooms.get_mut(&self.replicas).expect("made on joining");
        let meeting = room.meetings;
        room.arrived[self.rank] = Some((tag.to_owned(), payload));
        if room.arrived.iter().all(Option::is_some) {
            room.last = Arc::new(room.arrived.iter_mut().filter_map(Option::take).collect());
            room.meetings += 1;
            hub.changed.notify_all();
        }
        let first_gone = |state: &State| state.gone.iter().copied().find(|gone| self.replicas.contains(gone));
        let waiting = |state: &mut State| {
            state.rooms[&self.replicas].meetings == meeting && first_gone(state).is_none()
        };
        let patience = hub.timeout.unwrap_or(Duration::MAX);
        let mut state = hub
            .changed
            .wait_timeout_while(state, patience, waiting)
            .unwrap_or_else(PoisonError::into_inner)
            .0;

        let gone = first_gone(&state);
        let room = state.rooms.get_mut(&self.replicas).expect("made on joining");
        if room.meetings == meeting {
            let absent = self.replicas.iter().zip(&room.arrived).filter(|(_, call)| call.is_none());
            let missing = absent.map(|(&replica, _)| hub.name(replica)).collect();
            room.arrived[self.rank] = None;
            return Err(match gone {
                Some(replica) => Error::Left { replica: hub.name(replica) },
                None => Error::TimedOut { call: tag.to_owned(), missing },
            });
        }
        if room.last.iter().any(|(other, _)| other != tag) {
            let calls = self.replicas.iter().zip(room.last.iter());
            let calls: Vec<String> =
                calls.map(|(&replica, (tag, _))| format!("{tag} on {}", hub.name(replica))).collect();
            return Err(Error::Mismatch(calls.join(", ")));
        }
        Ok(room.last.clone())
    }

    /// The range of a buffer that `rank` combines.
    fn share(&self, rank: usize, len: usize) -> std::ops::Range<usize> {
        len * rank / self.size()..len * (rank + 1) / self.size()
    }

    fn combine_own_share(&self, tag: &str, reduce: Reduce, scale: f32) -> Result<(), Error> {
        let calls = self.meet(tag, reduce.samples().to_le_bytes().to_vec())?;
        let samples = calls.iter().map(|(_, bytes)| usize::from_le_bytes(bytes.as_chunks().0[0]));
        let laid_out: Vec<_> = self
            .desks
            .iter()
            .map(|desk| desk.buffers.read().unwrap_or_else(PoisonError::into_inner))
            .collect();
        let mut combined = self.desks[self.rank].combined.write().unwrap_or_else(PoisonError::into_inner);
        combined.clear();
        for (index, buffer) in laid_out[self.rank].iter().enumerate() {
            let share = self.share(self.rank, buffer.len());
            let parts = laid_out.iter().map(|buffers| &buffers[index][share.clone()]);
            reduce.combine(parts.zip(samples.clone()), scale, combined.grow(share.len()));
        }
        drop((laid_out, combined));
        self.meet("the end of all_reduce", Vec::new()).map(drop)
    }
}

impl Collective for Member {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.replicas.len()
    }

    fn rendezvous(&mut self, tag: &str, payload: Vec<u8>) -> Result<Vec<Vec<u8>>, Error> {
        Ok(self.meet(tag, payload)?.iter().map(|(_, payload)| payload.clone()).collect())
    }

    /// Each member combines one share of every buffer, and then all copy all the shares.
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>, reduce: Reduce, scale: f32) -> Result<(), Error> {
        let tag = reduce.describe(buffers);
        let own = &self.desks[self.rank].buffers;
        std::mem::swap(buffers, &mut own.write().unwrap_or_else(PoisonError::into_inner));
        let outcome = self.combine_own_share(&tag, reduce, scale);
        std::mem::swap(buffers, &mut own.write().unwrap_or_else(PoisonError::into_inner));
        outcome?;
        for (rank, desk) in self.desks.iter().enumerate() {
            let combined = desk.combined.read().unwrap_or_else(PoisonError::into_inner);
            let mut copied = 0;
            for buffer in buffers.iter_mut() {
                let share = self.share(rank, buffer.len());
                buffer[share.clone()].copy_from_slice(&combined[copied..][..share.len()]);
                copied += share.len();
            }
        }
        Ok(())
    }
}
