//! One model with every exportable operation, written at every opset and in every way.

use std::path::Path;

use lanista_device::Executor;
use lanista_graph::{
    Conv, Distribution, Graph, Init, Linear, Lstm, NoiseKey, Shape, Tensor, Value, Weights, Window,
};
use lanista_onnx::{Attribute, Container, CustomOperator, OPSETS, Options, export};
use serde_json::json;

use crate::Result;

const ROWS: usize = 3;

struct Everything {
    conv: Conv,
    dense: Linear,
    lstm: Lstm,
}

impl Everything {
    fn forward<'g>(&self, graph: &'g Graph) -> Vec<Value<'g>> {
        let rows = graph.extent("batch");
        let images = graph.input("images", Shape::rows(rows, &[9, 7, 2]));
        let memory = graph.input("memory", Shape::rows(rows, &[1, 6]));
        let maps = self.conv.forward(images).leaky_relu(0.1).max_pool(3, 2);
        let x = self.dense.forward((maps + maps.swish() * 0.5).flatten()).layer_norm();
        let (hidden, memory) = self.lstm.step(x.dropout(0.5), memory);
        let cube = x.reshape(Shape::rows(rows, &[2, 4]));
        let scores = cube.matmul(cube.transpose(&[0, 2, 1])).softmax();
        let ramp = graph.constant(Tensor::from_fn(&[8], |i| i as f32)).tanh();
        let mixed = (x.abs() + 1.0).sqrt().ln().min(ramp).max(-x.exp()).clip(-0.5, 0.3) / graph.size(rows)
            - x.less(ramp) * x.relu();
        let picked = graph.param(&self.dense.weight).gather_rows(x.argmax().reshape([rows]));
        let smooth = x.softplus().composite("softplus", &[x]);
        let joined = Value::concat(
            &[hidden.sigmoid().detach(), ramp.broadcast_to(x.shape()).columns(2, 3), x.sum(1)],
            1,
        );
        let drawn = (x.less(ramp) * 1e4).sum(1).broadcast_to([rows, 1.into()]).sample_categorical()
            + x.noise_like(Distribution::Normal).sum(1) * 0.0;
        vec![
            memory,
            scores,
            mixed,
            picked,
            smooth,
            joined,
            x.argmax(),
            x.mean_all(),
            ramp,
            images,
            drawn,
            maps,
            maps,
        ]
    }
}

/// Returns the inputs, the weights, and what Lanista's own executor makes of them.
pub fn write(folder: &Path) -> Result<serde_json::Value> {
    let mut weights = Weights::default();
    let scope = &mut weights.scope(1);
    let conv = Conv::new(&mut scope.at("conv"), 2, 16, Window { size: 3, stride: 1, padding: 1 });
    let model = Everything {
        conv,
        dense: Linear::new(&mut scope.at("dense"), 192, 8, Init::He(1.0)),
        lstm: Lstm::new(&mut scope.at("../lstm"), 8, 3),
    };
    let save = |name: &str, options: Options, container| {
        export(&weights, &options, |graph| model.forward(graph))?.save(&folder.join(name), container)
    };

    for opset in OPSETS {
        save(
            &format!("opset{opset}.onnx"),
            Options { opset, transpose_weights: opset % 2 == 0, ..Options::default() },
            Container::File,
        )?;
        save(
            &format!("unfolded{opset}.onnx"),
            Options { opset, fold_constants: false, ..Options::default() },
            Container::File,
        )?;
    }
    save("weightless.onnx", Options { include_weights: false, ..Options::default() }, Container::File)?;
    save("training.onnx", Options { training: true, ..Options::default() }, Container::File)?;
    let attributes = vec![Attribute::float("alpha", 1.0), Attribute::float("beta", 1.0)];
    let softplus = CustomOperator {
        domain: String::new(),
        version: 1,
        op_type: "ParametricSoftplus".into(),
        attributes,
    };
    save(
        "custom.onnx",
        Options { opset: 9, custom_operators: [("softplus".into(), softplus)].into(), ..Options::default() },
        Container::File,
    )?;
    let containers = [
        ("external.onnx", Container::ExternalData),
        ("directory", Container::Directory),
        ("stored.zip", Container::Zip),
        ("deflated.zip", Container::CompressedZip),
    ];
    containers.into_iter().try_for_each(|(name, container)| save(name, Options::default(), container))?;

    let graph = Graph::default();
    let program = graph.finish(&model.forward(&graph))?;
    let mut executor = Executor::new(&program);
    let inputs = [9 * 7 * 2, 6].map(|width| {
        (0..ROWS * width)
            .map(|i| NoiseKey::new(2).sample(Distribution::Normal, i as u64))
            .collect::<Vec<f32>>()
    });
    executor.inputs().iter_mut().zip(&inputs).for_each(|(buffer, values)| buffer.set(values));
    executor.run(&weights)?;
    let outputs: Vec<&[f32]> =
        (0..program.outputs().len()).map(|position| executor.output(position)).collect();
    Ok(
        json!({"inputs": {"images": inputs[0], "memory": inputs[1]}, "weights": crate::tensors(&weights), "outputs": outputs}),
    )
}
