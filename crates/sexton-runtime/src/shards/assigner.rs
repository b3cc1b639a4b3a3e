//! Handing shares to the caller, and taking them back.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::election::leadership::Leadership;

/// The right to work on one key. The key goes to another replica only after this is dropped, or its deadline has passed.
#[must_use = "dropping the share gives its key up"]
pub struct Share {
    key: String,
    leadership: Leadership,
    revoked: CancellationToken,
    returns: mpsc::UnboundedSender<String>,
}

impl Share {
    /// One of the keys that were offered.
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

pub(super) struct ShardAssigner {
    offered: watch::Receiver<Option<BTreeSet<String>>>,
    grants: mpsc::UnboundedSender<Share>,
    pub(super) held_until: watch::Sender<Option<Instant>>,
    /// The shares that have not been dropped, each with the token that revokes it.
    shares: BTreeMap<String, CancellationToken>,
    returns: mpsc::UnboundedSender<String>,
    returned: mpsc::UnboundedReceiver<String>,
}

impl ShardAssigner {
    pub(super) fn new(
        offered: watch::Receiver<Option<BTreeSet<String>>>,
        grants: mpsc::UnboundedSender<Share>,
        held_until: watch::Sender<Option<Instant>>,
    ) -> Self {
        let (returns, returned) = mpsc::unbounded_channel();
        Self { offered, grants, held_until, shares: BTreeMap::new(), returns, returned }
    }

    pub(super) async fn first_offer(&mut self) {
        _ = self.offered.wait_for(Option::is_some).await;
    }

    /// The keys whose shares have not been dropped.
    pub(super) fn in_use(&self) -> BTreeSet<String> {
        self.shares.keys().cloned().collect()
    }

    pub(super) fn offered(&mut self) -> BTreeSet<String> {
        self.offered.borrow_and_update().clone().unwrap_or_default()
    }

    /// Grants these keys, and revokes all others.
    pub(super) fn assign(&mut self, keys: &BTreeSet<String>) {
        self.shares.iter().filter(|(key, _)| !keys.contains(*key)).for_each(|(_, revoked)| revoked.cancel());
        for key in keys {
            self.shares.entry(key.clone()).or_insert_with(|| {
                let (revoked, leadership) = (CancellationToken::new(), Leadership::new(self.held_until.subscribe()));
                let returns = self.returns.clone();
                _ = self.grants.send(Share { key: key.clone(), leadership, revoked: revoked.clone(), returns });
                revoked
            });
        }
    }

    /// Resolves when the offer has changed or a share has come back. Cancel safe.
    pub(super) async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.offered.changed() => {}
            Some(key) = self.returned.recv() => drop(self.shares.remove(&key)),
        }
    }
}

impl Drop for ShardAssigner {
    fn drop(&mut self) {
        self.held_until.send_replace(None);
    }
}
