//! The namespace controller: sends the requests that empty and finalize each terminating namespace.

mod conditions;
mod decode;
mod deleter;
mod deletion;
mod descriptor;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use self::decode::Namespace;
use self::deleter::{HELD, LATE_CREATE_WINDOW, NamespaceDeleter, Stage, Step, WAITING};
use self::deletion::Deletion;
pub(super) use self::descriptor::DESCRIPTOR;
use crate::engine::{
    Backlog, BarrierResult, Context, Controller, FairQueue, Notification, RequestState, Slot, Timers, resync_period,
};
use crate::model::{
    Backoff, Edit, NAMESPACES, Name, NamespaceState, Object, Policy, Reason, Reply, Request, Resource, Settings, Time,
    VOLUMES, earliest,
};
use crate::store::{Delta, KindId, KindObject, ObjectKey, SyncState};

const NAME: &str = "namespace-controller";

enum Task {
    Step(Name),
    Delete(Deletion),
}

struct PendingRequest {
    slot: Slot,
    resource: Arc<Resource>,
    purpose: Purpose,
}

enum Purpose {
    Confirm { name: Name, batch_id: u64, batch: Vec<KindObject> },
    Delete(Deletion),
    Write(Arc<Object>),
}

struct NamespaceController {
    settle_time: Duration,
    batch_time: Duration,
    batch_ends: Time,
    period: Duration,
    deleters: BTreeMap<Name, NamespaceDeleter>,
    fair_queue: FairQueue<Task>,
    timers: Timers<Name>,
    issued: u64,
    brake: Policy,
}

impl NamespaceController {
    fn new(settings: &Settings) -> Self {
        Self {
            settle_time: settings.namespace_settle_time,
            batch_time: settings.namespace_batch_time,
            batch_ends: Time::default(),
            period: resync_period(settings.namespace_sync_period),
            deleters: BTreeMap::new(),
            fair_queue: FairQueue::new(settings.concurrent_namespace_syncs),
            timers: Timers::default(),
            issued: 0,
            brake: settings.brake.clone(),
        }
    }

    /// Call after any change to a namespace's deleter.
    fn update_timer(&mut self, name: &Name) {
        let Some(deleter) = self.deleters.get_mut(name) else { return };
        let timer_at = deleter.wake_at.filter(|_| deleter.stage == Stage::Idle).map(|at| at.max(deleter.not_before));
        self.timers.move_to(&mut deleter.timer_at, timer_at, name);
    }

