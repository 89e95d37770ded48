//! The checkpoint format: a safetensors file whose metadata holds the rest of the state as JSON.
//!
//! `docs/checkpoints.md` describes it. What a released version wrote must open in every later one, so the stored
//! form has types of its own, which change only with the format's number.

mod buffer;
mod format1;
mod header;
mod segments;
mod tensors;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use crc32c::{crc32c, crc32c_append};
use lanista_rl::model::Model;
use lanista_rl::state::{Checkpoint, State};
use lanista_unity::Package;
use safetensors::tensor::{Metadata, SafeTensors, TensorInfo};

pub use self::buffer::{BUFFER_EXTENSION, decode_buffer, read_buffer};
pub use self::header::Header;
pub(super) use self::segments::Segments;
use self::tensors::Tensors;
use crate::{Error, Result, bail, files};

/// The extension of a checkpoint's file.
pub const EXTENSION: &str = "safetensors";
/// The format that is written.
pub(crate) const FORMAT: u32 = 3;
/// The limit of safetensors itself.
const MAX_HEADER: u64 = 100_000_000;
/// More than the memory of any machine that could have written it.
const MAX_FILE: u64 = 16 << 40;

/// Writes a checkpoint with its buffer. A run uses the checkpoint store, which puts the weights first.
pub fn write(path: &Path, behavior: &str, package: Package, checkpoint: &Checkpoint) -> Result<Header> {
    let checksums = Segments::default().write(path, &checkpoint.state)?;
    write_weights(path, behavior, package, checkpoint, checksums)
}

/// Writes all but the buffer. `buffer` has the checksums of one that is stored already.
pub(super) fn write_weights(
    path: &Path,
    behavior: &str,
    package: Package,
    checkpoint: &Checkpoint,
    buffer: Vec<u32>,
) -> Result<Header> {
    let state = &checkpoint.state;
    let mut all_weights = state.snapshots.iter().chain([&state.weights]).flat_map(|weights| weights.iter());
    if let Some((param, _)) = all_weights.find(|(_, tensor)| !tensor.is_finite()) {
        bail!("{} is NaN or infinite, so {} is not written", param.name(), path.display());
    }
    let header = Header::new(behavior, package, checkpoint, buffer);
    let text = header.to_json()?;
    let Tensors(tensors) = Tensors::of(state);

    let mut layout = Vec::new();
    let mut sum = crc32c(text.as_bytes());
    let mut end = 0;
    for (name, tensor) in &tensors {
        let start = end;
        sum = crc32c_append(sum, name.as_bytes());
        for part in &tensor.parts {
            sum = crc32c_append(sum, part);
            end += part.len();
        }
        let info =
            TensorInfo { dtype: tensor.dtype, shape: tensor.shape.clone(), data_offsets: (start, end) };
        layout.push((name.clone(), info));
    }
    let entries =
        [("lanista_format", FORMAT.to_string()), ("checksum", format!("{sum:08x}")), ("state", text)];
    let entries = entries.map(|(key, value)| (key.to_owned(), value));
    let mut metadata = serde_json::to_vec(&Metadata::new(Some(entries.into()), layout)?)?;
    metadata.resize(metadata.len().next_multiple_of(8), b' ');

    let write = |file: &mut dyn Write| {
        file.write_all(&(metadata.len() as u64).to_le_bytes())?;
        file.write_all(&metadata)?;
        tensors.values().flat_map(|tensor| &tensor.parts).try_for_each(|part| file.write_all(part))
    };
    files::replace_checked(path, write, |draft| read_header(draft).map(drop).map_err(io::Error::other))?;
    Ok(header)
}

/// Reads no tensors, and so does not notice damage among them.
pub fn read_header(path: &Path) -> Result<Header> {
    let read_metadata = || {
        let mut file = File::open(path)?;
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let mut metadata = Vec::new();
        file.take(u64::from_le_bytes(length).min(MAX_HEADER)).read_to_end(&mut metadata).map(|_| metadata)
    };
    let attempt = || {
        let metadata = read_metadata().map_err(files::failed("read", path))?;
        Entries::new(&serde_json::from_slice(&metadata)?)?.header()
    };
    attempt().map_err(unusable(path))
}

/// Checks the file against its checksum.
pub fn verify(path: &Path) -> Result<Header> {
    open(&read_bytes(path)?).and_then(|(entries, _)| entries.header()).map_err(unusable(path))
}

/// A checkpoint of any released format, without its buffer.
pub fn read(path: &Path) -> Result<(Header, State)> {
    decode(&read_bytes(path)?).map_err(unusable(path))
}

/// As [`read`], from the file's bytes.
pub fn decode(bytes: &[u8]) -> Result<(Header, State)> {
    let (entries, file) = open(bytes)?;
    let header = entries.header()?;
    // Nothing is allocated for weights that the file does not have.
    for param in Model::shapes(&header.spec, &header.settings)?.params() {
        if file.tensor(param.name())?.shape() != param.shape() {
            bail!("{} has the wrong shape", param.name());
        }
    }
    let mut state = State::unchecked(header.spec.clone(), header.settings.clone(), header.progress.seed)?;
    state.progress = header.progress.clone();
    tensors::fill(&mut state.weights, &file, |name| name.to_owned())?;
    match entries.format {
        1 => format1::fill_rest(&mut state, &entries.state, &file)?,
        _ => tensors::fill_rest(&mut state, header.snapshots, &file)?,
    }
    Ok((header, state))
}

/// The header comes first, so that a huge file of some other kind is refused without reading it.
fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    read_header(path)?;
    files::read(path, MAX_FILE)
}

/// The entries of a file's metadata.
struct Entries {
    format: u32,
    state: String,
    checksum: String,
}

impl Entries {
    fn new(metadata: &Metadata) -> Result<Entries> {
        let all: Option<&HashMap<String, String>> = metadata.metadata().as_ref();
        let entry = |key: &str| all.and_then(|all| all.get(key)).ok_or("it was not written by Lanista");
        match entry("lanista_format")?.parse()? {
            0 => bail!("it was not written by Lanista"),
            format @ ..=FORMAT => {
                Ok(Entries { format, state: entry("state")?.clone(), checksum: entry("checksum")?.clone() })
            }
            later => Err(Error::TooNew(later)),
        }
    }

    fn header(&self) -> Result<Header> {
        if self.format == 1 { format1::header(&self.state) } else { Header::from_json(&self.state) }
    }
}

fn open(bytes: &[u8]) -> Result<(Entries, SafeTensors<'_>)> {
    let (_, metadata) = SafeTensors::read_metadata(bytes)?;
    let entries = Entries::new(&metadata)?;
    let file = SafeTensors::deserialize(bytes)?;
    let mut names = file.names();
    names.sort_unstable();
    let mut sum = crc32c(entries.state.as_bytes());
    for name in names {
        sum = crc32c_append(crc32c_append(sum, name.as_bytes()), file.tensor(name)?.data());
    }
    if format!("{sum:08x}") != entries.checksum {
        bail!("its contents do not match their checksum");
    }
    Ok((entries, file))
}

fn unusable(path: &Path) -> impl FnOnce(Error) -> Error {
    move |cause| match cause {
        Error::TooNew(_) => cause,
        _ => Error::Damaged { path: path.to_owned(), cause: cause.into() },
    }
}
