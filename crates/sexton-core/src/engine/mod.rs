//! One cluster's state, and the way in and out of it.

mod barrier;
mod context;
mod controller;
mod descriptor;
mod discovery;
mod event_recorder;
mod fair_queue;
mod rate_limiter;
mod rbac;
mod reconciler;
mod report;
mod restore;
mod timers;
mod waits;
mod watch_events;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use self::barrier::{BarrierId, BarrierResult, BarrierScope, OnGap, OnWatchLag, ReadGap};
pub(crate) use self::context::{Context, SharedState};
pub(crate) use self::controller::{Backlog, Controller, Notification, RequestState, SyncChange, WatchSelector};
pub use self::descriptor::{ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads};
pub(crate) use self::fair_queue::{FairQueue, Slot};
pub use self::rbac::{PolicyRule, Rbac};
pub(crate) use self::reconciler::{Action, Blocked, ReconcileLoop, Reconciler};
pub use self::report::{KindReport, QueueReport, Report, WaitReport};
pub(crate) use self::restore::RestoreOutcome;
pub(crate) use self::timers::{Timers, resync_period};
pub(crate) use self::waits::{EVENT_RENEWAL, WaitType};
use crate::engine::barrier::{Barrier, PendingRead};
use crate::engine::discovery::{DiscoveryPoller, RefreshId};
use crate::engine::event_recorder::EventRecorder;
use crate::engine::rate_limiter::RateLimiter;
use crate::engine::restore::{AttemptId, RestoreCheck};
use crate::engine::waits::{WRITE_FAILING, WRITE_REFUSED, Waits};
use crate::model::{Edit, Failure, Reason, Reply, Request, Resource, Settings, Time, earliest};
use crate::store::{Delta, ObjectKey, Storage, SyncState};

/// The reason of a dry run's report on an object that no other collector has deleted within [`SURVIVAL_TIME`].
const SURVIVOR: &str = "WouldHaveBeenDeleted";
const SURVIVAL_TIME: Duration = Duration::from_secs(60);

/// Pairs a [`Reply`] with its [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(u64);

/// Who waits for a request in flight.
enum PendingRequest {
    Discovery(RefreshId, bool),
    RestoreCheck(AttemptId),
    Barrier(PendingRead),
    EventRecorder,
    /// With the controller's position.
    Controller(usize, RequestState, Option<Write>),
}

/// What is kept of a write, to account for its outcome.
struct Write {
    key: ObjectKey,
    reason: Reason,
    deletes: bool,
}

struct InFlight {
    pending: PendingRequest,
    /// Whether it goes to an aggregated API, whose failures say nothing of the cluster.
    is_aggregated: bool,
}

/// A controller that the settings turn on.
struct Enabled {
    descriptor: &'static ControllerDescriptor,
    watches: Box<dyn WatchSelector>,
    controller: Box<dyn Controller>,
}

/// The controllers of one cluster.
///
/// After any `handle_*` call, and at [`next_deadline`](Self::next_deadline), call
/// [`poll_request`](Self::poll_request) and then [`poll_watch`](Self::poll_watch) until each gives `None`.
/// Send a request as soon as it is polled, and answer every one.
pub struct Engine {
    settings: Settings,
    shared: SharedState,
    discovery: DiscoveryPoller,
    restore_check: RestoreCheck,
    restores: u64,
    /// Whether a CRD or an APIService has changed since discovery was last read.
    definitions_changed: bool,
    controllers: Vec<Enabled>,
    leading: bool,
    rate_limiter: RateLimiter,
    in_flight: BTreeMap<RequestId, InFlight>,
    issued: u64,
}

