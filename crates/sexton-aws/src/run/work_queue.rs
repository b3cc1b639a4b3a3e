//! The work queue. A key is reconciled soon after a change, never by two workers at once, and again while AWS may be
//! catching up with a write.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};
use sexton_runtime::Backoff;
use tokio::time::Instant;

use super::error::Result;
use super::status::{QueueStats, Status};
use super::watch::ObjectKey;

/// More workers would only be throttled by AWS.
const WORKERS: usize = 4;

/// AWS is eventually consistent. A reconcile waits this long for a confirmed create to become visible.
const EXPECTATION_TIMEOUT: Duration = Duration::from_secs(120);

/// A create whose reply was lost can show up late, so the key is rechecked at doubling delays between these two.
const FIRST_RECHECK_DELAY: Duration = Duration::from_secs(1);
const LAST_RECHECK_DELAY: Duration = Duration::from_secs(300);

const POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
const ERROR_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));

/// State that one reconcile of a key passes to the next. It is lost on a restart, so it must only save work or time.
#[derive(Debug, Default)]
pub(super) struct KeyState {
    /// The namespace and name, once a watch has given them.
    pub(super) object: Option<ObjectKey>,
    /// Whether the claim was seen to go before it got its volume.
    pub(super) was_abandoned: bool,
    pub(super) volume_attempt: u32,
    expected: BTreeMap<String, Instant>,
    recheck_delay: Option<Duration>,
}

impl KeyState {
    /// Requests rechecks, because a resource may exist that AWS does not show yet.
    pub(super) fn schedule_rechecks(&mut self) {
        self.recheck_delay = Some(FIRST_RECHECK_DELAY);
    }

    /// Records the id of a new resource, which later reconciles wait to see.
    pub(super) fn expect_created(&mut self, created: Option<String>) {
        self.expected.extend(created.map(|id| (id, Instant::now() + EXPECTATION_TIMEOUT)));
    }

    /// Marks the `visible` ids as observed, and returns whether any create is still unobserved. A plan made without
    /// that resource would duplicate or leak it.
    pub(super) fn awaits_creates<'a>(&mut self, visible: impl IntoIterator<Item = &'a String>) -> bool {
        visible.into_iter().for_each(|id| _ = self.expected.remove(id));
        self.expected.retain(|_, until| Instant::now() < *until);
        !self.expected.is_empty()
    }
}

/// When to reconcile a key again.
pub(super) enum Action {
    /// Nothing is left to do until the object changes.
    AwaitChange,
    /// The same, but the cloud is to be checked for drift after this long.
    ResyncAfter(Duration),
    /// AWS has yet to do or show something.
    Poll,
}

pub(super) enum Trigger {
    /// An object has changed. If it is not managed, this has an effect only when its key is already queued.
    Object {
        key: String,
        object: Option<ObjectKey>,
        is_managed: bool,
    },
    All,
}

struct Entry {
    /// `None` while a worker has the key.
    state: Option<KeyState>,
    object: Option<ObjectKey>,
    due: Option<Instant>,
    poll_backoff: Backoff,
    error_backoff: Backoff,
    is_failing: bool,
}

impl Entry {
    fn new() -> Self {
        Self {
            state: Some(KeyState::default()),
            object: None,
            due: None,
            poll_backoff: POLL_BACKOFF,
            error_backoff: ERROR_BACKOFF,
            is_failing: false,
        }
    }

    /// Makes the key due now.
    fn enqueue(&mut self) {
        self.due = Some(self.due.map_or_else(Instant::now, |due| due.min(Instant::now())));
    }

    /// Schedules the next reconcile, unless a change has already done so.
    fn finish(&mut self, mut state: KeyState, outcome: &Result<Action>) {
        self.is_failing = outcome.as_ref().is_err_and(|error| !error.is_transient());
        let delay = match outcome {
            Err(_) if self.is_failing => Some(self.error_backoff.delay()),
            Err(_) | Ok(Action::Poll) => Some(self.poll_backoff.delay()),
            Ok(action) => {
                (self.poll_backoff, self.error_backoff) = (POLL_BACKOFF, ERROR_BACKOFF);
                let recheck_delay = state.recheck_delay;
                state.recheck_delay = recheck_delay.map(|delay| 2 * delay).filter(|delay| *delay <= LAST_RECHECK_DELAY);
                recheck_delay
                    .into_iter()
                    .chain(if let Action::ResyncAfter(period) = action { Some(*period) } else { None })
                    .min()
            }
        };
        self.due = self.due.or(delay.map(|delay| Instant::now() + delay));
        self.state = Some(state);
    }
}

/// Calls `reconcile` for each key when it is due, until the triggers end.
pub(super) async fn run(
    name: &'static str,
    status: &Status,
    mut triggers: impl Stream<Item = Trigger> + Unpin,
    reconcile: impl AsyncFn(&str, &mut KeyState) -> Result<Action>,
) {
    let (mut entries, mut running, reconcile) = (BTreeMap::<String, Entry>::new(), FuturesUnordered::new(), &reconcile);
    loop {
        let mut next_due = None;
        while running.len() < WORKERS && next_due.is_none() {
            let idle = entries.iter_mut().filter(|(_, entry)| entry.state.is_some());
            let Some((key, entry)) = idle.min_by_key(|(_, entry)| entry.due) else { break };
            next_due = entry.due.filter(|due| Instant::now() < *due);
            if let Some(mut state) = entry.state.take_if(|_| next_due.is_none()) {
                (entry.due, state.object) = (None, entry.object.clone());
                let key = key.clone();
                running.push(async move { (reconcile(&key, &mut state).await, key, state) });
            }
        }
        let (now, failing) = (Instant::now(), entries.values().filter(|entry| entry.is_failing).count());
        status.set_queue_stats(
            name,
            QueueStats {
                depth: entries.values().filter(|entry| entry.due.is_some_and(|due| due <= now)).count(),
                failing,
            },
        );
        tokio::select! {
            trigger = triggers.next() => match trigger {
                None => return,
                Some(Trigger::All) => entries.values_mut().for_each(Entry::enqueue),
                Some(Trigger::Object { key, is_managed: false, .. }) if !entries.contains_key(&key) => {}
                Some(Trigger::Object { key, object, .. }) => {
                    let entry = entries.entry(key).or_insert_with(Entry::new);
                    entry.object = object.or(entry.object.take());
                    entry.enqueue();
                }
            },
            Some((outcome, key, state)) = running.next() => {
                if let Err(error) = &outcome {
                    tracing::debug!(controller = name, key = %sexton_runtime::printable(&key), "{error}");
                }
                if let Some(entry) = entries.get_mut(&key) {
                    entry.finish(state, &outcome);
                    if entry.due.is_none() {
                        entries.remove(&key);
                    }
                }
            }
            () = tokio::time::sleep_until(next_due.unwrap_or(now)), if next_due.is_some() => {}
        }
    }
}
