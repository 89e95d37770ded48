//! The processes that train one policy together.
//!
//! Each plays its own games, and hands the others its trajectories. All then count, normalise, rate and learn
//! from the same steps in the same order, so their state stays equal and the first can save it for all.

use std::sync::{Arc, Mutex};

use lanista_graph::{Buffer, Param, Weights};
use lanista_parallel::{Collective, Reduce};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, State, lock};

#[derive(Clone)]
pub struct Ranks {
    group: Arc<Mutex<dyn Collective>>,
    pub own: usize,
    pub count: usize,
}

impl std::fmt::Debug for Ranks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.own, self.count)
    }
}

impl Ranks {
    /// Agents of different ranks must have different [`AgentId::player`](crate::AgentId::player) numbers.
    pub fn new(group: impl Collective + 'static) -> Ranks {
        Ranks { own: group.rank(), count: group.size(), group: Arc::new(Mutex::new(group)) }
    }

    /// Every rank's value, in order.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, tag: &str, own: &T) -> Result<Vec<T>, Error> {
        let garbled = |cause| Error::Unsuitable(format!("the ranks run different versions ({cause})"));
        let payloads = lock(&self.group).rendezvous(tag, postcard::to_stdvec(own).map_err(garbled)?)?;
        payloads.iter().map(|payload| postcard::from_bytes(payload).map_err(garbled)).collect()
    }

    /// What the first rank makes.
    pub fn of_first<T: Serialize + DeserializeOwned>(
        &self,
        tag: &str,
        make: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        Ok(self
            .gather(tag, &(self.own == 0).then(make))?
            .swap_remove(0)
            .expect("the first rank always sends"))
    }

    pub(crate) fn mean(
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
        let mut rest = &values[..];
        for param in params.iter().filter(|_| self.own > 0) {
            let own = weights.get_mut(param).values_mut();
            own.copy_from_slice(rest.split_off(..own.len()).unwrap_or_default());
        }
        Ok(())
    }

    /// Gives every rank the first's state, so that only the first needs the checkpoint.
    pub(crate) fn adopt(&self, state: &mut State) -> Result<(), Error> {
        let settings = self.gather("settings", &format!("{:?}", state.model.settings))?;
        if let Some(rank) = settings.iter().position(|other| *other != settings[0]) {
            return Err(Error::Unsuitable(format!(
                "rank {rank} has other settings for it than rank 0; give all the same file"
            )));
        }
        if state.model.settings.threaded {
            return Err(Error::Unsuitable(
                "ranks learn in step, so it cannot be threaded; set threaded: false".into(),
            ));
        }
        let snapshots;
        (state.progress, state.buffer, snapshots) =
            self.of_first("state", || (state.progress.clone(), state.buffer.clone(), state.snapshots.len()))?;
        let (all, policy) = (state.weights.params().to_vec(), &state.model.policy_params);
        state.snapshots.resize(snapshots, state.weights.only(policy));
        state.snapshots.iter_mut().try_for_each(|snapshot| self.align(snapshot, policy))?;
        self.align(&mut state.weights, &all)
    }
}
