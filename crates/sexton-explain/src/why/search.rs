//! The search from some objects to the root causes. It goes breadth first, so that it can read each level side by side,
//! and it tries all awaited writes together at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_core::explain::Item;
use sexton_core::{Name, Uid};

use super::admission::Question;
use super::cause_graph::{Branch, CauseGraph, Node};
use super::{Cause, CauseKind, controllers, losses, statements, volumes};
use crate::kinds::{FOREGROUND_FINALIZER, NAMESPACES, ORPHAN_FINALIZER, PODS};
use crate::kubectl::Kubectl;
use crate::reader::{ObjectPath, Reader};
use crate::report::age;
use crate::{Error, ObjectRef};

/// Of similar objects that are not being deleted yet, the search follows this many. Each costs a dry run.
const LIVE_SAMPLE_SIZE: usize = 20;

/// The other files of this folder add a method for each thing that can block a deletion.
pub(super) struct Search<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) kubectl: &'a Kubectl,
    /// Whether one list of a kind for the whole cluster is better than one for each namespace.
    pub(super) is_cluster_wide: bool,
    pub(super) questions: Vec<Question>,
    pub(super) events: statements::EventIndex,
    pub(super) mounts: volumes::MountIndex,
    pub(super) controllers: controllers::ControllerIndex,
    /// The owners whose held cascade has been explained.
    pub(super) held: BTreeSet<Uid>,
    visited: Vec<(Item, Role)>,
    positions: BTreeMap<(Name, Name, Name, Name), usize>,
}

/// Why the search looks at an object.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Target,
    /// It is one of the many that were asked about.
    Stuck,
    /// A foreground deletion waits for it.
    Dependent(Wait),
    /// A namespace, a CRD or a finalizer waits for it.
    Content(Wait),
    /// Its namespace has gone without it.
    Leftover,
}

/// A deletion's wait for some controller.
#[derive(Clone, Copy, Default)]
pub(super) struct Wait {
    pub(super) elapsed: Duration,
    /// Whether a condition or an Event says what has gone wrong.
    pub(super) is_explained: bool,
}

/// Objects that agree in these are likely to wait for the same thing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Similarity {
    kind: String,
    finalizers: Box<[Name]>,
}

impl<'a> Search<'a> {
    pub(super) fn new(reader: Reader<'a>, kubectl: &'a Kubectl, is_cluster_wide: bool) -> Self {
        let (questions, events, mounts, controllers, held, visited, positions) = Default::default();
        Self { reader, kubectl, is_cluster_wide, questions, events, mounts, controllers, held, visited, positions }
    }

    pub(super) fn name(&self, item: &Item) -> ObjectRef {
        self.reader.names.of(item)
    }

    pub(super) fn cause_about(&self, item: &Item, kind: CauseKind, message: impl Into<String>) -> Cause {
        Cause::new(kind, message).about(self.name(item))
    }

    /// Has the search look at an object, unless it does already.
    pub(super) fn visit(&mut self, item: Item, role: Role) -> Branch {
        Branch::Object(*self.positions.entry(item.order()).or_insert_with(|| {
            self.visited.push((item, role));
            self.visited.len() - 1
        }))
    }

    /// Visits all that are being deleted and a sample of the others, and counts the rest.
    pub(super) fn visit_all(&mut self, items: Vec<Item>, role: Role) -> Vec<Branch> {
        let (mut branches, mut live) = (Vec::new(), BTreeMap::<Similarity, Vec<Item>>::new());
        for item in items {
            if item.object.deleted_at.is_some() {
                branches.push(self.visit(item, role));
            } else {
                let (kind, finalizers) = (self.name(&item).kind_name(), item.object.finalizers.clone());
                live.entry(Similarity { kind, finalizers }).or_default().push(item);
            }
        }
        for (Similarity { kind, .. }, group) in live {
            let rest = group.len().saturating_sub(LIVE_SAMPLE_SIZE);
            branches.extend(group.into_iter().take(LIVE_SAMPLE_SIZE).map(|item| self.visit(item, role)));
            if rest > 0 {
                let message =
                    format!("… and {rest} more of kind {kind}, which are not being deleted and were not followed");
                branches.push(Cause::new(CauseKind::More, message).leaf());
            }
        }
        branches
    }

