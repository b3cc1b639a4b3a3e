//! The Kubernetes object that a cloud resource was created for, and whether it still exists.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Service};
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{annotation, has_finalizer, load_balancer, storage};

const PROVIDER_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const CONTROLLER_FINALIZER: &str = "service.k8s.aws/resources";
const GROUP_FINALIZER_PREFIX: &str = "group.ingress.k8s.aws/";
const GROUP_ANNOTATION: &str = "alb.ingress.kubernetes.io/group.name";

/// Each `path` is `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Created by Sexton.
    SextonService {
        uid: String,
        path: Option<String>,
    },
    /// Created by cloud-provider-aws, which derives the load balancer's name from the Service's UID.
    ProviderService {
        path: String,
        load_balancer: Option<String>,
    },
    /// Created by aws-load-balancer-controller, as are the next two.
    ControllerService {
        path: String,
    },
    Ingress {
        path: String,
    },
    IngressGroup {
        name: String,
    },
    /// A shared security group, which is live while any load balancer uses it.
    LoadBalancers,
    /// An owner that a sweep cannot look up, such as a Gateway.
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
            Self::SextonService { uid, path } => write!(f, "Service {}", path.as_ref().unwrap_or(uid)),
            Self::ProviderService { path, .. } | Self::ControllerService { path } => write!(f, "Service {path}"),
            Self::Ingress { path } => write!(f, "Ingress {path}"),
            Self::IngressGroup { name } => write!(f, "Ingress group {name}"),
            Self::LoadBalancers => f.write_str("its load balancers"),
            Self::Untracked { what } => f.write_str(what),
            Self::Claim { volume } => write!(f, "PersistentVolume {volume}"),
        }
    }
}

/// Each variant holds the reason, for the report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OwnerState {
    Present(String),
    Gone(String),
}

#[derive(Debug)]
struct ServiceInfo {
    load_balancer_name: String,
    wanted_by_provider: bool,
    wanted_by_controller: bool,
}

/// The owners found in a cluster. A miss proves absence only if that owner's kind was read completely.
#[derive(Debug, Default)]
pub(crate) struct LiveOwners {
    services: BTreeMap<String, ServiceInfo>,
    sexton_service_uids: BTreeSet<String>,
    ingresses: BTreeSet<String>,
    ingress_groups: BTreeSet<String>,
    /// The PersistentVolume name that each claim has or will get.
    claim_volume_names: BTreeSet<String>,
    /// A PersistentVolume's name for each volume id.
    volumes: BTreeMap<String, String>,
}

