//! Folders that hold one entry for each version: the cache's, and setup-envtest's.
//!
//! The cache is a stored format: `sexton/<source>/<version>-<os>-<arch>/` in the user's cache folder holds the programs
//! side by side, and is put in place atomically by a rename. A process that changes an entry holds its lock.

use std::collections::BTreeSet;
use std::env::consts;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::PROGRAMS;
use super::version::{Version, VersionSelector, go_platform};
use crate::{Error, Result};

const INDEX_PREFIX: &str = "index-";

pub(super) struct Store {
    /// Where its entries came from, for display.
    pub(super) source: String,
    folder: PathBuf,
    platform: String,
}

impl Store {
    pub(super) fn pinned(cache: &Path) -> Self {
        Self { source: "conda-forge".to_owned(), ..Self::in_cache(cache, "kubernetes") }
    }

    pub(super) fn envtest(cache: &Path) -> Self {
        Self::in_cache(cache, "envtest")
    }

    pub(super) fn helm(cache: &Path) -> Self {
        Self::in_cache(cache, "helm")
    }

    /// Each index has its own folder, because each may give other binaries under the same version.
    pub(super) fn of_index(cache: &Path, url: &str) -> Self {
        Self::in_cache(cache, &format!("{INDEX_PREFIX}{}", hex(&Sha256::digest(url)[..8])))
    }

    pub(super) fn of_setup_envtest(home: &Path) -> Self {
        Self { source: "setup-envtest".to_owned(), folder: home.join("k8s"), platform: go_platform() }
    }

    /// Every part of the cache that holds Kubernetes.
    pub(super) fn all_in(cache: &Path) -> Result<Vec<Self>> {
        let is_index = |name: &&String| {
            name.strip_prefix(INDEX_PREFIX).is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        let mut stores = vec![Self::pinned(cache), Self::envtest(cache)];
        stores.extend(names_in(cache)?.iter().filter(is_index).map(|name| Self::in_cache(cache, name)));
        Ok(stores)
    }

    fn in_cache(cache: &Path, name: &str) -> Self {
        Self { source: name.to_owned(), folder: cache.join(name), platform: format!("{}-{}", consts::OS, consts::ARCH) }
    }

    pub(super) fn entry(&self, version: Version) -> PathBuf {
        self.folder.join(format!("{version}-{}", self.platform))
    }

    /// The versions with an entry, a lock or a staging folder for this platform, oldest first.
    pub(super) fn versions(&self) -> Result<BTreeSet<Version>> {
        let version = |name: &String| {
            let (version, rest) = name.split_once('-')?;
            Version::parse(version).filter(|_| rest.split('.').next() == Some(self.platform.as_str()))
        };
        Ok(names_in(&self.folder)?.iter().filter_map(version).collect())
    }

    /// The newest complete entry that matches. An unreadable store counts as empty, so that it cannot fail a start.
    pub(super) fn newest(&self, selector: VersionSelector) -> Option<PathBuf> {
        let matching = self.versions().ok()?.into_iter().rev().filter(|version| selector.matches(*version));
        matching.map(|version| self.entry(version)).find(|entry| is_complete(entry))
    }
}

pub(super) fn is_complete(entry: &Path) -> bool {
    PROGRAMS.iter().all(|program| entry.join(program).is_file())
}

/// Where an entry is while it is incomplete.
pub(super) fn staging(entry: &Path) -> PathBuf {
    entry.with_added_extension("partial")
}

/// The lock is released when its process ends, even by a crash. The lock file is never removed, because two processes
/// could then each lock a different file.
pub(super) fn try_lock(entry: &Path) -> io::Result<Option<File>> {
    let file = File::options().append(true).create(true).open(entry.with_added_extension("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn names_in(folder: &Path) -> Result<BTreeSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| entry.map(|entry| entry.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        names => names.map_err(Error::io("read", folder)),
    }
}
