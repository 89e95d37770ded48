//! Spreads the gradient steps of an update over devices.
//!
//! Objectives that share no parameter, such as the actor's and the critic's, run side by side with nothing to
//! exchange. A minibatch is split over replicas only where its arithmetic outweighs the all-reduce.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use lanista_device::{Executor, Options};
use lanista_engine::Device;
use lanista_graph::Weights;
use lanista_parallel::{Collective, DataParallel};

use crate::devices::{self, Cost, WORTHWHILE};
use crate::seat::{Losses, Minibatches, Seat};
use crate::{Computation, Devices, Error, Ranks, RunOptions};

/// Smaller minibatches gain little from rounded gradients, and are not known to learn as well with them.
const ROUNDED_FROM: usize = 256;
/// A GPU is tried on this many minibatches, and its losses must be this near the CPU's.
const TRIAL_STEPS: usize = 3;
const TRIAL_TOLERANCE: f64 = 0.01;

pub struct Crew {
    pub objectives: Arc<[Computation]>,
    /// The devices of each objective.
    places: Vec<Range<usize>>,
    parallel: DataParallel<Vec<Seat>>,
    ranks: Option<Ranks>,
    /// Whether ranks split each minibatch. A small one is quicker for each to do whole.
    splits_over_ranks: bool,
    /// Until the first update: the costs, and whether to choose by timing.
    undecided: Option<(Vec<Cost>, bool)>,
}

impl Crew {
    pub fn new(objectives: Arc<[Computation]>, rows: usize, options: &RunOptions) -> Result<Crew, Error> {
        let (devices, ranks, round_gradients) =
            (&options.devices, options.ranks.clone(), !options.exact_gradients && rows >= ROUNDED_FROM);
        let costs: Vec<Cost> = objectives.iter().map(|objective| Cost::of(objective, rows)).collect();
        let splits_over_ranks = ranks.is_some() && costs.iter().any(|cost| cost.gains_beyond(1));
        let places = match devices {
            Devices::Replicas(_) => vec![0..devices.count(); costs.len()],
            // Only the first replica talks to other ranks, so it takes part in everything.
            _ if splits_over_ranks => costs.iter().map(|cost| 0..cost.widest(devices.count())).collect(),
            _ => devices::arrange(&costs, devices.count()),
        };
        let list = match devices {
            Devices::Replicas(list) if !list.is_empty() => list.clone(),
            _ => (0..places.iter().map(|place| place.end).max().unwrap_or(1)).map(Device::Cpu).collect(),
        };
        let mut gpus =
            list.iter().copied().map(devices::open).collect::<Result<Vec<_>, _>>()?.into_iter().enumerate();
        let parallel = DataParallel::from_factory(&list, |_| {
            let (replica, gpu) = gpus.next().unwrap_or_default();
            let seat = |objective: usize| {
                let replicated = splits_over_ranks || places[objective].len() > 1;
                let executor = |replicated| {
                    let options =
                        Options { replicated, round_gradients, gpu: gpu.clone(), ..Options::default() };
                    Executor::with_options(&objectives[objective].program, options)
                };
                let for_pieces = (!replicated && gpu.is_none()).then(|| executor(true));
                Seat { objective, executor: executor(replicated), for_pieces, weights: None }
            };
            (0..objectives.len())
                .filter(|&objective| places[objective].contains(&replica))
                .map(seat)
                .collect()
        });
        let undecided = match *devices {
            Devices::Fastest { timed } if ranks.is_none() => Some((costs, timed)),
            _ => None,
        };
        Ok(Crew { objectives, places, parallel, ranks, splits_over_ranks, undecided })
    }

    /// Moves to `gpu` if that gives the CPU's losses and, when `timed`, gives them sooner.
    fn try_moving(
        &mut self,
        gpu: Device,
        timed: bool,
        weights: &Weights,
        all: Minibatches<'_>,
    ) -> Result<(), Error> {
        let trial = |crew: &mut Crew| {
            let mut first = |steps: usize| {
                let (start, spans) = (Instant::now(), &all.spans[..all.spans.len().min(steps * all.size)]);
                let losses = crew.run(&mut weights.clone(), Minibatches { spans, ..all });
                crew.forget_weights();
                losses.map(|losses| (losses, start.elapsed().as_secs_f64()))
            };
            first(1).and_then(|_| first(TRIAL_STEPS))
        };
        let options = RunOptions { devices: Devices::Replicas(vec![gpu]), ..RunOptions::default() };
        let mut moved = Crew::new(self.objectives.clone(), all.size, &options)?;
        let ((there, its_time), (here, own_time)) = (trial(&mut moved)?, trial(self)?);
        if !here
            .iter()
            .zip(there)
            .all(|((_, own), (_, its))| (own - its).abs() <= TRIAL_TOLERANCE * own.abs().max(0.1))
        {
            return Err(Error::Unsuitable("its losses differ from the CPU's".into()));
        }
        if timed && its_time > WORTHWHILE * own_time {
            tracing::info!(
                "Learning on the CPU, since {gpu} takes {:.1} times as long.",
                its_time / own_time
            );
        } else {
            tracing::info!(
                "Learning on {gpu}, at {:.1} times the CPU's speed. Acting stays on the CPU.",
                own_time / its_time
            );
            *self = moved;
        }
        Ok(())
    }

    /// To be called when something else has changed the parameters that these objectives train.
    pub fn forget_weights(&mut self) {
        self.parallel.models_mut().iter_mut().flatten().for_each(|seat| seat.weights = None);
    }

