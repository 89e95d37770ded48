//! Ways to store a model. A failed save leaves whatever was there before.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Seek, Write};
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use zip::write::SimpleFileOptions;

use crate::Error;
use crate::proto::{Entry, Model};

/// The model's name inside an archive or directory.
const MODEL: &str = "model.onnx";
/// Smaller tensors stay inside the model, where shape inference can read them.
const SMALLEST_EXTERNAL: usize = 1024;
const PROTOBUF_LIMIT: usize = i32::MAX as usize;

/// How a model is stored. All but a plain file use ONNX's standard external data, so an unpacked archive
/// loads as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// One file, or [`Container::ExternalData`] if the model is too large for that.
    File,
    /// A file, with all large tensors in one `.data` file beside it.
    ExternalData,
    /// A folder with `model.onnx` and a file for each large tensor.
    Directory,
    /// The same files in a zip archive.
    Zip,
    /// The same archive, deflated.
    CompressedZip,
}

/// Files that accompany a model: each one's name and contents.
type Files = Vec<(String, Vec<Bytes>)>;

impl Model {
    /// The model as one file.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        if self.encoded_len() > PROTOBUF_LIMIT { Err(Error::TooLarge) } else { Ok(self.encode_to_vec()) }
    }

    /// Writes the model as one file.
    pub fn write(&self, mut stream: impl Write) -> Result<(), Error> {
        Ok(stream.write_all(&self.to_bytes()?)?)
    }

    /// Writes the model as a zip archive, with a file for each large tensor.
    pub fn write_zip(&self, stream: impl Write + Seek, compressed: bool) -> io::Result<()> {
        let method =
            if compressed { zip::CompressionMethod::Deflated } else { zip::CompressionMethod::Stored };
        let (model, files) = self.with_external_data(|index| format!("{index}.data"));
        let mut archive = zip::ZipWriter::new(stream);
        for (name, parts) in
            std::iter::once((MODEL.to_owned(), vec![model.encode_to_vec().into()])).chain(files)
        {
            let large = parts.iter().any(|part| part.len() > PROTOBUF_LIMIT);
            archive.start_file(
                name,
                SimpleFileOptions::default().compression_method(method).large_file(large),
            )?;
            for part in &parts {
                archive.write_all(part)?;
            }
        }
        Ok(archive.finish().map(drop)?)
    }

    /// Replaces what is at `path`, unless that fails.
    pub fn save(&self, path: &Path, container: Container) -> Result<(), Error> {
        let outcome = match container {
            Container::File if self.encoded_len() <= PROTOBUF_LIMIT => replace_model(path, self, Vec::new()),
            Container::File | Container::ExternalData => {
                let name = format!("{}.data", self.data_stem(path));
                let (model, files) = self.with_external_data(|_| name.clone());
                replace_model(path, &model, files)
            }
            Container::Directory => {
                let stem = self.data_stem(MODEL.as_ref());
                let (model, files) = self.with_external_data(|index| format!("{stem}.{index}.data"));
                fs::create_dir_all(path).and_then(|()| replace_model(&path.join(MODEL), &model, files))
            }
            Container::Zip => replace(path, |file| self.write_zip(file, false)),
            Container::CompressedZip => replace(path, |file| self.write_zip(file, true)),
        };
        outcome.map_err(|source| Error::Save { path: path.to_owned(), source })
    }

    /// Data files are named after their contents, so that new ones never overwrite what the old model needs.
    fn data_stem(&self, path: &Path) -> String {
        let mut hasher = DefaultHasher::new();
        for tensor in &self.graph.initializers {
            tensor.raw_data.hash(&mut hasher);
        }
        format!("{}{:016x}", data_prefix(path), hasher.finish())
    }

    fn with_external_data(&self, file_for: impl Fn(usize) -> String) -> (Model, Files) {
        let mut model = self.clone();
        let mut files = Files::new();
        let large =
            model.graph.initializers.iter_mut().filter(|tensor| tensor.raw_data.len() >= SMALLEST_EXTERNAL);
        for (index, tensor) in large.enumerate() {
            let name = file_for(index);
            let data = std::mem::take(&mut tensor.raw_data);
            let mut parts = files.pop_if(|(last, _)| *last == name).map_or(Vec::new(), |(_, parts)| parts);
            let offset: usize = parts.iter().map(Bytes::len).sum();
            let entries = [
                ("location", name.clone()),
                ("offset", offset.to_string()),
                ("length", data.len().to_string()),
            ];
            tensor.external_data = entries.map(|(key, value)| Entry { key: key.into(), value }).into();
            tensor.data_location = 1;
            parts.push(data);
            files.push((name, parts));
        }
        (model, files)
    }
}

fn data_prefix(model: &Path) -> String {
    format!("{}.", model.file_name().unwrap_or_default().to_string_lossy())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes the data, then the model, and only then removes the data files of earlier saves to this path.
fn replace_model(path: &Path, model: &Model, files: Files) -> io::Result<()> {
    for (name, parts) in &files {
        replace(&path.with_file_name(name), |file| parts.iter().try_for_each(|part| file.write_all(part)))?;
    }
    replace(path, |file| file.write_all(&model.encode_to_vec()))?;
    for entry in fs::read_dir(folder_of(path))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let hash = name
            .strip_prefix(&data_prefix(path))
            .filter(|rest| rest.ends_with(".data"))
            .and_then(|rest| rest.split('.').next());
        let ours =
            hash.is_some_and(|hash| hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()));
        if ours && files.iter().all(|(current, _)| *current != name) {
            fs::remove_file(path.with_file_name(name))?;
        }
    }
    Ok(())
}

fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut draft = tempfile::Builder::new().make_in(folder_of(path), |draft| File::create_new(draft))?;
    write(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
