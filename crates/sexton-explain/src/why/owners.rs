//! Why an object is not being deleted. The garbage collector's own `judge` says whether it should be.

use std::slice;
use std::time::Duration;

use sexton_core::explain::{Item, Owner};
use sexton_core::internal::{OwnerState, Verdict, judge};
use sexton_core::{Edit, OwnerRef};

use super::search::{Branch, Role, Search};
use super::{Cause, CauseKind};
use crate::ObjectRef;
use crate::kinds::NAMESPACES;
use crate::source::Write;

impl Search<'_> {
    pub(super) async fn why_not_deleting(&mut self, item: &Item, role: Role) -> Vec<Branch> {
        let (mut branches, mut states) = (Vec::new(), Vec::new());
        // Owners do not protect the contents of a namespace or a CRD.
        if !matches!(role, Role::Content(_)) {
            self.reader.resolve_owners(slice::from_ref(item)).await;
            for reference in &item.object.owners {
                let owner = self.reader.graph.owner(&item.object, reference);
                states.push(owner.state());
                // Only an unknown owner makes a dependent block a foreground deletion.
                if matches!(role, Role::Target) || owner.state() == OwnerState::Unknown {
                    branches.push(self.owner_cause(item, reference, &owner).leaf());
                }
            }
        }
        branches.extend(match (role, self.namespace_if_terminating(item).await) {
            (Role::Target, Some(namespace)) => Some(Branch::Object(namespace, role)),
            (Role::Target, None) if item.object.owners.is_empty() => {
                Some(Cause::new(CauseKind::NoOwner, "it has no owner, so it stays until it is deleted").leaf())
            }
            (Role::Content(elapsed), _) => Some(self.why_late(item, "controller that should delete it", elapsed).await),
            _ if !awaits_collector(item, &states, role) => None,
            (Role::Target, None) => Some(self.why_late(item, "garbage collector", Duration::ZERO).await),
            (Role::Dependent(elapsed), _) => Some(self.why_late(item, "garbage collector", elapsed).await),
        });
        branches
    }

    fn owner_cause(&self, item: &Item, reference: &OwnerRef, owner: &Owner) -> Cause {
        let named = ObjectRef::named_by(reference);
        let undecided = |problem: &str, advice: &str| {
            let message = format!("its owner {named} {problem}, so the collector leaves it alone");
            Cause::new(CauseKind::UndecidedOwner, message).about(item).fix(advice, self.kubectl.on("edit", item, &[]))
        };
        match owner {
            Owner::Found(found) => {
                let message = match owner.state() {
                    OwnerState::Foreground => "owns it, and is being deleted in the foreground",
                    _ if found.object.deleted_at.is_some() => "owns it, and keeps it until its own deletion ends",
                    _ => "owns it, and keeps it alive",
                };
                Cause::new(CauseKind::Owner, message).about(found)
            }
            Owner::Absent(_) => Cause::new(CauseKind::Owner, "owned it, and is gone").about_ref(named),
            Owner::Unserved => {
                undecided("is of a kind that is not served", "Restore that API, or take the reference off")
            }
            Owner::OutOfScope => undecided("is namespaced while it is not", "Take the reference off"),
            _ => Cause::new(CauseKind::Unreadable, format!("its owner {named} could not be read")),
        }
    }

    /// Why `controller` has not dealt with an object, although it should have.
    async fn why_late(&mut self, item: &Item, controller: &str, elapsed: Duration) -> Branch {
        self.refusal(item, Write::Delete).await.unwrap_or_else(|| self.idle_controller(controller, elapsed)).leaf()
    }

    /// This goes past the reader, because a user who may not read namespaces still gets a full answer about owners.
    async fn namespace_if_terminating(&self, item: &Item) -> Option<Item> {
        let namespaces = self.reader.resource(NAMESPACES).filter(|_| !item.object.namespace.is_empty())?;
        let namespace = self.reader.source.get(&namespaces, "", &item.object.namespace).await.ok()?;
        namespace.deleted_at.is_some().then(|| Item::new(namespaces, namespace))
    }
}

/// Whether the garbage collector's next write would end the wait for this object.
fn awaits_collector(item: &Item, owners: &[OwnerState], role: Role) -> bool {
    // The last argument only chooses the propagation policy, which does not matter here.
    match judge(&item.object, owners, || false) {
        Verdict::Write(Edit::Delete(_), _) => true,
        // The object stays, but stops blocking the foreground deletion. An unknown owner prevents even that.
        Verdict::Write(Edit::Owners(_), _) => {
            matches!(role, Role::Dependent(_)) && !owners.contains(&OwnerState::Unknown)
        }
        _ => false,
    }
}
