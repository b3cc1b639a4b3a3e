//! The engine's clock. It starts from the wall clock, and never runs backwards.

use std::time::{Duration, SystemTime};

use sexton_core::Time;
use tokio::time::Instant;

/// Beyond any deadline that matters, and short of overflowing an `Instant`.
const MAX_SLEEP: Duration = Duration::from_secs(3600);

pub(crate) fn wall_clock() -> Time {
    Time::from_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) struct Clock {
    started: Instant,
    started_at: Time,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { started: Instant::now(), started_at: wall_clock() }
    }

    pub(crate) fn now(&self) -> Time {
        self.started_at + self.started.elapsed()
    }

    pub(crate) fn instant(&self, time: Time) -> Instant {
        self.started + time.since(self.started_at).min(self.started.elapsed() + MAX_SLEEP)
    }
}
