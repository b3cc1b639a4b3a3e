//! What has been asked and proved about owners that the index cannot vouch for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::verdict::Standing;
use crate::index::{Index, Key};
use crate::kinds::Kinds;
use crate::object::Cascade;
use crate::request::Presence;
use crate::restore::Verified;
use crate::time::{Backoff, Timers};
use crate::{KindId, Name, Object, OwnerRef, Resource, SyncState, Time, Uid};

/// A second DELETE can turn a foreground deletion into an orphaning one, so dependents go only on a recent GET of
/// their owner. It is renewed well before it lapses, so that a long cascade does not stall.
const CONFIRMATION_LAPSES: Duration = Duration::from_secs(1);
const CONFIRMATION_RENEWAL: Duration = Duration::from_millis(250);

/// A dependent needs the confirmations of all its owners at once. With many, the first would lapse before the last
/// came, for ever, so each owner beyond these few adds some time.
const FEW_OWNERS: usize = 10;
const TIME_PER_FURTHER_OWNER: Duration = Duration::from_millis(100);

/// An owner that no watch shows can go unnoticed, so it is polled.
const UNWATCHED_OWNER: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

/// Orders events and requests within one engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(u64);

impl Tick {
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// An owner as one reference describes it. All of it is the key: one malformed reference must not condemn another.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OwnerId {
    pub(crate) uid: Uid,
    group: Name,
    kind: Name,
    /// Empty for a cluster-scoped owner.
    pub(crate) namespace: Name,
    pub(crate) name: Name,
}

impl OwnerId {
    fn all_with(uid: &Uid) -> std::ops::Range<Self> {
        Self { uid: uid.clone(), ..Self::default() }..Self { uid: uid.successor(), ..Self::default() }
    }

    pub(crate) fn is_named_by(&self, dependent: &Object) -> bool {
        let names = |each: &OwnerRef| {
            (&each.uid, each.group(), &each.kind, &each.name) == (&self.uid, &self.group, &self.kind, &self.name)
        };
        (self.namespace.is_empty() || self.namespace == dependent.namespace) && dependent.owners.iter().any(names)
    }

    pub(crate) fn has_dependents(&self, index: &Index) -> bool {
        index.dependents(&self.uid).filter_map(|key| index.get(key)).any(|dependent| self.is_named_by(dependent))
    }

    pub(crate) fn named_by(reference: &OwnerRef, namespace: Name) -> Self {
        let (uid, name) = (reference.uid.clone(), reference.name.clone());
        Self { uid, group: reference.group().into(), kind: reference.kind.clone(), namespace, name }
    }

    pub(crate) fn of(resource: &Resource, object: &Object) -> Self {
        let (uid, namespace, name) = (object.uid.clone(), object.namespace.clone(), object.name.clone());
        Self { uid, group: resource.group.clone(), kind: resource.kind.clone(), namespace, name }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Finding {
    Nothing,
    Absent,
    /// It is absent, and was released before all of its dependents could be orphaned.
    Orphaned,
    Alive,
    Foreground {
        asked: Tick,
        at: Time,
    },
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    Idle,
    Due(Time),
    Queued,
    Sent(Tick, Time),
}

/// How an owner was proved absent.
#[derive(Clone, Copy)]
pub(crate) enum Absence {
    /// By a DELETED event of this revision, which came at this time.
    Event(u64, Time),
    /// By one from an aggregated API, whose store is its own.
    AggregatedEvent,
    Get,
}

struct Inquiry {
    kind: KindId,
    /// Once it is set, what is left to look up is the owner's [record](super::records).
    absence: Option<Absence>,
    finding: Finding,
    progress: Progress,
    attempts: u32,
    waiters: BTreeSet<Key>,
}

impl Inquiry {
    fn new(kind: KindId) -> Self {
        let (finding, progress) = (Finding::Nothing, Progress::Idle);
        Self { kind, absence: None, finding, progress, attempts: 0, waiters: BTreeSet::new() }
    }
}

/// What a GET is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    Owner,
    Record,
}

/// The dependents that must be judged again.
pub(crate) struct Wake {
    /// All dependents of this owner, if what is known of it has changed.
    pub(crate) dependents_of: Option<Uid>,
    pub(crate) waiters: BTreeSet<Key>,
}

#[derive(Default)]
pub(crate) struct Inquiries {
    table: BTreeMap<OwnerId, Inquiry>,
    timers: Timers<OwnerId>,
    /// The GETs that are to be scheduled.
    ready: Vec<(KindId, OwnerId)>,
}

impl Inquiries {
    /// Where an owner stands that was proved absent.
    pub(crate) fn of_absent(&self, id: &OwnerId) -> Option<Standing> {
        self.table.get(id).filter(|inquiry| inquiry.absence.is_some()).map(|inquiry| match inquiry.finding {
            Finding::Absent => Standing::Absent,
            Finding::Orphaned => Standing::Orphaning,
            _ => Standing::Unknown,
        })
    }

