//! Several processes under the `mpirun` on the `PATH`: Open MPI's or MPICH's.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::{Project, SMALL, expect, output};

fn mpirun(count: usize) -> Command {
    let mut command = Command::new("mpirun");
    // As variables, the options that only one of the launchers knows do not upset the other.
    let allowed =
        ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"];
    command
        .envs(allowed.map(|name| (name, "1")))
        .env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    // Only a job that hangs reaches this limit.
    command.env("MPIEXEC_TIMEOUT", "1800").args(["-n", &count.to_string()]);
    command
}

fn under(mut launcher: Command, alone: Command) -> Command {
    launcher.arg(alone.get_program()).args(alone.get_args()).current_dir(alone.get_current_dir().unwrap());
    launcher
}

/// The documented command.
fn on_ranks(count: usize, alone: Command) -> Command {
    under(mpirun(count), alone)
}

/// A launcher that is running. Dropping it ends the job.
struct Job {
    launcher: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Job {
    /// Returns once the job has printed `words`.
    fn start(mut command: Command, words: &str) -> Job {
        let mut launcher = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
        let mut job = Job { launcher, lines };
        assert!(job.lines.any(|line| line.unwrap().contains(words)), "{command:?} never said {words:?}");
        job
    }

    /// The process ids of the ranks.
    fn ranks(&self) -> Vec<String> {
        let mut parents = vec![self.launcher.id().to_string()];
        // MPICH puts a proxy between its launcher and the ranks.
        parents.extend(children(&parents[0], "hydra.*"));
        children(&parents.join(","), "lanista")
    }

    /// The launcher's exit status.
    fn wait(&mut self) -> Option<i32> {
        self.lines.by_ref().for_each(drop);
        self.launcher.wait().unwrap().code()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Ok(None) = self.launcher.try_wait() {
            signal("-TERM", &self.launcher.id().to_string());
            self.wait();
        }
    }
}

fn children(parents: &str, name: &str) -> Vec<String> {
    let found = Command::new("pgrep").args(["-P", parents, "-x", name]).output().unwrap();
    String::from_utf8(found.stdout).unwrap().lines().map(str::to_owned).collect()
}

fn signal(signal: &str, process: &str) {
    assert!(Command::new("kill").args([signal, process]).status().unwrap().success());
}

#[test]
#[ignore = "needs mpirun"]
fn each_trainer_learns_on_two_mpi_ranks_and_resumes_on_three() {
    let trainers = [
        // Large enough for the ranks to split each minibatch.
        "network_settings: {hidden_units: 128}, hyperparameters: {batch_size: 1024, buffer_size: 1024, num_epoch: 8}",
        "trainer_type: sac, hyperparameters: {batch_size: 16, buffer_size: 4000, init_entcoef: 0.01, learning_rate: 5e-3, steps_per_update: 8}",
        "trainer_type: poca, self_play: {save_steps: 2000}, hyperparameters: {batch_size: 64, buffer_size: 512, learning_rate: 3e-3}",
    ];
    for (own, network) in trainers.into_iter().zip([
        "",
        "network_settings: {hidden_units: 16},",
        "network_settings: {hidden_units: 16},",
    ]) {
        let config = format!("default_settings: {{max_steps: 16000, summary_freq: 1000, {network} {own}}}");
        let project = Project::new(&config);
        let two = on_ranks(2, project.playing("learn config.yaml --seed=1", "teams"));
        assert_eq!(output(two, 0).matches("Line. Step: 15000.").count(), 1);
        let progress = project.newest("results/ppo/Line").progress;
        // An untrained agent's return, own and group, is about -0.4.
        let score = progress.smoothed_return.unwrap().value;
        assert!(score > 0.3, "{own}: {score}");
        assert!(project.path("results/ppo/Line.onnx").exists());

        project.configure(&config.replace("16000", "20000"));
        let three = on_ranks(3, project.playing("learn config.yaml --resume", "teams"));
        expect(three, 0, &format!("Resuming training from step {}.", progress.step));
        assert!(project.newest("results/ppo/Line").progress.step > 20000);
    }
}

#[test]
#[ignore = "needs mpirun"]
fn a_killed_mpi_rank_ends_the_job_which_then_resumes_alone() {
    for victim in 0..2 {
        let project = Project::new(&SMALL.replace("3000", "1e12"));
        let mut job = Job::start(on_ranks(2, project.learn("")), "Exported");
        signal("-KILL", &job.ranks()[victim]);
        // Open MPI's status for a job that outlasts its time limit is 110.
        assert!(!matches!(job.wait(), Some(0 | 110)));

        let step = project.newest("results/ppo/Pendulum").progress.step;
        project.configure(&SMALL.replace("3000", &(step + 1000).to_string()));
        expect(project.learn("--resume"), 0, &format!("Resuming training from step {step}."));
        assert!(project.newest("results/ppo/Pendulum").progress.step >= step + 1000);
    }
}

/// Resumes a short run on two ranks, presses Ctrl-C, and expects a newer checkpoint.
fn assert_ctrl_c_saves(network: &str, hyperparameters: &str) {
    let config = |max_steps: &str| {
        format!(
            "default_settings: {{max_steps: {max_steps}, summary_freq: 200, checkpoint_interval: 1e12, \
             network_settings: {network}, hyperparameters: {hyperparameters}}}"
        )
    };
    let project = Project::new(&config("200"));
    output(project.learn(""), 0);
    let before = project.newest("results/ppo/Pendulum").progress.step;

    project.configure(&config("1e12"));
    let mut two = on_ranks(2, project.learn("--resume"));
    // Open MPI waits this many seconds before SIGTERM, and as many again before SIGKILL. Its default of one would
    // make the test depend on the machine's load.
    two.env("OMPI_MCA_odls_base_sigkill_timeout", "10");
    let mut job = Job::start(two, "Step: ");
    signal("-INT", &job.launcher.id().to_string());
    job.wait();
    assert!(project.newest("results/ppo/Pendulum").progress.step > before);
}

#[test]
#[ignore = "needs mpirun"]
fn ctrl_c_under_mpirun_saves_between_short_updates() {
    assert_ctrl_c_saves("{hidden_units: 8}", "{batch_size: 64, buffer_size: 4096}");
}

#[test]
#[ignore = "needs mpirun"]
fn ctrl_c_under_mpirun_saves_during_an_update_of_minutes() {
    assert_ctrl_c_saves(
        "{hidden_units: 512, num_layers: 3}",
        "{batch_size: 256, buffer_size: 4096, num_epoch: 2000}",
    );
}

#[cfg(target_os = "linux")]
mod binding {
    use std::collections::BTreeSet;

