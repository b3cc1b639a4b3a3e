//! The names by which one cloud's program is known in a cluster.

use std::collections::BTreeMap;

use sexton_runtime::Collection;

pub struct Profile {
    /// Also the name of its Lease, and the source of its Events.
    pub program: &'static str,
    pub load_balancer_class: &'static str,
    /// Reads the id of a Node's server from its provider id.
    pub server_id: fn(&str) -> Option<&str>,
    /// The kinds through which a user ties a workload to a cloud resource by hand.
    pub bindings: fn() -> Vec<Collection>,
    /// A ConfigMap in `kube-system` that says how other controllers name this cluster's resources.
    pub config_map: Option<&'static str>,
    pub storage: StorageProfile,
    pub metrics: MetricNames,
}

pub struct StorageProfile {
    pub provisioner: &'static str,
    /// The CSI driver that attaches and mounts the volumes.
    pub driver: &'static str,
    /// The labels that name a Node's zone. A PersistentVolume's affinity is on the first.
    pub zone_keys: &'static [&'static str],
    /// Whether volumes and servers always have the same zones.
    pub shares_zones: bool,
    /// Fails with the reason if a StorageClass's parameters are not supported.
    pub check_parameters: fn(&BTreeMap<String, String>) -> Result<(), String>,
}

pub struct MetricNames {
    pub calls: &'static str,
    pub failing_objects: &'static str,
    pub swept_resources: &'static str,
    pub last_sweep: &'static str,
}

#[cfg(test)]
impl Profile {
    pub(crate) const FOR_TEST: Self = Self {
        program: "test",
        load_balancer_class: "sexton/nlb",
        server_id: |id| Some(id),
        bindings: Vec::new,
        config_map: None,
        storage: StorageProfile {
            provisioner: "sexton/ebs",
            driver: "driver",
            zone_keys: &["topology.kubernetes.io/zone"],
            shares_zones: true,
            check_parameters: |all| all.keys().next().map_or(Ok(()), |name| Err(format!("{name} is not supported"))),
        },
        metrics: MetricNames { calls: "", failing_objects: "", swept_resources: "", last_sweep: "" },
    };
}
