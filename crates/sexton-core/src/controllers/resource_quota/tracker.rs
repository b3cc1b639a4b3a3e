//! Works out the `status.used` to write for one quota.
//!
//! An entry is lowered to the index's count plus the charges in its [`Ledger`], which needs no read. Two things do
//! need a proof that the index is complete: charges from before the ledger was opened, and charges whose objects
//! never come.

use std::collections::BTreeMap;
use std::time::Duration;

use super::count::{Count, CountError, count};
use super::evaluator::Evaluator;
use super::ledger::{ADMISSION_TIME, Ledger};
use super::{NAME, QuotaKey};
use crate::engine::{BarrierId, BarrierResult, BarrierScope, Context, OnWatchLag, WaitType};
use crate::model::{Backoff, Name, Object, Quantity, Quota, Resource, ResourceList, Time};
use crate::store::KindId;

/// Admission raises the usage for a new object itself, so the recount can wait this long.
pub(super) const RAISE_DELAY: Duration = Duration::from_secs(1);

/// Between refunds while creates keep failing, unless the quota is full.
const REFUNDS: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(15) };

/// After a proof that failed or found the watch behind.
const PROOFS: Backoff = Backoff { longest: REFUNDS.longest, ..Backoff::FAILURE };

/// A step counts all that the namespace holds, so the pause before the next step grows with that.
const PAUSE_PER_OBJECT: Duration = Duration::from_micros(2);

const STALLED: WaitType = WaitType::new(NAME, "QuotaNotCounted");

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    Idle,
    Queued,
    Writing,
}

pub(super) struct Entry {
    pub(super) evaluator: Evaluator,
    ledger: Ledger,
    /// Since when every charge has been seen; `None` while the entry has no usage, and so admission charges none.
    opened_at: Option<Time>,
    /// Objects up to this revision may have been charged before the ledger was opened, or have had their refund.
    pays_after: Option<u64>,
}

/// The index will hold all that existed at `as_of`, once the watch has passed `revision`.
#[derive(Clone, Copy)]
struct Checkpoint {
    as_of: Time,
    revision: u64,
}

/// How complete the index is known to be for one kind in the quota's namespace.
#[derive(Default)]
struct KindFreshness {
    /// It holds all that existed at this time.
    as_of: Option<Time>,
    checkpoint: Option<Checkpoint>,
    query: Option<BarrierId>,
    not_before: Time,
    failures: u32,
    obstacle: Option<String>,
}

pub(super) struct QuotaTracker {
    pub(super) entries: BTreeMap<Name, Entry>,
    kinds: BTreeMap<KindId, KindFreshness>,
    /// A first usage needs a proof from after this.
    began: Time,
    pub(super) stage: Stage,
    wake_at: Time,
    /// Nothing starts before this.
    pub(super) not_before: Time,
    /// The index is known to be behind on the quota. The watch ends this wait; the time is a backstop.
    pub(super) outdated: Option<Time>,
    pub(super) attempts: u32,
    refunds: u32,
    refund_at: Time,
    /// The usage that was last sent.
    written: ResourceList,
    /// Its entry in the timers.
    pub(super) timer_at: Option<Time>,
}

impl QuotaTracker {
    pub(super) fn new(now: Time, quota: &Quota) -> Self {
        let mut tracker = Self {
            entries: BTreeMap::new(),
            kinds: BTreeMap::new(),
            began: now,
            stage: Stage::Idle,
            wake_at: now,
            not_before: now,
            outdated: None,
            attempts: 0,
            refunds: 0,
            refund_at: now,
            written: ResourceList::new(),
            timer_at: None,
        };
        tracker.reset(now, quota);
        tracker
    }

    /// Opens new ledgers, since charges may have been missed or mean something else now.
    pub(super) fn reset(&mut self, now: Time, quota: &Quota) {
        let open = |(name, evaluator): (Name, Evaluator)| {
            let opened_at = is_charged(quota, &name).then_some(now);
            (name, Entry { evaluator, ledger: Ledger::default(), opened_at, pays_after: None })
        };
        (self.entries, self.began, self.wake_at) = (quota.evaluators().into_iter().map(open).collect(), now, now);
        self.kinds.clear();
    }

    pub(super) fn wake_by(&mut self, at: Time) {
        self.wake_at = self.wake_at.min(at);
    }

    /// When there is next something to do.
    pub(super) fn due(&self) -> Time {
        self.wake_at.max(self.not_before).max(self.outdated.unwrap_or_default())
    }

