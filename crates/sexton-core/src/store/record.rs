//! An [`Object`] at rest, in the form that caches and the index keep.
//!
//! Most of an object is the same as its siblings': the pods of a ReplicaSet have one namespace, owner and usage. A
//! record shares those parts, and is unpacked whenever a decision needs the object.

use std::sync::{Arc, Mutex, PoisonError};

use super::interner::Interner;
use crate::model::{Cascade, ClaimRef, Detail, Marks, Name, Object, OwnerRef, Time, Uid};

/// An object with more owners or finalizers than this stays whole, so that reading one never takes long.
const MAX_PACKED_ENTRIES: usize = 4;

/// An object that takes little memory.
#[derive(Debug, PartialEq)]
pub struct Record(Form);

#[derive(Debug, PartialEq)]
enum Form {
    Packed(Packed),
    /// With the positions of its owner references, in the order of their uids.
    Whole(Arc<Object>, Box<[usize]>),
}

#[derive(Debug, PartialEq)]
struct Packed {
    uid: Uid,
    name: Name,
    resource_version: Name,
    written_at: u32,
    common: Arc<Common>,
    detail: Option<Arc<Detail>>,
}

/// The metadata that siblings have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Common {
    namespace: Name,
    owners: Box<[OwnerRef]>,
    finalizers: Box<[Name]>,
    marks: Marks,
    is_undated: bool,
}

/// Makes records that share what they have in common. Clones share it too.
#[derive(Clone, Default)]
pub struct Packer(Arc<Mutex<(Interner<Common>, Interner<Detail>)>>);

impl Packer {
    /// The record of an object.
    pub fn pack(&self, object: Object) -> Record {
        let (commons, details) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        commons.sweep_if_due();
        details.sweep_if_due();
        if stays_whole(&object) {
            return Record::whole(Arc::new(object));
        }
        let Object {
            uid,
            namespace,
            name,
            resource_version,
            owners,
            finalizers,
            written_at,
            is_undated,
            marks,
            detail,
            deleted_at: _,
            in_grace: _,
            tests_list: _,
        } = object;
        let common = commons.intern(Common { namespace, owners, finalizers, marks, is_undated });
        let detail = detail.map(|detail| details.intern(*detail));
        Record(Form::Packed(Packed { uid, name, resource_version, written_at, common, detail }))
    }

    /// The same for an object that others may hold too.
    pub(crate) fn pack_shared(&self, object: Arc<Object>) -> Arc<Record> {
        Arc::new(if stays_whole(&object) { Record::whole(object) } else { self.pack(Arc::unwrap_or_clone(object)) })
    }
}

/// Those that are read often or are large, and have little in common with others.
fn stays_whole(object: &Object) -> bool {
    let is_unique = |detail: &Detail| matches!(detail, Detail::Quota(_) | Detail::Namespace(_) | Detail::Volume(_));
    object.is_deleting()
        || object.in_grace
        || object.tests_list
        || object.owners.len().max(object.finalizers.len()) > MAX_PACKED_ENTRIES
        || object.details().any(is_unique)
}

impl Record {
    pub(crate) fn whole(object: Arc<Object>) -> Self {
        let mut positions = Box::from_iter(0..object.owners.len());
        positions.sort_by_key(|position| &object.owners[*position].uid);
        Self(Form::Whole(object, positions))
    }

    /// The object that was packed.
    pub fn unpack(&self) -> Arc<Object> {
        let Packed { uid, name, resource_version, written_at, common, detail } = match &self.0 {
            Form::Packed(packed) => packed,
            Form::Whole(object, _) => return object.clone(),
        };
        Arc::new(Object {
            uid: uid.clone(),
            namespace: common.namespace.clone(),
            name: name.clone(),
            resource_version: resource_version.clone(),
            owners: common.owners.clone(),
            finalizers: common.finalizers.clone(),
            written_at: *written_at,
            is_undated: common.is_undated,
            marks: common.marks,
            detail: detail.as_deref().cloned().map(Box::new),
            ..Object::default()
        })
    }

    /// [`Object::uid`], without unpacking.
    pub fn uid(&self) -> &Uid {
        match &self.0 {
            Form::Packed(packed) => &packed.uid,
            Form::Whole(object, _) => &object.uid,
        }
    }

    /// [`Object::namespace`], without unpacking.
    pub fn namespace(&self) -> &Name {
        match &self.0 {
            Form::Packed(packed) => &packed.common.namespace,
            Form::Whole(object, _) => &object.namespace,
        }
    }

