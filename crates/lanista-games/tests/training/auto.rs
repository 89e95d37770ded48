//! `trainer_type: auto`. Unless a test is about the pace, it fixes the gradient steps, so a seed decides its outcome.

use lanista_games::{AgentSlot, Arena, Line, Outcome, Playground, Random};
use lanista_rl::algorithms::{POLICY_LOSS, VALUE_LOSS};
use lanista_rl::env::{Actions, BehaviorSpec, Record, Sampler, Sensor, SensorKind, Status, Step, Team};
use lanista_rl::learner::Devices;
use lanista_rl::run::{Criteria, Lesson, Measure, Parameter, RunOptions};
use lanista_rl::settings::{
    AlgorithmSettings, Auto, Cloning, Curiosity, Memory, SelfPlay, Settings, TrainerType, VisualEncoder,
};
use lanista_rl::state::State;
use lanista_rl::{Cause, Device, Environment};

use crate::games::Watched;
use crate::harness::{Harness, act, is_finite, on_threads};
use crate::presets::{NUMBER, auto};

const GRID: SensorKind = SensorKind::Image { height: 14, width: 16, channels: 2 };
const ENTITIES: SensorKind = SensorKind::Entities { capacity: 3, features: 2 };

fn buffered_steps(state: &State) -> usize {
    state.buffer.iter().map(|experience| experience.trajectory.steps()).sum()
}

/// With continuous and discrete actions together, about one seed in eight settles for a wrong wall.
#[track_caller]
fn assert_most_seeds_solve(what: impl std::fmt::Debug, mean_return: impl Fn(u64) -> f64) {
    let mut means = Vec::new();
    let solved = (1..=5).map(mean_return).inspect(|&mean| means.push(mean)).filter(|&mean| mean > 0.85);
    assert_eq!(solved.take(3).count(), 3, "{what:?}: {means:?}");
}

#[test]
fn every_kind_of_sensor_and_action_is_learnt() {
    let mut goal = Line::new(&[NUMBER], 0, 1);
    goal.spec.sensors[0].goal = true;
    let lines = [
        Line::new(&[NUMBER], 2, 0),
        Line::new(&[NUMBER], 0, 2),
        Line::new(&[NUMBER], 1, 1),
        Line::new(&[GRID], 0, 1),
        Line::new(&[ENTITIES], 1, 0),
        goal,
    ];
    for line in lines {
        assert_most_seeds_solve(&line.spec, |seed| {
            let mut harness = Harness::fresh(&auto(4000), seed);
            harness.train(Playground::new(seed).with(4, line.clone()), on_threads(2)).unwrap();
            harness.mean_of_last("Line", 30)
        });
    }
}

/// A [`Line`] in other units.
#[derive(Clone)]
struct Rescaled {
    line: Line,
    reward: f32,
    observation: fn(f32) -> f32,
}

impl Arena for Rescaled {
    fn agent_slots(&self) -> Vec<AgentSlot> {
        self.line.agent_slots()
    }

    fn begin(&mut self, random: &mut Random) {
        self.line.begin(random);
    }

    fn observe(&self, agent: usize, sensor: usize, values: &mut [f32]) {
        self.line.observe(agent, sensor, values);
        values.fill((self.observation)(values[0]));
    }

    fn act(&mut self, agent: usize, action: &[f32]) -> Outcome {
        let outcome = self.line.act(agent, action);
        Outcome { reward: outcome.reward * self.reward, ..outcome }
    }
}