fn namespaced_name(metadata: &ObjectMeta) -> String {
    format!("{}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

/// The id of the cloud's volume behind a PersistentVolume.
pub(crate) fn volume_id(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    let in_tree = || spec.aws_elastic_block_store.as_ref().map(|source| &source.volume_id);
    spec.csi.as_ref().map(|source| &source.volume_handle).or_else(in_tree)?.rsplit('/').find(|part| !part.is_empty())
}

impl LiveOwners {
    pub(crate) fn add_service(&mut self, service: &Service) {
        let (metadata, uid) = (&service.metadata, service.metadata.uid.clone().unwrap_or_default());
        let is_load_balancer = service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
        let info = ServiceInfo {
            load_balancer_name: "a".chars().chain(uid.chars().filter(|character| *character != '-')).take(32).collect(),
            wanted_by_provider: is_load_balancer || has_finalizer(metadata, PROVIDER_FINALIZER),
            wanted_by_controller: is_load_balancer || has_finalizer(metadata, CONTROLLER_FINALIZER),
        };
        self.services.insert(namespaced_name(metadata), info);
        if load_balancer::is_managed(service) {
            self.sexton_service_uids.insert(uid);
        }
    }

    pub(crate) fn add_ingress(&mut self, Ingress { metadata, .. }: &Ingress) {
        self.ingresses.insert(namespaced_name(metadata));
        let finalized =
            metadata.finalizers.iter().flatten().filter_map(|name| name.strip_prefix(GROUP_FINALIZER_PREFIX));
        let annotated = annotation(metadata, GROUP_ANNOTATION);
        self.ingress_groups.extend(finalized.chain(annotated).map(Into::into));
    }

    pub(crate) fn add_claim(&mut self, claim: &PersistentVolumeClaim) {
        self.claim_volume_names.extend(claim.metadata.uid.as_deref().map(storage::volume_name_for));
    }

    pub(crate) fn add_volume(&mut self, volume: &PersistentVolume) {
        self.volumes.extend(volume_id(volume).map(|id| (id.into(), volume.metadata.name.clone().unwrap_or_default())));
    }

    /// The state of `owner`, for the resource `id`. `None` if the cluster does not record that kind of owner.
    pub(crate) fn owner_state(&self, owner: &Owner, id: &str) -> Option<OwnerState> {
        let gone = |reason: &str| OwnerState::Gone(reason.into());
        let present_if = |present: bool, otherwise: &str| match present {
            true => OwnerState::Present("its owner exists".into()),
            false => gone(otherwise),
        };
        let type_changed = "its Service is no longer a LoadBalancer";
        Some(match owner {
            Owner::SextonService { uid, .. } => {
                present_if(self.sexton_service_uids.contains(uid), "no Service with its UID wants it")
            }
            Owner::ProviderService { path, load_balancer } => match self.services.get(path) {
                None => gone("its Service is gone"),
                Some(service) if load_balancer.as_ref().is_some_and(|name| *name != service.load_balancer_name) => {
                    gone("it was made for an earlier Service of that name")
                }
                Some(service) => present_if(service.wanted_by_provider, type_changed),
            },
            Owner::ControllerService { path } => match self.services.get(path) {
                None => gone("its Service is gone"),
                Some(service) => present_if(service.wanted_by_controller, type_changed),
            },
            Owner::Ingress { path } => present_if(self.ingresses.contains(path), "its Ingress is gone"),
            Owner::IngressGroup { name } => {
                present_if(self.ingress_groups.contains(name), "no Ingress is in its group")
            }
            Owner::Claim { volume } => match self.volumes.get(id) {
                Some(name) => OwnerState::Present(format!("PersistentVolume {name} has it")),
                None => present_if(self.claim_volume_names.contains(volume), "it has no PersistentVolume and no claim"),
            },
            Owner::LoadBalancers | Owner::Untracked { .. } => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::from_json;

    fn owners() -> LiveOwners {
        let mut owners = LiveOwners::default();
        let named = |name: &str| json!({"metadata": {"namespace": "ns", "name": name, "uid": format!("{name}-uid")}});
        let with_finalizer = |finalizer: &str| json!({"metadata": {"finalizers": [finalizer]}});
        let services: [(&str, Value); 6] = [
            ("plain", json!({})),
            ("lb", json!({"spec": {"type": "LoadBalancer"}})),
            ("nlb", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "sexton/nlb"}})),
            ("ours", with_finalizer("sexton/load-balancer")),
            ("provider", with_finalizer(PROVIDER_FINALIZER)),
            ("controller", with_finalizer(CONTROLLER_FINALIZER)),
        ];
        services.into_iter().for_each(|(name, changes)| owners.add_service(&from_json(named(name), changes)));
        owners.add_ingress(&from_json(named("web"), with_finalizer("group.ingress.k8s.aws/shop")));
        owners.add_ingress(&from_json(named("new"), json!({"metadata": {"annotations": {GROUP_ANNOTATION: "blog"}}})));
        owners.add_claim(&from_json(named("data"), json!({})));
        for source in [
            json!({"csi": {"driver": "any", "volumeHandle": "vol-csi"}}),
            json!({"awsElasticBlockStore": {"volumeID": "aws://zone/vol-old"}}),
        ] {
            owners.add_volume(&from_json(named("pv"), json!({"spec": source})));
        }
        owners
    }

    #[test]
    fn an_owner_is_present_while_its_controller_still_manages_it() {
        let ours = |uid: &str| Owner::SextonService { uid: uid.into(), path: Some("ns/nlb".into()) };
        let provider = |path: &str, load_balancer: Option<&str>| Owner::ProviderService {
            path: path.into(),
            load_balancer: load_balancer.map(Into::into),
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
        let owners = owners();
        for (owner, id, present) in table {
            let owner_state = owners.owner_state(&owner, id).unwrap();
            assert_eq!(matches!(owner_state, OwnerState::Present(_)), present, "{owner:?} {id}: {owner_state:?}");
        }
    }
}
