//! What keeps claims and volumes in use.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::decode::ObjectMeta;
use crate::{Binding, Detail, Name, Object};

/// A PersistentVolume, for [`Shape::Volume`](crate::Shape::Volume).
#[derive(Deserialize)]
pub struct Volume {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: VolumeSpec,
    #[serde(default)]
    status: VolumeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Binding,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: Name,
}

impl From<Volume> for Object {
    fn from(Volume { metadata, spec, status }: Volume) -> Self {
        metadata.with(Some(Detail::Volume((status.phase == "Bound").then_some(spec.claim_ref))))
    }
}

/// A pod, for [`Shape::Mounts`](crate::Shape::Mounts).
#[derive(Deserialize)]
pub(super) struct Mounts {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Name,
    volumes: Vec<PodVolume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodVolume {
    name: Name,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Name,
}

impl From<Mounts> for Object {
    fn from(Mounts { metadata, spec }: Mounts) -> Self {
        let mut pod = metadata.with(None);
        // Its own ephemeral claims block its foreground deletion, so a pod that has shut down lets go of them.
        let shut_down = pod.is_deleting() && !pod.in_grace;
        let claim = |volume: PodVolume| {
            let ephemeral = volume
                .ephemeral
                .filter(|_| !shut_down)
                .map(|_| smol_str::format_smolstr!("{}-{}", pod.name, volume.name));
            volume.persistent_volume_claim.map(|source| source.claim_name).or(ephemeral)
        };
        // A pod that is not scheduled will never start with a claim that is being deleted.
        let claims = spec.volumes.into_iter().filter(|_| !spec.node_name.is_empty()).filter_map(claim).collect();
        pod.detail = Some(Box::new(Detail::Mounts(claims)));
        pod
    }
}
