//! A training step allocates nothing once its buffers have grown.

use lanista_device::Executor;
use lanista_graph::{Adam, Conv, Distribution, Graph, Init, Linear, Lstm, Shape, Weights, Window};

use crate::wave;

#[test]
fn later_steps_allocate_nothing() {
    let mut weights = Weights::default();
    let mut scope = weights.scope(1);
    let conv = Conv::new(&mut scope.at("conv"), 3, 5, Window { size: 3, stride: 1, padding: 1 });
    let dense = Linear::new(&mut scope.at("dense"), 45, 24, Init::He(1.0));
    let lstm = Lstm::new(&mut scope.at("lstm"), 24, 8);
    let params = weights.params().to_vec();
    let adam = Adam::new(&mut weights, "adam", &params);

    let graph = Graph::training();
    let rows = graph.extent("rows");
    let images = graph.input("images", Shape::rows(rows, &[7, 7, 3]));
    let owner = graph.input("owner", [rows]);
    let x = dense.forward(conv.forward(images).max_pool(3, 2).transpose(&[0, 3, 1, 2]).flatten()).swish();
    let (output, _) =
        lstm.sequences(x.attention(x, x, owner, 4, 0.5), graph.constant(wave(&[1, 16], 0)), owner);
    let loss = (output.softmax() + output.noise_like(Distribution::Normal)).square().mean_all();
    adam.minimize(loss, graph.scalar(1e-3));
    let mut executor = Executor::new(&graph.finish(&[loss, output.sample_categorical()]).unwrap());

    let pixels = wave(&[40 * 147], 0);
    let owners = [0.0; 40];
    let mut step = |rows: usize| {
        executor.input(0).set(&pixels.values()[..rows * 147]);
        executor.input(1).set(&owners[..rows]);
        executor.step(&mut weights).unwrap();
    };
    let sizes = [40, 3, 17];
    assert!(allocation_counter::measure(|| sizes.into_iter().for_each(&mut step)).count_total > 0);
    assert_eq!(allocation_counter::measure(|| sizes.into_iter().for_each(&mut step)).count_total, 0);
}
