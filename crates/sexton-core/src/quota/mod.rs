//! The quota controller: decides when each quota is counted, and sends its writes.

mod count;
mod demand;
mod job;
mod ledger;
mod quantity;
pub(crate) mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use self::demand::Demand;
use self::job::{Job, RAISE_DELAY, Stage};
pub use self::quantity::{InvalidQuantity, Quantity};
use self::usage::{DEVICE_GROUP, Quota};
use crate::barrier::{Answer, Depth, Ticket};
use crate::context::Context;
use crate::controller::{self, Controller, SyncChange};
use crate::index::{Delta, Key};
use crate::restore::Verified;
use crate::scheduler::{Scheduler, Slot};
use crate::time::{Backoff, Timers, earliest};
use crate::{Edit, KindId, Name, Object, QueueReport, Reason, Reply, Request, Resource, Settings, Shape, Time};

const NAME: &str = "resourcequota-controller";

/// A quota's namespace, and the quota.
type JobId = (Name, Key);

pub(crate) struct Errand {
    slot: Slot,
    job: JobId,
    resource_version: Name,
}

pub(crate) struct Quotas {
    demand: Demand,
    period: Duration,
    jobs: BTreeMap<JobId, Job>,
    /// The questions that the barrier has still to answer.
    questions: BTreeMap<Ticket, Depth>,
    scheduler: Scheduler<JobId>,
    timers: Timers<JobId>,
}

impl Quotas {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (demand, jobs, questions, timers) = Default::default();
        let scheduler = Scheduler::new(settings.concurrent_resource_quota_syncs);
        let period = crate::time::period(settings.resource_quota_sync_period);
        Self { demand, period, jobs, questions, scheduler, timers }
    }

    /// Brings the timers in line with a job, after any change to it.
    fn arm(&mut self, id: &JobId) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        let alarm = (job.stage == Stage::Idle).then(|| job.due());
        self.timers.move_to(&mut job.alarm, alarm, id);
    }

    /// Changes the jobs of one namespace or, without one, all.
    fn update(&mut self, cx: &Context, namespace: Option<&Name>, mut change: impl FnMut(&mut Job, &Quota)) {
        let from = self.jobs.range((namespace.cloned().unwrap_or_default(), Key::FIRST)..).map(|(id, _)| id);
        let ids: Vec<JobId> =
            from.take_while(|(each, _)| namespace.is_none_or(|wanted| each == wanted)).cloned().collect();
        for id in ids {
            if let (Some(job), Some(quota)) =
                (self.jobs.get_mut(&id), cx.index.get(&id.1).and_then(|each| Quota::of(each)))
            {
                change(job, quota);
            }
            self.arm(&id);
        }
    }

    fn handle_quota(&mut self, cx: &Context, delta: &Delta, object: &Object) {
        let id = (object.namespace.clone(), delta.key.clone());
        let [old, new] = [&delta.old, &delta.new].map(|object| object.as_deref().and_then(Quota::of));
        let Some(new) = new else {
            self.jobs.remove(&id).into_iter().for_each(|mut job| self.timers.move_to(&mut job.alarm, None, &id));
            return;
        };
        let job = self.jobs.entry(id.clone()).or_insert_with(|| Job::new(cx.now, new));
        job.outdated = None;
        match old {
            Some(old) if old.hard.keys().eq(new.hard.keys()) && old.scopes == new.scopes => {
                job.observe(cx.now, if object.is_undated { 0 } else { object.written_at }, old, new);
                // The object of a charge may have come and gone already.
                job.wake_by(cx.now);
            }
            Some(_) => job.start_over(cx.now, new),
            None => {}
        }
        self.arm(&id);
    }

    /// An object in a namespace came, went or changed what it uses.
    fn handle_content(&mut self, cx: &Context, delta: &Delta, object: &Object, is_event: bool) {
        let Some(resource) = cx.kinds.resource(delta.key.kind) else { return };
        self.update(cx, Some(&object.namespace), |job, quota| {
            let charge = |meter, object: Option<&Object>| {
                object.map(|each| quota.charge(cx.now, meter, each)).unwrap_or_default()
            };
            let measured = job.entries.iter().filter(|(_, entry)| entry.meter.measures(resource));
            let changes: Vec<_> = measured
                .map(|(name, entry)| {
                    (name.clone(), [&delta.old, &delta.new].map(|each| charge(&entry.meter, each.as_deref())))
                })
                .collect();
            for (name, [before, after]) in changes {
                // Admission does not see all that adds to a pod, which must not pay off another object's charge.
                if is_event && (delta.old.is_none() || !resource.is_pod()) {
                    job.pay(cx.now, &name, object, after.less(before));
                }
                job.wake_by(if after < before { cx.now } else { cx.now + RAISE_DELAY });
            }
            if resource.is(DEVICE_GROUP, "resourceclaims") && counts_claims(quota) {
                job.wake_by(if delta.new.is_none() { cx.now } else { cx.now + RAISE_DELAY });
            }
        });
    }

    fn start_step(&mut self, cx: &mut Context, id: &JobId) -> Option<(Name, Request)> {
        let job = self.jobs.get_mut(id).filter(|job| job.stage == Stage::Queued)?;
        let (object, resource) = (cx.index.get(&id.1)?.clone(), cx.kinds.resource(id.1.kind)?.clone());
        let ask = |cx: &mut Context, depth| {
            let ticket = cx.barrier.ask(cx.now, depth, id.1.clone(), id.0.clone());
            self.questions.insert(ticket, depth);
            ticket
        };
        let used = job.step(cx, (&id.1, &object, Quota::of(&object)?), self.period, ask);
        job.stage = if used.is_some() { Stage::Writing } else { Stage::Idle };
        self.arm(id);
        let version = object.resource_version.clone();
        Some((version, Request::Write { resource, object, edit: Edit::QuotaUsage(used?), reason: Reason::Counted }))
    }
}

