//! Reading the kinds for one batch of questions.
//!
//! A small kind is listed. For a large one the round asks only for the current revision, and waits until the kind's
//! watch has passed that, which makes the index as good as a list. Where the watch does not get there, it lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::ReadQueue;
use super::query::{BarrierId, BarrierResult, BarrierScope, OnGap, OnWatchLag};

use crate::engine::barrier::gap::ReadGap;
use crate::engine::discovery::RefreshId;
use crate::engine::restore::RestoreOutcome;
use crate::model::{Failure, Name, Object, PAGE_SIZE, Reply, Time, earliest, smaller_page};
use crate::store::{Index, Kind, KindId, Kinds, ObjectKey, Storage, SyncState};

/// One object shows that a namespace is not empty. More are read only to be deleted, and the rest wait for the next round.
const MAX_CONTENT: usize = 10 * PAGE_SIZE;

/// A request costs the server about as much as this many objects in a list. So a kind with fewer is listed outright,
/// and one with fewer for each namespace asked about is listed once for the whole cluster.
const OBJECTS_PER_REQUEST: usize = 25;

/// A busy kind passes the revision by itself within this time. A quiet one needs a bookmark.
const EVENT_WAIT: Duration = Duration::from_millis(250);

/// A bookmark comes within 2.25 s of asking, if the server can give one.
const BOOKMARK_WAIT: Duration = Duration::from_millis(3500);

/// A kind becomes a gap when it, or the whole round, has had no reply for this long. It doubles for a kind that ran out of time.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOUBLINGS: u32 = 4;

/// How long a foreground deletion waits for the list of a kind whose watch is failing.
const FAILING_KIND_TIMEOUT: Duration = Duration::from_secs(2);

/// How often a read is repeated whose connection broke.
const MAX_RESENDS: u32 = 3;

/// One request of a round.
pub(crate) struct KindRead {
    pub(super) scope: BarrierScope,
    pub(super) round: BarrierId,
    pub(super) kind: KindId,
    pub(super) read: Read,
    resends: u32,
}

#[derive(Clone)]
pub(super) enum Read {
    Revision,
    /// Watches from this revision, for a bookmark.
    NextEvent(u64),
    List(Listing),
}

#[derive(Clone)]
pub(super) struct Listing {
    pub(super) namespace: Name,
    pub(super) continue_token: Option<String>,
    pub(super) limit: usize,
    /// How many objects its earlier pages had.
    seen: usize,
    /// Whether it is one page of the whole cluster that stands in for a list of each namespace, if all fit.
    is_cluster_wide: bool,
}

impl Listing {
    fn of(namespace: Name) -> Self {
        Self { namespace, continue_token: None, limit: PAGE_SIZE, seen: 0, is_cluster_wide: false }
    }
}

/// A watch that has still to reach a revision.
struct CatchUp {
    revision: u64,
    /// When to ask for a bookmark; `None` while that is under way or is of no use.
    ask_at: Option<Time>,
    list_at: Time,
}

/// The lists of one kind that are queued or in flight.
#[derive(Default)]
struct Outstanding {
    count: usize,
    unanswered_since: Option<Time>,
}

pub(super) enum Phase {
    Discovering(RefreshId),
    /// The kinds that were unreadable before are tried first, and these wait.
    RetryingFailed(Vec<KindId>),
    Reading,
}

pub(super) struct Round {
    pub(super) id: BarrierId,
    scope: BarrierScope,
    pub(super) began: Time,
    pub(super) phase: Phase,
    /// Sorted by what they are about: an owner's uid, or a namespace's name.
    pub(super) results: Vec<BarrierResult>,
    outstanding: BTreeMap<KindId, Outstanding>,
    catching_up: BTreeMap<KindId, CatchUp>,
    /// The highest revision of each kind's lists. It is zero where the index stood in for them.
    read_at: BTreeMap<KindId, u64>,
    last_reply: Time,
}

