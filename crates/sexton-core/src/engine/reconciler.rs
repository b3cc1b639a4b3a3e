//! A [`Controller`] for the common case: look at one object, and send at most one request for it at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::context::Context;
use crate::engine::controller::{Backlog, Controller, Notification, RequestState};
use crate::engine::fair_queue::{FairQueue, Slot};
use crate::engine::timers::Timers;
use crate::engine::waits::WaitType;
use crate::model::{
    Backoff, Edit, Failure, GroupResource, Name, Object, PAGE_SIZE, Reason, Reply, Request, Resource, Shape, Time,
    earliest,
};
use crate::store::{Delta, ObjectKey};

/// kube-controller-manager runs such controllers with one to ten workers.
const CONCURRENCY: usize = 10;

/// Watch events normally requeue an object. This period covers the changes that no watch shows.
const RESYNC_PERIOD: Duration = Duration::from_secs(60);

/// The next request for an object.
#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// The object is as it should be.
    None,
    /// Nothing yet. It is reconciled again after this long, or after [`RESYNC_PERIOD`] if that is sooner.
    RequeueAfter(Duration),
    /// It would be written but for what this says, which becomes its Event.
    Hold(String),
    /// Change the object, if it still has the uid and resourceVersion that were reconciled.
    Write(Edit, Reason),
    Create {
        kind: GroupResource,
        namespace: Name,
        name: Name,
    },
    /// The reply goes to [`Reconciler::handle_read`].
    Get {
        kind: GroupResource,
        namespace: Name,
        name: Name,
    },
    /// The reply goes to [`Reconciler::handle_read`].
    List {
        kind: GroupResource,
        namespace: Name,
        shape: Shape,
        continue_token: Option<String>,
    },
}

/// Why a live read allows no next action yet.
pub(crate) struct Blocked {
    /// For the object's Event.
    pub(crate) message: String,
    /// Set if the read failed. It is then retried with backoff.
    pub(crate) failure: Option<Failure>,
}

/// The decisions of a simple controller, as in controller-runtime. [`ReconcileLoop`] adds the queue and the retries.
pub(crate) trait Reconciler: Send {
    /// The kind that it reconciles: controller-runtime's `For`.
    const KIND: GroupResource;

    /// How to report an object that is [`Blocked`].
    const WAIT: Option<WaitType> = None;

    /// What an object needs, as far as the index shows.
    fn reconcile(&self, cx: &Context, object: &Object) -> Action;

    /// What follows from the reply to a `Get` or a `List` of `read`. It is dropped if the object changes first.
    fn handle_read(&self, _cx: &Context, _object: &Object, _read: &Resource, _reply: Reply) -> Result<Action, Blocked> {
        Ok(Action::None)
    }

    /// Follows every change, for a controller whose decisions depend on many objects. It gives the objects to
    /// reconcile, other than the one that changed.
    fn track(&mut self, _cx: &Context, _delta: &Delta) -> Vec<ObjectKey> {
        Vec::new()
    }

    /// The entries of the tables that [`track`](Self::track) keeps.
    fn entries(&self) -> usize {
        0
    }

    /// The most requests that it has in flight.
    fn concurrency(&self) -> usize {
        CONCURRENCY
    }

    /// The objects to reconcile after a change to another kind: controller-runtime's `Watches`. `unfinished` are
    /// those that still need an action.
    fn map_change<'a>(
        &self,
        _cx: &Context,
        _delta: &Delta,
        _unfinished: impl Iterator<Item = &'a ObjectKey>,
    ) -> Vec<ObjectKey> {
        Vec::new()
    }
}

#[derive(Default)]
struct WorkItem {
    /// Queued or in flight.
    active: bool,
    /// Whether something changed while it was active.
    dirty: bool,
    /// The action that a live read led to, with the state of the object that it holds for.
    next: Option<(Arc<Object>, Action)>,
    attempts: u32,
    timer_at: Option<Time>,
}

struct PendingRequest {
    slot: Slot,
    key: ObjectKey,
    object: Arc<Object>,
    /// The kind that is read; `None` for a write.
    read: Option<Arc<Resource>>,
}

pub(crate) struct ReconcileLoop<R> {
    reconciler: R,
    work: BTreeMap<ObjectKey, WorkItem>,
    fair_queue: FairQueue<ObjectKey>,
    timers: Timers<ObjectKey>,
}

impl<R: Reconciler + 'static> ReconcileLoop<R> {
    pub(crate) fn boxed(reconciler: R) -> Box<dyn Controller> {
        let fair_queue = FairQueue::new(reconciler.concurrency());
        Box::new(Self { reconciler, work: BTreeMap::new(), fair_queue, timers: Timers::default() })
    }
}

impl<R: Reconciler> ReconcileLoop<R> {
    fn needing_action(&self, cx: &Context, key: &ObjectKey) -> Option<Arc<Object>> {
        cx.index.get(key).filter(|object| self.reconciler.reconcile(cx, object) != Action::None)
    }

    /// Queues an object, or forgets it if it needs nothing.
    fn enqueue(&mut self, cx: &mut Context, key: &ObjectKey) {
        match self.needing_action(cx, key) {
            Some(object) => {
                let work = self.work.entry(key.clone()).or_default();
                self.timers.move_to(&mut work.timer_at, None, key);
                work.dirty = std::mem::replace(&mut work.active, true);
                if !work.dirty {
                    // What a live read has led to must not go stale in the queue.
                    let push = if work.next.is_some() { FairQueue::push_urgent } else { FairQueue::push };
                    push(&mut self.fair_queue, cx.now, &object.namespace, key.kind, key.clone());
                }
            }
            None if self.work.get(key).is_some_and(|work| work.active) => {}
            None => {
                if let Some(mut work) = self.work.remove(key) {
                    self.timers.move_to(&mut work.timer_at, None, key);
                    Self::set_wait(cx, key, None);
                }
            }
        }
    }

