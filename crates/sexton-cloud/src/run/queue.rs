//! How the controllers use the work queue: a key is reconciled again while the cloud may be catching up with a write.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::Stream;
use sexton_runtime::internal::{ObjectKey, Requeue, Trigger, WorkQueue};
use sexton_runtime::{Backoff, printable};
use tokio::time::Instant;

use super::Status;
use super::error::Result;

/// More workers would only be throttled by the cloud.
const WORKERS: usize = 4;

/// A cloud may be eventually consistent. A reconcile waits this long for a confirmed create to become visible.
const EXPECTATION_TIMEOUT: Duration = Duration::from_secs(120);

/// A create whose reply was lost can show up late, so the key is rechecked at doubling delays between these two.
const FIRST_RECHECK_DELAY: Duration = Duration::from_secs(1);
const LAST_RECHECK_DELAY: Duration = Duration::from_secs(300);

const POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
const ERROR_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));

/// What is known of one owner's creates. It is lost on a restart, so it must only save work or time.
#[derive(Debug, Default)]
pub(super) struct Expectations {
    /// Whether this process put the finalizer on, and has had the id of everything that it created since.
    knows_every_create: bool,
    expected: BTreeMap<String, Instant>,
    /// When the next one is due, and the delay that led to it.
    recheck: Option<(Instant, Duration)>,
}

impl Expectations {
    /// Called when this process adds the finalizer, before which nothing is created.
    pub(super) fn begin(&mut self) {
        self.knows_every_create = self.recheck.is_none();
    }

    /// Requests rechecks if a resource may exist that the cloud does not show yet.
    pub(super) fn schedule_rechecks(&mut self) {
        if !self.knows_every_create {
            self.recheck = Some((Instant::now() + FIRST_RECHECK_DELAY, FIRST_RECHECK_DELAY));
        }
    }

    /// Records the id of a new resource, which later reconciles wait to see. Without one, the create may still have run.
    pub(super) fn record_create(&mut self, created: Option<&String>) {
        self.knows_every_create &= created.is_some();
        self.expected.extend(created.map(|id| (id.clone(), Instant::now() + EXPECTATION_TIMEOUT)));
        self.schedule_rechecks();
    }

    /// Takes a fresh listing, and returns whether it lacks a create. A plan made without that resource would duplicate or
    /// leak it.
    pub(super) fn awaits_creates<'a>(&mut self, visible: impl IntoIterator<Item = &'a String>) -> bool {
        let now = Instant::now();
        if let Some((_, delay)) = self.recheck.take_if(|(due, _)| *due <= now) {
            self.recheck = (2 * delay <= LAST_RECHECK_DELAY).then(|| (now + 2 * delay, 2 * delay));
        }
        visible.into_iter().for_each(|id| _ = self.expected.remove(id));
        if self.expected.extract_if(.., |_, until| *until <= now).count() > 0 {
            self.record_create(None);
        }
        !self.expected.is_empty()
    }

    pub(super) fn is_recheck_due(&self) -> bool {
        self.recheck.is_some_and(|(due, _)| due <= Instant::now())
    }

    /// Brings `requeue` forward to the next recheck. One that has passed without a listing had nothing to look for.
    fn limit(&mut self, requeue: Requeue, started: Instant) -> Requeue {
        if matches!(requeue, Requeue::Never | Requeue::After(_)) {
            self.recheck.take_if(|(due, _)| *due <= started);
        }
        match (requeue, self.recheck.map(|(due, _)| due.saturating_duration_since(Instant::now()))) {
            (Requeue::Never, Some(recheck)) => Requeue::After(recheck),
            (Requeue::After(delay), Some(recheck)) => Requeue::After(delay.min(recheck)),
            _ => requeue,
        }
    }
}

/// `S` is the controller's own state for a key, which a restart loses too.
pub(super) async fn run<S: Default>(
    name: &'static str,
    status: &Status,
    triggers: impl Stream<Item = Trigger> + Unpin,
    reconcile: impl AsyncFn(&str, Option<ObjectKey>, &mut Expectations, &mut S) -> Result<Requeue>,
) {
    let reconcile = async |key: &str, object, (expectations, state): &mut (Expectations, S)| {
        let started = Instant::now();
        let requeue = reconcile(key, object, expectations, state).await.unwrap_or_else(|error| {
            tracing::debug!(controller = name, key = %printable(key), "{error}");
            if error.is_transient() { Requeue::Poll } else { Requeue::Failed }
        });
        expectations.limit(requeue, started)
    };
    let queue = WorkQueue::new(WORKERS, POLL_BACKOFF, ERROR_BACKOFF);
    queue.run(triggers, |stats| status.set_queue_stats(name, stats), reconcile).await;
}
