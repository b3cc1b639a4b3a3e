//! One cluster's state, and the way in and out of it.

mod watches;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::barrier::{self, Barrier};
use crate::context::{Context, Shared};
use crate::controller::{self, Controller};
use crate::discovery::{Discovery, Reading};
use crate::index::{Delta, Key};
use crate::kinds::Storage;
use crate::outbox::Outbox;
use crate::pace::Pace;
use crate::restore::{RestoreCheck, Serial};
use crate::time::earliest;
use crate::waits::{Topic, WRITE_FAILING, WRITE_REFUSED, Waits};
use crate::{Edit, KindReport, Reason, Reply, Report, Request, Settings, SyncState, Time};

/// The reason of a dry run's report on an object that no other collector has deleted within [`SURVIVAL_TIME`].
const SURVIVOR: &str = "WouldHaveBeenDeleted";
const SURVIVAL_TIME: Duration = Duration::from_secs(60);

/// Pairs a [`Reply`] with its [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(u64);

/// Who waits for a request in flight.
enum Errand {
    Discovery(Reading, bool),
    RestoreCheck(Serial),
    Barrier(barrier::Errand),
    Outbox,
    /// With the controller's position.
    Controller(usize, controller::Errand, Option<Write>),
}

/// What is kept of a write, to account for its outcome.
struct Write {
    key: Key,
    reason: Reason,
    deletes: bool,
}

struct InFlight {
    errand: Errand,
    /// Whether it goes to an aggregated API, whose failures say nothing of the cluster.
    is_aggregated: bool,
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
    restore_check: RestoreCheck,
    restores: u64,
    /// Whether a CRD or an APIService has changed since discovery was last read.
    definitions_changed: bool,
    controllers: Vec<Box<dyn Controller>>,
    leading: bool,
    pace: Pace,
    in_flight: BTreeMap<RequestId, InFlight>,
    issued: u64,
}

