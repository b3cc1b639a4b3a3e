//! Keeping one quota's status true.

use std::collections::BTreeMap;
use std::time::Duration;

use super::glances::Glances;
use super::ledger::Ledger;
use super::usage::{Amounts, Meter, Quota, Usage};
use crate::context::Context;
use crate::time::{Backoff, earliest};
use crate::{KindId, Name, Object, Shape, Time};

/// Admission charges for a new object itself, so a check that it did is in no hurry.
pub(super) const RAISE_DELAY: Duration = Duration::from_secs(1);

/// Under steady churn, lists for one quota take at most a fifth of the time.
const LIST_PAUSE_FACTOR: u32 = 4;
const LONGEST_LIST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    Idle,
    Queued,
    /// With this many lists to go.
    Listing(usize),
    Writing,
}

/// The sums of live lists.
pub(super) struct Census {
    pub(super) serial: u64,
    pub(super) began: Time,
    /// Each entry that is being counted, and its kind. A kind whose list fails is taken out.
    pub(super) entries: BTreeMap<Name, (KindId, crate::Quantity)>,
    pub(super) failed: bool,
}

pub(super) enum Step {
    List(BTreeMap<KindId, Shape>),
    Write(Amounts),
    Rest,
}

pub(super) struct Job {
    pub(super) meters: Vec<(Name, Meter)>,
    pub(super) stage: Stage,
    pub(super) ledger: Ledger,
    pub(super) census: Option<Census>,
    /// When entries may next be lowered, and when they are next checked for being too low.
    pub(super) recount_at: Time,
    pub(super) raise_at: Option<Time>,
    /// Nothing starts before this.
    pub(super) not_before: Time,
    /// The index is known to be behind on the quota. The watch ends this wait; the time is a backstop.
    pub(super) outdated: Option<Time>,
    pub(super) glances: Glances,
    pub(super) attempts: u32,
    /// Its entry in the timers.
    pub(super) alarm: Option<Time>,
}

impl Job {
    pub(super) fn new(now: Time, quota: &Quota) -> Self {
        Self {
            meters: quota.meters(),
            stage: Stage::Idle,
            ledger: Ledger::new(now),
            census: None,
            recount_at: now,
            raise_at: None,
            not_before: now,
            outdated: None,
            glances: Glances::default(),
            attempts: 0,
            alarm: None,
        }
    }

    pub(super) fn recount_by(&mut self, at: Time) {
        self.recount_at = self.recount_at.min(at);
    }

    /// When there is next something to do.
    pub(super) fn due(&self) -> Time {
        let wanted = earliest([Some(self.recount_at), self.raise_at, self.census.as_ref().map(|census| census.began)]);
        let possible = self.not_before.max(self.outdated.unwrap_or_default());
        wanted.unwrap_or_default().max(possible)
    }

    pub(super) fn back_off(&mut self, cx: &mut Context) -> Time {
        self.attempts = self.attempts.saturating_add(1);
        cx.now + Backoff::FAILURE.delay(self.attempts - 1, cx.random)
    }

    /// The index's count for each entry whose kind is synced in enough detail. The others stall.
    fn count(&mut self, cx: &Context, object: &Object, quota: &Quota) -> (Amounts, BTreeMap<Name, (KindId, Shape)>) {
        let (mut amounts, mut sources) = (Amounts::new(), BTreeMap::new());
        for (name, meter) in &self.meters {
            let Some((id, kind)) = cx.kinds.find(&meter.group, &meter.plural) else { continue };
            let detailed =
                kind.watch.as_ref().is_some_and(|watch| meter.shape == Shape::Metadata || watch.shape == meter.shape);
            if !(meter.measures(&kind.resource) && kind.is_synced() && detailed) {
                continue;
            }
            let total = amounts.entry(name.clone()).or_default();
            for each in cx.index.of_kind_in(&object.namespace, id) {
                *total += quota.charge(cx.now, meter, each);
                let lapses_at = Usage::of(each).and_then(|usage| usage.lapses_at).filter(|at| *at > cx.now);
                self.recount_at = self.recount_at.min(lapses_at.unwrap_or(self.recount_at));
            }
            sources.insert(name.clone(), (id, meter.shape));
        }
        (amounts, sources)
    }

    pub(super) fn step(
        &mut self,
        cx: &mut Context,
        (object, quota): (&Object, &Quota),
        period: Duration,
        serial: u64,
    ) -> Step {
        let recount = self.census.is_none() && self.recount_at <= cx.now;
        if recount {
            // Spread out, so that the quotas of one start-up do not stay in step.
            self.recount_at = cx.now + period.mul_f64(1.0 - cx.random.f64() / 10.0);
        }
        (self.raise_at, self.outdated) = (None, None);
        let (indexed, sources) = self.count(cx, object, quota);

        // A first value needs a list too: taken from an index that lags, it would be too low.
        let doubtful = |name: &Name| quota.used.get(name).is_none_or(|used| Some(used) > indexed.get(name));
        let to_list: BTreeMap<_, _> = sources.into_iter().filter(|(name, _)| recount && doubtful(name)).collect();
        if !to_list.is_empty() {
            let mut shapes = BTreeMap::new();
            for (kind, shape) in to_list.values() {
                shapes.entry(*kind).and_modify(|most: &mut Shape| *most = (*most).max(*shape)).or_insert(*shape);
            }
            let entries = to_list.into_iter().map(|(name, (kind, _))| (name, (kind, 0.into()))).collect();
            self.census = Some(Census { serial, began: cx.now, entries, failed: false });
            return Step::List(shapes);
        }

        let used = self.settle(cx, quota, &indexed);

        if used == quota.used && quota.enforced == quota.hard {
            self.end_census(cx);
            return Step::Rest;
        }
        Step::Write(used)
    }

    fn settle(&mut self, cx: &mut Context, quota: &Quota, indexed: &Amounts) -> Amounts {
        let mut used = quota.used.clone();
        used.retain(|name, _| quota.hard.contains_key(name));
        let mut surplus = false;
        for (name, indexed) in indexed {
            let live = self.census.as_ref().and_then(|census| Some((census.entries.get(name)?.1, census.began)));
            let value = match (live, used.get(name).copied()) {
                (Some(live), Some(before)) => self.ledger.floor(name, before, live).max(live.0).max(*indexed),
                (Some(live), None) => live.0.max(*indexed),
                (None, Some(before)) => before.max(*indexed),
                (None, None) => continue,
            };
            surplus |= live.is_some() && value != *indexed;
            used.insert(name.clone(), value);
        }
        if surplus || self.census.as_ref().is_some_and(|census| census.failed) {
            let again = if surplus { self.ledger.quiet_from().max(self.back_off(cx)) } else { self.back_off(cx) };
            self.recount_by(again);
        } else if self.census.is_some() {
            self.attempts = 0;
        }
        used
    }

    pub(super) fn end_census(&mut self, cx: &Context) {
        if let Some(census) = self.census.take().filter(|_| self.recount_at <= cx.now) {
            self.not_before =
                cx.now + cx.now.since(census.began).saturating_mul(LIST_PAUSE_FACTOR).min(LONGEST_LIST_PAUSE);
        }
    }
}
