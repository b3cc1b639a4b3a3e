//! Deletes one resource, or tags it with the time at which it was first seen. "Not found" counts as success.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{IpPermission, IpRange};
use jiff::Timestamp;
use sexton_cloud::cloud::{Error, ErrorKind, Result, ignore};
use sexton_cloud::decide::resource::Resource;

use super::{Aws, tags};
use crate::profile::{
    ADDRESS, CLASSIC_LOAD_BALANCER, INTERFACE, LOAD_BALANCER, RULE, SECURITY_GROUP, TARGET_GROUP, VOLUME,
};

pub(super) const PROTECTED: &str = "it has deletion protection";

/// A rule of another security group, reduced to its reference to a group that is to be deleted.
struct ReferencingRule {
    group: String,
    is_egress: bool,
    permission: IpPermission,
}

/// The network interfaces and rules that block the deletion of some security groups.
#[derive(Default)]
pub(crate) struct SecurityGroupDependencies {
    attached: BTreeSet<String>,
    rules: BTreeMap<String, Vec<ReferencingRule>>,
}

impl Aws {
    pub(super) async fn group_dependencies(&self, groups: &[String]) -> Result<SecurityGroupDependencies> {
        let mut dependencies = SecurityGroupDependencies::default();
        if groups.is_empty() {
            return Ok(dependencies);
        }
        let interfaces = self.interfaces_with(groups).await?;
        dependencies.attached =
            interfaces.iter().flat_map(|each| each.groups()).filter_map(|each| each.group_id.clone()).collect();
        for group in self.security_groups(None).await? {
            let Some(id) = group.group_id() else { continue };
            let ingress = group.ip_permissions().iter().map(|rule| (false, rule));
            for (is_egress, rule) in ingress.chain(group.ip_permissions_egress().iter().map(|rule| (true, rule))) {
                for pair in rule.user_id_group_pairs() {
                    let Some(referenced) =
                        pair.group_id.as_ref().filter(|named| *named != id && groups.contains(named))
                    else {
                        continue;
                    };
                    // Outside the default VPC, a group's name is refused.
                    let mut pair = pair.clone();
                    pair.group_name = None;
                    let permission = IpPermission::builder().set_ip_protocol(rule.ip_protocol.clone());
                    let permission = permission.set_from_port(rule.from_port).set_to_port(rule.to_port);
                    let permission = permission.user_id_group_pairs(pair).build();
                    dependencies.rules.entry(referenced.clone()).or_default().push(ReferencingRule {
                        group: id.into(),
                        is_egress,
                        permission,
                    });
                }
            }
        }
        Ok(dependencies)
    }

    /// `dependencies` must cover the resource if it is a security group.
    pub(super) async fn delete_resource(
        &self,
        resource: &Resource,
        dependencies: &SecurityGroupDependencies,
    ) -> Result<()> {
        let (kind, id) = (resource.kind, &resource.id);
        let outcome = match kind {
            LOAD_BALANCER if self.is_protected(id).await? => {
                Err(Error::new(ErrorKind::Protected, format!("{id}: {PROTECTED}")))
            }
            LOAD_BALANCER => {
                let request = self.elb.delete_load_balancer().load_balancer_arn(id);
                self.call("DeleteLoadBalancer", || request.clone().send()).await.map(drop)
            }
            CLASSIC_LOAD_BALANCER => {
                let request = self.classic.delete_load_balancer().load_balancer_name(id);
                self.call("DeleteLoadBalancer", || request.clone().send()).await.map(drop)
            }
            TARGET_GROUP => {
                let request = self.elb.delete_target_group().target_group_arn(id);
                self.call("DeleteTargetGroup", || request.clone().send()).await.map(drop)
            }
            RULE => self.revoke_rule(resource).await,
            INTERFACE => {
                let request = self.ec2.delete_network_interface().network_interface_id(id);
                self.call("DeleteNetworkInterface", || request.clone().send()).await.map(drop)
            }
            SECURITY_GROUP => self.delete_security_group(id, dependencies).await,
            ADDRESS => self.release_address(id).await,
            VOLUME => self.call("DeleteVolume", || self.ec2.delete_volume().volume_id(id).send()).await.map(drop),
            _ => Err(Error::new(ErrorKind::Refused, format!("AWS has no kind {kind}"))),
        };
        if ignore(ErrorKind::NotFound, outcome)?.is_some() {
            tracing::info!(%kind, id = %sexton_runtime::printable(id), "deleted");
        }
        Ok(())
    }

