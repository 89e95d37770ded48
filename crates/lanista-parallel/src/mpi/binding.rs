//! Frees a rank from the cores that Open MPI binds it to by default.
//!
//! That default suits ranks with one thread. Ours have replicas and players, which would all share one core.

/// Open MPI's processes that start ranks, in versions 4 and 5. Distributions add suffixes.
const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "orted", "prterun", "prte"];
/// The options that ask for a binding, and the endings of the variables that do.
const OPTIONS: [&str; 7] =
    ["bind-to", "cpu-set", "cpu-list", "cpus-per-proc", "cpus-per-rank", "rankfile", "rf"];
const SETTINGS: [&str; 6] =
    ["binding_policy", "cpu_set", "cpu_list", "cpus_per_proc", "cpus_per_rank", "rankfile"];

/// Lets this thread run wherever its launcher may. That respects a `taskset` around the launcher, Slurm's allocation
/// and any cpuset. Other launchers' bindings, and one that the user asked for, are left alone.
pub fn undo_default() {
    if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_none() {
        return;
    }
    let Some(launcher) = find_launcher() else { return };
    let command_line = std::fs::read(format!("/proc/{launcher}/cmdline")).unwrap_or_default();
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
    if !is_requested(String::from_utf8_lossy(&command_line).split('\0'), variables) {
        copy_affinity_of(launcher);
    }
}

/// The cores that this thread may run on, such as `0-3,8`.
pub fn allowed_cores() -> String {
    status("thread-self", "Cpus_allowed_list").unwrap_or_default()
}

/// The nearest ancestor that is a launcher. A script between it and this process is bound as this one is.
fn find_launcher() -> Option<libc::pid_t> {
    let mut process = status("self", "PPid")?;
    loop {
        let name = status(&process, "Name")?;
        if LAUNCHERS.iter().any(|launcher| name.starts_with(launcher)) {
            return process.parse().ok();
        }
        process = status(&process, "PPid")?;
    }
}

fn status(process: &str, field: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// Whether the launcher's arguments, or the settings that it passed on, ask for a binding.
fn is_requested<'a>(
    mut arguments: impl Iterator<Item = &'a str>,
    mut variables: impl Iterator<Item = (String, String)>,
) -> bool {
    // Such as `slot:PE=4`, which gives each rank four cores.
    let maps_to_cores = |policy: &str| {
        let policy = policy.to_lowercase();
        [":pe=", "pe-list=", "rankfile:"].iter().any(|modifier| policy.contains(modifier))
    };
    let is_option = |argument: &str| {
        let name = argument.trim_start_matches('-').split('=').next().unwrap_or_default();
        argument.starts_with('-') && OPTIONS.contains(&name)
    };
    let is_setting = |(name, value): (String, String)| {
        (name.starts_with("OMPI_MCA_") || name.starts_with("PRTE_MCA_"))
            && (SETTINGS.iter().any(|setting| name.ends_with(setting)) || maps_to_cores(&value))
    };
    arguments.any(|argument| is_option(argument) || maps_to_cores(argument)) || variables.any(is_setting)
}

/// If the system refuses, the binding stays, which costs only speed.
fn copy_affinity_of(process: libc::pid_t) {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: a `cpu_set_t` is an array of integers, so zeros are valid, and both calls are told its true size.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(process, size, &mut cores) == 0 {
            libc::sched_setaffinity(0, size, &cores);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_binding_that_the_user_asked_for_counts_as_requested() {
        let cases = [
            ("mpirun -n 2 lanista learn rf", "OMPI_MCA_orte_bound_at_launch", "1", false),
            ("mpirun --map-by node", "OMPI_MCA_rmaps_base_mapping_policy", "node", false),
            ("prterun --bind-to core", "", "", true),
            ("prterun --map-by=slot:PE=4", "", "", true),
            ("orted", "OMPI_MCA_hwloc_base_binding_policy", "socket", true),
            ("orted", "OMPI_MCA_hwloc_base_cpu_set", "0,1", true),
            ("orted", "OMPI_MCA_rmaps_base_mapping_policy", "core:pe=2", true),
        ];
        for (command, name, value, expected) in cases {
            let variables = [(name.to_owned(), value.to_owned())].into_iter();
            assert_eq!(is_requested(command.split(' '), variables), expected, "{command} {name}");
        }
    }
}