    /// The quota's status has changed.
    pub(super) fn observe(&mut self, now: Time, written_at: u32, old: &Quota, new: &Quota) {
        let is_own_write = std::mem::take(&mut self.written) == new.used;
        for (name, entry) in &mut self.entries {
            let rise = old.used.get(name).zip(new.used.get(name)).map(|(old, new)| new.less(*old));
            if !(is_charged(old, name) && is_charged(new, name)) {
                (entry.ledger, entry.opened_at) = (Ledger::default(), is_charged(new, name).then_some(now));
                entry.pays_after = None;
            } else if let Some(rise) = rise.filter(|rise| !rise.is_zero()) {
                if entry.pays_after.is_none() || is_own_write {
                    entry.ledger.lose_track(now);
                }
                entry.ledger.charge(now, written_at, rise);
            }
        }
    }

    /// A list has shown objects of a kind, and those pay off no charge.
    pub(super) fn lose_track_of(&mut self, now: Time, resource: &Resource) {
        let measured = self.entries.values_mut().filter(|entry| entry.evaluator.measures(resource));
        measured.for_each(|entry| entry.ledger.lose_track(now));
    }

    /// A watch event has shown an object that adds `amount` to an entry.
    pub(super) fn pay(&mut self, now: Time, name: &Name, object: &Object, amount: Quantity) {
        let entry = self.entries.get_mut(name);
        if let Some(entry) = entry.filter(|entry| entry.pays_after.is_some() && object.revision() > entry.pays_after) {
            entry.ledger.pay(now, object.written_at, amount);
        }
    }

    /// Says whether the result was awaited.
    pub(super) fn handle_barrier_result(&mut self, cx: &mut Context, result: &BarrierResult, is_proof: bool) -> bool {
        let Some((id, freshness)) =
            self.kinds.iter_mut().find(|(_, freshness)| freshness.query == Some(result.barrier_id))
        else {
            return false;
        };
        let kind = cx.kinds.get(*id);
        let revision = result.revision.filter(|_| kind.is_some_and(|kind| kind.position().is_some()));
        freshness.query = None;
        freshness.obstacle = result.gaps.first().map(ToString::to_string);
        let is_complete = is_proof && freshness.obstacle.is_none() && result.found.is_empty();
        // If it is not, the watch is behind. The index is complete once the watch has reached this revision.
        let checkpoint = revision.filter(|_| !is_complete && freshness.obstacle.is_none());
        freshness.checkpoint =
            freshness.checkpoint.or(checkpoint.map(|revision| Checkpoint { as_of: result.asked_at, revision }));
        if is_complete {
            (freshness.as_of, freshness.failures) = (Some(result.asked_at), 0);
        } else if is_proof || checkpoint.is_none() {
            freshness.not_before = cx.now + PROOFS.delay(freshness.failures, cx.random);
            freshness.failures = freshness.failures.saturating_add(1);
        }
        let is_measured = |entry: &&mut Entry| kind.is_some_and(|kind| entry.evaluator.measures(&kind.resource));
        for entry in self.entries.values_mut().filter(is_measured) {
            match entry.opened_at.is_some_and(|at| at + ADMISSION_TIME <= result.asked_at) {
                // An object that came and went before the watch showed it must still pay, if its charge stays.
                true if is_complete
                    && entry.pays_after.and(revision).is_some()
                    && !entry.ledger.may_refund(result.asked_at) => {}
                true if is_complete => entry.pays_after = revision.and(entry.pays_after.max(revision)),
                true => entry.pays_after = entry.pays_after.or(checkpoint),
                false => {}
            }
        }
        self.wake_by(cx.now);
        true
    }

