//! Reads the signs that a resource is in use, that it is another cluster's, or that a cluster still exists.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::ensure;
use aws_sdk_ec2::types::{Instance, InstanceStateName};
use aws_sdk_elasticloadbalancingv2::types::TargetHealthStateEnum;
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::cluster::Cluster;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::Finding;

use super::delete::PROTECTED;
use super::describe::filter;
use super::{Aws, marks, tags};
use crate::profile::{ADDRESS, LOAD_BALANCER, TARGET_GROUP, VOLUME, is_instance_id};

const HEALTHY_TARGET: &str = "it has a healthy IP target";

pub(super) fn is_terminated(instance: &Instance) -> bool {
    instance.state().and_then(|state| state.name()) == Some(&InstanceStateName::Terminated)
}

impl Aws {
    /// Only the `candidates` and their target groups are read, whoever made those groups.
    pub(super) async fn add_protection_and_targets(
        &self,
        resources: &mut [Resource],
        candidates: &BTreeSet<String>,
    ) -> Result<()> {
        let of_candidates = resources.iter().filter(|each| candidates.contains(&each.id));
        let used: BTreeSet<String> = of_candidates.flat_map(|each| each.uses.clone()).collect();
        let mut groups = Vec::new();
        for resource in resources {
            let is_candidate = candidates.contains(&resource.id);
            match resource.kind {
                LOAD_BALANCER if is_candidate => resource.hold_if(self.is_protected(&resource.id).await?, PROTECTED),
                TARGET_GROUP if is_candidate || used.contains(&resource.id) => {
                    self.add_targets(resource).await?;
                    groups.push(resource);
                }
                _ => {}
            }
        }
        let running = self.running_among(groups.iter().flat_map(|group| group.servers.clone()).collect()).await?;
        groups.into_iter().for_each(|group| group.servers.retain(|instance| running.contains(instance)));
        Ok(())
    }

    pub(super) async fn running_among(&self, ids: BTreeSet<String>) -> Result<BTreeSet<String>> {
        let running = self.running_instances(&Vec::from_iter(ids)).await?;
        Ok(running.into_iter().filter_map(|each| each.instance_id).collect())
    }

    async fn add_targets(&self, group: &mut Resource) -> Result<()> {
        for each in self.targets(&group.id).await? {
            let Some(id) = each.target().and_then(|target| target.id()) else { continue };
            let state = each.target_health().and_then(|health| health.state());
            if is_instance_id(id) {
                group.servers.push(id.into());
            } else if id.parse::<IpAddr>().is_ok() {
                group.in_use_if(state == Some(&TargetHealthStateEnum::Healthy), HEALTHY_TARGET);
            } else {
                // No controller registers a function or another load balancer, and their health is often not checked.
                group.in_use_if(true, &format!("it sends traffic to {id}"));
            }
        }
        Ok(())
    }

    /// In another account or region every volume looks gone, so `run` would drop their PersistentVolumes.
    pub(crate) async fn check_account_has_nodes(&self, cluster: &Cluster) -> Result<()> {
        let nodes = cluster.nodes().await.map_err(|error| Error::new(ErrorKind::Unanswered, error.to_string()))?;
        let found = self.instances("instance-id", &Vec::from_iter(nodes.servers.iter().cloned())).await?;
        if nodes.servers.is_empty()
            || found.iter().filter_map(Instance::instance_id).any(|id| nodes.servers.contains(id))
        {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Refused,
            "no node of this cluster is an instance here: check the account and the region",
        ))
    }

    /// A node's instance with the cluster's tag ties the kubeconfig, the name, the account and the region together.
    pub(super) async fn hold_outside_the_nodes_networks(
        &self,
        resources: &mut [Resource],
        nodes: &BTreeSet<String>,
    ) -> anyhow::Result<()> {
        let mut instances = self.instances("instance-id", &Vec::from_iter(nodes.iter().cloned())).await?;
        instances.retain(|instance| instance.instance_id().is_some_and(|id| nodes.contains(id)));
        ensure!(
            instances.iter().any(|each| self.marks(&tags::from_ec2(each.tags()), None, None).is_in_cluster()),
            "no node of this cluster is an instance with the tag {}: check the kubeconfig, --cluster-name, the account \
             and the region",
            tags::cluster_key(&self.cluster)
        );
        let networks: BTreeSet<String> = instances.into_iter().filter_map(|instance| instance.vpc_id).collect();
        for resource in resources.iter_mut().filter(|each| ![ADDRESS, VOLUME].contains(&each.kind)) {
            let is_inside = resource.network.as_ref().is_some_and(|network| networks.contains(network));
            resource.hold_if(!is_inside, "it is outside the networks of this cluster's nodes");
        }
        Ok(())
    }

    pub(super) async fn find_sign_of_life(&self, findings: &[Finding]) -> Result<Option<String>> {
        let mut instances = self.instances("tag-key", &[tags::cluster_key(&self.cluster)]).await?;
        for key in [marks::LEGACY_CLUSTER, marks::AUTO_MODE_CLUSTER, marks::NODE_GROUP_CLUSTER] {
            instances.extend(self.instances(&format!("tag:{key}"), std::slice::from_ref(&self.cluster)).await?);
        }
        let remaining: BTreeSet<_> =
            instances.iter().filter(|each| !is_terminated(each)).map(Instance::instance_id).collect();
        if let Some(one) = remaining.first() {
            let (count, one) = (remaining.len(), one.unwrap_or_default());
            return Ok(Some(format!("instances with its tag are not terminated ({count} in all, such as {one})")));
        }
        let description = format!("Amazon EKS {}", self.cluster);
        let interfaces = self.interfaces(Some(filter("description", &[&description]))).await?;
        if let Some(interface) = interfaces.iter().find(|each| each.description() == Some(&description)) {
            let id = interface.network_interface_id().unwrap_or_default();
            return Ok(Some(format!("its EKS control plane has the network interface {id}")));
        }
        let mut owned = findings.iter().map(|finding| &finding.resource).filter(|each| !each.owners.is_empty());
        let serving = owned.find(|each| each.sign_of_use.as_deref() == Some(HEALTHY_TARGET));
        Ok(serving.map(|group| format!("{} has a healthy IP target", group.id)))
    }
}
