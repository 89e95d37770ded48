//! Runs one function on a replica of a model for each device.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use lanista_device::RunError;
use lanista_engine::{Cause, Config, Device, Engine, panic_message};
use lanista_graph::Tensor;

use crate::loader::Dealer;
use crate::threads::Hub;
use crate::{Error, Loader, LoaderOptions, Member};

/// A model's replicas. The first runs on the calling thread, and each other on its device's worker in an [`Engine`].
///
/// With no devices there is one replica, on `cpu:0`, and everything else is the same.
pub struct DataParallel<M> {
    devices: Vec<Device>,
    models: Vec<M>,
    contexts: Vec<Context>,
    timeout: Option<Duration>,
    /// Made on first need, unless one is given.
    engine: Option<Arc<Engine>>,
}

/// What a replica's function gets besides its model.
pub struct Replica<'r> {
    /// The device that this replica stands for.
    pub device: Device,
    /// What it kept from earlier runs.
    pub context: &'r mut Context,
    /// Its end of the group of all replicas.
    pub group: Member,
}

/// Values that a replica keeps from one epoch to the next.
#[derive(Default)]
pub struct Context(HashMap<(TypeId, String), Box<dyn Any + Send>>);

impl Context {
    /// The value of this name and type, which `make` provides the first time.
    pub fn get_or_insert_with<T: Any + Send>(&mut self, name: &str, make: impl FnOnce() -> T) -> &mut T {
        let stored = self.0.entry((TypeId::of::<T>(), name.to_owned())).or_insert_with(|| Box::new(make()));
        stored.downcast_mut().expect("keyed by its type")
    }
}

impl<M: Send> DataParallel<M> {
    /// A clone of `model` for each device.
    pub fn new(model: M, devices: &[Device]) -> Self
    where
        M: Clone,
    {
        DataParallel::from_factory(devices, |_| model.clone())
    }

    /// A model from `factory` for each device. All must have the same weights.
    pub fn from_factory(devices: &[Device], factory: impl FnMut(Device) -> M) -> Self {
        let devices = if devices.is_empty() { vec![Device::Cpu(0)] } else { devices.to_vec() };
        DataParallel {
            models: devices.iter().copied().map(factory).collect(),
            contexts: devices.iter().map(|_| Context::default()).collect(),
            devices,
            timeout: None,
            engine: None,
        }
    }

    /// Runs the replicas on a shared engine rather than on one of their own.
    ///
    /// Groups that need the same worker take turns. See [`Engine::run_gang`] for where a run may be started.
    pub fn with_engine(self, engine: Arc<Engine>) -> Self {
        DataParallel { engine: Some(engine), ..self }
    }

