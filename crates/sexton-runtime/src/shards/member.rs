//! The loops of one replica: one renews its member Lease, and one claims and releases keys.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::assigner::ShardAssigner;
use super::leases::{self, MemberLeases};
use super::membership::{LeaseWrite, LocalState, Membership};
use crate::client::error::RequestError;
use crate::client::timeout::with_timeout;
use crate::election::config::Election;
use crate::election::leadership::FOREVER;
use crate::lease::Lease;
use crate::sync::lock;
use crate::text::printable;
use crate::watch::cache::Cache;
use crate::watch::caches::Caches;
use crate::watch::shared::SyncState;
use crate::watch::store::Change;

/// The limit for one reconciliation, so that no write is based on an old state of the Leases.
const MAX_WRITES_PER_ROUND: usize = 32;

/// Takes every key that is offered.
pub(super) async fn run_alone(mut assigner: ShardAssigner) {
    assigner.held_until.send_replace(Some(Instant::now() + FOREVER));
    loop {
        let keys = assigner.offered();
        assigner.assign(&keys);
        assigner.changed().await;
    }
}

/// Joins the replicas, and joins again under a new identity after each eviction.
pub(super) async fn run(
    caches: Caches,
    election: Election,
    mut assigner: ShardAssigner,
    current: Arc<Mutex<Option<MemberLeases>>>,
) {
    assigner.first_offer().await;
    let (cache, held_until) = (caches.watch::<Lease>(leases::collection(&election)), assigner.held_until.clone());
    loop {
        let leases = MemberLeases::new(caches.client(), election.clone());
        *lock(&current) = Some(leases.clone());
        tokio::select! {
            () = renew(&leases, &held_until) => {}
            () = reconcile(&leases, &cache, &mut assigner) => {}
        }
        tracing::warn!("the other replicas have evicted this one; releasing its shards and joining again");
        held_until.send_replace(None);
        // Every share must come back first, or it would be valid again under the new identity's deadline.
        assigner.assign(&BTreeSet::new());
        while !assigner.in_use().is_empty() {
            assigner.changed().await;
        }
        tokio::time::sleep(election.retry_period).await;
    }
}

/// Ends when this member has been evicted.
async fn renew(leases: &MemberLeases, held_until: &watch::Sender<Option<Instant>>) {
    let Election { renew_deadline, retry_period, .. } = leases.election;
    let (mut has_joined, mut has_warned) = (false, false);
    loop {
        let began = Instant::now();
        let attempt = async {
            if !has_joined {
                leases.join().await?;
                has_joined = true;
                tracing::info!(lease = %leases.identity, "joined the replicas");
            }
            leases.renew().await
        };
        match with_timeout(leases.election.attempt_timeout(), attempt).await {
            Ok(false) => return,
            // Counted from before the request: the others count from after it.
            Ok(true) => {
                held_until.send_replace(Some(began + renew_deadline));
                has_warned = false;
            }
            Err(error) => warn_once(&mut has_warned, &error),
        }
        sleep_until(began + retry_period).await;
    }
}

fn warn_once(has_warned: &mut bool, error: &RequestError) {
    if !std::mem::replace(has_warned, true) {
        tracing::warn!(%error, "cannot write a Lease");
    }
}

async fn reconcile(leases: &MemberLeases, cache: &Cache<Lease>, assigner: &mut ShardAssigner) {
    let Election { lease_duration, retry_period, .. } = leases.election;
    let (mut changes, mut membership, mut has_warned) = (cache.changes(), Membership::default(), false);
    loop {
        let (now, offered) = (Instant::now(), assigner.offered());
        if cache.state() == SyncState::Synced {
            let in_use = assigner.in_use();
            let local =
                LocalState { identity: &leases.identity, offered: &offered, in_use: &in_use, lease_duration, now };
            let plan = membership.plan(&cache.all(), &local);
            assigner.assign(&plan.keys);
            let writes = plan.writes.iter().take(MAX_WRITES_PER_ROUND).map(|each| write(leases, each));
            let first_error = async { futures::future::join_all(writes).await.into_iter().collect() };
            match with_timeout(lease_duration, first_error).await {
                Ok(()) => has_warned = false,
                Err(error) => warn_once(&mut has_warned, &error),
            }
        } else {
            // No key can be claimed while the cache is stale, but work on a key that is not offered must still stop.
            let kept = &assigner.in_use() & &offered;
            assigner.assign(&kept);
        }
        let first = tokio::select! {
            Some(change) = changes.next() => Some(change),
            () = assigner.changed() => None,
            () = sleep_until(now + retry_period / 2) => None,
        };
        for change in first.into_iter().chain(std::iter::from_fn(|| changes.next().now_or_never().flatten())) {
            if matches!(change, Change::Listed(_) | Change::Failed(_)) {
                membership.reset_timers();
            }
        }
    }
}

async fn write(leases: &MemberLeases, write: &LeaseWrite) -> Result<(), RequestError> {
    match write {
        LeaseWrite::Evict(lease) => {
            tracing::info!(lease = %printable(&lease.metadata.name), "evicting a replica whose Lease has expired");
            leases.evict(lease).await
        }
        LeaseWrite::Delete(lease) => leases.delete(lease).await,
        LeaseWrite::Claim(key) => leases.claim(key).await,
    }
}
