//! Finding the CRDs in files and folders.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Crd, FROM_CODE, documents};
use crate::error::{printable, printable_path};
use crate::{Error, Result};

const KIND: &str = "CustomResourceDefinition";
const API_VERSION: &str = "apiextensions.k8s.io/v1";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Reads every CRD under `paths` and in `values`. One that is given twice counts once.
pub(crate) fn read(paths: &[PathBuf], values: &[Value]) -> Result<Vec<Crd>> {
    let mut crds: Vec<Crd> = Vec::new();
    let from_paths =
        paths.iter().map(|path| (path.as_path(), if path.is_dir() { read_folder(path) } else { read_file(path) }));
    let from_code =
        values.iter().map(|value| (Path::new(FROM_CODE), crds_in(Path::new(FROM_CODE), vec![value.clone()])));
    for (path, found) in from_paths.chain(from_code) {
        let found = found?;
        if found.is_empty() {
            let hint = if path.is_dir() { " (subfolders are not searched)" } else { "" };
            return Err(blame(path, format!("it holds no {KIND}{hint}")));
        }
        for crd in found {
            match crds.iter().find(|earlier| earlier.name == crd.name) {
                None => crds.push(crd),
                Some(earlier) if earlier.object["spec"] == crd.object["spec"] => {}
                Some(earlier) => return Err(crd.error(format!("{} defines it differently", earlier.file.display()))),
            }
        }
    }
    Ok(crds)
}

fn read_folder(folder: &Path) -> Result<Vec<Crd>> {
    let mut crds = Vec::new();
    for file in manifests_in(folder).map_err(|error| blame(folder, error))? {
        match read_file(&file) {
            Ok(found) => crds.extend(found),
            Err(Error::Crd { reason, .. }) if is_unrelated(&file) => {
                tracing::warn!("skipping {}, which names no {KIND}: {}", printable_path(&file), printable(&reason));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(crds)
}

fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        // Editors' locks and macOS's `._` files bear the extension of the file that they accompany.
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_manifest =
            path.extension().is_some_and(|found| EXTENSIONS.iter().any(|e| found.eq_ignore_ascii_case(e)));
        // A broken link stays in, to be reported.
        if is_manifest && !is_hidden && (path.is_file() || !path.exists()) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Whether a file that does not parse is certain to hold no CRD, like a chart's template for a Deployment.
fn is_unrelated(file: &Path) -> bool {
    text_of(file).is_ok_and(|text| !text.contains(KIND) && !text.contains(API_VERSION))
}

fn text_of(file: &Path) -> Result<String> {
    documents::decode(&fs::read(file).map_err(|error| blame(file, error))?).map_err(|reason| blame(file, reason))
}

fn documents_in(file: &Path) -> Result<Vec<Value>> {
    let named_json = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    documents::parse(&text_of(file)?, named_json).map_err(|reason| blame(file, reason))
}

/// Every document in a file or a folder, with its file. An error is the path at fault and the reason.
pub(crate) fn documents_under(path: &Path) -> Result<Vec<(PathBuf, Value)>, (PathBuf, String)> {
    let files = if path.is_dir() {
        manifests_in(path).map_err(|error| (path.to_owned(), error.to_string()))?
    } else {
        vec![path.to_owned()]
    };
    let mut all = Vec::new();
    for file in files {
        match documents_in(&file) {
            Ok(documents) => all.extend(documents.into_iter().map(|document| (file.clone(), document))),
            Err(Error::Crd { path, reason }) => return Err((path, reason)),
            Err(other) => return Err((file, other.to_string())),
        }
    }
    Ok(all)
}

fn read_file(file: &Path) -> Result<Vec<Crd>> {
    crds_in(file, documents_in(file)?)
}

fn crds_in(file: &Path, documents: Vec<Value>) -> Result<Vec<Crd>> {
    let mut objects = Vec::new();
    documents.into_iter().for_each(|document| collect(document, &mut objects));
    objects.into_iter().map(|object| to_crd(file, object)).collect()
}

/// Gathers the CRDs of a document, looking into lists.
fn collect(mut document: Value, crds: &mut Vec<Value>) {
    let items = match document["kind"].as_str() {
        Some(KIND) => return crds.push(document),
        Some("List") => document["items"].take(),
        Some("CustomResourceDefinitionList") => {
            // The API server leaves the type off the items of a typed list.
            let mut items = document["items"].take();
            for item in items.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                item.entry("kind").or_insert(KIND.into());
                item.entry("apiVersion").or_insert(document["apiVersion"].clone());
            }
            items
        }
        _ => document,
    };
    if let Value::Array(items) = items {
        items.into_iter().for_each(|item| collect(item, crds));
    }
}

fn to_crd(file: &Path, mut object: Value) -> Result<Crd> {
    let Some(name) = object["metadata"]["name"].as_str().map(str::to_owned) else {
        return Err(blame(file, format!("a {KIND} has no metadata.name")));
    };
    // An export from another cluster has a resourceVersion, which is refused, and maybe owners, which are absent here.
    let metadata = &object["metadata"];
    object["metadata"] = json!({"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"]});
    object["status"] = Value::Null;
    documents::normalise_whole_numbers(&mut object);

    let crd = Crd { name, file: file.to_owned(), object };
    match &crd.object["apiVersion"] {
        version if version == API_VERSION => Ok(crd),
        version => Err(crd.error(format!("its apiVersion is {version}, and only {API_VERSION} is served"))),
    }
}

fn blame(path: &Path, reason: impl ToString) -> Error {
    Error::Crd { path: path.to_owned(), reason: reason.to_string() }
}

#[cfg(test)]
mod tests;
