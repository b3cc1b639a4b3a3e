//! Deleting one resource, and dating one that may be deleted later. "Not found" is success.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::IpPermission;
use jiff::Timestamp;

use super::error::allow;
use super::{Cause, Cloud, Error, Result, marks};
use crate::decide::resource::Kind;

pub(super) const PROTECTED: &str = "it has deletion protection";

/// One rule of another security group, cut down to the part that names a doomed one.
struct Rule {
    group: String,
    is_egress: bool,
    permission: IpPermission,
}

/// What keeps some security groups from being deleted.
#[derive(Default)]
pub(crate) struct Ties {
    attached: BTreeSet<String>,
    rules: BTreeMap<String, Vec<Rule>>,
}

impl Cloud {
    pub(crate) async fn ties(&self, groups: &[String]) -> Result<Ties> {
        let mut ties = Ties::default();
        if groups.is_empty() {
            return Ok(ties);
        }
        let interfaces = self.interfaces(groups).await?;
        ties.attached =
            interfaces.iter().flat_map(|each| each.groups()).filter_map(|each| each.group_id.clone()).collect();
        for group in self.security_groups(None).await? {
            let Some(id) = group.group_id() else { continue };
            let ingress = group.ip_permissions().iter().map(|rule| (false, rule));
            for (is_egress, rule) in ingress.chain(group.ip_permissions_egress().iter().map(|rule| (true, rule))) {
                for pair in rule.user_id_group_pairs() {
                    let Some(doomed) = pair.group_id.as_ref().filter(|named| *named != id && groups.contains(named))
                    else {
                        continue;
                    };
                    // Outside the default VPC, a group's name is refused.
                    let mut pair = pair.clone();
                    pair.group_name = None;
                    let permission = IpPermission::builder().set_ip_protocol(rule.ip_protocol.clone());
                    let permission = permission.set_from_port(rule.from_port).set_to_port(rule.to_port);
                    let permission = permission.user_id_group_pairs(pair).build();
                    ties.rules.entry(doomed.clone()).or_default().push(Rule {
                        group: id.into(),
                        is_egress,
                        permission,
                    });
                }
            }
        }
        Ok(ties)
    }

    /// `ties` must cover `id` if it is a security group.
    pub(crate) async fn delete(&self, kind: Kind, id: &str, ties: &Ties) -> Result<()> {
        let outcome = match kind {
            Kind::Balancer if self.is_protected(id).await? => {
                Err(Error::new(Cause::Protected, format!("{id}: {PROTECTED}")))
            }
            Kind::Balancer => {
                let request = self.elb.delete_load_balancer().load_balancer_arn(id);
                self.call("DeleteLoadBalancer", || request.clone().send()).await.map(drop)
            }
            Kind::ClassicBalancer => {
                let request = self.classic.delete_load_balancer().load_balancer_name(id);
                self.call("DeleteLoadBalancer", || request.clone().send()).await.map(drop)
            }
            Kind::TargetGroup => {
                let request = self.elb.delete_target_group().target_group_arn(id);
                self.call("DeleteTargetGroup", || request.clone().send()).await.map(drop)
            }
            Kind::SecurityGroup => self.delete_security_group(id, ties).await,
            Kind::Address => self.release(id).await,
            Kind::Volume => self.call("DeleteVolume", || self.ec2.delete_volume().volume_id(id).send()).await.map(drop),
        };
        if allow(Cause::NotFound, outcome)?.is_some() {
            tracing::info!(%kind, id = %sexton_runtime::printable(id), "deleted");
        }
        Ok(())
    }

    async fn delete_security_group(&self, id: &str, ties: &Ties) -> Result<()> {
        // While anything has the group, the rules that name it still let traffic through.
        if ties.attached.contains(id) {
            return Err(Error::new(Cause::InUse, format!("a network interface still has {id}")));
        }
        for Rule { group, is_egress, permission } in ties.rules.get(id).into_iter().flatten() {
            let outcome = if *is_egress {
                let request =
                    self.ec2.revoke_security_group_egress().group_id(group).ip_permissions(permission.clone());
                self.call("RevokeSecurityGroupEgress", || request.clone().send()).await.map(drop)
            } else {
                let request =
                    self.ec2.revoke_security_group_ingress().group_id(group).ip_permissions(permission.clone());
                self.call("RevokeSecurityGroupIngress", || request.clone().send()).await.map(drop)
            };
            allow(Cause::NotFound, outcome)?;
        }
        self.call("DeleteSecurityGroup", || self.ec2.delete_security_group().group_id(id).send()).await.map(drop)
    }

    async fn release(&self, id: &str) -> Result<()> {
        match self.call("ReleaseAddress", || self.ec2.release_address().allocation_id(id).send()).await {
            // This stands for an address that is already someone else's, or that a balancer has yet to let go of.
            Err(mut error) if error.code == "AuthFailure" => {
                let remains = self.addresses().await?.iter().any(|address| address.allocation_id() == Some(id));
                error.cause = if remains { Cause::InUse } else { Cause::NotFound };
                Err(error)
            }
            outcome => outcome.map(drop),
        }
    }

    /// Gives a resource without a creation time a moment to count its age from.
    pub(crate) async fn mark_first_seen(&self, kind: Kind, id: &str, now: Timestamp) -> Result<()> {
        let outcome = match kind {
            Kind::TargetGroup | Kind::Balancer => {
                let tag = aws_sdk_elasticloadbalancingv2::types::Tag::builder().key(marks::FIRST_SEEN);
                let request = self.elb.add_tags().resource_arns(id).tags(tag.value(format!("{now:.3}")).build());
                self.call("AddTags", || request.clone().send()).await.map(drop)
            }
            _ => self.tag(id, marks::FIRST_SEEN, &format!("{now:.3}")).await,
        };
        allow(Cause::NotFound, outcome).map(drop)
    }

    pub(super) async fn tag(&self, id: &str, key: &str, value: &str) -> Result<()> {
        let request =
            self.ec2.create_tags().resources(id).tags(aws_sdk_ec2::types::Tag::builder().key(key).value(value).build());
        self.call("CreateTags", || request.clone().send()).await.map(drop)
    }
}
