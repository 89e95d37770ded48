//! `train` as a library call.

use std::path::Path;
use std::sync::Barrier;

use lanista_experiment::config::Config;
use lanista_experiment::results::{checkpoint, store};
use lanista_experiment::train::{Ending, Error, Experiment, Game, Observer, Outcome, train};
use lanista_games::{Line, Playground};
use lanista_rl::env::{Sampler, SensorKind, Step};
use lanista_rl::run::{self, Summary};
use lanista_rl::state::{Checkpoint, CheckpointReason, LessonProgress, RunProgress, State};
use lanista_rl::{Cancel, Cause, Environment};
use lanista_unity::Package;

fn experiment(results: &Path, run_id: &str, settings: &str) -> Experiment {
    let common = "summary_freq: 500, network_settings: {hidden_units: 16, normalize: true}";
    let yaml = format!("env_settings: {{seed: 1}}\ndefault_settings: {{{common}, {settings}}}");
    let mut config = Config::parse(yaml.as_bytes(), false).0.unwrap();
    config.checkpoint_settings.results_dir = results.to_owned();
    config.checkpoint_settings.run_id = run_id.to_owned();
    Experiment { threads: 1, ..config.into() }
}

const PPO: &str = "max_steps: 4000, hyperparameters: {batch_size: 32, buffer_size: 128, learning_rate: 5e-3}";
const SAC: &str =
    "trainer_type: sac, max_steps: 4000, hyperparameters: {batch_size: 16, steps_per_update: 10}";

fn line(values: usize) -> Line {
    let mut line = Line::new(&[SensorKind::Vector { len: values }], 0, 1);
    line.spec.sensors[0].name = format!("VectorSensor_size{values}");
    line
}

fn run(
    experiment: Experiment,
    observers: &mut [&mut dyn Observer],
    cancel: &Cancel,
) -> Result<Outcome, Error> {
    train(experiment, |setup| Ok(Playground::new(setup.seed as u64).with(4, line(1))), observers, cancel)
}

fn saved(outcome: &Outcome) -> State {
    let newest = store::newest(&outcome.folder.as_ref().unwrap().join("Line")).unwrap().unwrap();
    checkpoint::read(&newest.path).unwrap().1
}

/// Calls a function with the step of each summary.
struct AtSummaries<F>(F);

impl<F: FnMut(u64)> Observer for AtSummaries<F> {}

impl<F: FnMut(u64)> run::Observer for AtSummaries<F> {
    fn summary(&mut self, summary: &Summary<'_>) {
        self.0(summary.step);
    }
}

#[test]
fn two_runs_at_once_train_what_each_would_alone_and_stop_apart() {
    let results = tempfile::tempdir().unwrap();
    let barrier = Barrier::new(2);
    // The PPO run is cancelled at its fourth summary. Until then, the barrier keeps the two in step.
    let start = |run_id: &str, settings: &str, barrier: Option<&Barrier>| {
        let cancel = Cancel::default();
        let mut observer = AtSummaries(|step| {
            if let Some(barrier) = barrier.filter(|_| step <= 2000) {
                barrier.wait();
            }
            if settings == PPO && step == 2000 {
                cancel.cancel();
            }
        });
        run(experiment(results.path(), run_id, settings), &mut [&mut observer], &cancel).unwrap()
    };
    let [ppo, sac] = std::thread::scope(|scope| {
        let ppo = scope.spawn(|| start("ppo", PPO, Some(&barrier)));
        let sac = scope.spawn(|| start("sac", SAC, Some(&barrier)));
        [ppo, sac].map(|thread| thread.join().unwrap())
    });
    assert_eq!([ppo.ending, sac.ending], [Ending::Cancelled, Ending::MaxSteps]);
    assert!(saved(&ppo).progress.optimizer_steps > 0 && saved(&sac).progress.step > 4000);
    assert!(saved(&ppo).weights == saved(&start("ppo alone", PPO, None)).weights);
    assert!(saved(&sac).weights == saved(&start("sac alone", SAC, None)).weights);
}

