//! Sexton's Kubernetes lifecycle controllers, ready to run in any process.
//!
//! ```no_run
//! # async fn example() -> Result<(), sexton_controllers::Error> {
//! use sexton_controllers::{Controllers, Options};
//!
//! let controllers = Controllers::start(sexton_runtime::Connection::infer(None, None), Options::default()).await?;
//! controllers.synced().await;
//! controllers.stop().await
//! # }
//! ```

mod accounts;
mod clock;
mod deprecated;
mod driver;
mod execute;
mod fleet;
mod journal;
mod log;
mod manager;
mod status;
mod watches;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use sexton_core::{Report, Settings};
use sexton_runtime::internal::shut_down;
use sexton_runtime::{ConnectError, Connection, Election, Elector, InvalidElection, StatusServer, TaskError, Tasks};

#[doc(hidden)]
#[allow(deprecated)]
pub use crate::deprecated::failure;
#[doc(hidden)]
pub use crate::execute::catalog;
pub use crate::fleet::{Fleet, Sources};
#[doc(hidden)]
pub use crate::fleet::{KubeconfigSource, Listing};
#[doc(hidden)]
pub use crate::journal::{Deletion, Journal};
use crate::manager::{ClusterClient, Manager};
use crate::status::StatusPages;
#[doc(hidden)]
pub use crate::watches::watch;

/// How to run the controllers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which controllers run, and their limits.
    pub settings: Settings,
    /// Change nothing: log each write, and send it only as a server-side dry run. A dry run takes no Lease.
    pub dry_run: bool,
    /// Have a dry run send no writes at all, and so not learn what admission would refuse.
    pub dry_run_skips_admission: bool,
    /// Have each controller act as kube-controller-manager's ServiceAccount for it, in kube-system.
    pub use_service_account_credentials: bool,
    /// The election to win before working; without one, the controllers work at once.
    pub election: Option<Election>,
    /// Where to serve `/healthz`, `/readyz` and `/metrics`.
    pub http_address: Option<SocketAddr>,
    /// Whether `/readyz?verbose` quotes the server's errors, which can name objects and users.
    pub http_show_names: bool,
    /// Where to record each deletion.
    #[doc(hidden)]
    pub journal: Option<Journal>,
}

/// Why the controllers could not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kubeconfig or its credentials are unusable.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The same, of the cluster that holds a fleet's Secrets or Leases.
    #[error("cannot use the cluster for the Secrets and the Leases (a folder needs none with --leader-elect=false)")]
    Home(#[source] ConnectError),
    /// The folder of kubeconfigs cannot be read.
    #[error("cannot read the folder {}", path.display())]
    Directory {
        /// The folder.
        path: PathBuf,
        /// Why not.
        source: std::io::Error,
    },
    /// The election's settings are unsafe.
    #[error(transparent)]
    Election(#[from] InvalidElection),
    /// The address for health and metrics is not available.
    #[error("cannot serve health and metrics on {address}")]
    Listen {
        /// The address.
        address: SocketAddr,
        /// Why not.
        source: std::io::Error,
    },
    /// A task panicked or would not stop.
    #[error(transparent)]
    Task(#[from] TaskError),
}

/// The running controllers of one cluster. Dropping this stops them without waiting.
#[must_use = "dropping the controllers stops them"]
pub struct Controllers {
    // In the order of shutdown.
    manager: Manager,
    server: Tasks,
    elector: Elector,
    connections: Tasks,
    http_address: Option<SocketAddr>,
}

impl Controllers {
    /// Starts on the current tokio runtime. The API server need not be up yet.
    pub async fn start(connection: Connection, options: Options) -> Result<Self, Error> {
        // A dry run takes no Lease, but should still reject settings that the real run would.
        options.election.as_ref().map(Election::check).transpose()?;
        let ClusterClient { client, connections } = ClusterClient::open(connection).await?;
        let (server, status_server) = (Tasks::new(), listen(&options)?);
        let elector = Elector::start(&client, options.election.clone().filter(|_| !options.dry_run))?;
        let manager = Manager::start(&client, elector.leadership(), &options);
        let http_address = status_server.as_ref().map(StatusServer::address);
        if let Some(status_server) = status_server {
            let (reporter, leadership) = (manager.reporter.clone(), elector.leadership());
            let pages = StatusPages { reporter, client, leadership, formatter: (&options).into() };
            status_server.serve(&server, move |page| pages.clone().render(page));
        }
        Ok(Self { manager, server, elector, connections, http_address })
    }

    /// Resolves once each kind has been listed or has failed, or a task has died. Cancel safe.
    pub async fn synced(&self) {
        self.manager.reporter.started().await;
    }

    /// The state of each kind and queue; `None` if the controllers have died.
    pub async fn report(&self) -> Option<Report> {
        self.manager.reporter.report().await
    }

    /// Where health and metrics are served, with the port that was chosen if the options named port 0.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Resolves only if a task dies. The controllers are then of no more use, and should be stopped. Cancel safe.
    pub async fn failure(&self) -> Error {
        tokio::select! {
            error = self.manager.failure() => error.into(),
            error = self.server.failure() => error.into(),
            error = self.connections.failure() => error.into(),
            error = self.elector.failure() => error.into(),
        }
    }

    /// Stops the work, the watches and the status server, then releases the Lease and closes the connections.
    /// It returns when every task has ended, or names those that have not after 1.5 s.
    pub async fn stop(self) -> Result<(), Error> {
        let Self { manager, server, elector, connections, .. } = self;
        Ok(shut_down(|deadline| manager.stop(deadline), &server, elector, &connections).await?)
    }
}

/// Comes before the election, so that a process which cannot start never holds a Lease.
fn listen(options: &Options) -> Result<Option<StatusServer>, Error> {
    let Some(address) = options.http_address else { return Ok(None) };
    let server = StatusServer::bind(address).map_err(|source| Error::Listen { address, source })?;
    tracing::info!(address = %server.address(), "serving health and metrics");
    Ok(Some(server))
}