impl Round {
    pub(super) fn new(now: Time, id: BarrierId, scope: BarrierScope, mut results: Vec<BarrierResult>) -> Self {
        match scope.is_about_owners() {
            true => results.sort_by(|a, b| a.about.cmp(&b.about)),
            false => results.sort_by(|a, b| a.namespace.cmp(&b.namespace)),
        }
        let (outstanding, catching_up, read_at) = Default::default();
        let phase = Phase::Reading;
        Self { id, scope, began: now, phase, results, outstanding, catching_up, read_at, last_reply: now }
    }

    fn namespaces(&self) -> BTreeSet<Name> {
        let all: BTreeSet<Name> = self.results.iter().map(|result| result.namespace.clone()).collect();
        if all.contains("") { [Name::default()].into() } else { all }
    }

    pub(super) fn reaches(&self, kind: &Kind) -> bool {
        kind.resource.namespaced || self.results.iter().any(|result| result.namespace.is_empty())
    }

    /// Records a gap for each question that a list of `namespace` was to answer.
    pub(super) fn record_gap(&mut self, namespace: &str, gap: &ReadGap) {
        let concerned = self.results.iter_mut().filter(|result| namespace.is_empty() || result.namespace == namespace);
        concerned.for_each(|result| result.gaps.push(gap.clone()));
    }

    fn is_stopped(&self) -> bool {
        self.results.iter().all(|result| result.gaps.iter().any(|gap| self.scope.stops_at(gap)))
    }

    /// Goes on from discovery to the kinds.
    pub(super) fn start_reading(&mut self, now: Time, reads: &mut ReadQueue, kinds: &Kinds, index: &Index) {
        (self.phase, self.last_reply) = (Phase::Reading, now);
        if self.is_stopped() {
            return;
        }
        let covered = kinds.served().filter(|(id, kind)| self.scope.covers(*id, kind, kinds));
        let (first, rest): (Vec<_>, Vec<_>) = covered.filter(|(_, kind)| self.reaches(kind)).partition(|(id, kind)| {
            !self.scope.stops_at_gaps() || kind.is_failing() || reads.timeouts.contains_key(id)
        });
        first.into_iter().for_each(|(id, kind)| self.read_kind(now, reads, id, kind, index));
        if self.scope.stops_at_gaps() {
            self.phase = Phase::RetryingFailed(rest.into_iter().map(|(id, _)| id).collect());
        }
    }

    fn read_kind(&mut self, now: Time, reads: &mut ReadQueue, id: KindId, kind: &Kind, index: &Index) {
        let is_followed = kind.is_synced() && kind.position().is_some() && self.scope.builds_on_index();
        let size = |namespace: &Name| match namespace.is_empty() {
            true => index.count(id),
            false => index.of_kind_in(namespace, id).take(OBJECTS_PER_REQUEST + 1).count(),
        };
        // The watch that showed the deletion has shown all of its kind that came before.
        if is_followed && self.scope.is_about_owners() && self.results.iter().all(|result| result.about.kind == id) {
            self.read_at.entry(id).or_default();
        } else if self.scope == BarrierScope::Revision(id)
            || (is_followed && self.namespaces().iter().map(size).sum::<usize>() > OBJECTS_PER_REQUEST)
        {
            self.enqueue(now, reads, id, Read::Revision, 0);
        } else {
            self.list_kind(now, reads, id, index);
        }
    }

    fn list_kind(&mut self, now: Time, reads: &mut ReadQueue, kind: KindId, index: &Index) {
        let limit = self.namespaces().len().saturating_sub(1) * OBJECTS_PER_REQUEST;
        if index.count(kind) < limit {
            let listing = Listing { limit, is_cluster_wide: true, ..Listing::of(Name::default()) };
            self.enqueue(now, reads, kind, Read::List(listing), 0);
        } else {
            self.list_namespaces(now, reads, kind);
        }
    }

    fn list_namespaces(&mut self, now: Time, reads: &mut ReadQueue, kind: KindId) {
        for namespace in self.namespaces() {
            self.enqueue(now, reads, kind, Read::List(Listing::of(namespace)), 0);
        }
    }

