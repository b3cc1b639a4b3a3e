//! Lists the account's resources for a sweep.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::InstanceStateName;
use aws_sdk_elasticloadbalancingv2::types::{LoadBalancer, LoadBalancerTypeEnum, TargetHealthStateEnum};
use jiff::Timestamp;

use super::delete::PROTECTED;
use super::describe::filter;
use super::tags::{self, ResourceMetadata, Tags};
use super::{Cloud, Result, volumes};
use crate::decide::owner::Owner;
use crate::decide::resource::{Kind, Resource};
use crate::decide::storage::DiskState;
use crate::decide::verdict::NodePlacement;

pub(super) fn time(time: Option<&DateTime>) -> Option<Timestamp> {
    Timestamp::from_nanosecond(time?.as_nanos()).ok()
}

/// A load balancer's allocation ids. The tags are read too, because AWS can be slow to report the addresses.
pub(super) fn addresses_of(load_balancer: &LoadBalancer, tags: &Tags) -> BTreeSet<String> {
    let attached = load_balancer.availability_zones().iter().flat_map(|zone| zone.load_balancer_addresses());
    let recorded = [tags::ALLOCATED, tags::SUPPLIED].into_iter().filter_map(|key| tags.get(key));
    let attached = attached.filter_map(|address| address.allocation_id());
    attached.chain(recorded.flat_map(|list| list.split_whitespace())).map(Into::into).collect()
}

