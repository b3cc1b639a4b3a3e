//! The owners of resources whose names or descriptions stand for the cluster, which are mostly ingress-gce's.

use std::collections::BTreeMap;
use std::rc::Rc;

use sexton_cloud::decide::live_owners::LiveOwners;
use sexton_cloud::decide::owner::{Condition, Owner, parse_path};

use super::names::{Name, content_hash, is_of_service, object_hash};
use super::{Entry, Evidence, MAKER};
use crate::api::Item;
use crate::profile::{BACKEND_SERVICE, ENDPOINT_GROUP, HEALTH_CHECK, kind_of};

fn any(what: String, is_met: impl Fn(&LiveOwners) -> bool + 'static) -> Owner {
    Owner::Any(Condition { what, is_met: Rc::new(is_met) })
}

pub(super) fn described_service(item: &Item) -> Option<String> {
    let keys = ["kubernetes.io/service-name", "networking.gke.io/service-name"];
    keys.into_iter().find_map(|key| parse_path(&item.described(key)?))
}

/// What some resources' descriptions say of others, which have none.
struct Descriptions {
    /// By the hash that stands for each in names.
    ingresses: BTreeMap<String, String>,
    /// The Service of each backend service, by the name that its health check has too.
    backends: BTreeMap<String, String>,
}

impl Descriptions {
    fn new(entries: &[Entry<'_>], uid: &str) -> Self {
        let items = || entries.iter().map(|entry| &entry.item);
        let ingresses = items().filter_map(|item| parse_path(&item.described("kubernetes.io/ingress-name")?));
        let backends = items().filter(|item| kind_of(&item.link) == BACKEND_SERVICE);
        Self {
            ingresses: ingresses.map(|path| (object_hash(uid, &path), path)).collect(),
            backends: backends.filter_map(|item| Some((item.link.name().into(), described_service(item)?))).collect(),
        }
    }
}

pub(super) fn add_owners(entries: &mut [Entry<'_>], evidence: &Evidence<'_>) {
    let uid = evidence.identity.uid.as_deref().unwrap_or_default();
    let descriptions = Descriptions::new(entries, uid);
    for Entry { resource, item } in entries {
        let name = Name::parse(item.link.name());
        let name = name.filter(|name| name.cluster().is_some_and(|cluster| evidence.identity.is_named_by(cluster)));
        let owner = match item.described("cluster-uid").filter(|_| resource.kind == ENDPOINT_GROUP) {
            Some(described) if evidence.identity.is_named_by(&content_hash(&described)) => endpoint_group_owner(item),
            Some(described) if !uid.is_empty() && described != uid => continue,
            _ => name.and_then(|name| owner(name, item, uid, &descriptions)),
        };
        resource.hold_if(
            matches!(name, Some(Name::Cut { .. })),
            "its name is cut short, and has only a part of the cluster's id",
        );
        resource.names_cluster = name.is_some() || owner.is_some();
        resource.owners.extend(owner);
    }
}

fn endpoint_group_owner(item: &Item) -> Option<Owner> {
    let namespace = item.described("namespace")?;
    let service = parse_path(&format!("{namespace}/{}", item.described("service-name")?))?;
    let binding = format!("{namespace}/{}", item.link.name());
    let what = format!("Service {service}, for {}", item.link.name());
    Some(any(what, move |owners| owners.has_service(&service) || owners.has_binding(&binding)))
}

fn owner(name: Name<'_>, item: &Item, uid: &str, descriptions: &Descriptions) -> Option<Owner> {
    let (whole, uid) = (item.link.name().to_owned(), uid.to_owned());
    Some(match name {
        Name::OfServiceUid { .. } => return None,
        Name::Shared { .. } => any("any Ingress or LoadBalancer".into(), |owners| {
            owners.ingresses().next().is_some() || owners.services().any(|(_, is_load_balancer)| is_load_balancer)
        }),
        Name::Service { .. } => match described_service(item).filter(|path| is_of_service(&whole, path)) {
            Some(path) => Owner::Service { maker: &MAKER, path: Some(path), short_uid: None },
            None => any(format!("the Service of {whole}"), move |owners| {
                owners.services().any(|(path, _)| is_of_service(&whole, path))
            }),
        },
        Name::Ingress { hash, .. } => match (descriptions.ingresses.get(hash), hash.to_owned()) {
            (Some(path), _) => Owner::Ingress { path: path.clone() },
            (None, hash) => any(format!("the Ingress with the hash {hash}"), move |owners| {
                owners.ingresses().any(|path| object_hash(&uid, path) == hash)
            }),
        },
        // `a-b/c` and `a/b-c` have one key, and then share their resources.
        Name::OldIngress { key, .. } => {
            let key = key.to_owned();
            any(format!("Ingress {key}"), move |owners| owners.ingresses().any(|path| path.replace('/', "-") == key))
        }
        Name::Cut { .. } => Owner::Untracked { what: "an Ingress".into() },
        Name::Certificate { .. } => Owner::LoadBalancers,
        Name::Backend { .. } => backend_owner(item, descriptions)?,
    })
}

/// People name their own backend services and health checks after an endpoint group too, so the description must fit.
fn backend_owner(item: &Item, descriptions: &Descriptions) -> Option<Owner> {
    let kind = kind_of(&item.link);
    let is_controllers_check =
        item.text("description").to_lowercase().contains("kubernetes l7") || item.described("k8sResource").is_some();
    match descriptions.backends.get(item.link.name()).cloned() {
        Some(service) if [BACKEND_SERVICE, HEALTH_CHECK].contains(&kind) => {
            Some(any(format!("an Ingress for Service {service}"), move |owners| owners.is_ingress_backend(&service)))
        }
        _ if item.link.name().starts_with("k8s-be-") || kind == HEALTH_CHECK && is_controllers_check => {
            Some(Owner::LoadBalancers)
        }
        _ => None,
    }
}
