//! The zip file that `torch.save` writes, holding a dictionary of modules.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::Path;

use indexmap::IndexMap;
use lanista_graph::Tensor;
use zip::ZipArchive;

use super::pickle::{Id, Object, Pickle};
use crate::{Result, bail, files};

const MAX_FILE: u64 = 8 << 30;
const MAX_PICKLE: u64 = 16 << 20;
const MAX_TENSORS: usize = 100_000;
const MAX_RANK: usize = 8;
const MAX_NAME: usize = 512;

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

pub struct Archive {
    zip: RefCell<ZipArchive<Cursor<Vec<u8>>>>,
    len: usize,
    /// Each module's tensors, in the order of its state dictionary.
    pub modules: HashMap<String, IndexMap<String, Stored>>,
    /// Each optimiser's state, by the position of the parameter.
    pub optimizers: HashMap<String, HashMap<usize, Moments>>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Archive> {
        Archive::parse(files::read(path, MAX_FILE)?).map_err(|cause| {
            format!("{} is not a checkpoint of mlagents-learn: {cause}", path.display()).into()
        })
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Archive> {
        let (len, mut zip) = (bytes.len(), ZipArchive::new(Cursor::new(bytes))?);
        let names = (0..zip.len()).filter_map(|index| Some(zip.name_for_index(index)?.ok()?.into_owned()));
        let folder = names
            .into_iter()
            .find_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()))
            .ok_or("it holds no pickle")?;
        let mut bytes = Vec::new();
        zip.by_name(&format!("{folder}data.pkl"))?.take(MAX_PICKLE).read_to_end(&mut bytes)?;
        let (pickle, mut count) = (Pickle::parse(&bytes)?, 0);
        let mut archive =
            Archive { zip: zip.into(), len, modules: HashMap::new(), optimizers: HashMap::new() };
        let name_of = |id| pickle.text(id).filter(|name| name.len() <= MAX_NAME).map(str::to_owned);
        let stored = |id| stored(&pickle, id, &folder);
        for &(name, module) in pickle.entries(pickle.root) {
            let (name, state) = (
                name_of(name).unwrap_or_default(),
                pickle.get(module, "state").map_or(&[][..], |state| pickle.entries(state)),
            );
            count += 1 + pickle.entries(module).len() + state.len();
            if count > MAX_TENSORS {
                bail!("it has more than {MAX_TENSORS} tensors");
            }
            let moments = |&(position, state): &(Id, Id)| {
                let field = |key| {
                    pickle
                        .entries(state)
                        .iter()
                        .take(8)
                        .find(|&&(own, _)| pickle.text(own) == Some(key))
                        .map(|&(_, value)| value)
                };
                let steps = match pickle.objects[field("step")?] {
                    Object::Int(steps) => steps as f64,
                    Object::Float(steps) => steps,
                    _ => archive.number(&stored(field("step")?)?).ok()?,
                };
                Some((
                    pickle.size(position)?,
                    Moments {
                        steps,
                        mean: stored(field("exp_avg")?)?,
                        mean_square: stored(field("exp_avg_sq")?)?,
                    },
                ))
            };
            let moments = state.iter().filter_map(moments).collect();
            archive.optimizers.insert(name.clone(), moments);
            archive.modules.insert(
                name,
                pickle
                    .entries(module)
                    .iter()
                    .filter_map(|&(key, value)| Some((name_of(key)?, stored(value)?)))
                    .collect(),
            );
        }
        if archive.modules.get("Policy").is_none_or(IndexMap::is_empty) {
            bail!("it holds no policy");
        }
        Ok(archive)
    }

    pub fn get(&self, module: &str, key: &str) -> Option<&Stored> {
        self.modules.get(module)?.get(key)
    }

    /// The size of the file, which no honest tensor's data exceeds.
    pub fn byte_len(&self) -> usize {
        self.len
    }

    pub fn tensor(&self, stored: &Stored) -> Result<Tensor> {
        let (bytes, size) = self.bytes(stored)?;
        let number = |bytes: &[u8]| {
            if size == 8 {
                i64::from_le_bytes(bytes.as_chunks().0[0]) as f32
            } else {
                f32::from_le_bytes(bytes.as_chunks().0[0])
            }
        };
        let (values, mut tensor) =
            (bytes.chunks_exact(size).map(number).collect::<Vec<f32>>(), Tensor::zeros(&stored.shape));
        Tensor::gather_strided(&values, &stored.shape, &stored.strides, tensor.values_mut());
        if !tensor.is_finite() {
            bail!("some of its weights are NaN or infinite; try an earlier numbered checkpoint");
        }
        Ok(tensor)
    }

    /// A tensor's first element, exactly.
    pub fn number(&self, stored: &Stored) -> Result<f64> {
        let (bytes, _) = self.bytes(stored)?;
        let number = if stored.is_integer {
            bytes.first_chunk().map(|&x| i64::from_le_bytes(x) as f64)
        } else {
            bytes.first_chunk().map(|&x| f32::from_le_bytes(x).into())
        };
        Ok(number.filter(|number| (0.0..1e18).contains(number)).ok_or("a counter in it is damaged")?)
    }

    /// The bytes from a tensor's first element to its last, and the size of one.
    fn bytes(&self, stored: &Stored) -> Result<(Vec<u8>, usize)> {
        let (size, axes) = (if stored.is_integer { 8 } else { 4 }, stored.shape.iter().zip(&stored.strides));
        let count = stored.shape.iter().fold(1_usize, |count, &len| count.saturating_mul(len.max(1)));
        let span = if stored.shape.contains(&0) {
            0
        } else {
            axes.fold(1_usize, |span, (len, &stride)| span.saturating_add((len - 1).saturating_mul(stride)))
        };
        let end = stored.offset.saturating_add(span).saturating_mul(size);
        let mut bytes = Vec::new();
        if end.max(count) <= self.len {
            self.zip.borrow_mut().by_name(&stored.entry)?.take(end as u64 + 1).read_to_end(&mut bytes)?;
        }
        Ok((
            bytes
                .get(stored.offset.saturating_mul(size)..end)
                .filter(|_| count <= self.len)
                .ok_or("a tensor in it is cut short")?
                .to_vec(),
            size,
        ))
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
    let (shape, strides, key) = (
        sizes(shape)?,
        sizes(strides)?,
        pickle.text(key).filter(|key| key.len() + folder.len() <= MAX_NAME)?,
    );
    (shape.len() == strides.len() && shape.len() <= MAX_RANK).then_some(())?;
    Some(Stored {
        shape,
        strides,
        offset: pickle.size(offset)?,
        entry: format!("{folder}data/{key}"),
        is_integer,
    })
}
