//! Reads `.onnx` models, and tells which checkpoint one was exported from.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use lanista_onnx::Model;
use lanista_onnx::proto::FLOAT;

use crate::files;
use crate::results::{checkpoint, python};
use crate::torch::Archive;

/// Protocol buffers cannot be larger.
pub const MAX_FILE: u64 = 2 << 30;

/// Every policy has one of these weights, every update changes it, and every export holds it unchanged.
pub(crate) const POLICY_HEADS: [&str; 2] = ["actor/mean/weight", "actor/branch/0/weight"];

/// Why a model cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file cannot be read from the disk.
    #[error(transparent)]
    Read(crate::Error),
    /// The file is damaged, or is something else.
    #[error("{}: {}", .0.display(), .1)]
    Malformed(PathBuf, lanista_onnx::Error),
    /// The file decodes, as an empty one does, but computes nothing.
    #[error("{} is not an ONNX model: it has no outputs", .0.display())]
    NoOutputs(PathBuf),
}

/// Reads a model of either trainer.
pub fn read(path: &Path) -> Result<Model, Error> {
    let bytes = files::read(path, MAX_FILE).map_err(Error::Read)?;
    let model = Model::from_bytes(bytes).map_err(|cause| Error::Malformed(path.to_owned(), cause))?;
    if model.graph.outputs.is_empty() {
        return Err(Error::NoOutputs(path.to_owned()));
    }
    Ok(model)
}

/// Whether a model has the policy of the `.safetensors` or `.pt` file at `path`.
pub fn is_exported_from(model: &Model, path: &Path) -> bool {
    if python::is_checkpoint(path) {
        return Archive::open(path).is_ok_and(|archive| archive.is_source_of(model));
    }
    let Ok((_, state)) = checkpoint::read(path) else { return false };
    let head = POLICY_HEADS.iter().find_map(|name| state.weights.find(name));
    head.is_some_and(|head| holds(model, state.weights.get(head).values()))
}

/// Whether all of `values` are among a model's weights, however an exporter has named and arranged those.
pub(crate) fn holds(model: &Model, values: &[f32]) -> bool {
    let mut missing: HashSet<u32> = values.iter().map(|value| value.to_bits()).collect();
    for tensor in model.graph.initializers.iter().filter(|tensor| tensor.data_type == FLOAT) {
        let (raw, _) = tensor.raw_data.as_chunks();
        for &bytes in raw {
            missing.remove(&u32::from_le_bytes(bytes));
        }
        for value in &tensor.float_data {
            missing.remove(&value.to_bits());
        }
    }
    missing.is_empty()
}
