//! Reads and creates Cinder volumes.

use reqwest::Method;
use serde_json::{Value, json};
use sexton_cloud::cloud::{ErrorKind, Result, ignore};
use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::storage::{Disk, DiskState, FoundDisk, VolumeSpec, volume_name_for};

use super::OpenStack;
use super::marks::{self, SextonMarks};
use super::types::{Reference, Volume};
use crate::api::{Request, Service};
use crate::profile::{AVAILABILITY, VOLUME_TYPE};

pub(super) fn disk(volume: &Volume) -> Disk {
    let state = match &*volume.status {
        _ if !volume.attachments.is_empty() => DiskState::Attached,
        "creating" => DiskState::Creating,
        "available" => DiskState::Available,
        "deleting" => DiskState::Deleting,
        "error" => DiskState::Failed,
        // Such as `reserved`, which has no attachment yet. These volumes are never taken for unused.
        _ => DiskState::Attached,
    };
    let sources = [volume.snapshot_id.as_ref(), volume.source_volid.as_ref(), volume.metadata.get("src_backup_id")];
    Disk {
        id: volume.id.clone(),
        path: None,
        zone: volume.availability_zone.clone(),
        gibibytes: volume.size,
        state,
        created: volume.created_at,
        reclaim_policy: volume.metadata.get(marks::RECLAIM_POLICY).cloned(),
        is_copy: sources.into_iter().flatten().any(|id| !id.is_empty()),
    }
}

impl OpenStack {
    pub(super) async fn volume(&self, id: &str) -> Result<Option<Volume>> {
        let request = Request::new("GetVolume", Method::GET, Service::Cinder, &["volumes", id]);
        ignore(ErrorKind::NotFound, self.session.read(&request, "volume").await)
    }

    pub(super) async fn volumes_of(&self, owner: &OwnerIdentity) -> Result<Vec<Disk>> {
        let (wanted, filter) =
            (SextonMarks::new(&self.cluster, owner), json!({marks::OWNER_UID: owner.uid}).to_string());
        let volumes = self.session.list::<Volume>(&[("metadata", &filter)]).await?;
        Ok(volumes.iter().filter(|volume| wanted.are_among(&SextonMarks(volume.metadata.clone()))).map(disk).collect())
    }

    pub(super) async fn volume_by_id(&self, id: &str, claim_uid: &str) -> Result<Option<FoundDisk>> {
        Ok(self.volume(id).await?.map(|volume| {
            let has = |key: &str, value: &str| volume.metadata.get(key).is_some_and(|found| found == value);
            let is_for_claim = has(marks::OWNER_UID, claim_uid) && has(marks::CLUSTER_NAME, &self.cluster);
            FoundDisk { disk: disk(&volume), is_for_claim }
        }))
    }

    /// Cinder's zones need not be Nova's. If it has none of this name, it chooses its default.
    async fn zone_named<'a>(&self, zone: Option<&'a str>) -> Result<Option<&'a str>> {
        let Some(zone) = zone else { return Ok(None) };
        let request = Request::new("ListZones", Method::GET, Service::Cinder, &["os-availability-zone"]);
        let zones: Vec<Value> = self.session.read(&request, "availabilityZoneInfo").await?;
        Ok(zones.iter().any(|each| each["zoneName"] == zone).then_some(zone))
    }

    pub(super) async fn create_volume(
        &self,
        owner: &OwnerIdentity,
        spec: &VolumeSpec,
        zone: Option<&str>,
    ) -> Result<String> {
        let (name, mut metadata) = (volume_name_for(&owner.uid), SextonMarks::new(&self.cluster, owner).0);
        let more = [
            (marks::RECLAIM_POLICY, &spec.reclaim_policy),
            ("csi.storage.k8s.io/pv/name", &name),
            ("csi.storage.k8s.io/pvc/name", &owner.name),
            ("csi.storage.k8s.io/pvc/namespace", &owner.namespace),
        ];
        metadata.extend(more.map(|(key, value)| (key.into(), value.clone())));
        let zone = match spec.parameters.get(AVAILABILITY) {
            Some(chosen) => Some(&**chosen),
            None => self.zone_named(zone).await?,
        };
        let volume = json!({
            "name": name,
            "description": "Created by Sexton",
            "size": spec.gibibytes,
            "volume_type": spec.parameters.get(VOLUME_TYPE),
            "availability_zone": zone,
            "metadata": metadata,
        });
        let request =
            Request::new("CreateVolume", Method::POST, Service::Cinder, &["volumes"]).body(json!({"volume": volume}));
        Ok(self.session.read::<Reference>(&request, "volume").await?.id)
    }

    /// A `POST` keeps the other keys.
    pub(super) async fn set_volume_metadata(&self, id: &str, key: &str, value: &str) -> Result<()> {
        let request = Request::new("SetVolumeMetadata", Method::POST, Service::Cinder, &["volumes", id, "metadata"]);
        self.session.send(&request.body(json!({"metadata": {key: value}}))).await.map(drop)
    }
}
