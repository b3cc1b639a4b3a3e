//! The marks that Sexton writes, and how each controller's marks name an owner. docs/openstack.md has the table.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::owner::{Owner, ServiceMaker, is_short_uid, parse_path, short_uid};
use sexton_cloud::decide::resource::{Kind, Resource};
use sexton_cloud::decide::storage::volume_name_for;

use crate::profile::{ADDRESS, LOAD_BALANCER, SECURITY_GROUP, VOLUME, is_uuid};

pub(super) const CLUSTER_NAME: &str = "sexton/cluster-name";
const CLUSTER_UID: &str = "sexton/cluster-uid";
pub(super) const OWNER_UID: &str = "sexton/owner-uid";
pub(super) const SERVICE: &str = "sexton/service";
pub(super) const RECLAIM_POLICY: &str = "sexton/reclaim-policy";

const DRIVER_CLUSTER: &str = "cinder.csi.openstack.org/cluster";
const DRIVER_DESCRIPTION: &str = "Created by OpenStack Cinder CSI driver";
const INGRESS_TAG: &str = "octavia.ingress.kubernetes.io";

/// The other controllers cut a name or a description at this length, after which it may name another object.
const MAX_LENGTH: usize = 255;

/// cloud-provider-openstack. With this annotation it keeps the address of a Service that is no LoadBalancer any more.
const PROVIDER: ServiceMaker = ServiceMaker {
    finalizers: &["service.kubernetes.io/load-balancer-cleanup"],
    annotations: &[("loadbalancer.openstack.org/keep-floatingip", "true")],
};

/// Sexton's marks: a volume's metadata, or words of the form `key=value` in tags or in a description.
#[derive(Default)]
pub(super) struct SextonMarks(pub(super) BTreeMap<String, String>);

impl SextonMarks {
    pub(super) fn new(cluster: &str, owner: &OwnerIdentity) -> Self {
        let pairs = [(CLUSTER_NAME, cluster), (CLUSTER_UID, &owner.cluster_uid), (OWNER_UID, &owner.uid)];
        Self(pairs.map(|(key, value)| (key.into(), value.into())).into())
    }

    pub(super) fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self(
            words
                .into_iter()
                .filter_map(|word| word.split_once('='))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    pub(super) fn words(&self) -> Vec<String> {
        self.0.iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn are_among(&self, others: &Self) -> bool {
        self.0.iter().all(|(key, value)| others.get(key) == Some(value))
    }

    /// `None` unless the marks are complete and name this cluster.
    fn resource(&self, cluster: &str, kind: Kind, id: &str) -> Option<Resource> {
        let uid = self.get(OWNER_UID).filter(|_| self.get(CLUSTER_NAME) == Some(cluster))?;
        let owner = match kind {
            VOLUME => Owner::Claim { volume: volume_name_for(uid) },
            _ => Owner::SextonService { uid: uid.into(), path: self.get(SERVICE).and_then(parse_path) },
        };
        Some(Resource {
            is_made_by_sexton: true,
            cluster_uid: Some(self.get(CLUSTER_UID)?.into()),
            ..owned(kind, id, Some(owner))
        })
    }
}

fn owned(kind: Kind, id: &str, owner: Option<Owner>) -> Resource {
    Resource { names_cluster: owner.is_some(), owners: Vec::from_iter(owner), ..Resource::new(kind, id) }
}

fn service(path: &str, short_uid: Option<String>) -> Option<Owner> {
    Some(Owner::Service { maker: &PROVIDER, path: Some(parse_path(path)?), short_uid })
}

/// The cluster and the owner in `kube_service_NAME_ns_name` or `kube_ingress_NAME_ns_name`. Only NAME can hold `_`.
fn parse_name(text: &str) -> Option<(&str, Owner)> {
    let (kind, rest) = text.strip_prefix("kube_")?.split_once('_')?;
    let (rest, name) = rest.rsplit_once('_')?;
    let (cluster, namespace) = rest.rsplit_once('_')?;
    let path = format!("{namespace}/{name}");
    match kind {
        "service" => Some((cluster, service(&path, None)?)),
        "ingress" if text.len() < MAX_LENGTH => Some((cluster, Owner::Ingress { path: parse_path(&path)? })),
        _ => None,
    }
}

/// Whether this tag or name is one that cloud-provider-openstack gives for a Service.
pub(super) fn names_a_service(text: &str) -> bool {
    text.contains("kube_service_")
}

/// What stands between `prefix` and ` cluster NAME`.
fn subject<'a>(description: &'a str, prefix: &str, cluster: &str) -> Option<&'a str> {
    let is_whole = description.len() < MAX_LENGTH;
    description.strip_prefix(prefix)?.strip_suffix(cluster)?.strip_suffix(" cluster ").filter(|_| is_whole)
}

