//! A run's history only grows: each kind of command that could lose something, one at a time.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lanista_experiment::config::Config;
use lanista_experiment::results::{checkpoint, events, store};
use lanista_rl::state::State;

use crate::{Project, expect, fixture, output};

/// The network of the fixture `reference.pt`.
pub const TINY: &str = "
default_settings:
  max_steps: 400
  summary_freq: 50
  checkpoint_interval: 100
  keep_checkpoints: 0
  time_horizon: 4
  hyperparameters: {batch_size: 32, buffer_size: 64, num_epoch: 1}
  network_settings: {hidden_units: 4, num_layers: 1, normalize: true, memory: {memory_size: 4, sequence_length: 4}}
";
const RUN: &str = "results/ppo";
const LINE: &str = "results/ppo/Line";

pub fn learn(project: &Project, flags: &str, game: &str) -> std::process::Command {
    project.playing(&format!("learn {flags} --devices=cpu:0 --max-lifetime-restarts=0"), game)
}

/// Writes what a run of `mlagents-learn` leaves, in place as that does, with `model` as its model.
pub fn train_in_python(project: &Project, model: &[u8]) {
    std::fs::create_dir_all(project.path(LINE)).unwrap();
    std::fs::create_dir_all(project.path("results/ppo/run_logs")).unwrap();
    let weights = std::fs::read(fixture("reference.pt")).unwrap();
    let files: [(&str, &[u8]); 6] = [
        ("Line/checkpoint.pt", &weights),
        ("Line/Line-211.pt", &weights),
        ("Line/Line-211.onnx", model),
        ("Line.onnx", model),
        ("configuration.yaml", b"default_settings: {max_steps: 211}\n"),
        ("run_logs/training_status.json", br#"{"wall": {"lesson_num": 1}, "Other": {"elo": 7}}"#),
    ];
    for (name, bytes) in files {
        std::fs::write(project.path(RUN).join(name), bytes).unwrap();
    }
}

/// Dates the `.pt` files, or else all the others, an hour back.
fn make_older(project: &Project, pythons: bool) {
    for (path, _) in project.files(LINE) {
        if path.extension().is_some_and(|extension| extension == "pt") == pythons {
            let file = std::fs::File::options().write(true).open(path).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
        }
    }
}

fn trained() -> Project {
    let project = Project::new(TINY);
    output(learn(&project, "config.yaml", "line"), 0);
    project.configure(&TINY.replace("400", "700"));
    project
}

/// The files of a run, by their paths inside it.
fn contents(project: &Project, run: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let files = project.files(run).into_iter().filter(|(path, _)| !path.ends_with(".lock"));
    files.map(|(path, bytes)| (path.strip_prefix(project.path(run)).unwrap().to_owned(), bytes)).collect()
}

fn read(project: &Project, file: &str) -> Vec<u8> {
    std::fs::read(project.path(file)).unwrap()
}

fn entropy_steps(project: &Project, folder: &str) -> Vec<i64> {
    events::read_curves(&project.path(folder)).unwrap()["Policy/Entropy"]
        .iter()
        .map(|point| point.0)
        .collect()
}

/// Trains, and checks that all that the run held before is in `ppo.old1`, and that no old best is left.
#[track_caller]
fn assert_branches(project: &Project, flags: &str, game: &str) -> String {
    let before = contents(project, RUN);
    let text = output(learn(project, flags, game), 0);
    let aside = Path::new("results").join("ppo.old1");
    assert!(text.contains(&format!("The earlier run is now in {}.", aside.display())), "{text}");
    assert!(before == contents(project, "results/ppo.old1"), "{text}");
    let best = read(project, "results/ppo/Line/best.onnx");
    assert!(before.iter().all(|(_, bytes)| *bytes != best));
    assert!(!project.path("results/ppo.old2").exists());
    text
}

#[test]
fn going_on_from_the_newest_checkpoint_is_no_branch() {
    let project = trained();
    project.configure(&TINY.replace("400", "700").replace("num_epoch: 1", "num_epoch: 2"));
    output(learn(&project, "config.yaml --resume", "line"), 0);
    assert!(!project.path("results/ppo.old1").exists());
    assert_eq!(entropy_steps(&project, LINE), Vec::from_iter((50..=700).step_by(50)));
}

#[test]
fn going_back_sets_the_later_steps_aside_and_keeps_the_earlier_ones() {
    let project = trained();
    let first = store::survey(&project.path(LINE)).unwrap().stored.remove(0);
    project.configure(&TINY.replace("400", "250"));
    assert_branches(&project, "config.yaml --resume-from=200", "line");
    let left = store::survey(&project.path(LINE)).unwrap().stored;
    assert!(left[0].header == first.header && left.iter().all(|stored| stored.header.progress.step < 300));
    assert_eq!(entropy_steps(&project, "results/ppo.old1/Line").last(), Some(&400));
}

#[test]
fn a_changed_game_reward_signal_or_use_of_self_play_is_a_branch() {
    let project = trained();
    assert_branches(&project, "config.yaml --resume", "line,values=9");
    let best = checkpoint::read_header(&project.path("results/ppo/Line/best.safetensors")).unwrap();
    assert_eq!(best.spec.sensors[0].kind.count(), 9);

    for setting in ["  reward_signals: {extrinsic: {}, rnd: {}}", "  self_play: {}"] {
        let project = trained();
        project.configure(&(TINY.replace("400", "700") + setting));
        assert_branches(&project, "config.yaml --resume", "line");
    }
}

#[test]
fn models_whose_checkpoints_are_gone_are_set_aside() {
    for kept in ["Line.onnx", "best.onnx", "Line-"] {
        let project = trained();
        for (path, _) in project.files(RUN) {
            let name = path.file_name().unwrap().to_str().unwrap();
            if !(name.starts_with(kept) && name.ends_with(".onnx")) {
                std::fs::remove_file(path).unwrap();
            }
        }
        assert_branches(&project, "config.yaml --resume", "line");
    }
}

#[test]
fn of_two_trainers_the_later_is_used_and_the_other_is_kept() {
    let project = trained();
    make_older(&project, false);
    train_in_python(&project, b"Python's model");
    let text = assert_branches(&project, "config.yaml --resume", "line");
    assert!(text.contains("from step 211."), "{text}");
    assert_eq!(read(&project, "results/ppo/Line/Line-211.onnx"), b"Python's model");

    make_older(&project, true);
    let step = project.newest(LINE).progress.step;
    expect(learn(&project, "config.yaml --resume", "line"), 0, &format!("from step {step}."));
}

#[test]
fn a_run_of_python_keeps_its_files_and_what_its_status_says() {
    let project = Project::new(TINY);
    train_in_python(&project, b"Python's model");
    std::fs::write(project.path("results/ppo/Line/last_replay_buffer.hdf5"), "steps").unwrap();
    let before = contents(&project, RUN);
    expect(learn(&project, "config.yaml --resume", "line"), 0, "last_replay_buffer.hdf5 stays where it is");
    let after = contents(&project, RUN);
    for (path, bytes) in before {
        let copy = Path::new("before_lanista").join(path.file_name().unwrap());
        assert!(after.iter().any(|kept| kept.1 == bytes && (kept.0 == path || kept.0 == copy)), "{path:?}");
    }
    let status: serde_json::Value =
        serde_json::from_slice(&read(&project, "results/ppo/run_logs/training_status.json")).unwrap();
    assert!(status["wall"]["lesson_num"] == 1 && status["Other"]["elo"] == 7, "{status}");
    assert!(!project.path("results/ppo.old1").exists());
}

/// On `--resume`, `mlagents-learn` deletes the files that the status lists for its oldest checkpoints.
#[test]
fn the_status_offers_no_weights_for_python_to_prune() {
    let project = trained();
    let status: serde_json::Value =
        serde_json::from_slice(&read(&project, "results/ppo/run_logs/training_status.json")).unwrap();
    let listed = status["Line"]["checkpoints"].to_string();
    assert!(listed.contains(".onnx") && !listed.contains(".safetensors"), "{listed}");
    let last = status["Line"]["final_checkpoint"]["auxillary_file_paths"][0].as_str().unwrap();
    checkpoint::verify(&project.path(last)).unwrap();
}

#[test]
fn a_lesson_that_the_config_leaves_out_is_carried_along() {
    let curriculum = "
environment_parameters:
  wall:
    curriculum:
      - {name: Low, value: 1, completion_criteria: {behavior: Line, measure: progress, threshold: 0.1}}
      - {name: High, value: 2}
";
    let project = Project::new(&format!("{TINY}{curriculum}"));
    output(learn(&project, "config.yaml", "line"), 0);
    project.configure(&TINY.replace("400", "700"));
    output(learn(&project, "config.yaml --resume", "line"), 0);
    // With this threshold, the first lesson could not be passed again.
    project.configure(&(TINY.replace("400", "900") + &curriculum.replace("0.1", "1.0")));
    let text = output(learn(&project, "config.yaml --resume", "line"), 0);
    assert!(text.contains("'High'") && !text.contains("'Low'"), "{text}");
}

#[test]
fn a_command_that_trains_no_step_changes_nothing() {
    let project = trained();
    let before = project.files(RUN);
    let cases = [
        ("", "line", 1),
        ("--force", "line,crash=2", 1),
        ("--force --inference", "line,crash=40", 1),
        ("--resume", "line,values=9,crash=2", 1),
        ("--resume-from=200", "line,crash=2", 1),
        ("--resume-from=200 --inference", "line,crash=40", 1),
        ("--resume-from=1", "line", 1),
        ("--run-id=new --export-to=Assets", "line,crash=2", 1),
    ];
    for (flags, game, status) in cases {
        output(learn(&project, &format!("config.yaml {flags}"), game), status);
        assert!(project.files(RUN) == before, "{flags}");
    }
    assert!(!project.path("results/ppo.old1").exists() && !project.path("results/new").exists());
    assert!(project.files("Assets").is_empty());
    assert!(!entropy_steps(&project, "results/ppo.inference/Line").is_empty());

    project.configure(&TINY.replace("num_epoch: 1", "num_epoch: 2"));
    expect(learn(&project, "config.yaml --resume --export-to=Assets", "line"), 0, "past its max_steps");
    assert!(project.files(RUN) == before);
    assert_eq!(read(&project, "Assets/Line.onnx"), read(&project, "results/ppo/Line.onnx"));
}

#[test]
fn resuming_without_a_file_uses_the_runs_settings_but_not_its_program_or_start() {
    let project = trained();
    let config = TINY.replace("400", "700") + "  init_path: results/ppo/Line/best.safetensors";
    project.configure(&config);
    output(learn(&project, "config.yaml --force --time-scale=3", "line,crash=30"), 1);
    let before = project.newest(LINE);

    let mut editor = project.command(&format!("learn --resume --port-of-editor={}", crate::free_port()));
    let mut waiting = editor.spawn().unwrap();
    let mut lines = BufReader::new(waiting.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("pressing the Play button")));
    waiting.kill().and(waiting.wait()).unwrap();

    expect(
        learn(&project, "--resume --width=99", "line"),
        0,
        &format!("from step {}.", before.progress.step),
    );
    let after = project.newest(LINE);
    assert!((700..800).contains(&after.progress.step) && !project.path("results/ppo.old2").exists());
    let stored = Config::load(Some(&project.path("results/ppo/configuration.yaml"))).unwrap();
    assert!(stored.engine_settings.time_scale == 3.0 && stored.engine_settings.width == 99);
    assert!(!stored.checkpoint_settings.force && after.model.settings.init_path.is_none());
}

