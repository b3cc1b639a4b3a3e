//! The garbage collector: turns changes to the index into work.

mod agenda;
mod attempt;
mod cycles;
mod finalizing;
mod inquiries;
pub(crate) mod records;
mod standing;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::agenda::{Agenda, Stage};
pub(crate) use self::attempt::Errand;
use self::finalizing::Finalizing;
use self::inquiries::{Absence, Inquiries, OwnerId, Wake};
use self::records::Records;
use self::standing::Known;
use self::verdict::Standing;
use crate::barrier::Answer;
use crate::context::Context;
use crate::controller::{self, Controller, SyncChange};
use crate::index::{Delta, Key};
use crate::kinds::Storage;
use crate::restore::Verified;
use crate::time::earliest;
use crate::{KindId, Object, QueueReport, Reply, Request, Resource, Settings, Shape, Time};

const NAME: &str = "garbage-collector-controller";

pub(crate) struct Collector {
    agenda: Agenda,
    inquiries: Inquiries,
    finalizing: Finalizing,
    records: Records,
    /// Objects that name an owner whose kind is not served.
    frozen: BTreeSet<Key>,
}

impl Collector {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (agenda, finalizing) = (Agenda::new(settings.concurrent_gc_syncs), Finalizing::new(settings.orphan_wait));
        Self {
            agenda,
            inquiries: Inquiries::default(),
            finalizing,
            records: Records::default(),
            frozen: BTreeSet::new(),
        }
    }

    /// An object appeared, went, or began or ended a cascade: what was known of it as an owner is outdated.
    fn handle_owner_change(&mut self, cx: &mut Context, delta: &Delta, event: Option<u64>) {
        let uid = &delta.key.uid;
        for waiter in self.inquiries.forget_owner(uid) {
            self.agenda.resume(cx.now, &waiter);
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
            self.inquiries.record_deleted(delta.key.kind, id, absence, old.is_deleting());
        }
        self.wake_dependents(cx, uid);
    }

    fn handle_update(&mut self, cx: &mut Context, delta: &Delta, object: &Arc<Object>) {
        let key = &delta.key;
        let now_known = self.agenda.clock.advance();
        let Some(work) = self.agenda.get_mut(key) else {
            if !delta.is_cosmetic() {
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
                let outdated = work.view.take();
                outdated.iter().for_each(|view| self.prune(cx, view));
                self.agenda.set_stage(cx.now, key, Stage::Queued);
            }
        }
    }

    /// Queues an object, unless the index shows that it needs nothing.
    fn consider(&mut self, cx: &mut Context, key: &Key, object: &Object) {
        let alive = |reference| {
            matches!(
                standing::known(cx, &self.inquiries, &self.finalizing, object, reference),
                Known::Is(Standing::Alive)
            )
        };
        let is_due = object.cascade().is_some() || self.records.is_spent(cx, key);
        if is_due || self.agenda.stage(key).is_some() || !object.owners.iter().all(alive) {
            self.agenda.wake(cx.now, key, &object.namespace);
        } else {
            cx.set_wait(key, attempt::OWNER_UNKNOWN, None);
        }
    }

    fn consider_all<'a>(&mut self, cx: &mut Context, keys: impl IntoIterator<Item = &'a Key>) {
        for key in keys {
            if let Some(object) = cx.index.get(key) {
                self.consider(cx, key, object);
            }
        }
    }

    fn wake_dependents(&mut self, cx: &mut Context, owner: &crate::Uid) {
        self.consider_all(cx, cx.index.dependents(owner));
    }

    fn wake_waiting_owners(&mut self, cx: &mut Context, dependent: &Key) {
        let owners = self.finalizing.take_waiting_for(dependent);
        self.consider_all(cx, &owners);
    }

    fn wake(&mut self, cx: &mut Context, wakes: impl IntoIterator<Item = Wake>) {
        for Wake { dependents_of, waiters } in wakes {
            waiters.iter().for_each(|waiter| self.agenda.resume(cx.now, waiter));
            dependents_of.iter().for_each(|owner| self.wake_dependents(cx, owner));
        }
    }

    fn prune(&mut self, cx: &Context, dependent: &Object) {
        for reference in &dependent.owners {
            self.inquiries.prune(cx.index, &reference.uid, |id| id.is_named_by(dependent));
        }
    }
}

