//! Random shapes and programs, against plain loops.

use lanista_device::Executor;
use lanista_graph::{Distribution, Graph, NoiseKey, Tensor, Unary, Value, Weights, Window};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{BackEnd, assert_close, run, wave};

on_each_back_end!(
    products_and_their_transposes_match_loops,
    convolutions_of_odd_images_and_their_gradients_match_loops,
    random_programs_that_assign_their_own_parameters_match_loops,
    functions_are_accurate_over_their_whole_range,
    categories_are_drawn_in_proportion_and_impossible_ones_never,
    queued_steps_each_see_their_own_inputs_in_order,
);

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Lengths around the edges of vectors, tiles and blocks.
fn length() -> impl Strategy<Value = usize> {
    prop_oneof![2 => 1..4usize, 4 => 0..20usize, 2 => 30..70usize, 1 => Just(128), 1 => 250..290usize, 1 => 512..560usize]
}

fn products_and_their_transposes_match_loops(back_end: BackEnd) {
    proptest!(config(60), |(m in length(), k in 1..600usize, n in length())| {
        let graph = Graph::default();
        let rows = graph.extent("rows");
        let a = graph.input("a", [rows, k.into()]);
        let b = graph.input("b", [k, n]);
        let bias = graph.input("bias", [n]);
        let up = graph.input("up", [rows, n.into()]);
        let c = a.linear(b, bias);
        let outputs = [vec![c], (c * up).gradients(&[a, b, bias])].concat();
        let inputs = [wave(&[m, k], 0), wave(&[k, n], 1), wave(&[n], 2), wave(&[m, n], 3)];

        let [a, b, bias, up] = inputs.each_ref().map(|input| &input.values()[..]);
        let mut expected = [bias.repeat(m), vec![0.0; m * k], vec![0.0; k * n], vec![0.0; n]];
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            for l in 0..k {
                expected[0][i * n + j] += a[i * k + l] * b[l * n + j];
                expected[1][i * k + l] += up[i * n + j] * b[l * n + j];
                expected[2][l * n + j] += a[i * k + l] * up[i * n + j];
            }
            expected[3][j] += up[i * n + j];
        }
        for mut executor in back_end.executors(&graph.finish(&outputs).unwrap()) {
            for (actual, expected) in run(&mut executor, &inputs, 4).iter().zip(&expected) {
                assert_close("product", actual, expected, 2e-5);
            }
        }
    });
}

fn convolutions_of_odd_images_and_their_gradients_match_loops(back_end: BackEnd) {
    proptest!(config(60), |(
        (n, height, width, channels, out) in (1..9usize, 5..24usize, 5..24usize, 1..20usize, 1..40usize),
        (size, stride, padding) in (1..6usize, 1..4usize, 0..2usize),
    )| {
        let window = Window { size, stride, padding };
        let [out_height, out_width] = [height, width].map(|side| window.places(side).unwrap());
        let shapes = [[n, height, width, channels], [size, size, channels, out], [n, out_height, out_width, out]];
        let graph = Graph::default();
        let [x, filter, up] = shapes.map(|shape| graph.input("x", shape));
        let y = x.conv(filter, None, window);
        let outputs = [(y * up).gradients(&[x, filter]), vec![y]].concat();
        let inputs = [0, 1, 2].map(|i| wave(&shapes[i], i));

        let [x, filter, up] = inputs.each_ref().map(|input| &input.values()[..]);
        let mut expected = [x, filter, up].map(|like| vec![0.0; like.len()]);
        for (place, tap) in (0..up.len() / out).flat_map(|place| (0..size * size).map(move |tap| (place, tap))) {
            let row = (place / out_width % out_height * stride + tap / size).wrapping_sub(padding);
            let column = (place % out_width * stride + tap % size).wrapping_sub(padding);
            for pair in 0..if row < height && column < width { channels * out } else { 0 } {
                let pixel = (place / (out_height * out_width) * height + row) * width + column;
                let i = pixel * channels + pair / out;
                let f = tap * channels * out + pair;
                let o = place * out + pair % out;
                expected[0][i] += up[o] * filter[f];
                expected[1][f] += up[o] * x[i];
                expected[2][o] += x[i] * filter[f];
            }
        }
        for mut executor in back_end.executors(&graph.finish(&outputs).unwrap()) {
            for (actual, expected) in run(&mut executor, &inputs, 3).iter().zip(&expected) {
                assert_close("convolution", actual, expected, 2e-5);
            }
        }
    });
}

