//! What each object waits for. A wait that lasts shows in the report, and gets an Event.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::index::{Index, Key};
use crate::kinds::Kinds;
use crate::outbox::QUIET_TIME;
use crate::time::Timers;
use crate::{Failure, Time, WaitReport, Warning};

/// Most waits end by themselves well within this.
const USUAL_DELAY: Duration = Duration::from_secs(10);

/// The API server keeps an Event for an hour.
pub(crate) const REMINDER: Duration = Duration::from_secs(1800);

/// Three times the longest backoff: a write that has not failed again by then is no longer being tried.
const FAILED_WRITE_LIFE: Duration = Duration::from_secs(90);

pub(crate) const WRITE_REFUSED: &str = "WriteRefused";
pub(crate) const WRITE_FAILING: &str = "WriteFailing";

/// One sort of wait.
#[derive(Clone, Copy)]
pub(crate) struct Topic {
    pub(crate) controller: &'static str,
    /// The reason of its Event.
    pub(crate) reason: &'static str,
    /// How long it must last to be worth telling.
    pub(crate) delay: Duration,
    /// It ends by itself after this long, unless it is begun again.
    life: Option<Duration>,
}

impl Topic {
    pub(crate) const fn new(controller: &'static str, reason: &'static str) -> Self {
        Self { controller, reason, delay: USUAL_DELAY, life: None }
    }

    pub(crate) const fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(crate) fn of_failed_write(controller: &'static str, failure: &Failure) -> Self {
        let (reason, delay) =
            if failure.is_refusal() { (WRITE_REFUSED, Duration::ZERO) } else { (WRITE_FAILING, USUAL_DELAY) };
        Self { controller, reason, delay, life: Some(FAILED_WRITE_LIFE) }
    }
}

type WaitId = (Key, &'static str);

struct Wait {
    topic: Topic,
    since: Time,
    message: String,
    told_at: Option<Time>,
    /// Its entries in the two timers.
    tell_at: Option<Time>,
    ends_at: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Waits {
    table: BTreeMap<WaitId, Wait>,
    to_tell: Timers<WaitId>,
    to_end: Timers<WaitId>,
}

impl Waits {
    /// Begins a wait, or changes the words of one that has begun.
    pub(crate) fn begin(&mut self, now: Time, key: &Key, topic: Topic, message: String) {
        let id = (key.clone(), topic.reason);
        let (told_at, tell_at, ends_at) = Default::default();
        let fresh = Wait { topic, since: now, message: String::new(), told_at, tell_at, ends_at };
        let wait = self.table.entry(id.clone()).or_insert(fresh);
        self.to_end.move_to(&mut wait.ends_at, topic.life.map(|life| now + life), &id);
        if wait.message != message {
            let at = wait.told_at.map_or(wait.since + topic.delay, |told_at| told_at + QUIET_TIME);
            self.to_tell.move_to(&mut wait.tell_at, Some(at), &id);
            wait.message = message;
        }
    }

    pub(crate) fn end(&mut self, key: &Key, reason: &'static str) {
        let id = (key.clone(), reason);
        if let Some(mut wait) = self.table.remove(&id) {
            self.to_tell.move_to(&mut wait.tell_at, None, &id);
            self.to_end.move_to(&mut wait.ends_at, None, &id);
        }
    }

    /// Ends each wait of one object.
    pub(crate) fn end_all(&mut self, key: &Key) {
        while let Some(((_, reason), _)) = self.table.range((key.clone(), "")..).next().filter(|(id, _)| id.0 == *key) {
            self.end(key, reason);
        }
    }

    pub(crate) fn handle_time(&mut self, now: Time) {
        while let Some((key, reason)) = self.to_end.pop_due(now) {
            self.end(&key, reason);
        }
    }

    /// The next Event that is due.
    pub(crate) fn pop_warning(&mut self, now: Time, kinds: &Kinds, index: &Index) -> Option<Warning> {
        let id = self.to_tell.pop_due(now)?;
        let wait = self.table.get_mut(&id)?;
        (wait.told_at, wait.tell_at) = (Some(now), None);
        self.to_tell.move_to(&mut wait.tell_at, Some(now + REMINDER), &id);
        let (resource, object) = (kinds.resource(id.0.kind)?.clone(), index.get(&id.0)?.clone());
        Some(Warning { resource, object, reason: id.1, message: wait.message.clone(), at: now })
    }

    pub(crate) fn next_warning(&self) -> Option<Time> {
        self.to_tell.next()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.to_end.next()
    }

    pub(crate) fn report(&self, now: Time, kinds: &Kinds, index: &Index) -> Vec<WaitReport> {
        let mut groups: BTreeMap<_, (usize, &Key, &Wait)> = BTreeMap::new();
        for ((key, reason), wait) in self.table.iter().filter(|(_, wait)| now >= wait.since + wait.topic.delay) {
            let group = groups.entry((wait.topic.controller, *reason, key.kind)).or_insert((0, key, wait));
            *group =
                if wait.since < group.2.since { (group.0 + 1, key, wait) } else { (group.0 + 1, group.1, group.2) };
        }
        let describe = |((controller, reason, kind), (objects, key, first)): (_, (_, &Key, &Wait))| {
            let (resource, age) = (kinds.resource(kind)?.clone(), now.since(first.since));
            let example = format!("{}: {}", index.get(key)?.path(), first.message);
            Some(WaitReport { controller, reason, resource, objects, age, example })
        };
        groups.into_iter().filter_map(describe).collect()
    }

    pub(crate) fn entries(&self) -> usize {
        self.table.len() + self.to_tell.len() + self.to_end.len()
    }
}
