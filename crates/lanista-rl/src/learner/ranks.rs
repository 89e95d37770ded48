//! The processes that train one policy together.
//!
//! Each plays its own games, and hands the others its trajectories. All then count, normalise, rate and learn
//! from the same steps in the same order, so their state stays equal and the first can save it for all.

use std::sync::{Arc, Mutex};

use lanista_graph::{Buffer, Param, Weights};
use lanista_parallel::{Collective, Reduce};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::lock;

/// One process's end of the group of all.
#[derive(Clone)]
pub struct Ranks {
    group: Arc<Mutex<dyn Collective>>,
    /// This process's rank, from zero.
    pub own: usize,
    /// How many there are.
    pub count: usize,
}

impl std::fmt::Debug for Ranks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.own, self.count)
    }
}

impl Ranks {
    /// Agents of different ranks must have different [`AgentId::player`](crate::env::AgentId::player) numbers.
    pub fn new(group: impl Collective + 'static) -> Ranks {
        Ranks { own: group.rank(), count: group.size(), group: Arc::new(Mutex::new(group)) }
    }

    /// Every rank's value, in order.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, tag: &str, own: &T) -> Result<Vec<T>, Error> {
        let garbled = |cause| Error::Unsuitable(format!("the ranks run different versions ({cause})"));
        let own = postcard::to_vec(own).map_err(|cause| Error::Outside(cause.into()))?;
        let payloads = lock(&self.group).rendezvous(tag, own)?;
        payloads.iter().map(|payload| postcard::from_bytes(payload).map_err(garbled)).collect()
    }

    /// What the first rank makes.
    pub fn of_first<T: Serialize + DeserializeOwned>(
        &self,
        tag: &str,
        make: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        let mut values = self.gather(tag, &(self.own == 0).then(make))?;
        Ok(values.swap_remove(0).expect("the first rank always sends"))
    }

    /// Tells the others that this rank has stopped, so that they do not wait for it.
    pub(crate) fn leave(&self) {
        lock(&self.group).leave();
    }

    pub(super) fn mean(
        &self,
        buffers: &mut Vec<Buffer>,
        samples: usize,
    ) -> Result<(), lanista_parallel::Error> {
        lock(&self.group).all_reduce(buffers, Reduce::Mean { samples }, 1.0)
    }

    /// Gives every rank the first's values of `params`.
    pub(crate) fn align(&self, weights: &mut Weights, params: &[Param]) -> Result<(), Error> {
        let mut values =
            params.iter().map(|param| &weights.get(param).values()[..]).collect::<Vec<_>>().concat();
        lock(&self.group).broadcast(&mut values, 0)?;
        if self.own > 0 {
            let mut rest = &values[..];
            for param in params {
                let own = weights.get_mut(param).values_mut();
                own.copy_from_slice(rest.split_off(..own.len()).unwrap_or_default());
            }
        }
        Ok(())
    }
}
