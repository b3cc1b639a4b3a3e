//! A snapshot of an engine, for health checks and metrics.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::engine::context::SharedState;
use crate::engine::controller::Backlog;
use crate::model::{Failure, Name, Reason, Resource, Time};
use crate::store::SyncState;

/// The state of one cluster's controllers. Only [`waits`](Self::waits) names objects.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Whether discovery has been read.
    pub discovered: bool,
    /// Why requests fail, while the API server cannot be reached or rejects the credentials.
    pub outage: Option<Failure>,
    /// For how long all work has been held, while it is not known whether etcd was restored.
    pub restore_check: Option<Duration>,
    /// What is being waited for.
    pub waits: Vec<WaitReport>,
    /// How many writes admission or authorization refused, by kind and controller.
    pub refusals: Vec<(Arc<Resource>, &'static str, u64)>,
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

/// The objects of one kind that wait for one reason.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WaitReport {
    /// The controller's name.
    pub controller: &'static str,
    /// The reason of their Events.
    pub reason: &'static str,
    /// Their kind.
    pub resource: Arc<Resource>,
    /// How many they are.
    pub objects: usize,
    /// How long the first has waited.
    pub age: Duration,
    /// The first one's path, and what it waits for.
    pub example: String,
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

impl Engine {
    /// A snapshot. It takes time in proportion to the queues.
    pub fn report(&self, now: Time) -> Report {
        let SharedState { kinds, index, barrier, recorder, waits, .. } = &self.shared;
        let watched = kinds.served().filter_map(|(id, kind)| {
            Some(KindReport { resource: kind.resource.clone(), state: kind.state()?.clone(), objects: index.count(id) })
        });
        let backlogs: Vec<Backlog> = self.controllers.iter().map(|each| each.controller.backlog()).collect();
        let queues = self.controllers.iter().zip(&backlogs).map(|(each, backlog)| QueueReport {
            controller: each.descriptor.name,
            depth: backlog.depth,
            age: now.since(backlog.oldest.unwrap_or(now)),
        });
        Report {
            discovered: kinds.discovered,
            outage: self.rate_limiter.outage().cloned(),
            restore_check: self.restore_check.open_since().map(|since| now.since(since)),
            waits: waits.report(now, kinds, index),
            refusals: kinds
                .served()
                .flat_map(|(_, kind)| kind.refusals.iter().map(|(by, count)| (kind.resource.clone(), *by, *count)))
                .collect(),
            stale_apis: kinds.stale.clone(),
            kinds: watched.collect(),
            queues: queues.collect(),
            deletions: kinds
                .served()
                .flat_map(|(_, kind)| {
                    kind.deletions.iter().map(|(reason, count)| (kind.resource.clone(), *reason, *count))
                })
                .collect(),
            oldest_deletion: index.oldest_deletion().map(|at| now.since(at)),
            entries: index.entries()
                + barrier.entries()
                + recorder.entries()
                + waits.entries()
                + backlogs.iter().map(|backlog| backlog.entries).sum::<usize>()
                + self.controllers.iter().map(|each| each.watches.entries()).sum::<usize>(),
        }
    }
}
