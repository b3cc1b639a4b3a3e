//! The objects that manifests name, for `plan -f` and for a Helm release.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde_saphyr::DuplicateKeyPolicy;
use sexton_core::Name;

use super::error::{DumpError, MAX_FILE_BYTES, Problem};
use super::parse::{self, List, Node};
use super::record::Record;

/// kubectl reads only these of a folder's files.
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

pub(crate) struct Manifest {
    pub(crate) api_version: Name,
    pub(crate) kind: Name,
    /// Empty if it names none.
    pub(crate) namespace: Name,
    pub(crate) name: Name,
    /// Whether it has a resource policy. Helm then leaves the object, even if the policy is not `keep`.
    pub(crate) is_kept: bool,
}

/// Reads a file, a folder, or standard input for `-`. It is an error if they name no object.
pub(crate) fn read(path: &Path, is_recursive: bool) -> Result<Vec<Manifest>, DumpError> {
    let (name, manifests) = match path == "-" {
        true => ("standard input".into(), read_text("standard input", io::stdin())?),
        false => (path.to_string_lossy(), read_path(path, is_recursive)?),
    };
    if manifests.is_empty() { Err(Problem::Empty.in_file(&name)) } else { Ok(manifests) }
}

fn read_path(path: &Path, is_recursive: bool) -> Result<Vec<Manifest>, DumpError> {
    let name = path.to_string_lossy();
    let failed = |error: io::Error| Problem::Io(error).in_file(&name);
    if !path.is_dir() {
        return read_text(&name, File::open(path).map_err(failed)?);
    }
    let (mut entries, mut manifests) =
        (fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(failed)?, Vec::new());
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, is_folder) = (entry.path(), entry.file_type().is_ok_and(|r#type| r#type.is_dir()));
        let is_manifest =
            path.is_file() && path.extension().is_some_and(|end| EXTENSIONS.iter().any(|each| end == *each));
        if is_manifest || (is_folder && is_recursive) {
            manifests.extend(read_path(&path, is_recursive)?);
        }
    }
    Ok(manifests)
}

/// `name` is for errors.
pub(crate) fn read_text(name: &str, input: impl Read + Send) -> Result<Vec<Manifest>, DumpError> {
    parse::with_large_stack(name, || {
        let (mut manifests, mut input) = (Vec::new(), input.take(MAX_FILE_BYTES));
        // Charts often repeat a label, and kubectl and Helm accept that.
        let outcome =
            parse::read(&mut input, DuplicateKeyPolicy::LastWins, |node, line| add(node, line, &mut manifests));
        let outcome = if input.limit() == 0 { Err(Problem::FileTooLarge) } else { outcome };
        outcome.map(|()| manifests).map_err(|problem| problem.in_file(name))
    })
}

fn add(node: Node, line: u64, manifests: &mut Vec<Manifest>) -> Result<(), Problem> {
    match node {
        Node::List(List { of, items, .. }) => {
            items.into_iter().try_for_each(|item| add(item.with_kind(of.as_ref()), line, manifests))
        }
        node => {
            let manifest = |record: Record| Manifest {
                is_kept: !record.value()["metadata"]["annotations"]["helm.sh/resource-policy"].is_null(),
                namespace: record.object.namespace.clone(),
                name: record.object.name.clone(),
                api_version: record.api_version,
                kind: record.kind,
            };
            node.into_record(line).map(|record| manifests.extend(record.map(manifest)))
        }
    }
}