    fn enqueue(&mut self, now: Time, reads: &mut ReadQueue, kind: KindId, read: Read, resends: u32) {
        if !matches!(read, Read::NextEvent(_)) {
            self.outstanding.entry(kind).or_default().count += 1;
            self.last_reply = now;
        }
        reads.push(now, KindRead { scope: self.scope, round: self.id, kind, read, resends });
    }

    pub(super) fn awaits(&self, kind_read: &KindRead) -> bool {
        let is_open = match kind_read.read {
            Read::NextEvent(_) => self.catching_up.contains_key(&kind_read.kind),
            _ => self.outstanding.contains_key(&kind_read.kind),
        };
        kind_read.round == self.id && is_open
    }

    pub(super) fn note_sent(&mut self, now: Time, kind: KindId) {
        if let Some(lists) = self.outstanding.get_mut(&kind) {
            lists.unanswered_since.get_or_insert(now);
        }
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Time,
        reads: &mut ReadQueue,
        KindRead { kind, read, resends, .. }: KindRead,
        reply: Reply,
        (kinds, index): (&Kinds, &Index),
    ) {
        if let Read::NextEvent(_) = read {
            return self.handle_next_event(now, kind, &reply);
        }
        self.last_reply = now;
        match self.outstanding.get_mut(&kind) {
            Some(lists) if lists.count > 1 => *lists = Outstanding { count: lists.count - 1, unanswered_since: None },
            _ => _ = self.outstanding.remove(&kind),
        }
        let is_aggregated = kinds.get(kind).is_some_and(|kind| kind.storage == Storage::Aggregated);
        match (read, reply) {
            (read, Reply::Failed(Failure { status: None, .. })) if resends < MAX_RESENDS && !is_aggregated => {
                self.enqueue(now, reads, kind, read, resends + 1)
            }
            (Read::List(listing), reply) => self.handle_page(now, reads, kind, listing, reply, kinds),
            (_, reply) => match reply.revision() {
                Some(revision) => self.handle_revision(now, reads, kind, revision),
                None if self.scope == BarrierScope::Revision(kind) => {
                    self.fail(reads, kind, "", reply.into_failure(), kinds)
                }
                None => self.list_kind(now, reads, kind, index),
            },
        }
    }

    fn handle_revision(&mut self, now: Time, reads: &mut ReadQueue, kind: KindId, revision: u64) {
        reads.timeouts.remove(&kind);
        self.note_revision(revision);
        let gets_bookmarks = reads.expects_bookmarks(now);
        let wait = match self.scope {
            BarrierScope::Revision(_) => return,
            BarrierScope::Unindexed(_, OnWatchLag::List) => Duration::ZERO,
            BarrierScope::Unindexed(_, OnWatchLag::Wait) => BOOKMARK_WAIT,
            _ if gets_bookmarks => BOOKMARK_WAIT,
            _ => EVENT_WAIT,
        };
        let ask_at = gets_bookmarks.then_some(now + EVENT_WAIT);
        self.catching_up.insert(kind, CatchUp { revision, ask_at, list_at: now + wait });
    }

    fn handle_next_event(&mut self, now: Time, kind: KindId, reply: &Reply) {
        let Some(catch_up) = self.catching_up.get_mut(&kind) else { return };
        match reply {
            // The kind has changed, which its own watch will show in a moment.
            Reply::Page { objects, .. } if !objects.is_empty() => catch_up.ask_at = Some(now + EVENT_WAIT),
            _ if self.scope.is_about_owners() => catch_up.list_at = now,
            _ => {}
        }
    }

