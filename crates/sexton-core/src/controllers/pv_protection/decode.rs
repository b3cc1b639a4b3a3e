//! Reading which claim a PersistentVolume is bound to, and whether its data goes with that claim.

use serde::Deserialize;

use crate::model::{ClaimRef, Detail, Name, Object, ObjectMeta};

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
    claim_ref: ClaimRef,
    persistent_volume_reclaim_policy: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: Name,
}

impl From<Volume> for Object {
    fn from(Volume { metadata, spec, status }: Volume) -> Self {
        let mut volume = metadata.with(Some(Detail::Volume((status.phase == "Bound").then_some(spec.claim_ref))));
        volume.marks.deletes_data = spec.persistent_volume_reclaim_policy.is_some_and(|policy| policy != "Retain");
        volume
    }
}
