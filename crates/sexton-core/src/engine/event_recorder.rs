//! Sends warning Events. It drops repeats and has its own rate limit, so that Events never hold up other work.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::engine::rate_limiter::RateLimiter;
use crate::engine::timers::Timers;
use crate::model::{Reply, Request, Time, Uid, Warning, earliest};

/// The most Events that are queued. Further ones are dropped.
const CAPACITY: usize = 1000;

/// How long one object is not warned again for the same reason.
pub(crate) const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

const RETRY_DELAY: Duration = Duration::from_secs(5);

/// Events a second, after a burst of client-go's size.
const RATE: f64 = 5.0;
const BURST: u32 = 25;

pub(crate) struct EventRecorder {
    queue: VecDeque<Warning>,
    recent: BTreeSet<(Uid, &'static str)>,
    expiry: Timers<(Uid, &'static str)>,
    in_flight: Option<Warning>,
    paused_until: Time,
    rate_limiter: RateLimiter,
}

impl EventRecorder {
    /// A dry run only logs its Events, which costs the server nothing.
    pub(crate) fn new(dry_run: bool) -> Self {
        let (queue, recent, expiry) = Default::default();
        Self {
            queue,
            recent,
            expiry,
            in_flight: None,
            paused_until: Time::default(),
            rate_limiter: RateLimiter::new((!dry_run).then_some(RATE), BURST),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn push(&mut self, warning: Warning) {
        let key = (warning.object.uid.clone(), warning.reason);
        if self.queue.len() < CAPACITY && self.recent.insert(key.clone()) {
            self.expiry.set(warning.at + REPEAT_INTERVAL, key);
            self.queue.push_back(warning);
        }
    }

    pub(crate) fn poll(&mut self, now: Time) -> Option<Request> {
        if self.in_flight.is_some() || now < self.paused_until || self.rate_limiter.blocked_until(now).is_some() {
            return None;
        }
        let warning = self.queue.pop_front()?;
        self.in_flight = Some(warning.clone());
        self.rate_limiter.record_request(now);
        Some(Request::Warn(warning))
    }

    pub(crate) fn handle_reply(&mut self, now: Time, reply: &Reply) {
        let is_transient =
            reply.failure().is_some_and(|failure| matches!(failure.status, None | Some(401 | 429 | 500..)));
        if let Some(warning) =
            self.in_flight.take().filter(|warning| is_transient && now < warning.at + REPEAT_INTERVAL)
        {
            self.queue.push_back(warning);
            self.paused_until = now + RETRY_DELAY;
        }
    }

    pub(crate) fn handle_time(&mut self, now: Time) {
        while let Some(key) = self.expiry.pop_due(now) {
            self.recent.remove(&key);
        }
    }

    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        let blocked_until =
            self.rate_limiter.blocked_until(now).max(Some(self.paused_until).filter(|until| now < *until));
        earliest([self.expiry.next(), blocked_until.filter(|_| !self.is_empty())])
    }

    pub(crate) fn entries(&self) -> usize {
        self.queue.len() + self.recent.len()
    }
}
