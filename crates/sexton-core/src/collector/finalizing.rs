//! Owners that wait for the collector: when `orphan` and `foregroundDeletion` may be taken off.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use super::agenda::{Agenda, Stage};
use super::cycles;
use crate::barrier::{Answer, Depth, Ticket};
use crate::context::Context;
use crate::index::{Key, with_uid};
use crate::object::Cascade;
use crate::time::{Backoff, Timers, earliest};
use crate::{Edit, KindId, Name, Object, OwnerRef, Reason, Time, Uid};

/// Between barriers for one owner. The first delay lets the dependents that the last one found be dealt with.
const BARRIER_RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

/// Once the owner is gone only our own memory depends on the barrier, so it is rare.
const LINGERING_RETRY: Backoff = Backoff { longest: Duration::from_secs(300), ..BARRIER_RETRY };

/// The search for cycles reads every waiting owner, so changes are gathered for this long first.
const CYCLE_SEARCH_DELAY: Duration = Duration::from_millis(100);

/// With many owners the delay grows with their number, or a deep chain would be searched anew every few links.
const CYCLE_SEARCH_DELAY_EACH: Duration = Duration::from_micros(500);

/// Whether there can be dependents that the index does not show.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Proof {
    Needed,
    Asked(Ticket),
    Resting(Time),
    Complete,
    /// The orphan wait ran out with a kind still unreadable.
    Waived,
}

struct Job {
    cascade: Cascade,
    namespace: Name,
    began: Time,
    proof: Proof,
    attempts: u32,
    /// A dependent that it is waiting for. Only a change to that one has the rest looked at again.
    witness: Option<Key>,
    /// Owners that must stop waiting for this object, to break a cycle.
    unblock: BTreeSet<Uid>,
    /// Set by a waiver: the job outlives its owner, so that late dependents lose the reference and not their life.
    lingers: bool,
    /// A restore may have undone the deletion, until the owner's kind is listed again.
    doubted: bool,
}

pub(super) struct Finalizing {
    orphan_wait: Duration,
    jobs: BTreeMap<Key, Job>,
    /// Pairs of a witness and the owner that waits for it.
    witnesses: BTreeSet<(Key, Key)>,
    timers: Timers<Key>,
    search_cycles_at: Option<Time>,
}

impl Finalizing {
    pub(super) fn new(orphan_wait: Duration) -> Self {
        let (jobs, witnesses) = (BTreeMap::new(), BTreeSet::new());
        Self { orphan_wait, jobs, witnesses, timers: Timers::default(), search_cycles_at: None }
    }

    /// What the next term as leader must remember: the owners whose orphaning was never proved complete.
    pub(super) fn into_lingering(self, now: Time) -> Self {
        let mut next = Self::new(self.orphan_wait);
        for (key, job) in self.jobs.into_iter().filter(|(_, job)| job.lingers) {
            next.timers.set(now, key.clone());
            next.jobs.insert(key, Job { proof: Proof::Resting(now), witness: None, ..job });
        }
        next
    }

    pub(super) fn is_orphaning(&self, uid: &Uid) -> bool {
        with_uid(&self.jobs, uid).any(|(_, job)| job.cascade == Cascade::Orphan)
    }

    /// Whether the owner may not be orphaning after all. One that was waived has gone, or may go, on our word.
    pub(super) fn is_doubted(&self, uid: &Uid) -> bool {
        with_uid(&self.jobs, uid).any(|(_, job)| job.doubted && !job.lingers)
    }

    /// Doubts the owners of the chosen kinds that no watch vouches for.
    pub(super) fn doubt_owners(&mut self, cx: &Context, of_kind: impl Fn(KindId) -> bool) {
        for (key, job) in &mut self.jobs {
            job.doubted |= of_kind(key.kind) && cx.kinds.get(key.kind).is_some_and(|kind| !kind.is_synced());
        }
    }

    /// A list has shown how the owners of a kind stand. Returns those that were doubted.
    pub(super) fn trust_owners(&mut self, kind: KindId) -> Vec<Uid> {
        let of_kind = self.jobs.iter_mut().filter(|(key, _)| key.kind == kind);
        of_kind.filter_map(|(key, job)| std::mem::take(&mut job.doubted).then(|| key.uid.clone())).collect()
    }

    /// Follows an object's state in the index.
    pub(super) fn track(&mut self, cx: &mut Context, key: &Key, object: Option<&Object>) {
        let cascade = object.and_then(Object::cascade);
        if cascade == Some(Cascade::Foreground) {
            let delay = CYCLE_SEARCH_DELAY_EACH.saturating_mul(u32::try_from(self.jobs.len()).unwrap_or(u32::MAX));
            self.search_cycles_at.get_or_insert(cx.now + delay.max(CYCLE_SEARCH_DELAY));
        }
        match self.jobs.get(key) {
            Some(job) if Some(job.cascade) == cascade => return,
            Some(job) if job.lingers && cascade.is_none() => {
                self.set_witness(key, None);
                return self.rest(cx, key, None);
            }
            Some(_) => self.remove(key),
            None => {}
        }
        let (Some(cascade), Some(object)) = (cascade, object) else { return };
        let (namespace, unblock) = (object.namespace.clone(), BTreeSet::new());
        let (began, proof) = (cx.now, Proof::Needed);
        self.jobs.insert(
            key.clone(),
            Job {
                cascade,
                namespace,
                began,
                proof,
                attempts: 0,
                witness: None,
                unblock,
                lingers: false,
                doubted: false,
            },
        );
    }