    fn handle_page(
        &mut self,
        now: Time,
        reads: &mut ReadQueue,
        kind: KindId,
        listing: Listing,
        reply: Reply,
        kinds: &Kinds,
    ) {
        let revision = reply.revision();
        match reply {
            Reply::Page { objects, resume: continue_token, .. }
                if continue_token.is_none() || !listing.is_cluster_wide =>
            {
                self.record(kind, &objects);
                revision.into_iter().for_each(|revision| self.note_revision(revision));
                let read_at = self.read_at.entry(kind).or_default();
                *read_at = revision.unwrap_or(u64::MAX).max(*read_at);
                if now < self.began + REPLY_TIMEOUT {
                    reads.timeouts.remove(&kind);
                }
                let seen = listing.seen + objects.len();
                if continue_token.is_some() && (self.scope.builds_on_index() || seen < MAX_CONTENT) {
                    self.enqueue(now, reads, kind, Read::List(Listing { continue_token, seen, ..listing }), 0);
                }
            }
            // Too many objects, or an unreadable one that may lie in a namespace nobody asked about.
            _ if listing.is_cluster_wide => self.list_namespaces(now, reads, kind),
            _ if let Some(limit) = smaller_page(listing.limit, &reply) => {
                self.enqueue(now, reads, kind, Read::List(Listing { limit, ..listing }), 0);
            }
            other => self.fail(reads, kind, &listing.namespace, other.into_failure(), kinds),
        }
    }

    fn note_revision(&mut self, revision: u64) {
        if !self.scope.needs_discovery() {
            self.results.iter_mut().for_each(|result| result.revision = result.revision.max(Some(revision)));
        }
    }

    fn fail(&mut self, reads: &mut ReadQueue, kind: KindId, namespace: &str, failure: Failure, kinds: &Kinds) {
        reads.timeouts.entry(kind).or_default();
        let resource = kinds.resource(kind).map_or_else(|| "a removed kind".into(), ToString::to_string);
        self.record_gap(namespace, &ReadGap::List(resource, failure));
    }

    fn record(&mut self, kind: KindId, objects: &[Arc<Object>]) {
        for object in objects {
            if !self.scope.is_about_owners() {
                let first = self.results.partition_point(|result| result.namespace < object.namespace);
                let results =
                    self.results[first..].iter_mut().take_while(|result| result.namespace == object.namespace);
                results.for_each(|result| result.found.push((kind, object.clone())));
                continue;
            }
            for uid in object.owners.iter().map(|owner| &owner.uid).chain([&object.uid]) {
                let first = self.results.partition_point(|result| result.about.uid < *uid);
                let results = self.results[first..].iter_mut().take_while(|result| result.about.uid == *uid);
                // An owner that is asked about under its own kind is known to exist.
                results
                    .filter(|result| result.about != ObjectKey::of(kind, object))
                    .for_each(|result| result.found.push((kind, object.clone())));
            }
        }
    }

    /// Moves on as far as the time and the watches allow, and says whether the round has ended.
    pub(super) fn advance(&mut self, now: Time, reads: &mut ReadQueue, kinds: &Kinds, index: &Index) -> bool {
        for (id, mut catch_up) in std::mem::take(&mut self.catching_up) {
            match kinds.get(id).and_then(Kind::position) {
                Some(position) if position >= catch_up.revision => _ = self.read_at.entry(id).or_default(),
                Some(position) if now < catch_up.list_at => {
                    if catch_up.ask_at.take_if(|at| *at <= now).is_some() {
                        self.enqueue(now, reads, id, Read::NextEvent(position), 0);
                    }
                    self.catching_up.insert(id, catch_up);
                }
                _ => self.list_kind(now, reads, id, index),
            }
        }
        let silent = self.outstanding.keys().filter(|kind| self.gives_up_at(**kind, reads, kinds) <= now);
        for kind in silent.copied().collect::<Vec<_>>() {
            self.outstanding.remove(&kind);
            self.fail(reads, kind, "", Failure::refused(504, "it does not answer"), kinds);
            // Only a round that has waited the longer time shows that it was too short.
            let most = if self.waits_for_gaps() { MAX_DOUBLINGS } else { 1 };
            reads.timeouts.entry(kind).and_modify(|timeouts| *timeouts += u32::from(*timeouts < most));
        }
        if !self.outstanding.is_empty() || !self.catching_up.is_empty() {
            return false;
        }
        if let Phase::RetryingFailed(rest) = &mut self.phase {
            let rest = std::mem::take(rest);
            self.phase = Phase::Reading;
            for id in rest.into_iter().filter(|_| !self.is_stopped()).collect::<Vec<_>>() {
                match kinds.get(id) {
                    Some(kind) => self.read_kind(now, reads, id, kind, index),
                    None => self.fail(reads, id, "", Failure::refused(404, "it went away meanwhile"), kinds),
                }
            }
        }
        matches!(self.phase, Phase::Reading) && self.outstanding.is_empty()
    }

