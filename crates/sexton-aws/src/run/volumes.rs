//! PersistentVolumes: the reclaim policy is kept in a tag, and carried out before the object goes.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::Shared;
use super::queue::Outcome;
use crate::aws::Ties;
use crate::cluster::{Object, Tone};
use crate::decide::owner::volume_id;
use crate::decide::resource::Kind;
use crate::decide::storage::{self, Backing, Care, Disk, FINALIZER};

pub(super) async fn tend(shared: &Shared<'_>, volume: &PersistentVolume) -> Result<Outcome> {
    let outcome = take_step(shared, volume).await;
    if let Err(error) = &outcome {
        shared.cluster.tell_of(volume, "VolumeFailedSync", error).await;
    }
    outcome
}

async fn take_step(shared: &Shared<'_>, volume: &PersistentVolume) -> Result<Outcome> {
    let (Shared { cloud, cluster, .. }, id) = (shared, volume_id(volume).unwrap_or_default());
    let stamp = shared.stamp(volume.name().trim_start_matches("pvc-"));
    let disks = cloud.disks(&stamp).await?;
    delete_unused(shared, &storage::duplicates(&disks, id, Timestamp::now())).await?;
    let ours = disks.iter().find(|disk| disk.id == id);
    let other = if ours.is_none() && !id.is_empty() { cloud.any_disk(id, &stamp).await? } else { None };
    let mut backing = match (ours, &other) {
        (Some(disk), _) => Backing::Ours(disk),
        (None, Some((disk, true))) => Backing::Inherited(disk),
        (None, None) if !id.is_empty() => Backing::Gone,
        _ => Backing::Doubtful,
    };
    let claim_exists = claim_exists(shared, volume).await?;
    if storage::care(volume, claim_exists, backing) == Care::DeleteDisk {
        // The last read before the deletion: the policy may have changed, and another object may have the volume.
        let mut holders = Vec::new();
        cluster
            .list(|each: &PersistentVolume| holders.extend((volume_id(each) == Some(id)).then(|| each.preconditions())))
            .await?;
        if !holders.contains(&volume.preconditions()) {
            return Ok(Outcome::Waiting);
        }
        if holders.len() > 1 {
            backing = Backing::Doubtful;
        }
    }
    match storage::care(volume, claim_exists, backing) {
        Care::Nothing => return Ok(Outcome::Done),
        Care::AddFinalizer => drop(cluster.set_finalizer(volume, FINALIZER, true).await?),
        Care::RecordPolicy(policy) => cloud.record_reclaim_policy(id, &policy).await?,
        Care::DeleteDisk => {
            cloud.delete(Kind::Volume, id, &Ties::default()).await?;
            cluster.tell(volume, Tone::Normal, "VolumeDeleted", &format!("Deleted the volume {id}")).await;
        }
        Care::AwaitDeletion => {}
        Care::Spare => {
            let message = format!(
                "{id} stays: it lacks this cluster's tags for {}, or another PersistentVolume has it",
                volume.name()
            );
            cluster.tell(volume, Tone::Warning, "VolumeKept", &message).await;
            if volume.metadata.deletion_timestamp.is_none() {
                return Ok(Outcome::Stands(shared.period));
            }
            cluster.set_finalizer(volume, FINALIZER, false).await?;
        }
        Care::DeleteObject => cluster.delete(volume).await?,
        Care::LetGo => drop(cluster.set_finalizer(volume, FINALIZER, false).await?),
    }
    Ok(Outcome::Waiting)
}

/// Whether the claim that it names has it, or may come to. A reference without a UID reserves the volume for whichever claim has the name.
async fn claim_exists(shared: &Shared<'_>, volume: &PersistentVolume) -> Result<bool> {
    let Some(reference) = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()) else { return Ok(false) };
    let Some((namespace, name)) = reference.namespace.as_ref().zip(reference.name.as_ref()) else { return Ok(false) };
    let claim = shared.cluster.get::<PersistentVolumeClaim>(namespace, name).await?;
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

/// Deletes those of `disks` that no PersistentVolume has, and says how many they were.
pub(super) async fn delete_unused(shared: &Shared<'_>, disks: &[&Disk]) -> Result<usize> {
    let mut unused = disks.to_vec();
    if !unused.is_empty() {
        shared.cluster.list(|volume| unused.retain(|disk| volume_id(volume) != Some(&disk.id))).await?;
    }
    for disk in &unused {
        shared.cloud.delete(Kind::Volume, &disk.id, &Ties::default()).await?;
    }
    Ok(unused.len())
}