    /// Only an owner that was held by a finalizer can have been orphaning, and can have a record.
    pub(crate) fn record_deleted(&mut self, kind: KindId, id: OwnerId, absence: Absence, was_held: bool) {
        let (finding, progress) =
            if was_held { (Finding::Nothing, Progress::Queued) } else { (Finding::Absent, Progress::Idle) };
        self.ready.extend(was_held.then(|| (kind, id.clone())));
        self.table.insert(id, Inquiry { absence: Some(absence), finding, progress, ..Inquiry::new(kind) });
    }

    /// Where an owner stands by a live GET, for a dependent that has had its references since `known_since`.
    /// If that is not known yet, the GET is asked for, to be sent from `not_before`, and `dependent` waits for it.
    /// `unconfirmed` is how many of its owners need a GET.
    pub(crate) fn consult(
        &mut self,
        (now, not_before): (Time, Time),
        kind: KindId,
        id: OwnerId,
        (dependent, known_since, unconfirmed): (&Key, Tick, usize),
    ) -> Standing {
        let further = u32::try_from(unconfirmed.saturating_sub(FEW_OWNERS)).unwrap_or(u32::MAX);
        let extra = TIME_PER_FURTHER_OWNER.saturating_mul(further);
        let inquiry = self.table.entry(id.clone()).or_insert_with(|| Inquiry::new(kind));
        let (standing, ask) = match inquiry.finding {
            Finding::Absent => (Standing::Absent, false),
            Finding::Orphaned => (Standing::Orphaning, false),
            Finding::Alive => (Standing::Alive, false),
            Finding::Failed => (Standing::Unknown, false),
            Finding::Foreground { asked, at } if known_since < asked && now < at + CONFIRMATION_LAPSES + extra => {
                (Standing::Foreground, now >= at + CONFIRMATION_RENEWAL + extra)
            }
            Finding::Foreground { .. } | Finding::Nothing => (Standing::Pending, true),
        };
        if standing == Standing::Pending {
            inquiry.waiters.insert(dependent.clone());
        }
        if ask && inquiry.progress == Progress::Idle {
            if now < not_before {
                inquiry.progress = Progress::Due(not_before);
                self.timers.set(not_before, id);
            } else {
                inquiry.progress = Progress::Queued;
                self.ready.push((kind, id));
            }
        }
        standing
    }

    pub(crate) fn take_ready(&mut self, now: Time) -> Vec<(KindId, OwnerId)> {
        while let Some(id) = self.timers.pop_due(now) {
            if let Some(inquiry) = self.table.get_mut(&id) {
                inquiry.progress = Progress::Queued;
                self.ready.push((inquiry.kind, id));
            }
        }
        std::mem::take(&mut self.ready)
    }

    /// Marks a GET as sent, if it is still wanted.
    pub(crate) fn start(&mut self, now: Time, tick: Tick, kind: KindId, id: &OwnerId) -> Option<Subject> {
        let inquiry = self.table.get_mut(id).filter(|each| each.progress == Progress::Queued && each.kind == kind)?;
        inquiry.progress = Progress::Sent(tick, now);
        Some(if inquiry.absence.is_some() { Subject::Record } else { Subject::Owner })
    }

