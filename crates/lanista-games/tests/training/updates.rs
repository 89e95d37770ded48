//! What an update keeps, what it undoes, and how its steps are counted.

use lanista_games::{Line, Outcome, Playground};
use lanista_graph::Adam;
use lanista_rl::env::Step;
use lanista_rl::settings::Settings;
use lanista_rl::settings::TrainerType::{Poca, Ppo, Sac};
use lanista_rl::state::{CheckpointReason, State};

use crate::games::{Scene, Turn, Watched, ended, pay_action};
use crate::harness::{Harness, is_finite, on_threads};
use crate::presets::{NUMBER, base, sac, set_sizes};
use crate::spy::{NAN_METRICS, Spy};

/// More of them than may come in a row, with good updates between.
const SPIKES: [u64; 4] = [150, 300, 450, 600];

fn spiking(turn: Turn) -> Outcome {
    ended(if SPIKES.contains(&turn.exchange) { 1e30 } else { turn.action })
}

/// The state after each update of a run.
fn after_each_update(settings: &Settings, rule: fn(Turn) -> Outcome, threads: usize) -> Vec<State> {
    let settings = Settings { keep_checkpoints: 0, ..settings.clone() };
    let mut harness = Harness::fresh(&settings, 1);
    let mut run = harness.new_run(on_threads(threads));
    let mut game = Scene::of(1, rule);
    let mut updates_saved = 0;
    while !run.is_finished() {
        harness.advance(&mut run, &mut game).unwrap();
        if run.behaviors()[0].progress().updates > updates_saved {
            updates_saved += 1;
            run.save(CheckpointReason::Scheduled).unwrap();
        }
    }
    run.finish().unwrap();
    let checkpoints = harness.checkpoints();
    assert!(checkpoints.iter().all(is_finite));
    let asked_for =
        checkpoints.into_iter().filter(|checkpoint| checkpoint.reason == CheckpointReason::Scheduled);
    let states: Vec<State> = asked_for.map(|checkpoint| checkpoint.state).collect();
    assert_eq!(states.len() as u64, updates_saved);
    states
}

/// Adam's bias correction says how many steps the actor has really taken, up to a few thousand.
fn assert_steps_are_counted(state: &State) {
    let steps = state.progress.optimizer_steps;
    let correction = state.weights.get(state.weights.find("adam/actor/v/correction").unwrap()).values()[0];
    let [fewer, more] = [-0.5, 0.5].map(|error| Adam::corrections_after(steps as f64 + error)[1]);
    assert!(fewer < correction && correction < more, "{steps} steps, but a correction of {correction}");
}

#[test]
fn a_bad_update_undoes_only_itself_and_good_ones_between_keep_the_run_going() {
    for trainer in [Ppo, Poca, Sac] {
        let mut settings = base(trainer);
        let buffer = settings.algorithm.buffer_size();
        set_sizes(&mut settings, 64, buffer, 800);
        // With one thread, PPO trains the actor ahead of the critic.
        let [states, side_by_side] = [1, 2].map(|threads| after_each_update(&settings, spiking, threads));
        let mut undone = 0;
        for pair in states.windows(2) {
            let [before, after] = pair else { unreachable!() };
            assert_steps_are_counted(after);
            if after.progress.optimizer_steps == before.progress.optimizer_steps {
                undone += 1;
                // Adam's moments are among the weights.
                assert!(after.weights == before.weights, "{trainer:?} at {}", after.progress.step);
            } else {
                assert!(after.progress.optimizer_steps > before.progress.optimizer_steps);
                assert!(after.weights != before.weights);
            }
        }
        assert_eq!(undone, SPIKES.len(), "{trainer:?}");
        assert!(states.last().unwrap().weights == side_by_side.last().unwrap().weights, "{trainer:?}");
    }
}

#[test]
fn one_huge_observation_in_a_replay_buffer_does_not_stop_the_run() {
    // Every update draws enough to meet it.
    let mut settings = base(Sac);
    set_sizes(&mut settings, 100, 5000, 400);
    let mut exchanges = 0;
    let game = Watched(Playground::new(1).with(1, Line::new(&[NUMBER], 1, 0)), |step: &mut Step| {
        exchanges += 1;
        if exchanges == 150 {
            let observations = &mut step.teams[0].observations;
            observations.truncate(0);
            observations.columns[0].push(&[1e25]).unwrap();
        }
    });
    let mut harness = Harness::fresh(&settings, 1);
    harness.train(game, on_threads(1)).unwrap();
    let last = harness.last_checkpoint();
    assert!(is_finite(&last));
    assert!((200..300).contains(&last.state.progress.optimizer_steps), "{:?}", last.state.progress);
}

#[test]
fn a_nan_metric_is_shown_and_undoes_nothing() {
    for trainer in [Ppo, Sac] {
        let plain = Settings { max_steps: 600, ..base(trainer) };
        let spied = Spy { adds_nan_metrics: true, ..Spy::default() }.on(&plain);
        let [plain, spied] = [plain, spied].map(|settings| {
            let mut harness = Harness::fresh(&settings, 1);
            harness.train(Scene::of(1, pay_action), on_threads(1)).unwrap();
            harness
        });
        for tag in NAN_METRICS {
            assert!(spied.log.summaries[0].get(tag).unwrap().mean().is_nan());
        }
        let [plain, spied] = [plain, spied].map(|harness| harness.last_checkpoint().state);
        assert!(plain.progress.optimizer_steps > 100 && spied.weights == plain.weights);
        assert_eq!(spied.progress, plain.progress);
    }
}

#[test]
fn optimiser_steps_are_those_taken_also_across_a_resume() {
    let mut off_policy = base(Sac);
    sac(&mut off_policy).steps_per_update = 4.0;
    sac(&mut off_policy).save_replay_buffer = true;
    // PPO takes three epochs of four minibatches every 65 steps. SAC owes one step in four after the first hundred.
    for (settings, expected) in [(base(Ppo), [48, 108]), (base(Poca), [48, 108]), (off_policy, [49, 124])] {
        let mut harness = Harness::fresh(&settings, 1);
        for (max_steps, expected) in [300, 600].into_iter().zip(expected) {
            harness = harness.resumed(&Settings { max_steps, ..settings.clone() });
            harness.train(Scene::of(1, pay_action), on_threads(1)).unwrap();
            let state = harness.last_checkpoint().state;
            assert_eq!(state.progress.optimizer_steps, expected, "{}", settings.algorithm.name());
            assert_steps_are_counted(&state);
        }
    }
}
