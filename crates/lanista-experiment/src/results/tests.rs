//! Saving through [`History`], with checkpoints made by hand and file operations that fail on cue.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lanista_games::Line;
use lanista_rl::env::SensorKind;
use lanista_rl::rollout::Trajectory;
use lanista_rl::run::CheckpointSink;
use lanista_rl::state::{Checkpoint, CheckpointReason, RunProgress, Score, State};
use lanista_rl::statistics::Statistics;
use lanista_unity::Package;

use super::{History, aside, checkpoint, events, layout, models, store};
use crate::config::Config;
use crate::restore::{self, Choice};
use crate::{Result, files};

const CONFIG: &str = "default_settings: {trainer_type: sac, keep_checkpoints: 1, \
    hyperparameters: {save_replay_buffer: true}, network_settings: {hidden_units: 4}}";

/// One command's training of the behaviour `B` in the run `ppo`.
struct Training {
    history: History,
    state: State,
    run_progress: RunProgress,
    save: CheckpointSink,
}

#[derive(Clone, Copy, Debug)]
enum Way {
    New,
    Resume,
    ResumeFromBest,
    Force,
}

fn fresh_state(values: usize) -> State {
    state_for(CONFIG, values)
}

fn state_for(config: &str, values: usize) -> State {
    let settings = Config::parse(config.as_bytes(), false).0.unwrap().settings_for("B").unwrap();
    let mut spec = Line::new(&[SensorKind::Vector { len: values }], 1, 0).spec;
    spec.sensors[0].name = format!("VectorSensor_size{values}");
    State::new(spec, settings, 1).unwrap()
}

impl Training {
    fn start(results: &Path, way: Way) -> Training {
        let mut config = Config::parse(CONFIG.as_bytes(), false).0.unwrap();
        config.checkpoint_settings.results_dir = results.to_owned();
        config.checkpoint_settings.resume = matches!(way, Way::Resume | Way::ResumeFromBest);
        config.checkpoint_settings.force = matches!(way, Way::Force);
        let choice = if let Way::ResumeFromBest = way { Choice::Best } else { Choice::Newest };
        let mut history = History::open(&config, &choice, None).unwrap();
        let mut state = fresh_state(2);
        let save = history.begin("B", &mut state, Package::CURRENT, String::new()).unwrap().unwrap();
        Training { run_progress: history.run_progress().clone(), history, state, save }
    }

    /// As when Play is pressed again, after the last checkpoint is stored.
    fn begin_again(&mut self, state: State, package: Package) {
        self.state = state;
        self.save = self.history.begin("B", &mut self.state, package, String::new()).unwrap().unwrap();
    }

    fn checkpoint(&mut self, step: u64, reason: CheckpointReason) -> Checkpoint {
        self.run_progress.serial += 1;
        self.state.progress.step = step;
        let bias = self.state.weights.find("actor/mlp/0/bias").unwrap().clone();
        self.state.weights.get_mut(&bias).values_mut()[0] = self.run_progress.serial as f32;
        let trajectory = Trajectory { rewards: vec![step as f32], ..Trajectory::default() };
        let state = State { buffer: vec![Arc::new(trajectory.into())], ..self.state.clone() };
        Checkpoint { state, run: self.run_progress.clone(), reason, reward: None }
    }

    fn save(&mut self, step: u64, reason: CheckpointReason) -> Result<(), lanista_rl::Cause> {
        let checkpoint = self.checkpoint(step, reason);
        (self.save)(checkpoint)
    }

    fn save_best(&mut self, step: u64, lessons_passed: usize, value: f64) {
        self.state.progress.best = Some(Score { conditions: format!("lesson {lessons_passed}"), value });
        self.save(step, CheckpointReason::Best).unwrap();
    }
}

fn names(folder: &Path) -> Vec<String> {
    let all = files::list(folder)
        .into_iter()
        .filter(|path| !events::is_event_file(path) && !layout::is_buffer(path));
    all.map(|path| files::name_of(&path)).collect()
}

