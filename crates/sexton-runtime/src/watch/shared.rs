//! The state that a reflector shares with the handles to its watch.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use tokio::sync::{Notify, watch};

use super::store::{Command, Store};
use crate::client::error::RequestError;
use crate::collection::Collection;
use crate::sync::lock;

/// How far a cache can be trusted. One that was synced can fail, and be synced again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncState {
    /// The first list is under way, and the store is empty.
    Listing,
    /// The store follows the server, a moment behind it.
    Synced,
    /// The store is stale. The watch tries again by itself.
    Failed(RequestError),
    /// Its tasks were stopped, and the store is empty.
    Stopped,
}

pub(super) struct SharedWatch<T> {
    pub(super) collection: Collection,
    pub(super) store: Mutex<Store<T>>,
    /// Each handle holds a receiver, which is how they are counted.
    pub(super) state: watch::Sender<SyncState>,
    /// How often it was handed out again. A change shows that it was used while it lingered.
    pub(super) times_shared: AtomicU64,
    /// Ends the reflector's backoff early.
    pub(super) retry: Notify,
    pub(super) command_sent: Notify,
}

impl<T> SharedWatch<T> {
    pub(super) fn new(collection: Collection, store: Store<T>) -> Self {
        Self {
            collection,
            store: Mutex::new(store),
            state: watch::Sender::new(SyncState::Listing),
            times_shared: AtomicU64::new(0),
            retry: Notify::new(),
            command_sent: Notify::new(),
        }
    }

    /// Waits for a command for which `accept` returns something. Cancel safe.
    pub(super) async fn wait_for_command<R>(&self, accept: impl Fn(&Command) -> Option<R>) -> R {
        loop {
            let sent = self.command_sent.notified();
            if let Some(accepted) = lock(&self.store).command.as_ref().and_then(&accept) {
                return accepted;
            }
            sent.await;
        }
    }
}
