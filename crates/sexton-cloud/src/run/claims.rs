//! The volume controller's provisioning half. It adds a finalizer to a claim, creates the disk, and then creates the
//! PersistentVolume, whose own finalizer protects the disk from then on.
//!
//! A claim and its PersistentVolume share one queue key, so they are never reconciled at once.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;
use sexton_runtime::internal::{ObjectKey, Requeue, Trigger};

use super::error::{ReconcileError, Result};
use super::queue::{self, Expectations};
use super::watch::{self, IsManaged, Watches};
use super::{ControllerContext, volumes};
use crate::cloud::Provisioner;
use crate::cluster::{EventType, Object};
use crate::decide::has_finalizer;
use crate::decide::storage::{self, ClaimAction, Disk, DiskState, FINALIZER, VolumeSpec};

impl From<&PersistentVolumeClaim> for IsManaged {
    fn from(claim: &PersistentVolumeClaim) -> Self {
        let provisioner = storage::sexton_provisioner(claim);
        // A deleted claim may release its volume.
        Self(
            storage::claim_action(claim, provisioner.unwrap_or_default()) != ClaimAction::Nothing
                || provisioner.is_some() && claim.metadata.deletion_timestamp.is_some(),
        )
    }
}

impl From<&PersistentVolume> for IsManaged {
    fn from(volume: &PersistentVolume) -> Self {
        Self(storage::is_managed(volume, storage::provisioned_by(volume).unwrap_or_default()))
    }
}

/// What one reconcile passes to the next.
#[derive(Default)]
struct ClaimState {
    /// Whether the claim was seen to go before it got its volume.
    was_abandoned: bool,
    attempt: u32,
}

pub(super) async fn run<C: Provisioner>(context: &ControllerContext<'_, C>, watches: &impl Watches) {
    let claims = watch::objects::<PersistentVolumeClaim>(watches).map(|record| Trigger::Object {
        key: storage::volume_name_for(&record.uid),
        object: Some(record.key.clone()),
        is_managed: record.data.0,
    });
    let volumes = watch::objects::<PersistentVolume>(watches).map(|record| Trigger::Object {
        key: record.key.name.clone(),
        object: None,
        is_managed: record.data.0,
    });
    let nodes = context.nodes.changed().map(|()| Trigger::All);
    let triggers = futures::stream::select(futures::stream::select(claims, volumes), nodes);
    let reconcile = async |name: &str, object, expectations: &mut Expectations, state: &mut ClaimState| {
        reconcile(context, name, object, expectations, state).await
    };
    queue::run("volume", context.status, triggers, reconcile).await;
}

async fn reconcile<C: Provisioner>(
    context: &ControllerContext<'_, C>,
    name: &str,
    object: Option<ObjectKey>,
    expectations: &mut Expectations,
    state: &mut ClaimState,
) -> Result<Requeue> {
    let (cluster, provisioner) = (context.cluster, C::PROFILE.storage.provisioner);
    let claim = match &object {
        Some(key) => cluster.get::<PersistentVolumeClaim>(&key.namespace, &key.name).await?,
        None => None,
    };
    let claim = claim.filter(|claim| storage::volume_name(claim) == name);
    if claim.as_ref().and_then(storage::sexton_provisioner).is_some_and(|named| named != provisioner) {
        return Ok(Requeue::Never);
    }
    let remove_finalizer = async || -> Result<Requeue> {
        if let Some(claim) = claim.as_ref().filter(|claim| has_finalizer(&claim.metadata, FINALIZER)) {
            cluster.set_finalizer(claim, FINALIZER, false).await?;
        }
        Ok(Requeue::Never)
    };
    if let Some(volume) = cluster.get::<PersistentVolume>("", name).await? {
        state.was_abandoned = false;
        remove_finalizer().await?;
        return if storage::is_managed(&volume, provisioner) {
            volumes::reconcile(context, &volume, expectations).await
        } else {
            Ok(Requeue::Never)
        };
    }
    let action = claim.as_ref().map_or(ClaimAction::Nothing, |claim| storage::claim_action(claim, provisioner));
    if action == ClaimAction::DeleteDisks {
        state.was_abandoned = true;
        expectations.schedule_rechecks();
    }
    let outcome = match (&claim, action) {
        (Some(claim), ClaimAction::Provision) => provision(context, claim, expectations, &mut state.attempt).await,
        (_, ClaimAction::RemoveFinalizer) => remove_finalizer().await,
        _ if state.was_abandoned => match delete_abandoned(context, name, expectations).await {
            Ok(Requeue::Never) => remove_finalizer().await,
            other => other,
        },
        _ => Ok(Requeue::Never),
    };
    if let (Err(error), Some(claim)) = (&outcome, &claim) {
        context.record_error(claim, "ProvisioningFailed", error).await;
    }
    outcome
}

