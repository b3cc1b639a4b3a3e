//! What an administrator can choose.

use std::time::Duration;

/// Which controllers run, and how. The defaults are those of `sexton run`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// Whether the garbage collector runs.
    pub collect_garbage: bool,
    /// The most requests that the garbage collector has in flight.
    pub concurrent_gc_syncs: usize,
    /// How long an orphaning deletion waits while a kind that could hold dependents is unreadable.
    pub orphan_wait: Duration,
    /// The most requests a second, apart from watches, their lists and the Lease. `None` sets no limit.
    pub qps: Option<f64>,
    /// How many requests may exceed `qps` at once.
    pub burst: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            collect_garbage: true,
            concurrent_gc_syncs: 20,
            orphan_wait: Duration::from_secs(300),
            qps: None,
            burst: 30,
        }
    }
}