pub(super) fn load_balancer(cluster: &str, id: &str, name: &str, description: &str, tags: &[String]) -> Resource {
    let sexton = SextonMarks::parse(tags.iter().map(String::as_str)).resource(cluster, LOAD_BALANCER, id);
    let by_uid = || {
        let path = subject(description, "Kubernetes external service ", cluster)?.strip_suffix(" from")?;
        service(path, Some(name.into())).filter(|_| is_short_uid(name))
    };
    let by_name = parse_name(name).filter(|(named, _)| *named == cluster).map(|(_, owner)| owner);
    let mut resource = sexton.unwrap_or_else(|| owned(LOAD_BALANCER, id, by_name.or_else(by_uid)));
    let is_made_by_cluster = !resource.owners.is_empty();
    // Each Service that shares the load balancer has added a tag.
    for (named, owner) in tags.iter().filter_map(|tag| parse_name(tag)) {
        resource.hold_if(named != cluster, "a Service of another cluster shares it");
        if named == cluster && !resource.owners.contains(&owner) {
            resource.owners.push(owner);
        }
    }
    resource.hold_if(!is_made_by_cluster, "a Service joined it, but the cluster did not make it");
    let uids = tags.iter().filter_map(|tag| tag.strip_prefix("kube_cluster_id_"));
    for uid in uids {
        let is_same = resource.cluster_uid.get_or_insert_with(|| uid.into()) == uid;
        resource.hold_if(!is_same, "it is tagged for two clusters");
    }
    resource
}

pub(super) fn address(cluster: &str, id: &str, description: &str) -> Resource {
    let of_service = || {
        service(
            subject(description, "Floating IP for Kubernetes external service ", cluster)?.strip_suffix(" from")?,
            None,
        )
    };
    let of_ingress = || {
        let names = subject(description, "Floating IP for Kubernetes ingress ", cluster)?.strip_suffix(" from")?;
        let (name, namespace) = names.split_once(" in namespace ")?;
        Some(Owner::Ingress { path: parse_path(&format!("{namespace}/{name}"))? })
    };
    let sexton = SextonMarks::parse(description.split(' ')).resource(cluster, ADDRESS, id);
    sexton.unwrap_or_else(|| owned(ADDRESS, id, of_service().or_else(of_ingress)))
}

pub(super) fn security_group(cluster: &str, id: &str, name: &str, description: &str, tags: &[String]) -> Resource {
    let of_service = || {
        let path = subject(description, "Security Group for ", cluster)?.strip_suffix(" Service LoadBalancer in")?;
        let uid = name.strip_prefix("lb-sg-")?.get(..36).filter(|uid| is_uuid(uid))?;
        service(path, Some(short_uid(uid)))
    };
    let named = parse_name(name).filter(|(named, _)| *named == cluster).map(|(_, owner)| owner);
    let is_tagged = tags.iter().any(|tag| tag == INGRESS_TAG);
    let of_ingress = named.clone().filter(|owner| is_tagged && matches!(owner, Owner::Ingress { .. }));
    let resource = owned(SECURITY_GROUP, id, of_service().or(of_ingress));
    Resource { names_cluster: resource.names_cluster || named.is_some(), ..resource }
}

/// `names` are the cluster's own, and the one that it has for the Cinder CSI driver.
pub(super) fn volume(names: [&str; 2], id: &str, name: &str, description: &str, marks: &SextonMarks) -> Resource {
    let mut resource = marks.resource(names[0], VOLUME, id).unwrap_or_else(|| {
        let names_cluster = marks.get(DRIVER_CLUSTER) == Some(names[1]);
        let is_drivers = names_cluster && description == DRIVER_DESCRIPTION && name.starts_with("pvc-");
        Resource { names_cluster, ..owned(VOLUME, id, is_drivers.then(|| Owner::Claim { volume: name.into() })) }
    });
    resource.hold_if(marks.get(RECLAIM_POLICY) == Some("Retain"), "its reclaim policy is Retain");
    resource
}
