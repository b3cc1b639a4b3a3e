//! The disks of the PD CSI driver and of the old in-tree plugin, whose cluster is only in optional labels.

use sexton_cloud::decide::owner::Owner;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::ClusterView;

use super::{Entry, Evidence};
use crate::api::Item;
use crate::link::Link;
use crate::profile::VOLUME;

const CLAIM_UID_LENGTH: usize = 36;

/// What the labels of a disk or an instance call its cluster: an id, and `LOCATION/NAME`.
pub(crate) fn clusters_in_labels(item: &Item) -> Vec<String> {
    let named = item.label("goog-k8s-cluster-location").zip(item.label("goog-k8s-cluster-name"));
    let named = named.map(|(location, name)| format!("{location}/{name}"));
    item.label("cluster-id-gke-io").map(String::from).into_iter().chain(named).collect()
}

/// Whether its data came from elsewhere. A backup tool may then have copied its marks too.
pub(crate) fn is_copy(disk: &Item) -> bool {
    let mut fields = disk.fields.as_object().into_iter().flatten();
    fields.any(|(name, _)| name.starts_with("source") || name == "asyncPrimaryDisk")
}

/// The name of the PersistentVolume that a driver made it for. GKE labels a user's own disk too once a node attaches it,
/// so the description must be a driver's.
fn volume_name(disk: &Item) -> Option<&str> {
    let name = disk.link.name();
    let volume = name
        .rfind("pvc-")
        .map(|start| &name[start..])
        .filter(|volume| volume.len() == "pvc-".len() + CLAIM_UID_LENGTH)?;
    let is_drivers = match disk.described("kubernetes.io/created-for/pv/name") {
        Some(described) => described == volume,
        None => disk.text("description").to_lowercase().ends_with("disk created by gce-pd csi driver"),
    };
    is_drivers.then_some(volume)
}

/// Only a disk that was made for a claim of this very cluster counts. A PersistentVolume may also have a neighbour's.
pub(super) fn clusters_of_own_disks(resources: &[Resource], cluster: &ClusterView) -> Vec<String> {
    let disks = resources.iter().filter(|each| each.kind == VOLUME).filter_map(|each| Item::new(each.detail.clone()));
    let is_own =
        |disk: &Item| !is_copy(disk) && volume_name(disk).is_some_and(|name| cluster.owners.has_claim_for(name));
    disks.filter(is_own).flat_map(|disk| clusters_in_labels(&disk)).collect()
}

pub(super) fn neighbour(
    disks: &[Entry<'_>],
    Evidence { instances, identity, cluster, .. }: &Evidence<'_>,
) -> Option<String> {
    let by_label = instances.iter().find_map(|(server, instance)| {
        let other = instance.clusters.iter().find(|cluster| !identity.disk_clusters.contains(*cluster))?;
        Some(format!("the instance {server} is labelled for the cluster {other}"))
    });
    let by_use = |Entry { item, .. }: &Entry<'_>| {
        let (cluster, volume) = (cluster.as_ref()?, volume_name(item)?);
        let mut users = item.texts("/users").filter_map(Link::parse).map(|user| user.server());
        let stranger = users.find(|server| !cluster.servers.contains(server))?;
        (!cluster.owners.has_claim_for(volume))
            .then(|| format!("the instance {stranger} is no node, but has the disk of the PersistentVolume {volume}"))
    };
    by_label.or_else(|| disks.iter().filter(|disk| clusters_in_labels(&disk.item).is_empty()).find_map(by_use))
}

pub(super) fn add_owner(Entry { resource, item }: &mut Entry<'_>, evidence: &Evidence<'_>) {
    let (clusters, known) = (clusters_in_labels(item), &evidence.identity.disk_clusters);
    let ours = clusters.iter().filter(|cluster| known.contains(*cluster)).count();
    resource.names_cluster = ours > 0;
    let Some(volume) = volume_name(item).filter(|_| ours > 0 || clusters.is_empty()) else { return };
    resource.owners.push(Owner::Claim { volume: volume.into() });
    resource.hold_if(ours < clusters.len(), "one of its labels may name another cluster");
    if ours == 0 {
        evidence.hold_unproved(resource);
    }
    let times = item.created().zip(evidence.cluster.and_then(|cluster| cluster.created));
    let is_older = times.is_some_and(|(disk, cluster)| disk < cluster);
    resource.hold_if(is_older, "it is older than this cluster, so it may have been kept from an earlier one");
}