    /// Makes a collective call fail, naming who is missing, once it has waited this long. On a shared engine,
    /// that includes the time for which other groups hold the missing replica's worker.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        DataParallel { timeout: Some(timeout), ..self }
    }

    /// Each replica's device, in rank order.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Each replica's model, in rank order.
    pub fn models(&self) -> &[M] {
        &self.models
    }

    /// The models for writing. Changing them unequally makes the replicas differ.
    pub fn models_mut(&mut self) -> &mut [M] {
        &mut self.models
    }

    /// Calls `work` once on every replica, and returns the results in device order.
    ///
    /// A replica that fails or panics wakes the others, and the error is that of the first to fail.
    pub fn run<T: Send>(
        &mut self,
        work: impl Fn(&mut M, &mut Replica<'_>) -> Result<T, Cause> + Sync,
    ) -> Result<Vec<T>, Error> {
        let hub = self.hub();
        let nothing = vec![(); self.models.len()];
        self.on_each(&hub, nothing, |model, (), replica| work(model, replica))
    }

    /// As [`DataParallel::run`], with each replica looping over its share of `source`.
    pub fn epoch<T: Send>(
        &mut self,
        source: impl IntoIterator<Item = Result<Vec<Tensor>, Cause>, IntoIter: Send>,
        options: LoaderOptions,
        work: impl Fn(&mut M, &mut Loader, &mut Replica<'_>) -> Result<T, Cause> + Sync,
    ) -> Result<Vec<T>, Error> {
        let hub = self.hub();
        let source = source.into_iter();
        let (queues, receivers): (Vec<_>, Vec<_>) =
            self.models.iter().map(|_| sync_channel(options.prefetch.max(1))).unzip();
        let dealer = Dealer { options, queues, hub: &hub, read: 0 };
        let (results, dealt) = std::thread::scope(|scope| {
            let dealing = scope.spawn(|| dealer.deal(source));
            let results = self.on_each(&hub, receivers, |model, queue, replica| {
                let mut loader = Loader { queue, taken: 0 };
                Ok((work(model, &mut loader, replica)?, loader.taken))
            });
            (results, dealing.join().expect("the dealer catches its source's panics"))
        });
        let (results, taken): (Vec<T>, Vec<usize>) = dealt.and(results)?.into_iter().unzip();
        match taken.iter().position(|own| taken.iter().any(|other| other > own)) {
            Some(early) => Err(Error::Left { replica: hub.name(early) }),
            None => Ok(results),
        }
    }

    fn hub(&self) -> Arc<Hub> {
        let names = self.devices.iter().enumerate().map(|(rank, device)| format!("{rank} ({device})"));
        Hub::new(names.collect(), self.timeout)
    }

    fn on_each<A: Send, T: Send>(
        &mut self,
        hub: &Arc<Hub>,
        arguments: Vec<A>,
        work: impl Fn(&mut M, A, &mut Replica<'_>) -> Result<T, Cause> + Sync,
    ) -> Result<Vec<T>, Error> {
        let work = &work;
        let devices = &self.devices;
        let mut outcomes: Vec<Result<T, Cause>> =
            devices.iter().map(|_| Err("its worker could not run it".into())).collect();
        let replicas = self.models.iter_mut().zip(&mut self.contexts).zip(arguments).zip(&mut outcomes);
        let mut jobs = replicas.enumerate().map(|(rank, (((model, context), argument), outcome))| {
            let presence = Presence { hub, rank };
            move || {
                let mut replica = Replica { device: devices[rank], context, group: hub.everyone(rank) };
                let caught = catch_unwind(AssertUnwindSafe(|| work(model, argument, &mut replica)));
                drop(presence);
                *outcome = caught.unwrap_or_else(|panic| Err(panic_message(&*panic).into()));
            }
        });
        let first = jobs.next().expect("there is always a replica");
        if devices.len() == 1 {
            first();
            drop(jobs);
        } else {
            let engine = self.engine.get_or_insert_with(|| Arc::new(Engine::new(Config::default())));
            let others = devices[1..].iter().copied().zip(jobs);
            let refused =
                |cause: lanista_engine::Error| Error::Failed { replica: hub.name(1), cause: cause.into() };
            engine.run_gang("replica", others, first).map_err(refused)?;
        }
        results_or_first_failure(outcomes, hub)
    }
}

/// Tells the other replicas when this one's job has ended, or was dropped without running.
struct Presence<'h> {
    hub: &'h Hub,
    rank: usize,
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.hub.depart(self.rank);
    }
}

fn results_or_first_failure<T>(outcomes: Vec<Result<T, Cause>>, hub: &Hub) -> Result<Vec<T>, Error> {
    let mut results = Vec::new();
    let mut failures = Vec::new();
    for (rank, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Ok(result) => results.push(result),
            Err(cause) => failures.push((rank, unwrap_collective(cause, hub.name(rank)))),
        }
    }
    // A replica's own failure explains more than the others' finding it gone.
    let departures = hub.departures();
    let order = |(rank, error): &(usize, Error)| {
        (matches!(error, Error::Left { .. }), departures.iter().position(|r| r == rank))
    };
    match failures.into_iter().min_by_key(order) {
        Some((_, error)) => Err(error),
        None => Ok(results),
    }
}

/// The collective's error that a replica merely passed on, or else that replica's own failure.
fn unwrap_collective(cause: Cause, replica: String) -> Error {
    let cause = match cause.downcast::<RunError>().map(|error| *error) {
        Ok(RunError::Replicas(inner)) | Err(inner) => inner,
        Ok(other) => other.into(),
    };
    cause.downcast::<Error>().map_or_else(|cause| Error::Failed { replica, cause }, |error| *error)
}
