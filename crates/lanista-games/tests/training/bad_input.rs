//! What cannot work is refused with its cause, and what is doubtful is warned of.

use std::sync::Arc;

use lanista_games::{Line, Playground};
use lanista_rl::buffers::Recordings;
use lanista_rl::env::{AgentId, BehaviorSpec, Observations, SensorKind, Step};
use lanista_rl::rollout::Trajectory;
use lanista_rl::run::{BehaviorSetup, Parameter, RunOptions};
use lanista_rl::settings::TrainerType::{self, Poca, Ppo, Sac};
use lanista_rl::settings::{Cloning, Curiosity, Gail, Memory, SelfPlay, Settings};
use lanista_rl::state::{CheckpointReason, State};
use lanista_rl::{Error, Run};

use crate::games::{Scene, Watched, pay_action};
use crate::harness::{Harness, on_threads};
use crate::presets::{NUMBER, base, sac, set_sizes, two_lessons, vectors};
use crate::spy::Spy;

/// The first two exchanges of a run, which are enough for it to know its groups.
fn start(settings: &Settings, line: Line) -> Result<(), Error> {
    let mut harness = Harness::fresh(settings, 1);
    let mut run = harness.new_run(on_threads(1));
    let mut game = Playground::new(1).with(1, line);
    harness.advance(&mut run, &mut game)?;
    harness.advance(&mut run, &mut game)
}

#[test]
fn the_memory_check_counts_group_mates() {
    // The buffer takes 300 MB without mates, and 4,000 times that with them.
    let group = |agents| Line { agents, ..Line::new(&[NUMBER], 0, 1) };
    let [alone, with_mates] = [Ppo, Poca].map(|trainer| {
        let mut settings = base(trainer);
        set_sizes(&mut settings, 16, 25_000_000, u64::MAX);
        settings
    });
    start(&alone, group(4000)).unwrap();
    start(&with_mates, group(2)).unwrap();
    let message = start(&with_mates, group(4000)).unwrap_err().to_string();
    assert!(message.ends_with("lower buffer_size or make the groups smaller"), "{message}");
}

#[test]
fn the_memory_check_counts_pieces_of_a_minibatch_but_whole_sequences() {
    // A whole minibatch is a million rows of 4 MB.
    let rows = 1 << 20;
    let line = || Line::new(&[SensorKind::Vector { len: 1 << 20 }], 0, 1);
    let mut settings = base(Ppo);
    settings.network_settings.hidden_units = 1;
    set_sizes(&mut settings, rows, rows, 10);
    start(&settings, line()).unwrap();

    settings.network_settings.memory = Some(Memory { sequence_length: rows, memory_size: 2 });
    let message = start(&settings, line()).unwrap_err().to_string();
    assert!(message.ends_with("lower batch_size or sequence_length"), "{message}");
}

fn cloning(num_epoch: Option<usize>) -> Settings {
    let cloning = Cloning { demo_path: "recorded".into(), num_epoch, ..Cloning::default() };
    Settings { behavioral_cloning: Some(cloning), ..base(Ppo) }
}

#[test]
fn the_epochs_of_cloning_are_bounded() {
    let state = |num_epoch| State::new(vectors(&[("A", 1)]), cloning(Some(num_epoch)), 1);
    assert!(state(10_000).is_ok());
    for num_epoch in [10_001, usize::MAX] {
        let Err(Error::Setting(bad)) = state(num_epoch) else { panic!("{num_epoch} epochs were accepted") };
        assert_eq!(bad.key, "behavioral_cloning.num_epoch");
    }
}

#[test]
fn doubtful_settings_are_warned_of_and_the_defaults_are_not() {
    let warned = |trainer, change: fn(&mut Settings)| {
        let mut settings = Settings::of(trainer);
        change(&mut settings);
        settings.validate().unwrap();
        settings.warnings().into_iter().map(|warning| warning.key).collect::<Vec<_>>()
    };
    for trainer in TrainerType::ALL {
        assert!(warned(trainer, |_| {}).is_empty());
    }
    for trainer in [Ppo, Sac, Poca] {
        assert!(warned(trainer, |settings| settings.self_play = Some(SelfPlay::default())).is_empty());
    }
    assert_eq!(warned(Ppo, |settings| settings.max_steps = 10_240), ["max_steps"]);
    assert!(warned(Ppo, |settings| settings.max_steps = 10_241).is_empty());
    assert!(warned(Sac, |settings| settings.max_steps = 10_000).is_empty());
    assert_eq!(warned(Sac, |settings| sac(settings).buffer_init_steps = 500_000), ["max_steps"]);

    let curious = |settings: &mut Settings| settings.reward_signals.curiosity = Some(Curiosity::default());
    assert!(warned(Ppo, curious).is_empty());
    assert_eq!(warned(Poca, curious), ["reward_signals.curiosity"]);
    let odd_self_play = |settings: &mut Settings| {
        let self_play = settings.self_play.insert(SelfPlay::default());
        self_play.play_against_latest_model_ratio = 50.0;
        self_play.save_steps = 200_000;
    };
    assert_eq!(
        warned(Ppo, odd_self_play),
        ["self_play.play_against_latest_model_ratio", "self_play.team_change"]
    );
}

