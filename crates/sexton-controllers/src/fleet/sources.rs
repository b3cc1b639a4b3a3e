//! Where a fleet's clusters come from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use sexton_runtime::{Caches, ConnectError, Connection, Tasks, Trust};
use tokio::sync::watch;

use super::{directory, secrets};
use crate::Error;

/// Where a [`Fleet`](crate::Fleet) finds its clusters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sources {
    /// A folder with a kubeconfig in each file.
    pub directory: Option<PathBuf>,
    /// A label selector for Secrets that hold kubeconfigs.
    pub secrets: Option<String>,
    /// The one namespace of those Secrets; `None` for all.
    pub secrets_namespace: Option<String>,
    /// What the kubeconfigs in those Secrets may ask for.
    pub secrets_trust: Trust,
}

/// Where one cluster's kubeconfig is. It is unequal to an earlier one whenever the kubeconfig may differ.
#[derive(Clone, PartialEq)]
pub enum KubeconfigSource {
    /// A file, as it was when it was listed.
    File(PathBuf, directory::FileVersion),
    /// The content of a Secret.
    Secret(Arc<[u8]>, Trust),
}

/// One source's clusters by name; `None` until it has been read.
pub type Listing = Option<BTreeMap<String, KubeconfigSource>>;

impl KubeconfigSource {
    /// The connection that it describes.
    pub fn connection(&self) -> Result<Connection, ConnectError> {
        match self {
            Self::File(path, _) => Ok(Connection::infer(Some(path.clone()), None)),
            Self::Secret(text, trust) => Connection::from_kubeconfig(text, *trust),
        }
    }
}

impl Sources {
    /// Follows the folder until `tasks` stops.
    #[doc(hidden)]
    pub fn watch_directory(&self, tasks: &Tasks) -> Result<watch::Receiver<Listing>, Error> {
        let (sender, listing) = watch::channel(self.directory.is_none().then(BTreeMap::new));
        if let Some(path) = self.directory.clone() {
            std::fs::read_dir(&path).map_err(|source| Error::Directory { path: path.clone(), source })?;
            tasks.spawn("directory", directory::run(path, sender));
        }
        Ok(listing)
    }

    /// Follows the Secrets in the cluster `home` until `tasks` stops.
    #[doc(hidden)]
    pub fn watch_secrets(&self, tasks: &Tasks, home: Option<&Caches>) -> watch::Receiver<Listing> {
        let (sender, listing) = watch::channel(self.secrets.is_none().then(BTreeMap::new));
        if let Some((caches, selector)) = home.zip(self.secrets.as_ref()) {
            let cache = secrets::watch(caches, selector, self.secrets_namespace.as_deref());
            tasks.spawn("secrets", secrets::run(cache, self.secrets_trust, sender));
        }
        listing
    }
}

/// Wakes the supervisor only if something has changed.
pub(super) fn publish(listing: &watch::Sender<Listing>, found: BTreeMap<String, KubeconfigSource>) {
    if listing.borrow().as_ref() != Some(&found) {
        listing.send_replace(Some(found));
    }
}
