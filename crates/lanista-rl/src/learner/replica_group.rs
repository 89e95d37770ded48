//! Spreads the gradient steps of some objectives over devices.
//!
//! Objectives that share no parameter, such as the actor's and the critic's, run side by side with nothing to
//! exchange. A minibatch is split over replicas only where its arithmetic outweighs the all-reduce.

use std::ops::Range;
use std::sync::Arc;

use lanista_device::{Adapter, Gpu, Options};
use lanista_engine::Device;
use lanista_graph::{Param, Weights};
use lanista_parallel::{Collective, DataParallel};

use super::placement::{self, Cost, Devices, Resources};
use super::replica::{Peers, Replica, Trained};
use crate::buffers::{Computation, Minibatches};
use crate::error::Error;

/// Smaller minibatches gain little from rounded gradients, and are not known to learn as well with them.
const ROUNDED_FROM: usize = 256;
/// An update of this many sequences dwarfs the cost of allocating its buffers, so it does not keep them.
const LONG_UPDATE: usize = 50_000;

pub struct ReplicaGroup {
    objectives: Arc<[Computation]>,
    /// What they assign, optimiser state included.
    trained: Vec<Param>,
    pub batch_size: usize,
    pub resources: Resources,
    /// Whether its gradient steps are the policy's.
    pub counts_as_optimizer_step: bool,
    /// The positions of each objective's devices.
    places: Vec<Range<usize>>,
    /// On each device, a replica of each objective that has a place there.
    parallel: DataParallel<Vec<Replica>>,
    /// Whether ranks split each minibatch. A small one is quicker for each to do whole.
    splits_over_ranks: bool,
    /// Any GPUs that it has opened.
    pub gpus: Vec<Gpu>,
    /// If a GPU was chosen for the user: what to go back to should it fail.
    pub fallback: Option<Resources>,
}

impl ReplicaGroup {
    pub fn new(
        objectives: Arc<[Computation]>,
        batch_size: usize,
        resources: Resources,
    ) -> Result<ReplicaGroup, Error> {
        let costs = Cost::of_each(&objectives, batch_size);
        let width = resources.width();
        let splits_over_ranks = resources.ranks.is_some() && costs.iter().any(|cost| cost.gains_beyond(1));
        let places = match resources.devices {
            Devices::Replicas(_) => vec![0..width; costs.len()],
            // Only the first replica talks to other ranks, so it takes part in everything.
            _ if splits_over_ranks => placement::in_turn(&costs, width).cores,
            _ => placement::arrange(&costs, width).cores,
        };
        let used = places.iter().map(|place| place.end).max().unwrap_or(1);
        let devices: Vec<Device> = match &resources.devices {
            Devices::Replicas(devices) if !devices.is_empty() => devices.clone(),
            _ => (0..used).map(|replica| resources.core(replica)).collect(),
        };
        let gpus: Vec<Option<Gpu>> = devices.iter().copied().map(open).collect::<Result<_, _>>()?;

        let round_gradients = !resources.exact_gradients && batch_size >= ROUNDED_FROM;
        let mut on_each_device = gpus.iter().enumerate().map(|(device, gpu)| {
            let replica = |position: usize| {
                let replicated = splits_over_ranks || places[position].len() > 1;
                let options = Options { replicated, round_gradients, gpu: gpu.clone(), ..Options::default() };
                Replica::new(position, &objectives[position], options)
            };
            (0..objectives.len())
                .filter(|&position| places[position].contains(&device))
                .map(replica)
                .collect()
        });
        let parallel = DataParallel::from_factory(&devices, |_| on_each_device.next().unwrap_or_default());
        let assignments = objectives.iter().flat_map(|objective| objective.program.assignments());
        Ok(ReplicaGroup {
            trained: assignments.map(|(param, _)| param.clone()).collect(),
            parallel: parallel.with_engine(resources.engine.clone()),
            gpus: gpus.into_iter().flatten().collect(),
            objectives,
            batch_size,
            resources,
            counts_as_optimizer_step: false,
            places,
            splits_over_ranks,
            fallback: None,
        })
    }

    /// A group for the same objectives, on other devices.
    pub fn moved_to(&self, resources: Resources) -> Result<ReplicaGroup, Error> {
        let mut moved = ReplicaGroup::new(self.objectives.clone(), self.batch_size, resources)?;
        moved.counts_as_optimizer_step = self.counts_as_optimizer_step;
        Ok(moved)
    }

    pub fn objectives(&self) -> &[Computation] {
        &self.objectives
    }

    pub fn trained(&self) -> &[Param] {
        &self.trained
    }