fn contents(folder: &Path) -> Vec<Vec<u8>> {
    aside::files_of(folder).iter().map(|path| std::fs::read(path).unwrap()).collect()
}

fn newest(results: &Path) -> (PathBuf, State) {
    let path = store::newest(&results.join("ppo/B")).unwrap().unwrap().path;
    let any = fresh_state(2);
    let state = restore::load(&path, &any.model.policy.spec, &any.model.settings, true).unwrap();
    (path, state)
}

#[test]
fn a_fault_at_any_file_operation_leaves_the_run_resumable_and_the_other_line_whole() {
    for way in [Way::Resume, Way::ResumeFromBest, Way::Force] {
        let mut resumed_at = Vec::new();
        for operations in 0.. {
            let results = tempfile::tempdir().unwrap();
            let mut first = Training::start(results.path(), Way::New);
            first.save_best(1, 0, 0.0);
            first.save(2, CheckpointReason::Final).unwrap();
            drop(first);
            let before = contents(&results.path().join("ppo"));

            let mut second = Training::start(results.path(), way);
            files::OPERATIONS_LEFT.set(operations);
            _ = second.save(3, CheckpointReason::Final);
            let is_complete = files::OPERATIONS_LEFT.replace(usize::MAX) > 0;

            let (_, state) = newest(results.path());
            resumed_at.push(state.progress.step);
            if let Way::Resume = way {
                assert_eq!(state.buffer.len(), 1, "after {operations} operations");
                lanista_onnx::Model::from_bytes(std::fs::read(results.path().join("ppo/B.onnx")).unwrap())
                    .unwrap();
            } else {
                let kept = if state.progress.step == 2 { "ppo" } else { "ppo.old1" };
                assert!(
                    contents(&results.path().join(kept)) == before,
                    "{way:?}, after {operations} operations"
                );
            }
            if is_complete {
                break;
            }
        }
        assert!(
            resumed_at.is_sorted() && resumed_at[0] == 2 && resumed_at.ends_with(&[3; 20]),
            "{resumed_at:?}"
        );
    }
}

#[test]
fn the_weights_and_models_survive_a_buffer_that_cannot_be_written() {
    let results = tempfile::tempdir().unwrap();
    let mut training = Training::start(results.path(), Way::New);
    training.save(1, CheckpointReason::Scheduled).unwrap();
    let last = training.checkpoint(2, CheckpointReason::Final);
    let elsewhere = tempfile::tempdir().unwrap();
    let sum = checkpoint::Segments::default().write(&elsewhere.path().join("B"), &last.state).unwrap()[0];
    std::fs::create_dir(results.path().join(format!("ppo/B/{sum:08x}.buffer"))).unwrap();
    (training.save)(last).unwrap();

    let (path, state) = newest(results.path());
    assert_eq!(state.progress.step, 2);
    assert_eq!(state.buffer[0].trajectory.rewards, [1.0]);
    let [numbered, current] = [layout::model_of(&path), results.path().join("ppo/B.onnx")].map(std::fs::read);
    assert_eq!(numbered.unwrap(), current.unwrap());
}

#[test]
fn a_step_that_is_saved_again_without_its_buffer_keeps_it() {
    let results = tempfile::tempdir().unwrap();
    let mut training = Training::start(results.path(), Way::New);
    for with_buffer in [false, true, false] {
        let mut checkpoint = training.checkpoint(1, CheckpointReason::Final);
        checkpoint.state.buffer.truncate(usize::from(with_buffer));
        (training.save)(checkpoint).unwrap();
    }
    assert_eq!(newest(results.path()).1.buffer.len(), 1);
}

