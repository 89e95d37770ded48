//! ML-Agents' own learning tests, rebuilt. Unless a case says otherwise, it must pass on four of the seeds 1 to 5.
//!
//! `LANISTA_ALL_CASES=1` adds the slow cases, and goes on through the seeds of a case that has already passed.

use std::sync::Arc;

use lanista_games::{Arena, Corridor, Line, Playground, Random};
use lanista_rl::buffers::{Experience, Recordings};
use lanista_rl::env::{AgentId, SensorKind, Status, Step};
use lanista_rl::rollout::Trajectory;
use lanista_rl::run::{BehaviorSetup, RunOptions};
use lanista_rl::settings::TrainerType::{self, Poca, Ppo, Sac};
use lanista_rl::settings::{
    Cloning, Curiosity, Gail, Memory, Network, Rnd, SelfPlay, Settings, VisualEncoder,
};
use lanista_rl::state::State;
use rand::SeedableRng;

use crate::games::Watched;
use crate::harness::{Harness, on_threads};
use crate::presets::{NUMBER, base, on_policy, sac, set_rate, set_sizes};

const IMAGE: SensorKind = SensorKind::Image { height: 20, width: 20, channels: 3 };
const ENTITIES: SensorKind = SensorKind::Entities { capacity: 10, features: 5 };

/// How many continuous actions and branches there are.
type ActionSizes = (usize, usize);
const DISCRETE: ActionSizes = (0, 1);
const CONTINUOUS: ActionSizes = (1, 0);
const EITHER: [ActionSizes; 2] = [DISCRETE, CONTINUOUS];

struct Case {
    name: String,
    arenas: Vec<Line>,
    settings: Settings,
    /// A seed passes if every team's result is above this.
    threshold: f32,
    /// It is tried on the seeds from one to this.
    seeds: u64,
    passes_needed: usize,
    is_slow: bool,
}

fn case(
    name: &str,
    trainer: TrainerType,
    sensors: &[SensorKind],
    (continuous, branches): ActionSizes,
    change: impl FnOnce(&mut Settings, &mut Line),
) -> Case {
    let mut settings = base(trainer);
    let agents = if trainer == Poca { 2 } else { 1 };
    let mut line = Line { agents, ..Line::new(sensors, continuous, branches) };
    change(&mut settings, &mut line);
    Case {
        name: format!("{name} {trainer:?} {} sensors {continuous}+{branches}", sensors.len()),
        arenas: vec![line],
        settings,
        threshold: 0.9,
        seeds: 5,
        passes_needed: 4,
        is_slow: false,
    }
}

/// A hundred steps of perfect play.
fn recordings(line: &Line) -> Vec<Arc<Experience>> {
    let mut line = line.clone();
    let mut random = Random::seed_from_u64(0);
    let mut recorded: Vec<Arc<Experience>> = Vec::new();
    while recorded.iter().map(|experience| experience.trajectory.steps()).sum::<usize>() < 100 {
        line.begin(&mut random);
        let mut trajectory = Trajectory::new(&line.spec, AgentId::default());
        let mut seen = vec![0.0; line.spec.sensors[0].kind.count()];
        line.observe(0, 0, &mut seen);
        trajectory.observations.columns[0].push(&seen).unwrap();
        while trajectory.ending == Status::Deciding {
            let action = if line.spec.actions.continuous > 0 { seen[0] } else { seen[0].max(0.0) };
            let outcome = line.act(0, &[action]);
            trajectory.observations.columns[0].push(&seen).unwrap();
            trajectory.actions.push(action);
            trajectory.rewards.push(outcome.reward);
            trajectory.ending = outcome.status;
        }
        recorded.push(Arc::new(trajectory.into()));
    }
    recorded
}

/// One team's results, as the game sees them.
#[derive(Clone, Default)]
struct Scoreboard {
    running_total: f32,
    results: Vec<f32>,
}

fn keep_score(step: &Step, boards: &mut [Scoreboard]) {
    for (team, board) in step.teams.iter().zip(boards) {
        if !step.interrupted_players.is_empty() {
            board.running_total = 0.0;
        }
        for record in &team.records {
            board.running_total += record.reward;
            let result = match (record.status, record.group) {
                (Status::Deciding, _) => continue,
                (_, 0) => std::mem::take(&mut board.running_total),
                // An early arrival at the right wall is paid only the time penalty.
                _ if record.reward == -0.01 => 1.06,
                _ => record.reward + record.group_reward,
            };
            board.results.push(result);
        }
    }
}

