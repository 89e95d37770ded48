//! A rank other than the first: it plays and learns, gets its state from the first, and writes no results.

use std::path::{Path, PathBuf};

use lanista_rl::{BehaviorSpec, Hooks, Ranks, Recruit, Run, RunOptions, State};
use lanista_unity::{ImageOrder, Package};

use crate::config::Config;
use crate::game::Game;
use crate::training::{self, Orders};
use crate::{Result, console, recordings, stop};

/// The call in which the first rank, having claimed the run, tells the seed and the folder for logs.
pub const START: &str = "start";

struct Follower {
    config: Config,
    image_order: ImageOrder,
}

impl Hooks for Follower {
    fn begin(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<Recruit> {
        let state = State::new(spec.clone(), self.config.settings_for(behavior)?, 0)?;
        Ok(Recruit {
            recordings: recordings::load(&state.model.settings, spec, self.image_order)?,
            ..state.into()
        })
    }
}

pub fn follow(
    config: Config,
    orders: Orders<'_>,
    ranks: &Ranks,
    start: impl FnOnce(i32, &Path) -> Result<Box<dyn Game>>,
) -> Result<()> {
    console::show_only_problems();
    let devices = training::devices_for(&config, orders.flags)?;
    let (seed, logs): (i32, PathBuf) = ranks.of_first(START, Default::default)?;
    stop::listen()?;
    // This machine need not share the first's disk.
    let mut game = start(seed, &if logs.is_dir() { logs } else { std::env::temp_dir() })?;
    let (inference, parameters) = (config.checkpoint_settings.inference, config.parameters(seed));
    let mut run = Run::new(RunOptions {
        devices,
        exact_gradients: orders.flags.exact_gradients,
        inference,
        parameters,
        ranks: Some(ranks.clone()),
        ..RunOptions::default()
    });
    let mut follower = Follower { config, image_order: Package::CURRENT.image_order() };
    while !(run.is_finished() || game.is_over() || stop::is_requested()) {
        follower.image_order = orders.image_order.unwrap_or(game.package().image_order());
        run.advance(&mut *game, &mut follower)?;
    }
    Ok(run.finish()?)
}