/// Fusion, slot reuse and writing parameters in place must never change a result.
fn random_programs_that_assign_their_own_parameters_match_loops(back_end: BackEnd) {
    proptest!(config(300), |(
        rows in prop_oneof![1..5usize, 170..180usize],
        steps in prop::collection::vec((0..10u8, any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..25),
        picks in prop::array::uniform5(any::<prop::sample::Index>()),
    )| {
        let mut start = Weights::default();
        let params = [0, 1, 2].map(|i| start.scope(0).param_from(&i.to_string(), wave(&[rows, 3], i)));
        let graph = Graph::default();
        let mut values: Vec<Value<'_>> = params.iter().map(|param| graph.param(param)).collect();
        let mut truth: Vec<Vec<f32>> = params.iter().map(|param| start.get(param).values().to_vec()).collect();
        for (kind, a, b) in steps {
            let x = *a.get(&values);
            let y = *b.get(&values);
            let p = a.get(&truth);
            let q = b.get(&truth);
            let (value, element): (_, &dyn Fn(usize) -> f32) = match kind {
                0 => (x + y, &|i| p[i] + q[i]),
                1 => (x.tanh() * y, &|i| p[i].tanh() * q[i]),
                2 => (x * 0.5 - y, &|i| p[i] * 0.5 - q[i]),
                3 => (x - y.mean(1), &|i| p[i] - q[i / 3 * 3..][..3].iter().sum::<f32>() / 3.0),
                4 => (x.max(y.slice(0, 0, 1)), &|i| p[i].max(q[i % 3])),
                5 => ((-x.reshape([3 * rows])).reshape([rows, 3]), &|i| -p[i]),
                6 => (x * 0.5 + y * 0.25, &|i| p[i] * 0.5 + q[i] * 0.25),
                7 => (x * 0.5 + y.tanh() * y * 0.25, &|i| p[i] * 0.5 + q[i].tanh() * q[i] * 0.25),
                8 => (x / (y.square().sqrt() + 2.0) * 0.5 + y, &|i| p[i] / (q[i].abs() + 2.0) * 0.5 + q[i]),
                _ => (x.all_reduce(), &|i| p[i]),
            };
            let elements = (0..3 * rows).map(element).collect();
            values.push(value);
            truth.push(elements);
        }
        params.iter().zip(&picks).for_each(|(param, pick)| graph.assign(param, *pick.get(&values)));
        let program = graph.finish(&[*picks[3].get(&values), *picks[4].get(&values)]).unwrap();
        let replicated = Executor::with_options(&program, lanista_device::Options { replicated: true, ..Default::default() });
        for mut executor in back_end.executors(&program).into_iter().chain([replicated]) {
            let mut weights = start.clone();
            executor.step(&mut weights).unwrap();
            let assigned = params.iter().map(|param| &weights.get(param).values()[..]);
            for (actual, pick) in assigned.chain([executor.output(0), executor.output(1)]).zip(&picks) {
                assert_close("value", actual, &truth[pick.index(truth.len())], 1e-4);
            }
        }
    });
}

fn functions_are_accurate_over_their_whole_range(back_end: BackEnd) {
    let magnitudes = (-700..=700).map(|step| (step as f32 / 160.0).exp());
    let points: Vec<f32> =
        magnitudes.flat_map(|x| [x, -x]).chain([0.0, 1e30, f32::INFINITY, f32::NAN]).collect();
    type Truth = fn(f64) -> f64;
    let functions: [(Unary, Truth); 4] = [
        (Unary::Exp, f64::exp),
        (Unary::Log, f64::ln),
        (Unary::Tanh, f64::tanh),
        (Unary::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    ];
    for (unary, truth) in functions {
        let graph = Graph::default();
        let program = graph.finish(&[graph.input("x", [points.len()]).unary(unary)]).unwrap();
        let is_gpu = back_end == BackEnd::Gpu;
        for mut executor in back_end.executors(&program) {
            let results = run(&mut executor, &[Tensor::new(&[points.len()], &points)], 1).remove(0);
            for (x, actual) in points.iter().zip(results) {
                let expected = truth(f64::from(*x)) as f32;
                // WGSL allows `exp` an error that grows with its argument and `log` an absolute one, and leaves
                // results that are not finite to the driver.
                if is_gpu && !(x.is_finite() && expected.is_finite()) {
                    continue;
                }
                let allowed = if is_gpu { 2e-5 * expected.abs() + 1e-6 } else { 1e-6 * expected.abs() };
                let agrees = actual == expected || (actual - expected).abs() <= allowed;
                assert!(
                    agrees || actual.is_nan() && expected.is_nan(),
                    "{unary:?}({x}) is {actual}, not {expected}"
                );
            }
        }
    }
}

fn categories_are_drawn_in_proportion_and_impossible_ones_never(back_end: BackEnd) {
    let rows = 40_000;
    let probabilities = [0.0, 0.2, 0.0, 0.5, 0.3, 0.0];
    let graph = Graph::default();
    let shares = graph.input("p", [6]).ln().broadcast_to([rows, 6]).sample_categorical().one_hot(6).mean(0);
    for mut executor in back_end.executors(&graph.finish(&[shares]).unwrap()) {
        let inputs = [Tensor::new(&[6], &probabilities)];
        let shares = run(&mut executor, &inputs, 1).remove(0);
        assert_close("share", &shares, &probabilities, 0.01);
        assert_eq!([shares[0], shares[2], shares[5]], [0.0; 3]);
        executor.inject_noise(0, &[1e-9, 1.0]);
        let extremes = run(&mut executor, &inputs, 1).remove(0);
        assert_eq!([extremes[0], extremes[2], extremes[5]], [0.0; 3]);
    }
}

#[test]
fn noise_depends_on_key_run_and_row_but_not_on_how_a_batch_is_split() {
    let graph = Graph::default();
    let noise = graph.input("x", [graph.extent("rows"), 3.into()]).noise_like(Distribution::Normal);
    let mut executor = Executor::new(&graph.finish(&[noise]).unwrap());
    let mut draw = |seed: Option<(u64, usize)>, rows| {
        if let Some((seed, first_row)) = seed {
            executor.seed(NoiseKey::new(seed), first_row);
        }
        run(&mut executor, &[Tensor::zeros(&[rows, 3])], 1).remove(0)
    };
    let whole = draw(Some((1, 0)), 5);
    assert_ne!(draw(None, 5), whole);
    assert_ne!(draw(Some((2, 0)), 5), whole);
    assert_eq!([draw(Some((1, 0)), 2), draw(Some((1, 2)), 3)].concat(), whole);
}

/// On a GPU, later inputs are gathered and uploaded while earlier steps still wait, and the memory grows under them.
fn queued_steps_each_see_their_own_inputs_in_order(back_end: BackEnd) {
    let mut start = Weights::default();
    let state = start.scope(0).state("state", &[], 0.0);
    let graph = Graph::default();
    let total = graph.input("x", [graph.extent("rows")]).mean_all();
    graph.assign(&state, graph.param(&state) * -0.5 + total);
    for mut executor in back_end.executors(&graph.finish(&[total]).unwrap()) {
        let mut weights = start.clone();
        let mut expected = 0.0;
        for step in 1..=20 {
            let inputs = if step % 4 == 0 { executor.inputs() } else { executor.empty_inputs() };
            inputs[0].set(&vec![step as f32; 100 * step * step]);
            executor.queue_step(&mut weights, None).unwrap();
            expected = expected * -0.5 + step as f32;
        }
        executor
            .settle(&mut weights, |totals| assert!((totals[0] - 210.0).abs() < 1e-3, "{totals:?}"))
            .unwrap();
        assert_close("state", weights.get(&state).values(), &[expected], 1e-6);
    }
}
