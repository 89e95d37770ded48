//! Answers one JSON request from standard input, through the libraries' public interfaces.

mod models;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use lanista_device::Executor;
use lanista_experiment::config::Config;
use lanista_experiment::restore;
use lanista_experiment::results::checkpoint;
use lanista_graph::{Distribution, NoiseKey, Weights};
use lanista_rl::buffers::{Experience, Recordings, Sample, Sequences};
use lanista_rl::env::{AgentId, BehaviorSpec, Observations, Record, Status, Team};
use lanista_rl::learner::{Learner, Resources};
use lanista_rl::networks::Moments;
use lanista_rl::rollout::{Inference, Mates, Totals, Trajectory};
use lanista_rl::state::State;
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, lanista_rl::Cause>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// The trainer's own deterministic actions and new memories.
    Act { checkpoint: PathBuf, observations: Vec<Vec<f32>>, allowed: Vec<bool>, memories: Vec<Vec<f32>> },
    /// The tensors of a `.pt` file under Lanista's names.
    Import { source: Source },
    /// One step of each objective from the same weights, on all the trajectories at once.
    Learn {
        source: Source,
        /// What the normaliser has seen, if not what the source has.
        moments: Option<Moments>,
        trajectories: Vec<Written>,
        recordings: Vec<Written>,
        normal: Vec<f32>,
        uniform: Vec<f32>,
    },
    /// Writes the library's test models into a folder.
    Models { folder: PathBuf },
}

#[derive(Deserialize)]
struct Source {
    /// Without one, the weights are random.
    path: Option<PathBuf>,
    spec: BehaviorSpec,
    /// With the behaviour `B`.
    config: String,
}

/// A trajectory whose observations are still each sensor's plain numbers.
#[derive(Deserialize)]
struct Written {
    observations: Vec<Vec<f32>>,
    actions: Vec<f32>,
    log_probabilities: Vec<f32>,
    allowed: Vec<bool>,
    rewards: Vec<f32>,
    memories: Vec<f32>,
    ending: Status,
    outlived: bool,
    mate_ends: Vec<usize>,
    mate_observations: Vec<Vec<f32>>,
    mate_actions: Vec<f32>,
    mate_rewards: Vec<f32>,
}

fn main() -> Result<()> {
    let answer = match serde_json::from_reader(std::io::stdin().lock())? {
        Request::Act { checkpoint, observations, allowed, memories } => {
            act(checkpoint::read(&checkpoint)?.1, &observations, allowed, &memories)?
        }
        Request::Import { source } => json!(tensors(&source.load()?.weights)),
        Request::Learn { source, moments, trajectories, recordings, normal, uniform } => {
            let mut state = source.load()?;
            if let Some(moments) = moments {
                state.model.policy.normalizer.write(&moments, &mut state.weights);
            }
            learn(state, trajectories, recordings, [&normal, &uniform])?
        }
        Request::Models { folder } => models::write(&folder)?,
    };
    Ok(serde_json::to_writer(std::io::BufWriter::new(std::io::stdout()), &answer)?)
}

impl Source {
    fn load(&self) -> Result<State> {
        let settings = Config::parse(self.config.as_bytes(), false).0?.settings_for("B")?;
        let mut state = State::new(self.spec.clone(), settings, 0)?;
        match &self.path {
            Some(path) => restore::inherit(&mut state, path, false)?,
            None => scatter(&mut state.weights),
        }
        Ok(state)
    }
}

/// Moves every weight off its first value, so that no network is a copy of another and no output is near zero.
fn scatter(weights: &mut Weights) {
    for param in weights.params().to_vec().iter().filter(|param| !param.name().starts_with("adam/")) {
        let key = NoiseKey::default().named(param.name());
        for (value, position) in weights.get_mut(param).values_mut().iter_mut().zip(0..) {
            *value += 0.05 * key.sample(Distribution::Normal, position);
        }
    }
}

