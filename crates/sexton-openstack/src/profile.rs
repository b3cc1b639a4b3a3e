//! The names by which `sexton-openstack` is known in a cluster, and its kinds of resource.

use std::collections::BTreeMap;

use sexton_cloud::decide::resource::{Kind, Role};
use sexton_cloud::decide::{MetricNames, Profile, StorageProfile};

/// An address goes first, because it outlives its load balancer, and then nothing ties it to the cluster.
pub(crate) const ADDRESS: Kind = Kind { order: 0, name: "address", role: Role::Other };
pub(crate) const LOAD_BALANCER: Kind = Kind { order: 1, name: "load-balancer", role: Role::LoadBalancer };
pub(crate) const SECURITY_GROUP: Kind = Kind { order: 2, name: "security-group", role: Role::Other };
pub(crate) const VOLUME: Kind = Kind { order: 3, name: "volume", role: Role::Volume };

/// The parameters of a StorageClass, named as the Cinder CSI driver names them.
pub(crate) const VOLUME_TYPE: &str = "type";
pub(crate) const AVAILABILITY: &str = "availability";

pub(crate) const PROFILE: Profile = Profile {
    program: "sexton-openstack",
    load_balancer_class: "sexton/octavia",
    server_id,
    bindings: Vec::new,
    config_map: None,
    storage: StorageProfile {
        provisioner: "sexton/cinder",
        driver: "cinder.csi.openstack.org",
        zone_keys: &["topology.cinder.csi.openstack.org/zone", "topology.kubernetes.io/zone"],
        shares_zones: false,
        check_parameters,
    },
    metrics: MetricNames {
        calls: "sexton_openstack_calls_total",
        failing_objects: "sexton_openstack_failing_objects",
        swept_resources: "sexton_openstack_swept_resources",
        last_sweep: "sexton_openstack_last_sweep_timestamp_seconds",
    },
};

pub(crate) fn is_uuid(text: &str) -> bool {
    let is_group =
        |(group, length): (&str, usize)| group.len() == length && group.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.len() == 36 && text.split('-').zip([8, 4, 4, 4, 12]).filter(|group| is_group(*group)).count() == 5
}

/// A provider id is `openstack://[REGION]/UUID`.
fn server_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("openstack://")?.rsplit('/').next().filter(|id| is_uuid(id))
}

fn check_parameters(parameters: &BTreeMap<String, String>) -> Result<(), String> {
    let unknown = parameters.keys().find(|name| ![VOLUME_TYPE, AVAILABILITY].contains(&name.as_str()));
    unknown.map_or(Ok(()), |name| Err(format!("the parameter {name} is not supported")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_provider_id_of_openstack_names_a_server() {
        let id = "6f0c1d0e-0000-4000-8000-000000000001";
        for (prefix, is_server) in
            [("openstack:///", true), ("openstack://one/", true), ("aws:///", false), ("openstack:///x", false)]
        {
            assert_eq!(super::server_id(&format!("{prefix}{id}")), is_server.then_some(id), "{prefix}");
        }
        assert_eq!(super::server_id("openstack:///"), None);
    }
}