fn counts_claims(quota: &Quota) -> bool {
    quota.hard.keys().any(|entry| quota.also_counts_claims(entry))
}

impl Controller for Quotas {
    fn name(&self) -> &'static str {
        NAME
    }

    fn wants(&self, resource: &Resource) -> Option<Shape> {
        if resource.is("", "resourcequotas") { Some(Shape::Quota) } else { self.demand.shape_for(resource) }
    }

    fn follow(&mut self, now: Time, deltas: &[Delta]) -> bool {
        self.demand.follow(now, deltas)
    }

    fn stand_down(&mut self, _: Time, settings: &Settings) {
        self.demand = std::mem::replace(self, Self::new(settings)).demand;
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
            self.update(cx, None, |job, quota| {
                if counts_claims(quota) {
                    job.wake_by(cx.now);
                }
            });
        }
    }

    fn handle_catalog(&mut self, cx: &mut Context) {
        self.update(cx, None, |job, _| job.wake_by(cx.now));
    }

    fn handle_sync(&mut self, cx: &mut Context, kind: KindId, change: SyncChange) {
        let Some(resource) = cx.kinds.resource(kind) else { return };
        // A list shows only the sum of the raises and decreases since the last event.
        let missed_charges = change == SyncChange::Listed && resource.is("", "resourcequotas");
        self.update(cx, None, |job, quota| {
            if change == SyncChange::Listed {
                job.lose_track_of(cx.now, resource);
            }
            if missed_charges {
                job.start_over(cx.now, quota);
            } else if resource.group == DEVICE_GROUP || job.entries.values().any(|entry| entry.meter.measures(resource))
            {
                job.wake_by(cx.now);
            }
        });
    }

    /// Quotas that were not verified have left the index, and their jobs with them.
    fn doubt(&mut self, _: &mut Context, _: &Verified) {}

    fn handle_answer(&mut self, cx: &mut Context, answer: &Answer) {
        let Some(depth) = self.questions.remove(&answer.ticket) else { return };
        let id = (answer.namespace.clone(), answer.about.clone());
        if self.jobs.get_mut(&id).is_some_and(|job| job.handle_answer(cx, answer, !matches!(depth, Depth::Revision(_))))
        {
            self.arm(&id);
        }
    }

    fn handle_time(&mut self, cx: &mut Context) {
        while let Some(id) = self.timers.pop_due(cx.now) {
            if let Some(job) = self.jobs.get_mut(&id) {
                (job.stage, job.alarm) = (Stage::Queued, None);
                self.scheduler.push(cx.now, &id.0.clone(), id.1.kind, id);
            }
        }
    }

    fn poll(&mut self, cx: &mut Context) -> Option<(controller::Errand, Request)> {
        loop {
            let job = self.scheduler.pop(cx.now)?;
            if let Some((resource_version, request)) = self.start_step(cx, &job) {
                let slot = self.scheduler.occupy(cx.now, job.1.kind);
                return Some((controller::Errand::Quota(Errand { slot, job, resource_version }), request));
            }
        }
    }

    fn handle_reply(&mut self, cx: &mut Context, errand: controller::Errand, reply: Reply) {
        let controller::Errand::Quota(Errand { slot, job: id, resource_version }) = errand else { return };
        self.scheduler.release(cx.now, slot, &reply);
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.stage == Stage::Writing) else { return };
        job.stage = Stage::Idle;
        job.wake_by(cx.now);
        if reply.failure().is_some_and(|failure| failure.status != Some(409) || failure.is_refusal()) {
            job.not_before = cx.now + Backoff::FAILURE.delay(job.attempts, cx.random);
            job.attempts = job.attempts.saturating_add(1);
        } else {
            job.attempts = 0;
            let is_unchanged = cx.index.get(&id.1).is_some_and(|object| object.resource_version == resource_version);
            job.outdated = is_unchanged.then(|| cx.now + Backoff::ECHO.delay(0, cx.random));
        }
        self.arm(&id);
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.scheduler.next_deadline(now)])
    }

    fn queue(&self, now: Time) -> QueueReport {
        QueueReport::of(NAME, now, &self.scheduler)
    }

    fn entries(&self) -> usize {
        self.demand.entries() + self.jobs.len() + self.questions.len() + self.timers.len() + self.scheduler.depth()
    }
}
