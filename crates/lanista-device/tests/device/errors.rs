//! Mistakes get a message that names them.

use lanista_device::{Executor, Options, RunError};
use lanista_graph::{Graph, Init, Tensor, Value, Weights, Window};

use crate::BackEnd;

on_each_back_end!(a_run_refuses_inputs_weights_and_indices_that_do_not_fit,);

#[test]
fn a_trace_reports_its_first_shape_error() {
    type Mistake = for<'g> fn(Value<'g>, Value<'g>) -> Value<'g>;
    let mistakes: [(Mistake, &str); 7] = [
        (|x, w| x.matmul(w), "MatMul of [rows, 3] and [4, 5]: the inner lengths differ"),
        (|x, w| x + w, "Add of [rows, 3] and [4, 5]: the shapes do not broadcast"),
        (|x, _| x.reshape([6]), "Reshape of [rows, 3]: [6] has another number of elements"),
        (|x, _| x.columns(2, 2), "Slice of [rows, 3]: the range passes the end of the axis"),
        (|x, w| Value::concat(&[x, w], 1), "Concat of [rows, 3] and [4, 5]: the other axes differ"),
        (
            |x, _| x.matmul(x.transpose(&[1, 0])),
            "MatMul of [rows, 3] and [3, rows]: a shape can have only one run-time axis",
        ),
        (
            |x, w| x.conv(w, None, Window { size: 3, stride: 1, padding: 0 }),
            "Conv of [rows, 3] and [4, 5]: images must be [n, height, width, channels]",
        ),
    ];
    for (mistake, message) in mistakes {
        let graph = Graph::default();
        let x = graph.input("x", [graph.extent("rows"), 3.into()]);
        let w = graph.input("w", [4, 5]);
        let later = mistake(x, w).softmax().max_pool(2, 2).flatten().mean_all().gradients(&[x, w]);
        assert_eq!(graph.finish(&later).unwrap_err().to_string(), message);
    }
}

fn a_run_refuses_inputs_weights_and_indices_that_do_not_fit(back_end: BackEnd) {
    let mut weights = Weights::default();
    let table = weights.scope(0).param("table", &[3, 2], Init::Constant(1.0));
    let graph = Graph::default();
    let rows = graph.extent("rows");
    let picked = graph.param(&table).gather_rows(graph.input("index", [rows]));
    for mut executor in
        back_end.executors(&graph.finish(&[picked + graph.input("x", [rows, 2.into()])]).unwrap())
    {
        let mut failure = |index: &[f32], x: usize, weights: &Weights| {
            executor.input(0).set(index);
            executor.input(1).set(Tensor::zeros(&[x]).values());
            executor.run(weights).unwrap_err().to_string()
        };
        assert!(
            failure(&[0.0], 4, &weights)
                .starts_with("input x has 4 elements, which does not fit its shape [rows, 2]")
        );
        assert_eq!(failure(&[3.0], 2, &weights), "3 is not the index of one of 3 rows");
        assert_eq!(failure(&[-1.0], 2, &weights), "-1 is not the index of one of 3 rows");
        assert_eq!(failure(&[0.0], 2, &Weights::default()), "the weights lack the parameter table");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_that_is_too_small_or_lost_says_so_and_leaves_the_weights() {
    let gpu = crate::open_gpu();
    let mut weights = Weights::default();
    let count = weights.scope(0).state("count", &[1], 0.0);
    let graph = Graph::default();
    let rows = graph.extent("rows");
    let wide = graph.input("x", [rows, 1.into()]).broadcast_to([rows, (1 << 12).into()]).softmax();
    graph.assign(&count, graph.param(&count) + wide.sum(1).mean_all());
    let mut executor = Executor::with_options(
        &graph.finish(&[]).unwrap(),
        Options { gpu: Some(gpu.clone()), ..Options::default() },
    );
    let mut step = |rows: usize| {
        executor.input(0).set(&vec![0.0; rows]);
        (
            executor.step(&mut weights).map_err(|error| error.to_string()),
            weights.get(&count).values()[0].round(),
        )
    };
    assert_eq!(step(1), (Ok(()), 1.0));
    assert!(step(1 << 20).0.unwrap_err().ends_with("lower batch_size"));
    assert_eq!(step(3), (Ok(()), 2.0));
    gpu.destroy();
    assert!(matches!(step(3), (Err(message), 2.0) if message.starts_with("the GPU ")));
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_that_is_lost_at_any_moment_gives_its_own_error() {
    let mut start = Weights::default();
    let count = start.scope(0).state("count", &[1], 0.0);
    let graph = Graph::default();
    let mean = graph.input("x", [graph.extent("rows")]).mean_all().all_reduce();
    graph.assign(&count, graph.param(&count) + mean);
    let program = graph.finish(&[]).unwrap();
    // The moments are before the executor is made, before each of four steps, and before settling.
    for (lost_at, replicated) in (0..6).flat_map(|moment| [(moment, false), (moment, true)]) {
        let gpu = crate::open_gpu();
        let reach = |moment| {
            if moment == lost_at {
                gpu.destroy();
            }
        };
        reach(0);
        let options = Options { gpu: Some(gpu.clone()), replicated, ..Options::default() };
        let mut executor = Executor::with_options(&program, options);
        let mut weights = start.clone();
        let mut update = || {
            for step in 1..=4 {
                reach(step);
                executor.input(0).set(&vec![1.0; 1000 * step]);
                executor.queue_step(&mut weights, None)?;
            }
            reach(5);
            executor.settle(&mut weights, |_| {})
        };
        for _ in 0..2 {
            let outcome = update();
            assert!(matches!(outcome, Err(RunError::Gpu { .. })), "{lost_at}: {outcome:?}");
        }
        assert_eq!(weights, start);
    }
}
