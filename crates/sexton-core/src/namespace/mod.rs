//! The namespace controller: sends the requests that empty and finalize each terminating namespace.

mod conditions;
mod job;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use self::conditions::Condition;
use self::job::{Content, Job, LATE_SWEEP, Stage, Step, WAITING, is_half_deleted, needs_deleting, pinned_for_removal};
use crate::barrier::Answer;
use crate::context::Context;
use crate::controller::{self, Controller, SyncChange};
use crate::index::{Delta, Key};
use crate::request::Presence;
use crate::restore::Verified;
use crate::scheduler::{Scheduler, Slot};
use crate::time::{Backoff, Timers, earliest};
use crate::{Detail, Edit, Failure, KindId, Name, Object, Propagation, QueueReport, Reason, Reply, Request};
use crate::{Resource, Settings, Shape, SyncState, Time};

const NAME: &str = "namespace-controller";

/// A busy object is read and deleted again at once this many times, and then left for the next batch.
const PROMPT_RETRIES: u32 = 5;

/// What a namespace that is being deleted has beyond its metadata.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NamespaceState {
    /// `spec.finalizers`.
    pub finalizers: Vec<Name>,
    /// `status.conditions`.
    pub conditions: Vec<Condition>,
    /// The whole object as JSON. The `finalize` subresource takes no patch, and would drop whatever a PUT left out.
    pub(crate) document: String,
}

impl NamespaceState {
    pub(crate) fn of(object: &Object) -> Option<&Self> {
        if let Some(Detail::Namespace(state)) = object.detail.as_deref() { Some(state) } else { None }
    }
}

/// One object of a batch.
struct Removal {
    serial: u64,
    content: Content,
    must_read: bool,
    conflicts: u32,
}

enum Task {
    Step(Name),
    Remove(Removal),
}

pub(crate) struct Errand {
    slot: Slot,
    resource: Arc<Resource>,
    purpose: Purpose,
}

enum Purpose {
    Confirm(Name, u64, Vec<Content>),
    Remove(Removal),
    Write(Arc<Object>),
}

pub(crate) struct Namespaces {
    settle_time: Duration,
    batch_time: Duration,
    batch_ends: Time,
    period: Duration,
    jobs: BTreeMap<Name, Job>,
    scheduler: Scheduler<Task>,
    timers: Timers<Name>,
    issued: u64,
}

