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
    groups: HashMap<Vec<usize>, Group>,
}

/// A member's tag and payload.
type Call = (String, Vec<u8>);

/// The state of one group's collective calls.
struct Group {
    arrived: Vec<Option<Call>>,
    /// How many calls all members have completed.
    meetings: u64,
    /// The arguments of the latest such call.
    last: Arc<Vec<Call>>,
    exchanges: Arc<[Exchange]>,
}

/// What one member lets the others read during an all-reduce.
#[derive(Default)]
struct Exchange {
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
        let new_group = || {
            let exchanges = replicas.iter().map(|_| Exchange::default()).collect();
            Group { arrived: vec![None; replicas.len()], meetings: 0, last: Arc::default(), exchanges }
        };
        let exchanges =
            self.state().groups.entry(replicas.clone()).or_insert_with(new_group).exchanges.clone();
        Member { hub: self.clone(), replicas, rank, exchanges }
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
    exchanges: Arc<[Exchange]>,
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
        let group = state.groups.get_mut(&self.replicas).expect("made on joining");
        let meeting = group.meetings;
        group.arrived[self.rank] = Some((tag.to_owned(), payload));
        if group.arrived.iter().all(Option::is_some) {
            group.last = Arc::new(group.arrived.iter_mut().filter_map(Option::take).collect());
            group.meetings += 1;
            hub.changed.notify_all();
        }
        let first_gone = |state: &State| state.gone.iter().copied().find(|gone| self.replicas.contains(gone));
        let waiting = |state: &mut State| {
            state.groups[&self.replicas].meetings == meeting && first_gone(state).is_none()
        };
        let patience = hub.timeout.unwrap_or(Duration::MAX);
        let mut state = hub
            .changed
            .wait_timeout_while(state, patience, waiting)
            .unwrap_or_else(PoisonError::into_inner)
            .0;

        let gone = first_gone(&state);
        let group = state.groups.get_mut(&self.replicas).expect("made on joining");
        if group.meetings == meeting {
            let absent = self.replicas.iter().zip(&group.arrived).filter(|(_, call)| call.is_none());
            let missing = absent.map(|(&replica, _)| hub.name(replica)).collect();
            group.arrived[self.rank] = None;
            return Err(match gone {
                Some(replica) => Error::Left { replica: hub.name(replica) },
                None => Error::TimedOut { call: tag.to_owned(), missing },
            });
        }
        if group.last.iter().any(|(other, _)| other != tag) {
            let calls = self.replicas.iter().zip(group.last.iter());
            let calls: Vec<String> =
                calls.map(|(&replica, (tag, _))| format!("{tag} on {}", hub.name(replica))).collect();
            return Err(Error::Mismatch(calls.join(", ")));
        }
        Ok(group.last.clone())
    }

    /// The range of a buffer that `rank` combines.
    fn share(&self, rank: usize, len: usize) -> std::ops::Range<usize> {
        len * rank / self.size()..len * (rank + 1) / self.size()
    }

    fn combine_own_share(&self, tag: &str, reduce: Reduce, scale: f32) -> Result<(), Error> {
        let calls = self.meet(tag, reduce.samples().to_le_bytes().to_vec())?;
        let samples = calls.iter().map(|(_, bytes)| usize::from_le_bytes(bytes.as_chunks().0[0]));
        let offered: Vec<_> = self
            .exchanges
            .iter()
            .map(|exchange| exchange.buffers.read().unwrap_or_else(PoisonError::into_inner))
            .collect();
        let mut combined = self.exchanges[self.rank].combined.write().unwrap_or_else(PoisonError::into_inner);
        combined.clear();
        for (index, buffer) in offered[self.rank].iter().enumerate() {
            let share = self.share(self.rank, buffer.len());
            let parts = offered.iter().map(|buffers| &buffers[index][share.clone()]);
            reduce.combine(parts.zip(samples.clone()), scale, combined.grow(share.len()));
        }
        drop((offered, combined));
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

    fn leave(&mut self) {
        self.hub.depart(self.replicas[self.rank]);
    }

    /// Each member combines one share of every buffer, and then all copy all the shares.
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>, reduce: Reduce, scale: f32) -> Result<(), Error> {
        let tag = reduce.describe(buffers);
        let own = &self.exchanges[self.rank].buffers;
        std::mem::swap(buffers, &mut own.write().unwrap_or_else(PoisonError::into_inner));
        let outcome = self.combine_own_share(&tag, reduce, scale);
        std::mem::swap(buffers, &mut own.write().unwrap_or_else(PoisonError::into_inner));
        outcome?;
        for (rank, exchange) in self.exchanges.iter().enumerate() {
            let combined = exchange.combined.read().unwrap_or_else(PoisonError::into_inner);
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