impl Cloud {
    fn metadata<'a>(&'a self, tags: &'a Tags, name: Option<&'a str>) -> ResourceMetadata<'a> {
        ResourceMetadata { cluster: &self.cluster, tags, name: name.unwrap_or_default(), description: "" }
    }

    /// Every load balancer, and every other resource that has an owner. Load balancers are read last, so that one which
    /// has just started to use a listed resource is not missed.
    pub(crate) async fn list_resources(&self) -> Result<Vec<Resource>> {
        let mut resources = self.list_ec2().await?;
        resources.retain(|resource| resource.owner.is_some());
        resources.extend(self.list_elb().await?);
        resources.extend(self.list_classic().await?);
        Ok(resources)
    }

    async fn list_ec2(&self) -> Result<Vec<Resource>> {
        let mut resources = Vec::new();
        for group in self.security_groups(None).await? {
            let (Some(id), tags) = (group.group_id(), tags::from_ec2(group.tags())) else { continue };
            let metadata = ResourceMetadata {
                description: group.description().unwrap_or_default(),
                ..self.metadata(&tags, group.group_name())
            };
            resources.push(Resource { vpc_id: group.vpc_id.clone(), ..metadata.resource(Kind::SecurityGroup, id) });
        }
        for address in self.addresses().await? {
            let (Some(id), tags) = (address.allocation_id(), tags::from_ec2(address.tags())) else { continue };
            let mut resource = self.metadata(&tags, None).resource(Kind::Address, id);
            resource.hold_if(address.instance_id().is_some_and(|id| !id.is_empty()), "an instance has it");
            resources.push(resource);
        }
        for volume in self.volumes(filter("tag-key", &[tags::cluster_key(&self.cluster)])).await? {
            let (disk, tags) = (volumes::disk(&volume), tags::from_ec2(volume.tags()));
            let mut resource =
                Resource { created: disk.created, ..self.metadata(&tags, None).resource(Kind::Volume, &disk.id) };
            resource.hold_if(disk.state == DiskState::Attached, "it is attached");
            resource.hold_if(disk.state == DiskState::Deleting, "it is being deleted");
            resources.push(resource);
        }
        Ok(resources)
    }

    async fn list_elb(&self) -> Result<Vec<Resource>> {
        let (groups, load_balancers) = (self.target_groups().await?, self.load_balancers().await?);
        let tags = self.tags_of(&load_balancers, &groups).await?;
        let (mut resources, mut groups_of) = (Vec::new(), BTreeMap::<&str, Vec<String>>::new());
        for group in &groups {
            let Some((id, tags)) = group.target_group_arn().and_then(|arn| tags.get_key_value(arn)) else { continue };
            group.load_balancer_arns().iter().for_each(|arn| groups_of.entry(arn).or_default().push(id.clone()));
            let metadata = self.metadata(tags, group.target_group_name());
            resources.push(Resource { vpc_id: group.vpc_id.clone(), ..metadata.resource(Kind::TargetGroup, id) });
        }
        let untagged = Tags::new();
        for load_balancer in &load_balancers {
            let Some(id) = load_balancer.load_balancer_arn() else { continue };
            // A load balancer whose tags are not visible yet has no owner, but still holds the resources that it uses.
            let tags = tags.get(id).unwrap_or(&untagged);
            let mut resource = self.metadata(tags, load_balancer.load_balancer_name()).resource(Kind::LoadBalancer, id);
            let is_network = load_balancer.r#type() == Some(&LoadBalancerTypeEnum::Network);
            resource.owner.take_if(|owner| matches!(owner, Owner::ProviderService { .. }) && !is_network);
            resource.uses = groups_of.remove(id).unwrap_or_default();
            resource
                .uses
                .extend(load_balancer.security_groups().iter().cloned().chain(addresses_of(load_balancer, tags)));
            resources.push(Resource {
                vpc_id: load_balancer.vpc_id.clone(),
                created: time(load_balancer.created_time()),
                ..resource
            });
        }
        Ok(resources)
    }

    async fn list_classic(&self) -> Result<Vec<Resource>> {
        let load_balancers = self.classic_load_balancers().await?;
        let tags = self
            .classic_tags(load_balancers.iter().filter_map(|each| each.load_balancer_name.clone()).collect())
            .await?;
        let registered =
            load_balancers.iter().flat_map(|each| each.instances()).filter_map(|each| each.instance_id.clone());
        let running = self.running_among(registered.collect()).await?;
        let resources = load_balancers.iter().filter_map(|load_balancer| {
            let (name, untagged) = (load_balancer.load_balancer_name()?, Tags::new());
            Some(Resource {
                vpc_id: load_balancer.vpc_id.clone(),
                created: time(load_balancer.created_time()),
                uses: load_balancer.security_groups().to_vec(),
                instances: load_balancer
                    .instances()
                    .iter()
                    .filter_map(|each| running.get(each.instance_id()?).cloned())
                    .collect(),
                ..self
                    .metadata(tags.get(name).unwrap_or(&untagged), Some(name))
                    .resource(Kind::ClassicLoadBalancer, name)
            })
        });
        Ok(resources.collect())
    }

    /// Adds the details that cost a call for each resource: deletion protection, targets, and other users of a security
    /// group. Only the `candidates` and their target groups are read.
    pub(crate) async fn add_details(&self, resources: &mut [Resource], candidates: &BTreeSet<String>) -> Result<()> {
        let of_candidates =
            resources.iter().filter(|each| candidates.contains(&each.id)).flat_map(|each| each.uses.clone());
        let used: BTreeSet<String> = of_candidates.collect();
        let needs_details = |each: &Resource| {
            candidates.contains(&each.id) || each.kind == Kind::TargetGroup && used.contains(&each.id)
        };
        let mut selected: Vec<&mut Resource> = resources.iter_mut().filter(|each| needs_details(each)).collect();
        for resource in &mut selected {
            match resource.kind {
                Kind::LoadBalancer => resource.hold_if(self.is_protected(&resource.id).await?, PROTECTED),
                Kind::TargetGroup => self.add_targets(resource).await?,
                _ => {}
            }
        }
        let running = self.running_among(selected.iter().flat_map(|each| each.instances.clone()).collect()).await?;
        let groups = selected.iter().filter(|each| each.kind == Kind::SecurityGroup).map(|each| each.id.clone());
        let interfaces = self.interfaces(&groups.collect::<Vec<_>>()).await?;
        let others = interfaces.iter().filter(|each| !each.description().is_some_and(|text| text.starts_with("ELB ")));
        let in_other_use: BTreeSet<&str> =
            others.flat_map(|each| each.groups()).filter_map(|group| group.group_id()).collect();
        for resource in selected {
            resource.instances.retain(|instance| running.contains(instance.as_str()));
            resource
                .hold_if(in_other_use.contains(resource.id.as_str()), "something other than a load balancer has it");
        }
        Ok(())
    }

    async fn running_among(&self, ids: BTreeSet<String>) -> Result<BTreeSet<String>> {
        Ok(self
            .running_instances(&Vec::from_iter(ids))
            .await?
            .into_iter()
            .filter_map(|each| each.instance_id)
            .collect())
    }

    async fn add_targets(&self, group: &mut Resource) -> Result<()> {
        for each in self.targets(&group.id).await? {
            let Some(id) = each.target().and_then(|target| target.id()) else { continue };
            if id.starts_with("i-") {
                group.instances.push(id.into());
            }
            let is_healthy =
                each.target_health().and_then(|health| health.state()) == Some(&TargetHealthStateEnum::Healthy);
            group.has_healthy_ip_target |= is_healthy && id.parse::<std::net::IpAddr>().is_ok();
        }
        Ok(())
    }

    /// The placement of these nodes, or `None` if none of their instances has the cluster's tag.
    pub(crate) async fn placement(&self, nodes: BTreeSet<String>) -> Result<Option<NodePlacement>> {
        let mut instances = self.instances("instance-id", &Vec::from_iter(nodes.iter().cloned())).await?;
        instances.retain(|instance| instance.instance_id().is_some_and(|id| nodes.contains(id)));
        let key = tags::cluster_key(&self.cluster);
        let has_cluster_tag = instances.iter().any(|instance| tags::from_ec2(instance.tags()).contains_key(&key));
        let vpc_ids = instances.into_iter().filter_map(|instance| instance.vpc_id).collect();
        Ok(has_cluster_tag.then_some(NodePlacement { instances: nodes, vpc_ids }))
    }

    /// The instances that have the cluster's current or legacy tag and are not terminated.
    pub(crate) async fn remaining_instances(&self) -> Result<BTreeSet<String>> {
        let mut instances = self.instances("tag-key", &[tags::cluster_key(&self.cluster)]).await?;
        instances.extend(self.instances("tag:KubernetesCluster", std::slice::from_ref(&self.cluster)).await?);
        instances.retain(|each| each.state().and_then(|state| state.name()) != Some(&InstanceStateName::Terminated));
        Ok(instances.into_iter().map(|instance| instance.instance_id.unwrap_or_default()).collect())
    }
}
