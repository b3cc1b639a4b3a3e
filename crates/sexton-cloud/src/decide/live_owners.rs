//! The objects of a cluster that own or name cloud resources.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Service};
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::owner::{Owner, ServiceMaker, short_uid};
use super::resource::Resource;
use super::{annotation, has_finalizer, service, storage};

const GROUP_FINALIZER_PREFIX: &str = "group.ingress.";
const GROUP_ANNOTATION: &str = "alb.ingress.kubernetes.io/group.name";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Each variant holds the reason, for the report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnerState {
    Present(String),
    Gone(String),
    /// The cluster does not record this kind of owner.
    Unknown,
}

/// The listed load balancers, by each of their names in lower case.
#[derive(Debug, Default)]
pub struct LoadBalancerIndex(BTreeMap<String, Vec<Resource>>);

impl LoadBalancerIndex {
    pub fn new(resources: &[Resource]) -> Self {
        let mut index = Self::default();
        for load_balancer in resources.iter().filter(|each| each.is_load_balancer() && !each.may_share_address) {
            for name in load_balancer.names() {
                index.0.entry(name.to_lowercase()).or_default().push(load_balancer.clone());
            }
        }
        index
    }

    /// The load balancer that an owner has moved to, if it announces only others than the one of `resource`.
    fn successor(&self, announced: &[String], resource: &Resource) -> Option<&Resource> {
        let is_same_maker = |pair: (&Owner, &Owner)| match pair {
            (Owner::Service { maker, path, .. }, Owner::Service { maker: other, path: other_path, .. }) => {
                maker == other && path == other_path
            }
            (one, other) => one == other,
        };
        let may_need_it = |named: &Resource| match resource.is_load_balancer() {
            true => named.id == resource.id,
            false => named.owners.iter().any(|one| resource.owners.iter().any(|other| is_same_maker((one, other)))),
        };
        let mut named = announced.iter().filter_map(|name| self.0.get(name)).flatten();
        if named.clone().any(may_need_it) { None } else { named.next() }
    }
}

#[derive(Debug)]
struct ServiceInfo {
    metadata: ObjectMeta,
    short_uid: String,
    is_load_balancer: bool,
    /// The addresses in its status.
    announced: Vec<String>,
}

impl ServiceInfo {
    fn is_wanted_by(&self, maker: &ServiceMaker) -> bool {
        self.is_load_balancer
            || maker.finalizers.iter().any(|name| has_finalizer(&self.metadata, name))
            || maker.annotations.iter().any(|(key, value)| annotation(&self.metadata, key) == Some(value))
    }
}

/// A miss proves absence only if that owner's kind was read completely.
#[derive(Debug, Default)]
pub struct LiveOwners {
    services: BTreeMap<String, ServiceInfo>,
    service_paths: BTreeMap<String, String>,
    sexton_service_uids: BTreeSet<String>,
    /// The addresses in each one's status.
    ingresses: BTreeMap<String, Vec<String>>,
    ingress_groups: BTreeSet<String>,
    /// The PersistentVolume name that each claim has or will get.
    claim_volume_names: BTreeSet<String>,
    /// Who names each id or address, which is in lower case.
    references: BTreeMap<String, String>,
    /// The same for `loadBalancerIP`, which asks for an address and not for the load balancer that has it now.
    requested_addresses: BTreeMap<String, String>,
    bindings: BTreeMap<String, String>,
    binding_paths: BTreeSet<String>,
    /// The paths of the Services that Ingresses send traffic to.
    ingress_backends: BTreeSet<String>,
}

