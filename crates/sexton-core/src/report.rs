//! A snapshot of an engine, for health checks and metrics.

use std::sync::Arc;
use std::time::Duration;

use crate::scheduler::Scheduler;
use crate::{Name, Reason, Resource, SyncState, Time};

/// The state of one cluster's controllers. It names kinds, but no object.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Whether discovery has been read.
    pub discovered: bool,
    /// Each `group/version` that is registered but does not answer.
    pub stale_apis: Vec<Name>,
    /// Each kind that is watched.
    pub kinds: Vec<KindReport>,
    /// Each controller that runs.
    pub queues: Vec<QueueReport>,
    /// How many deletions were accepted, for each kind that is still served.
    pub deletions: Vec<(Arc<Resource>, Reason, u64)>,
    /// How long the object that is most overdue has been past its deletionTimestamp.
    pub oldest_deletion: Option<Duration>,
    /// How many entries all tables hold together. At rest it depends only on what is in the cluster.
    pub entries: usize,
}

/// One watched kind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KindReport {
    /// The kind.
    pub resource: Arc<Resource>,
    /// How far it can be trusted.
    pub state: SyncState,
    /// How many of its objects are indexed.
    pub objects: usize,
}

/// One controller's work that is waiting for its turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueReport {
    /// The controller's name.
    pub controller: &'static str,
    /// How many tasks wait.
    pub depth: usize,
    /// How long the oldest has waited.
    pub age: Duration,
}

impl QueueReport {
    pub(crate) fn of<T>(controller: &'static str, now: Time, scheduler: &Scheduler<T>) -> Self {
        Self { controller, depth: scheduler.depth(), age: now.since(scheduler.oldest().unwrap_or(now)) }
    }
}
