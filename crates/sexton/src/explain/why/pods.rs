//! Pods that do not end, and the claims and volumes that they keep in use.

use std::time::Duration;

use sexton_core::explain::Item;
use sexton_core::{Detail, Reply, Shape};

use super::Search;
use super::cause::{Cause, Lead, Role, identity, items, text};
use super::holders::examples;
use crate::explain::format::age;
use crate::explain::report::{Identity, now};

const FORCED: &str =
    "this frees the pod's name and volumes while its containers may still run, which can corrupt their data";

impl Search<'_> {
    pub(super) async fn pod_in_grace(&mut self, pod: &Item) -> Cause {
        let whole = self.reader.whole_item(pod).await;
        let name = text(&whole["spec"]["nodeName"]);
        let node = if name.is_empty() { None } else { self.reader.whole(("", "nodes"), "", name).await.ok() };
        let force = self.kubectl.on("delete", pod, &["--grace-period=0", "--force"]);
        let describe = self.kubectl.command("", &["describe", &format!("node/{name}")]);
        let is_ready = |node: &serde_json::Value| {
            items(&node["status"]["conditions"]).any(|each| each["type"] == "Ready" && each["status"] == "True")
        };
        let grace_left = pod.object.deleted_at.map(|at| at.since(now())).unwrap_or_default();
        match node {
            Some(None) => Cause::new("LostNode", format!("its node {name} does not exist, so no kubelet will end it"))
                .about(identity("v1", "Node", name, &serde_json::Value::Null))
                .last_resort(format!("be sure that the machine is off, since {FORCED}"), force),
            Some(Some(node)) if !is_ready(&node) => {
                let taint =
                    ["taint", &format!("node/{name}"), "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"];
                Cause::new("UnreadyNode", format!("its node {name} is not ready, so its kubelet cannot end it"))
                    .about(identity("v1", "Node", name, &node))
                    .fix("Bring the node back", describe)
                    .fix("Or, once you are sure that the machine is off, say so", self.kubectl.command("", &taint))
                    .last_resort(FORCED, force)
            }
            _ if !grace_left.is_zero() => {
                Cause::new("GracePeriod", format!("its grace period runs for another {}", age(grace_left)))
                    .about(pod)
                    .fix(
                        "Wait",
                        self.kubectl.on(
                            "wait",
                            pod,
                            &["--for=delete", &format!("--timeout={}s", grace_left.as_secs() + 30)],
                        ),
                    )
            }
            _ => Cause::new("Kubelet", format!("its grace period is over, but the kubelet of {name} has not ended it"))
                .about(pod)
                .fix(
                    "Look for containers that do not stop and volumes that do not unmount",
                    self.kubectl.on("describe", pod, &[]),
                )
                .last_resort(FORCED, force),
        }
    }

    pub(super) async fn claim(&mut self, claim: &Item, time: Duration) -> Lead {
        const FINALIZER: &str = "kubernetes.io/pvc-protection";
        let mut users = Vec::new();
        if let Some(pods) = self.reader.graph.resource("", "pods") {
            let listed = self.reader.api.list(&pods, &claim.object.namespace, Shape::Mounts).await;
            let all = listed
                .inspect_err(|failure| self.reader.could_not_read(&pods, failure))
                .unwrap_or_default()
                .into_iter();
            let using = all.filter(|pod| matches!(pod.detail.as_deref(), Some(Detail::Mounts(claims)) if claims.contains(&claim.object.name)));
            users.extend(using.map(|pod| Item::new(pods.clone(), pod)));
        }
        let (going, staying): (Vec<Item>, Vec<Item>) =
            users.into_iter().partition(|pod| pod.object.deleted_at.is_some());
        let stays = |pod: &Item| {
            let cause = Cause::new("ClaimInUse", format!("{} uses it", Identity::from(pod))).about(pod);
            Lead::from(
                cause.fix("Delete the pod, or its owner if that would replace it", self.kubectl.on("delete", pod, &[])),
            )
        };
        let mut below: Vec<Lead> = staying.iter().map(stays).chain(examples(going, Role::Content(time))).collect();
        if below.is_empty() {
            below = self.unreleased(claim, FINALIZER, "claim protection controller", time).await;
        }
        Lead::Cause(
            Cause::new("Protection", format!("the finalizer {FINALIZER} stays while a pod uses it")).about(claim),
            below,
        )
    }

    pub(super) async fn volume(&mut self, volume: &Item, time: Duration) -> Lead {
        const FINALIZER: &str = "kubernetes.io/pv-protection";
        let whole = self.reader.whole_item(volume).await;
        let (bound, reference) = (whole["status"]["phase"] == "Bound", &whole["spec"]["claimRef"]);
        let mut below = Vec::new();
        if let Some(claims) =
            self.reader.graph.resource("", "persistentvolumeclaims").filter(|_| bound && reference.is_object())
        {
            let name = text(&reference["name"]);
            match self.reader.api.get(&claims, text(&reference["namespace"]), name).await {
                Reply::Object(claim) if claim.deleted_at.is_some() => {
                    below.push(Lead::Object(Item::new(claims, claim), Role::Content(time)))
                }
                Reply::Object(claim) => {
                    let claim = Item::new(claims, claim);
                    let cause =
                        Cause::new("VolumeInUse", format!("it is bound to {}", Identity::from(&claim))).about(&claim);
                    below.push(
                        cause
                            .fix("Delete the claim, if its data may go", self.kubectl.on("delete", &claim, &[]))
                            .into(),
                    );
                }
                Reply::Failed(failure) if !failure.proves_absent(&claims, name) => {
                    self.reader.could_not_read(&claims, &failure)
                }
                _ => {}
            }
        }
        if below.is_empty() {
            below = self.unreleased(volume, FINALIZER, "volume protection controller", time).await;
        }
        Lead::Cause(
            Cause::new("Protection", format!("the finalizer {FINALIZER} stays while it is bound")).about(volume),
            below,
        )
    }
}
