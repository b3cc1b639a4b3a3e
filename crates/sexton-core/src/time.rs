//! The caller's clock, timers on it, and backoff.

use std::collections::BTreeSet;
use std::ops::Add;
use std::time::Duration;

/// A moment, counted from the Unix epoch. The caller must never let it run backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(Duration);

impl Time {
    /// The moment that lies `elapsed` after the Unix epoch.
    pub const fn from_epoch(elapsed: Duration) -> Self {
        Self(elapsed)
    }

    /// How long after `earlier` this is; zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// The first moment after this one that is a whole number of periods from the epoch.
    pub(crate) fn next_multiple_of(self, period: Duration) -> Self {
        let past = self.0.as_nanos().checked_rem(period.as_nanos()).and_then(|nanos| u64::try_from(nanos).ok());
        self + period.saturating_sub(Duration::from_nanos(past.unwrap_or(0)))
    }

    pub(crate) fn from_seconds(seconds: i64) -> Self {
        Self(Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }

    /// RFC 3339 in whole seconds, as Kubernetes writes times.
    pub(crate) fn to_rfc3339(self) -> String {
        let seconds = i64::try_from(self.0.as_secs()).ok();
        seconds.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()).unwrap_or_default().to_string()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// The earliest of some optional deadlines.
pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}

/// A period of resync, where zero stands for never.
pub(crate) fn period(setting: Duration) -> Duration {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    if setting.is_zero() { CENTURY } else { setting.min(CENTURY) }
}

/// Items that fall due at given times.
pub(crate) struct Timers<T>(BTreeSet<(Time, T)>);

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<T: Ord> Timers<T> {
    pub(crate) fn set(&mut self, at: Time, item: T) {
        self.0.insert((at, item));
    }

    pub(crate) fn cancel(&mut self, at: Time, item: T) {
        self.0.remove(&(at, item));
    }

    /// Moves or cancels the one timer of `item`, whose time `alarm` records.
    pub(crate) fn move_to(&mut self, alarm: &mut Option<Time>, at: Option<Time>, item: &T)
    where
        T: Clone,
    {
        if *alarm != at {
            alarm.iter().for_each(|earlier| self.cancel(*earlier, item.clone()));
            at.iter().for_each(|at| self.set(*at, item.clone()));
            *alarm = at;
        }
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<T> {
        if self.next()? <= now { self.0.pop_first().map(|(_, item)| item) } else { None }
    }

    pub(crate) fn next(&self) -> Option<Time> {
        self.0.first().map(|(at, _)| *at)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// A delay that doubles with each attempt.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// After a failed request. Most failures pass quickly; the cap is how long a repair can go unnoticed.
    pub(crate) const FAILURE: Self = Self { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

    /// How long a watch may take to show a write before the object is looked at again.
    pub(crate) const ECHO: Self = Self { first: Duration::from_secs(15), longest: Duration::from_secs(600) };

    /// The delay after `attempts` earlier ones, less up to a quarter so that retries do not march in step.
    pub(crate) fn delay(self, attempts: u32, random: &mut fastrand::Rng) -> Duration {
        let full = self.first.saturating_mul(1 << attempts.min(24)).min(self.longest);
        full.mul_f64(1.0 - random.f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap_with_jitter() {
        let mut random = fastrand::Rng::with_seed(1);
        for (attempts, full) in [(0, 50), (1, 100), (4, 800), (10, 30_000), (u32::MAX, 30_000)] {
            let delays: BTreeSet<_> = (0..20).map(|_| Backoff::FAILURE.delay(attempts, &mut random)).collect();
            let full = Duration::from_millis(full);
            assert!(delays.len() > 1 && delays.iter().all(|delay| (full * 3 / 4..=full).contains(delay)));
        }
    }
}
