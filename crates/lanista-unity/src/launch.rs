//! Finds, starts and ends built players.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::{Error, fail};

const SUFFIXES: [&str; 4] = ["app", "exe", "x86_64", "x86"];

/// The executable that `--env` means on this system, with or without its suffix.
pub fn find_executable(given: &Path) -> Result<PathBuf, Error> {
    let given = given.to_str().map_or(given, |text| Path::new(text.trim()));
    let has_suffix = given
        .extension()
        .is_some_and(|suffix| SUFFIXES.iter().any(|known| suffix.eq_ignore_ascii_case(known)));
    let stem = if has_suffix { given.with_extension("") } else { given.to_owned() };
    let with = |suffix: &str| PathBuf::from(OsString::from_iter([stem.as_os_str(), suffix.as_ref()]));
    let files_in = |folder: &Path| {
        let mut files: Vec<PathBuf> =
            folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.sort();
        files
    };
    let candidates = if cfg!(windows) {
        let is_game = |file: &PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            name.ends_with(".exe") && !name.starts_with("unitycrashhandler")
        };
        std::iter::once(with(".exe")).chain(files_in(&stem).into_iter().filter(is_game)).collect()
    } else if cfg!(target_os = "macos") {
        let folder = with(".app").join("Contents/MacOS");
        [vec![folder.join(stem.file_name().unwrap_or_default())], files_in(&folder), vec![stem.clone()]]
            .concat()
    } else {
        vec![with(".x86_64"), with(".x86"), stem.clone()]
    };
    match candidates.iter().find(|candidate| candidate.is_file()).map(std::path::absolute) {
        Some(Ok(executable)) => Ok(executable),
        _ => fail!(
            Player,
            "--env {}: there is no game for this system there (looked for {}); give the path of a build, or leave --env out to use the Editor",
            given.display(),
            candidates[0].display()
        ),
    }
}

/// A running player. It and its children end when this is dropped, and when the trainer dies in any way.
pub struct Process {
    child: Child,
    _leash: Leash,
}

impl Process {
    pub fn start(executable: &Path, arguments: &[OsString], show_output: bool) -> Result<Process, Error> {
        let output = || if show_output { Stdio::inherit() } else { Stdio::null() };
        let mut command = Command::new(executable);
        // A player that read the terminal would take keys from the shell, or be stopped for trying.
        command.args(arguments).stdin(Stdio::null()).stdout(output()).stderr(output());
        match Leash::spawn(&mut command) {
            Ok((child, leash)) => Ok(Process { child, _leash: leash }),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && cfg!(unix) => {
                fail!(
                    Player,
                    "cannot start {}: {error}; make it executable with chmod +x",
                    executable.display()
                )
            }
            Err(error) => fail!(Player, "cannot start {}: {error}", executable.display()),
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A shell that leads the player's process group, and kills the group when its pipe from the trainer closes.
/// Being in that group also keeps Ctrl-C from reaching the player.
#[cfg(unix)]
struct Leash(Child);

#[cfg(unix)]
impl Leash {
    fn spawn(command: &mut Command) -> io::Result<(Child, Leash)> {
        use std::os::unix::process::CommandExt;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "read _; kill -9 0"]).stdin(Stdio::piped()).process_group(0);
        let leash = Leash(shell.spawn()?);
        let player = command.process_group(leash.0.id() as i32).spawn()?;
        Ok((player, leash))
    }
}

#[cfg(unix)]
impl Drop for Leash {
    /// `wait` closes the pipe, so the shell kills the group and ends.
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

/// A job that kills its processes when its last handle closes.
#[cfg(windows)]
struct Leash {
    _job: win32job::Job,
}

#[cfg(windows)]
impl Leash {
    fn spawn(command: &mut Command) -> io::Result<(Child, Leash)> {
        use std::os::windows::{io::AsRawHandle, process::CommandExt};
        /// Keeps Ctrl-C from reaching the player.
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        let job = win32job::Job::create_with_limit_info(
            win32job::ExtendedLimitInfo::new().limit_kill_on_job_close(),
        )?;
        let mut child = command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
        job.assign_process(child.as_raw_handle() as isize).inspect_err(|_| drop(child.kill()))?;
        Ok((child, Leash { _job: job }))
    }
}
