//! Owners that wait for the collector: when `orphan` and `foregroundDeletion` may be taken off.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::agenda::{Agenda, Stage};
use super::verdict::Verdict;
use super::{NAME, cycles, records};
use crate::barrier::{Answer, Depth, Effort, Gap, Ticket};
use crate::context::Context;
use crate::index::{Key, with_uid};
use crate::object::Cascade;
use crate::time::{Backoff, Timers, earliest};
use crate::waits::Topic;
use crate::{Edit, Failure, Name, Object, OwnerRef, Reason, Time, Uid};

/// Between barriers for one owner. The first delay lets the dependents that the last one found be dealt with.
const BARRIER_RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

const ORPHAN_WAITING: Topic = Topic::new(NAME, "OrphanWaiting").after(Duration::ZERO);
const DEPENDENT_WAITING: Topic = Topic::new(NAME, "WaitingForDependent");

/// The search for cycles reads every waiting owner, so changes are gathered for this long first.
const CYCLE_SEARCH_DELAY: Duration = Duration::from_millis(100);

/// With many owners the delay grows with their number, or a deep chain would be searched anew every few links.
const CYCLE_SEARCH_DELAY_EACH: Duration = Duration::from_micros(500);

/// Whether there can be dependents that the index does not show.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Proof {
    Needed,
    Asked(Ticket, Effort),
    Resting(Time),
    Complete,
    /// A kind is still unreadable and is waited for no longer. The owner may go once its record is stored.
    Unrecorded,
    Recorded,
}

struct Job {
    cascade: Cascade,
    namespace: Name,
    began: Time,
    proof: Proof,
    attempts: u32,
    /// What is unreadable, each with since when that has held up this owner.
    obstacles: BTreeMap<String, Time>,
    /// A dependent that it is waiting for. Only a change to that one has the rest looked at again.
    witness: Option<Key>,
    /// Owners that must stop waiting for this object, to break a cycle.
    unblock: BTreeSet<Uid>,
    /// The revision of the first live read that was ahead of the watch.
    read_ahead_at: Option<u64>,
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

