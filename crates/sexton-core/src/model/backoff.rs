//! Exponential backoff.

use std::time::Duration;

use crate::model::failure::Failure;

/// A delay that doubles with each attempt.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The delay after the first attempt.
    pub first: Duration,
    /// The delay grows no further.
    pub longest: Duration,
}

impl Backoff {
    /// After a failed request. Most failures pass quickly; the cap is how long a repair can go unnoticed.
    pub(crate) const FAILURE: Self = Self { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

    /// How long a watch may take to show a write before the object is looked at again.
    pub(crate) const AWAITING_WATCH: Self = Self { first: Duration::from_secs(15), longest: Duration::from_secs(600) };

    /// The delay after `attempts` earlier ones, less up to a quarter so that retries do not march in step.
    pub fn delay(self, attempts: u32, random: &mut fastrand::Rng) -> Duration {
        let full = self.first.saturating_mul(1 << attempts.min(24)).min(self.longest);
        full.mul_f64(1.0 - random.f64() / 4.0)
    }

    /// The same, or the server's `Retry-After` if that is longer.
    pub(crate) fn delay_after(self, failure: &Failure, attempts: u32, random: &mut fastrand::Rng) -> Duration {
        self.delay(attempts, random).max(failure.retry_after.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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