impl Engine {
    /// An engine that is not leading yet. `seed` drives the jitter of its retries.
    pub fn new(settings: Settings, seed: u64) -> Self {
        Self {
            shared: Shared::new(&settings, seed),
            restore_check: RestoreCheck::default(),
            restores: 0,
            discovery: Discovery::default(),
            definitions_changed: false,
            controllers: controller::chosen(&settings),
            leading: false,
            pace: Pace::new(settings.qps, settings.burst),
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
                additions.iter().for_each(|delta| controller.handle_delta(cx, delta, None))
            });
        } else {
            self.controllers.iter_mut().for_each(|controller| controller.stand_down(now, &self.settings));
            (self.shared.barrier, self.shared.waits) = (Barrier::new(&self.settings), Waits::default());
            self.shared.outbox = Outbox::new(self.settings.dry_run);
            self.in_flight.retain(|_, each| matches!(each.errand, Errand::Discovery(..)));
            if self.restore_check.open_since().is_some() {
                self.restore_check.raise(now, None);
            }
        }
    }

    /// Calls each controller, if this is the leader.
    fn each(&mut self, now: Time, mut call: impl FnMut(&mut dyn Controller, &mut Context)) {
        if self.leading {
            self.controllers.iter_mut().for_each(|controller| call(controller.as_mut(), &mut self.shared.at(now)));
        }
    }

    /// Takes the outcome of a request.
    pub fn handle_reply(&mut self, now: Time, id: RequestId, reply: Reply) {
        let Some(InFlight { errand, is_aggregated }) = self.in_flight.remove(&id) else { return };
        if !is_aggregated {
            let is_for_cluster = matches!(errand, Errand::Discovery(..) | Errand::RestoreCheck(_));
            self.pace.record_reply(now, &reply, is_for_cluster, &mut self.shared.random);
            if reply.failure().is_some_and(|failure| failure.status.is_none()) {
                self.handle_connection_loss(now);
            }
        }
        let Shared { barrier, kinds, index, outbox, random, .. } = &mut self.shared;
        match errand {
            Errand::Discovery(reading, confirmed) => self.handle_discovery(now, (reading, confirmed), reply),
            Errand::RestoreCheck(serial) => {
                if let Some(verified) = self.restore_check.handle_reply(now, serial, &reply, kinds, random) {
                    self.handle_verified(now, &verified);
                }
            }
            Errand::Barrier(errand) => barrier.handle_reply(now, errand, reply, kinds, index),
            Errand::Outbox => outbox.handle_reply(now, &reply),
            Errand::Controller(position, errand, write) => {
                if let Some(write) = write {
                    self.account_for(now, self.controllers[position].name(), &write, &reply);
                }
                self.controllers[position].handle_reply(&mut self.shared.at(now), errand, reply);
            }
        }
    }

    fn account_for(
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
                self.shared.at(now).set_wait(key, Topic::new(controller, SURVIVOR).after(SURVIVAL_TIME), Some(message));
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
            self.shared.at(now).set_wait(key, Topic::of_failed_write(controller, failure), Some(message));
        }
    }

    /// The name of the controller that a request in flight is for. `None` for one that all share.
    pub fn controller_of(&self, id: RequestId) -> Option<&'static str> {
        match self.in_flight.get(&id)?.errand {
            Errand::Controller(position, ..) => Some(self.controllers[position].name()),
            _ => None,
        }
    }

    /// Whether kube-apiserver is known to serve a kind itself, and so to honour preconditions and dry runs.
    pub fn is_local(&self, resource: &crate::Resource) -> bool {
        self.shared.kinds.honours_preconditions(resource)
    }

    fn handle_discovery(&mut self, now: Time, reading: (Reading, bool), reply: Reply) {
        self.discovery.handle_reply(now, &reply, &mut self.shared.random);
        let outcome = match reply {
            Reply::Catalog(catalog) => Ok(catalog),
            other => Err(other.into_failure()),
        };
        if !self.is_held() {
            self.shared.kinds.forget_witnessed();
        }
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

    /// The next request to send. It is decided now, on all that is known now.
    pub fn poll_request(&mut self, now: Time) -> Option<(RequestId, Request)> {
        self.handle_time(now);
        if self.pace.blocked_until(now).is_some() {
            return None;
        }
        let (errand, request) = if self.is_held() {
            self.restore_check
                .poll(now, &self.shared.kinds)
                .map(|(serial, request)| (Errand::RestoreCheck(serial), request))
        } else {
            // A controller may put a question to the barrier that is answered at once, and leads to work of its own.
            loop {
                let next = self.poll_shared(now).or_else(|| self.poll_controllers(now));
                if next.is_some() || !self.advance_barrier(now) {
                    break next.or_else(|| self.poll_shared(now));
                }
            }
        }?;
        self.pace.record_request(now);
        self.issued += 1;
        let kind = request.resource().and_then(|resource| self.shared.kinds.find(&resource.group, &resource.plural));
        let is_aggregated = kind.is_some_and(|(_, kind)| kind.storage == Storage::Aggregated);
        self.in_flight.insert(RequestId(self.issued), InFlight { errand, is_aggregated });
        Some((RequestId(self.issued), request))
    }

    /// Nothing is decided while it is not known whether etcd was restored.
    fn is_held(&self) -> bool {
        self.restore_check.open_since().is_some()
    }

    fn handle_time(&mut self, now: Time) {
        if let Some(verified) = self.restore_check.advance(now, &self.shared.kinds) {
            self.handle_verified(now, &verified);
        }
        if self.is_held() {
            return;
        }
        while let Some(kind) = self.shared.kinds.pop_drained(now) {
            self.forget_kind(now, kind);
        }
        self.dispatch(now, &[], None);
        self.advance_barrier(now);
        self.each(now, |controller, cx| controller.handle_time(cx));
        let Shared { kinds, index, outbox, waits, .. } = &mut self.shared;
        outbox.handle_time(now);
        waits.handle_time(now);
        // One at a time, so that none is dropped however many are due.
        while outbox.is_empty()
            && let Some(warning) = waits.pop_warning(now, kinds, index)
        {
            outbox.push(warning);
        }
    }

    /// Says whether that brought an answer.
    fn advance_barrier(&mut self, now: Time) -> bool {
        let Shared { barrier, kinds, index, .. } = &mut self.shared;
        barrier.advance(now, &mut self.discovery, kinds, index);
        let mut has_answered = false;
        while let Some(answer) = self.shared.barrier.pop_answer() {
            self.each(now, |controller, cx| controller.handle_answer(cx, &answer));
            has_answered = true;
        }
        has_answered
    }

    fn poll_shared(&mut self, now: Time) -> Option<(Errand, Request)> {
        let Shared { barrier, kinds, index, outbox, .. } = &mut self.shared;
        let reading =
            self.discovery.poll(now).map(|(reading, confirm, request)| (Errand::Discovery(reading, confirm), request));
        reading
            .or_else(|| barrier.poll(now, kinds, index).map(|(errand, request)| (Errand::Barrier(errand), request)))
            .or_else(|| outbox.poll(now).map(|request| (Errand::Outbox, request)))
    }

    /// They take turns at going first, which matters under a rate limit.
    fn poll_controllers(&mut self, now: Time) -> Option<(Errand, Request)> {
        let count = if self.leading { self.controllers.len() } else { 0 };
        (0..count).map(|offset| (self.issued as usize).wrapping_add(offset) % count).find_map(|position| {
            let (errand, request) = self.controllers[position].poll(&mut self.shared.at(now))?;
            let write = match &request {
                Request::Write { resource, object, edit, reason } => {
                    let deletes = matches!(edit, Edit::Delete(_) | Edit::DeleteNow);
                    let kind = self.shared.kinds.find(&resource.group, &resource.plural);
                    kind.map(|(kind, _)| Write { key: Key::of(kind, object), reason: *reason, deletes })
                }
                _ => None,
            };
            Some((Errand::Controller(position, errand, write), request))
        })
    }

    /// When to poll again if nothing happens before.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let Shared { kinds, barrier, outbox, waits, .. } = &self.shared;
        self.pace.blocked_until(now).or_else(|| {
            if self.is_held() {
                return self.restore_check.next_deadline();
            }
            earliest([
                self.discovery.next_deadline(),
                kinds.next_deadline(),
                barrier.next_deadline(now, kinds),
                outbox.next_deadline(now),
                waits.next_deadline(),
                waits.next_warning().filter(|_| outbox.is_empty()),
                earliest(
                    self.controllers.iter().filter(|_| self.leading).map(|controller| controller.next_deadline(now)),
                ),
            ])
        })
    }

    /// Why requests fail, while the API server cannot be reached or rejects the credentials.
    pub fn outage(&self) -> Option<&crate::Failure> {
        self.pace.outage()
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
        let Shared { kinds, index, barrier, outbox, waits, .. } = &self.shared;
        let watched = kinds.served().filter_map(|(id, kind)| {
            Some(KindReport { resource: kind.resource.clone(), state: kind.state()?.clone(), objects: index.count(id) })
        });
        Report {
            discovered: kinds.discovered,
            outage: self.pace.outage().cloned(),
            restore_check: self.restore_check.open_since().map(|since| now.since(since)),
            waits: waits.report(now, kinds, index),
            refusals: kinds
                .served()
                .flat_map(|(_, kind)| kind.refusals.iter().map(|(by, count)| (kind.resource.clone(), *by, *count)))
                .collect(),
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
                + waits.entries()
                + self.controllers.iter().map(|controller| controller.entries()).sum::<usize>(),
        }
    }
}