#[test]
fn pruning_spares_foreign_files_and_autosaves_push_nothing_out() {
    let results = tempfile::tempdir().unwrap();
    let folder = results.path().join("ppo/B");
    let mut training = Training::start(results.path(), Way::New);
    training.save(7, CheckpointReason::Scheduled).unwrap();
    for name in ["B-8.pt", "B-8.onnx", "notes.buffer", "B-0.safetensors"] {
        std::fs::write(folder.join(name), "theirs").unwrap();
    }
    for step in [8, 9, 9] {
        training.save(step, CheckpointReason::Scheduled).unwrap();
    }
    for step in 10..13 {
        training.save(step, CheckpointReason::Autosave).unwrap();
    }
    let autosaves = ["B-11.auto.safetensors", "B-12.auto.safetensors"];
    let others = ["B-8.onnx", "B-8.pt", "B-9.onnx", "B-9.safetensors", "notes.buffer"];
    assert_eq!(names(&folder), [&["B-0.safetensors"], &autosaves[..], &others].concat());
    assert_eq!(files::list(&folder).iter().filter(|path| layout::is_buffer(path)).count(), 2);
    assert_eq!(std::fs::read(folder.join("B-8.onnx")).unwrap(), b"theirs");
}

#[test]
fn non_finite_weights_are_never_written() {
    let results = tempfile::tempdir().unwrap();
    let mut training = Training::start(results.path(), Way::New);
    let bias = training.state.weights.find("actor/mlp/0/bias").unwrap().clone();
    training.state.weights.get_mut(&bias).values_mut()[3] = f32::NAN;
    let error = training.save(1, CheckpointReason::Final).unwrap_err().to_string();
    assert!(error.starts_with("actor/mlp/0/bias is NaN or infinite"), "{error}");
    assert!(files::list(&results.path().join("ppo/B")).is_empty());
}

#[test]
fn a_best_gives_way_only_to_a_better_under_the_same_conditions() {
    let results = tempfile::tempdir().unwrap();
    let folder = results.path().join("ppo/B");
    let mut training = Training::start(results.path(), Way::New);
    training.save_best(1, 0, 1.0);
    training.save_best(2, 0, 2.0);
    let former = std::fs::read(folder.join("best.onnx")).unwrap();
    training.save_best(3, 1, 9.0);
    assert_eq!(names(&folder), ["best.2.onnx", "best.2.safetensors", "best.onnx", "best.safetensors"]);
    assert_eq!(std::fs::read(folder.join("best.2.onnx")).unwrap(), former);
    assert_eq!(checkpoint::read_header(&layout::best_path(&folder)).unwrap().progress.step, 3);
}

#[test]
fn a_behaviour_that_begins_again_with_more_sensors_goes_on_as_a_branch() {
    let results = tempfile::tempdir().unwrap();
    let mut training = Training::start(results.path(), Way::New);
    training.save_best(4, 0, 1.0);
    training.save(5, CheckpointReason::Final).unwrap();
    let before = contents(&results.path().join("ppo"));

    let mut spec = training.state.model.policy.spec.clone();
    spec.sensors.push(lanista_rl::env::Sensor::new(SensorKind::Vector { len: 3 }));
    let grown = State::new(spec, training.state.model.settings.clone(), 1).unwrap();
    training.begin_again(grown, Package::CURRENT);
    assert!(training.state.progress.step == 5 && training.state.progress.best.is_none());
    training.history.summarize("B", 6, 7, &Statistics::default());
    assert!(training.history.take_autosave_request());
    training.save_best(6, 0, -1.0);

    assert!(contents(&results.path().join("ppo.old1")) == before);
    assert_eq!(
        names(&results.path().join("ppo/B")),
        ["B-6.auto.safetensors", "best.onnx", "best.safetensors"]
    );
}

#[test]
fn each_change_of_the_game_in_one_process_sets_its_own_line_aside() {
    let results = tempfile::tempdir().unwrap();
    let mut training = Training::start(results.path(), Way::New);
    training.save(1, CheckpointReason::Final).unwrap();
    // The second beginning changes nothing, and the third trains no step.
    for (values, step) in [(2, 2), (3, 2), (4, 3), (5, 4)] {
        training.begin_again(fresh_state(values), Package::CURRENT);
        training.save(step, CheckpointReason::Final).unwrap();
    }
    assert_eq!(names(results.path()), ["ppo", "ppo.old1", "ppo.old2"]);
    for (run, values, step) in [("ppo.old1", 2, 2), ("ppo.old2", 4, 3), ("ppo", 5, 4)] {
        let folder = results.path().join(run).join("B");
        let newest = store::newest(&folder).unwrap().unwrap().header;
        assert_eq!((newest.spec.sensors[0].kind.count(), newest.progress.step), (values, step), "{run}");
        assert_eq!(checkpoint::read_header(&layout::best_path(&folder)).unwrap().spec, newest.spec);
    }
}

