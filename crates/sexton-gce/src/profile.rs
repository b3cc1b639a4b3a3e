//! The names by which `sexton-gce` is known in a cluster, and its kinds of resource.

use std::collections::BTreeMap;

use sexton_cloud::decide::resource::{Kind, Role};
use sexton_cloud::decide::{MetricNames, Profile, StorageProfile};
use sexton_runtime::Collection;

use crate::link::{Link, is_segment};

pub(crate) const FORWARDING_RULE: Kind = Kind { order: 0, name: "forwarding-rule", role: Role::LoadBalancer };
pub(crate) const ADDRESS: Kind = Kind { order: 1, name: "address", role: Role::Other };
/// A firewall that does not itself prove whose it is goes before the pool or backend service that does.
pub(crate) const EARLY_FIREWALL: Kind = Kind { order: 2, ..FIREWALL };
pub(crate) const TARGET_PROXY: Kind = Kind { order: 3, name: "target-proxy", role: Role::Backend };
pub(crate) const URL_MAP: Kind = Kind { order: 4, name: "url-map", role: Role::Backend };
pub(crate) const CERTIFICATE: Kind = Kind { order: 5, name: "certificate", role: Role::Other };
pub(crate) const BACKEND_SERVICE: Kind = Kind { order: 6, name: "backend-service", role: Role::Backend };
pub(crate) const TARGET_POOL: Kind = Kind { order: 7, name: "target-pool", role: Role::Backend };
pub(crate) const HEALTH_CHECK: Kind = Kind { order: 8, name: "health-check", role: Role::Other };
pub(crate) const ENDPOINT_GROUP: Kind = Kind { order: 9, name: "endpoint-group", role: Role::Backend };
pub(crate) const INSTANCE_GROUP: Kind = Kind { order: 10, name: "instance-group", role: Role::Backend };
pub(crate) const FIREWALL: Kind = Kind { order: 11, name: "firewall", role: Role::Other };
pub(crate) const VOLUME: Kind = Kind { order: 12, name: "volume", role: Role::Volume };
/// No controller of ours makes it, but it may use what one has made.
pub(crate) const OTHER: Kind = Kind { order: 13, name: "resource", role: Role::Other };

pub(crate) fn kind_of(link: &Link) -> Kind {
    match link.collection() {
        "forwardingRules" => FORWARDING_RULE,
        "addresses" => ADDRESS,
        "targetHttpProxies" | "targetHttpsProxies" => TARGET_PROXY,
        "urlMaps" => URL_MAP,
        "sslCertificates" => CERTIFICATE,
        "backendServices" => BACKEND_SERVICE,
        "targetPools" => TARGET_POOL,
        "healthChecks" | "httpHealthChecks" => HEALTH_CHECK,
        "networkEndpointGroups" => ENDPOINT_GROUP,
        "instanceGroups" => INSTANCE_GROUP,
        "firewalls" => FIREWALL,
        "disks" => VOLUME,
        _ => OTHER,
    }
}

/// The parameters of a StorageClass, named as the PD CSI driver names them.
pub(crate) const DISK_TYPE: &str = "type";
pub(crate) const ENCRYPTION_KEY: &str = "disk-encryption-kms-key";

pub(crate) const PROFILE: Profile = Profile {
    program: "sexton-gce",
    load_balancer_class: "sexton/gce",
    server_id: |provider_id| provider_id.strip_prefix("gce://").filter(|server| Link::of_server(server).is_some()),
    bindings: || vec![Collection::new("networking.gke.io", "v1beta1", "servicenetworkendpointgroups")],
    config_map: Some("ingress-uid"),
    storage: StorageProfile {
        provisioner: "sexton/pd",
        driver: "pd.csi.storage.gke.io",
        zone_keys: &["topology.gke.io/zone", "topology.kubernetes.io/zone"],
        shares_zones: true,
        check_parameters,
    },
    metrics: MetricNames {
        calls: "sexton_gce_calls_total",
        failing_objects: "sexton_gce_failing_objects",
        swept_resources: "sexton_gce_swept_resources",
        last_sweep: "sexton_gce_last_sweep_timestamp_seconds",
    },
};

fn check_parameters(parameters: &BTreeMap<String, String>) -> Result<(), String> {
    parameters.iter().try_for_each(|(name, value)| match name.as_str() {
        DISK_TYPE if !is_segment(value) => Err(format!("the parameter {name} cannot be {value:?}")),
        DISK_TYPE | ENCRYPTION_KEY => Ok(()),
        _ => Err(format!("the parameter {name} is not supported")),
    })
}
