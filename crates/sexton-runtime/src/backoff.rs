//! Delays between attempts.

use std::time::Duration;

/// Exponential backoff. Each delay is shortened by a random jitter of up to 25%, so that loops do not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
    attempts: u32,
}

impl Backoff {
    /// Begins at `initial`, and grows no further than `max`.
    pub const fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max, attempts: 0 }
    }

    /// How long to wait before the next attempt.
    pub fn delay(&mut self) -> Duration {
        let full = self.initial.saturating_mul(1 << self.attempts.min(24)).min(self.max);
        self.attempts = self.attempts.saturating_add(1);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// Begins again, after a success.
    pub fn reset(&mut self) {
        self.attempts = 0;
    }
}
