//! Our own configurations and Unity's examples, each against a game with its behaviours.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use lanista_experiment::config::Config;
use lanista_games::{Line, Playground};
use lanista_rl::env::{BehaviorSpec, Record, SensorKind, Team};
use lanista_rl::settings::AlgorithmSettings;
use lanista_unity::demo::Demo;
use lanista_unity::proto::{Action, AgentInfo, Brain, DemoRecord};

use crate::{Project, free_port, own_configs, shared_configs};

/// A hundred steps of a player who always walks right.
pub fn recording(spec: &BehaviorSpec) -> Vec<u8> {
    let mut team = Team::new("Expert", 0, Arc::new(spec.clone()));
    let record = |row| {
        for (column, sensor) in team.observations.columns.iter_mut().zip(&spec.sensors) {
            column.push(&vec![1.0; sensor.kind.count()]).unwrap();
        }
        team.push(Record::default(), None);
        let action = Action { continuous: vec![0.2], discrete: vec![1], deprecated: Vec::new() };
        DemoRecord { agent: AgentInfo::of(&team, row), action }
    };
    let records: Vec<DemoRecord> = (0..100).map(record).collect();
    Demo::encode(&Brain::of(&team), &records)
}

#[test]
fn each_learns_past_its_first_update_and_exports() {
    for path in own_configs() {
        assert_learns_and_exports(&path);
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_examples_learn_past_their_first_update_and_export() {
    let stride = if std::env::var_os("LANISTA_ALL_CASES").is_some() { 1 } else { 7 };
    for path in shared_configs("configs").into_iter().rev().step_by(stride) {
        assert_learns_and_exports(&path);
    }
}

fn assert_learns_and_exports(path: &Path) {
    let mut config = Config::load_unchecked(path).unwrap();
    let project = Project::new("");
    let mut sensors = vec![SensorKind::Vector { len: 4 }];
    if ["Visual", "Grid", "Match3"]
        .iter()
        .any(|word| path.file_name().unwrap().to_string_lossy().contains(word))
    {
        sensors.push(SensorKind::Image { height: 20, width: 22, channels: 3 });
    }
    let line = Line::new(&sensors, 1, 1);
    std::fs::write(project.path("own.demo"), recording(&line.spec)).unwrap();

    let mut game = Playground::new(1);
    let is_symmetric = config.behaviors.len() == 1;
    for (own_team, (behavior, settings)) in (0..).zip(&mut config.behaviors) {
        // All agents can reach their horizon at once, and a run that this carries past its end does not update.
        let burst = 32 * settings.time_horizon.min(64);
        settings.max_steps = match &settings.algorithm {
            AlgorithmSettings::Sac(own) => {
                own.buffer_init_steps as usize + own.batch_size + burst + settings.time_horizon
            }
            on_policy => on_policy.buffer_size() + burst + 2 * settings.time_horizon,
        } as u64;
        if let Some(self_play) = &mut settings.self_play {
            self_play.team_change = Some(settings.max_steps / 4);
        }
        if let Some(cloning) = &mut settings.behavioral_cloning {
            cloning.demo_path = "own.demo".into();
        }
        if let Some(gail) = &mut settings.reward_signals.gail {
            gail.demo_path = "own.demo".into();
        }
        let agents = if settings.algorithm.rollout_needs().mates { 2 } else { 1 };
        for team in own_team..=own_team + i32::from(is_symmetric && settings.self_play.is_some()) {
            game = game.with(16, Line { behavior: behavior.clone(), team, agents, ..line.clone() });
        }
    }
    project.configure(&config.to_yaml().unwrap());

    let port = free_port();
    let mut trainer =
        project.command(&format!("learn config.yaml --seed=1 --port-of-editor={port}")).spawn().unwrap();
    let mut lines = BufReader::new(trainer.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("Listening on port")), "{path:?}");
    let drain = std::thread::spawn(|| lines.count());
    lanista_unity::play(port, |_| game).unwrap();
    assert!(trainer.wait().unwrap().success() && drain.join().is_ok(), "{path:?}");
    for behavior in config.behaviors.keys() {
        assert!(project.newest(&format!("results/ppo/{behavior}")).progress.optimizer_steps > 0, "{path:?}");
        assert!(project.path(&format!("results/ppo/{behavior}.onnx")).exists(), "{path:?}");
    }
}
