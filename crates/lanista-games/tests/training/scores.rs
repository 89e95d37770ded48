//! The best and the smoothed return compare only like with like.

use lanista_games::Outcome;
use lanista_graph::NoiseKey;
use lanista_rl::env::Status;
use lanista_rl::run::{Measure, RunOptions};
use lanista_rl::settings::Settings;
use lanista_rl::settings::TrainerType::Ppo;
use lanista_rl::state::CheckpointReason;
use lanista_rl::statistics::CUMULATIVE_REWARD;

use crate::games::{Scene, Turn, ended};
use crate::harness::{Harness, is_finite, on_threads};
use crate::presets::{base, set_sizes, two_lessons};

#[test]
fn the_best_comes_from_the_last_lesson_though_its_ceiling_is_lower() {
    // Episodes return 20 in the first lesson. In the last they return 5, and later 10.
    let rule = |turn: Turn| {
        let reward = match turn.exchange {
            _ if turn.parameter == 0.0 => 4.0,
            ..1400 => 1.0,
            _ => 2.0,
        };
        let status = if turn.age == 5 { Status::Ended } else { Status::Deciding };
        Outcome { reward, status, ..Outcome::default() }
    };
    let mut harness = Harness::fresh(&Settings { max_steps: 8000, ..base(Ppo) }, 1);
    let options = RunOptions { parameters: vec![two_lessons("hard", 0.33)], ..on_threads(1) };
    harness.train(Scene::of(4, rule), options).unwrap();

    let scores = harness.log.smoothed_returns.iter();
    let (first, last): (Vec<_>, Vec<_>) = scores.partition(|score| score.conditions.ends_with("value=0.0"));
    assert!(!first.is_empty() && first.iter().all(|score| score.value == 20.0), "{first:?}");
    assert!(last[0].value == 5.0 && last.iter().all(|score| score.value <= 10.0), "{last:?}");

    let checkpoints = harness.checkpoints();
    let best = checkpoints.iter().rfind(|checkpoint| checkpoint.reason == CheckpointReason::Best).unwrap();
    assert_eq!(best.run.lessons["hard"].number, 1);
    assert_eq!(best.state.progress.best.as_ref(), last.last().copied());
    assert!(best.state.progress.step > 7000 && last[last.len() - 1].value > 9.0, "{last:?}");
}

#[test]
fn quick_successes_do_not_make_the_first_summary_the_best() {
    // One episode in five succeeds at once, by luck. The others run out of time.
    let rule = |turn: Turn| {
        let is_lucky = NoiseKey::new(turn.exchange - turn.age).below(5, turn.agent) == 0;
        match turn.age {
            5 if is_lucky => ended(1.0),
            200 => Outcome { status: Status::Interrupted, ..Outcome::default() },
            _ => Outcome::default(),
        }
    };
    let mut settings = Settings { summary_freq: 2000, ..base(Ppo) };
    set_sizes(&mut settings, 1024, 10_240, 80_000);
    let mut harness = Harness::fresh(&settings, 1);
    harness.train(Scene::of(128, rule), on_threads(1)).unwrap();

    assert_eq!(harness.log.summaries[0].get(CUMULATIVE_REWARD).unwrap().mean(), 1.0);
    let best = harness.last_checkpoint().state.progress.best.unwrap();
    for score in harness.log.smoothed_returns.iter().chain([&best]) {
        assert!((0.1..0.3).contains(&score.value), "{score:?}");
    }
}

#[test]
fn a_return_beyond_f32_leaves_every_stored_counter_and_score_finite() {
    let rule = |turn: Turn| {
        let reward = if [102, 103].contains(&turn.exchange) { f32::MIN } else { 1.0 };
        let status = if turn.age == 5 { Status::Ended } else { Status::Deciding };
        Outcome { reward, status, ..Outcome::default() }
    };
    let mut parameter = two_lessons("hard", 99.0);
    let criteria = parameter.lessons[0].completion_criteria.as_mut().unwrap();
    criteria.measure = Measure::Reward;
    criteria.min_lesson_length = 30;
    let settings = Settings { max_steps: 1200, checkpoint_interval: 50, keep_checkpoints: 0, ..base(Ppo) };
    let mut harness = Harness::fresh(&settings, 1);
    harness.train(Scene::of(1, rule), RunOptions { parameters: vec![parameter], ..on_threads(1) }).unwrap();

    let checkpoints = harness.checkpoints();
    assert!(
        checkpoints.iter().any(|checkpoint| checkpoint.state.progress.recent_returns.contains(&f32::MIN))
    );
    assert!(harness.log.smoothed_returns[0].value < -1e36);
    for checkpoint in &checkpoints {
        let progress = &checkpoint.state.progress;
        assert!(is_finite(checkpoint) && checkpoint.reward.is_none_or(f64::is_finite));
        assert!(progress.recent_returns.iter().all(|total| total.is_finite()));
        assert!(progress.smoothed_return.iter().chain(&progress.best).all(|score| score.value.is_finite()));
        assert!(checkpoint.run.lessons["hard"].measure.is_finite());
    }
}
