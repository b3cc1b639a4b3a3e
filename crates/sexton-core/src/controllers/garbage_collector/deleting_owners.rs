//! Decides when the finalizers `orphan` and `foregroundDeletion` may be removed from a deleted owner.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::blocking::Owner;
use super::cycles::Cut;
use super::verdict::Verdict;
use super::work_queue::WorkQueue;
use super::{NAME, cycles, orphan_records};
use crate::engine::{BarrierId, BarrierResult, BarrierScope, Context, OnGap, ReadGap, Timers, WaitType};
use crate::model::{Backoff, Cascade, Edit, Failure, Name, Object, OwnerRef, Reason, Time, Uid, earliest};
use crate::store::{ObjectKey, with_uid};

/// Between barriers for one owner. The first delay lets the dependents that the last one found be dealt with.
const BARRIER_RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

const ORPHAN_WAITING: WaitType = WaitType::new(NAME, "OrphanWaiting").after(Duration::ZERO);
const DEPENDENT_WAITING: WaitType = WaitType::new(NAME, "WaitingForDependent");

/// The search for cycles reads every waiting owner, so changes are gathered for this long first.
const CYCLE_SEARCH_DELAY: Duration = Duration::from_millis(100);

/// With many owners the delay grows with their number, or a deep chain would be searched anew every few links.
const CYCLE_SEARCH_DELAY_EACH: Duration = Duration::from_micros(500);

/// The state of the proof that the owner has no dependents beyond those in the index.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Proof {
    Needed,
    AwaitingBarrier(BarrierId, OnGap),
    Backoff(Time),
    Complete,
    /// A kind is still unreadable and is waited for no longer. The owner may go once its record is stored.
    Unrecorded,
    /// That orphan record is stored.
    Recorded,
}

struct DeletingOwner {
    cascade: Cascade,
    namespace: Name,
    began: Time,
    proof: Proof,
    attempts: u32,
    /// What is unreadable, each with since when that has held up this owner.
    unreadable_since: BTreeMap<String, Time>,
    /// One dependent that it waits for. The others are checked again only when that one changes.
    blocker: Option<ObjectKey>,
    /// Owners that must stop waiting for this object, to break a cycle.
    unblock: BTreeSet<Uid>,
    /// The revision of the first live read that was ahead of the watch.
    read_ahead_at: Option<u64>,
}

pub(super) struct DeletingOwners {
    orphan_wait: Duration,
    owners: BTreeMap<ObjectKey, DeletingOwner>,
    /// Pairs of a blocking dependent and the owner that waits for it.
    blockers: BTreeSet<(ObjectKey, ObjectKey)>,
    timers: Timers<ObjectKey>,
    search_cycles_at: Option<Time>,
}

impl DeletingOwners {
    pub(super) fn new(orphan_wait: Duration) -> Self {
        let (owners, blockers) = (BTreeMap::new(), BTreeSet::new());
        Self { orphan_wait, owners, blockers, timers: Timers::default(), search_cycles_at: None }
    }

    pub(super) fn is_orphaning(&self, uid: &Uid) -> bool {
        with_uid(&self.owners, uid).any(|(_, deleting)| deleting.cascade == Cascade::Orphan)
    }

    /// Follows an object's state in the index.
    pub(super) fn track(&mut self, cx: &mut Context, key: &ObjectKey, object: Option<&Object>) {
        let cascade = object.and_then(Object::cascade);
        if cascade == Some(Cascade::Foreground) {
            let delay = CYCLE_SEARCH_DELAY_EACH.saturating_mul(u32::try_from(self.owners.len()).unwrap_or(u32::MAX));
            self.search_cycles_at.get_or_insert(cx.now + delay.max(CYCLE_SEARCH_DELAY));
        }
        match self.owners.get(key) {
            Some(deleting) if Some(deleting.cascade) == cascade => return,
            Some(_) => self.remove(cx, key),
            None => {}
        }
        let (Some(cascade), Some(object)) = (cascade, object) else { return };
        let deleting = DeletingOwner {
            cascade,
            namespace: object.namespace.clone(),
            began: cx.now,
            proof: Proof::Needed,
            attempts: 0,
            unreadable_since: BTreeMap::new(),
            blocker: None,
            unblock: BTreeSet::new(),
            read_ahead_at: None,
        };
        self.owners.insert(key.clone(), deleting);
        // At once, so that the barrier runs while the known dependents are dealt with.
        self.submit_barrier(cx, key);
        if cascade == Cascade::Orphan && cx.index.dependents(&key.uid).nth(cx.kinds.served().count()).is_some() {
            cx.barrier.skip_spacing(cx.now);
        }
    }

