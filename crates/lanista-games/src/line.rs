//! The task of ML-Agents' own learning tests, for any sensors and actions.

use lanista_rl::env::{Actions, BehaviorSpec, Sensor, SensorKind, Status};
use rand::RngExt;

use crate::{AgentSlot, Arena, Outcome, Random};

const TIME_PENALTY: f32 = 0.01;
/// Enough for the shortest way at the default step size to return about one.
const SUCCESS: f32 = 1.06;
const MOVES_WITH_CUE: usize = 2;

/// Walk each of several positions, one for each action column, from zero to the wall that every observed
/// value points at. A branch's first choice steps left, and any other right.
#[derive(Clone, Debug)]
pub struct Line {
    /// The Behavior Name.
    pub behavior: String,
    /// The Team Id.
    pub team: i32,
    /// What each agent sees and does.
    pub spec: BehaviorSpec,
    /// The furthest that one action moves a position. The walls are at -1 and 1.
    pub step_size: f32,
    /// Hides the goal after the first moves, so that it must be remembered.
    pub forgetful: bool,
    /// More than one play as a group: only the last to arrive is paid, and that goes to the group.
    pub agents: usize,
    /// One for each agent, once an episode has begun.
    pub walkers: Vec<Walker>,
}

/// How far one agent of a [`Line`] has come.
#[derive(Clone, Debug)]
pub struct Walker {
    goal: f32,
    positions: Vec<f32>,
    moves: usize,
}

impl Line {
    /// One agent with these sensors, `continuous` actions, and `branches` of two choices each.
    pub fn new(sensors: &[SensorKind], continuous: usize, branches: usize) -> Line {
        let spec = BehaviorSpec {
            sensors: sensors.iter().copied().map(Sensor::new).collect(),
            actions: Actions { continuous, branches: vec![2; branches] },
        };
        Line {
            behavior: "Line".into(),
            team: 0,
            spec,
            step_size: 0.2,
            forgetful: false,
            agents: 1,
            walkers: Vec::new(),
        }
    }
}

impl Walker {
    fn has_arrived(&self) -> bool {
        self.positions.iter().all(|position| position.abs() >= 1.0)
    }
}

impl Arena for Line {
    fn agent_slots(&self) -> Vec<AgentSlot> {
        (0..self.agents)
            .map(|_| AgentSlot { behavior: self.behavior.clone(), team: self.team, spec: self.spec.clone() })
            .collect()
    }

    fn begin(&mut self, random: &mut Random) {
        let goal = if random.random() { 1.0 } else { -1.0 };
        let positions = vec![0.0; self.spec.actions.columns()];
        self.walkers = vec![Walker { goal, positions, moves: 0 }; self.agents];
    }

    fn observe(&self, agent: usize, _: usize, values: &mut [f32]) {
        let walker = &self.walkers[agent];
        values.fill(if self.forgetful && walker.moves > MOVES_WITH_CUE { 0.0 } else { walker.goal });
    }

    fn act(&mut self, agent: usize, action: &[f32]) -> Outcome {
        let walker = &mut self.walkers[agent];
        for (column, (position, &value)) in walker.positions.iter_mut().zip(action).enumerate() {
            let wish = if column < self.spec.actions.continuous { value } else { (value - 0.5).signum() };
            *position = (*position + wish.clamp(-self.step_size, self.step_size)).clamp(-1.0, 1.0);
        }
        walker.moves += action.len();
        if !walker.has_arrived() {
            return Outcome { reward: -TIME_PENALTY, ..Outcome::default() };
        }
        let earned = SUCCESS * walker.goal * walker.positions.iter().sum::<f32>() / action.len() as f32;
        let ended = Outcome { status: Status::Ended, ..Outcome::default() };
        if self.agents == 1 {
            Outcome { reward: earned, ..ended }
        } else if self.walkers.iter().all(Walker::has_arrived) {
            Outcome { group_reward: earned, ..ended }
        } else {
            Outcome { reward: earned.min(-TIME_PENALTY), ..ended }
        }
    }
}
