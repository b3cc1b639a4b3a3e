//! What stands for the cluster in other controllers' names, tags and labels.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde_json::Value;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::ClusterView;

use super::disks;
use super::names::{content_hash, is_cluster_id};
use crate::api::Item;
use crate::args::SweepArgs;
use crate::link::{Link, is_segment};

#[derive(Debug, Default)]
pub(crate) struct Instance {
    /// Also while it starts, stops or is repaired.
    pub(crate) is_running: bool,
    pub(crate) tags: BTreeSet<String>,
    /// From [`disks::clusters_in_labels`].
    pub(crate) clusters: Vec<String>,
    pub(crate) addresses: Vec<String>,
    /// Those of its first interface.
    pub(crate) network: Option<Link>,
    pub(crate) subnet: Option<Link>,
}

impl From<&Item> for Instance {
    fn from(item: &Item) -> Self {
        let interfaces = &item.fields["networkInterfaces"];
        let address = |interface: &Value| interface["networkIP"].as_str().map(String::from);
        let link = |field: &str| Link::parse(interfaces[0][field].as_str()?);
        Self {
            is_running: !matches!(item.text("status"), "STOPPED" | "SUSPENDED" | "TERMINATED"),
            tags: item.texts("/tags/items").map(Into::into).collect(),
            clusters: disks::clusters_in_labels(item),
            addresses: interfaces.as_array().into_iter().flatten().filter_map(address).collect(),
            network: link("network"),
            subnet: link("subnetwork"),
        }
    }
}

/// Ties the kubeconfig to the project. Instances' names are reused, so a Node's address must match too.
pub(crate) fn check_nodes(
    project: &str,
    cluster: &ClusterView,
    instances: &BTreeMap<String, Instance>,
) -> Result<(), String> {
    let projects: BTreeSet<&str> = cluster.servers.iter().filter_map(|server| server.split('/').next()).collect();
    if let Some(other) = projects.first().filter(|_| !projects.contains(project)) {
        return Err(format!("the nodes of this cluster are in the project {other}, and not in {project}"));
    }
    let mut nodes = cluster.addresses.iter().filter_map(|(server, address)| Some((instances.get(server)?, address)));
    match nodes.any(|(instance, address)| instance.addresses.contains(&address.to_string())) {
        true => Ok(()),
        false => {
            Err(format!("no node of this cluster is an instance of {project} with its address: check the kubeconfig"))
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Identity {
    /// That of `kube-system`.
    pub(crate) uid: Option<String>,
    /// The ids in the ConfigMap `ingress-uid`. A user may also give the hash of the UID.
    ids: BTreeSet<String>,
    /// The network tags that only the nodes have.
    pub(crate) node_tags: BTreeSet<String>,
    pub(crate) disk_clusters: BTreeSet<String>,
}

impl Identity {
    pub(crate) fn from_flags(args: &SweepArgs) -> Self {
        let set = |values: &[String]| values.iter().cloned().collect();
        Self {
            uid: args.cluster_uid.clone(),
            ids: set(&args.cluster_id),
            node_tags: set(&args.node_tags),
            disk_clusters: set(&args.disk_cluster),
        }
    }

    pub(crate) fn of_cluster(
        cluster: &ClusterView,
        instances: &BTreeMap<String, Instance>,
        resources: &[Resource],
        args: &SweepArgs,
    ) -> anyhow::Result<Self> {
        ensure!(
            Self::from_flags(args).flags().is_empty(),
            "sweep reads the cluster's identities itself, and takes no flag for them"
        );
        let (nodes, others): (Vec<_>, Vec<_>) =
            instances.iter().partition(|(server, _)| cluster.servers.contains(*server));
        let tags =
            |all: &[(&String, &Instance)]| BTreeSet::from_iter(all.iter().flat_map(|(_, each)| each.tags.clone()));
        let ids = ["uid", "provider-uid"].into_iter().filter_map(|key| cluster.config.get(key));
        let of_nodes = nodes.iter().flat_map(|(_, instance)| instance.clusters.clone());
        Ok(Self {
            uid: Some(cluster.uid.clone()),
            ids: ids.filter(|id| is_cluster_id(id)).cloned().collect(),
            node_tags: &tags(&nodes) - &tags(&others),
            disk_clusters: of_nodes.chain(disks::clusters_of_own_disks(resources, cluster)).collect(),
        })
    }

    /// Whether this part of a name is one of the ids, the start of one, or the hash of the UID.
    pub(crate) fn is_named_by(&self, part: &str) -> bool {
        self.ids.iter().any(|id| id.starts_with(part)) || self.uid.as_ref().is_some_and(|uid| content_hash(uid) == part)
    }

    /// The inverse of [`Self::from_flags`]. A value that a shell could misread is left out.
    pub(crate) fn flags(&self) -> String {
        let uid = BTreeSet::from_iter(self.uid.clone());
        let flags = [
            ("cluster-uid", &uid),
            ("cluster-id", &self.ids),
            ("node-tags", &self.node_tags),
            ("disk-cluster", &self.disk_clusters),
        ];
        let flags = flags.into_iter().filter_map(|(flag, values)| {
            let values =
                Vec::from_iter(values.iter().map(String::as_str).filter(|value| value.split('/').all(is_segment)));
            (!values.is_empty()).then(|| format!("--{flag}={}", values.join(",")))
        });
        Vec::from_iter(flags).join(" ")
    }
}
