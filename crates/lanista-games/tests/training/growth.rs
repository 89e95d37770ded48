//! A game that has grown starts from a policy that acts exactly as before.

use std::sync::Arc;

use lanista_graph::{Distribution, NoiseKey};
use lanista_rl::SensorKind::{Entities, Image, Vector};
use lanista_rl::settings::TrainerType::{Poca, Ppo, Sac};
use lanista_rl::settings::{Curiosity, Gail, Settings};
use lanista_rl::*;

use crate::base;

fn spec(sensors: &[(&str, SensorKind)], continuous: usize, branches: &[usize]) -> BehaviorSpec {
    let sensors = sensors
        .iter()
        .map(|&(name, kind)| Sensor { name: name.into(), kind, goal: name == "Goal" })
        .collect();
    BehaviorSpec { sensors, actions: Actions { continuous, branches: branches.to_vec() } }
}

fn settings(trainer: settings::TrainerType) -> Settings {
    let mut settings = base(trainer);
    (settings.network_settings.normalize, settings.network_settings.deterministic) = (true, true);
    (settings.reward_signals.curiosity, settings.reward_signals.gail) = (
        Some(Curiosity::default()),
        Some(Gail { use_actions: true, demo_path: "x".into(), ..Gail::default() }),
    );
    settings
}

fn act(state: &State, observations: &[Vec<f32>]) -> Vec<f32> {
    let mut team = Team::new("B", 0, Arc::new(state.model.spec.clone()));
    team.observations.columns.iter_mut().zip(observations).for_each(|(column, row)| column.push(row));
    team.push(Record::default(), None);
    Acting::new(&state.model)
        .unwrap()
        .decide(&team, [&[][..]].into_iter(), &state.weights, NoiseKey::default())
        .unwrap()
        .for_game
        .to_vec()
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
        old.progress.moments.0[2] =
            (1..=4).map(|i| Moment { count: 9.0, mean: i.into(), spread: 40.0 }).collect();
        old.model.normalizer.write(&old.progress.moments, &mut old.weights);
        let mut new = State::new(spec(&sensors, 3, &[4, 2]), settings(trainer), 2).unwrap();
        let transfer = new.inherit(old.clone(), false).unwrap();

        let trainable = |state: &State| {
            state
                .weights
                .iter()
                .filter(|(param, _)| param.is_trainable())
                .map(|(_, tensor)| tensor.values().len())
                .sum::<usize>()
        };
        assert_eq!(
            (transfer.kept, transfer.kept + transfer.new, transfer.growth.len()),
            (trainable(&old), trainable(&new), 6)
        );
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
    let (two, three) = (("", Vector { len: 2 }), ("", Vector { len: 3 }));
    let refusal = |new: BehaviorSpec, change: fn(&mut Settings)| {
        let (old, mut settings) =
            (State::new(spec(&[two, three], 2, &[3]), settings(Ppo), 1).unwrap(), settings(Ppo));
        change(&mut settings);
        State::new(new, settings, 1).unwrap().inherit(old, false).unwrap_err().to_string()
    };
    for sensors in [&[two][..], &[two, two], &[two, two, three]] {
        assert!(
            refusal(spec(sensors, 2, &[3]), |_| {})
                .starts_with("it was trained on sensors of 2 values; 3 values, but now has")
        );
    }
    assert!(
        refusal(spec(&[two, three], 2, &[2]), |_| {})
            .ends_with("actions can be added at the end, not removed")
    );
    let changes: [fn(&mut Settings); 4] = [
        |settings| settings.network_settings.hidden_units = 64,
        |settings| settings.network_settings.num_layers = 2,
        |settings| {
            settings.network_settings.memory = Some(settings::Memory { sequence_length: 4, memory_size: 64 })
        },
        |settings| settings.network_settings.normalize = false,
    ];
    for change in changes {
        assert!(refusal(spec(&[two, three], 2, &[3]), change).starts_with("it was trained with "));
    }
}
