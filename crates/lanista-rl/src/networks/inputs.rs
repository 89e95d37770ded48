//! Observations as inputs of a graph.

use std::ops::Range;

use lanista_graph::{Buffer, Dim, Graph, Shape, Value};

use crate::env::{BehaviorSpec, Observations, SensorKind};

/// A goal is looked for among this many of the latest distinct ones.
const GOALS_SEARCHED: usize = 64;

/// A batch of observations in a graph.
#[derive(Clone)]
pub struct ObservationBatch<'g> {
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

/// Whether lists of entities come without their padding, or with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntityLayout {
    Packed,
    Padded,
}

/// Fills the inputs that were declared with it.
#[derive(Clone)]
pub(crate) struct SensorFeed {
    kinds: Vec<SensorKind>,
    packed: bool,
    /// The goal sensors whose repeats are left out.
    goals: Vec<usize>,
}

impl<'g> ObservationBatch<'g> {
    /// From one value for each sensor, in the shape of [`SensorKind::shape`] after the rows.
    pub fn padded(sensors: Vec<Value<'g>>) -> ObservationBatch<'g> {
        let rows = sensors.first().map_or(Dim::ONE, |first| first.rows());
        ObservationBatch { rows, sensors, packing: None, goals: None }
    }

    /// Declares the inputs for `rows` observations: the sensors, then any goals, then any packing.
    pub(crate) fn declare(
        graph: &'g Graph,
        spec: &BehaviorSpec,
        rows: Dim,
        layout: EntityLayout,
    ) -> (ObservationBatch<'g>, SensorFeed) {
        let kinds: Vec<SensorKind> = spec.sensors.iter().map(|sensor| sensor.kind).collect();
        let mut sensors = Vec::new();
        let mut lists = Vec::new();
        for kind in &kinds {
            match *kind {
                SensorKind::Entities { features, .. } if layout == EntityLayout::Packed => {
                    let entities = graph.extent("entities");
                    sensors.push(graph.input("entities", [entities, features.into()]));
                    lists.push(entities);
                }
                _ => sensors.push(graph.input("sensor", Shape::rows(rows, &kind.shape()))),
            }
        }

        let mut goal_sensors: Vec<usize> =
            (0..kinds.len()).filter(|&at| spec.sensors[at].goal && kinds[at].count() > 0).collect();
        let all_are_vectors = goal_sensors.iter().all(|&at| matches!(kinds[at], SensorKind::Vector { .. }));
        if layout == EntityLayout::Padded || !all_are_vectors {
            goal_sensors.clear();
        }
        let mut goals = None;
        if !goal_sensors.is_empty() {
            let of_rows = graph.input("goal of each row", [rows]);
            let count = graph.extent("goals");
            let declare = |&at: &usize| graph.input("goals", Shape::rows(count, &kinds[at].shape()));
            goals = Some(Goals { distinct: goal_sensors.iter().map(declare).collect(), of_rows });
        }

        let mut packing = None;
        if !lists.is_empty() {
            let counts = graph.input("entity counts", Shape::rows(rows, &[1]));
            let all = if let [only] = lists[..] { only } else { graph.extent("all entities") };
            let owners = graph.input("entity owners", [all]);
            let positions = lists.iter().map(|&list| graph.input("entity positions", [list])).collect();
            packing = Some(Packing { counts, owners, positions });
        }
        let feed = SensorFeed { kinds, packed: packing.is_some(), goals: goal_sensors };
        (ObservationBatch { rows, sensors, packing, goals }, feed)
    }
}

impl SensorFeed {
    /// `inputs` start at the first that [`ObservationBatch::declare`] declared.
    pub fn append(&self, inputs: &mut [Buffer], observations: &Observations, rows: Range<usize>) {
        let (sensors, mut rest) = inputs.split_at_mut(self.kinds.len());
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
        if !self.goals.is_empty() {
            let Some([of_rows, distinct @ ..]) = rest.split_off_mut(..1 + self.goals.len()) else {
                unreachable!("the goals were declared")
            };
            for row in rows.clone() {
                of_rows.push(self.find_goal(distinct, observations, row) as f32);
            }
        }
        if self.packed {
            self.append_packing(rest, observations, rows);
        }
    }

    fn append_packing(&self, inputs: &mut [Buffer], observations: &Observations, rows: Range<usize>) {
        let [counts, owners, positions @ ..] = inputs else { unreachable!("the packing was declared") };
        for row in rows {
            let columns = observations.columns.iter().zip(&self.kinds);
            let lists = columns.filter(|(_, kind)| matches!(kind, SensorKind::Entities { .. }));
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
        let own = || self.goals.iter().map(|&sensor| observations.columns[sensor].numbers(row..row + 1));
        let count = distinct[0].len() / self.kinds[self.goals[0]].count();
        let is_same =
            |&at: &usize| own().zip(&*distinct).all(|(own, all)| all[at * own.len()..].starts_with(&own));
        if let Some(found) = (0..count).rev().take(GOALS_SEARCHED).find(is_same) {
            return found;
        }
        for (all, own) in distinct.iter_mut().zip(own()) {
            all.extend_from_slice(&own);
        }
        count
    }
}