    fn remove(&mut self, cx: &mut Context, key: &ObjectKey) {
        self.set_blocker(key, None);
        self.set_proof(key, Proof::Needed);
        self.owners.remove(key);
        [ORPHAN_WAITING, DEPENDENT_WAITING].into_iter().for_each(|wait_type| cx.set_wait(key, wait_type, None));
    }

    fn set_blocker(&mut self, owner: &ObjectKey, blocker: Option<ObjectKey>) {
        let Some(deleting) = self.owners.get_mut(owner) else { return };
        if let Some(earlier) = std::mem::replace(&mut deleting.blocker, blocker.clone()) {
            self.blockers.remove(&(earlier, owner.clone()));
        }
        self.blockers.extend(blocker.map(|blocker| (blocker, owner.clone())));
    }

    fn set_proof(&mut self, key: &ObjectKey, proof: Proof) {
        let Some(deleting) = self.owners.get_mut(key) else { return };
        if let Proof::Backoff(at) = std::mem::replace(&mut deleting.proof, proof) {
            self.timers.cancel(at, key.clone());
        }
        if let Proof::Backoff(at) = proof {
            self.timers.set(at, key.clone());
        }
    }

    fn back_off(&mut self, cx: &mut Context, key: &ObjectKey, at_most_until: Option<Time>) {
        let Some(deleting) = self.owners.get_mut(key) else { return };
        let until = cx.now + BARRIER_RETRY.delay(deleting.attempts, cx.random);
        deleting.attempts = deleting.attempts.saturating_add(1);
        self.set_proof(key, Proof::Backoff(at_most_until.map_or(until, |limit| limit.min(until))));
    }

    fn submit_barrier(&mut self, cx: &mut Context, key: &ObjectKey) {
        let Some(deleting) = self.owners.get(key) else { return };
        // Before an owner goes despite a gap, all else must have been read.
        let may_go = deleting.unreadable_since.values().any(|since| cx.now >= *since + self.orphan_wait);
        let on_gap = if may_go { OnGap::Continue } else { OnGap::Stop };
        let scope = if deleting.cascade == Cascade::Orphan {
            BarrierScope::Dependents(on_gap)
        } else {
            BarrierScope::UnsyncedDependents
        };
        let barrier_id = cx.barrier.submit(cx.now, scope, key.clone(), deleting.namespace.clone());
        self.set_proof(key, Proof::AwaitingBarrier(barrier_id, on_gap));
    }

    /// The owners that were waiting for this dependent.
    pub(super) fn take_waiting_for(&mut self, dependent: &ObjectKey) -> Vec<ObjectKey> {
        let first = (dependent.clone(), ObjectKey::FIRST);
        let pairs = self.blockers.range(first..).take_while(|(blocker, _)| blocker == dependent);
        let owners: Vec<ObjectKey> = pairs.map(|(_, owner)| owner.clone()).collect();
        owners.iter().for_each(|owner| self.set_blocker(owner, None));
        owners
    }

