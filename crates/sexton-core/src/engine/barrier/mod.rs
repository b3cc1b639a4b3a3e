//! The barrier proves that an owner has no more dependents, or that a namespace is empty.
//!
//! The index cannot prove that, because a watch may lag. So a controller submits a query, and the barrier refreshes
//! discovery and then reads each kind live. That is one round. Queries of one [`BarrierScope`] that wait at the same
//! time share a round. A round starts after its queries were submitted, so it sees everything that existed by then.

mod gap;
mod query;
mod read;
mod round;
mod spacing;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::gap::DiscoveryGaps;
pub(crate) use self::gap::ReadGap;
pub(crate) use self::query::{BarrierId, BarrierResult, BarrierScope, OnGap, OnWatchLag};
use self::read::{KindRead, Read, ReadQueue};
use self::round::{Phase, Round};
use self::spacing::Spacing;
use crate::engine::discovery::{DiscoveryPoller, Refresh};
use crate::engine::fair_queue::Slot;
use crate::engine::restore::RestoreOutcome;
use crate::model::{Catalog, Failure, Name, Reply, Request, Settings, Time, earliest};
use crate::store::{Index, Interruption, Kinds, ObjectKey, SyncState};

/// How long a round waits for discovery to list a new CRD before it reports the gap.
const DISCOVERY_LAG_TIMEOUT: Duration = Duration::from_secs(2);
const DISCOVERY_LAG_RETRY: Duration = Duration::from_millis(25);

/// How long a round waits for interrupted watches to resume. They need one round trip, and without them it would list.
const RESUME_TIMEOUT: Duration = Duration::from_secs(1);

/// The scope whose rounds are spaced: that of orphaning owners.
const SPACED_SCOPE: BarrierScope = BarrierScope::Dependents(OnGap::Stop);

/// A request of the barrier's that is in flight.
pub(crate) struct PendingRead {
    kind_read: KindRead,
    slot: Option<Slot>,
}

pub(crate) struct Barrier {
    issued: u64,
    /// The queries whose round has not started, as their empty results.
    waiting: BTreeMap<BarrierScope, Vec<BarrierResult>>,
    rounds: BTreeMap<BarrierScope, Round>,
    reads: ReadQueue,
    discovery_gaps: DiscoveryGaps,
    spacing: Option<Spacing>,
    finished: VecDeque<BarrierResult>,
    restore_checked_at: Time,
}

