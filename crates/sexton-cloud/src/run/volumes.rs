//! The volume controller's reclaiming half. It copies a PersistentVolume's reclaim policy to the disk's marks, and
//! applies the policy before it removes the finalizer.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use sexton_runtime::internal::Requeue;

use super::ControllerContext;
use super::error::Result;
use super::queue::Expectations;
use crate::cloud::Provisioner;
use crate::cluster::{EventType, Object};
use crate::decide::storage::{self, Backing, Disk, FINALIZER, FoundDisk, ReclaimAction, volume_id};

pub(super) async fn reconcile(
    context: &ControllerContext<'_, impl Provisioner>,
    volume: &PersistentVolume,
    expectations: &mut Expectations,
) -> Result<Requeue> {
    let outcome = apply_next_action(context, volume, expectations).await;
    if let Err(error) = &outcome {
        context.record_error(volume, "VolumeFailedSync", error).await;
    }
    outcome
}

async fn apply_next_action(
    context: &ControllerContext<'_, impl Provisioner>,
    volume: &PersistentVolume,
    expectations: &mut Expectations,
) -> Result<Requeue> {
    let (ControllerContext { cloud, cluster, .. }, id) = (context, volume_id(volume).unwrap_or_default());
    let owner = context.owner(storage::claim_uid(volume.name()), "", "");
    let disks = cloud.disks(&owner).await?;
    if expectations.awaits_creates(disks.iter().map(|disk| &disk.id)) {
        return Ok(Requeue::Poll);
    }
    delete_unused(context, &storage::duplicates(&disks, id, cloud.now())).await?;
    let owned = disks.iter().find(|disk| disk.id == id);
    let other = if owned.is_none() && !id.is_empty() { cloud.disk_by_id(id, &owner).await? } else { None };
    let mut backing = match (owned, &other) {
        (Some(disk), _) => Backing::Owned(disk),
        (None, Some(FoundDisk { disk, is_for_claim: true })) => Backing::Inherited(disk),
        (None, None) if !id.is_empty() => Backing::Gone,
        _ => Backing::Unverified,
    };
    let claim_exists = claim_exists(context, volume).await?;
    if storage::reclaim_action(volume, claim_exists, backing) == ReclaimAction::DeleteDisk {
        // The last read before the deletion: the policy may have changed, and another object may have the volume.
        let mut holders = Vec::new();
        cluster
            .list(|each: &PersistentVolume| holders.extend((volume_id(each) == Some(id)).then(|| each.preconditions())))
            .await?;
        if !holders.contains(&volume.preconditions()) {
            return Ok(Requeue::Poll);
        }
        if holders.len() > 1 {
            backing = Backing::Unverified;
        }
    }
    match storage::reclaim_action(volume, claim_exists, backing) {
        ReclaimAction::Nothing => return Ok(Requeue::Never),
        ReclaimAction::AddFinalizer => drop(cluster.set_finalizer(volume, FINALIZER, true).await?),
        ReclaimAction::RecordPolicy(policy) => cloud.record_reclaim_policy(id, &policy).await?,
        ReclaimAction::DeleteDisk => {
            cloud.delete_disk(id).await?;
            cluster.record_event(volume, EventType::Normal, "VolumeDeleted", &format!("Deleted the volume {id}")).await;
        }
        ReclaimAction::AwaitDeletion => {}
        ReclaimAction::KeepDisk => {
            let message = format!(
                "{id} stays: it lacks this cluster's marks for {}, or another PersistentVolume has it",
                volume.name()
            );
            cluster.record_event(volume, EventType::Warning, "VolumeKept", &message).await;
            if volume.metadata.deletion_timestamp.is_none() {
                return Ok(Requeue::After(context.period));
            }
            cluster.set_finalizer(volume, FINALIZER, false).await?;
        }
        ReclaimAction::DeletePersistentVolume => cluster.delete(volume).await?,
        ReclaimAction::RemoveFinalizer => drop(cluster.set_finalizer(volume, FINALIZER, false).await?),
    }
    Ok(Requeue::Poll)
}

/// Whether the claim in `claimRef` exists and is not bound to another volume. A reference without a UID reserves the
/// volume for any claim with that name.
async fn claim_exists(context: &ControllerContext<'_, impl Provisioner>, volume: &PersistentVolume) -> Result<bool> {
    let Some(reference) = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()) else { return Ok(false) };
    let Some((namespace, name)) = reference.namespace.as_ref().zip(reference.name.as_ref()) else { return Ok(false) };
    let claim = context.cluster.get::<PersistentVolumeClaim>(namespace, name).await?;
    let is_bound_elsewhere = |claim: &PersistentVolumeClaim| {
        claim
            .spec
            .as_ref()
            .and_then(|spec| spec.volume_name.as_deref())
            .is_some_and(|name| ![volume.name(), ""].contains(&name))
    };
    Ok(claim
        .filter(|claim| !is_bound_elsewhere(claim))
        .is_some_and(|claim| reference.uid.as_ref().is_none_or(|uid| uid.is_empty() || uid == claim.uid())))
}

/// Deletes the `disks` that no PersistentVolume refers to, and returns how many there were.
pub(super) async fn delete_unused(context: &ControllerContext<'_, impl Provisioner>, disks: &[&Disk]) -> Result<usize> {
    let mut unused = disks.to_vec();
    if !unused.is_empty() {
        context.cluster.list(|volume| unused.retain(|disk| volume_id(volume) != Some(&disk.id))).await?;
    }
    for disk in &unused {
        context.cloud.delete_disk(&disk.id).await?;
    }
    Ok(unused.len())
}