impl Engine {
    /// Runs those of `registry` that the settings turn on.
    pub(crate) fn with_controllers(registry: &'static [ControllerDescriptor], settings: Settings, seed: u64) -> Self {
        let controllers = registry.iter().filter(|descriptor| descriptor.is_enabled(&settings)).map(|descriptor| {
            Enabled { descriptor, watches: (descriptor.watches)(), controller: (descriptor.new)(&settings) }
        });
        Self {
            shared: SharedState::new(&settings, seed),
            restore_check: RestoreCheck::default(),
            restores: 0,
            discovery: DiscoveryPoller::default(),
            definitions_changed: false,
            controllers: controllers.collect(),
            leading: false,
            rate_limiter: RateLimiter::new(settings.qps, settings.burst),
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
            let additions = all.map(|(kind, object)| Delta {
                key: ObjectKey::of(kind, object),
                old: None,
                new: Some(object.clone()),
            });
            let additions: Vec<Delta> = additions.collect();
            for Enabled { controller, .. } in &mut self.controllers {
                let mut cx = self.shared.at(now);
                additions.iter().for_each(|delta| controller.notify(&mut cx, Notification::Delta(delta, None)));
            }
        } else {
            // The next leader finds the work for itself.
            self.controllers.iter_mut().for_each(|each| each.controller = (each.descriptor.new)(&self.settings));
            (self.shared.barrier, self.shared.waits) = (Barrier::new(&self.settings), Waits::default());
            self.shared.recorder = EventRecorder::new(self.settings.dry_run);
            self.in_flight.retain(|_, each| matches!(each.pending, PendingRequest::Discovery(..)));
            if self.restore_check.open_since().is_some() {
                self.restore_check.raise(now, None);
            }
        }
    }

    /// Tells each controller, if this is the leader.
    fn notify(&mut self, now: Time, notification: Notification) {
        if self.leading {
            let mut cx = self.shared.at(now);
            self.controllers.iter_mut().for_each(|each| each.controller.notify(&mut cx, notification));
        }
    }

    /// Takes the outcome of a request.
    pub fn handle_reply(&mut self, now: Time, id: RequestId, reply: Reply) {
        let Some(InFlight { pending, is_aggregated }) = self.in_flight.remove(&id) else { return };
        if !is_aggregated {
            let is_for_cluster = matches!(pending, PendingRequest::Discovery(..) | PendingRequest::RestoreCheck(_));
            self.rate_limiter.record_reply(now, &reply, is_for_cluster, &mut self.shared.random);
            if reply.failure().is_some_and(|failure| failure.status.is_none()) {
                self.handle_connection_loss(now);
            }
        }
        let SharedState { barrier, kinds, index, recorder, random, .. } = &mut self.shared;
        match pending {
            PendingRequest::Discovery(reading, confirmed) => self.handle_discovery(now, (reading, confirmed), reply),
            PendingRequest::RestoreCheck(attempt_id) => {
                if let Some(outcome) = self.restore_check.handle_reply(now, attempt_id, &reply, kinds, random) {
                    self.handle_restore_outcome(now, &outcome);
                }
            }
            PendingRequest::Barrier(pending) => barrier.handle_reply(now, pending, reply, kinds, index),
            PendingRequest::EventRecorder => recorder.handle_reply(now, &reply),
            PendingRequest::Controller(position, pending, write) => {
                if let Some(write) = write {
                    self.record_write(now, self.controllers[position].descriptor.name, &write, &reply);
                }
                self.controllers[position].controller.handle_reply(&mut self.shared.at(now), pending, reply);
            }
        }
    }

    fn record_write(
        &mut self,
        now: Time,
        controller: &'static str,
        Write { key, reason, deletes }: &Write,
        reply: &Reply,
    ) {
        let Some(failure) = reply.failure() else {
            [WRITE_REFUSED, WRITE_FAILING].into_iter().for_each(|reason| self.shared.waits.end(key, reason));
            if *deletes {
                self.shared.kinds.count_deletion(key.kind, *reason);
            }
            if *deletes && self.settings.dry_run {
                let message = format!("it is still there, a minute after Sexton would have deleted it: {reason}");
                self.shared.at(now).set_wait(
                    key,
                    WaitType::new(controller, SURVIVOR).after(SURVIVAL_TIME),
                    Some(message),
                );
            }
            return;
        };
        if failure.is_refusal() {
            self.shared.kinds.count_refusal(key.kind, controller);
        }
        // A namespace that is being deleted takes no Events, so its controller reports on the namespace itself.
        let is_content = *deletes && matches!(reason, Reason::NamespaceDeleting | Reason::NamespaceGone);
        let is_routine = !failure.is_refusal() && matches!(failure.status, Some(404 | 409));
        if !is_content && !is_routine {
            let message = format!("cannot {} it: {failure}", if *deletes { "delete" } else { "update" });
            self.shared.at(now).set_wait(key, WaitType::of_failed_write(controller, failure), Some(message));
        }
    }