    /// The next step for a deleted owner. `records` is how many orphan records exist.
    pub(super) fn next_step(
        &mut self,
        cx: &mut Context,
        queue: &WorkQueue,
        key: &ObjectKey,
        owner: &Object,
        records: usize,
    ) -> Verdict {
        let Some(deleting) = self.owners.get_mut(key).filter(|deleting| Some(deleting.cascade) == owner.cascade())
        else {
            return Verdict::Keep;
        };
        let (cascade, proof, is_precaution) = (deleting.cascade, deleting.proof, deleting.unreadable_since.is_empty());
        if owner.owners.iter().any(|reference| reference.blocks() && deleting.unblock.contains(&reference.uid)) {
            let unblock = |reference: &OwnerRef| OwnerRef {
                block_owner_deletion: if deleting.unblock.contains(&reference.uid) {
                    Some(false)
                } else {
                    reference.block_owner_deletion
                },
                ..reference.clone()
            };
            return Verdict::Write(Edit::Owners(owner.owners.iter().map(unblock).collect()), Reason::Cycle);
        }
        deleting.unblock.clear();
        // The proof relies on the owner's own watch. If that lags, it may yet show a second orphaning deletion.
        let position = cx.kinds.get(key.kind).filter(|kind| kind.is_synced()).and_then(|kind| kind.position());
        let position = position.filter(|_| cascade == Cascade::Orphan).unwrap_or(u64::MAX);
        deleting.read_ahead_at = deleting.read_ahead_at.or(owner.revision().filter(|revision| *revision > position));
        let is_watch_behind = deleting.read_ahead_at.is_some_and(|revision| revision > position);

        // Dependents are queued in the index's order, so the last one is the last to be done.
        let holds = |dependent: &&ObjectKey| Owner { key, object: owner }.waits_for(cx, queue, cascade, dependent);
        let blocker = cx.index.dependents(&key.uid).rev().find(holds).cloned();
        let awaited = blocker.as_ref().and_then(|each| Some((cx.kinds.resource(each.kind)?, cx.index.get(each)?)));
        let message =
            awaited.map(|(resource, dependent)| format!("waiting for its dependent {resource} {}", dependent.path()));
        cx.set_wait(key, DEPENDENT_WAITING, message);
        let waiting = blocker.is_some();
        self.set_blocker(key, blocker);
        let reason = match proof {
            _ if waiting => return Verdict::Keep,
            Proof::Complete | Proof::Recorded | Proof::Unrecorded if is_watch_behind => {
                self.back_off(cx, key, None);
                return Verdict::Keep;
            }
            Proof::Complete => Reason::DependentsDone,
            Proof::Recorded if is_precaution => Reason::DependentsDone,
            Proof::Recorded => Reason::OrphanWaitOver,
            Proof::Unrecorded => match orphan_records::name_to_store(cx.kinds, owner, records) {
                Ok(name) => return Verdict::CreateRecord(name),
                Err(_) if is_precaution => Reason::DependentsDone,
                Err(why) => {
                    cx.set_wait(key, ORPHAN_WAITING, Some(unrecordable(why)));
                    self.back_off(cx, key, None);
                    return Verdict::Keep;
                }
            },
            _ => return Verdict::Keep,
        };
        Verdict::Write(Edit::Finalizers(owner.finalizers_without(cascade.finalizer())), reason)
    }

    pub(super) fn handle_recorded(&mut self, cx: &mut Context, key: &ObjectKey, failure: Option<&Failure>) {
        let Some(deleting) = self.owners.get(key).filter(|deleting| deleting.proof == Proof::Unrecorded) else {
            return;
        };
        // If the record is only a precaution, a failure to store it does not hold the owner.
        let failure = failure.filter(|_| !deleting.unreadable_since.is_empty());
        cx.set_wait(key, ORPHAN_WAITING, failure.map(unrecordable));
        self.set_proof(key, if failure.is_some() { Proof::Unrecorded } else { Proof::Recorded });
    }

