//! Runs one [`Chore`]: queues the objects that need it, and sends their requests.

mod need;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use self::need::Binding;
pub(crate) use self::need::Chore;
use self::need::{DEFAULT_ACCOUNT, Need, has_default_account};
use crate::barrier::PAGE_SIZE;
use crate::context::Context;
use crate::controller::{self, Controller, SyncChange};
use crate::index::{Delta, Key};
use crate::request::Presence;
use crate::restore::Verified;
use crate::scheduler::{Scheduler, Slot};
use crate::time::{Backoff, Timers, earliest};
use crate::waits::Topic;
use crate::{Detail, KindId, Name, Object, QueueReport, Reply, Request, Resource, Settings, Shape, Time};

/// kube-controller-manager runs these with one to ten workers.
const CONCURRENCY: usize = 10;

/// The watches say when an object that is in use may be free. This is for what they cannot see.
const RECHECK: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Work {
    /// Queued or in flight.
    active: bool,
    /// Whether something changed while it was active.
    again: bool,
    /// What a live read has led to for this state of the object, to be done next.
    next: Option<(Arc<Object>, Step)>,
    attempts: u32,
    alarm: Option<Time>,
}

enum Step {
    Release,
    NextPage(String),
}

/// The claim that a GET is for, and its kind.
type Claim = (Arc<Resource>, Binding);

pub(crate) struct Errand {
    slot: Slot,
    key: Key,
    object: Arc<Object>,
    claim: Option<Claim>,
    was_write: bool,
}

pub(crate) struct Chores {
    chore: Chore,
    work: BTreeMap<Key, Work>,
    scheduler: Scheduler<Key>,
    timers: Timers<Key>,
}

impl Chores {
    pub(crate) fn new(chore: Chore) -> Self {
        Self { chore, work: BTreeMap::new(), scheduler: Scheduler::new(CONCURRENCY), timers: Timers::default() }
    }

    fn in_use(&self) -> Topic {
        Topic::new(self.chore.name(), "StillInUse")
    }

    fn need(&self, cx: &Context, object: &Object) -> Need {
        self.chore.need(object, || has_default_account(cx, &object.name))
    }

    fn wake(&mut self, cx: &Context, key: &Key) {
        match cx.index.get(key).filter(|object| self.need(cx, object) != Need::Nothing) {
            Some(object) => {
                let work = self.work.entry(key.clone()).or_default();
                self.timers.move_to(&mut work.alarm, None, key);
                work.again = std::mem::replace(&mut work.active, true);
                if !work.again {
                    self.scheduler.push(cx.now, &object.namespace, key.kind, key.clone());
                }
            }
            None if self.work.get(key).is_some_and(|work| work.active) => {}
            None => {
                self.work.remove(key).into_iter().for_each(|mut work| self.timers.move_to(&mut work.alarm, None, key))
            }
        }
    }

    /// Ends an attempt. The next comes after `pause`, or sooner if something changes.
    fn rest(&mut self, cx: &Context, key: &Key, pause: Duration) {
        let Some(work) = self.work.get_mut(key) else { return };
        work.active = false;
        self.timers.move_to(&mut work.alarm, Some(cx.now + pause), key);
        let done = cx
            .index
            .get(key)
            .is_none_or(|object| self.chore.need(object, || has_default_account(cx, &object.name)) == Need::Nothing);
        if std::mem::take(&mut work.again) || done || pause.is_zero() {
            self.wake(cx, key);
        }
    }

    fn start(&mut self, cx: &Context, key: &Key) -> Option<(Arc<Object>, Option<Claim>, Request)> {
        let work = self.work.get_mut(key)?;
        work.again = false;
        let (object, next) = (cx.index.get(key)?.clone(), work.next.take());
        let (need, resume) = match next.filter(|(decided_on, _)| *decided_on == object) {
            Some((_, Step::Release)) => (self.chore.release(&object), None),
            Some((_, Step::NextPage(token))) => (self.need(cx, &object), Some(token)),
            None => (self.need(cx, &object), None),
        };
        let related =
            || cx.kinds.find(&Name::default(), &self.chore.kinds().1.into()).map(|(_, kind)| kind.resource.clone());
        let (claim, request) = match need {
            Need::Nothing => return None,
            Need::Write(edit, reason) => (
                None,
                Request::Write { resource: cx.kinds.resource(key.kind)?.clone(), object: object.clone(), edit, reason },
            ),
            Need::ReleaseUnlessMounted => (
                None,
                Request::List {
                    resource: related()?,
                    namespace: object.namespace.clone(),
                    shape: Shape::Mounts,
                    limit: PAGE_SIZE,
                    resume,
                },
            ),
            Need::ReleaseUnlessClaimed(claim) => {
                let request =
                    Request::Get { resource: related()?, namespace: claim.namespace.clone(), name: claim.name.clone() };
                (Some((related()?, claim)), request)
            }
            Need::CreateAccount => (
                None,
                Request::Create { resource: related()?, namespace: object.name.clone(), name: DEFAULT_ACCOUNT.into() },
            ),
        };
        Some((object, claim, request))
    }
}

fn mounts(pod: &Object, claim: &Name) -> bool {
    !matches!(pod.detail.as_deref(), Some(Detail::Mounts(claims)) if !claims.contains(claim))
}

