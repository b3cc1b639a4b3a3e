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

mod clock;
mod driver;
mod execute;
mod watches;

use std::time::Duration;

pub use sexton_core::Settings;
use sexton_runtime::{Caches, Client, ConnectError, Connection, TaskError, Tasks};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::driver::Driver;

/// All of shutdown fits in this, which leaves a margin within the 2 s that SIGTERM is promised.
const STOP_DEADLINE: Duration = Duration::from_millis(1500);

/// How to run the controllers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which controllers run, and their limits.
    pub settings: Settings,
    /// Log each write instead of sending it.
    pub dry_run: bool,
}

/// Why the controllers could not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kubeconfig or its credentials are unusable.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// A task panicked or would not stop.
    #[error(transparent)]
    Task(#[from] TaskError),
}

/// The running controllers of one cluster. Dropping this stops them without waiting.
#[must_use = "dropping the controllers stops them"]
pub struct Controllers {
    // In the order of shutdown.
    workers: Tasks,
    watches: Tasks,
    connections: Tasks,
    started: watch::Receiver<bool>,
}

impl Controllers {
    /// Starts on the current tokio runtime. The API server need not be up yet.
    pub async fn start(connection: Connection, options: Options) -> Result<Self, Error> {
        let (workers, watches, connections) = (Tasks::new(), Tasks::new(), Tasks::new());
        let client = Client::new(connection, &connections).await?;
        let driver = Driver::new(client.clone(), Caches::new(client, &watches), options);
        let started = driver.started();
        workers.spawn("controllers", driver.run());
        Ok(Self { workers, watches, connections, started })
    }

    /// Resolves once each kind has been listed or has failed, or a task has died. Cancel safe.
    pub async fn synced(&self) {
        _ = self.started.clone().wait_for(|started| *started).await;
    }

    /// Resolves only if a task dies. The controllers are then of no more use, and should be stopped. Cancel safe.
    pub async fn failure(&self) -> Error {
        futures::future::select_all(self.groups().map(|group| Box::pin(group.failure()))).await.0.into()
    }

    /// Stops the work, then the watches, then the connections, and returns when every task has ended.
    pub async fn stop(self) -> Result<(), Error> {
        let deadline = Instant::now() + STOP_DEADLINE;
        let mut outcome = Ok(());
        for group in self.groups() {
            outcome = outcome.and(group.stop(deadline).await);
        }
        Ok(outcome?)
    }

    fn groups(&self) -> [&Tasks; 3] {
        [&self.workers, &self.watches, &self.connections]
    }
}
