//! Proving that there are none: a reading of discovery, then a live read of each kind.
//!
//! Questions of one [`BarrierScope`] that are waiting at the same time share a round. A round starts after its questions
//! were asked, so it sees everything that existed by then.

mod gap;
mod query;
mod round;
mod spacing;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::gap::DiscoveryGaps;
use self::round::{KindRead, Phase, Read, Round};
use self::spacing::Spacing;

pub(crate) use self::gap::ReadGap;
pub(crate) use self::query::{BarrierId, BarrierResult, BarrierScope, OnGap, OnWatchLag};
use crate::engine::discovery::{DiscoveryPoller, RefreshId};
use crate::engine::fair_queue::{FairQueue, Slot};
use crate::engine::restore::RestoreOutcome;
use crate::model::{Catalog, Failure, Name, Reply, Request, Settings, Shape, Time, earliest};
use crate::store::{Index, Interruption, KindId, Kinds, ObjectKey, SyncState};

/// Lists mostly wait for the server's cache to catch up, so many run at once.
const CONCURRENT_LISTS: usize = 32;

/// How long a round waits for discovery to list a new CRD before it reports the gap.
const DISCOVERY_LAG_TIMEOUT: Duration = Duration::from_secs(2);
const DISCOVERY_LAG_RETRY: Duration = Duration::from_millis(25);

/// Watches resume within a round trip, and a round that started before that would list their kinds.
const RESUME_TIMEOUT: Duration = Duration::from_secs(1);

/// On etcd 3.4 a quiet kind gets no bookmark. A server that has never given one is asked again after this long.
const NO_BOOKMARKS_TIME: Duration = Duration::from_secs(3600);

/// The requests of all rounds, and what they have taught about the server.
struct ReadQueue {
    lists: FairQueue<KindRead>,
    /// They only wait, and cost the server nothing meanwhile, so they take no slot.
    watches: VecDeque<KindRead>,
    /// The kinds whose last read failed, with how often it ran out of time.
    timeouts: BTreeMap<KindId, u32>,
    has_given_bookmarks: bool,
    no_bookmarks_until: Time,
}

impl ReadQueue {
    fn push(&mut self, now: Time, kind_read: KindRead) {
        match &kind_read.read {
            Read::NextEvent(_) => self.watches.push_back(kind_read),
            Read::Revision => self.lists.push(now, &Name::default(), kind_read.kind, kind_read),
            Read::List(listing) => self.lists.push(now, &listing.namespace.clone(), kind_read.kind, kind_read),
        }
    }

    fn expects_bookmarks(&self, now: Time) -> bool {
        self.has_given_bookmarks || self.no_bookmarks_until <= now
    }
}

/// A probe in flight.
pub(crate) struct PendingRead {
    kind_read: KindRead,
    slot: Option<Slot>,
}

pub(crate) struct Barrier {
    issued: u64,
    waiting: BTreeMap<BarrierScope, Vec<BarrierResult>>,
    rounds: BTreeMap<BarrierScope, Round>,
    reads: ReadQueue,
    discovery_gaps: DiscoveryGaps,
    spacing: Option<Spacing>,
    finished: VecDeque<BarrierResult>,
    /// When the last check for a restore ended.
    checked_at: Time,
}

