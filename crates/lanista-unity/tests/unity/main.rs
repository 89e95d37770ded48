mod models;
mod protocol;
mod recordings;

use std::path::{Path, PathBuf};

/// The files in a folder of Unity's own data, or none if that is not beside the project.
fn shared(folder: &str, extension: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(folder);
    let mut paths: Vec<PathBuf> =
        folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    if paths.is_empty() {
        eprintln!("skipped: there is no {}", folder.display());
    }
    paths
}
