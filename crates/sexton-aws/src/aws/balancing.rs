//! The writes that build a load balancer. Each create carries its tags, so nothing is ever unowned.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use aws_sdk_ec2::types::{self as ec2, IpPermission, IpRange, ResourceType};
use aws_sdk_elasticloadbalancingv2::types::{self as elb, Action, ActionTypeEnum, SubnetMapping, TargetDescription};

use super::error::allow;
use super::{Cause, Cloud, Result, Stamp, marks};
use crate::decide::balancing::{Backend, Opening, Protocol, name_for};

/// AWS refuses a call with many hundreds of targets. This is cloud-provider-aws's size.
const TARGET_BATCH: usize = 100;

/// Where load balancers go.
#[derive(Clone, Debug)]
pub(crate) struct Subnets {
    network: String,
    internal: Vec<String>,
    pub(crate) public: Vec<String>,
}

/// The place and the tags of one Service's resources.
pub(crate) struct Site<'a> {
    pub(crate) cloud: &'a Cloud,
    pub(crate) subnets: &'a Subnets,
    pub(crate) stamp: &'a Stamp,
}

impl Stamp {
    pub(super) fn for_ec2(&self, kind: ResourceType) -> ec2::TagSpecification {
        let tags = self.0.iter().map(|(key, value)| ec2::Tag::builder().key(key).value(value).build());
        ec2::TagSpecification::builder().resource_type(kind).set_tags(Some(tags.collect())).build()
    }

    fn for_elb(&self) -> Option<Vec<elb::Tag>> {
        Some(self.0.iter().map(|(key, value)| elb::Tag::builder().key(key).value(value).build()).collect())
    }
}

impl Cloud {
    /// Checks that each list has at most one subnet in a zone, and that all share a VPC.
    pub(crate) async fn subnets(&self, internal: Vec<String>, public: Vec<String>) -> anyhow::Result<Subnets> {
        let ids: BTreeSet<String> = internal.iter().chain(&public).cloned().collect();
        let request = self.ec2.describe_subnets().set_subnet_ids(Some(ids.into_iter().collect()));
        let reply = self.call("DescribeSubnets", || request.clone().send()).await?;
        for list in [&internal, &public] {
            let listed =
                reply.subnets().iter().filter(|each| each.subnet_id.as_ref().is_some_and(|id| list.contains(id)));
            let zones: BTreeSet<_> = listed.map(|subnet| subnet.availability_zone()).collect();
            ensure!(zones.len() == list.len(), "the subnets {} must each be in a zone of their own", list.join(", "));
        }
        let networks: BTreeSet<&str> = reply.subnets().iter().filter_map(|subnet| subnet.vpc_id()).collect();
        let network = networks.first().filter(|_| networks.len() == 1).context("the subnets must be in one VPC")?;
        Ok(Subnets { network: (*network).into(), internal, public })
    }
}

fn permissions(openings: &[Opening]) -> Option<Vec<IpPermission>> {
    let permission = |Opening { transport, ports, range }: &Opening| {
        let rule = IpPermission::builder().ip_protocol(transport).ip_ranges(IpRange::builder().cidr_ip(range).build());
        rule.set_from_port(ports.unzip().0).set_to_port(ports.unzip().1).build()
    };
    Some(openings.iter().map(permission).collect())
}

fn targets(instances: &[String]) -> Option<Vec<TargetDescription>> {
    Some(instances.iter().map(|id| TargetDescription::builder().id(id).build()).collect())
}

fn forward_to(group: &str) -> Action {
    Action::builder().r#type(ActionTypeEnum::Forward).target_group_arn(group).build()
}

