//! The zip file that `torch.save` writes, holding a dictionary of modules.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lanista_graph::Tensor;
use zip::ZipArchive;

use super::error::{Error, Result};
use super::pickle::{Id, Object, Pickle};
use crate::files;

const MAX_FILE: u64 = 8 << 30;
const MAX_PICKLE: u64 = 16 << 20;
const MAX_TENSORS: usize = 100_000;
const MAX_RANK: usize = 8;
const MAX_NAME: usize = 512;
/// Adam keeps at most four values for a parameter, so the rest of a longer list is not searched.
const MAX_ADAM_FIELDS: usize = 8;

/// A tensor that has not been read yet.
#[derive(Clone, Debug)]
pub struct Stored {
    pub shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
    entry: String,
    is_integer: bool,
}

/// Adam's state for one parameter.
pub struct Moments {
    pub steps: f64,
    pub mean: Stored,
    pub mean_square: Stored,
}

/// A checkpoint of `mlagents-learn`.
pub struct Archive {
    path: Option<PathBuf>,
    zip: RefCell<ZipArchive<Cursor<Vec<u8>>>>,
    len: usize,
    /// Each module's tensors, in the order of its state dictionary.
    pub(super) modules: HashMap<String, IndexMap<String, Stored>>,
    /// Each optimiser's state, by the position of the parameter.
    pub(super) optimizers: HashMap<String, HashMap<usize, Moments>>,
}

impl Archive {
    /// Reads a file, and remembers where its model is to be looked for.
    pub fn open(path: &Path) -> Result<Archive> {
        let bytes = files::read(path, MAX_FILE).map_err(Error::Read)?;
        let archive = Archive::parse(bytes)
            .map_err(|cause| Error::NotACheckpoint { path: path.to_owned(), cause: Box::new(cause) })?;
        Ok(Archive { path: Some(path.to_owned()), ..archive })
    }