    use super::*;

    fn allowed_cores(status: &str) -> impl Iterator<Item = String> {
        status.lines().filter_map(|line| Some(line.strip_prefix("Cpus_allowed_list:")?.trim().to_owned()))
    }

    fn cores_of(process: &str) -> BTreeSet<String> {
        allowed_cores(&std::fs::read_to_string(format!("/proc/{process}/status")).unwrap()).collect()
    }

    /// Each set of cores that a rank or a player may run on under this launcher.
    fn cores_under(launcher: Command) -> BTreeSet<String> {
        let project = Project::new(&SMALL.replace("3000", "1e12"));
        let job = Job::start(under(launcher, project.learn("")), "Step: ");
        let ranks = job.ranks();
        let players = children(&ranks.join(","), "lanista.+");
        assert_eq!([ranks.len(), players.len()], [2, 2]);
        ranks.iter().chain(&players).flat_map(|process| cores_of(process)).collect()
    }

    #[test]
    #[ignore = "needs mpirun"]
    fn ranks_and_players_may_use_all_of_mpiruns_cores() {
        assert_eq!(cores_under(mpirun(2)), cores_of("self"));
    }

    #[test]
    #[ignore = "needs mpirun"]
    fn taskset_around_mpirun_is_kept() {
        let own = cores_of("self").pop_first().unwrap();
        let last = own.rsplit([',', '-']).next().unwrap();
        let inner = mpirun(2);
        let mut taskset = Command::new("taskset");
        taskset.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
        taskset.args(["-c", last, "mpirun"]).args(inner.get_args());
        assert_eq!(cores_under(taskset), [last.to_owned()].into());
    }

    #[test]
    #[ignore = "needs mpirun"]
    fn a_binding_asked_of_mpirun_is_kept() {
        let bound = || {
            let mut launcher = mpirun(2);
            launcher.args(["--bind-to", "hwthread"]);
            launcher
        };
        let mut probe = bound();
        probe.args(["grep", "Cpus_allowed_list", "/proc/self/status"]);
        assert_eq!(cores_under(bound()), allowed_cores(&output(probe, 0)).collect());
    }
}

/// Without its own launcher, a library makes a group of one, just as it does under another MPI's.
#[test]
#[ignore = "needs mpirun"]
fn an_mpi_library_that_misses_the_launchers_group_is_refused() {
    let project = Project::new(SMALL);
    let mut alone = project.learn("");
    alone.env("PMIX_RANK", "0").env("SLURM_STEP_NUM_TASKS", "2");
    let text = output(alone, 1);
    assert!(text.contains("rank 0 of 1") && text.contains("LANISTA_MPI"), "{text}");
    assert!(!project.path("results").exists());
}

#[test]
#[ignore = "needs mpirun"]
fn one_mpi_ranks_refusal_ends_them_all() {
    let project = Project::new(SMALL);
    expect(on_ranks(2, project.learn("--resume")), 1, "there is no run");
}

#[test]
#[ignore = "needs mpirun, and the right to make network namespaces"]
fn ranks_in_separate_network_namespaces_train_together() {
    let project = Project::new(SMALL);
    let alone = project.learn("");
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "sh", "-c", include_str!("two-hosts.sh"), "two-hosts"]);
    command.arg(alone.get_program()).args(alone.get_args()).current_dir(project.path(""));
    output(command, 0);
    assert!(project.newest("results/ppo/Pendulum").progress.step >= 3000);
}
