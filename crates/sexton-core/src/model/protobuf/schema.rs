//! The numbers, names and types of the fields that are read. Kubernetes never changes a number within a version.

use self::Type::{Bool, Inline, Integer, Map, Message as Of, Quantity, Repeated, String, Time};
use crate::model::shape::Shape;

pub(super) type Message = &'static [(u64, &'static str, Type)];

#[derive(Clone, Copy)]
pub(super) enum Type {
    String,
    Integer,
    Bool,
    /// It is given to serde as seconds.
    Time,
    Quantity,
    Message(Message),
    /// A message whose fields JSON puts into the one that holds it. It inlines no further one.
    Inline(Message),
    Repeated(&'static Type),
    /// Its keys are strings.
    Map(&'static Type),
}

impl Type {
    /// Whether a value of this type can have a member of this name.
    pub(super) fn has(self, wanted: &str) -> bool {
        match self {
            Of(fields) | Inline(fields) => {
                fields.iter().any(|(_, name, of)| if let Inline(_) = of { of.has(wanted) } else { *name == wanted })
            }
            other => matches!(other, Map(_)),
        }
    }
}

/// What is known of one type of message.
#[derive(Clone, Copy)]
pub struct Schema(pub(super) Message);

impl Schema {
    /// The `metadata` of an object of any kind.
    pub const METADATA: Self = Self(&[METADATA]);

    /// The `metadata` of a list.
    pub const LIST_META: Self = Self(&[(2, "resourceVersion", String), (3, "continue", String)]);

    /// An error.
    pub const STATUS: Self = Self(&[
        (3, "message", String),
        (5, "details", Of(&[(1, "name", String), (3, "kind", String), (5, "retryAfterSeconds", Integer)])),
        (6, "code", Integer),
    ]);

    /// `None` for a shape that is read only from JSON: a namespace is written back whole, and the other kinds have few
    /// objects, or versions that number their fields differently.
    pub fn of(shape: Shape) -> Option<Self> {
        Some(Self(match shape {
            Shape::Metadata => return Some(Self::METADATA),
            Shape::Several(_) => return shape.parts().map(Self::of).reduce(Option::and)?,
            Shape::Pod | Shape::Mounts | Shape::PodLife => POD,
            Shape::Quota => RESOURCE_QUOTA,
            Shape::Service => SERVICE,
            Shape::VolumeClaim => VOLUME_CLAIM,
            Shape::Volume => VOLUME,
            Shape::Node => NODE,
            Shape::Expiry => JOB,
            _ => return None,
        }))
    }
}

const STRINGS: Type = Repeated(&String);
const RESOURCE_LIST: Type = Map(&Quantity);
const RESOURCES: Type = Of(&[(1, "limits", RESOURCE_LIST), (2, "requests", RESOURCE_LIST)]);
/// Only whether it is set is read.
const OPAQUE: Type = Of(&[]);

const METADATA: (u64, &str, Type) = (1, "metadata", Of(OBJECT_META));

const OBJECT_META: Message = &[
    (1, "name", String),
    (3, "namespace", String),
    (5, "uid", String),
    (6, "resourceVersion", String),
    (7, "generation", Integer),
    (8, "creationTimestamp", Time),
    (9, "deletionTimestamp", Time),
    (10, "deletionGracePeriodSeconds", Integer),
    (11, "labels", Map(&String)),
    (12, "annotations", Map(&String)),
    (13, "ownerReferences", Repeated(&Of(OWNER_REFERENCE))),
    (14, "finalizers", STRINGS),
    (17, "managedFields", Repeated(&Of(&[(4, "time", Time)]))),
];

const OWNER_REFERENCE: Message = &[
    (1, "kind", String),
    (3, "name", String),
    (4, "uid", String),
    (5, "apiVersion", String),
    (6, "controller", Bool),
    (7, "blockOwnerDeletion", Bool),
];

const POD: Message = &[METADATA, (2, "spec", Of(POD_SPEC)), (3, "status", Of(POD_STATUS))];

const POD_SPEC: Message = &[
    (1, "volumes", Repeated(&Of(&[(1, "name", String), (2, "volumeSource", Inline(VOLUME_SOURCE))]))),
    (2, "containers", CONTAINERS),
    (5, "activeDeadlineSeconds", Integer),
    (10, "nodeName", String),
    (18, "affinity", Of(&[(2, "podAffinity", Of(POD_AFFINITY)), (3, "podAntiAffinity", Of(POD_AFFINITY))])),
    (20, "initContainers", CONTAINERS),
    (24, "priorityClassName", String),
    (32, "overhead", RESOURCE_LIST),
    (40, "resources", RESOURCES),
];

const VOLUME_SOURCE: Message =
    &[(10, "persistentVolumeClaim", Of(&[(1, "claimName", String)])), (29, "ephemeral", OPAQUE)];

const CONTAINERS: Type =
    Repeated(&Of(&[(1, "name", String), (8, "resources", RESOURCES), (24, "restartPolicy", String)]));

const POD_AFFINITY: Message = &[
    (1, "requiredDuringSchedulingIgnoredDuringExecution", Repeated(&AFFINITY_TERM)),
    (2, "preferredDuringSchedulingIgnoredDuringExecution", Repeated(&Of(&[(2, "podAffinityTerm", AFFINITY_TERM)]))),
];

const AFFINITY_TERM: Type = Of(&[(2, "namespaces", STRINGS), (4, "namespaceSelector", OPAQUE)]);

const POD_STATUS: Message = &[
    (1, "phase", String),
    (2, "conditions", Repeated(&Of(&[(1, "type", String), (5, "reason", String)]))),
    (4, "reason", String),
    (8, "containerStatuses", CONTAINER_STATUSES),
    (9, "qosClass", String),
    (10, "initContainerStatuses", CONTAINER_STATUSES),
    (18, "extendedResourceClaimStatus", Of(&[(2, "resourceClaimName", String)])),
];

const CONTAINER_STATUSES: Type =
    Repeated(&Of(&[(1, "name", String), (10, "allocatedResources", RESOURCE_LIST), (11, "resources", RESOURCES)]));

const RESOURCE_QUOTA: Message = &[
    METADATA,
    (2, "spec", Of(&[(1, "hard", RESOURCE_LIST), (2, "scopes", STRINGS), (3, "scopeSelector", Of(SCOPE_SELECTOR))])),
    (3, "status", Of(&[(1, "hard", RESOURCE_LIST), (2, "used", RESOURCE_LIST)])),
];

const SCOPE_SELECTOR: Message = &[(
    1,
    "matchExpressions",
    Repeated(&Of(&[(1, "scopeName", String), (2, "operator", String), (3, "values", STRINGS)])),
)];

const SERVICE: Message = &[METADATA, (2, "spec", Of(SERVICE_SPEC))];

const SERVICE_SPEC: Message = &[
    (1, "ports", Repeated(&Of(&[(5, "nodePort", Integer)]))),
    (4, "type", String),
    (20, "allocateLoadBalancerNodePorts", Bool),
];

const VOLUME_CLAIM: Message = &[METADATA, (2, "spec", Of(CLAIM_SPEC)), (3, "status", Of(CLAIM_STATUS))];

const CLAIM_SPEC: Message =
    &[(2, "resources", RESOURCES), (5, "storageClassName", String), (9, "volumeAttributesClassName", String)];

const CLAIM_STATUS: Message = &[
    (5, "allocatedResources", RESOURCE_LIST),
    (8, "currentVolumeAttributesClassName", String),
    (9, "modifyVolumeStatus", Of(&[(1, "targetVolumeAttributesClassName", String)])),
];

const VOLUME: Message = &[METADATA, (2, "spec", Of(VOLUME_SPEC)), (3, "status", Of(&[(1, "phase", String)]))];

const VOLUME_SPEC: Message = &[
    (4, "claimRef", Of(&[(2, "namespace", String), (3, "name", String), (4, "uid", String)])),
    (5, "persistentVolumeReclaimPolicy", String),
];

const NODE: Message = &[
    METADATA,
    (2, "spec", Of(&[(5, "taints", Repeated(&Of(&[(1, "key", String)])))])),
    (3, "status", Of(&[(4, "conditions", CONDITIONS)])),
];

const JOB: Message = &[
    METADATA,
    (2, "spec", Of(&[(8, "ttlSecondsAfterFinished", Integer)])),
    (3, "status", Of(&[(1, "conditions", CONDITIONS)])),
];

/// Those of a node or a Job.
const CONDITIONS: Type = Repeated(&Of(&[(1, "type", String), (2, "status", String), (4, "lastTransitionTime", Time)]));