async fn provision<C: Provisioner>(
    context: &ControllerContext<'_, C>,
    claim: &PersistentVolumeClaim,
    expectations: &mut Expectations,
    attempt: &mut u32,
) -> Result<Requeue> {
    let (ControllerContext { cloud, cluster, .. }, class) = (context, storage::class_name(claim));
    let found = if class.is_empty() { None } else { cluster.get::<StorageClass>("", class).await? };
    let class = found.ok_or_else(|| ReconcileError::other(format!("there is no StorageClass {class:?}")))?;
    let spec = match VolumeSpec::from_claim(claim, &class, &C::PROFILE.storage) {
        Ok(spec) if spec.awaits_consumer() => return Ok(Requeue::Never),
        Ok(spec) => spec,
        Err(reason) => {
            cluster.record_event(claim, EventType::Warning, "Refused", &format!("No volume is made: {reason}")).await;
            return Ok(Requeue::After(context.period));
        }
    };
    let (owner, name) = (context.owner(claim.uid(), claim.namespace(), claim.name()), storage::volume_name(claim));
    if !has_finalizer(&claim.metadata, FINALIZER) {
        cluster.set_finalizer(claim, FINALIZER, true).await?;
        expectations.begin();
        cluster.record_event(claim, EventType::Normal, "Provisioning", "Making the volume").await;
        return Ok(Requeue::Poll);
    }
    let disks = cloud.disks(&owner).await?;
    if expectations.awaits_creates(disks.iter().map(|disk| &disk.id)) {
        return Ok(Requeue::Poll);
    }
    if let Some(failed) = disks.iter().find(|disk| disk.state == DiskState::Failed && !disk.is_copy) {
        volumes::delete_unused(context, &[failed]).await?;
        return Err(ReconcileError::other(format!("the cloud could not make the volume {}", failed.id)));
    }
    expectations.schedule_rechecks();
    match storage::choose_disk(&disks) {
        Some(disk) if disk.state == DiskState::Creating => Ok(Requeue::Poll),
        Some(disk) => {
            let volume =
                spec.persistent_volume(claim, disk, &context.nodes.zones(&C::PROFILE).await?, &C::PROFILE.storage);
            cluster.create::<PersistentVolume>("", volume).await?;
            let message = format!("Made the volume {} for the PersistentVolume {name}", disk.id);
            cluster.record_event(claim, EventType::Normal, "ProvisioningSucceeded", &message).await;
            Ok(Requeue::Poll)
        }
        None => {
            if let Some(node) = &spec.selected_node
                && cluster.get::<Node>("", node).await?.is_none()
            {
                // This asks the scheduler to choose again.
                cluster.set_metadata(claim, "annotations", json!({storage::SELECTED_NODE: null})).await?;
                return Err(ReconcileError::other(format!("the selected node {node} is gone")));
            }
            let nodes = context.nodes.zones(&C::PROFILE).await?;
            let zone = match spec.zone(&nodes, &name) {
                // A cluster without zone labels leaves the choice to the cloud.
                Err(_) if nodes.is_empty() && !C::PROFILE.storage.shares_zones && spec.allows_any_zone() => None,
                zone => Some(zone.map_err(ReconcileError::other)?),
            };
            let created = cloud.create_disk(&owner, &spec, zone, *attempt).await;
            expectations.record_create(created.iter().flatten().next());
            if created?.is_none() {
                *attempt += 1;
                let message = "an earlier volume failed, which happens when its encryption key cannot be used";
                return Err(ReconcileError::other(message));
            }
            Ok(Requeue::Poll)
        }
    }
}

/// Deletes the disks of a claim that was deleted before it got its PersistentVolume.
async fn delete_abandoned(
    context: &ControllerContext<'_, impl Provisioner>,
    name: &str,
    expectations: &mut Expectations,
) -> Result<Requeue> {
    let disks = context.cloud.disks(&context.owner(storage::claim_uid(name), "", "")).await?;
    let is_missing = expectations.awaits_creates(disks.iter().map(|disk| &disk.id));
    let (deleting, rest): (Vec<&Disk>, _) =
        disks.iter().filter(|disk| !disk.is_copy).partition(|disk| disk.state == DiskState::Deleting);
    let deleted = volumes::delete_unused(context, &rest).await?;
    Ok(if is_missing || deleted > 0 || !deleting.is_empty() { Requeue::Poll } else { Requeue::Never })
}
