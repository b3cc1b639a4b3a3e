//! One cluster's state, and the way in and out of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::barrier::{Barrier, Probe};
use crate::context::{Context, Shared};
use crate::controller::{self, Controller};
use crate::discovery::{Discovery, Reading};
use crate::index::{Delta, Key};
use crate::outbox::Outbox;
use crate::pace::Pace;
use crate::scheduler::Slot;
use crate::time::earliest;
use crate::{
    Edit, Failure, KindId, KindReport, Object, Reason, Reply, Report, Request, Resource, Settings, Shape, SyncState,
};
use crate::{Time, WatchCommand};

/// Pairs a [`Reply`] with its [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(u64);

/// Who waits for a request in flight.
enum Errand {
    Discovery(Reading, bool),
    Barrier((Probe, Slot)),
    Outbox,
    /// With the controller's position, and what to count if the request is a deletion.
    Controller(usize, controller::Errand, Option<(KindId, Reason)>),
}

/// The controllers of one cluster.
///
/// After any `handle_*` call, and at [`next_deadline`](Self::next_deadline), call
/// [`poll_request`](Self::poll_request) and then [`poll_watch`](Self::poll_watch) until each gives `None`.
/// Send a request as soon as it is polled, and answer every one.
pub struct Engine {
    settings: Settings,
    shared: Shared,
    discovery: Discovery,
    /// Whether a CRD or an APIService has changed since discovery was last read.
    definitions_changed: bool,
    controllers: Vec<Box<dyn Controller>>,
    leading: bool,
    pace: Pace,
    in_flight: BTreeMap<RequestId, Errand>,
    issued: u64,
}

impl Engine {
    /// An engine that is not leading yet. `seed` drives the jitter of its retries.
    pub fn new(settings: Settings, seed: u64) -> Self {
        Self {
            shared: Shared::new(seed),
            discovery: Discovery::default(),
            definitions_changed: false,
            controllers: controller::chosen(&settings),
            leading: false,
            pace: Pace::new(&settings),
            in_flight: BTreeMap::new(),
            issued: 0,
            settings,
        }
    }

    /// Only a leader works; a standby keeps its index warm. Requests from an earlier term need no reply, apart
    /// from [`Request::Discover`].
    pub fn set_leading(&mut self, now: Time, leading: bool) {
        if std::mem::replace(&mut self.leading, leading) == leading {
            return;
        }
        if leading {
            let all = self.shared.index.all();
            let additions =
                all.map(|(kind, object)| Delta { key: Key::of(kind, object), old: None, new: Some(object.clone()) });
            let additions: Vec<Delta> = additions.collect();
            self.each(now, |controller, cx| {
                additions.iter().for_each(|delta| controller.handle_delta(cx, delta, false))
            });
        } else {
            self.controllers.iter_mut().for_each(|controller| controller.stand_down(now, &self.settings));
            (self.shared.barrier, self.shared.outbox) = (Barrier::default(), Outbox::default());
            self.in_flight.retain(|_, errand| matches!(errand, Errand::Discovery(..)));
        }
    }

    /// Calls each controller, if this is the leader.
    fn each(&mut self, now: Time, mut call: impl FnMut(&mut dyn Controller, &mut Context)) {
        if self.leading {
            self.controllers.iter_mut().for_each(|controller| call(controller.as_mut(), &mut self.shared.at(now)));
        }
    }

    /// A watch listed its kind: these are all of its objects.
    pub fn handle_listed(&mut self, now: Time, kind: KindId, objects: Vec<Arc<Object>>) {
        let Some(watch) = self.shared.kinds.watch_mut(kind) else { return };
        let relisted = std::mem::replace(&mut watch.ever_listed, true);
        (watch.state, watch.position) = (SyncState::Synced, None);
        let deltas = self.shared.index.replace(kind, objects);
        self.dispatch(now, &deltas, false);
        self.each(now, |controller, cx| {
            if relisted {
                // What was proved of a kind that can no longer be read could never be proved again.
                let kinds = cx.kinds;
                controller.doubt(cx, &|each| kinds.get(each).is_some_and(|kind| kind.is_served() && kind.is_synced()));
            }
            controller.handle_sync(cx, kind, true);
        });
    }

    /// A watch showed an object as added or modified.
    pub fn handle_applied(&mut self, now: Time, kind: KindId, object: Arc<Object>) {
        if let Some(watch) = self.shared.kinds.watch_mut(kind) {
            watch.position = Some(object.resource_version.clone());
            let delta = self.shared.index.insert(kind, object);
            self.dispatch(now, delta.as_slice(), false);
        }
    }

