//! Spreads the gradient steps of an update over devices.
//!
//! Objectives that share no parameter, such as the actor's and the critic's, run side by side with nothing to
//! exchange. A minibatch is split over replicas only where its arithmetic outweighs the all-reduce.

use std::ops::Range;
use std::sync::Arc;

use lanista_device::{Executor, Options};
use lanista_engine::{Cause, Device};
use lanista_graph::{NoiseKey, Param, Weights};
use lanista_parallel::{Collective, DataParallel};

use crate::{Computation, Error, Experience, Knobs, Sample, Span};

/// Rough costs on one core, in nanoseconds. They choose by rule, so that a seed fixes a run.
const MULTIPLY_ADD: f64 = 0.012;
const STEP_PER_PARAMETER: f64 = 0.3;
const ALL_REDUCE_PER_PARAMETER: f64 = 0.3;
const ALL_REDUCE: f64 = 100_000.0;
/// One more thread must save a tenth of the time.
const WORTHWHILE: f64 = 0.9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Devices {
    /// As many of this number of cores as make an update faster.
    Cores(usize),
    /// One single-threaded replica on each.
    Replicas(Vec<Device>),
}

impl Default for Devices {
    fn default() -> Self {
        Devices::Cores(std::thread::available_parallelism().map_or(1, usize::from))
    }
}

impl Devices {
    pub fn count(&self) -> usize {
        match self {
            Devices::Cores(cores) => (*cores).max(1),
            Devices::Replicas(devices) => devices.len().max(1),
        }
    }
}

/// The minibatches of one update: `spans` in chunks of `size`.
#[derive(Clone, Copy)]
pub struct Minibatches<'m> {
    pub experiences: &'m [Arc<Experience>],
    pub spans: &'m [Span],
    pub size: usize,
    pub knobs: Knobs,
    pub key: NoiseKey,
}

/// One replica of one objective.
struct Seat {
    objective: usize,
    executor: Executor,
    /// Kept between updates on all replicas but the first, which would otherwise copy them anew each time.
    weights: Option<Weights>,
}

pub struct Crew {
    pub objectives: Vec<Computation>,
    /// The devices of each objective.
    ranks: Vec<Range<usize>>,
    parallel: DataParallel<Vec<Seat>>,
}

impl Crew {
    pub fn new(objectives: Vec<Computation>, rows: usize, devices: &Devices) -> Crew {
        let (ranks, devices) = match devices {
            Devices::Replicas(list) => (vec![0..devices.count(); objectives.len()], list.clone()),
            Devices::Cores(_) => {
                let ranks = arrange(
                    &objectives.iter().map(|objective| Cost::of(objective, rows)).collect::<Vec<_>>(),
                    devices.count(),
                );
                let used = ranks.iter().map(|ranks| ranks.end).max().unwrap_or(1);
                (ranks, (0..used).map(Device::Cpu).collect())
            }
        };
        let mut next_rank = 0..;
        let parallel = DataParallel::from_factory(&devices, |_| {
            let rank = next_rank.next().unwrap_or_default();
            let seat = |objective: usize| {
                let options = Options { replicated: ranks[objective].len() > 1, ..Options::default() };
                Seat {
                    objective,
                    executor: Executor::with_options(&objectives[objective].program, options),
                    weights: None,
                }
            };
            (0..objectives.len()).filter(|&objective| ranks[objective].contains(&rank)).map(seat).collect()
        });
        Crew { objectives, ranks, parallel }
    }

    /// To be called when something else has changed the parameters that these objectives train.
    pub fn forget_weights(&mut self) {
        self.parallel.models_mut().iter_mut().flatten().for_each(|seat| seat.weights = None);
    }

    /// Takes one step of every objective on each minibatch. Returns the mean of each output, by its tag.
    /// After a failure, `weights` lacks what was being trained.
    pub fn run(
        &mut self,
        weights: &mut Weights,
        minibatches: Minibatches<'_>,
    ) -> Result<Vec<(&'static str, f64)>, Error> {
        for Seat { executor, weights: own, .. } in self.parallel.models_mut().iter_mut().flatten() {
            let mut fresh = weights.only(executor.params());
            own.iter().for_each(|kept| fresh.copy_from(kept, executor.assigned()));
            *own = Some(fresh);
        }
        self.parallel.models().iter().flatten().for_each(|seat| weights.remove(seat.executor.assigned()));

        let (objectives, ranks) = (&self.objectives, &self.ranks);
        let means = self.parallel.run(|seats, replica| {
            let mut means = Vec::new();
            for seat in seats {
                let members: Vec<usize> = ranks[seat.objective].clone().collect();
                let mut group =
                    replica.group.subgroup(&members).ok_or("a seat outside its objective's devices")?;
                let own = seat.train(&objectives[seat.objective], &mut group, minibatches)?;
                means.extend(own.into_iter().filter(|_| group.rank() == 0));
            }
            Ok(means)
        })?;

        for (rank, seats) in self.parallel.models_mut().iter_mut().enumerate() {
            for seat in seats.iter_mut().filter(|seat| self.ranks[seat.objective].start == rank) {
                seat.weights
                    .take()
                    .iter()
                    .for_each(|trained| weights.copy_from(trained, seat.executor.assigned()));
            }
        }
        Ok(means.concat())
    }
}

