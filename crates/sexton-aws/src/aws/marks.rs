//! How each controller's tags, names and descriptions name an owner. docs/aws.md has the table.

use sexton_cloud::decide::owner::{Owner, ServiceMaker, is_short_uid, parse_path};
use sexton_cloud::decide::resource::{Kind, Resource, Role};
use sexton_cloud::decide::storage::volume_name_for;

use super::tags::{CLUSTER_PREFIX, CLUSTER_UID, FIRST_SEEN, OWNER_UID, RECLAIM_POLICY, SERVICE, Tags, cluster_key};
use crate::profile::{ADDRESS, INTERFACE, SECURITY_GROUP, VOLUME, is_instance_id};

/// The tags whose value is a cluster's name.
pub(super) const LEGACY_CLUSTER: &str = "KubernetesCluster";
pub(super) const AUTO_MODE_CLUSTER: &str = "eks:eks-cluster-name";
pub(super) const NODE_GROUP_CLUSTER: &str = "eks:cluster-name";
const CONTROLLER_CLUSTER: &str = "elbv2.k8s.aws/cluster";
pub(super) const CNI_CLUSTER: &str = "cluster.k8s.amazonaws.com/name";
const DRIVER_CLUSTER: &str = "ebs.csi.aws.com/cluster-name";
const CLUSTER_NAME_TAGS: [&str; 6] =
    [LEGACY_CLUSTER, AUTO_MODE_CLUSTER, NODE_GROUP_CLUSTER, CONTROLLER_CLUSTER, CNI_CLUSTER, DRIVER_CLUSTER];

const MANAGED_GROUP_DESCRIPTION: &str = "[k8s] Managed SecurityGroup for LoadBalancer";
const TYPE_ANNOTATION: &str = "service.beta.kubernetes.io/aws-load-balancer-type";

/// cloud-provider-aws.
pub(super) const PROVIDER: ServiceMaker =
    ServiceMaker { finalizers: &["service.kubernetes.io/load-balancer-cleanup"], annotations: &[] };

/// aws-load-balancer-controller, which also serves a NodePort Service with one of these annotations.
const CONTROLLER: ServiceMaker = ServiceMaker {
    finalizers: &["service.k8s.aws/resources"],
    annotations: &[(TYPE_ANNOTATION, "nlb-ip"), (TYPE_ANNOTATION, "external")],
};

const AUTO_MODE: ServiceMaker = ServiceMaker { finalizers: &["service.eks.amazonaws.com/resources"], ..CONTROLLER };

/// The fields of a resource from which its owner is read.
#[derive(Clone, Copy)]
pub(super) struct Marks<'a> {
    pub(super) cluster: &'a str,
    pub(super) tags: &'a Tags,
    pub(super) name: &'a str,
    pub(super) description: &'a str,
}

impl<'a> Marks<'a> {
    pub(super) fn resource(self, kind: Kind, id: &str) -> Resource {
        let mut resource = Resource {
            owners: Vec::from_iter(self.owner(kind)),
            names_cluster: self.is_owned() || self.has_name_tag(),
            is_made_by_sexton: self.sexton_owner_uid().is_some() && kind != INTERFACE,
            cluster_uid: self.tag(CLUSTER_UID).map(Into::into),
            first_seen: self.tag(FIRST_SEEN).and_then(|time| time.parse().ok()),
            ..Resource::new(kind, id)
        };
        resource.hold_if(self.names_another_cluster(), "it is tagged for another cluster too");
        if let [Owner::Service { short_uid: Some(name), .. }] = &resource.owners[..] {
            resource.hold_if(!is_short_uid(name), "its name is not one that the cloud provider gives");
        }
        resource.hold_if(self.tag(RECLAIM_POLICY) == Some("Retain"), "its reclaim policy is Retain");
        resource
    }

