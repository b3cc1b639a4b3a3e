//! When to refresh discovery.

use std::time::Duration;

use crate::model::{Backoff, Reply, Request, Time};

/// The backstop for changes that no watch announces. A refresh that finds no change costs two 304s.
const POLL_PERIOD: Duration = Duration::from_secs(30);

/// Discovery trails a CRD by up to 150 ms, and an aggregated API by a round trip to it. So a change is followed by
/// refreshes after this long, then twice as long, and so on up to the poll period.
const FIRST_FOLLOW_UP: Duration = Duration::from_millis(20);

/// After this many follow-ups, about five seconds, discovery is taken to have caught up.
const UNSETTLED_FOLLOW_UPS: u32 = 8;

/// Refreshes are numbered as they are sent, so that a caller can wait for one that starts after its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RefreshId(u64);

/// A refresh in flight.
#[derive(Clone, Copy)]
pub(crate) struct Refresh {
    pub(crate) id: RefreshId,
    /// Whether it also compares discovery with a live list of CRDs and APIServices.
    pub(crate) confirms: bool,
}

#[derive(Default)]
pub(crate) struct DiscoveryPoller {
    due: Time,
    /// No refresh starts before this, whoever asks.
    not_before: Time,
    follow_ups: u32,
    failures: u32,
    confirm: bool,
    sent: RefreshId,
    in_flight: bool,
}

impl DiscoveryPoller {
    /// Something suggests that the served kinds have changed.
    pub(crate) fn invalidate(&mut self, now: Time) {
        // Not sooner than a follow-up, so that installing hundreds of CRDs costs a few refreshes.
        let soon = if self.is_unsettled() { now + FIRST_FOLLOW_UP } else { now };
        self.due = self.due.min(soon);
        self.follow_ups = 0;
    }

    /// Whether discovery may still trail a recent change.
    pub(crate) fn is_unsettled(&self) -> bool {
        self.follow_ups < UNSETTLED_FOLLOW_UPS
    }

    /// Asks for a refresh by `at`, and returns the lowest number that it can have.
    pub(crate) fn request_refresh(&mut self, at: Time, confirm: bool) -> RefreshId {
        self.due = self.due.min(at);
        self.confirm |= confirm;
        RefreshId(self.sent.0 + 1)
    }

    pub(crate) fn poll(&mut self, now: Time) -> Option<(Refresh, Request)> {
        if self.next_deadline()? > now {
            return None;
        }
        let confirm = std::mem::take(&mut self.confirm);
        self.due = now + FIRST_FOLLOW_UP.saturating_mul(1 << self.follow_ups.min(16)).min(POLL_PERIOD);
        self.follow_ups = self.follow_ups.saturating_add(1);
        self.sent.0 += 1;
        self.in_flight = true;
        Some((Refresh { id: self.sent, confirms: confirm }, Request::Discover { confirm }))
    }

    pub(crate) fn handle_reply(&mut self, now: Time, reply: &Reply, random: &mut fastrand::Rng) {
        self.in_flight = false;
        let Some(failure) = reply.failure() else {
            self.failures = 0;
            return;
        };
        // Everything waits for discovery, so it is tried more often than an object is.
        let backoff = Backoff { longest: Duration::from_secs(3), ..Backoff::FAILURE };
        self.not_before = now + backoff.delay_after(failure, self.failures, random);
        self.due = self.not_before;
        self.failures = self.failures.saturating_add(1);
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        (!self.in_flight).then(|| self.due.max(self.not_before))
    }
}
