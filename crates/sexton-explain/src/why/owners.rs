//! Why an object is not being deleted. The garbage collector's own `judge` says whether it should be.

use std::slice;

use serde_json::{Value, json};
use sexton_core::explain::{Item, Owner};
use sexton_core::internal::{OwnerState, Verdict, judge};
use sexton_core::{Edit, OwnerRef};

use super::admission::Actor;
use super::cause_graph::Branch;
use super::collector::COLLECTOR;
use super::search::{Role, Search, Wait};
use super::{Cause, CauseKind};
use crate::json::text;
use crate::kinds::{JOBS, NAMESPACES, PVCS, PVS};
use crate::reader::Lookup;
use crate::source::Write;

impl Search<'_> {
    pub(super) async fn why_not_deleting(&mut self, item: &Item, role: Role) -> Vec<Branch> {
        let wait = match role {
            Role::Leftover => return Vec::new(),
            Role::Dependent(wait) | Role::Content(wait) => wait,
            Role::Target | Role::Stuck => Wait::default(),
        };
        let mut branches = self.statements_of(item, &Value::Null, wait.elapsed).await;
        let wait = Wait { is_explained: wait.is_explained || !branches.is_empty(), ..wait };
        // Owners do not protect the contents of a namespace or a CRD.
        if matches!(role, Role::Content(_)) {
            if let Some(cause) = self.kept_on_purpose(item, false).await {
                return branches.into_iter().chain([cause.leaf()]).collect();
            }
            branches.push(self.ask(item, [Write::Delete], Some(Actor("controller that should delete it", wait))));
            return branches;
        }

        let is_target = matches!(role, Role::Target);
        self.reader.resolve_owners(slice::from_ref(item)).await;
        let owners: Vec<Owner> =
            item.object.owners.iter().map(|each| self.reader.graph.owner(&item.object, each)).collect();
        for (position, owner) in owners.iter().enumerate() {
            // Only an unknown owner makes a dependent block a foreground deletion.
            if is_target || owner.state() == OwnerState::Unknown {
                branches.push(self.owner_cause(item, position, owner).await);
            }
        }
        self.offer_to_drop_references(item, &owners, &mut branches);

        let states: Vec<OwnerState> = owners.iter().map(Owner::state).collect();
        if let Some(namespace) = self.namespace_if_terminating(item).await.filter(|_| is_target) {
            branches.push(self.visit(namespace, Role::Stuck));
        } else if let Some(write) = collector_write(item, &states, role) {
            let kept = if write == Write::Delete { self.kept_on_purpose(item, true).await } else { None };
            branches.push(kept.map_or_else(|| self.ask(item, [write], Some(Actor(COLLECTOR, wait))), Cause::leaf));
        } else if is_target && JOBS.contains(item) {
            branches.extend(self.time_to_live(item).await);
        } else if is_target && owners.is_empty() {
            branches.push(Cause::new(CauseKind::NoOwner, "it has no owner, so it stays until it is deleted").leaf());
        }
        branches
    }

    async fn owner_cause(&mut self, item: &Item, position: usize, owner: &Owner) -> Branch {
        let reference = &item.object.owners[position];
        let named = self.reader.names.owner(reference);
        let undecided = |problem: &str| {
            let message = format!("its owner {named} {problem}, so the collector leaves it alone");
            self.cause_about(item, CauseKind::UndecidedOwner, message)
                .root(format!("an owner of kind {} {problem}", named.kind_name()))
        };
        match owner {
            Owner::Found(found) => {
                let message = match owner.state() {
                    OwnerState::Foreground => "owns it, and is being deleted in the foreground",
                    _ if found.object.deleted_at.is_some() => "owns it, and keeps it until its own deletion ends",
                    _ => "owns it, and keeps it alive",
                };
                let has_ttl = JOBS.contains(found) && found.object.deleted_at.is_none();
                let below = if has_ttl { self.time_to_live(found).await } else { None };
                return self.cause_about(found, CauseKind::Owner, message).because_of(Vec::from_iter(below));
            }
            Owner::Absent(_) => match self.namesake(item, reference).await {
                None => Cause::new(CauseKind::Owner, "owned it, and is gone").about(named),
                Some(namesake) => {
                    let path = format!("/metadata/ownerReferences/{position}/uid");
                    let test = json!({ "op": "test", "path": path, "value": reference.uid });
                    let patch = json!([test, { "op": "replace", "path": path, "value": namesake.object.uid }]);
                    self.replaced_owner(reference, &namesake, "so the collector takes that owner for gone").fix(
                        "If that is the same owner, point the reference at it now",
                        self.kubectl.patch(item, "json", &patch),
                    )
                }
            },
            Owner::Unserved => undecided("is of a kind that is not served"),
            Owner::OutOfScope => undecided("is namespaced while it is not"),
            _ => Cause::new(CauseKind::Unreadable, format!("its owner {named} could not be read")),
        }
        .leaf()
    }

    /// One command takes off all references that cannot be looked up. It comes last, since it moves the others.
    fn offer_to_drop_references(&self, item: &Item, owners: &[Owner], branches: &mut [Branch]) {
        let positions =
            (0..owners.len()).rev().filter(|each| matches!(owners[*each], Owner::Unserved | Owner::OutOfScope));
        let steps = positions.flat_map(|position| {
            let path = format!("/metadata/ownerReferences/{position}");
            let uid = &item.object.owners[position].uid;
            [
                json!({ "op": "test", "path": format!("{path}/uid"), "value": uid }),
                json!({ "op": "remove", "path": path }),
            ]
        });
        let steps: Vec<Value> = steps.collect();
        let has_fix = |cause: &Cause| matches!(cause.kind, CauseKind::UndecidedOwner | CauseKind::ReplacedOwner);
        let Some(Branch::Cause(last, _)) = branches.iter_mut().rfind(|branch| branch.causes().any(has_fix)) else {
            return;
        };
        if steps.is_empty() {
            return;
        }
        let has = |state: OwnerState| owners.iter().any(|owner| owner.state() == state);
        let (cause, command) = (Cause::clone(last), self.kubectl.patch(item, "json", &steps.into()));
        **last = if has(OwnerState::Alive) || !(has(OwnerState::Absent) || has(OwnerState::Foreground)) {
            cause.fix("Unless that owner is to come back, take the reference off", command)
        } else {
            cause.last_resort(
                "this takes the reference off, and the collector then deletes the object",
                command,
                slice::from_ref(item),
            )
        };
    }

    /// The object that now has the kind and the name of an owner that is gone.
    async fn namesake(&mut self, item: &Item, reference: &OwnerRef) -> Option<Item> {
        let resource = self.reader.resource_named(&reference.api_version, &reference.kind)?;
        match self.reader.get_of(resource, &item.object.namespace, &reference.name).await {
            Lookup::Found(found) if found.object.uid != reference.uid && found.object.deleted_at.is_none() => {
                Some(found)
            }
            _ => None,
        }
    }

    fn replaced_owner(&self, reference: &OwnerRef, namesake: &Item, consequence: &str) -> Cause {
        let (name, old, new) = (self.name(namesake), &reference.uid, &namesake.object.uid);
        let message = format!(
            "it names its owner {name} by the uid {old}, but that now has the uid {new}, as after a restore, {consequence}"
        );
        self.cause_about(namesake, CauseKind::ReplacedOwner, message)
    }

    /// For an object that is being deleted: its owners that were only restored, and how to save a claim's data.
    pub(super) async fn collected_by_mistake(&mut self, item: &Item) -> Vec<Cause> {
        self.reader.resolve_owners(slice::from_ref(item)).await;
        let is_absent = |reference| matches!(self.reader.graph.owner(&item.object, reference), Owner::Absent(_));
        if !item.object.owners.iter().all(is_absent) {
            return Vec::new();
        }
        let mut causes = Vec::new();
        for reference in &item.object.owners {
            let Some(namesake) = self.namesake(item, reference).await else { continue };
            let mut cause =
                self.replaced_owner(reference, &namesake, "which may be why it was deleted; that cannot be undone");
            let json = if PVCS.contains(item) { self.reader.json_of(item).await } else { Default::default() };
            let volume = text(&json["spec"]["volumeName"]);
            if !volume.is_empty()
                && let Lookup::Found(volume) = self.reader.get(PVS, "", volume).await
            {
                let retain = json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } });
                cause = cause
                    .fix("Keep the volume's data, before anything else", self.kubectl.patch(&volume, "merge", &retain));
            }
            causes.push(cause);
        }
        causes
    }

    async fn namespace_if_terminating(&mut self, item: &Item) -> Option<Item> {
        let name = Some(&item.object.namespace).filter(|name| !name.is_empty())?;
        let json = self.reader.optional_json(NAMESPACES, "", name).await.or_null();
        self.reader.item(NAMESPACES, &json).filter(|namespace| namespace.object.deleted_at.is_some())
    }
}

/// The garbage collector's next write, if that would end the wait for this object.
fn collector_write(item: &Item, owners: &[OwnerState], role: Role) -> Option<Write> {
    // The last argument only chooses the propagation policy, which does not matter here.
    match judge(&item.object, owners, || false) {
        Verdict::Write(Edit::Delete(_), _) => Some(Write::Delete),
        // The object stays, but stops blocking the foreground deletion. An unknown owner prevents even that.
        Verdict::Write(Edit::Owners(_), _)
            if matches!(role, Role::Dependent(_)) && !owners.contains(&OwnerState::Unknown) =>
        {
            Some(Write::RemoveOwners)
        }
        _ => None,
    }
}
