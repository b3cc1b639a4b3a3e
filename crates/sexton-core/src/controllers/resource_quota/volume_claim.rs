//! What a PersistentVolumeClaim uses.

use serde::Deserialize;
use smol_str::format_smolstr;

use super::decode::with_usage;
use super::evaluator::STORAGE_CLASS_INFIX;
use crate::model::{Name, Object, ObjectMeta, ResourceList, ScopeFacts};

/// An object for [`Shape::VolumeClaim`](crate::Shape::VolumeClaim).
#[derive(Deserialize)]
pub struct VolumeClaim {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: VolumeSpec,
    #[serde(default)]
    status: VolumeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    resources: VolumeResources,
    storage_class_name: Option<Name>,
    volume_attributes_class_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeResources {
    requests: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeStatus {
    allocated_resources: ResourceList,
    current_volume_attributes_class_name: Option<Name>,
    modify_volume_status: Modification,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Modification {
    target_volume_attributes_class_name: Option<Name>,
}

impl From<VolumeClaim> for Object {
    fn from(VolumeClaim { mut metadata, spec, status }: VolumeClaim) -> Self {
        // A claim that is expanding, or whose expansion was taken back, is charged the larger size.
        let allocated = status.allocated_resources.get("storage").copied().unwrap_or_default();
        let storage = spec.resources.requests.get("storage").map(|requested| allocated.max(*requested).whole());
        let mut amounts: Vec<_> = storage.map(|storage| ("requests.storage".into(), storage)).into_iter().collect();
        let class = metadata
            .annotations
            .as_mut()
            .and_then(|annotations| annotations.storage_class.take())
            .or(spec.storage_class_name);
        if let Some(class) = class.filter(|class| !class.is_empty()) {
            amounts.push((format_smolstr!("{class}{STORAGE_CLASS_INFIX}persistentvolumeclaims"), 1.into()));
            amounts.extend(
                storage.map(|storage| (format_smolstr!("{class}{STORAGE_CLASS_INFIX}requests.storage"), storage)),
            );
        }
        let target = status.modify_volume_status.target_volume_attributes_class_name;
        let classes = [spec.volume_attributes_class_name, status.current_volume_attributes_class_name, target];
        let attributes_classes = classes.into_iter().flatten().filter(|class| !class.is_empty()).collect();
        with_usage(metadata, amounts, ScopeFacts::VolumeClaim { attributes_classes })
    }
}
