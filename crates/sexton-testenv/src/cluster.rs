//! A running cluster.

use std::fmt;
use std::future::pending;
use std::path::{Path, PathBuf};

use crate::api_server::ApiServer;
use crate::controllers::ControllerThread;
use crate::sandbox::Sandbox;
use crate::server::Server;
use crate::{Builder, Error, Result};

/// etcd and kube-apiserver on loopback, with Sexton's controllers on a thread of this process.
///
/// It belongs to no tokio runtime, so tests can share one in a `static`. A drop stops it and removes its files; if
/// the process ends without one, even by SIGKILL, the same happens a moment later.
#[must_use = "the cluster stops when it is dropped"]
pub struct Cluster {
    pub(crate) config: kube::Config,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) kubectl: PathBuf,
    // These drop in order, each before what it depends on.
    pub(crate) controllers: Option<ControllerThread>,
    pub(crate) api_server: ApiServer,
    pub(crate) etcd: Server,
    pub(crate) sandbox: Sandbox,
}

impl Cluster {
    /// Starts a cluster with the controllers and no CRDs.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Begins to describe a cluster.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A new administrator's client. It works for as long as the calling runtime lives.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        kube::Client::try_from(self.config()).expect("the same configuration made a client during the start")
    }

    /// The administrator's configuration.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The kubectl that came with the servers, alone in its folder. Pass it [`kubeconfig`](Self::kubeconfig).
    pub fn kubectl(&self) -> &Path {
        &self.kubectl
    }

    /// The private folder with the servers' logs and data. It is removed with the cluster, whatever else is in it.
    pub fn folder(&self) -> &Path {
        self.sandbox.path()
    }

    /// Resolves only if a server or the controllers die. Cancel safe.
    pub async fn failure(&self) -> Error {
        let controllers = async {
            match &self.controllers {
                Some(controllers) => controllers.failure().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            error = self.etcd.exited() => error,
            error = self.api_server.server.exited() => error,
            error = controllers => error,
        }
    }

    /// Stops the controllers, the API server and etcd, and removes the files. Open watches do not delay it.
    ///
    /// Unlike a drop, it reports a part that had died or would not go. If cancelled, it finishes in the background.
    pub async fn stop(self) -> Result<()> {
        let stopping = tokio::task::spawn_blocking(move || {
            let servers = self.etcd.check_running().and(self.api_server.server.check_running());
            let controllers = self.controllers.map_or(Ok(()), ControllerThread::stop);
            drop(self.api_server);
            drop(self.etcd);
            servers.and(controllers).and(self.sandbox.remove())
        });
        match stopping.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and has dropped the cluster.
            Err(Err(_)) => Ok(()),
        }
    }

    pub(crate) async fn unless_it_fails<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.failure() => Err(error),
            outcome = step => outcome,
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Cluster");
        fields.field("address", &self.api_server.address).field("folder", &self.folder()).finish_non_exhaustive()
    }
}
