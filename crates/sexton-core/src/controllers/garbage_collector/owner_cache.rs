//! Live lookups of owners, and the proofs that owners are absent.
//!
//! An owner gets an entry when the index lacks it, shows it in foreground deletion, or saw it deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::owner_id::OwnerId;
use super::verdict::OwnerState;
use crate::engine::{RestoreOutcome, Timers};
use crate::model::{Backoff, Cascade, Presence, Time, Uid};
use crate::store::{Index, KindId, Kinds, ObjectKey, SyncState};

/// A second DELETE can turn a foreground deletion into an orphaning one, so dependents are deleted only after a
/// recent GET of their owner. That GET is repeated well before it expires, so that a long cascade does not stall.
const CONFIRMATION_TTL: Duration = Duration::from_secs(1);
const CONFIRMATION_RENEWAL: Duration = Duration::from_millis(250);

/// A dependent needs the confirmations of all its owners at once. With many, the first would always expire before
/// the last came, so each owner beyond these few adds some time.
pub(super) const FEW_OWNERS: usize = 10;
const TIME_PER_FURTHER_OWNER: Duration = Duration::from_millis(100);

/// An owner that no watch shows can go unnoticed, so it is polled.
const UNWATCHED_OWNER: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

/// A logical clock, which says whether a GET was sent before or after a watch event came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(u64);

impl Sequence {
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum LookupResult {
    /// No GET has been answered yet.
    Nothing,
    Absent,
    /// It is absent, and was released before all of its dependents could be orphaned.
    Orphaned,
    Alive,
    Foreground {
        asked: Sequence,
        at: Time,
    },
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum LookupStage {
    Idle,
    Due(Time),
    Queued,
    Sent(Sequence, Time),
}

/// How an owner was proved absent.
#[derive(Clone, Copy)]
pub(crate) enum Absence {
    /// By a DELETED event of this revision, which came at this time.
    Event(u64, Time),
    /// By a DELETED event from an aggregated API, which does not use this etcd.
    AggregatedEvent,
    Get,
}

struct CachedOwner {
    kind: KindId,
    /// Once it is set, what is left to look up is the owner's [record](super::orphan_records).
    absence: Option<Absence>,
    result: LookupResult,
    stage: LookupStage,
    attempts: u32,
    waiters: BTreeSet<ObjectKey>,
}

impl CachedOwner {
    fn new(kind: KindId) -> Self {
        let (result, stage) = (LookupResult::Nothing, LookupStage::Idle);
        Self { kind, absence: None, result, stage, attempts: 0, waiters: BTreeSet::new() }
    }
}

/// An owner whose state only a GET can tell.
pub(crate) struct Lookup {
    pub(crate) kind: KindId,
    pub(crate) id: OwnerId,
    /// The GET is not sent before this.
    pub(crate) not_before: Time,
}

/// The dependent that needs a [`Lookup`].
#[derive(Clone, Copy)]
pub(crate) struct Waiter<'a> {
    pub(crate) key: &'a ObjectKey,
    /// Since when it has had its current references. Only a later GET confirms a foreground deletion for it.
    pub(crate) known_since: Sequence,
    /// How many of its owners need a GET.
    pub(crate) unconfirmed_owners: usize,
}

/// What a GET is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LookupTarget {
    Owner,
    Record,
}

/// The dependents that must be judged again.
pub(crate) struct Requeue {
    /// All dependents of this owner, if what is known of it has changed.
    pub(crate) dependents_of: Option<Uid>,
    pub(crate) waiters: BTreeSet<ObjectKey>,
}

#[derive(Default)]
pub(crate) struct OwnerCache {
    table: BTreeMap<OwnerId, CachedOwner>,
    timers: Timers<OwnerId>,
    /// The GETs that are to be scheduled.
    ready: Vec<(KindId, OwnerId)>,
    awaited: AwaitedCounts,
}

/// In how many entries each dependent is a waiter.
#[derive(Default)]
struct AwaitedCounts(BTreeMap<ObjectKey, usize>);

impl AwaitedCounts {
    fn release(&mut self, waiters: &BTreeSet<ObjectKey>) {
        for waiter in waiters {
            match self.0.get_mut(waiter) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.0.remove(waiter),
            }
        }
    }
}

impl OwnerCache {
    /// The state of an owner, if it was proved absent.
    pub(crate) fn state_if_absent(&self, id: &OwnerId) -> Option<OwnerState> {
        self.table.get(id).filter(|cached| cached.absence.is_some()).map(|cached| match cached.result {
            LookupResult::Absent => OwnerState::Absent,
            LookupResult::Orphaned => OwnerState::Orphaning,
            _ => OwnerState::Unknown,
        })
    }

