//! What a configuration's author is told, and the files that ML-Agents itself wrote.

use lanista_experiment::config::Config;

use crate::history::{TINY, learn, train_in_python};
use crate::{Project, expect, output};

/// Each way in which PyYAML tags an object.
pub const TAGGED_DUMP: &str = "
default_settings: null
behaviors: !!python/object/apply:mlagents.trainers.settings.DefaultTrainerDict
  args:
  - !!python/name:mlagents.trainers.settings.TrainerSettings ''
  dictitems:
    B: !!python/object:mlagents.trainers.settings.TrainerSettings
      trainer_type: !!python/object/apply:mlagents.trainers.settings.TrainerType [sac]
      max_steps: 1234
      network_settings: !!python/object/apply:collections.OrderedDict
      - - [hidden_units, 32]
env_settings:
  env_args: !!python/tuple [left, right]
";
const PLAIN_DUMP: &str = "
behaviors:
  B: {trainer_type: sac, max_steps: 1234, network_settings: {hidden_units: 32}}
env_settings: {env_args: [left, right]}
";

fn behavior(settings: &str) -> String {
    format!("behaviors:\n  B:\n    {settings}\n")
}

#[test]
fn pythons_tags_change_nothing() {
    let (tagged, warnings) = Config::parse(TAGGED_DUMP.as_bytes(), false);
    assert_eq!(tagged.unwrap(), Config::parse(PLAIN_DUMP.as_bytes(), false).0.unwrap());
    assert_eq!(warnings, []);
}

#[test]
fn a_misplaced_key_is_sent_to_the_nearest_group_that_the_file_uses() {
    let cases = [
        ("reward_signals: {strength: 1}", "under reward_signals.extrinsic"),
        ("gamma: 0.9", "under reward_signals.extrinsic"),
        ("reward_signals: {gail: {demo_path: a}, demo_path: a}", "under reward_signals.gail"),
        ("buffer_size: 64", "under the hyperparameters"),
        ("batch_size: 64", "under the hyperparameters of ppo or sac or poca"),
        ("hyperparameters: {tau: 0.1}", "under the hyperparameters of sac"),
        ("hyperparameters: {hidden_units: 8}", "under network_settings"),
        ("hyperparameters: {max_steps: 8}", "directly under the behaviour's name"),
        ("window: 3", "under self_play"),
        ("time_scale: 3", "under engine_settings"),
        ("environment_parameters: {}", "at the left margin"),
    ];
    for (settings, advice) in cases {
        let problem = Config::parse(behavior(settings).as_bytes(), false).0.unwrap_err();
        assert!(problem.line == 3 && problem.message.ends_with(&format!("it belongs {advice}")), "{problem}");
    }
}

#[test]
fn a_fence_that_was_copied_from_a_page_is_named() {
    let text = format!("```yaml\n{}```\n", behavior("max_steps: 10"));
    let problem = Config::parse(text.as_bytes(), false).0.unwrap_err();
    assert!(problem.line == 1 && problem.message.contains("backticks"), "{problem}");
}

#[test]
fn a_file_gets_each_warning_that_the_python_trainer_gives() {
    let last_lesson = "environment_parameters:
  wall:
    curriculum:
      - {name: Only, value: 1, completion_criteria: {behavior: B}}";
    let cases = [
        (behavior("framework: pytorch"), "framework no longer means anything"),
        (behavior("reward_signals: {rnd: {encoding_size: 8}}"), "encoding_size is deprecated"),
        (
            behavior("reward_signals: {curiosity: {network_settings: {memory: {memory_size: 8}}}}"),
            "cannot have memory",
        ),
        (behavior("self_play: {play_against_latest_model_ratio: 2}"), "should be from 0 to 1"),
        (last_lesson.to_owned(), "the last lesson never ends"),
        ("checkpoint_settings: {train_model: true}".to_owned(), "train_model is deprecated"),
    ];
    for (text, words) in cases {
        let (config, warnings) = Config::parse(text.as_bytes(), false);
        assert!(config.is_ok(), "{config:?}");
        assert!(matches!(&warnings[..], [only] if only.message.contains(words)), "{warnings:?}");
    }
}

#[test]
fn flags_get_each_warning_that_the_python_trainer_gives() {
    let project = Project::new("checkpoint_settings: {resume: true}");
    let cases = [
        ("--load", "--load is deprecated"),
        ("--train", "--train is deprecated"),
        ("--torch", "were removed"),
        ("--resume --initialize-from=other", "are set; resuming"),
        ("--initialize-from=other", "are set; initializing"),
    ];
    for (flags, words) in cases {
        // There is no run to go on from, so each ends before it waits for a game.
        expect(project.command(&format!("learn config.yaml {flags}")), 1, words);
    }
}

#[test]
fn resuming_a_python_run_without_its_status_says_that_lessons_start_over() {
    let project = Project::new(TINY);
    train_in_python(&project, b"model");
    let watch = || output(learn(&project, "config.yaml --resume --inference --stop-after=0s", "line"), 0);
    assert!(!watch().contains("training_status.json"));
    std::fs::remove_file(project.path("results/ppo/run_logs/training_status.json")).unwrap();
    assert!(watch().contains("no readable training_status.json"));
}
