//! The volume that a claim and its StorageClass ask for.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};
use sexton_core::Quantity;

use super::{Disk, FINALIZER, PROVISIONED_BY, annotation, volume_name};
use crate::decide::{StorageProfile, digest};

const FILE_SYSTEM_PARAMETERS: [&str; 2] = ["csi.storage.k8s.io/fstype", "fstype"];
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const GIBIBYTE: i64 = 1 << 30;

pub struct NodeZone {
    pub node: String,
    pub zone: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeSpec {
    pub gibibytes: i32,
    /// The StorageClass's, apart from the file system.
    pub parameters: BTreeMap<String, String>,
    pub reclaim_policy: String,
    file_system: Option<String>,
    mount_options: Option<Vec<String>>,
    /// Empty for any.
    allowed_zones: Vec<String>,
    pub selected_node: Option<String>,
    waits_for_consumer: bool,
}

pub fn class_name(claim: &PersistentVolumeClaim) -> &str {
    let field = || claim.spec.as_ref()?.storage_class_name.as_deref();
    annotation(&claim.metadata, "volume.beta.kubernetes.io/storage-class").or_else(field).unwrap_or_default()
}

impl VolumeSpec {
    /// Fails with the reason if the claim or the class asks for anything that is not supported.
    pub fn from_claim(
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        profile: &StorageProfile,
    ) -> Result<Self, String> {
        let spec = claim.spec.as_ref().ok_or("it has no spec")?;
        check_support(spec, class, profile.provisioner)?;
        let mut volume = Self {
            gibibytes: size(claim)?,
            reclaim_policy: class.reclaim_policy.clone().unwrap_or_else(|| "Delete".into()),
            mount_options: class.mount_options.clone(),
            selected_node: annotation(&claim.metadata, SELECTED_NODE).filter(|name| !name.is_empty()).map(Into::into),
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            ..Self::default()
        };
        for (name, value) in class.parameters.clone().into_iter().flatten() {
            match FILE_SYSTEM_PARAMETERS.contains(&&*name.to_lowercase()) {
                true => volume.file_system = Some(value),
                false => drop(volume.parameters.insert(name, value)),
            }
        }
        (profile.check_parameters)(&volume.parameters)?;
        for term in class.allowed_topologies.iter().flatten() {
            match term.match_label_expressions.as_deref() {
                Some([only]) if profile.zone_keys.contains(&only.key.as_str()) => {
                    volume.allowed_zones.extend(only.values.clone())
                }
                _ => {
                    return Err(format!(
                        "each term of allowedTopologies must have the one key {}",
                        profile.zone_keys[0]
                    ));
                }
            }
        }
        Ok(volume)
    }

    pub fn allows_any_zone(&self) -> bool {
        self.allowed_zones.is_empty()
    }

    pub fn awaits_consumer(&self) -> bool {
        self.waits_for_consumer && self.selected_node.is_none()
    }

    /// The selected node's zone, else one that has a node. `seed` spreads claims over the zones.
    pub fn zone<'a>(&self, nodes: &'a [NodeZone], seed: &str) -> Result<&'a str, String> {
        let is_allowed = |zone: &String| self.allowed_zones.is_empty() || self.allowed_zones.contains(zone);
        let is_selected = |node: &String| self.selected_node.as_ref().is_none_or(|selected| selected == node);
        let candidates = nodes.iter().filter(|each| is_selected(&each.node) && is_allowed(&each.zone));
        let zone = candidates.map(|each| each.zone.as_str()).min_by_key(|zone| digest(&format!("{seed} {zone}")));
        zone.ok_or_else(|| match &self.selected_node {
            Some(node) => format!("the selected node {node} is not in a zone that its StorageClass allows"),
            None => "no node is in a zone that its StorageClass allows".into(),
        })
    }

    /// The PersistentVolume that binds `disk` to the claim.
    pub fn persistent_volume(
        &self,
        claim: &PersistentVolumeClaim,
        disk: &Disk,
        nodes: &[NodeZone],
        profile: &StorageProfile,
    ) -> Value {
        let (metadata, spec) = (&claim.metadata, claim.spec.clone().unwrap_or_default());
        let is_block = spec.volume_mode.as_deref() == Some("Block");
        let file_system = (!is_block).then(|| self.file_system.as_deref().unwrap_or("ext4"));
        // In a zone that has no server, the disk must be one that servers of other zones can attach.
        let is_apart = !profile.shares_zones && !nodes.iter().any(|node| node.zone == disk.zone);
        let zone = self.zone(nodes, &volume_name(claim)).ok().filter(|_| is_apart).unwrap_or(&disk.zone);
        let in_zone = json!({"key": profile.zone_keys[0], "operator": "In", "values": [zone]});
        json!({
            "metadata": {
                "name": volume_name(claim),
                "annotations": {PROVISIONED_BY: profile.provisioner},
                "finalizers": [FINALIZER],
            },
            "spec": {
                "accessModes": spec.access_modes,
                "capacity": {"storage": format!("{}Gi", disk.gibibytes)},
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": metadata.namespace,
                    "name": metadata.name,
                    "uid": metadata.uid,
                },
                "csi": {"driver": profile.driver, "volumeHandle": disk.path.as_ref().unwrap_or(&disk.id), "fsType": file_system},
                "mountOptions": self.mount_options,
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
                "persistentVolumeReclaimPolicy": self.reclaim_policy,
                "storageClassName": class_name(claim),
                "volumeMode": spec.volume_mode,
            },
        })
    }
}

fn check_support(
    spec: &PersistentVolumeClaimSpec,
    class: &StorageClass,
    provisioner: &str,
) -> Result<(), &'static str> {
    if class.provisioner != provisioner {
        Err("its StorageClass now names another provisioner")
    } else if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        Err("a data source is not supported")
    } else if spec.selector.is_some() {
        Err("a selector is not supported")
    } else if spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty()) {
        Err("volumeAttributesClassName is not supported")
    } else if spec.access_modes.iter().flatten().any(|mode| !mode.starts_with("ReadWriteOnce")) {
        Err("only the access modes ReadWriteOnce and ReadWriteOncePod are supported")
    } else {
        Ok(())
    }
}

fn size(claim: &PersistentVolumeClaim) -> Result<i32, String> {
    let resources = claim.spec.as_ref().and_then(|spec| spec.resources.clone()).unwrap_or_default();
    let [request, limit] =
        [resources.requests, resources.limits].map(|all| all?.get("storage")?.0.parse::<Quantity>().ok());
    let bytes = request.and_then(Quantity::rounded_up).filter(|bytes| *bytes > 0);
    let gibibytes = bytes.and_then(|bytes| i32::try_from((bytes - 1) / GIBIBYTE + 1).ok());
    let gibibytes = gibibytes.ok_or("no volume has the size that it asks for")?;
    if limit.is_some_and(|limit| limit < Quantity::from(i64::from(gibibytes) * GIBIBYTE)) {
        return Err(format!("its size rounds up to {gibibytes}Gi, which is above its limit"));
    }
    Ok(gibibytes)
}
