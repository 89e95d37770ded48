//! `lanista init`: watches a game for a moment, and writes a configuration to start from.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, Instant};

use lanista_rl::settings::VisualEncoder;
use lanista_rl::{BehaviorSpec, Environment, SensorKind, Step, Team};
use lanista_unity::Unity;

use crate::cli::Init;
use crate::config::Config;
use crate::console::one_line;
use crate::{Result, bail, files, game, stop};

/// The game is watched until no new behaviour or team has appeared for this long.
const QUIET: Duration = Duration::from_secs(2);

struct Sighting {
    spec: BehaviorSpec,
    teams: BTreeSet<i32>,
    has_groups: bool,
}

pub fn run(flags: &Init) -> Result<String> {
    let path = &flags.config;
    if path.exists() {
        bail!("{} already exists; give another name", path.display());
    }
    let mut config = Config::default();
    flags.game.apply(&mut config);
    stop::listen()?;
    let behaviors = watch(Unity::start(game::unity_options(&config, Some(&flags.game))?)?)?;
    let is_contest =
        behaviors.values().flat_map(|sighting| &sighting.teams).collect::<BTreeSet<_>>().len() > 1;
    let sections: Result<String> =
        behaviors.iter().map(|(name, sighting)| section(name, sighting, is_contest)).collect();
    let text = format!(
        "# A place to start from. `lanista check` on this file lists every setting.\nbehaviors:\n{}",
        sections?
    );
    std::fs::File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(files::failed("write", path))?;
    Ok(format!(
        "Wrote {0} for {1:?}. Train with: lanista learn {0} --run-id first",
        path.display(),
        behaviors.keys()
    ))
}

fn watch(mut unity: Unity) -> Result<BTreeMap<String, Sighting>> {
    let (mut step, mut behaviors, mut teams, mut last_news) =
        (Step::default(), BTreeMap::new(), 0, Instant::now());
    while !(stop::is_requested() || unity.is_over() || teams > 0 && last_news.elapsed() > QUIET) {
        step.clear();
        unity.observe(&mut step)?;
        if std::mem::replace(&mut teams, step.teams.len()) < step.teams.len() {
            last_news = Instant::now();
        }
        for team in &mut step.teams {
            let new = || Sighting { spec: (*team.spec).clone(), teams: BTreeSet::new(), has_groups: false };
            let sighting = behaviors.entry(team.behavior.clone()).or_insert_with(new);
            sighting.teams.insert(team.id);
            sighting.has_groups |= team.records.iter().any(|record| record.group > 0);
            team.actions = team.decisions().flat_map(|row| idle_action(team, row)).collect();
        }
        unity.act(&step)?;
    }
    if behaviors.is_empty() {
        bail!("no agent asked for a decision, so there is nothing to write");
    }
    Ok(behaviors)
}

/// Zeros, and each branch's first allowed choice.
fn idle_action(team: &Team, row: usize) -> impl Iterator<Item = f32> {
    let (actions, allowed) = (&team.spec.actions, team.allowed_at(row));
    let choices = actions.branch_ranges().map(|(start, size)| {
        allowed[start..start + size].iter().position(|&allowed| allowed).unwrap_or(0) as f32
    });
    std::iter::repeat_n(0.0, actions.continuous).chain(choices)
}

fn section(name: &str, Sighting { spec, teams, has_groups }: &Sighting, is_contest: bool) -> Result<String> {
    let kinds = || spec.sensors.iter().map(|sensor| sensor.kind);
    let vector_len: usize =
        kinds().filter(|kind| matches!(kind, SensorKind::Vector { .. })).map(SensorKind::count).sum();
    let shortest_side = kinds()
        .filter_map(|kind| {
            if let SensorKind::Image { height, width, .. } = kind { Some(height.min(width)) } else { None }
        })
        .min();
    let is_large = vector_len > 64 || spec.actions.continuous > 8;
    let batch = if spec.actions.continuous > 0 && shortest_side.is_none() { 1024 } else { 256 };
    let (trainer, why) = if *has_groups {
        ("poca", "its agents are in groups")
    } else {
        ("ppo", "sac needs fewer steps, but more time for each")
    };

    let mut lines = vec![format!("{}:", serde_json::to_string(name)?)];
    lines.extend(
        spec.sensors
            .iter()
            .enumerate()
            .map(|(index, sensor)| format!("  # {}: {}", one_line(&sensor.describe(index)), sensor.kind)),
    );
    lines.push(format!("  # {}, on teams {teams:?}", spec.actions));
    let settings = format!(
        "trainer_type: {trainer} # {why}
max_steps: 2000000 # decisions over all agents; raise it and --resume if the reward is still rising
time_horizon: 128 # long enough to span an action and its reward
summary_freq: 10000
hyperparameters:
  batch_size: {batch}
  buffer_size: {} # steps gathered for each update; more is steadier and slower
  learning_rate: 0.0003 # lower it if the reward collapses
  beta: 0.005 # raise it if the agent settles too early
network_settings:
  normalize: {} # puts vector observations on one scale
  hidden_units: {}
  num_layers: 2",
        10 * batch,
        vector_len > 0,
        if is_large { 256 } else { 128 },
    );
    lines.extend(settings.lines().map(|line| format!("  {line}")));
    if let Some(side) = shortest_side {
        let encoders = [(VisualEncoder::Simple, "simple"), (VisualEncoder::Match3, "match3")];
        let encoder = encoders
            .into_iter()
            .find(|(kind, _)| side >= kind.minimum_side())
            .map_or("fully_connected", |(_, name)| name);
        lines.push(format!("    vis_encode_type: {encoder} # suits images with a side of {side}"));
    }
    lines.push("    # memory: {sequence_length: 64, memory_size: 128} # if the agent must remember what it no longer sees".into());
    lines.extend(
        ["  reward_signals:", "    extrinsic:", "      gamma: 0.99 # nearer to 1 for rewards that come late"]
            .map(str::to_owned),
    );
    lines.push("    # curiosity: {strength: 0.02} # if rewards are rare".into());
    lines.extend(is_contest.then(|| {
        "  self_play: {} # the game has several teams; remove this if they do not compete".to_owned()
    }));
    Ok(lines.iter().map(|line| format!("  {line}\n")).collect())
}
