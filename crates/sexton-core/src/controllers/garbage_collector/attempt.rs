//! One attempt on one object: judge it, send at most one request, and take the reply.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::owner_cache::{FEW_OWNERS, LookupTarget, Sequence};
use super::owner_id::OwnerId;
use super::owner_state::OwnerStates;
use super::verdict::{self, OwnerState, Verdict};
use super::work_queue::{Stage, Task};
use super::{GarbageCollector, NAME, orphan_records, owner_state};
use crate::engine::{Context, Slot, WaitType};
use crate::model::{
    BUSY_AFTER_CONFLICTS, Backoff, Edit, Failure, Name, Object, OwnerRef, Presence, Reply, Request, Resource, Uid,
};
use crate::store::{KindId, ObjectKey, SyncState};

/// A busy object is read and written again at once this many times, before backoff starts.
const IMMEDIATE_RETRIES: u32 = 5;

pub(super) const OWNER_UNKNOWN: WaitType = WaitType::new(NAME, "OwnerUnknown");

/// What a request in flight is for.
pub(super) struct PendingRequest {
    slot: Slot,
    resource: Arc<Resource>,
    purpose: Purpose,
}

enum Purpose {
    Read {
        key: ObjectKey,
        before: Arc<Object>,
    },
    Write {
        key: ObjectKey,
        object: Arc<Object>,
        remaining_owners: BTreeSet<Uid>,
    },
    CreateRecord {
        key: ObjectKey,
        name: Name,
    },
    /// `name` is the owner's, or its orphan record's.
    Lookup {
        sequence: Sequence,
        id: OwnerId,
        name: Name,
    },
}

impl GarbageCollector {
    pub(super) fn start_attempt(&mut self, cx: &mut Context) -> Option<(PendingRequest, Request)> {
        loop {
            for (kind, id) in self.owner_cache.take_ready(cx.now) {
                self.queue.fair_queue.push_urgent(cx.now, &id.namespace.clone(), kind, Task::Lookup(kind, id));
            }
            let (kind, started) = match self.queue.fair_queue.pop(cx.now)? {
                Task::Judge(key) => (key.kind, self.judge(cx, key)),
                Task::Lookup(kind, id) => (kind, self.start_lookup(cx, kind, id)),
            };
            if let Some((purpose, request)) = started
                && let Some(resource) = request.resource().cloned()
            {
                return Some((
                    PendingRequest { slot: self.queue.fair_queue.occupy(cx.now, kind), resource, purpose },
                    request,
                ));
            }
        }
    }

    fn start_lookup(&mut self, cx: &mut Context, kind: KindId, id: OwnerId) -> Option<(Purpose, Request)> {
        let sequence = self.queue.clock.advance();
        let (resource, namespace, name) = match self.owner_cache.start(cx.now, sequence, kind, &id)? {
            LookupTarget::Owner => (cx.kinds.resource(kind).cloned(), id.namespace.clone(), Some(id.name.clone())),
            LookupTarget::Record => (
                orphan_records::resource(cx.kinds),
                orphan_records::NAMESPACE.into(),
                orphan_records::name(&id.uid, &id.namespace),
            ),
        };
        match (resource, name) {
            (Some(resource), Some(name)) => {
                Some((Purpose::Lookup { sequence, id, name: name.clone() }, Request::Get { resource, namespace, name }))
            }
            // If no orphan record can exist, the owner cannot have been released early.
            _ if self.owner_cache.state_if_absent(&id).is_some() => {
                self.end_lookup(cx, sequence, id, Presence::Absent);
                None
            }
            _ => {
                self.end_lookup(cx, sequence, id, Presence::Unknown(Failure::refused(404, "its kind went away")));
                None
            }
        }
    }

    fn end_lookup(&mut self, cx: &mut Context, sequence: Sequence, id: OwnerId, presence: Presence) {
        let Some(requeue) = self.owner_cache.finish(cx.now, sequence, id.clone(), presence, cx.random) else {
            return;
        };
        // An owner that only a live read names stays cached until the work on that read ends.
        let needed = requeue
            .waiters
            .iter()
            .filter_map(|key| self.queue.live_read(key))
            .any(|live_read| id.is_named_by(live_read));
        self.requeue(cx, [requeue]);
        if !needed {
            self.owner_cache.prune(cx.index, &id.uid, |each| *each == id);
        }
    }

