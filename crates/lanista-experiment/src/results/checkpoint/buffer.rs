//! A buffer's file: a first line, and then its experiences in the postcard encoding.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc32c::{Crc32cWriter, crc32c};
use lanista_rl::buffers::Experience;
use lanista_rl::env::{AgentId, BehaviorSpec, Column, ColumnData, Observations, SensorKind, Status};
use lanista_rl::rollout::{Mates, Totals, Trajectory};
use serde::{Deserialize, Serialize};

use super::{Header, MAX_FILE};
use crate::{Error, Result, bail, files};

/// The extension of a buffer's file.
pub const BUFFER_EXTENSION: &str = "buffer";
/// Format 1 has no first line, and none of its files can start with these bytes.
const FIRST_LINE: &[u8] = b"Lanista buffer 2\n";
/// In format 1 each trajectory is followed by these, without their names.
const FORMAT_1_ESTIMATES: [&str; 4] = ["returns", "advantages", "baselines", "critic memories"];

#[derive(Serialize, Deserialize)]
struct StoredExperience<'e> {
    trajectory: StoredTrajectory<'e>,
    estimates: Vec<(Cow<'e, str>, Cow<'e, [f32]>)>,
}

#[derive(Serialize, Deserialize)]
struct StoredTrajectory<'t> {
    player: u32,
    agent: i32,
    observations: Vec<StoredColumn<'t>>,
    actions: Cow<'t, [f32]>,
    log_probabilities: Cow<'t, [f32]>,
    allowed: Cow<'t, [bool]>,
    rewards: Cow<'t, [f32]>,
    memories: Cow<'t, [f32]>,
    #[serde(with = "StoredStatus")]
    ending: Status,
    #[serde(with = "StoredTotals")]
    totals: Totals,
    mate_ends: Cow<'t, [usize]>,
    mate_observations: Vec<StoredColumn<'t>>,
    mate_actions: Cow<'t, [f32]>,
    mate_rewards: Cow<'t, [f32]>,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn<'c> {
    /// The numbers in a row or, for entities, in one entity.
    width: usize,
    rows: StoredRows<'c>,
}

