//! Reads and creates EBS volumes.

use aws_sdk_ec2::types::{ResourceType, Volume, VolumeState};
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::decide::storage::{Disk, DiskState, FoundDisk, VolumeSpec, volume_name_for};
use sexton_cloud::decide::{OwnerIdentity, digest};

use super::describe::filter;
use super::inventory::time;
use super::tags::{self, OwnerTags};
use super::{Aws, error};
use crate::profile::VolumeParameters;

/// The EBS CSI driver's default.
const DEFAULT_TYPE: &str = "gp3";

pub(super) fn disk(volume: &Volume) -> Disk {
    let is_attached =
        volume.attachments().iter().any(|each| each.state().is_none_or(|state| state.as_str() != "detached"));
    let state = match volume.state() {
        _ if is_attached => DiskState::Attached,
        Some(VolumeState::Creating) => DiskState::Creating,
        Some(VolumeState::Available) => DiskState::Available,
        Some(VolumeState::Deleting) => DiskState::Deleting,
        Some(VolumeState::Error) => DiskState::Failed,
        // An unknown state counts as attached, so that the volume is never deleted.
        _ => DiskState::Attached,
    };
    Disk {
        id: volume.volume_id.clone().unwrap_or_default(),
        path: None,
        zone: volume.availability_zone.clone().unwrap_or_default(),
        gibibytes: volume.size.unwrap_or_default(),
        state,
        created: time(volume.create_time()),
        reclaim_policy: tags::from_ec2(volume.tags()).remove(tags::RECLAIM_POLICY),
        is_copy: [volume.snapshot_id(), volume.source_volume_id()].into_iter().flatten().any(|id| !id.is_empty()),
    }
}

impl Aws {
    /// The volumes with one claim's tags.
    pub(super) async fn volumes_of(&self, owner_tags: &OwnerTags) -> Result<Vec<Disk>> {
        let volumes = self.volumes(Some(owner_tags.owner_filter())).await?;
        Ok(volumes.iter().filter(|volume| owner_tags.matches(&tags::from_ec2(volume.tags()))).map(disk).collect())
    }

    /// Looks a volume up by id, whatever its tags.
    pub(super) async fn volume_by_id(&self, id: &str, claim_uid: &str) -> Result<Option<FoundDisk>> {
        let volumes = self.volumes(Some(filter("volume-id", &[id]))).await?;
        Ok(volumes.iter().find(|volume| volume.volume_id() == Some(id)).map(|volume| {
            let tags = tags::from_ec2(volume.tags());
            let has_claim_uid = tags.get(tags::OWNER_UID).is_some_and(|uid| uid == claim_uid);
            let is_for_claim = has_claim_uid && tags.contains_key(&tags::cluster_key(&self.cluster));
            FoundDisk { disk: disk(volume), is_for_claim }
        }))
    }

    /// Returns the volume's id. `None` means that the client token belongs to a volume that failed. AWS remembers a
    /// token for hours, so the caller must try again with the next `attempt`.
    pub(super) async fn create_volume(
        &self,
        owner: &OwnerIdentity,
        spec: &VolumeSpec,
        zone: Option<&str>,
        attempt: u32,
    ) -> Result<Option<String>> {
        let parameters = VolumeParameters::read(&spec.parameters).map_err(|why| Error::new(ErrorKind::Refused, why))?;
        let owner_tags = OwnerTags::new(&self.cluster, owner);
        let tags = [
            (tags::RECLAIM_POLICY, &*spec.reclaim_policy),
            ("kubernetes.io/created-for/pv/name", &volume_name_for(owner_tags.owner_uid())),
            ("kubernetes.io/created-for/pvc/name", &owner.name),
            ("kubernetes.io/created-for/pvc/namespace", &owner.namespace),
            // The driver's IAM policies demand these for attaching.
            ("ebs.csi.aws.com/cluster", "true"),
            ("ebs.csi.aws.com/cluster-name", &self.cluster),
        ];
        let tags = tags.into_iter().fold(owner_tags.clone(), |owner_tags, (key, value)| owner_tags.with(key, value));
        let mut request = self.ec2.create_volume().set_availability_zone(zone.map(Into::into)).size(spec.gibibytes);
        request = request.volume_type(parameters.volume_type.as_deref().unwrap_or(DEFAULT_TYPE).into());
        request = request.set_iops(parameters.iops).set_throughput(parameters.throughput);
        request = request.set_encrypted(parameters.encrypted).set_kms_key_id(parameters.kms_key_id);
        request = request.client_token(format!("sexton-{}-{attempt}", digest(owner_tags.owner_uid())));
        request = request.tag_specifications(tags.for_ec2(ResourceType::Volume));
        match self.call("CreateVolume", || request.clone().send()).await {
            Err(error) if error.code == "IdempotentParameterMismatch" => Ok(None),
            Ok(created)
                if matches!(
                    created.state(),
                    Some(VolumeState::Deleted | VolumeState::Deleting | VolumeState::Error)
                ) =>
            {
                Ok(None)
            }
            created => created?.volume_id.map(Some).ok_or_else(|| error::missing_id("CreateVolume")),
        }
    }
}
