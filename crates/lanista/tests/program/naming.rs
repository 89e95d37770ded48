//! Every command takes the same names for a run, a behaviour, a checkpoint or a model.

use lanista_experiment::results::python;

use crate::history::{TINY, learn};
use crate::{Project, expect, fixture, output, walk};

/// Each command that takes a name, with words that it prints if it has found the checkpoint of that `step`.
fn commands(project: &Project, name: &str, step: u64) -> [(std::process::Command, String); 5] {
    let initialize =
        format!("config.yaml --run-id=next --inference --stop-after=0s --initialize-from={name}");
    [
        (project.playing(&format!("eval {name} --episodes=2"), "line"), "Line: mean return".into()),
        (project.command(&format!("export {name}")), format!("from step {step}.")),
        (project.command(&format!("inspect {name}")), format!("Line-{step}.safetensors")),
        (project.command(&format!("report {name}")), "Wrote report.html".into()),
        (learn(project, &initialize, "line"), format!("Line-{step}.safetensors")),
    ]
}

fn trained() -> Project {
    let project = Project::new(TINY);
    output(learn(&project, "config.yaml", "line"), 0);
    project
}

#[test]
fn each_name_leads_every_command_to_the_same_checkpoint() {
    let project = trained();
    let newest = project.newest("results/ppo/Line").progress.step;
    let stored = walk(&project.path("results/ppo/Line"));
    let older =
        stored.iter().filter_map(|path| python::step_of(path)).filter(|&step| step > 0).min().unwrap();
    assert!(older < newest);
    let names = [
        ("ppo".to_owned(), newest),
        ("./results/ppo/".to_owned(), newest),
        ("ppo/Line".to_owned(), newest),
        ("results/ppo/Line.onnx".to_owned(), newest),
        (format!("results/ppo/Line/Line-{older}.safetensors"), older),
        (format!("ppo/Line/Line-{older}.onnx"), older),
    ];
    for (name, step) in names {
        for (command, words) in commands(&project, &name, step) {
            expect(command, 0, &words);
        }
    }
}

#[test]
fn a_wrong_name_gets_the_same_advice_from_every_command() {
    let project = trained();
    let cases = [
        ("pop", "the runs in results are ppo"),
        ("ppo/Lime", "holds Line, Line.onnx"),
        ("config.yaml", "is not a .safetensors, .pt or .onnx file"),
    ];
    for (name, advice) in cases {
        for (command, _) in commands(&project, name, 0) {
            expect(command, 1, advice);
        }
    }
}

#[test]
fn a_model_without_its_checkpoint_can_be_inspected_but_not_started_from() {
    let project = trained();
    std::fs::copy(project.path("results/ppo/Line.onnx"), project.path("shipped.onnx")).unwrap();
    expect(project.command("inspect shipped.onnx"), 0, "obs_0");
    expect(
        learn(&project, "--run-id=next --initialize-from=shipped.onnx", "line"),
        1,
        "name its run instead",
    );
}

#[test]
fn a_pt_that_was_copied_out_of_its_run_starts_the_games_behaviour() {
    let project = Project::new(TINY);
    std::fs::copy(fixture("reference.pt"), project.path("checkpoint.pt")).unwrap();
    expect(
        learn(&project, "config.yaml --initialize-from=checkpoint.pt", "line"),
        0,
        "Initializing from checkpoint.pt",
    );
}

#[test]
fn init_path_takes_those_names_too_even_in_the_run_that_it_replaces() {
    let project = Project::new(TINY);
    output(learn(&project, "config.yaml", "line,late=5"), 0);
    project.configure(&format!("{TINY}  init_path: ppo/Line.onnx"));
    let text = output(learn(&project, "config.yaml --force", "line,late=40"), 0);
    assert_eq!(text.matches("Initializing from").count(), 2, "{text}");

    project.configure(&format!("{TINY}  init_path: pop"));
    expect(project.command("check config.yaml"), 1, "init_path: there is no checkpoint");
}
