//! The names by which `sexton-aws` is known in a cluster, and its kinds of resource.

use std::collections::BTreeMap;

use sexton_cloud::decide::resource::{Kind, Role};
use sexton_cloud::decide::{MetricNames, Profile, StorageProfile};
use sexton_runtime::Collection;

pub(crate) const LOAD_BALANCER: Kind = Kind { order: 0, name: "load-balancer", role: Role::LoadBalancer };
pub(crate) const CLASSIC_LOAD_BALANCER: Kind =
    Kind { order: 1, name: "classic-load-balancer", role: Role::LoadBalancer };
pub(crate) const TARGET_GROUP: Kind = Kind { order: 2, name: "target-group", role: Role::Backend };
pub(crate) const RULE: Kind = Kind { order: 3, name: "security-group-rule", role: Role::Other };
pub(crate) const INTERFACE: Kind = Kind { order: 4, name: "network-interface", role: Role::Other };
pub(crate) const SECURITY_GROUP: Kind = Kind { order: 5, name: "security-group", role: Role::Other };
pub(crate) const ADDRESS: Kind = Kind { order: 6, name: "address", role: Role::Other };
pub(crate) const VOLUME: Kind = Kind { order: 7, name: "volume", role: Role::Volume };

pub(crate) const PROFILE: Profile = Profile {
    program: "sexton-aws",
    load_balancer_class: "sexton/nlb",
    server_id: instance_id,
    bindings: || {
        let versions = [("elbv2.k8s.aws", "v1beta1"), ("eks.amazonaws.com", "v1")];
        versions.map(|(group, version)| Collection::new(group, version, "targetgroupbindings")).into()
    },
    config_map: None,
    storage: StorageProfile {
        provisioner: "sexton/ebs",
        driver: "ebs.csi.aws.com",
        zone_keys: &["topology.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone"],
        shares_zones: true,
        check_parameters: |parameters| VolumeParameters::read(parameters).map(drop),
    },
    metrics: MetricNames {
        calls: "sexton_aws_calls_total",
        failing_objects: "sexton_aws_failing_objects",
        swept_resources: "sexton_aws_swept_resources",
        last_sweep: "sexton_aws_last_sweep_timestamp_seconds",
    },
};

pub(crate) fn is_instance_id(id: &str) -> bool {
    id.strip_prefix("i-").is_some_and(|rest| rest.chars().all(|character| character.is_ascii_alphanumeric()))
}

fn instance_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("aws://")?.rsplit('/').find(|part| !part.is_empty()).filter(|id| is_instance_id(id))
}

#[derive(Debug, Default)]
pub(crate) struct VolumeParameters {
    pub(crate) volume_type: Option<String>,
    pub(crate) iops: Option<i32>,
    pub(crate) throughput: Option<i32>,
    pub(crate) encrypted: Option<bool>,
    pub(crate) kms_key_id: Option<String>,
}

impl VolumeParameters {
    /// The names are the EBS CSI driver's, which ignores their case.
    pub(crate) fn read(parameters: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut read = Self::default();
        for (name, value) in parameters {
            let invalid = || format!("the parameter {name} cannot be {value:?}");
            match name.to_lowercase().as_str() {
                "type" => read.volume_type = Some(value.into()),
                "iops" => read.iops = Some(value.parse().map_err(|_| invalid())?),
                "throughput" => read.throughput = Some(value.parse().map_err(|_| invalid())?),
                "encrypted" => read.encrypted = Some(value.parse().map_err(|_| invalid())?),
                "kmskeyid" => read.kms_key_id = Some(value.into()),
                _ => return Err(format!("the parameter {name} is not supported")),
            }
        }
        if read.kms_key_id.is_some() && read.encrypted != Some(true) {
            return Err("the parameter kmsKeyId needs encrypted: \"true\"".into());
        }
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_provider_id_of_aws_names_an_instance() {
        let table = [
            ("aws:///us-east-1a/i-0abc", Some("i-0abc")),
            ("aws:////i-0abc", Some("i-0abc")),
            ("aws:///us-east-1a/0abc/fargate-ip-10-0-0-1", None),
            ("aws:///us-east-1a/i-*", None),
            ("gce://project/zone/i-0abc", None),
        ];
        for (id, instance) in table {
            assert_eq!(instance_id(id), instance, "{id}");
        }
    }

    #[test]
    fn a_parameter_that_cannot_be_honoured_is_refused_by_name() {
        let table = [
            ("iopsPerGB", "3", "iopsPerGB is not supported"),
            ("encrypted", "yes", "cannot be \"yes\""),
            ("kmsKeyId", "k", "needs encrypted"),
        ];
        for (name, value, words) in table {
            let outcome = VolumeParameters::read(&[(name.into(), value.into())].into());
            assert!(outcome.as_ref().is_err_and(|reason| reason.contains(words)), "{words}: {outcome:?}");
        }
    }
}
