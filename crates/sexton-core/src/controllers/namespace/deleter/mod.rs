//! The next step for one terminating namespace.

mod hold;
mod status;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::hold::HELD;
pub(super) use self::status::WAITING;
use self::status::{EVENT_DELAY, REPORT_INTERVAL};
use super::NAME;
use crate::controllers::brake;
use crate::engine::{BarrierId, BarrierResult, BarrierScope, Context, OnGap, ReadGap, WaitType};
use crate::model::{BUSY_AFTER_CONFLICTS, Backoff, Edit, Failure, Name, Object, Policy, Time, earliest};
use crate::store::{KindId, KindObject, ObjectKey};

/// How long after finalizing a create can still land: twice the API server's limit for a request.
pub(super) const LATE_CREATE_WINDOW: Duration = Duration::from_secs(120);

/// A step reads all that the namespace holds, so the pause before the next step grows with that.
const PAUSE_PER_OBJECT: Duration = Duration::from_micros(20);

/// The least time between a barrier that found something and the next.
const BARRIER_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Idle,
    Queued,
    /// A GET checks that no new namespace has taken the name.
    Confirming,
    /// With this many objects to go.
    Deleting(usize),
    AwaitingBarrier(BarrierId, BarrierScope),
    Writing,
}

pub(super) enum Step {
    /// Delete these, once a GET has shown that the namespace was not created again.
    Delete(Vec<KindObject>),
    RunBarrier(BarrierScope),
    Write(Edit),
    Wait,
}

pub(super) struct NamespaceDeleter {
    pub(super) namespace: Arc<Object>,
    pub(super) kind: KindId,
    pub(super) stage: Stage,
    /// Marks the requests of the current batch, so that replies to an abandoned one are ignored.
    pub(super) batch_id: u64,
    pub(super) wake_at: Option<Time>,
    pub(super) not_before: Time,
    /// Its entry in the timers.
    pub(super) timer_at: Option<Time>,
    /// Set when Sexton finalizes the namespace. Objects that are stored in it until then are still deleted.
    pub(super) sweep_until: Option<Time>,
    /// Whether it has left the index, or has no `spec.finalizers` any more.
    pub(super) finalized: bool,
    /// The namespace is not written before this: the index is behind on it, or the last write failed.
    pub(super) write_at: Time,
    began: Time,
    /// No barrier for its content starts before this.
    settled_at: Time,
    /// When the barrier runs, whatever the index shows.
    barrier_at: Time,
    /// The earliest time at which it runs because the index shows an empty namespace.
    next_barrier_from: Time,
    retry_at: Time,
    report_at: Time,
    attempts: u32,
    pods_gone: bool,
    /// Whether all that can be read was empty at the last barrier, so that only its gaps are left to wait for.
    only_gaps_remain: bool,
    /// Whether a barrier found it empty, and nothing has turned up since.
    proved_empty: bool,
    /// What the last barrier found that the index lacks.
    found: BTreeMap<(KindId, Name), Arc<Object>>,
    gaps: Vec<ReadGap>,
    /// What has been deleted but is still in the index, by its resourceVersion there.
    deleted: BTreeMap<(KindId, Name), Name>,
    errors: BTreeMap<KindId, String>,
    /// Why the brake holds the namespace, or why an object in it is kept.
    kept: Option<String>,
    /// Whether the brake has let it pass. What is left then only shrinks.
    has_passed_brake: bool,
    was_held: bool,
}

/// An object in a foreground or orphaning deletion is deleted again, since its dependents go with the namespace anyway.
pub(super) fn needs_deleting(object: &Object) -> bool {
    !object.is_deleting() || object.cascade().is_some()
}

/// Someone else has deleted an object that is being deleted, so its label no longer keeps it.
pub(super) fn protection(cx: &Context, kind: KindId, object: &Object) -> Option<String> {
    brake::protection(cx, kind, object).filter(|_| !object.is_deleting())
}

/// The server deletes a pod in two writes. A request that ends between them leaves it like this until another comes.
pub(super) fn is_half_deleted(object: &Object) -> bool {
    object.is_deleting() && !object.in_grace && object.finalizers.is_empty()
}

/// The preconditions for an object's DELETE, after `conflicts` conflicts.
///
/// The server answers 409 to every DELETE that has a resourceVersion and would take off the last finalizer.
pub(super) fn with_delete_preconditions(object: Arc<Object>, conflicts: u32) -> Arc<Object> {
    let drops_last_finalizer = object.chosen_cascade().is_some() && object.finalizers.len() == 1;
    if drops_last_finalizer || conflicts >= BUSY_AFTER_CONFLICTS { object.without_resource_version() } else { object }
}

