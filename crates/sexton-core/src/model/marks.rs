//! The label and the annotations with which people steer a deletion.

use serde::Deserialize;

use crate::model::name::Name;
use crate::model::object::OwnerRef;
use crate::model::uid::Uid;

/// With the value `true`, it protects an object.
pub const PROTECT_LABEL: &str = "sexton/protect";
/// It holds the uid of the object, or of its owner, whose cascade is meant.
pub const CONFIRM_ANNOTATION: &str = "sexton/confirm-delete";
/// It holds the uid of an owner whose dependents are to stay.
pub const RESCUE_ANNOTATION: &str = "sexton/rescue";

/// What the deletion policy needs of an object's labels and annotations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    /// It has the [label](PROTECT_LABEL).
    pub is_protected: bool,
    /// Its [confirmation](CONFIRM_ANNOTATION) holds its own uid.
    pub is_confirmed: bool,
    /// The position of the owner reference whose uid that annotation holds instead.
    pub releases: Option<u8>,
    /// The position of the one whose uid its [rescue](RESCUE_ANNOTATION) holds.
    pub rescues: Option<u8>,
    /// It is a PersistentVolume, read with its spec, whose reclaim policy is not `Retain`.
    pub deletes_data: bool,
}

#[derive(Deserialize)]
pub(crate) struct Labels {
    #[serde(rename = "sexton/protect")]
    protect: Option<Name>,
    #[serde(rename = "endpointslice.kubernetes.io/managed-by")]
    slice_manager: Option<Name>,
}

impl Labels {
    /// Kubernetes copies a Service's labels to its EndpointSlices. A slice that had to stay would go stale.
    fn protects(&self) -> bool {
        self.protect.as_ref().is_some_and(|value| value.eq_ignore_ascii_case("true"))
            && !self.slice_manager.as_ref().is_some_and(|manager| manager.ends_with(".k8s.io"))
    }
}

/// The annotations that any controller reads.
#[derive(Default, Deserialize)]
pub(crate) struct Annotations {
    #[serde(rename = "sexton/confirm-delete")]
    confirmed: Option<Name>,
    #[serde(rename = "sexton/rescue")]
    rescued: Option<Name>,
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    pub(crate) storage_class: Option<Name>,
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    pub(crate) backs_pod: Option<Name>,
}

impl Marks {
    pub(crate) fn new(
        labels: Option<Labels>,
        annotations: Option<Annotations>,
        uid: &Uid,
        owners: &[OwnerRef],
    ) -> Self {
        let Annotations { confirmed, rescued, .. } = annotations.unwrap_or_default();
        let [confirmed, rescued] = [confirmed, rescued].map(|text| text.map(|text| Uid::from(text.trim())));
        let position = |uid: &Uid| owners.iter().position(|owner| owner.uid == *uid)?.try_into().ok();
        Self {
            is_protected: labels.is_some_and(|labels| labels.protects()),
            is_confirmed: confirmed.as_ref() == Some(uid),
            releases: confirmed.as_ref().and_then(position),
            rescues: rescued.as_ref().and_then(position),
            deletes_data: false,
        }
    }
}