    /// The name of the controller that a request in flight is for. `None` for one that all share.
    pub fn controller_of(&self, id: RequestId) -> Option<&'static str> {
        match self.in_flight.get(&id)?.pending {
            PendingRequest::Controller(position, ..) => Some(self.controllers[position].descriptor.name),
            _ => None,
        }
    }

    /// Whether kube-apiserver is known to serve a kind itself, and so to honour preconditions and dry runs.
    pub fn is_local(&self, resource: &Resource) -> bool {
        self.shared.kinds.honours_preconditions(resource)
    }

    fn handle_discovery(&mut self, now: Time, reading: (RefreshId, bool), reply: Reply) {
        self.discovery.handle_reply(now, &reply, &mut self.shared.random);
        let outcome = match reply {
            Reply::Catalog(catalog) => Ok(catalog),
            other => Err(other.into_failure()),
        };
        if !self.is_held() {
            self.shared.kinds.compact_histories();
        }
        if let Ok(catalog) = &outcome {
            let changed = self.shared.kinds.apply(now, catalog);
            if std::mem::take(&mut self.definitions_changed) || changed {
                self.shared.kinds.retry_failing();
            }
            if changed {
                self.choose_watches(now);
                self.notify(now, Notification::DiscoveryChanged);
            }
        }
        let SharedState { barrier, kinds, index, .. } = &mut self.shared;
        barrier.handle_catalog(now, reading, outcome.as_ref(), &mut self.discovery, (kinds, index));
    }

    /// The next request to send. It is decided now, on all that is known now.
    pub fn poll_request(&mut self, now: Time) -> Option<(RequestId, Request)> {
        self.handle_time(now);
        if self.rate_limiter.blocked_until(now).is_some() {
            return None;
        }
        let (pending, request) = if self.is_held() {
            self.restore_check
                .poll(now, &self.shared.kinds)
                .map(|(attempt_id, request)| (PendingRequest::RestoreCheck(attempt_id), request))
        } else {
            // A controller may put a question to the barrier that is answered at once, and leads to work of its own.
            loop {
                let next = self.poll_shared(now).or_else(|| self.poll_controllers(now));
                if next.is_some() || !self.advance_barrier(now) {
                    break next.or_else(|| self.poll_shared(now));
                }
            }
        }?;
        self.rate_limiter.record_request(now);
        self.issued += 1;
        let kind = request.resource().and_then(|resource| self.shared.kinds.find(&resource.group, &resource.plural));
        let is_aggregated = kind.is_some_and(|(_, kind)| kind.storage == Storage::Aggregated);
        self.in_flight.insert(RequestId(self.issued), InFlight { pending, is_aggregated });
        Some((RequestId(self.issued), request))
    }

    /// Nothing is decided while it is not known whether etcd was restored.
    fn is_held(&self) -> bool {
        self.restore_check.open_since().is_some()
    }

    fn handle_time(&mut self, now: Time) {
        if let Some(outcome) = self.restore_check.advance(now, &self.shared.kinds) {
            self.handle_restore_outcome(now, &outcome);
        }
        if self.is_held() {
            return;
        }
        while let Some(kind) = self.shared.kinds.pop_drained(now) {
            self.forget_kind(now, kind);
        }
        self.dispatch(now, &[], None);
        self.advance_barrier(now);
        self.notify(now, Notification::Tick);
        let SharedState { kinds, index, recorder, waits, .. } = &mut self.shared;
        recorder.handle_time(now);
        waits.handle_time(now);
        // One at a time, so that none is dropped however many are due.
        while recorder.is_empty()
            && let Some(warning) = waits.pop_warning(now, kinds, index)
        {
            recorder.push(warning);
        }
    }

    /// Says whether that brought an answer.
    fn advance_barrier(&mut self, now: Time) -> bool {
        let SharedState { barrier, kinds, index, .. } = &mut self.shared;
        barrier.advance(now, &mut self.discovery, kinds, index);
        let mut has_results = false;
        while let Some(answer) = self.shared.barrier.pop_result() {
            self.notify(now, Notification::BarrierEnded(&answer));
            has_results = true;
        }
        has_results
    }

    fn poll_shared(&mut self, now: Time) -> Option<(PendingRequest, Request)> {
        let SharedState { barrier, kinds, index, recorder, .. } = &mut self.shared;
        let reading = self
            .discovery
            .poll(now)
            .map(|(reading, confirm, request)| (PendingRequest::Discovery(reading, confirm), request));
        reading
            .or_else(|| {
                barrier.poll(now, kinds, index).map(|(pending, request)| (PendingRequest::Barrier(pending), request))
            })
            .or_else(|| recorder.poll(now).map(|request| (PendingRequest::EventRecorder, request)))
    }

    /// They take turns at going first, which matters under a rate limit.
    fn poll_controllers(&mut self, now: Time) -> Option<(PendingRequest, Request)> {
        let count = if self.leading { self.controllers.len() } else { 0 };
        (0..count).map(|offset| (self.issued as usize).wrapping_add(offset) % count).find_map(|position| {
            let Enabled { descriptor, controller, .. } = &mut self.controllers[position];
            let (pending, request) = controller.poll_request(&mut self.shared.at(now))?;
            debug_assert!(descriptor.rbac.allows(&request), "{} has no RBAC rule for {request:?}", descriptor.name);
            let write = match &request {
                Request::Write { resource, object, edit, reason } => {
                    let deletes = matches!(edit, Edit::Delete(_) | Edit::DeleteNow);
                    let kind = self.shared.kinds.find(&resource.group, &resource.plural);
                    kind.map(|(kind, _)| Write { key: ObjectKey::of(kind, object), reason: *reason, deletes })
                }
                _ => None,
            };
            Some((PendingRequest::Controller(position, pending, write), request))
        })
    }

    /// When to poll again if nothing happens before.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let SharedState { kinds, barrier, recorder, waits, .. } = &self.shared;
        self.rate_limiter.blocked_until(now).or_else(|| {
            if self.is_held() {
                return self.restore_check.next_deadline();
            }
            earliest([
                self.discovery.next_deadline(),
                kinds.next_deadline(),
                barrier.next_deadline(now, kinds),
                recorder.next_deadline(now),
                waits.next_deadline(),
                waits.next_warning().filter(|_| recorder.is_empty()),
                earliest(
                    self.controllers.iter().filter(|_| self.leading).map(|each| each.controller.next_deadline(now)),
                ),
            ])
        })
    }

    /// Why requests fail, while the API server cannot be reached or rejects the credentials.
    pub fn outage(&self) -> Option<&Failure> {
        self.rate_limiter.outage()
    }

    /// How often etcd was found to have been restored, or that could not be ruled out.
    pub fn restores(&self) -> u64 {
        self.restores
    }

    /// Whether discovery has been read and each kind's first list has ended, well or not.
    pub fn has_started(&self) -> bool {
        let kinds = &self.shared.kinds;
        kinds.discovered && kinds.served().all(|(_, kind)| kind.state() != Some(&SyncState::Listing))
    }

    /// A snapshot. It takes time in proportion to the queues.
    pub fn report(&self, now: Time) -> Report {
        let SharedState { kinds, index, barrier, recorder, waits, .. } = &self.shared;
        let watched = kinds.served().filter_map(|(id, kind)| {
            Some(KindReport { resource: kind.resource.clone(), state: kind.state()?.clone(), objects: index.count(id) })
        });
        let backlogs: Vec<Backlog> = self.controllers.iter().map(|each| each.controller.backlog()).collect();
        let queues = self.controllers.iter().zip(&backlogs).map(|(each, backlog)| QueueReport {
            controller: each.descriptor.name,
            depth: backlog.depth,
            age: now.since(backlog.oldest.unwrap_or(now)),
        });
        Report {
            discovered: kinds.discovered,
            outage: self.rate_limiter.outage().cloned(),
            restore_check: self.restore_check.open_since().map(|since| now.since(since)),
            waits: waits.report(now, kinds, index),
            refusals: kinds
                .served()
                .flat_map(|(_, kind)| kind.refusals.iter().map(|(by, count)| (kind.resource.clone(), *by, *count)))
                .collect(),
            stale_apis: kinds.stale.clone(),
            kinds: watched.collect(),
            queues: queues.collect(),
            deletions: kinds
                .served()
                .flat_map(|(_, kind)| {
                    kind.deletions.iter().map(|(reason, count)| (kind.resource.clone(), *reason, *count))
                })
                .collect(),
            oldest_deletion: index.oldest_deletion().map(|at| now.since(at)),
            entries: index.entries()
                + barrier.entries()
                + recorder.entries()
                + waits.entries()
                + backlogs.iter().map(|backlog| backlog.entries).sum::<usize>()
                + self.controllers.iter().map(|each| each.watches.entries()).sum::<usize>(),
        }
    }
}
