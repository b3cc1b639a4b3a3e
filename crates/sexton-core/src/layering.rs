//! Checks that the folders depend on each other in one direction.

use std::fs;
use std::path::{Path, PathBuf};

/// A folder may use itself and those before it.
const LAYERS: [&str; 6] = ["model", "store", "engine", "controllers", "wire", "explain"];

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] }).collect()
}

#[test]
fn each_folder_uses_only_those_below_it() {
    for (position, layer) in LAYERS.iter().enumerate() {
        for file in source_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer)) {
            let source = fs::read_to_string(&file).unwrap();
            let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let is_below = LAYERS[..=position].iter().any(|below| path.starts_with(&format!("{below}::")));
                assert!(is_below, "{} uses crate::{path}", file.display());
            }
        }
    }
}
