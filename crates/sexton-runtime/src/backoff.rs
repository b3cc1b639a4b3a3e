//! Delays between attempts.

use std::time::Duration;

use sexton_core::internal;

/// Exponential backoff. Each delay is shortened by a random jitter of up to 25%, so that loops do not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    delays: internal::Backoff,
    attempts: u32,
}

impl Backoff {
    /// Begins at `initial`, and grows no further than `max`.
    pub const fn new(initial: Duration, max: Duration) -> Self {
        Self { delays: internal::Backoff { first: initial, longest: max }, attempts: 0 }
    }

    /// How long to wait before the next attempt.
    pub fn delay(&mut self) -> Duration {
        let delay = self.delays.delay(self.attempts, &mut fastrand::Rng::new());
        self.attempts = self.attempts.saturating_add(1);
        delay
    }

    /// Begins again, after a success.
    pub fn reset(&mut self) {
        self.attempts = 0;
    }
}