    /// Takes the reply to the GET that was sent at `tick`, unless the inquiry was forgotten meanwhile.
    pub(crate) fn finish(
        &mut self,
        now: Time,
        (tick, id): (Tick, OwnerId),
        presence: Presence,
        random: &mut fastrand::Rng,
    ) -> Option<Wake> {
        let inquiry = self.table.get_mut(&id)?;
        let at = match inquiry.progress {
            Progress::Sent(sent, at) if sent == tick => at,
            _ => return None,
        };
        let (finding, again) = match presence {
            Presence::Absent | Presence::Replaced if inquiry.absence.is_none() => {
                (inquiry.absence, inquiry.progress) = (Some(Absence::Get), Progress::Queued);
                // Whoever relied on the earlier finding is woken when the record has been looked up.
                if inquiry.finding != Finding::Nothing {
                    inquiry.finding = Finding::Failed;
                }
                self.ready.push((inquiry.kind, id));
                return None;
            }
            Presence::Absent => (Finding::Absent, None),
            Presence::Replaced => (Finding::Orphaned, None),
            Presence::Present(_) if inquiry.absence.is_some() => (Finding::Orphaned, None),
            // On a slow server a confirmation would lapse before it came, so a part of its life starts on arrival.
            Presence::Present(owner) if owner.cascade() == Some(Cascade::Foreground) => {
                let slow = now.since(at) > CONFIRMATION_LAPSES / 2;
                let again_slow = slow && inquiry.attempts > 0;
                inquiry.attempts = u32::from(slow);
                (Finding::Foreground { asked: tick, at: if again_slow { now } else { at } }, None)
            }
            Presence::Present(_) => (Finding::Alive, Some(UNWATCHED_OWNER.delay(inquiry.attempts, random))),
            Presence::Unknown(failure) => {
                let delay = Backoff::FAILURE.delay(inquiry.attempts, random);
                (Finding::Failed, Some(delay.max(failure.retry_after.unwrap_or_default())))
            }
        };
        let by_event = inquiry.absence.is_some() && inquiry.waiters.is_empty();
        let changed = std::mem::discriminant(&finding) != std::mem::discriminant(&inquiry.finding);
        let dependents_of = (changed && (inquiry.finding != Finding::Nothing || by_event)).then(|| id.uid.clone());
        let wake = Wake { dependents_of, waiters: std::mem::take(&mut inquiry.waiters) };
        (inquiry.finding, inquiry.progress) = (finding, Progress::Idle);
        if let Some(delay) = again {
            inquiry.attempts = inquiry.attempts.saturating_add(1);
            inquiry.progress = Progress::Due(now + delay);
            self.timers.set(now + delay, id);
        }
        Some(wake)
    }

    /// Forgets all that was learnt about one uid, and returns who was waiting for it.
    pub(crate) fn forget_owner(&mut self, uid: &Uid) -> Vec<Key> {
        self.forget(OwnerId::all_with(uid), |_, _| true).into_iter().flat_map(|wake| wake.waiters).collect()
    }

    /// Drops the inquiries about a uid that `concerned` picks, unless an indexed object or a waiter needs them.
    pub(crate) fn prune(&mut self, index: &Index, uid: &Uid, concerned: impl Fn(&OwnerId) -> bool) {
        self.forget(OwnerId::all_with(uid), |id, inquiry| {
            inquiry.waiters.is_empty() && concerned(id) && !id.has_dependents(index)
        });
    }

    /// Forgets each inquiry for which `doubted(kind, proved_absent)` holds.
    pub(crate) fn forget_where(&mut self, doubted: impl Fn(KindId, bool) -> bool) -> Vec<Wake> {
        self.forget(.., |_, inquiry| doubted(inquiry.kind, inquiry.absence.is_some()))
    }

    /// Forgets what a check for a restore has not verified, and every GET that could still bring an older answer.
    pub(crate) fn forget_unverified(&mut self, verified: &Verified, kinds: &Kinds) -> Vec<Wake> {
        let is_listing = |kind| kinds.get(kind).is_some_and(|kind| kind.state() == Some(&SyncState::Listing));
        self.forget(.., |id, inquiry| match inquiry.absence {
            _ if verified.revision.is_none() => true,
            Some(Absence::Event(revision, at)) => {
                let owner = Key { uid: id.uid.clone(), kind: inquiry.kind };
                at <= verified.as_of && !verified.includes_deletion(&owner, revision)
            }
            Some(Absence::AggregatedEvent) => is_listing(inquiry.kind),
            Some(Absence::Get) => true,
            None => matches!(inquiry.progress, Progress::Sent(..)) || inquiry.finding != Finding::Nothing,
        })
    }

    fn forget(
        &mut self,
        range: impl std::ops::RangeBounds<OwnerId>,
        chosen: impl Fn(&OwnerId, &Inquiry) -> bool,
    ) -> Vec<Wake> {
        let mut wakes = Vec::new();
        for (id, inquiry) in self.table.extract_if(range, |id, inquiry| chosen(id, inquiry)) {
            wakes.push(Wake { dependents_of: Some(id.uid.clone()), waiters: inquiry.waiters });
            if let Progress::Due(at) = inquiry.progress {
                self.timers.cancel(at, id);
            }
        }
        wakes
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub(crate) fn entries(&self) -> usize {
        self.table.len() + self.timers.len()
    }
}
