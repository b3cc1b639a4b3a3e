//! The account, as a sweep's resources.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::InstanceStateName;
use aws_sdk_elasticloadbalancingv2::types::{LoadBalancer, LoadBalancerTypeEnum, TargetHealthStateEnum};
use jiff::Timestamp;

use super::lists::filter;
use super::marks::{self, Marks, Tags};
use super::removal::PROTECTED;
use super::{Cloud, Result, volumes};
use crate::decide::owner::Owner;
use crate::decide::resource::{Kind, Resource};
use crate::decide::storage::State;
use crate::decide::verdict::Footprint;

pub(super) fn time(time: Option<&DateTime>) -> Option<Timestamp> {
    Timestamp::from_nanosecond(time?.as_nanos()).ok()
}

/// The tags count too, so that a balancer's addresses are known before AWS reports them.
pub(super) fn addresses_of(balancer: &LoadBalancer, tags: &Tags) -> BTreeSet<String> {
    let attached = balancer.availability_zones().iter().flat_map(|zone| zone.load_balancer_addresses());
    let recorded = [marks::ALLOCATED, marks::SUPPLIED].into_iter().filter_map(|key| tags.get(key));
    let attached = attached.filter_map(|address| address.allocation_id());
    attached.chain(recorded.flat_map(|list| list.split_whitespace())).map(Into::into).collect()
}

