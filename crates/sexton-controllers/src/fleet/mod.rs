//! The controllers of many clusters, in one process.

mod directory;
mod member;
mod secrets;
mod sources;
mod status;
mod supervisor;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sexton_runtime::internal::SHUTDOWN_TIMEOUT;
use sexton_runtime::{Caches, Connection, Shards, StatusServer, TaskError, Tasks};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use self::sources::publish;
pub use self::sources::{KubeconfigSource, Listing, Sources};
use self::status::FleetStatus;
use self::supervisor::{StopRequest, Supervisor};
use crate::manager::ClusterClient;
use crate::{Error, Options};

/// The running controllers of every cluster that some [`Sources`] name. Dropping this stops them without waiting.
///
/// Each cluster has its own engine, watches and connections. Use a runtime with several threads, so that a huge
/// cluster keeps only one of them busy.
#[must_use = "dropping the fleet stops its controllers"]
pub struct Fleet {
    supervisor: Tasks,
    sources: Tasks,
    home: Option<ClusterClient>,
    stop: oneshot::Sender<StopRequest>,
    fatal_error: watch::Receiver<Option<TaskError>>,
    http_address: Option<SocketAddr>,
}

impl Fleet {
    /// Starts on the current tokio runtime. `home` is the cluster with the Secrets and the Leases: it is not looked
    /// after unless a source names it too, and not used at all without either. Replicas with the same
    /// [election](Options::election) divide the clusters among them.
    pub async fn start(home: Connection, sources: Sources, options: Options) -> Result<Self, Error> {
        options.election.as_ref().map(sexton_runtime::Election::check).transpose()?;
        let election = options.election.clone().filter(|_| !options.dry_run);
        let (supervisor, tasks) = (Tasks::new(), Tasks::new());
        let from_files = sources.watch_directory(&tasks)?;
        let home = match election.is_some() || sources.secrets.is_some() {
            true => Some(ClusterClient::open(home).await.map_err(Error::Home)?),
            false => None,
        };
        let caches = home.as_ref().map(|home| Caches::new(home.client.clone(), &tasks, Duration::ZERO));
        let from_secrets = sources.watch_secrets(&tasks, caches.as_ref());
        let status_server = crate::listen(&options)?;
        let shards = match caches.zip(election) {
            Some((caches, election)) => Shards::start(&caches, election)?,
            None => Shards::alone(),
        };
        let status =
            Arc::new(FleetStatus::new(shards.membership(), home.as_ref().map(|home| home.client.clone()), &options));
        let http_address = status_server.as_ref().map(StatusServer::address);
        if let Some(status_server) = status_server {
            let status = status.clone();
            status_server.serve(&tasks, move |page| status.clone().render(page));
        }
        let ((stop, stopping), (report_fatal_error, fatal_error)) = (oneshot::channel(), watch::channel(None));
        let listings = [from_files, from_secrets];
        supervisor.spawn(
            "fleet",
            Supervisor { shards, listings, status, options, fatal_error: report_fatal_error }.run(stopping),
        );
        Ok(Self { supervisor, sources: tasks, home, stop, fatal_error, http_address })
    }

    /// Where health and metrics are served, with the port that was chosen if the options named port 0.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Resolves only if a task that all clusters share dies. One cluster's own are started again. Cancel safe.
    pub async fn failure(&self) -> Error {
        let groups =
            [&self.supervisor, &self.sources].into_iter().chain(self.home.as_ref().map(|home| &home.connections));
        let mut fatal_error = self.fatal_error.clone();
        tokio::select! {
            (error, ..) = futures::future::select_all(groups.map(|group| Box::pin(group.failure()))) => error.into(),
            Some(error) = async { fatal_error.wait_for(Option::is_some).await.ok()?.clone() } => error.into(),
        }
    }

    /// Stops every cluster's work, then frees the clusters for other replicas and closes the connections. It returns
    /// when every task has ended, or names those that have not after 1.5 s.
    pub async fn stop(self) -> Result<(), Error> {
        let (deadline, (done, stopped)) = (Instant::now() + SHUTDOWN_TIMEOUT, oneshot::channel());
        _ = self.stop.send(StopRequest { deadline, done });
        // If the supervisor has died, stopping its group says why.
        let members = tokio::time::timeout_at(deadline, stopped).await.ok().and_then(Result::ok).unwrap_or(Ok(()));
        let mut outcome = members.and(self.supervisor.stop(deadline).await).and(self.sources.stop(deadline).await);
        if let Some(home) = self.home {
            outcome = outcome.and(home.connections.stop(deadline).await);
        }
        Ok(outcome?)
    }
}
