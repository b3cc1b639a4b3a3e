//! The engine holds one cluster's state, and runs the controllers on it. It also provides what they share: the
//! barrier, queues, rate limits and Events.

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
mod requests;
mod restore;
mod timers;
mod waits;
mod watch_events;

use std::collections::BTreeMap;

use self::barrier::Barrier;
pub(crate) use self::barrier::{BarrierId, BarrierResult, BarrierScope, OnGap, OnWatchLag, ReadGap};
pub(crate) use self::context::{Context, SharedState};
pub(crate) use self::controller::{Backlog, Controller, Notification, RequestState, SyncChange, WatchSelector};
pub use self::descriptor::{ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads};
use self::discovery::{DiscoveryPoller, Refresh};
use self::event_recorder::EventRecorder;
pub(crate) use self::fair_queue::{FairQueue, Slot};
use self::rate_limiter::RateLimiter;
pub use self::rbac::{PolicyRule, Rbac};
pub(crate) use self::reconciler::{Action, Blocked, ReconcileLoop, Reconciler};
pub use self::report::{KindReport, QueueReport, Report, WaitReport};
use self::requests::InFlight;
pub use self::requests::RequestId;
use self::restore::RestoreCheck;
pub(crate) use self::restore::RestoreOutcome;
pub(crate) use self::timers::{Timers, resync_period};
use self::waits::Waits;
pub(crate) use self::waits::{EVENT_RENEWAL, WaitType};
use crate::model::{Failure, Reply, Resource, Settings, Time, earliest};
use crate::store::{Delta, ObjectKey, SyncState};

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
    /// from [`Request::Discover`](crate::Request::Discover).
    pub fn set_leading(&mut self, now: Time, leading: bool) {
        if std::mem::replace(&mut self.leading, leading) == leading {
            return;
        }
        if leading {
            for Enabled { controller, .. } in &mut self.controllers {
                let mut cx = self.shared.at(now);
                for (kind, object) in cx.index.all() {
                    let addition = Delta { key: ObjectKey::of(kind, &object), old: None, new: Some(object) };
                    controller.notify(&mut cx, Notification::Delta(&addition, None));
                }
            }
        } else {
            // The next leader finds the work for itself.
            self.controllers.iter_mut().for_each(|each| each.controller = (each.descriptor.new)(&self.settings));
            (self.shared.barrier, self.shared.waits) = (Barrier::new(&self.settings), Waits::default());
            self.shared.recorder = EventRecorder::new(self.settings.dry_run);
            self.in_flight.retain(|_, each| each.is_discovery());
            if self.restore_check.open_since().is_some() {
                self.restore_check.open(now, None);
            }
        }
    }

    /// Says what the wall clock shows at `now`, which matters once it has been set or the machine has slept. Without
    /// this call, the two are taken to agree.
    pub fn set_wall_clock(&mut self, now: Time, wall_clock: Time) {
        self.shared.wall_clock = (now, wall_clock);
    }

    /// Tells each controller, if this is the leader.
    fn notify(&mut self, now: Time, notification: Notification) {
        if self.leading {
            let mut cx = self.shared.at(now);
            self.controllers.iter_mut().for_each(|each| each.controller.notify(&mut cx, notification));
        }
    }

    /// Whether kube-apiserver is known to serve a kind itself, and so to honour preconditions and dry runs.
    pub fn is_local(&self, resource: &Resource) -> bool {
        self.shared.kinds.honours_preconditions(resource)
    }

    fn handle_discovery(&mut self, now: Time, refresh: Refresh, reply: Reply) {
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
        barrier.handle_discovery(now, refresh, outcome.as_ref(), &mut self.discovery, kinds, index);
    }

    /// Whether all work waits for the check that etcd was not restored.
    fn is_held(&self) -> bool {
        self.restore_check.open_since().is_some()
    }

    fn handle_time(&mut self, now: Time) {
        if let Some(outcome) = self.restore_check.advance(now, &self.shared.kinds, &self.shared.index) {
            self.handle_restore_outcome(now, &outcome);
        }
        if self.is_held() {
            return;
        }
        while let Some(kind) = self.shared.kinds.pop_drained(now) {
            self.forget_kind(now, kind);
        }
        if self.controllers.iter_mut().fold(false, |changed, each| each.watches.handle_time(now) | changed) {
            self.choose_watches(now);
        }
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

    /// Says whether any round ended.
    fn advance_barrier(&mut self, now: Time) -> bool {
        let SharedState { barrier, kinds, index, .. } = &mut self.shared;
        barrier.advance(now, &mut self.discovery, kinds, index);
        let mut has_results = false;
        while let Some(result) = self.shared.barrier.pop_result() {
            self.notify(now, Notification::BarrierEnded(&result));
            has_results = true;
        }
        has_results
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
}
