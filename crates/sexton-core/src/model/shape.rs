//! Which fields of an object are read beyond its metadata, and what is kept of them.

use crate::model::name::Name;
use crate::model::namespace::NamespaceState;
use crate::model::quota::{Quota, Usage};
use crate::model::time::Time;
use crate::model::uid::Uid;

/// How much of an object is read. Each shape includes the metadata, which sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Shape {
    /// Its metadata.
    Metadata,
    /// With [`Detail::ApiService`].
    ApiService,
    /// With [`Detail::Namespace`].
    Namespace,
    /// With [`Detail::Quota`].
    Quota,
    /// A pod, with [`Detail::Usage`].
    Pod,
    /// A service, with [`Detail::Usage`].
    Service,
    /// A PersistentVolumeClaim, with [`Detail::Usage`].
    VolumeClaim,
    /// A ResourceClaim, with [`Detail::Usage`].
    DeviceClaim,
    /// With [`Detail::Volume`].
    Volume,
    /// With [`Detail::Mounts`].
    Mounts,
    /// With [`Detail::DeviceClass`].
    DeviceClass,
    /// With [`Detail::PodLife`].
    PodLife,
    /// With [`Detail::Node`].
    Node,
    /// A Job, with [`Detail::Expiry`].
    Expiry,
    /// Several of these at once, with [`Detail::Several`], for a kind of which controllers need different fields.
    Several(ShapeSet),
}

/// Two or more shapes, as bits by their places in `SINGLE_SHAPES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShapeSet(u32);

/// Each shape that reads one [`Detail`].
const SINGLE_SHAPES: &[Shape] = {
    use Shape::*;
    &[
        ApiService,
        Namespace,
        Quota,
        Pod,
        Service,
        VolumeClaim,
        DeviceClaim,
        Volume,
        Mounts,
        DeviceClass,
        PodLife,
        Node,
        Expiry,
    ]
};

impl Shape {
    fn bits(self) -> u32 {
        match self {
            Self::Metadata => 0,
            Self::Several(ShapeSet(bits)) => bits,
            single => 1 << SINGLE_SHAPES.iter().position(|each| *each == single).expect("SINGLE_SHAPES lists it"),
        }
    }

    /// Whether it reads all that `other` does.
    pub(crate) fn includes(self, other: Self) -> bool {
        other.bits() & !self.bits() == 0
    }

    /// The least shape that reads all that either does.
    pub(crate) fn union(self, other: Self) -> Self {
        match (self.includes(other), other.includes(self)) {
            (true, _) => self,
            (_, true) => other,
            _ => Self::Several(ShapeSet(self.bits() | other.bits())),
        }
    }

    /// The single shapes that it includes.
    pub(crate) fn parts(self) -> impl Iterator<Item = Self> {
        SINGLE_SHAPES.iter().copied().filter(move |each| self.includes(*each))
    }
}

/// What a few kinds contribute beyond their metadata.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Detail {
    /// An APIService.
    ApiService {
        /// Whether kube-apiserver serves it itself.
        local: bool,
    },
    /// A namespace that is being deleted.
    Namespace(NamespaceState),
    /// A ResourceQuota.
    Quota(Quota),
    /// A pod, a service or a claim.
    Usage(Usage),
    /// A DeviceClass, with its `spec.extendedResourceName`.
    DeviceClass(Option<Name>),
    /// A PersistentVolume, with its claim while it is bound.
    Volume(Option<ClaimRef>),
    /// A pod, with the names of the claims that it keeps in use.
    Mounts(Vec<Name>),
    /// One for each part of a [`Shape::Several`].
    Several(Vec<Detail>),
    /// A pod.
    PodLife(PodLife),
    /// A node.
    Node {
        /// Whether it is not ready, and has the taint that says that its machine is off.
        is_out_of_service: bool,
    },
    /// A Job, with the time on the wall clock at which its `ttlSecondsAfterFinished` ends.
    Expiry(Option<Time>),
}

/// Where a pod runs, and whether it has finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodLife {
    /// Empty until it is scheduled.
    pub(crate) node: Name,
    pub(crate) has_finished: bool,
    pub(crate) is_evicted: bool,
    pub(crate) created_at: u32,
    pub(crate) generation: i64,
}

/// The claim that a PersistentVolume is bound to: its `spec.claimRef`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub(crate) namespace: Name,
    pub(crate) name: Name,
    pub(crate) uid: Uid,
}
