//! Reading and making EBS volumes.

use aws_sdk_ec2::types::{ResourceType, Volume, VolumeState};

use super::lists::filter;
use super::survey::time;
use super::{Cloud, Error, Result, Stamp, marks};
use crate::decide::digest;
use crate::decide::storage::{Disk, Order, State};

/// The EBS CSI driver's default.
const DEFAULT_TYPE: &str = "gp3";

pub(super) fn disk(volume: &Volume) -> Disk {
    let is_attached =
        volume.attachments().iter().any(|each| each.state().is_none_or(|state| state.as_str() != "detached"));
    let state = match volume.state() {
        _ if is_attached => State::Attached,
        Some(VolumeState::Creating) => State::Creating,
        Some(VolumeState::Available) => State::Available,
        Some(VolumeState::Deleting) => State::Deleting,
        Some(VolumeState::Error) => State::Failed,
        // A state of the future gets the treatment that never deletes.
        _ => State::Attached,
    };
    Disk {
        id: volume.volume_id.clone().unwrap_or_default(),
        zone: volume.availability_zone.clone().unwrap_or_default(),
        gibibytes: volume.size.unwrap_or_default(),
        state,
        created: time(volume.create_time()),
        reclaim_policy: marks::of_ec2(volume.tags()).remove(marks::RECLAIM_POLICY),
        is_copy: volume.snapshot_id().is_some_and(|id| !id.is_empty()),
    }
}

impl Cloud {
    /// The volumes with one claim's tags.
    pub(crate) async fn disks(&self, stamp: &Stamp) -> Result<Vec<Disk>> {
        let volumes = self.volumes(filter(&format!("tag:{}", marks::OWNER_UID), &[stamp.owner_uid()])).await?;
        Ok(volumes.iter().filter(|volume| stamp.is_on(&marks::of_ec2(volume.tags()))).map(disk).collect())
    }

    /// The volume, whoever's it is, and whether a cluster of this name made it for the same claim.
    pub(crate) async fn any_disk(&self, id: &str, stamp: &Stamp) -> Result<Option<(Disk, bool)>> {
        let volumes = self.volumes(filter("volume-id", &[id])).await?;
        Ok(volumes.iter().find(|volume| volume.volume_id() == Some(id)).map(|volume| {
            let tags = marks::of_ec2(volume.tags());
            let is_for_claim = tags.get(marks::OWNER_UID).is_some_and(|uid| uid == stamp.owner_uid());
            (disk(volume), is_for_claim && tags.contains_key(&marks::cluster_key(&self.cluster)))
        }))
    }

    /// Gives the volume's id. A volume that fails spoils its token for hours, so then `None` asks for the next
    /// `attempt`.
    pub(crate) async fn create_volume(
        &self,
        stamp: &Stamp,
        (namespace, claim): (&str, &str),
        order: &Order,
        zone: &str,
        attempt: u32,
    ) -> Result<Option<String>> {
        let tags = [
            (marks::RECLAIM_POLICY, &*order.reclaim_policy),
            ("kubernetes.io/created-for/pv/name", &format!("pvc-{}", stamp.owner_uid())),
            ("kubernetes.io/created-for/pvc/name", claim),
            ("kubernetes.io/created-for/pvc/namespace", namespace),
            // The driver's IAM policies demand these for attaching.
            ("ebs.csi.aws.com/cluster", "true"),
            ("ebs.csi.aws.com/cluster-name", &self.cluster),
        ];
        let tags = tags.into_iter().fold(stamp.clone(), |stamp, (key, value)| stamp.with(key, value));
        let mut request = self.ec2.create_volume().availability_zone(zone).size(order.gibibytes);
        request = request.volume_type(order.volume_type.as_deref().unwrap_or(DEFAULT_TYPE).into());
        request = request.set_iops(order.iops).set_throughput(order.throughput);
        request = request.set_encrypted(order.encrypted).set_kms_key_id(order.key.clone());
        request = request.client_token(format!("sexton-{}-{attempt}", digest(stamp.owner_uid())));
        request = request.tag_specifications(tags.for_ec2(ResourceType::Volume));
        match self.call("CreateVolume", || request.clone().send()).await {
            Err(error) if error.code == "IdempotentParameterMismatch" => Ok(None),
            Ok(made)
                if matches!(made.state(), Some(VolumeState::Deleted | VolumeState::Deleting | VolumeState::Error)) =>
            {
                Ok(None)
            }
            made => made?.volume_id.map(Some).ok_or_else(|| Error::incomplete("CreateVolume")),
        }
    }

    pub(crate) async fn record_reclaim_policy(&self, id: &str, policy: &str) -> Result<()> {
        self.tag(id, marks::RECLAIM_POLICY, policy).await
    }
}
