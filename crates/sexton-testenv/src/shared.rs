//! Clusters that many tests share.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use kube::config::Kubeconfig;
use tokio::sync::OnceCell;

use crate::api::Api;
use crate::{Builder, Cluster, Controller, Error, Result, TestNamespace, crd, credentials};

/// Only `sexton up` sets this. `KUBECONFIG` is never used, because it may name a real cluster.
const OUTER_CLUSTER: &str = "SEXTON_KUBECONFIG";

/// A fresh namespace on the cluster that this process's tests share. See [`Builder::namespace`].
pub async fn namespace() -> Result<TestNamespace> {
    Cluster::builder().namespace().await
}

impl Builder {
    /// The cluster that this process shares among all builders with these options. The first call starts it, and it
    /// stops when the process ends.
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
        // This process serves a conversion webhook, so a CRD with one needs a cluster of its own.
        let Some(kubeconfig) = outer.filter(|_| crds.iter_mut().all(|crd| crd.conversion_webhook().is_none())) else {
            let with_service_account = self.controllers.runs(Controller::ServiceAccount);
            let cluster = self.shared().await?;
            return TestNamespace::create(cluster.config(), cluster.journal.clone(), with_service_account).await;
        };
        let kubeconfig = Kubeconfig::read_from(&kubeconfig).map_err(|_| Error::Request {
            action: format!("read {}", kubeconfig.display()),
            reason: format!("{OUTER_CLUSTER} names no kubeconfig"),
        })?;
        let config = credentials::client_config(kubeconfig).await?;
        if !crds.is_empty() {
            crd::install(&Api::new(&config)?, &crds).await?;
        }
        TestNamespace::create(config, Default::default(), true).await
    }
}
