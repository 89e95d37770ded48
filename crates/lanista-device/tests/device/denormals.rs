//! The CPU keeps no denormal number, since Intel's processors are very slow on them.

use lanista_graph::{Adam, Graph, Init, Linear, Tensor, Weights};

use crate::{BackEnd, run, wave};

#[track_caller]
fn assert_no_denormal(what: &str, values: &[f32]) {
    assert_eq!(values.iter().find(|value| value.is_subnormal()), None, "in {what}");
}

/// Steps through the whole range in which exponential tails underflow.
fn tails(shape: &[usize]) -> Tensor {
    let count: usize = shape.iter().product();
    Tensor::from_fn(shape, |i| -110.0 * (i * 37 % count) as f32 / count as f32)
}

#[test]
fn adam_stores_none_while_saturated_or_after_its_gradients_end() {
    let mut start = Weights::default();
    let layer = Linear::new(&mut start.scope(1), 3, 64, Init::He(1.0));
    let adam = Adam::new(&mut start, "adam", &[layer.weight.clone(), layer.bias.clone()]);
    let graph = Graph::training();
    let x = graph.input("x", [4, 3]);
    let scale = graph.input("scale", [1]);
    let activations = (layer.forward(x) + graph.constant(tails(&[64]))).swish();
    adam.minimize((activations * scale).mean_all(), graph.scalar(1e-4));
    for mut executor in BackEnd::Cpu.executors(&graph.finish(&[]).unwrap()) {
        let mut weights = start.clone();
        executor.input(0).set(wave(&[4, 3], 0).values());
        // The mean square keeps 0.999 of itself each step, so this many take it from one to zero.
        for step in 0..90_000 {
            executor.input(1).set(&[if step < 100 { 1.0 } else { 0.0 }]);
            executor.step(&mut weights).unwrap();
            if step < 1000 || step % 100 == 0 {
                for (param, tensor) in weights.iter() {
                    assert_no_denormal(param.name(), tensor.values());
                }
            }
        }
        let moments: Vec<_> =
            weights.iter().filter(|(param, _)| !param.is_trainable() && !param.shape().is_empty()).collect();
        assert_eq!(moments.len(), 4);
        assert!(moments.iter().all(|(_, tensor)| tensor.values().iter().all(|&moment| moment == 0.0)));
    }
}

#[test]
fn tails_and_their_gradients_hold_none() {
    let graph = Graph::default();
    let x = graph.input("x", [64, 64]);
    let mut outputs = Vec::new();
    for y in [x.exp(), x.sigmoid(), x.swish(), x.softmax(), x.exp() / 3e4] {
        outputs.push(y);
        outputs.extend((y * 1e-3).square().gradients(&[x]));
        outputs.extend((y * 1e-3).gradients(&[x]));
    }
    for mut executor in BackEnd::Cpu.executors(&graph.finish(&outputs).unwrap()) {
        for (position, output) in run(&mut executor, &[tails(&[64, 64])], outputs.len()).iter().enumerate() {
            assert_no_denormal(&format!("output {position}"), output);
        }
    }
}

#[test]
fn an_lstm_forgets_its_cell_and_its_gradient_without_any() {
    const STEPS: usize = 200;
    let graph = Graph::default();
    let gates = graph.input("gates", [STEPS, 4]);
    let weight = graph.constant(Tensor::zeros(&[1, 4]));
    let memory = graph.constant(Tensor::new(&[1, 2], &[1.0, 1.0]));
    let states = gates.lstm(weight, memory, graph.constant(Tensor::zeros(&[STEPS])));
    let gradient = states.slice(0, STEPS - 1, 1).gradients(&[gates])[0];
    for mut executor in BackEnd::Cpu.executors(&graph.finish(&[states, gradient]).unwrap()) {
        // With all gates at zero, the cell halves at each step, and so does its gradient on the way back.
        for output in run(&mut executor, &[Tensor::zeros(&[STEPS, 4])], 2) {
            assert!(output.iter().any(|value| value.is_normal() && value.abs() < 1e-37));
            assert_no_denormal("the LSTM", &output);
        }
    }
}
