//! Reading which claim a PersistentVolume is bound to.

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