impl Barrier {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (watches, timeouts, has_given_bookmarks, no_bookmarks_until) = Default::default();
        let lists = FairQueue::new(CONCURRENT_LISTS);
        let reads = ReadQueue { lists, watches, timeouts, has_given_bookmarks, no_bookmarks_until };
        let (issued, waiting, rounds, discovery_gaps, finished, checked_at) = Default::default();
        let spacing = settings.spaces_barriers.then(Spacing::default);
        Self { issued, waiting, rounds, reads, discovery_gaps, spacing, finished, checked_at }
    }

    /// Asks about the object `about`, looking in `namespace` or, if that is empty, everywhere. The cause of the
    /// question must have come through the watch of `about.kind`.
    pub(crate) fn submit(&mut self, now: Time, scope: BarrierScope, about: ObjectKey, namespace: Name) -> BarrierId {
        self.issued += 1;
        let (barrier_id, (found, gaps, revision)) = (BarrierId(self.issued), Default::default());
        self.waiting.entry(scope).or_default().push(BarrierResult {
            barrier_id,
            asked_at: now,
            about,
            namespace,
            found,
            gaps,
            revision,
        });
        barrier_id
    }

    /// Each depth that has questions and no round, with when its next round may start.
    fn idle_scopes(&self, kinds: &Kinds) -> Vec<(BarrierScope, Time)> {
        let starts_at = |scope: BarrierScope| {
            let is_resuming =
                kinds.watches().any(|(_, watch)| matches!(watch.interruption, Some(Interruption::Resuming(_))));
            let spacing = self.spacing.as_ref().filter(|_| scope == BarrierScope::Dependents(OnGap::Stop));
            is_resuming
                .then(|| self.checked_at + RESUME_TIMEOUT)
                .max(spacing.map(|each| each.next_round_at))
                .unwrap_or_default()
        };
        self.waiting
            .keys()
            .filter(|scope| !self.rounds.contains_key(scope))
            .map(|scope| (*scope, starts_at(*scope)))
            .collect()
    }

    /// Starts a round for each depth that has questions and no round, and moves every round on.
    pub(crate) fn advance(&mut self, now: Time, discovery: &mut DiscoveryPoller, kinds: &Kinds, index: &Index) {
        self.end_rounds(now, kinds, index);
        for (scope, _) in self.idle_scopes(kinds).into_iter().filter(|(_, starts_at)| *starts_at <= now) {
            self.reads.timeouts.retain(|kind, _| kinds.get(*kind).is_some());
            self.issued += 1;
            let mut round =
                Round::new(now, BarrierId(self.issued), scope, self.waiting.remove(&scope).unwrap_or_default());
            if scope.stops_at_gaps() && !kinds.stale.is_empty() {
                known_gaps(scope, kinds).for_each(|gap| round.record_gap("", &gap));
            } else if scope.needs_discovery() {
                if let Some(spacing) = self.spacing.as_mut().filter(|_| scope == BarrierScope::Dependents(OnGap::Stop))
                {
                    spacing.record_round(now, kinds.served().filter(|(_, kind)| round.reaches(kind)).count());
                }
                round.phase = Phase::Discovering(discovery.request_refresh(now, must_confirm(scope, discovery)));
            } else {
                round.start_reading(now, &mut self.reads, kinds, index);
            }
            self.rounds.insert(scope, round);
            self.end_rounds(now, kinds, index);
        }
    }

    fn end_rounds(&mut self, now: Time, kinds: &Kinds, index: &Index) {
        for (_, round) in self.rounds.extract_if(.., |_, round| round.advance(now, &mut self.reads, kinds, index)) {
            self.finished.extend(round.into_results(kinds, index));
        }
    }

    /// Takes a reading of discovery, which `kinds` already reflects.
    pub(crate) fn handle_catalog(
        &mut self,
        now: Time,
        (reading, confirmed): (RefreshId, bool),
        catalog: Result<&Catalog, &Failure>,
        discovery: &mut DiscoveryPoller,
        (kinds, index): (&Kinds, &Index),
    ) {
        let gaps = match catalog {
            Ok(catalog) => self.discovery_gaps.of(now, catalog, confirmed),
            Err(failure) => vec![ReadGap::Discovery(failure.clone())],
        };
        for (scope, round) in &mut self.rounds {
            if !matches!(round.phase, Phase::Discovering(awaited) if awaited <= reading) {
                continue;
            }
            let may_pass = |gap: &ReadGap| {
                matches!(gap, ReadGap::Undiscovered(_) | ReadGap::Discovery(Failure { status: None, .. }))
            };
            let waited = now.since(round.began);
            if (catalog.is_ok() && !confirmed && must_confirm(*scope, discovery))
                || (waited < DISCOVERY_LAG_TIMEOUT && gaps.iter().any(may_pass))
            {
                round.phase =
                    Phase::Discovering(discovery.request_refresh(now + DISCOVERY_LAG_RETRY.max(waited / 2), true));
                continue;
            }
            gaps.iter().for_each(|gap| round.record_gap("", gap));
            round.start_reading(now, &mut self.reads, kinds, index);
        }
    }

    /// A check for a restore has ended.
    pub(crate) fn invalidate(&mut self, now: Time, outcome: &RestoreOutcome, kinds: &Kinds, index: &Index) {
        self.checked_at = now;
        if outcome.revision.is_some() {
            return self
                .rounds
                .values_mut()
                .for_each(|round| round.invalidate(now, &mut self.reads, outcome, kinds, index));
        }
        for (scope, round) in std::mem::take(&mut self.rounds) {
            let afresh = |result| BarrierResult { found: Vec::new(), gaps: Vec::new(), revision: None, ..result };
            self.waiting.entry(scope).or_default().extend(round.results.into_iter().map(afresh));
        }
    }

    pub(crate) fn poll(&mut self, now: Time, kinds: &Kinds, index: &Index) -> Option<(PendingRead, Request)> {
        while let Some(kind_read) = self.reads.watches.pop_front().or_else(|| self.reads.lists.pop(now)) {
            let Some(round) = self.rounds.get_mut(&kind_read.scope).filter(|round| round.awaits(&kind_read)) else {
                continue;
            };
            let Some(resource) = kinds.resource(kind_read.kind).cloned() else {
                let gone = Reply::Failed(Failure::refused(404, "it went away meanwhile"));
                round.handle_reply(now, &mut self.reads, kind_read, gone, (kinds, index));
                continue;
            };
            let request = match kind_read.read.clone() {
                // No object needs to have this name: one name is the cheapest list, and has the revision like any.
                Read::Revision => {
                    let namespace = if resource.namespaced { "default" } else { "" }.into();
                    Request::ListOne { resource, namespace, name: "-".into(), at: None }
                }
                Read::NextEvent(after) => Request::NextEvent { resource, after },
                Read::List(listing) => {
                    let (namespace, limit, continue_token) = (listing.namespace, listing.limit, listing.continue_token);
                    Request::List { resource, namespace, shape: Shape::Metadata, limit, resume: continue_token }
                }
            };
            let takes_slot = !matches!(kind_read.read, Read::NextEvent(_));
            round.note_sent(now, kind_read.kind);
            let slot = takes_slot.then(|| self.reads.lists.occupy(now, kind_read.kind));
            return Some((PendingRead { kind_read, slot }, request));
        }
        None
    }

    pub(crate) fn handle_reply(
        &mut self,
        now: Time,
        pending: PendingRead,
        reply: Reply,
        kinds: &mut Kinds,
        index: &Index,
    ) {
        let PendingRead { kind_read, slot } = pending;
        slot.into_iter().for_each(|slot| self.reads.lists.release(now, slot, &reply));
        match (&kind_read.read, &reply) {
            (Read::NextEvent(after), bookmark) if bookmark.revision().is_some() => {
                self.reads.has_given_bookmarks = true;
                // Nothing changed between the two revisions, so the index is as good as at the later one.
                if let Some(watch) = kinds.watch_mut(kind_read.kind).filter(|watch| watch.position >= Some(*after)) {
                    watch.position = watch.position.max(bookmark.revision());
                }
            }
            (Read::NextEvent(_), Reply::Page { objects, .. }) if objects.is_empty() => {
                self.reads.no_bookmarks_until = now + NO_BOOKMARKS_TIME;
            }
            _ => {}
        }
        if let Some(round) = self.rounds.get_mut(&kind_read.scope).filter(|round| round.awaits(&kind_read)) {
            round.handle_reply(now, &mut self.reads, kind_read, reply, (kinds, index));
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

/// The gaps that need no request to be seen.
fn known_gaps(scope: BarrierScope, kinds: &Kinds) -> impl Iterator<Item = ReadGap> {
    let covered = kinds.served().filter(move |(id, kind)| scope.covers(*id, kind, kinds) && kind.resource.namespaced);
    let failing = covered.filter_map(|(_, kind)| match kind.state()? {
        SyncState::Failed(failure) => Some(ReadGap::List(kind.resource.to_string(), failure.clone())),
        _ => None,
    });
    kinds.stale.iter().cloned().map(ReadGap::StaleGroup).chain(failing)
}

/// Foreground deletions are frequent and a miss only breaks their order, so they list the CRDs only after a change.
fn must_confirm(scope: BarrierScope, discovery: &DiscoveryPoller) -> bool {
    scope != BarrierScope::UnsyncedDependents || discovery.is_unsettled()
}