    pub(super) fn is_orphaning(&self, uid: &Uid) -> bool {
        with_uid(&self.jobs, uid).any(|(_, job)| job.cascade == Cascade::Orphan)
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
            Some(_) => self.remove(cx, key),
            None => {}
        }
        let (Some(cascade), Some(object)) = (cascade, object) else { return };
        let (namespace, began, proof) = (object.namespace.clone(), cx.now, Proof::Needed);
        let (attempts, obstacles, witness, unblock, read_ahead_at) = Default::default();
        let job = Job { cascade, namespace, began, proof, attempts, obstacles, witness, unblock, read_ahead_at };
        self.jobs.insert(key.clone(), job);
        // At once, so that the barrier runs while the known dependents are dealt with.
        self.ask(cx, key);
    }

    fn remove(&mut self, cx: &mut Context, key: &Key) {
        self.set_witness(key, None);
        self.set_proof(key, Proof::Needed);
        self.jobs.remove(key);
        [ORPHAN_WAITING, DEPENDENT_WAITING].into_iter().for_each(|topic| cx.set_wait(key, topic, None));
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
        let until = cx.now + BARRIER_RETRY.delay(job.attempts, cx.random);
        job.attempts = job.attempts.saturating_add(1);
        self.set_proof(key, Proof::Resting(at_most_until.map_or(until, |limit| limit.min(until))));
    }

    fn ask(&mut self, cx: &mut Context, key: &Key) {
        let Some(job) = self.jobs.get(key) else { return };
        // Before an owner goes despite a gap, all else must have been read.
        let may_go = job.obstacles.values().any(|since| cx.now >= *since + self.orphan_wait);
        let effort = if may_go { Effort::Thorough } else { Effort::StopAtGap };
        let depth = if job.cascade == Cascade::Orphan { Depth::Dependents(effort) } else { Depth::UnsyncedDependents };
        let ticket = cx.barrier.ask(cx.now, depth, key.clone(), job.namespace.clone());
        self.set_proof(key, Proof::Asked(ticket, effort));
    }

    /// The owners that were waiting for this dependent.
    pub(super) fn take_waiting_for(&mut self, dependent: &Key) -> Vec<Key> {
        let first = (dependent.clone(), Key::FIRST);
        let pairs = self.witnesses.range(first..).take_while(|(witness, _)| witness == dependent);
        let owners: Vec<Key> = pairs.map(|(_, owner)| owner.clone()).collect();
        owners.iter().for_each(|owner| self.set_witness(owner, None));
        owners
    }

    /// What a waiting owner is ready for. `records` is how many of those are stored.
    pub(super) fn step(
        &mut self,
        cx: &mut Context,
        agenda: &Agenda,
        key: &Key,
        owner: &Object,
        records: usize,
    ) -> Verdict {
        let Some(job) = self.jobs.get_mut(key).filter(|job| Some(job.cascade) == owner.cascade()) else {
            return Verdict::Keep;
        };
        let (cascade, proof, is_precaution) = (job.cascade, job.proof, job.obstacles.is_empty());
        if owner.owners.iter().any(|reference| reference.blocks() && job.unblock.contains(&reference.uid)) {
            let unblock = |reference: &OwnerRef| OwnerRef {
                block_owner_deletion: if job.unblock.contains(&reference.uid) {
                    Some(false)
                } else {
                    reference.block_owner_deletion
                },
                ..reference.clone()
            };
            return Verdict::Write(Edit::Owners(owner.owners.iter().map(unblock).collect()), Reason::Cycle);
        }
        job.unblock.clear();
        // The proof relies on the owner's own watch, which may yet show that the orphaning has begun anew.
        let position = cx.kinds.get(key.kind).filter(|kind| kind.is_synced()).and_then(|kind| kind.position());
        let position = position.filter(|_| cascade == Cascade::Orphan).unwrap_or(u64::MAX);
        job.read_ahead_at = job.read_ahead_at.or(owner.revision().filter(|revision| *revision > position));
        let is_watch_behind = job.read_ahead_at.is_some_and(|revision| revision > position);

        // Dependents are queued in the index's order, so the last one is the last to be done.
        let holds = |dependent: &&Key| holds_up(cx, agenda, cascade, (key, owner), dependent);
        let witness = cx.index.dependents(&key.uid).rev().find(holds).cloned();
        let awaited = witness.as_ref().and_then(|each| Some((cx.kinds.resource(each.kind)?, cx.index.get(each)?)));
        let message =
            awaited.map(|(resource, dependent)| format!("waiting for its dependent {resource} {}", dependent.path()));
        cx.set_wait(key, DEPENDENT_WAITING, message);
        let waiting = witness.is_some();
        self.set_witness(key, witness);
        let reason = match proof {
            _ if waiting => return Verdict::Keep,
            Proof::Complete | Proof::Recorded | Proof::Unrecorded if is_watch_behind => {
                self.rest(cx, key, None);
                return Verdict::Keep;
            }
            Proof::Complete => Reason::DependentsDone,
            Proof::Recorded if is_precaution => Reason::DependentsDone,
            Proof::Recorded => Reason::OrphanWaitOver,
            Proof::Unrecorded => match records::name_to_store(cx.kinds, owner, records) {
                Ok(name) => return Verdict::Record(name),
                Err(_) if is_precaution => Reason::DependentsDone,
                Err(why) => {
                    cx.set_wait(key, ORPHAN_WAITING, Some(unrecordable(why)));
                    self.rest(cx, key, None);
                    return Verdict::Keep;
                }
            },
            _ => return Verdict::Keep,
        };
        let others = owner.finalizers.iter().filter(|finalizer| *finalizer != cascade.finalizer());
        Verdict::Write(Edit::Finalizers(others.cloned().collect()), reason)
    }

    pub(super) fn handle_recorded(&mut self, cx: &mut Context, key: &Key, failure: Option<&Failure>) {
        let Some(job) = self.jobs.get(key).filter(|job| job.proof == Proof::Unrecorded) else { return };
        // A record that is a mere precaution holds nothing up.
        let failure = failure.filter(|_| !job.obstacles.is_empty());
        cx.set_wait(key, ORPHAN_WAITING, failure.map(unrecordable));
        self.set_proof(key, if failure.is_some() { Proof::Unrecorded } else { Proof::Recorded });
    }

    /// Takes a barrier's answer, and says whether it was awaited. `records` is how many of those are stored.
    pub(super) fn handle_answer(&mut self, cx: &mut Context, answer: &Answer, records: usize) -> bool {
        let key = &answer.about;
        let Some(job) = self.jobs.get_mut(key) else { return false };
        let effort = match job.proof {
            Proof::Asked(ticket, effort) if ticket == answer.ticket => effort,
            _ => return false,
        };
        let gaps: Vec<&Gap> =
            answer.gaps.iter().filter(|gap| gap.holds_owners() && job.cascade == Cascade::Orphan).collect();
        let since = |gap: &Gap| job.obstacles.get(gap.subject()).copied().unwrap_or(cx.now);
        job.obstacles = gaps.iter().map(|gap| (gap.subject().into(), since(gap))).collect();
        let ends = job.obstacles.values().map(|since| *since + self.orphan_wait);
        let (first_end, last_end) = (ends.clone().min(), ends.max());
        let newest = gaps.iter().max_by_key(|gap| job.obstacles.get(gap.subject()));
        let message =
            newest.map(|gap| format!("waiting to orphan dependents that may exist but cannot be read: {gap}"));
        cx.set_wait(key, ORPHAN_WAITING, message);
        // Nobody waits for an API that seems to have gone, but it may yet come back with dependents.
        let takes_precaution =
            job.cascade == Cascade::Orphan && !answer.gaps.is_empty() && records::has_room_to_spare(records);
        match last_end {
            _ if !answer.found.is_empty() => self.rest(cx, key, None),
            None if takes_precaution => self.set_proof(key, Proof::Unrecorded),
            None => self.set_proof(key, Proof::Complete),
            Some(end) if end <= cx.now && effort == Effort::Thorough => self.set_proof(key, Proof::Unrecorded),
            Some(end) => {
                let next_end = first_end.filter(|first| *first > cx.now).unwrap_or(end);
                self.rest(cx, key, earliest([Some(next_end), Gap::first_end(&answer.gaps)]))
            }
        }
        true
    }

    /// Asks the barrier again for each owner that `chosen` picks.
    fn reopen(&mut self, cx: &mut Context, chosen: impl Fn(&Job) -> bool) {
        let keys: Vec<Key> = self.jobs.iter().filter(|(_, job)| chosen(job)).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.ask(cx, key));
    }

    /// A kind or an API may have become readable.
    pub(super) fn retry_resting(&mut self, cx: &mut Context) {
        self.reopen(cx, |job| matches!(job.proof, Proof::Resting(_)));
    }

    /// A kind that is no longer served leaves the index, with the dependents that an orphaning owner waits for.
    pub(super) fn doubt_orphan_proofs(&mut self, cx: &mut Context) {
        self.reopen(cx, |job| job.cascade == Cascade::Orphan);
    }

    /// The store may have been restored to before the dependents were dealt with.
    pub(super) fn doubt_proofs(&mut self, cx: &mut Context) {
        self.reopen(cx, |job| matches!(job.proof, Proof::Complete | Proof::Unrecorded | Proof::Recorded));
    }

    /// The owners that have something to do now.
    pub(super) fn handle_time(&mut self, cx: &mut Context) -> Vec<Key> {
        while let Some(key) = self.timers.pop_due(cx.now) {
            self.ask(cx, &key);
        }
        let mut due = Vec::new();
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

fn unrecordable(why: impl std::fmt::Display) -> String {
    format!("some dependents cannot be read, and it cannot be recorded that they are to be orphaned: {why}")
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
    let (stage, has_left) = (agenda.stage(dependent), agenda.has_left(dependent, &owner.0.uid));
    if cascade == Cascade::Orphan {
        return dependent != owner.0 && !has_left;
    }
    if has_left && cx.kinds.get(dependent.kind).is_some_and(|kind| !kind.is_synced()) {
        return false;
    }
    // A dependent that does not block still gets its turn: if a finalizer held the owner afterwards, it would be spared.
    let untried = matches!(stage, Some(Stage::Queued | Stage::InFlight | Stage::Waiting))
        && cx.index.get(dependent).is_some_and(|object| !object.is_deleting());
    references(cx, dependent, owner).any(|reference| untried || reference.blocks())
}
