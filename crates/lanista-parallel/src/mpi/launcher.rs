//! What a launcher tells the processes that it starts.

const OPEN_MPI: &str = if cfg!(target_os = "macos") { "libmpi.40.dylib" } else { "libmpi.so.40" };
const MPICH: &str = if cfg!(windows) { "msmpi.dll" } else { "libmpich.so.12" };
const INTEL: &str = "libmpi.so.12";

/// The variables that show a launcher, with the libraries to try. Open MPI sets the first, and MPICH's family and
/// Slurm one of the others.
const LAUNCHERS: [(&str, &[&str]); 3] = [
    ("OMPI_COMM_WORLD_SIZE", &[OPEN_MPI]),
    ("PMIX_RANK", &[OPEN_MPI, MPICH, INTEL]),
    ("PMI_SIZE", &[MPICH, INTEL, OPEN_MPI]),
];
/// Slurm's comes last, since another launcher may run inside one of its steps.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
const RANKS: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

/// A variable's name and value.
type Claim = (&'static str, usize);

pub struct Launch {
    /// The files to try, in order.
    pub libraries: Vec<String>,
    size: Option<Claim>,
    rank: Option<Claim>,
}

impl Launch {
    /// `None` unless a launcher started this process among others.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Option<Launch> {
        let first_of = |names: [&'static str; 3]| {
            names.into_iter().find_map(|name| Some((name, variable(name)?.parse().ok()?)))
        };
        let (_, usual) = LAUNCHERS.iter().find(|(name, _)| variable(name).is_some())?;
        let size = first_of(SIZES);
        if let Some((_, 1)) = size {
            return None;
        }
        let libraries = match variable("LANISTA_MPI") {
            Some(named) => vec![named],
            None => usual.iter().map(ToString::to_string).collect(),
        };
        Some(Launch { libraries, size, rank: first_of(RANKS) })
    }

    /// What the launcher said, if that disagrees with the library's rank or size.
    pub fn contradiction(&self, rank: usize, size: usize) -> Option<String> {
        let wrong_size = self.size.filter(|&(_, said)| said != size);
        let wrong_rank = self.rank.filter(|&(_, said)| said != rank);
        wrong_size.or(wrong_rank).map(|(name, said)| format!("{name}={said}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(environment: &str) -> Option<Launch> {
        Launch::detect(|name| {
            let mut variables = environment.split(' ').filter_map(|pair| pair.split_once('='));
            variables.find(|(own, _)| *own == name).map(|(_, value)| value.to_owned())
        })
    }

    #[test]
    fn a_process_that_is_alone_needs_no_library() {
        for environment in ["", "SLURM_STEP_NUM_TASKS=4", "PMI_SIZE=1", "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1"]
        {
            assert!(detect(environment).is_none(), "{environment}");
        }
        assert_eq!(detect("PMI_SIZE=2 LANISTA_MPI=mine.so").unwrap().libraries, ["mine.so"]);
    }

    #[test]
    fn a_group_of_one_contradicts_every_launcher() {
        let cases = [
            ("OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1 SLURM_STEP_NUM_TASKS=1", "OMPI_COMM_WORLD_SIZE=2"),
            ("PMI_SIZE=2 PMI_RANK=1", "PMI_SIZE=2"),
            ("PMIX_RANK=1 SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_NUM_TASKS=2"),
            ("PMIX_RANK=1", "PMIX_RANK=1"),
        ];
        for (environment, said) in cases {
            let launch = detect(environment).unwrap();
            assert_eq!(launch.contradiction(0, 1).as_deref(), Some(said));
            assert_eq!(launch.contradiction(1, 2), None);
        }
    }
}
