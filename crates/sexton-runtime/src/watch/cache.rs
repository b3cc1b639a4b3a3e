//! Handles to a watch.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::watch;

use super::shared::{SharedWatch, SyncState};
use super::store::{Change, Command};
use crate::sync::lock;

/// Keeps a watch running, and reads its store.
///
/// The store lags behind the server, so a cache miss does not prove that an object does not exist.
#[must_use = "dropping the last handle stops the watch"]
pub struct Cache<T> {
    shared: Arc<SharedWatch<T>>,
    state: watch::Receiver<SyncState>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), state: self.state.clone() }
    }
}

/// Handles are equal if they share a watch.
impl<T> PartialEq for Cache<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl<T> Cache<T> {
    pub(super) fn new(shared: Arc<SharedWatch<T>>) -> Self {
        Self { state: shared.state.subscribe(), shared }
    }

    /// The object of this name. `namespace` is empty for a cluster-scoped kind.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        lock(&self.shared.store).get(namespace, name)
    }

    /// Every object, in no order.
    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.shared.store).all()
    }

    /// The state now.
    pub fn state(&self) -> SyncState {
        self.state.borrow().clone()
    }

    /// Waits until the first list has ended, and returns the state. If the cluster is down, it returns
    /// [`Failed`](SyncState::Failed) and does not keep waiting. Cancel safe.
    pub async fn listed(&self) -> SyncState {
        let mut state = self.state.clone();
        state.wait_for(|state| *state != SyncState::Listing).await.map_or(SyncState::Stopped, |state| state.clone())
    }

    /// The collection as it is, once it has been listed, and every change from then on.
    pub fn changes(&self) -> Changes<T> {
        Changes { subscriber: lock(&self.shared.store).subscribe(), cache: self.clone() }
    }

    /// Cuts short the wait after a failure, when there is reason to think that its cause has passed.
    pub fn retry(&self) {
        self.shared.retry.notify_waiters();
    }

    /// Lets a [supervised](crate::Caches::supervised) watch that was interrupted go on from this resourceVersion.
    #[doc(hidden)]
    pub fn resume(&self, resource_version: String) {
        lock(&self.shared.store).command.get_or_insert(Command::Resume(resource_version));
        self.shared.command_sent.notify_waiters();
    }

    /// Has a supervised watch list again. Its readers get nothing more from before that.
    #[doc(hidden)]
    pub fn relist(&self) {
        lock(&self.shared.store).request_relist();
        self.shared.command_sent.notify_waiters();
    }
}

/// A stream of [`Change`]s, which keeps its watch running and ends only when the watch's tasks stop. Cancel safe.
///
/// The store shows each change before the stream gives it. A reader that falls far behind holds up no other and takes
/// no more memory: it gets a [`Change::Listed`] in place of what it missed.
#[must_use = "streams do nothing unless polled"]
pub struct Changes<T> {
    cache: Cache<T>,
    subscriber: u64,
}

impl<T> futures::Stream for Changes<T> {
    type Item = Change<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change<T>>> {
        lock(&self.cache.shared.store).poll(self.subscriber, cx.waker())
    }
}

impl<T> Drop for Changes<T> {
    fn drop(&mut self) {
        lock(&self.cache.shared.store).unsubscribe(self.subscriber);
    }
}
