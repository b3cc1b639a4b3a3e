//! The garbage collector deletes objects whose owners have gone, and completes foreground and orphaning deletions.
//!
//! This file turns changes into work. [`verdict::judge`] decides what happens to a dependent, and
//! [`deleting_owners`] when a deleted owner is released. [`holds`] can overrule a deletion.

mod attempt;
mod blocking;
mod cycles;
mod deleting_owners;
mod descriptor;
mod first_lists;
mod holds;
pub(crate) mod orphan_records;
mod owner_cache;
mod owner_id;
mod owner_state;
pub(crate) mod verdict;
mod work_queue;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::deleting_owners::DeletingOwners;
pub(super) use self::descriptor::DESCRIPTOR;
use self::first_lists::AwaitedOwners;
use self::holds::Holds;
use self::orphan_records::OrphanRecords;
use self::owner_cache::{Absence, FEW_OWNERS, OwnerCache, Requeue};
use self::owner_id::OwnerId;
use self::owner_state::CachedState;
use self::verdict::OwnerState;
use self::work_queue::{Stage, WorkQueue};

use crate::engine::{
    Backlog, BarrierResult, Context, Controller, Notification, RequestState, RestoreOutcome, SyncChange,
};
use crate::model::{Object, Reply, Request, Settings, Time, Uid, earliest};
use crate::store::{Delta, KindId, KindObject, ObjectKey, Storage};

const NAME: &str = "garbage-collector-controller";

struct GarbageCollector {
    queue: WorkQueue,
    owner_cache: OwnerCache,
    awaited_owners: AwaitedOwners,
    deleting_owners: DeletingOwners,
    records: OrphanRecords,
    holds: Holds,
    /// Objects that name an owner whose kind is not served.
    with_unserved_owner: BTreeSet<ObjectKey>,
}

impl GarbageCollector {
    fn new(settings: &Settings) -> Self {
        let (queue, deleting_owners) =
            (WorkQueue::new(settings.concurrent_gc_syncs), DeletingOwners::new(settings.orphan_wait));
        Self {
            queue,
            owner_cache: OwnerCache::default(),
            awaited_owners: AwaitedOwners::default(),
            deleting_owners,
            records: OrphanRecords::default(),
            holds: Holds::new(settings.brake.clone()),
            with_unserved_owner: BTreeSet::new(),
        }
    }

    /// An object appeared, went, or began or ended a cascade: what was known of it as an owner is outdated.
    fn handle_owner_change(&mut self, cx: &mut Context, delta: &Delta, event: Option<u64>) {
        let uid = &delta.key.uid;
        for waiter in self.owner_cache.forget_owner(uid) {
            self.queue.requeue(cx.now, &waiter);
        }
        if let (Some(revision), Some(old), None) = (event, &delta.old, &delta.new)
            && let Some(kind) = cx.kinds.get(delta.key.kind)
            && let id = OwnerId::of(&kind.resource, old)
            && id.has_dependents(cx.index)
        {
            let absence = if kind.storage == Storage::Aggregated {
                Absence::AggregatedEvent
            } else {
                Absence::Event(revision, cx.now)
            };
            self.owner_cache.record_deleted(delta.key.kind, id, absence, old.is_deleting());
        }
        self.enqueue_dependents(cx, uid);
    }

    fn handle_update(&mut self, cx: &mut Context, delta: &Delta, object: &Arc<Object>) {
        let key = &delta.key;
        let now_known = self.queue.clock.advance();
        let Some(work) = self.queue.get_mut(key) else {
            if !delta.is_lifecycle_unchanged() {
                self.enqueue_if_needed(cx, key, object);
            }
            return;
        };
        if delta.old.as_ref().is_none_or(|old| old.owners != object.owners) {
            work.known_since = now_known;
        }
        match work.stage {
            Stage::InFlight => work.judge_again = true,
            // A busy object would starve if each event undid the read that it is about to be judged on.
            Stage::Queued => work.judge_again |= work.live_read.is_some(),
            Stage::Backoff(_) if delta.is_lifecycle_unchanged() => {}
            Stage::Waiting | Stage::Backoff(_) | Stage::AwaitingWatch(_) => {
                let outdated = work.live_read.take();
                outdated.iter().for_each(|live_read| self.prune(cx, live_read));
                self.queue.set_stage(cx.now, key, Stage::Queued);
            }
        }
    }