#[test]
fn the_best_model_follows_a_change_of_package_and_the_former_is_kept() {
    let results = tempfile::tempdir().unwrap();
    let folder = results.path().join("ppo/B");
    let mut training = Training::start(results.path(), Way::New);
    training.save_best(1, 0, 9.0);
    training.save(2, CheckpointReason::Final).unwrap();
    let former = std::fs::read(folder.join("best.onnx")).unwrap();

    let package = "1.0.8".parse().unwrap();
    training.begin_again(fresh_state(2), package);
    training.save(3, CheckpointReason::Final).unwrap();
    let (header, best) = checkpoint::read(&layout::best_path(&folder)).unwrap();
    assert_eq!(header.progress.step, 1);
    assert!(std::fs::read(folder.join("best.onnx")).unwrap() == models::export(&best, package).unwrap());
    assert!(std::fs::read(folder.join("replaced.1.onnx")).unwrap() == former);
}

#[test]
fn a_best_that_lost_its_model_to_a_kill_gets_it_back() {
    let results = tempfile::tempdir().unwrap();
    let path = results.path().join("ppo/B/best.onnx");
    Training::start(results.path(), Way::New).save_best(1, 0, 9.0);
    let model = std::fs::read(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    Training::start(results.path(), Way::Resume).save(2, CheckpointReason::Scheduled).unwrap();
    assert!(std::fs::read(&path).unwrap() == model);
}

#[test]
fn last_weights_that_stand_in_for_a_lost_best_do_not_take_its_score() {
    let results = tempfile::tempdir().unwrap();
    let mut training = Training::start(results.path(), Way::New);
    training.save_best(1, 0, 9.0);
    std::fs::remove_dir_all(results.path().join("ppo/B")).unwrap();
    training.save(2, CheckpointReason::Final).unwrap();
    let best = checkpoint::read_header(&results.path().join("ppo/B/best.safetensors")).unwrap();
    assert_eq!((best.progress.step, best.progress.best), (2, None));
}

#[test]
fn on_a_full_disk_unlearnt_steps_give_way_to_weights_but_a_replay_buffer_does_not() {
    let ppo = "default_settings: {network_settings: {hidden_units: 4}}";
    for (config, gives_way) in [(ppo, true), (CONFIG, false)] {
        let results = tempfile::tempdir().unwrap();
        let mut training = Training::start(results.path(), Way::New);
        training.begin_again(state_for(config, 2), Package::CURRENT);
        training.save(1, CheckpointReason::Scheduled).unwrap();
        let first = store::newest(&results.path().join("ppo/B")).unwrap().unwrap();
        let buffer = first.header.buffer_paths(&first.path).remove(0);

        files::FILLS_THE_DISK.set(buffer.clone());
        assert_eq!(training.save(2, CheckpointReason::Final).is_ok(), gives_way);
        assert_eq!(buffer.exists(), !gives_way);
        assert_eq!(newest(results.path()).1.progress.step, if gives_way { 2 } else { 1 });
    }
}

#[test]
fn last_weights_whose_name_is_blocked_are_kept_beside_it() {
    let results = tempfile::tempdir().unwrap();
    let mut training = Training::start(results.path(), Way::New);
    std::fs::create_dir_all(results.path().join("ppo/B/B-2.safetensors")).unwrap();
    let error = training.save(2, CheckpointReason::Final).unwrap_err().to_string();
    let rescued = Path::new(error.split('"').nth_back(1).unwrap());
    assert!(error.contains("--resume-from") && rescued.starts_with(results.path()), "{error}");
    assert_eq!(checkpoint::verify(rescued).unwrap().progress.step, 2);
}

#[test]
fn last_weights_whose_folder_cannot_be_made_again_are_kept_elsewhere() {
    let results = tempfile::tempdir().unwrap();
    let folder = results.path().join("ppo/B");
    let mut training = Training::start(results.path(), Way::New);
    std::fs::write(&folder, "in the way").unwrap();
    let error = training.save(2, CheckpointReason::Final).unwrap_err().to_string();
    let rescued = Path::new(error.split('"').nth_back(1).unwrap());
    drop(training);

    std::fs::remove_file(&folder).unwrap();
    files::create_folder(&folder).unwrap();
    std::fs::copy(rescued, folder.join(files::name_of(rescued))).unwrap();
    std::fs::remove_file(rescued).unwrap();
    std::fs::remove_dir(rescued.parent().unwrap()).unwrap();
    assert_eq!(Training::start(results.path(), Way::Resume).state.progress.step, 2);
}

/// Windows does not let a folder with an open file be moved.
#[cfg(unix)]
#[test]
fn a_folder_that_was_moved_is_made_again_unless_another_run_has_its_name() {
    let root = tempfile::tempdir().unwrap();
    let results = root.path().join("results");
    let mut training = Training::start(&results, Way::New);
    training.save(1, CheckpointReason::Scheduled).unwrap();
    std::fs::rename(&results, root.path().join("moved")).unwrap();
    training.save(2, CheckpointReason::Scheduled).unwrap();
    for file in ["B.onnx", "B/B-2.safetensors", "configuration.yaml", "run_logs/training_status.json"] {
        assert!(results.join("ppo").join(file).exists(), "{file}");
    }
    assert!(files::list(&results.join("ppo/B")).iter().any(|path| events::is_event_file(path)));
    assert!(super::claim::Claim::new(&results.join("ppo")).is_err());

    std::fs::remove_dir_all(&results).unwrap();
    Training::start(&results, Way::New).save(3, CheckpointReason::Final).unwrap();
    let others = contents(&results.join("ppo"));
    training.save(3, CheckpointReason::Final).unwrap();
    assert!(others == contents(&results.join("ppo")) && results.join("ppo.moved1/B.onnx").exists());
}

#[test]
fn a_growing_buffer_is_written_once_and_its_dropped_steps_are_deleted() {
    let results = tempfile::tempdir().unwrap();
    let folder = results.path().join("ppo/B");
    let mut training = Training::start(results.path(), Way::New);
    // Two of these fill a file.
    let experience =
        |number: u16| Trajectory { rewards: vec![number.into(); 2_200_000], ..Trajectory::default() };
    let all: Vec<Arc<_>> = (0..6).map(|number| Arc::new(experience(number).into())).collect();
    let mut save = |step: u64, held: std::ops::Range<usize>| {
        let mut checkpoint = training.checkpoint(step, CheckpointReason::Scheduled);
        checkpoint.state.buffer = all[held].to_vec();
        (training.save)(checkpoint).unwrap();
        let newest = store::newest(&folder).unwrap().unwrap();
        newest.header.buffer_paths(&newest.path)
    };

    let first = save(1, 0..3);
    assert_eq!(first.len(), 2);
    let whole = std::fs::read(&first[0]).unwrap();
    std::fs::write(&first[0], "not written again").unwrap();
    let second = save(2, 0..5);
    assert_eq!((second.len(), &second[0]), (3, &first[0]));
    assert_eq!(std::fs::read(&first[0]).unwrap(), b"not written again");
    std::fs::write(&first[0], whole).unwrap();
    assert!(newest(results.path()).1.buffer == all[0..5]);

    let third = save(3, 1..6);
    assert!(newest(results.path()).1.buffer == all[1..6]);
    let left: Vec<_> = files::list(&folder).into_iter().filter(|path| layout::is_buffer(path)).collect();
    assert!(left.len() == third.len() && third[1] == second[1] && !first[0].exists());

    std::fs::remove_file(&third[1]).unwrap();
    save(4, 1..6);
    assert!(newest(results.path()).1.buffer == all[1..6]);
}
