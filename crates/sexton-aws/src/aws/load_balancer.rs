//! The writes that build a load balancer. Every create includes the owner's tags, so no resource is ever untagged.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{self as ec2, IpPermission, IpRange, ResourceType};
use aws_sdk_elasticloadbalancingv2::types::{self as elb, Action, ActionTypeEnum, SubnetMapping, TargetDescription};
use sexton_cloud::cloud::{Error, ErrorKind, Result, ignore};
use sexton_cloud::decide::service::name_for;

use super::Aws;
use super::tags::{self, OwnerTags};
use crate::load_balancer::{Backend, IngressRule, NewListener, NewLoadBalancer, NlbPlanner};

/// AWS refuses a call with many hundreds of targets. This is cloud-provider-aws's size.
const TARGET_BATCH_SIZE: usize = 100;

/// As cloud-provider-aws and aws-load-balancer-controller check health: the seconds between two checks, and how many in a
/// row change a target's state.
const HEALTH_CHECK_INTERVAL: i32 = 10;
const HEALTH_CHECK_THRESHOLD: i32 = 2;

/// Writes one Service's resources, in the given subnets and with the Service's tags.
pub(super) struct StackWriter<'a> {
    pub(crate) cloud: &'a Aws,
    pub(crate) planner: &'a NlbPlanner,
    pub(crate) owner_tags: &'a OwnerTags,
}

impl Aws {
    /// Checks that each list has at most one subnet in a zone, and that all share a VPC.
    pub(crate) async fn vpc_of(&self, lists: [&[String]; 2]) -> Result<String> {
        let all: BTreeSet<String> = lists.concat().into_iter().collect();
        let request = self.ec2.describe_subnets().set_subnet_ids(Some(all.into_iter().collect()));
        let reply = self.call("DescribeSubnets", || request.clone().send()).await?;
        for list in lists {
            let listed =
                reply.subnets().iter().filter(|each| each.subnet_id.as_ref().is_some_and(|id| list.contains(id)));
            let zones: BTreeSet<_> = listed.map(|subnet| subnet.availability_zone()).collect();
            if zones.len() != list.len() {
                let message = format!("the subnets {} must each be in a zone of their own", list.join(", "));
                return Err(Error::new(ErrorKind::Refused, message));
            }
        }
        let vpc_ids: BTreeSet<&str> = reply.subnets().iter().filter_map(|subnet| subnet.vpc_id()).collect();
        match vpc_ids.first() {
            Some(vpc_id) if vpc_ids.len() == 1 => Ok((*vpc_id).into()),
            _ => Err(Error::new(ErrorKind::Refused, "the subnets must be in one VPC")),
        }
    }
}

fn permissions(ingress_rules: &[IngressRule]) -> Option<Vec<IpPermission>> {
    let permission = |IngressRule { ip_protocol, ports, cidr }: &IngressRule| {
        let rule = IpPermission::builder().ip_protocol(ip_protocol).ip_ranges(IpRange::builder().cidr_ip(cidr).build());
        rule.set_from_port(ports.map(|ports| ports.from)).set_to_port(ports.map(|ports| ports.to)).build()
    };
    Some(ingress_rules.iter().map(permission).collect())
}

fn targets(instances: &[String]) -> Option<Vec<TargetDescription>> {
    Some(instances.iter().map(|id| TargetDescription::builder().id(id).build()).collect())
}

fn forward_to(group: &str) -> Action {
    Action::builder().r#type(ActionTypeEnum::Forward).target_group_arn(group).build()
}

