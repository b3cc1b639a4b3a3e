//! The objects that need attention, each with at most one request in flight.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::inquiries::{OwnerId, Tick};
use crate::index::Key;
use crate::scheduler::Scheduler;
use crate::time::Timers;
use crate::{KindId, Name, Object, Time, Uid};

pub(super) enum Task {
    Judge(Key),
    LookUp(KindId, OwnerId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Queued,
    InFlight,
    /// For the answer about an owner.
    Waiting,
    /// After a failure.
    Resting(Time),
    /// The index is known to be behind. The watch ends this stage; the time is a backstop.
    Overtaken(Time),
}

pub(super) struct Work {
    pub(super) namespace: Name,
    pub(super) stage: Stage,
    /// A live read, which is judged in place of the index. Only watches feed the index, so no late reply can bring
    /// a deleted object back into it.
    pub(super) view: Option<Arc<Object>>,
    /// Whether `view` came from the last request, with no wait since.
    pub(super) view_is_fresh: bool,
    pub(super) must_read: bool,
    /// Whether something changed that the current attempt may not have seen.
    pub(super) judge_again: bool,
    /// Since when its references have been known as they are.
    pub(super) known_since: Tick,
    pub(super) attempts: u32,
    /// How many writes in a row have lost to a change that mattered to no decision.
    pub(super) conflicts: u32,
    /// Whether it was read a second time for its next write, because a look-up of an owner came between.
    pub(super) was_read_again: bool,
    /// While it is overtaken: the owners that it may still name, by our last write or read.
    pub(super) remaining_owners: Option<Vec<Uid>>,
}

pub(super) struct Agenda {
    pub(super) scheduler: Scheduler<Task>,
    work: BTreeMap<Key, Work>,
    timers: Timers<Key>,
    pub(super) clock: Tick,
}

impl Agenda {
    pub(super) fn new(concurrency: usize) -> Self {
        let scheduler = Scheduler::new(concurrency);
        Self { scheduler, work: BTreeMap::new(), timers: Timers::default(), clock: Tick::default() }
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Work> {
        self.work.get_mut(key)
    }

    pub(super) fn stage(&self, key: &Key) -> Option<Stage> {
        self.work.get(key).map(|work| work.stage)
    }

    /// Whether an object no longer names an owner, although the index is still to show that.
    pub(super) fn has_left(&self, key: &Key, owner: &Uid) -> bool {
        let work = self.work.get(key).filter(|work| matches!(work.stage, Stage::Overtaken(_)));
        work.and_then(|work| work.remaining_owners.as_ref()).is_some_and(|owners| !owners.contains(owner))
    }

    /// Drops what live reads and writes have shown, and has those objects read again.
    pub(super) fn forget_reads(&mut self, now: Time) {
        let mut overtaken = Vec::new();
        for (key, work) in &mut self.work {
            let is_overtaken = matches!(work.stage, Stage::Overtaken(_));
            work.must_read |= is_overtaken || work.view.is_some();
            work.judge_again |= work.stage == Stage::InFlight;
            work.conflicts = 0;
            overtaken.extend(is_overtaken.then(|| key.clone()));
        }
        overtaken.iter().for_each(|key| self.set_stage(now, key, Stage::Queued));
    }

    pub(super) fn view(&self, key: &Key) -> Option<&Object> {
        self.work.get(key)?.view.as_deref()
    }

    /// Has an object judged soon, unless it is resting or the index is behind on it.
    pub(super) fn wake(&mut self, now: Time, key: &Key, namespace: &Name) -> &mut Work {
        let known_since = self.clock.advance();
        let work = self.work.entry(key.clone()).or_insert_with(|| Work {
            namespace: namespace.clone(),
            stage: Stage::Waiting,
            view: None,
            view_is_fresh: false,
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
                self.scheduler.push(now, namespace, key.kind, Task::Judge(key.clone()));
            }
            Stage::InFlight => work.judge_again = true,
            Stage::Queued | Stage::Resting(_) | Stage::Overtaken(_) => {}
        }
        work
    }

    /// Wakes an object that is already on the agenda.
    pub(super) fn resume(&mut self, now: Time, key: &Key) {
        if let Some(namespace) = self.work.get(key).map(|work| work.namespace.clone()) {
            self.wake(now, key, &namespace);
        }
    }

    pub(super) fn set_stage(&mut self, now: Time, key: &Key, stage: Stage) {
        let Some(work) = self.work.get_mut(key) else { return };
        let before = std::mem::replace(&mut work.stage, stage);
        if let Stage::Resting(at) | Stage::Overtaken(at) = before {
            self.timers.cancel(at, key.clone());
        }
        let task = Task::Judge(key.clone());
        match stage {
            Stage::Resting(at) | Stage::Overtaken(at) => self.timers.set(at, key.clone()),
            Stage::Queued if before == Stage::InFlight => {
                self.scheduler.push_urgent(now, &work.namespace, key.kind, task)
            }
            Stage::Queued => self.scheduler.push(now, &work.namespace, key.kind, task),
            Stage::InFlight | Stage::Waiting => {}
        }
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Work> {
        let work = self.work.remove(key)?;
        if let Stage::Resting(at) | Stage::Overtaken(at) = work.stage {
            self.timers.cancel(at, key.clone());
        }
        Some(work)
    }

    /// Ends the wait of each object of a kind that can be read again.
    pub(super) fn revive(&mut self, now: Time, kind: KindId) {
        let idle = |work: &Work| matches!(work.stage, Stage::Resting(_) | Stage::Overtaken(_));
        let keys: Vec<Key> =
            self.work.iter().filter(|(key, work)| key.kind == kind && idle(work)).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.set_stage(now, key, Stage::Queued));
    }

    pub(super) fn handle_time(&mut self, now: Time) {
        while let Some(key) = self.timers.pop_due(now) {
            if let Some(work) = self.work.get_mut(&key) {
                work.must_read |= matches!(work.stage, Stage::Overtaken(_));
                self.set_stage(now, &key, Stage::Queued);
            }
        }
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        crate::time::earliest([self.timers.next(), self.scheduler.next_deadline(now)])
    }

    pub(super) fn entries(&self) -> usize {
        self.work.len() + self.timers.len() + self.scheduler.depth()
    }
}
