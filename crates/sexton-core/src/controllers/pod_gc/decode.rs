//! Reading the state of pods and of nodes.

use serde::Deserialize;

use crate::model::{Detail, Name, Object, ObjectMeta, PodLife};

const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

/// A pod, for [`Shape::PodLife`](crate::Shape::PodLife).
#[derive(Deserialize)]
pub(super) struct Pod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: Name,
    reason: Name,
}

impl From<Pod> for Object {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let life = PodLife {
            node: spec.node_name,
            has_finished: matches!(&*status.phase, "Succeeded" | "Failed"),
            is_evicted: status.phase == "Failed" && status.reason == "Evicted",
            created_at: metadata.creation_timestamp.map_or(0, |time| time.seconds()),
            generation: metadata.generation.unwrap_or_default(),
        };
        metadata.with(Some(Detail::PodLife(life)))
    }
}

/// A node, for [`Shape::Node`](crate::Shape::Node).
#[derive(Deserialize)]
pub(super) struct Node {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<NodeCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeCondition {
    r#type: Name,
    status: Name,
}

impl From<Node> for Object {
    fn from(Node { metadata, spec, status }: Node) -> Self {
        let is_ready = status.conditions.iter().any(|each| each.r#type == "Ready" && each.status == "True");
        let is_out_of_service = !is_ready && spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE_TAINT);
        metadata.with(Some(Detail::Node { is_out_of_service }))
    }
}
