//! The caches of many clusters, each kept for as long as something uses it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::client::Client;
use crate::connection::Connection;
use crate::connection::error::ConnectError;
use crate::sync::lock;
use crate::tasks::{TaskError, Tasks};
use crate::watch::caches::{Caches, WatchRegistry};

/// Long enough to bridge the gap between one reconciliation and its retry.
const LINGER: Duration = Duration::from_secs(5);

/// The caches of any number of clusters, by name. Nothing needs removing: a cluster is forgotten when its last watch
/// has stopped and its last [`Caches`] is dropped.
#[must_use = "dropping the clusters stops their watches"]
pub struct Clusters {
    tasks: Tasks,
    linger: Duration,
    known: Mutex<BTreeMap<String, Weak<WatchRegistry>>>,
}

impl Clusters {
    /// Uses the current tokio runtime. A watch outlives its last handle by 5 s.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[expect(clippy::new_without_default, reason = "a default that needs a runtime would surprise")]
    pub fn new() -> Self {
        Self::with_linger(LINGER)
    }

    /// As [`new`](Self::new), but a watch outlives its last handle by `linger`.
    pub fn with_linger(linger: Duration) -> Self {
        Self { tasks: Tasks::new(), linger, known: Mutex::default() }
    }

    /// The caches of the cluster of this name. No server is contacted, so call it at each reconciliation.
    ///
    /// If the credentials have changed, running watches move to the new ones and keep their stores. If the server
    /// has, this is another cluster: it gets new caches, and earlier handles stay with the old server. After an
    /// error, the earlier credentials stay in use.
    pub async fn connect(&self, name: &str, connection: impl Into<Connection>) -> Result<Caches, ConnectError> {
        let connection = connection.into();
        loop {
            let known = lock(&self.known).get(name).cloned().unwrap_or_default();
            if let Some(caches) = known.upgrade().map(Caches)
                && caches.client().reconfigure(connection.clone()).await?
            {
                return Ok(caches);
            }
            let caches = Caches::new(Client::new(connection.clone(), &self.tasks).await?, &self.tasks, self.linger);
            let mut all = lock(&self.known);
            all.retain(|_, registry| registry.strong_count() > 0);
            // Otherwise another call has connected meanwhile, and its caches are shared.
            if all.get(name).is_none_or(|current| current.ptr_eq(&known)) {
                all.insert(name.into(), Arc::downgrade(&caches.0));
                return Ok(caches);
            }
        }
    }

    /// The group that owns every watch and connection. A task that is spawned in it stops with them.
    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// Returns once every task has ended and every connection is closed, or names those that have not by `deadline`.
    /// Handles that are still held become [`Stopped`](crate::SyncState::Stopped).
    pub async fn shut_down(&self, deadline: Instant) -> Result<(), TaskError> {
        self.tasks.stop(deadline).await
    }
}
