//! The checker, on Unity's own models and on damaged ones of Lanista's.

use lanista_games::Line;
use lanista_onnx::proto::Tensor;
use lanista_onnx::{Attribute, Model};
use lanista_rl::env::{BehaviorSpec, SensorKind};
use lanista_rl::settings::{Memory, Settings};
use lanista_rl::state::State;
use lanista_unity::{Package, check, export};

const BARRACUDA: Package = Package(2, 3, 0);
const SENTIS: Package = Package(3, 0, 0);

#[test]
#[ignore = "needs the shared data"]
fn unitys_own_models_in_the_shared_data_pass_except_for_their_known_faults() {
    for (folder, package) in [("package-2.3.0", BARRACUDA), ("package-3.0.0", SENTIS)] {
        let entries = crate::shared_data(&format!("unity-models/{folder}")).read_dir().unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "onnx"));
        assert!(!paths.is_empty(), "{folder} has no models");
        for path in paths {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let problems =
                check(&Model::from_bytes(std::fs::read(&path).unwrap()).unwrap(), package).join("; ");
            let expected = match (package, name) {
                (BARRACUDA, "discrete1vis0vec_2_3action_obsolete_recurr_v1_0") => {
                    "refuses model version 2 with memory"
                }
                (BARRACUDA, _) | (_, "discrete1vis0vec_2_3action_v1_0" | "discrete_rank2_vector_v2_0") => "",
                (_, "hybrid0vis8vec_2c_2_3d_v2_0") => "memory_size is 0, which does not match",
                _ => "nothing produces the output",
            };
            assert!(
                problems.contains(expected) && problems.is_empty() == expected.is_empty(),
                "{folder}/{name}: {problems}"
            );
        }
    }
}

#[test]
fn each_kind_of_damage_is_found() {
    fn node<'m>(model: &'m mut Model, op: &str) -> &'m mut lanista_onnx::proto::Node {
        model.graph.nodes.iter_mut().find(|node| node.op_type == op).unwrap()
    }
    type Damage = fn(&mut Model);
    let cases: [(Package, Damage, &str); 12] = [
        (SENTIS, |model| model.opsets[0].version = 18, "opset 18 is outside"),
        (SENTIS, |model| model.opsets[0].version = 11, "Clip's bounds are in the form of another opset"),
        (SENTIS, |model| model.graph.nodes.reverse(), "is used before anything produces it"),
        (SENTIS, |model| node(model, "LSTM").op_type = "GRU".into(), "lacks the operator \"GRU\""),
        (SENTIS, |model| node(model, "Softmax").attributes.clear(), "Softmax needs the attribute axis"),
        (
            SENTIS,
            |model| node(model, "Multinomial").attributes.push(Attribute::float("seed", 1.0)),
            "has a seed",
        ),
        (
            SENTIS,
            |model| model.graph.outputs.retain(|output| output.name != "memory_size"),
            "memory_size must be a stored float32 constant",
        ),
        (
            SENTIS,
            |model| model.graph.outputs.retain(|output| output.name != "discrete_actions"),
            "takes the model to have discrete_actions",
        ),
        (
            SENTIS,
            |model| model.graph.outputs.last_mut().unwrap().kind.tensor.shape.dims.truncate(2),
            "Sentis loses the memory",
        ),
        (
            SENTIS,
            |model| model.graph.inputs[0].kind.tensor.shape.dims[0].length = Some(1),
            "only its first axis variable",
        ),
        (
            BARRACUDA,
            |model| node(model, "Gemm").attributes[0] = Attribute::float("alpha", 2.0),
            "ignores Gemm's alpha",
        ),
        (
            BARRACUDA,
            |model| node(model, "RandomNormalLike").inputs[0] = "memory_size".into(),
            "would freeze the noise",
        ),
    ];
    let mut settings = Settings::default();
    settings.network_settings.memory = Some(Memory::default());
    let state = State::new(Line::new(&[SensorKind::Vector { len: 3 }], 1, 2).spec, settings, 1).unwrap();
    for (package, damage, expected) in cases {
        let mut model = export(&state.model, &state.weights, package).unwrap();
        damage(&mut model);
        let problems = check(&model, package).join("; ");
        assert!(problems.contains(expected), "{expected}: {problems}");
    }
}

const VECTOR: SensorKind = SensorKind::Vector { len: 3 };
const IMAGE: SensorKind = SensorKind::Image { height: 20, width: 20, channels: 1 };

fn exported(spec: BehaviorSpec, settings: Settings, package: Package) -> Model {
    let state = State::new(spec, settings, 1).unwrap();
    export(&state.model, &state.weights, package).unwrap()
}

