//! The garbage collector: turns changes to the index into work, and work into requests.

mod agenda;
mod cycles;
mod finalizing;
mod inquiries;
mod standing;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use self::agenda::{Agenda, Stage, Task};
use self::finalizing::Finalizing;
use self::inquiries::{Inquiries, OwnerId, Tick, Wake};
use self::standing::Known;
use self::verdict::{Standing, Verdict};
use crate::barrier::Answer;
use crate::context::Context;
use crate::index::{Delta, Key};
use crate::request::Presence;
use crate::scheduler::Slot;
use crate::time::{Backoff, earliest};
use crate::{Failure, KindId, Object, QueueReport, Reply, Request, Resource, Settings, SyncState, Time};

/// How long the watch may take to show a write before the object is read again.
const ECHO_PATIENCE: Backoff = Backoff { first: Duration::from_secs(15), longest: Duration::from_secs(600) };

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

pub(crate) struct Collector {
    agenda: Agenda,
    inquiries: Inquiries,
    finalizing: Finalizing,
    /// Objects that name an owner whose kind is not served.
    frozen: BTreeSet<Key>,
}

impl Collector {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (agenda, finalizing) = (Agenda::new(settings.concurrent_gc_syncs), Finalizing::new(settings.orphan_wait));
        Self { agenda, inquiries: Inquiries::default(), finalizing, frozen: BTreeSet::new() }
    }

    /// Drops all work, which the next leader will find for itself.
    pub(crate) fn stand_down(&mut self, now: Time, settings: &Settings) {
        self.finalizing = std::mem::replace(self, Self::new(settings)).finalizing.into_lingering(now);
    }

    /// `deleted` says that a removal came from a DELETED event, which proves it, and not from a relist.
    pub(crate) fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, deleted: bool) {
        let key = &delta.key;
        if !delta.is_cosmetic() {
            self.finalizing.track(cx, key, delta.new.as_deref());
            self.wake_waiting_owners(cx, key);
        }
        let role = |object: &Option<Arc<Object>>| object.as_ref().map(|object| object.cascade());
        if role(&delta.old) != role(&delta.new) {
            self.handle_owner_change(cx, delta, deleted);
        }
        match &delta.new {
            Some(object) => self.handle_update(cx, delta, object),
            None => {
                self.frozen.remove(key);
                // A relist can be older than a live read, so it does not end the work on one.
                if deleted || self.agenda.get_mut(key).is_some_and(|work| work.view.is_none()) {
                    self.drop_work(cx, key);
                }
            }
        }
        if let Some(old) = delta.old.as_ref().filter(|_| !delta.is_cosmetic()) {
            self.prune(cx, old);
        }
    }

    /// An object appeared, went, or began or ended a cascade: what was known of it as an owner is outdated.
    fn handle_owner_change(&mut self, cx: &mut Context, delta: &Delta, deleted: bool) {
        let uid = &delta.key.uid;
        for waiter in self.inquiries.forget_owner(uid) {
            self.agenda.resume(cx.now, &waiter);
        }
        if deleted
            && cx.index.has_dependents(uid)
            && let (Some(resource), Some(old)) = (cx.kinds.resource(delta.key.kind), &delta.old)
        {
            self.inquiries.record_deleted(delta.key.kind, OwnerId::of(resource, old));
        }
        self.wake_dependents(cx, uid);
    }

    fn handle_update(&mut self, cx: &mut Context, delta: &Delta, object: &Arc<Object>) {
        let key = &delta.key;
        let now_known = self.agenda.clock.advance();
        let Some(work) = self.agenda.get_mut(key) else {
            if !delta.is_cosmetic() {
                self.frozen.remove(key);
                self.consider(cx, key, object);
            }
            return;
        };
        if delta.old.as_ref().is_none_or(|old| old.owners != object.owners) {
            work.known_since = now_known;
        }
        match work.stage {
            Stage::InFlight => work.judge_again = true,
            // A busy object would starve if each event undid the read that it is about to be judged on.
            Stage::Queued => work.judge_again |= work.view.is_some(),
            Stage::Resting(_) if delta.is_cosmetic() => {}
            Stage::Waiting | Stage::Resting(_) | Stage::Overtaken(_) => {
                work.view = None;
                self.agenda.set_stage(cx.now, key, Stage::Queued);
            }
        }
    }

    /// Queues an object, unless the index shows that it needs nothing.
    fn consider(&mut self, cx: &Context, key: &Key, object: &Object) {
        let alive = |reference| {
            matches!(
                standing::known(cx, &self.inquiries, &self.finalizing, object, reference),
                Known::Is(Standing::Alive)
            )
        };
        if self.agenda.stage(key).is_some() || object.cascade().is_some() || !object.owners.iter().all(alive) {
            self.agenda.wake(cx.now, key, &object.namespace);
        }
    }

    fn consider_all<'a>(&mut self, cx: &Context, keys: impl IntoIterator<Item = &'a Key>) {
        for key in keys {
            if let Some(object) = cx.index.get(key) {
                self.consider(cx, key, object);
            }
        }
    }

    fn wake_dependents(&mut self, cx: &Context, owner: &crate::Uid) {
        self.consider_all(cx, cx.index.dependents(owner));
    }

    fn wake_waiting_owners(&mut self, cx: &Context, dependent: &Key) {
        let owners = self.finalizing.take_waiting_for(dependent);
        self.consider_all(cx, &owners);
    }

    fn wake(&mut self, cx: &Context, wakes: impl IntoIterator<Item = Wake>) {
        for Wake { dependents_of, waiters } in wakes {
            waiters.iter().for_each(|waiter| self.agenda.resume(cx.now, waiter));
            dependents_of.iter().for_each(|owner| self.wake_dependents(cx, owner));
        }
    }

    fn prune(&mut self, cx: &Context, dependent: &Object) {
        for reference in dependent.owners.iter().filter(|reference| !cx.index.has_dependents(&reference.uid)) {
            self.inquiries.prune(&reference.uid);
        }
    }

    /// Discovery changed, so an owner that could not be looked up may be now, or at another version.
    pub(crate) fn handle_catalog(&mut self, cx: &mut Context) {
        let wakes = self.inquiries.forget_where(|_, absent| !absent);
        self.wake(cx, wakes);
        let (frozen, resting) = (std::mem::take(&mut self.frozen), self.finalizing.retry_resting(cx));
        self.consider_all(cx, frozen.iter().chain(&resting));
    }

    /// A kind's first list ended, well or not, or it was listed again.
    pub(crate) fn handle_sync(&mut self, cx: &mut Context, kind: KindId, recovered: bool) {
        let wakes = self.inquiries.forget_where(|each, absent| each == kind && !absent);
        self.wake(cx, wakes);
        if recovered {
            self.agenda.revive(cx.now, kind);
            let resting = self.finalizing.retry_resting(cx);
            self.consider_all(cx, &resting);
        }
    }

    /// The store may have been restored, so nothing that was proved of the kinds that `doubted` picks still holds.
    pub(crate) fn doubt(&mut self, cx: &mut Context, doubted: impl Fn(KindId) -> bool) {
        let wakes = self.inquiries.forget_absences(doubted);
        self.wake(cx, wakes);
        let owners = self.finalizing.doubt_proofs(cx);
        self.consider_all(cx, &owners);
    }

    pub(crate) fn handle_answer(&mut self, cx: &mut Context, answer: Answer) {
        let owner = answer.about.clone();
        for (kind, object) in self.finalizing.handle_answer(cx, answer) {
            let key = Key::of(kind, &object);
            if matches!(self.agenda.stage(&key), Some(Stage::Overtaken(_))) {
                self.agenda.set_stage(cx.now, &key, Stage::Queued);
            }
            let work = self.agenda.wake(cx.now, &key, &object.namespace);
            match cx.index.get(&key) {
                // Which of the two is newer cannot be told.
                Some(indexed) => work.must_read |= indexed.resource_version != object.resource_version,
                None => _ = work.view.get_or_insert(object),
            }
        }
        self.consider_all(cx, [&owner]);
    }

    pub(crate) fn handle_time(&mut self, cx: &mut Context) {
        self.agenda.handle_time(cx.now);
        let owners = self.finalizing.handle_time(cx);
        self.consider_all(cx, &owners);
    }

    pub(crate) fn poll(&mut self, cx: &mut Context) -> Option<(Errand, Request)> {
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
            false => Stage::Overtaken(cx.now + ECHO_PATIENCE.delay(work.attempts, cx.random)),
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

    fn drop_work(&mut self, cx: &Context, key: &Key) {
        if let Some(view) = self.agenda.remove(key).and_then(|work| work.view) {
            self.prune(cx, &view);
        }
        self.attempt_ended(cx, key);
    }

    pub(crate) fn handle_reply(&mut self, cx: &mut Context, errand: Errand, reply: Reply) {
        let Errand { slot, resource, purpose } = errand;
        self.agenda.scheduler.release(cx.now, slot, &reply);
        match purpose {
            Purpose::LookUp(tick, id) => {
                let (uid, presence) = (id.uid.clone(), reply.into_presence(&resource, &id.name, &id.uid));
                let wake = self.inquiries.finish(cx.now, (tick, id), presence, cx.random);
                let needed = wake.iter().flat_map(|wake| &wake.waiters).any(|key| self.agenda.stage(key).is_some());
                self.wake(cx, wake);
                if !needed && !cx.index.has_dependents(&uid) {
                    self.inquiries.prune(&uid);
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

    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.agenda.next_deadline(now), self.inquiries.next_deadline(), self.finalizing.next_deadline()])
    }

    pub(crate) fn queue(&self, now: Time) -> QueueReport {
        QueueReport::of("garbage-collector-controller", now, &self.agenda.scheduler)
    }

    pub(crate) fn entries(&self) -> usize {
        self.agenda.entries() + self.inquiries.entries() + self.finalizing.entries() + self.frozen.len()
    }
}