impl Controller for Collector {
    fn name(&self) -> &'static str {
        NAME
    }

    fn wants(&self, resource: &Resource) -> Option<Shape> {
        resource.is_collectable().then_some(Shape::Metadata)
    }

    fn stand_down(&mut self, _: Time, settings: &Settings) {
        *self = Self::new(settings);
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, event: Option<u64>) {
        let key = &delta.key;
        if !delta.is_cosmetic() {
            self.frozen.remove(key);
            self.finalizing.track(cx, key, delta.new.as_deref());
            self.records.track(cx, delta);
            self.wake_waiting_owners(cx, key);
        }
        let role = |object: &Option<Arc<Object>>| object.as_ref().map(|object| object.cascade());
        if role(&delta.old) != role(&delta.new) {
            self.handle_owner_change(cx, delta, event);
        }
        match &delta.new {
            Some(object) => self.handle_update(cx, delta, object),
            None => {
                // A relist can be older than a live read, so it does not end the work on one.
                if event.is_some() || self.agenda.get_mut(key).is_some_and(|work| work.view.is_none()) {
                    self.drop_work(cx, key);
                }
            }
        }
        if let Some(old) = delta.old.as_ref().filter(|_| !delta.is_cosmetic()) {
            self.prune(cx, old);
        }
    }

    fn handle_catalog(&mut self, cx: &mut Context) {
        let wakes = self.inquiries.forget_where(|_, absent| !absent);
        self.wake(cx, wakes);
        self.finalizing.retry_resting(cx);
        self.finalizing.doubt_orphan_proofs(cx);
        self.records.reopen(cx);
        let frozen = std::mem::take(&mut self.frozen);
        self.consider_all(cx, &frozen);
    }

    fn handle_sync(&mut self, cx: &mut Context, kind: KindId, change: SyncChange) {
        // An aggregated API can lose its store, and no check of etcd shows that.
        let is_local = cx.kinds.get(kind).is_some_and(|kind| kind.storage == Storage::Local);
        let keeps_absences = is_local || change != SyncChange::Listed;
        let wakes = self.inquiries.forget_where(|each, absent| each == kind && !(absent && keeps_absences));
        self.wake(cx, wakes);
        if change != SyncChange::Failed {
            self.agenda.revive(cx.now, kind);
            self.finalizing.retry_resting(cx);
            self.records.retry_resting(cx);
        }
    }

    fn doubt(&mut self, cx: &mut Context, verified: &Verified) {
        let wakes = self.inquiries.forget_unverified(verified, cx.kinds);
        self.wake(cx, wakes);
        self.agenda.forget_reads(cx.now);
        self.finalizing.doubt_proofs(cx);
        self.records.doubt(cx);
    }

    fn handle_answer(&mut self, cx: &mut Context, answer: &Answer) {
        let about = match self.finalizing.handle_answer(cx, answer, self.records.count()) {
            true => answer.about.clone(),
            false if let Some(record) = self.records.handle_answer(cx, answer) => record,
            false => return,
        };
        for (kind, object) in answer.found.iter().cloned() {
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
        self.consider_all(cx, [&about]);
    }

    fn handle_time(&mut self, cx: &mut Context) {
        self.agenda.handle_time(cx.now);
        self.records.handle_time(cx);
        let owners = self.finalizing.handle_time(cx);
        self.consider_all(cx, &owners);
    }

    fn poll(&mut self, cx: &mut Context) -> Option<(controller::Errand, Request)> {
        self.start_attempt(cx).map(|(errand, request)| (controller::Errand::Collector(errand), request))
    }

    fn handle_reply(&mut self, cx: &mut Context, errand: controller::Errand, reply: Reply) {
        if let controller::Errand::Collector(errand) = errand {
            self.end_attempt(cx, errand, reply);
        }
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([
            self.agenda.next_deadline(now),
            self.inquiries.next_deadline(),
            self.finalizing.next_deadline(),
            self.records.next_deadline(),
        ])
    }

    fn queue(&self, now: Time) -> QueueReport {
        QueueReport::of(NAME, now, &self.agenda.scheduler)
    }

    fn entries(&self) -> usize {
        self.agenda.entries()
            + self.inquiries.entries()
            + self.finalizing.entries()
            + self.records.entries()
            + self.frozen.len()
    }
}
