//! Finding etcd, kube-apiserver, kubectl and helm, in the order that `docs/binaries.md` gives.

#[cfg(feature = "download")]
mod conda;
#[cfg(feature = "download")]
mod download;
mod environment;
#[cfg(feature = "download")]
mod index;
mod inventory;
mod store;
#[cfg(feature = "download")]
mod unpack;
mod version;
mod wanted;

use std::path::{Path, PathBuf};

use self::environment::Environment;
pub use self::inventory::{Pruned, StoredBinaries};
use self::store::Store;
use self::version::Choice;
pub(crate) use self::wanted::Wanted;
use crate::{Error, Result};

/// What every cluster needs.
const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const HELM_VERSION: version::Version = version::Version(4, 2, 0);
const ASSETS_HINT: &str = "set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl";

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
        let path = self.api_server.with_file_name(CONTROLLER_MANAGER);
        let reason = format!(
            "workloads need {}, which is not there; envtest's archives lack it, and the packages that \
             `sexton binaries fetch` takes from conda-forge have it",
            path.display()
        );
        if path.is_file() { Ok(path) } else { Err(Error::Binaries { reason }) }
    }

    pub(crate) async fn locate(wanted: &Wanted) -> Result<Self> {
        Self::locate_in(wanted, &Environment::of_process()).await
    }

    async fn locate_in(wanted: &Wanted, environment: &Environment) -> Result<Self> {
        let choice = wanted.check()?;
        let [etcd, api_server, kubectl] = PROGRAMS.map(|program| environment.named(program));
        let (etcd, api_server, kubectl) = (etcd?, api_server?, kubectl?);
        if let (Some(named), Some(_)) = (&api_server, &wanted.version) {
            named.check_version(choice).await?;
        }
        let [etcd, api_server, kubectl] = [etcd, api_server, kubectl].map(|named| named.map(|named| named.path));
        if let (Some(etcd), Some(api_server), Some(kubectl)) = (etcd.clone(), api_server.clone(), kubectl.clone()) {
            return Ok(Self { etcd, api_server, kubectl });
        }

        let folder = match stores(wanted, environment).iter().find_map(|store| store.newest(choice)) {
            Some(folder) => folder,
            None => fetch(wanted, environment).await?,
        };
        Ok(Self {
            etcd: etcd.unwrap_or_else(|| folder.join("etcd")),
            api_server: api_server.unwrap_or_else(|| folder.join("kube-apiserver")),
            kubectl: kubectl.unwrap_or_else(|| folder.join("kubectl")),
        })
    }
}

/// Where to look before a download. Whoever names an index gets that index's binaries and no others.
fn stores(wanted: &Wanted, environment: &Environment) -> Vec<Store> {
    let cache = environment.cache().ok();
    match &wanted.index {
        Some(url) => cache.iter().map(|cache| Store::of_index(cache, url)).collect(),
        None => {
            let own = cache.iter().flat_map(|cache| [Store::pinned(cache), Store::envtest(cache)]);
            own.chain(environment.setup_envtest_store()).collect()
        }
    }
}

/// The cache's entry for what is wanted, which is downloaded if need be.
async fn fetch(wanted: &Wanted, environment: &Environment) -> Result<PathBuf> {
    let (choice, cache) = (wanted.check()?, environment.cache()?);
    let cached = match &wanted.index {
        Some(url) => Store::of_index(&cache, url).newest(choice),
        // Only the pinned packages have kube-controller-manager, so no other entry stands in for them.
        None if version::pinned(choice).is_some() => Store::pinned(&cache).newest(choice),
        None => Store::pinned(&cache).newest(choice).or_else(|| Store::envtest(&cache).newest(choice)),
    };
    match cached {
        Some(entry) => Ok(entry),
        None if wanted.offline => Err(not_cached(choice, &cache, "offline nothing is downloaded")),
        None => download_kubernetes(choice, wanted.index.as_deref(), &cache).await,
    }
}

#[cfg(feature = "download")]
async fn download_kubernetes(choice: Choice, index: Option<&str>, cache: &Path) -> Result<PathBuf> {
    let (store, (version, packages)) = match (index, version::pinned(choice)) {
        (Some(url), _) => (Store::of_index(cache, url), index::look_up(url, choice).await?),
        (None, Some(version)) => (Store::pinned(cache), (version, conda::kubernetes(version))),
        (None, None) => (Store::envtest(cache), index::look_up(index::ENVTEST, choice).await?),
    };
    let entry = store.entry(version);
    download::download(format!("Kubernetes {version} and etcd"), packages, entry.clone()).await?;
    Ok(entry)
}

#[cfg(not(feature = "download"))]
async fn download_kubernetes(choice: Choice, _: Option<&str>, cache: &Path) -> Result<PathBuf> {
    Err(not_cached(choice, cache, "the `download` feature is off"))
}

fn not_cached(choice: Choice, cache: &Path, obstacle: &str) -> Error {
    let cache = cache.display();
    let advice = format!("run `sexton binaries fetch` with the same version and index, or {ASSETS_HINT}");
    Error::Binaries { reason: format!("Kubernetes {choice} is not cached in {cache}, and {obstacle}; {advice}") }
}

/// The helm that `HELM` names, else the cached one, which is downloaded once. Only for Sexton's own chart test.
pub async fn helm() -> Result<PathBuf> {
    let environment = Environment::of_process();
    if let Some(helm) = environment.get("HELM") {
        return Ok(helm.to_owned());
    }
    let entry = Store::helm(&environment.cache()?).entry(HELM_VERSION);
    let helm = entry.join("helm");
    #[cfg(feature = "download")]
    if !helm.is_file() && version::HAS_PINNED_PACKAGES {
        download::download(format!("Helm {HELM_VERSION}"), conda::helm(), entry).await?;
    }
    let reason = format!("there is no {}, and no download for it; set HELM", helm.display());
    if helm.is_file() { Ok(helm) } else { Err(Error::Binaries { reason }) }
}

#[cfg(test)]
mod tests;