#[derive(Serialize, Deserialize)]
enum StoredRows<'r> {
    Floats(Cow<'r, [f32]>),
    Bytes(Cow<'r, serde_bytes::Bytes>),
    Entities { values: Cow<'r, [f32]>, bounds: Cow<'r, [usize]> },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Status")]
enum StoredStatus {
    Deciding,
    Ended,
    Interrupted,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Totals")]
struct StoredTotals {
    reward: f64,
    group_reward: f64,
    steps: u64,
    began: u64,
    outlived: bool,
}

impl Header {
    /// The files of its buffer, oldest steps first.
    pub fn buffer_paths(&self, checkpoint: &Path) -> Vec<PathBuf> {
        self.buffer.iter().map(|&checksum| buffer_path(checkpoint, checksum)).collect()
    }
}

pub(super) fn buffer_path(checkpoint: &Path, checksum: u32) -> PathBuf {
    checkpoint.with_file_name(format!("{checksum:08x}.{BUFFER_EXTENSION}"))
}

/// Writes one file of a buffer beside its checkpoint, and returns its checksum.
pub(super) fn write_segment(
    checkpoint: &Path,
    experiences: &[Arc<Experience>],
    spec: &BehaviorSpec,
) -> Result<u32> {
    let encode = |file: &mut dyn Write| {
        file.write_all(FIRST_LINE)?;
        for experience in experiences {
            let stored = StoredExperience {
                trajectory: StoredTrajectory::new(&experience.trajectory, spec),
                estimates: experience
                    .estimates()
                    .map(|(name, values)| (name.into(), values.into()))
                    .collect(),
            };
            file.write_all(&postcard::to_vec(&stored).map_err(io::Error::other)?)?;
        }
        Ok(())
    };
    let mut summer = Crc32cWriter::new(io::sink());
    encode(&mut summer).map_err(|cause: io::Error| Error::Encoding(cause.into()))?;
    files::replace_with(&buffer_path(checkpoint, summer.crc32c()), encode)?;
    Ok(summer.crc32c())
}

/// The buffer of the checkpoint at this path, which is empty if it has none.
pub fn read_buffer(checkpoint: &Path, header: &Header) -> Result<Vec<Arc<Experience>>> {
    let mut buffer = Vec::new();
    for &checksum in &header.buffer {
        let path = buffer_path(checkpoint, checksum);
        let bytes = files::read(&path, MAX_FILE)?;
        if crc32c(&bytes) != checksum {
            bail!("{} is damaged", path.display());
        }
        buffer.extend(decode_buffer(&bytes, &header.spec)?);
    }
    Ok(buffer)
}

/// A buffer of any released format, from the file's bytes and its checkpoint's spec.
pub fn decode_buffer(bytes: &[u8], spec: &BehaviorSpec) -> Result<Vec<Arc<Experience>>> {
    let is_format_1 = !bytes.starts_with(FIRST_LINE);
    let mut rest = bytes.strip_prefix(FIRST_LINE).unwrap_or(bytes);
    let mut buffer = Vec::new();
    while !rest.is_empty() {
        let stored;
        (stored, rest) = if is_format_1 { take_format_1(rest)? } else { postcard::take_from_bytes(rest)? };
        let mut experience = Experience::from(stored.trajectory.into_trajectory(spec)?);
        for (name, values) in stored.estimates {
            experience.set_estimate(name.into_owned(), values.into_owned());
        }
        buffer.push(Arc::new(experience));
    }
    Ok(buffer)
}

fn take_format_1(bytes: &[u8]) -> Result<(StoredExperience<'static>, &[u8])> {
    let ((trajectory, estimates), rest) = postcard::take_from_bytes::<(_, [Vec<f32>; 4])>(bytes)?;
    let named =
        FORMAT_1_ESTIMATES.into_iter().zip(estimates).map(|(name, values)| (name.into(), values.into()));
    Ok((StoredExperience { trajectory, estimates: named.collect() }, rest))
}

impl<'t> StoredTrajectory<'t> {
    fn new(trajectory: &'t Trajectory, spec: &BehaviorSpec) -> StoredTrajectory<'t> {
        let Trajectory {
            agent,
            observations,
            actions,
            log_probabilities,
            allowed,
            rewards,
            memories,
            ending,
            totals,
            mates,
        } = trajectory;
        StoredTrajectory {
            player: agent.player,
            agent: agent.id,
            observations: store_columns(observations, spec),
            actions: actions.into(),
            log_probabilities: log_probabilities.into(),
            allowed: allowed.into(),
            rewards: rewards.into(),
            memories: memories.into(),
            ending: *ending,
            totals: *totals,
            mate_ends: (&mates.ends).into(),
            mate_observations: store_columns(&mates.observations, spec),
            mate_actions: (&mates.actions).into(),
            mate_rewards: (&mates.rewards).into(),
        }
    }

    fn into_trajectory(self, spec: &BehaviorSpec) -> Result<Trajectory> {
        Ok(Trajectory {
            agent: AgentId { player: self.player, id: self.agent },
            observations: load_columns(self.observations, spec)?,
            actions: self.actions.into(),
            log_probabilities: self.log_probabilities.into(),
            allowed: self.allowed.into(),
            rewards: self.rewards.into(),
            memories: self.memories.into(),
            ending: self.ending,
            totals: self.totals,
            mates: Mates {
                ends: self.mate_ends.into(),
                observations: load_columns(self.mate_observations, spec)?,
                actions: self.mate_actions.into(),
                rewards: self.mate_rewards.into(),
            },
        })
    }
}

fn width(kind: SensorKind) -> usize {
    if let SensorKind::Entities { features, .. } = kind { features } else { kind.count() }
}

fn store_columns<'o>(observations: &'o Observations, spec: &BehaviorSpec) -> Vec<StoredColumn<'o>> {
    let mut stored = Vec::new();
    for (column, sensor) in observations.columns.iter().zip(&spec.sensors) {
        let rows = match column.data() {
            ColumnData::Floats(values) => StoredRows::Floats(values.into()),
            ColumnData::Bytes(bytes) => StoredRows::Bytes(Cow::Borrowed(serde_bytes::Bytes::new(bytes))),
            ColumnData::Entities { values, bounds } => {
                StoredRows::Entities { values: values.into(), bounds: bounds.into() }
            }
        };
        stored.push(StoredColumn { width: width(sensor.kind), rows });
    }
    stored
}

/// A trajectory without mates has no columns for them.
fn load_columns(stored: Vec<StoredColumn<'_>>, spec: &BehaviorSpec) -> Result<Observations> {
    let widths = spec.sensors.iter().map(|sensor| width(sensor.kind));
    if !stored.is_empty() && !stored.iter().map(|column| column.width).eq(widths) {
        bail!("the buffer has other sensors than its checkpoint");
    }
    let mut columns = Vec::new();
    for (column, sensor) in stored.into_iter().zip(&spec.sensors) {
        let data = match column.rows {
            StoredRows::Floats(values) => ColumnData::Floats(values.into()),
            StoredRows::Bytes(bytes) => ColumnData::Bytes(bytes.into_owned().into_vec()),
            StoredRows::Entities { values, bounds } => {
                ColumnData::Entities { values: values.into(), bounds: bounds.into() }
            }
        };
        columns.push(Column::from_data(sensor.kind, data));
    }
    Ok(Observations { columns })
}
