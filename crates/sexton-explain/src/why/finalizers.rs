//! What blocks an object that is being deleted: each of its finalizers, and what that finalizer waits for.

use std::slice;
use std::time::Duration;

use serde_json::{Value, json};
use sexton_core::Name;
use sexton_core::explain::Item;

use super::cause_graph::Branch;
use super::controllers::Controller;
use super::known_finalizers::{self, KnownFinalizer, Link, Special};
use super::search::{Role, Search, Wait};
use super::workloads::Workloads;
use super::{Cause, CauseKind};
use crate::json::{items, text};
use crate::kinds::{
    CRD_FINALIZER, CRDS, FOREGROUND_FINALIZER, GroupResource, NAMESPACES, ORPHAN_FINALIZER, PODS, PV_FINALIZER,
    PVC_FINALIZER, PVCS, PVS,
};
use crate::pattern;
use crate::reader::Reader;
use crate::source::Write;

/// Field managers that apply what a person wrote. None of them will take a finalizer off.
const APPLIERS: [&str; 14] = [
    "kubectl*",
    "oc",
    "helm",
    "k9s",
    "curl",
    "mozilla",
    "terraform*",
    "hashicorp",
    "pulumi*",
    "velero*",
    "before-first-apply",
    "argocd-controller",
    "helm-controller",
    "kustomize-controller",
];

