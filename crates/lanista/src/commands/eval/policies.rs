//! Loads each behaviour's policy exactly as it was saved, or refuses to.

use std::path::Path;

use lanista_rl::env::{BehaviorSpec, Sensor};
use lanista_rl::run::{BehaviorBuilder, BehaviorSetup};
use lanista_rl::settings::Settings;
use lanista_rl::state::State;

use crate::restore::Earlier;
use crate::results::{checkpoint, python};
use crate::torch::Archive;
use crate::{Result, bail};

pub struct Policies {
    pub earlier: Earlier,
    pub seed: i32,
    pub deterministic: bool,
}

impl BehaviorBuilder for Policies {
    fn build(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<BehaviorSetup> {
        let Some(path) = self.earlier.checkpoint_of(behavior) else {
            bail!(
                "there are checkpoints only for {:?}; set its Behavior Type to Inference Only or Heuristic Only",
                self.earlier.checkpoints.keys()
            );
        };
        let saved = load(path, spec).map_err(|cause| format!("cannot play {}: {cause}", path.display()))?;
        // Every team plays with the policy that is measured.
        let mut settings = Settings { self_play: None, ..saved.model.settings.clone() };
        settings.network_settings.deterministic |= self.deterministic;
        let mut state = State::unchecked(saved.model.policy.spec.clone(), settings, self.seed as u64)?;
        state.inherit(saved, false)?;
        Ok(state.into())
    }
}

/// The checkpoint, if it was trained with the sensors and actions of the `game`.
fn load(path: &Path, game: &BehaviorSpec) -> Result<State> {
    if !python::is_checkpoint(path) {
        let (header, state) = checkpoint::read(path)?;
        require_same(&header.spec, game)?;
        return Ok(state);
    }
    let archive = Archive::open(path)?;
    let mut trained = BehaviorSpec { sensors: game.sensors.clone(), actions: archive.actions() };
    // If nothing shows its sensors, the import still refuses any that its weights do not fit.
    if let Some(kinds) = archive.sensor_kinds() {
        trained.sensors = kinds.into_iter().map(Sensor::new).collect();
        for (sensor, now) in trained.sensors.iter_mut().zip(&game.sensors) {
            sensor.goal = now.goal;
        }
    }
    require_same(&trained, game)?;
    Ok(archive.import(trained, archive.settings(&Settings::default())?)?)
}

fn require_same(trained: &BehaviorSpec, game: &BehaviorSpec) -> Result<()> {
    const REMEDY: &str = "measure it in the game that it was trained in, or train it on in this one first";
    if trained.actions != game.actions {
        bail!("it was trained with {}, but the game has {}; {REMEDY}", trained.actions, game.actions);
    }
    // A sensor may have been renamed, but may not have taken another's place.
    let has_moved = |before: &Sensor, now: &Sensor| {
        before.name != now.name
            && !before.name.is_empty()
            && game.sensors.iter().any(|any| any.name == before.name)
    };
    let is_same = |(before, now): (&Sensor, &Sensor)| {
        before.kind == now.kind && before.goal == now.goal && !has_moved(before, now)
    };
    if trained.sensors.len() != game.sensors.len() || !trained.sensors.iter().zip(&game.sensors).all(is_same)
    {
        bail!("it was trained with {}, but the game has {}; {REMEDY}", describe(trained), describe(game));
    }
    Ok(())
}

fn describe(spec: &BehaviorSpec) -> String {
    let sensors = spec.sensors.iter().enumerate().map(|(index, sensor)| {
        format!(
            "{} of {}{}",
            sensor.describe(index),
            sensor.kind,
            if sensor.goal { " as a goal" } else { "" }
        )
    });
    sensors.collect::<Vec<_>>().join(" and ")
}
