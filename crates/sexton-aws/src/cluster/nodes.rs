//! The fields of a Node that the controllers use.

use k8s_openapi::api::core::v1::Node;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SCALING_DOWN: &str = "ToBeDeletedByClusterAutoscaler";
const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeInfo {
    pub(crate) instance: Option<String>,
    pub(crate) zone: Option<String>,
    /// Readiness is ignored here, because the load balancer's own health checks react sooner.
    pub(crate) is_target: bool,
    /// Kept only so that a change triggers a reconcile: a stopped instance may be running again, and can then be
    /// registered.
    is_ready: bool,
}

impl From<&Node> for NodeInfo {
    fn from(Node { metadata, spec, status }: &Node) -> Self {
        let label = |key: &str| metadata.labels.as_ref()?.get(key).cloned();
        let provider_id = spec.as_ref().and_then(|spec| spec.provider_id.as_ref()?.strip_prefix("aws://"));
        let mut parts = provider_id.unwrap_or_default().rsplit('/').filter(|part| !part.is_empty());
        let is_instance =
            |id: &&str| id.strip_prefix("i-").is_some_and(|rest| rest.chars().all(|c| c.is_ascii_alphanumeric()));
        let instance = parts.next().filter(is_instance).map(String::from);
        let mut taints = spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            zone: label(ZONE).or_else(|| parts.next().filter(|_| instance.is_some()).map(Into::into)),
            instance,
            is_target: label(EXCLUDED).is_none()
                && metadata.deletion_timestamp.is_none()
                && !taints.any(|taint| taint.key == SCALING_DOWN),
            is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_provider_id_of_aws_names_an_instance() {
        let table = [
            ("aws:///us-east-1a/i-0abc", Some("i-0abc"), Some("us-east-1a")),
            ("aws:////i-0abc", Some("i-0abc"), None),
            ("aws:///us-east-1a/0abc/fargate-ip-10-0-0-1", None, None),
            ("aws:///us-east-1a/i-*", None, None),
            ("gce://project/zone/i-0abc", None, None),
        ];
        for (id, instance, zone) in table {
            let info =
                NodeInfo::from(&serde_json::from_value(serde_json::json!({"spec": {"providerID": id}})).unwrap());
            assert_eq!((info.instance.as_deref(), info.zone.as_deref()), (instance, zone), "{id}");
        }
    }
}
