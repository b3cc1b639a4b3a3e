//! Claims: a finalizer first, then a volume, then the PersistentVolume that takes over the care of it.
//!
//! A claim and its PersistentVolume share one key, so they are never worked on at once.

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;

use super::queue::{self, Memory, Outcome, Trigger};
use super::{Shared, volumes, watch};
use crate::cluster::{Object, Tone};
use crate::decide::has_finalizer;
use crate::decide::storage::{self, Disk, FINALIZER, Need, Order, State};

struct ConcernsUs(bool);

impl From<&PersistentVolumeClaim> for ConcernsUs {
    fn from(claim: &PersistentVolumeClaim) -> Self {
        // A claim that goes may free its volume.
        Self(
            storage::need(claim) != Need::Nothing
                || storage::was_handed_to_us(claim) && claim.metadata.deletion_timestamp.is_some(),
        )
    }
}

impl From<&PersistentVolume> for ConcernsUs {
    fn from(volume: &PersistentVolume) -> Self {
        Self(storage::is_ours(volume))
    }
}

pub(super) async fn run(shared: &Shared<'_>) {
    let claims = watch::touched::<PersistentVolumeClaim, ConcernsUs>(shared.caches).map(|seen| Trigger::Object {
        key: format!("pvc-{}", seen.uid),
        place: Some((seen.namespace.clone(), seen.name.clone())),
        ours: seen.facts.0,
    });
    let volumes = watch::touched::<PersistentVolume, ConcernsUs>(shared.caches).map(|seen| Trigger::Object {
        key: seen.name.clone(),
        place: None,
        ours: seen.facts.0,
    });
    let nodes = shared.nodes.changed().map(|()| Trigger::All);
    let triggers = futures::stream::select(futures::stream::select(claims, volumes), nodes);
    queue::run(("volume", shared.board), triggers, async |name: &str, memory: &mut Memory| {
        look(shared, name, memory).await
    })
    .await;
}

async fn look(shared: &Shared<'_>, name: &str, memory: &mut Memory) -> Result<Outcome> {
    let cluster = shared.cluster;
    let claim = match &memory.place {
        Some((namespace, name)) => cluster.get::<PersistentVolumeClaim>(namespace, name).await?,
        None => None,
    };
    let claim = claim.filter(|claim| storage::volume_name(claim) == name);
    let let_go = async || match claim.as_ref().filter(|claim| has_finalizer(&claim.metadata, FINALIZER)) {
        Some(claim) => cluster.set_finalizer(claim, FINALIZER, false).await.map(|_| Outcome::Done),
        None => Ok(Outcome::Done),
    };
    if let Some(volume) = cluster.get::<PersistentVolume>("", name).await? {
        memory.was_abandoned = false;
        let_go().await?;
        return if storage::is_ours(&volume) { volumes::tend(shared, &volume).await } else { Ok(Outcome::Done) };
    }
    let need = claim.as_ref().map_or(Need::Nothing, storage::need);
    if need == Need::Discard {
        memory.was_abandoned = true;
        memory.doubt();
    }
    let outcome = match (&claim, need) {
        (Some(claim), Need::Volume) => provision(shared, claim, memory).await,
        (_, Need::LetGo) => let_go().await,
        _ if memory.was_abandoned => match discard(shared, name, memory).await {
            Ok(Outcome::Done) => let_go().await,
            other => other,
        },
        _ => Ok(Outcome::Done),
    };
    if let (Err(error), Some(claim)) = (&outcome, &claim) {
        cluster.tell_of(claim, "ProvisioningFailed", error).await;
    }
    outcome
}

async fn provision(shared: &Shared<'_>, claim: &PersistentVolumeClaim, memory: &mut Memory) -> Result<Outcome> {
    let (Shared { cloud, cluster, .. }, class) = (shared, storage::class_name(claim));
    let found = if class.is_empty() { None } else { cluster.get::<StorageClass>("", class).await? };
    let order = match Order::of(claim, &found.with_context(|| format!("there is no StorageClass {class:?}"))?) {
        Ok(order) if order.awaits_consumer() => return Ok(Outcome::Done),
        Ok(order) => order,
        Err(reason) => {
            cluster.tell(claim, Tone::Warning, "Refused", &format!("No volume is made: {reason}")).await;
            return Ok(Outcome::Stands(shared.period));
        }
    };
    let (stamp, name) = (shared.stamp(claim.uid()), storage::volume_name(claim));
    if !has_finalizer(&claim.metadata, FINALIZER) {
        cluster.set_finalizer(claim, FINALIZER, true).await?;
        cluster.tell(claim, Tone::Normal, "Provisioning", "Making the volume").await;
        return Ok(Outcome::Waiting);
    }
    let disks = cloud.disks(&stamp).await?;
    if memory.misses_any(disks.iter().map(|disk| &disk.id)) {
        return Ok(Outcome::Waiting);
    }
    if let Some(failed) = disks.iter().find(|disk| disk.state == State::Failed && !disk.is_copy) {
        volumes::delete_unused(shared, &[failed]).await?;
        return Err(anyhow!("AWS could not make the volume {}", failed.id));
    }
    memory.doubt();
    match storage::choose(&disks) {
        Some(disk) if disk.state == State::Creating => Ok(Outcome::Waiting),
        Some(disk) => {
            cluster.create::<PersistentVolume>("", &order.persistent_volume(claim, disk)).await?;
            let message = format!("Made the volume {} for the PersistentVolume {name}", disk.id);
            cluster.tell(claim, Tone::Normal, "ProvisioningSucceeded", &message).await;
            Ok(Outcome::Waiting)
        }
        None => {
            if let Some(node) = &order.selected_node
                && cluster.get::<Node>("", node).await?.is_none()
            {
                // This asks the scheduler to choose again.
                cluster.set_metadata(claim, "annotations", json!({storage::SELECTED_NODE: null})).await?;
                return Err(anyhow!("the selected node {node} is gone"));
            }
            let nodes = shared.nodes.places().await?;
            let zone = order.zone(&nodes, &name).map_err(|reason| anyhow!(reason))?;
            let made = cloud
                .create_volume(&stamp, (claim.namespace(), claim.name()), &order, zone, memory.volume_attempt)
                .await?;
            memory.volume_attempt += u32::from(made.is_none());
            let made =
                made.context("an earlier volume failed, which happens when its encryption key cannot be used")?;
            memory.expect(Some(made));
            Ok(Outcome::Waiting)
        }
    }
}

/// Deletes what was made for a claim that went before it got its PersistentVolume.
async fn discard(shared: &Shared<'_>, name: &str, memory: &mut Memory) -> Result<Outcome> {
    let disks = shared.cloud.disks(&shared.stamp(name.trim_start_matches("pvc-"))).await?;
    let is_missing = memory.misses_any(disks.iter().map(|disk| &disk.id));
    let (going, rest): (Vec<&Disk>, _) =
        disks.iter().filter(|disk| !disk.is_copy).partition(|disk| disk.state == State::Deleting);
    let deleted = volumes::delete_unused(shared, &rest).await?;
    Ok(if is_missing || deleted > 0 || !going.is_empty() { Outcome::Waiting } else { Outcome::Done })
}
