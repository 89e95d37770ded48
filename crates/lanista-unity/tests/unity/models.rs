//! The checker, on Unity's own models and on damaged ones of Lanista's.

use lanista_games::Line;
use lanista_onnx::{Attribute, Model};
use lanista_rl::settings::{Memory, Settings};
use lanista_rl::{SensorKind, State};
use lanista_unity::{Package, check, export};

const BARRACUDA: Package = Package(2, 3, 0);
const SENTIS: Package = Package(3, 0, 0);

#[test]
fn unitys_own_models_pass_except_for_their_known_faults() {
    for (folder, package) in [("package-2.3.0", BARRACUDA), ("package-3.0.0", SENTIS)] {
        for path in crate::shared(&format!("unity-models/{folder}"), "onnx") {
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
