//! Handing out requests, and routing each reply to the part that waits for it.

use std::time::Duration;

use super::{Enabled, Engine};
use crate::engine::barrier::PendingRead;
use crate::engine::context::SharedState;
use crate::engine::controller::RequestState;
use crate::engine::discovery::Refresh;
use crate::engine::restore::AttemptId;
use crate::engine::waits::{WRITE_FAILING, WRITE_REFUSED, WaitType};
use crate::model::{Edit, Reason, Reply, Request, Time};
use crate::store::{ObjectKey, Storage};

/// The reason of a dry run's report on an object that no other collector has deleted within [`SURVIVAL_TIME`].
pub(super) const SURVIVOR: &str = "WouldHaveBeenDeleted";
const SURVIVAL_TIME: Duration = Duration::from_secs(60);

/// Pairs a [`Reply`] with its [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(u64);

/// The part of the engine that waits for a request in flight.
enum PendingRequest {
    Discovery(Refresh),
    RestoreCheck(AttemptId),
    Barrier(PendingRead),
    EventRecorder,
    Controller { position: usize, state: RequestState, write: Option<Write> },
}

/// What is kept of a write, to account for its outcome.
struct Write {
    key: ObjectKey,
    reason: Reason,
    deletes: bool,
}

pub(super) struct InFlight {
    pending: PendingRequest,
    /// Whether it goes to an aggregated API, whose failures say nothing of the cluster.
    is_aggregated: bool,
}

impl InFlight {
    pub(super) fn is_discovery(&self) -> bool {
        matches!(self.pending, PendingRequest::Discovery(_))
    }
}

impl Engine {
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
            // The barrier may answer a controller's query at once, which gives that controller more work.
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

    fn poll_shared(&mut self, now: Time) -> Option<(PendingRequest, Request)> {
        let SharedState { barrier, kinds, index, recorder, .. } = &mut self.shared;
        let discovery =
            self.discovery.poll(now).map(|(refresh, request)| (PendingRequest::Discovery(refresh), request));
        discovery
            .or_else(|| {
                barrier.poll(now, kinds, index).map(|(pending, request)| (PendingRequest::Barrier(pending), request))
            })
            .or_else(|| recorder.poll(now).map(|request| (PendingRequest::EventRecorder, request)))
    }

    /// The controllers take turns at going first, which matters under a rate limit.
    fn poll_controllers(&mut self, now: Time) -> Option<(PendingRequest, Request)> {
        let count = if self.leading { self.controllers.len() } else { 0 };
        (0..count).map(|offset| (self.issued as usize).wrapping_add(offset) % count).find_map(|position| {
            let Enabled { descriptor, controller, .. } = &mut self.controllers[position];
            let (state, request) = controller.poll_request(&mut self.shared.at(now))?;
            debug_assert!(descriptor.rbac.allows(&request), "{} has no RBAC rule for {request:?}", descriptor.name);
            let write = match &request {
                Request::Write { resource, object, edit, reason } => {
                    let deletes = matches!(edit, Edit::Delete(_) | Edit::DeleteNow);
                    let kind = self.shared.kinds.find(&resource.group, &resource.plural);
                    kind.map(|(kind, _)| Write { key: ObjectKey::of(kind, object), reason: *reason, deletes })
                }
                _ => None,
            };
            Some((PendingRequest::Controller { position, state, write }, request))
        })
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
            PendingRequest::Discovery(refresh) => self.handle_discovery(now, refresh, reply),
            PendingRequest::RestoreCheck(attempt_id) => {
                if let Some(outcome) = self.restore_check.handle_reply(now, attempt_id, &reply, kinds, random) {
                    self.handle_restore_outcome(now, &outcome);
                }
            }
            PendingRequest::Barrier(pending) => barrier.handle_reply(now, pending, reply, kinds, index),
            PendingRequest::EventRecorder => recorder.handle_reply(now, &reply),
            PendingRequest::Controller { position, state, write } => {
                if let Some(write) = write {
                    self.record_write(now, self.controllers[position].descriptor.name, &write, &reply);
                }
                self.controllers[position].controller.handle_reply(&mut self.shared.at(now), state, reply);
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

    /// The name of the controller that a request in flight is for. `None` for a request that serves them all.
    pub fn controller_of(&self, id: RequestId) -> Option<&'static str> {
        match self.in_flight.get(&id)?.pending {
            PendingRequest::Controller { position, .. } => Some(self.controllers[position].descriptor.name),
            _ => None,
        }
    }
}
