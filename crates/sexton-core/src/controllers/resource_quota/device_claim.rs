//! What a ResourceClaim uses, and which extended resource a DeviceClass stands for.

use serde::Deserialize;
use smol_str::format_smolstr;

use super::decode::with_usage;
use super::evaluator::DEVICE_CLASS_SUFFIX;
use crate::model::{Detail, Name, Object, ObjectMeta, ResourceList, ScopeFacts};

/// The most devices that one claim can be allocated, and so the charge for a request for all.
const MAX_DEVICES: i64 = 32;

/// A ResourceClaim, for [`Shape::DeviceClaim`](crate::Shape::DeviceClaim).
#[derive(Deserialize)]
pub struct DeviceClaim {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: DeviceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceSpec {
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    requests: Vec<DeviceRequest>,
}

/// Versions before v1beta2 have the fields of `exactly` in the request itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceRequest {
    exactly: Option<Box<DeviceRequest>>,
    first_available: Vec<DeviceRequest>,
    device_class_name: Name,
    allocation_mode: Name,
    count: i64,
}

impl From<DeviceClaim> for Object {
    fn from(DeviceClaim { metadata, spec }: DeviceClaim) -> Self {
        let mut total = ResourceList::new();
        for request in &spec.devices.requests {
            // Only one alternative is allocated, but it could be any.
            let mut worst = ResourceList::new();
            let alternatives = request.first_available.iter().chain(request.exactly.as_deref()).chain([request]);
            for each in alternatives.filter(|each| !each.device_class_name.is_empty()) {
                let devices = match each.allocation_mode.as_str() {
                    "ExactCount" => each.count,
                    "All" => MAX_DEVICES,
                    _ => 0,
                };
                let most = worst.entry(format_smolstr!("{}{DEVICE_CLASS_SUFFIX}", each.device_class_name)).or_default();
                *most = (*most).max(devices.into());
            }
            worst.into_iter().for_each(|(name, devices)| *total.entry(name).or_default() += devices);
        }
        let backs_pod = metadata.annotations.as_ref().is_some_and(|each| each.backs_pod.as_deref() == Some("true"));
        with_usage(metadata, total, ScopeFacts::DeviceClaim { backs_pod })
    }
}

/// An object for [`Shape::DeviceClass`](crate::Shape::DeviceClass).
#[derive(Deserialize)]
pub struct DeviceClass {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: DeviceClassSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceClassSpec {
    extended_resource_name: Option<Name>,
}

impl From<DeviceClass> for Object {
    fn from(DeviceClass { metadata, spec }: DeviceClass) -> Self {
        metadata.with(Some(Detail::DeviceClass(spec.extended_resource_name)))
    }
}
