//! The fields of a Node that the controllers use.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Node;

use super::Profile;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SCALING_DOWN: &str = "ToBeDeletedByClusterAutoscaler";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeInfo {
    pub provider_id: String,
    /// Its first internal IPv4 address.
    pub address: Option<Ipv4Addr>,
    zone_labels: BTreeMap<String, String>,
    /// Readiness is ignored here, because the load balancer's own health checks react sooner.
    pub is_target: bool,
    /// Kept only so that a change triggers a reconcile: a stopped server may be running again, and can then be
    /// registered.
    is_ready: bool,
}

impl From<&Node> for NodeInfo {
    fn from(Node { metadata, spec, status }: &Node) -> Self {
        let labels = || metadata.labels.iter().flatten();
        let mut taints = spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        let addresses = status.iter().flat_map(|status| status.addresses.iter().flatten());
        let zone_labels = labels().filter(|(key, _)| key.ends_with("/zone"));
        Self {
            provider_id: spec.as_ref().and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
            address: addresses.filter(|each| each.type_ == "InternalIP").find_map(|each| each.address.parse().ok()),
            zone_labels: zone_labels.map(|(key, zone)| (key.clone(), zone.clone())).collect(),
            is_target: !labels().any(|(key, _)| key == EXCLUDED)
                && metadata.deletion_timestamp.is_none()
                && !taints.any(|taint| taint.key == SCALING_DOWN),
            is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        }
    }
}

impl NodeInfo {
    pub fn server(&self, profile: &Profile) -> Option<&str> {
        (profile.server_id)(&self.provider_id)
    }

    /// From its labels. Where volumes and servers share zones, the provider id names the zone before the server too.
    pub fn zone(&self, profile: &Profile) -> Option<&str> {
        let labelled = profile.storage.zone_keys.iter().find_map(|key| self.zone_labels.get(*key));
        labelled.map(String::as_str).or_else(|| {
            self.server(profile).filter(|_| profile.storage.shares_zones)?;
            self.provider_id.split_once("://")?.1.rsplit('/').filter(|part| !part.is_empty()).nth(1)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::from_json;

    #[test]
    fn the_zone_is_the_labels_or_else_the_provider_ids() {
        let table = [
            ("aws:///us-east-1a/i-0abc", json!({}), Some("us-east-1a")),
            ("aws:///us-east-1a/i-0abc", json!({"topology.kubernetes.io/zone": "b"}), Some("b")),
            ("aws:////i-0abc", json!({"other/zone": "b"}), None),
        ];
        for (id, labels, zone) in table {
            let node = from_json(json!({"spec": {"providerID": id}}), json!({"metadata": {"labels": labels}}));
            assert_eq!(NodeInfo::from(&node).zone(&Profile::FOR_TEST), zone, "{id}");
        }
    }
}
