//! Observations as inputs of a graph.

use std::ops::Range;

use lanista_graph::{Buffer, Dim, Graph, Shape, Value};

use crate::{BehaviorSpec, Observations, SensorKind};

/// A goal is looked for among this many of the latest distinct ones.
const GOALS_SEARCHED: usize = 64;

/// A batch of observations in a graph.
#[derive(Clone)]
pub struct Seen<'g> {
    pub(crate) rows: Dim,
    /// One for each sensor. Images are channels-last.
    pub(crate) sensors: Vec<Value<'g>>,
    /// If absent, entity sensors are `[rows, capacity, features]`, with rows of zeros as padding.
    pub(crate) packing: Option<Packing<'g>>,
    pub(crate) goals: Option<Goals<'g>>,
}

/// The goals of a batch without most of their repeats. Goals are usually a few categories, and costly to apply.
#[derive(Clone)]
pub(crate) struct Goals<'g> {
    /// `[goals, len]` for each goal sensor.
    pub distinct: Vec<Value<'g>>,
    /// Which of them each row has.
    pub of_rows: Value<'g>,
}

/// Ties the real entities, `[entities, features]` for each sensor, to their rows.
#[derive(Clone)]
pub(crate) struct Packing<'g> {
    /// How many entities each row has, over all sensors.
    pub counts: Value<'g>,
    /// The row of each entity in the joint list of all sensors, which is ordered by row.
    pub owners: Value<'g>,
    /// For each entity sensor, where its entities stand in that list.
    pub positions: Vec<Value<'g>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entities {
    Packed,
    Padded,
}

/// Fills the inputs that were declared with it.
#[derive(Clone)]
pub(crate) struct SensorFeed {
    kinds: Vec<SensorKind>,
    packed: bool,
    /// The goal sensors, if they are all vectors.
    goals: Vec<usize>,
}

impl<'g> Seen<'g> {
    /// From one value for each sensor, in the shape of [`SensorKind::shape`] after the rows.
    pub fn padded(sensors: Vec<Value<'g>>) -> Seen<'g> {
        Seen {
            rows: sensors.first().map_or(Dim::ONE, |first| first.rows()),
            sensors,
            packing: None,
            goals: None,
        }
    }

    pub(crate) fn declare(
        graph: &'g Graph,
        spec: &BehaviorSpec,
        rows: Dim,
        entities: Entities,
    ) -> (Seen<'g>, SensorFeed) {
        let kinds: Vec<SensorKind> = spec.sensors.iter().map(|sensor| sensor.kind).collect();
        let mut lists = Vec::new();
        let declare = |kind: &SensorKind| match *kind {
            SensorKind::Entities { features, .. } if entities == Entities::Packed => {
                lists.push(graph.extent("entities"));
                graph.input("entities", [lists[lists.len() - 1], features.into()])
            }
            _ => graph.input("sensor", Shape::rows(rows, &kind.shape())),
        };
        let sensors = kinds.iter().map(declare).collect();
        let mut goal_sensors: Vec<usize> =
            (0..kinds.len()).filter(|&at| spec.sensors[at].goal && kinds[at].count() > 0).collect();
        if entities == Entities::Padded
            || goal_sensors.iter().any(|&at| !matches!(kinds[at], SensorKind::Vector { .. }))
        {
            goal_sensors.clear();
        }
        let goals = (!goal_sensors.is_empty()).then(|| {
            let (of_rows, goals) = (graph.input("goal of each row", [rows]), graph.extent("goals"));
            let declare = |&at: &usize| graph.input("goals", Shape::rows(goals, &kinds[at].shape()));
            Goals { distinct: goal_sensors.iter().map(declare).collect(), of_rows }
        });
        let packing = (!lists.is_empty()).then(|| Packing {
            counts: graph.input("entity counts", Shape::rows(rows, &[1])),
            owners: graph.input(
                "entity owners",
                [if let [only] = lists[..] { only } else { graph.extent("all entities") }],
            ),
            positions: lists.iter().map(|&list| graph.input("entity positions", [list])).collect(),
        });
        let feed = SensorFeed { kinds, packed: packing.is_some(), goals: goal_sensors };
        (Seen { rows, sensors, packing, goals }, feed)
    }
}

impl SensorFeed {
    /// `inputs` start at the first that [`Seen::declare`] declared.
    pub fn append(&self, inputs: &mut [Buffer], observations: &Observations, rows: Range<usize>) {
        let (sensors, rest) = inputs.split_at_mut(self.kinds.len());
        for ((input, column), kind) in sensors.iter_mut().zip(&observations.columns).zip(&self.kinds) {
            if self.packed || !matches!(kind, SensorKind::Entities { .. }) {
                column.append_to(rows.clone(), input);
                continue;
            }
            for row in rows.clone() {
                let end = input.len() + kind.count();
                column.append_to(row..row + 1, input);
                input.grow(end - input.len()).fill(0.0);
            }
        }
        let (goals, rest) = rest.split_at_mut(self.goals.len() + usize::from(!self.goals.is_empty()));
        if let [of_rows, distinct @ ..] = goals {
            rows.clone().for_each(|row| of_rows.push(self.find_goal(distinct, observations, row) as f32));
        }
        let ([counts, owners, positions @ ..], true) = (rest, self.packed) else { return };
        for row in rows {
            let lists = observations
                .columns
                .iter()
                .zip(&self.kinds)
                .filter(|(_, kind)| matches!(kind, SensorKind::Entities { .. }));
            let before = owners.len();
            for ((column, _), positions) in lists.zip(&mut *positions) {
                for _ in 0..column.entity_count(row) {
                    positions.push(owners.len() as f32);
                    owners.push(counts.len() as f32);
                }
            }
            counts.push((owners.len() - before) as f32);
        }
    }

    /// The position of a row's goal, which is added if it is not found.
    fn find_goal(&self, distinct: &mut [Buffer], observations: &Observations, row: usize) -> usize {
        let own = || self.goals.iter().map(|&sensor| observations.columns[sensor].vectors(row..row + 1));
        let count = distinct[0].len() / self.kinds[self.goals[0]].count();
        let is_same =
            |&at: &usize| own().zip(&*distinct).all(|(own, all)| all[at * own.len()..].starts_with(own));
        (0..count).rev().take(GOALS_SEARCHED).find(is_same).unwrap_or_else(|| {
            distinct.iter_mut().zip(own()).for_each(|(all, own)| all.extend_from_slice(own));
            count
        })
    }
}
