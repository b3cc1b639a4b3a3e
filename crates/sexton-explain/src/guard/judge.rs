//! Predicts one request's cascade from the graph, and asks the policy.
//!
//! Watches lag behind admission. So a deletion that was just allowed counts as done, and before a verdict can depend on
//! an object that may have changed, that object is read again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use sexton_core::explain::{Graph, Item, Owner};
use sexton_core::internal::{ACCEPT_METADATA, Prediction, Violation};
use sexton_core::{Policy, Propagation, Rule, Shape, Uid, wire};
use sexton_runtime::{Call, Client, printable};
use tokio::time::Instant;

use super::answer::{Answer, Verdict};
use super::follower::{SharedView, View};
use super::review::Request;
use super::{Mode, Options};
use crate::kinds::{NAMESPACES, ORPHAN_FINALIZER, PVS};

/// A deletion that was allowed counts as done for this long. Another webhook may have refused it, so not for longer.
const ALLOWED_TTL: Duration = Duration::from_secs(10);

/// All live reads of one review share this time, which is well within the webhook's timeout.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

/// The most objects that one review reads again.
const MAX_READS: usize = 48;

pub(super) struct Judge {
    /// `None` for objects from a dump, where nothing can be read again and no access can be reviewed.
    client: Option<Client>,
    pub(super) view: SharedView,
    /// How many reviews were allowed, warned and refused.
    pub(super) counts: [AtomicU64; 3],
    options: Options,
    /// For those to whom only one rule applies, and for everyone else.
    policies: [Policy; 2],
    allowed: Mutex<Allowed>,
}

/// The deletions of the last moments, with all that they take.
#[derive(Default)]
struct Allowed {
    until: BTreeMap<Uid, Instant>,
    in_order: VecDeque<(Instant, Uid)>,
}

impl Allowed {
    fn extend(&mut self, now: Instant, uids: impl Iterator<Item = Uid>) {
        while let Some((until, uid)) = self.in_order.pop_front_if(|(until, _)| *until <= now) {
            self.until.extract_if(&uid..=&uid, |_, latest| *latest == until).for_each(drop);
        }
        for uid in uids {
            self.until.insert(uid.clone(), now + ALLOWED_TTL);
            self.in_order.push_back((now + ALLOWED_TTL, uid));
        }
    }
}

struct Case<'a> {
    request: &'a Request<'a>,
    target: Item,
    propagation: Option<Propagation>,
    is_exempt: bool,
    /// The objects that have been read again, or that could not be.
    confirmed: BTreeSet<Uid>,
}

impl Judge {
    pub(super) fn new(client: Option<Client>, view: SharedView, options: Options) -> Self {
        let mut all = options.policy.clone();
        all.rules.push(Rule::Protected);
        let (counts, allowed) = Default::default();
        Self { client, view, counts, options, policies: [Policy::new([Rule::Protected], None), all], allowed }
    }

    /// Takes an AdmissionReview, and gives the one that answers it.
    pub(super) async fn review(&self, body: &[u8]) -> Result<String, String> {
        let request = Request::parse(body)?;
        let answer = match request.target()? {
            Some(target) => self.answer(&request, target).await,
            None => Answer::default(),
        };
        self.counts[if answer.refusal.is_some() { 2 } else { usize::from(!answer.warnings.is_empty()) }]
            .fetch_add(1, Ordering::Relaxed);
        Ok(answer.into_review(&request.uid))
    }

    async fn answer(&self, request: &Request<'_>, target: Item) -> Answer {
        let propagation = request.propagation(&target);
        // Its cascade has begun, unless this request turns an orphaning into one.
        let stops_orphaning = target.object.finalizers.iter().any(|each| each == ORPHAN_FINALIZER)
            && propagation.is_some_and(|each| each != Propagation::Orphan);
        if target.object.deleted_at.is_some() && !stops_orphaning {
            let warnings = Vec::from_iter(request.is_dry_run().then(|| "this is being deleted already".into()));
            return Answer { warnings, ..Answer::default() };
        }
        let is_exempt = target.object.marks.is_confirmed
            || request.user_info.is_exempt(&self.options.exempt_users, &self.options.exempt_groups);
        let mut case = Case { request, target, propagation, is_exempt, confirmed: BTreeSet::new() };
        let deadline = Instant::now() + READ_TIMEOUT;
        let verdict = loop {
            match self.judge(&mut case) {
                Ok(verdict) => break verdict,
                Err(doubtful) => {
                    _ = tokio::time::timeout_at(deadline, join_all(doubtful.iter().map(|item| self.read_again(item))))
                        .await
                }
            }
        };
        let answer = verdict.into_answer(request, self.client.as_ref()).await;
        if let Some(refusal) = answer.refusal.as_ref().filter(|_| !request.is_dry_run()) {
            tracing::info!(user = %printable(&request.user_info.username), "{}", printable(refusal));
        }
        answer
    }