    /// An unfiltered watch showed an object as deleted.
    pub fn handle_deleted(&mut self, now: Time, kind: KindId, object: &Object) {
        if let Some(watch) = self.shared.kinds.watch_mut(kind) {
            watch.position = Some(object.resource_version.clone());
        }
        let delta = self.shared.index.remove(Key::of(kind, object));
        self.dispatch(now, delta.as_slice(), true);
    }

    /// A kind's list or watch failed. It is not synced until it is listed again.
    pub fn handle_watch_failure(&mut self, now: Time, kind: KindId, failure: &Failure) {
        let Some(watch) = self.shared.kinds.watch_mut(kind) else { return };
        let before = std::mem::replace(&mut watch.state, SyncState::Failed(failure.clone()));
        if matches!(before, SyncState::Failed(_)) {
            return;
        }
        if failure.status == Some(404) {
            self.discovery.suspect(now);
        }
        self.doubt_after(now, failure);
        self.each(now, |controller, cx| controller.handle_sync(cx, kind, false));
    }

    /// A server that went away may come back with an earlier state.
    fn doubt_after(&mut self, now: Time, failure: &Failure) {
        if failure.status.is_none() {
            self.each(now, |controller, cx| controller.doubt(cx, &|_| true));
        }
    }

    fn dispatch(&mut self, now: Time, deltas: &[Delta], deleted: bool) {
        for delta in deltas {
            let resource = self.shared.kinds.resource(delta.key.kind);
            if resource.is_some_and(|resource| resource.defines_kinds()) {
                if let Some(service) = delta.latest().filter(|_| resource.is_some_and(|each| each.is_api_service())) {
                    self.shared.kinds.note_api_service(&service.name, delta.new.as_deref());
                }
                self.discovery.suspect(now);
                self.definitions_changed = true;
            }
            self.each(now, |controller, cx| controller.handle_delta(cx, delta, deleted));
        }
        if self.controllers.iter_mut().fold(false, |changed, controller| controller.follow(now, deltas) | changed) {
            self.choose_watches(now);
        }
    }

    /// Takes the outcome of a request.
    pub fn handle_reply(&mut self, now: Time, id: RequestId, reply: Reply) {
        let Some(errand) = self.in_flight.remove(&id) else { return };
        self.pace.record_reply(now, &reply, &mut self.shared.random);
        if let Some(failure) = reply.failure().filter(|_| !matches!(errand, Errand::Outbox)) {
            self.doubt_after(now, failure);
        }
        match errand {
            Errand::Discovery(reading, confirmed) => self.handle_discovery(now, (reading, confirmed), reply),
            Errand::Barrier(probe) => self.shared.barrier.handle_reply(now, probe, reply, &self.shared.kinds),
            Errand::Outbox => self.shared.outbox.handle_reply(),
            Errand::Controller(position, errand, deletion) => {
                if let Some((kind, reason)) = deletion.filter(|_| reply == Reply::Done) {
                    self.shared.kinds.count_deletion(kind, reason);
                }
                self.controllers[position].handle_reply(&mut self.shared.at(now), errand, reply);
            }
        }
    }

    fn handle_discovery(&mut self, now: Time, reading: (Reading, bool), reply: Reply) {
        self.discovery.handle_reply(now, &reply, &mut self.shared.random);
        let outcome = match reply {
            Reply::Catalog(catalog) => Ok(catalog),
            other => Err(other.into_failure()),
        };
        if let Ok(catalog) = &outcome {
            let changed = self.shared.kinds.apply(now, catalog);
            if std::mem::take(&mut self.definitions_changed) || changed {
                self.shared.kinds.retry_failing();
            }
            if changed {
                self.choose_watches(now);
                self.each(now, |controller, cx| controller.handle_catalog(cx));
            }
        }
        let Shared { barrier, kinds, index, .. } = &mut self.shared;
        barrier.handle_catalog(now, reading, outcome.as_ref(), &mut self.discovery, (kinds, index));
    }

    fn choose_watches(&mut self, now: Time) {
        let wanted = |resource: &Resource| match resource {
            _ if resource.is_api_service() => Some(Shape::ApiService),
            _ if resource.defines_kinds() => Some(Shape::Metadata),
            _ => self.controllers.iter().filter_map(|controller| controller.wants(resource)).max(),
        };
        for kind in self.shared.kinds.choose_watches(now, wanted) {
            self.forget_kind(now, kind);
        }
    }