impl Namespaces {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            settle_time: settings.namespace_settle_time,
            batch_time: settings.namespace_batch_time,
            batch_ends: Time::default(),
            period: crate::time::period(settings.namespace_sync_period),
            jobs: BTreeMap::new(),
            scheduler: Scheduler::new(settings.concurrent_namespace_syncs),
            timers: Timers::default(),
            issued: 0,
        }
    }

    /// Brings the timers in line with a job, after any change to it.
    fn arm(&mut self, name: &Name) {
        let Some(job) = self.jobs.get_mut(name) else { return };
        let alarm = job.wake_at.filter(|_| job.stage == Stage::Idle).map(|at| at.max(job.not_before));
        self.timers.move_to(&mut job.alarm, alarm, name);
    }

    fn update_all(&mut self, update: impl Fn(&mut Job)) {
        self.jobs.values_mut().for_each(update);
        self.jobs.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.arm(name));
    }

    fn end(&mut self, name: &Name) {
        self.jobs.remove(name).into_iter().for_each(|mut job| self.timers.move_to(&mut job.alarm, None, name));
    }

    fn handle_namespace(&mut self, cx: &mut Context, delta: &Delta, latest: &Arc<Object>) {
        let name = &latest.name;
        let terminating =
            delta.new.as_deref().and_then(NamespaceState::of).is_some_and(|state| !state.finalizers.is_empty());
        if !terminating {
            cx.set_wait(&delta.key, WAITING, None);
        }
        let revived = delta.new.as_ref().is_some_and(|namespace| !namespace.is_deleting());
        match self.jobs.get_mut(name) {
            Some(job) if job.namespace.uid != latest.uid && delta.new.is_none() => {}
            // What a namespace holds when somebody else forces it out is left alone: that is how people rescue it.
            Some(job) if job.namespace.uid == latest.uid && !revived && (terminating || job.sweep_until.is_some()) => {
                (job.namespace, job.finalized, job.write_at) = (latest.clone(), !terminating, cx.now);
                job.wake_by(cx.now);
            }
            _ => {
                self.end(name);
                if terminating {
                    if self.batch_ends < cx.now {
                        self.batch_ends = cx.now + self.batch_time;
                    }
                    let job = Job::new(cx.now, delta.key.kind, latest.clone(), self.batch_ends + self.settle_time);
                    self.jobs.insert(name.clone(), job);
                }
            }
        }
        self.arm(name);
    }

    fn start_step(&mut self, cx: &mut Context, name: Name) -> Option<(KindId, Purpose, Request)> {
        let job = self.jobs.get_mut(&name).filter(|job| job.stage == Stage::Queued)?;
        let over = job.finalized && job.sweep_until.is_none_or(|until| until <= cx.now);
        let Some(resource) = cx.kinds.resource(job.kind).cloned().filter(|_| !over) else {
            self.end(&name);
            return None;
        };
        match job.step(cx) {
            Step::Wait => job.stage = Stage::Idle,
            Step::Ask(depth) => {
                job.stage = Stage::Asking(
                    cx.barrier.ask(cx.now, depth, Key::of(job.kind, &job.namespace), name.clone()),
                    depth,
                );
            }
            // The objects were seen before this GET. So if it shows no successor, none of them is a successor's.
            Step::Remove(batch) => {
                self.issued += 1;
                (job.stage, job.serial) = (Stage::Confirming, self.issued);
                let request = Request::Get { resource, namespace: Name::default(), name: name.clone() };
                return Some((job.kind, Purpose::Confirm(name, self.issued, batch), request));
            }
            Step::Write(edit) => {
                let finalizes = matches!(edit, Edit::Finalize(_));
                // Before the reply, which may be lost.
                job.sweep_until = finalizes.then_some(cx.now + LATE_SWEEP).or(job.sweep_until);
                job.stage = Stage::Writing;
                let (object, reason) =
                    (job.namespace.clone(), if finalizes { Reason::NamespaceEmpty } else { Reason::NamespaceDeleting });
                return Some((
                    job.kind,
                    Purpose::Write(object.clone()),
                    Request::Write { resource, object, edit, reason },
                ));
            }
        }
        self.arm(&name);
        None
    }

    fn handle_confirmation(&mut self, cx: &mut Context, name: &Name, batch: Vec<Content>, presence: Presence) {
        let Some(job) = self.jobs.get_mut(name) else { return };
        let confirmed = match presence {
            Presence::Replaced => return self.end(name),
            Presence::Present(namespace) => namespace.is_deleting(),
            Presence::Absent => job.sweep_until.is_some_and(|until| cx.now < until),
            Presence::Unknown(_) => false,
        };
        if !confirmed {
            (job.stage, job.not_before) = (Stage::Idle, job.back_off(cx));
            job.wake_by(cx.now);
            return self.arm(name);
        }
        job.stage = Stage::Removing(batch.len());
        for content in batch {
            let must_read = cx
                .kinds
                .resource(content.0)
                .is_some_and(|each| each.verbs.get && !cx.kinds.honours_preconditions(each));
            self.scheduler.push(
                cx.now,
                name,
                content.0,
                Task::Remove(Removal { serial: job.serial, content, must_read, conflicts: 0 }),
            );
        }
    }

    fn job_of(&mut self, removal: &Removal) -> Option<&mut Job> {
        let job = self.jobs.get_mut(&removal.content.1.namespace);
        job.filter(|job| job.serial == removal.serial && matches!(job.stage, Stage::Removing(_)))
    }

    fn start_removal(&mut self, cx: &mut Context, removal: Removal) -> Option<(KindId, Purpose, Request)> {
        let reason = if self.job_of(&removal)?.finalized { Reason::NamespaceGone } else { Reason::NamespaceDeleting };
        let (kind, object) = removal.content.clone();
        let Some(resource) = cx.kinds.resource(kind).cloned() else {
            self.end_removal(cx, &removal, None);
            return None;
        };
        let request = match removal.must_read {
            true => Request::Get { resource, namespace: object.namespace.clone(), name: object.name.clone() },
            false => {
                let (object, edit) =
                    (pinned_for_removal(object, removal.conflicts), Edit::Delete(Propagation::Background));
                Request::Write { resource, object, edit, reason }
            }
        };
        Some((kind, Purpose::Remove(removal), request))
    }

    fn handle_removal(&mut self, cx: &mut Context, resource: &Resource, mut removal: Removal, reply: Reply) {
        let (kind, object) = removal.content.clone();
        if std::mem::take(&mut removal.must_read) {
            match reply.into_presence(resource, &object.name, &object.uid) {
                Presence::Present(current) if needs_deleting(&current) || is_half_deleted(&current) => {
                    removal.content.1 = current
                }
                Presence::Unknown(failure) => return self.end_removal(cx, &removal, Some(&failure)),
                _ => return self.end_removal(cx, &removal, None),
            }
        } else {
            let failure = reply.failure().filter(|failure| !failure.proves_absent(resource, &object.name));
            if !(failure.is_some_and(Failure::is_conflict) && resource.verbs.get && removal.conflicts < PROMPT_RETRIES)
            {
                return self.end_removal(cx, &removal, failure);
            }
            (removal.must_read, removal.conflicts) = (true, removal.conflicts + 1);
        }
        self.scheduler.push_urgent(cx.now, &object.namespace, kind, Task::Remove(removal));
    }

    fn end_removal(&mut self, cx: &mut Context, removal: &Removal, failure: Option<&Failure>) {
        let Some(job) = self.job_of(removal) else { return };
        job.record_removal(cx, &removal.content, failure);
        match job.stage {
            Stage::Removing(left) if left > 1 => job.stage = Stage::Removing(left - 1),
            _ => job.end_batch(cx),
        }
        self.arm(&removal.content.1.namespace);
    }

    fn handle_written(&mut self, cx: &mut Context, written: &Object, reply: &Reply) {
        let job = self.jobs.get_mut(&written.name);
        let Some(job) = job.filter(|job| job.stage == Stage::Writing && job.namespace.uid == written.uid) else {
            return;
        };
        match reply.failure() {
            Some(failure) if !matches!(failure.status, Some(404 | 409)) => job.write_at = job.back_off(cx),
            _ if job.namespace.resource_version == written.resource_version => {
                job.write_at = cx.now + Backoff::ECHO.delay(0, cx.random)
            }
            _ => {}
        }
        job.stage = Stage::Idle;
        job.wake_by(cx.now);
        self.arm(&written.name);
    }
}

