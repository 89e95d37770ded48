//! Refuses, before anything is allocated, a behaviour whose settings imply more memory than there is.

use crate::settings::{Conditioning, Network, Settings, TrainerType, VisualEncoder};
use crate::{BehaviorSpec, SensorKind};

const GIB: f64 = (1u64 << 30) as f64;

/// The memory that this process may use, in bytes.
fn available() -> f64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let physical = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (physical + system.total_swap()) as f64
}

/// A body's parameters, and the numbers it computes for one row: both lower bounds.
fn body(spec: &BehaviorSpec, network: &Network) -> (f64, f64) {
    let (hidden, layers) = (network.hidden_units as f64, network.num_layers.max(1) as f64);
    let (mut params, mut inputs, mut observed) = (0.0, 0.0, 0.0);
    for sensor in &spec.sensors {
        let count = sensor.kind.count() as f64;
        match sensor.kind {
            SensorKind::Vector { .. } => (inputs, observed) = (inputs + count, observed + count),
            SensorKind::Entities { features, .. } => params += 128.0 * features as f64,
            SensorKind::Image { height, width, .. } => {
                let pixels = height as f64 * width as f64;
                let features = match network.vis_encode_type {
                    VisualEncoder::FullyConnected => count,
                    VisualEncoder::Match3 => 5.0 * pixels,
                    _ => pixels / 20.0,
                };
                (params, inputs, observed) =
                    (params + features * hidden, inputs + hidden, observed + count + features);
            }
        }
    }
    let conditioned = network.goal_conditioning_type == Conditioning::Hyper
        && spec.sensors.iter().any(|sensor| sensor.goal);
    let generated = if conditioned { hidden * if layers > 1.0 { hidden } else { inputs } } else { 0.0 };
    let (memory, actions) = (
        network.memory.as_ref().map_or(0.0, |memory| memory.memory_size as f64),
        spec.actions.branches.iter().fold(spec.actions.continuous as f64, |sum, &size| sum + size as f64),
    );
    params +=
        hidden * (inputs + (layers - 1.0) * hidden + generated + 2.0 * memory + actions) + memory * memory;
    (params, observed + layers * hidden + generated + actions)
}

pub fn least_parameters(spec: &BehaviorSpec, settings: &Settings) -> f64 {
    settings.networks().map(|(_, network)| body(spec, network).0).sum()
}

/// Whether a second buffer is a small matter, with room to spare for what groups add to one.
pub fn can_spare_a_buffer(spec: &BehaviorSpec, settings: &Settings) -> bool {
    let per_step: f64 = spec.sensors.iter().map(|sensor| 4.0 * sensor.kind.count() as f64).sum();
    per_step * settings.sizes_and_rate().1 as f64 <= available() / 8.0
}

pub fn check(spec: &BehaviorSpec, settings: &Settings) -> Result<(), String> {
    let (batch, buffer, _) = settings.sizes_and_rate();
    let copies = if settings.trainer_type == TrainerType::Sac { 4.0 } else { 2.0 };
    let bodies = settings
        .networks()
        .enumerate()
        .map(|(at, (_, network))| (body(spec, network), if at == 0 { copies } else { 1.0 }));
    let (params, per_row) = bodies.fold((0.0, 0.0), |sum, ((params, per_row), copies)| {
        (sum.0 + copies * params, sum.1 + copies * per_row)
    });
    let stored = |kind: SensorKind| match kind {
        SensorKind::Vector { len } => 4.0 * len as f64,
        SensorKind::Image { .. } => kind.count() as f64,
        SensorKind::Entities { .. } => 8.0,
    };
    let per_step = spec.sensors.iter().map(|sensor| stored(sensor.kind)).sum::<f64>()
        + 4.0 * (1 + spec.actions.columns()) as f64;
    let needs = [
        // Each parameter has a gradient and two moments beside it.
        (16.0 * params, "hidden_units or num_layers"),
        (4.0 * per_row * batch as f64, "batch_size"),
        (per_step * (buffer as f64).min(settings.max_steps as f64), "buffer_size"),
    ];
    let (total, available) = (needs.iter().map(|(bytes, _)| bytes).sum::<f64>(), available());
    let (_, largest) =
        needs.into_iter().fold(needs[0], |largest, need| if need.0 > largest.0 { need } else { largest });
    if total > available {
        let (total, available) = (total / GIB, available / GIB);
        return Err(format!(
            "its settings need at least {total:.1} GiB of memory, and this machine has {available:.1} GiB; lower {largest}"
        ));
    }
    Ok(())
}
