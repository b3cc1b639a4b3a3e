//! Clusters from a folder of kubeconfigs.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;

use super::{KubeconfigSource, Listing, publish};

/// Polled, since notifications miss network file systems and the symbolic links of a mounted Secret.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

const EXTENSIONS: [&str; 6] = [".yaml", ".yml", ".json", ".kubeconfig", ".conf", ".config"];

/// What editors and careful writers leave beside a file.
const BACKUP_SUFFIXES: [&str; 5] = ["~", ".tmp", ".swp", ".bak", ".orig"];

/// Differs whenever a file's content may.
#[derive(Clone, PartialEq)]
pub struct FileVersion {
    size: u64,
    #[cfg(unix)]
    inode_and_ctime: (u64, i64, i64),
    /// The standard library gives neither a file's id nor its change time there.
    #[cfg(windows)]
    created_and_written: (u64, u64),
}

impl FileVersion {
    #[cfg(unix)]
    fn of(file: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { size: file.len(), inode_and_ctime: (file.ino(), file.ctime(), file.ctime_nsec()) }
    }

    #[cfg(windows)]
    fn of(file: &std::fs::Metadata) -> Self {
        use std::os::windows::fs::MetadataExt;
        Self { size: file.len(), created_and_written: (file.creation_time(), file.last_write_time()) }
    }
}

pub(super) async fn run(path: PathBuf, listing: watch::Sender<Listing>) {
    let mut is_failing = false;
    loop {
        let folder = path.clone();
        match tokio::task::spawn_blocking(move || read(&folder)).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(found) => {
                is_failing = false;
                publish(&listing, found);
            }
            Err(error) if !std::mem::replace(&mut is_failing, true) => {
                tracing::warn!(%error, "cannot read the folder of kubeconfigs; keeping its clusters");
            }
            Err(_) => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn read(folder: &Path) -> io::Result<BTreeMap<String, KubeconfigSource>> {
    let mut paths: Vec<PathBuf> = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.sort();
    let mut found = BTreeMap::new();
    for path in paths {
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let Some(name) = cluster_name(&file) else { continue };
        let metadata = match path.metadata() {
            Ok(metadata) if metadata.is_file() => metadata,
            _ => continue,
        };
        let name = if found.contains_key(name) { &file } else { name };
        found.insert(name.into(), KubeconfigSource::File(path, FileVersion::of(&metadata)));
    }
    Ok(found)
}

fn cluster_name(file: &str) -> Option<&str> {
    let is_kubeconfig = !file.starts_with('.') && !BACKUP_SUFFIXES.iter().any(|end| file.ends_with(end));
    is_kubeconfig.then(|| EXTENSIONS.iter().find_map(|end| file.strip_suffix(end)).unwrap_or(file))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cluster_is_named_after_its_file() {
        let table = [
            ("prod", Some("prod")),
            ("prod.yaml", Some("prod")),
            ("prod.example.com", Some("prod.example.com")),
            ("..data", None),
            (".prod.yaml.swp", None),
            ("prod.yaml~", None),
            ("prod.tmp", None),
        ];
        table.into_iter().for_each(|(file, expected)| assert_eq!(super::cluster_name(file), expected));
    }
}
