//! Warning Events: each is sent once in a while, and never at the cost of other work.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::time::Timers;
use crate::{Request, Time, Uid, Warning};

/// Events are a courtesy: past this many, a flood of them is dropped.
const CAPACITY: usize = 1000;

/// How long one object is not warned again for the same reason.
const QUIET_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Outbox {
    queue: VecDeque<Warning>,
    recent: BTreeSet<(Uid, &'static str)>,
    expiry: Timers<(Uid, &'static str)>,
    in_flight: bool,
}

impl Outbox {
    pub(crate) fn push(&mut self, warning: Warning) {
        let topic = (warning.object.uid.clone(), warning.reason);
        if self.queue.len() < CAPACITY && self.recent.insert(topic.clone()) {
            self.expiry.set(warning.at + QUIET_TIME, topic);
            self.queue.push_back(warning);
        }
    }

    pub(crate) fn poll(&mut self) -> Option<Request> {
        if self.in_flight {
            return None;
        }
        let warning = self.queue.pop_front()?;
        self.in_flight = true;
        Some(Request::Warn(warning))
    }

    pub(crate) fn handle_reply(&mut self) {
        self.in_flight = false;
    }

    pub(crate) fn handle_time(&mut self, now: Time) {
        while let Some(topic) = self.expiry.pop_due(now) {
            self.recent.remove(&topic);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.expiry.next()
    }

    pub(crate) fn entries(&self) -> usize {
        self.queue.len() + self.recent.len()
    }
}