#[test]
fn deterministic_training_exports_the_same_model_which_samples() {
    let mut deterministic = Settings::default();
    deterministic.network_settings.deterministic = true;
    for package in [Package(1, 9, 1), BARRACUDA, SENTIS] {
        let spec = Line::new(&[VECTOR], 1, 2).spec;
        let model = exported(spec.clone(), deterministic.clone(), package);
        assert!(model == exported(spec, Settings::default(), package));
        let has = |op: &str| model.graph.nodes.iter().any(|node| node.op_type == op);
        assert!(has("RandomNormalLike"));
        assert_eq!(has("Multinomial"), package >= BARRACUDA);
    }
}

/// Has `output` computed by a copy of the last `depth` nodes behind `original`, with copies of their scalars.
fn compute_alike(model: &mut Model, output: &str, original: &str, depth: usize) {
    model.graph.nodes.retain(|node| node.outputs[0] != output);
    let mut copy = model.graph.nodes.iter().find(|node| node.outputs[0] == original).unwrap().clone();
    copy.outputs[0] = output.into();
    for input in &mut copy.inputs {
        let original = input.clone();
        if let Some(scalar) = model.graph.initializers.iter().find(|tensor| tensor.name == original) {
            input.push_str(" again");
            model.graph.initializers.push(Tensor { name: input.clone(), ..scalar.clone() });
        } else if depth > 1 {
            input.push_str(" again");
            compute_alike(model, input, &original, depth - 1);
        }
    }
    model.graph.nodes.push(copy);
}

#[test]
fn outputs_that_sentis_would_merge_are_found() {
    let sound = exported(Line::new(&[VECTOR], 1, 2).spec, Settings::default(), SENTIS);
    for actions in ["discrete_actions", "continuous_actions"] {
        let mut model = sound.clone();
        compute_alike(&mut model, actions, &format!("deterministic_{actions}"), 2);
        let problems = check(&model, SENTIS);
        assert!(problems.len() == 1 && problems[0].contains("Sentis 2.1 merges them"), "{problems:?}");
        assert_eq!(check(&model, BARRACUDA), [""; 0]);
    }

    let mut two_draws = sound;
    compute_alike(&mut two_draws, "deterministic_discrete_actions", "discrete_actions", 2);
    assert_eq!(check(&two_draws, SENTIS), [""; 0]);
}

#[test]
fn layers_whose_weights_old_barracudas_would_scramble_are_found_and_not_exported() {
    // The sensors, and whether one `Gemm` over all of them survives in packages 1.3 and 1.4.
    let cases: [(&[SensorKind], [bool; 2]); 5] = [
        (&[IMAGE], [true, true]),
        (&[IMAGE, VECTOR], [false, true]),
        (&[IMAGE, IMAGE], [false, true]),
        (&[VECTOR, VECTOR], [true, false]),
        (&[VECTOR, IMAGE, VECTOR], [false, false]),
    ];
    for normalize in [false, true] {
        let mut settings = Settings::default();
        settings.network_settings.normalize = normalize;
        for (sensors, survives) in cases {
            let spec = Line::new(sensors, 1, 0).spec;
            let joined = exported(spec.clone(), settings.clone(), Package(1, 7, 0));
            for (package, survives) in [Package(1, 3, 0), Package(1, 4, 0)].into_iter().zip(survives) {
                let problems = check(&joined, package).join("; ");
                assert_eq!(problems.is_empty(), survives, "{sensors:?} in {package}: {problems}");
                assert!(survives || problems.contains("would scramble its weights"));

                let split = exported(spec.clone(), settings.clone(), package);
                assert!(split.graph.nodes.iter().all(|node| !["Concat", "Slice"].contains(&&*node.op_type)));
            }
        }
    }
}

#[test]
fn arg_max_came_with_package_1_7() {
    let model = exported(Line::new(&[VECTOR], 0, 1).spec, Settings::default(), BARRACUDA);
    let lacks_it = |package| check(&model, package).join("; ").contains("lacks the operator \"ArgMax\"");
    assert_eq!([Package(1, 6, 0), Package(1, 7, 0), Package(1, 9, 1)].map(lacks_it), [true, false, false]);
}

#[test]
fn the_empty_vector_sensor_of_old_packages_gets_no_layer() {
    let empty = SensorKind::Vector { len: 0 };
    let layers = |sensors: &[SensorKind]| {
        let model = exported(Line::new(sensors, 1, 0).spec, Settings::default(), Package(1, 0, 8));
        model.graph.nodes.iter().filter(|node| node.op_type == "Gemm").count()
    };
    assert_eq!(layers(&[IMAGE, empty]), layers(&[IMAGE]));
    assert_eq!(layers(&[empty, IMAGE, VECTOR]), layers(&[IMAGE, VECTOR]));
}
