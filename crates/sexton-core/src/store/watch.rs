//! The state of the watch on one kind.

use std::sync::Arc;

use crate::model::{Failure, Name, Resource, Shape, Time};
use crate::store::history::History;
use crate::store::kind_id::KindId;

/// How far the index can be trusted for one kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncState {
    /// Its first list is under way.
    Listing,
    /// It was listed and is being watched.
    Synced,
    /// Its list or watch failed, for this reason.
    Failed(Failure),
}

/// A change to the set of watches.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchCommand {
    /// List and watch this kind in all namespaces, in place of any earlier watch on it.
    Start(KindId, Arc<Resource>, Shape),
    /// Its watch is failing, and the cause may have passed: try again now. A watch that was interrupted goes on
    /// from [`Engine::take_resume_point`](crate::Engine::take_resume_point), and waits for as long as there is none.
    Retry(KindId),
    /// Stop watching it.
    Stop(KindId),
}

pub(crate) struct Watch {
    pub(super) version: Name,
    pub(crate) shape: Shape,
    pub(crate) state: SyncState,
    /// When it was started or, later, last listed.
    pub(crate) started: Time,
    /// Whether the index holds anything of this kind from an earlier list.
    pub(crate) ever_listed: bool,
    /// The revision up to which the index has this kind's changes.
    pub(crate) position: Option<u64>,
    pub(crate) history: History,
    pub(crate) interruption: Option<Interruption>,
}

/// The state of a watch that broke off and has not resumed yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interruption {
    /// It waits for the check that etcd was not restored.
    AwaitingCheck,
    /// With the revision to go on from, until the caller has taken it.
    Resuming(Option<u64>),
}