    /// Only an owner that was held by a finalizer can have been orphaning, and can have a record.
    pub(crate) fn record_deleted(&mut self, kind: KindId, id: OwnerId, absence: Absence, was_held: bool) {
        let (result, stage) = if was_held {
            (LookupResult::Nothing, LookupStage::Queued)
        } else {
            (LookupResult::Absent, LookupStage::Idle)
        };
        self.ready.extend(was_held.then(|| (kind, id.clone())));
        self.table.insert(id, CachedOwner { absence: Some(absence), result, stage, ..CachedOwner::new(kind) });
    }

    /// An owner's state by a live GET. If there is no answer yet, this schedules the GET and returns `Pending`.
    pub(crate) fn state_or_request(&mut self, now: Time, lookup: Lookup, waiter: Waiter) -> OwnerState {
        let (Lookup { kind, id, not_before }, known_since) = (lookup, waiter.known_since);
        let further = u32::try_from(waiter.unconfirmed_owners.saturating_sub(FEW_OWNERS)).unwrap_or(u32::MAX);
        let extra = TIME_PER_FURTHER_OWNER.saturating_mul(further);
        let cached = self.table.entry(id.clone()).or_insert_with(|| CachedOwner::new(kind));
        let (state, ask) = match cached.result {
            LookupResult::Absent => (OwnerState::Absent, false),
            LookupResult::Orphaned => (OwnerState::Orphaning, false),
            LookupResult::Alive => (OwnerState::Alive, false),
            LookupResult::Failed => (OwnerState::Unknown, false),
            LookupResult::Foreground { asked, at } if known_since < asked && now < at + CONFIRMATION_TTL + extra => {
                (OwnerState::Foreground, now >= at + CONFIRMATION_RENEWAL + extra)
            }
            LookupResult::Foreground { .. } | LookupResult::Nothing => (OwnerState::Pending, true),
        };
        if state == OwnerState::Pending && cached.waiters.insert(waiter.key.clone()) {
            *self.awaited.0.entry(waiter.key.clone()).or_default() += 1;
        }
        if ask && cached.stage == LookupStage::Idle {
            if now < not_before {
                cached.stage = LookupStage::Due(not_before);
                self.timers.set(not_before, id);
            } else {
                cached.stage = LookupStage::Queued;
                self.ready.push((kind, id));
            }
        }
        state
    }

    /// Whether it is still to be requeued by many lookups, so that judging it after each would take quadratic time.
    pub(crate) fn has_many_lookups_for(&self, dependent: &ObjectKey) -> bool {
        self.awaited.0.get(dependent).is_some_and(|count| *count > FEW_OWNERS)
    }

    pub(crate) fn take_ready(&mut self, now: Time) -> Vec<(KindId, OwnerId)> {
        while let Some(id) = self.timers.pop_due(now) {
            if let Some(cached) = self.table.get_mut(&id) {
                cached.stage = LookupStage::Queued;
                self.ready.push((cached.kind, id));
            }
        }
        std::mem::take(&mut self.ready)
    }

    /// Marks a GET as sent, if it is still wanted.
    pub(crate) fn start(&mut self, now: Time, sequence: Sequence, kind: KindId, id: &OwnerId) -> Option<LookupTarget> {
        let cached = self.table.get_mut(id).filter(|each| each.stage == LookupStage::Queued && each.kind == kind)?;
        cached.stage = LookupStage::Sent(sequence, now);
        Some(if cached.absence.is_some() { LookupTarget::Record } else { LookupTarget::Owner })
    }

