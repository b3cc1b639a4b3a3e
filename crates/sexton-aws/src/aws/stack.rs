//! What exists of one Service's load balancer.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancingv2::types::{self as elb, LoadBalancer, TargetGroup};

use super::lists::filter;
use super::marks::{self, Tags};
use super::survey::{addresses_of, time};
use super::{Cloud, Result, Stamp};
use crate::decide::balancing::{self, Balancer, Group, Listener, Opening, SecurityGroup, Stack};

/// ELB cannot filter by tag, and reading every resource's tags takes a call for each twenty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Search {
    /// Only what has a name that Sexton would give.
    ByName,
    Everywhere,
}

impl Cloud {
    pub(super) async fn tags_of(
        &self,
        balancers: &[LoadBalancer],
        groups: &[TargetGroup],
    ) -> Result<BTreeMap<String, Tags>> {
        let balancers = balancers.iter().filter_map(|balancer| balancer.load_balancer_arn.clone());
        self.tags(balancers.chain(groups.iter().filter_map(|group| group.target_group_arn.clone())).collect()).await
    }

    pub(crate) async fn stack(&self, stamp: &Stamp, search: Search) -> Result<Stack> {
        let prefix = balancing::name_for(stamp.owner_uid());
        let may_be_ours =
            |name: Option<&str>| search == Search::Everywhere || name.is_some_and(|name| name.starts_with(&prefix));
        let (mut balancers, mut groups) = (self.balancers().await?, self.target_groups().await?);
        balancers.retain(|balancer| may_be_ours(balancer.load_balancer_name()));
        groups.retain(|group| may_be_ours(group.target_group_name()));
        let mut tags = self.tags_of(&balancers, &groups).await?;
        tags.retain(|_, tags| stamp.is_on(tags));
        let ours = |arn: Option<&str>| tags.get_key_value(arn?);

        let mut stack = Stack::default();
        for balancer in &balancers {
            let Some((id, tags)) = ours(balancer.load_balancer_arn()) else { continue };
            stack.balancers.push(Balancer {
                id: id.clone(),
                hostname: balancer.dns_name.clone().unwrap_or_default(),
                created: time(balancer.created_time()),
                public: balancer.scheme() == Some(&elb::LoadBalancerSchemeEnum::InternetFacing),
                has_failed: balancer.state().and_then(|state| state.code())
                    == Some(&elb::LoadBalancerStateEnum::Failed),
                addresses: addresses_of(balancer, tags),
                allocated: tags.contains_key(marks::ALLOCATED),
                security_groups: balancer.security_groups().to_vec(),
                listeners: self.listeners(id).await?.iter().filter_map(listener).collect(),
            });
        }
        for group in &groups {
            let Some((id, _)) = ours(group.target_group_arn()) else { continue };
            let name = group.target_group_name.clone().unwrap_or_default();
            stack.groups.push(Group { id: id.clone(), name, instances: self.registered(id).await? });
        }
        let by_owner = filter(&format!("tag:{}", marks::OWNER_UID), &[stamp.owner_uid()]);
        let security_groups = self.security_groups(Some(by_owner)).await?;
        let stamped = security_groups.iter().filter(|group| stamp.is_on(&marks::of_ec2(group.tags())));
        stack.security_groups = stamped.filter_map(security_group).collect();
        for address in self.addresses().await? {
            let tags = marks::of_ec2(address.tags());
            let is_set = |field: Option<&str>| field.is_some_and(|id| !id.is_empty());
            let is_here = |id: &String| stack.balancers.iter().any(|balancer| balancer.addresses.contains(id));
            // Without a balancer there is nothing to lose, and the last one may not have let go yet.
            let is_usable = !is_set(address.association_id())
                || stack.balancers.is_empty()
                || address.allocation_id.iter().any(is_here);
            if stamp.is_on(&tags) {
                // Releasing it would take it from the instance that someone has given it to.
                stack.addresses.extend(address.allocation_id.clone().filter(|_| !is_set(address.instance_id())));
            } else if is_usable && !tags.contains_key(marks::OWNER_UID) {
                stack.supplied.extend(address.allocation_id);
            }
        }
        Ok(stack)
    }

    /// A target that drains is on its way out already.
    async fn registered(&self, group: &str) -> Result<BTreeSet<String>> {
        let is_leaving = |each: &elb::TargetHealthDescription| {
            each.target_health().and_then(|health| health.state()).is_some_and(|state| state.as_str() == "draining")
        };
        Ok(self
            .targets(group)
            .await?
            .into_iter()
            .filter(|each| !is_leaving(each))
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
        group: group.unwrap_or_default().into(),
    })
}

fn security_group(group: &aws_sdk_ec2::types::SecurityGroup) -> Option<SecurityGroup> {
    let openings = group.ip_permissions().iter().flat_map(|rule| {
        rule.ip_ranges().iter().filter_map(|range| {
            let (transport, ports) = (rule.ip_protocol.clone()?, rule.from_port.zip(rule.to_port));
            Some(Opening { transport, ports, range: range.cidr_ip.clone()? })
        })
    });
    Some(SecurityGroup { id: group.group_id.clone()?, openings: openings.collect() })
}