    fn judge(&mut self, cx: &mut Context, key: ObjectKey) -> Option<(Purpose, Request)> {
        let work = self.queue.get_mut(&key).filter(|work| work.stage == Stage::Queued)?;
        let object = work.live_read.clone().or_else(|| cx.index.get(&key));
        let resource = cx.kinds.resource(key.kind).filter(|resource| resource.is_collectable()).cloned();
        let (Some(object), Some(resource)) = (object, resource) else {
            self.drop_work(cx, &key);
            return None;
        };
        if !object.is_deleting() && object.owners.len() > FEW_OWNERS && self.owner_cache.has_many_lookups_for(&key) {
            work.live_read_is_fresh = false;
            self.queue.set_stage(cx.now, &key, Stage::Waiting);
            return None;
        }
        let (must_read, known_since) = (work.must_read && resource.verbs.get, work.known_since);
        let is_busy = work.live_read_is_fresh && work.conflicts >= BUSY_AFTER_CONFLICTS;
        let fresh = std::mem::take(&mut work.live_read_is_fresh) || !resource.verbs.get;

        let write = match must_read {
            true => None,
            false => match self.decide(cx, &key, &object, known_since) {
                Verdict::Write(edit, reason) => Some((edit, reason)),
                Verdict::CreateRecord(name) => {
                    let resource = orphan_records::resource(cx.kinds)?;
                    self.queue.set_stage(cx.now, &key, Stage::InFlight);
                    let request =
                        Request::Create { resource, namespace: orphan_records::NAMESPACE.into(), name: name.clone() };
                    return Some((Purpose::CreateRecord { key, name }, request));
                }
                Verdict::Wait => {
                    self.queue.set_stage(cx.now, &key, Stage::Waiting);
                    return None;
                }
                Verdict::Keep => {
                    let behind =
                        cx.index.get(&key).is_some_and(|indexed| indexed.resource_version != object.resource_version);
                    self.finish_attempt(cx, &key, behind.then(|| owner_uids(&object.owners)));
                    return None;
                }
            },
        };
        self.queue.set_stage(cx.now, &key, Stage::InFlight);
        let work = self.queue.get_mut(&key)?;
        let reads_again = !fresh && work.conflicts >= BUSY_AFTER_CONFLICTS && !work.was_read_again;
        if write.is_some() {
            work.was_read_again = reads_again;
        }
        Some(match write.filter(|_| fresh || (!reads_again && cx.kinds.honours_preconditions(&resource))) {
            Some((edit, reason)) => {
                let remaining_owners = owner_uids(if let Edit::Owners(kept) = &edit { kept } else { &object.owners });
                let object = if is_busy { object.without_resource_version() } else { object };
                (
                    Purpose::Write { key, object: object.clone(), remaining_owners },
                    Request::Write { resource, object, edit, reason },
                )
            }
            None => {
                let request = Request::Get { resource, namespace: object.namespace.clone(), name: object.name.clone() };
                (Purpose::Read { key, before: object }, request)
            }
        })
    }

    fn decide(&mut self, cx: &mut Context, key: &ObjectKey, object: &Arc<Object>, known_since: Sequence) -> Verdict {
        let states = if object.is_deleting() {
            // It is going anyway, so its owners need not be looked up.
            let orphaning =
                |uid| if self.deleting_owners.is_orphaning(uid) { OwnerState::Orphaning } else { OwnerState::Unknown };
            object.owners.iter().map(|reference| orphaning(&reference.uid)).collect()
        } else {
            let OwnerStates { states, names_unserved_kind } =
                owner_state::of_owners(cx, &mut self.owner_cache, &self.deleting_owners, key, object, known_since);
            if names_unserved_kind && cx.index.contains(key) {
                self.with_unserved_owner.insert(key.clone());
            }
            states
        };
        let still_listing = || cx.kinds.served().any(|(_, kind)| kind.state() == Some(&SyncState::Listing));
        let verdict = verdict::judge(object, &states, || cx.index.has_dependents(&key.uid) || still_listing());
        if verdict != Verdict::Wait {
            let may_be_garbage =
                verdict == Verdict::Keep && !object.is_deleting() && !states.contains(&OwnerState::Alive);
            let unknown = object.owners.iter().zip(&states).find(|(_, state)| **state == OwnerState::Unknown);
            let message = unknown.filter(|_| may_be_garbage).map(|(owner, _)| {
                let why = if cx.kinds.of_owner(owner).is_some() {
                    "it cannot be looked up"
                } else {
                    "its kind is not served"
                };
                format!(
                    "kept until it is known whether its owner {} {}/{} exists: {why}",
                    owner.api_version, owner.kind, owner.name
                )
            });
            cx.set_wait(key, OWNER_UNKNOWN, message);
        }
        match self.holds.review(cx, &self.queue, key, object, verdict) {
            Verdict::Keep if self.records.is_obsolete(cx, key) || self.holds.is_obsolete(cx, key) => {
                self.records.removal()
            }
            Verdict::Keep => self.deleting_owners.next_step(cx, &self.queue, key, object, self.records.count()),
            verdict => verdict,
        }
    }

    /// Ends an attempt that needs no retry. If the watch has a change still to bring, `remaining_owners` are those
    /// that the object may name after it.
    fn finish_attempt(&mut self, cx: &mut Context, key: &ObjectKey, remaining_owners: Option<BTreeSet<Uid>>) {
        let Some(work) = self.queue.get_mut(key) else { return };
        let again = std::mem::take(&mut work.judge_again);
        if !cx.index.contains(key) || !(again || remaining_owners.is_some()) {
            return self.drop_work(cx, key);
        }
        let stage = match again {
            true => Stage::Queued,
            false => Stage::AwaitingWatch(cx.now + Backoff::AWAITING_WATCH.delay(work.attempts, cx.random)),
        };
        work.attempts = work.attempts.saturating_add(u32::from(!again));
        work.remaining_owners = remaining_owners;
        let live_read = work.live_read.take();
        self.queue.set_stage(cx.now, key, stage);
        live_read.iter().for_each(|live_read| self.prune(cx, live_read));
        self.attempt_ended(cx, key);
    }

