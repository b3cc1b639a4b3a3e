//! The controllers of one cluster, with their watches and connections.

use sexton_runtime::{Caches, Client, ConnectError, Connection, Leadership, TaskError, Tasks};
use tokio::time::Instant;

use crate::Options;
use crate::driver::{Driver, Reporter};

/// A client and the owner of its connections. The server has not been contacted.
pub(crate) struct Line {
    pub(crate) client: Client,
    pub(crate) connections: Tasks,
}

impl Line {
    pub(crate) async fn open(connection: Connection) -> Result<Self, ConnectError> {
        let connections = Tasks::new();
        Ok(Self { client: Client::new(connection, &connections).await?, connections })
    }
}

/// Nothing here is shared with another cluster's, so neither state nor a panic can cross.
pub(crate) struct Crew {
    workers: Tasks,
    watches: Tasks,
    pub(crate) reporter: Reporter,
}

impl Crew {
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
