//! An admission webhook that judges each DELETE by all that its cascade would reach. It only reads the cluster.

// `follower` keeps a graph of the cluster current. `review` reads a request, `judge` predicts its cascade and asks the
// policy, and `answer` puts the verdict into words.
mod answer;
mod follower;
mod judge;
mod offline;
mod review;
mod status;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sexton_core::Policy;
use sexton_runtime::internal::SHUTDOWN_TIMEOUT;
use sexton_runtime::{
    Caches, Client, ConnectError, Connection, ServingCertificate, StatusServer, TaskError, Tasks, WebhookServer,
};
use tokio::time::Instant;

pub(crate) use self::answer::REFUSAL_WORDS;
use self::follower::SharedView;
use self::judge::Judge;
#[doc(hidden)]
pub use self::offline::OfflineGuard;

/// What the guard does about a deletion that breaks its policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// It allows the deletion, with a warning.
    #[default]
    Warn,
    /// It refuses the deletion.
    Enforce,
}

/// How to run the guard.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where to serve `POST /validate`.
    pub webhook_address: SocketAddr,
    /// The certificate in PEM. Both files are read again when they change.
    pub tls_cert_file: PathBuf,
    /// Its key in PEM.
    pub tls_private_key_file: PathBuf,
    /// Where to serve `/healthz`, `/readyz` and `/metrics`.
    pub http_address: Option<SocketAddr>,
    /// Whether a violation is refused.
    pub mode: Mode,
    /// The rules beside [`Rule::Protected`](sexton_core::Rule::Protected), which is always in force.
    pub policy: Policy,
    /// Users to whom only that one rule applies. `*` stands for any text.
    pub exempt_users: Vec<String>,
    /// The same by group.
    pub exempt_groups: Vec<String>,
}

impl Options {
    /// Options that only warn.
    pub fn new(webhook_address: SocketAddr, tls_cert_file: PathBuf, tls_private_key_file: PathBuf) -> Self {
        let (http_address, mode, policy, exempt_users, exempt_groups) = Default::default();
        Self {
            webhook_address,
            tls_cert_file,
            tls_private_key_file,
            http_address,
            mode,
            policy,
            exempt_users,
            exempt_groups,
        }
    }
}

/// Why the guard could not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kubeconfig or its credentials are unusable.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The certificate or its key is unusable, for this reason.
    #[error("{0}")]
    Certificate(String),
    /// This address is not available.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    /// A task panicked or would not stop.
    #[error(transparent)]
    Task(#[from] TaskError),
}

/// A running guard. Dropping this stops it without waiting.
#[must_use = "dropping the guard stops it"]
pub struct Guard {
    tasks: Tasks,
    connections: Tasks,
    webhook_address: SocketAddr,
}

impl Guard {
    /// Starts on the current tokio runtime. Until it has read the cluster, it is not ready, and allows with a warning.
    pub async fn start(connection: Connection, options: Options) -> Result<Self, Error> {
        let certificate = ServingCertificate::load(options.tls_cert_file.clone(), options.tls_private_key_file.clone());
        let (tasks, connections, address) = (Tasks::new(), Tasks::new(), options.webhook_address);
        let webhook = WebhookServer::bind(address, certificate.map_err(Error::Certificate)?)
            .await
            .map_err(|error| Error::Listen(address, error))?;
        let bind = |address| StatusServer::bind(address).map_err(|error| Error::Listen(address, error));
        let (status, client) =
            (options.http_address.map(bind).transpose()?, Client::new(connection, &connections).await?);

        let judge = Arc::new(Judge::new(Some(client.clone()), SharedView::new(), options));
        let webhook_address = webhook.address();
        tasks.spawn("graph", follower::run(Caches::new(client.clone(), &tasks, Duration::ZERO), judge.view.clone()));
        if let Some(status) = status {
            tracing::info!(address = %status.address(), "serving health and metrics");
            let judge = judge.clone();
            status.serve(&tasks, move |page| std::future::ready(status::render(&judge, &client, page)));
        }
        tracing::info!(address = %webhook_address, "serving reviews");
        webhook.serve(&tasks, move |body| {
            let judge = judge.clone();
            async move { judge.review(&body).await }
        });
        Ok(Self { tasks, connections, webhook_address })
    }

    /// Where reviews are served, with the port that was chosen if the options named port 0.
    pub fn webhook_address(&self) -> SocketAddr {
        self.webhook_address
    }

    /// Resolves only if a task dies. The guard should then be stopped. Cancel safe.
    pub async fn failure(&self) -> Error {
        tokio::select! {
            error = self.tasks.failure() => error.into(),
            error = self.connections.failure() => error.into(),
        }
    }

    /// Returns when every task has ended, or names those that have not after 1.5 s.
    pub async fn stop(self) -> Result<(), Error> {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        Ok(self.tasks.stop(deadline).await.and(self.connections.stop(deadline).await)?)
    }
}