#[test]
fn the_units_of_rewards_and_observations_do_not_matter() {
    let trained = |reward: f32, observation: fn(f32) -> f32, seed: u64| {
        let game = Rescaled { line: Line::new(&[NUMBER], 1, 1), reward, observation };
        let mut harness = Harness::fresh(&auto(4000), seed);
        harness.train(Playground::new(seed).with(4, game), on_threads(2)).unwrap();
        let weights = harness.last_checkpoint().state.weights;
        (weights.only(&weights.under("actor")), harness.mean_of_last("Line", 30) / f64::from(reward))
    };
    // Powers of two change no rounding, so these give the very same weights.
    assert!(trained(2f32.powi(-20), |x| x, 1) == trained(2f32.powi(20), |x| x, 1));
    for observation in [(|x| x * 1e-4) as fn(f32) -> f32, |x| 1000.0 + x * 0.1] {
        assert_most_seeds_solve(observation(1.0), |seed| trained(1.0, observation, seed).1);
    }
}

#[test]
fn the_units_of_grids_and_entities_do_not_matter() {
    for sensor in [GRID, ENTITIES] {
        assert_most_seeds_solve(sensor, |seed| {
            let game =
                Rescaled { line: Line::new(&[sensor], 0, 1), reward: 1.0, observation: |x| 1000.0 + x * 0.1 };
            let mut harness = Harness::fresh(&auto(4000), seed);
            harness.train(Playground::new(seed).with(4, game), on_threads(2)).unwrap();
            harness.mean_of_last("Line", 30)
        });
    }
}

#[test]
fn a_seed_repeats_a_run_on_any_number_of_cores_and_whatever_max_steps_is() {
    let weights_after = |threads: usize, max_steps: u64| {
        let mut harness = Harness::fresh(&auto(max_steps), 3);
        let mut run = harness.new_run(on_threads(threads));
        harness.play(&mut run, &mut Playground::new(1).with(4, Line::new(&[NUMBER], 1, 1)), 450);
        run.finish().unwrap();
        let state = harness.last_checkpoint().state;
        assert!(state.progress.optimizer_steps > 100);
        state.weights
    };
    assert!(weights_after(1, 2000) == weights_after(2, 1_000_000));
}

#[test]
fn beside_the_game_it_keeps_learning_and_draws_as_many_steps_as_are_played() {
    let settings = Settings { max_steps: 60_000, ..Settings::of(TrainerType::Auto) };
    let mut harness = Harness::fresh(&settings, 1);
    let other = Line { behavior: "Other".into(), ..Line::new(&[NUMBER], 0, 1) };
    harness
        .train(Playground::new(1).with(4, Line::new(&[NUMBER], 0, 1)).with(4, other), on_threads(2))
        .unwrap();
    for behavior in ["Line", "Other"] {
        let state = harness.last_checkpoint_of(behavior).state;
        assert!(state.progress.optimizer_steps > 100, "{behavior}: {}", state.progress.optimizer_steps);
        assert_eq!(buffered_steps(&state) as u64, state.progress.step);
        assert_eq!([-1.0, 1.0].map(|goal| act(&state, &[vec![goal]])[0]), [0.0, 1.0], "{behavior}");
    }
}

/// One agent, whose episodes are one step long. The environment parameter says which of two choices is paid.
#[derive(Default)]
struct Bandit {
    paid: f32,
    reward: Option<f32>,
}

impl Environment for Bandit {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        if step.teams.is_empty() {
            let actions = Actions { continuous: 0, branches: vec![2] };
            step.teams.push(Team::new(
                "Bandit",
                0,
                BehaviorSpec { sensors: vec![Sensor::new(NUMBER)], actions }.into(),
            ));
        }
        let ending = self.reward.map(|reward| (Status::Ended, reward));
        for (status, reward) in ending.into_iter().chain([(Status::Deciding, 0.0)]) {
            step.teams[0].observations.columns[0].push(&[0.0])?;
            step.teams[0].push(Record { status, reward, ..Record::default() }, None);
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.reward = Some(f32::from(step.teams[0].actions[0] == self.paid));
        Ok(())
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], _: bool) -> Result<(), Cause> {
        if let [(_, Sampler::Constant(constant))] = parameters {
            self.paid = constant.value as f32;
        }
        Ok(())
    }
}

