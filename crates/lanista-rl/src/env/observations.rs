//! Compact storage for rows of observations.

use std::borrow::Cow;
use std::ops::Range;

use lanista_graph::Buffer;
use serde::{Deserialize, Serialize};

use super::spec::{BehaviorSpec, SensorKind};

/// An entity whose squares sum to less than this is padding.
pub(crate) const PADDING_BELOW: f32 = 0.01;

/// Rows of observations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observations {
    /// One for each sensor. A row is complete once every column has had one push.
    pub columns: Vec<Column>,
}

/// The observations of one sensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    kind: SensorKind,
    data: ColumnData,
}

/// How a [`Column`] holds its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnData {
    /// One row after another.
    Floats(Vec<f32>),
    /// An image column stays like this for as long as every value is a byte over 255.
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Lists of entities, without their padding.
    Entities {
        /// One entity after another.
        values: Vec<f32>,
        /// Row `i` has the entities `bounds[i]..bounds[i + 1]`.
        bounds: Vec<usize>,
    },
}

/// An observation that does not have its sensor's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an observation has {length} values, but its sensor is {kind}")]
pub struct RowLengthError {
    /// The values that were given.
    pub length: usize,
    /// The sensor's shape.
    pub kind: SensorKind,
}

fn from_byte(byte: u8) -> f32 {
    f32::from(byte) / 255.0
}

/// Adding 2^23 leaves the rounded value in the low bits, which vectorises where a saturating cast does not.
fn to_byte(value: f32) -> u8 {
    (value * 255.0 + 8_388_608.0).to_bits() as u8
}

impl Observations {
    /// No rows yet.
    pub fn new(spec: &BehaviorSpec) -> Observations {
        Observations { columns: spec.sensors.iter().map(|sensor| Column::new(sensor.kind)).collect() }
    }

    /// Keeps the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        for column in &mut self.columns {
            let width = column.width();
            match &mut column.data {
                ColumnData::Floats(values) => values.truncate(rows * width),
                ColumnData::Bytes(bytes) => bytes.truncate(rows * width),
                ColumnData::Entities { values, bounds } => {
                    bounds.truncate(rows + 1);
                    values.truncate(bounds.last().map_or(0, |entities| entities * width));
                }
            }
        }
    }

    /// Adds a row of other observations of the same sensors.
    pub fn push_row(&mut self, from: &Observations, row: usize) {
        for (column, source) in self.columns.iter_mut().zip(&from.columns) {
            let range = source.range(row..row + 1);
            match &source.data {
                ColumnData::Bytes(bytes) => column.append_bytes(&bytes[range]),
                ColumnData::Floats(values) | ColumnData::Entities { values, .. } => {
                    column.append(&values[range])
                }
            }
        }
    }

    /// Sets a row's NaNs and infinities to zero, and returns the sensor and position of the first.
    pub fn repair(&mut self, row: usize) -> Option<(usize, usize)> {
        let mut first = None;
        for (sensor, column) in self.columns.iter_mut().enumerate() {
            let range = column.range(row..row + 1);
            let (ColumnData::Floats(values) | ColumnData::Entities { values, .. }) = &mut column.data else {
                continue;
            };
            // Without an early exit, this vectorises.
            if values[range.clone()].iter().fold(true, |finite, value| finite & value.is_finite()) {
                continue;
            }
            for (index, value) in values[range].iter_mut().enumerate() {
                if !value.is_finite() {
                    *value = 0.0;
                    first.get_or_insert((sensor, index));
                }
            }
        }
        first
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        for column in &mut self.columns {
            match &mut column.data {
                ColumnData::Floats(values) | ColumnData::Entities { values, .. } => values.shrink_to_fit(),
                ColumnData::Bytes(bytes) => bytes.shrink_to_fit(),
            }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let bytes = |column: &Column| match &column.data {
            ColumnData::Floats(values) => size_of_val(&values[..]),
            ColumnData::Bytes(bytes) => bytes.len(),
            ColumnData::Entities { values, bounds } => size_of_val(&values[..]) + size_of_val(&bounds[..]),
        };
        self.columns.iter().map(|column| size_of::<Column>() + bytes(column)).sum()
    }

    /// Whether this holds exactly `rows` rows of `spec`, for data that comes from outside.
    pub(crate) fn holds(&self, spec: &BehaviorSpec, rows: usize) -> bool {
        let mut pairs = self.columns.iter().zip(&spec.sensors);
        self.columns.len() == spec.sensors.len()
            && pairs.all(|(column, sensor)| column.kind == sensor.kind && column.holds(rows))
    }

    /// The fewest bytes that one row of `spec` can take.
    pub(crate) fn least_row_bytes(spec: &BehaviorSpec) -> usize {
        let bytes = |kind: SensorKind| match kind {
            SensorKind::Vector { len } => size_of::<f32>() * len,
            SensorKind::Image { .. } => kind.count(),
            SensorKind::Entities { .. } => size_of::<usize>(),
        };
        spec.sensors.iter().map(|sensor| bytes(sensor.kind)).sum()
    }
}

