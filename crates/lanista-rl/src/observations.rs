//! Compact storage for rows of observations.

use std::ops::Range;

use lanista_graph::Buffer;
use serde::{Deserialize, Serialize};

use crate::{BehaviorSpec, SensorKind};

/// An entity whose squares sum to less than this is padding.
pub(crate) const PADDING_BELOW: f32 = 0.01;

/// One column for each sensor. A row is complete once every column has had one push.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observations {
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// The numbers in a row or, for entities, in one entity.
    width: usize,
    data: Data,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Data {
    Floats(Vec<f32>),
    /// An image column stays like this for as long as every value is a byte over 255.
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Without the padding. Row `i` has the entities `bounds[i]..bounds[i + 1]`.
    Entities {
        values: Vec<f32>,
        bounds: Vec<usize>,
    },
}

fn from_byte(byte: u8) -> f32 {
    f32::from(byte) / 255.0
}

impl Observations {
    pub fn new(spec: &BehaviorSpec) -> Observations {
        let column = |kind: SensorKind| match kind {
            SensorKind::Vector { len } => Column { width: len, data: Data::Floats(Vec::new()) },
            SensorKind::Image { .. } => Column { width: kind.count(), data: Data::Bytes(Vec::new()) },
            SensorKind::Entities { features, .. } => {
                Column { width: features, data: Data::Entities { values: Vec::new(), bounds: vec![0] } }
            }
        };
        Observations { columns: spec.sensors.iter().map(|sensor| column(sensor.kind)).collect() }
    }

    /// Keeps the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        for Column { width, data } in &mut self.columns {
            match data {
                Data::Floats(values) => values.truncate(rows * *width),
                Data::Bytes(bytes) => bytes.truncate(rows * *width),
                Data::Entities { values, bounds } => {
                    bounds.truncate(rows + 1);
                    values.truncate(bounds[bounds.len() - 1] * *width);
                }
            }
        }
    }

    pub fn push_row(&mut self, from: &Observations, row: usize) {
        for (column, source) in self.columns.iter_mut().zip(&from.columns) {
            let range = source.range(row..row + 1);
            match (&source.data, &mut column.data) {
                (Data::Floats(values), Data::Floats(own)) => own.extend_from_slice(&values[range]),
                (Data::Bytes(bytes), _) => column.push_bytes(&bytes[range]),
                (Data::Floats(values) | Data::Entities { values, .. }, _) => column.push(&values[range]),
            }
        }
    }

    /// The sensor and position of a row's first NaN or infinity. All of them become zero.
    pub fn repair(&mut self, row: usize) -> Option<(usize, usize)> {
        let mut first = None;
        for (sensor, column) in self.columns.iter_mut().enumerate() {
            let range = column.range(row..row + 1);
            let (Data::Floats(values) | Data::Entities { values, .. }) = &mut column.data else { continue };
            if values[range.clone()].iter().fold(true, |finite, value| finite & value.is_finite()) {
                continue;
            }
            for (index, value) in values[range].iter_mut().enumerate().filter(|(_, value)| !value.is_finite())
            {
                (*value, first) = (0.0, first.or(Some((sensor, index))));
            }
        }
        first
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        for column in &mut self.columns {
            match &mut column.data {
                Data::Floats(values) | Data::Entities { values, .. } => values.shrink_to_fit(),
                Data::Bytes(bytes) => bytes.shrink_to_fit(),
            }
        }
    }

    /// Whether this holds exactly `rows` rows of `spec`, for data that comes from outside.
    pub(crate) fn holds(&self, spec: &BehaviorSpec, rows: usize) -> bool {
        let fits = |(column, sensor): (&Column, &crate::Sensor)| match (&column.data, sensor.kind) {
            (Data::Entities { values, bounds }, SensorKind::Entities { capacity, features }) => {
                let ordered =
                    bounds.windows(2).all(|pair| pair[1].checked_sub(pair[0]).is_some_and(|n| n <= capacity));
                let sized = bounds.len() == rows + 1 && bounds[0] == 0 && column.width == features;
                ordered && sized && values.len() == bounds[rows] * features
            }
            (Data::Entities { .. }, _) | (_, SensorKind::Entities { .. }) => false,
            (Data::Floats(values), kind) => {
                column.width == kind.count() && values.len() == rows * column.width
            }
            (Data::Bytes(bytes), kind) => column.width == kind.count() && bytes.len() == rows * column.width,
        };
        self.columns.len() == spec.sensors.len() && self.columns.iter().zip(&spec.sensors).all(fits)
    }
}