impl NamespaceDeleter {
    pub(super) fn new(now: Time, kind: KindId, namespace: Arc<Object>, settled_at: Time) -> Self {
        Self {
            namespace,
            kind,
            stage: Stage::Idle,
            batch_id: 0,
            wake_at: Some(now),
            not_before: now,
            timer_at: None,
            sweep_until: None,
            finalized: false,
            write_at: now,
            began: now,
            settled_at,
            barrier_at: settled_at,
            next_barrier_from: now,
            retry_at: now,
            report_at: now + REPORT_INTERVAL,
            attempts: 0,
            pods_gone: false,
            only_gaps_remain: false,
            proved_empty: false,
            found: BTreeMap::new(),
            gaps: Vec::new(),
            deleted: BTreeMap::new(),
            errors: BTreeMap::new(),
            kept: None,
            has_passed_brake: false,
            was_held: false,
        }
    }

    pub(super) fn wake_by(&mut self, at: Time) {
        self.wake_at = earliest([self.wake_at, Some(at)]);
    }

    pub(super) fn back_off(&mut self, cx: &mut Context) -> Time {
        self.attempts = self.attempts.saturating_add(1);
        cx.now + Backoff::FAILURE.delay(self.attempts - 1, cx.random)
    }

    pub(super) fn observe(&mut self, now: Time, kind: KindId, object: &Object, exists: bool) {
        let key = (kind, object.name.clone());
        self.found.remove(&key);
        if exists {
            self.proved_empty = false;
        } else {
            self.deleted.remove(&key);
            // Progress, so the next step does not inherit the backoff of those that are done.
            self.attempts = 0;
        }
        self.wake_by(now);
    }

    /// What could not be read or deleted may be possible now.
    pub(super) fn retry(&mut self, now: Time) {
        if !self.gaps.is_empty() || !self.found.is_empty() {
            self.barrier_at = now.max(self.settled_at);
        }
        self.wake_by(now);
    }

    /// Drops every proof, and the batch that depends on one. The barrier restarts its own rounds.
    pub(super) fn reset(&mut self, now: Time) {
        (self.pods_gone, self.proved_empty) = (false, false);
        self.deleted.clear();
        self.retry(now);
        if matches!(self.stage, Stage::Confirming | Stage::Deleting(_)) {
            self.stage = Stage::Idle;
        }
    }

    pub(super) fn record_deletion(
        &mut self,
        cx: &mut Context,
        KindObject { kind, object }: &KindObject,
        failure: Option<&Failure>,
    ) {
        let key = (*kind, object.name.clone());
        if let Some(failure) = failure {
            if let (Entry::Vacant(first), Some(resource)) = (self.errors.entry(*kind), cx.kinds.resource(*kind)) {
                first.insert(failure.message.clone());
                let message = format!("cannot delete {resource}/{}: {failure}", object.name);
                cx.set_wait(
                    &ObjectKey::of(self.kind, &self.namespace),
                    WaitType::of_failed_write(NAME, failure),
                    Some(message),
                );
            }
            return;
        }
        self.found.remove(&key);
        if let Some(indexed) = cx.index.get(&ObjectKey::of(*kind, object)) {
            self.deleted.insert(key, indexed.resource_version.clone());
        }
    }

    pub(super) fn end_batch(&mut self, cx: &mut Context) {
        if self.errors.is_empty() {
            // Until the watches have shown the deletions, conditions would only name what has gone.
            self.report_at = cx.now + REPORT_INTERVAL;
        } else {
            self.retry_at = self.back_off(cx);
        }
        self.stage = Stage::Idle;
        self.wake_by(cx.now);
    }