impl Seat {
    fn train(
        &mut self,
        objective: &Computation,
        group: &mut dyn Collective,
        all: Minibatches<'_>,
    ) -> Result<Vec<(&'static str, f64)>, Cause> {
        let weights = self.weights.as_mut().ok_or("a seat without weights")?;
        let mut sums = vec![0.0; objective.tags.len()];
        for (index, spans) in all.spans.chunks(all.size).enumerate() {
            // Rounding up leaves the first replica, which reports the losses, never empty.
            let [start, end] =
                [group.rank(), group.rank() + 1].map(|rank| (spans.len() * rank).div_ceil(group.size()));
            let first_row = spans[..start].iter().map(|span| span.len as usize).sum();
            let sample = Sample {
                experiences: all.experiences,
                spans: &spans[start..end],
                knobs: all.knobs,
                key: all.key.with(index as u64),
                first_row,
            };
            objective.load(&mut self.executor, sample);
            group.step(&mut self.executor, weights, sample.rows())?;
            sums.iter_mut()
                .enumerate()
                .for_each(|(position, sum)| *sum += f64::from(self.executor.output(position)[0]));
        }
        let steps = all.spans.len().div_ceil(all.size) as f64;
        Ok(objective.tags.iter().zip(sums).map(|(&tag, sum)| (tag, sum / steps)).collect())
    }
}

#[derive(Clone, Copy)]
struct Cost {
    multiply_adds: f64,
    /// With their optimiser state.
    parameters: f64,
}

impl Cost {
    fn of(objective: &Computation, rows: usize) -> Cost {
        let size = |(param, _): &(Param, _)| param.shape().iter().product::<usize>();
        let parameters = objective.program.assignments().iter().map(size).sum::<usize>() as f64;
        Cost { multiply_adds: objective.program.multiply_adds(rows) as f64, parameters }
    }

    fn on(self, replicas: usize) -> f64 {
        let exchange =
            if replicas > 1 { ALL_REDUCE + ALL_REDUCE_PER_PARAMETER * self.parameters } else { 0.0 };
        MULTIPLY_ADD * self.multiply_adds / replicas as f64 + STEP_PER_PARAMETER * self.parameters + exchange
    }

    fn gains_beyond(self, replicas: usize) -> bool {
        self.on(replicas + 1) < WORTHWHILE * self.on(replicas)
    }
}

/// The cores of each objective: side by side, or all in turn on all cores if that is clearly faster.
fn arrange(costs: &[Cost], cores: usize) -> Vec<Range<usize>> {
    let mut widths = vec![1; costs.len()];
    for _ in costs.len()..cores {
        let slowest =
            (0..costs.len()).max_by(|&a, &b| costs[a].on(widths[a]).total_cmp(&costs[b].on(widths[b])));
        slowest.into_iter().for_each(|at| widths[at] += usize::from(costs[at].gains_beyond(widths[at])));
    }
    // Each objective takes the cores that have the least to do so far.
    let (mut loads, mut side_by_side) = (vec![0.0_f64; cores], Vec::new());
    for (cost, width) in costs.iter().zip(widths) {
        let first = (0..=cores - width).min_by(|&a, &b| loads[a].total_cmp(&loads[b])).unwrap_or(0);
        loads[first..first + width].iter_mut().for_each(|load| *load += cost.on(width));
        side_by_side.push(first..first + width);
    }
    let widest = |cost: &Cost| (1..cores).find(|&replicas| !cost.gains_beyond(replicas)).unwrap_or(cores);
    let in_turn: f64 = costs.iter().map(|cost| cost.on(widest(cost))).sum();
    if in_turn < WORTHWHILE * loads.into_iter().fold(0.0, f64::max) {
        costs.iter().map(|cost| 0..widest(cost)).collect()
    } else {
        side_by_side
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_split_only_where_that_pays() {
        let (small, large) =
            (Cost { multiply_adds: 3e6, parameters: 5e4 }, Cost { multiply_adds: 4e9, parameters: 2e6 });
        assert_eq!(arrange(&[small, small], 16), [0..1, 1..2]);
        assert_eq!(arrange(&[small, small, small], 1), [0..1, 0..1, 0..1]);
        assert_eq!(arrange(&[large, large], 2), [0..1, 1..2]);
        assert_eq!(arrange(&[large, large], 8), [0..4, 4..8]);
        assert_eq!(arrange(&[small, large], 2), [0..1, 0..2]);
    }
}
