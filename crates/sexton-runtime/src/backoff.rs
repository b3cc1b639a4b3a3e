//! Delays between attempts.

use std::time::Duration;

/// A delay that doubles each time, less up to a quarter so that many loops do not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    attempts: u32,
}

impl Backoff {
    /// Begins at `first`, and grows no further than `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, attempts: 0 }
    }

    /// How long to wait before the next attempt.
    pub fn delay(&mut self) -> Duration {
        let full = self.first.saturating_mul(1 << self.attempts.min(24)).min(self.longest);
        self.attempts = self.attempts.saturating_add(1);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// Begins again, after a success.
    pub fn reset(&mut self) {
        self.attempts = 0;
    }
}