    pub(super) fn names_another_cluster(self) -> bool {
        let keyed = self.tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_PREFIX));
        keyed.chain(CLUSTER_NAME_TAGS.into_iter().filter_map(|key| self.tag(key))).any(|name| name != self.cluster)
    }

    pub(super) fn tag(self, key: &str) -> Option<&'a str> {
        self.tags.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Alone this proves nothing: installers put it on node security groups, API balancers and NAT addresses.
    fn is_owned(self) -> bool {
        self.tag(&cluster_key(self.cluster)) == Some("owned")
    }

    /// The same, or the tag that older clusters have in its place.
    fn is_owned_or_legacy(self) -> bool {
        self.is_owned()
            || !self.tags.contains_key(&cluster_key(self.cluster)) && self.tag(LEGACY_CLUSTER) == Some(self.cluster)
    }

    fn has_name_tag(self) -> bool {
        CLUSTER_NAME_TAGS.into_iter().any(|key| self.tag(key) == Some(self.cluster))
    }

    /// Whether the cluster owns or shares it, as it does its nodes and their security groups.
    pub(super) fn is_in_cluster(self) -> bool {
        self.tags.contains_key(&cluster_key(self.cluster)) || self.has_name_tag()
    }

    /// The instance that the VPC CNI made this interface for.
    pub(super) fn cni_instance(self) -> Option<&'a str> {
        let instance = self.tag("node.k8s.amazonaws.com/instance_id").filter(|id| is_instance_id(id));
        instance.filter(|id| self.description.strip_prefix("aws-K8S-") == Some(id))
    }

    fn sexton_owner_uid(self) -> Option<&'a str> {
        self.tag(OWNER_UID).filter(|_| self.is_owned() && self.tag(CLUSTER_UID).is_some())
    }

    fn owner(self, kind: Kind) -> Option<Owner> {
        match (kind, self.sexton_owner_uid()) {
            // Its owner is an instance, whose state is not among the marks.
            (INTERFACE, _) => None,
            (VOLUME, Some(uid)) => Some(Owner::Claim { volume: volume_name_for(uid) }),
            (VOLUME, None) => {
                let name = self.tag("CSIVolumeName").or(self.tag("kubernetes.io/created-for/pv/name"));
                let volume = name.filter(|name| self.is_owned_or_legacy() && name.starts_with("pvc-"))?;
                Some(Owner::Claim { volume: volume.into() })
            }
            (_, Some(uid)) => {
                Some(Owner::SextonService { uid: uid.into(), path: self.tag(SERVICE).and_then(parse_path) })
            }
            (ADDRESS, None) => None,
            _ => match (self.tag(AUTO_MODE_CLUSTER), self.tag(CONTROLLER_CLUSTER)) {
                (Some(name), _) => self.stack_owner(&AUTO_MODE, "eks.amazonaws.com").filter(|_| name == self.cluster),
                (_, Some(name)) => self.controller_owner().filter(|_| name == self.cluster),
                _ => self.provider_owner(kind),
            },
        }
    }

    fn controller_owner(self) -> Option<Owner> {
        let gateway = self.tag("gateway.k8s.aws.alb/stack").or(self.tag("gateway.k8s.aws.nlb/stack"));
        if self.tag("elbv2.k8s.aws/resource") == Some("backend-sg") {
            Some(Owner::Untracked { what: "aws-load-balancer-controller".into() })
        } else if let Some(stack) = gateway {
            Some(Owner::Untracked { what: format!("Gateway {stack}") })
        } else {
            self.stack_owner(&CONTROLLER, "k8s.aws")
        }
    }

    fn stack_owner(self, maker: &'static ServiceMaker, domain: &str) -> Option<Owner> {
        if let Some(stack) = self.tag(&format!("service.{domain}/stack")) {
            return Some(Owner::Service { maker, path: Some(parse_path(stack)?), short_uid: None });
        }
        let stack = self.tag(&format!("ingress.{domain}/stack"))?;
        Some(match stack.contains('/') {
            true => Owner::Ingress { path: parse_path(stack)? },
            false => Owner::IngressGroup { name: stack.into() },
        })
    }

    fn provider_owner(self, kind: Kind) -> Option<Owner> {
        let (service, load_balancer) = match kind {
            _ if !self.is_owned_or_legacy() => return None,
            SECURITY_GROUP if self.description == MANAGED_GROUP_DESCRIPTION => return Some(Owner::LoadBalancers),
            SECURITY_GROUP => {
                (self.description.strip_suffix(')')?.rsplit_once('(')?.1, Some(self.name.strip_prefix("k8s-elb-")?))
            }
            _ => (self.tag(SERVICE)?, (kind.role == Role::LoadBalancer).then_some(self.name)),
        };
        Some(Owner::Service {
            maker: &PROVIDER,
            path: Some(parse_path(service)?),
            short_uid: load_balancer.map(Into::into),
        })
    }
}

