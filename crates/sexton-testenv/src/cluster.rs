//! A running cluster.

use std::fmt;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use sexton_controllers::Journal;

use crate::api_server::{ApiServer, Instance, Launcher, free_port};
use crate::controllers::ControllerThread;
use crate::sandbox::Sandbox;
use crate::server::{EXIT_POLL_INTERVAL, Server};
use crate::{Builder, Diagnosis, Error, Leftover, Result, Snapshot, User, Webhooks, diagnosis, etcd, leaks};

/// etcd and kube-apiserver on loopback, with Sexton's controllers on a thread of this process.
///
/// It does not depend on any tokio runtime, so tests can share one in a `static`. A drop stops it and removes its files; if
/// the process ends without one, even by SIGKILL, the same happens a moment later.
#[must_use = "the cluster stops when it is dropped"]
pub struct Cluster {
    pub(crate) launcher: Launcher,
    /// One entry for each server that was ever added, which numbers their logs.
    pub(crate) added: Mutex<Vec<Weak<Instance>>>,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) kubectl: PathBuf,
    pub(crate) webhooks: Webhooks,
    pub(crate) journal: Journal,
    // These drop in order, each before what it depends on.
    pub(crate) controllers: Option<ControllerThread>,
    pub(crate) manager: Option<Server>,
    pub(crate) api_server: ApiServer,
    pub(crate) etcd: Server,
    pub(crate) sandbox: Sandbox,
}