/// Each create gives the id of what it made. A name that is taken is an error, since what has it may not be ours.
impl Site<'_> {
    pub(crate) async fn create_security_group(&self) -> Result<Option<String>> {
        let request = self.cloud.ec2.create_security_group().vpc_id(&self.subnets.network);
        let request =
            request.group_name(name_for(self.stamp.owner_uid())).description("Clients of a load balancer of Sexton");
        let request = request.tag_specifications(self.stamp.for_ec2(ResourceType::SecurityGroup));
        Ok(self.cloud.call("CreateSecurityGroup", || request.clone().send()).await?.group_id)
    }

    pub(crate) async fn open(&self, group: &str, openings: &[Opening]) -> Result<()> {
        let request =
            self.cloud.ec2.authorize_security_group_ingress().group_id(group).set_ip_permissions(permissions(openings));
        allow(Cause::Exists, self.cloud.call("AuthorizeSecurityGroupIngress", || request.clone().send()).await)
            .map(drop)
    }

    pub(crate) async fn close(&self, group: &str, openings: &[Opening]) -> Result<()> {
        let request =
            self.cloud.ec2.revoke_security_group_ingress().group_id(group).set_ip_permissions(permissions(openings));
        allow(Cause::NotFound, self.cloud.call("RevokeSecurityGroupIngress", || request.clone().send()).await).map(drop)
    }

    pub(crate) async fn allocate_address(&self) -> Result<Option<String>> {
        let request = self.cloud.ec2.allocate_address().domain(ec2::DomainType::Vpc);
        let request = request.tag_specifications(self.stamp.for_ec2(ResourceType::ElasticIp));
        Ok(self.cloud.call("AllocateAddress", || request.clone().send()).await?.allocation_id)
    }

    pub(crate) async fn create_group(&self, name: &str, backend: Backend) -> Result<Option<String>> {
        let mut request = self.cloud.elb.create_target_group().name(name).vpc_id(&self.subnets.network);
        request = request.protocol(backend.protocol.name().into()).port(backend.node_port);
        request = request.target_type(elb::TargetTypeEnum::Instance).set_tags(self.stamp.for_elb());
        if let Some(port) = backend.health_port {
            request = request.health_check_protocol(elb::ProtocolEnum::Http).health_check_port(port.to_string());
            request = request.health_check_path("/healthz");
        }
        let reply = self.cloud.call("CreateTargetGroup", || request.clone().send()).await?;
        Ok(reply.target_groups.and_then(|mut made| made.pop()?.target_group_arn))
    }

    /// One instance that is stopped, or in another VPC, would fail the registration of all.
    pub(crate) async fn registrable(&self, instances: Vec<String>) -> Result<Vec<String>> {
        let running = self.cloud.running_instances(&instances).await?.into_iter();
        Ok(running
            .filter(|each| each.vpc_id() == Some(&self.subnets.network))
            .filter_map(|each| each.instance_id)
            .collect())
    }

    pub(crate) async fn register(&self, group: &str, instances: &[String]) -> Result<()> {
        for batch in instances.chunks(TARGET_BATCH) {
            let request = self.cloud.elb.register_targets().target_group_arn(group).set_targets(targets(batch));
            self.cloud.call("RegisterTargets", || request.clone().send()).await?;
        }
        Ok(())
    }

    pub(crate) async fn deregister(&self, group: &str, instances: &[String]) -> Result<()> {
        for batch in instances.chunks(TARGET_BATCH) {
            let request = self.cloud.elb.deregister_targets().target_group_arn(group).set_targets(targets(batch));
            self.cloud.call("DeregisterTargets", || request.clone().send()).await?;
        }
        Ok(())
    }

    /// It always has a security group, since one cannot be added later.
    pub(crate) async fn create_balancer(
        &self,
        public: bool,
        security_group: &str,
        addresses: &[String],
        allocated: bool,
    ) -> Result<Option<String>> {
        let (scheme, subnets) = match public {
            true => (elb::LoadBalancerSchemeEnum::InternetFacing, &self.subnets.public),
            false => (elb::LoadBalancerSchemeEnum::Internal, &self.subnets.internal),
        };
        let mut request = self.cloud.elb.create_load_balancer().name(name_for(self.stamp.owner_uid()));
        request = request.r#type(elb::LoadBalancerTypeEnum::Network).scheme(scheme).security_groups(security_group);
        request = if addresses.is_empty() {
            request.set_subnets(Some(subnets.clone())).set_tags(self.stamp.for_elb())
        } else {
            let mapping = |(subnet, address)| SubnetMapping::builder().subnet_id(subnet).allocation_id(address).build();
            let stamp = self
                .stamp
                .clone()
                .with(if allocated { marks::ALLOCATED } else { marks::SUPPLIED }, &addresses.join(" "));
            request
                .set_subnet_mappings(Some(subnets.iter().zip(addresses).map(mapping).collect()))
                .set_tags(stamp.for_elb())
        };
        let reply = self.cloud.call("CreateLoadBalancer", || request.clone().send()).await?;
        Ok(reply.load_balancers.and_then(|mut made| made.pop()?.load_balancer_arn))
    }

    pub(crate) async fn guard(&self, balancer: &str, security_group: &str) -> Result<()> {
        let request = self.cloud.elb.set_security_groups().load_balancer_arn(balancer).security_groups(security_group);
        self.cloud.call("SetSecurityGroups", || request.clone().send()).await.map(drop)
    }

    pub(crate) async fn create_listener(
        &self,
        balancer: &str,
        port: i32,
        protocol: Protocol,
        group: &str,
    ) -> Result<Option<String>> {
        let request =
            self.cloud.elb.create_listener().load_balancer_arn(balancer).port(port).protocol(protocol.name().into());
        let request = request.default_actions(forward_to(group)).set_tags(self.stamp.for_elb());
        let reply = self.cloud.call("CreateListener", || request.clone().send()).await?;
        Ok(reply.listeners.and_then(|mut made| made.pop()?.listener_arn))
    }

    pub(crate) async fn forward(&self, listener: &str, group: &str) -> Result<()> {
        let request = self.cloud.elb.modify_listener().listener_arn(listener).default_actions(forward_to(group));
        self.cloud.call("ModifyListener", || request.clone().send()).await.map(drop)
    }

    pub(crate) async fn delete_listener(&self, listener: &str) -> Result<()> {
        let reply =
            self.cloud.call("DeleteListener", || self.cloud.elb.delete_listener().listener_arn(listener).send());
        allow(Cause::NotFound, reply.await).map(drop)
    }
}
