//! What is kept of an object.

use std::sync::Arc;

use crate::model::marks::Marks;
use crate::model::name::Name;
use crate::model::request::Propagation;
use crate::model::shape::{ClaimRef, Detail};
use crate::model::time::Time;
use crate::model::uid::Uid;

pub(crate) const ORPHAN_FINALIZER: &str = "orphan";
pub(crate) const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// An object counts as busy after this many conflicts that changed nothing which the write was decided on.
pub(crate) const BUSY_AFTER_CONFLICTS: u32 = 2;

/// The fields of an object that a decision can depend on.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Object {
    /// `metadata.uid`.
    pub uid: Uid,
    /// Empty for a cluster-scoped object.
    pub namespace: Name,
    /// `metadata.name`.
    pub name: Name,
    /// `metadata.resourceVersion`. It is compared as a number only for the kinds that kube-apiserver stores itself.
    pub resource_version: Name,
    /// `metadata.ownerReferences`.
    pub owners: Box<[OwnerRef]>,
    /// `metadata.finalizers`.
    pub finalizers: Box<[Name]>,
    /// `metadata.deletionTimestamp`.
    pub deleted_at: Option<Time>,
    /// Whether it is being deleted with a grace period above zero.
    pub in_grace: bool,
    /// The latest time in its `creationTimestamp` and `managedFields`, in seconds on the server's clock.
    pub written_at: u32,
    /// It has no `managedFields`, so `written_at` stays at its creation.
    pub(crate) is_undated: bool,
    /// Set on the copy that a write is sent with, when a patch is to test the list that it replaces.
    pub(crate) tests_list: bool,
    /// What the deletion policy reads of its labels and annotations.
    #[doc(hidden)]
    pub marks: Marks,
    /// Present when the object was read in a [`Shape`](crate::Shape) other than metadata.
    pub detail: Option<Box<Detail>>,
}

/// One entry of `metadata.ownerReferences`, complete enough to be written back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct OwnerRef {
    /// The owner's group and a version that it once had.
    pub api_version: Name,
    /// The owner's kind.
    pub kind: Name,
    /// The owner's name.
    pub name: Name,
    /// The owner's uid.
    pub uid: Uid,
    /// Whether the owner is the managing controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    /// Whether a foreground deletion of the owner waits for this dependent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl OwnerRef {
    pub(crate) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The server validates a reference only loosely. One whose name cannot be a path segment cannot be looked up.
    pub(crate) fn is_addressable(&self) -> bool {
        !self.uid.is_missing() && !matches!(self.name.as_str(), "" | "." | "..") && !self.name.contains(['/', '%'])
    }

    pub(crate) fn blocks(&self) -> bool {
        self.block_owner_deletion == Some(true)
    }
}

/// What an object that is being deleted asks the garbage collector to do first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cascade {
    Orphan,
    Foreground,
}

impl Cascade {
    pub(crate) fn finalizer(self) -> &'static str {
        match self {
            Self::Orphan => ORPHAN_FINALIZER,
            Self::Foreground => FOREGROUND_FINALIZER,
        }
    }
}

impl Object {
    pub(crate) fn is_deleting(&self) -> bool {
        self.deleted_at.is_some()
    }

    /// What was read beyond its metadata. Look for a detail here, since its kind may be watched in several shapes.
    pub(crate) fn details(&self) -> impl Iterator<Item = &Detail> {
        match self.detail.as_deref() {
            Some(Detail::Several(details)) => details.as_slice(),
            one => one.map(std::slice::from_ref).unwrap_or_default(),
        }
        .iter()
    }

    /// For a PersistentVolume that was read with its spec: the claim that it is bound to.
    pub(crate) fn bound_claim(&self) -> Option<&ClaimRef> {
        self.details().find_map(|detail| if let Detail::Volume(claim) = detail { claim.as_ref() } else { None })
    }

    /// Whether it is the claim of a pod's generic ephemeral volume, which is meant to go with that pod.
    #[doc(hidden)]
    pub fn is_ephemeral_claim(&self) -> bool {
        let is_its_pod = |owner: &OwnerRef| {
            let volume = self.name.strip_prefix(owner.name.as_str());
            owner.api_version == "v1" && owner.kind == "Pod" && volume.is_some_and(|volume| volume.starts_with('-'))
        };
        self.owners.iter().any(|owner| owner.controller == Some(true) && is_its_pod(owner))
    }

    pub(crate) fn finalizers_without(&self, finalizer: &str) -> Vec<Name> {
        self.finalizers.iter().filter(|each| *each != finalizer).cloned().collect()
    }

    pub(crate) fn revision(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }

    /// A copy with weaker preconditions, for an object that changes faster than a round trip. A DELETE then carries
    /// only the uid. A patch also tests the list that it replaces.
    pub(crate) fn without_resource_version(&self) -> Arc<Self> {
        Arc::new(Self { resource_version: Name::default(), tests_list: true, ..self.clone() })
    }

    pub(crate) fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|each| each == finalizer)
    }

    /// The cascade that its finalizers choose, whether or not it is being deleted yet.
    pub(crate) fn chosen_cascade(&self) -> Option<Cascade> {
        [Cascade::Orphan, Cascade::Foreground].into_iter().find(|cascade| self.has_finalizer(cascade.finalizer()))
    }

    /// The cascade that it is waiting for.
    pub(crate) fn cascade(&self) -> Option<Cascade> {
        self.deleted_at.and_then(|_| self.chosen_cascade())
    }

    /// Whether the two differ in nothing that ownership or deletion depends on.
    pub(crate) fn same_lifecycle(&self, other: &Self) -> bool {
        // Only some shapes have `deletes_data`.
        let marks = |object: &Self| Marks { deletes_data: false, ..object.marks };
        (&self.owners, &self.finalizers, self.is_deleting(), marks(self))
            == (&other.owners, &other.finalizers, other.is_deleting(), marks(other))
    }

    /// What the API server does to an object on a DELETE; it then goes with its last finalizer. A policy replaces
    /// whichever the finalizers chose, even in a second DELETE.
    pub fn begin_deletion(&mut self, now: Time, policy: Option<Propagation>) {
        let mut finalizers = self.finalizers.to_vec();
        for (finalizer, chosen_by) in
            [(ORPHAN_FINALIZER, Propagation::Orphan), (FOREGROUND_FINALIZER, Propagation::Foreground)]
        {
            match policy {
                Some(policy) if policy != chosen_by => finalizers.retain(|each| each != finalizer),
                Some(_) if !self.has_finalizer(finalizer) => finalizers.push(finalizer.into()),
                _ => {}
            }
        }
        self.finalizers = finalizers.into();
        self.deleted_at.get_or_insert(now);
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        if self.namespace.is_empty() { self.name.to_string() } else { format!("{}/{}", self.namespace, self.name) }
    }
}
