//! The quota controller: decides when each quota is counted, and sends its lists and writes.

mod demand;
mod glances;
mod job;
mod ledger;
mod quantity;
pub(crate) mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use self::demand::Demand;
use self::job::{Job, RAISE_DELAY, Stage, Step};
use self::ledger::Ledger;
pub use self::quantity::{InvalidQuantity, Quantity};
use self::usage::Quota;
use crate::barrier::{PAGE_SIZE, smaller_page};
use crate::context::Context;
use crate::controller::{self, Controller};
use crate::index::{Delta, Key};
use crate::scheduler::{Scheduler, Slot};
use crate::time::{Backoff, Timers, earliest};
use crate::{Edit, KindId, Name, Object, QueueReport, Reason, Reply, Request, Resource, Settings, Shape, Time};

/// A quota's namespace, and the quota.
type JobId = (Name, Key);

#[derive(Clone)]
struct Listing {
    job: JobId,
    serial: u64,
    kind: KindId,
    shape: Shape,
    limit: usize,
    resume: Option<String>,
    /// Whether only the list's resourceVersion is asked for. If that is the one of the watch's last event, then the
    /// list is the index, and need not be read.
    is_glance: bool,
}

/// The resourceVersion at which the index is exactly the kind's state.
fn position<'a>(cx: &Context<'a>, kind: KindId, shape: Shape) -> Option<&'a Name> {
    let kind = cx.kinds.get(kind).filter(|kind| kind.is_synced() && shape != Shape::Metadata)?;
    kind.watch.as_ref().filter(|watch| watch.shape == shape)?.position.as_ref()
}

enum Task {
    Step(JobId),
    List(Listing),
}

pub(crate) struct Errand(Slot, Purpose);

enum Purpose {
    List(Listing),
    Write { job: JobId, resource_version: Name },
}

pub(crate) struct Quotas {
    demand: Demand,
    period: Duration,
    jobs: BTreeMap<JobId, Job>,
    scheduler: Scheduler<Task>,
    timers: Timers<JobId>,
    issued: u64,
}