    /// [`Object::name`], without unpacking.
    pub fn name(&self) -> &Name {
        match &self.0 {
            Form::Packed(packed) => &packed.name,
            Form::Whole(object, _) => &object.name,
        }
    }

    /// [`Object::resource_version`], without unpacking.
    pub fn resource_version(&self) -> &Name {
        match &self.0 {
            Form::Packed(packed) => &packed.resource_version,
            Form::Whole(object, _) => &object.resource_version,
        }
    }

    /// [`Object::owners`], without unpacking.
    pub fn owners(&self) -> &[OwnerRef] {
        match &self.0 {
            Form::Packed(packed) => &packed.common.owners,
            Form::Whole(object, _) => &object.owners,
        }
    }

    /// [`Object::deleted_at`], without unpacking.
    pub fn deleted_at(&self) -> Option<Time> {
        self.as_whole()?.deleted_at
    }

    pub(crate) fn cascade(&self) -> Option<Cascade> {
        self.as_whole()?.cascade()
    }

    pub(crate) fn bound_claim(&self) -> Option<&ClaimRef> {
        self.as_whole()?.bound_claim()
    }

    fn as_whole(&self) -> Option<&Object> {
        if let Form::Whole(object, _) = &self.0 { Some(object) } else { None }
    }

    /// Its references that have this uid. The time does not grow with the number of its other owners.
    pub(crate) fn references_to<'a>(&'a self, owner: &'a Uid) -> impl Iterator<Item = &'a OwnerRef> {
        let (few, sorted) = match &self.0 {
            Form::Packed(packed) => (&*packed.common.owners, &[][..]),
            Form::Whole(object, positions) => {
                let first = positions.partition_point(|position| object.owners[*position].uid < *owner);
                (&[][..], &positions[first..])
            }
        };
        let names = move |reference: &&OwnerRef| reference.uid == *owner;
        few.iter().filter(names).chain(sorted.iter().map(|position| &self.owners()[*position]).take_while(names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Quota, Usage};

    fn object(random: &mut fastrand::Rng) -> Object {
        let mut text = || Name::from(random.u8(..3).to_string());
        let (namespace, name, resource_version) = (text(), text(), text());
        let owner = |random: &mut fastrand::Rng| OwnerRef {
            uid: random.u8(..4).to_string().as_str().into(),
            name: random.u8(..2).to_string().into(),
            ..OwnerRef::default()
        };
        let details = [Detail::Usage(Usage::default()), Detail::Expiry(None), Detail::Quota(Quota::default())];
        Object {
            uid: random.u8(..).to_string().as_str().into(),
            namespace,
            name,
            resource_version,
            owners: (0..random.usize(..7)).map(|_| owner(random)).collect(),
            finalizers: (0..random.usize(..2)).map(|_| "hold".into()).collect(),
            deleted_at: (random.u8(..8) == 0).then(Time::default),
            in_grace: random.u8(..8) == 0,
            written_at: random.u32(..),
            is_undated: random.bool(),
            tests_list: random.u8(..8) == 0,
            marks: Marks { is_protected: random.bool(), ..Marks::default() },
            detail: details.get(random.usize(..6)).cloned().map(Box::new),
        }
    }

    #[test]
    fn equal_amounts_keep_their_own_notations() {
        let (packer, texts) = (Packer::default(), ["1Gi", "1073741824"]);
        let records = texts.map(|text| {
            let usage = Usage { amounts: [("storage".into(), text.parse().unwrap())].into(), ..Usage::default() };
            packer.pack(Object { detail: Some(Box::new(Detail::Usage(usage))), ..Object::default() })
        });
        assert_eq!(records.map(|record| Usage::of(&record.unpack()).unwrap().amount("storage").to_string()), texts);
    }

    #[test]
    fn a_record_gives_back_what_was_packed() {
        let (random, packer) = (&mut fastrand::Rng::with_seed(1), Packer::default());
        let objects = Vec::from_iter((0..5_000).map(|_| object(random)));
        let records = Vec::from_iter(objects.iter().map(|object| packer.pack(object.clone())));
        for (object, record) in objects.iter().zip(&records) {
            assert_eq!((&*record.unpack(), record.deleted_at()), (object, object.deleted_at));
            for uid in ["0", "2", "3", "9"].map(Uid::from) {
                assert!(record.references_to(&uid).eq(object.owners.iter().filter(|owner| owner.uid == uid)));
            }
        }
        let packed = records.iter().filter(|record| record.as_whole().is_none()).count();
        assert!((1_000..4_000).contains(&packed), "{packed}");
    }
}