    /// Requeues the owners that wait for this dependent. If it is being deleted, only a change to the index does
    /// that. Otherwise two objects that wait for each other would requeue each other for ever.
    fn attempt_ended(&mut self, cx: &mut Context, key: &ObjectKey) {
        let awaiting_watch = matches!(self.queue.stage(key), Some(Stage::AwaitingWatch(_)));
        if awaiting_watch || !cx.index.get(key).is_some_and(|object| object.is_deleting()) {
            self.enqueue_waiting_owners(cx, key);
        }
    }

    pub(super) fn drop_work(&mut self, cx: &mut Context, key: &ObjectKey) {
        if let Some(live_read) = self.queue.remove(key).and_then(|work| work.live_read) {
            self.prune(cx, &live_read);
        }
        self.attempt_ended(cx, key);
    }

    pub(super) fn end_attempt(&mut self, cx: &mut Context, pending: PendingRequest, reply: Reply) {
        let PendingRequest { slot, resource, purpose } = pending;
        self.queue.fair_queue.release(cx.now, slot, &reply);
        match purpose {
            Purpose::Lookup { sequence, id, name } => {
                let presence = reply.into_presence(&resource, &name, &id.uid);
                self.end_lookup(cx, sequence, id, presence);
            }
            Purpose::Read { key, .. } | Purpose::Write { key, .. } | Purpose::CreateRecord { key, .. }
                if self.queue.stage(&key) != Some(Stage::InFlight) => {}
            Purpose::Read { key, before } => match reply.into_presence(&resource, &before.name, &key.uid) {
                Presence::Present(object) => self.handle_read(cx, &key, &before, object),
                Presence::Absent | Presence::Replaced => self.finish_attempt(cx, &key, Some(BTreeSet::new())),
                Presence::Unknown(failure) => self.handle_failure(cx, &key, &failure),
            },
            Purpose::Write { key, object, remaining_owners } => match reply.failure() {
                Some(failure) if failure.proves_absent(&resource, &object.name) => {
                    self.finish_attempt(cx, &key, Some(BTreeSet::new()))
                }
                Some(failure) => {
                    if let Some(work) = self.queue.get_mut(&key) {
                        // An aggregated API may take no JSON patch, and then only a patch with a resourceVersion can succeed.
                        let earlier = if failure.status == Some(415) { 0 } else { work.conflicts };
                        work.conflicts = earlier.saturating_add(u32::from(failure.is_conflict()));
                    }
                    self.handle_failure(cx, &key, failure)
                }
                None => self.finish_attempt(cx, &key, Some(remaining_owners)),
            },
            // A conflict that names an object means that the record exists.
            Purpose::CreateRecord { key, name } => {
                let exists = |failure: &Failure| {
                    failure.status == Some(409) && failure.subject.is_some() && !failure.is_refusal()
                };
                let failure = reply.failure().filter(|failure| !exists(failure));
                self.deleting_owners.handle_recorded(cx, &key, failure);
                match failure {
                    Some(failure) => self.handle_failure(cx, &key, failure),
                    None => self.queue.set_stage(cx.now, &key, Stage::Queued),
                }
                if let Some(owner) = self.holds.handle_recorded(cx, &name, failure.is_none()) {
                    self.enqueue_dependents(cx, &owner);
                }
            }
        }
    }

    fn handle_read(&mut self, cx: &Context, key: &ObjectKey, before: &Object, object: Arc<Object>) {
        let now_known = self.queue.clock.advance();
        let Some(work) = self.queue.get_mut(key) else { return };
        if before.owners != object.owners {
            work.known_since = now_known;
        }
        if !before.same_lifecycle(&object) {
            work.conflicts = 0;
        }
        (work.live_read, work.live_read_is_fresh, work.must_read) = (Some(object), true, false);
        self.queue.set_stage(cx.now, key, Stage::Queued);
        self.prune(cx, before);
    }

    fn handle_failure(&mut self, cx: &mut Context, key: &ObjectKey, failure: &Failure) {
        let Some(work) = self.queue.get_mut(key) else { return };
        work.must_read |= failure.is_conflict();
        let stage = match failure.is_conflict() && work.attempts < IMMEDIATE_RETRIES {
            true => Stage::Queued,
            false => Stage::Backoff(cx.now + Backoff::FAILURE.delay_after(failure, work.attempts, cx.random)),
        };
        work.attempts = work.attempts.saturating_add(1);
        self.queue.set_stage(cx.now, key, stage);
        self.attempt_ended(cx, key);
    }
}

fn owner_uids(owners: &[OwnerRef]) -> BTreeSet<Uid> {
    owners.iter().map(|owner| owner.uid.clone()).collect()
}
