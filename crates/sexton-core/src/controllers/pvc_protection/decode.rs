//! Reading which claims a pod keeps in use.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{Detail, Name, Object, ObjectMeta};

/// A pod, for [`Shape::Mounts`](crate::Shape::Mounts).
#[derive(Deserialize)]
pub(crate) struct Mounts {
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
