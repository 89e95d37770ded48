//! Every back end, held to PyTorch, to finite differences and to plain loops.

mod allocation;
mod errors;
mod operations;
mod properties;
mod shortcuts;

use std::sync::LazyLock;

use lanista_device::{Adapter, Executor, Gpu, Instructions, Options};
use lanista_graph::{Program, Tensor, Weights};

static GPU: LazyLock<Option<Gpu>> = LazyLock::new(open_gpu);

fn open_gpu() -> Option<Gpu> {
    let adapter = Adapter::all().into_iter().next();
    if adapter.is_none() {
        eprintln!("skipped on the GPU: there is none");
    }
    adapter.map(|adapter| adapter.open().unwrap())
}

/// One executor for each way this machine can run a program.
fn executors(program: &Program) -> Vec<Executor> {
    let cpus = Instructions::available()
        .into_iter()
        .map(|instructions| Options { instructions, ..Options::default() });
    let gpu = GPU.iter().map(|gpu| Options { gpu: Some(gpu.clone()), ..Options::default() });
    cpus.chain(gpu).map(|options| Executor::with_options(program, options)).collect()
}

fn run(executor: &mut Executor, inputs: &[Tensor], outputs: usize) -> Vec<Vec<f32>> {
    executor.inputs().iter_mut().zip(inputs).for_each(|(buffer, input)| buffer.set(input.values()));
    executor.run(&Weights::default()).unwrap();
    (0..outputs).map(|position| executor.output(position).to_vec()).collect()
}

/// The same numbers as `wave` in `checks/operations.py`.
fn wave(shape: &[usize], phase: usize) -> Tensor {
    Tensor::from_fn(shape, |i| {
        let i = i as f64;
        (1.5 * (1.7 * i + 0.013 * i * i + 0.9 * phase as f64 + 0.3).sin()) as f32
    })
}

#[track_caller]
fn assert_close(what: &str, actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let scale = expected.iter().fold(1.0, |largest: f32, x| largest.max(x.abs()));
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance * scale, "{what}[{at}] is {actual}, not {expected}");
    }
}