#[test]
fn a_target_ends_a_run_only_when_this_run_has_reached_it() {
    let results = tempfile::tempdir().unwrap();
    let aim = |run_id, target, resume| {
        let mut experiment =
            Experiment { stop_at_reward: Some(target), ..experiment(results.path(), run_id, PPO) };
        experiment.config.checkpoint_settings.resume = resume;
        run(experiment, &mut [], &Cancel::default())
    };
    assert_eq!(aim("high", 2.0, false).unwrap().ending, Ending::MaxSteps);
    let reached = aim("low", 0.5, false).unwrap();
    let again = aim("low", 0.5, true).unwrap();
    assert_eq!([reached.ending, again.ending], [Ending::RewardReached; 2]);
    let summaries = |outcome: &Outcome| outcome.behaviors[0].1.step / 500;
    assert!(summaries(&again) > summaries(&reached));
    assert!(matches!(aim("nan", f64::NAN, false), Err(Error::Refused(_))));
}

/// As when Play is stopped, an observation is added, and Play is pressed again.
struct Edited {
    playground: Playground,
    exchanges: usize,
}

impl Game for Edited {}

impl Environment for Edited {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        self.exchanges += 1;
        if self.exchanges == 700 {
            self.playground = Playground::new(2).with(4, line(2));
            step.teams.clear();
            step.interrupted_players.push(0);
        }
        self.playground.observe(step)
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.playground.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.playground.configure(parameters, reset)
    }
}

#[test]
fn a_game_that_gains_an_observation_goes_on_from_its_step_and_the_old_line_is_kept() {
    let results = tempfile::tempdir().unwrap();
    let mut steps = Vec::new();
    let game = Edited { playground: Playground::new(1).with(4, line(1)), exchanges: 0 };
    let observer = &mut AtSummaries(|step| steps.push(step));
    let outcome =
        train(experiment(results.path(), "run", PPO), |_| Ok(game), &mut [observer], &Cancel::default())
            .unwrap();
    assert_eq!(steps, [500, 1000, 1500, 2000, 2500, 3000, 3500, 4000]);
    assert_eq!(saved(&outcome).model.spec(), &line(2).spec);
    assert!(outcome.behaviors[0].1.smoothed_return.as_ref().unwrap().value > 0.9);

    let before = store::newest(&results.path().join("run.old1/Line")).unwrap().unwrap().header;
    assert!(before.spec == line(1).spec && before.progress.step > 2500);
}

#[test]
fn no_number_or_size_makes_a_checkpoint_unreadable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("huge.safetensors");
    let mut settings = experiment(folder.path(), "run", PPO).config.settings_for("Line").unwrap();
    settings.network_settings.hidden_units = 1;
    let mut state = State::new(line(500_000).spec, settings, 1).unwrap();
    state.moments.0[0][7].spread = f64::INFINITY;
    state.progress.recent_returns = [f32::NEG_INFINITY, 1.0].repeat(500_000).into();
    state.progress.schedule.insert("owed".into(), f64::INFINITY);
    let lessons = [("p".to_owned(), LessonProgress { number: 1, measure: f64::NAN })].into();
    let run = RunProgress { lessons, ..RunProgress::default() };
    let checkpoint = Checkpoint { state, run, reason: CheckpointReason::Final, reward: Some(f64::NAN) };
    checkpoint::write(&path, "Line", Package::CURRENT, &checkpoint).unwrap();

    let (header, read) = checkpoint::read(&path).unwrap();
    assert!(read.weights == checkpoint.state.weights && read.moments == checkpoint.state.moments);
    assert!(read.progress.recent_returns == checkpoint.state.progress.recent_returns);
    assert_eq!(header.run.lessons["p"].number, 1);
    let header_bytes = u64::from_le_bytes(*std::fs::read(&path).unwrap().first_chunk().unwrap());
    assert!(header_bytes < 10_000, "the header grows with the game: {header_bytes} bytes");
}
