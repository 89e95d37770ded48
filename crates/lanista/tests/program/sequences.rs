//! Random sequences of commands, changes and kills on one run's folder. After each step, every model is still there
//! unless its own successors pruned it, and every file reads. `LANISTA_SEQUENCES` sets how many are tried.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use lanista_experiment::config::Config;
use lanista_experiment::files::{has_extension, name_of};
use lanista_experiment::results::checkpoint::{self, Header};
use lanista_games::{Line, Random};
use lanista_rl::env::SensorKind;
use lanista_rl::state::{CheckpointReason, State};
use lanista_unity::Package;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::history::{TINY, learn, train_in_python};
use crate::{Project, assert_reads, effort};

const COMMANDS: u64 = 4;
const KEEP: usize = 2;
const THREADS: u64 = 4;

/// Each change to the config, as the text that it replaces and the text that it puts there.
const SETTINGS_CHANGES: [(&str, &str); 6] = [
    ("num_epoch: 1", "num_epoch: 2"),
    ("hidden_units: 4", "hidden_units: 6"),
    ("  time_horizon", "  self_play: {save_steps: 100, swap_steps: 100}\n  time_horizon"),
    ("  time_horizon", "  trainer_type: poca\n  time_horizon"),
    ("  time_horizon", "  reward_signals: {extrinsic: {gamma: 0.9}}\n  time_horizon"),
    (
        "  time_horizon",
        "  reward_signals: {extrinsic: {}, rnd: {network_settings: {hidden_units: 4}}}\n  time_horizon",
    ),
];

/// A file under `results` or `Assets`.
#[derive(Clone, PartialEq)]
struct File {
    bytes: Vec<u8>,
    /// For a checkpoint: its header, and the model that it gives.
    checkpoint: Option<(Header, Vec<u8>)>,
}

type Files = BTreeMap<PathBuf, File>;

struct Sequence {
    project: Project,
    random: Random,
    files: Files,
    settings_change: Option<(&'static str, &'static str)>,
    sensor_values: usize,
    /// All that was done and printed.
    log: String,
    /// The kinds of outcome met.
    outcomes: BTreeSet<&'static str>,
}

