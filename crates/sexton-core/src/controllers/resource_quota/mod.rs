//! The quota controller keeps `status.used` of each ResourceQuota up to date.
//!
//! This file decides when a quota is counted. [`evaluator`] says what each object uses, and [`tracker`] when a lower
//! count is safe to write.

mod count;
mod decode;
mod descriptor;
mod device_claim;
mod evaluator;
mod ledger;
mod pod;
mod service;
mod tracker;
mod volume_claim;
mod watch_demand;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::decode::ResourceQuota;
pub(super) use self::descriptor::DESCRIPTOR;
pub use self::device_claim::{DeviceClaim, DeviceClass};
use self::evaluator::DEVICE_GROUP;
pub use self::pod::Pod;
pub use self::service::Service;
use self::tracker::{QuotaTracker, RAISE_DELAY, Stage};
pub use self::volume_claim::VolumeClaim;
use crate::engine::{
    Backlog, BarrierId, BarrierResult, BarrierScope, Context, Controller, FairQueue, Notification, RequestState, Slot,
    SyncChange, Timers, resync_period,
};
use crate::model::{
    Backoff, Edit, GroupResource, Name, Object, Quota, Reason, Reply, Request, Settings, Time, earliest,
};
use crate::store::{Delta, KindId, ObjectKey};

const NAME: &str = "resourcequota-controller";
const QUOTAS: GroupResource = GroupResource::core("resourcequotas");

/// Sorts by namespace, so that a namespace's quotas are one range.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct QuotaKey {
    namespace: Name,
    object: ObjectKey,
}

struct PendingRequest {
    slot: Slot,
    tracker: QuotaKey,
    resource_version: Name,
}

struct ResourceQuotaController {
    period: Duration,
    trackers: BTreeMap<QuotaKey, QuotaTracker>,
    /// The queries that the barrier has not answered yet.
    queries: BTreeMap<BarrierId, BarrierScope>,
    fair_queue: FairQueue<QuotaKey>,
    timers: Timers<QuotaKey>,
}

impl ResourceQuotaController {
    fn new(settings: &Settings) -> Self {
        let (trackers, queries, timers) = Default::default();
        let fair_queue = FairQueue::new(settings.concurrent_resource_quota_syncs);
        let period = resync_period(settings.resource_quota_sync_period);
        Self { period, trackers, queries, fair_queue, timers }
    }

    /// Call after any change to a quota's tracker.
    fn update_timer(&mut self, id: &QuotaKey) {
        let Some(tracker) = self.trackers.get_mut(id) else { return };
        let timer_at = (tracker.stage == Stage::Idle).then(|| tracker.due());
        self.timers.move_to(&mut tracker.timer_at, timer_at, id);
    }

    /// Changes the trackers of one namespace or, without one, all.
    fn update(&mut self, cx: &Context, namespace: Option<&Name>, mut change: impl FnMut(&mut QuotaTracker, &Quota)) {
        let first = QuotaKey { namespace: namespace.cloned().unwrap_or_default(), object: ObjectKey::FIRST };
        let from = self.trackers.range(first..).map(|(id, _)| id);
        let ids: Vec<QuotaKey> =
            from.take_while(|id| namespace.is_none_or(|wanted| id.namespace == *wanted)).cloned().collect();
        for id in ids {
            if let (Some(tracker), Some(quota)) =
                (self.trackers.get_mut(&id), cx.index.get(&id.object).as_deref().and_then(Quota::of))
            {
                change(tracker, quota);
            }
            self.update_timer(&id);
        }
    }