impl Cloud {
    fn marks<'a>(&'a self, tags: &'a Tags, name: Option<&'a str>) -> Marks<'a> {
        Marks { cluster: &self.cluster, tags, name: name.unwrap_or_default(), description: "" }
    }

    /// Every balancer, and whatever else has an owner. Balancers are read last, so that none is missed that came to
    /// use a listed part.
    pub(crate) async fn survey(&self) -> Result<Vec<Resource>> {
        let mut resources = self.survey_ec2().await?;
        resources.retain(|resource| resource.owner.is_some());
        resources.extend(self.survey_elb().await?);
        resources.extend(self.survey_classic().await?);
        Ok(resources)
    }

    async fn survey_ec2(&self) -> Result<Vec<Resource>> {
        let mut resources = Vec::new();
        for group in self.security_groups(None).await? {
            let (Some(id), tags) = (group.group_id(), marks::of_ec2(group.tags())) else { continue };
            let marks =
                Marks { description: group.description().unwrap_or_default(), ..self.marks(&tags, group.group_name()) };
            resources.push(Resource { network: group.vpc_id.clone(), ..marks.resource(Kind::SecurityGroup, id) });
        }
        for address in self.addresses().await? {
            let (Some(id), tags) = (address.allocation_id(), marks::of_ec2(address.tags())) else { continue };
            let mut resource = self.marks(&tags, None).resource(Kind::Address, id);
            resource.hold_if(address.instance_id().is_some_and(|id| !id.is_empty()), "an instance has it");
            resources.push(resource);
        }
        for volume in self.volumes(filter("tag-key", &[marks::cluster_key(&self.cluster)])).await? {
            let (disk, tags) = (volumes::disk(&volume), marks::of_ec2(volume.tags()));
            let mut resource =
                Resource { created: disk.created, ..self.marks(&tags, None).resource(Kind::Volume, &disk.id) };
            resource.hold_if(disk.state == State::Attached, "it is attached");
            resource.hold_if(disk.state == State::Deleting, "it is being deleted");
            resources.push(resource);
        }
        Ok(resources)
    }

    async fn survey_elb(&self) -> Result<Vec<Resource>> {
        let (groups, balancers) = (self.target_groups().await?, self.balancers().await?);
        let tags = self.tags_of(&balancers, &groups).await?;
        let (mut resources, mut groups_of) = (Vec::new(), BTreeMap::<&str, Vec<String>>::new());
        for group in &groups {
            let Some((id, tags)) = group.target_group_arn().and_then(|arn| tags.get_key_value(arn)) else { continue };
            group.load_balancer_arns().iter().for_each(|arn| groups_of.entry(arn).or_default().push(id.clone()));
            let marks = self.marks(tags, group.target_group_name());
            resources.push(Resource { network: group.vpc_id.clone(), ..marks.resource(Kind::TargetGroup, id) });
        }
        let untagged = Tags::new();
        for balancer in &balancers {
            let Some(id) = balancer.load_balancer_arn() else { continue };
            // One whose tags cannot be read yet is nobody's, but still holds what it uses.
            let tags = tags.get(id).unwrap_or(&untagged);
            let mut resource = self.marks(tags, balancer.load_balancer_name()).resource(Kind::Balancer, id);
            let is_network = balancer.r#type() == Some(&LoadBalancerTypeEnum::Network);
            resource.owner.take_if(|owner| matches!(owner, Owner::ProviderService { .. }) && !is_network);
            resource.uses = groups_of.remove(id).unwrap_or_default();
            resource.uses.extend(balancer.security_groups().iter().cloned().chain(addresses_of(balancer, tags)));
            resources.push(Resource {
                network: balancer.vpc_id.clone(),
                created: time(balancer.created_time()),
                ..resource
            });
        }
        Ok(resources)
    }

    async fn survey_classic(&self) -> Result<Vec<Resource>> {
        let balancers = self.classic_balancers().await?;
        let tags =
            self.classic_tags(balancers.iter().filter_map(|each| each.load_balancer_name.clone()).collect()).await?;
        let registered = balancers.iter().flat_map(|each| each.instances()).filter_map(|each| each.instance_id.clone());
        let running = self.running_among(registered.collect()).await?;
        let resources = balancers.iter().filter_map(|balancer| {
            let (name, untagged) = (balancer.load_balancer_name()?, Tags::new());
            Some(Resource {
                network: balancer.vpc_id.clone(),
                created: time(balancer.created_time()),
                uses: balancer.security_groups().to_vec(),
                instances: balancer
                    .instances()
                    .iter()
                    .filter_map(|each| running.get(each.instance_id()?).cloned())
                    .collect(),
                ..self.marks(tags.get(name).unwrap_or(&untagged), Some(name)).resource(Kind::ClassicBalancer, name)
            })
        });
        Ok(resources.collect())
    }

    /// Adds what a survey leaves out, since some of it takes a call for each resource: protection, targets, and what
    /// else has a security group. Only the `suspects` and their target groups are asked about.
    pub(crate) async fn probe(&self, resources: &mut [Resource], suspects: &BTreeSet<String>) -> Result<()> {
        let of_suspects =
            resources.iter().filter(|each| suspects.contains(&each.id)).flat_map(|each| each.uses.clone());
        let used: BTreeSet<String> = of_suspects.collect();
        let is_probed =
            |each: &Resource| suspects.contains(&each.id) || each.kind == Kind::TargetGroup && used.contains(&each.id);
        let mut probed: Vec<&mut Resource> = resources.iter_mut().filter(|each| is_probed(each)).collect();
        for resource in &mut probed {
            match resource.kind {
                Kind::Balancer => resource.hold_if(self.is_protected(&resource.id).await?, PROTECTED),
                Kind::TargetGroup => self.probe_targets(resource).await?,
                _ => {}
            }
        }
        let running = self.running_among(probed.iter().flat_map(|each| each.instances.clone()).collect()).await?;
        let groups = probed.iter().filter(|each| each.kind == Kind::SecurityGroup).map(|each| each.id.clone());
        let interfaces = self.interfaces(&groups.collect::<Vec<_>>()).await?;
        let others = interfaces.iter().filter(|each| !each.description().is_some_and(|text| text.starts_with("ELB ")));
        let in_other_use: BTreeSet<&str> =
            others.flat_map(|each| each.groups()).filter_map(|group| group.group_id()).collect();
        for resource in probed {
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

    async fn probe_targets(&self, group: &mut Resource) -> Result<()> {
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

    /// Where these nodes' instances are, if any of them has the cluster's tag.
    pub(crate) async fn footprint(&self, nodes: BTreeSet<String>) -> Result<Option<Footprint>> {
        let mut instances = self.instances("instance-id", &Vec::from_iter(nodes.iter().cloned())).await?;
        instances.retain(|instance| instance.instance_id().is_some_and(|id| nodes.contains(id)));
        let key = marks::cluster_key(&self.cluster);
        let is_tied = instances.iter().any(|instance| marks::of_ec2(instance.tags()).contains_key(&key));
        let networks = instances.into_iter().filter_map(|instance| instance.vpc_id).collect();
        Ok(is_tied.then_some(Footprint { instances: nodes, networks }))
    }

    /// The instances with the cluster's tag, new or old, that are not terminated.
    pub(crate) async fn remaining_instances(&self) -> Result<BTreeSet<String>> {
        let mut instances = self.instances("tag-key", &[marks::cluster_key(&self.cluster)]).await?;
        instances.extend(self.instances("tag:KubernetesCluster", std::slice::from_ref(&self.cluster)).await?);
        instances.retain(|each| each.state().and_then(|state| state.name()) != Some(&InstanceStateName::Terminated));
        Ok(instances.into_iter().map(|instance| instance.instance_id.unwrap_or_default()).collect())
    }
}
