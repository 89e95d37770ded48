//! What a checkpoint holds, and that released formats stay readable.

use std::sync::{Arc, Mutex};

use lanista_experiment::config::Config;
use lanista_experiment::results::checkpoint;
use lanista_games::{Line, Playground};
use lanista_rl::env::{BehaviorSpec, SensorKind};
use lanista_rl::run::{BehaviorBuilder, BehaviorSetup, CheckpointSink, RunOptions};
use lanista_rl::state::{Checkpoint, CheckpointReason, RunProgress, State};
use lanista_rl::{Cause, Run};
use lanista_unity::Package;

use crate::{Project, expect, fixture, walk};

struct StartFrom {
    state: State,
    saved: Arc<Mutex<Vec<Checkpoint>>>,
}

impl BehaviorBuilder for StartFrom {
    fn build(&mut self, _: &str, _: &BehaviorSpec) -> Result<BehaviorSetup, Cause> {
        let saved = self.saved.clone();
        let sink: CheckpointSink = Arc::new(move |checkpoint| {
            saved.lock().unwrap().push(checkpoint);
            Ok(())
        });
        Ok(BehaviorSetup { sink: Some(sink), ..self.state.clone().into() })
    }
}

fn line(team: i32) -> Line {
    Line { team, agents: 2, ..Line::new(&[SensorKind::Vector { len: 2 }], 1, 1) }
}

/// Learns for a fixed number of a fresh game's steps.
fn go_on(state: State, progress: RunProgress) -> Checkpoint {
    let mut game = match state.model.settings.self_play {
        Some(_) => Playground::new(1).with(2, line(0)).with(2, line(1)),
        None => Playground::new(1).with(12, Line { agents: 1, ..line(0) }),
    };
    let mut builder = StartFrom { state, saved: Arc::default() };
    let mut run = Run::new(RunOptions { progress, ..RunOptions::default() }).unwrap();
    while run.timings().exchanges < 150 {
        run.advance(&mut game, &mut builder, &mut ()).unwrap();
    }
    run.finish().unwrap();
    builder
        .saved
        .lock()
        .unwrap()
        .iter()
        .rfind(|saved| saved.reason == CheckpointReason::Final)
        .unwrap()
        .clone()
}

#[test]
fn saving_and_loading_leaves_the_next_updates_bit_identical() {
    let common = "network_settings: {hidden_units: 8, normalize: true, memory: {memory_size: 8, sequence_length: 4}}, \
        reward_signals: {extrinsic: {}, curiosity: {}, rnd: {}}, self_play: {save_steps: 100, swap_steps: 70, team_change: 250}";
    let classic = |trainer: &str, own: &str| {
        format!(
            "{common}, trainer_type: {trainer}, hyperparameters: {{batch_size: 32, buffer_size: 170{own}}}"
        )
    };
    for (trainer, written) in [
        ("ppo", classic("ppo", "")),
        ("poca", classic("poca", "")),
        ("sac", classic("sac", ", save_replay_buffer: true, steps_per_update: 20")),
        ("auto", "trainer_type: auto, time_horizon: 4, hyperparameters: {steps_per_update: 7}".to_owned()),
    ] {
        let yaml = format!("default_settings: {{{written}}}");
        let settings = Config::parse(yaml.as_bytes(), false).0.unwrap().settings_for("Line").unwrap();
        let fresh = || State::new(line(0).spec, settings.clone(), 1).unwrap();
        let middle = go_on(fresh(), RunProgress::default());
        let project = Project::new("");
        let path = project.path("middle.safetensors");
        let header = checkpoint::write(&path, "Line", Package::CURRENT, &middle).unwrap();
        let mut loaded = fresh();
        lanista_experiment::restore::inherit(&mut loaded, &path, true).unwrap();

        let steps = middle.state.progress.optimizer_steps;
        let kept = go_on(middle.state, middle.run).state;
        let loaded = go_on(loaded, header.run).state;
        assert!(steps > 0 && kept.progress.optimizer_steps > steps, "{trainer}");
        assert_eq!(kept.progress, loaded.progress, "{trainer}");
        assert!(kept.weights == loaded.weights && kept.snapshots == loaded.snapshots, "{trainer}");
    }
}

/// These files are never regenerated: a new format adds a folder.
#[test]
fn runs_in_every_released_format_open_whole_and_go_on() {
    let classic = ["format-1/sac", "format-1/poca", "format-2/sac", "format-2/poca", "format-3/sac"];
    let runs = classic.map(|run| (run, "teams", 300)).into_iter();
    for (run, game, max_steps) in runs.chain([("format-3/auto", "line,values=1", 1300)]) {
        let project = Project::new("");
        let stored = fixture(run);
        std::fs::create_dir_all(project.path("results/ppo/Line")).unwrap();
        for file in walk(&stored.join("Line")) {
            std::fs::copy(&file, project.path("results/ppo/Line").join(file.file_name().unwrap())).unwrap();
        }
        let kept = lanista_experiment::results::store::newest(&stored.join("Line")).unwrap().unwrap();
        let state = project.newest("results/ppo/Line");
        let buffer = checkpoint::read_buffer(&kept.path, &kept.header).unwrap();
        assert!(buffer.iter().all(|experience| state.model.could_have_made(experience)), "{run}");
        let squares = state
            .weights
            .iter()
            .flat_map(|(_, tensor)| tensor.values().iter())
            .map(|&x| f64::from(x).powi(2));
        let steps: usize = buffer.iter().map(|experience| experience.trajectory.steps()).sum();
        let facts = format!(
            "step {}, {} optimiser steps, {steps} buffered, {} snapshots, ELO {:.3?}, norm {:.4}\n",
            state.progress.step,
            state.progress.optimizer_steps,
            state.snapshots.len(),
            state.progress.league.map(|league| league.elo),
            squares.sum::<f64>().sqrt()
        );
        assert_eq!(facts, std::fs::read_to_string(stored.join("facts.txt")).unwrap());

        project.configure(
            &std::fs::read_to_string(stored.join("config.yaml"))
                .unwrap()
                .replace(&format!("max_steps: {max_steps}"), &format!("max_steps: {}", 2 * max_steps)),
        );
        expect(
            project.playing("learn config.yaml --resume", game),
            0,
            &format!("from step {}.", state.progress.step),
        );
        assert!(project.newest("results/ppo/Line").progress.step >= 2 * max_steps);
    }
}
