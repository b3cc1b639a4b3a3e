//! The volume controller's provisioning half. It adds a finalizer to a claim, creates the disk, and then creates the
//! PersistentVolume, whose own finalizer protects the disk from then on.
//!
//! A claim and its PersistentVolume share one queue key, so they are never reconciled at once.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;

use super::error::{ReconcileError, Result};
use super::watch::{self, IsManaged};
use super::work_queue::{self, Action, KeyState, Trigger};
use super::{ControllerContext, volumes};
use crate::aws::CreateVolume;
use crate::cluster::{EventType, Object};
use crate::decide::has_finalizer;
use crate::decide::storage::{self, ClaimAction, Disk, DiskState, FINALIZER, VolumeSpec};

impl From<&PersistentVolumeClaim> for IsManaged {
    fn from(claim: &PersistentVolumeClaim) -> Self {
        // A deleted claim may release its volume.
        Self(
            storage::claim_action(claim) != ClaimAction::Nothing
                || storage::names_sexton_as_provisioner(claim) && claim.metadata.deletion_timestamp.is_some(),
        )
    }
}

impl From<&PersistentVolume> for IsManaged {
    fn from(volume: &PersistentVolume) -> Self {
        Self(storage::is_managed(volume))
    }
}

pub(super) async fn run(context: &ControllerContext<'_>) {
    let claims = watch::objects::<PersistentVolumeClaim>(context.caches).map(|record| Trigger::Object {
        key: storage::volume_name_for(&record.uid),
        object: Some(record.key.clone()),
        is_managed: record.data.0,
    });
    let volumes = watch::objects::<PersistentVolume>(context.caches).map(|record| Trigger::Object {
        key: record.key.name.clone(),
        object: None,
        is_managed: record.data.0,
    });
    let nodes = context.nodes.changed().map(|()| Trigger::All);
    let triggers = futures::stream::select(futures::stream::select(claims, volumes), nodes);
    work_queue::run("volume", context.status, triggers, async |name: &str, state: &mut KeyState| {
        reconcile(context, name, state).await
    })
    .await;
}

async fn reconcile(context: &ControllerContext<'_>, name: &str, state: &mut KeyState) -> Result<Action> {
    let cluster = context.cluster;
    let claim = match &state.object {
        Some(key) => cluster.get::<PersistentVolumeClaim>(&key.namespace, &key.name).await?,
        None => None,
    };
    let claim = claim.filter(|claim| storage::volume_name(claim) == name);
    let remove_finalizer = async || -> Result<Action> {
        if let Some(claim) = claim.as_ref().filter(|claim| has_finalizer(&claim.metadata, FINALIZER)) {
            cluster.set_finalizer(claim, FINALIZER, false).await?;
        }
        Ok(Action::AwaitChange)
    };
    if let Some(volume) = cluster.get::<PersistentVolume>("", name).await? {
        state.was_abandoned = false;
        remove_finalizer().await?;
        return if storage::is_managed(&volume) {
            volumes::reconcile(context, &volume).await
        } else {
            Ok(Action::AwaitChange)
        };
    }
    let action = claim.as_ref().map_or(ClaimAction::Nothing, storage::claim_action);
    if action == ClaimAction::DeleteDisks {
        state.was_abandoned = true;
        state.schedule_rechecks();
    }
    let outcome = match (&claim, action) {
        (Some(claim), ClaimAction::Provision) => provision(context, claim, state).await,
        (_, ClaimAction::RemoveFinalizer) => remove_finalizer().await,
        _ if state.was_abandoned => match delete_abandoned(context, name, state).await {
            Ok(Action::AwaitChange) => remove_finalizer().await,
            other => other,
        },
        _ => Ok(Action::AwaitChange),
    };
    if let (Err(error), Some(claim)) = (&outcome, &claim) {
        context.record_error(claim, "ProvisioningFailed", error).await;
    }
    outcome
}

