//! What can be typed. A flag that is given overrides the configuration file.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use lanista_unity::{ImageOrder, Package};

use crate::config::{CheckpointSettings, Config};
use crate::restore::Choice;

/// Trains Unity ML-Agents behaviours. `lanista learn` takes the flags and YAML of `mlagents-learn`.
#[derive(Parser)]
#[command(name = "lanista", version, infer_long_args = true, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train the behaviours of a game, in the Editor or built
    #[command(allow_negative_numbers = true)]
    Learn(Box<Learn>),
    /// Train a built-in game, without Unity
    Demo(Demo),
    /// Write a starting configuration for the behaviours that a game has
    #[command(allow_negative_numbers = true)]
    Init(Box<Init>),
    /// Check a configuration without Unity, and print it with every setting filled in
    Check { config: PathBuf },
    /// Measure a checkpoint's mean return
    #[command(allow_negative_numbers = true)]
    Eval(Box<Eval>),
    /// Export a checkpoint as a model for a version of the Unity package
    Export(Export),
    /// Describe a run, a checkpoint, an .onnx model or a .demo file
    Inspect(Inspect),
    /// Write one HTML page that compares runs
    Report(Report),
    /// List the devices that can learn
    Devices,
    /// Print the JSON Schema of configuration files
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Learn {
    /// A configuration file of mlagents-learn
    pub config: Option<PathBuf>,
    /// The run's name, and its folder's [default: ppo]
    #[arg(long)]
    run_id: Option<String>,
    /// [default: results]
    #[arg(long)]
    results_dir: Option<PathBuf>,
    /// Go on from the run's newest checkpoint
    #[arg(long)]
    resume: bool,
    /// Go on from another of its checkpoints: `best`, the newest up to a step, or a file
    #[arg(long, value_name = "WHICH")]
    pub resume_from: Option<Choice>,
    /// Start over, and move the earlier run of this name aside
    #[arg(long)]
    force: bool,
    /// Start from the weights of a run, by id or folder, or of a behaviour's folder, a checkpoint or a model
    #[arg(long, value_name = "NAME")]
    initialize_from: Option<String>,
    /// Train with trainer_type: auto, whatever the file names
    #[arg(long)]
    pub auto: bool,
    /// Play without learning or saving
    #[arg(long)]
    inference: bool,
    /// Always take the likeliest action
    #[arg(long)]
    deterministic: bool,
    #[command(flatten)]
    pub training: Training,
    #[command(flatten)]
    pub game: Game,
    #[arg(long, hide = true)]
    load: bool,
    #[arg(long, hide = true)]
    train: bool,
    #[arg(long, hide = true)]
    torch: bool,
    #[arg(long, hide = true)]
    tensorflow: bool,
}

