//! When each object is looked at: never twice at once, soon after a change, and again while AWS may show more.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};
use sexton_runtime::Backoff;
use tokio::time::Instant;

use super::status::{Board, Load};
use crate::aws::{self, Cause};

/// More would only meet AWS's throttling sooner.
const WORKERS: usize = 4;

/// AWS can take minutes to show a write. For this long, one that it confirmed is waited for.
const VISIBILITY: Duration = Duration::from_secs(120);

/// One whose reply was lost is looked for after the first of these times, and at each double of it up to the second.
const FIRST_SECOND_LOOK: Duration = Duration::from_secs(1);
const LAST_SECOND_LOOK: Duration = Duration::from_secs(300);

const WAIT: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));

/// What one look at an object leaves for the next. A restart forgets it, so it only ever saves work or time.
#[derive(Debug, Default)]
pub(super) struct Memory {
    /// The namespace and name, once a watch has given them.
    pub(super) place: Option<(String, String)>,
    /// Whether the claim was seen to go before it got its volume.
    pub(super) was_abandoned: bool,
    pub(super) volume_attempt: u32,
    awaited: BTreeMap<String, Instant>,
    second_look: Option<Duration>,
}

impl Memory {
    /// Says that AWS may come to show something that it does not show now.
    pub(super) fn doubt(&mut self) {
        self.second_look = Some(FIRST_SECOND_LOOK);
    }

    pub(super) fn expect(&mut self, made: Option<String>) {
        self.awaited.extend(made.map(|id| (id, Instant::now() + VISIBILITY)));
    }

    /// Whether something that was made has yet to be seen. To decide without it would make it twice, or leak it.
    pub(super) fn misses_any<'a>(&mut self, visible: impl IntoIterator<Item = &'a String>) -> bool {
        visible.into_iter().for_each(|id| _ = self.awaited.remove(id));
        self.awaited.retain(|_, until| Instant::now() < *until);
        !self.awaited.is_empty()
    }
}

pub(super) enum Outcome {
    /// Nothing is left to do until the object changes.
    Done,
    /// The same, but the cloud is to be checked for drift after this long.
    Stands(Duration),
    /// AWS has yet to do or show something.
    Waiting,
}

/// Whether an error passes by itself: the object changed meanwhile, or a resource is still in use.
pub(super) fn is_routine(error: &anyhow::Error) -> bool {
    crate::cluster::is_conflict(error) || matches!(error.downcast_ref(), Some(aws::Error { cause: Cause::InUse, .. }))
}

pub(super) enum Trigger {
    /// One that is not `ours` counts only if it is in the queue already.
    Object {
        key: String,
        place: Option<(String, String)>,
        ours: bool,
    },
    All,
}

struct Entry {
    /// `None` while a look has it.
    memory: Option<Memory>,
    place: Option<(String, String)>,
    due: Option<Instant>,
    wait: Backoff,
    retry: Backoff,
    is_failing: bool,
}

impl Entry {
    fn hurry(&mut self) {
        self.due = Some(self.due.map_or_else(Instant::now, |due| due.min(Instant::now())));
    }

    /// Plans the next look, unless a change has asked for one meanwhile.
    fn finish(&mut self, mut memory: Memory, outcome: &Result<Outcome>) {
        self.is_failing = outcome.as_ref().is_err_and(|error| !is_routine(error));
        let delay = match outcome {
            Err(_) if self.is_failing => Some(self.retry.delay()),
            Err(_) | Ok(Outcome::Waiting) => Some(self.wait.delay()),
            Ok(settled) => {
                (self.wait, self.retry) = (WAIT, RETRY);
                let second_look = memory.second_look;
                memory.second_look = second_look.map(|delay| 2 * delay).filter(|delay| *delay <= LAST_SECOND_LOOK);
                second_look
                    .into_iter()
                    .chain(if let Outcome::Stands(period) = settled { Some(*period) } else { None })
                    .min()
            }
        };
        self.due = self.due.or(delay.map(|delay| Instant::now() + delay));
        self.memory = Some(memory);
    }
}

/// Runs `look` on each key as it falls due, for as long as there are triggers.
pub(super) async fn run(
    (name, board): (&'static str, &Board),
    mut triggers: impl Stream<Item = Trigger> + Unpin,
    look: impl AsyncFn(&str, &mut Memory) -> Result<Outcome>,
) {
    let (mut entries, mut running, look) = (BTreeMap::<String, Entry>::new(), FuturesUnordered::new(), &look);
    loop {
        let mut next_due = None;
        while running.len() < WORKERS && next_due.is_none() {
            let idle = entries.iter_mut().filter(|(_, entry)| entry.memory.is_some());
            let Some((key, entry)) = idle.min_by_key(|(_, entry)| entry.due) else { break };
            next_due = entry.due.filter(|due| Instant::now() < *due);
            if let Some(mut memory) = entry.memory.take_if(|_| next_due.is_none()) {
                (entry.due, memory.place) = (None, entry.place.clone());
                let key = key.clone();
                running.push(async move { (look(&key, &mut memory).await, key, memory) });
            }
        }
        let (now, failing) = (Instant::now(), entries.values().filter(|entry| entry.is_failing).count());
        board.set_load(
            name,
            Load { depth: entries.values().filter(|entry| entry.due.is_some_and(|due| due <= now)).count(), failing },
        );
        tokio::select! {
            trigger = triggers.next() => match trigger {
                None => return,
                Some(Trigger::All) => entries.values_mut().for_each(Entry::hurry),
                Some(Trigger::Object { key, ours: false, .. }) if !entries.contains_key(&key) => {}
                Some(Trigger::Object { key, place, .. }) => {
                    let (memory, wait, retry) = (Some(Memory::default()), WAIT, RETRY);
                    let entry = entries.entry(key).or_insert(Entry { memory, place: None, due: None, wait, retry, is_failing: false });
                    entry.place = place.or(entry.place.take());
                    entry.hurry();
                }
            },
            Some((outcome, key, memory)) = running.next() => {
                if let Err(error) = &outcome {
                    tracing::debug!(controller = name, key = %sexton_runtime::printable(&key), "{error:#}");
                }
                if let Some(entry) = entries.get_mut(&key) {
                    entry.finish(memory, &outcome);
                    if entry.due.is_none() {
                        entries.remove(&key);
                    }
                }
            }
            () = tokio::time::sleep_until(next_due.unwrap_or(now)), if next_due.is_some() => {}
        }
    }
}