fn observations(spec: &BehaviorSpec, numbers: &[Vec<f32>]) -> Observations {
    let mut observations = Observations::new(spec);
    for ((column, sensor), numbers) in observations.columns.iter_mut().zip(&spec.sensors).zip(numbers) {
        for row in numbers.chunks(sensor.kind.count()) {
            column.push(row).expect("the checks send whole rows");
        }
    }
    observations
}

fn tensors(weights: &Weights) -> BTreeMap<&str, &[f32]> {
    weights.iter().map(|(param, tensor)| (param.name(), &tensor.values()[..])).collect()
}

impl Written {
    fn parse(self, spec: &BehaviorSpec) -> Trajectory {
        let Written { actions, log_probabilities, allowed, rewards, memories, ending, outlived, .. } = self;
        let mates = Mates {
            ends: self.mate_ends,
            observations: observations(spec, &self.mate_observations),
            actions: self.mate_actions,
            rewards: self.mate_rewards,
        };
        let totals = Totals { outlived, ..Totals::default() };
        Trajectory {
            agent: AgentId::default(),
            observations: observations(spec, &self.observations),
            actions,
            log_probabilities,
            allowed,
            rewards,
            memories,
            ending,
            totals,
            mates,
        }
    }
}

fn act(saved: State, numbers: &[Vec<f32>], allowed: Vec<bool>, memories: &[Vec<f32>]) -> Result<Value> {
    let spec = saved.model.spec().clone();
    let mut settings = saved.model.settings.clone();
    settings.network_settings.deterministic = true;
    let mut state = State::new(spec.clone(), settings, 0)?;
    state.inherit(saved, false)?;
    let records = vec![Record::default(); memories.len()];
    let observations = observations(&spec, numbers);
    let team = Team { records, observations, allowed, ..Team::new("B", 0, Arc::new(spec)) };
    let mut acting = Inference::new(&state.model.policy)?;
    let decided =
        acting.decide(&team, memories.iter().map(Vec::as_slice), &state.weights, NoiseKey::default())?;
    Ok(json!({"actions": decided.for_game, "memories": decided.memories}))
}

fn learn(
    state: State,
    trajectories: Vec<Written>,
    recordings: Vec<Written>,
    noise: [&[f32]; 2],
) -> Result<Value> {
    let spec = state.model.spec().clone();
    let length = state.model.policy.settings.sequence_length();
    let recorded: Vec<Arc<Experience>> =
        recordings.into_iter().map(|written| Arc::new(written.parse(&spec).into())).collect();
    let recordings = Recordings { cloning: recorded.clone(), gail: recorded.clone() };
    let mut learner = Learner::new(state, &recordings, &Resources::default(), &Default::default())?;
    for written in trajectories {
        learner.add(written.parse(&spec), None)?;
    }

    let before = learner.weights().clone();
    let recorded = Sequences::new(length, recorded);
    let mut after = before.clone();
    let mut losses = BTreeMap::new();
    for objective in learner.objectives() {
        let mut executor = Executor::new(&objective.program);
        let mut weights = before.clone();
        for node in objective.program.nodes() {
            if let lanista_graph::Op::Noise { distribution, stream } = node.op {
                executor.inject_noise(stream, noise[distribution as usize]);
            }
        }
        let buffer = if objective.name == "cloning" { &recorded } else { learner.buffer() };
        let sample = Sample {
            experiences: buffer,
            spans: &buffer.spans(),
            scheduled: &learner.scheduled(0),
            key: NoiseKey::default(),
            first_row: 0,
        };
        objective.load(&mut executor, sample);
        executor.step(&mut weights)?;
        after.copy_from(&weights, executor.assigned());
        losses.extend(
            objective
                .outputs
                .iter()
                .enumerate()
                .map(|(position, (tag, _))| (tag, executor.output(position)[0])),
        );
    }
    let shapes: BTreeMap<_, _> = before.params().iter().map(|param| (param.name(), param.shape())).collect();
    Ok(json!({"losses": losses, "shapes": shapes, "before": tensors(&before), "tensors": tensors(&after)}))
}