    /// The main memory that its gradient steps compute in.
    pub fn working_bytes(&self, sequence_length: usize) -> f64 {
        let on_each = self.parallel.devices().iter().zip(self.parallel.models());
        let on_cpu =
            on_each.filter(|(device, _)| matches!(device, Device::Cpu(_))).flat_map(|(_, replicas)| replicas);
        let rows = |replica: &Replica| self.batch_size / self.places[replica.objective].len();
        on_cpu.map(|replica| replica.working_bytes(rows(replica), sequence_length)).sum()
    }

    /// To be called when something else has changed the parameters that it trains.
    pub fn forget_weights(&mut self) {
        for replica in self.parallel.models_mut().iter_mut().flatten() {
            replica.weights = None;
        }
    }

    /// Takes one step of every objective on each minibatch. After a failure, `weights` may lack what was trained.
    pub fn train(&mut self, weights: &mut Weights, minibatches: Minibatches<'_>) -> Result<Trained, Error> {
        let cause = match self.train_on_present_devices(weights, minibatches) {
            Ok(trained) => return Ok(trained),
            Err(cause) => cause,
        };
        if let (Error::Replicas(lanista_parallel::Error::Left { replica }), Some(_)) =
            (&cause, &self.resources.ranks)
            && !self.resources.cancel.is_cancelled()
        {
            tracing::info!("Rank {replica} has stopped, so the run ends.");
            self.resources.cancel.cancel();
        }
        if self.resources.cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let Some(on_cpu) = self.fallback.take() else { return Err(cause) };
        tracing::warn!("Learning goes on on the CPU, since {cause}.");
        *self = self.moved_to(on_cpu)?;
        self.train(weights, minibatches)
    }

    fn train_on_present_devices(
        &mut self,
        weights: &mut Weights,
        minibatches: Minibatches<'_>,
    ) -> Result<Trained, Error> {
        self.hand_out(weights);
        let ReplicaGroup { objectives, places, resources, parallel, .. } = self;
        let ranks = resources.ranks.as_ref().filter(|_| self.splits_over_ranks);
        let of_each_device = parallel.run(|replicas, device| {
            let mut results = Vec::new();
            for replica in replicas {
                let members: Vec<usize> = places[replica.objective].clone().collect();
                let mut peers =
                    device.group.subgroup(&members).ok_or("a replica is outside its objective's devices")?;
                let is_first = peers.rank() == 0;
                let peers = Peers { replicas: &mut peers, ranks };
                let trained =
                    replica.train(&objectives[replica.objective], minibatches, peers, &resources.cancel)?;
                if is_first {
                    results.push(trained);
                }
            }
            Ok(results)
        })?;
        self.take_back(weights);

        let mut all = Trained::default();
        for trained in of_each_device.into_iter().flatten() {
            all.steps = trained.steps;
            all.outputs.extend(trained.outputs);
        }
        all.outputs.sort_by_key(|output| output.tag);
        if let Some(ranks) = &self.resources.ranks {
            ranks.align(weights, &self.trained)?;
            let means = || all.outputs.iter().map(|output| output.mean).collect::<Vec<_>>();
            let of_first = ranks.of_first("losses", means)?;
            for (output, mean) in all.outputs.iter_mut().zip(of_first) {
                output.mean = mean;
            }
        }
        if minibatches.spans.len() >= LONG_UPDATE {
            for replica in self.parallel.models_mut().iter_mut().flatten() {
                replica.rest();
            }
        }
        Ok(all)
    }

    /// Gives each replica the weights that it reads.
    fn hand_out(&mut self, weights: &mut Weights) {
        for Replica { executor, weights: own, .. } in self.parallel.models_mut().iter_mut().flatten() {
            let mut fresh = weights.only(executor.params());
            if let Some(kept) = own {
                fresh.copy_from(kept, executor.assigned());
            }
            *own = Some(fresh);
        }
        // Letting go of the old values saves copying them. They stay if the CPU may have to take over from a GPU.
        if self.fallback.is_none() {
            weights.remove(&self.trained);
        }
    }

    /// Takes the new values from each objective's first replica.
    fn take_back(&mut self, weights: &mut Weights) {
        for (device, replicas) in self.parallel.models_mut().iter_mut().enumerate() {
            for replica in
                replicas.iter_mut().filter(|replica| self.places[replica.objective].start == device)
            {
                if let Some(own) = replica.weights.take() {
                    weights.copy_from(&own, replica.executor.assigned());
                }
            }
        }
        // Different processors round differently, so all go on from the first's weights.
        if !self.gpus.is_empty() || self.resources.ranks.is_some() {
            self.forget_weights();
        }
    }
}

/// `None` for a CPU.
fn open(device: Device) -> Result<Option<Gpu>, Error> {
    let Device::Gpu(index) = device else { return Ok(None) };
    let missing =
        || Error::Unsuitable(format!("there is no {device}; `lanista devices` lists what there is"));
    Ok(Some(Adapter::all().get(index).ok_or_else(missing)?.open()?))
}
