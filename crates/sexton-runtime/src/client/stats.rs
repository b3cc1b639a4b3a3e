//! Counts and durations of a client's requests.

use std::collections::BTreeMap;
use std::sync::Mutex;

use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use crate::sync::lock;

/// Upper bounds in seconds. They are few because each costs a series for every verb of every cluster.
const DURATION_BUCKETS: [f64; 6] = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0];

#[derive(Default)]
pub(super) struct RequestStats(Mutex<BTreeMap<&'static str, VerbStats>>);

#[derive(Clone)]
pub(crate) struct VerbStats {
    /// By HTTP status. `None` stands for no response.
    pub(crate) counts: BTreeMap<Option<u16>, u64>,
    pub(crate) durations: Histogram,
}

impl Default for VerbStats {
    fn default() -> Self {
        Self { counts: BTreeMap::new(), durations: Histogram::new(DURATION_BUCKETS) }
    }
}

impl RequestStats {
    pub(super) fn by_verb(&self) -> BTreeMap<&'static str, VerbStats> {
        lock(&self.0).clone()
    }

    pub(super) fn counter(&self, verb: &'static str) -> RequestCounter<'_> {
        RequestCounter { stats: self, verb, code: None }
    }

    pub(super) fn timer(&self, verb: &'static str) -> RequestTimer {
        RequestTimer { durations: lock(&self.0).entry(verb).or_default().durations.clone(), began: Instant::now() }
    }
}

/// Counts a request when dropped, so that one which times out or is abandoned is counted too.
pub(super) struct RequestCounter<'a> {
    stats: &'a RequestStats,
    verb: &'static str,
    code: Option<u16>,
}

impl RequestCounter<'_> {
    pub(super) fn finish(mut self, code: Option<u16>) {
        self.code = code;
    }
}

impl Drop for RequestCounter<'_> {
    fn drop(&mut self) {
        *lock(&self.stats.0).entry(self.verb).or_default().counts.entry(self.code).or_default() += 1;
    }
}

/// Records a request's duration when dropped.
pub(super) struct RequestTimer {
    durations: Histogram,
    began: Instant,
}

impl Drop for RequestTimer {
    fn drop(&mut self) {
        self.durations.observe(self.began.elapsed().as_secs_f64());
    }
}
