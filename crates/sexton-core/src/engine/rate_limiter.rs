//! When any request at all may be sent: the rate limit, and the pause while the server is unreachable.

use std::time::Duration;

use crate::model::{Backoff, Failure, Reply, Time};

/// Its cap is low, because it also delays the first work after the server is back.
const OUTAGE: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

const FAILURES_OF_AN_OUTAGE: u32 = 3;

#[derive(Default)]
pub(crate) struct RateLimiter {
    /// The time that one request uses up; zero without a rate limit.
    interval: Duration,
    allowance: Duration,
    /// When the requests so far would have ended, had they been evenly spaced.
    spent_until: Time,
    paused_until: Time,
    outages: u32,
    last_failure: Option<Failure>,
}

impl RateLimiter {
    pub(crate) fn new(qps: Option<f64>, burst: u32) -> Self {
        let interval = qps.and_then(|qps| Duration::try_from_secs_f64(qps.recip()).ok()).unwrap_or_default();
        Self { interval, allowance: interval.saturating_mul(burst.saturating_sub(1)), ..Self::default() }
    }

    /// Why requests fail, once that is more than one broken connection.
    pub(crate) fn outage(&self) -> Option<&Failure> {
        self.last_failure.as_ref().filter(|_| self.outages >= FAILURES_OF_AN_OUTAGE)
    }

    /// When the next request may go, if that is not now.
    pub(crate) fn blocked_until(&self, now: Time) -> Option<Time> {
        let until = self.paused_until.max(now + self.spent_until.since(now + self.allowance));
        (until > now).then_some(until)
    }

    pub(crate) fn record_request(&mut self, now: Time) {
        self.spent_until = self.spent_until.max(now) + self.interval;
    }

    /// `is_for_cluster` says that the request concerned no kind in particular.
    pub(crate) fn record_reply(&mut self, now: Time, reply: &Reply, is_for_cluster: bool, random: &mut fastrand::Rng) {
        match reply.failure().map(|failure| failure.status) {
            // A rejected credential fails every request alike, as an outage does.
            Some(None | Some(401)) if now < self.paused_until => return,
            Some(None | Some(401)) => self.paused_until = now + OUTAGE.delay(self.outages, random),
            // A proxy gives these for a server that is down. One broken kind can too, so nothing is paused.
            Some(Some(502..=504)) if is_for_cluster => {}
            Some(Some(502..=504)) => return,
            _ => return self.outages = 0,
        }
        (self.outages, self.last_failure) = (self.outages.saturating_add(1), reply.failure().cloned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_down_after_a_few_failures_that_are_not_one_kinds() {
        let table = [
            (None, false, true),
            (Some(401), false, true),
            (Some(502), true, true),
            (Some(503), false, false),
            (Some(429), true, false),
        ];
        for (status, is_for_cluster, is_down) in table {
            let (mut rate_limiter, reply) =
                (RateLimiter::default(), Reply::Failed(Failure { status, ..Failure::default() }));
            for seconds in [10, 20, 30] {
                assert_eq!(rate_limiter.outage(), None);
                rate_limiter.record_reply(
                    Time::from_seconds(seconds),
                    &reply,
                    is_for_cluster,
                    &mut fastrand::Rng::with_seed(1),
                );
            }
            assert_eq!(rate_limiter.outage().is_some(), is_down, "{status:?}");
        }
    }

    #[test]
    fn a_burst_is_followed_by_the_steady_rate() {
        let mut rate_limiter = RateLimiter::new(Some(10.0), 3);
        let start = Time::from_seconds(100);
        let mut now = start;
        let sent = [(); 6].map(|()| {
            now = rate_limiter.blocked_until(now).unwrap_or(now);
            rate_limiter.record_request(now);
            now.since(start).as_millis()
        });
        assert_eq!(sent, [0, 0, 0, 100, 200, 300]);
    }
}
