//! The program, as users call it.

mod auto;
mod checkpoints;
mod commands;
mod config_advice;
mod configs;
mod devices;
mod eval;
mod export;
mod fuzz;
mod history;
mod kills;
mod naming;
mod official;
mod ranks;
mod report;
mod runs;
mod sequences;

use std::cell::Cell;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lanista_experiment::results::{checkpoint, store};
use lanista_rl::state::State;

const LANISTA: &str = env!("CARGO_BIN_EXE_lanista");
const PLAYER: &str = env!("CARGO_BIN_EXE_lanista-test-player");
const SMALL: &str = "
default_settings:
  max_steps: 3000
  summary_freq: 1000
  checkpoint_interval: 1000
  hyperparameters: {batch_size: 64, buffer_size: 512}
  network_settings: {hidden_units: 8, normalize: true}
";

/// A working folder with a `config.yaml`, under a name that trips careless quoting.
struct Project(tempfile::TempDir);

impl Project {
    fn new(config: &str) -> Project {
        let project = Project(tempfile::Builder::new().prefix("my gäme ").tempdir().unwrap());
        project.configure(config);
        project
    }

    fn configure(&self, config: &str) {
        std::fs::write(self.path("config.yaml"), config).unwrap();
    }

    fn path(&self, inner: &str) -> PathBuf {
        self.0.path().join(inner)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(LANISTA);
        command.current_dir(&self.0).args(arguments.split_whitespace()).stdout(Stdio::piped());
        command
    }

    /// A command that plays a built-in game.
    fn playing(&self, arguments: &str, game: &str) -> Command {
        let mut command = self.command(arguments);
        command.args([&format!("--base-port={}", free_port()), "--env", PLAYER, "--env-args", game]);
        command
    }

    fn learn(&self, flags: &str) -> Command {
        self.playing(&format!("learn config.yaml {flags}"), "pendulum")
    }

    fn newest(&self, folder: &str) -> State {
        checkpoint::read(&store::newest(&self.path(folder)).unwrap().unwrap().path).unwrap().1
    }

    /// Every file under a folder, with its contents.
    fn files(&self, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
        walk(&self.path(folder))
            .into_iter()
            .map(|path| (path.clone(), std::fs::read(path).unwrap()))
            .collect()
    }
}

/// Runs a command, checks its status, and returns all that it printed.
#[track_caller]
fn output(mut command: Command, status: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{text}");
    text
}

#[track_caller]
fn expect(command: Command, status: i32, words: &str) {
    let text = output(command, status);
    assert!(text.contains(words), "{words:?} is not in\n{text}");
}

/// The first of eight ports in a row that no other test uses, in this process or another.
///
/// Each test's thread holds a block of ports by listening on the block's first. The blocks lie below the range that
/// systems hand out for outgoing connections.
fn free_port() -> u16 {
    const ROW: u16 = 8;
    const ROWS: u16 = 8;
    thread_local! {
        static BLOCK: TcpListener = (20_000..30_000)
            .step_by(usize::from(ROW * ROWS))
            .find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok())
            .unwrap();
        static LAST_ROW: Cell<u16> = const { Cell::new(0) };
    }
    let row = LAST_ROW.get() % (ROWS - 1) + 1;
    LAST_ROW.set(row);
    BLOCK.with(|first| first.local_addr().unwrap().port()) + row * ROW
}

/// Panics unless a stored file can be read as what its name says.
#[track_caller]
fn assert_reads(path: &Path, bytes: &[u8]) {
    let outcome = match path.extension().and_then(|extension| extension.to_str()) {
        Some("safetensors") => checkpoint::decode(bytes).map(drop),
        Some("buffer") => {
            assert_eq!(path.file_stem().unwrap(), &*format!("{:08x}", crc32c::crc32c(bytes)));
            // Only the checkpoint that names it knows its sensors, and that may be gone.
            walk(path.parent().unwrap()).iter().try_for_each(|beside| match checkpoint::read_header(beside) {
                Ok(header) if header.buffer_paths(beside).iter().any(|own| own == path) => {
                    checkpoint::decode_buffer(bytes, &header.spec).map(drop)
                }
                _ => Ok(()),
            })
        }
        Some("onnx") => lanista_onnx::Model::from_bytes(bytes.to_vec())
            .map(|model| assert!(!model.graph.outputs.is_empty()))
            .map_err(Into::into),
        Some("json") => serde_json::from_slice::<serde_json::Value>(bytes).map(drop).map_err(Into::into),
        Some("yaml") => lanista_experiment::config::Config::parse(bytes, false)
            .0
            .map(drop)
            .map_err(|problem| problem.to_string().into()),
        _ => Ok(()),
    };
    assert!(outcome.is_ok(), "{}: {outcome:?}", path.display());
}

fn walk(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else {
        return if path.exists() { vec![path.to_owned()] } else { Vec::new() };
    };
    let mut paths: Vec<PathBuf> = entries.flat_map(|entry| walk(&entry.unwrap().path())).collect();
    paths.sort();
    paths
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/program/fixtures").join(name)
}

/// Configurations of our own, which between them use every trainer and every group of settings.
fn own_configs() -> Vec<PathBuf> {
    let paths = walk(&fixture("configs"));
    assert!(!paths.is_empty());
    paths
}

/// The YAML files under a folder of the shared data, which must be beside the project.
fn shared_configs(folder: &str) -> Vec<PathBuf> {
    let mut paths = walk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(folder));
    paths.retain(|path| path.extension().is_some_and(|own| own == "yaml"));
    assert!(!paths.is_empty(), "there is no shared/data/{folder} beside the project");
    paths
}

/// How long a test goes on: briefly, unless the variable says otherwise.
fn effort(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |given| given.parse().unwrap())
}
