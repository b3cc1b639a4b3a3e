//! What the engine asks of each controller.

use std::any::Any;

use crate::engine::barrier::BarrierResult;
use crate::engine::context::Context;
use crate::engine::restore::RestoreOutcome;
use crate::model::{Reply, Request, Resource, Shape, Time};
use crate::store::{Delta, KindId};

/// A change that the engine tells each controller of.
#[derive(Clone, Copy)]
pub(crate) enum Notification<'a> {
    /// The index changed. If a watch event brought the change, this is its revision. Only such a removal proves that
    /// the object is gone.
    Delta(&'a Delta, Option<u64>),
    /// The served kinds changed.
    DiscoveryChanged,
    /// A kind's watch synced or failed.
    WatchChanged(KindId, SyncChange),
    /// The check for a restore of etcd has ended. Drop every proof that its outcome does not include.
    RestoreChecked(&'a RestoreOutcome),
    /// A barrier has ended. It may be another controller's.
    BarrierEnded(&'a BarrierResult),
    /// Time has passed, and timers may be due.
    Tick,
}

/// What became of a kind's watch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SyncChange {
    /// The kind was listed, so events may have been missed.
    Listed,
    /// The watch continues from where it broke off.
    Resumed,
    Failed,
}

/// What a controller needs to remember about a request in flight. The engine gives it back with the reply.
pub(crate) type RequestState = Box<dyn Any + Send>;

/// The size of a controller's queue and tables, for metrics.
pub(crate) struct Backlog {
    pub(crate) depth: usize,
    /// When the task that has waited longest was queued.
    pub(crate) oldest: Option<Time>,
    /// The entries of all its tables, the queue included.
    pub(crate) entries: usize,
}

/// A controller's decisions. The engine calls it only while it leads, and replaces it when it loses the Lease.
///
/// A controller that looks at one object at a time can implement [`Reconciler`](super::Reconciler) instead.
pub(crate) trait Controller: Send {
    /// Queues the work that a change causes.
    fn notify(&mut self, cx: &mut Context, notification: Notification);

    /// Decides the next request, if there is work and room for it.
    fn poll_request(&mut self, cx: &mut Context) -> Option<(RequestState, Request)>;

    fn handle_reply(&mut self, cx: &mut Context, state: RequestState, reply: Reply);

    /// When it next has something to do, if nothing changes before.
    fn next_deadline(&self, now: Time) -> Option<Time>;

    fn backlog(&self) -> Backlog;
}

/// Chooses the kinds that a controller needs watched. It runs on a standby too, to keep the index warm.
///
/// A plain function is one, for a controller whose choice never changes.
pub(crate) trait WatchSelector: Send {
    /// The fields that the controller needs of this kind; `None` if it needs no watch on it.
    fn shape_for(&self, resource: &Resource) -> Option<Shape>;

    /// Follows the index, and says whether the choice has changed.
    fn handle_delta(&mut self, _now: Time, _delta: &Delta) -> bool {
        false
    }

    /// The same for the time.
    fn handle_time(&mut self, _now: Time) -> bool {
        false
    }

    fn entries(&self) -> usize {
        0
    }
}

impl<F: Fn(&Resource) -> Option<Shape> + Send> WatchSelector for F {
    fn shape_for(&self, resource: &Resource) -> Option<Shape> {
        self(resource)
    }
}
