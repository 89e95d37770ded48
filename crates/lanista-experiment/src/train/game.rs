//! The game behind a run: Unity, or one in this process.

use std::path::Path;

use lanista_games::Playground;
use lanista_rl::Environment;
use lanista_unity::{Package, Unity};

/// What a game is started with, once the run's folder has been checked.
#[derive(Clone, Copy, Debug)]
pub struct GameSetup<'s> {
    /// The one that was asked for, that of the resumed run, or a drawn one.
    pub seed: i32,
    /// Where its players may write logs.
    pub logs: &'s Path,
}

/// An environment, and what a run needs to know about it besides.
pub trait Game: Environment {
    /// The package that its models are exported for.
    fn package(&self) -> Package {
        Package::CURRENT
    }

    /// What the run is waiting for, while nobody is playing.
    fn awaited(&self) -> Option<&'static str> {
        None
    }

    /// What to do if the game is what limits the speed.
    fn advice(&self) -> Option<&'static str> {
        None
    }

    /// Whether Play was stopped since the last call.
    fn take_play_stopped(&mut self) -> bool {
        false
    }

    /// Whether it has ended of its own accord and will not come back.
    fn is_over(&self) -> bool {
        false
    }
}

impl Game for Playground {}

impl Game for Unity {
    fn package(&self) -> Package {
        self.package().unwrap_or(Package::CURRENT)
    }

    fn awaited(&self) -> Option<&'static str> {
        (self.connected_players() == 0).then_some(if self.is_editor() {
            "Press Play in the Unity Editor"
        } else {
            "Starting the game"
        })
    }

    fn advice(&self) -> Option<&'static str> {
        Some(if self.is_editor() {
            "add training areas, or build it and use --num-envs"
        } else {
            "raise --num-envs, or add training areas"
        })
    }

    fn take_play_stopped(&mut self) -> bool {
        self.take_play_stopped()
    }

    fn is_over(&self) -> bool {
        self.is_over()
    }
}
