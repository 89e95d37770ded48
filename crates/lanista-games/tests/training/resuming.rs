//! A run goes on after its settings or its game have changed, and says what it could not keep.

use std::sync::Arc;

use lanista_rl::run::RunOptions;
use lanista_rl::settings::TrainerType::{Ppo, Sac};
use lanista_rl::settings::{Curiosity, Memory, SelfPlay, Settings};
use lanista_rl::state::CheckpointReason;

use crate::games::{SEEN, Scene, Side, pay_action};
use crate::harness::{Harness, act, on_threads};
use crate::presets::{base, sac, two_lessons, vectors};

const SENSORS: &[(&str, usize)] = &[("A", 2), ("VectorSensor_size2", 2)];

fn game(sensors: &[(&str, usize)]) -> Scene {
    let mut game = Scene::of(1, pay_action);
    game.sides[0].spec = Arc::new(vectors(sensors));
    game
}

fn trained(settings: &Settings, max_steps: u64) -> Harness<'static> {
    let mut harness = Harness::fresh(&Settings { max_steps, ..settings.clone() }, 1);
    harness.train(game(SENSORS), on_threads(1)).unwrap();
    harness
}

fn saving_replay() -> Settings {
    let mut settings = base(Sac);
    sac(&mut settings).save_replay_buffer = true;
    settings
}

fn with_sequences(mut settings: Settings, sequence_length: usize) -> Settings {
    settings.network_settings.memory = Some(Memory { sequence_length, memory_size: 4 });
    settings
}

#[test]
fn a_buffer_is_either_used_or_reported_as_lost() {
    let mut wider = base(Ppo);
    wider.network_settings.hidden_units = 8;
    let mut wider_sac = saving_replay();
    wider_sac.network_settings.hidden_units = 8;
    let mut curious = base(Ppo);
    curious.reward_signals.curiosity = Some(Curiosity::default());
    let longer = &[("A", 2), ("VectorSensor_size3", 3)][..];
    // Unity sorts sensors by name, so one that is renamed can move.
    let reordered = &[("VectorSensor_size2", 2), ("Z", 2)][..];

    let replay = "its replay buffer of 41 steps is not used, since";
    let rollout = "the 41 steps that it had not yet learnt from are not used, since";
    let cases = [
        (base(Ppo), base(Ppo), SENSORS, None),
        (saving_replay(), wider_sac, SENSORS, None),
        (saving_replay(), base(Ppo), SENSORS, Some(format!("{replay} trainer_type"))),
        (saving_replay(), saving_replay(), longer, Some(format!("{replay} the sensors"))),
        (saving_replay(), saving_replay(), reordered, Some(format!("{replay} the sensors"))),
        (base(Ppo), wider, SENSORS, Some(format!("{rollout} another network"))),
        (base(Ppo), curious, SENSORS, Some(format!("{rollout} the reward signals"))),
    ];
    for (before, now, sensors, expected) in cases {
        let mut harness = trained(&before, 40).resumed(&Settings { max_steps: 50, ..now });
        harness.train(game(sensors), on_threads(1)).unwrap();
        let lost = &harness.transfers()[0].lost;
        let said = lost.iter().find(|sentence| sentence.contains("not used"));
        let stored = harness.last_checkpoint().state.buffer.len();
        match expected {
            Some(start) => {
                assert!(said.is_some_and(|said| said.starts_with(&start)) && stored == 10, "{lost:?}")
            }
            None => assert!(said.is_none() && stored == 51, "{lost:?}"),
        }
    }
}

#[test]
fn another_sequence_length_keeps_the_weights_and_every_update_after_it_learns() {
    for settings in [base(Ppo), saving_replay()] {
        for (before, now) in [(8, 2), (2, 8)] {
            let earlier = trained(&with_sequences(settings.clone(), before), 150);
            let start = earlier.last_checkpoint().state.progress;
            let changed = Settings { max_steps: 400, ..with_sequences(settings.clone(), now) };
            let mut harness = earlier.resumed(&changed);
            harness.train(game(SENSORS), on_threads(1)).unwrap();

            let transfer = &harness.transfers()[0];
            assert!(transfer.policy_is_whole && transfer.new == 0);
            assert!(transfer.lost[0].ends_with("since sequence_length has changed"), "{transfer:?}");
            let end = harness.last_checkpoint().state.progress;
            let updates = end.updates - start.updates;
            let steps_each = if settings.algorithm.trainer_type() == Some(Ppo) { 12 } else { 1 };
            assert!(updates > 0);
            assert_eq!(end.optimizer_steps - start.optimizer_steps, updates * steps_each);
        }
    }
}