    /// Queues an object, unless the index shows that it needs nothing, or a first list is about to show that.
    fn enqueue_if_needed(&mut self, cx: &mut Context, key: &ObjectKey, object: &Object) {
        let is_due = object.cascade().is_some() || self.records.is_obsolete(cx, key) || self.holds.is_obsolete(cx, key);
        // Each of its owners can bring it here, and the queue has it judged once for them all.
        let has_many_owners = object.owners.len() > FEW_OWNERS;
        if is_due || has_many_owners || self.queue.stage(key).is_some() {
            self.queue.add(cx.now, key, &object.namespace);
            return;
        }
        let mut are_all_alive = true;
        for reference in &object.owners {
            match owner_state::cached(cx, &self.owner_cache, &self.deleting_owners, object, reference) {
                CachedState::Is(OwnerState::Alive) => {}
                CachedState::Unconfirmed { kind, id, .. } if let Some(until) = first_lists::awaited_until(cx, kind) => {
                    self.awaited_owners.insert(kind, until, id.uid);
                    are_all_alive = false;
                }
                _ => {
                    self.queue.add(cx.now, key, &object.namespace);
                    return;
                }
            }
        }
        if are_all_alive {
            cx.set_wait(key, attempt::OWNER_UNKNOWN, None);
            self.holds.forget(cx, key);
        }
    }

    fn end_waits_for_first_lists(&mut self, cx: &mut Context) {
        self.awaited_owners.take_due(cx).iter().for_each(|owner| self.enqueue_dependents(cx, owner));
    }

    fn enqueue_all_if_needed<'a>(&mut self, cx: &mut Context, keys: impl IntoIterator<Item = &'a ObjectKey>) {
        for key in keys {
            if let Some(object) = cx.index.get(key) {
                self.enqueue_if_needed(cx, key, &object);
            }
        }
    }

    fn enqueue_dependents(&mut self, cx: &mut Context, owner: &Uid) {
        self.enqueue_all_if_needed(cx, cx.index.dependents(owner));
    }

    fn enqueue_waiting_owners(&mut self, cx: &mut Context, dependent: &ObjectKey) {
        let owners = self.deleting_owners.take_waiting_for(dependent);
        self.enqueue_all_if_needed(cx, &owners);
    }

    fn requeue(&mut self, cx: &mut Context, requeues: impl IntoIterator<Item = Requeue>) {
        for Requeue { dependents_of, waiters } in requeues {
            waiters.iter().for_each(|waiter| self.queue.requeue(cx.now, waiter));
            dependents_of.iter().for_each(|owner| self.enqueue_dependents(cx, owner));
        }
    }

    fn prune(&mut self, cx: &Context, dependent: &Object) {
        for reference in &dependent.owners {
            self.owner_cache.prune(cx.index, &reference.uid, |id| id.is_described_by(reference, &dependent.namespace));
        }
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, event: Option<u64>) {
        let key = &delta.key;
        let due = self.holds.track(cx, delta);
        self.enqueue_all_if_needed(cx, &due);
        if !delta.is_lifecycle_unchanged() {
            self.with_unserved_owner.remove(key);
            self.deleting_owners.track(cx, key, delta.new.as_deref());
            self.records.track(cx, delta);
            self.enqueue_waiting_owners(cx, key);
        }
        let role = |object: &Option<Arc<Object>>| object.as_ref().map(|object| object.cascade());
        if role(&delta.old) != role(&delta.new) {
            self.handle_owner_change(cx, delta, event);
        }
        match &delta.new {
            Some(object) => self.handle_update(cx, delta, object),
            None => {
                // A relist can be older than a live read, so it does not end the work on one.
                if event.is_some() || self.queue.get_mut(key).is_some_and(|work| work.live_read.is_none()) {
                    self.drop_work(cx, key);
                }
            }
        }
        if let Some(old) = delta.old.as_ref().filter(|_| !delta.is_lifecycle_unchanged()) {
            self.prune(cx, old);
        }
    }

    fn handle_discovery_change(&mut self, cx: &mut Context) {
        let requeues = self.owner_cache.forget_where(|_, absent| !absent);
        self.requeue(cx, requeues);
        self.end_waits_for_first_lists(cx);
        self.deleting_owners.retry_now(cx);
        self.deleting_owners.invalidate_orphan_proofs(cx);
        self.records.reopen(cx);
        let with_unserved_owner = std::mem::take(&mut self.with_unserved_owner);
        self.enqueue_all_if_needed(cx, &with_unserved_owner);
        self.enqueue_stalled(cx);
    }

    fn enqueue_stalled(&mut self, cx: &mut Context) {
        let stalled = self.holds.take_stalled();
        self.enqueue_all_if_needed(cx, &stalled);
    }

    fn handle_watch_change(&mut self, cx: &mut Context, kind: KindId, change: SyncChange) {
        // An aggregated API can lose its store, and no check of etcd shows that.
        let is_local = cx.kinds.get(kind).is_some_and(|kind| kind.storage == Storage::Local);
        let keeps_absences = is_local || change != SyncChange::Listed;
        let requeues = self.owner_cache.forget_where(|each, absent| each == kind && !(absent && keeps_absences));
        self.requeue(cx, requeues);
        self.end_waits_for_first_lists(cx);
        if change != SyncChange::Failed {
            self.queue.retry_kind(cx.now, kind);
            self.deleting_owners.retry_now(cx);
            self.records.retry_now(cx);
        }
        self.enqueue_stalled(cx);
    }

    fn invalidate(&mut self, cx: &mut Context, outcome: &RestoreOutcome) {
        let requeues = self.owner_cache.forget_unconfirmed(outcome, cx.kinds);
        self.requeue(cx, requeues);
        self.queue.forget_reads(cx.now);
        self.deleting_owners.invalidate_proofs(cx);
        self.records.invalidate(cx);
        if outcome.revision.is_none() {
            self.holds.invalidate();
        }
    }

    fn handle_barrier_result(&mut self, cx: &mut Context, result: &BarrierResult) {
        let about = match self.deleting_owners.handle_barrier_result(cx, result, self.records.count()) {
            true => result.about.clone(),
            false if let Some(record) = self.records.handle_barrier_result(cx, result) => record,
            false => return,
        };
        for KindObject { kind, object } in result.found.iter().cloned() {
            let key = ObjectKey::of(kind, &object);
            if matches!(self.queue.stage(&key), Some(Stage::AwaitingWatch(_))) {
                self.queue.set_stage(cx.now, &key, Stage::Queued);
            }
            let work = self.queue.add(cx.now, &key, &object.namespace);
            match cx.index.get(&key) {
                // Either may be the newer one.
                Some(indexed) => work.must_read |= indexed.resource_version != object.resource_version,
                None => _ = work.live_read.get_or_insert(object),
            }
        }
        self.enqueue_all_if_needed(cx, [&about]);
    }

    fn handle_time(&mut self, cx: &mut Context) {
        self.queue.handle_time(cx.now);
        self.records.handle_time(cx);
        self.end_waits_for_first_lists(cx);
        let owners = self.deleting_owners.handle_time(cx);
        let due = self.holds.handle_time(cx, &self.queue);
        self.enqueue_all_if_needed(cx, owners.iter().chain(&due));
    }
}