    fn forget_kind(&mut self, now: Time, kind: KindId) {
        let deltas = self.shared.index.replace(kind, Vec::new());
        self.dispatch(now, &deltas, false);
    }

    /// The next change to the set of watches.
    pub fn poll_watch(&mut self) -> Option<WatchCommand> {
        self.shared.kinds.poll_command()
    }

    /// The next request to send. It is decided now, on all that is known now.
    pub fn poll_request(&mut self, now: Time) -> Option<(RequestId, Request)> {
        self.handle_time(now);
        if self.pace.blocked_until(now).is_some() {
            return None;
        }
        let (errand, request) =
            self.poll_shared(now).or_else(|| self.poll_controllers(now)).or_else(|| self.poll_shared(now))?;
        self.pace.record_request(now);
        self.issued += 1;
        self.in_flight.insert(RequestId(self.issued), errand);
        Some((RequestId(self.issued), request))
    }

    fn handle_time(&mut self, now: Time) {
        while let Some(kind) = self.shared.kinds.pop_drained(now) {
            self.forget_kind(now, kind);
        }
        self.dispatch(now, &[], false);
        self.shared.outbox.handle_time(now);
        while let Some(answer) = self.shared.barrier.pop_answer(now) {
            self.each(now, |controller, cx| controller.handle_answer(cx, &answer));
        }
        self.each(now, |controller, cx| controller.handle_time(cx));
    }

    fn poll_shared(&mut self, now: Time) -> Option<(Errand, Request)> {
        let Shared { barrier, kinds, index, outbox, .. } = &mut self.shared;
        barrier.start_rounds(now, &mut self.discovery, (kinds, index));
        let reading =
            self.discovery.poll(now).map(|(reading, confirm, request)| (Errand::Discovery(reading, confirm), request));
        reading
            .or_else(|| barrier.poll(now, kinds).map(|(probe, request)| (Errand::Barrier(probe), request)))
            .or_else(|| outbox.poll().map(|request| (Errand::Outbox, request)))
    }

    /// They take turns at going first, which matters under a rate limit.
    fn poll_controllers(&mut self, now: Time) -> Option<(Errand, Request)> {
        let count = if self.leading { self.controllers.len() } else { 0 };
        (0..count).map(|offset| (self.issued as usize).wrapping_add(offset) % count).find_map(|position| {
            let (errand, request) = self.controllers[position].poll(&mut self.shared.at(now))?;
            let deletion = match &request {
                Request::Write { resource, edit: Edit::Delete(_) | Edit::DeleteNow, reason, .. } => {
                    self.shared.kinds.find(&resource.group, &resource.plural).map(|(kind, _)| (kind, *reason))
                }
                _ => None,
            };
            Some((Errand::Controller(position, errand, deletion), request))
        })
    }

    /// When to poll again if nothing happens before.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let Shared { kinds, barrier, outbox, .. } = &self.shared;
        self.pace.blocked_until(now).or_else(|| {
            earliest([
                self.discovery.next_deadline(),
                kinds.next_deadline(),
                barrier.next_deadline(now),
                outbox.next_deadline(),
                earliest(
                    self.controllers.iter().filter(|_| self.leading).map(|controller| controller.next_deadline(now)),
                ),
            ])
        })
    }

    /// Whether discovery has been read and each kind's first list has ended, well or not.
    pub fn has_started(&self) -> bool {
        let kinds = &self.shared.kinds;
        kinds.discovered && kinds.served().all(|(_, kind)| kind.state() != Some(&SyncState::Listing))
    }

    /// A snapshot. It takes time in proportion to the queues.
    pub fn report(&self, now: Time) -> Report {
        let Shared { kinds, index, barrier, outbox, .. } = &self.shared;
        let watched = kinds.served().filter_map(|(id, kind)| {
            Some(KindReport { resource: kind.resource.clone(), state: kind.state()?.clone(), objects: index.count(id) })
        });
        Report {
            discovered: kinds.discovered,
            stale_apis: kinds.stale.clone(),
            kinds: watched.collect(),
            queues: self.controllers.iter().map(|controller| controller.queue(now)).collect(),
            deletions: kinds
                .served()
                .flat_map(|(_, kind)| {
                    kind.deletions.iter().map(|(reason, count)| (kind.resource.clone(), *reason, *count))
                })
                .collect(),
            oldest_deletion: index.oldest_deletion().map(|at| now.since(at)),
            entries: index.entries()
                + barrier.entries()
                + outbox.entries()
                + self.controllers.iter().map(|controller| controller.entries()).sum::<usize>(),
        }
    }
}