impl Quotas {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (demand, jobs, timers) = Default::default();
        let scheduler = Scheduler::new(settings.concurrent_resource_quota_syncs);
        Self {
            demand,
            period: crate::time::period(settings.resource_quota_sync_period),
            jobs,
            scheduler,
            timers,
            issued: 0,
        }
    }

    /// Brings the timers in line with a job, after any change to it.
    fn arm(&mut self, id: &JobId) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        let alarm = (job.stage == Stage::Idle).then(|| job.due());
        self.timers.move_to(&mut job.alarm, alarm, id);
    }

    fn update_all(&mut self, ids: Vec<JobId>, mut update: impl FnMut(&JobId, &mut Job)) {
        for id in ids {
            self.jobs.get_mut(&id).into_iter().for_each(|job| update(&id, job));
            self.arm(&id);
        }
    }

    fn handle_quota(&mut self, cx: &Context, delta: &Delta, namespace: &Name) {
        let id = (namespace.clone(), delta.key.clone());
        let [old, new] = [&delta.old, &delta.new].map(|object| object.as_deref().and_then(Quota::of));
        let Some(new) = new else {
            self.jobs.remove(&id).into_iter().for_each(|mut job| self.timers.move_to(&mut job.alarm, None, &id));
            return;
        };
        let job = self.jobs.entry(id.clone()).or_insert_with(|| Job::new(cx.now, new));
        job.outdated = None;
        if let Some(old) = old {
            let oldest_list = job.census.as_ref().map_or(cx.now, |census| census.began);
            job.ledger.observe(cx.now, oldest_list, &old.used, &new.used);
            if (&old.hard, &old.scopes) != (&new.hard, &new.scopes) {
                (job.meters, job.census, job.recount_at) = (new.meters(), None, cx.now);
                if matches!(job.stage, Stage::Listing(_)) {
                    job.stage = Stage::Idle;
                }
            }
        }
        self.arm(&id);
    }

    /// An object in a namespace came, went or changed what it uses.
    fn handle_content(&mut self, cx: &Context, delta: &Delta, namespace: &Name) {
        let Some(resource) = cx.kinds.resource(delta.key.kind) else { return };
        let first = (namespace.clone(), Key::FIRST);
        let ids =
            self.jobs.range(first..).map(|(id, _)| id).take_while(|(each, _)| each == namespace).cloned().collect();
        self.update_all(ids, |(_, key), job| {
            let Some(quota) = cx.index.get(key).and_then(|object| Quota::of(object)) else { return };
            for (_, meter) in job.meters.iter().filter(|(_, meter)| meter.measures(resource)) {
                let charge = |object: Option<&Object>| {
                    object.map(|object| quota.charge(cx.now, meter, object)).unwrap_or_default()
                };
                let (before, after) = (charge(delta.old.as_deref()), charge(delta.new.as_deref()));

                if after < before {
                    job.recount_at = cx.now;
                } else {
                    job.raise_at.get_or_insert(cx.now + RAISE_DELAY);
                }
            }
        });
    }

    fn start_step(&mut self, cx: &mut Context, id: JobId) -> Option<(KindId, Purpose, Request)> {
        let job = self.jobs.get_mut(&id).filter(|job| job.stage == Stage::Queued)?;
        let (object, resource) = (cx.index.get(&id.1)?.clone(), cx.kinds.resource(id.1.kind)?.clone());
        self.issued += 1;
        match job.step(cx, (&object, Quota::of(&object)?), self.period, self.issued) {
            Step::Rest => job.stage = Stage::Idle,
            Step::List(shapes) => {
                job.stage = Stage::Listing(shapes.len());
                for (kind, shape) in shapes {
                    let is_glance = job.glances.are_worthwhile(cx.now)
                        && position(cx, kind, shape).is_some()
                        && cx.index.of_kind_in(&id.0, kind).nth(1).is_some();
                    let listing = Listing {
                        job: id.clone(),
                        serial: self.issued,
                        kind,
                        shape,
                        limit: PAGE_SIZE,
                        resume: None,
                        is_glance,
                    };
                    self.scheduler.push_urgent(cx.now, &id.0, kind, Task::List(listing));
                }
            }
            Step::Write(used) => {
                job.stage = Stage::Writing;
                let purpose = Purpose::Write { job: id.clone(), resource_version: object.resource_version.clone() };
                return Some((
                    id.1.kind,
                    purpose,
                    Request::Write { resource, object, edit: Edit::QuotaUsage(used), reason: Reason::Counted },
                ));
            }
        }
        self.arm(&id);
        None
    }

    fn start_list(&mut self, cx: &Context, listing: Listing) -> Option<(KindId, Purpose, Request)> {
        let Some(resource) = cx.kinds.resource(listing.kind).cloned() else {
            self.handle_page(cx, listing, Reply::Failed(crate::Failure::default()));
            return None;
        };
        let request = Request::List {
            resource,
            namespace: listing.job.0.clone(),
            shape: if listing.is_glance { Shape::Metadata } else { listing.shape },
            limit: if listing.is_glance { 1 } else { listing.limit },
            resume: listing.resume.clone(),
        };
        Some((listing.kind, Purpose::List(listing), request))
    }

    fn handle_page(&mut self, cx: &Context, listing: Listing, reply: Reply) {
        let id = &listing.job.clone();
        let (Some(job), Some(quota)) =
            (self.jobs.get_mut(id), cx.index.get(&id.1).and_then(|object| Quota::of(object)))
        else {
            return;
        };
        let (Stage::Listing(outstanding), Some(census)) = (&mut job.stage, &mut job.census) else { return };
        if census.serial != listing.serial {
            return;
        }
        if let Some(limit) = smaller_page(listing.limit, &reply) {
            return self.scheduler.push_urgent(cx.now, &id.0, listing.kind, Task::List(Listing { limit, ..listing }));
        }
        if let Reply::Page { mut objects, mut resume, version } = reply {
            if listing.is_glance {
                let is_hit = version.is_some() && version.as_ref() == position(cx, listing.kind, listing.shape);
                job.glances.record(cx.now, is_hit);
                if !is_hit {
                    let in_full = Listing { is_glance: false, ..listing };
                    return self.scheduler.push_urgent(cx.now, &id.0, listing.kind, Task::List(in_full));
                }
                (objects, resume) = (cx.index.of_kind_in(&id.0, listing.kind).cloned().collect(), None);
            }
            for (name, meter) in &job.meters {
                if let Some((_, total)) = census.entries.get_mut(name).filter(|(kind, _)| *kind == listing.kind) {
                    objects.iter().for_each(|object| *total += quota.charge(cx.now, meter, object));
                }
            }
            if resume.is_some() {
                return self.scheduler.push_urgent(
                    cx.now,
                    &id.0,
                    listing.kind,
                    Task::List(Listing { resume, ..listing }),
                );
            }
        } else {
            census.entries.retain(|_, (kind, _)| *kind != listing.kind);
            census.failed = true;
        }
        *outstanding -= 1;
        if *outstanding == 0 {
            job.stage = Stage::Idle;
            self.arm(id);
        }
    }

    fn handle_written(&mut self, cx: &mut Context, id: &JobId, resource_version: Name, reply: &Reply) {
        let Some(job) = self.jobs.get_mut(id).filter(|job| job.stage == Stage::Writing) else { return };
        job.stage = Stage::Idle;
        let unchanged = cx.index.get(&id.1).is_some_and(|object| object.resource_version == resource_version);
        match reply.failure() {
            None => job.end_census(cx),
            // The census stands, so a busy quota is not listed anew for each conflict.
            Some(failure) if failure.status == Some(409) => job.raise_at = Some(cx.now),
            Some(_) => {
                (job.census, job.not_before) = (None, job.back_off(cx));
                job.recount_by(cx.now);
            }
        }
        if unchanged && reply.failure().is_none_or(|failure| failure.status == Some(409)) {
            job.outdated = Some(cx.now + Backoff::ECHO.delay(0, cx.random));
        }
        self.arm(id);
    }

    fn recount_where(&mut self, now: Time, concerned: impl Fn(&Job) -> bool) {
        let ids = self.jobs.iter().filter(|(_, job)| concerned(job)).map(|(id, _)| id.clone()).collect();
        self.update_all(ids, |_, job| job.recount_by(now));
    }
}

