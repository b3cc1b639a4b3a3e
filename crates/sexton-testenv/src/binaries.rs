//! Finding etcd, kube-apiserver and kubectl.
//!
//! The cache is a stored format: `sexton/kubernetes/<version>-<os>-<arch>/` in the user's cache folder holds the
//! programs side by side, and appears there whole, by a rename.

#[cfg(feature = "download")]
mod download;
#[cfg(feature = "download")]
mod unpack;

use std::env::{self, consts};
use std::path::{Path, PathBuf};

#[cfg(feature = "download")]
use self::download::download;
use crate::{Error, Result};

const KUBERNETES_VERSION: &str = "1.34.3";

/// Absolute paths, because the servers run in another folder.
#[derive(Debug)]
pub(crate) struct Binaries {
    pub(crate) etcd: PathBuf,
    pub(crate) api_server: PathBuf,
    pub(crate) kubectl: PathBuf,
}

impl Binaries {
    pub(crate) async fn locate() -> Result<Self> {
        if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|value| !value.is_empty()) {
            return Self::in_folder(&std::path::absolute(&assets).map_err(Error::io("resolve", &assets))?);
        }
        let entry = cache()?.join(format!("{KUBERNETES_VERSION}-{}-{}", consts::OS, consts::ARCH));
        if let Ok(cached) = Self::in_folder(&entry) {
            return Ok(cached);
        }
        download(entry.clone()).await?;
        Self::in_folder(&entry)
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let find = |name| match folder.join(name) {
            path if path.is_file() => Ok(path),
            _ => Err(Error::Binaries { reason: format!("there is no {name} in {}", folder.display()) }),
        };
        Ok(Self { etcd: find("etcd")?, api_server: find("kube-apiserver")?, kubectl: find("kubectl")? })
    }
}

fn cache() -> Result<PathBuf> {
    let from_xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let from_home = env::home_dir().map(|home| home.join(".cache"));
    match from_xdg.into_iter().chain(from_home).find(|folder| folder.is_absolute()) {
        Some(folder) => Ok(folder.join("sexton/kubernetes")),
        None => Err(Error::Binaries { reason: "neither XDG_CACHE_HOME nor HOME names a place for the cache".into() }),
    }
}

#[cfg(not(feature = "download"))]
async fn download(entry: PathBuf) -> Result<()> {
    Err(Error::Binaries { reason: format!("{} is not cached, and the `download` feature is off", entry.display()) })
}
