//! Trains a classifier of two spirals on two replicas. After each epoch, the engine exports a snapshot while
//! the next epoch trains.
//!
//! `cargo run --release -p lanista-parallel --example classifier -- spirals.onnx`

use std::sync::Arc;

use lanista_device::{Executor, Options};
use lanista_engine::{Config, Engine, Lane, Task};
use lanista_graph::{Adam, Distribution, Graph, Init, Linear, NoiseKey, Tensor, Value, Weights};
use lanista_onnx::Container;
use lanista_parallel::{Cause, Collective, DataParallel, Device, LoaderOptions};

struct Classifier([Linear; 3]);

impl Classifier {
    fn probabilities<'g>(&self, graph: &'g Graph) -> Value<'g> {
        let [first, second, head] = &self.0;
        let points = graph.input("points", [graph.extent("batch"), 2.into()]);
        head.forward(second.forward(first.forward(points).swish()).swish().dropout(0.05)).softmax()
    }
}

fn spirals(key: NoiseKey) -> Vec<Tensor> {
    let points = Tensor::from_fn(&[64, 2], |i| {
        let angle = 0.5 + 8.0 * key.sample(Distribution::Uniform, i as u64 / 2);
        let arm = if i / 2 % 2 == 0 { 0.4 } else { -0.4 };
        arm * angle * if i % 2 == 0 { angle.cos() } else { angle.sin() }
    });
    vec![points, Tensor::from_fn(&[64, 1], |i| (i % 2) as f32)]
}

fn main() -> Result<(), Cause> {
    let path = std::env::args().nth(1).ok_or("give the path of the .onnx file to write")?;
    let mut weights = Weights::default();
    let mut layer =
        |name, inputs, outputs| Linear::new(&mut weights.scope(1).at(name), inputs, outputs, Init::He(1.0));
    let model = Arc::new(Classifier([layer("first", 2, 64), layer("second", 64, 64), layer("head", 64, 2)]));
    let params = weights.params().to_vec();
    let adam = Adam::new(&mut weights, "adam", &params);

    let graph = Graph::training();
    let probabilities = model.probabilities(&graph);
    let labels = graph.input("labels", [probabilities.rows(), 1.into()]).one_hot(2);
    adam.minimize(-((probabilities * labels).sum(1) + 1e-7).ln().mean_all(), graph.scalar(5e-3));
    let program = graph.finish(&[(probabilities.argmax().one_hot(2) * labels).sum(1).mean_all()])?;

    let engine = Engine::new(Config::default());
    let file = engine.variable();
    let mut parallel = DataParallel::new(weights, &[Device::Cpu(0), Device::Cpu(1)]);
    for epoch in 0..5 {
        let batches = (0..400).map(move |index| Ok(spirals(NoiseKey::new(epoch).with(index))));
        let accuracies = parallel.epoch(batches, LoaderOptions::default(), |weights, loader, replica| {
            let options = Options { replicated: true, ..Options::default() };
            let executor =
                replica.context.get_or_insert_with("executor", || Executor::with_options(&program, options));
            for batch in loader {
                let batch = batch?;
                executor
                    .inputs()
                    .iter_mut()
                    .zip(&batch.tensors)
                    .for_each(|(input, tensor)| input.set(tensor.values()));
                replica.group.step(executor, weights, batch.rows)?;
            }
            Ok(executor.output(0)[0])
        })?;
        println!("epoch {epoch}: accuracy on each replica's last batch {accuracies:.2?}");

        let model = model.clone();
        let snapshot = parallel.models()[0].clone();
        let path = path.clone();
        engine.push(Task::on(Device::Cpu(0)).lane(Lane::Copy).name("export").writes(file), move |_| {
            let exported = lanista_onnx::export(&snapshot, &Default::default(), |graph| {
                vec![model.probabilities(graph)]
            })?;
            Ok(exported.save(path.as_ref(), Container::File)?)
        })?;
    }
    Ok(engine.stop()?)
}