async fn provision(
    context: &ControllerContext<'_>,
    claim: &PersistentVolumeClaim,
    state: &mut KeyState,
) -> Result<Action> {
    let (ControllerContext { cloud, cluster, .. }, class) = (context, storage::class_name(claim));
    let found = if class.is_empty() { None } else { cluster.get::<StorageClass>("", class).await? };
    let class = found.ok_or_else(|| ReconcileError::other(format!("there is no StorageClass {class:?}")))?;
    let spec = match VolumeSpec::from_claim(claim, &class) {
        Ok(spec) if spec.awaits_consumer() => return Ok(Action::AwaitChange),
        Ok(spec) => spec,
        Err(reason) => {
            cluster.record_event(claim, EventType::Warning, "Refused", &format!("No volume is made: {reason}")).await;
            return Ok(Action::ResyncAfter(context.period));
        }
    };
    let (owner_tags, name) = (context.owner_tags(claim.uid()), storage::volume_name(claim));
    if !has_finalizer(&claim.metadata, FINALIZER) {
        cluster.set_finalizer(claim, FINALIZER, true).await?;
        cluster.record_event(claim, EventType::Normal, "Provisioning", "Making the volume").await;
        return Ok(Action::Poll);
    }
    let disks = cloud.disks(&owner_tags).await?;
    if state.awaits_creates(disks.iter().map(|disk| &disk.id)) {
        return Ok(Action::Poll);
    }
    if let Some(failed) = disks.iter().find(|disk| disk.state == DiskState::Failed && !disk.is_from_snapshot) {
        volumes::delete_unused(context, &[failed]).await?;
        return Err(ReconcileError::other(format!("AWS could not make the volume {}", failed.id)));
    }
    state.schedule_rechecks();
    match storage::choose_disk(&disks) {
        Some(disk) if disk.state == DiskState::Creating => Ok(Action::Poll),
        Some(disk) => {
            cluster.create::<PersistentVolume>("", &spec.persistent_volume(claim, disk)).await?;
            let message = format!("Made the volume {} for the PersistentVolume {name}", disk.id);
            cluster.record_event(claim, EventType::Normal, "ProvisioningSucceeded", &message).await;
            Ok(Action::Poll)
        }
        None => {
            if let Some(node) = &spec.selected_node
                && cluster.get::<Node>("", node).await?.is_none()
            {
                // This asks the scheduler to choose again.
                cluster.set_metadata(claim, "annotations", json!({storage::SELECTED_NODE: null})).await?;
                return Err(ReconcileError::other(format!("the selected node {node} is gone")));
            }
            let nodes = context.nodes.zones().await?;
            let zone = spec.zone(&nodes, &name).map_err(ReconcileError::other)?;
            let new = CreateVolume {
                spec: &spec,
                zone,
                claim_namespace: claim.namespace(),
                claim_name: claim.name(),
                attempt: state.volume_attempt,
            };
            let created = cloud.create_volume(&owner_tags, new).await?;
            state.volume_attempt += u32::from(created.is_none());
            let created = created.ok_or_else(|| {
                ReconcileError::other("an earlier volume failed, which happens when its encryption key cannot be used")
            })?;
            state.expect_created(Some(created));
            Ok(Action::Poll)
        }
    }
}

/// Deletes the disks of a claim that was deleted before it got its PersistentVolume.
async fn delete_abandoned(context: &ControllerContext<'_>, name: &str, state: &mut KeyState) -> Result<Action> {
    let disks = context.cloud.disks(&context.owner_tags(storage::claim_uid(name))).await?;
    let is_missing = state.awaits_creates(disks.iter().map(|disk| &disk.id));
    let (deleting, rest): (Vec<&Disk>, _) =
        disks.iter().filter(|disk| !disk.is_from_snapshot).partition(|disk| disk.state == DiskState::Deleting);
    let deleted = volumes::delete_unused(context, &rest).await?;
    Ok(if is_missing || deleted > 0 || !deleting.is_empty() { Action::Poll } else { Action::AwaitChange })
}
