//! The tags that Sexton writes, and how each controller's tags name an owner. docs/aws.md has the table.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{self as ec2, Filter, ResourceType};
use aws_sdk_elasticloadbalancingv2::types as elb;

use super::describe::filter;
use crate::decide::owner::Owner;
use crate::decide::resource::{Kind, Resource};
use crate::decide::storage::volume_name_for;

pub(super) type Tags = BTreeMap<String, String>;

const CLUSTER_PREFIX: &str = "kubernetes.io/cluster/";
const SERVICE: &str = "kubernetes.io/service-name";
pub(super) const CLUSTER_UID: &str = "sexton/cluster-uid";
pub(super) const OWNER_UID: &str = "sexton/owner-uid";
pub(super) const FIRST_SEEN: &str = "sexton/first-seen";
pub(super) const RECLAIM_POLICY: &str = "sexton/reclaim-policy";

/// On a load balancer: its allocation ids, separated by spaces. The key says whether Sexton or the user allocated them.
pub(super) const ALLOCATED: &str = "sexton/allocated-addresses";
pub(super) const SUPPLIED: &str = "sexton/supplied-addresses";

const MANAGED_GROUP_DESCRIPTION: &str = "[k8s] Managed SecurityGroup for LoadBalancer";

/// Each of the SDK's crates has a tag type of its own.
pub(super) fn collect<'a>(pairs: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Tags {
    pairs.filter_map(|(key, value)| Some((key?.into(), value.unwrap_or_default().into()))).collect()
}

pub(super) fn from_ec2(tags: &[ec2::Tag]) -> Tags {
    collect(tags.iter().map(|tag| (tag.key(), tag.value())))
}

pub(super) fn cluster_key(cluster: &str) -> String {
    format!("{CLUSTER_PREFIX}{cluster}")
}

/// The tags that all of one owner's resources get as they are created.
#[derive(Clone, Debug)]
pub(crate) struct OwnerTags(Tags);

impl OwnerTags {
    pub(crate) fn new(cluster: &str, cluster_uid: &str, owner_uid: &str) -> Self {
        Self(Tags::new()).with(&cluster_key(cluster), "owned").with(CLUSTER_UID, cluster_uid).with(OWNER_UID, owner_uid)
    }

    pub(crate) fn for_service(self, namespace: &str, name: &str) -> Self {
        self.with(SERVICE, &format!("{namespace}/{name}"))
    }

    pub(super) fn with(mut self, key: &str, value: &str) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }

    pub(super) fn owner_uid(&self) -> &str {
        self.0.get(OWNER_UID).map_or("", String::as_str)
    }

    pub(super) fn for_ec2(&self, kind: ResourceType) -> ec2::TagSpecification {
        let tags = self.0.iter().map(|(key, value)| ec2::Tag::builder().key(key).value(value).build());
        ec2::TagSpecification::builder().resource_type(kind).set_tags(Some(tags.collect())).build()
    }

    pub(super) fn for_elb(&self) -> Option<Vec<elb::Tag>> {
        Some(self.0.iter().map(|(key, value)| elb::Tag::builder().key(key).value(value).build()).collect())
    }

    /// An EC2 filter for the owner's UID. It does not check the cluster, so check each result with [`Self::matches`].
    pub(super) fn owner_filter(&self) -> Filter {
        filter(&format!("tag:{OWNER_UID}"), &[self.owner_uid()])
    }

    /// Whether `tags` name the same cluster and owner.
    pub(super) fn matches(&self, tags: &Tags) -> bool {
        let names_owner = |key: &str| key.starts_with(CLUSTER_PREFIX) || [CLUSTER_UID, OWNER_UID].contains(&key);
        self.0.iter().filter(|(key, _)| names_owner(key)).all(|(key, value)| tags.get(key) == Some(value))
    }
}

/// The fields of a resource from which its owner is read.
#[derive(Clone, Copy)]
pub(super) struct ResourceMetadata<'a> {
    pub(super) cluster: &'a str,
    pub(super) tags: &'a Tags,
    pub(super) name: &'a str,
    pub(super) description: &'a str,
}