#[test]
fn no_sequence_of_commands_loses_a_model() {
    let outcomes: BTreeSet<&str> = std::thread::scope(|scope| {
        let share = |thread| {
            scope.spawn(move || {
                let seeds = (thread..effort("LANISTA_SEQUENCES", 200)).step_by(THREADS as usize);
                seeds.flat_map(Sequence::run).collect::<Vec<_>>()
            })
        };
        let threads: Vec<_> = (0..THREADS).map(share).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(
        Vec::from_iter(outcomes),
        ["branched", "killed", "pruned", "resumed from Python", "unchanged"]
    );
}

impl Sequence {
    fn run(seed: u64) -> BTreeSet<&'static str> {
        let mut sequence = Sequence {
            project: Project::new(""),
            random: Random::seed_from_u64(seed),
            files: Files::new(),
            settings_change: None,
            sensor_values: 8,
            log: format!("sequence {seed}\n"),
            outcomes: BTreeSet::new(),
        };
        for number in 0..COMMANDS {
            sequence.change_something(number);
            sequence.command(number);
        }
        sequence.outcomes
    }

    /// What a user does between two commands.
    fn change_something(&mut self, number: u64) {
        let change = self.random.random_range(0..12);
        self.log += &format!("change {change}\n");
        match change {
            0 | 1 => self.settings_change = SETTINGS_CHANGES.choose(&mut self.random).copied(),
            2 if number > 0 => self.sensor_values += 1,
            3 => train_in_python(&self.project, &other_model(self.random.random())),
            4 => {
                std::fs::create_dir_all(self.project.path("Assets")).unwrap();
                std::fs::write(self.project.path("Assets/Line.onnx"), other_model(self.random.random()))
                    .unwrap();
            }
            5 | 6 => {
                let share = if change == 5 { 0.5 } else { 1.0 };
                for (path, _) in self.project.files("results/ppo") {
                    if has_extension(&path, "safetensors") && self.random.random_bool(share) {
                        std::fs::remove_file(path).unwrap();
                    }
                }
            }
            _ => {}
        }
        let mut config = TINY
            .replace("400", &(220 + 120 * number).to_string())
            .replace("keep_checkpoints: 0", &format!("keep_checkpoints: {KEEP}"));
        if let Some((from, to)) = self.settings_change {
            config = config.replace(from, to);
        }
        self.project.configure(&config);
        self.files = self.read_files();
    }

    fn command(&mut self, number: u64) {
        let starts = [
            "config.yaml",
            "config.yaml --resume",
            "config.yaml --resume",
            "config.yaml --resume",
            "config.yaml --resume",
            "--resume",
            "config.yaml --resume-from=200",
            "config.yaml --resume-from=best",
            "config.yaml --force",
            "config.yaml --force --initialize-from=ppo",
        ];
        let start = if number == 0 { starts[0] } else { starts.choose(&mut self.random).unwrap() };
        let mut flags = format!("{start} --seed={}", self.random.random_range(0..1000));
        let mut game = format!("line,values={}", self.sensor_values);
        let mut may_train = true;
        let mut kill_after = None;
        match self.random.random_range(0..10) {
            0 if number > 0 => {
                flags += " --inference";
                game += ",crash=20";
                may_train = false;
            }
            1 if number > 0 => {
                game += ",crash=2";
                may_train = false;
            }
            2..=4 => kill_after = Some(self.random.random_range(0..6)),
            5 => game += ",late=8",
            _ => {}
        }
        // Without a file, a run that has stored no settings would train for the default number of steps.
        if start == "--resume" && may_train {
            game += ",crash=60";
        }
        if self.random.random_bool(0.4) {
            flags += " --export-to=Assets";
        }
        self.log +=
            &format!("learn {flags} with {game}, killed after {kill_after:?} summaries or checkpoints\n");
        let text = self.execute(&flags, &game, kill_after);
        self.log += &text;
        assert!(!text.contains("panicked"), "{}", self.log);

        let after = self.read_files();
        let before = std::mem::replace(&mut self.files, after);
        self.check_nothing_is_lost(&before, &text);
        if kill_after.is_some() {
            self.outcomes.insert("killed");
        } else if text.contains("Copied ") {
            self.check_the_run_fits_the_game();
        } else {
            may_train = false;
        }
        // A finished run may still deliver its model.
        let delivers = flags.contains("--export-to") && text.contains("past its max_steps");
        if !may_train && !delivers {
            assert!(before == self.files, "a file has changed in {}", self.log);
            self.outcomes.insert("unchanged");
        }
        for (words, outcome) in [("branches", "branched"), ("from step 211.", "resumed from Python")] {
            if text.contains(words) {
                self.outcomes.insert(outcome);
            }
        }
    }

    /// Returns what the trainer printed, without its listing of settings.
    fn execute(&self, flags: &str, game: &str, kill_after: Option<usize>) -> String {
        let mut trainer = learn(&self.project, flags, game).stderr(Stdio::piped()).spawn().unwrap();
        let mut text = String::new();
        let mut events = 0;
        for line in BufReader::new(trainer.stdout.take().unwrap()).lines().map(Result::unwrap) {
            if ["Step: ", "Exported", "branches"].iter().any(|words| line.contains(words)) {
                if kill_after == Some(events) {
                    trainer.kill().unwrap();
                }
                events += 1;
            }
            if !line.starts_with('\t') {
                text += &(line + "\n");
            }
        }
        trainer.stderr.take().unwrap().read_to_string(&mut text).unwrap();
        trainer.wait().unwrap();
        text
    }

    /// Checks that each new file reads.
    fn read_files(&self) -> Files {
        let mut files = Files::new();
        for (path, bytes) in [self.project.files("results"), self.project.files("Assets")].concat() {
            let path = path.strip_prefix(self.project.path("")).unwrap().to_owned();
            let is_hidden = path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
            if is_hidden || path.starts_with("results/ppo.inference") {
                continue;
            }
            let known = self.files.values().find(|file| file.bytes == bytes).cloned();
            let file = known.unwrap_or_else(|| {
                assert_reads(&path, &bytes);
                let decoded = checkpoint::decode(&bytes).ok();
                File {
                    checkpoint: decoded
                        .map(|(header, state)| (header.clone(), export(&state, header.package))),
                    bytes,
                }
            });
            files.insert(path, file);
        }
        files
    }

    fn check_nothing_is_lost(&mut self, before: &Files, text: &str) {
        let mut accounted = BTreeSet::new();
        for file in self.files.values() {
            accounted.insert(&file.bytes);
            if let Some((_, model)) = &file.checkpoint {
                accounted.insert(model);
            }
        }
        for (path, file) in before {
            if let Some((header, model)) = &file.checkpoint
                && !accounted.contains(&file.bytes)
                && self.is_superseded(path, header, before, text)
            {
                accounted.extend([&file.bytes, model]);
                self.outcomes.insert("pruned");
            }
        }
        for (path, file) in before {
            let is_trained =
                ["safetensors", "onnx", "pt"].iter().any(|extension| has_extension(path, extension));
            assert!(!is_trained || accounted.contains(&file.bytes), "{path:?} is lost in {}", self.log);
        }
        if let Some(last) = text.lines().filter_map(|line| line.split_once("Exported ")).next_back() {
            let step = |path: &Path| name_of(path).split(['-', '.']).nth(1)?.parse::<u64>().ok();
            let folder = Path::new(last.1).parent().unwrap();
            let newest =
                self.files.keys().filter(|path| path.starts_with(folder)).filter_map(|path| step(path)).max();
            assert!(newest >= step(Path::new(last.1)), "{}", self.log);
        }
    }

    /// Whether the command went on from this checkpoint or a descendant, and has stored enough successors.
    fn is_superseded(&self, path: &Path, header: &Header, before: &Files, text: &str) -> bool {
        let mut resumed = text.lines().filter_map(|line| line.split_once("in use is ")?.1.strip_suffix('.'));
        let start = resumed.find(|start| Path::new(start).parent() == path.parent());
        let Some((start, _)) = start.and_then(|start| before[Path::new(start)].checkpoint.as_ref()) else {
            return false;
        };
        let is_best = |other: &Header| other.reason == CheckpointReason::Best;
        let successors: Vec<&Header> = self
            .files
            .iter()
            .filter(|(other, _)| other.parent() == path.parent())
            .filter_map(|(_, file)| Some(&file.checkpoint.as_ref()?.0))
            .filter(|other| other.created > header.created && is_best(other) == is_best(header))
            .filter(|other| design(other) == design(header))
            .collect();
        let score = |header: &Header| header.progress.best.as_ref().map(|score| score.value);
        // The last checkpoint of a run can stand in for its best, and the two are then one.
        let is_earlier = header.created <= start.created || header.run.serial == start.run.serial;
        let is_ancestor = is_earlier && header.progress.step <= start.progress.step;
        match header.reason {
            CheckpointReason::Best => successors.iter().any(|other| score(other) >= score(header)),
            CheckpointReason::Autosave => is_ancestor && successors.len() >= 2,
            CheckpointReason::Scheduled | CheckpointReason::Final => is_ancestor && successors.len() >= KEEP,
        }
    }

    fn check_the_run_fits_the_game(&self) {
        let file = |name: &str| &self.files[&Path::new("results/ppo").join(name)];
        let newest = self.project.newest("results/ppo/Line");
        if newest.model.policy.spec.sensors[0].kind.count() != self.sensor_values {
            // Only the late behaviour had anything left to train.
            assert!(self.log.contains("Line is past its max_steps"), "{}", self.log);
            return;
        }
        let (best, model) = file("Line/best.safetensors").checkpoint.as_ref().expect(&self.log);
        assert!(
            best.spec == newest.model.policy.spec && *model == file("Line/best.onnx").bytes,
            "{}",
            self.log
        );
        assert!(export(&newest, best.package) == file("Line.onnx").bytes, "{}", self.log);
    }
}

/// What must stay the same along one line of training.
fn design(header: &Header) -> impl PartialEq {
    let settings = header.settings.clone();
    let network = settings.network_settings;
    let is_self_play = settings.self_play.is_some();
    (header.spec.clone(), settings.algorithm.trainer_type(), network, settings.reward_signals, is_self_play)
}

fn export(state: &State, package: Package) -> Vec<u8> {
    lanista_unity::export(&state.model, &state.weights, package).unwrap().to_bytes().unwrap()
}

/// A model that no command has trained.
fn other_model(seed: u64) -> Vec<u8> {
    let settings = Config::parse(TINY.as_bytes(), false).0.unwrap().settings_for("Line").unwrap();
    let spec = Line::new(&[SensorKind::Vector { len: 8 }], 2, 0).spec;
    export(&State::new(spec, settings, seed).unwrap(), Package::CURRENT)
}