impl Column {
    /// Adds a row: a vector, a channels-last image, or entities with or without their padding.
    pub fn push(&mut self, row: &[f32]) {
        match &mut self.data {
            Data::Floats(values) => values.extend_from_slice(row),
            Data::Bytes(bytes) => {
                let start = bytes.len();
                // Adding 2^23 leaves the rounded value in the low bits, without a saturating cast.
                bytes.extend(row.iter().map(|value| (value * 255.0 + 8_388_608.0).to_bits() as u8));
                if !bytes[start..]
                    .iter()
                    .zip(row)
                    .fold(true, |exact, (&byte, &value)| exact & (from_byte(byte) == value))
                {
                    self.data = Data::Floats(
                        bytes[..start]
                            .iter()
                            .map(|&byte| from_byte(byte))
                            .chain(row.iter().copied())
                            .collect(),
                    );
                }
            }
            Data::Entities { values, bounds } => {
                let is_padding = |entity: &[f32]| entity.iter().map(|x| x * x).sum::<f32>() < PADDING_BELOW;
                row.chunks_exact(self.width)
                    .filter(|entity| !is_padding(entity))
                    .for_each(|entity| values.extend(entity));
                bounds.push(values.len() / self.width);
            }
        }
    }

    /// Adds a channels-last image whose values are these bytes over 255.
    pub fn push_bytes(&mut self, row: &[u8]) {
        match &mut self.data {
            Data::Bytes(bytes) => bytes.extend_from_slice(row),
            _ => self.push(&row.iter().map(|&byte| from_byte(byte)).collect::<Vec<_>>()),
        }
    }

    /// Appends the rows' numbers, without any padding.
    pub fn append_to(&self, rows: Range<usize>, out: &mut Buffer) {
        let range = self.range(rows);
        match &self.data {
            Data::Floats(values) | Data::Entities { values, .. } => out.extend_from_slice(&values[range]),
            Data::Bytes(bytes) => out
                .grow(range.len())
                .iter_mut()
                .zip(&bytes[range])
                .for_each(|(x, &byte)| *x = from_byte(byte)),
        }
    }

    /// The rows of a vector sensor.
    pub(crate) fn vectors(&self, rows: Range<usize>) -> &[f32] {
        if let Data::Floats(values) = &self.data { &values[self.range(rows)] } else { &[] }
    }

    pub(crate) fn entity_count(&self, row: usize) -> usize {
        if let Data::Entities { bounds, .. } = &self.data { bounds[row + 1] - bounds[row] } else { 0 }
    }

    fn range(&self, rows: Range<usize>) -> Range<usize> {
        let units = if let Data::Entities { bounds, .. } = &self.data {
            bounds[rows.start]..bounds[rows.end]
        } else {
            rows
        };
        units.start * self.width..units.end * self.width
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sensor;

    fn column(kind: SensorKind) -> Column {
        Observations::new(&BehaviorSpec { sensors: vec![Sensor::new(kind)], actions: Default::default() })
            .columns
            .remove(0)
    }

    fn read(column: &Column, rows: Range<usize>) -> Vec<f32> {
        let mut out = Buffer::default();
        column.append_to(rows, &mut out);
        out.to_vec()
    }

    #[test]
    fn images_stay_bytes_until_that_would_lose_something() {
        let exact: Vec<f32> = (0..=255).map(|byte| (f64::from(byte) / 255.0) as f32).collect();
        for odd in [0.5, -1.0 / 255.0, 256.0 / 255.0, 1e9] {
            let mut images = column(SensorKind::Image { height: 16, width: 16, channels: 1 });
            images.push(&exact);
            assert!(matches!(images.data, Data::Bytes(_)));
            images.push(&[odd; 256]);
            images.push_bytes(&[255; 256]);
            assert_eq!(read(&images, 0..3), [&exact[..], &[odd; 256], &[1.0; 256]].concat());
        }
    }

    #[test]
    fn padding_is_dropped_wherever_it_stands() {
        let mut entities = column(SensorKind::Entities { capacity: 3, features: 2 });
        [[0.0; 6], [0.05, 0.05, 1.0, 2.0, 0.0, 0.0]].iter().for_each(|row| entities.push(row));
        assert_eq!((entities.entity_count(0), read(&entities, 0..2)), (0, vec![1.0, 2.0]));
    }
}