    /// Takes a barrier's result, and says whether it was awaited. `records` is how many orphan records exist.
    pub(super) fn handle_barrier_result(&mut self, cx: &mut Context, result: &BarrierResult, records: usize) -> bool {
        let key = &result.about;
        let Some(deleting) = self.owners.get_mut(key) else { return false };
        let on_gap = match deleting.proof {
            Proof::AwaitingBarrier(barrier_id, on_gap) if barrier_id == result.barrier_id => on_gap,
            _ => return false,
        };
        let gaps: Vec<&ReadGap> =
            result.gaps.iter().filter(|gap| gap.holds_owners() && deleting.cascade == Cascade::Orphan).collect();
        let since = |gap: &ReadGap| deleting.unreadable_since.get(gap.subject()).copied().unwrap_or(cx.now);
        deleting.unreadable_since = gaps.iter().map(|gap| (gap.subject().into(), since(gap))).collect();
        let ends = deleting.unreadable_since.values().map(|since| *since + self.orphan_wait);
        let (first_end, last_end) = (ends.clone().min(), ends.max());
        let newest = gaps.iter().max_by_key(|gap| deleting.unreadable_since.get(gap.subject()));
        let message =
            newest.map(|gap| format!("waiting to orphan dependents that may exist but cannot be read: {gap}"));
        cx.set_wait(key, ORPHAN_WAITING, message);
        // Nobody waits for an API that seems to have gone, but it may yet come back with dependents.
        let takes_precaution = deleting.cascade == Cascade::Orphan
            && !result.gaps.is_empty()
            && orphan_records::has_room_to_spare(records);
        match last_end {
            _ if !result.found.is_empty() => self.back_off(cx, key, None),
            None if takes_precaution => self.set_proof(key, Proof::Unrecorded),
            None => self.set_proof(key, Proof::Complete),
            Some(end) if end <= cx.now && on_gap == OnGap::Continue => self.set_proof(key, Proof::Unrecorded),
            Some(end) => {
                let next_end = first_end.filter(|first| *first > cx.now).unwrap_or(end);
                self.back_off(cx, key, earliest([Some(next_end), ReadGap::first_end(&result.gaps)]))
            }
        }
        true
    }

    /// Asks the barrier again for each owner that `chosen` picks.
    fn submit_again(&mut self, cx: &mut Context, chosen: impl Fn(&DeletingOwner) -> bool) {
        let keys: Vec<ObjectKey> =
            self.owners.iter().filter(|(_, deleting)| chosen(deleting)).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.submit_barrier(cx, key));
    }

    /// A kind or an API may have become readable.
    pub(super) fn retry_now(&mut self, cx: &mut Context) {
        self.submit_again(cx, |deleting| matches!(deleting.proof, Proof::Backoff(_)));
    }

    /// A kind that is no longer served leaves the index, with the dependents that an orphaning owner waits for.
    pub(super) fn invalidate_orphan_proofs(&mut self, cx: &mut Context) {
        self.submit_again(cx, |deleting| deleting.cascade == Cascade::Orphan);
    }

    /// The store may have been restored to before the dependents were dealt with.
    pub(super) fn invalidate_proofs(&mut self, cx: &mut Context) {
        self.submit_again(cx, |deleting| {
            matches!(deleting.proof, Proof::Complete | Proof::Unrecorded | Proof::Recorded)
        });
    }

    /// The owners that have something to do now.
    pub(super) fn handle_time(&mut self, cx: &mut Context) -> Vec<ObjectKey> {
        while let Some(key) = self.timers.pop_due(cx.now) {
            self.submit_barrier(cx, &key);
        }
        let mut due = Vec::new();
        if self.search_cycles_at.take_if(|at| *at <= cx.now).is_some() {
            for Cut { dependent, owner } in self.find_cuts(cx) {
                if let Some(deleting) = self.owners.get_mut(&dependent) {
                    deleting.unblock.insert(owner.uid);
                    due.push(dependent);
                }
            }
        }
        due
    }

    fn find_cuts(&self, cx: &Context) -> Vec<Cut> {
        let in_foreground =
            |key: &ObjectKey| self.owners.get(key).is_some_and(|deleting| deleting.cascade == Cascade::Foreground);
        let mut roots: Vec<ObjectKey> = self.owners.keys().filter(|key| in_foreground(key)).cloned().collect();
        roots.sort_by_cached_key(|key| self.owners.get(key).map(|deleting| deleting.began));
        cycles::cuts(&roots, |key| {
            let Some(object) = cx.index.get(key) else { return Vec::new() };
            let blocks = |dependent: &ObjectKey| {
                Owner { key, object: &object }.references_in(cx, dependent).any(OwnerRef::blocks)
            };
            cx.index.dependents(&key.uid).filter(|each| in_foreground(each) && blocks(each)).cloned().collect()
        })
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        earliest([self.timers.next(), self.search_cycles_at])
    }

    pub(super) fn entries(&self) -> usize {
        self.owners.len() + self.blockers.len() + self.timers.len()
    }
}

fn unrecordable(why: impl std::fmt::Display) -> String {
    format!("some dependents cannot be read, and it cannot be recorded that they are to be orphaned: {why}")
}
