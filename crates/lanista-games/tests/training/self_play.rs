//! Self-play with teams that come and go, and with more than two.

use lanista_games::Outcome;
use lanista_rl::settings::TrainerType::Ppo;
use lanista_rl::settings::{SelfPlay, Settings};

use crate::games::{SEEN, Scene, Side, Turn, ended, pay_action};
use crate::harness::{Harness, act, on_threads};
use crate::presets::{base, set_rate};

const NAMES: [&str; 3] = ["Goalie", "Striker", "Coach"];

fn settings(max_steps: u64, self_play: SelfPlay) -> Settings {
    Settings { max_steps, self_play: Some(self_play), time_horizon: 4, ..base(Ppo) }
}

/// Teams with these ids, each with a behaviour of its own or all with one.
fn contest(ids: &[usize], is_symmetric: bool) -> Scene {
    let side = |&id: &usize| Side::new(NAMES[if is_symmetric { 0 } else { id }], id as i32, 1);
    Scene::new(ids.iter().map(side).collect(), pay_action)
}

#[test]
fn any_of_the_teams_can_resume_without_the_others() {
    let self_play = SelfPlay { save_steps: 50, team_change: Some(100), ..SelfPlay::default() };
    for is_symmetric in [true, false] {
        let mut earlier = Harness::fresh(&settings(1000, self_play.clone()), 1);
        let mut run = earlier.new_run(on_threads(1));
        earlier.play(&mut run, &mut contest(&[0, 1, 2], is_symmetric), 150);
        run.finish().unwrap();
        assert_eq!(earlier.last_checkpoint().run.rotation, [1, 2, 0]);

        for ids in [&[0][..], &[1], &[2], &[0, 1], &[2, 0], &[1, 2], &[0, 1, 2], &[2, 1, 0]] {
            let mut harness = earlier.resumed(&settings(300, self_play.clone()));
            let mut run = harness.new_run(on_threads(1));
            harness.play(&mut run, &mut contest(ids, is_symmetric), 320 * ids.len() as u64);
            assert!(run.is_finished(), "{ids:?}");
            run.finish().unwrap();
            assert_eq!(harness.last_checkpoint().run.rotation.len(), 3);
        }
    }
}

#[test]
fn the_turn_passes_on_when_the_learning_team_leaves_with_or_without_ending_its_episodes() {
    let self_play = SelfPlay { team_change: Some(1_000_000), ..SelfPlay::default() };
    for is_interrupted in [true, false] {
        let mut harness = Harness::fresh(&settings(10_000, self_play.clone()), 1);
        let mut run = harness.new_run(on_threads(1));
        let mut game = contest(&[0, 1], false);
        harness.play(&mut run, &mut game, 1500);
        assert_eq!(run.behaviors()[1].progress().step, 0);

        game.sides[0].is_playing = false;
        game.must_reset = is_interrupted;
        harness.play(&mut run, &mut game, 1500);
        assert!(run.behaviors()[1].progress().step > 400, "{is_interrupted}");
    }
}

#[test]
fn a_learning_team_with_long_episodes_keeps_its_turn_against_a_crowd() {
    let rule = |turn: Turn| if turn.age == 100 { ended(1.0) } else { Outcome::default() };
    let self_play = SelfPlay { team_change: Some(1_000_000), ..SelfPlay::default() };
    let mut harness = Harness::fresh(&Settings { time_horizon: 64, ..settings(10_000, self_play) }, 1);
    let mut run = harness.new_run(on_threads(1));
    let mut game = Scene::new(vec![Side::new("Goalie", 0, 1), Side::new("Striker", 1, 500)], rule);
    harness.play(&mut run, &mut game, 301);
    assert_eq!(run.behaviors()[0].progress().step, 300);
    assert_eq!(run.behaviors()[1].progress().step, 0);
}

/// Opponents are always snapshots.
fn against_snapshots(max_steps: u64, window: usize) -> Settings {
    let self_play = SelfPlay {
        save_steps: 70,
        swap_steps: 100,
        team_change: Some(1_000_000),
        window,
        play_against_latest_model_ratio: 0.0,
        ..SelfPlay::default()
    };
    let mut settings = settings(max_steps, self_play);
    set_rate(&mut settings, 1e-3);
    settings
}

#[test]
fn with_three_teams_each_opponent_plays_the_snapshot_that_it_has_drawn() {
    let mut earlier = Harness::fresh(&against_snapshots(700, 50), 1);
    earlier.train(contest(&[0, 1, 2], true), on_threads(1)).unwrap();
    // Without noise, an action tells which of those snapshots it came from.
    let mut settings = against_snapshots(2000, 50);
    settings.network_settings.deterministic = true;
    settings.self_play.as_mut().unwrap().save_steps = 1_000_000;
    let mut harness = earlier.resumed(&settings);
    let mut run = harness.new_run(on_threads(1));
    let mut game = contest(&[0, 1, 2], true);
    harness.play(&mut run, &mut game, 1);
    let mut played = Vec::new();
    while !run.is_finished() {
        let drawn = run.behaviors()[0].league().unwrap().opponents.clone();
        harness.play(&mut run, &mut game, 1);
        played.push([0, 1].map(|opponent| (drawn[opponent].unwrap(), game.sides[1 + opponent].actions[0])));
    }
    run.finish().unwrap();

    let mut state = harness.last_checkpoint().state;
    let mut actions = Vec::new();
    for snapshot in state.snapshots.clone() {
        state.weights = snapshot;
        actions.push(act(&state, &[vec![SEEN; 2]])[0]);
    }
    assert!(played.as_flattened().iter().all(|&(snapshot, action)| action == actions[snapshot]));
    let differing = played.iter().filter(|[(_, first), (_, second)]| first != second).count();
    assert!(differing > played.len() / 2, "{differing} of {}", played.len());
}

#[test]
fn a_smaller_window_takes_effect_on_resume_and_loses_no_snapshot() {
    let mut earlier = Harness::fresh(&against_snapshots(700, 10), 1);
    earlier.train(contest(&[0, 1], true), on_threads(1)).unwrap();
    let mut harness = earlier.resumed(&against_snapshots(1500, 2));
    let mut run = harness.new_run(on_threads(1));
    let mut game = contest(&[0, 1], true);
    harness.play(&mut run, &mut game, 110);
    while !run.is_finished() {
        assert!(run.behaviors()[0].league().unwrap().opponents[0].unwrap() < 2);
        harness.play(&mut run, &mut game, 1);
    }
    run.finish().unwrap();
    assert_eq!(harness.last_checkpoint().state.snapshots.len(), 10);
}
