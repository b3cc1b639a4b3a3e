//! Reads and creates persistent disks. A disk's id here is its name, because a volume handle may not give its zone.

use reqwest::Method;
use serde_json::json;
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::decide::service::name_for;
use sexton_cloud::decide::storage::{Disk, DiskState, FoundDisk, VolumeSpec};
use sexton_cloud::decide::{OwnerIdentity, digest};

use super::{Gce, marks};
use crate::api::{Collection, Item, Request};
use crate::link::{Link, is_segment};
use crate::ownership::disks::is_copy;
use crate::profile::{DISK_TYPE, ENCRYPTION_KEY};

/// The PD CSI driver's default.
const DEFAULT_TYPE: &str = "pd-standard";

fn at(link: &Link, state: DiskState) -> Disk {
    Disk {
        id: link.name().into(),
        path: Some(link.to_string()),
        zone: link.location().into(),
        state,
        ..Disk::default()
    }
}

fn disk(item: &Item) -> Disk {
    let state = match item.text("status") {
        _ if item.texts("/users").next().is_some() => DiskState::Attached,
        "CREATING" => DiskState::Creating,
        "READY" => DiskState::Available,
        "DELETING" => DiskState::Deleting,
        "FAILED" => DiskState::Failed,
        // These are never taken for unused.
        _ => DiskState::Attached,
    };
    Disk {
        gibibytes: item.text("sizeGb").parse().unwrap_or_default(),
        created: item.created(),
        reclaim_policy: marks::reclaim_policy(item).map(Into::into),
        is_copy: is_copy(item),
        ..at(&item.link, state)
    }
}

impl Gce {
    /// Operations are read first, so that a disk is seen in at least one of the two lists.
    pub(super) async fn disks_of(&self, owner: &OwnerIdentity) -> Result<Vec<Disk>> {
        let prefix = name_for(&owner.uid);
        let operations = self.compute.unfinished(&self.project, &prefix).await?;
        let items = self.compute.list(&self.project, Collection::DISKS, Some(&format!("name eq {prefix}.*"))).await?;
        let mut disks: Vec<Disk> =
            items.iter().filter(|item| marks::is_for(item, &self.cluster, owner)).map(disk).collect();
        for (target, operation) in operations {
            let listed = disks.iter_mut().find(|disk| disk.id == target.name());
            match (listed, operation.as_str()) {
                (Some(disk), "delete") => disk.state = DiskState::Deleting,
                (None, "insert") => disks.push(at(&target, DiskState::Creating)),
                _ => {}
            }
        }
        Ok(disks)
    }

    /// Fails if disks in two zones have the name.
    async fn disk_named(&self, name: &str) -> Result<Option<Item>> {
        if !is_segment(name) {
            return Ok(None);
        }
        let mut found = self.compute.list(&self.project, Collection::DISKS, Some(&format!("name eq {name}"))).await?;
        found.retain(|item| item.link.name() == name);
        match found.len() {
            0 | 1 => Ok(found.pop()),
            count => Err(Error::new(ErrorKind::Protected, format!("{count} disks have the name {name}"))),
        }
    }

    pub(super) async fn find_disk(&self, name: &str, claim_uid: &str) -> Result<Option<FoundDisk>> {
        let found = |item: Item| FoundDisk {
            disk: disk(&item),
            is_for_claim: marks::names_owner(&item, &self.cluster, claim_uid),
        };
        Ok(self.disk_named(name).await?.map(found))
    }

    /// The name covers the zone, so that two disks of one claim never have the same id.
    pub(super) async fn insert_disk(&self, owner: &OwnerIdentity, spec: &VolumeSpec, zone: &str) -> Result<String> {
        let name = format!("{}-{:.4}", name_for(&owner.uid), digest(zone));
        let link = Link::parse(&format!("projects/{}/zones/{zone}/disks/{name}", self.project));
        let link = link.ok_or_else(|| Error::new(ErrorKind::Refused, format!("{zone:?} is not the name of a zone")))?;
        let disk_type = spec.parameters.get(DISK_TYPE).map_or(DEFAULT_TYPE, String::as_str);
        let mut body = json!({
            "name": name,
            "description": marks::description(&self.cluster, marks::CLAIM, owner),
            "labels": {marks::RECLAIM_POLICY: spec.reclaim_policy.to_lowercase()},
            "sizeGb": spec.gibibytes.to_string(),
            "type": Link::new(&self.project, link.scope(), "diskTypes", disk_type).as_str(),
        });
        if let Some(key) = spec.parameters.get(ENCRYPTION_KEY) {
            body["diskEncryptionKey"] = json!({"kmsKeyName": key});
        }
        self.compute.write(Request::new("insert", Method::POST, link.parent()).body(body)).await.map(|()| name)
    }

    pub(super) async fn label_reclaim_policy(&self, name: &str, policy: &str) -> Result<()> {
        let missing = || Error::new(ErrorKind::InUse, format!("the disk {name} does not exist yet"));
        let Item { link, mut fields } = self.disk_named(name).await?.ok_or_else(missing)?;
        let mut labels = fields["labels"].as_object().cloned().unwrap_or_default();
        labels.insert(marks::RECLAIM_POLICY.into(), policy.to_lowercase().into());
        let body = json!({"labels": labels, "labelFingerprint": fields["labelFingerprint"].take()});
        self.compute.write(Request::new("disks.setLabels", Method::POST, format!("{link}/setLabels")).body(body)).await
    }

    pub(super) async fn delete_disk_named(&self, name: &str) -> Result<()> {
        let Some(item) = self.disk_named(name).await? else { return Ok(()) };
        self.delete_with(&item, async |request| self.compute.write(request).await).await.map(drop)
    }
}