    /// The other askers go on despite a gap, and must not wait longer each time.
    fn waits_for_gaps(&self) -> bool {
        !matches!(self.scope, BarrierScope::UnsyncedDependents | BarrierScope::Dependents(OnGap::Continue))
    }

    fn gives_up_at(&self, kind: KindId, reads: &ReadQueue, kinds: &Kinds) -> Time {
        let timeout = match self.scope {
            BarrierScope::UnsyncedDependents if kinds.get(kind).is_some_and(Kind::is_failing) => FAILING_KIND_TIMEOUT,
            _ if !self.waits_for_gaps() => REPLY_TIMEOUT,
            _ => REPLY_TIMEOUT * (1 << reads.timeouts.get(&kind).copied().unwrap_or(0)),
        };
        self.outstanding.get(&kind).and_then(|lists| lists.unanswered_since).unwrap_or(self.last_reply) + timeout
    }

    /// Reads again what a check for a restore has not verified.
    pub(super) fn invalidate(
        &mut self,
        now: Time,
        reads: &mut ReadQueue,
        outcome: &RestoreOutcome,
        kinds: &Kinds,
        index: &Index,
    ) {
        self.last_reply = now;
        let holds = |id: &KindId, revision: &u64| match revision {
            0 => outcome.unconfirmed.is_empty() && outcome.includes_kind(kinds, *id),
            _ => kinds.get(*id).is_some_and(|kind| match kind.storage {
                Storage::Local => outcome.includes(*revision),
                _ => kind.state() != Some(&SyncState::Listing),
            }),
        };
        let mut invalid: BTreeSet<_> = self.read_at.extract_if(.., |id, at| !holds(id, at)).map(|(id, _)| id).collect();
        if self.scope == BarrierScope::UnsyncedDependents && matches!(self.phase, Phase::Reading) {
            // These were trusted when the round began, and have left the index since.
            let forgotten = kinds.served().filter(|(_, kind)| kind.state() == Some(&SyncState::Listing));
            invalid.extend(
                forgotten
                    .filter(|(id, kind)| self.scope.covers(*id, kind, kinds) && self.reaches(kind))
                    .map(|(id, _)| id),
            );
        }
        for (id, kind) in invalid.into_iter().filter_map(|id| Some((id, kinds.get(id)?))) {
            self.read_kind(now, reads, id, kind, index);
        }
    }

    pub(super) fn next_deadline(&self, reads: &ReadQueue, kinds: &Kinds) -> Option<Time> {
        let watches = self.catching_up.values().flat_map(|each| [each.ask_at, Some(each.list_at)]);
        earliest(watches.chain(self.outstanding.keys().map(|kind| Some(self.gives_up_at(*kind, reads, kinds)))))
    }

    pub(super) fn into_results(mut self, kinds: &Kinds, index: &Index) -> Vec<BarrierResult> {
        let is_indexed = |(kind, object): &(KindId, Arc<Object>)| {
            let indexed = index.get(&ObjectKey::of(*kind, object));
            let position = kinds.get(*kind).and_then(Kind::position);
            indexed.is_some_and(|indexed| indexed.resource_version == object.resource_version)
                || position.zip(object.revision()).is_some_and(|(position, revision)| revision <= position)
        };
        if self.scope.builds_on_index() {
            self.results.iter_mut().for_each(|result| result.found.retain(|each| !is_indexed(each)));
        }
        self.results
    }
}
