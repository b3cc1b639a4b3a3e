//! Spacing the rounds for orphaning owners, so that a stream of them shares rounds.
//!
//! A round costs a request for each kind, however little has changed. With many CRDs, a round for each owner would be
//! most of the API server's load.

use std::time::Duration;

use crate::model::Time;

/// A cluster without CRDs has about this many namespaced kinds. Its rounds are never spaced.
const FREE_KINDS: usize = 40;
const TIME_PER_FURTHER_KIND: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(5);

/// This many rounds start at once after a quiet time.
const BURST: u32 = 2;

#[derive(Default)]
pub(super) struct Spacing {
    /// When the rounds so far would have ended, had each taken its whole interval.
    spent_until: Time,
    pub(super) next_round_at: Time,
}

impl Spacing {
    pub(super) fn record_round(&mut self, now: Time, kinds: usize) {
        let further = u32::try_from(kinds.saturating_sub(FREE_KINDS)).unwrap_or(u32::MAX);
        let interval = TIME_PER_FURTHER_KIND.saturating_mul(further).min(MAX_INTERVAL);
        self.spent_until = self.spent_until.max(now) + interval;
        self.next_round_at = now + self.spent_until.since(now + interval * (BURST - 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_of_large_rounds_is_spaced() {
        for (kinds, expected) in [(35, [0, 0, 0, 0]), (60, [0, 0, 2, 4]), (500, [0, 0, 5, 10])] {
            let mut spacing = Spacing::default();
            let starts = [(); 4].map(|()| {
                let now = spacing.next_round_at;
                spacing.record_round(now, kinds);
                now.since(Time::default()).as_secs()
            });
            assert_eq!(starts, expected, "{kinds}");
        }
    }
}
