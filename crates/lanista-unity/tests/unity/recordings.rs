//! `.demo` files: Unity's own, and damaged ones.

use std::sync::Arc;

use lanista_games::Line;
use lanista_graph::NoiseKey;
use lanista_rl::algorithms::UpdateRequest;
use lanista_rl::buffers::Recordings;
use lanista_rl::env::{BehaviorSpec, Record, SensorKind, Status, Team};
use lanista_rl::learner::{Learner, Resources};
use lanista_rl::rollout::{Inference, Trajectory};
use lanista_rl::settings::{AlgorithmSettings, Cloning, Ppo, Settings};
use lanista_rl::state::State;
use lanista_unity::Error;
use lanista_unity::ImageOrder::Planar;
use lanista_unity::demo::Demo;
use lanista_unity::proto::{Action, AgentInfo, Brain, DemoHeader, DemoRecord};
use prost::Message;

fn unitys(name: &str) -> Demo {
    parse(&std::fs::read(crate::shared_data(&format!("demos/{name}.demo"))).unwrap()).unwrap()
}

fn parse(file: &[u8]) -> Result<Demo, Error> {
    Demo::parse(file.to_vec().into(), Planar)
}

#[test]
#[ignore = "needs the shared data"]
fn unitys_recordings_in_the_shared_data_load_with_every_action_within_its_own_mask() {
    let files = [
        ("test", 2144, 21, "8 values"),
        ("Expert3DBall", 549, 0, "8 values"),
        ("ExpertBasic", 73, 10, "20 values"),
        ("ExpertHallway", 4395, 90, "105 values"),
        ("ExpertPyramid", 1751, 9, "56 values"),
        ("ExpertGridWorld", 53, 13, "a 84x64 image with 3 channels"),
        ("testdcvis", 38, 0, "a 84x84 image with 3 channels"),
        ("testhybridvis", 25, 0, "a 84x84 image with 3 channels"),
    ];
    for (name, records, endings, sensor) in files {
        let demo = unitys(name);
        let ended =
            demo.trajectories.iter().filter(|trajectory| trajectory.ending != Status::Deciding).count();
        assert_eq!(
            (demo.header.steps, ended, demo.spec.sensors[0].kind.to_string()),
            (records, endings, sensor.to_owned()),
            "{name}"
        );
        let rows: usize = demo.trajectories.iter().map(|trajectory| trajectory.steps() + 1).sum();
        // Play may stop one record into an episode, and before the last record's action.
        assert!(records as usize - rows <= 2, "{name}: {rows}");
        if let [size] = demo.spec.actions.branches[..]
            && demo.spec.actions.continuous == 0
        {
            let allowed = |trajectory: &Trajectory| {
                trajectory
                    .actions
                    .iter()
                    .zip(trajectory.allowed.chunks(size))
                    .all(|(&choice, mask)| mask[choice as usize])
            };
            assert!(demo.trajectories.iter().all(allowed), "{name}");
        }
    }
}

#[test]
#[ignore = "needs the shared data"]
fn cloning_the_hallway_expert_in_the_shared_data_predicts_held_out_actions() {
    let Demo { spec, mut trajectories, .. } = unitys("ExpertHallway");
    let held_out = trajectories.split_off(70);
    let behavioral_cloning =
        Some(Cloning { demo_path: "x".into(), num_epoch: Some(30), ..Cloning::default() });
    let algorithm = AlgorithmSettings::Ppo(Ppo { batch_size: 128, buffer_size: 128, ..Ppo::default() });
    let mut settings = Settings { behavioral_cloning, algorithm, ..Settings::default() };
    settings.network_settings.deterministic = true;
    let state = State::new(spec.clone(), settings, 1).unwrap();
    let recordings = Recordings {
        cloning: trajectories.into_iter().map(|trajectory| Arc::new(trajectory.into())).collect(),
        gail: Vec::new(),
    };
    let mut learner =
        Learner::new(state.clone(), &recordings, &Resources::default(), &Default::default()).unwrap();
    // The buffer is empty, so this update only clones.
    learner.update(UpdateRequest { key: NoiseKey::new(1), ..UpdateRequest::default() }, |_, _| {}).unwrap();

    let mut team = Team::new("B", 0, Arc::new(spec));
    for (trajectory, step) in
        held_out.iter().flat_map(|trajectory| (0..trajectory.steps()).map(move |step| (trajectory, step)))
    {
        team.observations.push_row(&trajectory.observations, step);
        team.push(Record::default(), None);
    }
    let expert: Vec<f32> = held_out.iter().flat_map(|trajectory| trajectory.actions.clone()).collect();
    let mut acting = Inference::new(&state.model.policy).unwrap();
    let predicted = acting.decide(&team, [], learner.weights(), NoiseKey::default()).unwrap().for_game;
    let share = |count: usize| count as f64 / expert.len() as f64;
    let right = share(predicted.iter().zip(&expert).filter(|(a, b)| a == b).count());
    let commonest =
        share((0..5).map(|choice| expert.iter().filter(|&&own| own == choice as f32).count()).max().unwrap());
    println!("{right:.3} right, where the commonest action is {commonest:.3}");
    assert!(right > commonest + 0.15);
}