/// A parameter with these values, which moves on after 70% of `max_steps`.
fn paid(values: &[f32]) -> RunOptions {
    let criteria = Criteria {
        behavior: "Bandit".into(),
        measure: Measure::Progress,
        threshold: 0.7,
        ..Criteria::default()
    };
    let lesson = |&value: &f32| Lesson {
        name: value.to_string(),
        value: Sampler::constant(value.into()),
        completion_criteria: (Some(&value) != values.last()).then(|| criteria.clone()),
    };
    let lessons = values.iter().map(lesson).collect();
    RunOptions { parameters: vec![Parameter { name: "paid".into(), lessons }], ..on_threads(2) }
}

#[test]
fn steps_of_other_lessons_are_not_replayed() {
    let mut harness = Harness::fresh(&auto(10_000), 1);
    harness.train(Bandit::default(), paid(&[0.0, 1.0])).unwrap();
    let state = harness.last_checkpoint().state;
    assert!((2990..=3010).contains(&buffered_steps(&state)), "{}", buffered_steps(&state));
    assert_eq!(act(&state, &[vec![0.0]]), [1.0]);

    for (values, kept) in [(&[0.0, 1.0][..], buffered_steps(&state)), (&[0.0], 0)] {
        let mut resumed = harness.resumed(&auto(10_100));
        resumed.train(Bandit::default(), paid(values)).unwrap();
        assert_eq!(buffered_steps(&resumed.last_checkpoint().state), kept + 100);
    }
}

#[test]
fn the_entropy_weights_wait_for_a_first_reward() {
    let weights_after = |paid_choice: f32| {
        let mut harness = Harness::fresh(&auto(1500), 1);
        harness.train(Bandit::default(), paid(&[paid_choice])).unwrap();
        let weights = harness.last_checkpoint().state.weights;
        weights.get(weights.find("log_alpha/branches").unwrap()).values()[0].exp()
    };
    // There is no third choice, so nothing is ever paid.
    assert!((weights_after(2.0) - 0.1).abs() < 1e-6);
    assert!((weights_after(1.0) - 0.1).abs() > 1e-3);
}

#[test]
fn the_buffer_keeps_its_newest_steps() {
    let mut settings = auto(3000);
    settings.algorithm =
        AlgorithmSettings::Auto(Auto { buffer_size: 1500, steps_per_update: Some(1e6), ..Auto::default() });
    let mut harness = Harness::fresh(&settings, 1);
    harness.train(Bandit::default(), on_threads(1)).unwrap();
    let buffer = harness.last_checkpoint().state.buffer;
    let began: Vec<u64> = buffer.iter().map(|experience| experience.trajectory.totals.began).collect();
    assert_eq!(began, (1501..=3000).collect::<Vec<_>>());
}

#[test]
fn a_trajectory_that_is_cut_short_holds_the_mask_that_its_successor_starts_with() {
    let mut exchanges = 0;
    let masking = |step: &mut Step| {
        exchanges += 1;
        for mask in step.teams[0].allowed.chunks_mut(2) {
            mask[exchanges % 2] = exchanges % 3 == 0;
        }
    };
    let line = Line { step_size: 1e-4, ..Line::new(&[NUMBER], 0, 1) };
    let mut harness = Harness::fresh(&Settings { time_horizon: 5, ..auto(1500) }, 1);
    harness.train(Watched(Playground::new(1).with(1, line), masking), on_threads(1)).unwrap();
    let last = harness.last_checkpoint();
    assert!(is_finite(&last) && last.state.progress.optimizer_steps > 0 && last.state.buffer.len() > 200);
    for pair in last.state.buffer.windows(2) {
        assert_eq!(pair[0].trajectory.allowed[10..], pair[1].trajectory.allowed[..2]);
    }
}