impl ResourceMetadata<'_> {
    pub(super) fn resource(self, kind: Kind, id: &str) -> Resource {
        let mut resource = Resource {
            owner: self.owner(kind),
            cluster_uid: self.tag(CLUSTER_UID).map(Into::into),
            first_seen: self.tag(FIRST_SEEN).and_then(|time| time.parse().ok()),
            ..Resource::new(kind, id)
        };
        let mut clusters = self.tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_PREFIX));
        resource.hold_if(clusters.any(|name| name != self.cluster), "it is tagged for another cluster too");
        if let Some(Owner::ProviderService { load_balancer: Some(name), .. }) = &resource.owner {
            let is_generated =
                name.len() == 32 && name.starts_with('a') && name.bytes().all(|byte| byte.is_ascii_hexdigit());
            resource.hold_if(!is_generated, "its name is not one that the cloud provider gives");
        }
        resource.hold_if(self.tag(RECLAIM_POLICY) == Some("Retain"), "its reclaim policy is Retain");
        resource
    }

    fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Alone this proves nothing: installers put it on node security groups, API balancers and NAT addresses.
    fn is_owned(&self) -> bool {
        self.tag(&cluster_key(self.cluster)) == Some("owned")
    }

    fn owner(self, kind: Kind) -> Option<Owner> {
        let owner_uid = self.tag(OWNER_UID).filter(|_| self.is_owned() && self.tag(CLUSTER_UID).is_some());
        match (kind, owner_uid, self.tag("elbv2.k8s.aws/cluster")) {
            (Kind::Volume, Some(uid), _) => Some(Owner::Claim { volume: volume_name_for(uid) }),
            (Kind::Volume, None, _) => {
                let volume = self.tag("CSIVolumeName").filter(|name| self.is_owned() && name.starts_with("pvc-"))?;
                Some(Owner::Claim { volume: volume.into() })
            }
            (_, Some(uid), _) => {
                Some(Owner::SextonService { uid: uid.into(), path: self.tag(SERVICE).and_then(parse_path) })
            }
            (Kind::Address, None, _) => None,
            (_, None, Some(cluster)) => self.controller_owner().filter(|_| cluster == self.cluster),
            (_, None, None) => self.provider_owner(kind),
        }
    }

    fn controller_owner(self) -> Option<Owner> {
        let gateway = self.tag("gateway.k8s.aws.alb/stack").or(self.tag("gateway.k8s.aws.nlb/stack"));
        if self.tag("elbv2.k8s.aws/resource") == Some("backend-sg") {
            Some(Owner::Untracked { what: "aws-load-balancer-controller".into() })
        } else if let Some(stack) = gateway {
            Some(Owner::Untracked { what: format!("Gateway {stack}") })
        } else if let Some(stack) = self.tag("service.k8s.aws/stack") {
            Some(Owner::ControllerService { path: parse_path(stack)? })
        } else {
            let stack = self.tag("ingress.k8s.aws/stack")?;
            Some(match stack.contains('/') {
                true => Owner::Ingress { path: parse_path(stack)? },
                false => Owner::IngressGroup { name: stack.into() },
            })
        }
    }

    fn provider_owner(self, kind: Kind) -> Option<Owner> {
        let has_legacy_tag =
            !self.tags.contains_key(&cluster_key(self.cluster)) && self.tag("KubernetesCluster") == Some(self.cluster);
        if !self.is_owned() && !has_legacy_tag {
            return None;
        }
        let (service, load_balancer) = match kind {
            Kind::SecurityGroup if self.description == MANAGED_GROUP_DESCRIPTION => return Some(Owner::LoadBalancers),
            Kind::SecurityGroup => {
                (self.description.strip_suffix(')')?.rsplit_once('(')?.1, Some(self.name.strip_prefix("k8s-elb-")?))
            }
            _ => (self.tag(SERVICE)?, kind.is_load_balancer().then_some(self.name)),
        };
        Some(Owner::ProviderService { path: parse_path(service)?, load_balancer: load_balancer.map(Into::into) })
    }
}

