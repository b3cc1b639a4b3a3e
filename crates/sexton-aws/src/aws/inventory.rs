//! Lists the account's resources for a sweep.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{Address, NetworkInterface, SecurityGroup};
use aws_sdk_elasticloadbalancingv2::types::{LoadBalancer, LoadBalancerTypeEnum, TargetGroup, TargetTypeEnum};
use jiff::Timestamp;
use serde_json::json;
use sexton_cloud::cloud::Result;
use sexton_cloud::decide::owner::Owner;
use sexton_cloud::decide::resource::{Created, Resource};
use sexton_cloud::decide::storage::DiskState;

use super::marks::{self, Marks};
use super::safeguards::is_terminated;
use super::tags::{self, Tags};
use super::{Aws, volumes};
use crate::profile::{
    ADDRESS, CLASSIC_LOAD_BALANCER, INTERFACE, LOAD_BALANCER, RULE, SECURITY_GROUP, TARGET_GROUP, VOLUME,
};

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

/// What ELB writes in the description of a load balancer's interfaces: the end of its ARN, or a classic one's name.
pub(super) fn load_balancer_of(interface: &NetworkInterface) -> Option<&str> {
    interface.description()?.strip_prefix("ELB ")
}

fn is_set(field: Option<&str>) -> bool {
    field.is_some_and(|value| !value.is_empty())
}

/// Whether a load balancer sends traffic or health checks through this group to a port that the rule opens. Two load
/// balancers may need the same rule, and its description names only the first.
fn passes_through(group: &TargetGroup, rule: &Resource) -> bool {
    let ports = [group.port, group.health_check_port().and_then(|port| port.parse().ok())];
    let range = rule.detail["from"].as_i64().unwrap_or(i64::MIN)..=rule.detail["to"].as_i64().unwrap_or(i64::MAX);
    !group.load_balancer_arns().is_empty()
        && group.vpc_id == rule.network
        && ports.into_iter().flatten().any(|port| range.contains(&port.into()))
}

/// What load balancers use beyond what their own descriptions say.
struct Attachments<'a> {
    /// Allocation ids, by [`load_balancer_of`] their interface.
    addresses: BTreeMap<&'a str, Vec<String>>,
    rules: &'a [Resource],
}

