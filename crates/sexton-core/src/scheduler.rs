//! Which task runs next: bounded concurrency, turns between namespaces, and no kind holding up another.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::time::earliest;
use crate::{KindId, Name, Reply, Time};

/// A healthy request takes milliseconds. One that takes this long is waiting on something of its kind's own, such as
/// a webhook, and stops counting against other kinds.
const SLOW: Duration = Duration::from_secs(1);

/// The pause after a 429 that names none.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

/// Room for one request, to be given back with its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot {
    kind: KindId,
    since: Time,
}

struct Queued<T> {
    kind: KindId,
    since: Time,
    task: T,
}

pub(crate) struct Scheduler<T> {
    limit: usize,
    lanes: BTreeMap<Name, VecDeque<Queued<T>>>,
    turns: VecDeque<Name>,
    /// Tasks whose kind was paused or full when their turn came.
    parked: BTreeMap<KindId, VecDeque<Queued<T>>>,
    parked_go_first: bool,
    paused: BTreeMap<KindId, Time>,
    running: Vec<Slot>,
}

impl<T> Scheduler<T> {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit: limit.max(1),
            lanes: BTreeMap::new(),
            turns: VecDeque::new(),
            parked: BTreeMap::new(),
            parked_go_first: false,
            paused: BTreeMap::new(),
            running: Vec::new(),
        }
    }

    fn lane(&mut self, namespace: &Name) -> &mut VecDeque<Queued<T>> {
        self.lanes.entry(namespace.clone()).or_insert_with(|| {
            self.turns.push_back(namespace.clone());
            VecDeque::new()
        })
    }

    pub(crate) fn push(&mut self, now: Time, namespace: &Name, kind: KindId, task: T) {
        self.lane(namespace).push_back(Queued { kind, since: now, task });
    }

    /// For a task that others wait for, or that acts on a read which is going stale.
    pub(crate) fn push_urgent(&mut self, now: Time, namespace: &Name, kind: KindId, task: T) {
        self.lane(namespace).push_front(Queued { kind, since: now, task });
    }

    /// The next task, if there is room for a request of its kind.
    pub(crate) fn pop(&mut self, now: Time) -> Option<T> {
        self.paused.retain(|_, until| *until > now);
        if self.running.iter().filter(|slot| now < slot.since + SLOW).count() >= self.limit {
            return None;
        }
        self.parked_go_first = !self.parked_go_first;
        if self.parked_go_first {
            self.pop_parked().or_else(|| self.pop_lane())
        } else {
            self.pop_lane().or_else(|| self.pop_parked())
        }
    }

    fn has_room_for(&self, kind: KindId) -> bool {
        !self.paused.contains_key(&kind) && self.running.iter().filter(|slot| slot.kind == kind).count() < self.limit
    }

    fn pop_parked(&mut self) -> Option<T> {
        let kind = *self.parked.keys().find(|kind| self.has_room_for(**kind))?;
        let queue = self.parked.get_mut(&kind)?;
        let next = queue.pop_front();
        if queue.is_empty() {
            self.parked.remove(&kind);
        }
        next.map(|queued| queued.task)
    }

    fn pop_lane(&mut self) -> Option<T> {
        loop {
            let namespace = self.turns.pop_front()?;
            let lane = self.lanes.get_mut(&namespace)?;
            let next = lane.pop_front()?;
            if lane.is_empty() {
                self.lanes.remove(&namespace);
            } else {
                self.turns.push_back(namespace);
            }
            if self.has_room_for(next.kind) {
                return Some(next.task);
            }
            self.parked.entry(next.kind).or_default().push_back(next);
        }
    }

    pub(crate) fn occupy(&mut self, now: Time, kind: KindId) -> Slot {
        let slot = Slot { kind, since: now };
        self.running.push(slot);
        slot
    }

    /// Gives a slot back. A server that asks for a pause gets it for the whole kind, not just for one object.
    pub(crate) fn release(&mut self, now: Time, slot: Slot, reply: &Reply) {
        if let Some(position) = self.running.iter().position(|each| *each == slot) {
            self.running.swap_remove(position);
        }
        let Some(failure) = reply.failure() else { return };
        if let Some(pause) = failure.retry_after.or((failure.status == Some(429)).then_some(DEFAULT_PAUSE)) {
            let until = self.paused.entry(slot.kind).or_default();
            *until = (*until).max(now + pause);
        }
    }

    /// When a task that cannot start now may be able to.
    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        if self.lanes.is_empty() && self.parked.is_empty() {
            return None;
        }
        let turns_slow = self.running.iter().map(|slot| slot.since + SLOW).filter(|at| *at > now).min();
        earliest([turns_slow, self.paused.values().copied().filter(|at| *at > now).min()])
    }

    pub(crate) fn depth(&self) -> usize {
        self.lanes.values().chain(self.parked.values()).map(VecDeque::len).sum()
    }

    /// When the task that has waited longest was queued.
    pub(crate) fn oldest(&self) -> Option<Time> {
        self.lanes.values().chain(self.parked.values()).flatten().map(|queued| queued.since).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Failure;

    const START: Time = Time::from_epoch(Duration::ZERO);
    const PODS: KindId = KindId::FIRST;
    const WIDGETS: KindId = KindId::for_test(1);

    fn start_all(scheduler: &mut Scheduler<(KindId, u32)>, now: Time) -> Vec<(u32, Slot)> {
        std::iter::from_fn(|| scheduler.pop(now).map(|(kind, task)| (task, scheduler.occupy(now, kind)))).collect()
    }

    fn scheduler(limit: usize, tasks: &[(&str, KindId)]) -> Scheduler<(KindId, u32)> {
        let mut scheduler = Scheduler::new(limit);
        for (number, (namespace, kind)) in (0..).zip(tasks) {
            scheduler.push(START, &Name::from(*namespace), *kind, (*kind, number));
        }
        scheduler
    }

    fn tasks(started: &[(u32, Slot)]) -> Vec<u32> {
        started.iter().map(|(task, _)| *task).collect()
    }

    #[test]
    fn namespaces_take_turns_within_the_limit() {
        let mut scheduler = scheduler(3, &[("big", PODS), ("big", PODS), ("big", PODS), ("small", PODS)]);
        assert_eq!(tasks(&start_all(&mut scheduler, START)), [0, 3, 1]);
        assert_eq!(scheduler.depth(), 1);
    }

    #[test]
    fn a_kind_that_hangs_keeps_only_its_own_slots() {
        let mut scheduler = scheduler(2, &[("a", WIDGETS), ("a", WIDGETS), ("a", WIDGETS), ("a", PODS)]);
        let hung = start_all(&mut scheduler, START);
        let later = scheduler.next_deadline(START).unwrap();
        assert_eq!(tasks(&start_all(&mut scheduler, later)), [3]);
        scheduler.release(later, hung[0].1, &Reply::Done);
        assert_eq!(tasks(&start_all(&mut scheduler, later)), [2]);
    }

    #[test]
    fn retry_after_pauses_the_kind() {
        let mut scheduler = scheduler(1, &[("a", WIDGETS), ("a", WIDGETS), ("a", PODS)]);
        let pause = Duration::from_secs(7);
        let busy = Reply::Failed(Failure { retry_after: Some(pause), ..Failure::refused(429, "busy") });
        let first = start_all(&mut scheduler, START);
        scheduler.release(START, first[0].1, &busy);
        let other = start_all(&mut scheduler, START);
        assert_eq!(tasks(&other), [2]);
        scheduler.release(START, other[0].1, &Reply::Done);
        assert_eq!(scheduler.next_deadline(START), Some(START + pause));
        assert_eq!(tasks(&start_all(&mut scheduler, START + pause)), [1]);
    }
}