    fn remove(&mut self, key: &Key) {
        self.set_witness(key, None);
        self.set_proof(key, Proof::Needed);
        self.jobs.remove(key);
    }

    fn set_witness(&mut self, owner: &Key, witness: Option<Key>) {
        let Some(job) = self.jobs.get_mut(owner) else { return };
        if let Some(earlier) = std::mem::replace(&mut job.witness, witness.clone()) {
            self.witnesses.remove(&(earlier, owner.clone()));
        }
        self.witnesses.extend(witness.map(|witness| (witness, owner.clone())));
    }

    fn set_proof(&mut self, key: &Key, proof: Proof) {
        let Some(job) = self.jobs.get_mut(key) else { return };
        if let Proof::Resting(at) = std::mem::replace(&mut job.proof, proof) {
            self.timers.cancel(at, key.clone());
        }
        if let Proof::Resting(at) = proof {
            self.timers.set(at, key.clone());
        }
    }

    fn rest(&mut self, cx: &mut Context, key: &Key, at_most_until: Option<Time>) {
        let Some(job) = self.jobs.get_mut(key) else { return };
        let backoff = if job.lingers { LINGERING_RETRY } else { BARRIER_RETRY };
        let until = cx.now + backoff.delay(job.attempts, cx.random);
        job.attempts = job.attempts.saturating_add(1);
        self.set_proof(key, Proof::Resting(at_most_until.map_or(until, |limit| limit.min(until))));
    }

    fn ask(&mut self, cx: &mut Context, key: &Key) {
        let Some(job) = self.jobs.get(key) else { return };
        let depth = if job.cascade == Cascade::Orphan { Depth::Dependents } else { Depth::UnsyncedDependents };
        let ticket = cx.barrier.ask(depth, key.clone(), job.namespace.clone());
        self.set_proof(key, Proof::Asked(ticket));
    }

    /// The owners that were waiting for this dependent.
    pub(super) fn take_waiting_for(&mut self, dependent: &Key) -> Vec<Key> {
        let first = (dependent.clone(), Key::FIRST);
        let pairs = self.witnesses.range(first..).take_while(|(witness, _)| witness == dependent);
        let owners: Vec<Key> = pairs.map(|(_, owner)| owner.clone()).collect();
        owners.iter().for_each(|owner| self.set_witness(owner, None));
        owners
    }

    /// The write that a waiting owner is ready for, if any.
    pub(super) fn step(
        &mut self,
        cx: &mut Context,
        agenda: &Agenda,
        key: &Key,
        owner: &Object,
    ) -> Option<(Edit, Reason)> {
        let job = self.jobs.get_mut(key).filter(|job| Some(job.cascade) == owner.cascade())?;
        let (cascade, proof) = (job.cascade, job.proof);
        if owner.owners.iter().any(|reference| reference.blocks() && job.unblock.contains(&reference.uid)) {
            let unblock = |reference: &OwnerRef| OwnerRef {
                block_owner_deletion: if job.unblock.contains(&reference.uid) {
                    Some(false)
                } else {
                    reference.block_owner_deletion
                },
                ..reference.clone()
            };
            return Some((Edit::Owners(owner.owners.iter().map(unblock).collect()), Reason::Cycle));
        }
        job.unblock.clear();

        // Dependents are queued in the index's order, so the last one is the last to be done.
        let holds = |dependent: &&Key| holds_up(cx, agenda, cascade, (key, owner), dependent);
        let witness = cx.index.dependents(&key.uid).rev().find(holds).cloned();
        let waiting = witness.is_some();
        self.set_witness(key, witness);
        // An orphaning barrier must come back empty, so it waits until the known dependents are done.
        if proof == Proof::Needed && (!waiting || cascade == Cascade::Foreground) {
            self.ask(cx, key);
        }
        let reason = match proof {
            Proof::Complete if !waiting => Reason::DependentsDone,
            Proof::Waived if !waiting => Reason::OrphanWaitOver,
            _ => return None,
        };
        let others = owner.finalizers.iter().filter(|finalizer| *finalizer != cascade.finalizer());
        Some((Edit::Finalizers(others.cloned().collect()), reason))
    }

