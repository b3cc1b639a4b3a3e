//! One attempt on one object: judge it, send at most one request, and take the reply.

use std::sync::Arc;

use super::agenda::{Stage, Task};
use super::inquiries::{OwnerId, Subject, Tick};
use super::verdict::{self, Standing, Verdict};
use super::{Collector, NAME, records, standing};
use crate::context::Context;
use crate::index::Key;
use crate::object::BUSY_CONFLICTS;
use crate::request::Presence;
use crate::scheduler::Slot;
use crate::time::Backoff;
use crate::waits::Topic;
use crate::{Edit, Failure, KindId, Name, Object, Reply, Request, Resource, SyncState, Uid};

/// A busy object is read and written again at once this many times, and only then left to rest.
const PROMPT_RETRIES: u32 = 5;

pub(super) const OWNER_UNKNOWN: Topic = Topic::new(NAME, "OwnerUnknown");

/// What a request in flight is for.
pub(crate) struct Errand {
    slot: Slot,
    resource: Arc<Resource>,
    purpose: Purpose,
}

enum Purpose {
    Read(Key, Arc<Object>),
    /// With the owners that the object may name afterwards.
    Write(Key, Arc<Object>, Vec<Uid>),
    Record(Key),
    /// With the name that is asked for: the owner's, or its record's.
    LookUp(Tick, OwnerId, Name),
}

impl Collector {
    pub(super) fn start_attempt(&mut self, cx: &mut Context) -> Option<(Errand, Request)> {
        loop {
            for (kind, id) in self.inquiries.take_ready(cx.now) {
                self.agenda.scheduler.push_urgent(cx.now, &id.namespace.clone(), kind, Task::LookUp(kind, id));
            }
            let (kind, started) = match self.agenda.scheduler.pop(cx.now)? {
                Task::Judge(key) => (key.kind, self.judge(cx, key)),
                Task::LookUp(kind, id) => (kind, self.look_up(cx, kind, id)),
            };
            if let Some((purpose, request)) = started
                && let Some(resource) = request.resource().cloned()
            {
                return Some((Errand { slot: self.agenda.scheduler.occupy(cx.now, kind), resource, purpose }, request));
            }
        }
    }

    fn look_up(&mut self, cx: &mut Context, kind: KindId, id: OwnerId) -> Option<(Purpose, Request)> {
        let tick = self.agenda.clock.advance();
        let (resource, namespace, name) = match self.inquiries.start(cx.now, tick, kind, &id)? {
            Subject::Owner => (cx.kinds.resource(kind).cloned(), id.namespace.clone(), Some(id.name.clone())),
            Subject::Record => {
                (records::resource(cx.kinds), records::NAMESPACE.into(), records::name(&id.uid, &id.namespace))
            }
        };
        match (resource, name) {
            (Some(resource), Some(name)) => {
                Some((Purpose::LookUp(tick, id, name.clone()), Request::Get { resource, namespace, name }))
            }
            // Where no record can be stored, no owner is released early.
            _ if self.inquiries.of_absent(&id).is_some() => {
                self.end_look_up(cx, tick, id, Presence::Absent);
                None
            }
            _ => {
                self.end_look_up(cx, tick, id, Presence::Unknown(Failure::refused(404, "its kind went away")));
                None
            }
        }
    }

    fn end_look_up(&mut self, cx: &mut Context, tick: Tick, id: OwnerId, presence: Presence) {
        let Some(wake) = self.inquiries.finish(cx.now, (tick, id.clone()), presence, cx.random) else { return };
        // What only a live read names is dropped when the work on that read ends.
        let needed = wake.waiters.iter().filter_map(|key| self.agenda.view(key)).any(|view| id.is_named_by(view));
        self.wake(cx, [wake]);
        if !needed {
            self.inquiries.prune(cx.index, &id.uid, |each| *each == id);
        }
    }