impl Column {
    fn new(kind: SensorKind) -> Column {
        let data = match kind {
            SensorKind::Vector { .. } => ColumnData::Floats(Vec::new()),
            SensorKind::Image { .. } => ColumnData::Bytes(Vec::new()),
            SensorKind::Entities { .. } => ColumnData::Entities { values: Vec::new(), bounds: vec![0] },
        };
        Column { kind, data }
    }

    /// Stored rows. They are checked against the sensor when a behaviour takes them.
    pub fn from_data(kind: SensorKind, data: ColumnData) -> Column {
        Column { kind, data }
    }

    /// The rows, for storing them.
    pub fn data(&self) -> &ColumnData {
        &self.data
    }

    /// Adds a row: a vector, a channels-last image, or entities with or without their padding.
    pub fn push(&mut self, row: &[f32]) -> Result<(), RowLengthError> {
        self.check_length(row.len())?;
        self.append(row);
        Ok(())
    }

    /// Adds a channels-last image whose values are these bytes over 255.
    pub fn push_bytes(&mut self, row: &[u8]) -> Result<(), RowLengthError> {
        self.check_length(row.len())?;
        self.append_bytes(row);
        Ok(())
    }

    /// Appends the rows' numbers to `out`, without any padding.
    pub fn append_to(&self, rows: Range<usize>, out: &mut Buffer) {
        let range = self.range(rows);
        match &self.data {
            ColumnData::Floats(values) | ColumnData::Entities { values, .. } => {
                out.extend_from_slice(&values[range])
            }
            ColumnData::Bytes(bytes) => {
                for (value, &byte) in out.grow(range.len()).iter_mut().zip(&bytes[range]) {
                    *value = from_byte(byte);
                }
            }
        }
    }

