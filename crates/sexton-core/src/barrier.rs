//! Proving that there are none: a reading of discovery, then a live list of each kind.
//!
//! Questions of one [`Depth`] that are waiting at the same time share a round. A round starts after its questions
//! were asked, so it sees everything that existed by then.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::discovery::{Discovery, Reading};
use crate::index::{Index, Key};
use crate::kinds::{Kind, Kinds};
use crate::scheduler::{Scheduler, Slot};
use crate::time::earliest;
use crate::{Catalog, Failure, KindId, Name, Object, Reply, Request, Shape, Time};

/// Lists mostly wait for the server's cache to catch up, so many run at once.
const CONCURRENT_LISTS: usize = 32;

/// The page size that client-go uses.
pub(crate) const PAGE_SIZE: usize = 500;

/// The page size to try next, if `reply` says that a page of `limit` objects was too large.
pub(crate) fn smaller_page(limit: usize, reply: &Reply) -> Option<usize> {
    (limit > 1 && reply.failure()?.status == Some(413)).then(|| limit.div_ceil(8))
}

/// One object shows that a namespace is not empty. More are read only to be deleted, and the rest wait for the next round.
const MOST_CONTENT: usize = 10 * PAGE_SIZE;

/// A request costs the server about as much as this many objects in a list. Where a kind has fewer for each
/// namespace asked about, one list of the whole cluster is cheaper than a list of each.
const OBJECTS_PER_REQUEST: usize = 25;

/// How long a round waits for discovery to list a new CRD before it reports the gap.
const AGREEMENT_PATIENCE: Duration = Duration::from_secs(2);
const AGREEMENT_RETRY: Duration = Duration::from_millis(25);

/// How long a foreground deletion waits for the list of a kind whose watch is failing.
const FAILING_KIND_PATIENCE: Duration = Duration::from_secs(2);

/// What a question is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// An owner's dependents, of every kind that can be collected.
    Dependents,
    /// An owner's dependents, of the kinds that are not synced.
    UnsyncedDependents,
    /// A namespace's pods.
    Pods,
    /// All that a namespace holds.
    Content,
}

impl Depth {
    fn is_about_namespaces(self) -> bool {
        matches!(self, Self::Pods | Self::Content)
    }

    fn covers(self, kind: &Kind, kinds: &Kinds) -> bool {
        let resource = &kind.resource;
        match self {
            Self::Pods => resource.is_pod(),
            // A stale group is a gap of its own, and the two groups of Events hold the same objects.
            Self::Content if resource.is_among(&kinds.stale) || resource.is("events.k8s.io", "events") => false,
            Self::Content => resource.namespaced && resource.verbs.list && resource.verbs.delete,
            Self::Dependents => kind.resource.is_collectable(),
            Self::UnsyncedDependents => kind.resource.is_collectable() && !kind.is_synced(),
        }
    }
}

/// Tells an answer from that to an earlier question about the same object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// Something that a round could not read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Gap {
    Discovery(Failure),
    StaleGroup(Name),
    Undiscovered(Name),
    Unserved(Name),
    List(String, Failure),
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Discovery(failure) => write!(f, "discovery failed: {failure}"),
            Self::StaleGroup(group_version) => write!(f, "the API {group_version} is unavailable"),
            Self::Undiscovered(name) => write!(f, "{name} is not in discovery yet"),
            Self::Unserved(name) => write!(f, "{name} serves no version"),
            Self::List(resource, failure) => write!(f, "{resource} cannot be listed: {failure}"),
        }
    }
}

/// With nothing found and no gaps, there are none.
pub(crate) struct Answer {
    pub(crate) ticket: Ticket,
    pub(crate) about: Key,
    /// Where to look; empty for everywhere.
    pub(crate) namespace: Name,
    pub(crate) found: Vec<(KindId, Arc<Object>)>,
    pub(crate) gaps: Vec<Gap>,
}

/// One list of a round.
pub(crate) struct Probe {
    depth: Depth,
    round: Ticket,
    kind: KindId,
    namespace: Name,
    resume: Option<String>,
    limit: usize,
    /// How many objects its earlier pages had.
    seen: usize,
    /// A list of the whole cluster that stands in for one of each namespace, if it fits this many objects.
    shortcut: Option<usize>,
    /// Whether the round may end without it.
    optional: bool,
}

enum Phase {
    Discovering(Reading),
    Listing { required: usize, optional: usize },
}

struct Round {
    id: Ticket,
    phase_began: Time,
    phase: Phase,
    /// Sorted by what they are about: a namespace's name, or an owner's uid.
    answers: Vec<Answer>,
}

impl Round {
    fn namespaces(&self) -> BTreeSet<Name> {
        self.answers.iter().map(|answer| answer.namespace.clone()).collect()
    }

