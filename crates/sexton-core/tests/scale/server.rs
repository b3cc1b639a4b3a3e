//! The least of an API server, with no step that grows faster than its reply.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use sexton_core::explain::Graph;
use sexton_core::{Catalog, Detail, Edit, Failure, Name, NamespaceState, Object, OwnerRef, Propagation};
use sexton_core::{Reply, Request, Resource, Time};

/// A kind's plural, a namespace and a name.
pub(crate) type Path = (Name, Name, Name);

pub(crate) const NAMESPACE: &str = "big";

#[derive(Default)]
pub(crate) struct Server {
    catalog: Catalog,
    objects: BTreeMap<Path, Arc<Object>>,
    revision: u64,
    /// A plural, an object, and whether it went.
    pub(crate) events: VecDeque<(Name, Arc<Object>, bool)>,
    /// A page of more objects than this is too large for the client.
    pub(crate) largest_page: Option<usize>,
    /// The names of the objects that went, in order.
    pub(crate) departures: Vec<Name>,
}

pub(crate) fn path(plural: &str, name: &str) -> Path {
    let cluster_scoped = matches!(plural, "namespaces" | "apiservices");
    (plural.into(), if cluster_scoped { "" } else { NAMESPACE }.into(), name.into())
}

/// Scattered, as real uids are, so that the index's order is not that of creation.
fn uid_of(name: &str) -> sexton_core::Uid {
    let hash = name.bytes().fold(0u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    format!("{:08x}-0000-0000-0000-{:012x}", hash >> 32, hash & 0xffff_ffff).as_str().into()
}

/// A blocking reference to a ConfigMap.
pub(crate) fn reference(name: &str) -> OwnerRef {
    let mut owner = OwnerRef::default();
    (owner.api_version, owner.kind, owner.name) = ("v1".into(), "ConfigMap".into(), name.into());
    (owner.uid, owner.block_owner_deletion) = (uid_of(name), Some(true));
    owner
}

impl Server {
    pub(crate) fn new() -> Self {
        let mut server = Self::default();
        server.define("apiregistration.k8s.io", "APIService");
        ["Namespace", "Pod", "ConfigMap", "ResourceQuota"].iter().for_each(|kind| server.define("", kind));
        server.create("namespaces", NAMESPACE, [], None);
        server
    }

    pub(crate) fn define(&mut self, group: &str, kind: &str) {
        let mut resource = Resource::default();
        (resource.group, resource.version, resource.kind) = (group.into(), "v1".into(), kind.into());
        resource.plural = format!("{}s", kind.to_lowercase()).into();
        resource.namespaced = !path(&resource.plural, "").1.is_empty();
        resource.verbs = ["create", "get", "list", "watch", "delete"].into_iter().collect();
        self.catalog.resources.push(resource);
        self.create("apiservices", &format!("v1.{group}"), [], Some(Detail::ApiService { local: true }));
    }

    pub(crate) fn undefine(&mut self, group: &str) {
        self.catalog.resources.retain(|resource| resource.group != group);
        self.delete(Time::default(), &path("apiservices", &format!("v1.{group}")), Propagation::Background);
    }

    pub(crate) fn create(
        &mut self,
        plural: &str,
        name: &str,
        owners: impl IntoIterator<Item = OwnerRef>,
        detail: Option<Detail>,
    ) {
        let (path, mut object) = (path(plural, name), Object::default());
        (object.uid, object.namespace, object.name) = (uid_of(name), path.1.clone(), name.into());
        (object.owners, object.detail) = (owners.into_iter().collect(), detail.map(Box::new));
        self.store(&path, object);
    }

    pub(crate) fn into_graph(self) -> Graph {
        let mut graph = Graph::new(self.catalog.clone());
        for ((plural, ..), object) in self.objects {
            graph.insert(self.catalog.resources.iter().find(|each| each.plural == plural).unwrap(), object);
        }
        graph
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&Arc<Object>> {
        self.objects.get(path)
    }

    /// There is only one namespace, so every list is of the whole kind.
    pub(crate) fn list<'a>(&'a self, plural: &'a str, from: &str) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let rest = self.objects.range(path(plural, from)..);
        rest.take_while(move |(path, _)| path.0 == plural).map(|(_, object)| object)
    }

    fn store(&mut self, path: &Path, mut object: Object) {
        self.revision += 1;
        object.resource_version = self.revision.to_string().into();
        let held = matches!(object.detail.as_deref(), Some(Detail::Namespace(state)) if !state.finalizers.is_empty());
        let gone = object.deleted_at.is_some() && object.finalizers.is_empty() && !held;
        let object = Arc::new(object);
        self.events.push_back((path.0.clone(), object.clone(), gone));
        if gone {
            self.objects.remove(path);
            self.departures.push(path.2.clone());
        } else {
            self.objects.insert(path.clone(), object);
        }
    }

    pub(crate) fn delete(&mut self, now: Time, path: &Path, propagation: Propagation) {
        let mut object = Object::clone(&self.objects[path]);
        object.deleted_at.get_or_insert(now);
        object.finalizers = match propagation {
            Propagation::Background => [].into(),
            Propagation::Foreground => ["foregroundDeletion".into()].into(),
            Propagation::Orphan => ["orphan".into()].into(),
        };
        if path.0 == "namespaces" {
            let mut state = NamespaceState::default();
            state.finalizers.push("kubernetes".into());
            object.detail = Some(Box::new(Detail::Namespace(state)));
        }
        self.store(path, object);
    }

    pub(crate) fn serve(&mut self, now: Time, request: Request) -> Reply {
        match request {
            Request::Discover { .. } => Reply::Catalog(self.catalog.clone()),
            Request::Get { resource, name, .. } => match self.get(&path(&resource.plural, &name)) {
                Some(object) => Reply::Object(object.clone()),
                None => not_found(&resource, &name),
            },
            Request::List { resource, limit, resume, .. } => {
                let mut rest = self.list(&resource.plural, &resume.unwrap_or_default());
                let objects: Vec<_> = rest.by_ref().take(limit).cloned().collect();
                if self.largest_page.is_some_and(|most| objects.len() > most) {
                    return Reply::Failed(Failure::refused(413, "too large"));
                }
                Reply::Page { objects, resume: rest.next().map(|next| next.name.to_string()), version: None }
            }
            // The watches of this server give no revisions, so any answer leads on to a list.
            Request::ListOne { .. } => Reply::Page { objects: Vec::new(), resume: None, version: Some("1".into()) },
            Request::Write { resource, object, edit, .. } => {
                let path = path(&resource.plural, &object.name);
                match self.get(&path) {
                    None => not_found(&resource, &object.name),
                    Some(stored) if stored.resource_version != object.resource_version => {
                        Reply::Failed(Failure::refused(409, "modified"))
                    }
                    Some(_) => {
                        self.edit(now, &path, edit);
                        Reply::Done
                    }
                }
            }
            _ => Reply::Done,
        }
    }

    fn edit(&mut self, now: Time, path: &Path, edit: Edit) {
        let mut object = Object::clone(&self.objects[path]);
        match (edit, object.detail.as_deref_mut()) {
            (Edit::Delete(propagation), _) => return self.delete(now, path, propagation),
            (Edit::Owners(owners), _) => object.owners = owners.into(),
            (Edit::Finalizers(finalizers), _) => object.finalizers = finalizers.into(),
            (Edit::Conditions(conditions), Some(Detail::Namespace(state))) => state.conditions = conditions,
            (Edit::Finalize(finalizers), Some(Detail::Namespace(state))) => state.finalizers = finalizers,
            (Edit::QuotaUsage(used), Some(Detail::Quota(quota))) => {
                (quota.used, quota.enforced) = (used, quota.hard.clone())
            }
            (edit, _) => panic!("{edit:?} does not apply to {path:?}"),
        }
        self.store(path, object);
    }
}

fn not_found(resource: &Resource, name: &Name) -> Reply {
    let mut failure = Failure::refused(404, "not found");
    failure.subject = Some((resource.plural.clone(), name.clone()));
    Reply::Failed(failure)
}