impl Cluster {
    /// Starts a cluster with the controllers and no CRDs.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Returns a builder for a cluster with options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A new administrator's client. It works for as long as the calling runtime lives.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        self.api_server.client()
    }

    /// The administrator's configuration.
    pub fn config(&self) -> kube::Config {
        self.api_server.config()
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The kubectl that came with the servers, alone in its folder. Pass it [`kubeconfig`](Self::kubeconfig).
    pub fn kubectl(&self) -> &Path {
        &self.kubectl
    }

    /// The private folder with the servers' data. It is removed with the cluster, whatever else is in it.
    pub fn folder(&self) -> &Path {
        self.sandbox.path()
    }

    /// The folder with the servers' logs: [`folder`](Self::folder), unless they are [kept](Builder::keep_logs).
    pub fn logs(&self) -> &Path {
        self.sandbox.logs()
    }

    /// Where and how to serve the webhooks that the cluster was built with.
    pub fn webhooks(&self) -> &Webhooks {
        &self.webhooks
    }

    /// A user of this name in up to 20 groups, for tests of RBAC.
    pub async fn user(&self, name: &str, groups: &[&str]) -> Result<User> {
        static ISSUED: AtomicUsize = AtomicUsize::new(1);
        let kubeconfig = self.launcher.authority.user(name, groups, self.api_server.0.address)?;
        let file = format!("user-{}.kubeconfig", ISSUED.fetch_add(1, Ordering::Relaxed));
        Ok(User { kubeconfig: self.sandbox.write(&file, &kubeconfig.text())?, config: kubeconfig.config().await? })
    }

    /// The API server that the cluster started with, which its kubeconfig and its controllers use.
    pub fn api_server(&self) -> &ApiServer {
        &self.api_server
    }

    /// Starts one more API server on the same etcd, with the same flags and credentials, and waits until it is ready.
    pub async fn add_api_server(&self) -> Result<ApiServer> {
        let index = {
            let mut added = self.added();
            added.push(Weak::new());
            added.len() - 1
        };
        let server = self.launcher.start(&self.sandbox, &format!("kube-apiserver-{}", index + 2), free_port).await?;
        server.0.ready().await?;
        self.added()[index] = Arc::downgrade(&server.0);
        Ok(server)
    }

    /// Saves etcd's state. etcd and the calling thread are paused while it is copied, and no connection breaks.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        // etcd can confirm a write just before it logs it, but answers no later read until it has.
        if let Some(running) = self.running_api_servers().first() {
            running.ready().await?;
        }
        etcd::save(&self.sandbox, &self.etcd)
    }

    /// Puts etcd back as it was at `snapshot`, so resourceVersions go back too, and restarts the API servers that run.
    ///
    /// If it fails or is cancelled, servers may be left stopped.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        // Their caches hold what is about to be undone.
        let running = self.running_api_servers();
        running.iter().for_each(|each| each.server.stop());
        etcd::restore(&self.sandbox, &self.etcd, snapshot).await?;
        futures::future::try_join_all(running.iter().map(|each| each.restart())).await.map(drop)
    }

    /// What was collected and why, what is stuck and why, and the latest warnings. A cluster that is dropped by a
    /// panic prints this by itself.
    pub async fn diagnose(&self) -> Diagnosis {
        Diagnosis::of(self.config().into(), &self.journal, diagnosis::Scope::Cluster).await
    }

    /// The objects that stay once the deletions under way have ended, for which it waits up to 10 s.
    ///
    /// It leaves out Events, CRDs, webhook configurations, what every cluster or namespace is given, and the dependents
    /// of objects that it names.
    pub async fn leftovers(&self) -> Result<Vec<Leftover>> {
        leaks::of_cluster(self.config().into()).await
    }

    /// Resolves only if a server or the controllers die. A server that was told to stop does not count. Cancel safe.
    pub async fn failure(&self) -> Error {
        let controllers = async {
            match &self.controllers {
                Some(controllers) => controllers.failure().await,
                None => pending().await,
            }
        };
        let servers = async {
            loop {
                match self.check_servers() {
                    Ok(()) => tokio::time::sleep(EXIT_POLL_INTERVAL).await,
                    Err(error) => return error,
                }
            }
        };
        tokio::select! {
            biased;
            error = servers => error,
            error = controllers => error,
        }
    }

    /// Stops the controllers, the API servers and etcd, and removes the files. Open watches do not delay it.
    ///
    /// Unlike a drop, it reports a part that had died or could not be removed. If cancelled, it finishes in the background.
    pub async fn stop(self) -> Result<()> {
        stop_blocking(move || Self::stop_all(vec![self])).await
    }

    /// Runs each step of the shutdown for all clusters before the next step, even if one fails.
    pub(crate) fn stop_all(mut clusters: Vec<Self>) -> Result<()> {
        let mut outcome = clusters.iter().try_for_each(Self::check_servers);
        for cluster in &mut clusters {
            outcome = outcome.and(cluster.controllers.take().map_or(Ok(()), ControllerThread::stop));
            cluster.manager = None;
        }
        clusters.iter().flat_map(Self::running_api_servers).for_each(|each| each.server.stop());
        for cluster in clusters {
            cluster.etcd.stop();
            outcome = outcome.and(cluster.sandbox.remove());
        }
        outcome
    }

    fn added(&self) -> MutexGuard<'_, Vec<Weak<Instance>>> {
        self.added.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The API servers that were not stopped on purpose, including any that have crashed.
    fn running_api_servers(&self) -> Vec<Arc<Instance>> {
        let added = self.added();
        let all = std::iter::once(self.api_server.0.clone()).chain(added.iter().filter_map(Weak::upgrade));
        all.filter(|each| !each.server.is_stopped()).collect()
    }

    fn check_servers(&self) -> Result<()> {
        self.manager.iter().chain([&self.etcd]).try_for_each(Server::check_running)?;
        self.running_api_servers().iter().try_for_each(|each| each.server.check_running())
    }

    /// Runs `step`, but fails as soon as a server or the controllers die.
    pub(crate) async fn or_failure<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.failure() => Err(error),
            outcome = step => outcome,
        }
    }
}

/// Runs a blocking stop on another thread. If cancelled, it finishes in the background.
pub(crate) async fn stop_blocking(stop: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    match tokio::task::spawn_blocking(stop).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and has dropped the clusters.
        Err(Err(_)) => Ok(()),
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        diagnosis::print_if_panicking(self.config(), &self.journal, diagnosis::Scope::Cluster);
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Cluster");
        fields.field("address", &self.api_server.0.address).field("folder", &self.folder()).finish_non_exhaustive()
    }
}
