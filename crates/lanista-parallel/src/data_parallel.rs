//! Runs one function on a replica of a model for each device.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use lanista_device::RunError;
use lanista_engine::{Cause, Device, panic_message};
use lanista_graph::Tensor;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::loader::Dealer;
use crate::threads::Hub;
use crate::{Error, Loader, LoaderOptions, Member};

/// A model's replicas. The first runs on the calling thread, and each other on a thread of its own.
///
/// With no devices there is one replica, on `cpu:0`, and everything else is the same.
pub struct DataParallel<M> {
    devices: Vec<Device>,
    models: Vec<M>,
    contexts: Vec<Context>,
    timeout: Option<Duration>,
    /// A thread for each replica but the first. A new thread can wait milliseconds for a core, so they are kept.
    threads: Option<ThreadPool>,
}

/// What a replica's function gets besides its model.
pub struct Replica<'r> {
    pub device: Device,
    pub context: &'r mut Context,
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
    pub fn new(model: M, devices: &[Device]) -> Self
    where
        M: Clone,
    {
        DataParallel::from_factory(devices, |_| model.clone())
    }

    /// The factory must give every device the same weights.
    pub fn from_factory(devices: &[Device], factory: impl FnMut(Device) -> M) -> Self {
        let devices = if devices.is_empty() { vec![Device::Cpu(0)] } else { devices.to_vec() };
        let models = devices.iter().copied().map(factory).collect();
        let contexts = devices.iter().map(|_| Context::default());
        DataParallel { models, contexts: contexts.collect(), devices, timeout: None, threads: None }
    }

    /// Makes a collective call fail, naming who is missing, once it has waited this long.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        DataParallel { timeout: Some(timeout), ..self }
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn models(&self) -> &[M] {
        &self.models
    }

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

    fn hub(&self) -> std::sync::Arc<Hub> {
        let names = self.devices.iter().enumerate().map(|(rank, device)| format!("{rank} ({device})"));
        Hub::new(names.collect(), self.timeout)
    }

    fn on_each<A: Send, T: Send>(
        &mut self,
        hub: &std::sync::Arc<Hub>,
        arguments: Vec<A>,
        work: impl Fn(&mut M, A, &mut Replica<'_>) -> Result<T, Cause> + Sync,
    ) -> Result<Vec<T>, Error> {
        if self.threads.is_none() && self.models.len() > 1 {
            let threads = ThreadPoolBuilder::new()
                .num_threads(self.models.len() - 1)
                .thread_name(|at| format!("replica {}", at + 1))
                .build();
            self.threads =
                Some(threads.map_err(|cause| Error::Failed { replica: hub.name(1), cause: cause.into() })?);
        }
        let work = &work;
        let devices = &self.devices;
        let mut outcomes: Vec<Option<Result<T, Cause>>> = self.models.iter().map(|_| None).collect();
        let replicas =
            self.models.iter_mut().zip(&mut self.contexts).zip(arguments).zip(&mut outcomes).enumerate();
        let mut jobs = replicas.map(|(rank, (((model, context), argument), result))| {
            move || {
                let mut replica = Replica { device: devices[rank], context, group: hub.everyone(rank) };
                let outcome = catch_unwind(AssertUnwindSafe(|| work(model, argument, &mut replica)));
                hub.depart(rank);
                *result = Some(outcome.unwrap_or_else(|panic| Err(panic_message(&*panic).into())));
            }
        });
        let first = jobs.next().expect("there is always a replica");
        match &self.threads {
            None => first(),
            Some(threads) => threads.in_place_scope(|scope| {
                jobs.for_each(|job| scope.spawn(|_| job()));
                first()
            }),
        }

        let mut results = Vec::new();
        let mut failures = Vec::new();
        let departures = hub.departures();
        for (rank, outcome) in outcomes.into_iter().flatten().enumerate() {
            match outcome {
                Ok(result) => results.push(result),
                Err(cause) => failures.push((rank, unwrap_collective(cause, hub.name(rank)))),
            }
        }
        // A replica's own failure explains more than the others' finding it gone.
        let order = |(rank, error): &(usize, Error)| {
            (matches!(error, Error::Left { .. }), departures.iter().position(|r| r == rank))
        };
        failures.into_iter().min_by_key(order).map_or(Ok(results), |(_, error)| Err(error))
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
