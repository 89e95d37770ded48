//! A game that has grown starts from a policy that acts exactly as before.

use lanista_graph::{Distribution, NoiseKey};
use lanista_rl::env::SensorKind::{self, Entities, Image, Vector};
use lanista_rl::env::{Actions, BehaviorSpec, Sensor};
use lanista_rl::networks::Moment;
use lanista_rl::settings::TrainerType::{self, Poca, Ppo, Sac};
use lanista_rl::settings::{Curiosity, Gail, Memory, Settings};
use lanista_rl::state::State;

use crate::harness::act;
use crate::presets::base;

const TWO: (&str, SensorKind) = ("", Vector { len: 2 });
const THREE: (&str, SensorKind) = ("", Vector { len: 3 });

fn spec(sensors: &[(&str, SensorKind)], continuous: usize, branches: &[usize]) -> BehaviorSpec {
    let sensors = sensors
        .iter()
        .map(|&(name, kind)| Sensor { name: name.into(), kind, goal: name == "Goal" })
        .collect();
    BehaviorSpec { sensors, actions: Actions { continuous, branches: branches.to_vec() } }
}

fn settings(trainer: TrainerType) -> Settings {
    let mut settings = base(trainer);
    settings.network_settings.normalize = true;
    settings.network_settings.deterministic = true;
    settings.reward_signals.curiosity = Some(Curiosity::default());
    settings.reward_signals.gail = Some(Gail { use_actions: true, demo_path: "x".into(), ..Gail::default() });
    settings
}

fn trainable(state: &State) -> usize {
    let tensors = state.weights.iter().filter(|(param, _)| param.is_trainable());
    tensors.map(|(_, tensor)| tensor.values().len()).sum()
}

#[test]
fn added_sensors_observations_and_actions_change_no_earlier_action() {
    let noise = |len: usize| {
        (0..len as u64)
            .map(|i| NoiseKey::new(len as u64).sample(Distribution::Normal, i))
            .collect::<Vec<f32>>()
    };
    let before = spec(
        &[
            ("Buffer", Entities { capacity: 1, features: 2 }),
            ("Goal", Vector { len: 1 }),
            ("StackingSensor_size2_VectorSensor_size2", Vector { len: 4 }),
        ],
        2,
        &[3],
    );
    let sensors = [
        ("Buffer", Entities { capacity: 2, features: 3 }),
        ("Camera", Image { height: 20, width: 20, channels: 1 }),
        ("Goal", Vector { len: 2 }),
        ("Rays", Vector { len: 4 }),
        ("StackingSensor_size3_VectorSensor_size3", Vector { len: 9 }),
    ];
    for trainer in [Ppo, Sac, Poca] {
        let mut old = State::new(before.clone(), settings(trainer), 1).unwrap();
        old.moments.0[2] = (1..=4).map(|i| Moment { count: 9.0, mean: i.into(), spread: 40.0 }).collect();
        old.model.policy.normalizer.write(&old.moments, &mut old.weights);
        let mut new = State::new(spec(&sensors, 3, &[4, 2]), settings(trainer), 2).unwrap();
        let transfer = new.inherit(old.clone(), false).unwrap();

        assert_eq!(transfer.kept, trainable(&old));
        assert_eq!(transfer.kept + transfer.new, trainable(&new));
        assert_eq!(transfer.changes.len(), 6);
        assert!(transfer.policy_is_whole && transfer.lost.is_empty(), "{transfer:?}");
        let earlier = act(&old, &[vec![0.5, -1.0], vec![0.7], vec![1.5, 2.5, 0.5, -3.0]]);
        let stacked = vec![9.0, 8.0, 7.0, 1.5, 2.5, 6.0, 0.5, -3.0, 5.0];
        let now =
            act(&new, &[vec![0.5, -1.0, 4.0, 0.0, 0.0, 0.0], noise(400), vec![0.7, 3.0], noise(4), stacked]);
        assert!(
            earlier[0] != 0.0 && (0..2).all(|i| (now[i] - earlier[i]).abs() < 1e-6),
            "{trainer:?}: {earlier:?} {now:?}"
        );
    }
}

#[test]
fn what_cannot_be_carried_over_is_an_error() {
    let refusal = |new: BehaviorSpec, new_settings| {
        let old = State::new(spec(&[TWO, THREE], 2, &[3]), settings(Ppo), 1).unwrap();
        State::new(new, new_settings, 1).unwrap().inherit(old, false).unwrap_err().to_string()
    };
    for sensors in [&[TWO][..], &[TWO, TWO], &[TWO, TWO, THREE]] {
        let message = refusal(spec(sensors, 2, &[3]), settings(Ppo));
        assert!(message.starts_with("it was trained on sensors of 2 values; 3 values, but now has"));
    }
    let message = refusal(spec(&[TWO, THREE], 2, &[2]), settings(Ppo));
    assert!(message.ends_with("actions can be added at the end, not removed"));

    let mut unnormalized = settings(Ppo);
    unnormalized.network_settings.normalize = false;
    assert!(refusal(spec(&[TWO, THREE], 2, &[3]), unnormalized).starts_with("it was trained with normalize"));
}

