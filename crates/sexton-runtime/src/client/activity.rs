//! Counters that a client shares with its watch connections.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Activity {
    requests: AtomicU64,
    requested: Notify,
    batching_enabled: AtomicBool,
    /// Connections that ended although the client did not close them.
    lost_connections: AtomicU64,
}

impl Activity {
    pub(super) fn note_request(&self) {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.requested.notify_waiters();
    }

    /// Resolves once there have been more requests than `count`.
    pub(super) async fn request_after(&self, count: u64) {
        let requested = self.requested.notified();
        if self.requests() == count {
            requested.await;
        }
    }

    pub(super) fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    pub(super) fn enable_batching(&self) {
        self.batching_enabled.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_batching_enabled(&self) -> bool {
        self.batching_enabled.load(Ordering::Relaxed)
    }

    pub(super) fn note_lost_connection(&self) {
        self.lost_connections.fetch_add(1, Ordering::Relaxed);
    }
}

/// A period in which a client loses no watch connection. After a loss, it may next reach a restored etcd.
#[doc(hidden)]
#[derive(Clone)]
pub struct ConnectionEpoch {
    activity: Arc<Activity>,
    lost_connections: u64,
}

impl ConnectionEpoch {
    pub(super) fn current(activity: Arc<Activity>) -> Self {
        Self { lost_connections: activity.lost_connections.load(Ordering::Relaxed), activity }
    }

    /// Whether no watch connection has been lost since this was taken.
    pub fn is_current(&self) -> bool {
        self.activity.lost_connections.load(Ordering::Relaxed) == self.lost_connections
    }
}

impl fmt::Debug for ConnectionEpoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnectionEpoch").field(&self.lost_connections).finish()
    }
}
