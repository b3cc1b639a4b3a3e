//! Pods that do not terminate.

use serde_json::Value;
use sexton_core::explain::Item;

use super::json::{items, text, uid};
use super::search::Search;
use super::{Cause, CauseKind};
use crate::ObjectRef;
use crate::kinds::NODES;
use crate::reader::Lookup;
use crate::report::age;

const FORCE_WARNING: &str =
    "this frees the pod's name and volumes while its containers may still run, which can corrupt their data";

const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";

/// How much longer than the grace period the suggested `kubectl wait` waits, so that the kubelet can finish.
const WAIT_MARGIN_SECONDS: u64 = 30;

impl Search<'_> {
    /// Why a pod that was deleted with a grace period is still there.
    pub(super) async fn terminating_pod(&mut self, pod: &Item) -> Cause {
        let json = self.reader.json_of(pod).await;
        let name = text(&json["spec"]["nodeName"]);
        let node = if name.is_empty() { Lookup::Unknown } else { self.reader.get_json(NODES, name).await };
        let force = self.kubectl.on("delete", pod, &["--grace-period=0", "--force"]);
        let grace_left = pod.object.deleted_at.map(|at| at.since(self.reader.source.now())).unwrap_or_default();
        match node {
            Lookup::Absent => {
                Cause::new(CauseKind::LostNode, format!("its node {name} does not exist, so no kubelet will end it"))
                    .about_ref(ObjectRef::cluster_scoped("v1", "Node", name, ""))
                    .last_resort(format!("be sure that the machine is off, since {FORCE_WARNING}"), force)
            }
            Lookup::Found(node) if !is_ready(&node) => {
                let argument = format!("node/{name}");
                let taint = self.kubectl.command("", &["taint", &argument, OUT_OF_SERVICE_TAINT]);
                Cause::new(
                    CauseKind::UnreadyNode,
                    format!("its node {name} is not ready, so its kubelet cannot end it"),
                )
                .about_ref(ObjectRef::cluster_scoped("v1", "Node", name, uid(&node)))
                .fix("Bring the node back", self.kubectl.command("", &["describe", &argument]))
                .fix("Or, once you are sure that the machine is off, say so", taint)
                .last_resort(FORCE_WARNING, force)
            }
            _ if !grace_left.is_zero() => {
                let timeout = format!("--timeout={}s", grace_left.as_secs() + WAIT_MARGIN_SECONDS);
                Cause::new(CauseKind::GracePeriod, format!("its grace period runs for another {}", age(grace_left)))
                    .about(pod)
                    .fix("Wait", self.kubectl.on("wait", pod, &["--for=delete", &timeout]))
            }
            _ => {
                let message = format!("its grace period is over, but the kubelet of {name} has not ended it");
                let describe = self.kubectl.on("describe", pod, &[]);
                Cause::new(CauseKind::Kubelet, message)
                    .about(pod)
                    .fix("Look for containers that do not stop and volumes that do not unmount", describe)
                    .last_resort(FORCE_WARNING, force)
            }
        }
    }
}

fn is_ready(node: &Value) -> bool {
    items(&node["status"]["conditions"]).any(|each| each["type"] == "Ready" && each["status"] == "True")
}
