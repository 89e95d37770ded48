//! Which devices each objective runs on.
//!
//! Cores are shared out by rule and never by timing, so that a seed fixes a run.

use std::ops::Range;
use std::sync::Arc;

use lanista_engine::{Config, Device, Engine};

use super::ranks::Ranks;
use super::replica_group::ReplicaGroup;
use crate::algorithms::{Placed, Placement};
use crate::buffers::Computation;
use crate::cancel::Cancel;
use crate::error::Error;

/// Rough costs on one core, in nanoseconds.
const MULTIPLY_ADD: f64 = 0.012;
const STEP_PER_PARAMETER: f64 = 0.3;
const ALL_REDUCE_PER_PARAMETER: f64 = 0.3;
const ALL_REDUCE: f64 = 100_000.0;
/// One more device must cut the time to this share.
pub const WORTHWHILE: f64 = 0.9;
/// Training the policy ahead of the rest must cut the game's wait to this share.
const WORTH_GOING_FIRST: f64 = 0.7;

/// Where gradient steps are taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Devices {
    /// On as many of the run's threads as make an update faster.
    #[default]
    Cpu,
    /// As for `Cpu`, or on a GPU where that is quicker.
    Fastest {
        /// Whether to choose by timing both, rather than by rule.
        timed: bool,
    },
    /// By one single-threaded replica on each of these.
    Replicas(Vec<Device>),
}

/// What a learner may use. The default is one thread.
#[derive(Clone)]
pub struct Resources {
    /// Runs the replicas.
    pub engine: Arc<Engine>,
    /// Whether the engine's workers have low priority, and the game does not wait for them.
    pub is_background: bool,
    /// The engine's cores that the run has: `cpu:0` up to this.
    pub threads: usize,
    /// The one of them that this learner starts from, so that behaviours spread out.
    pub first_core: usize,
    /// Where gradient steps are taken.
    pub devices: Devices,
    /// Keeps gradients in `f32` even where the processor computes them faster from `bfloat16`.
    pub exact_gradients: bool,
    /// The other processes that learn in step with this one.
    pub ranks: Option<Ranks>,
    /// Interrupts an update. The learner cancels it when another rank has left.
    pub cancel: Cancel,
}

impl Default for Resources {
    fn default() -> Resources {
        Resources {
            engine: Arc::new(Engine::new(Config::default())),
            is_background: false,
            threads: 1,
            first_core: 0,
            devices: Devices::Cpu,
            exact_gradients: false,
            ranks: None,
            cancel: Cancel::default(),
        }
    }
}

impl Resources {
    /// The core of the replica at this position.
    pub(crate) fn core(&self, replica: usize) -> Device {
        Device::Cpu((self.first_core + replica) % self.threads.max(1))
    }

    /// The most replicas there can be.
    pub(super) fn width(&self) -> usize {
        match &self.devices {
            Devices::Replicas(devices) => devices.len().max(1),
            Devices::Cpu | Devices::Fastest { .. } => self.threads.max(1),
        }
    }
}

/// Makes a group of replicas for each set of objectives that an algorithm places.
pub struct Placer<'r> {
    resources: &'r Resources,
    batch_size: usize,
    /// Whether the game may fill a second buffer while the first is learnt from.
    can_overlap: bool,
    pub groups: Vec<ReplicaGroup>,
}

impl<'r> Placer<'r> {
    pub fn new(resources: &'r Resources, batch_size: usize, can_overlap: bool) -> Placer<'r> {
        Placer { resources, batch_size, can_overlap, groups: Vec::new() }
    }
}

impl Placement for Placer<'_> {
    fn place(&mut self, objectives: Vec<Computation>) -> Result<Placed, Error> {
        self.groups.push(ReplicaGroup::new(objectives.into(), self.batch_size, self.resources.clone())?);
        Ok(Placed(self.groups.len() - 1))
    }

