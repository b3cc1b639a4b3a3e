//! The cache of watched objects, like client-go's Indexer.
//!
//! A watch may lag, so an object that is missing here may still exist. Never treat a miss as proof of absence.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Name, Object, Time, Uid};
use crate::store::kind_id::KindId;

/// Identifies an object. Some aggregated APIs serve one object under two kinds, so a uid alone is not unique.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectKey {
    pub(crate) uid: Uid,
    pub(crate) kind: KindId,
}

impl ObjectKey {
    pub(crate) const FIRST: Self = Self { uid: Uid::MISSING, kind: KindId::FIRST };

    pub(crate) fn of(kind: KindId, object: &Object) -> Self {
        Self { uid: object.uid.clone(), kind }
    }
}

/// An object together with its kind.
#[derive(Clone)]
pub(crate) struct KindObject {
    pub(crate) kind: KindId,
    pub(crate) object: Arc<Object>,
}

impl KindObject {
    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::of(self.kind, &self.object)
    }
}

/// The entries of `map` that have this uid, under any kind.
pub(crate) fn with_uid<'a, V>(
    map: &'a BTreeMap<ObjectKey, V>,
    uid: &Uid,
) -> impl Iterator<Item = (&'a ObjectKey, &'a V)> {
    map.range(ObjectKey { uid: uid.clone(), kind: KindId::FIRST }..).take_while(move |(key, _)| key.uid == *uid)
}

/// One change to the index.
pub(crate) struct Delta {
    pub(crate) key: ObjectKey,
    pub(crate) old: Option<Arc<Object>>,
    pub(crate) new: Option<Arc<Object>>,
}

impl Delta {
    /// The object as it was last seen.
    pub(crate) fn latest(&self) -> Option<&Arc<Object>> {
        self.new.as_ref().or(self.old.as_ref())
    }

    /// Whether only fields that ownership and deletion ignore have changed.
    pub(crate) fn is_lifecycle_unchanged(&self) -> bool {
        matches!((&self.old, &self.new), (Some(old), Some(new)) if old.same_lifecycle(new))
    }
}

type Objects = BTreeMap<Uid, Arc<Object>>;

/// Ordered maps give memory back as they shrink, and make a run repeatable.
#[derive(Default)]
pub(crate) struct Index {
    kinds: BTreeMap<KindId, Objects>,
    namespaces: BTreeMap<Name, BTreeMap<KindId, BTreeSet<Uid>>>,
    /// Pairs of an owner's uid and a dependent that names it.
    references: BTreeSet<(Uid, ObjectKey)>,
    deleting: BTreeSet<(Time, ObjectKey)>,
    /// The namespace and the name of a claim, with a volume that is bound to it.
    bindings: BTreeSet<(Name, Name, ObjectKey)>,
}

