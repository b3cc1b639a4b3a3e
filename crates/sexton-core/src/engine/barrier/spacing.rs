//! When a round starts, so that a stream of queries shares rounds.
//!
//! A round costs a refresh of discovery, and most rounds a request for each kind, however little has changed. With many
//! CRDs, a round for each query would be most of the API server's load.

use std::time::Duration;

use super::query::{BarrierResult, BarrierScope};
use crate::model::Time;

/// Once several queries wait, their round starts when no other has come for `quiet`, or the first has waited `longest`.
struct Gathering {
    quiet: Duration,
    longest: Duration,
}

const LARGE_ROUNDS: Gathering = Gathering { quiet: Duration::from_millis(100), longest: Duration::from_secs(1) };
const SMALL_ROUNDS: Gathering = Gathering { quiet: Duration::from_millis(20), longest: Duration::from_millis(200) };

/// Until when a round waits for more queries than these, which are in the order of their arrival.
pub(super) fn gathers_until(scope: BarrierScope, queries: &[BarrierResult]) -> Option<Time> {
    let Gathering { quiet, longest } = match scope {
        BarrierScope::Content(_) => LARGE_ROUNDS,
        BarrierScope::UnsyncedDependents | BarrierScope::Pods => SMALL_ROUNDS,
        _ => return None,
    };
    let [first, .., last] = queries else { return None };
    Some((last.asked_at + quiet).min(first.asked_at + longest))
}

/// A cluster without CRDs has about this many namespaced kinds. Its rounds are never spaced.
const FREE_KINDS: usize = 40;
const TIME_PER_FURTHER_KIND: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(5);

/// This many rounds start at once after a quiet time.
const BURST: u32 = 2;

/// Spaces the rounds for orphaning owners.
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
    use crate::engine::barrier::{BarrierId, OnGap};
    use crate::store::ObjectKey;

    #[test]
    fn only_a_stream_of_queries_is_gathered_and_not_for_long() {
        let at = |milliseconds| Time::from_epoch(Duration::from_millis(milliseconds));
        let query = |asked_at: &u64| {
            let (barrier_id, about, (namespace, found, gaps)) = (BarrierId(0), ObjectKey::FIRST, Default::default());
            BarrierResult { barrier_id, asked_at: at(*asked_at), about, namespace, found, gaps, revision: None }
        };
        let table: [(_, &[u64], _); 5] = [
            (BarrierScope::Content(OnGap::Continue), &[10], None),
            (BarrierScope::Content(OnGap::Continue), &[10, 50], Some(150)),
            (BarrierScope::Content(OnGap::Continue), &[10, 500, 990], Some(1010)),
            (BarrierScope::UnsyncedDependents, &[10, 15], Some(35)),
            (BarrierScope::Dependents(OnGap::Continue), &[10, 15], None),
        ];
        for (scope, arrivals, expected) in table {
            let queries = Vec::from_iter(arrivals.iter().map(query));
            assert_eq!(gathers_until(scope, &queries), expected.map(at), "{scope:?} {arrivals:?}");
        }
    }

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
