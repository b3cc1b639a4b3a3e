//! The cache of watched objects, like client-go's Indexer.
//!
//! A watch may lag, so an object that is missing here may still exist. Never treat a miss as proof of absence.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Name, Object, Time, Uid};
use crate::store::kind_id::KindId;
use crate::store::record::{Packer, Record};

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

/// The entries of `map` that have this uid, under any kind.
pub(crate) fn with_uid<'a, V>(
    map: &'a BTreeMap<ObjectKey, V>,
    uid: &Uid,
) -> impl Iterator<Item = (&'a ObjectKey, &'a V)> {
    map.range(ObjectKey { uid: uid.clone(), kind: KindId::FIRST }..).take_while(move |(key, _)| key.uid == *uid)
}

/// One change to the index.
pub(crate) struct Delta<T = Object> {
    pub(crate) key: ObjectKey,
    pub(crate) old: Option<Arc<T>>,
    pub(crate) new: Option<Arc<T>>,
}

impl Delta<Record> {
    pub(crate) fn unpack(self) -> Delta {
        let [old, new] = [self.old, self.new].map(|record| record.as_deref().map(Record::unpack));
        Delta { key: self.key, old, new }
    }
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

type Records = BTreeMap<Uid, Arc<Record>>;

/// Ordered maps give memory back as they shrink, and make a run repeatable.
#[derive(Default)]
pub(crate) struct Index {
    pub(crate) packer: Packer,
    kinds: BTreeMap<KindId, Records>,
    namespaces: BTreeMap<Name, BTreeMap<KindId, BTreeSet<Uid>>>,
    /// Pairs of an owner's uid and a dependent that names it.
    references: BTreeSet<(Uid, ObjectKey)>,
    deleting: BTreeSet<(Time, ObjectKey)>,
    /// The namespace and the name of a claim, with a volume that is bound to it.
    bindings: BTreeSet<(Name, Name, ObjectKey)>,
}

impl Index {
    pub(crate) fn record(&self, key: &ObjectKey) -> Option<&Record> {
        self.kinds.get(&key.kind)?.get(&key.uid).map(Arc::as_ref)
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.record(key).map(Record::unpack)
    }

    pub(crate) fn contains(&self, key: &ObjectKey) -> bool {
        self.record(key).is_some()
    }

    /// Whether an object of any kind has this uid.
    pub(crate) fn has_uid(&self, uid: &Uid) -> bool {
        self.kinds.values().any(|records| records.contains_key(uid))
    }

    pub(crate) fn with_uid(&self, uid: &Uid) -> impl Iterator<Item = Arc<Object>> {
        self.kinds.values().filter_map(|records| Some(records.get(uid)?.unpack()))
    }

    pub(crate) fn count(&self, kind: KindId) -> usize {
        self.kinds.get(&kind).map_or(0, BTreeMap::len)
    }

    pub(crate) fn count_in(&self, namespace: &str, kind: KindId) -> usize {
        self.uids_in(namespace, kind).map_or(0, BTreeSet::len)
    }

    fn uids_in(&self, namespace: &str, kind: KindId) -> Option<&BTreeSet<Uid>> {
        self.namespaces.get(namespace)?.get(&kind)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = (KindId, &Arc<Record>)> {
        self.kinds.iter().flat_map(|(kind, records)| records.values().map(|record| (*kind, record)))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (KindId, Arc<Object>)> {
        self.records().map(|(kind, record)| (kind, record.unpack()))
    }

    pub(crate) fn of_kind(&self, kind: KindId) -> impl Iterator<Item = Arc<Object>> {
        self.kinds.get(&kind).into_iter().flat_map(BTreeMap::values).map(|record| record.unpack())
    }

    /// The object of a cluster-scoped kind that has this name.
    pub(crate) fn find(&self, kind: KindId, name: &str) -> Option<Arc<Object>> {
        self.kinds.get(&kind)?.values().find(|record| record.name() == name).map(|record| record.unpack())
    }

    pub(crate) fn of_kind_in(&self, namespace: &str, kind: KindId) -> impl Iterator<Item = Arc<Object>> + use<'_> {
        let records = self.kinds.get(&kind);
        self.uids_in(namespace, kind).into_iter().flatten().filter_map(move |uid| Some(records?.get(uid)?.unpack()))
    }

    pub(crate) fn all_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (KindId, Arc<Object>)> {
        let kinds = self.namespaces.get(namespace).into_iter().flat_map(BTreeMap::keys);
        kinds.flat_map(|kind| self.of_kind_in(namespace, *kind).map(|object| (*kind, object)))
    }

    /// The objects that name this uid as an owner, rightly or not.
    pub(crate) fn dependents(&self, owner: &Uid) -> impl DoubleEndedIterator<Item = &ObjectKey> + use<'_> {
        self.references.range(owner.range(|uid| (uid, ObjectKey::FIRST))).map(|(_, dependent)| dependent)
    }

