//! The commands around training.

use crate::{Project, SMALL, expect, output};

#[test]
fn the_demo_learns_and_its_run_can_be_measured_exported_inspected_and_reported() {
    let project = Project::new("");
    output(project.command("demo"), 0);
    let best = project.newest("results/demo/Pendulum").progress.best.unwrap();
    assert!(best.value > -300.0, "{best:?}");

    let measured = output(project.playing("eval results/demo --episodes=50 --seed=3", "pendulum"), 0);
    let mean = measured.lines().filter(|line| line.starts_with("Pendulum")).flat_map(str::split_whitespace);
    let mean = mean.filter_map(|word| word.parse::<f64>().ok()).find(|&number| number < 0.0);
    assert!(mean.is_some_and(|mean| (best.value - mean).abs() < 100.0), "{measured}");

    output(project.command("export results/demo/Pendulum --package 1.0.8 -o old.onnx"), 0);
    expect(project.command("inspect old.onnx"), 0, "vector_observation: float32 [batch, 3]");
    expect(project.command("inspect results/demo/Pendulum.onnx"), 0, "obs_0: float32 [batch, 3]");
    expect(project.command("inspect config.yaml"), 1, "config.yaml");
    output(project.command("report results/demo"), 0);
    assert!(String::from_utf8_lossy(&project.files("report.html")[0].1).contains("Cumulative Reward"));
}

#[test]
fn init_writes_a_config_that_trains_and_never_overwrites_one() {
    for (game, trainer) in [("pendulum", "trainer_type: auto"), ("teams", "self_play:")] {
        let project = Project::new(SMALL);
        expect(project.playing("init", game), 1, "config.yaml");
        assert_eq!(project.files("config.yaml")[0].1, SMALL.as_bytes());
        output(project.playing("init new.yaml", game), 0);
        let written = std::fs::read_to_string(project.path("new.yaml")).unwrap();
        assert!(written.contains(trainer), "{written}");
        assert!(!output(project.command("check new.yaml"), 0).contains("WARNING"));
        let brief = written.replace("max_steps: 2000000", "max_steps: 14000");
        project.configure(&brief.replace("self_play: {}", "self_play: {team_change: 7000}"));
        let text = output(project.playing("learn config.yaml --seed=1", game), 0);
        assert!(text.contains("Exported") && !text.contains("WARNING"), "{text}");
    }
}

#[test]
fn names_from_the_game_stay_text_in_a_report() {
    let project = Project::new("");
    let folder = project.path("run/a&b");
    std::fs::create_dir_all(&folder).unwrap();
    let mut statistics = lanista_rl::statistics::Statistics::default();
    statistics.add("<script>alert(1)</script>", 1.0);
    lanista_experiment::results::events::EventWriter::create(&folder, 0, "")
        .unwrap()
        .add(1, &statistics)
        .unwrap();
    output(project.command("report run"), 0);
    let page = std::fs::read_to_string(project.path("report.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("a&amp;b") && !page.contains("<script"));
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        expect(Project::new("").command(&format!("completions {shell}")), 0, "initialize-from");
    }
}
