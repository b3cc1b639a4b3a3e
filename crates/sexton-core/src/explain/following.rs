//! A graph that watches keep current, and the quick prediction that the guard makes from it.

use std::sync::Arc;

use super::{Graph, Item};
use crate::model::{Catalog, Object, Propagation, Resource, Uid};
use crate::store::{Cascade, ObjectKey, Walk};

#[doc(hidden)]
impl Graph {
    /// Changes the kinds, and keeps the objects of those that stay.
    pub fn set_catalog(&mut self, catalog: Catalog) {
        if self.catalog != catalog {
            let earlier = std::mem::replace(self, Self::new(catalog));
            earlier.items().for_each(|item| self.insert(&item.resource, item.object));
        }
    }

    /// Replaces all objects of a kind.
    pub fn replace(&mut self, resource: &Resource, objects: Vec<Arc<Object>>) {
        self.kind_of(resource).map(|kind| self.index.replace(kind, objects));
    }

    /// Removes one object.
    pub fn remove(&mut self, resource: &Resource, object: &Object) {
        self.kind_of(resource).and_then(|kind| self.index.remove(ObjectKey::of(kind, object)));
    }

    /// The graph's reading of an object.
    pub fn current(&self, resource: &Resource, uid: &Uid) -> Option<&Arc<Object>> {
        self.index.get(&ObjectKey { uid: uid.clone(), kind: self.kind_of(resource)? })
    }

    /// The objects of one kind.
    pub fn of_kind(&self, resource: &Resource) -> impl Iterator<Item = &Arc<Object>> {
        self.kind_of(resource).into_iter().flat_map(|kind| self.index.of_kind(kind))
    }

    /// The objects that name this uid as an owner, rightly or not.
    pub fn naming(&self, owner: &Uid) -> impl Iterator<Item = Item> {
        self.index.dependents(owner).filter_map(|key| self.item(key.kind, self.index.get(key)?))
    }

    /// What deleting `target` takes, if the owners for which `is_going` holds go too.
    pub fn predict(&self, target: &Item, policy: Option<Propagation>, is_going: &dyn Fn(&Uid) -> bool) -> Cascade {
        let mut walk = Walk::new(&self.index, &self.kinds, is_going);
        walk.delete(&target.resource, &target.object, policy);
        walk.finish()
    }
}