    fn update_all(&mut self, update: impl Fn(&mut NamespaceDeleter)) {
        self.deleters.values_mut().for_each(update);
        self.deleters.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.update_timer(name));
    }

    fn end(&mut self, name: &Name) {
        self.deleters
            .remove(name)
            .into_iter()
            .for_each(|mut deleter| self.timers.move_to(&mut deleter.timer_at, None, name));
    }

    fn handle_namespace(&mut self, cx: &mut Context, delta: &Delta, latest: &Arc<Object>) {
        let name = &latest.name;
        let terminating =
            delta.new.as_deref().and_then(NamespaceState::of).is_some_and(|state| !state.finalizers.is_empty());
        if !terminating {
            [WAITING, HELD].into_iter().for_each(|wait_type| cx.set_wait(&delta.key, wait_type, None));
        }
        let revived = delta.new.as_ref().is_some_and(|namespace| !namespace.is_deleting());
        match self.deleters.get_mut(name) {
            Some(deleter) if deleter.namespace.uid != latest.uid && delta.new.is_none() => {}
            // If somebody else removes the finalizer, the content is left alone: that is how people rescue it.
            Some(deleter)
                if deleter.namespace.uid == latest.uid
                    && !revived
                    && (terminating || deleter.sweep_until.is_some()) =>
            {
                (deleter.namespace, deleter.finalized, deleter.write_at) = (latest.clone(), !terminating, cx.now);
                deleter.wake_by(cx.now);
            }
            _ => {
                self.end(name);
                if terminating {
                    if self.batch_ends < cx.now {
                        self.batch_ends = cx.now + self.batch_time;
                    }
                    let deleter = NamespaceDeleter::new(
                        cx.now,
                        delta.key.kind,
                        latest.clone(),
                        self.batch_ends + self.settle_time,
                    );
                    self.deleters.insert(name.clone(), deleter);
                }
            }
        }
        self.update_timer(name);
    }

    fn start_step(&mut self, cx: &mut Context, name: Name) -> Option<(KindId, Purpose, Request)> {
        let deleter = self.deleters.get_mut(&name).filter(|deleter| deleter.stage == Stage::Queued)?;
        let over = deleter.finalized && deleter.sweep_until.is_none_or(|until| until <= cx.now);
        let Some(resource) = cx.kinds.resource(deleter.kind).cloned().filter(|_| !over) else {
            self.end(&name);
            return None;
        };
        match deleter.step(cx, &self.brake) {
            Step::Wait => deleter.stage = Stage::Idle,
            Step::RunBarrier(scope) => {
                deleter.stage = Stage::AwaitingBarrier(
                    cx.barrier.submit(cx.now, scope, ObjectKey::of(deleter.kind, &deleter.namespace), name.clone()),
                    scope,
                );
            }
            // The objects were seen before this GET. So if it shows no new namespace, none of them belongs to one.
            Step::Delete(batch) => {
                self.issued += 1;
                (deleter.stage, deleter.batch_id) = (Stage::Confirming, self.issued);
                let request = Request::Get { resource, namespace: Name::default(), name: name.clone() };
                return Some((deleter.kind, Purpose::Confirm { name, batch_id: self.issued, batch }, request));
            }
            Step::Write(edit) => {
                let finalizes = matches!(edit, Edit::Finalize(_));
                // Set before the reply comes, because that may be lost.
                deleter.sweep_until = finalizes.then_some(cx.now + LATE_CREATE_WINDOW).or(deleter.sweep_until);
                deleter.stage = Stage::Writing;
                let (object, reason) = (
                    deleter.namespace.clone(),
                    if finalizes { Reason::NamespaceEmpty } else { Reason::NamespaceDeleting },
                );
                return Some((
                    deleter.kind,
                    Purpose::Write(object.clone()),
                    Request::Write { resource, object, edit, reason },
                ));
            }
        }
        self.update_timer(&name);
        None
    }

    fn handle_written(&mut self, cx: &mut Context, written: &Object, reply: &Reply) {
        let deleter = self.deleters.get_mut(&written.name);
        let Some(deleter) =
            deleter.filter(|deleter| deleter.stage == Stage::Writing && deleter.namespace.uid == written.uid)
        else {
            return;
        };
        match reply.failure() {
            Some(failure) if !matches!(failure.status, Some(404 | 409)) => deleter.write_at = deleter.back_off(cx),
            _ if deleter.namespace.resource_version == written.resource_version => {
                deleter.write_at = cx.now + Backoff::AWAITING_WATCH.delay(0, cx.random)
            }
            _ => {}
        }
        deleter.stage = Stage::Idle;
        deleter.wake_by(cx.now);
        self.update_timer(&written.name);
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta) {
        let Some(latest) = delta.latest() else { return };
        if latest.namespace.is_empty() {
            if cx.changed_object(delta, NAMESPACES).is_some() {
                self.handle_namespace(cx, delta, latest);
            } else if let Some(claim) = cx
                .changed_object(delta, VOLUMES)
                .and(delta.old.iter().chain(&delta.new).find_map(|each| each.bound_claim()))
                && let Some(deleter) = self.deleters.get_mut(&claim.namespace)
            {
                // The volume may have been what kept its claim, or held the namespace.
                deleter.wake_by(cx.now);
                self.update_timer(&claim.namespace);
            }
        } else if let Some(deleter) = self.deleters.get_mut(&latest.namespace) {
            deleter.observe(cx.now, delta.key.kind, latest, delta.new.is_some());
            self.update_timer(&latest.namespace);
        }
    }

    fn invalidate(&mut self, cx: &mut Context) {
        // A namespace that had gone may be back, with all that it held. Its kind's new list will tell.
        let is_forgotten = |deleter: &NamespaceDeleter| {
            cx.kinds.get(deleter.kind).is_some_and(|kind| kind.state() == Some(&SyncState::Listing))
        };
        let forgotten = self.deleters.iter().filter(|(_, deleter)| is_forgotten(deleter)).map(|(name, _)| name.clone());
        forgotten.collect::<Vec<_>>().iter().for_each(|name| self.end(name));
        self.update_all(|deleter| deleter.reset(cx.now));
    }

    fn handle_barrier_result(&mut self, cx: &mut Context, result: &BarrierResult) {
        if let Some(deleter) = self.deleters.get_mut(&result.namespace)
            && let Stage::AwaitingBarrier(barrier_id, scope) = deleter.stage
            && barrier_id == result.barrier_id
        {
            deleter.handle_barrier_result(cx, scope, result, self.period);
            self.update_timer(&result.namespace);
        }
    }

    fn handle_time(&mut self, cx: &mut Context) {
        while let Some(name) = self.timers.pop_due(cx.now) {
            if let Some(deleter) = self.deleters.get_mut(&name) {
                (deleter.stage, deleter.timer_at) = (Stage::Queued, None);
                self.fair_queue.push(cx.now, &name.clone(), deleter.kind, Task::Step(name));
            }
        }
    }
}

