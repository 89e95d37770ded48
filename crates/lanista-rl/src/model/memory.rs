//! Refuses a behaviour that would need more memory than there is, before it takes it.

use lanista_graph::Param;

use crate::env::{BehaviorSpec, Observations};
use crate::error::Error;
use crate::settings::Settings;

const GIB: f64 = (1u64 << 30) as f64;

/// Lower bounds on what a behaviour needs, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryNeeds {
    available: f64,
    weights: f64,
    /// What the largest gradient step computes at once. It is zero until the losses are planned.
    pub minibatch: f64,
    stored_step: f64,
    /// With every observation as floats.
    largest_step: f64,
    buffer_size: f64,
    max_steps: f64,
}

/// The bytes of these parameters' values. They are floats, since a refused model may have more than `usize` counts.
pub fn bytes_of<'p>(params: impl IntoIterator<Item = &'p Param>) -> f64 {
    let numbers = |param: &Param| param.shape().iter().map(|&len| len as f64).product::<f64>();
    size_of::<f32>() as f64 * params.into_iter().map(numbers).sum::<f64>()
}

impl MemoryNeeds {
    /// `params` are all of the model's, optimisers included.
    pub fn new(spec: &BehaviorSpec, settings: &Settings, params: &[Param]) -> MemoryNeeds {
        let gradients = bytes_of(params.iter().filter(|param| param.is_trainable()));
        let snapshots = settings.self_play.as_ref().map_or(0, |self_play| {
            (self_play.window as u64).min(settings.max_steps / self_play.save_steps.max(1))
        });
        let actor = bytes_of(params.iter().filter(|param| param.name().starts_with("actor/")));
        let reward_and_action = size_of::<f32>() * (1 + spec.actions.columns());
        MemoryNeeds {
            available: available(),
            // An update works on one copy, and can be undone from another.
            weights: 2.0 * bytes_of(params) + gradients + snapshots as f64 * actor,
            minibatch: 0.0,
            stored_step: (Observations::least_row_bytes(spec) + reward_and_action) as f64,
            largest_step: spec
                .sensors
                .iter()
                .map(|sensor| (size_of::<f32>() * sensor.kind.count()) as f64)
                .sum(),
            buffer_size: if settings.algorithm.fits_buffer_to_memory() {
                0.0
            } else {
                settings.algorithm.buffer_size() as f64
            },
            max_steps: settings.max_steps as f64,
        }
    }

    /// Whether a second buffer is a small matter, with room to spare for what groups add to one.
    pub fn can_spare_a_buffer(&self) -> bool {
        self.largest_step * self.buffer_size <= self.available / 8.0
    }

    /// What a buffer may take if it fits itself to the machine. The Editor and other behaviours need the rest.
    pub fn buffer_allowance(&self) -> usize {
        (self.available / 8.0) as usize
    }

    /// `open_steps` wait in unfinished trajectories, and every step is stored with those of `mates` others.
    pub fn check(&self, open_steps: usize, mates: f64) -> Result<(), Error> {
        let step = self.stored_step * (1.0 + mates);
        let for_buffer = if mates >= 1.0 {
            "each step is stored with those of its whole group, so lower buffer_size or make the groups smaller"
        } else {
            "lower buffer_size"
        };
        let needs = [
            (self.weights, "lower hidden_units or num_layers"),
            (self.minibatch, "lower batch_size or sequence_length"),
            (step * self.buffer_size.min(self.max_steps), for_buffer),
            (step * open_steps as f64, "lower time_horizon, or use fewer agents"),
        ];
        let total: f64 = needs.iter().map(|(bytes, _)| bytes).sum();
        match needs.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, remedy)) if total > self.available => {
                Err(Error::Memory { needed: total / GIB, available: self.available / GIB, remedy })
            }
            _ => Ok(()),
        }
    }
}

/// The memory that this process may use, in bytes.
fn available() -> f64 {
    // This fails only on an operating system that `sysinfo` does not know.
    let Ok(mut system) = sysinfo::System::new() else { return f64::INFINITY };
    system.refresh_memory();
    let physical = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (physical + system.total_swap()) as f64
}
