//! The workloads W1 to W4, and W4 with the `resnet` encoder. `twin.py` does the same work in PyTorch.

use std::time::Duration;

use lanista_device::{Adapter, Executor, Options};
use lanista_graph::{
    Adam, Conv, Distribution, Graph, Init, Linear, NoiseKey, Program, Scope, Shape, Value, Weights, Window,
};
use lanista_parallel::{Collective, DataParallel, Device};

use crate::median;

/// An Adam step on the squared errors of an actor and a critic with separate bodies.
pub struct Workload {
    pub batch: usize,
    /// A vector's length, or an image's height, width and channels.
    pub input: &'static [usize],
    pub hidden: &'static [usize],
    pub actions: usize,
    /// Whether images go through the `resnet` encoder rather than the `simple` one.
    pub residual: bool,
}

pub const W2: Workload =
    Workload { batch: 64, input: &[8], hidden: &[128, 128], actions: 2, residual: false };
pub const W3: Workload = Workload { batch: 2048, input: &[243], hidden: &[512, 512, 512], actions: 39, ..W2 };
pub const W4: Workload = Workload { input: &[84, 84, 3], ..W2 };
pub const RESNET: Workload = Workload { residual: true, ..W4 };

pub struct Network {
    residual: bool,
    convs: Vec<Conv>,
    layers: Vec<Linear>,
}

impl Network {
    pub fn new(scope: &mut Scope<'_>, workload: &Workload, outputs: usize) -> Network {
        let mut convs = Vec::new();
        let mut width = workload.input[0];
        if let &[mut side, _, mut channels] = workload.input {
            let plan = match workload.residual {
                true => [16, 32, 32].map(|out| [(out, 3, 1); 5]).concat(),
                false => vec![(16, 8, 4), (32, 4, 2)],
            };
            for (out, size, stride) in plan {
                let window = Window { size, stride, padding: workload.residual.into() };
                convs.push(Conv::new(&mut scope.at("conv").at(convs.len()), channels, out, window));
                side = (side + 2 * window.padding - size) / stride + 1;
                channels = out;
                if workload.residual && convs.len() % 5 == 1 {
                    side = (side - 3) / 2 + 1;
                }
            }
            width = side * side * channels;
        }
        let mut layers = Vec::new();
        for &next in workload.hidden.iter().chain([&outputs]) {
            layers.push(Linear::new(&mut scope.at(layers.len()), width, next, Init::He(1.0)));
            width = next;
        }
        Network { residual: workload.residual, convs, layers }
    }

    pub fn forward<'g>(&self, x: Value<'g>) -> Value<'g> {
        let block = |x: Value<'g>, pair: &[Conv]| x + pair[1].forward(pair[0].forward(x.swish()).swish());
        let stage = |x, convs: &[Conv]| convs[1..].chunks(2).fold(convs[0].forward(x).max_pool(3, 2), block);
        let features = match self.residual {
            true => self.convs.chunks(5).fold(x, stage).swish(),
            false => self.convs.iter().fold(x, |x, conv| conv.forward(x).leaky_relu(0.01)),
        };
        let first = self.layers[0].forward(features.flatten());
        self.layers[1..].iter().fold(first, |x, layer| layer.forward(x.swish()))
    }
}

impl Workload {
    pub fn trace(&self) -> (Program, Weights) {
        let mut weights = Weights::default();
        let actor = Network::new(&mut weights.scope(1).at("actor"), self, self.actions);
        let critic = Network::new(&mut weights.scope(1).at("critic"), self, 1);
        let params = weights.params().to_vec();
        let adam = Adam::new(&mut weights, "adam", &params);

        let graph = Graph::training();
        let rows = graph.extent("rows");
        let x = graph.input("x", Shape::rows(rows, self.input));
        let actions = graph.input("actions", Shape::rows(rows, &[self.actions]));
        let returns = graph.input("returns", Shape::rows(rows, &[1]));
        let loss = (actor.forward(x) - actions).square().mean_all()
            + (critic.forward(x) - returns).square().mean_all();
        adam.minimize(loss, graph.scalar(3e-4));
        (graph.finish(&[loss]).expect("the workload traces"), weights)
    }

    pub fn fill(&self, executor: &mut Executor, rows: usize) {
        let widths = [self.input.iter().product(), self.actions, 1];
        for (position, width) in widths.into_iter().enumerate() {
            executor.input(position).set(&normal(rows * width));
        }
    }

    /// Ten steps at a time, as an update takes many before it reads anything back.
    pub fn time_step(&self, on_gpu: bool) -> Duration {
        let open_gpu = || Adapter::all().first().expect("there is a GPU").open().expect("the GPU opens");
        let gpu = if on_gpu { Some(open_gpu()) } else { None };
        let (program, mut weights) = self.trace();
        let steps = if on_gpu { 10 } else { 1 };
        let mut executor = Executor::with_options(&program, Options { gpu, ..Options::default() });
        self.fill(&mut executor, self.batch);
        median(|| {
            let queued = (0..steps).try_for_each(|_| executor.queue_step(&mut weights, None));
            queued.and_then(|()| executor.settle(&mut weights, |_| {})).expect("the inputs fit");
        }) / steps
    }

    pub fn time_step_of_two_replicas(&self, round_gradients: bool) -> Duration {
        let (program, weights) = self.trace();
        let rows = self.batch / 2;
        let mut parallel = DataParallel::new(weights, &[Device::Cpu(0), Device::Cpu(1)]);
        median(|| {
            let stepped = parallel.run(|weights, replica| {
                let executor = replica.context.get_or_insert_with("executor", || {
                    let mut executor = Executor::with_options(
                        &program,
                        Options { replicated: true, round_gradients, ..Options::default() },
                    );
                    self.fill(&mut executor, rows);
                    executor
                });
                Ok(replica.group.step(executor, weights, rows)?)
            });
            stepped.expect("the inputs fit");
        })
    }

    /// From tracing the actor to the model's bytes.
    pub fn time_export(&self) -> Duration {
        let mut weights = Weights::default();
        let actor = Network::new(&mut weights.scope(1), self, self.actions);
        median(|| {
            let model = lanista_onnx::export(&weights, &Default::default(), |graph| {
                vec![actor.forward(graph.input("x", Shape::rows(graph.extent("rows"), self.input)))]
            });
            std::hint::black_box(model.and_then(|model| model.to_bytes()).expect("the actor exports"));
        })
    }
}

/// W1: twelve agents through the actor of W2, with the input copied in each time.
pub fn inference() -> Duration {
    let mut weights = Weights::default();
    let actor = Network::new(&mut weights.scope(1), &W2, W2.actions);
    let graph = Graph::default();
    let actions = actor.forward(graph.input("x", Shape::rows(graph.extent("rows"), W2.input)));
    let mut executor = Executor::new(&graph.finish(&[actions]).expect("the workload traces"));
    let observations = normal(12 * W2.input[0]);
    median(|| {
        executor.input(0).set(&observations);
        executor.run(&weights).expect("the input fits");
        std::hint::black_box(executor.output(0));
    })
}

/// What a run on two replicas costs beyond its work: starting the second, and learning that it has ended.
pub fn hand_off() -> Duration {
    let mut parallel = DataParallel::new((), &[Device::Cpu(0), Device::Cpu(1)]);
    median(|| drop(parallel.run(|(), _| Ok(())).expect("the replicas do nothing")))
}

fn normal(count: usize) -> Vec<f32> {
    (0..count as u64).map(|i| NoiseKey::new(count as u64).sample(Distribution::Normal, i)).collect()
}