    pub(crate) fn has_dependents(&self, owner: &Uid) -> bool {
        self.dependents(owner).next().is_some()
    }

    /// The volume that is bound to a claim.
    pub(crate) fn volume_of(&self, claim: &Object) -> Option<Arc<Object>> {
        let from = self.bindings.range((claim.namespace.clone(), claim.name.clone(), ObjectKey::FIRST)..);
        let named = from.take_while(|(namespace, name, _)| (namespace, name) == (&claim.namespace, &claim.name));
        // A binding without a uid holds for whichever claim has that name.
        let is_bound =
            |volume: &Arc<Object>| volume.bound_claim().is_some_and(|to| to.uid == claim.uid || to.uid.is_missing());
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
    pub(crate) fn insert(&mut self, kind: KindId, record: Arc<Record>) -> Option<Delta<Record>> {
        if record.uid().is_missing() {
            return None;
        }
        let key = ObjectKey { uid: record.uid().clone(), kind };
        let old = self.kinds.entry(kind).or_default().insert(key.uid.clone(), record.clone());
        let same_links = |old: &Record| {
            (old.owners(), old.deleted_at(), old.namespace(), old.bound_claim())
                == (record.owners(), record.deleted_at(), record.namespace(), record.bound_claim())
        };
        if !old.as_deref().is_some_and(same_links) {
            if let Some(old) = &old {
                self.unlink(&key, old);
            }
            self.link(&key, &record);
        }
        Some(Delta { key, old, new: Some(record) })
    }

    pub(crate) fn remove(&mut self, key: ObjectKey) -> Option<Delta<Record>> {
        let records = self.kinds.get_mut(&key.kind)?;
        let old = records.remove(&key.uid)?;
        if records.is_empty() {
            self.kinds.remove(&key.kind);
        }
        self.unlink(&key, &old);
        Some(Delta { key, old: Some(old), new: None })
    }

    /// Replaces all objects of a kind. Objects are matched by uid, so one that was created again
    /// under the same name is a removal and an addition.
    pub(crate) fn replace(&mut self, kind: KindId, records: Vec<Arc<Record>>) -> Vec<Delta<Record>> {
        let vanished: Vec<Uid> = self.kinds.get(&kind).map_or_else(Vec::new, |known| {
            let listed: BTreeSet<&Uid> = records.iter().map(|record| record.uid()).collect();
            known.keys().filter(|uid| !listed.contains(uid)).cloned().collect()
        });
        let mut deltas = Vec::with_capacity(vanished.len() + records.len());
        deltas.extend(vanished.into_iter().filter_map(|uid| self.remove(ObjectKey { uid, kind })));
        let changes = records.into_iter().filter_map(|record| self.insert(kind, record));
        deltas.extend(changes.filter(|delta| delta.old != delta.new));
        deltas
    }

    fn link(&mut self, key: &ObjectKey, record: &Record) {
        self.references.extend(record.owners().iter().map(|owner| (owner.uid.clone(), key.clone())));
        self.deleting.extend(record.deleted_at().map(|at| (at, key.clone())));
        self.bindings
            .extend(record.bound_claim().map(|claim| (claim.namespace.clone(), claim.name.clone(), key.clone())));
        if !record.namespace().is_empty() {
            let kinds = self.namespaces.entry(record.namespace().clone()).or_default();
            kinds.entry(key.kind).or_default().insert(key.uid.clone());
        }
    }

    fn unlink(&mut self, key: &ObjectKey, record: &Record) {
        for owner in record.owners() {
            self.references.remove(&(owner.uid.clone(), key.clone()));
        }
        if let Some(at) = record.deleted_at() {
            self.deleting.remove(&(at, key.clone()));
        }
        if let Some(claim) = record.bound_claim() {
            self.bindings.remove(&(claim.namespace.clone(), claim.name.clone(), key.clone()));
        }
        let Some(kinds) = self.namespaces.get_mut(record.namespace()) else { return };
        if kinds.get_mut(&key.kind).is_some_and(|uids| uids.remove(&key.uid) && uids.is_empty()) {
            kinds.remove(&key.kind);
        }
        if kinds.is_empty() {
            self.namespaces.remove(record.namespace());
        }
    }
}