/// Observation `i` is `i`, and the action chosen for it is `i / 10`.
fn recording(statuses: &[Status]) -> (Vec<u8>, BehaviorSpec) {
    let mut team = Team::new("B", 0, Arc::new(Line::new(&[SensorKind::Vector { len: 1 }], 1, 0).spec));
    let record = |(row, &status): (usize, &Status)| {
        team.observations.columns[0].push(&[row as f32]).unwrap();
        team.push(Record { status, ..Record::default() }, None);
        DemoRecord {
            agent: AgentInfo::of(&team, row),
            action: Action { continuous: vec![(row as f32 - 1.0) / 10.0], ..Action::default() },
        }
    };
    let records: Vec<DemoRecord> = statuses.iter().enumerate().map(record).collect();
    (Demo::encode(&Brain::of(&team), &records), (*team.spec).clone())
}

#[test]
fn each_observation_gets_the_next_records_action_and_no_pair_spans_episodes() {
    use Status::{Deciding, Ended};
    let (file, spec) = recording(&[Deciding, Deciding, Ended, Deciding, Deciding]);
    let trajectories = Demo::parse(file.into(), Planar).unwrap().fitted_to(&spec).unwrap();
    assert_eq!(
        trajectories.iter().map(|own| (&own.actions[..], own.ending)).collect::<Vec<_>>(),
        [(&[0.0, 0.1][..], Ended), (&[0.3], Deciding)]
    );
}

#[test]
fn truncated_foreign_and_mismatched_files_are_refused() {
    let (file, _) = recording(&[Status::Deciding; 4]);
    assert_eq!(
        parse(&file[..file.len() - 30]).err().unwrap().to_string(),
        "it is cut short or damaged at step 3 of 4; record it again"
    );
    for foreign in [&b"version https://git-lfs.github.com/spec/v1\n"[..], &[0x89, b'P', b'N', b'G', 1, 2, 3]]
    {
        assert!(parse(foreign).err().unwrap().to_string().starts_with("it is not a .demo file"));
    }
    let mismatch = |len, continuous| {
        parse(&file)
            .unwrap()
            .fitted_to(&Line::new(&[SensorKind::Vector { len }], continuous, 0).spec)
            .unwrap_err()
            .to_string()
    };
    assert!(
        mismatch(2, 1)
            .starts_with("it was recorded with sensors of 1 values, but the behaviour has 2 values")
    );
    assert!(mismatch(1, 2).starts_with("it was recorded with 1 continuous actions"));
}

/// A file of four records, with `header` written over its start as Unity does it.
fn with_header(header: DemoHeader) -> Vec<u8> {
    let (mut file, _) = recording(&[Status::Deciding; 4]);
    let header = header.encode_length_delimited_to_vec();
    file[..33].fill(0);
    file[..header.len()].copy_from_slice(&header);
    file
}

#[test]
fn a_recording_that_was_never_closed_is_empty_until_it_has_a_record() {
    let file = with_header(DemoHeader { api_version: 1, name: "Rec".into(), ..DemoHeader::default() });
    let end_of_parameters = 34 + usize::from(file[33]);
    for len in [0, 8, 33, end_of_parameters - 1, end_of_parameters, end_of_parameters + 3] {
        assert_eq!(parse(&file[..len]).err(), Some(Error::EmptyRecording), "{len} bytes");
    }
    assert_eq!(parse(&file).unwrap().trajectories[0].steps(), 3);
}

#[test]
fn a_header_that_overran_its_room_is_called_damaged() {
    let header = |name: &str| DemoHeader {
        api_version: 1,
        name: name.into(),
        steps: i32::MAX,
        episodes: 20_000,
        mean_reward: 1.0,
    };
    let error = parse(&with_header(header("SixteenLettersXY"))).err().unwrap().to_string();
    assert!(error.starts_with("it is damaged") && error.contains("at most 12"), "{error}");
    assert!(header("TwelveLetter").encoded_len() <= 32);
}
