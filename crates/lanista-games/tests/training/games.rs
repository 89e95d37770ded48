//! Games that a test can script.

use std::sync::Arc;

use lanista_games::{Outcome, Playground};
use lanista_rl::env::{AgentId, BehaviorSpec, Record, Sampler, Status, Step, Team};
use lanista_rl::{Cause, Environment};

use crate::presets::vectors;

/// Every value that the agents of a [`Scene`] observe.
pub const SEEN: f32 = 0.5;

/// A game whose every step is shown to a function, which may change it.
pub struct Watched<F>(pub Playground, pub F);

impl<F: FnMut(&mut Step)> Environment for Watched<F> {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        self.0.observe(step)?;
        self.1(step);
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.0.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.0.configure(parameters, reset)
    }
}

/// A game whose rule says what each step earns, and whose teams can change between exchanges.
pub struct Scene {
    pub sides: Vec<Side>,
    /// Whether the next exchange starts every episode anew, as pressing Play again does.
    pub must_reset: bool,
    rule: fn(Turn) -> Outcome,
    exchange: u64,
    parameter: f64,
}

/// One team of a [`Scene`].
pub struct Side {
    behavior: &'static str,
    pub id: i32,
    pub spec: Arc<BehaviorSpec>,
    /// A side that is not playing sends no records, not even endings.
    pub is_playing: bool,
    /// For each agent, the steps of its episode so far, if it has one.
    ages: Vec<Option<u64>>,
    /// The last that it was given.
    pub actions: Vec<f32>,
}

/// One step of one agent.
#[derive(Clone, Copy)]
pub struct Turn {
    pub exchange: u64,
    pub agent: u64,
    /// The steps of its episode, this one included.
    pub age: u64,
    pub action: f32,
    /// The value of the first environment parameter.
    pub parameter: f64,
}

pub fn ended(reward: f32) -> Outcome {
    Outcome { reward, status: Status::Ended, ..Outcome::default() }
}

/// Episodes of one step, which pay the action.
pub fn pay_action(turn: Turn) -> Outcome {
    ended(turn.action)
}

impl Side {
    pub fn new(behavior: &'static str, id: i32, agents: usize) -> Side {
        let spec = Arc::new(vectors(&[("VectorSensor_size2", 2)]));
        Side { behavior, id, spec, is_playing: true, ages: vec![None; agents], actions: Vec::new() }
    }
}

impl Scene {
    pub fn new(sides: Vec<Side>, rule: fn(Turn) -> Outcome) -> Scene {
        Scene { sides, must_reset: false, rule, exchange: 0, parameter: 0.0 }
    }

    /// One team of the behaviour `B`.
    pub fn of(agents: usize, rule: fn(Turn) -> Outcome) -> Scene {
        Scene::new(vec![Side::new("B", 0, agents)], rule)
    }
}

fn report(team: &mut Team, agent: usize, outcome: Outcome) -> Result<(), Cause> {
    for (column, sensor) in team.observations.columns.iter_mut().zip(&team.spec.sensors) {
        column.push(&vec![SEEN; sensor.kind.count()])?;
    }
    let agent = AgentId { player: 0, id: 1000 * team.id + agent as i32 };
    team.push(Record { agent, status: outcome.status, reward: outcome.reward, ..Record::default() }, None);
    Ok(())
}

impl Environment for Scene {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        if std::mem::take(&mut self.must_reset) {
            step.interrupted_players.push(0);
            for side in &mut self.sides {
                side.ages.fill(None);
            }
        }
        for (position, side) in self.sides.iter_mut().enumerate().filter(|(_, side)| side.is_playing) {
            let new_team = || Team::new(side.behavior, side.id, side.spec.clone());
            match step.teams.get_mut(position) {
                None => step.teams.push(new_team()),
                Some(team) if team.spec != side.spec => *team = new_team(),
                Some(_) => {}
            }
            let team = &mut step.teams[position];
            for (agent, age) in side.ages.iter_mut().enumerate() {
                if let Some(steps) = age {
                    *steps += 1;
                    let outcome = (self.rule)(Turn {
                        exchange: self.exchange,
                        agent: agent as u64,
                        age: *steps,
                        action: side.actions[agent],
                        parameter: self.parameter,
                    });
                    report(team, agent, outcome)?;
                    if outcome.status == Status::Deciding {
                        continue;
                    }
                }
                *age = Some(0);
                report(team, agent, Outcome::default())?;
            }
        }
        self.exchange += 1;
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        for (side, team) in self.sides.iter_mut().zip(&step.teams).filter(|(side, _)| side.is_playing) {
            assert_eq!(team.actions.len(), side.ages.len());
            side.actions.clone_from(&team.actions);
        }
        Ok(())
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        if let Some((_, Sampler::Constant(constant))) = parameters.first() {
            self.parameter = constant.value;
        }
        self.must_reset |= reset;
        Ok(())
    }
}
