//! Reads the YAML and JSON files that hold CRDs and webhook configurations.

mod parse;

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Stands in errors for the file of an object that the builder was given as a value.
pub(crate) const FROM_CODE: &str = "a value given to the builder";

/// A file or folder that could not be read or parsed.
pub(crate) struct ManifestError {
    pub(crate) path: PathBuf,
    pub(crate) reason: String,
}

impl ManifestError {
    fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> Self {
        |error| Self { path: path.to_owned(), reason: error.to_string() }
    }
}

/// `path` itself if it is not a folder, or else the manifests directly in it, sorted by name.
pub(crate) fn files(path: &Path) -> Result<Vec<PathBuf>, ManifestError> {
    if path.is_dir() { files_in(path).map_err(ManifestError::at(path)) } else { Ok(vec![path.to_owned()]) }
}

pub(crate) fn text(file: &Path) -> Result<String, ManifestError> {
    parse::decode(&fs::read(file).map_err(ManifestError::at(file))?).map_err(ManifestError::at(file))
}

pub(crate) fn documents(file: &Path) -> Result<Vec<Value>, ManifestError> {
    let named_json = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    parse::parse(&text(file)?, named_json).map_err(ManifestError::at(file))
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        // Editors' locks and macOS's `._` files have the extension of the file that they accompany.
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_manifest =
            path.extension().is_some_and(|found| EXTENSIONS.iter().any(|e| found.eq_ignore_ascii_case(e)));
        // A broken link is kept, so that reading it reports the error.
        if is_manifest && !is_hidden && (path.is_file() || !path.exists()) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
