//! A queue that limits the requests in flight. Kinds and namespaces take turns in it, so that a large cascade or a slow
//! webhook holds up nobody else.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::engine::controller::Backlog;
use crate::model::{Name, Reply, Time};
use crate::store::KindId;

/// A healthy request takes milliseconds. One that takes this long is waiting on something of its kind's own, such as
/// a webhook.
const SLOW: Duration = Duration::from_secs(1);

/// A kind counts as slow until it answers quickly, or for this long after its last slow reply.
const SLOW_MEMORY: Duration = Duration::from_secs(60);

/// A kind may hold this many slots for each that is still free. Alone it gets 16 of 20, which saturates a server.
const HELD_PER_FREE_SLOT: usize = 4;

/// The pause after a 429 that names none.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

/// Room for one request, to be given back with its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot {
    kind: KindId,
    since: Time,
}

pub(crate) struct FairQueue<T> {
    limit: usize,
    /// The tasks of each kind and namespace, each with when it was queued.
    lanes: BTreeMap<(KindId, Name), VecDeque<(Time, T)>>,
    /// Kinds take turns, and within a kind its namespaces do.
    namespace_turns: BTreeMap<KindId, VecDeque<Name>>,
    turns: VecDeque<KindId>,
    paused_until: BTreeMap<KindId, Time>,
    slow_until: BTreeMap<KindId, Time>,
    running: Vec<Slot>,
}

impl<T> FairQueue<T> {
    pub(crate) fn new(limit: usize) -> Self {
        let (lanes, namespace_turns, turns, paused_until, slow_until, running) = Default::default();
        Self { limit: limit.max(1), lanes, namespace_turns, turns, paused_until, slow_until, running }
    }

    fn lane(&mut self, namespace: &Name, kind: KindId) -> &mut VecDeque<(Time, T)> {
        self.lanes.entry((kind, namespace.clone())).or_insert_with(|| {
            let namespaces = self.namespace_turns.entry(kind).or_default();
            self.turns.extend(namespaces.is_empty().then_some(kind));
            namespaces.push_back(namespace.clone());
            // A round of the barrier queues one task for each of hundreds of kinds.
            VecDeque::with_capacity(1)
        })
    }

    pub(crate) fn push(&mut self, now: Time, namespace: &Name, kind: KindId, task: T) {
        self.lane(namespace, kind).push_back((now, task));
    }

    /// For a task that others wait for, or that acts on a read which is going stale.
    pub(crate) fn push_urgent(&mut self, now: Time, namespace: &Name, kind: KindId, task: T) {
        self.lane(namespace, kind).push_front((now, task));
    }

    /// The next task, if there is room for a request of its kind.
    pub(crate) fn pop(&mut self, now: Time) -> Option<T> {
        self.paused_until.retain(|_, until| *until > now);
        self.slow_until.retain(|_, until| *until > now);
        if self.running.len() >= self.limit {
            return None;
        }
        let turn = self.turns.iter().position(|kind| self.has_room_for(now, *kind))?;
        let kind = self.turns.remove(turn)?;
        let namespaces = self.namespace_turns.get_mut(&kind)?;
        let place = (kind, namespaces.pop_front()?);
        let lane = self.lanes.get_mut(&place)?;
        let (_, task) = lane.pop_front()?;
        if lane.is_empty() {
            self.lanes.remove(&place);
        } else {
            namespaces.push_back(place.1);
        }
        if namespaces.is_empty() {
            self.namespace_turns.remove(&kind);
        } else {
            self.turns.push_back(kind);
        }
        Some(task)
    }

    /// Any kind may start to hang, so one that holds a slot never gets the last free one. Slow kinds count as one.
    fn has_room_for(&self, now: Time, kind: KindId) -> bool {
        let is_slow = |kind: KindId| {
            self.slow_until.contains_key(&kind)
                || self.running.iter().any(|slot| slot.kind == kind && now >= slot.since + SLOW)
        };
        let shares_with_slow = is_slow(kind);
        let held = self.running.iter().filter(|slot| slot.kind == kind || (shares_with_slow && is_slow(slot.kind)));
        let (held, free) = (held.count(), self.limit - self.running.len());
        !self.paused_until.contains_key(&kind) && (held == 0 || (free > 1 && held < HELD_PER_FREE_SLOT * free))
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
        if now >= slot.since + SLOW {
            self.slow_until.insert(slot.kind, now + SLOW_MEMORY);
        } else {
            self.slow_until.remove(&slot.kind);
        }
        let Some(failure) = reply.failure() else { return };
        if let Some(pause) = failure.retry_after.or((failure.status == Some(429)).then_some(DEFAULT_PAUSE)) {
            let until = self.paused_until.entry(slot.kind).or_default();
            *until = (*until).max(now + pause);
        }
    }