    /// Records a gap for each question that a list of `namespace` was to answer.
    fn miss(&mut self, namespace: &str, gap: &Gap) {
        let concerned = self.answers.iter_mut().filter(|answer| namespace.is_empty() || answer.namespace == namespace);
        concerned.for_each(|answer| answer.gaps.push(gap.clone()));
    }

    fn record(&mut self, &Probe { depth, kind, .. }: &Probe, objects: &[Arc<Object>]) {
        for object in objects {
            if depth.is_about_namespaces() {
                let first = self.answers.partition_point(|answer| answer.namespace < object.namespace);
                let answers =
                    self.answers[first..].iter_mut().take_while(|answer| answer.namespace == object.namespace);
                answers.for_each(|answer| answer.found.push((kind, object.clone())));
                continue;
            }
            for owner in &object.owners {
                let first = self.answers.partition_point(|answer| answer.about.uid < owner.uid);
                for answer in self.answers[first..].iter_mut().take_while(|answer| answer.about.uid == owner.uid) {
                    answer.found.push((kind, object.clone()));
                }
            }
        }
    }

    fn ends_at(&self) -> Option<Time> {
        match self.phase {
            Phase::Listing { required: 0, optional: 0 } => Some(self.phase_began),
            Phase::Listing { required: 0, .. } => Some(self.phase_began + FAILING_KIND_PATIENCE),
            _ => None,
        }
    }
}

pub(crate) struct Barrier {
    issued: u64,
    waiting: BTreeMap<Depth, Vec<Answer>>,
    rounds: BTreeMap<Depth, Round>,
    probes: Scheduler<Probe>,
    answered: VecDeque<Answer>,
}

impl Default for Barrier {
    fn default() -> Self {
        let probes = Scheduler::new(CONCURRENT_LISTS);
        Self { issued: 0, waiting: BTreeMap::new(), rounds: BTreeMap::new(), probes, answered: VecDeque::new() }
    }
}

impl Barrier {
    /// Asks about the object `about`, looking in `namespace` or, if that is empty, everywhere.
    pub(crate) fn ask(&mut self, depth: Depth, about: Key, namespace: Name) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        let question = Answer { ticket, about, namespace, found: Vec::new(), gaps: Vec::new() };
        self.waiting.entry(depth).or_default().push(question);
        ticket
    }

    /// Starts a round for each depth that has questions and no round.
    pub(crate) fn start_rounds(&mut self, now: Time, discovery: &mut Discovery, (kinds, index): (&Kinds, &Index)) {
        let idle: Vec<Depth> = self.waiting.keys().filter(|depth| !self.rounds.contains_key(depth)).copied().collect();
        for depth in idle {
            let mut answers = self.waiting.remove(&depth).unwrap_or_default();
            let Some(id) = answers.first().map(|answer| answer.ticket) else { continue };
            answers.sort_by(|a, b| {
                if depth.is_about_namespaces() { a.namespace.cmp(&b.namespace) } else { a.about.cmp(&b.about) }
            });
            let mut round = Round { id, phase_began: now, phase: Phase::Discovering(Reading::default()), answers };
            match depth {
                Depth::Pods => start_listing(&mut self.probes, now, depth, &mut round, (kinds, index)),
                _ => round.phase = Phase::Discovering(discovery.demand(now, must_confirm(depth, discovery))),
            }
            self.rounds.insert(depth, round);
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
        for (depth, round) in &mut self.rounds {
            if !matches!(round.phase, Phase::Discovering(awaited) if awaited <= reading) {
                continue;
            }
            match catalog {
                Err(failure) => round.miss("", &Gap::Discovery(failure.clone())),
                Ok(catalog) => {
                    let patient = now < round.phase_began + AGREEMENT_PATIENCE;
                    if (!confirmed && must_confirm(*depth, discovery)) || (patient && !catalog.undiscovered.is_empty())
                    {
                        round.phase = Phase::Discovering(discovery.demand(now + AGREEMENT_RETRY, true));
                        continue;
                    }
                    let stale = catalog.stale.iter().cloned().map(Gap::StaleGroup);
                    let undiscovered = catalog.undiscovered.iter().cloned().map(Gap::Undiscovered);
                    let unserved = catalog.unserved.iter().cloned().map(Gap::Unserved);
                    stale.chain(undiscovered).chain(unserved).for_each(|gap| round.miss("", &gap));
                }
            }
            start_listing(&mut self.probes, now, *depth, round, (kinds, index));
        }
    }

    pub(crate) fn poll(&mut self, now: Time, kinds: &Kinds) -> Option<((Probe, Slot), Request)> {
        while let Some(probe) = self.probes.pop(now) {
            let Some(round) = self.rounds.get_mut(&probe.depth).filter(|round| round.id == probe.round) else {
                continue;
            };
            let Some(resource) = kinds.resource(probe.kind).cloned() else {
                round.miss(&probe.namespace, &Gap::Discovery(Failure::refused(404, "a kind went away meanwhile")));
                count(round, &probe, -1);
                continue;
            };
            let (namespace, resume) = (probe.namespace.clone(), probe.resume.clone());
            let limit = probe.shortcut.unwrap_or(probe.limit);
            let slot = self.probes.occupy(now, probe.kind);
            return Some(((probe, slot), Request::List { resource, namespace, shape: Shape::Metadata, limit, resume }));
        }
        None
    }

    pub(crate) fn handle_reply(&mut self, now: Time, (probe, slot): (Probe, Slot), reply: Reply, kinds: &Kinds) {
        self.probes.release(now, slot, &reply);
        let Some(round) = self.rounds.get_mut(&probe.depth).filter(|round| round.id == probe.round) else { return };
        count(round, &probe, -1);
        match reply {
            Reply::Page { objects, resume: None, .. } => round.record(&probe, &objects),
            // Too many objects, or an unreadable one that may lie in a namespace nobody asked about.
            _ if probe.shortcut.is_some() => {
                for namespace in round.namespaces() {
                    enqueue(&mut self.probes, now, round, Probe { namespace, resume: None, shortcut: None, ..probe });
                }
            }
            Reply::Page { objects, resume, .. } => {
                round.record(&probe, &objects);
                let seen = probe.seen + objects.len();
                if !(probe.depth.is_about_namespaces() && seen >= MOST_CONTENT) {
                    enqueue(&mut self.probes, now, round, Probe { resume, seen, ..probe });
                }
            }
            _ if let Some(limit) = smaller_page(probe.limit, &reply) => {
                enqueue(&mut self.probes, now, round, Probe { limit, ..probe });
            }
            other => {
                let resource = kinds.resource(probe.kind).map_or_else(|| "a removed kind".into(), ToString::to_string);
                round.miss(&probe.namespace, &Gap::List(resource, other.into_failure()));
            }
        }
    }

    pub(crate) fn pop_answer(&mut self, now: Time) -> Option<Answer> {
        for (_, round) in self.rounds.extract_if(.., |_, round| round.ends_at().is_some_and(|at| at <= now)) {
            self.answered.extend(round.answers);
        }
        self.answered.pop_front()
    }

    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        earliest(self.rounds.values().map(Round::ends_at).chain([self.probes.next_deadline(now)]))
    }

    pub(crate) fn entries(&self) -> usize {
        self.waiting.len() + self.rounds.len() + self.probes.depth() + self.answered.len()
    }
}