#[test]
fn a_step_that_breaks_the_rules_stops_the_run_with_its_cause_and_a_checkpoint() {
    let refusal = |spoil: fn(&mut Step)| {
        let mut exchanges = 0;
        let game = Watched(Playground::new(1).with(1, Line::new(&[NUMBER], 0, 1)), |step: &mut Step| {
            exchanges += 1;
            if exchanges == 200 {
                spoil(step);
            }
        });
        let mut harness = Harness::fresh(&base(Ppo), 1);
        let message = harness.train(game, on_threads(1)).unwrap_err().to_string();
        let last = harness.last_checkpoint();
        assert!(last.reason == CheckpointReason::Final && last.state.progress.optimizer_steps > 0);
        message
    };
    let wrong_rows: [fn(&mut Step); 4] = [
        |step| step.teams[0].observations.truncate(0),
        |step| step.teams[0].observations.columns[0].push(&[1.0]).unwrap(),
        |step| step.teams[0].observations.columns.clear(),
        |step| {
            let team = &mut step.teams[0];
            team.observations = Observations::new(&vectors(&[("", 2)]));
            for _ in &team.records {
                team.observations.columns[0].push(&[1.0, 2.0]).unwrap();
            }
        },
    ];
    for spoil in wrong_rows {
        assert!(refusal(spoil).ends_with("do not each have one observation of every sensor"));
    }
    assert!(refusal(|step| step.teams[0].allowed.push(true)).ends_with("a mask of 2 choices"));
    assert!(refusal(|step| step.teams.clear()).ends_with("teams keep their positions"));

    let mut observations = Observations::new(&vectors(&[("", 2)]));
    let message = observations.columns[0].push(&[1.0; 3]).unwrap_err().to_string();
    assert_eq!(message, "an observation has 3 values, but its sensor is 2 values");
}

#[test]
fn a_parameter_without_lessons_or_with_an_endless_one_is_refused() {
    let refusal = |parameter| {
        Run::new(RunOptions { parameters: vec![parameter], ..on_threads(1) }).err().unwrap().to_string()
    };
    let message = refusal(Parameter { name: "gravity".into(), lessons: Vec::new() });
    assert!(message.contains("\"gravity\" has no lessons"), "{message}");
    let mut endless = two_lessons("gravity", 0.5);
    endless.lessons[0].completion_criteria = None;
    assert!(refusal(endless).contains("would never end"));
}

/// One recorded step.
fn recordings(spec: &BehaviorSpec) -> Recordings {
    let mut trajectory = Trajectory::new(spec, AgentId::default());
    for _ in 0..2 {
        trajectory.observations.columns[0].push(&vec![1.0; spec.sensors[0].kind.count()]).unwrap();
    }
    trajectory.actions.push(0.0);
    trajectory.rewards.push(0.0);
    let recorded = vec![Arc::new(trajectory.into())];
    Recordings { cloning: recorded.clone(), gail: recorded }
}

fn refusal_with(settings: &Settings, recordings: fn(&BehaviorSpec) -> Recordings) -> String {
    let mut harness = Harness::starting(|spec| BehaviorSetup {
        recordings: recordings(spec),
        ..State::new(spec.clone(), settings.clone(), 1).unwrap().into()
    });
    harness.train(Scene::of(1, pay_action), on_threads(1)).unwrap_err().to_string()
}

#[test]
fn what_a_custom_algorithm_leaves_untaken_is_refused_rather_than_ignored() {
    let mut curious = base(Ppo);
    curious.reward_signals.curiosity = Some(Curiosity::default());
    for (settings, unused) in [(curious, "curiosity"), (cloning(None), "behavioral_cloning")] {
        let message = refusal_with(&Spy { leaves_extras: true, ..Spy::default() }.on(&settings), recordings);
        assert_eq!(message, format!("behaviour \"B\": ppo cannot use {unused}; remove it"));
    }
}

#[test]
fn recordings_that_are_missing_or_of_another_game_are_refused() {
    let mut gail = base(Ppo);
    gail.reward_signals.gail = Some(Gail { demo_path: "recorded".into(), ..Gail::default() });
    for settings in [gail, cloning(None)] {
        assert!(refusal_with(&settings, |_| Recordings::default()).ends_with("hold no step to learn from"));
        let message = refusal_with(&settings, |_| recordings(&vectors(&[("A", 1)])));
        assert!(message.ends_with("its demonstrations do not fit its sensors and actions"), "{message}");
    }
}