impl Case {
    /// Each team's mean return over its last five episodes or, in a group, what its last five arrivals earned.
    fn results(&self, seed: u64) -> (Vec<f32>, Harness<'_>) {
        let recorded =
            if self.settings.behavioral_cloning.is_some() { recordings(&self.arenas[0]) } else { Vec::new() };
        let mut harness = Harness::starting(move |spec| BehaviorSetup {
            recordings: Recordings { cloning: recorded.clone(), gail: recorded.clone() },
            ..State::new(spec.clone(), self.settings.clone(), seed).unwrap().into()
        });
        let game = self.arenas.iter().fold(Playground::new(seed), |game, arena| game.with(1, arena.clone()));
        let mut boards = vec![Scoreboard::default(); self.arenas.len()];
        harness.train(Watched(game, |step: &mut Step| keep_score(step, &mut boards)), on_threads(1)).unwrap();
        let means = boards.iter().map(|board| board.results.iter().rev().take(5).sum::<f32>() / 5.0);
        (means.collect(), harness)
    }
}

fn assert_learnt(cases: impl IntoIterator<Item = Case>) {
    let runs_all = std::env::var_os("LANISTA_ALL_CASES").is_some();
    let mut failed = Vec::new();
    for case in cases.into_iter().filter(|case| runs_all || !case.is_slow) {
        let mut results = Vec::new();
        let mut passes = 0;
        for seed in 1..=case.seeds {
            let worst_team = case.results(seed).0.into_iter().fold(f32::MAX, f32::min);
            results.push(worst_team);
            passes += usize::from(worst_team > case.threshold);
            if passes == case.passes_needed && !runs_all {
                break;
            }
        }
        println!("{passes} of {}: {} {results:.2?}", results.len(), case.name);
        if passes < case.passes_needed {
            failed.push(case.name);
        }
    }
    assert!(failed.is_empty(), "{failed:?}");
}

#[test]
fn plain() {
    let each = |trainer| EITHER.map(|actions| case("plain", trainer, &[NUMBER], actions, |_, _| {}));
    assert_learnt([Ppo, Sac, Poca].into_iter().flat_map(each));
}

#[test]
fn two_dimensions() {
    let two = |trainer, actions| {
        let case = case("two dimensions", trainer, &[NUMBER], actions, |settings, line| {
            line.step_size = 0.8;
            if trainer == Ppo {
                set_sizes(settings, 64, 640, 10_000);
            } else {
                sac(settings).buffer_init_steps = 2000;
                settings.max_steps = 3000;
            }
        });
        Case { threshold: if trainer == Sac { 0.8 } else { 0.9 }, ..case }
    };
    assert_learnt(
        [Ppo, Sac].into_iter().flat_map(|trainer| [(0, 2), (2, 0)].map(|actions| two(trainer, actions))),
    );
}

/// The smaller steps that ML-Agents takes with images and entities.
fn slow_down(settings: &mut Settings) {
    set_rate(settings, 3e-4);
    if settings.algorithm.trainer_type() == Some(Sac) {
        sac(settings).batch_size = 16;
    }
}

#[test]
fn images() {
    let mut cases = Vec::new();
    for count in [1, 2] {
        for actions in EITHER {
            let sensors = vec![IMAGE; count];
            let is_slow = count > 1 || actions != DISCRETE;
            for trainer in [Ppo, Sac, Poca] {
                let case = case("images", trainer, &sensors, actions, |settings, _| slow_down(settings));
                cases.push(Case { is_slow, ..case });
            }
            let shared = case("shared critic", Ppo, &sensors, actions, |settings, _| {
                slow_down(settings);
                on_policy(settings).shared_critic = Some(true);
            });
            cases.push(Case { is_slow, ..shared });
        }
    }
    assert_learnt(cases);
}

fn with_entities(trainer: TrainerType, count: usize, actions: ActionSizes) -> Case {
    let goal = if trainer == Sac { vec![] } else { vec![NUMBER] };
    let sensors = [goal, vec![ENTITIES; count]].concat();
    let case = case("entities", trainer, &sensors, actions, |settings, line| {
        slow_down(settings);
        line.spec.sensors[0].goal = trainer != Sac;
        if trainer == Poca {
            settings.max_steps = 25_000;
        }
    });
    Case { is_slow: count > 1 || actions != DISCRETE, ..case }
}