impl Controller for Chores {
    fn name(&self) -> &'static str {
        self.chore.name()
    }

    fn wants(&self, resource: &Resource) -> Option<Shape> {
        self.chore.wants(resource)
    }

    fn stand_down(&mut self, _: Time, _: &Settings) {
        *self = Self::new(self.chore);
    }

    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, _: Option<u64>) {
        let (Some(resource), Some(object)) = (cx.kinds.resource(delta.key.kind), delta.latest()) else { return };
        let (subject, related) = self.chore.kinds();
        if resource.is("", subject) {
            if !delta.is_cosmetic() {
                cx.set_wait(&delta.key, self.in_use(), None);
            }
            return self.wake(cx, &delta.key);
        }
        if !resource.is("", related) {
            return;
        }
        let concerned: Vec<Key> = if self.chore == Chore::DefaultAccounts {
            let namespaces =
                cx.kinds.find(&Name::default(), &subject.into()).filter(|_| object.name == DEFAULT_ACCOUNT);
            let all = namespaces.into_iter().flat_map(|(kind, _)| cx.index.of_kind(kind).map(move |each| (kind, each)));
            all.filter(|(_, each)| each.name == object.namespace).map(|(kind, each)| Key::of(kind, each)).collect()
        } else if delta.new.as_ref().is_none_or(|new| new.is_deleting()) {
            let nearby = |each: &Arc<Object>| each.namespace.is_empty() || each.namespace == object.namespace;
            self.work.keys().filter(|key| cx.index.get(key).is_some_and(nearby)).cloned().collect()
        } else {
            return;
        };
        concerned.iter().for_each(|key| self.wake(cx, key));
    }

    fn handle_catalog(&mut self, _: &mut Context) {}

    fn handle_sync(&mut self, _: &mut Context, _: KindId, _: SyncChange) {}

    fn doubt(&mut self, _: &mut Context, _: &Verified) {
        self.work.values_mut().for_each(|work| work.next = None);
    }

    fn handle_time(&mut self, cx: &mut Context) {
        while let Some(key) = self.timers.pop_due(cx.now) {
            self.wake(cx, &key);
        }
    }

    fn poll(&mut self, cx: &mut Context) -> Option<(controller::Errand, Request)> {
        loop {
            let key = self.scheduler.pop(cx.now)?;
            match self.start(cx, &key) {
                Some((object, claim, request)) => {
                    let (slot, was_write) = (self.scheduler.occupy(cx.now, key.kind), request.is_write());
                    let errand = Errand { slot, key, object, claim, was_write };
                    return Some((controller::Errand::Chore(errand), request));
                }
                None => self.rest(cx, &key, RECHECK),
            }
        }
    }

    fn handle_reply(&mut self, cx: &mut Context, errand: controller::Errand, reply: Reply) {
        let controller::Errand::Chore(Errand { slot, key, object, claim, was_write }) = errand else { return };
        self.scheduler.release(cx.now, slot, &reply);
        let outcome = match (claim, reply) {
            (Some((resource, claim)), reply) => match reply.into_presence(&resource, &claim.name, &claim.uid) {
                Presence::Absent => Ok(Some(Step::Release)),
                // A binding by name alone holds for whichever claim has that name.
                Presence::Replaced => Ok((!claim.uid.is_missing()).then_some(Step::Release)),
                Presence::Present(_) => Ok(None),
                Presence::Unknown(failure) => Err(failure),
            },
            (_, Reply::Page { objects, .. }) if objects.iter().any(|pod| mounts(pod, &object.name)) => Ok(None),
            (_, Reply::Page { resume, .. }) => Ok(Some(resume.map_or(Step::Release, Step::NextPage))),
            (_, Reply::Failed(failure)) => Err(failure),
            _ => Ok(None),
        };
        let protects = matches!(self.chore, Chore::ClaimProtection | Chore::VolumeProtection)
            && object.is_deleting()
            && cx.index.get(&key).is_some_and(|indexed| indexed.same_lifecycle(&object));
        let obstacle = match &outcome {
            _ if !protects || was_write => None,
            Ok(None) => Some("waiting until nothing uses it".into()),
            Err(failure) => Some(format!("waiting to learn whether it is in use: {failure}")),
            Ok(Some(_)) => None,
        };
        cx.set_wait(&key, self.in_use(), obstacle);
        let Some(work) = self.work.get_mut(&key) else { return };
        let pause = match outcome {
            Ok(Some(step)) => {
                work.next = Some((object, step));
                Duration::ZERO
            }
            Ok(None) => RECHECK,
            Err(failure) => {
                work.attempts = work.attempts.saturating_add(1);
                Backoff::FAILURE.delay(work.attempts - 1, cx.random).max(failure.retry_after.unwrap_or_default())
            }
        };
        self.rest(cx, &key, pause);
    }

    fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.scheduler.next_deadline(now)])
    }

    fn queue(&self, now: Time) -> QueueReport {
        QueueReport::of(self.chore.name(), now, &self.scheduler)
    }

    fn entries(&self) -> usize {
        self.work.len() + self.timers.len() + self.scheduler.depth()
    }
}
