//! Objects that Sexton keeps on purpose: protected ones, and those of a cascade that its brake holds.

use std::collections::BTreeSet;
use std::slice;

use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::internal::{CONFIRM_ANNOTATION, HELD_PREFIX, HELD_WORDS, PROTECT_LABEL, RESCUE_ANNOTATION};
use sexton_core::{Failure, Uid};

use super::search::Search;
use super::{Cause, CauseKind};
use crate::json::{self, items, text};
use crate::kinds::{LEASES, NAMESPACES, PVCS, PVS};

/// Where a label is looked for.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Itself,
    /// Also in a namespace, or among a CRD's objects.
    Contents,
    /// Also on all that goes with it.
    Cascade,
}

impl Search<'_> {
    /// For an object that a controller should have deleted by now. A collector only minds the holds on its owners.
    pub(super) async fn kept_on_purpose(&mut self, item: &Item, is_garbage: bool) -> Option<Cause> {
        let held = if is_garbage { self.held_owners().await } else { BTreeSet::new() };
        let Some(owner) = item.object.owners.iter().find(|owner| held.contains(&owner.uid)) else {
            return self.protection(item, if is_garbage { Extent::Contents } else { Extent::Itself }).await;
        };
        self.reader.load_all(&item.object.namespace).await;
        // One dependent's annotation decides for all, so they all get the same commands.
        let is_first = self.held.insert(owner.uid.clone());
        let dependents = self.reader.graph.naming(&owner.uid).filter(|each| each.object.deleted_at.is_none());
        // Each of them gets this cause, and one list of what goes is enough.
        let all = Vec::from_iter(dependents.take(if is_first { usize::MAX } else { 1 }));
        let speaker = all.first().unwrap_or(item);
        let title = format!("the cascade of {} is {HELD_WORDS}", self.reader.names.owner(owner));
        let cause = Cause::new(CauseKind::Held, &title).about(self.reader.names.owner(owner)).root(title);
        // Both decisions are final, so no script may take one unasked.
        let cause = cause.last_resort(
            "if the deletion was a mistake, this keeps all its dependents, and nothing collects them later",
            self.kubectl.annotate(speaker, RESCUE_ANNOTATION, &owner.uid),
            &[],
        );
        Some(cause.last_resort(
            "this releases the cascade, so all its dependents are deleted",
            self.kubectl.annotate(speaker, CONFIRM_ANNOTATION, &owner.uid),
            &all,
        ))
    }

    /// The guard's message has a command too, but text from a cluster never becomes one of ours.
    pub(super) async fn refused_by_guard(&mut self, item: &Item, refusal: &Failure) -> Cause {
        if let Some(cause) = self.protection(item, Extent::Cascade).await {
            return cause;
        }
        let confirm = self.kubectl.annotate(item, CONFIRM_ANNOTATION, &item.object.uid);
        self.cause_about(item, CauseKind::AdmissionWebhook, refusal.message.clone())
            .root("Sexton's guard refuses a deletion")
            .last_resort("this confirms the deletion", confirm, slice::from_ref(item))
    }

    /// The object, or its volume, if that has the label.
    async fn protector(&mut self, item: &Item) -> Option<Item> {
        let claim = if PVCS.contains(item) { self.reader.json_of(item).await } else { Default::default() };
        let volume = match text(&claim["spec"]["volumeName"]) {
            "" => Default::default(),
            name => self.reader.optional_json(PVS, "", name).await.or_null(),
        };
        std::iter::once(item.clone()).chain(self.reader.item(PVS, &volume)).find(|each| each.object.marks.is_protected)
    }

    async fn protection(&mut self, item: &Item, extent: Extent) -> Option<Cause> {
        let is_container = NAMESPACES.contains(item) || self.reader.graph.defined_by(item).is_some();
        let mut candidates = vec![item.clone()];
        if extent == Extent::Cascade || (extent == Extent::Contents && is_container) {
            self.reader.load_all(&item.object.namespace).await;
            let graph = &self.reader.graph;
            candidates.extend(if extent == Extent::Cascade { graph.losses(item) } else { graph.contents(item) });
        }
        let mut labelled = None;
        for candidate in &candidates {
            labelled = self.protector(candidate).await;
            if labelled.is_some() {
                break;
            }
        }
        let labelled = labelled?;
        let message = format!(
            "{} has the label {PROTECT_LABEL}=true, which Sexton's controllers and its guard honour",
            self.name(&labelled)
        );
        let cause = self
            .cause_about(&labelled, CauseKind::Protected, message)
            .root(format!("an object has the label {PROTECT_LABEL}=true"));
        Some(cause.last_resort(
            "this takes the label off, so the object is deleted",
            self.kubectl.unprotect(&labelled),
            slice::from_ref(item),
        ))
    }

    /// For a terminating namespace whose controller says that it is held or protected.
    pub(super) async fn held_namespace(&mut self, namespace: &Item, json: &Value) -> Option<Cause> {
        let said = || items(&json["status"]["conditions"]).map(|each| text(&each["message"]));
        if namespace.object.marks.is_protected && said().any(|words| words.contains(PROTECT_LABEL)) {
            return self.protection(namespace, Extent::Itself).await;
        }
        said().find(|words| words.contains(HELD_WORDS) && !namespace.object.marks.is_confirmed)?;
        let release = self.kubectl.annotate(namespace, CONFIRM_ANNOTATION, &namespace.object.uid);
        let cause = self.cause_about(
            namespace,
            CauseKind::Held,
            format!("its deletion is {HELD_WORDS}, and cannot be undone; copy out what is to stay"),
        );
        Some(cause.root(format!("a namespace is {HELD_WORDS}")).last_resort(
            "this releases the deletion",
            release,
            slice::from_ref(namespace),
        ))
    }

    /// The objects in the graph whose cascade is held. They are stuck although nothing is being deleted.
    pub(super) async fn held_dependents(&mut self) -> Vec<Item> {
        let owners = self.held_owners().await;
        let dependents = owners.iter().flat_map(|owner| self.reader.graph.naming(owner));
        dependents.filter(|item| item.object.deleted_at.is_none()).collect()
    }

    /// The owners that have the record of a hold, and none of a decision.
    async fn held_owners(&mut self) -> BTreeSet<Uid> {
        let leases = self.reader.list_json(LEASES, "kube-system").await;
        let names = || leases.objects.iter().map(json::name);
        let is_decided = |uid: &&str| {
            names().any(|name| name.strip_suffix(*uid).is_some_and(|start| start.starts_with("sexton-re")))
        };
        names()
            .filter_map(|name| name.strip_prefix(HELD_PREFIX))
            .filter(|uid| !is_decided(uid))
            .map(Uid::from)
            .collect()
    }
}