#[test]
fn entities() {
    let mut cases = Vec::new();
    for count in [1, 2] {
        for actions in EITHER {
            cases.extend([Ppo, Sac].map(|trainer| with_entities(trainer, count, actions)));
        }
    }
    assert_learnt(cases);
}

/// About one seed in ten ends badly, so five seeds are too few to tell bad luck from a fault.
/// ML-Agents tests only discrete actions here.
#[test]
fn entities_in_a_group() {
    let mut cases = Vec::new();
    for count in [1, 2] {
        for actions in EITHER {
            cases.push(Case { seeds: 10, passes_needed: 7, ..with_entities(Poca, count, actions) });
        }
    }
    assert_learnt(cases);
}

#[test]
fn encoders() {
    let mut cases = Vec::new();
    let kinds =
        [(VisualEncoder::Match3, 5, 5), (VisualEncoder::NatureCnn, 36, 3), (VisualEncoder::Resnet, 36, 3)];
    for (kind, side, channels) in kinds {
        let image = SensorKind::Image { height: side, width: side, channels };
        for trainer in [Ppo, Sac] {
            let case = case(&format!("{kind:?}"), trainer, &[image], DISCRETE, |settings, line| {
                line.step_size = 0.5;
                settings.network_settings.vis_encode_type = kind;
                settings.network_settings.hidden_units = 16;
                set_rate(settings, 3e-4);
                settings.max_steps = 900;
                if trainer == Sac {
                    set_sizes(settings, 16, 5000, 100);
                    sac(settings).buffer_init_steps = 0;
                }
            });
            let is_slow = kind != VisualEncoder::Match3 || trainer == Sac;
            cases.push(Case { threshold: 0.5, is_slow, ..case });
        }
    }
    assert_learnt(cases);
}

#[test]
fn memory() {
    let remembering = |trainer, actions: ActionSizes| {
        let case = case("memory", trainer, &[NUMBER], actions, |settings, line| {
            line.forgetful = true;
            let sequence_length = if trainer == Sac { 16 } else { 64 };
            settings.network_settings.memory = Some(Memory { memory_size: 16, sequence_length });
            if trainer == Sac {
                set_rate(settings, 3e-4);
                set_sizes(settings, 256, 5000, 4000);
                sac(settings).buffer_init_steps = 1000;
                sac(settings).steps_per_update = 2.0;
                line.step_size = if actions == CONTINUOUS { 0.5 } else { 0.2 };
            } else {
                set_rate(settings, 1e-3);
                set_sizes(settings, 64, 128, 6000);
            }
        });
        Case { is_slow: trainer != Ppo, ..case }
    };
    assert_learnt(
        [Ppo, Poca, Sac].into_iter().flat_map(|trainer| EITHER.map(|actions| remembering(trainer, actions))),
    );
}

fn hybrid(trainer: TrainerType, actions: ActionSizes) -> Case {
    case("hybrid", trainer, &[NUMBER], actions, |settings, line| {
        line.step_size = 0.8;
        if trainer == Ppo {
            set_rate(settings, 1e-3);
            set_sizes(settings, 64, 1024, 20_000);
        } else {
            set_sizes(settings, 256, 50_000, 10_000);
            sac(settings).buffer_init_steps = 0;
        }
    })
}

#[test]
fn hybrid_actions() {
    let mut cases = vec![hybrid(Ppo, (1, 1)), hybrid(Sac, (1, 1)), hybrid(Ppo, (1, 2))];
    for actions in [(2, 2), (1, 2), (2, 1)] {
        cases.push(Case { is_slow: true, ..hybrid(Sac, actions) });
    }
    assert_learnt(cases);
}

/// With two continuous actions, PPO often settles on one wrong direction. `mlagents-learn` 1.1.0 does so on 10 seeds
/// of 25, and its own tests pick their seeds. So this asks for its rate, on enough seeds to tell.
#[test]
fn hybrid_ppo_with_two_continuous_actions_gets_stuck_no_more_often_than_the_reference() {
    assert_learnt([(2, 1), (2, 2)].map(|actions| Case {
        seeds: 50,
        passes_needed: 30,
        ..hybrid(Ppo, actions)
    }));
}

fn contest(actions: ActionSizes, rival: &str, self_play: SelfPlay, max_steps: u64) -> Case {
    let mut case = case(&format!("self-play against {rival}"), Ppo, &[NUMBER], actions, |settings, _| {
        settings.self_play = Some(SelfPlay { play_against_latest_model_ratio: 1.0, ..self_play });
        settings.max_steps = max_steps;
    });
    case.arenas.push(Line { behavior: rival.into(), team: 1, ..case.arenas[0].clone() });
    case
}

