//! Sharding keys, such as clusters, among replicas through Leases.
//!
//! Each replica renews one *member Lease*. Each key has a *key Lease* that names its holder and is never renewed, so
//! the cost does not grow with the number of keys. A key is free once its holder's member Lease is released.
//!
//! When a replica stops renewing, another one evicts it by releasing its member Lease. That write fails if the replica
//! has renewed meanwhile, and once it has succeeded the replica cannot renew again.

pub(crate) mod assigner;
mod leases;
mod member;
mod membership;
mod placement;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};

use self::assigner::{ShardAssigner, Share};
use self::leases::MemberLeases;
use crate::election::config::{Election, InvalidElection};
use crate::election::leadership::Leadership;
use crate::sync::lock;
use crate::tasks::{TaskError, Tasks};
use crate::watch::caches::Caches;

/// Shards a set of keys among replicas, and gives this replica its part. All replicas of one [`Election`] must
/// eventually offer the same keys.
///
/// The replicas' counts differ by at most one, and no more keys move than that takes.
#[must_use = "dropping the shards stops the renewals without releasing the Leases"]
pub struct Shards {
    tasks: Tasks,
    keys: watch::Sender<Option<BTreeSet<String>>>,
    shares: mpsc::UnboundedReceiver<Share>,
    held_until: watch::Receiver<Option<Instant>>,
    /// Set once the replica has an identity, and replaced when it joins again.
    leases: Arc<Mutex<Option<MemberLeases>>>,
}

impl Shards {
    /// The Leases are in the cluster of `caches`, and their names start with the election's.
    pub fn start(caches: &Caches, election: Election) -> Result<Self, InvalidElection> {
        election.check_for_shards()?;
        let (shards, assigner) = Self::new();
        shards.tasks.spawn("shards", member::run(caches.clone(), election, assigner, shards.leases.clone()));
        Ok(shards)
    }

    /// A replica that runs alone, which gets every key and needs no cluster.
    pub fn alone() -> Self {
        let (shards, assigner) = Self::new();
        shards.tasks.spawn("shards", member::run_alone(assigner));
        shards
    }

    fn new() -> (Self, ShardAssigner) {
        let ((keys, offered), (grants, shares)) = (watch::channel(None), mpsc::unbounded_channel());
        let (deadline, held_until) = watch::channel(None);
        (
            Self { tasks: Tasks::new(), keys, shares, held_until, leases: Arc::default() },
            ShardAssigner::new(offered, grants, deadline),
        )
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
        Leadership::new(self.held_until.clone())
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
