//! Starting, resuming and stopping runs.

use std::io::{BufRead, BufReader};
use std::process::Child;

use crate::{Project, SMALL, expect, output};

const PENDULUM: &str = "results/ppo/Pendulum";

#[test]
fn a_seed_fixes_the_model_and_the_results_folder_is_the_references() {
    let project = Project::new(SMALL);
    let [first, again, other] = [("a", 1), ("b", 1), ("c", 2)].map(|(run, seed)| {
        expect(
            project.learn(&format!("--run-id={run} --seed={seed}")),
            0,
            "[INFO] Pendulum. Step: 2000. Time Elapsed: ",
        );
        std::fs::read(project.path(&format!("results/{run}/Pendulum.onnx"))).unwrap()
    });
    assert!(first == again && first != other);
    for file in
        ["configuration.yaml", "run_logs/timers.json", "run_logs/training_status.json", "Pendulum/best.onnx"]
    {
        assert!(project.path("results/a").join(file).is_file(), "{file}");
    }
}

#[test]
fn a_run_is_resumed_or_set_aside_but_never_overwritten() {
    let project = Project::new(SMALL);
    expect(project.learn("--resume"), 1, "there is no run \"ppo\"");
    output(project.learn(""), 0);
    let files = project.files(PENDULUM);
    let first = project.newest(PENDULUM);
    expect(project.learn(""), 1, "already exists; go on with --resume");
    expect(project.learn("--resume --inference --stop-after=1ms"), 0, "The time of --stop-after is up");
    assert!(files == project.files(PENDULUM));
    assert_eq!(project.newest(PENDULUM).progress, first.progress);

    project.configure(&SMALL.replace("3000", "5000"));
    expect(project.learn("--resume"), 0, &format!("Resuming training from step {}.", first.progress.step));
    let second = project.newest(PENDULUM);
    assert!(second.progress.step >= 5000 && second.progress.seed == first.progress.seed);
    expect(
        project.learn(&format!("--resume-from={}", first.progress.step + 1)),
        0,
        &format!("from step {}.", first.progress.step),
    );
    assert_eq!(project.newest("results/ppo.old1/Pendulum").progress, second.progress);

    let third = project.newest(PENDULUM);
    expect(project.learn("--force"), 0, "The earlier run is now in");
    assert_eq!(project.newest("results/ppo.old2/Pendulum").progress, third.progress);
}

#[test]
fn initialising_keeps_the_weights_and_starts_the_count_again() {
    let project = Project::new(SMALL);
    output(project.learn(""), 0);
    project.configure(&SMALL.replace("3000", "100"));
    expect(project.learn("--run-id=next --initialize-from=ppo"), 0, "Starting training from step 0");
    let old = project.newest(PENDULUM);
    let new = project.newest("results/next/Pendulum");
    let mut learnt = old.model.policy.params.iter().filter(|param| param.is_trainable());
    assert!(
        learnt
            .all(|param| old.weights.get(param) == new.weights.get(new.weights.find(param.name()).unwrap()))
    );
    assert!(new.progress.step < 2000);
}

#[test]
fn a_torn_newest_checkpoint_is_passed_over_named_and_kept() {
    let project = Project::new(SMALL);
    output(project.learn(""), 0);
    let newest = lanista_experiment::results::store::newest(&project.path(PENDULUM)).unwrap().unwrap();
    let mut bytes = std::fs::read(&newest.path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&newest.path, &bytes).unwrap();
    let earlier = project.newest(PENDULUM).progress.step;
    let text = output(project.learn("--resume"), 0);
    assert!(
        earlier < newest.header.progress.step && text.contains(&format!("from step {earlier}.")),
        "{text}"
    );
    assert!(text.contains("do not match their checksum"), "{text}");
    assert!(project.files("results/ppo.old1").iter().any(|(_, kept)| *kept == bytes));
}

#[test]
fn a_run_stops_at_its_target_and_keeps_a_model_in_the_assets() {
    let project = Project::new(&SMALL.replace("3000", "1e12"));
    expect(
        project.learn("--stop-at-reward=-5000 --export-to=Assets/Models --num-envs=2"),
        0,
        "--stop-at-reward is reached",
    );
    assert_eq!(project.files("Assets")[0].1, project.files("results/ppo/Pendulum.onnx")[0].1);
}

#[test]
fn bad_flags_get_one_error_and_leave_no_run() {
    let project = Project::new(SMALL);
    let cases = [
        ("learn missing.yaml", 1, "cannot read missing.yaml"),
        ("learn --num-envs=two", 2, "--num-envs"),
        ("learn --num-envs=2", 1, "the Editor is only one"),
        ("learn --env=nowhere", 1, "nowhere"),
        ("learn --run-id=../up", 1, "must name a folder inside"),
        ("learn --initialize-from=none", 1, "there is no checkpoint"),
        ("learn --devices=tpu:0", 2, "is not a device"),
        ("learn --devices=cpu:0,cpu:0", 1, "names cpu:0 twice"),
        ("learn --devices=gpu:7", 1, "gpu:7"),
        ("learn --time-scale=0", 1, "must be above 0"),
        ("learn --base-port=70000", 2, "--base-port"),
    ];
    for (arguments, status, words) in cases {
        expect(project.command(arguments), status, words);
        assert!(!project.path("results").exists(), "{arguments}");
    }
    project.configure("behaviors:\n  pendulum:\n    max_steps: 10\n");
    expect(project.learn(""), 1, "is \"pendulum\" meant to be it?");
}

#[test]
fn a_base_port_for_the_editor_is_answered_with_the_flag_that_works() {
    let project = Project::new(SMALL);
    let taken = std::net::TcpListener::bind(("127.0.0.1", 0)).unwrap();
    let learn = format!("learn config.yaml --port-of-editor={}", taken.local_addr().unwrap().port());
    let plain = output(project.command(&learn), 1);
    assert!(plain.contains("is in use") && !plain.contains("base"), "{plain}");
    expect(
        project.command(&format!("{learn} --force --base-port=6")),
        1,
        "base_port is for built games only",
    );
}

/// Starts an endless run and returns once it has learnt something.
fn running(project: &Project, flags: &str) -> Child {
    project.configure(
        &SMALL.replace("3000", "1e12").replace("checkpoint_interval: 1000", "checkpoint_interval: 1e12"),
    );
    let mut trainer = project.learn(flags).spawn().unwrap();
    let mut lines = BufReader::new(trainer.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(". Step: ")));
    trainer
}

#[test]
fn two_trainers_cannot_share_a_run() {
    let project = Project::new("");
    let mut first = running(&project, "");
    for flag in ["--resume", "--force"] {
        expect(project.learn(flag), 1, "another trainer is using");
    }
    first.kill().and(first.wait()).unwrap();
}

#[cfg(unix)]
#[test]
fn every_signal_saves_even_with_the_console_gone() {
    for signal in ["-INT", "-TERM", "-HUP"] {
        let project = Project::new("");
        let mut trainer = running(&project, "");
        assert!(
            std::process::Command::new("kill")
                .args([signal, &trainer.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
        assert!(trainer.wait().unwrap().success(), "{signal}");
        assert!(
            project.newest(PENDULUM).progress.step >= 1000
                && project.path("results/ppo/Pendulum.onnx").exists()
        );
    }
}
