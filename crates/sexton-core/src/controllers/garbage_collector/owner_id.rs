//! The key under which an owner is looked up.

use std::ops::RangeBounds;

use crate::model::{Name, Object, OwnerRef, Resource, Uid};
use crate::store::Index;

/// An owner as one reference describes it. Every field is part of the key, so that a reference with the right uid and
/// a wrong name cannot make the owner look absent to its other dependents.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OwnerId {
    pub(crate) uid: Uid,
    group: Name,
    kind: Name,
    /// Empty for a cluster-scoped owner.
    pub(crate) namespace: Name,
    pub(crate) name: Name,
}

impl OwnerId {
    pub(super) fn all_with(uid: &Uid) -> impl RangeBounds<Self> + use<> {
        uid.range(|uid| Self { uid, ..Self::default() })
    }

    /// Whether this reference, of an object in `namespace`, describes it.
    pub(super) fn is_described_by(&self, reference: &OwnerRef, namespace: &str) -> bool {
        reference.uid == self.uid
            && (reference.group(), &reference.kind, &reference.name) == (&self.group, &self.kind, &self.name)
            && (self.namespace.is_empty() || self.namespace == namespace)
    }

    pub(crate) fn is_named_by(&self, dependent: &Object) -> bool {
        dependent.owners.iter().any(|reference| self.is_described_by(reference, &dependent.namespace))
    }

    pub(crate) fn has_dependents(&self, index: &Index) -> bool {
        index.dependents(&self.uid).filter_map(|key| index.record(key)).any(|dependent| {
            dependent.references_to(&self.uid).any(|reference| self.is_described_by(reference, dependent.namespace()))
        })
    }

    pub(crate) fn named_by(reference: &OwnerRef, namespace: Name) -> Self {
        let (uid, name) = (reference.uid.clone(), reference.name.clone());
        Self { uid, group: reference.group().into(), kind: reference.kind.clone(), namespace, name }
    }

    pub(crate) fn of(resource: &Resource, object: &Object) -> Self {
        let (uid, namespace, name) = (object.uid.clone(), object.namespace.clone(), object.name.clone());
        Self { uid, group: resource.group.clone(), kind: resource.kind.clone(), namespace, name }
    }
}