/// Foreground deletions are frequent and a miss only breaks their order, so they list the CRDs only after a change.
fn must_confirm(depth: Depth, discovery: &Discovery) -> bool {
    depth != Depth::UnsyncedDependents || discovery.is_unsettled()
}

fn start_listing(
    probes: &mut Scheduler<Probe>,
    now: Time,
    depth: Depth,
    round: &mut Round,
    (kinds, index): (&Kinds, &Index),
) {
    (round.phase, round.phase_began) = (Phase::Listing { required: 0, optional: 0 }, now);
    for probe in plan_probes(depth, round, kinds, index) {
        enqueue(probes, now, round, probe);
    }
}

fn plan_probes(depth: Depth, round: &Round, kinds: &Kinds, index: &Index) -> Vec<Probe> {
    let namespaces = round.namespaces();
    let everywhere = namespaces.contains("");
    let budget = (namespaces.len() - 1) * OBJECTS_PER_REQUEST;
    let mut probes = Vec::new();
    for (id, kind) in kinds.served().filter(|(_, kind)| depth.covers(kind, kinds)) {
        let optional = depth == Depth::UnsyncedDependents && kind.is_failing();
        let probe = |namespace, shortcut| Probe {
            depth,
            round: round.id,
            kind: id,
            namespace,
            resume: None,
            limit: PAGE_SIZE,
            seen: 0,
            shortcut,
            optional,
        };
        if everywhere {
            probes.push(probe(Name::default(), None));
        } else if kind.resource.namespaced && index.count(id) < budget {
            probes.push(probe(Name::default(), Some(budget)));
        } else if kind.resource.namespaced {
            probes.extend(namespaces.iter().map(|namespace| probe(namespace.clone(), None)));
        }
    }
    probes
}

fn enqueue(probes: &mut Scheduler<Probe>, now: Time, round: &mut Round, probe: Probe) {
    count(round, &probe, 1);
    probes.push(now, &probe.namespace.clone(), probe.kind, probe);
}

fn count(round: &mut Round, probe: &Probe, change: isize) {
    if let Phase::Listing { required, optional } = &mut round.phase {
        let outstanding = if probe.optional { optional } else { required };
        *outstanding = outstanding.saturating_add_signed(change);
    }
}
