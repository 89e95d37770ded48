//! Repeatability, replicas, threads, and what happens when numbers go wrong.

use lanista_games::{Line, Pendulum, Playground};
use lanista_graph::NoiseKey;
use lanista_rl::Device;
use lanista_rl::env::{Actions, BehaviorSpec, Record, Sampler, Sensor, SensorKind, Step, Team};
use lanista_rl::learner::Devices;
use lanista_rl::rollout::Inference;
use lanista_rl::run::{Criteria, Lesson, Parameter, RunOptions};
use lanista_rl::settings::TrainerType::{self, Poca, Ppo, Sac};
use lanista_rl::settings::{Curiosity, Memory, Rnd, Settings};
use lanista_rl::state::{CheckpointReason, State};

use crate::games::Watched;
use crate::harness::{Harness, is_finite, on_threads};
use crate::presets::{NUMBER, base, on_policy};

/// Every kind of network at once.
fn busy(trainer: TrainerType) -> (Settings, impl Fn() -> Playground) {
    let mut settings = Settings { max_steps: 400, ..base(trainer) };
    settings.network_settings.normalize = true;
    settings.network_settings.memory = Some(Memory { memory_size: 8, sequence_length: 4 });
    settings.reward_signals.curiosity = Some(Curiosity::default());
    settings.reward_signals.rnd = Some(Rnd::default());
    let line =
        Line { agents: 2, ..Line::new(&[NUMBER, SensorKind::Entities { capacity: 2, features: 2 }], 1, 1) };
    (settings, move || Playground::new(1).with(2, line.clone()))
}

fn trained(settings: &Settings, seed: u64, game: Playground, options: RunOptions) -> State {
    let mut harness = Harness::fresh(settings, seed);
    harness.train(game, options).unwrap();
    harness.last_checkpoint().state
}

#[test]
fn a_seed_fixes_every_bit_whatever_runs_side_by_side() {
    for (settings, game) in [Ppo, Sac, Poca].map(busy) {
        let first = trained(&settings, 1, game(), on_threads(1));
        assert!(first.progress.optimizer_steps > 40);
        let again = trained(&settings, 1, game(), on_threads(2));
        assert!(again.weights == first.weights);
        assert_eq!(again.progress, first.progress);
        assert!(trained(&settings, 2, game(), on_threads(1)).weights != first.weights);
    }
}

#[test]
fn replicas_take_the_steps_of_one_device() {
    for (mut settings, game) in [Ppo, Sac, Poca].map(busy) {
        settings.max_steps = 130;
        settings.time_horizon = 8;
        let [one, three] = [1, 3].map(|count| {
            let devices = Devices::Replicas((0..count).map(Device::Cpu).collect());
            trained(&settings, 1, game(), RunOptions { devices, ..RunOptions::default() })
        });
        assert!(one.progress.optimizer_steps > 10);
        // Adam turns the rounding of a gradient that is zero in theory into whole steps, so its moments are compared.
        let moments = |state: &State| {
            state
                .weights
                .iter()
                .filter(|(param, _)| param.name().contains("/m/"))
                .flat_map(|(_, m)| m.values().to_vec())
                .collect::<Vec<_>>()
        };
        let [one, three] = [&one, &three].map(moments);
        let distance: f32 = one.iter().zip(&three).map(|(a, b)| (a - b).powi(2)).sum();
        assert!(
            distance.sqrt() < 1e-3 * one.iter().map(|x| x * x).sum::<f32>().sqrt(),
            "{}: {distance}",
            settings.algorithm.name()
        );
    }
}

#[test]
fn each_agent_acts_on_its_own_goals_however_they_repeat() {
    let goal = |len| Sensor { goal: true, ..Sensor::new(SensorKind::Vector { len }) };
    let spec = BehaviorSpec {
        sensors: vec![goal(1), Sensor::new(NUMBER), goal(2)],
        actions: Actions { continuous: 1, branches: vec![] },
    };
    let mut settings = base(Ppo);
    settings.network_settings.deterministic = true;
    let State { model, weights, .. } = State::new(spec.clone(), settings, 1).unwrap();
    let mut acting = Inference::new(&model.policy).unwrap();
    let mut decide = |agents: std::ops::Range<usize>| {
        let mut team = Team::new("Line", 0, spec.clone().into());
        for agent in agents {
            let [few, many] = [2, 70].map(|kinds| (agent / 3 % kinds) as f32 / 10.0);
            let values = [&[(agent % 2) as f32][..], &[agent as f32 / 500.0], &[few, many]];
            for (column, row) in team.observations.columns.iter_mut().zip(values) {
                column.push(row).unwrap();
            }
            team.push(Record::default(), None);
        }
        acting.decide(&team, [], &weights, NoiseKey::default()).unwrap().for_game.to_vec()
    };
    for (agent, together) in decide(0..500).into_iter().enumerate() {
        assert!((together - decide(agent..agent + 1)[0]).abs() < 1e-6, "{agent}");
    }
}

#[test]
#[ignore = "needs a GPU, or a software one"]
fn each_trainer_learns_on_a_gpu_alone_or_beside_a_cpu() {
    for (trainer, replicas) in [(Ppo, 1), (Sac, 1), (Poca, 1), (Ppo, 2)] {
        let settings = base(trainer);
        let devices = Devices::Replicas([Device::Gpu(0), Device::Cpu(0)][..replicas].into());
        let mut harness = Harness::fresh(&settings, 1);
        harness.train(line(), RunOptions { devices, ..RunOptions::default() }).unwrap();
        assert!(harness.mean_of_last("Line", 5) > 0.9, "{trainer:?}");
    }
}