    /// An error has the objects to read again first.
    fn judge(&self, case: &mut Case) -> Result<Verdict, Vec<Item>> {
        // Both are held to the end, so that of two reviews at once the second sees the first.
        let (view, mut allowed) = (self.view.lock(), self.allowed.lock().unwrap_or_else(PoisonError::into_inner));
        let (graph, now) = (&view.graph, Instant::now());
        allowed.extend(now, std::iter::empty());
        let is_going = |uid: &Uid| allowed.until.contains_key(uid);
        let cascade = graph.predict(&case.target, case.propagation, &is_going);
        let prediction = Prediction { is_partial: is_blind(&view) || view.has_unavailable_apis, ..cascade.prediction };

        let is_exempt = case.is_exempt
            || (is_notable(&self.policies[1], &prediction) && continues_cascade(graph, &case.target, &is_going));
        let policy = &self.policies[usize::from(!is_exempt)];
        let violations = policy.violations(&prediction);
        let mut doubtful = evidence(graph, &case.target, &prediction, &violations);
        if !cascade.other_owners.is_empty() {
            let worst = graph.predict(&case.target, case.propagation, &|_| true).prediction;
            if policy.violations(&Prediction { is_partial: prediction.is_partial, ..worst }).len() > violations.len() {
                doubtful.extend(cascade.other_owners.into_iter().map(|(resource, object)| Item::new(resource, object)));
            }
        }
        doubtful.retain(|item| case.confirmed.len() < MAX_READS && case.confirmed.insert(item.object.uid.clone()));
        if !doubtful.is_empty() {
            return Err(doubtful);
        }

        let refuses = self.options.mode == Mode::Enforce && !violations.is_empty();
        if !refuses && !case.request.is_dry_run() {
            let owners =
                prediction.doomed.iter().map(|each| &each.object.uid).filter(|uid| graph.naming(uid).next().is_some());
            allowed.extend(now, owners.cloned());
        }
        let unread = is_blind(&view).then(|| view.listing.iter().chain(&view.failing).cloned().collect());
        Ok(Verdict {
            names: view.names.clone(),
            prediction,
            violations,
            refuses,
            is_exempt,
            max_deleted: policy.max_deleted,
            unread,
        })
    }

    async fn read_again(&self, Item { resource, object, .. }: &Item) {
        let Some(client) = &self.client else { return };
        let (call, is_volume) =
            (Call::new("GET", wire::object_path(resource, &object.namespace, &object.name)), PVS.is(resource));
        let (call, shape) =
            if is_volume { (call, Shape::Volume) } else { (call.accept(ACCEPT_METADATA), Shape::Metadata) };
        let current = match client.send(call).await.map_err(|error| error.to_failure()) {
            Ok(body) => match wire::decode_object(shape, &String::from_utf8_lossy(&body)) {
                Ok(current) => Some(current).filter(|current| current.uid == object.uid),
                Err(_) => return,
            },
            Err(failure) if failure.proves_absent(resource, &object.name) => None,
            Err(_) => return,
        };
        let graph = &mut self.view.lock().graph;
        // If the watch has brought a change meanwhile, that may be the newer one.
        if graph.current(resource, &object.uid).is_some_and(|known| known == *object) {
            match current {
                Some(current) => graph.insert(resource, current),
                None => graph.remove(resource, object),
            }
        }
    }
}

fn is_blind(view: &View) -> bool {
    !view.is_ready || !view.failing.is_empty() || !view.listing.is_empty()
}

/// Whether anything would be said of the deletion, if it were the start of a cascade.
fn is_notable(policy: &Policy, prediction: &Prediction) -> bool {
    super::answer::deserves_warning(prediction) || !policy.violations(prediction).is_empty()
}

/// Whether the target is garbage already, so that whoever deletes it only does a collector's work.
fn continues_cascade(graph: &Graph, Item { object, .. }: &Item, is_going: &dyn Fn(&Uid) -> bool) -> bool {
    let is_gone = |reference| match graph.owner(object, reference) {
        Owner::Found(owner) => owner.object.deleted_at.is_some() || is_going(&owner.object.uid),
        Owner::Unknown(..) => true,
        _ => false,
    };
    let is_emptied =
        namespace_of(graph, &object.namespace).is_some_and(|namespace| namespace.object.deleted_at.is_some());
    is_emptied || (!object.owners.is_empty() && object.owners.iter().all(is_gone))
}

fn namespace_of(graph: &Graph, name: &str) -> Option<Item> {
    let kind = graph.resource(NAMESPACES.group, NAMESPACES.plural)?;
    let namespace = graph.find(&kind, name)?;
    Some(Item::new(kind, namespace))
}

/// The objects on whose state the first violation of each rule depends.
fn evidence(graph: &Graph, target: &Item, prediction: &Prediction, violations: &[Violation]) -> Vec<Item> {
    let mut items = Vec::new();
    for same_rule in violations.chunk_by(|a, b| a.rule == b.rule) {
        let path = same_rule[0].at.map(|at| prediction.path_to(at)).unwrap_or_default();
        items.extend(path.iter().skip(1).rev().map(|each| Item::new(each.resource.clone(), each.object.clone())));
        let volume = graph.resource(PVS.group, PVS.plural).zip(path.last().and_then(|claim| claim.volume.clone()));
        items.extend(volume.map(|(kind, volume)| Item::new(kind, volume)));
        // They may show that the cascade has begun.
        if same_rule[0].rule != Rule::Protected {
            let owners = target.object.owners.iter().map(|reference| graph.owner(&target.object, reference));
            items.extend(owners.filter_map(|owner| if let Owner::Found(owner) = owner { Some(owner) } else { None }));
            items.extend(namespace_of(graph, &target.object.namespace));
        }
    }
    items
}