    /// Takes a barrier's answer, and says whether it was awaited.
    pub(super) fn handle_answer(&mut self, cx: &mut Context, answer: &Answer) -> bool {
        let key = &answer.about;
        let Some(job) = self.jobs.get_mut(key).filter(|job| job.proof == Proof::Asked(answer.ticket)) else {
            return false;
        };
        let owner = cx.index.get(key).filter(|owner| owner.cascade() == Some(job.cascade));
        let give_up_at = job.began + self.orphan_wait;
        match (owner, answer.gaps.first()) {
            _ if !answer.found.is_empty() => self.rest(cx, key, None),
            (None, None) => self.remove(key),
            (None, Some(_)) => self.rest(cx, key, None),
            (Some(_), None) => {
                job.lingers = false;
                self.set_proof(key, Proof::Complete);
            }
            (Some(_), Some(_)) if job.cascade == Cascade::Foreground => self.set_proof(key, Proof::Complete),
            (Some(_), Some(_)) if cx.now >= give_up_at => {
                job.lingers = true;
                self.set_proof(key, Proof::Waived);
            }
            (Some(owner), Some(gap)) => {
                let message = format!("waiting to orphan dependents that may exist but cannot be read: {gap}");
                cx.warn(key.kind, owner, "OrphanWaiting", message);
                self.rest(cx, key, Some(give_up_at));
            }
        }
        true
    }

    /// Has the barrier asked again for each owner whose proof `doubted` picks, and returns those owners.
    fn reopen(&mut self, cx: &mut Context, doubted: impl Fn(Proof) -> bool) -> Vec<Key> {
        let keys: Vec<Key> =
            self.jobs.iter().filter(|(_, job)| doubted(job.proof)).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.need_proof(cx, key));
        keys
    }

    fn need_proof(&mut self, cx: &mut Context, key: &Key) {
        self.set_proof(key, Proof::Needed);
        if cx.index.get(key).is_none_or(|owner| owner.cascade().is_none()) {
            self.ask(cx, key);
        }
    }

    /// A kind or an API may have become readable.
    pub(super) fn retry_resting(&mut self, cx: &mut Context) -> Vec<Key> {
        self.reopen(cx, |proof| matches!(proof, Proof::Resting(_)))
    }

    /// The store may have been restored to before the dependents were dealt with.
    pub(super) fn doubt_proofs(&mut self, cx: &mut Context) -> Vec<Key> {
        self.reopen(cx, |proof| matches!(proof, Proof::Asked(_) | Proof::Complete | Proof::Waived))
    }

    /// The owners that have something to do now.
    pub(super) fn handle_time(&mut self, cx: &mut Context) -> Vec<Key> {
        let mut due: Vec<Key> = std::iter::from_fn(|| self.timers.pop_due(cx.now)).collect();
        due.iter().for_each(|key| self.need_proof(cx, key));
        if self.search_cycles_at.take_if(|at| *at <= cx.now).is_some() {
            for (dependent, owner) in self.find_cuts(cx) {
                if let Some(job) = self.jobs.get_mut(&dependent) {
                    job.unblock.insert(owner.uid);
                    due.push(dependent);
                }
            }
        }
        due
    }

    fn find_cuts(&self, cx: &Context) -> Vec<(Key, Key)> {
        let in_foreground = |key: &Key| self.jobs.get(key).is_some_and(|job| job.cascade == Cascade::Foreground);
        let mut roots: Vec<Key> = self.jobs.keys().filter(|key| in_foreground(key)).cloned().collect();
        roots.sort_by_cached_key(|key| self.jobs.get(key).map(|job| job.began));
        cycles::cuts(&roots, |key| {
            let Some(owner) = cx.index.get(key) else { return Vec::new() };
            let blocks = |dependent: &Key| references(cx, dependent, (key, owner)).any(OwnerRef::blocks);
            cx.index.dependents(&key.uid).filter(|each| in_foreground(each) && blocks(each)).cloned().collect()
        })
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        earliest([self.timers.next(), self.search_cycles_at])
    }

    pub(super) fn entries(&self) -> usize {
        self.jobs.len() + self.witnesses.len() + self.timers.len()
    }
}

/// The references of `dependent` that describe this owner rightly.
fn references<'a>(
    cx: &'a Context,
    dependent: &Key,
    (key, owner): (&'a Key, &'a Object),
) -> impl Iterator<Item = &'a OwnerRef> + use<'a> {
    let in_reach =
        cx.index.get(dependent).filter(|object| owner.namespace.is_empty() || owner.namespace == object.namespace);
    in_reach.into_iter().flat_map(|object| object.owners.iter()).filter(move |reference| {
        let same_kind = || cx.kinds.of_owner(reference).is_some_and(|(kind, _)| kind == key.kind);
        reference.uid == key.uid && reference.name == owner.name && same_kind()
    })
}

fn holds_up(cx: &Context, agenda: &Agenda, cascade: Cascade, owner: (&Key, &Object), dependent: &Key) -> bool {
    let stage = agenda.stage(dependent);
    if cascade == Cascade::Orphan {
        return dependent != owner.0 && !matches!(stage, Some(Stage::Overtaken(_)));
    }
    // A dependent that does not block still gets its turn: if a finalizer held the owner afterwards, it would be spared.
    let untried = matches!(stage, Some(Stage::Queued | Stage::InFlight | Stage::Waiting))
        && cx.index.get(dependent).is_some_and(|object| !object.is_deleting());
    references(cx, dependent, owner).any(|reference| untried || reference.blocks())
}
