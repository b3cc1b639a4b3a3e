//! What a cloud resource was made for, and whether the cluster still has that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Service};
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{balancing, has_finalizer};

const PROVIDER_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const CONTROLLER_FINALIZER: &str = "service.k8s.aws/resources";
const GROUP_FINALIZER_PREFIX: &str = "group.ingress.k8s.aws/";
const GROUP_ANNOTATION: &str = "alb.ingress.kubernetes.io/group.name";

/// Each `path` is `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Made by Sexton.
    OurService {
        uid: String,
        path: Option<String>,
    },
    /// Made by the cloud provider. A balancer's name comes from the Service's UID.
    ProviderService {
        path: String,
        balancer: Option<String>,
    },
    /// Made by aws-load-balancer-controller, as are the next two.
    ControllerService {
        path: String,
    },
    Ingress {
        path: String,
    },
    IngressGroup {
        name: String,
    },
    /// Whichever balancers use it.
    Balancers,
    /// Something whose life a sweep cannot follow.
    Untracked {
        what: String,
    },
    /// The claim whose volume has this name, or any PersistentVolume with the resource's id.
    Claim {
        volume: String,
    },
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OurService { uid, path } => write!(f, "Service {}", path.as_ref().unwrap_or(uid)),
            Self::ProviderService { path, .. } | Self::ControllerService { path } => write!(f, "Service {path}"),
            Self::Ingress { path } => write!(f, "Ingress {path}"),
            Self::IngressGroup { name } => write!(f, "Ingress group {name}"),
            Self::Balancers => f.write_str("its load balancers"),
            Self::Untracked { what } => f.write_str(what),
            Self::Claim { volume } => write!(f, "PersistentVolume {volume}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Present(String),
    Gone(String),
}

#[derive(Debug)]
struct ServiceFacts {
    balancer_name: String,
    wanted_by_provider: bool,
    wanted_by_controller: bool,
}

/// The owners that a cluster has. It proves absence only of what was read in full.
#[derive(Debug, Default)]
pub(crate) struct Census {
    services: BTreeMap<String, ServiceFacts>,
    our_services: BTreeSet<String>,
    ingresses: BTreeSet<String>,
    groups: BTreeSet<String>,
    /// The names that the claims' volumes get.
    claimed: BTreeSet<String>,
    /// A PersistentVolume's name for each volume id.
    volumes: BTreeMap<String, String>,
}

