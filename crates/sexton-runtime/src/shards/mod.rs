//! Dividing keys, such as clusters, among replicas through Leases.
//!
//! Each replica renews one Lease, as a member. Each key has a Lease that names its holder and is never renewed, so the
//! cost does not grow with the keys. A key is free once its holder's own Lease is released. A replica that falls
//! silent has that done for it, by a write that fails if it has renewed meanwhile, and after which it cannot renew.

mod division;
mod leases;
mod member;
mod roll;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use self::leases::Leases;
use self::member::Desk;
use crate::{Caches, Election, InvalidElection, Leadership, TaskError, Tasks, lock};

/// The right to work on one key. The key goes to another replica only after this is dropped, or its term has lapsed.
#[must_use = "dropping the share gives its key up"]
pub struct Share {
    key: String,
    leadership: Leadership,
    revoked: CancellationToken,
    returns: mpsc::UnboundedSender<String>,
}

impl Share {
    /// One of those that were offered.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Until when writes may be sent.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Resolves when the key is wanted elsewhere, or no longer offered. Stop its work, and then drop this. Cancel safe.
    pub async fn revoked(&self) {
        self.revoked.cancelled().await;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        _ = self.returns.send(std::mem::take(&mut self.key));
    }
}

/// One replica's part in a division of keys. All replicas of one [`Election`] must come to offer the same keys.
///
/// The replicas' counts differ by at most one, and no more keys move than that takes.
#[must_use = "dropping the shards stops the renewals without releasing the Leases"]
pub struct Shards {
    tasks: Tasks,
    keys: watch::Sender<Option<BTreeSet<String>>>,
    shares: mpsc::UnboundedReceiver<Share>,
    term: watch::Receiver<Option<Instant>>,
    /// Those of the identity that is in use, once there is one.
    leases: Arc<Mutex<Option<Leases>>>,
}

impl Shards {
    /// The Leases are in the cluster of `caches`, and their names start with the election's.
    pub fn start(caches: &Caches, election: Election) -> Result<Self, InvalidElection> {
        election.check_for_shards()?;
        let (shards, desk) = Self::new();
        shards.tasks.spawn("shards", member::take_part(caches.clone(), election, desk, shards.leases.clone()));
        Ok(shards)
    }

    /// A replica without rivals, which gets every key and needs no cluster.
    pub fn alone() -> Self {
        let (shards, desk) = Self::new();
        shards.tasks.spawn("shards", member::take_all(desk));
        shards
    }

    fn new() -> (Self, Desk) {
        let ((keys, offered), (grants, shares)) = (watch::channel(None), mpsc::unbounded_channel());
        let (in_force, term) = watch::channel(None);
        (Self { tasks: Tasks::new(), keys, shares, term, leases: Arc::default() }, Desk::new(offered, grants, in_force))
    }

    /// Says which keys there are now. The replica joins the others at its first offer.
    pub fn offer(&self, keys: BTreeSet<String>) {
        self.keys.send_if_modified(|offered| offered.replace(keys.clone()) != Some(keys));
    }

    /// The next key that this replica is to work on. No key has two shares at once. Cancel safe.
    pub async fn next(&mut self) -> Result<Share, TaskError> {
        tokio::select! {
            Some(share) = self.shares.recv() => Ok(share),
            error = self.tasks.failure() => Err(error),
        }
    }

    /// Whether this replica is a member, whatever keys it has.
    pub fn membership(&self) -> Leadership {
        Leadership::new(self.term.clone())
    }

    /// Frees all of this replica's keys with one write. Stop all work first. A release that fails is logged, since
    /// the Lease then expires by itself.
    pub async fn resign(self, deadline: Instant) -> Result<(), TaskError> {
        let stopped = self.tasks.stop(deadline).await;
        let leases = lock(&self.leases).take();
        if let Some(leases) = leases
            && !matches!(timeout_at(deadline, leases.leave()).await, Ok(Ok(())))
        {
            tracing::warn!("cannot release the Lease");
        }
        stopped
    }
}