/// What every training run can be told, beyond what a configuration file holds.
#[derive(Args, Default)]
pub struct Training {
    /// Keep a copy of each behaviour's newest model in this folder, such as Assets/Models
    #[arg(long, value_name = "FOLDER")]
    pub export_to: Option<PathBuf>,
    /// Stop once every behaviour's smoothed return has reached this
    #[arg(long, value_name = "RETURN")]
    pub stop_at_reward: Option<f64>,
    /// Stop after this long, such as 90min or 2h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub stop_after: Option<Duration>,
    /// One replica on each, such as cpu:0,cpu:1 or gpu:0 [default: whatever is fastest]
    #[arg(long, value_delimiter = ',', value_parser = crate::devices::parse)]
    pub devices: Vec<lanista_rl::Device>,
    /// cpu, cuda, cuda:N or mps, as another way to choose devices
    #[arg(long)]
    pub torch_device: Option<String>,
    /// Keep gradients in f32, even on a processor that is faster with bfloat16
    #[arg(long)]
    pub exact_gradients: bool,
    /// Print the lines of mlagents-learn instead of the dashboard
    #[arg(long)]
    pub plain: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The game")]
pub struct Game {
    /// A built game. Without it, Lanista waits for Play in the Editor
    #[arg(long, value_name = "PATH")]
    env: Option<PathBuf>,
    /// Passes all the remaining arguments to the game
    #[arg(long, num_args = 0.., allow_hyphen_values = true, value_name = "ARGUMENT")]
    env_args: Option<Vec<String>>,
    /// Copies of the built game to run [default: 1]
    #[arg(long)]
    num_envs: Option<u16>,
    /// Training areas for a TrainingAreaReplicator to make [default: 1]
    #[arg(long)]
    num_areas: Option<i32>,
    /// The first copy's port [default: 5005]
    #[arg(long)]
    base_port: Option<u16>,
    /// The port in the Editor's project settings for ML-Agents
    #[arg(long, default_value_t = lanista_unity::EDITOR_PORT, value_name = "PORT")]
    pub port_of_editor: u16,
    /// Listen on this address instead of loopback. The protocol has no authentication
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<IpAddr>,
    /// -1 draws one [default: -1]
    #[arg(long)]
    seed: Option<i32>,
    /// Seconds for a game to start or answer, and for another Play [default: 60]
    #[arg(long, value_name = "SECONDS")]
    pub timeout_wait: Option<u64>,
    /// For each copy; -1 is no limit [default: 10]
    #[arg(long, value_name = "N")]
    max_lifetime_restarts: Option<i64>,
    /// For each copy and period; -1 is no limit [default: 1]
    #[arg(long, value_name = "N")]
    restarts_rate_limit_n: Option<i64>,
    /// [default: 60]
    #[arg(long, value_name = "SECONDS")]
    restarts_rate_limit_period_s: Option<u64>,
    /// Of the game's window [default: 84]
    #[arg(long)]
    width: Option<i32>,
    /// [default: 84]
    #[arg(long)]
    height: Option<i32>,
    /// [default: 5]
    #[arg(long)]
    quality_level: Option<i32>,
    /// [default: 20]
    #[arg(long)]
    time_scale: Option<f64>,
    /// [default: -1]
    #[arg(long)]
    target_frame_rate: Option<i32>,
    /// [default: 60]
    #[arg(long)]
    capture_frame_rate: Option<i32>,
    /// Run the game without rendering
    #[arg(long)]
    no_graphics: bool,
    /// Render only the first copy
    #[arg(long)]
    no_graphics_monitor: bool,
    /// How uncompressed images are sent, if not as the package's version implies
    #[arg(long, value_name = "ORDER")]
    image_order: Option<Order>,
    /// Show the game's own output, and more of Lanista's
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    ChannelsLast,
    Planar,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Demo {
    #[arg(long, default_value = "results")]
    pub results_dir: PathBuf,
    #[arg(long, default_value_t = 1)]
    pub seed: i32,
    #[command(flatten)]
    pub training: Training,
}

#[derive(Args)]
pub struct Init {
    /// The file to write, which must not exist yet
    #[arg(default_value = "config.yaml")]
    pub config: PathBuf,
    #[command(flatten)]
    pub game: Game,
}

#[derive(Args)]
pub struct Eval {
    /// A run's id or folder, a behaviour's folder, a checkpoint or a model
    pub name: PathBuf,
    /// Where run ids are looked up
    #[arg(long, default_value = "results")]
    pub results_dir: PathBuf,
    /// For each behaviour
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(2..))]
    pub episodes: u32,
    /// Give up on an episode after this many decisions, unless others have been nearly as long
    #[arg(long, default_value_t = 20_000, value_name = "STEPS", value_parser = clap::value_parser!(u64).range(20..))]
    pub patience: u64,
    /// For the game's settings and parameters [default: the run's own]
    #[arg(long)]
    pub config: Option<PathBuf>,
    /// Always take the likeliest action
    #[arg(long)]
    pub deterministic: bool,
    #[command(flatten)]
    pub game: Game,
}

#[derive(Args)]
pub struct Export {
    /// A run's id or folder, a behaviour's folder, a checkpoint or a model
    pub name: PathBuf,
    /// Where run ids are looked up
    #[arg(long, default_value = "results")]
    pub results_dir: PathBuf,
    /// The version of com.unity.ml-agents [default: the one it was trained with, or else the current one]
    #[arg(long)]
    pub package: Option<Package>,
    /// The file to write. A copy is kept of a different model that is there [default: <behaviour>.onnx]
    #[arg(long, short)]
    pub output: Option<PathBuf>,
    /// For a .pt file that does not show them: such as 8,3x84x84,20x6,goal:2
    #[arg(long, value_delimiter = ',', value_parser = crate::torch::parse_sensor)]
    pub sensors: Vec<lanista_rl::env::Sensor>,
}

