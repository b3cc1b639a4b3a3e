//! The objects that need attention, each with at most one request in flight.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::owner_cache::Sequence;
use super::owner_id::OwnerId;
use crate::engine::{FairQueue, Timers};
use crate::model::{Name, Object, Time, Uid, earliest};
use crate::store::{KindId, ObjectKey, with_uid};

pub(super) enum Task {
    Judge(ObjectKey),
    Lookup(KindId, OwnerId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Queued,
    InFlight,
    /// It waits for the lookup of an owner.
    Waiting,
    /// After a failure.
    Backoff(Time),
    /// The index is known to be behind. The watch ends this stage; the time is a backstop.
    AwaitingWatch(Time),
}

pub(super) struct WorkItem {
    pub(super) namespace: Name,
    pub(super) stage: Stage,
    /// A live read, which is judged in place of the index. Only watches feed the index, so no late reply can bring
    /// a deleted object back into it.
    pub(super) live_read: Option<Arc<Object>>,
    /// Whether `live_read` came from the last request, with no wait since.
    pub(super) live_read_is_fresh: bool,
    pub(super) must_read: bool,
    /// Whether something changed that the current attempt may not have seen.
    pub(super) judge_again: bool,
    /// Since when its references have been known as they are.
    pub(super) known_since: Sequence,
    pub(super) attempts: u32,
    /// How many writes in a row got a conflict from a change to fields that no decision uses.
    pub(super) conflicts: u32,
    /// Whether it was read a second time for its next write, because a look-up of an owner came between.
    pub(super) was_read_again: bool,
    /// In [`Stage::AwaitingWatch`]: the owners that it may still name, by our last write or read.
    pub(super) remaining_owners: Option<BTreeSet<Uid>>,
}

pub(super) struct WorkQueue {
    pub(super) fair_queue: FairQueue<Task>,
    work: BTreeMap<ObjectKey, WorkItem>,
    timers: Timers<ObjectKey>,
    pub(super) clock: Sequence,
}

impl WorkQueue {
    pub(super) fn new(concurrency: usize) -> Self {
        let fair_queue = FairQueue::new(concurrency);
        Self { fair_queue, work: BTreeMap::new(), timers: Timers::default(), clock: Sequence::default() }
    }

    pub(super) fn get_mut(&mut self, key: &ObjectKey) -> Option<&mut WorkItem> {
        self.work.get_mut(key)
    }

    pub(super) fn stage(&self, key: &ObjectKey) -> Option<Stage> {
        self.work.get(key).map(|work| work.stage)
    }

    pub(super) fn has_uid(&self, uid: &Uid) -> bool {
        with_uid(&self.work, uid).next().is_some()
    }

    /// Whether an object no longer names an owner, although the index is still to show that.
    pub(super) fn has_dropped_owner(&self, key: &ObjectKey, owner: &Uid) -> bool {
        let work = self.work.get(key).filter(|work| matches!(work.stage, Stage::AwaitingWatch(_)));
        work.and_then(|work| work.remaining_owners.as_ref()).is_some_and(|owners| !owners.contains(owner))
    }

    /// Drops what live reads and writes have shown, and has those objects read again.
    pub(super) fn forget_reads(&mut self, now: Time) {
        let mut awaiting_watch = Vec::new();
        for (key, work) in &mut self.work {
            let is_awaiting_watch = matches!(work.stage, Stage::AwaitingWatch(_));
            work.must_read |= is_awaiting_watch || work.live_read.is_some();
            work.judge_again |= work.stage == Stage::InFlight;
            work.conflicts = 0;
            awaiting_watch.extend(is_awaiting_watch.then(|| key.clone()));
        }
        awaiting_watch.iter().for_each(|key| self.set_stage(now, key, Stage::Queued));
    }

    pub(super) fn live_read(&self, key: &ObjectKey) -> Option<&Object> {
        self.work.get(key)?.live_read.as_deref()
    }

    /// Has an object judged soon, unless it is in backoff or the index is behind on it.
    pub(super) fn add(&mut self, now: Time, key: &ObjectKey, namespace: &Name) -> &mut WorkItem {
        let known_since = self.clock.advance();
        let work = self.work.entry(key.clone()).or_insert_with(|| WorkItem {
            namespace: namespace.clone(),
            stage: Stage::Waiting,
            live_read: None,
            live_read_is_fresh: false,
            must_read: false,
            judge_again: false,
            known_since,
            attempts: 0,
            conflicts: 0,
            was_read_again: false,
            remaining_owners: None,
        });
        match work.stage {
            Stage::Waiting => {
                work.stage = Stage::Queued;
                self.fair_queue.push(now, namespace, key.kind, Task::Judge(key.clone()));
            }
            Stage::InFlight => work.judge_again = true,
            Stage::Queued | Stage::Backoff(_) | Stage::AwaitingWatch(_) => {}
        }
        work
    }

    /// The same, but only for an object that already has a work item.
    pub(super) fn requeue(&mut self, now: Time, key: &ObjectKey) {
        if let Some(namespace) = self.work.get(key).map(|work| work.namespace.clone()) {
            self.add(now, key, &namespace);
        }
    }

    pub(super) fn set_stage(&mut self, now: Time, key: &ObjectKey, stage: Stage) {
        let Some(work) = self.work.get_mut(key) else { return };
        let before = std::mem::replace(&mut work.stage, stage);
        if let Stage::Backoff(at) | Stage::AwaitingWatch(at) = before {
            self.timers.cancel(at, key.clone());
        }
        let task = Task::Judge(key.clone());
        match stage {
            Stage::Backoff(at) | Stage::AwaitingWatch(at) => self.timers.set(at, key.clone()),
            Stage::Queued if before == Stage::InFlight => {
                self.fair_queue.push_urgent(now, &work.namespace, key.kind, task)
            }
            Stage::Queued => self.fair_queue.push(now, &work.namespace, key.kind, task),
            Stage::InFlight | Stage::Waiting => {}
        }
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<WorkItem> {
        let work = self.work.remove(key)?;
        if let Stage::Backoff(at) | Stage::AwaitingWatch(at) = work.stage {
            self.timers.cancel(at, key.clone());
        }
        Some(work)
    }

    /// Ends the wait of each object of a kind that can be read again.
    pub(super) fn retry_kind(&mut self, now: Time, kind: KindId) {
        let idle = |work: &WorkItem| matches!(work.stage, Stage::Backoff(_) | Stage::AwaitingWatch(_));
        let keys: Vec<ObjectKey> =
            self.work.iter().filter(|(key, work)| key.kind == kind && idle(work)).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.set_stage(now, key, Stage::Queued));
    }

    pub(super) fn handle_time(&mut self, now: Time) {
        while let Some(key) = self.timers.pop_due(now) {
            if let Some(work) = self.work.get_mut(&key) {
                work.must_read |= matches!(work.stage, Stage::AwaitingWatch(_));
                self.set_stage(now, &key, Stage::Queued);
            }
        }
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest([self.timers.next(), self.fair_queue.next_deadline(now)])
    }

    pub(super) fn entries(&self) -> usize {
        self.work.len() + self.timers.len()
    }
}
