//! A graph that watches keep current, and the quick prediction that the guard makes from it.

use std::sync::Arc;

use super::{Graph, Item};
use crate::model::{Catalog, Object, Propagation, Resource, Uid};
use crate::store::{Cascade, ObjectKey, Record, Walk};

#[doc(hidden)]
impl Graph {
    /// Changes the kinds, and keeps the objects of those that stay.
    pub fn set_catalog(&mut self, catalog: Catalog) {
        if self.catalog != catalog {
            let earlier = std::mem::replace(self, Self::new(catalog));
            for (kind, record) in earlier.index.records() {
                earlier.kinds.resource(kind).into_iter().for_each(|each| self.insert_record(each, record.clone()));
            }
        }
    }

    /// Replaces all objects of a kind.
    pub fn replace(&mut self, resource: &Resource, records: Vec<Arc<Record>>) {
        self.kind_of(resource).map(|kind| self.index.replace(kind, records));
    }

    /// [`insert`](Self::insert), for a caller that keeps the record too.
    pub fn insert_record(&mut self, resource: &Resource, record: Arc<Record>) {
        self.kind_of(resource).and_then(|kind| self.index.insert(kind, record));
    }

    /// Removes one object.
    pub fn remove(&mut self, resource: &Resource, object: &Object) {
        self.kind_of(resource).and_then(|kind| self.index.remove(ObjectKey::of(kind, object)));
    }

    /// The graph's reading of an object.
    pub fn current(&self, resource: &Resource, uid: &Uid) -> Option<Arc<Object>> {
        self.index.get(&ObjectKey { uid: uid.clone(), kind: self.kind_of(resource)? })
    }

    /// The object of a cluster-scoped kind that has this name.
    pub fn find(&self, resource: &Resource, name: &str) -> Option<Arc<Object>> {
        self.index.find(self.kind_of(resource)?, name)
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
