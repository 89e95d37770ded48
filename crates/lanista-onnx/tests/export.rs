//! The exporter's options, containers and failures. `checks/test_onnx_library.py` runs its models in ONNX Runtime.

use std::panic::catch_unwind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};

use lanista_device::Executor;
use lanista_graph::{Adam, Graph, Init, Linear, Value, Weights};
use lanista_onnx::{Container, CustomOperator, Model, Options, export};

fn layer(seed: u64) -> (Linear, Weights) {
    let mut weights = Weights::default();
    (Linear::new(&mut weights.scope(seed).at("../layer"), 32, 16, Init::He(1.0)), weights)
}

fn forward<'g>(layer: &Linear, graph: &'g Graph) -> Vec<Value<'g>> {
    vec![layer.forward(graph.input("x", [graph.extent("batch"), 32.into()])).relu()]
}

fn model(seed: u64, options: &Options) -> Result<Model, lanista_onnx::Error> {
    let (layer, weights) = layer(seed);
    export(&weights, options, |graph| forward(&layer, graph))
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn sixteen_threads_export_snapshots_while_training_goes_on() {
    let (layer, mut weights) = layer(1);
    let adam = Adam::new(&mut weights, "adam", &[layer.weight.clone(), layer.bias.clone()]);
    let newest = Mutex::new(weights.clone());
    let done = AtomicBool::new(false);
    let start = Barrier::new(17);
    let exporting = || {
        start.wait();
        let one = |_| {
            let snapshot = newest.lock().unwrap().clone();
            let traced = export(&snapshot, &Options::default(), |graph| {
                assert!(graph.mode().exporting && !graph.mode().training);
                // Training must have moved on before the weights are read.
                while newest.lock().unwrap().get(&layer.weight).shares_data_with(snapshot.get(&layer.weight))
                {
                    std::thread::yield_now();
                }
                forward(&layer, graph)
            });
            let decoded = Model::from_bytes(traced.unwrap().to_bytes().unwrap()).unwrap();
            let stored = |name: &str| {
                decoded
                    .graph
                    .initializers
                    .iter()
                    .find(|tensor| tensor.name == name)
                    .unwrap()
                    .floats()
                    .unwrap()
            };
            [&layer.weight, &layer.bias]
                .iter()
                .all(|param| stored(param.name()) == **snapshot.get(param).values())
        };
        (0..100).all(one)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let graph = Graph::training();
            adam.minimize(forward(&layer, &graph)[0].mean_all() * -1.0, graph.scalar(1e-3));
            let mut executor = Executor::new(&graph.finish(&[]).unwrap());
            executor.input(0).set(&[1.0; 32]);
            start.wait();
            while !done.load(Relaxed) {
                assert!(!graph.mode().exporting);
                executor.step(&mut weights).unwrap();
                *newest.lock().unwrap() = weights.clone();
            }
        });
        let outcomes: Vec<_> =
            [(); 16].map(|()| scope.spawn(exporting)).into_iter().map(|thread| thread.join()).collect();
        done.store(true, Relaxed);
        assert!(outcomes.into_iter().all(Result::unwrap));
    });
}

#[test]
fn an_export_may_nest_and_a_panic_in_one_leaves_nothing_behind() {
    let expected = model(1, &Options::default()).unwrap();
    assert!(
        catch_unwind(|| export(&Weights::default(), &Options::default(), |_| panic!("in the model")))
            .is_err()
    );
    assert!(!Graph::default().mode().exporting);
    let (layer, weights) = layer(1);
    let outer = export(&weights, &Options::default(), |graph| {
        assert_eq!(model(1, &Options::default()).unwrap(), expected);
        forward(&layer, graph)
    });
    assert_eq!(outer.unwrap(), expected);
}

#[test]
fn options_shape_the_text_dump() {
    let (layer, weights) = layer(1);
    let gelu = CustomOperator {
        domain: "com.example".into(),
        version: 2,
        op_type: "Gelu".into(),
        attributes: vec![],
    };
    let options = Options {
        opset: 11,
        input_names: vec!["features".into()],
        output_names: vec!["y".into()],
        dynamic_axes: [(("y".into(), 0), "n".into())].into(),
        include_weights: false,
        custom_operators: [("gelu".into(), gelu)].into(),
        ..Options::default()
    };
    let model = export(&weights, &options, |graph| {
        forward(&layer, graph).into_iter().map(|x| x.swish().composite("gelu", &[x])).collect()
    });
    let expected = r#"opset "" 11
opset "com.example" 2
input features: float32 [batch, 32]
input ../layer/weight: float32 [32, 16]
input ../layer/bias: float32 [16]
output y: float32 [n, 16]
gemm = Gemm(features, ../layer/weight, ../layer/bias, alpha=1, beta=1, transB=0)
relu = Relu(gemm)
y = com.example::Gelu(relu)
"#;
    assert_eq!(model.unwrap().to_string().split_once("IR version 6\n").unwrap().1, expected);
}

#[test]
fn mistakes_are_named() {
    let refusal = |options: Options| model(1, &options).unwrap_err().to_string();
    assert_eq!(refusal(Options { opset: 8, ..Options::default() }), "opset 8 is not one of 9..=18");
    assert_eq!(
        refusal(Options { output_names: vec!["x".into()], ..Options::default() }),
        "the name \"x\" is empty or used twice"
    );
    assert_eq!(
        refusal(Options { input_names: vec!["a".into(), "b".into()], ..Options::default() }),
        "2 input names were given for 1 inputs"
    );
    assert!(
        refusal(Options { dynamic_axes: [(("x".into(), 1), "n".into())].into(), ..Options::default() })
            .starts_with("x has no axis 1")
    );
    let packed = export(&Weights::default(), &Options::default(), |graph| {
        vec![graph.input("x", [2, 2]).scatter_rows(graph.input("i", [2]), 3.into())]
    });
    assert!(packed.unwrap_err().to_string().starts_with("Scatter has no ONNX form"));
}

#[test]
fn a_second_save_leaves_no_stale_weights_and_touches_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    let save_both = |seed| {
        model(seed, &Options::default()).unwrap().save(&folder, Container::Directory).unwrap();
        model(seed, &Options::default())
            .unwrap()
            .save(&folder.join("other.onnx"), Container::ExternalData)
            .unwrap();
        std::fs::write(folder.join("model.onnx.notes.data"), "mine").unwrap();
        names(&folder)
    };
    let first = save_both(1);
    let second = save_both(2);
    assert_eq!((first.len(), second.len(), names(root.path())), (5, 5, vec!["model".to_owned()]));
    assert_eq!(
        first.iter().filter(|name| second.contains(name)).collect::<Vec<_>>(),
        ["model.onnx", "model.onnx.notes.data", "other.onnx"]
    );
}

#[test]
fn a_failed_save_leaves_what_was_there() {
    let root = tempfile::tempdir().unwrap();
    let model = model(1, &Options::default()).unwrap();
    std::fs::create_dir_all(root.path().join("folder/inner")).unwrap();
    std::fs::write(root.path().join("file"), "mine").unwrap();
    assert!(
        model
            .save(&root.path().join("file"), Container::Directory)
            .unwrap_err()
            .to_string()
            .starts_with("cannot write")
    );
    assert!(
        [Container::File, Container::Zip]
            .into_iter()
            .all(|container| model.save(&root.path().join("folder"), container).is_err())
    );
    assert_eq!(
        (names(root.path()), std::fs::read(root.path().join("file")).unwrap()),
        (vec!["file".to_owned(), "folder".to_owned()], b"mine".into())
    );
}
