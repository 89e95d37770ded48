//! A task whose only reward lies further than random play gets.

use lanista_rl::{Actions, BehaviorSpec, Sensor, SensorKind, Status};

use crate::{Arena, Outcome, Random, Seat};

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
    fn seats(&self) -> Vec<Seat> {
        let (sensors, branches) = (vec![Sensor::new(SensorKind::Vector { len: CELLS })], vec![CHOICES]);
        vec![Seat {
            behavior: "Corridor".into(),
            team: 0,
            spec: BehaviorSpec { sensors, actions: Actions { continuous: 0, branches } },
        }]
    }

    fn begin(&mut self, _: &mut Random) {
        *self = Corridor::default();
    }

    fn observe(&self, _: usize, _: usize, values: &mut [f32]) {
        values[self.cell] = 1.0;
    }

    fn act(&mut self, _: usize, action: &[f32]) -> Outcome {
        let leads_on = action[0] as usize == self.cell * self.cell % 7 % CHOICES;
        (self.cell, self.steps) =
            (if leads_on { self.cell + 1 } else { self.cell.saturating_sub(1) }, self.steps + 1);
        match self {
            Corridor { cell, .. } if *cell == CELLS - 1 => {
                Outcome { reward: 1.0, status: Status::Ended, ..Outcome::default() }
            }
            Corridor { steps: EPISODE_STEPS, .. } => {
                Outcome { status: Status::Interrupted, ..Outcome::default() }
            }
            _ => Outcome::default(),
        }
    }
}