    /// When a task that cannot start now may be able to.
    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        let pauses = self.paused_until.iter().filter(|(kind, _)| self.namespace_turns.contains_key(kind));
        pauses.map(|(_, until)| *until).filter(|until| *until > now).min()
    }

    pub(crate) fn depth(&self) -> usize {
        self.lanes.values().map(VecDeque::len).sum()
    }

    /// The backlog of a controller with this queue, whose other tables hold `other_entries`.
    pub(crate) fn backlog(&self, other_entries: usize) -> Backlog {
        let (depth, oldest) = (self.depth(), self.lanes.values().flatten().map(|(since, _)| *since).min());
        Backlog { depth, oldest, entries: other_entries + depth }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Failure;

    const START: Time = Time::from_epoch(Duration::ZERO);
    const PODS: KindId = KindId::FIRST;
    const WIDGETS: KindId = KindId::for_test(1);

    fn start_all(fair_queue: &mut FairQueue<(KindId, u32)>, now: Time) -> Vec<(u32, Slot)> {
        std::iter::from_fn(|| fair_queue.pop(now).map(|(kind, task)| (task, fair_queue.occupy(now, kind)))).collect()
    }

    fn fair_queue(limit: usize, tasks: &[(&str, KindId)]) -> FairQueue<(KindId, u32)> {
        let mut fair_queue = FairQueue::new(limit);
        for (number, (namespace, kind)) in (0..).zip(tasks) {
            fair_queue.push(START, &Name::from(*namespace), *kind, (*kind, number));
        }
        fair_queue
    }

    fn tasks(started: &[(u32, Slot)]) -> Vec<u32> {
        started.iter().map(|(task, _)| *task).collect()
    }

    #[test]
    fn namespaces_take_turns_within_the_limit() {
        let mut fair_queue = fair_queue(4, &[("big", PODS), ("big", PODS), ("big", PODS), ("small", PODS)]);
        assert_eq!(tasks(&start_all(&mut fair_queue, START)), [0, 3, 1]);
        assert_eq!(fair_queue.depth(), 1);
    }

    #[test]
    fn a_kind_never_takes_every_slot() {
        for (limit, most) in [(1, 1), (2, 1), (5, 4), (10, 8), (20, 16)] {
            let mut fair_queue = fair_queue(limit, &[("a", WIDGETS); 30]);
            assert_eq!(start_all(&mut fair_queue, START).len(), most, "of {limit}");
            fair_queue.push(START, &"a".into(), PODS, (PODS, 99));
            assert_eq!(tasks(&start_all(&mut fair_queue, START + SLOW)), &[99][..limit.min(2) - 1], "of {limit}");
        }
    }

    #[test]
    fn slow_kinds_stay_within_the_limit_and_leave_room_once_they_are_known() {
        let slow: Vec<_> = (0..600).map(|n| ("a", KindId::for_test(1 + n % 10))).collect();
        let mut fair_queue = fair_queue(20, &slow);
        let first = start_all(&mut fair_queue, START);
        assert_eq!((first.len(), start_all(&mut fair_queue, START + 2 * SLOW).len()), (19, 0));
        let later = START + 3 * SLOW;
        first.iter().for_each(|(_, slot)| fair_queue.release(later, *slot, &Reply::Done));
        assert_eq!(start_all(&mut fair_queue, later).len(), 16);
        fair_queue.push(later, &"a".into(), PODS, (PODS, 999));
        assert_eq!(tasks(&start_all(&mut fair_queue, later)), [999]);
    }

    #[test]
    fn retry_after_pauses_the_kind() {
        let mut fair_queue = fair_queue(1, &[("a", WIDGETS), ("a", WIDGETS), ("a", PODS)]);
        let pause = Duration::from_secs(7);
        let busy = Reply::Failed(Failure { retry_after: Some(pause), ..Failure::refused(429, "busy") });
        let first = start_all(&mut fair_queue, START);
        fair_queue.release(START, first[0].1, &busy);
        let other = start_all(&mut fair_queue, START);
        assert_eq!(tasks(&other), [2]);
        fair_queue.release(START, other[0].1, &Reply::Done);
        assert_eq!(fair_queue.next_deadline(START), Some(START + pause));
        assert_eq!(tasks(&start_all(&mut fair_queue, START + pause)), [1]);
    }
}