impl Index {
    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.kinds.get(&key.kind)?.get(&key.uid)
    }

    /// Whether an object of any kind has this uid.
    pub(crate) fn has_uid(&self, uid: &Uid) -> bool {
        self.with_uid(uid).next().is_some()
    }

    pub(crate) fn with_uid<'a>(&'a self, uid: &'a Uid) -> impl Iterator<Item = &'a Arc<Object>> {
        self.kinds.values().filter_map(|objects| objects.get(uid))
    }

    pub(crate) fn count(&self, kind: KindId) -> usize {
        self.kinds.get(&kind).map_or(0, BTreeMap::len)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (KindId, &Arc<Object>)> {
        self.kinds.iter().flat_map(|(kind, objects)| objects.values().map(|object| (*kind, object)))
    }

    pub(crate) fn of_kind(&self, kind: KindId) -> impl Iterator<Item = &Arc<Object>> {
        self.kinds.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn of_kind_in(&self, namespace: &str, kind: KindId) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let (uids, objects) =
            (self.namespaces.get(namespace).and_then(|kinds| kinds.get(&kind)), self.kinds.get(&kind));
        uids.into_iter().flatten().filter_map(move |uid| objects?.get(uid))
    }

    pub(crate) fn all_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (KindId, &'a Arc<Object>)> {
        let kinds = self.namespaces.get(namespace).into_iter().flat_map(BTreeMap::keys);
        kinds.flat_map(|kind| self.of_kind_in(namespace, *kind).map(|object| (*kind, object)))
    }

    /// The objects that name this uid as an owner, rightly or not.
    pub(crate) fn dependents(&self, owner: &Uid) -> impl DoubleEndedIterator<Item = &ObjectKey> + use<'_> {
        let bound = |uid: Uid| (uid, ObjectKey::FIRST);
        self.references.range(bound(owner.clone())..bound(owner.successor())).map(|(_, dependent)| dependent)
    }

    pub(crate) fn has_dependents(&self, owner: &Uid) -> bool {
        self.dependents(owner).next().is_some()
    }

    /// The volume that is bound to a claim.
    pub(crate) fn volume_of(&self, claim: &Object) -> Option<&Arc<Object>> {
        let from = self.bindings.range((claim.namespace.clone(), claim.name.clone(), ObjectKey::FIRST)..);
        let named = from.take_while(|(namespace, name, _)| (namespace, name) == (&claim.namespace, &claim.name));
        // A binding without a uid holds for whichever claim has that name.
        let is_bound =
            |volume: &&Arc<Object>| volume.bound_claim().is_some_and(|to| to.uid == claim.uid || to.uid.is_missing());
        named.filter_map(|(.., key)| self.get(key)).find(is_bound)
    }

    /// The earliest deletionTimestamp of any object.
    pub(crate) fn oldest_deletion(&self) -> Option<Time> {
        self.deleting.first().map(|(at, _)| *at)
    }

    /// How many entries it holds, of every sort.
    pub(crate) fn entries(&self) -> usize {
        let by_kind = self.kinds.values().map(|objects| 1 + objects.len());
        let by_namespace = self.namespaces.values().flat_map(BTreeMap::values).map(|uids| 1 + uids.len());
        by_kind.chain(by_namespace).sum::<usize>()
            + self.namespaces.len()
            + self.references.len()
            + self.deleting.len()
            + self.bindings.len()
    }

    /// An object without a uid cannot be told from its successor, so it is not indexed.
    pub(crate) fn insert(&mut self, kind: KindId, object: Arc<Object>) -> Option<Delta> {
        if object.uid.is_missing() {
            return None;
        }
        let key = ObjectKey::of(kind, &object);
        let old = self.kinds.entry(kind).or_default().insert(object.uid.clone(), object.clone());
        let same_links = |old: &Object| {
            (&old.owners, old.deleted_at, &old.namespace) == (&object.owners, object.deleted_at, &object.namespace)
                && old.bound_claim() == object.bound_claim()
        };
        if !old.as_deref().is_some_and(same_links) {
            if let Some(old) = &old {
                self.unlink(&key, old);
            }
            self.link(&key, &object);
        }
        Some(Delta { key, old, new: Some(object) })
    }

    pub(crate) fn remove(&mut self, key: ObjectKey) -> Option<Delta> {
        let objects = self.kinds.get_mut(&key.kind)?;
        let old = objects.remove(&key.uid)?;
        if objects.is_empty() {
            self.kinds.remove(&key.kind);
        }
        self.unlink(&key, &old);
        Some(Delta { key, old: Some(old), new: None })
    }

    /// Replaces all objects of a kind. Objects are matched by uid, so one that was created again
    /// under the same name is a removal and an addition.
    pub(crate) fn replace(&mut self, kind: KindId, objects: Vec<Arc<Object>>) -> Vec<Delta> {
        let listed: BTreeSet<&Uid> = objects.iter().map(|object| &object.uid).collect();
        let known = self.kinds.get(&kind).into_iter().flat_map(BTreeMap::keys);
        let vanished: Vec<Uid> = known.filter(|uid| !listed.contains(uid)).cloned().collect();
        let mut deltas: Vec<Delta> =
            vanished.into_iter().filter_map(|uid| self.remove(ObjectKey { uid, kind })).collect();
        let changes = objects.into_iter().filter_map(|object| self.insert(kind, object));
        deltas.extend(changes.filter(|delta| delta.old != delta.new));
        deltas
    }

    fn link(&mut self, key: &ObjectKey, object: &Object) {
        self.references.extend(object.owners.iter().map(|owner| (owner.uid.clone(), key.clone())));
        self.deleting.extend(object.deleted_at.map(|at| (at, key.clone())));
        self.bindings
            .extend(object.bound_claim().map(|claim| (claim.namespace.clone(), claim.name.clone(), key.clone())));
        if !object.namespace.is_empty() {
            let kinds = self.namespaces.entry(object.namespace.clone()).or_default();
            kinds.entry(key.kind).or_default().insert(key.uid.clone());
        }
    }

    fn unlink(&mut self, key: &ObjectKey, object: &Object) {
        for owner in &object.owners {
            self.references.remove(&(owner.uid.clone(), key.clone()));
        }
        if let Some(at) = object.deleted_at {
            self.deleting.remove(&(at, key.clone()));
        }
        if let Some(claim) = object.bound_claim() {
            self.bindings.remove(&(claim.namespace.clone(), claim.name.clone(), key.clone()));
        }
        let Some(kinds) = self.namespaces.get_mut(&object.namespace) else { return };
        if kinds.get_mut(&key.kind).is_some_and(|uids| uids.remove(&key.uid) && uids.is_empty()) {
            kinds.remove(&key.kind);
        }
        if kinds.is_empty() {
            self.namespaces.remove(&object.namespace);
        }
    }
}
