//! Each operation's value, gradient and second derivative. `checks/operations.py` has the same cases.

use std::collections::HashMap;

use lanista_graph::{Adam, Graph, Program, Tensor, Value, Weights, Window};

use crate::{BackEnd, assert_close, run, wave};

on_each_back_end!(
    values_and_two_orders_of_gradients_are_pytorchs,
    adam_takes_pytorchs_steps_from_tiny_gradients_to_large,
);

type Case = (&'static str, &'static [&'static [usize]], for<'g> fn(&[Value<'g>]) -> Value<'g>);

const ONE: &[&[usize]] = &[&[3, 7]];
const PAIR: &[&[usize]] = &[&[3, 7], &[3, 7]];
const FIRST_ORDER_ONLY: [&str; 3] = ["attention", "lstm", "fused_layer_norm"];
/// Finite differences cannot see a detached path.
const NOT_A_TRUE_GRADIENT: &str = "detach";

const CASES: &[Case] = &[
    ("neg", ONE, |x| -x[0]),
    ("abs", ONE, |x| x[0].abs()),
    ("exp", ONE, |x| x[0].exp()),
    ("ln", ONE, |x| (x[0] + 2.0).ln()),
    ("sqrt", ONE, |x| (x[0] + 2.0).sqrt()),
    ("sigmoid", ONE, |x| x[0].sigmoid()),
    ("tanh", ONE, |x| x[0].tanh()),
    ("swish", ONE, |x| x[0].swish()),
    ("softplus", ONE, |x| x[0].softplus()),
    ("relu", ONE, |x| x[0].relu()),
    ("leaky_relu", ONE, |x| x[0].leaky_relu(0.1)),
    ("clip", ONE, |x| x[0].clip(-0.5, 0.8)),
    ("add_row", &[&[3, 7], &[7]], |x| x[0] + x[1]),
    ("sub_column", &[&[3, 7], &[3, 1]], |x| x[0] - x[1]),
    ("mul_gaps", &[&[2, 3, 2, 5], &[2, 1, 2, 1]], |x| x[0] * x[1]),
    ("div_outer", &[&[3, 1], &[1, 7]], |x| x[0] / (x[1] + 2.0)),
    ("min", PAIR, |x| x[0].min(x[1])),
    ("max", PAIR, |x| x[0].max(x[1])),
    ("less", PAIR, |x| x[0].less(x[1]) * x[0] * x[1]),
    ("detach", PAIR, |x| x[0].detach() * x[1] + x[0]),
    ("broadcast", &[&[3, 1]], |x| x[0].broadcast_to([2, 3, 4])),
    ("reshape", &[&[3, 8]], |x| x[0].reshape([6, 4]).sum(1)),
    ("transpose", &[&[2, 3, 4]], |x| x[0].transpose(&[2, 0, 1])),
    ("slice", &[&[2, 5, 3]], |x| x[0].slice(1, 1, 3)),
    ("concat", &[&[3, 2], &[3, 1], &[3, 4]], |x| Value::concat(x, 1)),
    ("gather", &[&[3, 4]], |x| x[0].gather_rows(owners(x[0]))),
    ("scatter", &[&[6, 4]], |x| x[0].scatter_rows(owners(x[0]), 4.into())),
    ("sum", &[&[3, 5, 2]], |x| x[0].sum(1)),
    ("mean", &[&[3, 19]], |x| x[0].mean(0)),
    ("mean_all", &[&[3, 19]], |x| x[0].mean_all()),
    ("softmax", ONE, |x| x[0].softmax()),
    ("argmax", ONE, |x| x[0].argmax().one_hot(7) * x[0]),
    ("layer_norm", ONE, |x| x[0].layer_norm()),
    ("fused_layer_norm", &[&[3, 37]], |x| x[0].fused_layer_norm()),
    ("rebin", ONE, |x| {
        let fixed = |phase| x[0].graph().constant(wave(&[3, 7], phase));
        fixed(1).rebin(fixed(2) * 4.0 + 3.0) * x[0]
    }),
    ("linear", &[&[3, 7], &[7, 5], &[5]], |x| x[0].linear(x[1], x[2])),
    ("linear_batched", &[&[2, 3, 4], &[4, 5], &[5]], |x| x[0].linear(x[1], x[2])),
    ("matmul_batched", &[&[2, 2, 3, 4], &[2, 2, 4, 2]], |x| x[0].matmul(x[1])),
    ("conv_strided", &[&[2, 7, 6, 2], &[3, 3, 2, 3], &[3]], |x| conv(x, 2, 0)),
    ("conv_padded", &[&[2, 3, 5, 2], &[3, 3, 2, 2], &[2]], |x| conv(x, 1, 1)),
    ("max_pool", &[&[1, 7, 6, 2]], |x| x[0].max_pool(3, 2)),
    ("attention", &[&[6, 4], &[6, 4], &[6, 4]], |x| x[0].attention(x[1], x[2], owners(x[0]), 2, 0.7)),
    ("lstm", &[&[6, 12], &[3, 12]], |x| {
        x[0].lstm(x[1], x[0].graph().constant(wave(&[3, 6], 9)), owners(x[0]))
    }),
];

fn owners(beside: Value<'_>) -> Value<'_> {
    beside.graph().constant(Tensor::new(&[6], &[0.0, 0.0, 0.0, 1.0, 2.0, 2.0]))
}

fn conv<'g>(x: &[Value<'g>], stride: usize, padding: usize) -> Value<'g> {
    x[0].conv(x[1], Some(x[2]), Window { size: 3, stride, padding })
}

/// The outputs are the value, the probe's gradients, any second derivatives, and the probe.
fn trace(&(name, shapes, function): &Case) -> (Program, Vec<Tensor>) {
    let graph = Graph::default();
    let inputs: Vec<Value<'_>> = shapes.iter().map(|&shape| graph.input("x", shape)).collect();
    let value = function(&inputs);
    let probe = (value * graph.constant(wave(&value.shape().fixed().unwrap(), 7))).tanh();
    let first = probe.gradients(&inputs);
    let mut outputs = [&[value], &first[..]].concat();
    if !FIRST_ORDER_ONLY.contains(&name) {
        let norm = first.iter().map(|gradient| gradient.square().sum_all()).reduce(|a, b| a + b);
        outputs.extend(norm.unwrap().gradients(&inputs));
    }
    outputs.push(probe);
    (
        graph.finish(&outputs).unwrap(),
        shapes.iter().enumerate().map(|(phase, shape)| wave(shape, phase)).collect(),
    )
}

fn pytorch() -> HashMap<String, Vec<Vec<f32>>> {
    serde_json::from_str(include_str!("pytorch.json")).unwrap()
}

fn values_and_two_orders_of_gradients_are_pytorchs(back_end: BackEnd) {
    let pytorch = pytorch();
    for case in CASES {
        let (program, inputs) = trace(case);
        let expected = &pytorch[case.0];
        assert_eq!(expected.len() + 1, program.outputs().len());
        for mut executor in back_end.executors(&program) {
            for (position, actual) in run(&mut executor, &inputs, expected.len()).iter().enumerate() {
                assert_close(&format!("{} output {position}", case.0), actual, &expected[position], 2e-5);
            }
        }
    }
}

#[test]
fn gradients_are_finite_differences() {
    const STEP: f32 = 1e-3;
    for case in CASES.iter().filter(|case| case.0 != NOT_A_TRUE_GRADIENT) {
        let (program, inputs) = trace(case);
        let mut executor = lanista_device::Executor::new(&program);
        let outputs = program.outputs().len();
        let analytic = run(&mut executor, &inputs, outputs);
        for (position, input) in inputs.iter().enumerate() {
            let mut probe_at = |element: usize, shift: f32| -> f64 {
                let mut moved = inputs.clone();
                moved[position].values_mut()[element] += shift;
                run(&mut executor, &moved, outputs)[outputs - 1].iter().map(|&x| f64::from(x)).sum()
            };
            let slope = |element| (probe_at(element, STEP) - probe_at(element, -STEP)) as f32 / (2.0 * STEP);
            let numeric: Vec<f32> = (0..input.values().len()).map(slope).collect();
            assert_close(&format!("{} input {position}", case.0), &analytic[1 + position], &numeric, 2e-3);
        }
    }
}

fn adam_takes_pytorchs_steps_from_tiny_gradients_to_large(back_end: BackEnd) {
    let mut start = Weights::default();
    let param = start.scope(0).param_from("w", wave(&[2, 9], 0));
    let adam = Adam::new(&mut start, "adam", std::slice::from_ref(&param));
    let graph = Graph::training();
    let sizes = graph.constant(Tensor::from_fn(&[9], |i| 10f32.powf(-9.0 + 1.125 * i as f32)));
    adam.minimize(graph.param(&param).square() * graph.input("x", [2, 9]) * sizes, graph.scalar(0.05));
    for mut executor in back_end.executors(&graph.finish(&[]).unwrap()) {
        let mut weights = start.clone();
        for (step, expected) in pytorch()["adam"].iter().enumerate() {
            executor.input(0).set(wave(&[2, 9], step + 1).values());
            executor.step(&mut weights).unwrap();
            assert_close(&format!("step {step}"), weights.get(&param).values(), expected, 1e-6);
        }
    }
    assert_eq!(start.get(&param), &wave(&[2, 9], 0), "a snapshot is never written");
}
