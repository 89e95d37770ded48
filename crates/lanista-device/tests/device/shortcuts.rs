//! The CPU's ways of saving time and memory, held to its plain way.

use lanista_device::{Executor, Instructions, Options, RunError};
use lanista_graph::{Adam, Graph, Init, Linear, Program, Shape, Weights, Window};

use crate::{BackEnd, assert_close, run, wave};

on_each_back_end!(a_large_weight_steps_the_same_in_strips,);

fn replicated(program: &Program) -> Executor {
    Executor::with_options(program, Options { replicated: true, ..Options::default() })
}

/// Adam on one dense layer. Its moments follow the gradient, so the weights show any error in that.
fn dense_step(inputs: usize, outputs: usize) -> (Program, Weights) {
    let mut weights = Weights::default();
    let layer = Linear::new(&mut weights.scope(1), inputs, outputs, Init::He(1.0));
    let adam = Adam::new(&mut weights, "adam", &[layer.weight.clone(), layer.bias.clone()]);
    let graph = Graph::training();
    let loss =
        layer.forward(graph.input("x", [graph.extent("rows"), inputs.into()])).square().sum(1).mean_all();
    adam.minimize(loss, graph.scalar(1e-6));
    (graph.finish(&[loss.all_reduce()]).unwrap(), weights)
}

fn assert_same_weights(actual: &Weights, expected: &Weights) {
    for (param, tensor) in expected.iter() {
        assert_close(param.name(), actual.get(param).values(), tensor.values(), 1e-5);
    }
}

#[test]
fn a_batch_in_uneven_pieces_gives_the_step_and_the_loss_of_the_whole() {
    let (program, start) = dense_step(7, 5);
    let mut whole = Executor::new(&program);
    let mut in_pieces = replicated(&program);
    let mut expected = start.clone();
    let mut actual = start;
    for (phase, cuts) in [&[0, 3, 4, 15, 20][..], &[0, 20], &[0, 19, 20]].into_iter().enumerate() {
        let x = wave(&[20, 7], phase);
        whole.input(0).set(x.values());
        whole.step(&mut expected).unwrap();
        for piece in cuts.windows(2) {
            in_pieces.input(0).set(&x.values()[7 * piece[0]..7 * piece[1]]);
            match piece[1] {
                20 => in_pieces.step(&mut actual).unwrap(),
                end => in_pieces.accumulate(&actual, (end - piece[0]) as f32 / 20.0).unwrap(),
            }
        }
        assert_close("loss", in_pieces.output(0), whole.output(0), 1e-6);
        assert_same_weights(&actual, &expected);
    }
}

#[test]
fn pieces_are_refused_where_one_mean_needs_another() {
    let graph = Graph::default();
    let x = graph.input("x", [graph.extent("rows")]);
    let variance = (x - x.mean_all().all_reduce()).square().mean_all().all_reduce();
    let outcome = replicated(&graph.finish(&[variance]).unwrap()).accumulate(&Weights::default(), 0.5);
    assert!(matches!(outcome, Err(RunError::Indivisible)));
}

/// With an exchange between them, a gradient is whole before its step begins.
fn a_large_weight_steps_the_same_in_strips(back_end: BackEnd) {
    for (inputs, outputs, rows) in [(1031, 517, 3), (37, 16_648, 2), (9001, 64, 5), (37, 16_648, 9)] {
        let (program, start) = dense_step(inputs, outputs);
        let stepped = |mut executor: Executor| {
            let mut weights = start.clone();
            executor.input(0).set(wave(&[rows, inputs], 0).values());
            executor.step(&mut weights).unwrap();
            weights
        };
        let expected = stepped(replicated(&program));
        back_end
            .executors(&program)
            .into_iter()
            .for_each(|executor| assert_same_weights(&stepped(executor), &expected));
    }
}

/// How far rounding moves each gradient of some networks, as a share of its length. It must not move their values.
fn rounding_errors(instructions: Instructions) -> Vec<f64> {
    let mut errors = Vec::new();
    for (images, channels, hidden, outputs) in [(101, 3, 67, 131), (64, 16, 128, 300), (531, 1, 600, 65)] {
        let graph = Graph::training();
        let shapes =
            [vec![images, 6, 7, channels], vec![3, 3, channels, 5], vec![210, hidden], vec![hidden, outputs]];
        let [x, filter, first, second] =
            shapes.each_ref().map(|shape| graph.input("x", Shape::from(&shape[..])));
        let maps = x.conv(filter, None, Window { size: 3, stride: 1, padding: 1 });
        let y = maps.flatten().matmul(first).swish().matmul(second);
        let results = [vec![y], y.square().gradients(&[filter, first, second])].concat();
        let program = graph.finish(&results).unwrap();
        let inputs = [0, 1, 2, 3].map(|at| wave(&shapes[at], at));
        let [exact, rounded] = [false, true].map(|round_gradients| {
            let options = Options { round_gradients, instructions, ..Options::default() };
            run(&mut Executor::with_options(&program, options), &inputs, 4)
        });
        assert_eq!(exact[0], rounded[0]);
        for (exact, rounded) in exact.iter().zip(&rounded).skip(1) {
            let squares = |f: fn(f64, f64) -> f64| {
                exact.iter().zip(rounded).map(|(&a, &b)| f(a.into(), b.into()).powi(2)).sum::<f64>()
            };
            errors.push((squares(|a, b| a - b) / squares(|a, _| a)).sqrt());
        }
    }
    errors
}

#[test]
fn rounding_moves_nothing_where_it_is_not_offered() {
    let without = Instructions::available().into_iter().find(|set| !set.can_round_gradients()).unwrap();
    assert_eq!(rounding_errors(without), [0.0; 9]);
}

#[test]
#[ignore = "needs an AMD processor with AVX-512 BF16"]
fn bfloat16_moves_only_gradients_and_by_under_half_a_percent() {
    assert!(Instructions::default().can_round_gradients(), "this processor does not round gradients");
    let errors = rounding_errors(Instructions::default());
    assert!(errors.iter().all(|&error| error > 0.0 && error < 5e-3), "{errors:?}");
}
