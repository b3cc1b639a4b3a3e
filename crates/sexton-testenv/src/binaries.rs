//! Finds etcd, kube-apiserver, kubectl and helm, in the order that `docs/binaries.md` gives.

#[cfg(feature = "download")]
mod conda;
#[cfg(feature = "download")]
mod download;
mod environment;
#[cfg(feature = "download")]
mod index;
mod inventory;
mod options;
mod store;
#[cfg(feature = "download")]
mod transfer;
#[cfg(feature = "download")]
mod unpack;
mod version;

use std::path::{Path, PathBuf};

use self::environment::Environment;
pub use self::inventory::{Pruned, StoredBinaries};
pub(crate) use self::options::BinaryOptions;
use self::store::Store;
pub(crate) use self::store::hex;
pub(crate) use self::version::Version;
use self::version::VersionSelector;
use crate::{Error, Result};

/// What every cluster needs.
const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const HELM_VERSION: Version = Version(4, 2, 0);
const ASSETS_HINT: &str = "set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl";

/// Absolute paths, because the servers run in another folder.
#[derive(Debug)]
pub(crate) struct Binaries {
    pub(crate) etcd: PathBuf,
    pub(crate) api_server: PathBuf,
    pub(crate) kubectl: PathBuf,
}

impl Binaries {
    pub(crate) async fn locate(options: &BinaryOptions) -> Result<Self> {
        Self::locate_in(options, &Environment::of_process()).await
    }

    async fn locate_in(options: &BinaryOptions, environment: &Environment) -> Result<Self> {
        let selector = options.check()?;
        let [etcd, api_server, kubectl] = PROGRAMS.map(|program| environment.named(program));
        let mut named = [etcd?, api_server?, kubectl?];
        if let (Some(api_server), Some(_)) = (&named[1], &options.version) {
            match api_server.check_version(selector).await {
                // An earlier run of ours chose that version, not the user.
                Err(_) if api_server.is_wrapped => named = named.map(|each| each.filter(|each| !each.is_wrapped)),
                outcome => outcome?,
            }
        }
        let [etcd, api_server, kubectl] = named.map(|named| named.map(|named| named.path));
        if let (Some(etcd), Some(api_server), Some(kubectl)) = (etcd.clone(), api_server.clone(), kubectl.clone()) {
            return Ok(Self { etcd, api_server, kubectl });
        }

        let folder = match stores(options, environment).iter().find_map(|store| store.newest(selector)) {
            Some(folder) => folder,
            None => fetch(options, environment).await?,
        };
        Ok(Self {
            etcd: etcd.unwrap_or_else(|| folder.join("etcd")),
            api_server: api_server.unwrap_or_else(|| folder.join("kube-apiserver")),
            kubectl: kubectl.unwrap_or_else(|| folder.join("kubectl")),
        })
    }
}

/// Only `--workloads` needs it, and envtest's archives lack it.
pub(crate) fn controller_manager_beside(api_server: &Path) -> Result<PathBuf> {
    let path = api_server.with_file_name(CONTROLLER_MANAGER);
    let reason = format!(
        "workloads need {}, which is not there; envtest's archives lack it, and the packages that \
         `sexton binaries fetch` takes from conda-forge have it",
        path.display()
    );
    if path.is_file() { Ok(path) } else { Err(Error::Binaries { reason }) }
}

/// Sexton's folder in the user's cache.
pub(crate) fn cache() -> Result<PathBuf> {
    Environment::of_process().cache()
}

/// The stores to search before a download. With an index, only that index's binaries are used.
fn stores(options: &BinaryOptions, environment: &Environment) -> Vec<Store> {
    let cache = environment.cache().ok();
    match &options.index {
        Some(url) => cache.iter().map(|cache| Store::of_index(cache, url)).collect(),
        None => {
            let own = cache.iter().flat_map(|cache| [Store::pinned(cache), Store::envtest(cache)]);
            own.chain(environment.setup_envtest_store()).collect()
        }
    }
}

/// Returns the cache entry for `options`, and downloads it first if necessary.
async fn fetch(options: &BinaryOptions, environment: &Environment) -> Result<PathBuf> {
    let (selector, cache) = (options.check()?, environment.cache()?);
    let cached = match &options.index {
        Some(url) => Store::of_index(&cache, url).newest(selector),
        // Only the pinned packages have kube-controller-manager, so no other entry can replace them.
        None if version::pinned(selector).is_some() => Store::pinned(&cache).newest(selector),
        None => Store::pinned(&cache).newest(selector).or_else(|| Store::envtest(&cache).newest(selector)),
    };
    match cached {
        Some(entry) => Ok(entry),
        None if options.offline => Err(not_cached(selector, &cache, "offline nothing is downloaded")),
        None => download_kubernetes(selector, options.index.as_deref(), &cache).await,
    }
}

#[cfg(feature = "download")]
async fn download_kubernetes(selector: VersionSelector, index: Option<&str>, cache: &Path) -> Result<PathBuf> {
    let (store, (version, packages)) = match (index, version::pinned(selector)) {
        (Some(url), _) => (Store::of_index(cache, url), index::look_up(url, selector).await?),
        (None, Some(version)) => (Store::pinned(cache), (version, conda::kubernetes(version))),
        (None, None) => (Store::envtest(cache), index::look_up(index::ENVTEST, selector).await?),
    };
    let entry = store.entry(version);
    download::download(format!("Kubernetes {version} and etcd"), packages, entry.clone()).await?;
    Ok(entry)
}

#[cfg(not(feature = "download"))]
async fn download_kubernetes(selector: VersionSelector, _: Option<&str>, cache: &Path) -> Result<PathBuf> {
    Err(not_cached(selector, cache, "the `download` feature is off"))
}

fn not_cached(selector: VersionSelector, cache: &Path, obstacle: &str) -> Error {
    let cache = cache.display();
    let advice = format!("run `sexton binaries fetch` with the same version and index, or {ASSETS_HINT}");
    Error::Binaries { reason: format!("Kubernetes {selector} is not cached in {cache}, and {obstacle}; {advice}") }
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