    pub(super) fn handle_barrier_result(
        &mut self,
        cx: &mut Context,
        scope: BarrierScope,
        result: &BarrierResult,
        period: Duration,
    ) {
        self.gaps = result.gaps.iter().filter(|gap| gap.holds_namespaces()).cloned().collect();
        let is_pod = |kind: &KindId| cx.kinds.resource(*kind).is_some_and(|resource| resource.is_pod());
        let pods_unread = self.gaps.iter().any(|gap| matches!(gap, ReadGap::List(resource, _) if resource.is_pod()));
        self.pods_gone = !pods_unread
            && !result.found.iter().any(|found| is_pod(&found.kind))
            && (self.pods_gone || scope == BarrierScope::Pods);
        let indexed = |KindObject { kind, object }: &&KindObject| {
            cx.kinds.get(*kind).is_some_and(|each| each.is_synced())
                && cx
                    .index
                    .get(&ObjectKey::of(*kind, object))
                    .is_some_and(|indexed| indexed.resource_version == object.resource_version)
        };
        let unindexed = result.found.iter().filter(|content| !indexed(content));
        self.found =
            unindexed.map(|KindObject { kind, object }| ((*kind, object.name.clone()), object.clone())).collect();
        result
            .found
            .iter()
            .for_each(|KindObject { kind, object }| _ = self.deleted.remove(&(*kind, object.name.clone())));

        let clean = result.found.is_empty() && self.gaps.is_empty();
        if matches!(scope, BarrierScope::Content(_)) {
            self.only_gaps_remain = result.found.is_empty() && !clean;
            self.proved_empty = clean;
            // What it found may go without a trace in the index, and must not be looked for again in a tight loop.
            self.next_barrier_from = if result.found.is_empty() { cx.now } else { cx.now + BARRIER_INTERVAL };
            // The index says when to look again, unless it cannot see what is in the way.
            let is_outside_index = !self.gaps.is_empty() || !self.found.is_empty();
            self.barrier_at = if is_outside_index { self.back_off(cx) } else { cx.now + period };
            self.barrier_at = ReadGap::first_end(&self.gaps).map_or(self.barrier_at, |end| end.min(self.barrier_at));
        } else if !self.gaps.is_empty() || (!clean && !result.found.iter().any(|pod| needs_deleting(&pod.object))) {
            self.retry_at = self.back_off(cx);
            self.barrier_at = self.barrier_at.min(self.retry_at.max(self.settled_at));
        }
        self.stage = Stage::Idle;
        self.wake_by(cx.now);
    }

    fn contents(&self, cx: &Context) -> Vec<KindObject> {
        let trusted =
            |kind: KindId| cx.kinds.get(kind).is_some_and(|kind| kind.is_synced() && kind.resource.is_collectable());
        let indexed = cx.index.all_in(&self.namespace.name).filter(|(kind, _)| trusted(*kind));
        let indexed = indexed.filter(|(kind, object)| !self.found.contains_key(&(*kind, object.name.clone())));
        let found = self.found.iter().map(|((kind, _), object)| (*kind, object.clone()));
        indexed.chain(found).map(|(kind, object)| KindObject { kind, object }).collect()
    }

    pub(super) fn step(&mut self, cx: &mut Context, policy: &Policy) -> Step {
        self.wake_at = self.sweep_until.filter(|_| self.finalized);
        let mut contents = self.contents(cx);
        self.not_before =
            cx.now + PAUSE_PER_OBJECT.saturating_mul(u32::try_from(contents.len() / 100 * 100).unwrap_or(u32::MAX));
        if let Some(step) = self.apply_brake(cx, policy, &contents) {
            return step;
        }
        let is_pod = |content: &KindObject| cx.kinds.resource(content.kind).is_some_and(|resource| resource.is_pod());
        let pods_remain = contents.iter().any(is_pod) && !self.finalized;
        if pods_remain {
            contents.retain(is_pod);
            self.pods_gone = false;
        }
        let deleted = |KindObject { kind, object }: &KindObject| {
            self.deleted.get(&(*kind, object.name.clone())) == Some(&object.resource_version)
        };
        // Every pod is half deleted for a moment, so that is only suspect in a namespace that has had to wait.
        let has_waited = cx.now >= self.began + EVENT_DELAY;
        let is_due =
            |KindObject { object, .. }: &KindObject| needs_deleting(object) || (has_waited && is_half_deleted(object));
        let mut batch: Vec<KindObject> =
            contents.iter().filter(|each| is_due(each) && !deleted(each)).cloned().collect();
        batch.retain(|KindObject { kind, object }| {
            let Some(why) = protection(cx, *kind, object) else { return true };
            let resource = cx.kinds.resource(*kind).map(ToString::to_string).unwrap_or_default();
            self.kept.get_or_insert_with(|| format!("{resource}/{} is kept, because {why}", object.name));
            false
        });

        if batch.is_empty() {
            self.errors.clear();
        } else if cx.now < self.retry_at {
            self.wake_by(self.retry_at);
        } else if pods_remain || self.pods_gone || self.finalized {
            self.errors.clear();
            return Step::Delete(batch);
        } else {
            // The index cannot prove that no pod is left, and a pod must not outlive its policies and secrets.
            return Step::RunBarrier(BarrierScope::Pods);
        }
        if self.finalized {
            return Step::Wait;
        }

        let done = self.proved_empty && batch.is_empty();
        let looks_empty = contents.is_empty() && self.gaps.is_empty() && self.found.is_empty();
        let barrier_at = if looks_empty && !done {
            self.barrier_at.min(self.settled_at).max(self.next_barrier_from)
        } else {
            self.barrier_at
        };
        if cx.now >= barrier_at {
            return Step::RunBarrier(BarrierScope::Content(if self.only_gaps_remain {
                OnGap::Stop
            } else {
                OnGap::Continue
            }));
        }
        self.wake_by(barrier_at);
        if done { self.finish(cx) } else { self.report(cx, &contents) }
    }
}
