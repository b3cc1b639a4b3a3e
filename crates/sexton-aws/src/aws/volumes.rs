//! Reads and creates EBS volumes.

use aws_sdk_ec2::types::{ResourceType, Volume, VolumeState};

use super::describe::filter;
use super::inventory::time;
use super::{Cloud, Error, OwnerTags, Result, tags};
use crate::decide::digest;
use crate::decide::storage::{Disk, DiskState, VolumeSpec, volume_name_for};

/// The EBS CSI driver's default.
const DEFAULT_TYPE: &str = "gp3";

/// A volume that was looked up by id.
pub(crate) struct FoundDisk {
    pub(crate) disk: Disk,
    /// Whether a cluster with this name created it for the same claim.
    pub(crate) is_for_claim: bool,
}

/// The arguments of [`Cloud::create_volume`].
pub(crate) struct CreateVolume<'a> {
    pub(crate) spec: &'a VolumeSpec,
    pub(crate) zone: &'a str,
    pub(crate) claim_namespace: &'a str,
    pub(crate) claim_name: &'a str,
    /// Part of the client token.
    pub(crate) attempt: u32,
}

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
        zone: volume.availability_zone.clone().unwrap_or_default(),
        gibibytes: volume.size.unwrap_or_default(),
        state,
        created: time(volume.create_time()),
        reclaim_policy: tags::from_ec2(volume.tags()).remove(tags::RECLAIM_POLICY),
        is_from_snapshot: volume.snapshot_id().is_some_and(|id| !id.is_empty()),
    }
}

impl Cloud {
    /// The volumes with one claim's tags.
    pub(crate) async fn disks(&self, owner_tags: &OwnerTags) -> Result<Vec<Disk>> {
        let volumes = self.volumes(owner_tags.owner_filter()).await?;
        Ok(volumes.iter().filter(|volume| owner_tags.matches(&tags::from_ec2(volume.tags()))).map(disk).collect())
    }

    /// Looks a volume up by id, whatever its tags.
    pub(crate) async fn disk_by_id(&self, id: &str, owner_tags: &OwnerTags) -> Result<Option<FoundDisk>> {
        let volumes = self.volumes(filter("volume-id", &[id])).await?;
        Ok(volumes.iter().find(|volume| volume.volume_id() == Some(id)).map(|volume| {
            let tags = tags::from_ec2(volume.tags());
            let has_claim_uid = tags.get(tags::OWNER_UID).is_some_and(|uid| uid == owner_tags.owner_uid());
            let is_for_claim = has_claim_uid && tags.contains_key(&tags::cluster_key(&self.cluster));
            FoundDisk { disk: disk(volume), is_for_claim }
        }))
    }

    /// Returns the volume's id. `None` means that the client token belongs to a volume that failed. AWS remembers a
    /// token for hours, so the caller must try again with the next `attempt`.
    pub(crate) async fn create_volume(&self, owner_tags: &OwnerTags, new: CreateVolume<'_>) -> Result<Option<String>> {
        let CreateVolume { spec, zone, claim_namespace, claim_name, attempt } = new;
        let tags = [
            (tags::RECLAIM_POLICY, &*spec.reclaim_policy),
            ("kubernetes.io/created-for/pv/name", &volume_name_for(owner_tags.owner_uid())),
            ("kubernetes.io/created-for/pvc/name", claim_name),
            ("kubernetes.io/created-for/pvc/namespace", claim_namespace),
            // The driver's IAM policies demand these for attaching.
            ("ebs.csi.aws.com/cluster", "true"),
            ("ebs.csi.aws.com/cluster-name", &self.cluster),
        ];
        let tags = tags.into_iter().fold(owner_tags.clone(), |owner_tags, (key, value)| owner_tags.with(key, value));
        let mut request = self.ec2.create_volume().availability_zone(zone).size(spec.gibibytes);
        request = request.volume_type(spec.volume_type.as_deref().unwrap_or(DEFAULT_TYPE).into());
        request = request.set_iops(spec.iops).set_throughput(spec.throughput);
        request = request.set_encrypted(spec.encrypted).set_kms_key_id(spec.kms_key_id.clone());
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
            created => created?.volume_id.map(Some).ok_or_else(|| Error::missing_id("CreateVolume")),
        }
    }

    pub(crate) async fn record_reclaim_policy(&self, id: &str, policy: &str) -> Result<()> {
        self.tag(id, tags::RECLAIM_POLICY, policy).await
    }
}