fn namespaced_name(metadata: &ObjectMeta) -> String {
    format!("{}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

/// The ids, addresses and host names that a text may hold, as it does in a list or in JSON.
fn words(text: &str) -> impl Iterator<Item = String> {
    let is_inside = |character: char| character.is_ascii_alphanumeric() || "-_.:/".contains(character);
    let words = text.split(move |character| !is_inside(character)).map(|word| word.trim_end_matches('.'));
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

impl LiveOwners {
    fn add_references<'a>(&mut self, texts: impl IntoIterator<Item = &'a String>, who: &str) {
        for word in texts.into_iter().flat_map(|text| words(text)) {
            self.references.entry(word).or_insert_with(|| who.into());
        }
    }

    fn add_object(&mut self, kind: &str, metadata: &ObjectMeta, announced: &[String]) {
        let path = namespaced_name(metadata);
        self.add_references(announced, &format!("the status of {kind} {path} names it"));
        let annotations = metadata.annotations.iter().flatten().filter(|(key, _)| *key != LAST_APPLIED);
        self.add_references(annotations.map(|(_, value)| value), &format!("an annotation of {kind} {path} names it"));
    }

    pub fn add_service(&mut self, service: &Service, sexton_class: &str) {
        let (metadata, uid) = (&service.metadata, service.metadata.uid.clone().unwrap_or_default());
        let (path, spec) = (namespaced_name(metadata), service.spec.clone().unwrap_or_default());
        let entries = service.status.iter().flat_map(|status| &status.load_balancer).flat_map(|each| &each.ingress);
        let announced = entries.flatten().flat_map(|each| [&each.ip, &each.hostname]).flatten();
        let announced: Vec<String> = announced.flat_map(|text| words(text)).collect();
        self.add_object("Service", metadata, &announced);
        let who = format!("Service {path} names it");
        self.add_references(spec.external_ips.iter().flatten().chain(&spec.external_name), &who);
        self.requested_addresses.extend(spec.load_balancer_ip.map(|address| (address, who)));
        let info = ServiceInfo {
            metadata: ObjectMeta { managed_fields: None, ..metadata.clone() },
            short_uid: short_uid(&uid),
            is_load_balancer: spec.type_.as_deref() == Some("LoadBalancer"),
            announced,
        };
        self.service_paths.insert(info.short_uid.clone(), path.clone());
        self.services.insert(path, info);
        if service::is_managed(service, sexton_class) {
            self.sexton_service_uids.insert(uid);
        }
    }

    pub fn add_ingress(&mut self, Ingress { metadata, spec, status }: &Ingress) {
        let rules = spec.iter().flat_map(|spec| spec.rules.iter().flatten()).flat_map(|rule| &rule.http);
        let backends = rules.flat_map(|http| &http.paths).map(|path| &path.backend);
        let services =
            backends.chain(spec.iter().flat_map(|spec| &spec.default_backend)).flat_map(|each| &each.service);
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        self.ingress_backends.extend(services.map(|service| format!("{namespace}/{}", service.name)));
        let entries = status.iter().flat_map(|status| &status.load_balancer).flat_map(|each| &each.ingress);
        let announced = entries.flatten().flat_map(|each| [&each.ip, &each.hostname]).flatten();
        let announced: Vec<String> = announced.flat_map(|text| words(text)).collect();
        self.add_object("Ingress", metadata, &announced);
        self.ingresses.insert(namespaced_name(metadata), announced);
        let finalizers = metadata.finalizers.iter().flatten();
        let finalized =
            finalizers.filter_map(|name| Some(name.strip_prefix(GROUP_FINALIZER_PREFIX)?.split_once('/')?.1));
        self.ingress_groups.extend(finalized.chain(annotation(metadata, GROUP_ANNOTATION)).map(Into::into));
    }

    pub fn add_claim(&mut self, claim: &PersistentVolumeClaim) {
        self.claim_volume_names.extend(claim.metadata.uid.as_deref().map(storage::volume_name_for));
    }

    pub fn add_volume(&mut self, volume: &PersistentVolume) {
        let who = format!("PersistentVolume {} has it", volume.metadata.name.as_deref().unwrap_or_default());
        self.references.extend(storage::volume_id(volume).map(|id| (id.to_lowercase(), who)));
    }

    /// One that a controller has labelled with its stack goes with that stack, and is no sign of use.
    pub fn add_binding(&mut self, binding: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut labels = binding["metadata"]["labels"].as_object().into_iter().flatten();
        let [namespace, name] = ["namespace", "name"].map(|field| text(&binding["metadata"][field]));
        self.binding_paths.insert(format!("{namespace}/{name}"));
        if !labels.any(|(key, _)| key.ends_with("/stack") || key.ends_with("/stack-name")) {
            let who = format!("{} {namespace}/{name} names it", binding["kind"].as_str().unwrap_or("the binding"));
            let named = binding["spec"].as_object().into_iter().flatten().map(|(_, value)| text(value).to_lowercase());
            self.bindings.extend(named.map(|name| (name, who.clone())));
        }
    }

    /// The path of each Service, and whether it is a LoadBalancer.
    pub fn services(&self) -> impl Iterator<Item = (&str, bool)> {
        self.services.iter().map(|(path, service)| (path.as_str(), service.is_load_balancer))
    }

    pub fn ingresses(&self) -> impl Iterator<Item = &str> {
        self.ingresses.keys().map(String::as_str)
    }

    pub fn has_service(&self, path: &str) -> bool {
        self.services.contains_key(path)
    }

    pub fn has_binding(&self, path: &str) -> bool {
        self.binding_paths.contains(path)
    }

    pub fn has_claim_for(&self, volume_name: &str) -> bool {
        self.claim_volume_names.contains(volume_name)
    }

    pub fn is_ingress_backend(&self, service_path: &str) -> bool {
        self.ingress_backends.contains(service_path)
    }

    /// Which object names the resource, in its status, its annotations or its spec.
    pub fn reference_to(&self, resource: &Resource) -> Option<&String> {
        resource.names().find_map(|name| {
            let requested = || self.requested_addresses.get(name).filter(|_| !resource.is_load_balancer());
            self.references.get(&name.to_lowercase()).or_else(requested)
        })
    }

    /// Which object has this very id.
    pub fn reference_to_id(&self, id: &str) -> Option<&String> {
        self.references.get(&id.to_lowercase())
    }

    pub fn binding_of(&self, resource: &Resource) -> Option<&String> {
        resource.names().find_map(|name| self.bindings.get(&name.to_lowercase()))
    }

    /// A resource is live while any object names it, or any of its owners wants it.
    pub fn state_of(&self, resource: &Resource, index: &LoadBalancerIndex) -> OwnerState {
        if let Some(who) = self.reference_to(resource) {
            return OwnerState::Present(who.clone());
        }
        let states = resource.owners.iter().map(|owner| self.owner_state(owner, resource, index));
        let rank = |state: &OwnerState| match state {
            OwnerState::Present(_) => 0,
            OwnerState::Unknown => 1,
            OwnerState::Gone(_) => 2,
        };
        states.min_by_key(rank).unwrap_or(OwnerState::Unknown)
    }

    fn owner_state(&self, owner: &Owner, resource: &Resource, index: &LoadBalancerIndex) -> OwnerState {
        let gone = |reason: &str| OwnerState::Gone(reason.into());
        let present_if = |present: bool, otherwise: &str| match present {
            true => OwnerState::Present("its owner exists".into()),
            false => gone(otherwise),
        };
        let unless_moved = |announced: &[String]| match index.successor(announced, resource) {
            Some(successor) => gone(&format!("its owner has moved to {successor}")),
            None => present_if(true, ""),
        };
        match owner {
            Owner::SextonService { uid, .. } => {
                present_if(self.sexton_service_uids.contains(uid), "no Service with its UID wants it")
            }
            Owner::Service { maker, path, short_uid } => {
                let by_uid = || self.service_paths.get(short_uid.as_ref()?);
                match path.as_ref().or_else(by_uid).and_then(|path| self.services.get(path)) {
                    None => gone("its Service is gone"),
                    Some(service) if short_uid.as_ref().is_some_and(|uid| *uid != service.short_uid) => {
                        gone("it was made for an earlier Service of that name")
                    }
                    Some(service) if !service.is_wanted_by(maker) => gone("its Service is no longer a LoadBalancer"),
                    Some(_) if path.is_none() => present_if(true, ""),
                    Some(service) => unless_moved(&service.announced),
                }
            }
            Owner::Ingress { path } => self
                .ingresses
                .get(path)
                .map_or_else(|| gone("its Ingress is gone"), |announced| unless_moved(announced)),
            Owner::IngressGroup { name } => {
                present_if(self.ingress_groups.contains(name), "no Ingress is in its group")
            }
            Owner::Claim { volume } => {
                present_if(self.claim_volume_names.contains(volume), "it has no PersistentVolume and no claim")
            }
            Owner::Server { exists, .. } => present_if(*exists, "its server is gone"),
            Owner::Any(condition) => present_if((condition.is_met)(self), "the cluster has no such owner"),
            // The verdict on what uses it overrides this.
            Owner::LoadBalancers => gone("no live load balancer uses it"),
            Owner::Untracked { .. } => OwnerState::Unknown,
        }
    }
}