    fn handle_quota(&mut self, cx: &Context, delta: &Delta, object: &Object) {
        let id = QuotaKey { namespace: object.namespace.clone(), object: delta.key.clone() };
        let [old, new] = [&delta.old, &delta.new].map(|object| object.as_deref().and_then(Quota::of));
        let Some(new) = new else {
            self.trackers
                .remove(&id)
                .into_iter()
                .for_each(|mut tracker| self.timers.move_to(&mut tracker.timer_at, None, &id));
            return;
        };
        let tracker = self.trackers.entry(id.clone()).or_insert_with(|| QuotaTracker::new(cx.now, new));
        tracker.outdated = None;
        match old {
            Some(old) if old.hard.keys().eq(new.hard.keys()) && old.scopes == new.scopes => {
                tracker.observe(cx.now, if object.is_undated { 0 } else { object.written_at }, old, new);
                // The object of a charge may have come and gone already.
                tracker.wake_by(cx.now);
            }
            Some(_) => tracker.reset(cx.now, new),
            None => {}
        }
        self.update_timer(&id);
    }

    /// An object in a namespace came, went or changed what it uses.
    fn handle_content(&mut self, cx: &Context, delta: &Delta, object: &Object, is_event: bool) {
        let Some(resource) = cx.kinds.resource(delta.key.kind) else { return };
        self.update(cx, Some(&object.namespace), |tracker, quota| {
            let charge = |evaluator, object: Option<&Object>| {
                object.map(|each| quota.charge(cx.now, evaluator, each)).unwrap_or_default()
            };
            let measured = tracker.entries.iter().filter(|(_, entry)| entry.evaluator.measures(resource));
            let changes: Vec<_> = measured
                .map(|(name, entry)| {
                    (name.clone(), [&delta.old, &delta.new].map(|each| charge(&entry.evaluator, each.as_deref())))
                })
                .collect();
            for (name, [before, after]) in changes {
                // A pod's usage can rise without admission, and that rise must not pay off another object's charge.
                if is_event && (delta.old.is_none() || !resource.is_pod()) {
                    tracker.pay(cx.now, &name, object, after.less(before));
                }
                tracker.wake_by(if after < before { cx.now } else { cx.now + RAISE_DELAY });
            }
            if resource.is(DEVICE_GROUP, "resourceclaims") && counts_claims(quota) {
                tracker.wake_by(if delta.new.is_none() { cx.now } else { cx.now + RAISE_DELAY });
            }
        });
    }

    fn start_step(&mut self, cx: &mut Context, id: &QuotaKey) -> Option<(Name, Request)> {
        let tracker = self.trackers.get_mut(id).filter(|tracker| tracker.stage == Stage::Queued)?;
        let (object, resource) = (cx.index.get(&id.object)?, cx.kinds.resource(id.object.kind)?.clone());
        let submit = |cx: &mut Context, scope| {
            let barrier_id = cx.barrier.submit(cx.now, scope, id.object.clone(), id.namespace.clone());
            self.queries.insert(barrier_id, scope);
            barrier_id
        };
        let used = tracker.step(cx, id, Quota::of(&object)?, self.period, submit);
        tracker.stage = if used.is_some() { Stage::Writing } else { Stage::Idle };
        self.update_timer(id);
        let version = object.resource_version.clone();
        Some((version, Request::Write { resource, object, edit: Edit::QuotaUsage(used?), reason: Reason::Counted }))
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, event: Option<u64>) {
        let Some(object) = delta.latest() else { return };
        let is_quota = Quota::of(object).is_some();
        if is_quota {
            self.handle_quota(cx, delta, object);
        }
        if matches!((&delta.old, &delta.new), (Some(old), Some(new)) if is_quota || old.detail == new.detail) {
            return;
        }
        if !object.namespace.is_empty() {
            self.handle_content(cx, delta, object, event.is_some());
        } else if cx.kinds.resource(delta.key.kind).is_some_and(|each| each.is(DEVICE_GROUP, "deviceclasses")) {
            self.update(cx, None, |tracker, quota| {
                if counts_claims(quota) {
                    tracker.wake_by(cx.now);
                }
            });
        }
    }