impl Search<'_> {
    pub(super) async fn why_still_deleting(&mut self, item: &Item, elapsed: Duration) -> Vec<Branch> {
        let statements = self.statements(item, elapsed).await;
        let wait = Wait { elapsed, is_explained: !statements.is_empty() };
        let mut branches = Vec::new();
        if PODS.contains(item) && item.object.in_grace {
            branches.push(self.terminating_pod(item).await);
        }
        if NAMESPACES.contains(item) {
            branches.extend(self.terminating_namespace(item, wait).await);
        }
        for finalizer in &item.object.finalizers {
            branches.push(match finalizer.as_str() {
                FOREGROUND_FINALIZER => self.foreground_deletion(item, wait).await,
                ORPHAN_FINALIZER => self.orphaning(item, wait).await,
                CRD_FINALIZER if CRDS.contains(item) => self.crd_cleanup(item, wait).await,
                PVC_FINALIZER if PVCS.contains(item) => self.pvc_protection(item, wait).await,
                PV_FINALIZER if PVS.contains(item) => self.pv_protection(item, wait).await,
                _ => self.foreign_finalizer(item, Write::RemoveFinalizer(finalizer.clone()), finalizer, wait).await,
            });
        }
        if branches.is_empty() {
            let cause = Cause::new(CauseKind::NothingHolds, "nothing holds it").root("nothing holds them");
            let cause = cause.fix("If it stays, delete it again", self.kubectl.delete(item, &[]));
            branches.push(cause.because_of(vec![self.ask(item, [Write::DeleteNow], None)]));
        }
        statements.into_iter().chain(branches).collect()
    }

    /// Another controller's finalizer, which `removal` takes off.
    pub(super) async fn foreign_finalizer(
        &mut self,
        item: &Item,
        removal: Write,
        finalizer: &Name,
        wait: Wait,
    ) -> Branch {
        let json = self.reader.json_of(item).await;
        let known = known_finalizers::find(finalizer, &item.resource);
        let manager = field_manager(&json, finalizer);
        let author = manager.filter(|name| is_controller(name));
        let (place, command) = match removal {
            Write::Finalize(_) => ("in its spec", self.kubectl.finalize(item, finalizer)),
            _ => ("on it", self.kubectl.remove_finalizer(item, finalizer)),
        };
        let message = match (known, manager) {
            (Some(known), _) => {
                format!("the finalizer {finalizer} stays until {} has {}", known.controller, known.until)
            }
            (None, Some(tool)) if author.is_none() => {
                format!(
                    "the finalizer {finalizer} is still {place}; it was written with {tool}, which will not remove it"
                )
            }
            (None, Some(author)) => format!("the finalizer {finalizer}, added by {author}, is still {place}"),
            (None, None) => format!("the finalizer {finalizer} is still {place}"),
        };

        let mut below = self.awaited_objects(item, &json, known, wait).await;
        below.push(self.ask(item, [removal], None));
        let controller = Controller::of_finalizer(finalizer, known, author, item, &json);
        let state = self.controller_state(&controller).await;
        let runs = state.as_ref().is_some_and(|state| state.kind == CauseKind::ControllerRuns);
        below.extend(state.map(Cause::leaf));

        let abandoned = known.map_or("what its controller would have removed leaks", |known| &known.abandons);
        let cause = self
            .cause_about(item, CauseKind::Finalizer, message)
            .root(format!("the finalizer {finalizer} is not removed"))
            .inspect(
                format!("Find out why {} has not finished", controller.name),
                self.kubectl.on("describe", item, &[]),
            )
            .last_resort(format!("this abandons the clean-up, so {abandoned}"), command, slice::from_ref(item));
        Cause { resolves_itself: runs, ..cause }.because_of(below)
    }

    async fn awaited_objects(
        &mut self,
        item: &Item,
        json: &Value,
        known: Option<&'static KnownFinalizer>,
        wait: Wait,
    ) -> Vec<Branch> {
        let mut branches = Vec::new();
        for link in known.iter().flat_map(|known| &known.waits_for) {
            branches.extend(self.linked_objects(item, link, wait).await);
        }
        match known.and_then(|known| known.special) {
            Some(Special::Attachment) => branches.extend(self.attachment_node(json).await.map(Cause::leaf)),
            Some(Special::Drain) => branches.extend(self.blocked_evictions(item, wait).await),
            Some(Special::Job) => branches.extend(self.tracking_job(item).await.map(Cause::leaf)),
            Some(Special::Reclaim) => branches.extend(self.claim_of_volume(item, wait).await),
            None => {}
        }
        // Most operators delete what an object owns, and wait for it to go.
        self.reader.load_all(&item.object.namespace).await;
        let dependents = self.reader.graph.dependents(item).into_iter().map(|(dependent, _)| dependent);
        let deleting: Vec<Item> = dependents.filter(|each| each.object.deleted_at.is_some()).collect();
        if !deleting.is_empty() && !item.object.finalizers.iter().any(|each| each == FOREGROUND_FINALIZER) {
            let cause =
                self.cause_about(item, CauseKind::Dependents, "its controller may be waiting for these dependents");
            branches.push(cause.because_of(self.visit_all(deleting, Role::Content(wait))));
        }
        branches
    }

    /// The objects that name this one in the field that `link` gives.
    async fn linked_objects(&mut self, item: &Item, link: &'static Link, wait: Wait) -> Vec<Branch> {
        let kind = GroupResource::parse(&link.resource);
        let list = self.reader.required_list(kind, &item.object.namespace).await;
        let mut branches = Vec::new();
        for json in list.objects.iter().filter(|json| link.joins(json, &item.object)) {
            let Some(other) = self.reader.item(kind, json) else { continue };
            let message = format!("{} {}", self.name(&other), link.says);
            let cause = self.cause_about(&other, CauseKind::InUse, message);
            branches.push(if other.object.deleted_at.is_some() {
                cause.because_of(vec![self.visit(other, Role::Content(wait))])
            } else {
                let cause = cause
                    .root(format!("a {} {}", other.resource.kind, link.says))
                    .inspect("Find out why it is still there", self.kubectl.on("describe", &other, &[]))
                    .last_resort(&link.deleting_it, self.kubectl.delete(&other, &[]), slice::from_ref(&other));
                let mut below = self.statements_of(&other, json, Duration::MAX).await;
                below.extend(self.attachment_node(json).await.map(Cause::leaf));
                cause.because_of(below)
            });
        }
        branches
    }
}

/// The workload that most likely removes a finalizer.
pub(crate) async fn workload_of_finalizer(reader: &mut Reader<'_>, item: &Item, finalizer: &str) -> Option<Item> {
    let (json, known) = (reader.json_of(item).await, known_finalizers::find(finalizer, &item.resource));
    let author = field_manager(&json, finalizer).filter(|name| is_controller(name));
    let mut workloads = Workloads::read(reader, "").await;
    if !workloads.is_complete() {
        workloads = Workloads::read(reader, &item.object.namespace).await;
    }
    Controller::of_finalizer(finalizer, known, author, item, &json).best_fit(&workloads)?.1.item(reader)
}

fn is_controller(field_manager: &str) -> bool {
    !APPLIERS.iter().any(|each| pattern::matches(each, &field_manager.to_lowercase()))
}

/// The field manager that added a finalizer.
fn field_manager<'a>(object: &'a Value, finalizer: &str) -> Option<&'a str> {
    let field = format!("v:{}", json!(finalizer));
    let owns_it = |entry: &&Value| !entry["fieldsV1"]["f:metadata"]["f:finalizers"][&field].is_null();
    items(&object["metadata"]["managedFields"]).find(owns_it).map(|entry| text(&entry["manager"]))
}
