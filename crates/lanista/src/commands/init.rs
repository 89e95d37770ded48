//! `lanista init`: watches a game for a moment, and writes a configuration to start from.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, Instant};

use lanista_rl::Environment;
use lanista_rl::env::{BehaviorSpec, SensorKind, Step, Team};
use lanista_rl::run::Sighting;
use lanista_rl::settings::{TrainerType, VisualEncoder};
use lanista_unity::Unity;

use crate::cli::Init;
use crate::config::{Config, trainer_for};
use crate::console::one_line;
use crate::{Result, bail, files, game, stop};

/// The game is watched until no new behaviour or team has appeared for this long.
const QUIET: Duration = Duration::from_secs(2);

const AUTO: &str = "trainer_type: auto # needs no hyperparameters
max_steps: 2000000 # decisions over all agents; learning does not depend on it, so stop with Ctrl-C once it plays well
# reward_signals: {extrinsic: {gamma: 0.999}} # if rewards come many hundreds of decisions late
";

/// What the game has shown of a behaviour.
struct Watched {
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
    let teams: BTreeSet<&i32> = behaviors.values().flat_map(|watched| &watched.teams).collect();
    let mut text = String::from(
        "# A place to start from. `lanista check` on this file lists every setting.\nbehaviors:\n",
    );
    for (name, watched) in &behaviors {
        // JSON's quoting is also YAML's.
        text += &format!("  {}:\n", serde_json::to_string(name)?);
        for line in settings(watched, teams.len() > 1).lines() {
            text += &format!("    {line}\n");
        }
    }
    std::fs::File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(files::failed("write", path))?;
    Ok(format!(
        "Wrote {0} for {1:?}. Train with: lanista learn {0} --run-id first",
        path.display(),
        behaviors.keys()
    ))
}

fn watch(mut unity: Unity) -> Result<BTreeMap<String, Watched>> {
    let mut behaviors = BTreeMap::new();
    let mut step = Step::default();
    let mut last_news: Option<Instant> = None;
    while !stop::is_requested() && !unity.is_over() && last_news.is_none_or(|last| last.elapsed() <= QUIET) {
        let known_teams = step.teams.len();
        step.clear();
        unity.observe(&mut step)?;
        if step.teams.len() > known_teams {
            last_news = Some(Instant::now());
        }
        for team in &mut step.teams {
            let new = || Watched { spec: (*team.spec).clone(), teams: BTreeSet::new(), has_groups: false };
            let watched = behaviors.entry(team.behavior.clone()).or_insert_with(new);
            watched.teams.insert(team.id);
            watched.has_groups |= Sighting::of(team).has_groups;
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
    let actions = &team.spec.actions;
    let allowed = team.allowed_at(row);
    let choices = actions.branch_ranges().map(|(start, size)| {
        allowed[start..start + size].iter().position(|&allowed| allowed).unwrap_or(0) as f32
    });
    std::iter::repeat_n(0.0, actions.continuous).chain(choices)
}

/// One behaviour's settings, with a comment on each that is worth changing.
fn settings(Watched { spec, teams, has_groups }: &Watched, has_several_teams: bool) -> String {
    let mut text = String::new();
    let mut vector_len = 0;
    let mut image_sides = Vec::new();
    for (index, sensor) in spec.sensors.iter().enumerate() {
        text += &format!("# {}: {}\n", one_line(&sensor.describe(index)), sensor.kind);
        match sensor.kind {
            SensorKind::Vector { len } => vector_len += len,
            SensorKind::Image { height, width, .. } => image_sides.extend([height, width]),
            SensorKind::Entities { .. } => {}
        }
    }
    text += &format!("# {}, on teams {teams:?}\n", spec.actions);

    let (trainer_type, _) = trainer_for(spec, Sighting { has_groups: *has_groups, ..Sighting::default() });
    if trainer_type == TrainerType::Auto && !has_several_teams {
        return text + AUTO;
    }
    let trainer_type = if *has_groups {
        "poca # its agents are in groups"
    } else {
        "ppo # sac needs fewer steps, but more time for each"
    };
    let batch_size = if spec.actions.continuous > 0 && image_sides.is_empty() { 1024 } else { 256 };
    let buffer_size = 10 * batch_size;
    let normalize = vector_len > 0;
    let hidden_units = if vector_len > 64 || spec.actions.continuous > 8 { 256 } else { 128 };
    text += &format!(
        "trainer_type: {trainer_type}
max_steps: 2000000 # decisions over all agents; raise it and --resume if the reward is still rising
time_horizon: 128 # long enough to span an action and its reward
summary_freq: 10000
hyperparameters:
  batch_size: {batch_size}
  buffer_size: {buffer_size} # steps gathered for each update; more is steadier and slower
  learning_rate: 0.0003 # lower it if the reward collapses
  beta: 0.005 # raise it if the agent settles too early
network_settings:
  normalize: {normalize} # puts vector observations on one scale
  hidden_units: {hidden_units}
  num_layers: 2
"
    );
    if let Some(&side) = image_sides.iter().min() {
        text +=
            &format!("  vis_encode_type: {} # suits images with a side of {side}\n", visual_encoder(side));
    }
    text += "  # memory: {sequence_length: 64, memory_size: 128} # if the agent must remember what it no longer sees
reward_signals:
  extrinsic:
    gamma: 0.99 # nearer to 1 for rewards that come late
  # curiosity: {strength: 0.02} # if rewards are rare
";
    if has_several_teams {
        text += "self_play: {} # the game has several teams; remove this if they do not compete\n";
    }
    text
}

fn visual_encoder(shortest_side: usize) -> &'static str {
    if shortest_side >= VisualEncoder::Simple.minimum_side() {
        "simple"
    } else if shortest_side >= VisualEncoder::Match3.minimum_side() {
        "match3"
    } else {
        "fully_connected"
    }
}
