//! Every back end, held to PyTorch, to finite differences and to plain loops.

/// Makes two tests of each function that takes a [`BackEnd`].
macro_rules! on_each_back_end {
    ($($test:ident),+ $(,)?) => {
        mod cpu {
            $(
                #[test]
                fn $test() {
                    super::$test(crate::BackEnd::Cpu);
                }
            )+
        }

        mod gpu {
            $(
                #[test]
                #[ignore = "needs a GPU"]
                fn $test() {
                    super::$test(crate::BackEnd::Gpu);
                }
            )+
        }
    };
}

mod allocation;
mod denormals;
mod errors;
mod operations;
mod properties;
mod shortcuts;

use std::sync::LazyLock;

use lanista_device::{Adapter, Executor, Gpu, Instructions, Options};
use lanista_graph::{Program, Tensor, Weights};

static GPU: LazyLock<Gpu> = LazyLock::new(open_gpu);

fn open_gpu() -> Gpu {
    Adapter::all().first().expect("this test needs a GPU, which may be a software one").open().unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum BackEnd {
    Cpu,
    Gpu,
}

impl BackEnd {
    /// An executor on the GPU, or one for each instruction set of the CPU.
    fn executors(self, program: &Program) -> Vec<Executor> {
        let executor = |options| Executor::with_options(program, options);
        match self {
            BackEnd::Cpu => Instructions::available()
                .into_iter()
                .map(|instructions| executor(Options { instructions, ..Options::default() }))
                .collect(),
            BackEnd::Gpu => vec![executor(Options { gpu: Some(GPU.clone()), ..Options::default() })],
        }
    }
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
