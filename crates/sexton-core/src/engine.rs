//! One cluster's state, and the way in and out of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::barrier::{Barrier, Probe};
use crate::collector::{self, Collector};
use crate::context::Shared;
use crate::discovery::{Discovery, Reading};
use crate::index::{Delta, Key};
use crate::outbox::Outbox;
use crate::pace::Pace;
use crate::scheduler::Slot;
use crate::time::earliest;
use crate::{Failure, KindId, KindReport, Object, Reply, Report, Request, Resource, Settings, Shape, SyncState};
use crate::{Time, WatchCommand};

/// Pairs a [`Reply`] with its [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(u64);

/// Who waits for a request in flight.
enum Errand {
    Discovery(Reading, bool),
    Barrier((Probe, Slot)),
    Outbox,
    Collector(collector::Errand),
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
    collector: Collector,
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
            collector: Collector::new(&settings),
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
            self.dispatch(now, &additions.collect::<Vec<_>>(), false);
        } else {
            self.collector.stand_down(now, &self.settings);
            (self.shared.barrier, self.shared.outbox) = (Barrier::default(), Outbox::default());
            self.in_flight.retain(|_, errand| matches!(errand, Errand::Discovery(..)));
        }
    }

    fn collects(&self) -> bool {
        self.leading && self.settings.collect_garbage
    }

    /// A watch listed its kind: these are all of its objects.
    pub fn handle_listed(&mut self, now: Time, kind: KindId, objects: Vec<Arc<Object>>) {
        let Some(watch) = self.shared.kinds.watch_mut(kind) else { return };
        let relisted = std::mem::replace(&mut watch.ever_listed, true);
        watch.state = SyncState::Synced;
        let deltas = self.shared.index.replace(kind, objects);
        self.dispatch(now, &deltas, false);
        if self.collects() {
            let cx = &mut self.shared.at(now);
            if relisted {
                // What was proved of a kind that can no longer be read could never be proved again.
                let kinds = cx.kinds;
                self.collector
                    .doubt(cx, |each| kinds.get(each).is_some_and(|kind| kind.is_served() && kind.is_synced()));
            }
            self.collector.handle_sync(cx, kind, true);
        }
    }

    /// A watch showed an object as added or modified.
    pub fn handle_applied(&mut self, now: Time, kind: KindId, object: Arc<Object>) {
        if self.shared.kinds.watch_mut(kind).is_some() {
            let delta = self.shared.index.insert(kind, object);
            self.dispatch(now, delta.as_slice(), false);
        }
    }

    /// An unfiltered watch showed an object as deleted.
    pub fn handle_deleted(&mut self, now: Time, kind: KindId, object: &Object) {
        let delta = self.shared.index.remove(Key::of(kind, object));
        self.dispatch(now, delta.as_slice(), true);
    }

    /// A kind's list or watch failed. It is not synced until it is listed again.
    pub fn handle_watch_failure(&mut self, now: Time, kind: KindId, failure: &Failure) {
        let Some(watch) = self.shared.kinds.watch_mut(kind) else { return };
        let before = std::mem::replace(&mut watch.state, SyncState::Failed(failure.to_string()));
        if matches!(before, SyncState::Failed(_)) {
            return;
        }
        if failure.status == Some(404) {
            self.discovery.suspect(now);
        }
        self.doubt_after(now, failure);
        if self.collects() {
            self.collector.handle_sync(&mut self.shared.at(now), kind, false);
        }
    }

    /// A server that went away may come back with an earlier state.
    fn doubt_after(&mut self, now: Time, failure: &Failure) {
        if failure.status.is_none() && self.collects() {
            self.collector.doubt(&mut self.shared.at(now), |_| true);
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
            if self.collects() {
                self.collector.handle_delta(&mut self.shared.at(now), delta, deleted);
            }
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
            Errand::Collector(errand) => self.collector.handle_reply(&mut self.shared.at(now), errand, reply),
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
                if self.collects() {
                    self.collector.handle_catalog(&mut self.shared.at(now));
                }
            }
        }
        let Shared { barrier, kinds, index, .. } = &mut self.shared;
        barrier.handle_catalog(now, reading, outcome.as_ref(), &mut self.discovery, (kinds, index));
    }

    fn choose_watches(&mut self, now: Time) {
        let settings = &self.settings;
        let wanted = |resource: &Resource| match resource {
            _ if resource.is_api_service() => Some(Shape::ApiService),
            _ if resource.defines_kinds() => Some(Shape::Metadata),
            _ if settings.collect_garbage && resource.is_collectable() => Some(Shape::Metadata),
            _ => None,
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
        self.shared.outbox.handle_time(now);
        while let Some(answer) = self.shared.barrier.pop_answer(now) {
            self.collector.handle_answer(&mut self.shared.at(now), answer);
        }
        if self.collects() {
            self.collector.handle_time(&mut self.shared.at(now));
        }
    }

    fn poll_shared(&mut self, now: Time) -> Option<(Errand, Request)> {
        let Shared { barrier, kinds, outbox, .. } = &mut self.shared;
        barrier.start_rounds(now, &mut self.discovery);
        let reading =
            self.discovery.poll(now).map(|(reading, confirm, request)| (Errand::Discovery(reading, confirm), request));
        reading
            .or_else(|| barrier.poll(now, kinds).map(|(probe, request)| (Errand::Barrier(probe), request)))
            .or_else(|| outbox.poll().map(|request| (Errand::Outbox, request)))
    }

    fn poll_controllers(&mut self, now: Time) -> Option<(Errand, Request)> {
        if !self.collects() {
            return None;
        }
        self.collector.poll(&mut self.shared.at(now)).map(|(errand, request)| (Errand::Collector(errand), request))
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
                self.collector.next_deadline(now).filter(|_| self.collects()),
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
            queues: self.settings.collect_garbage.then(|| self.collector.queue(now)).into_iter().collect(),
            oldest_deletion: index.oldest_deletion().map(|at| now.since(at)),
            entries: index.entries() + barrier.entries() + outbox.entries() + self.collector.entries(),
        }
    }
}