impl Controller for NamespaceController {
    fn notify(&mut self, cx: &mut Context, notification: Notification) {
        match notification {
            Notification::Delta(delta, _) => self.handle_delta(cx, delta),
            Notification::DiscoveryChanged | Notification::WatchChanged(..) => {
                self.update_all(|deleter| deleter.retry(cx.now))
            }
            Notification::RestoreChecked(_) => self.invalidate(cx),
            Notification::BarrierEnded(result) => self.handle_barrier_result(cx, result),
            Notification::Tick => self.handle_time(cx),
        }
    }

    fn poll_request(&mut self, cx: &mut Context) -> Option<(RequestState, Request)> {
        loop {
            let started = match self.fair_queue.pop(cx.now)? {
                Task::Step(name) => self.start_step(cx, name),
                Task::Delete(deletion) => self.start_deletion(cx, deletion),
            };
            if let Some((kind, purpose, request)) = started
                && let Some(resource) = cx.kinds.resource(kind).cloned()
            {
                let pending = PendingRequest { slot: self.fair_queue.occupy(cx.now, kind), resource, purpose };
                return Some((Box::new(pending), request));
            }
        }
    }

    fn handle_reply(&mut self, cx: &mut Context, state: RequestState, reply: Reply) {
        let Ok(PendingRequest { slot, resource, purpose }) = state.downcast().map(|state| *state) else { return };
        self.fair_queue.release(cx.now, slot, &reply);
        match purpose {
            Purpose::Confirm { name, batch_id, batch } => {
                if let Some(deleter) = self
                    .deleters
                    .get(&name)
                    .filter(|deleter| deleter.batch_id == batch_id && deleter.stage == Stage::Confirming)
                {
                    let presence = reply.into_presence(&resource, &name, &deleter.namespace.uid);
                    self.handle_confirmation(cx, &name, batch, presence);
                }
            }
            Purpose::Delete(deletion) => self.handle_deletion(cx, &resource, deletion, reply),
            Purpose::Write(namespace) => self.handle_written(cx, &namespace, &reply),
        }
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.fair_queue.next_deadline(now)])
    }

    fn backlog(&self) -> Backlog {
        self.fair_queue.backlog(self.deleters.len() + self.timers.len())
    }
}
