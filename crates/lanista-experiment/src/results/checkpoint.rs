//! The checkpoint format: a safetensors file whose metadata holds the rest of the state as JSON.
//! `docs/checkpoints.md` describes it. What a released version wrote must open in every later one.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc32c::{Crc32cWriter, crc32c, crc32c_append};
use lanista_graph::{Param, Tensor, Weights};
use lanista_rl::settings::Settings;
use lanista_rl::{BehaviorSpec, Checkpoint, Course, Experience, Occasion, Progress, State};
use lanista_unity::Package;
use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorInfo};
use serde::{Deserialize, Serialize};

use crate::{Result, bail, files};

pub const EXTENSION: &str = "safetensors";
pub const BUFFER_EXTENSION: &str = "buffer";
const VERSION: u32 = 1;
const MAX_HEADER: u64 = 100 << 20;
const MAX_FILE: u64 = 16 << 30;
const MAX_BUFFER: u64 = 256 << 30;

/// Everything but the tensors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub behavior: String,
    pub package: Package,
    pub occasion: Occasion,
    /// Seconds since 1970.
    pub created: f64,
    pub reward: Option<f64>,
    pub spec: BehaviorSpec,
    pub settings: Settings,
    pub progress: Progress,
    pub course: Course,
    pub snapshots: usize,
    /// The checksum of the buffer's file, which is also in that file's name.
    pub buffer: Option<u32>,
}

impl Header {
    pub fn buffer_path(&self, checkpoint: &Path) -> Option<PathBuf> {
        self.buffer.map(|checksum| buffer_path(checkpoint, checksum))
    }
}

fn buffer_path(checkpoint: &Path, checksum: u32) -> PathBuf {
    checkpoint.with_file_name(format!("{checksum:08x}.{BUFFER_EXTENSION}"))
}

fn snapshot_name(slot: usize, param: &Param) -> String {
    format!("snapshot/{slot}/{}", param.name())
}

/// Of the header's text, then each tensor's name and data in the order of the names.
fn checksum<'t>(header: &str, tensors: impl Iterator<Item = (&'t str, &'t [u8])>) -> String {
    let sum = tensors.fold(crc32c(header.as_bytes()), |sum, (name, data)| {
        crc32c_append(crc32c_append(sum, name.as_bytes()), data)
    });
    format!("{sum:08x}")
}

/// Writes a checkpoint with its buffer. A run uses the checkpoint store, which puts the weights first.
pub fn write(path: &Path, behavior: &str, package: Package, checkpoint: &Checkpoint) -> Result<Header> {
    let buffer = &checkpoint.state.buffer;
    let checksum = if buffer.is_empty() { None } else { Some(write_buffer(path, buffer)?) };
    write_weights(path, behavior, package, checkpoint, checksum)
}

/// Writes all but the buffer. `buffer` is the checksum of one that is stored already.
pub(super) fn write_weights(
    path: &Path,
    behavior: &str,
    package: Package,
    checkpoint: &Checkpoint,
    buffer: Option<u32>,
) -> Result<Header> {
    let Checkpoint { state, course, occasion, reward } = checkpoint;
    let own = state.weights.iter().map(|(param, tensor)| (param.name().to_owned(), tensor));
    let past = state.snapshots.iter().enumerate().flat_map(|(slot, weights)| {
        weights.iter().map(move |(param, tensor)| (snapshot_name(slot, param), tensor))
    });
    let tensors: BTreeMap<String, &Tensor> = own.chain(past).collect();
    if let Some((name, _)) = tensors.iter().find(|(_, tensor)| !tensor.is_finite()) {
        bail!("{name} is NaN or infinite, so {} is not written", path.display());
    }
    let header = Header {
        behavior: behavior.to_owned(),
        package,
        occasion: *occasion,
        created: crate::now(),
        reward: reward.filter(|reward| reward.is_finite()),
        spec: state.model.spec.clone(),
        settings: state.model.settings.clone(),
        progress: state.progress.clone(),
        course: course.clone(),
        snapshots: state.snapshots.len(),
        buffer,
    };
    let (text, mut end) = (serde_json::to_string(&header)?, 0);
    let data = || {
        tensors.iter().map(|(name, tensor)| (name.as_str(), bytemuck::cast_slice::<f32, u8>(tensor.values())))
    };
    let layout = tensors.iter().map(|(name, tensor)| {
        let start = end;
        end += 4 * tensor.values().len();
        (
            name.clone(),
            TensorInfo { dtype: Dtype::F32, shape: tensor.shape().to_vec(), data_offsets: (start, end) },
        )
    });
    let entries =
        [("lanista_format", VERSION.to_string()), ("checksum", checksum(&text, data())), ("state", text)];
    let metadata =
        Metadata::new(Some(entries.map(|(key, value)| (key.to_owned(), value)).into()), layout.collect())?;
    let mut metadata = serde_json::to_vec(&metadata)?;
    metadata.resize(metadata.len().next_multiple_of(8), b' ');
    let write = |file: &mut dyn Write| {
        file.write_all(&(metadata.len() as u64).to_le_bytes())?;
        file.write_all(&metadata)?;
        data().try_for_each(|(_, data)| file.write_all(data))
    };
    files::replace_checked(path, write, |draft| read_header(draft).map(drop).map_err(io::Error::other))?;
    Ok(header)
}

