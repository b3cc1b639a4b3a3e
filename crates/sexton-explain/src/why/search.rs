//! The depth-first search from the target to the root causes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_core::Name;
use sexton_core::explain::Item;

use super::{Cause, CauseKind};
use crate::kubectl::Kubectl;
use crate::reader::Reader;
use crate::report::age;

/// The search follows this many of a group of similar objects, because each costs a request or two.
pub(super) const SAMPLE_SIZE: usize = 5;

/// How long a healthy controller may take to act. kube-controller-manager waits 5 s before it empties a namespace, and
/// up to 30 s to discover a new kind.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(40);

/// The other files of this folder add a method for each thing that can block a deletion.
pub(super) struct Search<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) kubectl: &'a Kubectl,
}

/// Why the search looks at an object.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Target,
    /// A foreground deletion has waited this long for it.
    Dependent(Duration),
    /// A namespace, a CRD, a claim or a volume has waited this long for it.
    Content(Duration),
}

/// A branch of the tree of causes.
pub(super) enum Branch {
    /// A cause, with the branches below it.
    Cause(Box<Cause>, Vec<Branch>),
    /// An object that the search has yet to look at.
    Object(Item, Role),
}

impl Cause {
    pub(super) fn because_of(self, below: Vec<Branch>) -> Branch {
        Branch::Cause(Box::new(self), below)
    }

    pub(super) fn leaf(self) -> Branch {
        self.because_of(Vec::new())
    }
}

impl Search<'_> {
    pub(super) async fn causes(&mut self, target: Item) -> Vec<Cause> {
        let (mut causes, mut seen) = (Vec::new(), BTreeSet::new());
        let mut stack = vec![(0, Branch::Object(target, Role::Target))];
        while let Some((depth, branch)) = stack.pop() {
            match branch {
                Branch::Cause(cause, below) => {
                    causes.push(Cause { depth, ..*cause });
                    stack.extend(below.into_iter().rev().map(|branch| (depth + 1, branch)));
                }
                Branch::Object(item, role) if seen.insert(item.order()) => {
                    stack.push((depth, self.expand(&item, role).await));
                }
                Branch::Object(item, _) => {
                    stack.push((depth, Cause::new(CauseKind::Repeated, "is shown above").about(&item).leaf()));
                }
            }
        }
        causes
    }

    async fn expand(&mut self, item: &Item, role: Role) -> Branch {
        let Some(elapsed) = self.reader.deleting_for(item) else {
            let cause = Cause::new(CauseKind::NotDeleting, "is not being deleted").about(item);
            return cause.because_of(self.why_not_deleting(item, role).await);
        };
        let message = if elapsed.is_zero() {
            "is being deleted".into()
        } else {
            format!("has been deleting for {}", age(elapsed))
        };
        let cause = Cause { stuck_seconds: Some(elapsed.as_secs()), ..Cause::new(CauseKind::Deleting, message) };
        cause.about(item).because_of(self.why_still_deleting(item, elapsed).await)
    }

    /// The cause when nothing that the search can see is in the way: `controller` is late, or does not run.
    pub(super) fn idle_controller(&self, controller: &str, elapsed: Duration) -> Cause {
        if !self.reader.unreadable().is_empty() {
            let message = "nothing that could be read is in the way, but the cause may be among what could not";
            return Cause::new(CauseKind::Unreadable, message);
        }
        let message = if elapsed < CONTROLLER_TIMEOUT {
            format!("nothing is in the way: the {controller} has not got to it yet, or none is at work")
        } else {
            format!("nothing has been in the way for {}: no {controller} is at work", age(elapsed))
        };
        Cause::new(CauseKind::NoController, message).fix(
            format!("Check that kube-controller-manager or Sexton leads, and runs the {controller}"),
            self.kubectl.command("kube-system", &["get", "leases"]),
        )
    }
}

/// Objects that agree in these are likely to be stuck for the same reason. Those that are being deleted sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Similarity {
    is_live: bool,
    kind: Name,
    finalizers: Box<[Name]>,
}

/// A few of each group of similar objects, and a count of the rest.
pub(super) fn sample(items: Vec<Item>, role: Role) -> Vec<Branch> {
    let mut groups: BTreeMap<Similarity, Vec<Item>> = BTreeMap::new();
    for item in items {
        let (kind, finalizers) = (item.resource.kind.clone(), item.object.finalizers.clone());
        groups
            .entry(Similarity { is_live: item.object.deleted_at.is_none(), kind, finalizers })
            .or_default()
            .push(item);
    }
    let mut branches = Vec::new();
    for (Similarity { kind, .. }, group) in groups {
        let rest = group.len().saturating_sub(SAMPLE_SIZE);
        branches.extend(group.into_iter().take(SAMPLE_SIZE).map(|item| Branch::Object(item, role)));
        if rest > 0 {
            let message = format!("… and {rest} more of kind {kind}, with the same finalizers");
            branches.push(Cause::new(CauseKind::More, message).leaf());
        }
    }
    branches
}