    async fn revoke_rule(&self, Resource { detail, .. }: &Resource) -> Result<()> {
        let text = |field: &str| detail[field].as_str().map(String::from);
        let port = |field: &str| detail[field].as_i64().and_then(|port| port.try_into().ok());
        let rule = IpPermission::builder().set_ip_protocol(text("protocol"));
        let rule = rule.set_from_port(port("from")).set_to_port(port("to"));
        let rule =
            rule.ip_ranges(IpRange::builder().set_cidr_ip(text("cidr")).set_description(text("description")).build());
        let request = self.ec2.revoke_security_group_ingress().set_group_id(text("group")).ip_permissions(rule.build());
        self.call("RevokeSecurityGroupIngress", || request.clone().send()).await.map(drop)
    }

    async fn delete_security_group(&self, id: &str, dependencies: &SecurityGroupDependencies) -> Result<()> {
        // While anything has the group, the rules that name it still let traffic through.
        if dependencies.attached.contains(id) {
            return Err(Error::new(ErrorKind::InUse, format!("a network interface still has {id}")));
        }
        for ReferencingRule { group, is_egress, permission } in dependencies.rules.get(id).into_iter().flatten() {
            let outcome = if *is_egress {
                let request =
                    self.ec2.revoke_security_group_egress().group_id(group).ip_permissions(permission.clone());
                self.call("RevokeSecurityGroupEgress", || request.clone().send()).await.map(drop)
            } else {
                let request =
                    self.ec2.revoke_security_group_ingress().group_id(group).ip_permissions(permission.clone());
                self.call("RevokeSecurityGroupIngress", || request.clone().send()).await.map(drop)
            };
            ignore(ErrorKind::NotFound, outcome)?;
        }
        self.call("DeleteSecurityGroup", || self.ec2.delete_security_group().group_id(id).send()).await.map(drop)
    }

    async fn release_address(&self, id: &str) -> Result<()> {
        match self.call("ReleaseAddress", || self.ec2.release_address().allocation_id(id).send()).await {
            // AWS gives this code both for an address that is already released and for one that a load balancer still
            // holds.
            Err(mut error) if error.code == "AuthFailure" => {
                let remains = self.addresses().await?.iter().any(|address| address.allocation_id() == Some(id));
                error.kind = if remains { ErrorKind::InUse } else { ErrorKind::NotFound };
                Err(error)
            }
            outcome => outcome.map(drop),
        }
    }

    /// Tags a resource that has no creation time, so that a later sweep can tell its age. An empty value erases the
    /// date, and needs no further permission.
    pub(super) async fn tag_first_seen(
        &self,
        Resource { kind, id, .. }: &Resource,
        time: Option<Timestamp>,
    ) -> Result<()> {
        let value = time.map(|time| format!("{time:.3}")).unwrap_or_default();
        let outcome = match *kind {
            TARGET_GROUP | LOAD_BALANCER => {
                let tag = aws_sdk_elasticloadbalancingv2::types::Tag::builder().key(tags::FIRST_SEEN);
                let request = self.elb.add_tags().resource_arns(id).tags(tag.value(value).build());
                self.call("AddTags", || request.clone().send()).await.map(drop)
            }
            _ => self.tag(id, tags::FIRST_SEEN, &value).await,
        };
        ignore(ErrorKind::NotFound, outcome).map(drop)
    }

    pub(super) async fn tag(&self, id: &str, key: &str, value: &str) -> Result<()> {
        let request =
            self.ec2.create_tags().resources(id).tags(aws_sdk_ec2::types::Tag::builder().key(key).value(value).build());
        self.call("CreateTags", || request.clone().send()).await.map(drop)
    }
}