/// Gives each number of every weight a value that no new network has.
fn marked(mut state: State) -> State {
    for param in state.weights.params().to_vec() {
        for (index, value) in state.weights.get_mut(&param).values_mut().iter_mut().enumerate() {
            *value = 1000.0 + index as f32;
        }
    }
    state
}

#[test]
fn other_network_sizes_keep_the_layers_that_still_fit_and_name_the_rest() {
    let changes: [fn(&mut Settings); 3] = [
        |settings| settings.network_settings.hidden_units = 64,
        |settings| settings.network_settings.num_layers = 2,
        |settings| settings.network_settings.memory = Some(Memory { sequence_length: 4, memory_size: 48 }),
    ];
    let spec = spec(&[TWO, THREE], 2, &[3]);
    for trainer in [Ppo, Sac, Poca] {
        for (change, resume) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
            let old = marked(State::new(spec.clone(), settings(trainer), 1).unwrap());
            let mut changed = settings(trainer);
            change(&mut changed);
            let fresh = State::new(spec.clone(), changed, 2).unwrap();
            let mut new = fresh.clone();
            let transfer = new.inherit(old.clone(), resume).unwrap();

            let mut kept = 0;
            for (param, tensor) in new.weights.iter() {
                let earlier = old.weights.iter().find(|(old, _)| old.name() == param.name());
                let fitting = earlier.filter(|(old, _)| old.shape() == param.shape());
                if let Some((_, stored)) = fitting.filter(|_| param.is_trainable()) {
                    assert!(tensor == stored, "{trainer:?} lost {}", param.name());
                    kept += tensor.values().len();
                } else if param.is_trainable() || param.name().starts_with("adam/") {
                    assert!(tensor == fresh.weights.get(param), "{trainer:?} kept {}", param.name());
                }
            }
            assert!(kept > 0 && transfer.kept == kept, "{transfer:?}");
            assert_eq!(transfer.kept + transfer.new, trainable(&new));
            assert!(
                !transfer.policy_is_whole && transfer.lost[0].contains("start afresh: actor/"),
                "{transfer:?}"
            );
        }
    }
}

/// A behaviour with one vector sensor, and a Vector Sensor of two values after it.
fn with_vector(name: &str, len: usize, seed: u64) -> State {
    let sensors = [(name, Vector { len }), ("VectorSensor_size2", Vector { len: 2 })];
    State::new(spec(&sensors, 1, &[]), settings(Ppo), seed).unwrap()
}

#[test]
fn a_sensor_whose_values_may_have_moved_is_refused_on_resume_and_starts_afresh_on_initialise() {
    // Five rays go from three values each to four.
    let cases = [
        ("RayPerceptionSensor", 15, 20),
        ("StackingSensor_size2_RayPerceptionSensor", 30, 40),
        ("A custom sensor", 15, 20),
    ];
    for (name, before, now) in cases {
        let mut old = marked(with_vector(name, before, 1));
        old.moments.0[0].fill(Moment { count: 9.0, mean: 1.0, spread: 40.0 });
        old.moments.0[1].fill(Moment { count: 9.0, mean: 2.0, spread: 40.0 });
        let fresh = with_vector(name, now, 2);
        let mut new = fresh.clone();
        let message = new.inherit(old.clone(), true).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("--initialize-from"), "{message}");
        assert!(new.weights == fresh.weights);

        let transfer = new.inherit(old.clone(), false).unwrap();
        assert!(!transfer.policy_is_whole && transfer.lost[0].contains(name), "{transfer:?}");
        assert_eq!(new.moments.0, [fresh.moments.0[0].clone(), old.moments.0[1].clone()]);
        let first_layer = |state: &State, inputs: usize| {
            let mut actors = state.weights.iter().filter(|(param, _)| param.name().starts_with("actor/"));
            actors.find(|(param, _)| param.shape() == [inputs + 2, 32]).unwrap().1.values().to_vec()
        };
        let expected =
            [&first_layer(&fresh, now)[..now * 32], &first_layer(&old, before)[before * 32..]].concat();
        assert_eq!(first_layer(&new, now), expected);
    }
}

#[test]
fn more_stacked_frames_leave_the_earlier_weights_on_the_newest() {
    let rays = |frames: usize, seed| match frames {
        1 => with_vector("RayPerceptionSensor", 3, seed),
        _ => with_vector(&format!("StackingSensor_size{frames}_RayPerceptionSensor"), 3 * frames, seed),
    };
    let frames = [9.0, 8.0, 7.0, 0.1, -0.7, 0.3, 1.5, -2.0, 0.4];
    for before in [1, 2] {
        let old = rays(before, 1);
        let mut new = rays(3, 2);
        assert!(new.inherit(old.clone(), true).unwrap().policy_is_whole);
        let earlier = act(&old, &[frames[9 - 3 * before..].to_vec(), vec![0.5, 0.2]]);
        let now = act(&new, &[frames.to_vec(), vec![0.5, 0.2]]);
        assert!(earlier[0] != 0.0 && (now[0] - earlier[0]).abs() < 1e-6, "{earlier:?} {now:?}");
        assert!(rays(before, 1).inherit(new, true).is_err());
    }
}