    /// Reads the names and shapes of a file's tensors.
    pub fn parse(bytes: Vec<u8>) -> Result<Archive> {
        let len = bytes.len();
        let mut zip = ZipArchive::new(Cursor::new(bytes))?;
        let folder = (0..zip.len())
            .filter_map(|index| zip.name_for_index(index)?.ok())
            .find_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()))
            .ok_or(Error::Damaged("it holds no pickle"))?;
        let mut bytes = Vec::new();
        zip.by_name(&format!("{folder}data.pkl"))?.take(MAX_PICKLE).read_to_end(&mut bytes)?;
        let pickle = Pickle::parse(&bytes)?;

        let mut archive =
            Archive { path: None, zip: zip.into(), len, modules: HashMap::new(), optimizers: HashMap::new() };
        let name_of = |id| pickle.text(id).filter(|name| name.len() <= MAX_NAME).map(str::to_owned);
        let mut count = 0;
        for &(name, module) in pickle.entries(pickle.root) {
            let name = name_of(name).unwrap_or_default();
            let entries = pickle.entries(module);
            let adam = pickle.get(module, "state").map_or(&[][..], |state| pickle.entries(state));
            count += 1 + entries.len() + adam.len();
            if count > MAX_TENSORS {
                return Err(Error::TooLarge { limit: MAX_TENSORS, things: "tensors" });
            }
            let moments = adam.iter().filter_map(|&(position, state)| {
                Some((pickle.size(position)?, archive.parse_moments(&pickle, state, &folder)?))
            });
            let moments = moments.collect();
            archive.optimizers.insert(name.clone(), moments);
            let tensors = entries
                .iter()
                .filter_map(|&(key, value)| Some((name_of(key)?, stored(&pickle, value, &folder)?)));
            archive.modules.insert(name, tensors.collect());
        }
        if archive.modules.get("Policy").is_none_or(IndexMap::is_empty) {
            return Err(Error::Damaged("it holds no policy"));
        }
        Ok(archive)
    }

    fn parse_moments(&self, pickle: &Pickle<'_>, state: Id, folder: &str) -> Option<Moments> {
        let field = |key: &str| {
            let mut fields = pickle.entries(state).iter().take(MAX_ADAM_FIELDS);
            fields.find(|&&(own, _)| pickle.text(own) == Some(key)).map(|&(_, value)| value)
        };
        let tensor = |key: &str| stored(pickle, field(key)?, folder);
        // Which of these it is depends on the version of PyTorch.
        let steps = match pickle.objects[field("step")?] {
            Object::Int(steps) => steps as f64,
            Object::Float(steps) => steps,
            _ => self.number(&tensor("step")?).ok()?,
        };
        Some(Moments { steps, mean: tensor("exp_avg")?, mean_square: tensor("exp_avg_sq")? })
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(super) fn get(&self, module: &str, key: &str) -> Option<&Stored> {
        self.modules.get(module)?.get(key)
    }

    /// The size of the file, which bounds the size of its tensors.
    pub(super) fn byte_len(&self) -> usize {
        self.len
    }

    pub(super) fn tensor(&self, stored: &Stored) -> Result<Tensor> {
        let bytes = self.bytes(stored)?;
        let values: Vec<f32> = if stored.is_integer {
            bytes.as_chunks().0.iter().map(|&element| i64::from_le_bytes(element) as f32).collect()
        } else {
            bytes.as_chunks().0.iter().map(|&element| f32::from_le_bytes(element)).collect()
        };
        let mut tensor = Tensor::zeros(&stored.shape);
        Tensor::gather_strided(&values, &stored.shape, &stored.strides, tensor.values_mut());
        if !tensor.is_finite() {
            return Err(Error::NotFinite);
        }
        Ok(tensor)
    }

    /// A tensor's first element, exactly.
    pub(super) fn number(&self, stored: &Stored) -> Result<f64> {
        let bytes = self.bytes(stored)?;
        let number = if stored.is_integer {
            bytes.first_chunk().map(|&x| i64::from_le_bytes(x) as f64)
        } else {
            bytes.first_chunk().map(|&x| f32::from_le_bytes(x).into())
        };
        number
            .filter(|number| (0.0..1e18).contains(number))
            .ok_or(Error::Damaged("a counter in it is damaged"))
    }

    /// The bytes from a tensor's first element to its last.
    fn bytes(&self, stored: &Stored) -> Result<Vec<u8>> {
        const CUT_SHORT: Error = Error::Damaged("a tensor in it is cut short");
        let element_size = if stored.is_integer { 8 } else { 4 };
        let start = stored.offset.saturating_mul(element_size);
        let end = stored.offset.saturating_add(stored.span()).saturating_mul(element_size);
        let count = stored.shape.iter().fold(1_usize, |count, &len| count.saturating_mul(len.max(1)));
        if end.max(count) > self.len {
            return Err(CUT_SHORT);
        }
        let mut bytes = Vec::new();
        // Asking for one byte more reaches the entry's end, where its checksum is verified.
        self.zip.borrow_mut().by_name(&stored.entry)?.take(end as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes.get(start..end).ok_or(CUT_SHORT)?.to_vec())
    }
}

impl Stored {
    /// How many elements of its storage lie from its first to its last.
    fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let axes = self.shape.iter().zip(&self.strides);
        axes.fold(1, |span, (len, &stride)| span.saturating_add((len - 1).saturating_mul(stride)))
    }
}

/// Recognises `_rebuild_tensor_v2(storage, offset, shape, strides, ...)`.
fn stored(pickle: &Pickle<'_>, id: Id, folder: &str) -> Option<Stored> {
    let Object::Call("_rebuild_tensor_v2", arguments) = pickle.objects[id] else { return None };
    let &[storage, offset, shape, strides, ..] = pickle.items(arguments) else { return None };
    let Object::Persistent(storage) = pickle.objects[storage] else { return None };
    let &[_, kind, key, ..] = pickle.items(storage) else { return None };
    let is_integer = match pickle.objects[kind] {
        Object::Global("FloatStorage") => false,
        Object::Global("LongStorage") => true,
        _ => return None,
    };
    let sizes = |list| {
        pickle
            .items(list)
            .iter()
            .take(MAX_RANK + 1)
            .map(|&item| pickle.size(item))
            .collect::<Option<Vec<usize>>>()
    };
    let shape = sizes(shape)?;
    let strides = sizes(strides)?;
    let key = pickle.text(key)?;
    if shape.len() != strides.len() || shape.len() > MAX_RANK || key.len() + folder.len() > MAX_NAME {
        return None;
    }
    Some(Stored {
        shape,
        strides,
        offset: pickle.size(offset)?,
        entry: format!("{folder}data/{key}"),
        is_integer,
    })
}