impl Barrier {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            issued: 0,
            waiting: BTreeMap::new(),
            rounds: BTreeMap::new(),
            reads: ReadQueue::new(),
            discovery_gaps: DiscoveryGaps::default(),
            spacing: settings.spaces_barriers.then(Spacing::default),
            finished: VecDeque::new(),
            restore_checked_at: Time::default(),
        }
    }

    /// Submits a query about an object. An empty `namespace` searches the whole cluster.
    ///
    /// The change that led to the query must have come through the watch of `about.kind`, because the round then
    /// trusts that watch.
    pub(crate) fn submit(&mut self, now: Time, scope: BarrierScope, about: ObjectKey, namespace: Name) -> BarrierId {
        self.issued += 1;
        let (barrier_id, (found, gaps, revision)) = (BarrierId(self.issued), Default::default());
        let result = BarrierResult { barrier_id, asked_at: now, about, namespace, found, gaps, revision };
        self.waiting.entry(scope).or_default().push(result);
        barrier_id
    }

    /// Starts the next round for orphaning owners at once, for an owner whose own work costs more than a round.
    pub(crate) fn skip_spacing(&mut self, now: Time) {
        self.spacing.iter_mut().for_each(|spacing| spacing.next_round_at = now);
    }

    /// Each scope that has queries and no round, with when its next round may start.
    fn idle_scopes(&self, kinds: &Kinds) -> Vec<(BarrierScope, Time)> {
        let starts_at = |scope: BarrierScope| {
            let is_resuming =
                kinds.watches().any(|(_, watch)| matches!(watch.interruption, Some(Interruption::Resuming(_))));
            let spaced = self.spacing.as_ref().and_then(|spacing| match scope {
                SPACED_SCOPE => Some(spacing.next_round_at),
                _ => spacing::gathers_until(scope, &self.waiting[&scope]),
            });
            is_resuming.then(|| self.restore_checked_at + RESUME_TIMEOUT).max(spaced).unwrap_or_default()
        };
        let idle = self.waiting.keys().filter(|scope| !self.rounds.contains_key(scope));
        idle.map(|scope| (*scope, starts_at(*scope))).collect()
    }

    /// Moves every round on, and starts one for each scope that has queries and no round.
    pub(crate) fn advance(&mut self, now: Time, discovery: &mut DiscoveryPoller, kinds: &Kinds, index: &Index) {
        self.end_rounds(now, kinds, index);
        for (scope, _) in self.idle_scopes(kinds).into_iter().filter(|(_, starts_at)| *starts_at <= now) {
            self.reads.timeouts.retain(|kind, _| kinds.get(*kind).is_some());
            self.issued += 1;
            let queries = self.waiting.remove(&scope).unwrap_or_default();
            let mut round = Round::new(now, BarrierId(self.issued), scope, queries);
            if scope.stops_at_gaps() && !kinds.stale.is_empty() {
                known_gaps(scope, kinds).for_each(|gap| round.record_gap("", &gap));
            } else if scope.needs_discovery() {
                if let Some(spacing) = self.spacing.as_mut().filter(|_| scope == SPACED_SCOPE) {
                    spacing.record_round(now, kinds.served().filter(|(_, kind)| round.reaches(kind)).count());
                }
                round.phase = Phase::Discovering(discovery.request_refresh(now, must_confirm(scope, discovery)));
            } else {
                round.start_reading(&mut self.reads.context(now, kinds, index));
            }
            self.rounds.insert(scope, round);
            self.end_rounds(now, kinds, index);
        }
    }

    fn end_rounds(&mut self, now: Time, kinds: &Kinds, index: &Index) {
        let mut cx = self.reads.context(now, kinds, index);
        for (_, round) in self.rounds.extract_if(.., |_, round| round.advance(&mut cx)) {
            self.finished.extend(round.into_results(kinds, index));
        }
    }

    /// Takes the outcome of a refresh of discovery, which `kinds` already reflects.
    pub(crate) fn handle_discovery(
        &mut self,
        now: Time,
        refresh: Refresh,
        catalog: Result<&Catalog, &Failure>,
        discovery: &mut DiscoveryPoller,
        kinds: &Kinds,
        index: &Index,
    ) {
        let gaps = match catalog {
            Ok(catalog) => self.discovery_gaps.of(now, catalog, refresh.confirms),
            Err(failure) => vec![ReadGap::Discovery(failure.clone())],
        };
        let is_transient =
            |gap: &ReadGap| matches!(gap, ReadGap::Undiscovered(_) | ReadGap::Discovery(Failure { status: None, .. }));
        for (scope, round) in &mut self.rounds {
            if !matches!(round.phase, Phase::Discovering(awaited) if awaited <= refresh.id) {
                continue;
            }
            let waited = now.since(round.began);
            if (catalog.is_ok() && !refresh.confirms && must_confirm(*scope, discovery))
                || (waited < DISCOVERY_LAG_TIMEOUT && gaps.iter().any(is_transient))
            {
                let retry_at = now + DISCOVERY_LAG_RETRY.max(waited / 2);
                round.phase = Phase::Discovering(discovery.request_refresh(retry_at, true));
                continue;
            }
            gaps.iter().for_each(|gap| round.record_gap("", gap));
            round.start_reading(&mut self.reads.context(now, kinds, index));
        }
    }

    /// Reads again whatever a restore check did not confirm.
    pub(crate) fn invalidate(&mut self, now: Time, outcome: &RestoreOutcome, kinds: &Kinds, index: &Index) {
        self.restore_checked_at = now;
        if outcome.revision.is_some() {
            let mut cx = self.reads.context(now, kinds, index);
            return self.rounds.values_mut().for_each(|round| round.invalidate(&mut cx, outcome));
        }
        for (scope, round) in std::mem::take(&mut self.rounds) {
            let cleared = |result| BarrierResult { found: Vec::new(), gaps: Vec::new(), revision: None, ..result };
            self.waiting.entry(scope).or_default().extend(round.results.into_iter().map(cleared));
        }
    }

    pub(crate) fn poll(&mut self, now: Time, kinds: &Kinds, index: &Index) -> Option<(PendingRead, Request)> {
        while let Some(kind_read) = self.reads.pop(now) {
            let Some(round) = self.rounds.get_mut(&kind_read.scope).filter(|round| round.awaits(&kind_read)) else {
                continue;
            };
            let Some(resource) = kinds.resource(kind_read.kind).cloned() else {
                let gone = Reply::Failed(gap::kind_went_away());
                round.handle_reply(&mut self.reads.context(now, kinds, index), kind_read, gone);
                continue;
            };
            let request = kind_read.read.request(resource);
            let takes_slot = !matches!(kind_read.read, Read::NextEvent(_));
            round.record_sent(now, kind_read.kind);
            let slot = takes_slot.then(|| self.reads.lists.occupy(now, kind_read.kind));
            return Some((PendingRead { kind_read, slot }, request));
        }
        None
    }

    pub(crate) fn handle_reply(
        &mut self,
        now: Time,
        PendingRead { kind_read, slot }: PendingRead,
        reply: Reply,
        kinds: &mut Kinds,
        index: &Index,
    ) {
        slot.into_iter().for_each(|slot| self.reads.lists.release(now, slot, &reply));
        match (&kind_read.read, &reply) {
            (Read::NextEvent(after), bookmark) if bookmark.revision().is_some() => {
                self.reads.record_bookmark();
                // Nothing changed between the two revisions, so the index is also right at the later one.
                if let Some(watch) = kinds.watch_mut(kind_read.kind).filter(|watch| watch.position >= Some(*after)) {
                    watch.position = watch.position.max(bookmark.revision());
                }
            }
            (Read::NextEvent(_), Reply::Page { objects, .. }) if objects.is_empty() => {
                self.reads.record_missing_bookmark(now);
            }
            _ => {}
        }
        if let Some(round) = self.rounds.get_mut(&kind_read.scope).filter(|round| round.awaits(&kind_read)) {
            round.handle_reply(&mut self.reads.context(now, kinds, index), kind_read, reply);
        }
    }

    pub(crate) fn pop_result(&mut self) -> Option<BarrierResult> {
        self.finished.pop_front()
    }

    pub(crate) fn next_deadline(&self, now: Time, kinds: &Kinds) -> Option<Time> {
        let start = self.idle_scopes(kinds).into_iter().map(|(_, starts_at)| starts_at).min();
        let rounds = self.rounds.values().map(|round| round.next_deadline(&self.reads, kinds));
        earliest(rounds.chain([start, self.reads.lists.next_deadline(now)]))
    }

    pub(crate) fn entries(&self) -> usize {
        self.waiting.len() + self.rounds.len() + self.reads.lists.depth() + self.finished.len()
    }
}

/// The gaps that are known without any request.
fn known_gaps(scope: BarrierScope, kinds: &Kinds) -> impl Iterator<Item = ReadGap> {
    let covered = kinds.served().filter(move |(id, kind)| scope.covers(*id, kind, kinds) && kind.resource.namespaced);
    let failing = covered.filter_map(|(_, kind)| match kind.state()? {
        SyncState::Failed(failure) => Some(ReadGap::List(kind.resource.clone(), failure.clone())),
        _ => None,
    });
    kinds.stale.iter().cloned().map(ReadGap::StaleGroup).chain(failing)
}

/// Whether a round compares discovery with a live list of CRDs. Foreground deletions are frequent, and a missed
/// dependent only breaks their order, so they do that only after a change.
fn must_confirm(scope: BarrierScope, discovery: &DiscoveryPoller) -> bool {
    scope != BarrierScope::UnsyncedDependents || discovery.is_unsettled()
}
