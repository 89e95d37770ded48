//! The ways to `trainer_type: auto`: by file, by flag, and with no file.

use lanista_experiment::config::Config;
use lanista_rl::settings::{AlgorithmSettings, Auto, Settings};

use crate::{Project, expect, output};

const FIXED: &str =
    "default_settings: {trainer_type: auto, max_steps: 1500, hyperparameters: {steps_per_update: 10}}";

fn settings_of(project: &Project, run: &str) -> Settings {
    project.newest(&format!("results/{run}/Line")).model.settings.clone()
}

#[test]
fn with_no_file_a_new_run_gets_auto_and_one_that_it_cannot_take_gets_a_classic_trainer() {
    let project = Project::new("default_settings: {max_steps: 100}");
    output(project.playing("learn config.yaml --run-id=classic", "line"), 0);
    let cases = [
        ("new", "", "line", "auto"),
        ("from-auto", "--initialize-from=new", "line", "auto"),
        ("from-classic", "--initialize-from=classic", "line", "ppo"),
        ("classic", "--resume", "line", "ppo"),
        ("new", "--resume", "line", "auto"),
        ("groups", "", "teams", "poca"),
    ];
    for (run, flags, game, trainer) in cases {
        // The player quits by itself, long before `max_steps`.
        let arguments = format!("learn --run-id={run} --max-lifetime-restarts=0 {flags}");
        let text = project.playing(&arguments, &format!("{game},crash=30")).output().unwrap();
        assert_eq!(settings_of(&project, run).algorithm.name(), trainer, "{run} {flags}: {text:?}");
    }
    expect(project.playing("learn --run-id=insists --auto", "teams"), 1, "groups");
}

#[test]
fn the_flag_keeps_what_describes_the_game_and_names_the_rest() {
    let project = Project::new(
        "behaviors: {Line: {max_steps: 1200, time_horizon: 9, network_settings: {hidden_units: 8, normalize: true}, \
         reward_signals: {extrinsic: {gamma: 0.9, strength: 2}, curiosity: {}}}}",
    );
    let set_aside = "the hyperparameters of ppo, network_settings.hidden_units, reward_signals.extrinsic.strength, \
        reward_signals.curiosity, time_horizon.";
    expect(project.playing("learn config.yaml --auto", "line"), 0, set_aside);
    let settings = settings_of(&project, "ppo");
    assert_eq!((settings.algorithm.name(), settings.max_steps), ("auto", 1200));
    assert_eq!(settings.reward_signals.extrinsic.as_ref().unwrap().gamma, 0.9);
    let stored = Config::load(Some(&project.path("results/ppo/configuration.yaml"))).unwrap();
    let algorithm = AlgorithmSettings::Auto(Auto { fit_gamma: false, ..Auto::default() });
    assert_eq!(stored.settings_for("Line").unwrap(), Settings { algorithm, ..settings });

    let before = project.files("results/ppo/Line");
    expect(project.playing("learn config.yaml --resume", "line"), 1, "trained with trainer_type: auto");
    assert!(before == project.files("results/ppo/Line"));

    project.configure("behaviors: {Line: {self_play: {}}}");
    expect(project.playing("learn config.yaml --auto --run-id=other", "line"), 1, "self_play does not work");
}

#[test]
fn a_file_cannot_set_what_auto_would_ignore() {
    for (written, words) in [
        (
            "network_settings: {normalize: false}",
            "line 3: in A, network_settings.normalize is chosen by auto",
        ),
        ("network_settings: {goal_conditioning_type: hyper}", "goal_conditioning_type is chosen by auto"),
        (
            "hyperparameters: {learning_rate: 0.1}",
            "\"learning_rate\" is not a setting of auto's hyperparameters",
        ),
        (
            "hyperparameters: {fit_gamma: true}, reward_signals: {extrinsic: {gamma: 0.9}}",
            "fit_gamma would override",
        ),
        ("hyperparameters: {max_cores: 0}", "max_cores is 0"),
    ] {
        let project = Project::new(&format!("behaviors:\n  A: {{trainer_type: auto,\n    {written}}}"));
        expect(project.command("check config.yaml"), 1, words);
    }
}

#[test]
fn gamma_is_fitted_to_the_episodes_unless_it_is_written() {
    // Its episodes are short, and there are about sixty of them.
    let corridor =
        "default_settings: {trainer_type: auto, max_steps: 4000, hyperparameters: {steps_per_update: 100}}";
    for (written, flag, gamma) in [
        ("", "", 0.98),
        ("reward_signals: {extrinsic: {strength: 1}}", "", 0.98),
        ("reward_signals: {extrinsic: {gamma: 0.99}}", "", 0.99),
        ("reward_signals: {extrinsic: {gamma: 0}}", "", 0.0),
        ("trainer_type: ppo, reward_signals: {extrinsic: {gamma: 0.99}}", "--auto", 0.98),
        ("trainer_type: ppo, reward_signals: {extrinsic: {gamma: 0.999}}", "--auto", 0.999),
    ] {
        let project = Project::new(&format!("{corridor}\nbehaviors: {{Corridor: {{{written}}}}}"));
        output(project.playing(&format!("learn config.yaml {flag}"), "corridor"), 0);
        let state = project.newest("results/ppo/Corridor");
        let fitted = state.weights.get(state.weights.find("fitted_gamma").unwrap()).values()[0];
        let used = match &state.model.settings.algorithm {
            AlgorithmSettings::Auto(Auto { fit_gamma: true, .. }) => fitted.into(),
            _ => state.model.settings.reward_signals.extrinsic.as_ref().unwrap().gamma,
        };
        assert!((used - gamma).abs() < 0.002, "{written}: {used}");
    }
}

#[test]
fn critics_keep_the_width_that_they_began_with() {
    let project = Project::new(&FIXED.replace("10}", "10, critic_units: 24}"));
    output(project.playing("learn config.yaml", "line"), 0);
    let longer = FIXED.replace("1500", "1600");
    let by_path = longer.replace("max_steps", "init_path: results/ppo, max_steps");
    for (config, run, flags, units) in [
        (&longer, "ppo", "--resume", 24),
        (&longer, "from-run", "--initialize-from=ppo", 24),
        (&by_path, "from-path", "", 24),
        (&longer, "new", "", 128),
    ] {
        project.configure(config);
        let text = output(project.playing(&format!("learn config.yaml --run-id={run} {flags}"), "line"), 0);
        assert!(!text.contains("WARNING"), "{text}");
        assert_eq!(settings_of(&project, run).algorithm.hyperparameters()["critic_units"], units, "{run}");
    }
}

#[test]
fn a_resumed_run_has_its_whole_buffer() {
    let project = Project::new(FIXED);
    output(project.playing("learn config.yaml", "line"), 0);
    project.configure(&FIXED.replace("1500", "2500"));
    let text = output(project.playing("learn config.yaml --resume", "line"), 0);
    assert!(!text.contains("WARNING"), "{text}");
    let newest =
        lanista_experiment::results::store::newest(&project.path("results/ppo/Line")).unwrap().unwrap();
    let buffer = lanista_experiment::results::checkpoint::read_buffer(&newest.path, &newest.header).unwrap();
    let steps: usize = buffer.iter().map(|experience| experience.trajectory.steps()).sum();
    assert!(steps > 2500 && steps as u64 == newest.header.progress.step);
    output(project.playing("eval results/ppo --episodes=5", "line"), 0);
}
