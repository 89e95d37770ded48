//! One scene, given as JSON, in each role that whole-run benchmarks need. `runs.py` drives it.
//!
//! - `train SCENE` trains in this process, through the library.
//! - `--mlagents-port PORT SCENE` is a player for `lanista learn --env`.
//! - `answer PORT STEPS` is a trainer that answers at once, with zeros.
//!
//! Each prints its figures as JSON. A player adds them to the scene's `report` file instead.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanista_games::{Line, Pendulum, Playground};
use lanista_rl::buffers::Recordings;
use lanista_rl::env::{AgentId, BehaviorSpec, Sampler, Step};
use lanista_rl::rollout::{Totals, Trajectory};
use lanista_rl::run::{BehaviorBuilder, BehaviorSetup, Observer, RunOptions};
use lanista_rl::settings::Settings;
use lanista_rl::state::State;
use lanista_rl::{Cause, Environment, Run};
use lanista_unity::{Unity, UnityOptions};
use serde::Deserialize;
use serde_json::json;

/// The return is the mean of this many last episodes.
const JUDGED: usize = 10;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scene {
    /// The line game with these sensors and actions, or else the pendulum.
    spec: Option<BehaviorSpec>,
    areas: usize,
    group: usize,
    /// Further behaviours, each with as many areas.
    others: usize,
    step_ms: f64,
    seed: u64,
    settings: Settings,
    report: PathBuf,
}

impl Scene {
    fn game(&self) -> Playground {
        let Some(spec) = self.spec.clone() else {
            return Playground::new(self.seed).with(self.areas, Pendulum::default());
        };
        let line = Line { spec, agents: self.group.max(1), step_size: 0.05, ..Line::new(&[], 0, 0) };
        let named = |number| Line { behavior: format!("Line{number}"), ..line.clone() };
        (0..=self.others)
            .map(named)
            .fold(Playground::new(self.seed), |game, line| game.with(self.areas, line))
    }
}

fn main() -> Result<(), Cause> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let scene = || serde_json::from_str(arguments.last().map_or("", String::as_str));
    match (&arguments[..], arguments.iter().skip_while(|word| *word != "--mlagents-port").nth(1)) {
        (_, Some(port)) => play(port.parse()?, scene()?),
        ([role, _], _) if role == "train" => train(scene()?),
        ([role, port, steps], _) if role == "answer" => answer(port.parse()?, steps.parse()?),
        _ => Err("see the top of scene.rs for the roles".into()),
    }
}

impl BehaviorBuilder for Scene {
    fn build(&mut self, _: &str, spec: &BehaviorSpec) -> Result<BehaviorSetup, Cause> {
        let mut setup = BehaviorSetup::from(State::new(spec.clone(), self.settings.clone(), self.seed)?);
        if self.settings.reward_signals.gail.is_some() || self.settings.behavioral_cloning.is_some() {
            let recorded = vec![Arc::new(standing_still(spec)?.into())];
            setup.recordings = Recordings { cloning: recorded.clone(), gail: recorded };
        }
        Ok(setup)
    }
}

/// Imitation costs the same whatever was recorded.
fn standing_still(spec: &BehaviorSpec) -> Result<Trajectory, Cause> {
    let steps = 1000;
    let mut still = Trajectory {
        rewards: vec![0.0; steps],
        actions: vec![0.0; steps * spec.actions.columns()],
        allowed: vec![true; steps * spec.actions.choices()],
        ..Trajectory::new(spec, AgentId::default())
    };
    for (column, sensor) in still.observations.columns.iter_mut().zip(&spec.sensors) {
        for _ in 0..=steps {
            column.push(&vec![1.0; sensor.kind.count()])?;
        }
    }
    Ok(still)
}

struct Returns(Vec<f64>);

impl Observer for Returns {
    fn episode(&mut self, _: &str, totals: Totals) {
        self.0.push(totals.reward);
    }
}

fn train(mut scene: Scene) -> Result<(), Cause> {
    let start = Instant::now();
    let mut returns = Returns(Vec::new());
    let mut run = Run::new(RunOptions::default())?;
    run.complete(&mut scene.game(), &mut scene, &mut returns)?;
    let seconds = start.elapsed().as_secs_f64();
    let progress = run.behaviors()[0].progress();
    let last = &returns.0[returns.0.len().saturating_sub(JUDGED * scene.areas)..];
    let figures = json!({
        "seconds": seconds,
        "waited_for_learning": run.timings().learning.as_secs_f64(),
        "steps": progress.step,
        "gradient_steps": progress.optimizer_steps,
        "return": last.iter().sum::<f64>() / last.len() as f64,
    });
    Ok(writeln!(std::io::stdout(), "{figures}")?)
}

/// A game that notes how long each answer took, counting its own encoding and decoding.
struct Timed<'t> {
    game: Playground,
    pause: Duration,
    asked: Instant,
    waits: &'t mut Vec<Duration>,
}

impl Environment for Timed<'_> {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        std::thread::sleep(self.pause);
        self.game.observe(step).map(|()| self.asked = Instant::now())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.waits.push(self.asked.elapsed());
        self.game.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.game.configure(parameters, reset)
    }
}

fn play(port: u16, scene: Scene) -> Result<(), Cause> {
    let mut waits = Vec::new();
    let pause = Duration::from_secs_f64(scene.step_ms / 1e3);
    lanista_unity::play(port, |_| Timed {
        game: scene.game(),
        pause,
        asked: Instant::now(),
        waits: &mut waits,
    })?;
    waits.sort();
    let [median, p99] = [50, 99].map(|share| waits[waits.len() * share / 100].as_secs_f64() * 1e6);
    let line = format!("{}\n", json!({ "median_us": median, "p99_us": p99 }));
    Ok(std::fs::File::options().create(true).append(true).open(scene.report)?.write_all(line.as_bytes())?)
}

fn answer(port: u16, steps: usize) -> Result<(), Cause> {
    let mut unity = Unity::start(UnityOptions { port, ..UnityOptions::default() })?;
    let mut step = Step::default();
    let mut decisions = 0;
    while decisions < steps {
        step.clear();
        unity.observe(&mut step)?;
        for team in &mut step.teams {
            decisions += team.decisions().count();
            team.actions.resize(team.decisions().count() * team.spec.actions.columns(), 0.0);
        }
        unity.act(&step)?;
    }
    Ok(writeln!(std::io::stdout(), "{}", json!({ "steps": decisions }))?)
}
