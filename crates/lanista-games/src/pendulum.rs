//! The classic swing-up task, with the constants of Gym's `Pendulum-v1`.

use std::f32::consts::{PI, TAU};

use lanista_rl::env::{Actions, BehaviorSpec, Sensor, SensorKind, Status};
use rand::RngExt;

use crate::{AgentSlot, Arena, Outcome, Random};

const GRAVITY: f32 = 10.0;
const MAX_TORQUE: f32 = 2.0;
const MAX_SPEED: f32 = 8.0;
const TIME_STEP: f32 = 0.05;
const EPISODE_STEPS: u32 = 200;

/// Swing a pendulum up with a weak motor and hold it there. Random play returns about -1,200, and the best
/// about -140.
#[derive(Clone, Debug, Default)]
pub struct Pendulum {
    /// From upright.
    angle: f32,
    speed: f32,
    steps: u32,
}

impl Arena for Pendulum {
    fn agent_slots(&self) -> Vec<AgentSlot> {
        let spec = BehaviorSpec {
            sensors: vec![Sensor::new(SensorKind::Vector { len: 3 })],
            actions: Actions { continuous: 1, branches: vec![] },
        };
        vec![AgentSlot { behavior: "Pendulum".into(), team: 0, spec }]
    }

    fn begin(&mut self, random: &mut Random) {
        *self =
            Pendulum { angle: random.random_range(-PI..PI), speed: random.random_range(-1.0..1.0), steps: 0 };
    }

    fn observe(&self, _: usize, _: usize, values: &mut [f32]) {
        values.copy_from_slice(&[self.angle.cos(), self.angle.sin(), self.speed]);
    }

    fn act(&mut self, _: usize, action: &[f32]) -> Outcome {
        let torque = MAX_TORQUE * action[0].clamp(-1.0, 1.0);
        let cost = self.angle.powi(2) + 0.1 * self.speed.powi(2) + 0.001 * torque.powi(2);
        self.speed = (self.speed + (1.5 * GRAVITY * self.angle.sin() + 3.0 * torque) * TIME_STEP)
            .clamp(-MAX_SPEED, MAX_SPEED);
        self.angle = (self.angle + self.speed * TIME_STEP + PI).rem_euclid(TAU) - PI;
        self.steps += 1;
        let status = if self.steps == EPISODE_STEPS { Status::Interrupted } else { Status::Deciding };
        Outcome { reward: -cost, status, ..Outcome::default() }
    }
}
