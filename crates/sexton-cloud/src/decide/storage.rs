//! Decides when to provision a claim's volume, and when to reclaim it.

mod spec;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

pub use self::spec::{NodeZone, SELECTED_NODE, VolumeSpec, class_name};
use super::{PREFIX, annotation, has_finalizer};

pub const FINALIZER: &str = "sexton/volume";
const VOLUME_NAME_PREFIX: &str = "pvc-";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// The binder sets one of these when no existing volume fits the claim and, under WaitForFirstConsumer, a pod uses it.
const STORAGE_PROVISIONER_ANNOTATIONS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];

/// Longer than a cloud takes to make a write visible. An older volume is never treated as a duplicate.
const DUPLICATE_WINDOW: SignedDuration = SignedDuration::from_mins(10);

pub fn volume_name(claim: &PersistentVolumeClaim) -> String {
    volume_name_for(claim.metadata.uid.as_deref().unwrap_or_default())
}

/// The name of the PersistentVolume that is provisioned for the claim with this UID.
pub fn volume_name_for(claim_uid: &str) -> String {
    format!("{VOLUME_NAME_PREFIX}{claim_uid}")
}

/// The inverse of [`volume_name_for`].
pub fn claim_uid(volume_name: &str) -> &str {
    volume_name.trim_start_matches(VOLUME_NAME_PREFIX)
}

/// The id of the cloud's volume behind a PersistentVolume.
pub fn volume_id(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    let handles = [
        spec.csi.as_ref().map(|source| &source.volume_handle),
        spec.aws_elastic_block_store.as_ref().map(|source| &source.volume_id),
        spec.cinder.as_ref().map(|source| &source.volume_id),
        spec.gce_persistent_disk.as_ref().map(|source| &source.pd_name),
    ];
    handles.into_iter().flatten().next()?.rsplit('/').find(|part| !part.is_empty())
}

/// The claim's provisioner, if it is that of any of Sexton's programs.
pub fn sexton_provisioner(claim: &PersistentVolumeClaim) -> Option<&str> {
    let mut named = STORAGE_PROVISIONER_ANNOTATIONS.iter().filter_map(|key| annotation(&claim.metadata, key));
    named.find(|name| name.starts_with(PREFIX))
}

/// The same for a PersistentVolume.
pub fn provisioned_by(volume: &PersistentVolume) -> Option<&str> {
    annotation(&volume.metadata, PROVISIONED_BY).filter(|name| name.starts_with(PREFIX))
}

/// What to do for a claim whose PersistentVolume does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimAction {
    Nothing,
    Provision,
    /// Delete the disks that were created for it. They were never bound, so they hold no data.
    DeleteDisks,
    /// Keep the disk: the claim was bound to it, so it may hold data.
    RemoveFinalizer,
}

pub fn claim_action(claim: &PersistentVolumeClaim, provisioner: &str) -> ClaimAction {
    let bound_to = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).filter(|name| !name.is_empty());
    let named = sexton_provisioner(claim);
    match bound_to {
        // The finalizer is that of the program for another cloud.
        _ if named.is_some_and(|name| name != provisioner) => ClaimAction::Nothing,
        None if named.is_some() && claim.metadata.deletion_timestamp.is_none() => ClaimAction::Provision,
        _ if !has_finalizer(&claim.metadata, FINALIZER) => ClaimAction::Nothing,
        Some(name) if name == volume_name(claim) => ClaimAction::RemoveFinalizer,
        _ => ClaimAction::DeleteDisks,
    }
}

/// Whether the program of this provisioner must reconcile the PersistentVolume.
pub fn is_managed(volume: &PersistentVolume, provisioner: &str) -> bool {
    let (metadata, named) = (&volume.metadata, provisioned_by(volume));
    named.is_none_or(|name| name == provisioner)
        && (has_finalizer(metadata, FINALIZER) || metadata.deletion_timestamp.is_none() && named.is_some())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskState {
    Creating,
    #[default]
    Available,
    Attached,
    Deleting,
    Failed,
}

/// A volume in the cloud.
#[derive(Clone, Debug, Default)]
pub struct Disk {
    pub id: String,
    /// What the CSI driver calls it, if that is a path which ends in the id.
    pub path: Option<String>,
    pub zone: String,
    pub gibibytes: i32,
    pub state: DiskState,
    pub created: Option<Timestamp>,
    /// From the disk's marks.
    pub reclaim_policy: Option<String>,
    /// Restored or cloned, which Sexton never does. Such a disk can have Sexton's marks, because backup tools copy them.
    pub is_copy: bool,
}

/// A volume that was looked up by id.
pub struct FoundDisk {
    pub disk: Disk,
    /// Whether a cluster with this name created it for the same claim.
    pub is_for_claim: bool,
}

/// Chooses the disk for a claim's PersistentVolume.
pub fn choose_disk(disks: &[Disk]) -> Option<&Disk> {
    let usable =
        disks.iter().filter(|disk| !disk.is_copy && !matches!(disk.state, DiskState::Deleting | DiskState::Failed));
    usable.min_by_key(|disk| (disk.state != DiskState::Attached, disk.created, &disk.id))
}

/// The extra disks that a repeated create left beside `chosen`.
pub fn duplicates<'a>(disks: &'a [Disk], chosen: &str, now: Timestamp) -> Vec<&'a Disk> {
    let is_new = |disk: &Disk| {
        !disk.is_copy && disk.created.is_some_and(|created| now.duration_since(created) < DUPLICATE_WINDOW)
    };
    let is_chosen_new = disks.iter().any(|disk| disk.id == chosen && is_new(disk));
    let is_idle = |disk: &Disk| !matches!(disk.state, DiskState::Attached | DiskState::Deleting);
    disks.iter().filter(|disk| is_chosen_new && disk.id != chosen && is_new(disk) && is_idle(disk)).collect()
}

/// The cloud's volume behind a PersistentVolume.
#[derive(Clone, Copy, Debug)]
pub enum Backing<'a> {
    Owned(&'a Disk),
    /// An earlier cluster with this name created it. A teardown obeys its policy mark, so the mark may be changed to
    /// Retain.
    Inherited(&'a Disk),
    /// It lacks this cluster's marks for this PersistentVolume, or another PersistentVolume has it too.
    Unverified,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReclaimAction {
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
pub fn reclaim_action(volume: &PersistentVolume, claim_exists: bool, backing: Backing<'_>) -> ReclaimAction {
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
