//! How to reach the Editor, or which players to start.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::{EngineSettings, ImageOrder};

/// The port that the Editor calls, unless its project settings name another.
pub const EDITOR_PORT: u16 = 5004;

/// Everything that [`Unity::start`](crate::Unity::start) needs. The default waits for the Editor.
#[derive(Clone, Debug)]
pub struct UnityOptions {
    /// The players to start. `None` waits for the Editor.
    pub launch: Option<Launch>,
    /// The first player's port. Each further player takes the next.
    pub port: u16,
    /// The seed of player 0. Each further player takes the next.
    pub seed: i32,
    /// The address to listen on. `None` listens on loopback only.
    pub listen: Option<IpAddr>,
    /// How many copies a Training Area Replicator makes.
    pub num_areas: i32,
    /// Sent to each player when it connects.
    pub engine: EngineSettings,
    /// How long to listen for a player to start or answer, and for another Play after one has ended.
    pub timeout: Duration,
    /// Whether the timeout also applies to the first Play and to a paused Editor.
    pub editor_times_out: bool,
    /// Overrides the order in which the package is known to send uncompressed images.
    pub image_order: Option<ImageOrder>,
}

/// Copies of a built game.
#[derive(Clone, Debug)]
pub struct Launch {
    /// See [`find_executable`](crate::find_executable).
    pub executable: PathBuf,
    /// Passed on to each player, after the trainer's own arguments.
    pub arguments: Vec<OsString>,
    /// How many copies to start.
    pub players: u16,
    /// The number of the first, among the players of all machines.
    pub first_player: u32,
    /// The players from this number on run without graphics.
    pub headless_from: u32,
    /// Where the players write their logs, unless `arguments` has a `-logFile`.
    pub log_folder: PathBuf,
    /// Whether the players print to the trainer's terminal.
    pub show_output: bool,
    /// How often a player that ends is started again.
    pub restarts: RestartLimits,
}

/// How often each player may be restarted. `None` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct RestartLimits {
    /// In the whole run.
    pub lifetime: Option<usize>,
    /// Within one `period`.
    pub in_period: Option<usize>,
    /// The time over which `in_period` counts.
    pub period: Duration,
}

impl Default for UnityOptions {
    fn default() -> Self {
        UnityOptions {
            launch: None,
            port: EDITOR_PORT,
            seed: 0,
            listen: None,
            num_areas: 1,
            engine: EngineSettings::default(),
            timeout: Duration::from_secs(60),
            editor_times_out: false,
            image_order: None,
        }
    }
}

impl UnityOptions {
    /// How to get another port. The Editor knows only the one in its project settings.
    pub(crate) fn port_remedy(&self) -> &'static str {
        if self.launch.is_some() {
            "choose another --base-port"
        } else {
            "change Editor Training Port in Project Settings > ML-Agents (package 2.0 and later) and give the \
             same number with --port-of-editor"
        }
    }
}

impl Launch {
    /// One player's command line.
    pub(crate) fn arguments_of(&self, player: u32, port: u16) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = Vec::new();
        if player >= self.headless_from {
            arguments.extend(["-nographics".into(), "-batchmode".into()]);
        }
        arguments.extend(["--mlagents-port".into(), port.to_string().into()]);
        if !self.names_its_own_log() {
            arguments.extend(["-logFile".into(), self.log_file(player).into()]);
        }
        arguments.extend(self.arguments.iter().cloned());
        arguments
    }

    /// Where to read what happened to a player, for messages.
    pub(crate) fn describe_log(&self, player: u32) -> String {
        if self.names_its_own_log() {
            "the log that -logFile names in --env-args".to_owned()
        } else {
            self.log_file(player).display().to_string()
        }
    }

    /// What to try when a player never connects.
    pub(crate) fn start_up_remedy(&self, player: u32) -> String {
        let log = self.describe_log(player);
        if player < self.headless_from {
            format!("see {log}. On a machine without a screen, add --no-graphics")
        } else {
            format!("see {log}")
        }
    }

    fn names_its_own_log(&self) -> bool {
        self.arguments.iter().any(|argument| argument.eq_ignore_ascii_case("-logfile"))
    }

    fn log_file(&self, player: u32) -> PathBuf {
        self.log_folder.join(format!("Player-{player}.log"))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Two players that are never restarted, of which only the first has graphics.
    pub fn launch() -> Launch {
        Launch {
            executable: "game".into(),
            arguments: vec!["-logFile".into(), "mine.log".into()],
            players: 2,
            first_player: 0,
            headless_from: 1,
            log_folder: "logs".into(),
            show_output: false,
            restarts: RestartLimits { lifetime: Some(0), in_period: None, period: Duration::ZERO },
        }
    }

    #[test]
    fn only_a_player_with_graphics_is_told_to_do_without() {
        assert!(launch().start_up_remedy(0).ends_with("add --no-graphics"));
        assert_eq!(launch().start_up_remedy(1), "see the log that -logFile names in --env-args");
    }
}
