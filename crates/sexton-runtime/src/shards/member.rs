//! The loops of one replica: it renews its Lease, makes its writes, and hands out shares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Share;
use super::leases::{self, Lease, Leases};
use super::roll::{Outlook, Roll, Write};
use crate::election::FOR_EVER;
use crate::{Cache, Caches, Change, Election, Leadership, RequestError, SyncState, lock, printable};

/// Between two looks at the Leases, so that no write rests on a look that is old.
const WRITES_AT_ONCE: usize = 32;

/// Hands out shares, and takes them back.
pub(super) struct Desk {
    offered: watch::Receiver<Option<BTreeSet<String>>>,
    grants: mpsc::UnboundedSender<Share>,
    term: watch::Sender<Option<Instant>>,
    out: BTreeMap<String, CancellationToken>,
    returns: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
}

impl Desk {
    pub(super) fn new(
        offered: watch::Receiver<Option<BTreeSet<String>>>,
        grants: mpsc::UnboundedSender<Share>,
        term: watch::Sender<Option<Instant>>,
    ) -> Self {
        Self { offered, grants, term, out: BTreeMap::new(), returns: mpsc::unbounded_channel() }
    }

    fn offered(&mut self) -> BTreeSet<String> {
        self.offered.borrow_and_update().clone().unwrap_or_default()
    }

    /// Grants these keys, and revokes all others.
    fn hold(&mut self, keys: &BTreeSet<String>) {
        self.out.iter().filter(|(key, _)| !keys.contains(*key)).for_each(|(_, revoked)| revoked.cancel());
        for key in keys {
            self.out.entry(key.clone()).or_insert_with(|| {
                let (revoked, leadership) = (CancellationToken::new(), Leadership::new(self.term.subscribe()));
                let returns = self.returns.0.clone();
                _ = self.grants.send(Share { key: key.clone(), leadership, revoked: revoked.clone(), returns });
                revoked
            });
        }
    }

    /// Resolves when the offer has changed or a share has come back. Cancel safe.
    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.offered.changed() => {}
            Some(key) = self.returns.1.recv() => drop(self.out.remove(&key)),
        }
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.term.send_replace(None);
    }
}

pub(super) async fn take_all(mut desk: Desk) {
    desk.term.send_replace(Some(Instant::now() + FOR_EVER));
    loop {
        let keys = desk.offered();
        desk.hold(&keys);
        desk.changed().await;
    }
}

pub(super) async fn take_part(caches: Caches, election: Election, mut desk: Desk, current: Arc<Mutex<Option<Leases>>>) {
    _ = desk.offered.wait_for(Option::is_some).await;
    let (cache, term) = (caches.watch::<Lease>(leases::collection(&election)), desk.term.clone());
    loop {
        let leases = Leases::new(caches.client().clone(), election.clone());
        *lock(&current) = Some(leases.clone());
        tokio::select! {
            () = renew(&leases, &term) => {}
            () = divide(&leases, &cache, &mut desk) => {}
        }
        tracing::warn!("the other replicas have taken this one for dead; giving up its share and joining again");
        term.send_replace(None);
        // No share may outlive its identity, or the next term would be its term too.
        desk.hold(&BTreeSet::new());
        while !desk.out.is_empty() {
            desk.changed().await;
        }
        tokio::time::sleep(election.retry_period).await;
    }
}

/// Ends when this member has been expelled.
async fn renew(leases: &Leases, term: &watch::Sender<Option<Instant>>) {
    let Election { renew_deadline, retry_period, .. } = leases.election;
    // Short enough that a renewal which hangs leaves time for another.
    let patience = retry_period.max(renew_deadline / 2);
    let (mut has_joined, mut last_error) = (false, None);
    loop {
        let began = Instant::now();
        let attempt = async {
            if !has_joined {
                leases.join().await?;
                has_joined = true;
                tracing::info!(lease = %leases.me, "joined the replicas");
            }
            leases.renew().await
        };
        match timeout_at(began + patience, attempt).await.unwrap_or(Err(RequestError::TimedOut(patience))) {
            Ok(false) => return,
            // Counted from before the request: the others count from after it.
            Ok(true) => (_, last_error) = (term.send_replace(Some(began + renew_deadline)), None),
            Err(error) => warn_once(&mut last_error, error),
        }
        sleep_until(began + retry_period).await;
    }
}

fn warn_once(last: &mut Option<RequestError>, error: RequestError) {
    if last.replace(error.clone()).is_none() {
        tracing::warn!(%error, "cannot write a Lease");
    }
}

async fn divide(leases: &Leases, cache: &Cache<Lease>, desk: &mut Desk) {
    let Election { lease_duration, retry_period, .. } = leases.election;
    let (mut changes, mut roll, mut last_error) = (cache.changes(), Roll::default(), None);
    loop {
        let (now, offered) = (Instant::now(), desk.offered());
        if cache.state() == SyncState::Synced {
            let in_use = desk.out.keys().cloned().collect();
            let outlook = Outlook { me: &leases.me, offered: &offered, in_use: &in_use, lease_duration, now };
            let duties = roll.duties(&cache.all(), &outlook);
            desk.hold(&duties.keys);
            let writes = duties.writes.iter().take(WRITES_AT_ONCE).map(|each| write(leases, each));
            match timeout_at(now + lease_duration, futures::future::join_all(writes)).await {
                Ok(outcomes) => match outcomes.into_iter().find_map(Result::err) {
                    Some(error) => warn_once(&mut last_error, error),
                    None => last_error = None,
                },
                Err(_) => warn_once(&mut last_error, RequestError::TimedOut(lease_duration)),
            }
        } else {
            // Without the Leases nothing can be gained, but what is no longer offered must still stop.
            let kept = desk.out.keys().filter(|key| offered.contains(*key)).cloned().collect();
            desk.hold(&kept);
        }
        let first = tokio::select! {
            Some(change) = changes.next() => Some(change),
            () = desk.changed() => None,
            () = sleep_until(now + retry_period / 2) => None,
        };
        for change in first.into_iter().chain(std::iter::from_fn(|| changes.next().now_or_never().flatten())) {
            if matches!(change, Change::Listed(_) | Change::Failed(_)) {
                roll.forget_silences();
            }
        }
    }
}

async fn write(leases: &Leases, write: &Write) -> Result<(), RequestError> {
    match write {
        Write::Expel(lease) => {
            tracing::info!(lease = %printable(&lease.metadata.name), "a replica has fallen silent");
            leases.expel(lease).await
        }
        Write::Delete(lease) => leases.delete(lease).await,
        Write::Claim(key) => leases.claim(key).await,
    }
}