    pub(super) async fn run(&mut self, tops: Vec<Branch>) -> CauseGraph {
        let mut nodes = Vec::new();
        while nodes.len() < self.visited.len() {
            let level = self.visited[nodes.len()..].to_vec();
            let detailed = level.iter().map(|(item, _)| item).filter(|item| needs_json(item));
            let mut paths = Vec::from_iter(detailed.map(ObjectPath::of));
            if let Some(kind) = self.reader.resource(NAMESPACES) {
                let names = level.iter().map(|(item, _)| &item.object.namespace).filter(|name| !name.is_empty());
                paths.extend(names.map(|name| ObjectPath::new(&kind, "", name)));
            }
            self.reader.prefetch(paths).await;
            for (item, role) in level {
                let branch = self.expand(&item, role).await;
                nodes.push(Node { name: self.name(&item), item, branch });
            }
        }
        let mut answers = self.answer_questions().await;
        nodes.iter_mut().for_each(|node| settle(&mut node.branch, &mut answers));
        let mut graph = CauseGraph::new(tops, nodes);
        losses::describe(&mut self.reader, &mut graph).await;
        graph
    }

    async fn expand(&mut self, item: &Item, role: Role) -> Branch {
        // These come first, because the other fixes do not work without theirs.
        let mut below = Vec::from_iter(self.missing_namespace(item).await.map(Cause::leaf));
        if matches!(role, Role::Target) {
            below.extend(self.unconvertible_target().await.map(Cause::leaf));
        }
        let Some(elapsed) = self.reader.deleting_for(item) else {
            below.extend(self.why_not_deleting(item, role).await);
            return self.cause_about(item, CauseKind::NotDeleting, "is not being deleted").because_of(below);
        };
        if matches!(role, Role::Target) {
            below.extend(self.collected_by_mistake(item).await.into_iter().map(Cause::leaf));
        }
        below.extend(self.why_still_deleting(item, elapsed).await);
        let message = if elapsed.is_zero() {
            "is being deleted".into()
        } else {
            format!("has been deleting for {}", age(elapsed))
        };
        Cause { stuck_seconds: Some(elapsed.as_secs()), ..self.cause_about(item, CauseKind::Deleting, message) }
            .because_of(below)
    }

    /// What can be said of a target that could not be read, if anything.
    pub(super) async fn unread_target(&mut self, target: &ObjectRef, error: &Error) -> Option<Branch> {
        match error {
            Error::NotFound { resource, name, .. } if resource == NAMESPACES.plural => self.leftovers(name).await,
            _ => {
                let conversion = self.unconvertible_target().await?;
                let cause = Cause::new(CauseKind::Unreadable, format!("{target} cannot be read at any version"));
                Some(cause.about(target.clone()).because_of(vec![conversion.leaf()]))
            }
        }
    }
}

/// Whether more than metadata is read of an object. A cascade can be thousands of objects deep, and needs no more.
pub(super) fn needs_json(item: &Item) -> bool {
    let is_cascade = |finalizer: &Name| [FOREGROUND_FINALIZER, ORPHAN_FINALIZER].contains(&finalizer.as_str());
    let has_own_rules = PODS.contains(item) || NAMESPACES.contains(item);
    item.object.deleted_at.is_some() && (has_own_rules || !item.object.finalizers.iter().all(is_cascade))
}

/// Puts admission's answers in the place of the questions, and withdraws each last resort that is not needed.
fn settle(branch: &mut Branch, answers: &mut [Vec<Cause>]) {
    let Branch::Cause(cause, below) = branch else { return };
    for mut branch in std::mem::take(below) {
        settle(&mut branch, answers);
        match branch {
            Branch::Pending(question) => below.extend(answers[question].drain(..).map(Cause::leaf)),
            branch => below.push(branch),
        }
    }
    let has_root =
        |branch: &Branch| branch.objects().next().is_some() || branch.causes().any(|each| each.root.is_some());
    if cause.resolves_itself && below.iter().any(has_root) {
        cause.root = None;
        cause.fixes.clear();
    }
}
