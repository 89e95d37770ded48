mod models;
mod protocol;
mod recordings;

use std::path::{Path, PathBuf};

/// A file or folder of Unity's own data, which is kept beside the project.
fn shared_data(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(path);
    assert!(path.exists(), "there is no {}", path.display());
    path
}