#[test]
fn a_grown_game_plays_as_before_and_goes_on_learning() {
    let mut harness = Harness::fresh(&auto(3000), 1);
    harness.train(Playground::new(1).with(4, Line::new(&[NUMBER], 1, 0)), on_threads(2)).unwrap();
    let mut before = harness.last_checkpoint().state;
    let grown = Line::new(&[NUMBER, SensorKind::Image { height: 4, width: 4, channels: 1 }], 1, 1);
    let mut settings = auto(3000);
    settings.network_settings.deterministic = true;
    let deterministic = |spec: &BehaviorSpec, earlier: State| {
        let mut state = State::new(spec.clone(), settings.clone(), 2).unwrap();
        assert!(state.inherit(earlier, true).unwrap().policy_is_whole);
        state
    };
    let after = deterministic(&grown.spec, before.clone());
    before = deterministic(before.model.spec(), before.clone());
    let change = act(&after, &[vec![1.0], vec![0.7; 16]])[0] - act(&before, &[vec![1.0]])[0];
    assert!(change.abs() < 1e-5, "{change}");

    assert_most_seeds_solve("grown", |seed| {
        let mut resumed = harness.resumed(&auto(7000));
        resumed.train(Playground::new(seed).with(4, grown.clone()), on_threads(2)).unwrap();
        resumed.mean_of_last("Line", 30)
    });
}

#[test]
fn what_it_cannot_do_is_refused_by_name() {
    type Change = fn(&mut Settings);
    let changes: [(&str, Change); 6] = [
        ("network_settings.memory", |own| own.network_settings.memory = Some(Memory::default())),
        ("network_settings.vis_encode_type", |own| {
            own.network_settings.vis_encode_type = VisualEncoder::Resnet
        }),
        ("self_play", |own| own.self_play = Some(SelfPlay::default())),
        ("behavioral_cloning", |own| own.behavioral_cloning = Some(Cloning::default())),
        ("reward_signals.curiosity", |own| own.reward_signals.curiosity = Some(Curiosity::default())),
        ("reward_signals.extrinsic.strength", |own| {
            own.reward_signals.extrinsic.as_mut().unwrap().strength = 2.0
        }),
    ];
    for (key, change) in changes {
        let mut settings = auto(2000);
        change(&mut settings);
        assert_eq!(settings.validate().unwrap_err().key, key);
    }

    let camera = Line::new(&[SensorKind::Image { height: 84, width: 84, channels: 3 }], 1, 0);
    let group = Line { agents: 2, ..Line::new(&[NUMBER], 1, 0) };
    for (line, cause) in [(camera, "cameras"), (group, "groups")] {
        let refusal = Harness::fresh(&auto(2000), 1).train(Playground::new(1).with(1, line), on_threads(1));
        assert!(refusal.unwrap_err().to_string().contains(cause));
    }

    let state = |settings| State::new(Line::new(&[NUMBER], 1, 0).spec, settings, 1).unwrap();
    let refusal = state(auto(2000)).inherit(state(Settings::default()), false).unwrap_err();
    assert!(refusal.to_string().contains("trainer_type: ppo"), "{refusal}");
}

#[test]
#[ignore = "needs a GPU, or a software one"]
fn a_gpu_takes_the_steps_that_the_cpu_does() {
    let summary_on = |devices: &[Device]| {
        let mut harness = Harness::fresh(&Settings { summary_freq: 1300, ..auto(1400) }, 1);
        let options = RunOptions { devices: Devices::Replicas(devices.into()), ..RunOptions::default() };
        harness.train(Playground::new(1).with(4, Line::new(&[NUMBER], 1, 1)), options).unwrap();
        [VALUE_LOSS, POLICY_LOSS].map(|tag| harness.log.summaries[0].get(tag).unwrap().mean())
    };
    let on_cpu = summary_on(&[Device::Cpu(0)]);
    for devices in [&[Device::Gpu(0)][..], &[Device::Gpu(0), Device::Cpu(0)]] {
        let losses = summary_on(devices);
        let agree = on_cpu.iter().zip(losses).all(|(cpu, other)| (cpu - other).abs() < 0.02);
        assert!(agree, "{on_cpu:?} {losses:?}");
    }
}
