//! The controllers of one cluster, with their watches and connections.

use sexton_runtime::{Caches, Client, ConnectError, Connection, Leadership, TaskError, Tasks};
use tokio::time::Instant;

use crate::Options;
use crate::driver::{Driver, Reporter};

/// A client and the owner of its connections. The server has not been contacted.
pub(crate) struct ClusterClient {
    pub(crate) client: Client,
    pub(crate) connections: Tasks,
}

impl ClusterClient {
    pub(crate) async fn open(connection: Connection) -> Result<Self, ConnectError> {
        let connections = Tasks::new();
        Ok(Self { client: Client::new(connection, &connections).await?, connections })
    }
}

/// Runs one cluster's engine and watches, like controller-runtime's manager. Managers share nothing, so neither state
/// nor a panic can reach another cluster.
pub(crate) struct Manager {
    workers: Tasks,
    watches: Tasks,
    pub(crate) reporter: Reporter,
}

impl Manager {
    pub(crate) fn start(client: &Client, leadership: Leadership, options: &Options) -> Self {
        let (workers, watches) = (Tasks::new(), Tasks::new());
        let (driver, reporter) = Driver::new(Caches::supervised(client.clone(), &watches), leadership, options);
        workers.spawn("controllers", driver.run());
        Self { workers, watches, reporter }
    }

    pub(crate) async fn failure(&self) -> TaskError {
        tokio::select! {
            error = self.workers.failure() => error,
            error = self.watches.failure() => error,
        }
    }

    /// After anything but [`TaskError::Overran`], nothing more is written.
    pub(crate) async fn stop(&self, deadline: Instant) -> Result<(), TaskError> {
        let (workers, watches) = (self.workers.stop(deadline).await, self.watches.stop(deadline).await);
        workers.and(watches)
    }
}
