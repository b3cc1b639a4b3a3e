//! Finding etcd, kube-apiserver, kubectl and helm.
//!
//! The cache is a stored format: `sexton/kubernetes/<version>-<os>-<arch>/` in the user's cache folder holds the
//! programs side by side, and appears there whole, by a rename. So does `sexton/helm/<version>-<os>-<arch>/`.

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
const HELM_VERSION: &str = "4.2.0";

/// Programs that are cached together.
#[derive(Clone, Copy)]
enum Bundle {
    Kubernetes,
    Helm,
}

impl Bundle {
    fn entry(self) -> Result<PathBuf> {
        let (name, version) = match self {
            Self::Kubernetes => ("kubernetes", KUBERNETES_VERSION),
            Self::Helm => ("helm", HELM_VERSION),
        };
        Ok(cache()?.join(name).join(format!("{version}-{}-{}", consts::OS, consts::ARCH)))
    }
}

/// What the user has asked of the binaries.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {}

/// Absolute paths, because the servers run in another folder.
#[derive(Debug)]
pub(crate) struct Binaries {
    pub(crate) etcd: PathBuf,
    pub(crate) api_server: PathBuf,
    pub(crate) kubectl: PathBuf,
}

impl Binaries {
    /// Only `--workloads` needs it, and envtest's archives lack it.
    pub(crate) fn controller_manager(&self) -> Result<PathBuf> {
        let path = self.api_server.with_file_name("kube-controller-manager");
        let reason = format!("workloads need {}, which is not there", path.display());
        if path.is_file() { Ok(path) } else { Err(Error::Binaries { reason }) }
    }

    pub(crate) async fn locate(_: &Wanted) -> Result<Self> {
        if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|value| !value.is_empty()) {
            return Self::in_folder(&std::path::absolute(&assets).map_err(Error::io("resolve", &assets))?);
        }
        let entry = Bundle::Kubernetes.entry()?;
        if let Ok(cached) = Self::in_folder(&entry) {
            return Ok(cached);
        }
        download(Bundle::Kubernetes, entry.clone()).await?;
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

/// The helm that `HELM` names, else the cached one, which is downloaded once. Only for Sexton's own chart test.
pub async fn helm() -> Result<PathBuf> {
    if let Some(helm) = env::var_os("HELM").filter(|value| !value.is_empty()) {
        return Ok(helm.into());
    }
    let entry = Bundle::Helm.entry()?;
    let helm = entry.join("helm");
    if !helm.is_file() {
        download(Bundle::Helm, entry).await?;
    }
    Ok(helm)
}

fn cache() -> Result<PathBuf> {
    let from_xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let from_home = env::home_dir().map(|home| home.join(".cache"));
    match from_xdg.into_iter().chain(from_home).find(|folder| folder.is_absolute()) {
        Some(folder) => Ok(folder.join("sexton")),
        None => Err(Error::Binaries { reason: "neither XDG_CACHE_HOME nor HOME names a place for the cache".into() }),
    }
}

#[cfg(not(feature = "download"))]
async fn download(_: Bundle, entry: PathBuf) -> Result<()> {
    Err(Error::Binaries { reason: format!("{} is not cached, and the `download` feature is off", entry.display()) })
}