    /// The usage to write, if the status is to change. `submit` hands a query to the barrier.
    pub(super) fn step(
        &mut self,
        cx: &mut Context,
        id: &QuotaKey,
        quota: &Quota,
        period: Duration,
        mut submit: impl FnMut(&mut Context, BarrierScope) -> BarrierId,
    ) -> Option<ResourceList> {
        // Spread out, so that the quotas of one start-up do not stay in step.
        (self.wake_at, self.outdated) = (cx.now + period.mul_f64(1.0 - cx.random.f64() / 10.0), None);
        self.kinds.retain(|id, _| cx.kinds.get(*id).is_some());
        for (id, freshness) in &mut self.kinds {
            let position = cx.kinds.get(*id).and_then(|kind| kind.position());
            let passed = freshness.checkpoint.take_if(|checkpoint| position >= Some(checkpoint.revision));
            freshness.as_of = freshness.as_of.max(passed.map(|checkpoint| checkpoint.as_of));
            freshness.failures *= u32::from(passed.is_none());
        }

        let mut used = quota.used.clone();
        used.retain(|name, _| quota.hard.contains_key(name));
        let (mut queries, mut obstacle, mut objects) = (Vec::new(), None, 0);
        for name in self.entries.keys().cloned().collect::<Vec<_>>() {
            match count(cx, &id.namespace, quota, &name, &self.entries[&name].evaluator) {
                Ok(count) => {
                    objects += count.objects;
                    count.expires_at.into_iter().for_each(|at| self.wake_by(at));
                    let usage = self.usage_of(cx, quota, &name, &count, &mut queries);
                    used.extend(usage.map(|usage| (name, usage)));
                }
                Err(CountError::Unsynced(why)) => obstacle = Some(format!("{name} is not kept up to date: {why}")),
                Err(CountError::Unserved) => {}
            }
        }
        self.not_before =
            cx.now + PAUSE_PER_OBJECT.saturating_mul(u32::try_from(objects / 1000 * 1000).unwrap_or(u32::MAX));

        // A proof comes first, since it gives the revision too.
        queries.sort();
        let mut is_proving = false;
        for (scope, from) in queries {
            let (BarrierScope::Unindexed(kind, _) | BarrierScope::Revision(kind)) = scope else { continue };
            let freshness = self.kinds.entry(kind).or_default();
            let why = freshness.obstacle.as_deref().or((freshness.failures > 0).then_some("a watch is behind"));
            obstacle = obstacle.or(why.map(|why| format!("its usage cannot be confirmed: {why}")));
            is_proving |= scope == BarrierScope::Unindexed(kind, OnWatchLag::List) && freshness.obstacle.is_none();
            match from.max(freshness.not_before) {
                _ if freshness.query.is_some() => {}
                at if at <= cx.now => freshness.query = Some(submit(cx, scope)),
                at => self.wake_at = self.wake_at.min(at),
            }
        }
        cx.set_wait(&id.object, STALLED, obstacle);
        // Admission refuses all that an enforced entry without a usage measures, so the two are written together.
        let lacks_usage =
            self.entries.keys().any(|name| !used.contains_key(name) && !quota.enforced.contains_key(name));
        let is_due = (used != quota.used || quota.enforced != quota.hard) && !(is_proving && lacks_usage);
        is_due.then_some(used).inspect(|used| self.written.clone_from(used))
    }

    /// What one entry's usage should be, and which barrier queries it needs from when.
    fn usage_of(
        &mut self,
        cx: &mut Context,
        quota: &Quota,
        name: &Name,
        count: &Count,
        queries: &mut Vec<(BarrierScope, Time)>,
    ) -> Option<Quantity> {
        let entry = self.entries.get_mut(name)?;
        let as_of = |kind: &KindId| self.kinds.get(kind).and_then(|freshness| freshness.as_of);
        let complete_as_of = count.kinds.iter().map(as_of).min().flatten();
        let mut prove = |needed: Time, from: Time, on_lag| {
            let unproved = count.kinds.iter().filter(|kind| as_of(kind) < Some(needed));
            queries.extend(unproved.map(|kind| (BarrierScope::Unindexed(*kind, on_lag), from.max(needed))));
        };
        let Some(used) = quota.used.get(name).copied() else {
            // Taken from an index that lags, a first usage would be too low.
            prove(self.began, self.began, OnWatchLag::List);
            return (complete_as_of >= Some(self.began)).then_some(count.total);
        };
        let settled_from = entry.opened_at.unwrap_or(self.began) + ADMISSION_TIME;
        complete_as_of.into_iter().for_each(|as_of| entry.ledger.refund(as_of));
        let is_settled = complete_as_of >= Some(settled_from);
        let usage = if is_settled { used.min(count.total + entry.ledger.outstanding()) } else { used }.max(count.total);

        match entry.ledger.refundable_from() {
            _ if usage == count.total => {
                // No refund is owed, but charges must not pile up.
                if let Some(from) = entry.ledger.refundable_from() {
                    prove(from, from + REFUNDS.longest, OnWatchLag::Wait);
                }
            }
            Some(from) if is_settled => {
                let is_full = quota.hard.get(name).and_then(|hard| hard.parse().ok()).is_some_and(|hard| usage >= hard);
                let paused_until = if is_full { cx.now } else { self.refund_at };
                prove(from, paused_until, OnWatchLag::Wait);
                if from.max(paused_until) <= cx.now && self.refund_at <= cx.now {
                    self.refunds =
                        if cx.now.since(self.refund_at) > REFUNDS.longest { 0 } else { self.refunds.saturating_add(1) };
                    self.refund_at = cx.now + REFUNDS.delay(self.refunds, cx.random);
                }
            }
            _ => prove(settled_from, settled_from, OnWatchLag::Wait),
        }
        // All quotas share this cheap read. Each object after its revision pays off a charge, which needs no more reads.
        let (kind, has_revisions) =
            (count.kinds[0], cx.kinds.get(count.kinds[0]).is_some_and(|kind| kind.position().is_some()));
        if entry.pays_after.is_none() && entry.opened_at.is_some() && has_revisions {
            queries.push((BarrierScope::Revision(kind), settled_from));
        }
        Some(usage)
    }
}

/// Whether admission charges creates to an entry.
fn is_charged(quota: &Quota, name: &Name) -> bool {
    quota.enforced.contains_key(name) && quota.used.contains_key(name)
}
