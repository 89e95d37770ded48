//! One module for each command that is more than a few lines.

mod eval;
mod export;
mod init;
mod inspect;
mod learn;
mod report;

use std::path::Path;

use clap::CommandFactory;

use crate::cli::{Cli, Command};
use crate::config::{self, Config};
use crate::{Result, console, devices, game, recordings, restore};

pub fn run(command: Command) -> Result<()> {
    if !matches!(command, Command::Learn(_) | Command::Demo(_) | Command::Init(_)) {
        console::log_to_stderr();
    }
    let output = match command {
        Command::Learn(flags) => return learn::learn(&flags),
        Command::Demo(flags) => return learn::demo(&flags),
        Command::Init(flags) => init::run(&flags)?,
        Command::Check { config } => check(&config)?,
        Command::Eval(flags) => eval::run(&flags)?,
        Command::Export(flags) => export::run(&flags)?,
        Command::Inspect(flags) => inspect::run(&flags)?,
        Command::Report(flags) => report::run(&flags)?,
        Command::Devices => devices::list(),
        Command::Schema => serde_json::to_string_pretty(&config::schema())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lanista", &mut script);
            String::from_utf8(script)?
        }
    };
    console::print(&output);
    Ok(())
}

fn check(path: &Path) -> Result<String> {
    let config = Config::load(Some(path))?;
    game::unity_options(&config, None)?;
    restore::initial(&config)?;
    learn::devices_for(&config, &Default::default())?;
    for settings in config.behaviors.values().chain(&config.default_settings) {
        recordings::check(settings)?;
    }
    Ok(config.to_yaml()?)
}