fn path_of(metadata: &ObjectMeta) -> String {
    format!("{}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

/// The id of the cloud's volume behind a PersistentVolume.
pub(crate) fn volume_id(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    let in_tree = || spec.aws_elastic_block_store.as_ref().map(|source| &source.volume_id);
    spec.csi.as_ref().map(|source| &source.volume_handle).or_else(in_tree)?.rsplit('/').find(|part| !part.is_empty())
}

impl Census {
    pub(crate) fn add_service(&mut self, service: &Service) {
        let (metadata, uid) = (&service.metadata, service.metadata.uid.clone().unwrap_or_default());
        let balances = service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
        let facts = ServiceFacts {
            balancer_name: "a".chars().chain(uid.chars().filter(|character| *character != '-')).take(32).collect(),
            wanted_by_provider: balances || has_finalizer(metadata, PROVIDER_FINALIZER),
            wanted_by_controller: balances || has_finalizer(metadata, CONTROLLER_FINALIZER),
        };
        self.services.insert(path_of(metadata), facts);
        if balancing::concerns_us(service) {
            self.our_services.insert(uid);
        }
    }

    pub(crate) fn add_ingress(&mut self, Ingress { metadata, .. }: &Ingress) {
        self.ingresses.insert(path_of(metadata));
        let finalized =
            metadata.finalizers.iter().flatten().filter_map(|name| name.strip_prefix(GROUP_FINALIZER_PREFIX));
        let annotated = metadata.annotations.as_ref().and_then(|all| all.get(GROUP_ANNOTATION)).map(String::as_str);
        self.groups.extend(finalized.chain(annotated).map(Into::into));
    }

    pub(crate) fn add_claim(&mut self, claim: &PersistentVolumeClaim) {
        self.claimed.extend(claim.metadata.uid.as_ref().map(|uid| format!("pvc-{uid}")));
    }

    pub(crate) fn add_volume(&mut self, volume: &PersistentVolume) {
        self.volumes.extend(volume_id(volume).map(|id| (id.into(), volume.metadata.name.clone().unwrap_or_default())));
    }

    /// How things stand for the resource `id`. `None` if the cluster cannot say.
    pub(crate) fn standing(&self, owner: &Owner, id: &str) -> Option<Standing> {
        let gone = |reason: &str| Standing::Gone(reason.into());
        let judge = |present: bool, otherwise: &str| match present {
            true => Standing::Present("its owner exists".into()),
            false => gone(otherwise),
        };
        let demoted = "its Service is no longer a LoadBalancer";
        Some(match owner {
            Owner::OurService { uid, .. } => judge(self.our_services.contains(uid), "no Service with its UID wants it"),
            Owner::ProviderService { path, balancer } => match self.services.get(path) {
                None => gone("its Service is gone"),
                Some(service) if balancer.as_ref().is_some_and(|name| *name != service.balancer_name) => {
                    gone("it was made for an earlier Service of that name")
                }
                Some(service) => judge(service.wanted_by_provider, demoted),
            },
            Owner::ControllerService { path } => match self.services.get(path) {
                None => gone("its Service is gone"),
                Some(service) => judge(service.wanted_by_controller, demoted),
            },
            Owner::Ingress { path } => judge(self.ingresses.contains(path), "its Ingress is gone"),
            Owner::IngressGroup { name } => judge(self.groups.contains(name), "no Ingress is in its group"),
            Owner::Claim { volume } => match self.volumes.get(id) {
                Some(name) => Standing::Present(format!("PersistentVolume {name} has it")),
                None => judge(self.claimed.contains(volume), "it has no PersistentVolume and no claim"),
            },
            Owner::Balancers | Owner::Untracked { .. } => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::from_json;

    fn census() -> Census {
        let mut census = Census::default();
        let named = |name: &str| json!({"metadata": {"namespace": "ns", "name": name, "uid": format!("{name}-uid")}});
        let held_by = |finalizer: &str| json!({"metadata": {"finalizers": [finalizer]}});
        let services: [(&str, Value); 6] = [
            ("plain", json!({})),
            ("lb", json!({"spec": {"type": "LoadBalancer"}})),
            ("nlb", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "sexton/nlb"}})),
            ("ours", held_by("sexton/load-balancer")),
            ("provider", held_by(PROVIDER_FINALIZER)),
            ("controller", held_by(CONTROLLER_FINALIZER)),
        ];
        services.into_iter().for_each(|(name, changes)| census.add_service(&from_json(named(name), changes)));
        census.add_ingress(&from_json(named("web"), held_by("group.ingress.k8s.aws/shop")));
        census.add_ingress(&from_json(named("new"), json!({"metadata": {"annotations": {GROUP_ANNOTATION: "blog"}}})));
        census.add_claim(&from_json(named("data"), json!({})));
        for source in [
            json!({"csi": {"driver": "any", "volumeHandle": "vol-csi"}}),
            json!({"awsElasticBlockStore": {"volumeID": "aws://zone/vol-old"}}),
        ] {
            census.add_volume(&from_json(named("pv"), json!({"spec": source})));
        }
        census
    }

    #[test]
    fn each_owner_is_present_for_as_long_as_its_maker_cares() {
        let ours = |uid: &str| Owner::OurService { uid: uid.into(), path: Some("ns/nlb".into()) };
        let provider = |path: &str, balancer: Option<&str>| Owner::ProviderService {
            path: path.into(),
            balancer: balancer.map(Into::into),
        };
        let controller = |path: &str| Owner::ControllerService { path: path.into() };
        let claim = |volume: &str| Owner::Claim { volume: volume.into() };
        let table = [
            (ours("nlb-uid"), "", true),
            (ours("ours-uid"), "", true),
            (ours("lb-uid"), "", false),
            (ours("earlier-uid"), "", false),
            (provider("ns/lb", None), "", true),
            (provider("ns/lb", Some("albuid")), "", true),
            (provider("ns/lb", Some("aearlier")), "", false),
            (provider("ns/provider", None), "", true),
            (provider("ns/controller", None), "", false),
            (provider("other/lb", None), "", false),
            (controller("ns/lb"), "", true),
            (controller("ns/controller"), "", true),
            (controller("ns/plain"), "", false),
            (Owner::Ingress { path: "ns/web".into() }, "", true),
            (Owner::Ingress { path: "ns/gone".into() }, "", false),
            (Owner::IngressGroup { name: "shop".into() }, "", true),
            (Owner::IngressGroup { name: "blog".into() }, "", true),
            (Owner::IngressGroup { name: "web".into() }, "", false),
            (claim("pvc-data-uid"), "vol-new", true),
            (claim("pvc-gone"), "vol-csi", true),
            (claim("pvc-gone"), "vol-old", true),
            (claim("pvc-gone"), "vol-new", false),
        ];
        let census = census();
        for (owner, id, present) in table {
            let standing = census.standing(&owner, id).unwrap();
            assert_eq!(matches!(standing, Standing::Present(_)), present, "{owner:?} {id}: {standing:?}");
        }
    }
}