    /// The rows' numbers, without any padding.
    pub(crate) fn numbers(&self, rows: Range<usize>) -> Cow<'_, [f32]> {
        let range = self.range(rows);
        match &self.data {
            ColumnData::Floats(values) | ColumnData::Entities { values, .. } => values[range].into(),
            ColumnData::Bytes(bytes) => bytes[range].iter().map(|&byte| from_byte(byte)).collect(),
        }
    }

    pub(crate) fn entity_count(&self, row: usize) -> usize {
        if let ColumnData::Entities { bounds, .. } = &self.data { bounds[row + 1] - bounds[row] } else { 0 }
    }

    fn check_length(&self, length: usize) -> Result<(), RowLengthError> {
        let fits = match self.kind {
            SensorKind::Entities { features, .. } => {
                features > 0 && length.is_multiple_of(features) && length <= self.kind.count()
            }
            kind => length == kind.count(),
        };
        if fits { Ok(()) } else { Err(RowLengthError { length, kind: self.kind }) }
    }

    fn append(&mut self, row: &[f32]) {
        let width = self.width();
        match &mut self.data {
            ColumnData::Floats(values) => values.extend_from_slice(row),
            ColumnData::Bytes(bytes) => {
                let start = bytes.len();
                bytes.extend(row.iter().map(|&value| to_byte(value)));
                let pairs = bytes[start..].iter().zip(row);
                let is_exact = pairs.fold(true, |exact, (&byte, &value)| exact & (from_byte(byte) == value));
                if !is_exact {
                    let earlier = bytes[..start].iter().map(|&byte| from_byte(byte));
                    self.data = ColumnData::Floats(earlier.chain(row.iter().copied()).collect());
                }
            }
            ColumnData::Entities { values, bounds } => {
                for entity in row.chunks_exact(width) {
                    let is_padding = entity.iter().map(|x| x * x).sum::<f32>() < PADDING_BELOW;
                    if !is_padding {
                        values.extend_from_slice(entity);
                    }
                }
                bounds.push(values.len() / width);
            }
        }
    }

    fn append_bytes(&mut self, row: &[u8]) {
        match &mut self.data {
            ColumnData::Bytes(bytes) => bytes.extend_from_slice(row),
            _ => self.append(&row.iter().map(|&byte| from_byte(byte)).collect::<Vec<_>>()),
        }
    }

    /// The numbers in a row or, for entities, in one entity.
    fn width(&self) -> usize {
        match self.kind {
            SensorKind::Entities { features, .. } => features,
            kind => kind.count(),
        }
    }

    fn range(&self, rows: Range<usize>) -> Range<usize> {
        let units = match &self.data {
            ColumnData::Entities { bounds, .. } => bounds[rows.start]..bounds[rows.end],
            _ => rows,
        };
        units.start * self.width()..units.end * self.width()
    }

    fn holds(&self, rows: usize) -> bool {
        let fills = |units: usize, len: usize| units.checked_mul(self.width()) == Some(len);
        match (&self.data, self.kind) {
            (ColumnData::Entities { values, bounds }, SensorKind::Entities { capacity, .. }) => {
                let fits =
                    |pair: &[usize]| pair[1].checked_sub(pair[0]).is_some_and(|count| count <= capacity);
                bounds.len() == rows + 1
                    && bounds[0] == 0
                    && bounds.windows(2).all(fits)
                    && fills(bounds[rows], values.len())
            }
            (ColumnData::Floats(values), SensorKind::Vector { .. } | SensorKind::Image { .. }) => {
                fills(rows, values.len())
            }
            (ColumnData::Bytes(bytes), SensorKind::Image { .. }) => fills(rows, bytes.len()),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(column: &Column, rows: Range<usize>) -> Vec<f32> {
        let mut out = Buffer::default();
        column.append_to(rows, &mut out);
        out.to_vec()
    }

    #[test]
    fn images_stay_bytes_until_that_would_lose_something() {
        let exact: Vec<f32> = (0..=255).map(|byte| (f64::from(byte) / 255.0) as f32).collect();
        for odd in [0.5, -1.0 / 255.0, 256.0 / 255.0, 1e9] {
            let mut images = Column::new(SensorKind::Image { height: 16, width: 16, channels: 1 });
            images.push(&exact).unwrap();
            assert!(matches!(images.data, ColumnData::Bytes(_)));
            images.push(&[odd; 256]).unwrap();
            images.push_bytes(&[255; 256]).unwrap();
            assert_eq!(read(&images, 0..3), [&exact[..], &[odd; 256], &[1.0; 256]].concat());
        }
    }

    #[test]
    fn padding_is_dropped_wherever_it_stands() {
        let mut entities = Column::new(SensorKind::Entities { capacity: 3, features: 2 });
        entities.push(&[0.0; 6]).unwrap();
        entities.push(&[0.05, 0.05, 1.0, 2.0, 0.0, 0.0]).unwrap();
        assert_eq!(entities.entity_count(0), 0);
        assert_eq!(read(&entities, 0..2), [1.0, 2.0]);
    }

    #[test]
    fn a_row_of_the_wrong_length_is_refused_and_leaves_nothing_behind() {
        let cases = [
            (SensorKind::Vector { len: 2 }, 3),
            (SensorKind::Image { height: 2, width: 2, channels: 1 }, 3),
            (SensorKind::Entities { capacity: 2, features: 2 }, 3),
            (SensorKind::Entities { capacity: 2, features: 2 }, 6),
            (SensorKind::Entities { capacity: 2, features: 0 }, 0),
        ];
        for (kind, length) in cases {
            let mut column = Column::new(kind);
            assert_eq!(column.push(&vec![1.0; length]), Err(RowLengthError { length, kind }));
            assert_eq!(column.push_bytes(&vec![1; length]), Err(RowLengthError { length, kind }));
            assert!(column.holds(0));
        }
    }
}
