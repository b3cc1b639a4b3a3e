//! Objects and their references, resolved as the collector resolves them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::controllers::garbage_collector::verdict::OwnerState;
use crate::model::{Cascade, Catalog, Failure, Name, Object, OwnerRef, Presence, Reply, Resource, Time, Uid};
use crate::store::{Index, KindId, Kinds, ObjectKey, Record};

/// An object with its kind.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Item {
    /// Its kind.
    pub resource: Arc<Resource>,
    /// The object.
    pub object: Arc<Object>,
}

impl Item {
    /// Pairs the two.
    pub fn new(resource: Arc<Resource>, object: Arc<Object>) -> Self {
        Self { resource, object }
    }

    /// Whether it is of the kind with this group and plural.
    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.resource.is(group, plural)
    }

    /// Whether it is a CustomResourceDefinition.
    pub fn is_definition(&self) -> bool {
        self.is("apiextensions.k8s.io", "customresourcedefinitions")
    }

    /// Whether the API server refuses to delete it, whoever asks.
    #[doc(hidden)]
    pub fn is_undeletable(&self) -> bool {
        let name = self.object.name.as_str();
        !self.resource.verbs.delete
            || (self.is("", "namespaces") && ["default", "kube-public", "kube-system"].contains(&name))
            || (self.is("scheduling.k8s.io", "priorityclasses")
                && ["system-cluster-critical", "system-node-critical"].contains(&name))
    }

    /// Sorts by kind, namespace and name.
    pub fn order(&self) -> (Name, Name, Name, Name) {
        (
            self.resource.kind.clone(),
            self.resource.group.clone(),
            self.object.namespace.clone(),
            self.object.name.clone(),
        )
    }
}

/// What a reference leads to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Owner {
    /// The object that it describes.
    Found(Item),
    /// It is proved absent. The item is an object that has the uid, but another name or namespace.
    Absent(Option<Item>),
    /// It was not read. A GET of this kind in this namespace would tell.
    Unknown(Arc<Resource>, Name),
    /// Its kind is not served, so the collector leaves the dependent alone.
    Unserved,
    /// It is namespaced and the dependent is not, so the collector leaves the dependent alone.
    OutOfScope,
}

impl Owner {
    /// What the garbage collector would know of it.
    #[doc(hidden)]
    pub fn state(&self) -> OwnerState {
        match self {
            Self::Found(owner) if owner.object.cascade() == Some(Cascade::Foreground) => OwnerState::Foreground,
            // Its dependents lose their references only later, after the barrier, even if it is orphaning them.
            Self::Found(_) => OwnerState::Alive,
            Self::Absent(_) => OwnerState::Absent,
            Self::Unknown(..) | Self::Unserved | Self::OutOfScope => OwnerState::Unknown,
        }
    }
}

/// An owner that a GET has proved absent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AbsentOwner {
    kind: KindId,
    namespace: Name,
    name: Name,
    uid: Uid,
}

impl AbsentOwner {
    fn new(kind: KindId, namespace: &Name, reference: &OwnerRef) -> Self {
        Self { kind, namespace: namespace.clone(), name: reference.name.clone(), uid: reference.uid.clone() }
    }
}

/// One reading of some or all of a cluster. An object that it lacks may still exist.
pub struct Graph {
    pub(super) catalog: Catalog,
    pub(super) kinds: Kinds,
    pub(super) index: Index,
    absent: BTreeSet<AbsentOwner>,
}

impl Graph {
    /// A graph of the catalog's kinds, without objects.
    pub fn new(catalog: Catalog) -> Self {
        let mut kinds = Kinds::default();
        kinds.apply(Time::default(), &catalog);
        Self { catalog, kinds, index: Index::default(), absent: BTreeSet::new() }
    }

    /// The kind with this group and plural.
    pub fn resource(&self, group: &str, plural: &str) -> Option<Arc<Resource>> {
        self.kinds.find(&group.into(), &plural.into()).map(|(_, kind)| kind.resource.clone())
    }

    /// The kinds whose objects can be dependents or hold up a namespace.
    pub fn deletable_kinds(&self) -> Vec<Arc<Resource>> {
        let all = self.kinds.served().map(|(_, kind)| kind.resource.clone());
        all.filter(|resource| resource.verbs.list && resource.verbs.delete && !resource.is_event()).collect()
    }

    pub(super) fn kind_of(&self, resource: &Resource) -> Option<KindId> {
        self.kinds.find(&resource.group, &resource.plural).map(|(kind, _)| kind)
    }

