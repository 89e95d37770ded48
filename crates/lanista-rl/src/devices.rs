//! Which devices an update runs on.

use std::ops::Range;

use lanista_device::{Adapter, Gpu};
use lanista_engine::Device;
use lanista_graph::Param;

use crate::{Computation, Error};

/// Rough costs on one core, in nanoseconds. They choose by rule, so that a seed fixes a run.
const MULTIPLY_ADD: f64 = 0.012;
const STEP_PER_PARAMETER: f64 = 0.3;
const ALL_REDUCE_PER_PARAMETER: f64 = 0.3;
const ALL_REDUCE: f64 = 100_000.0;
/// One more thread must save a tenth of the time.
pub const WORTHWHILE: f64 = 0.9;
/// Training the policy ahead of the rest must shorten the game's wait to this share.
const WORTH_GOING_FIRST: f64 = 0.7;
/// A gradient step that takes the CPU less than this is not tried on a GPU: with timing, and by rule.
const WORTH_TIMING: f64 = 2e6;
const WORTH_A_CARD: f64 = 10e6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Devices {
    /// As many of this number of cores as make an update faster.
    Cores(usize),
    /// All cores as for `Cores`, or a GPU where that is quicker: as `timed` at the first update, or else by rule.
    Fastest { timed: bool },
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
            Devices::Fastest { .. } => Devices::default().count(),
            Devices::Replicas(devices) => devices.len().max(1),
        }
    }
}

/// `None` for a CPU.
pub fn open(device: Device) -> Result<Option<Gpu>, Error> {
    let Device::Gpu(index) = device else { return Ok(None) };
    let missing =
        || Error::Unsuitable(format!("there is no {device}; `lanista devices` lists what there is"));
    Ok(Some(Adapter::all().get(index).ok_or_else(missing)?.open()?))
}

/// The GPU that is worth trying for these objectives, if any. Looking takes time, so small ones do not.
pub fn candidate(costs: &[Cost], cores: usize, timed: bool) -> Option<Device> {
    let step: f64 = costs.iter().map(|cost| cost.on(1)).sum::<f64>() / cores as f64;
    let is_large = step > if timed { WORTH_TIMING } else { WORTH_A_CARD };
    let adapters = (is_large && Adapter::may_be_hardware()).then(Adapter::all)?;
    adapters
        .iter()
        .position(|adapter| if timed { !adapter.is_software() } else { adapter.is_discrete() })
        .map(Device::Gpu)
}

#[derive(Clone, Copy)]
pub struct Cost {
    multiply_adds: f64,
    /// With their optimiser state.
    parameters: f64,
}

impl Cost {
    pub fn of(objective: &Computation, rows: usize) -> Cost {
        let size = |(param, _): &(Param, _)| param.shape().iter().product::<usize>();
        let parameters = objective.program.assignments().iter().map(size).sum::<usize>() as f64;
        Cost { multiply_adds: objective.program.multiply_adds(rows) as f64, parameters }
    }

    fn on(self, replicas: usize) -> f64 {
        let exchange =
            if replicas > 1 { ALL_REDUCE + ALL_REDUCE_PER_PARAMETER * self.parameters } else { 0.0 };
        MULTIPLY_ADD * self.multiply_adds / replicas as f64 + STEP_PER_PARAMETER * self.parameters + exchange
    }

    /// How many of `cores` are worth splitting a minibatch over.
    pub fn widest(self, cores: usize) -> usize {
        (1..cores).find(|&replicas| !self.gains_beyond(replicas)).unwrap_or(cores)
    }

    pub fn gains_beyond(self, replicas: usize) -> bool {
        self.on(replicas + 1) < WORTHWHILE * self.on(replicas)
    }
}

/// The cores of each objective: side by side, or all in turn on all cores if that is clearly faster.
pub fn arrange(costs: &[Cost], cores: usize) -> Vec<Range<usize>> {
    fastest(costs, cores).0
}

/// Whether the first objective ends clearly sooner if the others wait for it.
pub fn gains_from_going_first(costs: &[Cost], cores: usize) -> bool {
    fastest(&costs[..1], cores).1 < WORTH_GOING_FIRST * fastest(costs, cores).1
}

fn fastest(costs: &[Cost], cores: usize) -> (Vec<Range<usize>>, f64) {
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
    let in_turn: f64 = costs.iter().map(|cost| cost.on(cost.widest(cores))).sum();
    match loads.into_iter().fold(0.0, f64::max) {
        longest if in_turn < WORTHWHILE * longest => {
            (costs.iter().map(|cost| 0..cost.widest(cores)).collect(), in_turn)
        }
        longest => (side_by_side, longest),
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
        assert!(gains_from_going_first(&[large, large], 2) && gains_from_going_first(&[small, large], 2));
        assert!(!gains_from_going_first(&[small, small], 2) && !gains_from_going_first(&[large], 2));
    }
}