impl Controller for Quotas {
    fn wants(&self, resource: &Resource) -> Option<Shape> {
        if resource.is("", "resourcequotas") { Some(Shape::Quota) } else { self.demand.shape_for(resource) }
    }

    fn follow(&mut self, now: Time, deltas: &[Delta]) -> bool {
        self.demand.follow(now, deltas)
    }

    fn stand_down(&mut self, _: Time, settings: &Settings) {
        self.demand = std::mem::replace(self, Self::new(settings)).demand;
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, _: bool) {
        let Some(object) = delta.latest().filter(|object| !object.namespace.is_empty()) else { return };
        let is_quota = Quota::of(object).is_some();
        if is_quota {
            self.handle_quota(cx, delta, &object.namespace);
        }
        if !matches!((&delta.old, &delta.new), (Some(old), Some(new)) if is_quota || old.detail == new.detail) {
            self.handle_content(cx, delta, &object.namespace);
        }
    }

    fn handle_catalog(&mut self, _: &mut Context) {}

    fn handle_sync(&mut self, cx: &mut Context, kind: KindId, listed: bool) {
        if let Some(resource) = cx.kinds.resource(kind).filter(|_| listed) {
            let all = resource.is("", "resourcequotas");
            self.recount_where(cx.now, |job| all || job.meters.iter().any(|(_, meter)| meter.measures(resource)));
        }
    }

    fn doubt(&mut self, cx: &mut Context, _: &dyn Fn(KindId) -> bool) {
        self.jobs.values_mut().for_each(|job| job.ledger = Ledger::new(cx.now));
    }

    fn handle_time(&mut self, cx: &mut Context) {
        while let Some(id) = self.timers.pop_due(cx.now) {
            if let Some(job) = self.jobs.get_mut(&id) {
                (job.stage, job.alarm) = (Stage::Queued, None);
                self.scheduler.push(cx.now, &id.0.clone(), id.1.kind, Task::Step(id));
            }
        }
    }

    fn poll(&mut self, cx: &mut Context) -> Option<(controller::Errand, Request)> {
        loop {
            let started = match self.scheduler.pop(cx.now)? {
                Task::Step(id) => self.start_step(cx, id),
                Task::List(listing) => self.start_list(cx, listing),
            };
            if let Some((kind, purpose, request)) = started {
                return Some((
                    controller::Errand::Quota(Errand(self.scheduler.occupy(cx.now, kind), purpose)),
                    request,
                ));
            }
        }
    }

    fn handle_reply(&mut self, cx: &mut Context, errand: controller::Errand, reply: Reply) {
        let controller::Errand::Quota(Errand(slot, purpose)) = errand else { return };
        self.scheduler.release(cx.now, slot, &reply);
        match purpose {
            Purpose::List(listing) => self.handle_page(cx, listing, reply),
            Purpose::Write { job, resource_version } => self.handle_written(cx, &job, resource_version, &reply),
        }
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.scheduler.next_deadline(now)])
    }

    fn queue(&self, now: Time) -> QueueReport {
        QueueReport::of("resourcequota-controller", now, &self.scheduler)
    }

    fn entries(&self) -> usize {
        self.demand.entries() + self.jobs.len() + self.timers.len() + self.scheduler.depth()
    }
}
