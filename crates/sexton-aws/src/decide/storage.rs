//! Decides when to provision a claim's volume, and when to reclaim it.

mod spec;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

pub(crate) use self::spec::{NodeZone, SELECTED_NODE, VolumeSpec, class_name};
use super::{annotation, has_finalizer};

const PROVISIONER: &str = "sexton/ebs";
pub(crate) const FINALIZER: &str = "sexton/volume";
const VOLUME_NAME_PREFIX: &str = "pvc-";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// The binder sets one of these when no existing volume fits the claim and, under WaitForFirstConsumer, a pod uses it.
const STORAGE_PROVISIONER_ANNOTATIONS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];

/// Longer than AWS takes to make a write visible. An older volume is never treated as a duplicate.
const DUPLICATE_WINDOW: SignedDuration = SignedDuration::from_mins(10);

pub(crate) fn volume_name(claim: &PersistentVolumeClaim) -> String {
    volume_name_for(claim.metadata.uid.as_deref().unwrap_or_default())
}

/// The name of the PersistentVolume that is provisioned for the claim with this UID.
pub(crate) fn volume_name_for(claim_uid: &str) -> String {
    format!("{VOLUME_NAME_PREFIX}{claim_uid}")
}

/// The inverse of [`volume_name_for`].
pub(crate) fn claim_uid(volume_name: &str) -> &str {
    volume_name.trim_start_matches(VOLUME_NAME_PREFIX)
}

pub(crate) fn names_sexton_as_provisioner(claim: &PersistentVolumeClaim) -> bool {
    STORAGE_PROVISIONER_ANNOTATIONS.iter().any(|key| annotation(&claim.metadata, key) == Some(PROVISIONER))
}

/// What to do for a claim whose PersistentVolume does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClaimAction {
    Nothing,
    Provision,
    /// Delete the disks that were created for it. They were never bound, so they hold no data.
    DeleteDisks,
    /// Keep the disk: the claim was bound to it, so it may hold data.
    RemoveFinalizer,
}

pub(crate) fn claim_action(claim: &PersistentVolumeClaim) -> ClaimAction {
    let bound_to = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).filter(|name| !name.is_empty());
    match bound_to {
        None if names_sexton_as_provisioner(claim) && claim.metadata.deletion_timestamp.is_none() => {
            ClaimAction::Provision
        }
        _ if !has_finalizer(&claim.metadata, FINALIZER) => ClaimAction::Nothing,
        Some(name) if name == volume_name(claim) => ClaimAction::RemoveFinalizer,
        _ => ClaimAction::DeleteDisks,
    }
}

/// Whether Sexton must reconcile the PersistentVolume.
pub(crate) fn is_managed(volume: &PersistentVolume) -> bool {
    let metadata = &volume.metadata;
    has_finalizer(metadata, FINALIZER)
        || metadata.deletion_timestamp.is_none() && annotation(metadata, PROVISIONED_BY) == Some(PROVISIONER)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum DiskState {
    Creating,
    #[default]
    Available,
    Attached,
    Deleting,
    Failed,
}

/// A volume in the cloud.
#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    pub(crate) id: String,
    pub(crate) zone: String,
    pub(crate) gibibytes: i32,
    pub(crate) state: DiskState,
    pub(crate) created: Option<Timestamp>,
    /// From the disk's tag.
    pub(crate) reclaim_policy: Option<String>,
    /// Restored from a snapshot, which Sexton never does. Such a disk can have Sexton's tags, because backup tools copy
    /// them.
    pub(crate) is_from_snapshot: bool,
}

/// Chooses the disk for a claim's PersistentVolume.
pub(crate) fn choose_disk(disks: &[Disk]) -> Option<&Disk> {
    let usable = disks
        .iter()
        .filter(|disk| !disk.is_from_snapshot && !matches!(disk.state, DiskState::Deleting | DiskState::Failed));
    usable.min_by_key(|disk| (disk.state != DiskState::Attached, disk.created, &disk.id))
}

/// The extra disks that a repeated create left beside `chosen`.
pub(crate) fn duplicates<'a>(disks: &'a [Disk], chosen: &str, now: Timestamp) -> Vec<&'a Disk> {
    let is_new = |disk: &Disk| {
        !disk.is_from_snapshot && disk.created.is_some_and(|created| now.duration_since(created) < DUPLICATE_WINDOW)
    };
    let is_chosen_new = disks.iter().any(|disk| disk.id == chosen && is_new(disk));
    let is_idle = |disk: &Disk| !matches!(disk.state, DiskState::Attached | DiskState::Deleting);
    disks.iter().filter(|disk| is_chosen_new && disk.id != chosen && is_new(disk) && is_idle(disk)).collect()
}

/// The cloud's volume behind a PersistentVolume.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Backing<'a> {
    Owned(&'a Disk),
    /// An earlier cluster with this name created it. A teardown obeys its policy tag, so the tag may be changed to
    /// Retain.
    Inherited(&'a Disk),
    /// It lacks this cluster's tags for this PersistentVolume, or another PersistentVolume has it too.
    Unverified,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ReclaimAction {
    Nothing,
    AddFinalizer,
    RecordPolicy(String),
    DeleteDisk,
    AwaitDeletion,
    /// The policy is Delete, but the disk is not known to belong to this PersistentVolume alone.
    KeepDisk,
    DeletePersistentVolume,
    RemoveFinalizer,
}

/// The next step for a PersistentVolume. `claim_exists` must come from a live read of its `claimRef`.
pub(crate) fn reclaim_action(volume: &PersistentVolume, claim_exists: bool, backing: Backing<'_>) -> ReclaimAction {
    let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    let policy = policy.unwrap_or("Retain");
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    let is_deleted = volume.metadata.deletion_timestamp.is_some();
    let is_released = !claim_exists && (is_deleted || matches!(phase, Some("Released" | "Failed")));
    match backing {
        _ if !has_finalizer(&volume.metadata, FINALIZER) => ReclaimAction::AddFinalizer,
        Backing::Owned(disk) if disk.state != DiskState::Deleting && disk.reclaim_policy.as_deref() != Some(policy) => {
            ReclaimAction::RecordPolicy(policy.into())
        }
        Backing::Inherited(disk) if policy == "Retain" && disk.reclaim_policy.as_deref() != Some(policy) => {
            ReclaimAction::RecordPolicy(policy.into())
        }
        _ if !is_released => ReclaimAction::Nothing,
        _ if policy != "Delete" && is_deleted => ReclaimAction::RemoveFinalizer,
        _ if policy != "Delete" => ReclaimAction::Nothing,
        Backing::Owned(disk) if disk.state == DiskState::Deleting => ReclaimAction::AwaitDeletion,
        Backing::Owned(_) => ReclaimAction::DeleteDisk,
        Backing::Inherited(_) | Backing::Unverified => ReclaimAction::KeepDisk,
        Backing::Gone if is_deleted => ReclaimAction::RemoveFinalizer,
        Backing::Gone => ReclaimAction::DeletePersistentVolume,
    }
}