/// Writes a buffer beside its checkpoint, and returns its checksum.
pub(super) fn write_buffer(checkpoint: &Path, buffer: &[Arc<Experience>]) -> Result<u32> {
    let encode = |file: &mut dyn Write| {
        buffer.iter().try_for_each(|experience| {
            file.write_all(&postcard::to_stdvec(experience).map_err(io::Error::other)?)
        })
    };
    let mut summer = Crc32cWriter::new(io::sink());
    encode(&mut summer)?;
    files::replace_with(&buffer_path(checkpoint, summer.crc32c()), encode)?;
    Ok(summer.crc32c())
}

/// Reads no tensors, and so does not notice damage among them.
pub fn read_header(path: &Path) -> Result<Header> {
    let attempt = || -> Result<Header> {
        let (mut file, mut len, mut metadata) = (File::open(path)?, [0; 8], Vec::new());
        file.read_exact(&mut len)?;
        file.take(u64::from_le_bytes(len).min(MAX_HEADER)).read_to_end(&mut metadata)?;
        parse_header(serde_json::from_slice::<Metadata>(&metadata)?.metadata())
    };
    attempt().map_err(unusable(path))
}

fn parse_header(metadata: &Option<HashMap<String, String>>) -> Result<Header> {
    let entry = |key: &str| {
        metadata.as_ref().and_then(|entries| entries.get(key)).ok_or("it was not written by Lanista")
    };
    match entry("lanista_format")?.parse()? {
        VERSION => Ok(serde_json::from_str(entry("state")?)?),
        later => Err(TooNew(later).into()),
    }
}

/// Unlike damage, this is no reason to fall back on an earlier checkpoint.
#[derive(Debug)]
pub struct TooNew(u32);

impl std::fmt::Display for TooNew {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "a checkpoint is in format {}, and this Lanista reads up to {VERSION}; update Lanista",
            self.0
        )
    }
}

impl std::error::Error for TooNew {}

fn unusable(path: &Path) -> impl FnOnce(lanista_rl::Cause) -> lanista_rl::Cause {
    move |cause| {
        if cause.is::<TooNew>() {
            cause
        } else {
            format!("{} is not a whole Lanista checkpoint ({cause})", path.display()).into()
        }
    }
}

/// Checks the file against its checksum.
pub fn verify(path: &Path) -> Result<Header> {
    open(&files::read(path, MAX_FILE)?).map(|(header, _)| header).map_err(unusable(path))
}

pub fn read(path: &Path) -> Result<(Header, State)> {
    decode(&files::read(path, MAX_FILE)?).map_err(unusable(path))
}

fn open(bytes: &[u8]) -> Result<(Header, SafeTensors<'_>)> {
    let ((_, metadata), file) = (SafeTensors::read_metadata(bytes)?, SafeTensors::deserialize(bytes)?);
    let header = parse_header(metadata.metadata())?;
    let entry = |key: &str| {
        metadata.metadata().as_ref().and_then(|entries| entries.get(key)).map_or("", String::as_str)
    };
    let tensors: BTreeMap<&str, &[u8]> = file.iter().map(|(name, view)| (name, view.data())).collect();
    if checksum(entry("state"), tensors.into_iter()) != entry("checksum") {
        bail!("its contents do not match their checksum");
    }
    Ok((header, file))
}

pub fn decode(bytes: &[u8]) -> Result<(Header, State)> {
    let (header, file) = open(bytes)?;
    if State::least_parameters(&header.spec, &header.settings) > bytes.len() as f64 {
        bail!("its settings need more weights than it has");
    }
    let mut state = State::unchecked(header.spec.clone(), header.settings.clone(), header.progress.seed)?;
    let fill = |weights: &mut Weights, params: &[Param], name: &dyn Fn(&Param) -> String| -> Result<()> {
        for param in params {
            let view = file.tensor(&name(param))?;
            if (view.dtype(), view.shape()) != (Dtype::F32, param.shape()) {
                bail!("{} has the wrong shape", param.name());
            }
            bytemuck::cast_slice_mut(weights.get_mut(param).values_mut()).copy_from_slice(view.data());
        }
        Ok(())
    };
    let (all, policy) = (state.weights.params().to_vec(), &state.model.policy_params);
    fill(&mut state.weights, &all, &|param| param.name().to_owned())?;
    for slot in 0..header.snapshots {
        let mut snapshot = state.weights.only(policy);
        fill(&mut snapshot, policy, &|param| snapshot_name(slot, param))?;
        state.snapshots.push(snapshot);
    }
    if !header.progress.moments.0.iter().map(Vec::len).eq(state.progress.moments.0.iter().map(Vec::len)) {
        bail!("its normaliser does not match its sensors");
    }
    state.progress = header.progress.clone();
    Ok((header, state))
}

pub fn read_buffer(checkpoint: &Path, header: &Header) -> Result<Vec<Arc<Experience>>> {
    let Some(path) = header.buffer_path(checkpoint) else { return Ok(Vec::new()) };
    let bytes = files::read(&path, MAX_BUFFER)?;
    if Some(crc32c(&bytes)) != header.buffer {
        bail!("{} is damaged", path.display());
    }
    decode_buffer(&bytes)
}

pub fn decode_buffer(mut bytes: &[u8]) -> Result<Vec<Arc<Experience>>> {
    let mut buffer = Vec::new();
    while !bytes.is_empty() {
        let (experience, rest) = postcard::take_from_bytes(bytes)?;
        buffer.push(experience);
        bytes = rest;
    }
    Ok(buffer)
}
