//! Counts the calls to a cloud, and is the only place that retries one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sexton_runtime::Backoff;

use super::{Error, ErrorKind, Result};

/// With the backoff below, this is about a minute of throttling.
const THROTTLED_ATTEMPTS: u32 = 12;
const UNANSWERED_ATTEMPTS: u32 = 5;
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

/// Whether a call may be sent again after its reply was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repeat {
    Safe,
    /// It could create a second resource, so the caller must read the current state first.
    Unsafe,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallLabels {
    pub action: &'static str,
    pub outcome: &'static str,
}

/// Clones share their counts.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<BTreeMap<CallLabels, u64>>>);

impl Calls {
    /// How many calls have ended, by action and outcome.
    pub(crate) fn counts(&self) -> MutexGuard<'_, BTreeMap<CallLabels, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn send<T, F>(&self, action: &'static str, repeat: Repeat, send: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut backoff, mut attempts) = (RETRY_BACKOFF, 0);
        loop {
            // Boxed, because an SDK's futures are large and each caller would hold its own copy.
            let outcome = Box::pin(send()).await;
            let label = outcome.as_ref().map_or_else(|error| error.kind.label(), |_| "ok");
            *self.counts().entry(CallLabels { action, outcome: label }).or_default() += 1;
            attempts += 1;
            match outcome {
                Err(Error { kind: ErrorKind::Throttled, .. }) if attempts < THROTTLED_ATTEMPTS => {}
                Err(Error { kind: ErrorKind::Unanswered, .. })
                    if attempts < UNANSWERED_ATTEMPTS && repeat == Repeat::Safe => {}
                outcome => return outcome,
            }
            tracing::debug!(action, label, "retrying");
            tokio::time::sleep(backoff.delay()).await;
        }
    }
}
