//! A task whose only reward lies further than random play gets.

use lanista_rl::env::{Actions, BehaviorSpec, Sensor, SensorKind, Status};

use crate::{AgentSlot, Arena, Outcome, Random};

const CELLS: usize = 32;
const EPISODE_STEPS: usize = 2 * CELLS;
const CHOICES: usize = 3;

/// Reach the far end of a corridor for a return of one. In each cell one choice leads on, and the others back.
#[derive(Clone, Debug, Default)]
pub struct Corridor {
    cell: usize,
    steps: usize,
}

impl Arena for Corridor {
    fn agent_slots(&self) -> Vec<AgentSlot> {
        let spec = BehaviorSpec {
            sensors: vec![Sensor::new(SensorKind::Vector { len: CELLS })],
            actions: Actions { continuous: 0, branches: vec![CHOICES] },
        };
        vec![AgentSlot { behavior: "Corridor".into(), team: 0, spec }]
    }

    fn begin(&mut self, _: &mut Random) {
        *self = Corridor::default();
    }

    fn observe(&self, _: usize, _: usize, values: &mut [f32]) {
        values[self.cell] = 1.0;
    }

    fn act(&mut self, _: usize, action: &[f32]) -> Outcome {
        // The way on differs from cell to cell, so that no single choice gets far.
        let way_on = self.cell * self.cell % 7 % CHOICES;
        self.cell = if action[0] as usize == way_on { self.cell + 1 } else { self.cell.saturating_sub(1) };
        self.steps += 1;
        if self.cell == CELLS - 1 {
            Outcome { reward: 1.0, status: Status::Ended, ..Outcome::default() }
        } else if self.steps == EPISODE_STEPS {
            Outcome { status: Status::Interrupted, ..Outcome::default() }
        } else {
            Outcome::default()
        }
    }
}
