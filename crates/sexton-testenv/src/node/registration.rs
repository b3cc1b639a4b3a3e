//! The Node object.

use serde_json::{Value, json};

use super::step::{Kind, Step, Write, timestamp};
use crate::api::Api;
use crate::json::items;

pub(crate) const NAME: &str = "sexton-node";
/// Admission puts it on each new node.
const NOT_READY: &str = "node.kubernetes.io/not-ready";

pub(super) fn next(node: Option<&Value>, now: jiff::Timestamp) -> Step {
    let Some(node) = node else { return Step::Now(Write::create(Kind::Node, new(timestamp(now)))) };
    let (stale, kept): (Vec<_>, Vec<_>) = items(&node["spec"]["taints"]).partition(|taint| taint["key"] == NOT_READY);
    // A test may have made it unready on purpose.
    let is_ready = items(&node["status"]["conditions"]).any(|each| each["type"] == "Ready" && each["status"] == "True");
    if stale.is_empty() || !is_ready {
        return Step::Done;
    }
    Step::Now(Write::patch(Kind::Node, node, json!({ "spec": { "taints": kept } })))
}

/// It has no address, so that the API server never dials it for logs or a shell.
fn new(now: Value) -> Value {
    let room = json!({ "cpu": "1k", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "1M" });
    json!({
        "metadata": {
            "name": NAME,
            "labels": { "kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" },
        },
        "status": {
            "capacity": room,
            "allocatable": room,
            "nodeInfo": { "operatingSystem": "linux", "architecture": "amd64", "kubeletVersion": "v0.0.0-simulated" },
            "conditions": [{
                "type": "Ready",
                "status": "True",
                "reason": "KubeletReady",
                "message": "the node is simulated, and runs no containers",
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }],
        },
    })
}

pub(crate) async fn check_registered(api: &Api) -> Result<(), String> {
    let node = api.get(&Kind::Node.collection().path("", NAME)).await.map_err(|error| error.to_string())?;
    let is_tainted = items(&node["spec"]["taints"]).any(|taint| taint["key"] == NOT_READY);
    if is_tainted { Err("the simulated node is not ready".into()) } else { Ok(()) }
}