#[derive(Args)]
pub struct Inspect {
    /// A run's id or folder, a behaviour's folder, a checkpoint, a model or a .demo file
    pub name: PathBuf,
    /// Where run ids are looked up
    #[arg(long, default_value = "results")]
    pub results_dir: PathBuf,
    /// Check a model for this version of com.unity.ml-agents only
    #[arg(long)]
    pub package: Option<Package>,
    /// List a model's every node
    #[arg(long)]
    pub nodes: bool,
}

#[derive(Args)]
pub struct Report {
    /// Runs of Lanista or mlagents-learn, by id or folder, or behaviours, checkpoints or models in them
    #[arg(required = true)]
    pub runs: Vec<PathBuf>,
    /// Where run ids are looked up
    #[arg(long, default_value = "results")]
    pub results_dir: PathBuf,
    /// [default: report.html, here or else beside the run that this folder is part of]
    #[arg(long, short)]
    pub output: Option<PathBuf>,
}

/// Copies each of these flags that was given into the setting of the same name.
macro_rules! overlay {
    ($flags:expr => $settings:expr; $($name:ident),*) => {$(
        if let Some(given) = &$flags.$name {
            $settings.$name.clone_from(given);
        }
    )*};
}

impl Game {
    /// Lays the flags that were given over the file's settings.
    pub fn apply(&self, config: &mut Config) {
        let env = &mut config.env_settings;
        env.env_path = self.env.clone().or(env.env_path.take());
        env.env_args = self.env_args.clone().or(env.env_args.take());
        overlay!(self => env; num_envs, num_areas, base_port, seed, timeout_wait);
        overlay!(self => env; max_lifetime_restarts, restarts_rate_limit_n, restarts_rate_limit_period_s);

        let engine = &mut config.engine_settings;
        overlay!(self => engine; width, height, quality_level, time_scale, target_frame_rate, capture_frame_rate);
        engine.no_graphics |= self.no_graphics;
        engine.no_graphics_monitor |= self.no_graphics_monitor;
        config.debug |= self.debug;
    }

    pub fn image_order(&self) -> Option<ImageOrder> {
        self.image_order.map(|order| match order {
            Order::ChannelsLast => ImageOrder::ChannelsLast,
            Order::Planar => ImageOrder::Planar,
        })
    }
}

impl Learn {
    /// Lays the flags that were given over the file's settings.
    pub fn apply(&self, config: &mut Config) {
        self.game.apply(config);
        let run = &mut config.checkpoint_settings;
        overlay!(self => run; run_id, results_dir);
        run.force |= self.force;
        run.inference |= self.inference;
        self.warn_of_old_flags(run);
        self.choose_start(run);

        config.always_deterministic = self.deterministic;
        for settings in config.behaviors.values_mut().chain(&mut config.default_settings) {
            settings.network_settings.deterministic |= self.deterministic;
        }
    }

    fn warn_of_old_flags(&self, run: &CheckpointSettings) {
        if self.load || run.load_model {
            tracing::warn!("--load is deprecated; use --resume.");
        }
        if self.train {
            tracing::warn!("--train is deprecated; training is the default.");
        }
        if self.torch || self.tensorflow {
            tracing::warn!("--torch and --tensorflow were removed, and mean nothing.");
        }
    }

    /// Leaves at most one of `resume` and `initialize_from` set. What is typed wins over the file, and resuming
    /// wins a tie.
    fn choose_start(&self, run: &mut CheckpointSettings) {
        let typed_resume = self.resume || self.load || self.resume_from.is_some();
        run.resume |= run.load_model || typed_resume;
        run.initialize_from = self.initialize_from.clone().or(run.initialize_from.take());
        if !run.resume || run.initialize_from.is_none() {
            return;
        }
        if typed_resume || self.initialize_from.is_none() {
            run.initialize_from = None;
            tracing::warn!("Both resume and initialize_from are set; resuming.");
        } else {
            run.resume = false;
            tracing::warn!("Both resume and initialize_from are set; initializing.");
        }
    }
}