/// Accepts only a valid `namespace/name`. Any other text names no object, so its owner would always look deleted.
fn parse_path(text: &str) -> Option<String> {
    let is_name = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte))
    };
    text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name)).map(|_| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BALANCER: &str = "a0123456789abcdef0123456789abcde";

    #[test]
    fn only_a_complete_set_of_tags_gives_an_owner() {
        use Kind::{Address, LoadBalancer, SecurityGroup, TargetGroup, Volume};
        let (classic, about) = (format!("k8s-elb-{BALANCER}"), "Security group for Kubernetes ELB x (ns/web)");
        let table = [
            (LoadBalancer, "OWNED SERVICE=ns/web", BALANCER, "", Some("Service ns/web")),
            (LoadBalancer, "KubernetesCluster=lab SERVICE=ns/web", BALANCER, "", Some("Service ns/web")),
            (LoadBalancer, "OWNED SERVICE=ns/web", "by-hand", "", Some("held Service ns/web")),
            (
                LoadBalancer,
                "OWNED SERVICE=ns/web kubernetes.io/cluster/b=shared",
                BALANCER,
                "",
                Some("held Service ns/web"),
            ),
            (LoadBalancer, "OWNED", BALANCER, "", None),
            (LoadBalancer, "OWNED SERVICE=web", BALANCER, "", None),
            (LoadBalancer, "OWNED SERVICE=ns/..", BALANCER, "", None),
            (LoadBalancer, "kubernetes.io/cluster/lab=shared KubernetesCluster=lab SERVICE=ns/web", BALANCER, "", None),
            (LoadBalancer, "kubernetes.io/cluster/lab-2=owned SERVICE=ns/web", BALANCER, "", None),
            (TargetGroup, "OWNED SERVICE=ns/web", "any", "", Some("Service ns/web")),
            (SecurityGroup, "OWNED", &classic, about, Some("Service ns/web")),
            (SecurityGroup, "OWNED SERVICE=ns/web", "nodes", about, None),
            (SecurityGroup, "OWNED", "any", MANAGED_GROUP_DESCRIPTION, Some("its load balancers")),
            (SecurityGroup, "", "any", MANAGED_GROUP_DESCRIPTION, None),
            (LoadBalancer, "elbv2.k8s.aws/cluster=lab service.k8s.aws/stack=ns/web", "", "", Some("Service ns/web")),
            (LoadBalancer, "elbv2.k8s.aws/cluster=lab ingress.k8s.aws/stack=ns/web", "", "", Some("Ingress ns/web")),
            (LoadBalancer, "elbv2.k8s.aws/cluster=lab ingress.k8s.aws/stack=shop", "", "", Some("Ingress group shop")),
            (LoadBalancer, "elbv2.k8s.aws/cluster=lab gateway.k8s.aws.alb/stack=a/b", "", "", Some("Gateway a/b")),
            (LoadBalancer, "elbv2.k8s.aws/cluster=lab", "", "", None),
            (
                LoadBalancer,
                "elbv2.k8s.aws/cluster=b service.k8s.aws/stack=ns/web OWNED SERVICE=ns/web",
                BALANCER,
                "",
                None,
            ),
            (Address, "OWNED sexton/cluster-uid=c sexton/owner-uid=u", "", "", Some("Service u")),
            (Address, "sexton/cluster-uid=c sexton/owner-uid=u", "", "", None),
            (Address, "OWNED SERVICE=ns/web", "", "", None),
            (Volume, "OWNED sexton/cluster-uid=c sexton/owner-uid=u", "", "", Some("PersistentVolume pvc-u")),
            (Volume, "OWNED CSIVolumeName=pvc-u", "", "", Some("PersistentVolume pvc-u")),
            (
                Volume,
                "OWNED CSIVolumeName=pvc-u sexton/reclaim-policy=Retain",
                "",
                "",
                Some("held PersistentVolume pvc-u"),
            ),
            (Volume, "ebs.csi.aws.com/cluster=true CSIVolumeName=pvc-u", "", "", None),
            (Volume, "OWNED", "", "", None),
        ];
        for (kind, text, name, description, expected) in table {
            let text = text.replace("OWNED", "kubernetes.io/cluster/lab=owned").replace("SERVICE", SERVICE);
            let tags = collect(text.split(' ').map(|pair| pair.split_once('=').unzip()));
            let Resource { owner, hold, .. } =
                ResourceMetadata { cluster: "lab", tags: &tags, name, description }.resource(kind, "");
            let found = owner.map(|owner| format!("{}{owner}", hold.map_or("", |_| "held ")));
            assert_eq!(found.as_deref(), expected, "{kind} {text}");
        }
    }
}