    fn judge(&mut self, cx: &mut Context, key: Key) -> Option<(Purpose, Request)> {
        let work = self.agenda.get_mut(&key).filter(|work| work.stage == Stage::Queued)?;
        let object = work.view.as_ref().or(cx.index.get(&key)).cloned();
        let resource = cx.kinds.resource(key.kind).filter(|resource| resource.is_collectable()).cloned();
        let (Some(object), Some(resource)) = (object, resource) else {
            self.drop_work(cx, &key);
            return None;
        };
        let (must_read, known_since) = (work.must_read && resource.verbs.get, work.known_since);
        let is_busy = work.view_is_fresh && work.conflicts >= BUSY_CONFLICTS;
        let fresh = std::mem::take(&mut work.view_is_fresh) || !resource.verbs.get;

        let write = match must_read {
            true => None,
            false => match self.decide(cx, &key, &object, known_since) {
                Verdict::Write(edit, reason) => Some((edit, reason)),
                Verdict::Record(name) => {
                    let resource = records::resource(cx.kinds)?;
                    self.agenda.set_stage(cx.now, &key, Stage::InFlight);
                    let request = Request::Create { resource, namespace: records::NAMESPACE.into(), name };
                    return Some((Purpose::Record(key), request));
                }
                Verdict::Wait => {
                    self.agenda.set_stage(cx.now, &key, Stage::Waiting);
                    return None;
                }
                Verdict::Keep => {
                    let behind =
                        cx.index.get(&key).is_some_and(|indexed| indexed.resource_version != object.resource_version);
                    self.conclude(cx, &key, behind.then(|| owner_uids(&object.owners)));
                    return None;
                }
            },
        };
        self.agenda.set_stage(cx.now, &key, Stage::InFlight);
        let work = self.agenda.get_mut(&key)?;
        let reads_again = !fresh && work.conflicts >= BUSY_CONFLICTS && !work.was_read_again;
        if write.is_some() {
            work.was_read_again = reads_again;
        }
        Some(match write.filter(|_| fresh || (!reads_again && cx.kinds.honours_preconditions(&resource))) {
            Some((edit, reason)) => {
                let remaining = owner_uids(if let Edit::Owners(kept) = &edit { kept } else { &object.owners });
                let object = if is_busy { object.unpinned() } else { object };
                (Purpose::Write(key, object.clone(), remaining), Request::Write { resource, object, edit, reason })
            }
            None => {
                let request = Request::Get { resource, namespace: object.namespace.clone(), name: object.name.clone() };
                (Purpose::Read(key, object), request)
            }
        })
    }