/// Each create returns the new resource's id. A name that is taken is an error, because that resource may be someone
/// else's.
impl StackWriter<'_> {
    pub(crate) async fn create_security_group(&self) -> Result<Option<String>> {
        let request = self.cloud.ec2.create_security_group().vpc_id(&self.planner.vpc_id);
        let request = request
            .group_name(name_for(self.owner_tags.owner_uid()))
            .description("Clients of a load balancer of Sexton");
        let request = request.tag_specifications(self.owner_tags.for_ec2(ResourceType::SecurityGroup));
        Ok(self.cloud.call("CreateSecurityGroup", || request.clone().send()).await?.group_id)
    }

    pub(crate) async fn authorize_ingress(&self, group: &str, ingress_rules: &[IngressRule]) -> Result<()> {
        let request = self
            .cloud
            .ec2
            .authorize_security_group_ingress()
            .group_id(group)
            .set_ip_permissions(permissions(ingress_rules));
        ignore(
            ErrorKind::AlreadyExists,
            self.cloud.call("AuthorizeSecurityGroupIngress", || request.clone().send()).await,
        )
        .map(drop)
    }

    pub(crate) async fn revoke_ingress(&self, group: &str, ingress_rules: &[IngressRule]) -> Result<()> {
        let request = self
            .cloud
            .ec2
            .revoke_security_group_ingress()
            .group_id(group)
            .set_ip_permissions(permissions(ingress_rules));
        ignore(ErrorKind::NotFound, self.cloud.call("RevokeSecurityGroupIngress", || request.clone().send()).await)
            .map(drop)
    }

    pub(crate) async fn allocate_address(&self) -> Result<Option<String>> {
        let request = self.cloud.ec2.allocate_address().domain(ec2::DomainType::Vpc);
        let request = request.tag_specifications(self.owner_tags.for_ec2(ResourceType::ElasticIp));
        Ok(self.cloud.call("AllocateAddress", || request.clone().send()).await?.allocation_id)
    }

    pub(crate) async fn create_target_group(&self, name: &str, backend: Backend) -> Result<Option<String>> {
        let mut request = self.cloud.elb.create_target_group().name(name).vpc_id(&self.planner.vpc_id);
        request = request.protocol(backend.protocol.name().into()).port(backend.node_port);
        request = request.target_type(elb::TargetTypeEnum::Instance).set_tags(self.owner_tags.for_elb());
        request = request.health_check_interval_seconds(HEALTH_CHECK_INTERVAL);
        request =
            request.healthy_threshold_count(HEALTH_CHECK_THRESHOLD).unhealthy_threshold_count(HEALTH_CHECK_THRESHOLD);
        if let Some(port) = backend.health_port {
            request = request.health_check_protocol(elb::ProtocolEnum::Http).health_check_port(port.to_string());
            request = request.health_check_path("/healthz");
        }
        let reply = self.cloud.call("CreateTargetGroup", || request.clone().send()).await?;
        Ok(reply.target_groups.and_then(|mut created| created.pop()?.target_group_arn))
    }

    /// A refusal does not fail the Service, whose load balancer works either way.
    pub(crate) async fn speed_up_health_checks(&self, group: &str) -> Result<()> {
        let mut request = self.cloud.elb.modify_target_group().target_group_arn(group);
        request = request.health_check_interval_seconds(HEALTH_CHECK_INTERVAL);
        request =
            request.healthy_threshold_count(HEALTH_CHECK_THRESHOLD).unhealthy_threshold_count(HEALTH_CHECK_THRESHOLD);
        match self.cloud.call("ModifyTargetGroup", || request.clone().send()).await {
            Err(error) if error.kind == ErrorKind::Refused => {
                if self.cloud.may_modify_target_groups.replace(false) {
                    tracing::warn!(
                        "existing target groups keep their slow health checks until the next start: {error}"
                    );
                }
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    pub(crate) async fn register_targets(&self, group: &str, instances: &[String]) -> Result<()> {
        for batch in instances.chunks(TARGET_BATCH_SIZE) {
            let request = self.cloud.elb.register_targets().target_group_arn(group).set_targets(targets(batch));
            self.cloud.call("RegisterTargets", || request.clone().send()).await?;
        }
        Ok(())
    }

    pub(crate) async fn deregister_targets(&self, group: &str, instances: &[String]) -> Result<()> {
        for batch in instances.chunks(TARGET_BATCH_SIZE) {
            let request = self.cloud.elb.deregister_targets().target_group_arn(group).set_targets(targets(batch));
            self.cloud.call("DeregisterTargets", || request.clone().send()).await?;
        }
        Ok(())
    }

    /// The load balancer always gets a security group, because one cannot be added later.
    pub(crate) async fn create_load_balancer(&self, new: &NewLoadBalancer) -> Result<Option<String>> {
        let NewLoadBalancer { internet_facing, security_group, addresses, allocated } = new;
        let (scheme, subnets) = match internet_facing {
            true => (elb::LoadBalancerSchemeEnum::InternetFacing, &self.planner.public_subnets),
            false => (elb::LoadBalancerSchemeEnum::Internal, &self.planner.internal_subnets),
        };
        let mut request = self.cloud.elb.create_load_balancer().name(name_for(self.owner_tags.owner_uid()));
        request = request.r#type(elb::LoadBalancerTypeEnum::Network).scheme(scheme).security_groups(security_group);
        request = if addresses.is_empty() {
            request.set_subnets(Some(subnets.clone())).set_tags(self.owner_tags.for_elb())
        } else {
            let mapping = |(subnet, address)| SubnetMapping::builder().subnet_id(subnet).allocation_id(address).build();
            let owner_tags = self
                .owner_tags
                .clone()
                .with(if *allocated { tags::ALLOCATED } else { tags::SUPPLIED }, &addresses.join(" "));
            request
                .set_subnet_mappings(Some(subnets.iter().zip(addresses).map(mapping).collect()))
                .set_tags(owner_tags.for_elb())
        };
        let reply = self.cloud.call("CreateLoadBalancer", || request.clone().send()).await?;
        Ok(reply.load_balancers.and_then(|mut created| created.pop()?.load_balancer_arn))
    }

    pub(crate) async fn set_security_groups(&self, load_balancer: &str, security_group: &str) -> Result<()> {
        let request =
            self.cloud.elb.set_security_groups().load_balancer_arn(load_balancer).security_groups(security_group);
        self.cloud.call("SetSecurityGroups", || request.clone().send()).await.map(drop)
    }

    pub(crate) async fn create_listener(&self, new: &NewListener) -> Result<Option<String>> {
        let NewListener { load_balancer, port, protocol, target_group } = new;
        let request = self
            .cloud
            .elb
            .create_listener()
            .load_balancer_arn(load_balancer)
            .port(*port)
            .protocol(protocol.name().into());
        let request = request.default_actions(forward_to(target_group)).set_tags(self.owner_tags.for_elb());
        let reply = self.cloud.call("CreateListener", || request.clone().send()).await?;
        Ok(reply.listeners.and_then(|mut created| created.pop()?.listener_arn))
    }

    pub(crate) async fn modify_listener(&self, listener: &str, group: &str) -> Result<()> {
        let request = self.cloud.elb.modify_listener().listener_arn(listener).default_actions(forward_to(group));
        self.cloud.call("ModifyListener", || request.clone().send()).await.map(drop)
    }

    pub(crate) async fn delete_listener(&self, listener: &str) -> Result<()> {
        let reply =
            self.cloud.call("DeleteListener", || self.cloud.elb.delete_listener().listener_arn(listener).send());
        ignore(ErrorKind::NotFound, reply.await).map(drop)
    }
}
