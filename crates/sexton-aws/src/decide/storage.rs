//! What a claim asks for, and when its volume may go.

mod order;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub(crate) use self::order::{Order, Place, SELECTED_NODE, class_name};
use super::has_finalizer;

const PROVISIONER: &str = "sexton/ebs";
pub(crate) const FINALIZER: &str = "sexton/volume";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// The binder sets one of these once it has found no volume that fits, and a consumer if the class waits for one.
const HANDED_TO: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];

/// Longer than AWS takes to show a write. An older volume is never taken for a duplicate.
const FRESH: SignedDuration = SignedDuration::from_mins(10);

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub(crate) fn volume_name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.metadata.uid.as_deref().unwrap_or_default())
}

pub(crate) fn was_handed_to_us(claim: &PersistentVolumeClaim) -> bool {
    HANDED_TO.iter().any(|key| annotation(&claim.metadata, key) == Some(PROVISIONER))
}

/// What a claim needs while its PersistentVolume does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Volume,
    /// Whatever was made for it was never handed over, so it holds no data.
    Discard,
    /// It was bound to its volume, which may hold data.
    LetGo,
}

pub(crate) fn need(claim: &PersistentVolumeClaim) -> Need {
    let bound_to = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).filter(|name| !name.is_empty());
    match bound_to {
        None if was_handed_to_us(claim) && claim.metadata.deletion_timestamp.is_none() => Need::Volume,
        _ if !has_finalizer(&claim.metadata, FINALIZER) => Need::Nothing,
        Some(name) if name == volume_name(claim) => Need::LetGo,
        _ => Need::Discard,
    }
}

/// Whether a PersistentVolume is ours to look after.
pub(crate) fn is_ours(volume: &PersistentVolume) -> bool {
    let metadata = &volume.metadata;
    has_finalizer(metadata, FINALIZER)
        || metadata.deletion_timestamp.is_none() && annotation(metadata, PROVISIONED_BY) == Some(PROVISIONER)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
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
    pub(crate) state: State,
    pub(crate) created: Option<Timestamp>,
    /// As its tag has it.
    pub(crate) reclaim_policy: Option<String>,
    /// Made from a snapshot, which Sexton never does. Backup tools copy tags.
    pub(crate) is_copy: bool,
}

/// Which of a claim's volumes its PersistentVolume is to have.
pub(crate) fn choose(disks: &[Disk]) -> Option<&Disk> {
    let usable = disks.iter().filter(|disk| !disk.is_copy && !matches!(disk.state, State::Deleting | State::Failed));
    usable.min_by_key(|disk| (disk.state != State::Attached, disk.created, &disk.id))
}

/// What a repeated create left beside the volume `chosen`.
pub(crate) fn duplicates<'a>(disks: &'a [Disk], chosen: &str, now: Timestamp) -> Vec<&'a Disk> {
    let is_new = |disk: &Disk| !disk.is_copy && disk.created.is_some_and(|created| now.duration_since(created) < FRESH);
    let has_new_twin = disks.iter().any(|disk| disk.id == chosen && is_new(disk));
    let is_idle = |disk: &Disk| !matches!(disk.state, State::Attached | State::Deleting);
    disks.iter().filter(|disk| has_new_twin && disk.id != chosen && is_new(disk) && is_idle(disk)).collect()
}

/// The cloud's volume behind a PersistentVolume.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Backing<'a> {
    Ours(&'a Disk),
    /// An earlier cluster of this name made it. A teardown would go by its tag, so that may be made safer.
    Inherited(&'a Disk),
    /// It lacks this cluster's tags for this PersistentVolume, or another PersistentVolume has it too.
    Doubtful,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Care {
    Nothing,
    AddFinalizer,
    RecordPolicy(String),
    DeleteDisk,
    AwaitDeletion,
    /// The policy says to delete a volume that is not ours alone.
    Spare,
    DeleteObject,
    LetGo,
}

/// The next step for a PersistentVolume. `claim_exists` must come from a live read of its `claimRef`.
pub(crate) fn care(volume: &PersistentVolume, claim_exists: bool, backing: Backing<'_>) -> Care {
    let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    let policy = policy.unwrap_or("Retain");
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    let is_deleted = volume.metadata.deletion_timestamp.is_some();
    let is_free = !claim_exists && (is_deleted || matches!(phase, Some("Released" | "Failed")));
    match backing {
        _ if !has_finalizer(&volume.metadata, FINALIZER) => Care::AddFinalizer,
        Backing::Ours(disk) if disk.state != State::Deleting && disk.reclaim_policy.as_deref() != Some(policy) => {
            Care::RecordPolicy(policy.into())
        }
        Backing::Inherited(disk) if policy == "Retain" && disk.reclaim_policy.as_deref() != Some(policy) => {
            Care::RecordPolicy(policy.into())
        }
        _ if !is_free => Care::Nothing,
        _ if policy != "Delete" && is_deleted => Care::LetGo,
        _ if policy != "Delete" => Care::Nothing,
        Backing::Ours(disk) if disk.state == State::Deleting => Care::AwaitDeletion,
        Backing::Ours(_) => Care::DeleteDisk,
        Backing::Inherited(_) | Backing::Doubtful => Care::Spare,
        Backing::Gone if is_deleted => Care::LetGo,
        Backing::Gone => Care::DeleteObject,
    }
}
