//! Whether a list is first tried with `limit=1`, which fails if anything in the cluster has been written meanwhile.

use std::time::Duration;

use crate::Time;

/// Even a quiet cluster has stray writes, so only a run of misses shows that it is busy.
const MISSES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Glances {
    misses: u32,
    paused_until: Time,
}

impl Glances {
    pub(super) fn are_worthwhile(&self, now: Time) -> bool {
        self.paused_until <= now
    }

    pub(super) fn record(&mut self, now: Time, is_hit: bool) {
        self.misses = if is_hit { 0 } else { MISSES.min(self.misses + 1) };
        if self.misses == MISSES {
            self.paused_until = now + PAUSE;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_misses_pauses_them() {
        for (outcomes, pauses) in [("-", false), ("--+--", false), ("---", true), ("----", true), ("---+-", false)] {
            let (mut glances, mut now) = (Glances::default(), Time::default());
            for outcome in outcomes.chars() {
                now = now + PAUSE;
                assert!(glances.are_worthwhile(now), "{outcomes}");
                glances.record(now, outcome == '+');
            }
            assert_eq!(glances.are_worthwhile(now), !pauses, "{outcomes}");
        }
    }
}
