//! Decides whether a GPU should take over from the CPU, by letting both take the same few gradient steps.

use std::time::Instant;

use lanista_device::Adapter;
use lanista_engine::Device;
use lanista_graph::{NoiseKey, Param, Weights};

use super::placement::{Cost, Devices, Resources, WORTHWHILE};
use super::replica_group::ReplicaGroup;
use crate::buffers::{Minibatches, Sequences};
use crate::error::Error;

/// A gradient step that takes the CPU fewer nanoseconds than this is not tried on a GPU: with timing, and by rule.
const WORTH_TIMING: f64 = 2e6;
const WORTH_A_CARD: f64 = 10e6;
const TRIAL_STEPS: usize = 3;
/// How far the GPU's change of a tensor may be from the CPU's, as a share of the CPU's.
const TOLERANCE: f64 = 0.5;
/// And as a share of the CPU's change of all tensors: Adam magnifies the rounding of a gradient that should be zero.
const NOISE: f64 = 0.02;

/// The weights after a trial, and the seconds that it took.
struct Trial {
    weights: Weights,
    seconds: f64,
}

pub fn move_if_better(
    group: &mut ReplicaGroup,
    weights: &Weights,
    buffer: &Sequences,
    scheduled: &[(&'static str, f32)],
) {
    let (Devices::Fastest { timed }, None) = (&group.resources.devices, &group.resources.ranks) else {
        return;
    };
    let timed = *timed;
    let Some(gpu) = candidate(group, timed).filter(|_| buffer.count() > 0) else { return };
    let size = (group.batch_size / buffer.length()).max(1);
    let spans: Vec<_> = buffer.spans().into_iter().cycle().take(TRIAL_STEPS * size).collect();
    let minibatches =
        Minibatches { experiences: buffer, spans: &spans, size, scheduled, key: NoiseKey::default() };
    match try_moving(group, gpu, timed, weights, minibatches) {
        Ok(()) | Err(Error::Cancelled) => {}
        Err(cause) => tracing::warn!("Learning on the CPU, since {gpu} is not usable: {cause}."),
    }
}

/// The GPU that is worth trying, if any. Looking takes time, so small networks do not.
fn candidate(group: &ReplicaGroup, timed: bool) -> Option<Device> {
    let costs = Cost::of_each(group.objectives(), group.batch_size);
    let step = costs.iter().map(|cost| cost.on(1)).sum::<f64>() / group.resources.width() as f64;
    let is_large = step > if timed { WORTH_TIMING } else { WORTH_A_CARD };
    let adapters = (is_large && Adapter::may_be_hardware()).then(Adapter::all)?;
    let is_promising = |adapter: &Adapter| if timed { !adapter.is_software() } else { adapter.is_discrete() };
    adapters.iter().position(is_promising).map(Device::Gpu)
}

fn try_moving(
    group: &mut ReplicaGroup,
    gpu: Device,
    timed: bool,
    weights: &Weights,
    minibatches: Minibatches<'_>,
) -> Result<(), Error> {
    let mut moved =
        group.moved_to(Resources { devices: Devices::Replicas(vec![gpu]), ..group.resources.clone() })?;
    let on_gpu = trial(&mut moved, weights, minibatches)?;
    let on_cpu = trial(group, weights, minibatches)?;
    if let Some(param) = first_disagreement(group.trained(), weights, &on_cpu.weights, &on_gpu.weights) {
        return Err(Error::Unsuitable(format!("it does not change {} as the CPU does", param.name())));
    }
    let speed = on_cpu.seconds / on_gpu.seconds;
    if timed && on_gpu.seconds > WORTHWHILE * on_cpu.seconds {
        tracing::info!("Learning on the CPU, since {gpu} takes {:.1} times as long.", speed.recip());
        return Ok(());
    }
    tracing::info!("Learning on {gpu}, at {speed:.1} times the CPU's speed. Acting stays on the CPU.");
    moved.fallback = Some(Resources { devices: Devices::Cpu, ..group.resources.clone() });
    *group = moved;
    Ok(())
}

fn trial(group: &mut ReplicaGroup, weights: &Weights, minibatches: Minibatches<'_>) -> Result<Trial, Error> {
    let mut run = |spans| {
        let start = Instant::now();
        let mut weights = weights.clone();
        let outcome = group.train(&mut weights, Minibatches { spans, ..minibatches });
        group.forget_weights();
        outcome.map(|_| Trial { weights, seconds: start.elapsed().as_secs_f64() })
    };
    // The first step compiles and allocates, so it is not timed.
    run(&minibatches.spans[..minibatches.size])?;
    run(minibatches.spans)
}

/// A trainable parameter that the two devices have changed differently.
///
/// Losses would not do: over a few steps they barely depend on whether the weights move at all.
fn first_disagreement<'p>(
    params: &'p [Param],
    before: &Weights,
    on_cpu: &Weights,
    on_gpu: &Weights,
) -> Option<&'p Param> {
    let distance = |param: &Param, other: &Weights| {
        let pairs = on_cpu.get(param).values().iter().zip(other.get(param).values().iter());
        pairs.map(|(&a, &b)| f64::from(a - b).powi(2)).sum::<f64>().sqrt()
    };
    let mut trainable = params.iter().filter(|param| param.is_trainable());
    let whole_change = trainable.clone().map(|param| distance(param, before).powi(2)).sum::<f64>().sqrt();
    // If the CPU changed nothing, or anything is NaN, then nothing has been shown.
    let agrees =
        |param: &Param| distance(param, on_gpu) < TOLERANCE * distance(param, before) + NOISE * whole_change;
    trainable.find(|param| !agrees(param))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lanista_graph::Tensor;

    use super::*;
    use crate::buffers::{LEARNING_RATE, Recordings};
    use crate::env::{Actions, BehaviorSpec, Sensor, SensorKind};
    use crate::learner::Learner;
    use crate::rollout::Trajectory;
    use crate::settings::{Cloning, Settings};
    use crate::state::State;

    #[test]
    fn a_device_that_learns_nothing_or_the_wrong_thing_is_found_out() {
        let mut start = Weights::default();
        let params = ["large", "small"].map(|name| start.declare(name.into(), Tensor::zeros(&[2]), true));
        let after = |large: f32, small: f32| {
            let mut weights = start.clone();
            weights.set(&params[0], Tensor::new(&[2], &[large, -large]));
            weights.set(&params[1], Tensor::new(&[2], &[small, small]));
            weights
        };
        let judge =
            |on_cpu: &Weights, on_gpu| first_disagreement(&params, &start, on_cpu, &on_gpu).map(Param::name);
        let on_cpu = after(1.0, 0.1);
        assert_eq!(judge(&on_cpu, after(1.01, 0.11)), None);
        assert_eq!(judge(&on_cpu, after(0.0, 0.0)), Some("large"));
        assert_eq!(judge(&on_cpu, after(1.0, 0.0)), Some("small"));
        assert_eq!(judge(&on_cpu, after(1.0, f32::NAN)), Some("small"));
        assert_eq!(judge(&start, after(0.0, 0.0)), Some("large"));
    }

    #[test]
    #[ignore = "needs a GPU, or a software one"]
    fn a_chosen_gpu_takes_the_cpus_steps_and_gives_way_to_it_when_lost() {
        let spec = BehaviorSpec {
            sensors: vec![Sensor::new(SensorKind::Vector { len: 1 })],
            actions: Actions { continuous: 1, branches: vec![] },
        };
        let mut trajectory = Trajectory {
            actions: vec![0.5; 8],
            rewards: vec![0.0; 8],
            ..Trajectory::new(&spec, Default::default())
        };
        for step in 0..9 {
            trajectory.observations.columns[0].push(&[step as f32 / 9.0]).unwrap();
        }
        let recordings = Recordings { cloning: vec![Arc::new(trajectory.into())], gail: Vec::new() };
        let behavioral_cloning = Some(Cloning { demo_path: "x".into(), ..Cloning::default() });
        let state = State::new(spec, Settings { behavioral_cloning, ..Settings::default() }, 1).unwrap();
        let learner =
            Learner::new(state.clone(), &recordings, &Resources::default(), &Default::default()).unwrap();
        let cloning = || learner.optimization.groups[0].moved_to(Resources::default()).unwrap();
        let buffer = Sequences::new(1, recordings.cloning.clone());
        let minibatches = Minibatches {
            experiences: &buffer,
            spans: &buffer.spans(),
            size: 2,
            scheduled: &[(LEARNING_RATE, 1e-3)],
            key: NoiseKey::new(1),
        };

        let mut moves = cloning();
        try_moving(&mut moves, Device::Gpu(0), false, &state.weights, minibatches).unwrap();
        assert_eq!(moves.gpus.len(), 1);
        let losses = |mut group: ReplicaGroup| {
            let mut weights = state.weights.clone();
            let losses = [0, 1, 2].map(|update| {
                if let (2, Some(gpu)) = (update, group.gpus.first()) {
                    gpu.destroy();
                }
                group.train(&mut weights, minibatches).unwrap().outputs[0].mean
            });
            assert!(group.gpus.is_empty());
            losses
        };
        let on_cpu = losses(cloning());
        let on_gpu = losses(moves);
        assert!(on_cpu[0] != on_cpu[1] && on_cpu[1] != on_cpu[2]);
        assert!(
            on_cpu.iter().zip(on_gpu).all(|(cpu, gpu)| (cpu / gpu - 1.0).abs() < 1e-3),
            "{on_cpu:?} {on_gpu:?}"
        );
    }
}
