//! One attempt on one object: judge it, send at most one request, and take the reply.

use std::sync::Arc;

use super::agenda::{Stage, Task};
use super::inquiries::{OwnerId, Tick};
use super::verdict::{self, Standing, Verdict};
use super::{Collector, standing};
use crate::context::Context;
use crate::index::Key;
use crate::request::Presence;
use crate::scheduler::Slot;
use crate::time::Backoff;
use crate::{Failure, KindId, Object, Reply, Request, Resource, SyncState};

/// A busy object is read and written again at once this many times, and only then left to rest.
const PROMPT_RETRIES: u32 = 5;

/// What a request in flight is for.
pub(crate) struct Errand {
    slot: Slot,
    resource: Arc<Resource>,
    purpose: Purpose,
}

enum Purpose {
    Read(Key, Arc<Object>),
    Write(Key, Arc<Object>),
    LookUp(Tick, OwnerId),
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
            if let (Some((purpose, request)), Some(resource)) = (started, cx.kinds.resource(kind).cloned()) {
                return Some((Errand { slot: self.agenda.scheduler.occupy(cx.now, kind), resource, purpose }, request));
            }
        }
    }

    fn look_up(&mut self, cx: &Context, kind: KindId, id: OwnerId) -> Option<(Purpose, Request)> {
        let (resource, tick) = (cx.kinds.resource(kind)?.clone(), self.agenda.clock.advance());
        let request = Request::Get { resource, namespace: id.namespace.clone(), name: id.name.clone() };
        self.inquiries.start(cx.now, tick, kind, &id).then_some((Purpose::LookUp(tick, id), request))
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
        let fresh = std::mem::take(&mut work.view_is_fresh) || !resource.verbs.get;

        let write = match must_read {
            true => None,
            false => match self.decide(cx, &key, &object, known_since) {
                Verdict::Write(edit, reason) => Some((edit, reason)),
                Verdict::Wait => {
                    self.agenda.set_stage(cx.now, &key, Stage::Waiting);
                    return None;
                }
                Verdict::Keep => {
                    let behind =
                        cx.index.get(&key).is_some_and(|indexed| indexed.resource_version != object.resource_version);
                    self.conclude(cx, &key, behind);
                    return None;
                }
            },
        };
        self.agenda.set_stage(cx.now, &key, Stage::InFlight);
        Some(match write.filter(|_| fresh || cx.kinds.honours_preconditions(&resource)) {
            Some((edit, reason)) => {
                (Purpose::Write(key, object.clone()), Request::Write { resource, object, edit, reason })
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
        match verdict::judge(object, &standings, || cx.index.has_dependents(&key.uid) || still_listing()) {
            Verdict::Keep => match self.finalizing.step(cx, &self.agenda, key, object) {
                Some((edit, reason)) => Verdict::Write(edit, reason),
                None => Verdict::Keep,
            },
            verdict => verdict,
        }
    }

    /// Ends an attempt that needs no retry. `index_is_behind` says that the watch has a change still to bring.
    fn conclude(&mut self, cx: &mut Context, key: &Key, index_is_behind: bool) {
        let Some(work) = self.agenda.get_mut(key) else { return };
        let again = std::mem::take(&mut work.judge_again);
        if cx.index.get(key).is_none() || !(again || index_is_behind) {
            return self.drop_work(cx, key);
        }
        let stage = match again {
            true => Stage::Queued,
            false => Stage::Overtaken(cx.now + Backoff::ECHO.delay(work.attempts, cx.random)),
        };
        work.attempts = work.attempts.saturating_add(u32::from(!again));
        let view = work.view.take();
        self.agenda.set_stage(cx.now, key, stage);
        view.iter().for_each(|view| self.prune(cx, view));
        self.attempt_ended(cx, key);
    }

    /// An owner waits for a dependent that is being deleted until the index changes, not until it was judged.
    /// Otherwise two that wait for each other would wake each other for ever.
    fn attempt_ended(&mut self, cx: &Context, key: &Key) {
        let overtaken = matches!(self.agenda.stage(key), Some(Stage::Overtaken(_)));
        if overtaken || !cx.index.get(key).is_some_and(|object| object.is_deleting()) {
            self.wake_waiting_owners(cx, key);
        }
    }

    pub(super) fn drop_work(&mut self, cx: &Context, key: &Key) {
        if let Some(view) = self.agenda.remove(key).and_then(|work| work.view) {
            self.prune(cx, &view);
        }
        self.attempt_ended(cx, key);
    }

    pub(super) fn end_attempt(&mut self, cx: &mut Context, errand: Errand, reply: Reply) {
        let Errand { slot, resource, purpose } = errand;
        self.agenda.scheduler.release(cx.now, slot, &reply);
        match purpose {
            Purpose::LookUp(tick, id) => {
                let presence = reply.into_presence(&resource, &id.name, &id.uid);
                let wake = self.inquiries.finish(cx.now, (tick, id.clone()), presence, cx.random);
                // What only a live read names is dropped when the work on that read ends.
                let mut views = wake.iter().flat_map(|wake| &wake.waiters).filter_map(|key| self.agenda.view(key));
                let needed = views.any(|view| id.is_named_by(view));
                self.wake(cx, wake);
                if !needed {
                    self.inquiries.prune(cx.index, &id.uid, |each| *each == id);
                }
            }
            Purpose::Read(key, _) | Purpose::Write(key, _) if self.agenda.stage(&key) != Some(Stage::InFlight) => {}
            Purpose::Read(key, before) => match reply.into_presence(&resource, &before.name, &key.uid) {
                Presence::Present(object) => self.handle_read(cx, &key, &before, object),
                Presence::Absent | Presence::Replaced => self.conclude(cx, &key, true),
                Presence::Unknown(failure) => self.handle_failure(cx, &key, &failure),
            },
            Purpose::Write(key, object) => match reply.failure() {
                Some(failure) if !failure.proves_absent(&resource, &object.name) => {
                    self.handle_failure(cx, &key, failure)
                }
                _ => self.conclude(cx, &key, true),
            },
        }
    }

    fn handle_read(&mut self, cx: &Context, key: &Key, before: &Object, object: Arc<Object>) {
        let now_known = self.agenda.clock.advance();
        let Some(work) = self.agenda.get_mut(key) else { return };
        if before.owners != object.owners {
            work.known_since = now_known;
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