    /// Frees what the next update can make again.
    pub fn rest(&mut self) {
        for seat in self.parallel.models_mut().iter_mut().flatten() {
            seat.for_pieces.iter_mut().chain([&mut seat.executor]).for_each(Executor::rest);
        }
        self.forget_weights();
    }

    /// Takes one step of every objective on each minibatch. After a failure on the CPU, `weights` lacks what was
    /// being trained; after one on a GPU it is unchanged.
    pub fn run(&mut self, weights: &mut Weights, minibatches: Minibatches<'_>) -> Result<Losses, Error> {
        if let Some((costs, timed)) = self.undecided.take()
            && let Some(gpu) = devices::candidate(&costs, Devices::default().count(), timed)
            && let Err(cause) = self.try_moving(gpu, timed, weights, minibatches)
        {
            tracing::warn!("Learning on the CPU, since {gpu} is not usable: {cause}.");
        }
        for Seat { executor, weights: own, .. } in self.parallel.models_mut().iter_mut().flatten() {
            let mut fresh = weights.only(executor.params());
            own.iter().for_each(|kept| fresh.copy_from(kept, executor.assigned()));
            *own = Some(fresh);
        }
        let has_gpu = self.parallel.devices().iter().any(|device| matches!(device, Device::Gpu(_)));
        let trained: Vec<_> = self
            .objectives
            .iter()
            .flat_map(|own| own.program.assignments())
            .map(|(param, _)| param.clone())
            .collect();
        // Where only a bug could fail, letting go of the old values saves copying them.
        if !has_gpu && self.ranks.is_none() {
            weights.remove(&trained);
        }

        let (objectives, places, ranks) =
            (&self.objectives, &self.places, self.ranks.as_ref().filter(|_| self.splits_over_ranks));
        let mut losses = self
            .parallel
            .run(|seats, replica| {
                let mut losses = Vec::new();
                for seat in seats {
                    let members: Vec<usize> = places[seat.objective].clone().collect();
                    let mut group =
                        replica.group.subgroup(&members).ok_or("a seat outside its objective's devices")?;
                    let own = seat.train(&objectives[seat.objective], &mut group, ranks, minibatches)?;
                    losses.extend(own.into_iter().filter(|_| group.rank() == 0));
                }
                Ok(losses)
            })?
            .concat();
        losses.sort_by_key(|(tag, _)| *tag);

        for (replica, seats) in self.parallel.models_mut().iter_mut().enumerate() {
            for seat in seats.iter_mut().filter(|seat| self.places[seat.objective].start == replica) {
                seat.weights.take().iter().for_each(|own| weights.copy_from(own, seat.executor.assigned()));
            }
        }
        // Unlike processors round differently, so everyone goes on from the first's weights.
        if has_gpu || self.ranks.is_some() {
            self.forget_weights();
        }
        if let Some(ranks) = &self.ranks {
            ranks.align(weights, &trained)?;
            let firsts =
                ranks.of_first("losses", || losses.iter().map(|(_, loss)| *loss).collect::<Vec<_>>())?;
            losses.iter_mut().zip(firsts).for_each(|((_, own), first)| *own = first);
        }
        Ok(losses)
    }
}

#[cfg(test)]
mod tests {
    use lanista_graph::NoiseKey;

    use super::*;
    use crate::settings::{Cloning, Settings};
    use crate::{Actions, BehaviorSpec, Knobs, Sensor, SensorKind, State, Store, Trajectory};

    #[test]
    fn a_trial_changes_no_weight_and_the_gpu_then_takes_the_cpus_steps() {
        if lanista_device::Adapter::all().is_empty() {
            return eprintln!("skipped: there is no GPU");
        }
        let spec = BehaviorSpec {
            sensors: vec![Sensor::new(SensorKind::Vector { len: 1 })],
            actions: Actions { continuous: 1, branches: vec![] },
        };
        let mut trajectory = Trajectory {
            actions: vec![0.5; 8],
            rewards: vec![0.0; 8],
            ..Trajectory::new(&spec, Default::default())
        };
        (0..9).for_each(|step| trajectory.observations.columns[0].push(&[step as f32 / 9.0]));
        let behavioral_cloning = Some(Cloning { demo_path: "x".into(), ..Cloning::default() });
        let State { model, weights, .. } =
            State::new(spec, Settings { behavioral_cloning, ..Settings::default() }, 1).unwrap();
        let objective =
            crate::algorithms::cloning::objective(&model, model.cloning_adam.as_ref().unwrap()).unwrap();
        let (objectives, store): (Arc<[_]>, _) =
            ([objective].into(), Store::new(1, [Arc::new(trajectory.into())]));
        let (spans, knobs) = (store.sequences(), Knobs { learning_rate: 1e-3, ..Knobs::default() });
        let all = Minibatches {
            experiences: store.experiences(),
            spans: &spans,
            size: 2,
            knobs,
            key: NoiseKey::new(1),
        };

        let [mut stays, mut moves] =
            [(); 2].map(|()| Crew::new(objectives.clone(), 2, &RunOptions::default()).unwrap());
        moves.try_moving(Device::Gpu(0), false, &weights, all).unwrap();
        assert_eq!(moves.parallel.devices(), [Device::Gpu(0)]);
        let [here, there] = [&mut stays, &mut moves].map(|crew| {
            let mut weights = weights.clone();
            [(); 2].map(|()| crew.run(&mut weights, all).unwrap()[0].1)
        });
        assert!(here[0] != here[1] && (here[1] / there[1] - 1.0).abs() < 1e-3, "{here:?} {there:?}");
    }
}
