//! Trains a Rust game, and then loads the saved policy and plays with it.
//!
//! `cargo run --release -p lanista-experiment --example train_and_play`

use std::path::Path;

use lanista_experiment::config::Config;
use lanista_experiment::results::{checkpoint, store};
use lanista_experiment::train::train;
use lanista_games::{Line, Playground};
use lanista_graph::NoiseKey;
use lanista_rl::env::{SensorKind, Status, Step};
use lanista_rl::rollout::Inference;
use lanista_rl::{Cancel, Cause, Environment};

const CONFIG: &str = "
checkpoint_settings: {run_id: line, force: true}
env_settings: {seed: 1}
behaviors:
  Line: {max_steps: 20000, hyperparameters: {batch_size: 64, buffer_size: 512, learning_rate: 3e-3}}";

/// Agents that must walk to the wall that they are shown.
fn game(seed: i32) -> Playground {
    Playground::new(seed as u64).with(8, Line::new(&[SensorKind::Vector { len: 1 }], 1, 0))
}

/// Returns the share of the episodes that end at the right wall.
fn train_and_play(results: &Path) -> Result<f64, Cause> {
    let mut config = Config::parse(CONFIG.as_bytes(), false).0?;
    config.checkpoint_settings.results_dir = results.to_owned();
    train(config, |setup| Ok(game(setup.seed)), &mut [], &Cancel::default())?;

    let newest = store::newest(&results.join("line/Line"))?.ok_or("nothing was saved")?;
    let (_, state) = checkpoint::read(&newest.path)?;
    let mut policy = Inference::new(&state.model.policy)?;
    let mut game = game(2);
    let mut step = Step::default();
    let mut wins = Vec::new();
    for exchange in 0..1000 {
        step.clear();
        game.observe(&mut step)?;
        let team = &mut step.teams[0];
        let endings = team.records.iter().filter(|record| record.status != Status::Deciding);
        wins.extend(endings.map(|record| f64::from(record.reward > 0.0)));
        team.actions = policy.decide(team, [], &state.weights, NoiseKey::new(exchange))?.for_game.to_vec();
        game.act(&step)?;
    }
    Ok(wins.iter().sum::<f64>() / wins.len() as f64)
}

fn main() -> Result<(), Cause> {
    println!("{:.0}% of the episodes are won.", 100.0 * train_and_play(Path::new("results"))?);
    Ok(())
}

#[test]
fn the_reloaded_policy_plays_well() {
    assert!(train_and_play(tempfile::tempdir().unwrap().path()).unwrap() > 0.95);
}