    fn handle_watch_change(&mut self, cx: &mut Context, kind: KindId, change: SyncChange) {
        let Some(resource) = cx.kinds.resource(kind) else { return };
        // A list shows only the sum of the raises and decreases since the last event.
        let missed_charges = change == SyncChange::Listed && QUOTAS.matches(resource);
        self.update(cx, None, |tracker, quota| {
            if change == SyncChange::Listed {
                tracker.lose_track_of(cx.now, resource);
            }
            if missed_charges {
                tracker.reset(cx.now, quota);
            } else if resource.group == DEVICE_GROUP
                || tracker.entries.values().any(|entry| entry.evaluator.measures(resource))
            {
                tracker.wake_by(cx.now);
            }
        });
    }

    fn handle_barrier_result(&mut self, cx: &mut Context, result: &BarrierResult) {
        let Some(scope) = self.queries.remove(&result.barrier_id) else { return };
        let id = QuotaKey { namespace: result.namespace.clone(), object: result.about.clone() };
        if self.trackers.get_mut(&id).is_some_and(|tracker| {
            tracker.handle_barrier_result(cx, result, !matches!(scope, BarrierScope::Revision(_)))
        }) {
            self.update_timer(&id);
        }
    }

    fn handle_time(&mut self, cx: &mut Context) {
        while let Some(id) = self.timers.pop_due(cx.now) {
            if let Some(tracker) = self.trackers.get_mut(&id) {
                (tracker.stage, tracker.timer_at) = (Stage::Queued, None);
                self.fair_queue.push(cx.now, &id.namespace.clone(), id.object.kind, id);
            }
        }
    }
}

fn counts_claims(quota: &Quota) -> bool {
    quota.hard.keys().any(|entry| quota.also_counts_claims(entry))
}

impl Controller for ResourceQuotaController {
    fn notify(&mut self, cx: &mut Context, notification: Notification) {
        match notification {
            Notification::Delta(delta, event) => self.handle_delta(cx, delta, event),
            Notification::DiscoveryChanged => self.update(cx, None, |tracker, _| tracker.wake_by(cx.now)),
            Notification::WatchChanged(kind, change) => self.handle_watch_change(cx, kind, change),
            // Quotas that the check did not confirm have left the index, and their trackers with them.
            Notification::RestoreChecked(_) => {}
            Notification::BarrierEnded(result) => self.handle_barrier_result(cx, result),
            Notification::Tick => self.handle_time(cx),
        }
    }

    fn poll_request(&mut self, cx: &mut Context) -> Option<(RequestState, Request)> {
        loop {
            let tracker = self.fair_queue.pop(cx.now)?;
            if let Some((resource_version, request)) = self.start_step(cx, &tracker) {
                let slot = self.fair_queue.occupy(cx.now, tracker.object.kind);
                return Some((Box::new(PendingRequest { slot, tracker, resource_version }), request));
            }
        }
    }

    fn handle_reply(&mut self, cx: &mut Context, state: RequestState, reply: Reply) {
        let Ok(PendingRequest { slot, tracker: id, resource_version }) = state.downcast().map(|state| *state) else {
            return;
        };
        self.fair_queue.release(cx.now, slot, &reply);
        let Some(tracker) = self.trackers.get_mut(&id).filter(|tracker| tracker.stage == Stage::Writing) else {
            return;
        };
        tracker.stage = Stage::Idle;
        tracker.wake_by(cx.now);
        if reply.failure().is_some_and(|failure| failure.status != Some(409) || failure.is_refusal()) {
            tracker.not_before = cx.now + Backoff::FAILURE.delay(tracker.attempts, cx.random);
            tracker.attempts = tracker.attempts.saturating_add(1);
        } else {
            tracker.attempts = 0;
            let is_unchanged =
                cx.index.get(&id.object).is_some_and(|object| object.resource_version == resource_version);
            tracker.outdated = is_unchanged.then(|| cx.now + Backoff::AWAITING_WATCH.delay(0, cx.random));
        }
        self.update_timer(&id);
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.fair_queue.next_deadline(now)])
    }

    fn backlog(&self) -> Backlog {
        self.fair_queue.backlog(self.trackers.len() + self.queries.len() + self.timers.len())
    }
}
