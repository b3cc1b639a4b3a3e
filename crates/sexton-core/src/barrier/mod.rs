//! Proving that there are none: a reading of discovery, then a live read of each kind.
//!
//! Questions of one [`Depth`] that are waiting at the same time share a round. A round starts after its questions
//! were asked, so it sees everything that existed by then.

mod gap;
mod question;
mod round;
mod spacing;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::gap::DiscoveryGaps;
pub(crate) use self::gap::Gap;
pub(crate) use self::question::{Answer, Depth, Effort, Ticket, Urgency};
use self::round::{Phase, Probe, Read, Round};
use self::spacing::Spacing;
use crate::discovery::{Discovery, Reading};
use crate::index::{Index, Key};
use crate::kinds::{Interruption, Kinds};
use crate::restore::Verified;
use crate::scheduler::{Scheduler, Slot};
use crate::time::earliest;
use crate::{Catalog, Failure, KindId, Name, Reply, Request, Settings, Shape, SyncState, Time};

/// Lists mostly wait for the server's cache to catch up, so many run at once.
const CONCURRENT_LISTS: usize = 32;

/// The page size that client-go uses.
pub(crate) const PAGE_SIZE: usize = 500;

/// The page size to try next, if `reply` says that a page of `limit` objects was too large.
pub(crate) fn smaller_page(limit: usize, reply: &Reply) -> Option<usize> {
    (limit > 1 && reply.failure()?.status == Some(413)).then(|| limit.div_ceil(8))
}

/// How long a round waits for discovery to list a new CRD before it reports the gap.
const AGREEMENT_PATIENCE: Duration = Duration::from_secs(2);
const AGREEMENT_RETRY: Duration = Duration::from_millis(25);

/// Watches resume within a round trip, and a round that started before that would list their kinds.
const RESUME_PATIENCE: Duration = Duration::from_secs(1);

/// On etcd 3.4 a quiet kind gets no bookmark. A server that has never given one is asked again after this long.
const NO_BOOKMARKS_TIME: Duration = Duration::from_secs(3600);

/// The requests of all rounds, and what they have taught about the server.
struct Reader {
    lists: Scheduler<Probe>,
    /// They only wait, and cost the server nothing meanwhile, so they take no slot.
    watches: VecDeque<Probe>,
    /// The kinds whose last read failed, with how often it ran out of time.
    strikes: BTreeMap<KindId, u32>,
    has_given_bookmarks: bool,
    no_bookmarks_until: Time,
}

impl Reader {
    fn push(&mut self, now: Time, probe: Probe) {
        match &probe.read {
            Read::NextEvent(_) => self.watches.push_back(probe),
            Read::Revision => self.lists.push(now, &Name::default(), probe.kind, probe),
            Read::List(listing) => self.lists.push(now, &listing.namespace.clone(), probe.kind, probe),
        }
    }

    fn expects_bookmarks(&self, now: Time) -> bool {
        self.has_given_bookmarks || self.no_bookmarks_until <= now
    }
}

/// A probe in flight.
pub(crate) struct Errand {
    probe: Probe,
    slot: Option<Slot>,
}

pub(crate) struct Barrier {
    issued: u64,
    waiting: BTreeMap<Depth, Vec<Answer>>,
    rounds: BTreeMap<Depth, Round>,
    reader: Reader,
    discovery_gaps: DiscoveryGaps,
    spacing: Option<Spacing>,
    answered: VecDeque<Answer>,
    /// When the last check for a restore ended.
    checked_at: Time,
}

