//! What each object waits for. A wait that lasts shows in the report, and gets an Event.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::event_recorder::REPEAT_INTERVAL;
use crate::engine::report::WaitReport;
use crate::engine::timers::Timers;
use crate::model::{Failure, Time, Warning};
use crate::store::{Index, Kinds, ObjectKey};

/// Most waits end by themselves well within this.
const USUAL_DELAY: Duration = Duration::from_secs(10);

/// The API server keeps an Event for an hour.
pub(crate) const EVENT_RENEWAL: Duration = Duration::from_secs(1800);

/// Three times the longest backoff: a write that has not failed again by then is no longer being tried.
const FAILED_WRITE_TTL: Duration = Duration::from_secs(90);

pub(crate) const WRITE_REFUSED: &str = "WriteRefused";
pub(crate) const WRITE_FAILING: &str = "WriteFailing";

/// One sort of wait.
#[derive(Clone, Copy)]
pub(crate) struct WaitType {
    pub(crate) controller: &'static str,
    /// The reason of its Event.
    pub(crate) reason: &'static str,
    /// How long it must last before it gets an Event.
    pub(crate) delay: Duration,
    /// It ends by itself after this long, unless it is begun again.
    ttl: Option<Duration>,
}

impl WaitType {
    pub(crate) const fn new(controller: &'static str, reason: &'static str) -> Self {
        Self { controller, reason, delay: USUAL_DELAY, ttl: None }
    }

    pub(crate) const fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(crate) fn of_failed_write(controller: &'static str, failure: &Failure) -> Self {
        let (reason, delay) =
            if failure.is_refusal() { (WRITE_REFUSED, Duration::ZERO) } else { (WRITE_FAILING, USUAL_DELAY) };
        Self { controller, reason, delay, ttl: Some(FAILED_WRITE_TTL) }
    }
}

type WaitId = (ObjectKey, &'static str);

struct Wait {
    wait_type: WaitType,
    since: Time,
    message: String,
    warned_at: Option<Time>,
    /// Its entries in the two timers.
    warn_at: Option<Time>,
    ends_at: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Waits {
    table: BTreeMap<WaitId, Wait>,
    warn_timers: Timers<WaitId>,
    end_timers: Timers<WaitId>,
}

impl Waits {
    /// Begins a wait, or changes the words of one that has begun.
    pub(crate) fn begin(&mut self, now: Time, key: &ObjectKey, wait_type: WaitType, message: String) {
        let id = (key.clone(), wait_type.reason);
        let (warned_at, warn_at, ends_at) = Default::default();
        let fresh = Wait { wait_type, since: now, message: String::new(), warned_at, warn_at, ends_at };
        let wait = self.table.entry(id.clone()).or_insert(fresh);
        self.end_timers.move_to(&mut wait.ends_at, wait_type.ttl.map(|ttl| now + ttl), &id);
        if wait.message != message {
            let at = wait.warned_at.map_or(wait.since + wait_type.delay, |warned_at| warned_at + REPEAT_INTERVAL);
            self.warn_timers.move_to(&mut wait.warn_at, Some(at), &id);
            wait.message = message;
        }
    }

    pub(crate) fn end(&mut self, key: &ObjectKey, reason: &'static str) {
        let id = (key.clone(), reason);
        if let Some(mut wait) = self.table.remove(&id) {
            self.warn_timers.move_to(&mut wait.warn_at, None, &id);
            self.end_timers.move_to(&mut wait.ends_at, None, &id);
        }
    }

    /// Ends each wait of one object.
    pub(crate) fn end_all(&mut self, key: &ObjectKey) {
        while let Some(((_, reason), _)) = self.table.range((key.clone(), "")..).next().filter(|(id, _)| id.0 == *key) {
            self.end(key, reason);
        }
    }

    pub(crate) fn handle_time(&mut self, now: Time) {
        while let Some((key, reason)) = self.end_timers.pop_due(now) {
            self.end(&key, reason);
        }
    }

    /// The next Event that is due.
    pub(crate) fn pop_warning(&mut self, now: Time, kinds: &Kinds, index: &Index) -> Option<Warning> {
        let id = self.warn_timers.pop_due(now)?;
        let wait = self.table.get_mut(&id)?;
        (wait.warned_at, wait.warn_at) = (Some(now), None);
        self.warn_timers.move_to(&mut wait.warn_at, Some(now + EVENT_RENEWAL), &id);
        let (resource, object) = (kinds.resource(id.0.kind)?.clone(), index.get(&id.0)?);
        Some(Warning { resource, object, reason: id.1, message: wait.message.clone(), at: now })
    }

    pub(crate) fn next_warning(&self) -> Option<Time> {
        self.warn_timers.next()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.end_timers.next()
    }

    pub(crate) fn report(&self, now: Time, kinds: &Kinds, index: &Index) -> Vec<WaitReport> {
        let mut groups: BTreeMap<_, Vec<(&ObjectKey, &Wait)>> = BTreeMap::new();
        for ((key, reason), wait) in self.table.iter().filter(|(_, wait)| now >= wait.since + wait.wait_type.delay) {
            groups.entry((wait.wait_type.controller, *reason, key.kind)).or_default().push((key, wait));
        }
        let describe = |((controller, reason, kind), waits): (_, Vec<(&ObjectKey, &Wait)>)| {
            let (objects, (key, first)) = (waits.len(), waits.into_iter().min_by_key(|(_, wait)| wait.since)?);
            let (resource, age) = (kinds.resource(kind)?.clone(), now.since(first.since));
            let example = format!("{}: {}", index.get(key)?.path(), first.message);
            Some(WaitReport { controller, reason, resource, objects, age, example })
        };
        groups.into_iter().filter_map(describe).collect()
    }

    pub(crate) fn entries(&self) -> usize {
        self.table.len() + self.warn_timers.len() + self.end_timers.len()
    }
}
