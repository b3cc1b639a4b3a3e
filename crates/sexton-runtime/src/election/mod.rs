//! Leader election on a Lease, compatible with client-go's.

mod candidate;
pub(crate) mod config;
pub(crate) mod leadership;
mod lock;

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use self::candidate::Candidate;
use self::config::{Election, InvalidElection};
use self::leadership::{FOREVER, Leadership};
use self::lock::LeaseLock;
use crate::client::Client;
use crate::tasks::{TaskError, Tasks};

/// Competes for a Lease until it resigns. A leader that loses the Lease becomes a candidate again.
#[must_use = "dropping the elector stops the renewals without releasing the Lease"]
pub struct Elector {
    tasks: Tasks,
    held_until: watch::Sender<Option<Instant>>,
    lock: Option<Arc<LeaseLock>>,
}

impl Elector {
    /// Starts to compete. Without an election it always leads, so a process that runs alone needs no other code path.
    pub fn start(client: &Client, election: Option<Election>) -> Result<Self, InvalidElection> {
        election.as_ref().map(Election::check).transpose()?;
        let (tasks, held_until) =
            (Tasks::new(), watch::Sender::new(election.is_none().then(|| Instant::now() + FOREVER)));
        let lock = election.map(|election| Arc::new(LeaseLock::new(client, election)));
        if let Some(lock) = lock.clone() {
            tasks.spawn("leader election", Candidate::new(lock, held_until.clone()).run());
        }
        Ok(Self { tasks, held_until, lock })
    }

    /// A handle that tells whether this process leads.
    pub fn leadership(&self) -> Leadership {
        Leadership::new(self.held_until.subscribe())
    }

    /// Resolves only if the election's task has panicked. Cancel safe.
    pub async fn failure(&self) -> TaskError {
        self.tasks.failure().await
    }

    /// Stops competing and releases the Lease, so that a standby need not wait for it to expire. Stop all work first.
    /// A release that fails is logged, since the Lease then expires by itself.
    pub async fn resign(self, deadline: Instant) -> Result<(), TaskError> {
        let stopped = self.tasks.stop(deadline).await;
        self.held_until.send_replace(None);
        if let Some(lock) = self.lock.filter(|lock| lock.may_be_held()) {
            match timeout_at(deadline, lock.release()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot release the Lease"),
                Err(_) => tracing::warn!("cannot release the Lease in time"),
            }
        }
        stopped
    }
}
