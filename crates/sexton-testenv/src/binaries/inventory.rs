//! Lists and prunes the binaries on this machine.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::store::{self, Store};
use super::version::VersionSelector;
use crate::{Error, Result};

/// One version of the control plane for this platform, in the cache or in setup-envtest's store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredBinaries {
    /// The version of Kubernetes, such as `1.34.3`.
    pub version: String,
    /// `conda-forge`, `envtest`, `index-` and a digest of an index's URL, or `setup-envtest`.
    pub source: String,
    /// The folder with the programs.
    pub folder: PathBuf,
    /// Their size together.
    pub bytes: u64,
}

/// What [`StoredBinaries::prune`] did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pruned {
    /// The entries that are gone.
    pub removed: Vec<PathBuf>,
    /// The entries that stay because they are being downloaded.
    pub busy: Vec<PathBuf>,
}

impl StoredBinaries {
    /// Everything that a start could use without a download.
    pub fn list() -> Result<Vec<Self>> {
        let environment = Environment::of_process();
        let mut list = Vec::new();
        for store in Store::all_in(&environment.cache()?)?.into_iter().chain(environment.setup_envtest_store()) {
            for version in store.versions()? {
                let folder = store.entry(version);
                if store::is_complete(&folder) {
                    let bytes = size(&folder).map_err(Error::io("read", &folder))?;
                    list.push(Self { version: version.to_string(), source: store.source.clone(), folder, bytes });
                }
            }
        }
        Ok(list)
    }

    /// Removes from the cache all but the versions in `keep`, each a minor or a full version.
    ///
    /// setup-envtest's store, and an entry that is being downloaded, stay as they are.
    pub fn prune(keep: &[&str]) -> Result<Pruned> {
        let keep = keep.iter().map(|text| VersionSelector::parse(text)).collect::<Result<Vec<_>>>()?;
        let mut pruned = Pruned::default();
        for store in Store::all_in(&Environment::of_process().cache()?)? {
            let unwanted = store.versions()?.into_iter().filter(|version| !keep.iter().any(|k| k.matches(*version)));
            for entry in unwanted.map(|version| store.entry(version)) {
                let Some(_lock) = store::try_lock(&entry).map_err(Error::io("lock", &entry))? else {
                    pruned.busy.push(entry);
                    continue;
                };
                if remove(&entry).map_err(Error::io("remove", &entry))? {
                    pruned.removed.push(entry);
                }
            }
        }
        Ok(pruned)
    }
}

fn size(folder: &Path) -> io::Result<u64> {
    fs::read_dir(folder)?.map(|file| Ok(file?.metadata()?.len())).sum()
}

/// Returns whether anything was removed. The entry is renamed first, so that no reader finds half of it.
fn remove(entry: &Path) -> io::Result<bool> {
    let found = |outcome: io::Result<()>| match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true),
    };
    let staging = store::staging(entry);
    let had_leftover = found(fs::remove_dir_all(&staging))?;
    let had_entry = found(fs::rename(entry, &staging).and_then(|()| fs::remove_dir_all(&staging)))?;
    Ok(had_leftover || had_entry)
}
