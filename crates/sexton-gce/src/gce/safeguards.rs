//! Ties a cluster to its project, and looks for signs that a cluster still exists.

use anyhow::anyhow;
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::cluster::Cluster;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::{ClusterView, Finding};

use super::Gce;
use super::inventory::MEMBERS;
use crate::ownership::{self, Evidence, Identity, Instance, check_nodes};
use crate::profile::{FIREWALL, VOLUME};

impl Gce {
    /// In another project everything looks gone, so `run` would drop every finalizer.
    pub(crate) async fn check_project_has_nodes(&self, cluster: &Cluster) -> Result<()> {
        let nodes = cluster.nodes().await.map_err(|error| Error::new(ErrorKind::Unanswered, error.to_string()))?;
        if nodes.addresses.is_empty() {
            return Err(Error::new(
                ErrorKind::Unanswered,
                "waiting for a node with an address and a provider id of GCE",
            ));
        }
        check_nodes(&self.project, &nodes, &self.list_instances().await?)
            .map_err(|why| Error::new(ErrorKind::Refused, why))
    }

    pub(super) fn prove_owners(&self, resources: &mut [Resource], cluster: Option<&ClusterView>) -> anyhow::Result<()> {
        let (project, instances) = (&*self.project, &*self.instances.borrow());
        let identity = &match cluster {
            Some(cluster) => {
                check_nodes(project, cluster, instances).map_err(|why| anyhow!(why))?;
                Identity::of_cluster(cluster, instances, resources, &self.sweep)?
            }
            None => Identity::from_flags(&self.sweep),
        };
        match (cluster, identity.flags()) {
            (Some(_), flags) => tracing::info!("keep these flags for a teardown of this cluster: {flags}"),
            (None, flags) if flags.is_empty() => {
                tracing::warn!("without the flags that `sweep` prints, other controllers' resources cannot be proved");
            }
            (None, _) => {}
        }
        for resource in resources.iter_mut() {
            let is_namesakes =
                resource.cluster_uid.as_ref().zip(identity.uid.as_ref()).is_some_and(|(one, other)| one != other);
            resource.hold_if(is_namesakes, "another cluster of this name made it");
        }
        let is_only_cluster = self.sweep.only_cluster;
        ownership::add_owners(resources, &Evidence { project, identity, instances, cluster, is_only_cluster })
    }

    pub(super) fn find_sign_of_life(&self, findings: &[Finding]) -> Option<String> {
        let identity = Identity::from_flags(&self.sweep);
        let of_instance = self.instances.borrow().iter().find_map(|(server, instance)| {
            let label = instance.clusters.iter().find(|cluster| identity.disk_clusters.contains(*cluster));
            let mark = instance.tags.intersection(&identity.node_tags).next().or(label)?;
            Some(format!("the instance {server} is marked {mark}"))
        });
        let resources = findings.iter().map(|finding| &finding.resource);
        let mut proved = resources.filter(|each| !each.owners.is_empty() && each.hold.is_none());
        of_instance.or_else(|| {
            proved.find_map(|resource| match resource.kind {
                // A driver's disk with the cluster's labels may be on a rescue machine, and the nodes have those labels too.
                VOLUME if resource.is_made_by_sexton || !resource.names_cluster => {
                    resource.detail["users"][0].as_str().map(|_| format!("{resource} is attached"))
                }
                FIREWALL => {
                    let tags = resource.detail["targetTags"].as_array()?;
                    let is_target =
                        |instance: &Instance| tags.iter().any(|tag| instance.tags.iter().any(|each| tag == each));
                    let instances = self.instances.borrow();
                    let (server, _) = instances.iter().find(|(_, each)| each.is_running && is_target(each))?;
                    Some(format!("{resource} has the instance {server} among its targets"))
                }
                _ => resource.detail[MEMBERS][0].as_str().map(|server| format!("{resource} has the instance {server}")),
            })
        })
    }
}