    /// Takes the reply to the GET that was sent at `sequence`, unless the entry was dropped meanwhile.
    pub(crate) fn finish(
        &mut self,
        now: Time,
        sequence: Sequence,
        id: OwnerId,
        presence: Presence,
        random: &mut fastrand::Rng,
    ) -> Option<Requeue> {
        let cached = self.table.get_mut(&id)?;
        let at = match cached.stage {
            LookupStage::Sent(sent, at) if sent == sequence => at,
            _ => return None,
        };
        let (result, again) = match presence {
            Presence::Absent | Presence::Replaced if cached.absence.is_none() => {
                (cached.absence, cached.stage) = (Some(Absence::Get), LookupStage::Queued);
                // The dependents that relied on the earlier result are requeued once the record has been looked up.
                if cached.result != LookupResult::Nothing {
                    cached.result = LookupResult::Failed;
                }
                self.ready.push((cached.kind, id));
                return None;
            }
            Presence::Absent => (LookupResult::Absent, None),
            Presence::Replaced => (LookupResult::Orphaned, None),
            Presence::Present(_) if cached.absence.is_some() => (LookupResult::Orphaned, None),
            // On a slow server a confirmation would expire before it came. After two slow ones, count from arrival.
            Presence::Present(owner) if owner.cascade() == Some(Cascade::Foreground) => {
                let slow = now.since(at) > CONFIRMATION_TTL / 2;
                let again_slow = slow && cached.attempts > 0;
                cached.attempts = u32::from(slow);
                (LookupResult::Foreground { asked: sequence, at: if again_slow { now } else { at } }, None)
            }
            Presence::Present(_) => (LookupResult::Alive, Some(UNWATCHED_OWNER.delay(cached.attempts, random))),
            Presence::Unknown(failure) => {
                (LookupResult::Failed, Some(Backoff::FAILURE.delay_after(&failure, cached.attempts, random)))
            }
        };
        let by_event = cached.absence.is_some() && cached.waiters.is_empty();
        let changed = std::mem::discriminant(&result) != std::mem::discriminant(&cached.result);
        let dependents_of = (changed && (cached.result != LookupResult::Nothing || by_event)).then(|| id.uid.clone());
        self.awaited.release(&cached.waiters);
        let requeue = Requeue { dependents_of, waiters: std::mem::take(&mut cached.waiters) };
        (cached.result, cached.stage) = (result, LookupStage::Idle);
        if let Some(delay) = again {
            cached.attempts = cached.attempts.saturating_add(1);
            cached.stage = LookupStage::Due(now + delay);
            self.timers.set(now + delay, id);
        }
        Some(requeue)
    }

    /// Forgets all that was learnt about one uid, and returns who was waiting for it.
    pub(crate) fn forget_owner(&mut self, uid: &Uid) -> Vec<ObjectKey> {
        self.forget(OwnerId::all_with(uid), |_, _| true).into_iter().flat_map(|requeue| requeue.waiters).collect()
    }

    /// Drops the entries for a uid that `concerned` picks, unless an indexed object or a waiter needs them.
    pub(crate) fn prune(&mut self, index: &Index, uid: &Uid, concerned: impl Fn(&OwnerId) -> bool) {
        self.forget(OwnerId::all_with(uid), |id, cached| {
            cached.waiters.is_empty() && concerned(id) && !id.has_dependents(index)
        });
    }

    /// Drops each entry for which `is_invalid(kind, proved_absent)` holds.
    pub(crate) fn forget_where(&mut self, is_invalid: impl Fn(KindId, bool) -> bool) -> Vec<Requeue> {
        self.forget(.., |_, cached| is_invalid(cached.kind, cached.absence.is_some()))
    }

    /// Drops what a restore check did not confirm, and every GET that could still bring an older answer.
    pub(crate) fn forget_unconfirmed(&mut self, outcome: &RestoreOutcome, kinds: &Kinds) -> Vec<Requeue> {
        let is_listing = |kind| kinds.get(kind).is_some_and(|kind| kind.state() == Some(&SyncState::Listing));
        self.forget(.., |id, cached| match cached.absence {
            _ if outcome.revision.is_none() => true,
            Some(Absence::Event(revision, at)) => {
                let owner = ObjectKey { uid: id.uid.clone(), kind: cached.kind };
                at <= outcome.as_of && !outcome.includes_deletion(&owner, revision)
            }
            Some(Absence::AggregatedEvent) => is_listing(cached.kind),
            Some(Absence::Get) => true,
            None => matches!(cached.stage, LookupStage::Sent(..)) || cached.result != LookupResult::Nothing,
        })
    }

    fn forget(
        &mut self,
        range: impl std::ops::RangeBounds<OwnerId>,
        chosen: impl Fn(&OwnerId, &CachedOwner) -> bool,
    ) -> Vec<Requeue> {
        let mut requeues = Vec::new();
        for (id, cached) in self.table.extract_if(range, |id, cached| chosen(id, cached)) {
            self.awaited.release(&cached.waiters);
            requeues.push(Requeue { dependents_of: Some(id.uid.clone()), waiters: cached.waiters });
            if let LookupStage::Due(at) = cached.stage {
                self.timers.cancel(at, id);
            }
        }
        requeues
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub(crate) fn entries(&self) -> usize {
        self.table.len() + self.timers.len() + self.awaited.0.len()
    }
}
