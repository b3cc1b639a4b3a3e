//! What services, volume claims and device claims use.

use serde::Deserialize;
use smol_str::format_smolstr;

use super::decode::ObjectMeta;
use crate::quota::usage::{Amounts, DEVICE_CLASS_SUFFIX, STORAGE_CLASS_INFIX, Traits};
use crate::{Detail, Name, Object, Quantity, Usage};

/// The most devices that one claim can be allocated, and so the charge for a request for all.
const MOST_DEVICES: i64 = 32;

fn with_usage<A>(
    metadata: ObjectMeta<A>,
    amounts: impl IntoIterator<Item = (Name, Quantity)>,
    traits: Traits,
) -> Object {
    metadata.with(Some(Detail::Usage(Usage { amounts: amounts.into_iter().collect(), traits, lapses_at: None })))
}

/// An object for [`Shape::Service`](crate::Shape::Service).
#[derive(Deserialize)]
pub struct Service {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    r#type: Name,
    ports: Vec<Port>,
    allocate_load_balancer_node_ports: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    node_port: i64,
}

impl From<Service> for Object {
    fn from(Service { metadata, spec }: Service) -> Self {
        let balancer = spec.r#type == "LoadBalancer";
        let allocates =
            spec.r#type == "NodePort" || (balancer && spec.allocate_load_balancer_node_ports != Some(false));
        let node_ports: i64 =
            spec.ports.iter().map(|port| i64::from(allocates || (balancer && port.node_port != 0))).sum();
        let amounts = [("services.nodeports", node_ports), ("services.loadbalancers", balancer.into())];
        with_usage(metadata, amounts.map(|(name, count)| (name.into(), count.into())), Traits::None)
    }
}

/// An object for [`Shape::VolumeClaim`](crate::Shape::VolumeClaim).
#[derive(Deserialize)]
pub struct VolumeClaim {
    metadata: ObjectMeta<ClassAnnotation>,
    #[serde(default)]
    spec: VolumeSpec,
    #[serde(default)]
    status: VolumeStatus,
}

#[derive(Deserialize)]
struct ClassAnnotation {
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    class: Option<Name>,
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
    requests: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeStatus {
    allocated_resources: Amounts,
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
        let class = metadata.annotations.take().and_then(|annotations| annotations.class).or(spec.storage_class_name);
        if let Some(class) = class.filter(|class| !class.is_empty()) {
            amounts.push((format_smolstr!("{class}{STORAGE_CLASS_INFIX}persistentvolumeclaims"), 1.into()));
            amounts.extend(
                storage.map(|storage| (format_smolstr!("{class}{STORAGE_CLASS_INFIX}requests.storage"), storage)),
            );
        }
        let target = status.modify_volume_status.target_volume_attributes_class_name;
        let classes = [spec.volume_attributes_class_name, status.current_volume_attributes_class_name, target];
        let attributes_classes = classes.into_iter().flatten().filter(|class| !class.is_empty()).collect();
        with_usage(metadata, amounts, Traits::VolumeClaim { attributes_classes })
    }
}

/// A ResourceClaim, for [`Shape::DeviceClaim`](crate::Shape::DeviceClaim).
#[derive(Deserialize)]
pub struct DeviceClaim {
    metadata: ObjectMeta<PodClaimAnnotation>,
    #[serde(default)]
    spec: DeviceSpec,
}

#[derive(Deserialize)]
struct PodClaimAnnotation {
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    backs_pod: Option<Name>,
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
        let mut total = Amounts::new();
        for request in &spec.devices.requests {
            // Only one alternative is allocated, but it could be any.
            let mut worst = Amounts::new();
            let alternatives = request.first_available.iter().chain(request.exactly.as_deref()).chain([request]);
            for each in alternatives.filter(|each| !each.device_class_name.is_empty()) {
                let devices = match each.allocation_mode.as_str() {
                    "ExactCount" => each.count,
                    "All" => MOST_DEVICES,
                    _ => 0,
                };
                let most = worst.entry(format_smolstr!("{}{DEVICE_CLASS_SUFFIX}", each.device_class_name)).or_default();
                *most = (*most).max(devices.into());
            }
            worst.into_iter().for_each(|(name, devices)| *total.entry(name).or_default() += devices);
        }
        let backs_pod = metadata.annotations.as_ref().is_some_and(|each| each.backs_pod.as_deref() == Some("true"));
        with_usage(metadata, total, Traits::DeviceClaim { backs_pod })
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