impl Barrier {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (watches, strikes, has_given_bookmarks, no_bookmarks_until) = Default::default();
        let lists = Scheduler::new(CONCURRENT_LISTS);
        let reader = Reader { lists, watches, strikes, has_given_bookmarks, no_bookmarks_until };
        let (issued, waiting, rounds, discovery_gaps, answered, checked_at) = Default::default();
        let spacing = settings.spaces_barriers.then(Spacing::default);
        Self { issued, waiting, rounds, reader, discovery_gaps, spacing, answered, checked_at }
    }

    /// Asks about the object `about`, looking in `namespace` or, if that is empty, everywhere. The cause of the
    /// question must have come through the watch of `about.kind`.
    pub(crate) fn ask(&mut self, now: Time, depth: Depth, about: Key, namespace: Name) -> Ticket {
        self.issued += 1;
        let (ticket, (found, gaps, revision)) = (Ticket(self.issued), Default::default());
        self.waiting.entry(depth).or_default().push(Answer {
            ticket,
            asked_at: now,
            about,
            namespace,
            found,
            gaps,
            revision,
        });
        ticket
    }

    /// Each depth that has questions and no round, with when its next round may start.
    fn idle_depths(&self, kinds: &Kinds) -> Vec<(Depth, Time)> {
        let starts_at = |depth: Depth| {
            let is_resuming =
                kinds.watches().any(|(_, watch)| matches!(watch.interruption, Some(Interruption::Resuming(_))));
            let spacing = self.spacing.as_ref().filter(|_| depth == Depth::Dependents(Effort::StopAtGap));
            is_resuming
                .then(|| self.checked_at + RESUME_PATIENCE)
                .max(spacing.map(|each| each.next_round_at))
                .unwrap_or_default()
        };
        self.waiting
            .keys()
            .filter(|depth| !self.rounds.contains_key(depth))
            .map(|depth| (*depth, starts_at(*depth)))
            .collect()
    }

    /// Starts a round for each depth that has questions and no round, and moves every round on.
    pub(crate) fn advance(&mut self, now: Time, discovery: &mut Discovery, kinds: &Kinds, index: &Index) {
        self.end_rounds(now, kinds, index);
        for (depth, _) in self.idle_depths(kinds).into_iter().filter(|(_, starts_at)| *starts_at <= now) {
            self.reader.strikes.retain(|kind, _| kinds.get(*kind).is_some());
            self.issued += 1;
            let mut round =
                Round::new(now, Ticket(self.issued), depth, self.waiting.remove(&depth).unwrap_or_default());
            if depth.stops_at_gaps() && !kinds.stale.is_empty() {
                known_gaps(depth, kinds).for_each(|gap| round.miss("", &gap));
            } else if depth.needs_discovery() {
                if let Some(spacing) = self.spacing.as_mut().filter(|_| depth == Depth::Dependents(Effort::StopAtGap)) {
                    spacing.record_round(now, kinds.served().filter(|(_, kind)| round.reaches(kind)).count());
                }
                round.phase = Phase::Discovering(discovery.demand(now, must_confirm(depth, discovery)));
            } else {
                round.start_reading(now, &mut self.reader, kinds, index);
            }
            self.rounds.insert(depth, round);
            self.end_rounds(now, kinds, index);
        }
    }

    fn end_rounds(&mut self, now: Time, kinds: &Kinds, index: &Index) {
        for (_, round) in self.rounds.extract_if(.., |_, round| round.advance(now, &mut self.reader, kinds, index)) {
            self.answered.extend(round.into_answers(kinds, index));
        }
    }

    /// Takes a reading of discovery, which `kinds` already reflects.
    pub(crate) fn handle_catalog(
        &mut self,
        now: Time,
        (reading, confirmed): (Reading, bool),
        catalog: Result<&Catalog, &Failure>,
        discovery: &mut Discovery,
        (kinds, index): (&Kinds, &Index),
    ) {
        let gaps = match catalog {
            Ok(catalog) => self.discovery_gaps.of(now, catalog, confirmed),
            Err(failure) => vec![Gap::Discovery(failure.clone())],
        };
        for (depth, round) in &mut self.rounds {
            if !matches!(round.phase, Phase::Discovering(awaited) if awaited <= reading) {
                continue;
            }
            let may_pass =
                |gap: &Gap| matches!(gap, Gap::Undiscovered(_) | Gap::Discovery(Failure { status: None, .. }));
            let waited = now.since(round.began);
            if (catalog.is_ok() && !confirmed && must_confirm(*depth, discovery))
                || (waited < AGREEMENT_PATIENCE && gaps.iter().any(may_pass))
            {
                round.phase = Phase::Discovering(discovery.demand(now + AGREEMENT_RETRY.max(waited / 2), true));
                continue;
            }
            gaps.iter().for_each(|gap| round.miss("", gap));
            round.start_reading(now, &mut self.reader, kinds, index);
        }
    }

    /// A check for a restore has ended.
    pub(crate) fn doubt(&mut self, now: Time, verified: &Verified, kinds: &Kinds, index: &Index) {
        self.checked_at = now;
        if verified.revision.is_some() {
            return self
                .rounds
                .values_mut()
                .for_each(|round| round.doubt(now, &mut self.reader, verified, kinds, index));
        }
        for (depth, round) in std::mem::take(&mut self.rounds) {
            let afresh = |answer| Answer { found: Vec::new(), gaps: Vec::new(), revision: None, ..answer };
            self.waiting.entry(depth).or_default().extend(round.answers.into_iter().map(afresh));
        }
    }

    pub(crate) fn poll(&mut self, now: Time, kinds: &Kinds, index: &Index) -> Option<(Errand, Request)> {
        while let Some(probe) = self.reader.watches.pop_front().or_else(|| self.reader.lists.pop(now)) {
            let Some(round) = self.rounds.get_mut(&probe.depth).filter(|round| round.awaits(&probe)) else { continue };
            let Some(resource) = kinds.resource(probe.kind).cloned() else {
                let gone = Reply::Failed(Failure::refused(404, "it went away meanwhile"));
                round.handle_reply(now, &mut self.reader, probe, gone, (kinds, index));
                continue;
            };
            let request = match probe.read.clone() {
                // No object needs to have this name: one name is the cheapest list, and has the revision like any.
                Read::Revision => {
                    let namespace = if resource.namespaced { "default" } else { "" }.into();
                    Request::ListOne { resource, namespace, name: "-".into(), at: None }
                }
                Read::NextEvent(after) => Request::NextEvent { resource, after },
                Read::List(listing) => {
                    let (namespace, limit, resume) = (listing.namespace, listing.limit, listing.resume);
                    Request::List { resource, namespace, shape: Shape::Metadata, limit, resume }
                }
            };
            let takes_slot = !matches!(probe.read, Read::NextEvent(_));
            round.note_sent(now, probe.kind);
            let slot = takes_slot.then(|| self.reader.lists.occupy(now, probe.kind));
            return Some((Errand { probe, slot }, request));
        }
        None
    }

    pub(crate) fn handle_reply(&mut self, now: Time, errand: Errand, reply: Reply, kinds: &mut Kinds, index: &Index) {
        let Errand { probe, slot } = errand;
        slot.into_iter().for_each(|slot| self.reader.lists.release(now, slot, &reply));
        match (&probe.read, &reply) {
            (Read::NextEvent(after), bookmark) if bookmark.revision().is_some() => {
                self.reader.has_given_bookmarks = true;
                // Nothing changed between the two revisions, so the index is as good as at the later one.
                if let Some(watch) = kinds.watch_mut(probe.kind).filter(|watch| watch.position >= Some(*after)) {
                    watch.position = watch.position.max(bookmark.revision());
                }
            }
            (Read::NextEvent(_), Reply::Page { objects, .. }) if objects.is_empty() => {
                self.reader.no_bookmarks_until = now + NO_BOOKMARKS_TIME;
            }
            _ => {}
        }
        if let Some(round) = self.rounds.get_mut(&probe.depth).filter(|round| round.awaits(&probe)) {
            round.handle_reply(now, &mut self.reader, probe, reply, (kinds, index));
        }
    }

    pub(crate) fn pop_answer(&mut self) -> Option<Answer> {
        self.answered.pop_front()
    }

    pub(crate) fn next_deadline(&self, now: Time, kinds: &Kinds) -> Option<Time> {
        let start = self.idle_depths(kinds).into_iter().map(|(_, starts_at)| starts_at).min();
        let rounds = self.rounds.values().map(|round| round.next_deadline(&self.reader, kinds));
        earliest(rounds.chain([start, self.reader.lists.next_deadline(now)]))
    }

    pub(crate) fn entries(&self) -> usize {
        self.waiting.len() + self.rounds.len() + self.reader.lists.depth() + self.answered.len()
    }
}

/// The gaps that need no request to be seen.
fn known_gaps(depth: Depth, kinds: &Kinds) -> impl Iterator<Item = Gap> {
    let covered = kinds.served().filter(move |(id, kind)| depth.covers(*id, kind, kinds) && kind.resource.namespaced);
    let failing = covered.filter_map(|(_, kind)| match kind.state()? {
        SyncState::Failed(failure) => Some(Gap::List(kind.resource.to_string(), failure.clone())),
        _ => None,
    });
    kinds.stale.iter().cloned().map(Gap::StaleGroup).chain(failing)
}

/// Foreground deletions are frequent and a miss only breaks their order, so they list the CRDs only after a change.
fn must_confirm(depth: Depth, discovery: &Discovery) -> bool {
    depth != Depth::UnsyncedDependents || discovery.is_unsettled()
}