#[test]
fn a_behaviour_that_the_config_leaves_out_keeps_its_files_and_settings() {
    let project = Project::new(TINY);
    output(learn(&project, "config.yaml", "line,late=5"), 0);
    let late = project.files("results/ppo/Late");
    let only_line = TINY.replace("400", "700").replace("\n  ", "\n    ");
    project.configure(&only_line.replace("default_settings:", "behaviors:\n  Line:"));
    output(learn(&project, "config.yaml --resume", "line"), 0);
    let stored = Config::load(Some(&project.path("results/ppo/configuration.yaml"))).unwrap();
    assert!(late == project.files("results/ppo/Late") && stored.behaviors["Late"].max_steps == 400);
}

#[test]
fn export_to_keeps_a_model_from_elsewhere_but_not_its_own() {
    let project = Project::new(TINY);
    std::fs::create_dir(project.path("Assets")).unwrap();
    std::fs::write(project.path("Assets/Line.onnx"), "shipped").unwrap();
    expect(learn(&project, "config.yaml --export-to=Assets", "line"), 0, "replaced.1.onnx");
    project.configure(&TINY.replace("400", "700"));
    output(learn(&project, "config.yaml --resume --export-to=Assets", "line"), 0);
    assert_eq!(read(&project, "results/ppo/Line/replaced.1.onnx"), b"shipped");
    assert!(!project.path("results/ppo/Line/replaced.2.onnx").exists());
    assert!(
        project.files("Assets")
            == [(project.path("Assets/Line.onnx"), read(&project, "results/ppo/Line.onnx"))]
    );
}