#[test]
fn self_play() {
    let symmetric = SelfPlay { save_steps: 2000, swap_steps: 2000, ..SelfPlay::default() };
    let asymmetric =
        SelfPlay { save_steps: 10_000, swap_steps: 10_000, team_change: Some(400), ..SelfPlay::default() };
    assert_learnt(EITHER.into_iter().flat_map(|actions| {
        [
            contest(actions, "Line", symmetric.clone(), 2500),
            contest(actions, "Rival", asymmetric.clone(), 4000),
        ]
    }));
}

#[test]
fn an_opponent_plays_well_only_once_it_has_been_swapped_and_winning_raises_elo() {
    for actions in EITHER {
        for (swap_steps, is_swapped) in [(2000, true), (4000, false)] {
            let self_play = SelfPlay { save_steps: 2000, swap_steps, ..SelfPlay::default() };
            let case = contest(actions, "Line", self_play, 2500);
            let as_expected =
                |&seed: &u64| case.results(seed).0.iter().map(|&result| result > 0.9).eq([true, is_swapped]);
            assert!((1..=5).filter(as_expected).count() >= 4, "{actions:?} {swap_steps}");
        }
    }
    let mut case = contest(DISCRETE, "Line", SelfPlay::default(), 2500);
    case.settings.self_play = Some(SelfPlay { play_against_latest_model_ratio: 0.0, ..SelfPlay::default() });
    let league = case.results(1).1.last_checkpoint().state.progress.league.unwrap();
    assert!(
        league.elo > 1200.0 && (league.elo + league.snapshot_elos[0] - 2400.0).abs() < 1e-6,
        "{league:?}"
    );
}

#[test]
fn imitation() {
    let imitating = |trainer, sensor, actions| {
        let case = case("imitation", trainer, &[sensor], actions, |settings, line| {
            let mut gail = Gail { demo_path: "recorded".into(), ..Gail::default() };
            let mut cloning = Cloning { demo_path: "recorded".into(), steps: 1000, ..Cloning::default() };
            gail.network_settings.hidden_units = 32;
            settings.max_steps = 500;
            if sensor == IMAGE && trainer == Ppo {
                line.step_size = 0.3;
                gail.gamma = 0.8;
                cloning.steps = 1500;
                settings.max_steps = 1000;
                set_rate(settings, 1e-3);
            } else if sensor == IMAGE {
                slow_down(settings);
            }
            settings.reward_signals.extrinsic = None;
            settings.reward_signals.gail = Some(gail);
            settings.behavioral_cloning = Some(cloning);
        });
        Case { is_slow: sensor == IMAGE, ..case }
    };
    let mut cases = Vec::new();
    for sensor in [NUMBER, IMAGE] {
        for trainer in [Ppo, Sac] {
            cases.extend(EITHER.map(|actions| imitating(trainer, sensor, actions)));
        }
    }
    assert_learnt(cases);
}

#[test]
fn curiosity_and_rnd_each_solve_a_sparse_task_that_plain_ppo_does_not() {
    let solved = |change: fn(&mut Settings)| {
        let mut settings = base(Ppo);
        set_sizes(&mut settings, 128, 1024, 100_000);
        set_rate(&mut settings, 3e-3);
        change(&mut settings);
        let succeeds = |&seed: &u64| {
            let mut harness = Harness::fresh(&settings, seed);
            harness.train(Playground::new(seed).with(8, Corridor::default()), RunOptions::default()).unwrap();
            harness.mean_of_last("Corridor", 50) > 0.9
        };
        (1..=5).filter(succeeds).count()
    };
    fn small() -> Network {
        Network { hidden_units: 32, num_layers: 1, ..Network::default() }
    }
    let plain = solved(|_| {});
    let curious = solved(|settings| {
        settings.reward_signals.curiosity =
            Some(Curiosity { strength: 0.02, network_settings: small(), ..Curiosity::default() });
    });
    let distilling = solved(|settings| {
        settings.reward_signals.rnd =
            Some(Rnd { strength: 0.02, learning_rate: 1e-3, network_settings: small(), ..Rnd::default() });
    });
    println!("plain {plain}, curiosity {curious}, RND {distilling} of 5");
    assert!(plain == 0 && curious >= 4 && distilling >= 4);
}
