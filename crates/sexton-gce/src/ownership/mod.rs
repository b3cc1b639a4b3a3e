//! Proves which resources other controllers made for this cluster. No load balancer on GCE carries its cluster's name, so
//! the proof comes from names, hashes and links. Nothing here does I/O. docs/gce.md has the table.

pub(crate) mod disks;
mod identity;
mod ingress_gce;
pub(crate) mod names;
mod provider;

use std::collections::BTreeMap;

use anyhow::bail;
use sexton_cloud::decide::owner::ServiceMaker;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::ClusterView;

pub(crate) use self::identity::{Identity, Instance, check_nodes};
use crate::api::Item;
use crate::profile::{BACKEND_SERVICE, FIREWALL, HEALTH_CHECK, OTHER, TARGET_POOL, VOLUME};

/// cloud-provider-gcp and ingress-gce hand Services to each other, and so count as one maker.
const MAKER: ServiceMaker = ServiceMaker {
    finalizers: &[
        "service.kubernetes.io/load-balancer-cleanup",
        "gke.networking.io/l4-ilb-v1",
        "gke.networking.io/l4-ilb-v2",
        "gke.networking.io/l4-netlb-v1",
        "gke.networking.io/l4-netlb-v2",
        "gke.networking.io/l4-netlb-v3",
    ],
    annotations: &[],
};

/// A resource, with all that the API said of it.
struct Entry<'a> {
    resource: &'a mut Resource,
    item: Item,
}

/// What every proof may look at.
pub(crate) struct Evidence<'a> {
    pub(crate) project: &'a str,
    pub(crate) identity: &'a Identity,
    /// By their servers.
    pub(crate) instances: &'a BTreeMap<String, Instance>,
    pub(crate) cluster: Option<&'a ClusterView>,
    /// The user has stated that the project has no other cluster.
    pub(crate) is_only_cluster: bool,
}

impl Evidence<'_> {
    fn hold_unproved(&self, resource: &mut Resource) {
        let reason = "nothing proves which cluster it belongs to; --only-cluster says that the project has no other";
        resource.hold_if(!self.is_only_cluster, reason);
    }

    fn targets_of<'a>(&'a self, firewall: &'a Item) -> impl Iterator<Item = (&'a String, &'a Instance)> {
        let is_target = |instance: &Instance| firewall.texts("/targetTags").any(|tag| instance.tags.contains(tag));
        self.instances.iter().filter(move |(_, instance)| is_target(instance))
    }
}

/// Fails if `--only-cluster` is plainly untrue.
pub(crate) fn add_owners(resources: &mut [Resource], evidence: &Evidence<'_>) -> anyhow::Result<()> {
    let of_others = resources.iter_mut().filter(|each| !each.is_made_by_sexton && each.kind != OTHER);
    let entries = of_others.filter_map(|resource| Some(Entry { item: Item::new(resource.detail.clone())?, resource }));
    let (mut disks, mut entries): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.resource.kind == VOLUME);
    ingress_gce::add_owners(&mut entries, evidence);
    let neighbour = provider::add_owners(&mut entries, evidence).or_else(|| disks::neighbour(&disks, evidence));
    if let Some(sign) = neighbour.filter(|_| evidence.is_only_cluster) {
        bail!("--only-cluster seems to be untrue: {}", sexton_runtime::printable(&sign));
    }
    disks.iter_mut().for_each(|entry| disks::add_owner(entry, evidence));
    entries.iter_mut().filter(|entry| entry.resource.kind == FIREWALL).for_each(|entry| hold_a_clones(entry, evidence));
    Ok(())
}

/// A clone of the cluster has the same names. Other instances may have a node's tag too, so only a firewall without any
/// node among its targets is taken for the clone's.
fn hold_a_clones(Entry { resource, item }: &mut Entry<'_>, evidence: &Evidence<'_>) {
    let Some(cluster) = evidence.cluster.filter(|_| !resource.owners.is_empty()) else { return };
    if !evidence.targets_of(item).any(|(server, _)| cluster.servers.contains(server)) {
        let running = evidence.targets_of(item).filter(|(_, instance)| instance.is_running);
        resource.servers.extend(running.map(|(server, _)| server.clone()));
    }
}

/// No resource links to a firewall, but traffic and probes need it for as long as a backend or a health check stays.
pub(crate) fn link_firewalls(resources: &mut [Resource]) {
    let name = |resource: &Resource| resource.id.rsplit('/').next().unwrap_or_default().to_owned();
    let (mut by_owner, mut by_name) = (BTreeMap::<_, Vec<String>>::new(), BTreeMap::new());
    for firewall in resources.iter().filter(|each| each.kind.name == FIREWALL.name) {
        firewall.owners.iter().for_each(|owner| by_owner.entry(owner.clone()).or_default().push(firewall.id.clone()));
        by_name.extend((!firewall.owners.is_empty()).then(|| (name(firewall), firewall.id.clone())));
    }
    for resource in resources.iter_mut().filter(|each| !each.owners.is_empty()) {
        let named = |prefix: &str| {
            let from_prefix = by_name.range(prefix.to_owned()..);
            Vec::from_iter(from_prefix.take_while(|(name, _)| name.starts_with(prefix)).map(|(_, id)| id.clone()))
        };
        let firewalls = match (resource.kind, names::Name::parse(&name(resource))) {
            (BACKEND_SERVICE, Some(names::Name::Backend { .. })) => named("k8s-fw-l7--"),
            (HEALTH_CHECK, Some(names::Name::Shared { .. })) => named(&name(resource)),
            (BACKEND_SERVICE | TARGET_POOL, _) => {
                resource.owners.iter().filter_map(|owner| by_owner.get(owner)).flatten().cloned().collect()
            }
            _ => continue,
        };
        resource.uses.extend(firewalls);
    }
}
