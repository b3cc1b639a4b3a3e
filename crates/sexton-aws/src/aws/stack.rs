//! Reads the current state of one Service's load balancer and its parts.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancingv2::types as elb;
use sexton_cloud::cloud::{Result, SearchScope};
use sexton_cloud::decide::service::name_for;

use super::Aws;
use super::describe::filter;
use super::inventory::{addresses_of, load_balancer_of, time};
use super::tags::{self, OwnerTags, Tags};
use crate::load_balancer::{IngressRule, Listener, LoadBalancer, PortRange, SecurityGroup, Stack, TargetGroup};

/// AWS's default for the seconds between health checks. Any other value is Sexton's or the user's choice.
const DEFAULT_HEALTH_CHECK_INTERVAL: i32 = 30;

impl Aws {
    pub(super) async fn tags_of(
        &self,
        load_balancers: &[elb::LoadBalancer],
        target_groups: &[elb::TargetGroup],
    ) -> Result<BTreeMap<String, Tags>> {
        let load_balancers = load_balancers.iter().filter_map(|load_balancer| load_balancer.load_balancer_arn.clone());
        self.tags(
            load_balancers.chain(target_groups.iter().filter_map(|group| group.target_group_arn.clone())).collect(),
        )
        .await
    }

    /// ELB cannot filter by tag, and tags cost one call for every twenty resources in `scope`.
    pub(super) async fn read_stack(&self, owner_tags: &OwnerTags, scope: SearchScope) -> Result<Stack> {
        let prefix = name_for(owner_tags.owner_uid());
        let is_in_scope =
            |name: Option<&str>| scope == SearchScope::All || name.is_some_and(|name| name.starts_with(&prefix));
        let (mut load_balancers, mut target_groups) = (self.load_balancers().await?, self.target_groups().await?);
        load_balancers.retain(|load_balancer| is_in_scope(load_balancer.load_balancer_name()));
        target_groups.retain(|group| is_in_scope(group.target_group_name()));
        let mut tags = self.tags_of(&load_balancers, &target_groups).await?;
        tags.retain(|_, tags| owner_tags.matches(tags));
        let owned_tags = |arn: Option<&str>| tags.get_key_value(arn?);

        let mut stack = Stack::default();
        for load_balancer in &load_balancers {
            let Some((id, tags)) = owned_tags(load_balancer.load_balancer_arn()) else { continue };
            stack.load_balancers.push(LoadBalancer {
                id: id.clone(),
                hostname: load_balancer.dns_name.clone().unwrap_or_default(),
                created: time(load_balancer.created_time()),
                internet_facing: load_balancer.scheme() == Some(&elb::LoadBalancerSchemeEnum::InternetFacing),
                has_failed: load_balancer.state().and_then(|state| state.code())
                    == Some(&elb::LoadBalancerStateEnum::Failed),
                addresses: addresses_of(load_balancer, tags),
                allocated: tags.contains_key(tags::ALLOCATED),
                security_groups: load_balancer.security_groups().to_vec(),
                listeners: self.listeners(id).await?.iter().filter_map(listener).collect(),
            });
        }
        for group in &target_groups {
            let Some((id, _)) = owned_tags(group.target_group_arn()) else { continue };
            let name = group.target_group_name.clone().unwrap_or_default();
            let has_slow_checks = self.may_modify_target_groups.get()
                && group.health_check_interval_seconds == Some(DEFAULT_HEALTH_CHECK_INTERVAL);
            let instances = self.registered(id).await?;
            stack.target_groups.push(TargetGroup { id: id.clone(), name, instances, has_slow_checks });
        }

        let security_groups = self.security_groups(Some(owner_tags.owner_filter())).await?;
        let owned = security_groups.iter().filter(|group| owner_tags.matches(&tags::from_ec2(group.tags())));
        stack.security_groups = owned.filter_map(security_group).collect();
        for address in self.addresses().await? {
            let tags = tags::from_ec2(address.tags());
            let is_set = |field: Option<&str>| field.is_some_and(|id| !id.is_empty());
            let is_attached_here =
                |id: &String| stack.load_balancers.iter().any(|load_balancer| load_balancer.addresses.contains(id));
            // With no load balancer, a failed create costs nothing, and a deleted one may still hold the address.
            let is_usable = !is_set(address.association_id())
                || stack.load_balancers.is_empty()
                || address.allocation_id.iter().any(is_attached_here);
            if owner_tags.matches(&tags) {
                // An address that someone has put to their own use must not be released.
                let interface = address.network_interface_id().filter(|id| !id.is_empty());
                let is_taken = match interface.filter(|_| !address.allocation_id.iter().any(is_attached_here)) {
                    Some(id) => self.is_foreign_interface(id, &prefix).await?,
                    None => false,
                };
                stack
                    .addresses
                    .extend(address.allocation_id.clone().filter(|_| !is_set(address.instance_id()) && !is_taken));
            } else if is_usable && !tags.contains_key(tags::OWNER_UID) {
                stack.supplied.extend(address.allocation_id);
            }
        }
        Ok(stack)
    }

    /// Our own load balancer's interface outlasts it by a while.
    async fn is_foreign_interface(&self, id: &str, own_name: &str) -> Result<bool> {
        let found = self.interfaces(Some(filter("network-interface-id", &[id]))).await?;
        let is_own = |name: &str| name.strip_prefix("net/").is_some_and(|name| name.starts_with(own_name));
        Ok(found
            .iter()
            .any(|each| each.network_interface_id() == Some(id) && !load_balancer_of(each).is_some_and(is_own)))
    }

    /// The targets of a group, without those that are draining.
    async fn registered(&self, group: &str) -> Result<BTreeSet<String>> {
        let is_draining = |each: &elb::TargetHealthDescription| {
            each.target_health().and_then(|health| health.state()).is_some_and(|state| state.as_str() == "draining")
        };
        Ok(self
            .targets(group)
            .await?
            .into_iter()
            .filter(|each| !is_draining(each))
            .filter_map(|each| each.target?.id)
            .collect())
    }
}

fn listener(listener: &elb::Listener) -> Option<Listener> {
    let group = listener.default_actions().first().and_then(|action| {
        let weighted = || action.forward_config()?.target_groups().first()?.target_group_arn();
        action.target_group_arn().or_else(weighted)
    });
    Some(Listener {
        id: listener.listener_arn.clone()?,
        port: listener.port?,
        protocol: listener.protocol()?.as_str().into(),
        target_group: group.unwrap_or_default().into(),
    })
}

fn security_group(group: &aws_sdk_ec2::types::SecurityGroup) -> Option<SecurityGroup> {
    let ingress_rules = group.ip_permissions().iter().flat_map(|rule| {
        rule.ip_ranges().iter().filter_map(|range| {
            let (ip_protocol, ports) =
                (rule.ip_protocol.clone()?, rule.from_port.zip(rule.to_port).map(|(from, to)| PortRange { from, to }));
            Some(IngressRule { ip_protocol, ports, cidr: range.cidr_ip.clone()? })
        })
    });
    Some(SecurityGroup { id: group.group_id.clone()?, ingress_rules: ingress_rules.collect() })
}
