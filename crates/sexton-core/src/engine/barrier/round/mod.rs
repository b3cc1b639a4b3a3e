//! One round of the barrier: reading each kind for a batch of queries.
//!
//! A small kind is listed. For a large one the round asks only for the current revision, and waits until the kind's
//! watch has passed it, which makes the index as good as a list. If the watch does not get there, the round lists.

mod list_plan;
mod replies;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::list_plan::{ListPlan, OBJECTS_PER_REQUEST};
use super::gap::{self, ReadGap};
use super::query::{BarrierId, BarrierResult, BarrierScope, OnGap};
use super::read::{KindRead, ListPage, Read, ReadQueue, RoundContext};
use crate::engine::discovery::RefreshId;
use crate::engine::restore::RestoreOutcome;
use crate::model::{Failure, Name, Object, Time, earliest};
use crate::store::{Index, Kind, KindId, KindObject, Kinds, ObjectKey, Storage, SyncState};

/// A kind becomes a gap when it, or the whole round, has had no reply for this long. The timeout doubles each time
/// that a kind runs into it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOUBLINGS: u32 = 4;

/// How long a foreground deletion waits for the list of a kind whose watch is failing.
const FAILING_KIND_TIMEOUT: Duration = Duration::from_secs(2);

/// A watch that has not reached the revision that the round needs.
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
    /// The kinds that were unreadable last time are read first. These others follow only if that leaves no gap.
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
    /// The highest revision of each kind's lists; zero where the index was used in place of a list.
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

    /// How many objects of a kind the index has in the namespaces that the queries are about.
    fn count_inside(&self, index: &Index, kind: KindId) -> usize {
        let count = |namespace: &Name| match namespace.is_empty() {
            true => index.count(kind),
            false => index.count_in(namespace, kind),
        };
        self.namespaces().iter().map(count).sum()
    }

    /// Whether the namespaces that the queries are about can hold objects of this kind.
    pub(super) fn reaches(&self, kind: &Kind) -> bool {
        kind.resource.namespaced || self.results.iter().any(|result| result.namespace.is_empty())
    }

    /// Records a gap for each query that a list of `namespace` was to answer.
    pub(super) fn record_gap(&mut self, namespace: &str, gap: &ReadGap) {
        let concerned = self.results.iter_mut().filter(|result| namespace.is_empty() || result.namespace == namespace);
        concerned.for_each(|result| result.gaps.push(gap.clone()));
    }

    fn is_stopped(&self) -> bool {
        self.results.iter().all(|result| result.gaps.iter().any(|gap| self.scope.stops_at(gap)))
    }

    /// Starts to read the kinds, once discovery has been refreshed.
    pub(super) fn start_reading(&mut self, cx: &mut RoundContext) {
        (self.phase, self.last_reply) = (Phase::Reading, cx.now);
        if self.is_stopped() {
            return;
        }
        let covered = cx.kinds.served().filter(|(id, kind)| self.scope.covers(*id, kind, cx.kinds));
        let (first, rest): (Vec<_>, Vec<_>) = covered.filter(|(_, kind)| self.reaches(kind)).partition(|(id, kind)| {
            !self.scope.stops_at_gaps() || kind.is_failing() || cx.reads.timeouts.contains_key(id)
        });
        first.into_iter().for_each(|(id, kind)| self.read_kind(cx, id, kind));
        if self.scope.stops_at_gaps() {
            self.phase = Phase::RetryingFailed(rest.into_iter().map(|(id, _)| id).collect());
        }
    }

    fn read_kind(&mut self, cx: &mut RoundContext, id: KindId, kind: &Kind) {
        let is_watched = kind.is_synced() && kind.position().is_some() && self.scope.builds_on_index();
        // The watch that showed the owner's deletion has also shown every earlier object of the owner's kind.
        if is_watched && self.scope.is_about_owners() && self.results.iter().all(|result| result.about.kind == id) {
            self.read_at.entry(id).or_default();
        } else if self.scope == BarrierScope::Revision(id)
            || (is_watched && self.count_inside(cx.index, id) > OBJECTS_PER_REQUEST)
        {
            self.enqueue(cx, id, Read::Revision, 0);
        } else {
            self.list_kind(cx, id);
        }
    }

    fn list_kind(&mut self, cx: &mut RoundContext, kind: KindId) {
        let (inside, first) = (self.count_inside(cx.index, kind), ListPage::first(Name::default()));
        let page = match ListPlan::choose(self.scope, self.namespaces().len(), inside, cx.index.count(kind)) {
            ListPlan::OnePage(limit) => ListPage { limit, is_cluster_wide: true, ..first },
            ListPlan::AllPages => first,
            ListPlan::EachNamespace => return self.list_namespaces(cx, kind),
        };
        self.enqueue(cx, kind, Read::List(page), 0);
    }

    fn list_namespaces(&mut self, cx: &mut RoundContext, kind: KindId) {
        for namespace in self.namespaces() {
            self.enqueue(cx, kind, Read::List(ListPage::first(namespace)), 0);
        }
    }

    fn enqueue(&mut self, cx: &mut RoundContext, kind: KindId, read: Read, resends: u32) {
        if !matches!(read, Read::NextEvent(_)) {
            self.outstanding.entry(kind).or_default().count += 1;
            self.last_reply = cx.now;
        }
        cx.reads.push(cx.now, KindRead { scope: self.scope, round: self.id, kind, read, resends });
    }

    pub(super) fn awaits(&self, kind_read: &KindRead) -> bool {
        let is_open = match kind_read.read {
            Read::NextEvent(_) => self.catching_up.contains_key(&kind_read.kind),
            _ => self.outstanding.contains_key(&kind_read.kind),
        };
        kind_read.round == self.id && is_open
    }

    pub(super) fn record_sent(&mut self, now: Time, kind: KindId) {
        if let Some(lists) = self.outstanding.get_mut(&kind) {
            lists.unanswered_since.get_or_insert(now);
        }
    }

    /// Moves on as far as the time and the watches allow, and says whether the round has ended.
    pub(super) fn advance(&mut self, cx: &mut RoundContext) -> bool {
        for (id, mut catch_up) in std::mem::take(&mut self.catching_up) {
            match cx.kinds.get(id).and_then(Kind::position) {
                Some(position) if position >= catch_up.revision => _ = self.read_at.entry(id).or_default(),
                Some(position) if cx.now < catch_up.list_at => {
                    if catch_up.ask_at.take_if(|at| *at <= cx.now).is_some() {
                        self.enqueue(cx, id, Read::NextEvent(position), 0);
                    }
                    self.catching_up.insert(id, catch_up);
                }
                _ => self.list_kind(cx, id),
            }
        }
        let silent = self.outstanding.keys().filter(|kind| self.times_out_at(**kind, cx.reads, cx.kinds) <= cx.now);
        for kind in silent.copied().collect::<Vec<_>>() {
            self.outstanding.remove(&kind);
            self.fail(cx, kind, "", Failure::refused(504, "it does not answer"));
            // Only a round that has used the doubled timeout shows that it was too short.
            let most = if self.waits_for_gaps() { MAX_DOUBLINGS } else { 1 };
            cx.reads.timeouts.entry(kind).and_modify(|timeouts| *timeouts += u32::from(*timeouts < most));
        }
        if !self.outstanding.is_empty() || !self.catching_up.is_empty() {
            return false;
        }
        if let Phase::RetryingFailed(rest) = &mut self.phase {
            let rest = std::mem::take(rest);
            self.phase = Phase::Reading;
            for id in rest.into_iter().filter(|_| !self.is_stopped()).collect::<Vec<_>>() {
                match cx.kinds.get(id) {
                    Some(kind) => self.read_kind(cx, id, kind),
                    None => self.fail(cx, id, "", gap::kind_went_away()),
                }
            }
        }
        matches!(self.phase, Phase::Reading) && self.outstanding.is_empty()
    }

    /// Whether the controller keeps waiting after a gap. One that goes on anyway gets no longer timeouts.
    fn waits_for_gaps(&self) -> bool {
        !matches!(self.scope, BarrierScope::UnsyncedDependents | BarrierScope::Dependents(OnGap::Continue))
    }

    fn times_out_at(&self, kind: KindId, reads: &ReadQueue, kinds: &Kinds) -> Time {
        let timeout = match self.scope {
            BarrierScope::UnsyncedDependents if kinds.get(kind).is_some_and(Kind::is_failing) => FAILING_KIND_TIMEOUT,
            _ if !self.waits_for_gaps() => REPLY_TIMEOUT,
            _ => REPLY_TIMEOUT * (1 << reads.timeouts.get(&kind).copied().unwrap_or(0)),
        };
        self.outstanding.get(&kind).and_then(|lists| lists.unanswered_since).unwrap_or(self.last_reply) + timeout
    }

    /// Reads again whatever a restore check did not confirm.
    pub(super) fn invalidate(&mut self, cx: &mut RoundContext, outcome: &RestoreOutcome) {
        self.last_reply = cx.now;
        let holds = |id: &KindId, revision: &u64| match revision {
            0 => outcome.unconfirmed.is_empty() && outcome.includes_kind(cx.kinds, *id),
            _ => cx.kinds.get(*id).is_some_and(|kind| match kind.storage {
                Storage::Local => outcome.includes(*revision),
                _ => kind.state() != Some(&SyncState::Listing),
            }),
        };
        let mut invalid: BTreeSet<_> = self.read_at.extract_if(.., |id, at| !holds(id, at)).map(|(id, _)| id).collect();
        if self.scope == BarrierScope::UnsyncedDependents && matches!(self.phase, Phase::Reading) {
            // These were trusted when the round began, and have left the index since.
            let forgotten = cx.kinds.served().filter(|(_, kind)| kind.state() == Some(&SyncState::Listing));
            invalid.extend(
                forgotten
                    .filter(|(id, kind)| self.scope.covers(*id, kind, cx.kinds) && self.reaches(kind))
                    .map(|(id, _)| id),
            );
        }
        for (id, kind) in invalid.into_iter().filter_map(|id| Some((id, cx.kinds.get(id)?))) {
            self.read_kind(cx, id, kind);
        }
    }

    pub(super) fn next_deadline(&self, reads: &ReadQueue, kinds: &Kinds) -> Option<Time> {
        let watches = self.catching_up.values().flat_map(|each| [each.ask_at, Some(each.list_at)]);
        earliest(watches.chain(self.outstanding.keys().map(|kind| Some(self.times_out_at(*kind, reads, kinds)))))
    }

    pub(super) fn into_results(mut self, kinds: &Kinds, index: &Index) -> Vec<BarrierResult> {
        if self.scope.builds_on_index() {
            let is_new = |KindObject { kind, object }: &KindObject| !is_indexed(kinds, index, *kind, object);
            self.results.iter_mut().for_each(|result| result.found.retain(is_new));
        }
        self.results
    }
}

/// Whether the kind's watch has shown this version of an object.
fn is_indexed(kinds: &Kinds, index: &Index, kind: KindId, object: &Object) -> bool {
    let (indexed, position) = (index.record(&ObjectKey::of(kind, object)), kinds.get(kind).and_then(Kind::position));
    indexed.is_some_and(|indexed| *indexed.resource_version() == object.resource_version)
        || position.zip(object.revision()).is_some_and(|(position, revision)| revision <= position)
}
