//! Prints `name microseconds` for each benchmark named on the command line, or for all that need
//! neither a GPU nor MXNet.

mod engine;
mod networks;

use std::time::{Duration, Instant};

type Benchmark = (&'static str, fn() -> Duration);

const BENCHMARKS: &[Benchmark] = &[
    ("fma-gigaflop", fma_gigaflop),
    ("W1", networks::inference),
    ("W2", || networks::W2.time_step(false)),
    ("W3", || networks::W3.time_step(false)),
    ("W4", || networks::W4.time_step(false)),
    ("resnet", || networks::RESNET.time_step(false)),
    ("W3-two-replicas", || networks::W3.time_step_of_two_replicas(false)),
    ("W3-two-replicas-rounded", || networks::W3.time_step_of_two_replicas(true)),
    ("replica-hand-off", networks::hand_off),
    ("export-small", || networks::W2.time_export()),
    ("export-large", || networks::W3.time_export()),
    ("gpu-W3", || networks::W3.time_step(true)),
    ("gpu-W4", || networks::W4.time_step(true)),
    ("gpu-resnet", || networks::RESNET.time_step(true)),
    ("engine-chain", || engine::throughput::<engine::Lanista>(1)),
    ("engine-independent", || engine::throughput::<engine::Lanista>(1024)),
    ("engine-wait", engine::round_trip::<engine::Lanista>),
    ("mxnet-chain", || engine::throughput::<engine::Mxnet>(1)),
    ("mxnet-independent", || engine::throughput::<engine::Mxnet>(1024)),
    ("mxnet-wait", engine::round_trip::<engine::Mxnet>),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| {
        wanted.is_empty() && !name.starts_with("gpu") && !name.starts_with("mxnet")
            || wanted.iter().any(|w| w == name)
    }) {
        println!("{name} {:.3}", run().as_secs_f64() * 1e6);
    }
}

/// The median time of a call, over about two seconds, after a warm-up.
fn median(mut work: impl FnMut()) -> Duration {
    let mut time = |calls: u32| {
        let start = Instant::now();
        (0..calls).for_each(|_| work());
        start.elapsed() / calls
    };
    time(3);
    let calls = (1e-3 / time(1).as_secs_f64()).clamp(1.0, 1000.0) as u32;
    let start = Instant::now();
    let mut samples = Vec::new();
    while samples.len() < 9 || start.elapsed() < Duration::from_secs(2) {
        samples.push(time(calls));
    }
    samples.sort();
    samples[samples.len() / 2]
}

/// The time that one core needs for 10^9 operations of nothing but fused multiply-adds: the limit of any kernel.
fn fma_gigaflop() -> Duration {
    use fearless_simd::{Level, dispatch, prelude::*};

    #[fearless_simd_macros::simd]
    fn burn<S: Simd>(simd: S) {
        let factor = S::f32s::splat(simd, std::hint::black_box(0.5));
        let mut sums = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0].map(|x| S::f32s::splat(simd, x));
        for _ in 0..1_000_000_000 / (2 * sums.len() * S::f32s::LEN) {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, factor);
            }
        }
        std::hint::black_box(sums);
    }
    median(|| dispatch!(Level::new(), simd => burn(simd)))
}