    /// Ends an attempt. The next comes after `delay`, or sooner if something changes.
    fn requeue_after(&mut self, cx: &mut Context, key: &ObjectKey, delay: Duration) {
        let Some(work) = self.work.get_mut(key) else { return };
        work.active = false;
        self.timers.move_to(&mut work.timer_at, Some(cx.now + delay), key);
        if std::mem::take(&mut work.dirty) || delay.is_zero() || self.needing_action(cx, key).is_none() {
            self.enqueue(cx, key);
        }
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta) {
        self.reconciler.track(cx, delta).iter().for_each(|key| self.enqueue(cx, key));
        if !cx.kinds.resource(delta.key.kind).is_some_and(|resource| R::KIND.matches(resource)) {
            return self
                .reconciler
                .map_change(cx, delta, self.work.keys())
                .iter()
                .for_each(|key| self.enqueue(cx, key));
        }
        if !delta.is_lifecycle_unchanged() {
            Self::set_wait(cx, &delta.key, None);
        }
        self.enqueue(cx, &delta.key);
    }

    fn set_wait(cx: &mut Context, key: &ObjectKey, message: Option<String>) {
        if let Some(wait_type) = R::WAIT {
            cx.set_wait(key, wait_type, message);
        }
    }

    /// The object's next request. If there is none now, it may set how long to wait.
    fn start(&mut self, cx: &mut Context, key: &ObjectKey, delay: &mut Duration) -> Option<(Arc<Object>, Request)> {
        let work = self.work.get_mut(key)?;
        work.dirty = false;
        let object = cx.index.get(key)?;
        let action = match (work.next.take(), self.reconciler.reconcile(cx, &object)) {
            (Some((decided_on, next)), Action::Get { .. } | Action::List { .. }) if decided_on == object => next,
            (_, action) => action,
        };
        let served = |kind| cx.kinds.find_resource(kind).map(|(_, kind)| kind.resource.clone());
        let request = match action {
            Action::None => return None,
            Action::RequeueAfter(wanted) => {
                *delay = wanted.min(RESYNC_PERIOD);
                Self::set_wait(cx, key, None);
                return None;
            }
            Action::Hold(message) => {
                Self::set_wait(cx, key, Some(message));
                return None;
            }
            Action::Write(edit, reason) => {
                Request::Write { resource: cx.kinds.resource(key.kind)?.clone(), object: object.clone(), edit, reason }
            }
            Action::Create { kind, namespace, name } => Request::Create { resource: served(kind)?, namespace, name },
            Action::Get { kind, namespace, name } => Request::Get { resource: served(kind)?, namespace, name },
            Action::List { kind, namespace, shape, continue_token } => {
                Request::List { resource: served(kind)?, namespace, shape, limit: PAGE_SIZE, resume: continue_token }
            }
        };
        Some((object, request))
    }
}

impl<R: Reconciler> Controller for ReconcileLoop<R> {
    fn notify(&mut self, cx: &mut Context, notification: Notification) {
        match notification {
            Notification::Delta(delta, _) => self.handle_delta(cx, delta),
            Notification::RestoreChecked(_) => self.work.values_mut().for_each(|work| work.next = None),
            Notification::Tick => {
                while let Some(key) = self.timers.pop_due(cx.now) {
                    self.enqueue(cx, &key);
                }
            }
            Notification::DiscoveryChanged | Notification::WatchChanged(..) | Notification::BarrierEnded(_) => {}
        }
    }

    fn poll_request(&mut self, cx: &mut Context) -> Option<(RequestState, Request)> {
        loop {
            let key = self.fair_queue.pop(cx.now)?;
            let mut delay = RESYNC_PERIOD;
            match self.start(cx, &key, &mut delay) {
                Some((object, request)) => {
                    let slot = self.fair_queue.occupy(cx.now, key.kind);
                    let read = request.resource().filter(|_| !request.is_write()).cloned();
                    return Some((Box::new(PendingRequest { slot, key, object, read }), request));
                }
                None => self.requeue_after(cx, &key, delay),
            }
        }
    }

    fn handle_reply(&mut self, cx: &mut Context, state: RequestState, reply: Reply) {
        let Ok(PendingRequest { slot, key, object, read }) = state.downcast().map(|state| *state) else { return };
        self.fair_queue.release(cx.now, slot, &reply);
        let (next, failure, message) = match read {
            None => (Action::None, reply.failure().cloned(), None),
            Some(resource) => match self.reconciler.handle_read(cx, &object, &resource, reply) {
                Ok(next) => (next, None, None),
                Err(Blocked { message, failure }) => (Action::None, failure, Some(message)),
            },
        };
        let is_current = cx.index.get(&key).is_some_and(|indexed| indexed.same_lifecycle(&object));
        Self::set_wait(cx, &key, message.filter(|_| is_current));
        let Some(work) = self.work.get_mut(&key) else { return };
        let delay = match (next, failure) {
            (_, Some(failure)) => {
                work.attempts = work.attempts.saturating_add(1);
                Backoff::FAILURE.delay_after(&failure, work.attempts - 1, cx.random)
            }
            (Action::None, None) => RESYNC_PERIOD,
            (next, None) => {
                work.next = Some((object, next));
                Duration::ZERO
            }
        };
        self.requeue_after(cx, &key, delay);
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.fair_queue.next_deadline(now)])
    }

    fn backlog(&self) -> Backlog {
        self.fair_queue.backlog(self.work.len() + self.timers.len() + self.reconciler.entries())
    }
}