#[test]
fn threaded_behaviours_learn_side_by_side() {
    let settings = Settings { threaded: true, ..base(Ppo) };
    let named = |behavior: &str| Line { behavior: behavior.into(), ..Line::new(&[NUMBER], 0, 1) };
    let mut harness = Harness::fresh(&settings, 1);
    harness.train(Playground::new(1).with(2, named("A")).with(2, named("B")), RunOptions::default()).unwrap();
    assert!(harness.mean_of_last("A", 20) > 0.9 && harness.mean_of_last("B", 20) > 0.9);
    // No update can take in more than its buffer and one more step's trajectories.
    assert!(harness.last_checkpoint().state.progress.updates > 3000 / (64 + 2 * 64));
}

fn line() -> Playground {
    Playground::new(1).with(1, Line::new(&[NUMBER], 0, 1))
}

#[test]
fn one_overflow_or_nan_is_survived_and_a_stream_of_them_stops_the_run_with_its_cause() {
    let cases = [
        (1e30, "Losses/Value Loss became NaN or infinite"),
        (f32::NAN, "the reward of agent 0 is NaN or infinite, and this keeps"),
    ];
    for ((reward, cause), threaded) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let settings = Settings { checkpoint_interval: 50, threaded, ..base(Ppo) };
        let spoiled = |last| {
            let mut spoiling = (0..).map(move |exchange| (500..=last).contains(&exchange));
            Watched(line(), move |step: &mut Step| {
                if spoiling.next() == Some(true) {
                    for record in &mut step.teams[0].records {
                        record.reward = reward;
                    }
                }
            })
        };
        let mut harness = Harness::fresh(&settings, 1);
        harness.train(spoiled(500), RunOptions::default()).unwrap();
        assert!(harness.mean_of_last("Line", 5) > 0.9 && harness.checkpoints().iter().all(is_finite));

        let mut harness = Harness::fresh(&settings, 1);
        let message = harness.train(spoiled(u64::MAX), RunOptions::default()).unwrap_err().to_string();
        assert!(message.starts_with("behaviour \"Line\"") && message.contains(cause), "{message}");
        assert!(
            harness.last_checkpoint().reason == CheckpointReason::Final
                && harness.checkpoints().iter().all(is_finite)
        );
    }
}

#[test]
fn counters_pass_two_to_the_thirty_first() {
    let start = (1 << 31) - 1000;
    let settings = Settings { max_steps: start + 3000, ..base(Ppo) };
    let mut harness = Harness::starting(|spec| {
        let mut state = State::new(spec.clone(), settings.clone(), 1).unwrap();
        state.progress.step = start;
        state.progress.inferences = u32::MAX.into();
        state.into()
    });
    harness.train(line(), RunOptions::default()).unwrap();
    assert!(
        harness.last_checkpoint().state.progress.step > start + 3000
            && harness.log.summaries.len() == 6
            && harness.mean_of_last("Line", 5) > 0.9
    );
}

#[test]
fn a_lesson_ends_on_reward_and_a_finished_behaviour_stops_changing() {
    let criteria = Criteria {
        behavior: "Line".into(),
        threshold: 0.9,
        min_lesson_length: 30,
        require_reset: true,
        ..Criteria::default()
    };
    let lesson = |value, completion_criteria| Lesson {
        value: Sampler::constant(value),
        name: String::new(),
        completion_criteria,
    };
    let lessons = vec![
        lesson(0.0, Some(criteria.clone())),
        lesson(1.0, Some(Criteria { threshold: 2.0, ..criteria })),
        lesson(2.0, None),
    ];
    let mut harness = Harness::starting(|spec| {
        let mut settings =
            Settings { max_steps: if spec.actions.continuous > 0 { 300 } else { 3000 }, ..base(Ppo) };
        settings.network_settings.normalize = true;
        State::new(spec.clone(), settings, 1).unwrap().into()
    });
    let options =
        RunOptions { parameters: vec![Parameter { name: "p".into(), lessons }], ..RunOptions::default() };
    harness.train(line().with(1, Pendulum::default()), options).unwrap();
    let pendulum = harness.last_checkpoint_of("Pendulum");
    assert_eq!(pendulum.run.lessons["p"].number, 1);
    assert!(
        pendulum.state.progress.step <= 364
            && pendulum.state.moments.0[0][0].count == pendulum.state.progress.step as f64
    );
}

#[test]
fn unsuitable_behaviours_are_refused_with_the_remedy() {
    let refusal = |sensors: &[SensorKind], settings| {
        State::new(Line::new(sensors, 1, 0).spec, settings, 0).unwrap_err().to_string()
    };
    let small = refusal(&[NUMBER, SensorKind::Image { height: 19, width: 40, channels: 1 }], base(Ppo));
    assert!(
        small.starts_with("sensor 1 is a 40x19 image")
            && small.contains("at least 20x20; enlarge the sensor, or choose match3"),
        "{small}"
    );
    assert!(refusal(&[SensorKind::Vector { len: 0 }], base(Ppo)).contains("observe nothing"));
    let mut huge = Settings { max_steps: u64::MAX, ..base(Ppo) };
    on_policy(&mut huge).buffer_size = usize::MAX;
    assert!(refusal(&[NUMBER], huge).ends_with("lower buffer_size"));
}