impl Controller for GarbageCollector {
    fn notify(&mut self, cx: &mut Context, notification: Notification) {
        match notification {
            Notification::Delta(delta, event) => self.handle_delta(cx, delta, event),
            Notification::DiscoveryChanged => self.handle_discovery_change(cx),
            Notification::WatchChanged(kind, change) => self.handle_watch_change(cx, kind, change),
            Notification::RestoreChecked(outcome) => self.invalidate(cx, outcome),
            Notification::BarrierEnded(result) => self.handle_barrier_result(cx, result),
            Notification::Tick => self.handle_time(cx),
        }
    }

    fn poll_request(&mut self, cx: &mut Context) -> Option<(RequestState, Request)> {
        let (pending, request) = self.start_attempt(cx)?;
        Some((Box::new(pending), request))
    }

    fn handle_reply(&mut self, cx: &mut Context, state: RequestState, reply: Reply) {
        if let Ok(pending) = state.downcast() {
            self.end_attempt(cx, *pending, reply);
        }
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([
            self.queue.next_deadline(now),
            self.owner_cache.next_deadline(),
            self.awaited_owners.next_deadline(),
            self.deleting_owners.next_deadline(),
            self.records.next_deadline(),
            self.holds.next_deadline(),
        ])
    }

    fn backlog(&self) -> Backlog {
        let owners = self.owner_cache.entries() + self.deleting_owners.entries() + self.records.entries();
        let waiting = self.awaited_owners.entries() + self.with_unserved_owner.len() + self.holds.entries();
        self.queue.fair_queue.backlog(self.queue.entries() + owners + waiting)
    }
}
