//! Finds the CRDs in files and folders.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sexton_runtime::printable;

use super::Crd;
use crate::error::printable_path;
use crate::manifests::{self, FROM_CODE, ManifestError};
use crate::{Error, Result};

const KIND: &str = "CustomResourceDefinition";
const API_VERSION: &str = "apiextensions.k8s.io/v1";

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
            return Err(crd_error(path, format!("it holds no {KIND}{hint}")));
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
    for file in manifests::files(folder).map_err(unreadable)? {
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

/// Whether a file that does not parse is certain to hold no CRD, like a chart's template for a Deployment.
fn is_unrelated(file: &Path) -> bool {
    manifests::text(file).is_ok_and(|text| !text.contains(KIND) && !text.contains(API_VERSION))
}

fn read_file(file: &Path) -> Result<Vec<Crd>> {
    crds_in(file, manifests::documents(file).map_err(unreadable)?)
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
        return Err(crd_error(file, format!("a {KIND} has no metadata.name")));
    };
    // An export from another cluster has a resourceVersion, which is refused, and maybe owners, which are absent here.
    let metadata = &object["metadata"];
    object["metadata"] = json!({"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"]});
    object["status"] = Value::Null;
    normalise_whole_numbers(&mut object);

    let crd = Crd { name, file: file.to_owned(), object };
    match &crd.object["apiVersion"] {
        version if version == API_VERSION => Ok(crd),
        version => Err(crd.error(format!("its apiVersion is {version}, and only {API_VERSION} is served"))),
    }
}

/// Turns 10.0 into 10, as kubectl does: the API server refuses the former where it expects an integer.
fn normalise_whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(normalise_whole_numbers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < i64::MAX as f64) {
                *value = Value::from(whole as i64);
            }
        }
        _ => {}
    }
}

fn unreadable(ManifestError { path, reason }: ManifestError) -> Error {
    Error::Crd { path, reason }
}

fn crd_error(path: &Path, reason: impl ToString) -> Error {
    Error::Crd { path: path.to_owned(), reason: reason.to_string() }
}

#[cfg(test)]
mod tests;