/// The name of the NLB for which cloud-provider-aws added a rule with this description to the nodes' security group.
pub(super) fn load_balancer_of_rule(description: &str) -> Option<&str> {
    let (purpose, name) = description.strip_prefix("kubernetes.io/rule/nlb/")?.split_once('=')?;
    (matches!(purpose, "client" | "health") && is_short_uid(name)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::tags::collect;
    use crate::profile::{LOAD_BALANCER, TARGET_GROUP};

    const BALANCER: &str = "a0123456789abcdef0123456789abcde";

    #[test]
    fn only_a_complete_set_of_tags_gives_an_owner() {
        let (classic, about) = (format!("k8s-elb-{BALANCER}"), "Security group for Kubernetes ELB x (ns/web)");
        let table = [
            (LOAD_BALANCER, "OWNED SERVICE=ns/web", BALANCER, "", Some("Service ns/web")),
            (LOAD_BALANCER, "KubernetesCluster=lab SERVICE=ns/web", BALANCER, "", Some("Service ns/web")),
            (LOAD_BALANCER, "OWNED SERVICE=ns/web", "by-hand", "", Some("held Service ns/web")),
            (
                LOAD_BALANCER,
                "OWNED SERVICE=ns/web kubernetes.io/cluster/b=shared",
                BALANCER,
                "",
                Some("held Service ns/web"),
            ),
            (LOAD_BALANCER, "OWNED", BALANCER, "", None),
            (LOAD_BALANCER, "OWNED SERVICE=web", BALANCER, "", None),
            (LOAD_BALANCER, "OWNED SERVICE=ns/..", BALANCER, "", None),
            (
                LOAD_BALANCER,
                "kubernetes.io/cluster/lab=shared KubernetesCluster=lab SERVICE=ns/web",
                BALANCER,
                "",
                None,
            ),
            (LOAD_BALANCER, "kubernetes.io/cluster/lab-2=owned SERVICE=ns/web", BALANCER, "", None),
            (TARGET_GROUP, "OWNED SERVICE=ns/web", "any", "", Some("Service ns/web")),
            (SECURITY_GROUP, "OWNED", &classic, about, Some("Service ns/web")),
            (SECURITY_GROUP, "OWNED SERVICE=ns/web", "nodes", about, None),
            (SECURITY_GROUP, "OWNED", "any", MANAGED_GROUP_DESCRIPTION, Some("its load balancers")),
            (SECURITY_GROUP, "", "any", MANAGED_GROUP_DESCRIPTION, None),
            (LOAD_BALANCER, "elbv2.k8s.aws/cluster=lab service.k8s.aws/stack=ns/web", "", "", Some("Service ns/web")),
            (LOAD_BALANCER, "elbv2.k8s.aws/cluster=lab ingress.k8s.aws/stack=ns/web", "", "", Some("Ingress ns/web")),
            (LOAD_BALANCER, "elbv2.k8s.aws/cluster=lab ingress.k8s.aws/stack=shop", "", "", Some("Ingress group shop")),
            (LOAD_BALANCER, "elbv2.k8s.aws/cluster=lab gateway.k8s.aws.alb/stack=a/b", "", "", Some("Gateway a/b")),
            (LOAD_BALANCER, "elbv2.k8s.aws/cluster=lab", "", "", None),
            (
                LOAD_BALANCER,
                "elbv2.k8s.aws/cluster=b service.k8s.aws/stack=ns/web OWNED SERVICE=ns/web",
                BALANCER,
                "",
                None,
            ),
            (ADDRESS, "OWNED sexton/cluster-uid=c sexton/owner-uid=u", "", "", Some("Service u")),
            (ADDRESS, "sexton/cluster-uid=c sexton/owner-uid=u", "", "", None),
            (ADDRESS, "OWNED SERVICE=ns/web", "", "", None),
            (VOLUME, "OWNED sexton/cluster-uid=c sexton/owner-uid=u", "", "", Some("PersistentVolume pvc-u")),
            (VOLUME, "OWNED CSIVolumeName=pvc-u", "", "", Some("PersistentVolume pvc-u")),
            (
                VOLUME,
                "OWNED CSIVolumeName=pvc-u sexton/reclaim-policy=Retain",
                "",
                "",
                Some("held PersistentVolume pvc-u"),
            ),
            (VOLUME, "ebs.csi.aws.com/cluster=true CSIVolumeName=pvc-u", "", "", None),
            (VOLUME, "OWNED", "", "", None),
            (VOLUME, "OWNED kubernetes.io/created-for/pv/name=pvc-u", "", "", Some("PersistentVolume pvc-u")),
            (
                VOLUME,
                "KubernetesCluster=lab kubernetes.io/created-for/pv/name=pvc-u",
                "",
                "",
                Some("PersistentVolume pvc-u"),
            ),
            (VOLUME, "OWNED kubernetes.io/created-for/pv/name=by-hand", "", "", None),
            (VOLUME, "OWNED CSIVolumeName=other-u kubernetes.io/created-for/pv/name=pvc-u", "", "", None),
            (
                LOAD_BALANCER,
                "eks:eks-cluster-name=lab service.eks.amazonaws.com/stack=ns/web",
                "",
                "",
                Some("Service ns/web"),
            ),
            (
                TARGET_GROUP,
                "eks:eks-cluster-name=lab ingress.eks.amazonaws.com/stack=ns/web",
                "",
                "",
                Some("Ingress ns/web"),
            ),
            (LOAD_BALANCER, "eks:eks-cluster-name=b ingress.eks.amazonaws.com/stack=ns/web", "", "", None),
            (SECURITY_GROUP, "eks:eks-cluster-name=lab", "", "", None),
            (
                LOAD_BALANCER,
                "eks:eks-cluster-name=lab elbv2.k8s.aws/cluster=b service.eks.amazonaws.com/stack=ns/web",
                "",
                "",
                Some("held Service ns/web"),
            ),
        ];
        for (kind, text, name, description, expected) in table {
            let text = text.replace("OWNED", "kubernetes.io/cluster/lab=owned").replace("SERVICE", SERVICE);
            let tags = collect(text.split(' ').map(|pair| pair.split_once('=').unzip()));
            let Resource { owners, hold, .. } =
                Marks { cluster: "lab", tags: &tags, name, description }.resource(kind, "");
            let found = owners.first().map(|owner| format!("{}{owner}", hold.map_or("", |_| "held ")));
            assert_eq!(found.as_deref(), expected, "{kind} {text}");
        }
    }
}
