//! A keyed work queue for controllers that are written as `async` functions. A key is reconciled soon after a change,
//! and never by two workers at once.
#![expect(missing_docs, reason = "only Sexton's own programs use this, and many items are explained by their names")]

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};
use tokio::time::Instant;

use crate::backoff::Backoff;

/// The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Default)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

pub enum Trigger {
    /// An object has changed. If it is not managed, this has an effect only when its key is already queued.
    Object { key: String, object: Option<ObjectKey>, is_managed: bool },
    /// Every queued key is due.
    All,
}

/// When to reconcile a key again, unless a trigger comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    /// The key and its state are forgotten.
    Never,
    After(Duration),
    /// Something is under way, and is asked about with a growing delay.
    Poll,
    Failed,
}

/// How many keys wait for a worker, and how many failed their last reconcile.
#[derive(Clone, Copy, Debug)]
pub struct QueueStats {
    pub depth: usize,
    pub failing: usize,
}

struct Entry<S> {
    /// `None` while a worker has the key.
    state: Option<S>,
    object: Option<ObjectKey>,
    due: Option<Instant>,
    poll_backoff: Backoff,
    error_backoff: Backoff,
}

/// `S` is what one reconcile of a key passes to the next.
pub struct WorkQueue<S> {
    workers: usize,
    poll_backoff: Backoff,
    error_backoff: Backoff,
    entries: BTreeMap<String, Entry<S>>,
    /// The keys that no worker has.
    schedule: BTreeSet<(Instant, String)>,
    failing: BTreeSet<String>,
}

impl<S: Default> WorkQueue<S> {
    pub fn new(workers: usize, poll_backoff: Backoff, error_backoff: Backoff) -> Self {
        let (entries, schedule, failing) = Default::default();
        Self { workers, poll_backoff, error_backoff, entries, schedule, failing }
    }

    /// Calls `reconcile` for each key when it is due, until the triggers end. It gets the last object that a trigger
    /// named for the key.
    pub async fn run(
        mut self,
        mut triggers: impl Stream<Item = Trigger> + Unpin,
        report: impl Fn(QueueStats),
        reconcile: impl AsyncFn(&str, Option<ObjectKey>, &mut S) -> Requeue,
    ) {
        let (mut running, reconcile) = (FuturesUnordered::new(), &reconcile);
        loop {
            let now = Instant::now();
            while running.len() < self.workers
                && let Some((key, object, mut state)) = self.take_due(now)
            {
                running.push(async move { (reconcile(&key, object, &mut state).await, key, state) });
            }
            let depth = self.schedule.iter().take_while(|(due, _)| *due <= now).count();
            report(QueueStats { depth, failing: self.failing.len() });
            let next_due = self.schedule.first().map(|(due, _)| *due).filter(|_| running.len() < self.workers);
            tokio::select! {
                // A fixed order lets a simulator repeat a run from its seed.
                biased;
                Some((requeue, key, state)) = running.next() => self.finish(key, state, requeue),
                trigger = triggers.next() => match trigger {
                    None => return,
                    Some(trigger) => self.handle(trigger),
                },
                () = tokio::time::sleep_until(next_due.unwrap_or(now)), if next_due.is_some() => {}
            }
        }
    }

    fn handle(&mut self, trigger: Trigger) {
        match trigger {
            Trigger::All => Vec::from_iter(self.entries.keys().cloned()).into_iter().for_each(|key| self.enqueue(key)),
            Trigger::Object { key, is_managed: false, .. } if !self.entries.contains_key(&key) => {}
            Trigger::Object { key, object, .. } => {
                let entry = self.entries.entry(key.clone()).or_insert_with(|| Entry {
                    state: Some(S::default()),
                    object: None,
                    due: None,
                    poll_backoff: self.poll_backoff.clone(),
                    error_backoff: self.error_backoff.clone(),
                });
                entry.object = object.or(entry.object.take());
                self.enqueue(key);
            }
        }
    }

    fn enqueue(&mut self, key: String) {
        let (Some(entry), now) = (self.entries.get_mut(&key), Instant::now()) else { return };
        let due = entry.due.map_or(now, |due| due.min(now));
        if let Some(earlier) = entry.due.replace(due) {
            self.schedule.remove(&(earlier, key.clone()));
        }
        if entry.state.is_some() {
            self.schedule.insert((due, key));
        }
    }

    fn take_due(&mut self, now: Instant) -> Option<(String, Option<ObjectKey>, S)> {
        self.schedule.first().filter(|(due, _)| *due <= now)?;
        let (_, key) = self.schedule.pop_first()?;
        let entry = self.entries.get_mut(&key)?;
        entry.due = None;
        Some((key, entry.object.clone(), entry.state.take()?))
    }

    /// Schedules the next reconcile, unless a trigger has already done so.
    fn finish(&mut self, key: String, state: S, requeue: Requeue) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        if matches!(requeue, Requeue::Never | Requeue::After(_)) {
            entry.poll_backoff.reset();
            entry.error_backoff.reset();
        }
        let delay = match requeue {
            Requeue::Never => None,
            Requeue::After(delay) => Some(delay),
            Requeue::Poll => Some(entry.poll_backoff.delay()),
            Requeue::Failed => Some(entry.error_backoff.delay()),
        };
        (entry.due, entry.state) = (entry.due.or(delay.map(|delay| Instant::now() + delay)), Some(state));
        self.failing.remove(&key);
        self.failing.extend((requeue == Requeue::Failed).then(|| key.clone()));
        match entry.due {
            Some(due) => drop(self.schedule.insert((due, key))),
            None => drop(self.entries.remove(&key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_worker_at_a_time_and_misses_no_change() {
        let backoff = Backoff::new(Duration::from_secs(60), Duration::from_secs(60));
        let mut queue = WorkQueue::<u32>::new(2, backoff.clone(), backoff);
        let change = |key: &str, is_managed| Trigger::Object { key: key.into(), object: None, is_managed };
        let take = |queue: &mut WorkQueue<u32>| queue.take_due(Instant::now()).map(|(key, _, state)| (key, state));
        [change("a", true), change("a", true), change("other", false)].into_iter().for_each(|each| queue.handle(each));
        assert_eq!((take(&mut queue), take(&mut queue)), (Some(("a".into(), 0)), None));

        queue.handle(change("a", false));
        assert_eq!(take(&mut queue), None);
        queue.finish("a".into(), 1, Requeue::Never);
        assert_eq!(take(&mut queue), Some(("a".into(), 1)));

        queue.finish("a".into(), 2, Requeue::Failed);
        assert_eq!((take(&mut queue), queue.failing.len()), (None, 1));
        queue.handle(Trigger::All);
        assert_eq!(take(&mut queue), Some(("a".into(), 2)));
        queue.finish("a".into(), 3, Requeue::Never);
        assert!(queue.entries.is_empty() && queue.schedule.is_empty() && queue.failing.is_empty());
    }
}