impl Aws {
    pub(super) fn marks<'a>(
        &'a self,
        tags: &'a Tags,
        name: Option<&'a str>,
        description: Option<&'a str>,
    ) -> Marks<'a> {
        Marks {
            cluster: &self.cluster,
            tags,
            name: name.unwrap_or_default(),
            description: description.unwrap_or_default(),
        }
    }

    /// What uses a resource is read after it, so that a use which has just begun is not missed.
    pub(super) async fn list_resources(&self) -> Result<Vec<Resource>> {
        let (groups, addresses) = (self.security_groups(None).await?, self.addresses().await?);
        let (mut resources, interfaces) = (self.list_volumes().await?, self.interfaces(None).await?);
        let rules: Vec<Resource> = groups.iter().flat_map(|group| self.rules_of(group)).collect();
        let mut attachments = Attachments { addresses: BTreeMap::new(), rules: &rules };
        let of_load_balancers: BTreeMap<&str, &str> =
            interfaces.iter().filter_map(|each| each.network_interface_id().zip(load_balancer_of(each))).collect();
        for address in &addresses {
            let load_balancer = address.network_interface_id().and_then(|id| of_load_balancers.get(id));
            if let Some(load_balancer) = load_balancer {
                attachments.addresses.entry(load_balancer).or_default().extend(address.allocation_id.clone());
            }
            resources.extend(self.address(address, load_balancer.is_some()));
        }
        resources.extend(groups.iter().filter_map(|group| self.security_group(group)));
        resources.extend(self.list_interfaces(&interfaces).await?);
        resources.extend(self.list_elb(&attachments).await?);
        resources.extend(self.list_classic().await?);
        resources.extend(rules);
        Ok(resources)
    }

    fn security_group(&self, group: &SecurityGroup) -> Option<Resource> {
        let tags = tags::from_ec2(group.tags());
        let resource =
            self.marks(&tags, group.group_name(), group.description()).resource(SECURITY_GROUP, group.group_id()?);
        // Annotations may name a group by its Name tag.
        let aliases = group.group_name.iter().chain(tags.get("Name")).cloned().collect();
        Some(Resource { network: group.vpc_id.clone(), aliases, ..resource })
    }

    /// The rules that cloud-provider-aws has added to one of the cluster's groups for its NLBs.
    fn rules_of(&self, group: &SecurityGroup) -> Vec<Resource> {
        let tags = tags::from_ec2(group.tags());
        let marks = self.marks(&tags, None, None);
        let (is_in_cluster, is_shared) = (marks.is_in_cluster(), marks.names_another_cluster());
        let ranges =
            group.ip_permissions().iter().flat_map(|rule| rule.ip_ranges().iter().map(move |range| (rule, range)));
        let rules = ranges.filter(|_| is_in_cluster).filter_map(|(rule, range)| {
            let (id, protocol, cidr) = (group.group_id()?, rule.ip_protocol()?, range.cidr_ip()?);
            let (from, to, name) =
                (rule.from_port?, rule.to_port?, marks::load_balancer_of_rule(range.description()?)?);
            Some(Resource {
                owners: vec![Owner::Service { maker: &marks::PROVIDER, path: None, short_uid: Some(name.into()) }],
                network: group.vpc_id.clone(),
                created: Created::AfterItsOwner,
                hold: is_shared.then(|| "its security group is tagged for another cluster too".into()),
                detail: json!({
                    "group": id, "protocol": protocol, "from": from, "to": to, "cidr": cidr,
                    "description": range.description, "loadBalancer": name,
                }),
                ..Resource::new(RULE, format!("{id}:{protocol}:{from}-{to}:{cidr}"))
            })
        });
        rules.collect()
    }

    fn address(&self, address: &Address, is_on_load_balancer: bool) -> Option<Resource> {
        let tags = tags::from_ec2(address.tags());
        let mut resource = self.marks(&tags, None, None).resource(ADDRESS, address.allocation_id()?);
        resource.aliases.extend(address.public_ip.clone());
        resource.in_use_if(is_set(address.instance_id()), "an instance has it");
        resource
            .in_use_if(is_set(address.network_interface_id()) && !is_on_load_balancer, "a network interface has it");
        Some(resource)
    }

    /// One listing of all costs fewer calls than one for each of the tags that name a cluster.
    async fn list_volumes(&self) -> Result<Vec<Resource>> {
        let mut found = self.volumes(None).await?;
        found.retain(|volume| self.marks(&tags::from_ec2(volume.tags()), None, None).is_in_cluster());
        let resources = found.into_iter().map(|volume| {
            let (disk, tags) = (volumes::disk(&volume), tags::from_ec2(volume.tags()));
            let mut resource = self.marks(&tags, None, None).resource(VOLUME, &disk.id);
            resource.in_use_if(disk.state == DiskState::Attached, "it is attached");
            resource.in_use_if(disk.is_copy, "it was restored or cloned, and may have its source's tags");
            resource.hold_if(disk.state == DiskState::Deleting, "it is being deleted");
            Resource { created: disk.created.into(), ..resource }
        });
        Ok(resources.collect())
    }

    /// Every interface but those of load balancers, which go with them.
    async fn list_interfaces(&self, interfaces: &[NetworkInterface]) -> Result<Vec<Resource>> {
        let tagged = interfaces.iter().filter(|each| load_balancer_of(each).is_none());
        let tagged: Vec<_> = tagged.map(|each| (each, tags::from_ec2(each.tag_set()))).collect();
        let is_attached = |each: &NetworkInterface| {
            each.status().is_none_or(|status| status.as_str() != "available") || each.requester_managed == Some(true)
        };
        let idle = tagged.iter().filter(|(each, _)| !is_attached(each));
        let wanted = idle.filter_map(|(each, tags)| self.marks(tags, None, each.description()).cni_instance());
        let wanted: BTreeSet<String> = wanted.map(Into::into).collect();
        let instances = self.instances("instance-id", &Vec::from_iter(wanted)).await?;
        let instances: BTreeMap<_, _> = instances.iter().filter_map(|each| Some((each.instance_id()?, each))).collect();
        let resources = tagged.iter().filter_map(|(interface, tags)| {
            let marks = self.marks(tags, None, interface.description());
            let mut resource = Resource {
                network: interface.vpc_id.clone(),
                created: marks.tag("node.k8s.amazonaws.com/createdAt").and_then(|time| time.parse().ok()).into(),
                uses: interface.groups().iter().filter_map(|group| group.group_id.clone()).collect(),
                ..marks.resource(INTERFACE, interface.network_interface_id()?)
            };
            resource.in_use_if(
                interface.association().is_some_and(|each| is_set(each.allocation_id())),
                "it has an Elastic IP",
            );
            let Some(id) = marks.cni_instance() else { return Some(resource) };
            // A CNI that does not know the cluster's name leaves it to the instance's tags, until AWS forgets the instance.
            let instance_tags = instances.get(id).map(|each| tags::from_ec2(each.tags())).unwrap_or_default();
            let by_instance = || self.marks(&instance_tags, None, None).is_in_cluster();
            if marks.tag(marks::CNI_CLUSTER).map_or_else(by_instance, |name| name == self.cluster) {
                let exists = is_attached(interface) || instances.get(id).is_some_and(|each| !is_terminated(each));
                resource.owners.push(Owner::Server { id: id.into(), exists });
            }
            Some(resource)
        });
        Ok(resources.collect())
    }

    async fn list_elb(&self, attachments: &Attachments<'_>) -> Result<Vec<Resource>> {
        let (groups, load_balancers) = (self.target_groups().await?, self.load_balancers().await?);
        // A resource whose tags are not visible yet has no owner, but still holds the resources that it uses.
        let (tags, untagged) = (self.tags_of(&load_balancers, &groups).await?, Tags::new());
        let (mut resources, mut groups_of) = (Vec::new(), BTreeMap::<&str, Vec<String>>::new());
        for group in &groups {
            let Some(id) = group.target_group_arn() else { continue };
            group.load_balancer_arns().iter().for_each(|arn| groups_of.entry(arn).or_default().push(id.into()));
            let rules = attachments.rules.iter().filter(|rule| passes_through(group, rule));
            let mut uses: Vec<String> = rules.map(|rule| rule.id.clone()).collect();
            // Nothing on an ALB says that an NLB sends traffic to it.
            if group.target_type() == Some(&TargetTypeEnum::Alb) {
                uses.extend(self.targets(id).await?.into_iter().filter_map(|each| each.target?.id));
            }
            resources.push(Resource {
                network: group.vpc_id.clone(),
                aliases: Vec::from_iter(group.target_group_name.clone()),
                uses,
                ..self
                    .marks(tags.get(id).unwrap_or(&untagged), group.target_group_name(), None)
                    .resource(TARGET_GROUP, id)
            });
        }
        for load_balancer in &load_balancers {
            let (Some(id), name) = (load_balancer.load_balancer_arn(), load_balancer.load_balancer_name()) else {
                continue;
            };
            let tags = tags.get(id).unwrap_or(&untagged);
            let mut resource = self.marks(tags, name, None).resource(LOAD_BALANCER, id);
            if load_balancer.r#type() != Some(&LoadBalancerTypeEnum::Network) {
                resource
                    .owners
                    .retain(|owner| !matches!(owner, Owner::Service { maker, .. } if **maker == marks::PROVIDER));
            }
            let rules = attachments.rules.iter().filter(|rule| rule.detail["loadBalancer"].as_str() == name);
            let on_interfaces = id.split_once(":loadbalancer/").and_then(|(_, end)| attachments.addresses.get(end));
            let uses = [
                groups_of.remove(id).unwrap_or_default(),
                load_balancer.security_groups().to_vec(),
                Vec::from_iter(addresses_of(load_balancer, tags)),
                on_interfaces.cloned().unwrap_or_default(),
                rules.map(|rule| rule.id.clone()).collect(),
            ];
            resources.push(Resource {
                network: load_balancer.vpc_id.clone(),
                created: time(load_balancer.created_time()).into(),
                aliases: Vec::from_iter(load_balancer.dns_name.clone()),
                uses: uses.concat(),
                ..resource
            });
        }
        Ok(resources)
    }

    async fn list_classic(&self) -> Result<Vec<Resource>> {
        let load_balancers = self.classic_load_balancers().await?;
        let names = load_balancers.iter().filter_map(|each| each.load_balancer_name.clone());
        let (tags, untagged) = (self.classic_tags(names.collect()).await?, Tags::new());
        let registered =
            load_balancers.iter().flat_map(|each| each.instances()).filter_map(|each| each.instance_id.clone());
        let running = self.running_among(registered.collect()).await?;
        let resources = load_balancers.iter().filter_map(|load_balancer| {
            let name = load_balancer.load_balancer_name()?;
            let servers = load_balancer.instances().iter().filter_map(|each| running.get(each.instance_id()?).cloned());
            Some(Resource {
                network: load_balancer.vpc_id.clone(),
                created: time(load_balancer.created_time()).into(),
                aliases: Vec::from_iter(load_balancer.dns_name.clone()),
                uses: load_balancer.security_groups().to_vec(),
                servers: servers.collect(),
                ..self
                    .marks(tags.get(name).unwrap_or(&untagged), Some(name), None)
                    .resource(CLASSIC_LOAD_BALANCER, name)
            })
        });
        Ok(resources.collect())
    }
}