#[test]
fn stopping_play_and_adding_an_observation_saves_rebuilds_and_goes_on() {
    let self_play = SelfPlay { save_steps: 50, team_change: Some(120), ..SelfPlay::default() };
    for (teams, self_play) in [(1, None), (2, None), (2, Some(self_play))] {
        let mut settings = Settings { self_play, ..base(Ppo) };
        settings.network_settings.deterministic = true;
        let mut game = Scene::new((0..teams).map(|id| Side::new("B", id, 1)).collect(), pay_action);
        let mut harness = Harness::fresh(&settings, 1);
        let mut run = harness.new_run(on_threads(1));
        harness.play(&mut run, &mut game, 200);
        let step = run.behaviors()[0].progress().step;

        // The last team comes back first, so the others still have the old spec meanwhile.
        let longer = Arc::new(vectors(&[("VectorSensor_size3", 3)]));
        game.must_reset = true;
        for side in &mut game.sides {
            side.spec = longer.clone();
            side.is_playing = side.id == teams - 1;
        }
        harness.play(&mut run, &mut game, 1);
        let before = harness.last_checkpoint();
        assert_eq!(before.reason, CheckpointReason::Final);
        assert_eq!(before.state.progress.step, step);
        assert!(before.state.progress.optimizer_steps > 0);
        let action = act(&before.state, &[vec![SEEN; 2]])[0];
        assert!((game.sides[teams as usize - 1].actions[0] - action).abs() < 1e-6);

        game.sides[0].is_playing = true;
        harness.play(&mut run, &mut game, 300);
        run.finish().unwrap();
        let after = harness.last_checkpoint().state;
        assert_eq!(run.behaviors().len(), 1);
        assert_eq!(after.model.spec(), &*longer);
        assert!(matches!(harness.transfers(), [only] if only.policy_is_whole));
        assert!(after.progress.step > step + 280);
        assert!(after.progress.optimizer_steps > before.state.progress.optimizer_steps);
        assert!(after.snapshots.len() >= before.state.snapshots.len());
    }
}

#[test]
fn two_teams_that_change_at_once_rebuild_once_and_one_that_changes_alone_is_refused() {
    let mut game = Scene::new(vec![Side::new("B", 0, 1), Side::new("B", 1, 1)], pay_action);
    let mut harness = Harness::fresh(&base(Ppo), 1);
    let mut run = harness.new_run(on_threads(1));
    harness.play(&mut run, &mut game, 100);
    game.must_reset = true;
    for side in &mut game.sides {
        side.spec = Arc::new(vectors(&[("VectorSensor_size3", 3)]));
    }
    harness.play(&mut run, &mut game, 100);
    assert_eq!(harness.transfers().len(), 1);

    game.must_reset = true;
    game.sides[1].spec = Arc::new(vectors(&[("VectorSensor_size4", 4)]));
    let message = harness.advance(&mut run, &mut game).unwrap_err().to_string();
    assert!(message.contains("team 1 has other sensors or actions"), "{message}");
    run.finish().unwrap();
    assert_eq!(harness.last_checkpoint().state.progress.step, 4 * 99);
}

#[test]
fn lessons_and_leagues_that_the_settings_do_not_mention_are_carried_along() {
    let contest = || Scene::new(vec![Side::new("B", 0, 1), Side::new("B", 1, 1)], pay_action);
    let self_play = SelfPlay { save_steps: 50, team_change: Some(200), ..SelfPlay::default() };
    let mut harness =
        Harness::fresh(&Settings { max_steps: 300, self_play: Some(self_play), ..base(Ppo) }, 1);
    let options = RunOptions { parameters: vec![two_lessons("hard", 0.5)], ..on_threads(1) };
    harness.train(contest(), options).unwrap();
    let before = harness.last_checkpoint();
    assert!(before.run.lessons["hard"].number == 1 && before.run.rotation == [1, 0]);
    assert!(before.state.snapshots.len() > 1);

    let mut shortened = two_lessons("hard", 0.5);
    shortened.lessons.pop();
    for (max_steps, parameters) in [(600, vec![]), (900, vec![shortened])] {
        harness = harness.resumed(&Settings { max_steps, ..base(Ppo) });
        harness.train(contest(), RunOptions { parameters, ..on_threads(1) }).unwrap();
        let after = harness.last_checkpoint();
        assert!(after.state.progress.step > max_steps);
        assert_eq!(after.run.lessons, before.run.lessons);
        assert_eq!(after.run.rotation, before.run.rotation);
        assert_eq!(after.state.progress.league, before.state.progress.league);
        assert!(after.state.snapshots == before.state.snapshots);
    }
}
