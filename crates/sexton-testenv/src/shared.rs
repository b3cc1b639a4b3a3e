//! Clusters that many tests share.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::sync::OnceCell;

use crate::api::Api;
use crate::{Builder, Cluster, Controller, Error, Result, TestNamespace, crd};

/// Set by `sexton up` alone. `KUBECONFIG` would not do: it may name a cluster that matters.
const OUTER_CLUSTER: &str = "SEXTON_KUBECONFIG";

/// A fresh namespace on the cluster that this process's tests share. See [`Builder::namespace`].
pub async fn namespace() -> Result<TestNamespace> {
    Cluster::builder().namespace().await
}

impl Builder {
    /// The one cluster of this process that is described like this. The first call starts it, and it goes when the
    /// process ends.
    pub async fn shared(self) -> Result<&'static Cluster> {
        static CLUSTERS: Mutex<BTreeMap<String, &OnceCell<Cluster>>> = Mutex::new(BTreeMap::new());
        let description = format!("{self:?}");
        let cell = *CLUSTERS
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(description)
            .or_insert_with(|| Box::leak(Box::default()));
        cell.get_or_try_init(|| self.start()).await
    }

    /// A fresh namespace on the [`shared`](Self::shared) cluster.
    ///
    /// Under `sexton up`, a builder that asks for nothing but CRDs without conversion webhooks uses that cluster
    /// instead. That is how nextest, which gives each test a process, shares one.
    pub async fn namespace(self) -> Result<TestNamespace> {
        let outer = std::env::var_os(OUTER_CLUSTER).filter(|path| !path.is_empty() && self.asks_only_for_crds());
        let mut crds = if outer.is_some() { crd::read(&self.crd_paths, &self.crds)? } else { Vec::new() };
        // A conversion webhook is served by this process, for a cluster of its own.
        let Some(kubeconfig) = outer.filter(|_| crds.iter_mut().all(|crd| crd.conversion_webhook().is_none())) else {
            let with_account = self.controllers.runs(Controller::ServiceAccount);
            return TestNamespace::create(self.shared().await?.config(), with_account).await;
        };
        let kubeconfig = Kubeconfig::read_from(&kubeconfig).map_err(|_| Error::Request {
            action: format!("read {}", kubeconfig.display()),
            reason: format!("{OUTER_CLUSTER} names no kubeconfig"),
        })?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .map_err(Error::credentials)?;
        config.proxy_url = None;
        if !crds.is_empty() {
            crd::install(&Api::new(&config)?, &crds).await?;
        }
        TestNamespace::create(config, true).await
    }
}