    pub(super) fn item(&self, kind: KindId, object: Arc<Object>) -> Option<Item> {
        Some(Item::new(self.kinds.resource(kind)?.clone(), object))
    }

    /// Adds an object, or replaces an earlier reading of it.
    pub fn insert(&mut self, resource: &Resource, object: Arc<Object>) {
        // The caller's lists and answers hold the object too, so packing it would only add copies.
        self.insert_record(resource, Arc::new(Record::whole(object)));
    }

    /// Takes the reply to the GET that an [`Owner::Unknown`] called for. Fails if the reply proves nothing.
    pub fn record_lookup(
        &mut self,
        resource: &Resource,
        namespace: &Name,
        reference: &OwnerRef,
        reply: Reply,
    ) -> Result<(), Failure> {
        match reply.into_presence(resource, &reference.name, &reference.uid) {
            Presence::Present(owner) => self.insert(resource, owner),
            Presence::Unknown(failure) => return Err(failure),
            Presence::Absent | Presence::Replaced => {
                let key = self.kind_of(resource).map(|kind| AbsentOwner::new(kind, namespace, reference));
                self.absent.extend(key);
            }
        }
        Ok(())
    }

    /// Every object.
    pub fn items(&self) -> impl Iterator<Item = Item> {
        self.index.all().filter_map(|(kind, object)| self.item(kind, object))
    }

    /// What one of `dependent`'s references leads to.
    pub fn owner(&self, dependent: &Object, reference: &OwnerRef) -> Owner {
        let Some((kind, served)) = self.kinds.of_owner(reference).filter(|_| reference.is_addressable()) else {
            return Owner::Unserved;
        };
        if served.resource.namespaced && dependent.namespace.is_empty() {
            return Owner::OutOfScope;
        }
        let namespace = if served.resource.namespaced { dependent.namespace.clone() } else { Name::default() };
        match self.index.get(&ObjectKey { uid: reference.uid.clone(), kind }).and_then(|owner| self.item(kind, owner)) {
            Some(owner) if owner.object.name == reference.name && owner.object.namespace == namespace => {
                Owner::Found(owner)
            }
            other if self.absent.contains(&AbsentOwner::new(kind, &namespace, reference)) => Owner::Absent(other),
            _ => Owner::Unknown(served.resource.clone(), namespace),
        }
    }

    /// The objects that rightly name `owner`, in order, each with whether it blocks a foreground deletion.
    pub fn dependents(&self, owner: &Item) -> Vec<(Item, bool)> {
        let naming =
            self.index.dependents(&owner.object.uid).filter_map(|key| self.item(key.kind, self.index.get(key)?));
        let mut dependents: Vec<(Item, bool)> = naming
            .filter_map(|dependent| {
                let references = dependent.object.owners.iter().filter(|reference| reference.uid == owner.object.uid);
                let valid =
                    references.filter(|reference| matches!(self.owner(&dependent.object, reference), Owner::Found(_)));
                let blocks = valid.map(OwnerRef::blocks).max()?;
                Some((dependent, blocks))
            })
            .collect();
        dependents.sort_by_cached_key(|(dependent, _)| dependent.order());
        dependents
    }

    /// The kind that a CRD defines.
    pub fn defined_by(&self, definition: &Item) -> Option<Arc<Resource>> {
        let (plural, group) = definition.object.name.split_once('.').filter(|_| definition.is_definition())?;
        self.resource(group, plural)
    }

    /// What a namespace holds, or the objects of a CRD's kind, in order. Nothing for any other object.
    pub fn contents(&self, container: &Item) -> Vec<Item> {
        let mut contents: Vec<Item> = match self.defined_by(container).and_then(|resource| self.kind_of(&resource)) {
            Some(kind) => self.index.of_kind(kind).filter_map(|object| self.item(kind, object)).collect(),
            None if container.is("", "namespaces") => {
                self.index.all_in(&container.object.name).filter_map(|(kind, object)| self.item(kind, object)).collect()
            }
            None => Vec::new(),
        };
        contents.sort_by_cached_key(Item::order);
        contents
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_shared_and_not_copied() {
        let resource = Resource { version: "v1".into(), plural: "pods".into(), ..Resource::default() };
        let mut graph = Graph::new(Catalog { resources: vec![resource.clone()], ..Catalog::default() });
        let object = Arc::new(Object { uid: "1".into(), ..Object::default() });
        graph.insert(&resource, object.clone());
        assert!(Arc::ptr_eq(&graph.items().next().unwrap().object, &object));
    }
}
