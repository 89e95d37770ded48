//! From a script of records to the experience in a buffer.

use std::sync::Arc;

use lanista_games::Line;
use lanista_rl::buffers::Experience;
use lanista_rl::env::Status::{self, Deciding, Ended, Interrupted};
use lanista_rl::env::{AgentId, Observations, Record, Sampler, Step, Team};
use lanista_rl::rollout::Trajectory;
use lanista_rl::run::RunOptions;
use lanista_rl::settings::{Memory, Settings, TrainerType};
use lanista_rl::{Cause, Environment};

use crate::harness::Harness;
use crate::presets::{NUMBER, base, on_policy};

/// An agent's id, its status, and one number that is both its observation and its reward.
type Entry = (i32, Status, f32);

/// Each exchange's records. An empty exchange stands for a reset.
struct Script<'s>(std::slice::Iter<'s, &'s [Entry]>);

impl Environment for Script<'_> {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        step.teams.resize_with(1, || Team::new("B", 0, Arc::new(Line::new(&[NUMBER], 1, 0).spec)));
        let entries = self.0.next().ok_or("the script is over")?;
        if entries.is_empty() {
            step.interrupted_players.push(0);
        }
        for &(id, status, number) in *entries {
            step.teams[0].observations.columns[0].push(&[number])?;
            step.teams[0].push(
                Record {
                    agent: AgentId { player: 0, id },
                    status,
                    reward: number,
                    group: 1,
                    group_reward: 0.0,
                },
                None,
            );
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        assert_eq!(step.teams[0].actions.len(), step.teams[0].decisions().count());
        Ok(())
    }

    fn configure(&mut self, _: &[(String, Sampler)], _: bool) -> Result<(), Cause> {
        Ok(())
    }
}

fn buffer(settings: &Settings, script: &[&[Entry]]) -> Vec<Arc<Experience>> {
    let mut harness = Harness::fresh(settings, 1);
    assert_eq!(
        harness.train(Script(script.iter()), RunOptions::default()).unwrap_err().to_string(),
        "the script is over"
    );
    harness.last_checkpoint().state.buffer
}

fn numbers(observations: &Observations, rows: usize) -> Vec<f32> {
    let mut numbers = lanista_graph::Buffer::default();
    observations.columns[0].append_to(0..rows, &mut numbers);
    numbers.to_vec()
}

#[test]
fn rewards_pay_for_the_action_before_and_odd_orders_lose_nothing() {
    let script: &[&[Entry]] = &[
        &[(1, Deciding, 10.0), (9, Ended, 90.0), (2, Deciding, 20.0)],
        &[(1, Deciding, 11.0)],
        &[(1, Ended, 12.0), (1, Deciding, 13.0), (2, Deciding, 21.0), (2, Interrupted, 22.0)],
        &[(1, Deciding, 14.0)],
        &[],
        &[(1, Ended, 15.0), (1, Deciding, 16.0)],
        &[(1, Deciding, 17.0)],
        &[(1, Deciding, 18.0)],
        &[(1, Deciding, 19.0)],
    ];
    let described = |experience: &Arc<Experience>| {
        let Trajectory { observations, rewards, ending, .. } = &experience.trajectory;
        (numbers(observations, rewards.len() + 1), rewards.clone(), *ending)
    };
    let expected = [
        (vec![10.0, 11.0, 12.0], vec![11.0, 12.0], Ended),
        (vec![20.0, 22.0], vec![43.0], Interrupted),
        (vec![16.0, 17.0, 18.0, 19.0], vec![17.0, 18.0, 19.0], Deciding),
    ];
    assert_eq!(
        buffer(&Settings { time_horizon: 3, ..base(TrainerType::Ppo) }, script)
            .iter()
            .map(described)
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn mates_are_those_present_and_one_that_leaves_early_still_bootstraps() {
    let script: &[&[Entry]] = &[
        &[(1, Deciding, 10.0), (2, Deciding, 20.0)],
        &[(1, Deciding, 11.0), (2, Ended, 21.0), (3, Deciding, 30.0)],
        &[(1, Deciding, 12.0), (3, Deciding, 31.0)],
        &[(1, Ended, 13.0), (3, Ended, 32.0)],
    ];
    let mut settings = base(TrainerType::Poca);
    on_policy(&mut settings).lambd = 1.0;
    let [early, first, _] = &buffer(&settings, script)[..] else { panic!("three agents ended") };
    let mates = &first.trajectory.mates;
    assert_eq!(mates.ends, [1, 2, 3, 4]);
    assert_eq!(numbers(&mates.observations, 4), [20.0, 30.0, 31.0, 32.0]);
    assert_eq!(mates.rewards, [21.0, 31.0, 32.0]);
    assert_eq!(first.estimate("returns")[2], 13.0 + 32.0);
    assert!(early.trajectory.totals.outlived && early.estimate("returns")[0] != 21.0 + 11.0);
}

#[test]
fn each_agent_has_its_own_critic_memory() {
    let mut settings = Settings { time_horizon: 2, ..base(TrainerType::Ppo) };
    settings.network_settings.memory = Some(Memory { memory_size: 4, sequence_length: 2 });
    let memories = |other: f32| {
        let exchange: &[Entry] = &[(1, Deciding, 1.0), (2, Deciding, other)];
        let own = buffer(&settings, &[exchange; 5])
            .into_iter()
            .filter(|experience| experience.trajectory.agent.id == 1);
        own.map(|experience| experience.estimate("critic memories").to_vec()).collect::<Vec<_>>()
    };
    let own = memories(2.0);
    assert!(own[0] == [0.0; 4] && own[1] != [0.0; 4] && own == memories(-3.0));
}
