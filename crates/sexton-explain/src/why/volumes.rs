//! What keeps claims, volumes and their attachments: pods, bindings and nodes.

use std::collections::BTreeMap;
use std::slice;

use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::{Detail, Name, Shape};

use super::admission::Actor;
use super::cause_graph::Branch;
use super::pods::is_ready;
use super::search::{Role, Search, Wait};
use super::{Cause, CauseKind};
use crate::json::{text, uid};
use crate::kinds::{NODES, PODS, PV_FINALIZER, PVC_FINALIZER, PVCS};
use crate::reader::Lookup;
use crate::source::{Completeness, List, Write};

/// The pods that use each claim, by namespace and then by the claim's name.
pub(super) type MountIndex = BTreeMap<Name, BTreeMap<Name, Vec<Item>>>;

impl Search<'_> {
    pub(super) async fn pvc_protection(&mut self, claim: &Item, wait: Wait) -> Branch {
        let (terminating, live): (Vec<Item>, Vec<Item>) =
            self.pods_using(claim).await.into_iter().partition(|pod| pod.object.deleted_at.is_some());
        let is_unused = live.is_empty() && terminating.is_empty();
        let mut below = Vec::new();
        for pod in &live {
            below.push(self.claim_in_use(pod).await.leaf());
        }
        below.extend(self.visit_all(terminating, Role::Content(wait)));
        let actor = is_unused.then_some(Actor("claim protection controller", wait));
        below.push(self.ask(claim, [Write::RemoveFinalizer(PVC_FINALIZER.into())], actor));
        let message = format!("the finalizer {PVC_FINALIZER} stays while a pod uses it");
        self.cause_about(claim, CauseKind::Protection, message).because_of(below)
    }

    async fn claim_in_use(&mut self, pod: &Item) -> Cause {
        let json = self.reader.json_of(pod).await;
        let (remark, title, loss) = match text(&json["status"]["phase"]) {
            "Succeeded" | "Failed" => {
                (", and holds it although it has finished", "a finished pod", "this deletes the pod and its logs")
            }
            _ => ("", "a pod", "this stops the pod, and one that replaces it cannot start with this claim"),
        };
        let released = [vec![pod.clone()], self.deleting_claims(pod, &json).await].concat();
        self.cause_about(pod, CauseKind::ClaimInUse, format!("{} uses it{remark}", self.name(pod)))
            .root(format!("{title} uses the claim"))
            .last_resort(loss, self.kubectl.delete(pod, &[]), &released)
    }

    async fn pods_using(&mut self, claim: &Item) -> Vec<Item> {
        let namespace = &claim.object.namespace;
        if let Some(resource) = self.reader.resource(PODS).filter(|_| !self.mounts.contains_key(namespace)) {
            let List { objects, completeness } = self.reader.source.list(&resource, namespace, Shape::Mounts).await;
            if let Completeness::Incomplete(failure) = completeness {
                self.reader.record_unreadable(&resource, &failure);
            }
            let users = self.mounts.entry(namespace.clone()).or_default();
            for pod in objects {
                let Some(Detail::Mounts(claims)) = pod.detail.as_deref() else { continue };
                claims.iter().for_each(|name| {
                    users.entry(name.clone()).or_default().push(Item::new(resource.clone(), pod.clone()))
                });
            }
        }
        self.mounts.get(namespace).and_then(|users| users.get(&claim.object.name)).cloned().unwrap_or_default()
    }

    pub(super) async fn pv_protection(&mut self, volume: &Item, wait: Wait) -> Branch {
        let mut below = Vec::from_iter(self.claim_of_volume(volume, wait).await);
        let actor = below.is_empty().then_some(Actor("volume protection controller", wait));
        below.push(self.ask(volume, [Write::RemoveFinalizer(PV_FINALIZER.into())], actor));
        let message = format!("the finalizer {PV_FINALIZER} stays while it is bound");
        self.cause_about(volume, CauseKind::Protection, message).because_of(below)
    }

    /// The claim that a volume is still bound to.
    pub(super) async fn claim_of_volume(&mut self, volume: &Item, wait: Wait) -> Option<Branch> {
        let json = self.reader.json_of(volume).await;
        let reference =
            Some(&json["spec"]["claimRef"]).filter(|each| each.is_object() && json["status"]["phase"] == "Bound")?;
        let claim = self.reader.get_json(PVCS, text(&reference["namespace"]), text(&reference["name"])).await.or_null();
        let is_same = reference["uid"].as_str().is_none_or(|bound| bound == uid(&claim));
        let claim = self.reader.item(PVCS, &claim).filter(|_| is_same)?;
        if claim.object.deleted_at.is_some() {
            return Some(self.visit(claim, Role::Content(wait)));
        }
        let cause = self
            .cause_about(&claim, CauseKind::VolumeInUse, format!("it is bound to {}", self.name(&claim)))
            .root("a claim is bound to the volume")
            .inspect("See which pods use the claim", self.kubectl.on("describe", &claim, &[]))
            .last_resort("this deletes the claim", self.kubectl.delete(&claim, &[]), slice::from_ref(&claim));
        Some(cause.leaf())
    }

    /// What is amiss with the node of a VolumeAttachment. `None` for any other object.
    pub(super) async fn attachment_node(&mut self, attachment: &Value) -> Option<Cause> {
        let name = attachment["spec"]["nodeName"].as_str().filter(|_| attachment["spec"]["attacher"].is_string())?;
        let (kind, state, uid) = match self.reader.get_json(NODES, "", name).await {
            Lookup::Absent => (CauseKind::LostNode, "does not exist", String::new()),
            Lookup::Found(node) if !is_ready(&node) => (CauseKind::UnreadyNode, "is not ready", uid(&node).to_owned()),
            _ => return None,
        };
        let cause = Cause::new(kind, format!("the disk is attached to the node {name}, which {state}"));
        Some(cause.about(self.reader.names.object("v1", "Node", "", name, &uid)))
    }
}