    fn gains_from_going_first(&self, objectives: &[Computation]) -> bool {
        self.can_overlap
            && gains_from_going_first(&Cost::of_each(objectives, self.batch_size), self.resources.width())
    }
}

/// The work of one gradient step.
#[derive(Clone, Copy)]
pub struct Cost {
    multiply_adds: f64,
    /// With their optimiser state.
    parameters: f64,
}

impl Cost {
    pub fn of_each(objectives: &[Computation], rows: usize) -> Vec<Cost> {
        let cost = |Computation { program, .. }: &Computation| {
            let sizes =
                program.assignments().iter().map(|(param, _)| param.shape().iter().product::<usize>());
            Cost {
                multiply_adds: program.multiply_adds(rows) as f64,
                parameters: sizes.sum::<usize>() as f64,
            }
        };
        objectives.iter().map(cost).collect()
    }

    /// In nanoseconds, on this many cores.
    pub fn on(self, replicas: usize) -> f64 {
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

/// The cores of each objective, and how long a step of all of them takes.
pub struct Arrangement {
    pub cores: Vec<Range<usize>>,
    time: f64,
}

/// Side by side, or each in turn on all cores if that is clearly faster.
pub fn arrange(costs: &[Cost], cores: usize) -> Arrangement {
    let side_by_side = side_by_side(costs, cores);
    let in_turn = in_turn(costs, cores);
    if in_turn.time < WORTHWHILE * side_by_side.time { in_turn } else { side_by_side }
}

pub fn in_turn(costs: &[Cost], cores: usize) -> Arrangement {
    Arrangement {
        cores: costs.iter().map(|cost| 0..cost.widest(cores)).collect(),
        time: costs.iter().map(|cost| cost.on(cost.widest(cores))).sum(),
    }
}

fn side_by_side(costs: &[Cost], cores: usize) -> Arrangement {
    // Each spare core goes to the slowest objective, if that gains from it.
    let mut widths = vec![1; costs.len()];
    for _ in costs.len()..cores {
        let time = |at: usize| costs[at].on(widths[at]);
        if let Some(slowest) = (0..costs.len()).max_by(|&a, &b| time(a).total_cmp(&time(b)))
            && costs[slowest].gains_beyond(widths[slowest])
        {
            widths[slowest] += 1;
        }
    }
    // Each objective takes the cores that have the least to do so far.
    let mut loads = vec![0.0_f64; cores];
    let mut places = Vec::new();
    for (cost, width) in costs.iter().zip(widths) {
        let first = (0..=cores - width).min_by(|&a, &b| loads[a].total_cmp(&loads[b])).unwrap_or(0);
        for load in &mut loads[first..first + width] {
            *load += cost.on(width);
        }
        places.push(first..first + width);
    }
    Arrangement { cores: places, time: loads.into_iter().fold(0.0, f64::max) }
}

fn gains_from_going_first(costs: &[Cost], cores: usize) -> bool {
    costs.len() > 1 && arrange(&costs[..1], cores).time < WORTH_GOING_FIRST * arrange(costs, cores).time
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_split_only_where_that_pays() {
        let small = Cost { multiply_adds: 3e6, parameters: 5e4 };
        let large = Cost { multiply_adds: 4e9, parameters: 2e6 };
        assert_eq!(arrange(&[small, small], 16).cores, [0..1, 1..2]);
        assert_eq!(arrange(&[small, small, small], 1).cores, [0..1, 0..1, 0..1]);
        assert_eq!(arrange(&[large, large], 2).cores, [0..1, 1..2]);
        assert_eq!(arrange(&[large, large], 8).cores, [0..4, 4..8]);
        assert_eq!(arrange(&[small, large], 2).cores, [0..1, 0..2]);
        assert!(gains_from_going_first(&[large, large], 2) && gains_from_going_first(&[small, large], 2));
        assert!(!gains_from_going_first(&[small, small], 2) && !gains_from_going_first(&[large], 2));
    }
}
