//! Several processes under the `mpirun` on the `PATH`: Open MPI's or MPICH's.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::{Project, SMALL, expect, output};

/// `None` where there is no `mpirun`.
fn on_ranks(count: usize, alone: Command) -> Option<Command> {
    if Command::new("mpirun").arg("--version").output().is_err() {
        eprintln!("skipped: there is no mpirun");
        return None;
    }
    let mut command = Command::new("mpirun");
    // As variables, the options that only one of the launchers knows do not upset the other.
    let allowed =
        ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"];
    command
        .envs(allowed.map(|name| (name, "1")))
        .env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    command.env("MPIEXEC_TIMEOUT", "100").args(["--bind-to", "none", "-n", &count.to_string()]);
    command.arg(alone.get_program()).args(alone.get_args()).current_dir(alone.get_current_dir()?);
    Some(command)
}

#[test]
fn each_trainer_learns_on_two_ranks_and_resumes_on_three() {
    let trainers = [
        // Large enough for the ranks to split each minibatch.
        "network_settings: {hidden_units: 128}, hyperparameters: {batch_size: 1024, buffer_size: 1024, num_epoch: 8}",
        "trainer_type: sac, hyperparameters: {batch_size: 16, init_entcoef: 0.01, learning_rate: 5e-3, steps_per_update: 8}",
        "trainer_type: poca, self_play: {save_steps: 2000}, hyperparameters: {batch_size: 64, buffer_size: 512, learning_rate: 3e-3}",
    ];
    for (own, network) in trainers.into_iter().zip([
        "",
        "network_settings: {hidden_units: 16},",
        "network_settings: {hidden_units: 16},",
    ]) {
        let config = format!("default_settings: {{max_steps: 16000, summary_freq: 1000, {network} {own}}}");
        let project = Project::new(&config);
        let Some(two) = on_ranks(2, project.playing("learn config.yaml --seed=1", "teams")) else { return };
        assert_eq!(output(two, 0).matches("Line. Step: 15000.").count(), 1);
        let progress = project.newest("results/ppo/Line").progress;
        // An untrained agent's own return is about -0.4. Only MA-POCA counts the group's as well.
        let least = if own.contains("poca") { 0.3 } else { -0.2 };
        assert!(progress.smoothed_return.unwrap().value > least, "{own}: {:?}", progress.smoothed_return);
        assert!(project.path("results/ppo/Line.onnx").exists());

        project.configure(&config.replace("16000", "20000"));
        let three = on_ranks(3, project.playing("learn config.yaml --resume", "teams")).unwrap();
        expect(three, 0, &format!("Resuming training from step {}.", progress.step));
        assert!(project.newest("results/ppo/Line").progress.step > 20000);
    }
}

#[test]
fn a_killed_rank_ends_the_job_which_then_resumes_alone() {
    for victim in ["--oldest", "--newest"] {
        let project = Project::new(&SMALL.replace("3000", "1e12"));
        let mark = format!("--run-id=ranks{}", std::process::id());
        let Some(mut two) = on_ranks(2, project.learn(&mark)) else { return };
        let mut job = two.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("Exported")));
        let ranks = format!("^[^ ]*lanista learn config.yaml {mark} ");
        assert!(Command::new("pkill").args(["-KILL", victim, "--full", &ranks]).status().unwrap().success());
        lines.for_each(drop);
        // Open MPI's status for a job that outlasts its time limit is 110.
        assert!(!matches!(job.wait().unwrap().code(), Some(0 | 110)));

        let folder = format!("results/{}/Pendulum", &mark["--run-id=".len()..]);
        let step = project.newest(&folder).progress.step;
        project.configure(&SMALL.replace("3000", &(step + 1000).to_string()));
        expect(
            project.learn(&format!("{mark} --resume")),
            0,
            &format!("Resuming training from step {step}."),
        );
        assert!(project.newest(&folder).progress.step >= step + 1000);
    }
}

#[test]
fn one_ranks_refusal_ends_them_all() {
    let project = Project::new(SMALL);
    let Some(two) = on_ranks(2, project.learn("--resume")) else { return };
    expect(two, 1, "there is no run");
}

#[test]
fn ranks_in_separate_network_namespaces_train_together() {
    let (project, probe) =
        (Project::new(SMALL), "command -v mpirun && unshare --net --mount ip link add type veth");
    if !Command::new("sh").args(["-c", probe]).output().is_ok_and(|output| output.status.success()) {
        return eprintln!("skipped: this needs mpirun, and the right to make network namespaces");
    }
    let (alone, mut command) = (project.learn(""), Command::new("unshare"));
    command.args(["--net", "--mount", "sh", "-c", include_str!("two-hosts.sh"), "two-hosts"]);
    command.arg(alone.get_program()).args(alone.get_args()).current_dir(project.path(""));
    output(command, 0);
    assert!(project.newest("results/ppo/Pendulum").progress.step >= 3000);
}