#[test]
fn a_forced_run_can_start_from_its_own_weights_even_for_a_late_behaviour() {
    let project = Project::new(TINY);
    output(learn(&project, "config.yaml", "line,late=5"), 0);
    project.configure(&TINY.replace("buffer_size: 64", "buffer_size: 9000"));
    assert_branches(&project, "config.yaml --force --initialize-from=ppo", "line,late=40");
    let learnt = |state: State| {
        let params = state.model.policy.params.iter().filter(|param| param.is_trainable());
        params.map(|param| state.weights.get(param).clone()).collect::<Vec<_>>()
    };
    for behavior in ["Line", "Late"] {
        let [old, new] = ["ppo.old1", "ppo"].map(|run| project.newest(&format!("results/{run}/{behavior}")));
        assert!(learnt(old) == learnt(new), "{behavior}");
    }
}

#[test]
fn a_replay_buffer_that_is_not_there_is_announced() {
    let sac = |steps: u64, saves: bool| {
        let own = format!("{{batch_size: 32, steps_per_update: 50, save_replay_buffer: {saves}}}");
        let network = "network_settings: {hidden_units: 4}";
        format!(
            "default_settings: {{trainer_type: sac, max_steps: {steps}, hyperparameters: {own}, {network}}}"
        )
    };
    let project = Project::new(&sac(100, false));
    output(learn(&project, "config.yaml", "line"), 0);
    project.configure(&sac(1000, true));
    expect(
        learn(&project, "config.yaml --resume", "line"),
        0,
        "starts empty, since save_replay_buffer was false",
    );
    let grown = learn(&project, "config.yaml --resume", "line,values=9");
    expect(grown, 0, "[WARNING] Not all of the checkpoint is kept: its replay buffer of");
    project.configure(&sac(1000, false));
    expect(learn(&project, "config.yaml --resume", "line"), 0, "later checkpoints will delete it");
    project.configure(&sac(1000, true));
    let newest = store::newest(&project.path(LINE)).unwrap().unwrap();
    std::fs::write(&newest.header.buffer_paths(&newest.path)[0], "torn").unwrap();
    expect(learn(&project, "config.yaml --resume", "line"), 0, "[WARNING] The replay buffer starts empty");
}