impl Controller for Namespaces {
    fn name(&self) -> &'static str {
        NAME
    }

    fn wants(&self, resource: &Resource) -> Option<Shape> {
        let content = (resource.namespaced && resource.is_collectable()).then_some(Shape::Metadata);
        resource.is("", "namespaces").then_some(Shape::Namespace).or(content)
    }

    fn stand_down(&mut self, _: Time, settings: &Settings) {
        *self = Self::new(settings);
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, _: Option<u64>) {
        let Some(latest) = delta.latest() else { return };
        if latest.namespace.is_empty() {
            if cx.kinds.resource(delta.key.kind).is_some_and(|resource| resource.is("", "namespaces")) {
                self.handle_namespace(cx, delta, latest);
            }
        } else if let Some(job) = self.jobs.get_mut(&latest.namespace) {
            job.notice(cx.now, delta.key.kind, latest, delta.new.is_some());
            self.arm(&latest.namespace);
        }
    }

    fn handle_catalog(&mut self, cx: &mut Context) {
        self.update_all(|job| job.retry(cx.now));
    }

    fn handle_sync(&mut self, cx: &mut Context, _: KindId, _: SyncChange) {
        self.handle_catalog(cx);
    }

    fn doubt(&mut self, cx: &mut Context, _: &Verified) {
        // A namespace that had gone may be back, with all that it held. Its kind's new list will tell.
        let is_forgotten =
            |job: &Job| cx.kinds.get(job.kind).is_some_and(|kind| kind.state() == Some(&SyncState::Listing));
        let forgotten = self.jobs.iter().filter(|(_, job)| is_forgotten(job)).map(|(name, _)| name.clone());
        forgotten.collect::<Vec<_>>().iter().for_each(|name| self.end(name));
        self.update_all(|job| job.start_over(cx.now));
    }

    fn handle_answer(&mut self, cx: &mut Context, answer: &Answer) {
        if let Some(job) = self.jobs.get_mut(&answer.namespace)
            && let Stage::Asking(ticket, depth) = job.stage
            && ticket == answer.ticket
        {
            job.handle_answer(cx, depth, answer, self.period);
            self.arm(&answer.namespace);
        }
    }

    fn handle_time(&mut self, cx: &mut Context) {
        while let Some(name) = self.timers.pop_due(cx.now) {
            if let Some(job) = self.jobs.get_mut(&name) {
                (job.stage, job.alarm) = (Stage::Queued, None);
                self.scheduler.push(cx.now, &name.clone(), job.kind, Task::Step(name));
            }
        }
    }

    fn poll(&mut self, cx: &mut Context) -> Option<(controller::Errand, Request)> {
        loop {
            let started = match self.scheduler.pop(cx.now)? {
                Task::Step(name) => self.start_step(cx, name),
                Task::Remove(removal) => self.start_removal(cx, removal),
            };
            if let Some((kind, purpose, request)) = started
                && let Some(resource) = cx.kinds.resource(kind).cloned()
            {
                let errand = Errand { slot: self.scheduler.occupy(cx.now, kind), resource, purpose };
                return Some((controller::Errand::Namespace(errand), request));
            }
        }
    }

    fn handle_reply(&mut self, cx: &mut Context, errand: controller::Errand, reply: Reply) {
        let controller::Errand::Namespace(Errand { slot, resource, purpose }) = errand else { return };
        self.scheduler.release(cx.now, slot, &reply);
        match purpose {
            Purpose::Confirm(name, serial, batch) => {
                if let Some(job) =
                    self.jobs.get(&name).filter(|job| job.serial == serial && job.stage == Stage::Confirming)
                {
                    let presence = reply.into_presence(&resource, &name, &job.namespace.uid);
                    self.handle_confirmation(cx, &name, batch, presence);
                }
            }
            Purpose::Remove(removal) => self.handle_removal(cx, &resource, removal, reply),
            Purpose::Write(namespace) => self.handle_written(cx, &namespace, &reply),
        }
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.scheduler.next_deadline(now)])
    }

    fn queue(&self, now: Time) -> QueueReport {
        QueueReport::of(NAME, now, &self.scheduler)
    }

    fn entries(&self) -> usize {
        self.jobs.len() + self.timers.len() + self.scheduler.depth()
    }
}