    fn decide(&mut self, cx: &mut Context, key: &Key, object: &Arc<Object>, known_since: Tick) -> Verdict {
        let standings = if object.is_deleting() {
            // It is going anyway, so its owners need not be looked up.
            let orphaning =
                |uid| if self.finalizing.is_orphaning(uid) { Standing::Orphaning } else { Standing::Unknown };
            object.owners.iter().map(|reference| orphaning(&reference.uid)).collect()
        } else {
            let (standings, unserved) =
                standing::of_owners(cx, &mut self.inquiries, &self.finalizing, (key, object, known_since));
            if unserved && cx.index.get(key).is_some() {
                self.frozen.insert(key.clone());
            }
            standings
        };
        let still_listing = || cx.kinds.served().any(|(_, kind)| kind.state() == Some(&SyncState::Listing));
        let verdict = verdict::judge(object, &standings, || cx.index.has_dependents(&key.uid) || still_listing());
        if verdict != Verdict::Wait {
            let may_be_garbage =
                verdict == Verdict::Keep && !object.is_deleting() && !standings.contains(&Standing::Alive);
            let unknown = object.owners.iter().zip(&standings).find(|(_, standing)| **standing == Standing::Unknown);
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
        match verdict {
            Verdict::Keep if self.records.is_spent(cx, key) => self.records.removal(),
            Verdict::Keep => self.finalizing.step(cx, &self.agenda, key, object, self.records.count()),
            verdict => verdict,
        }
    }

    /// Ends an attempt that needs no retry. If the watch has a change still to bring, `remaining_owners` are those
    /// that the object may name after it.
    fn conclude(&mut self, cx: &mut Context, key: &Key, remaining_owners: Option<Vec<Uid>>) {
        let Some(work) = self.agenda.get_mut(key) else { return };
        let again = std::mem::take(&mut work.judge_again);
        if cx.index.get(key).is_none() || !(again || remaining_owners.is_some()) {
            return self.drop_work(cx, key);
        }
        let stage = match again {
            true => Stage::Queued,
            false => Stage::Overtaken(cx.now + Backoff::ECHO.delay(work.attempts, cx.random)),
        };
        work.attempts = work.attempts.saturating_add(u32::from(!again));
        work.remaining_owners = remaining_owners;
        let view = work.view.take();
        self.agenda.set_stage(cx.now, key, stage);
        view.iter().for_each(|view| self.prune(cx, view));
        self.attempt_ended(cx, key);
    }

    /// An owner waits for a dependent that is being deleted until the index changes, not until it was judged.
    /// Otherwise two that wait for each other would wake each other for ever.
    fn attempt_ended(&mut self, cx: &mut Context, key: &Key) {
        let overtaken = matches!(self.agenda.stage(key), Some(Stage::Overtaken(_)));
        if overtaken || !cx.index.get(key).is_some_and(|object| object.is_deleting()) {
            self.wake_waiting_owners(cx, key);
        }
    }

    pub(super) fn drop_work(&mut self, cx: &mut Context, key: &Key) {
        if let Some(view) = self.agenda.remove(key).and_then(|work| work.view) {
            self.prune(cx, &view);
        }
        self.attempt_ended(cx, key);
    }

    pub(super) fn end_attempt(&mut self, cx: &mut Context, errand: Errand, reply: Reply) {
        let Errand { slot, resource, purpose } = errand;
        self.agenda.scheduler.release(cx.now, slot, &reply);
        match purpose {
            Purpose::LookUp(tick, id, name) => {
                let presence = reply.into_presence(&resource, &name, &id.uid);
                self.end_look_up(cx, tick, id, presence);
            }
            Purpose::Read(key, _) | Purpose::Write(key, ..) | Purpose::Record(key)
                if self.agenda.stage(&key) != Some(Stage::InFlight) => {}
            Purpose::Read(key, before) => match reply.into_presence(&resource, &before.name, &key.uid) {
                Presence::Present(object) => self.handle_read(cx, &key, &before, object),
                Presence::Absent | Presence::Replaced => self.conclude(cx, &key, Some(Vec::new())),
                Presence::Unknown(failure) => self.handle_failure(cx, &key, &failure),
            },
            Purpose::Write(key, object, remaining) => match reply.failure() {
                Some(failure) if failure.proves_absent(&resource, &object.name) => {
                    self.conclude(cx, &key, Some(Vec::new()))
                }
                Some(failure) => {
                    if let Some(work) = self.agenda.get_mut(&key) {
                        // An aggregated API may take no JSON patch, and then only a pinned one can succeed.
                        let earlier = if failure.status == Some(415) { 0 } else { work.conflicts };
                        work.conflicts = earlier.saturating_add(u32::from(failure.is_conflict()));
                    }
                    self.handle_failure(cx, &key, failure)
                }
                None => self.conclude(cx, &key, Some(remaining)),
            },
            // A conflict that names an object means that the record exists.
            Purpose::Record(key) => {
                let exists = |failure: &Failure| {
                    failure.status == Some(409) && failure.subject.is_some() && !failure.is_refusal()
                };
                let failure = reply.failure().filter(|failure| !exists(failure));
                self.finalizing.handle_recorded(cx, &key, failure);
                match failure {
                    Some(failure) => self.handle_failure(cx, &key, failure),
                    None => self.agenda.set_stage(cx.now, &key, Stage::Queued),
                }
            }
        }
    }

    fn handle_read(&mut self, cx: &Context, key: &Key, before: &Object, object: Arc<Object>) {
        let now_known = self.agenda.clock.advance();
        let Some(work) = self.agenda.get_mut(key) else { return };
        if before.owners != object.owners {
            work.known_since = now_known;
        }
        if !before.same_lifecycle(&object) {
            work.conflicts = 0;
        }
        (work.view, work.view_is_fresh, work.must_read) = (Some(object), true, false);
        self.agenda.set_stage(cx.now, key, Stage::Queued);
        self.prune(cx, before);
    }

    fn handle_failure(&mut self, cx: &mut Context, key: &Key, failure: &Failure) {
        let Some(work) = self.agenda.get_mut(key) else { return };
        work.must_read |= failure.is_conflict();
        let stage = match failure.is_conflict() && work.attempts < PROMPT_RETRIES {
            true => Stage::Queued,
            false => {
                let delay = Backoff::FAILURE.delay(work.attempts, cx.random);
                Stage::Resting(cx.now + delay.max(failure.retry_after.unwrap_or_default()))
            }
        };
        work.attempts = work.attempts.saturating_add(1);
        self.agenda.set_stage(cx.now, key, stage);
        self.attempt_ended(cx, key);
    }
}

fn owner_uids(owners: &[crate::OwnerRef]) -> Vec<Uid> {
    owners.iter().map(|owner| owner.uid.clone()).collect()
}
