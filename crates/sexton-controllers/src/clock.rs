//! The time as the core wants it: near the wall clock, and never running backwards.

use std::time::{Duration, SystemTime};

use sexton_core::Time;
use tokio::time::Instant;

/// Beyond any deadline that matters, and short of overflowing an `Instant`.
const FARTHEST: Duration = Duration::from_secs(3600);

pub(crate) struct Clock {
    began: Instant,
    wall_then: Time,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self {
            began: Instant::now(),
            wall_then: Time::from_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.wall_then + self.began.elapsed()
    }

    pub(crate) fn instant(&self, time: Time) -> Instant {
        self.began + time.since(self.wall_then).min(self.began.elapsed() + FARTHEST)
    }
}
