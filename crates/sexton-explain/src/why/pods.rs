//! Pods that do not terminate, and nodes that cannot be drained of them.

use std::slice;

use serde_json::Value;
use sexton_core::explain::Item;

use super::cause_graph::Branch;
use super::search::{Role, Search, Wait};
use super::{Cause, CauseKind};
use crate::json::{condition, items, namespace, text, uid};
use crate::kinds::{DISRUPTION_BUDGETS, NODES, PODS, PVCS};
use crate::reader::Lookup;
use crate::report::{age, listed};
use crate::selector;
use crate::source::Write;

const FORCE_WARNING: &str =
    "this frees the pod's name and volumes while its containers may still run, which can corrupt their data";

const TAINT_WARNING: &str = "be sure that the machine is off, since this forces out every pod of the node and detaches \
    their volumes, which corrupts data that is still being written";

const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

/// How much longer than the grace period the suggested `kubectl wait` waits, so that the kubelet can finish.
const WAIT_MARGIN_SECONDS: u64 = 30;

impl Search<'_> {
    /// Why a pod that was deleted with a grace period is still there.
    pub(super) async fn terminating_pod(&mut self, pod: &Item) -> Branch {
        let json = self.reader.json_of(pod).await;
        let name = text(&json["spec"]["nodeName"]);
        let node = if name.is_empty() { Lookup::Unknown } else { self.reader.get_json(NODES, "", name).await };
        let force = self.kubectl.delete(pod, &["--grace-period=0", "--force"]);
        let released = [vec![pod.clone()], self.deleting_claims(pod, &json).await].concat();
        let grace_left = pod.object.deleted_at.map(|at| at.since(self.reader.source.now())).unwrap_or_default();
        let node_ref = |uid: &str| self.reader.names.object("v1", "Node", "", name, uid);
        let (cause, writes) = match node {
            Lookup::Absent => {
                let cause = Cause::new(
                    CauseKind::LostNode,
                    format!("its node {name} does not exist, so no kubelet will end it; a pod garbage collector that runs does so after 40s"),
                )
                .about(node_ref(""))
                .root(format!("the node {name} does not exist"))
                .last_resort(
                    format!("be sure that the machine is off, since {FORCE_WARNING}"),
                    force,
                    &released,
                );
                (cause, &[Write::DeleteNow][..])
            }
            Lookup::Found(node) if !is_ready(&node) && is_out_of_service(&node) => {
                let message =
                    format!("its node {name} is out of service, but no pod garbage collector has forced it out");
                let cause = Cause::new(CauseKind::UnreadyNode, message)
                    .about(node_ref(uid(&node)))
                    .root(format!("no pod garbage collector clears the node {name}, which is out of service"))
                    .last_resort(FORCE_WARNING, force, &released);
                (cause, &[Write::UpdateStatus, Write::DeleteNow][..])
            }
            Lookup::Found(node) if !is_ready(&node) => {
                let argument = format!("node/{name}");
                let taint = format!("{OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute");
                let taint = self.kubectl.command("", &["taint", "--overwrite", &argument, &taint]);
                let cause = Cause::new(
                    CauseKind::UnreadyNode,
                    format!("its node {name} is not ready, so its kubelet cannot end it"),
                )
                .about(node_ref(uid(&node)))
                .root(format!("the node {name} is not ready"))
                .inspect("Bring the node back", self.kubectl.command("", &["describe", &argument]))
                .last_resort(TAINT_WARNING, taint, &released)
                .last_resort(FORCE_WARNING, force, &released);
                (cause, &[Write::DeleteNow][..])
            }
            _ if !grace_left.is_zero() => {
                let timeout = format!("--timeout={}s", grace_left.as_secs() + WAIT_MARGIN_SECONDS);
                let cause = self
                    .cause_about(
                        pod,
                        CauseKind::GracePeriod,
                        format!("its grace period runs for another {}", age(grace_left)),
                    )
                    .root("a pod's grace period has not ended")
                    .inspect("Wait", self.kubectl.on("wait", pod, &["--for=delete", &timeout]));
                (Cause { resolves_itself: true, ..cause }, &[Write::UpdateStatus, Write::DeleteNow][..])
            }
            _ => {
                let cause = self
                    .cause_about(
                        pod,
                        CauseKind::Kubelet,
                        format!("its grace period is over, but the kubelet of {name} has not ended it"),
                    )
                    .root(format!("the kubelet of {name} does not end its pods"))
                    .inspect(
                        "Look for containers that do not stop and volumes that do not unmount",
                        self.kubectl.on("describe", pod, &[]),
                    )
                    .last_resort(FORCE_WARNING, force, &released);
                (cause, &[Write::UpdateStatus, Write::DeleteNow][..])
            }
        };
        cause.because_of(vec![self.ask(pod, writes.to_vec(), None)])
    }

    /// The claims that are being deleted, and that the pod may be the last to hold.
    pub(super) async fn deleting_claims(&mut self, pod: &Item, json: &Value) -> Vec<Item> {
        let mut claims = Vec::new();
        for name in
            items(&json["spec"]["volumes"]).filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
        {
            let claim = self.reader.optional_json(PVCS, &pod.object.namespace, name).await.or_null();
            claims.extend(self.reader.item(PVCS, &claim).filter(|claim| claim.object.deleted_at.is_some()));
        }
        claims
    }

    /// What keeps a node from being drained: its pods that do not terminate, and budgets that allow no eviction.
    pub(super) async fn blocked_evictions(&mut self, node: &Item, wait: Wait) -> Vec<Branch> {
        if !NODES.contains(node) {
            return Vec::new();
        }
        let (all, budgets) =
            (self.reader.required_list(PODS, "").await, self.reader.required_list(DISRUPTION_BUDGETS, "").await);
        let on_node = all.objects.iter().filter(|pod| pod["spec"]["nodeName"] == node.object.name.as_str());
        let pods: Vec<(&Value, Item)> =
            on_node.filter_map(|json| Some((json, self.reader.item(PODS, json)?))).collect();
        let mut branches = Vec::new();
        for json in budgets.objects.iter().filter(|budget| budget["status"]["disruptionsAllowed"] == 0) {
            let selector = &json["spec"]["selector"];
            let is_covered = |(pod, item): &&(&Value, Item)| {
                let is_selected = !selector.is_null() && selector::matches(selector, &pod["metadata"]["labels"]);
                is_selected && item.object.namespace == namespace(json) && item.object.deleted_at.is_none()
            };
            let covered: Vec<&Item> = pods.iter().filter(is_covered).map(|(_, pod)| pod).collect();
            let Some(budget) = self.reader.item(DISRUPTION_BUDGETS, json).filter(|_| !covered.is_empty()) else {
                continue;
            };
            let title = format!("{} allows no eviction", self.name(&budget));
            let message =
                format!("{title}, and covers {}", listed(covered.iter().map(|pod| self.name(pod).to_string())));
            let cause = self.cause_about(&budget, CauseKind::DisruptionBudget, message).root(title);
            let cause =
                cause.inspect("Add replicas elsewhere, or relax the budget", self.kubectl.on("describe", &budget, &[]));
            let delete = |cause: Cause, pod: &Item| {
                let loss = "this stops the pod against its budget, so its service may be down until it runs elsewhere";
                cause.last_resort(loss, self.kubectl.delete(pod, &[]), slice::from_ref(pod))
            };
            branches.push(covered.into_iter().fold(cause, delete).leaf());
        }
        let terminating = pods.into_iter().map(|(_, pod)| pod).filter(|pod| pod.object.deleted_at.is_some());
        branches.extend(self.visit_all(terminating.collect(), Role::Content(wait)));
        branches
    }
}

fn is_out_of_service(node: &Value) -> bool {
    items(&node["spec"]["taints"]).any(|taint| taint["key"] == OUT_OF_SERVICE_TAINT)
}

pub(crate) fn is_ready(node: &Value) -> bool {
    condition(node, "Ready")["status"] == "True"
}
