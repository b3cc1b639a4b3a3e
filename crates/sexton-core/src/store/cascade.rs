//! Predicts a cascade by walking down the index, at a cost that follows the cascade and not the cluster.
//!
//! `plan` runs the controllers instead, which is exact but slower. Where the outcome depends on the order of work, the
//! walk takes the order in which most goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{
    self, CLAIMS, Data, Doomed, NAMESPACES, Object, OwnerRef, Prediction, Propagation, Resource, Uid, VOLUMES,
};
use crate::store::{Index, KindId, Kinds, ObjectKey};

/// The search above an owner ends after this many objects, as it must in a cycle. The owner then counts as alive.
const MAX_ANCESTORS: usize = 32;

/// What a walk found.
#[derive(Default)]
pub struct Cascade {
    /// What goes.
    pub prediction: Prediction,
    /// The owners that keep a dependent which loses another owner.
    pub other_owners: Vec<(Arc<Resource>, Arc<Object>)>,
}

pub(crate) struct Walk<'a> {
    index: &'a Index,
    kinds: &'a Kinds,
    /// Whether an owner that the index shows alive is to count as gone.
    is_going: &'a dyn Fn(&Uid) -> bool,
    /// How each object that goes is deleted.
    policies: BTreeMap<Uid, Propagation>,
    other_owners: BTreeMap<ObjectKey, Arc<Object>>,
    prediction: Prediction,
    /// The position of the first object whose dependents have not been looked at.
    next: usize,
}

enum Owner {
    Alive(ObjectKey, Arc<Object>),
    Going,
    /// The collector cannot look it up, and leaves its dependent alone.
    Undecidable,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(index: &'a Index, kinds: &'a Kinds, is_going: &'a dyn Fn(&Uid) -> bool) -> Self {
        let (policies, other_owners, prediction, next) = Default::default();
        Self { index, kinds, is_going, policies, other_owners, prediction, next }
    }

    /// Without a policy, the object's finalizers choose one.
    pub(crate) fn delete(&mut self, resource: &Arc<Resource>, object: &Arc<Object>, policy: Option<Propagation>) {
        self.add(resource, object, policy, None);
    }

    /// Adds the objects that go with an owner which has gone or is going, and is not counted itself.
    pub(crate) fn collect_dependents_of(&mut self, owner: &Uid) {
        self.policies.insert(owner.clone(), Propagation::Background);
        self.visit_dependents(owner, Propagation::Background, None);
    }

    pub(crate) fn finish(mut self) -> Cascade {
        while let Some(Doomed { resource, object, .. }) = self.prediction.doomed.get(self.next).cloned() {
            let (index, parent, policy) = (self.index, Some(self.next), self.policies[&object.uid]);
            self.next += 1;
            if NAMESPACES.matches(&resource) {
                index
                    .all_in(&object.name)
                    .for_each(|(kind, each)| self.add_content(kind, &each, Some(Propagation::Background), parent));
            } else if let Some((plural, group)) = object.name.split_once('.').filter(|_| resource.is_definition())
                && let Some((kind, _)) = self.kinds.find(&group.into(), &plural.into())
            {
                index.of_kind(kind).for_each(|each| self.add_content(kind, &each, None, parent));
            }
            if policy != Propagation::Orphan {
                self.visit_dependents(&object.uid, policy, parent);
            }
        }
        let staying = self.other_owners.into_iter().filter(|(key, _)| !self.policies.contains_key(&key.uid));
        let other_owners = staying.filter_map(|(key, owner)| Some((self.kinds.resource(key.kind)?.clone(), owner)));
        Cascade { other_owners: other_owners.collect(), prediction: self.prediction }
    }

    fn add_content(&mut self, kind: KindId, object: &Arc<Object>, policy: Option<Propagation>, parent: Option<usize>) {
        if !object.is_deleting() {
            self.kinds.resource(kind).into_iter().for_each(|resource| self.add(resource, object, policy, parent));
        } else if !object.finalizers.is_empty() {
            self.prediction.is_stuck = true;
        }
    }

    fn add(
        &mut self,
        resource: &Arc<Resource>,
        object: &Arc<Object>,
        policy: Option<Propagation>,
        parent: Option<usize>,
    ) {
        let policy = policy.unwrap_or(match object.chosen_cascade() {
            Some(model::Cascade::Orphan) => Propagation::Orphan,
            Some(model::Cascade::Foreground) => Propagation::Foreground,
            None => Propagation::Background,
        });
        if let Some(earlier) = self.policies.get_mut(&object.uid) {
            // It is reached in two ways, and only one of them would spare its dependents.
            if *earlier == Propagation::Orphan && policy != Propagation::Orphan {
                *earlier = policy;
                self.visit_dependents(&object.uid, policy, parent);
            }
            return;
        }
        self.policies.insert(object.uid.clone(), policy);
        let volume = if CLAIMS.matches(resource) { self.index.volume_of(object) } else { None };
        let has_data = match &volume {
            Some(volume) => volume.marks.deletes_data && !object.is_ephemeral_claim(),
            // The data of a volume that is not bound has gone or is going anyway.
            None => VOLUMES.matches(resource) && object.marks.deletes_data && object.bound_claim().is_some(),
        };
        let data = if has_data { Data::Goes } else { Data::Safe };
        self.prediction.doomed.push(Doomed {
            resource: resource.clone(),
            object: object.clone(),
            parent,
            volume,
            data,
        });
    }

    fn visit_dependents(&mut self, owner: &Uid, policy: Propagation, parent: Option<usize>) {
        let index = self.index;
        for key in index.dependents(owner) {
            let Some((resource, dependent)) = self.kinds.resource(key.kind).zip(index.record(key)) else { continue };
            let holds_owner = policy == Propagation::Foreground && dependent.references_to(owner).any(OwnerRef::blocks);
            let dependent = &dependent.unpack();
            let owners = || dependent.owners.iter().map(|reference| self.owner(dependent, reference));
            if dependent.is_deleting() {
                self.prediction.is_stuck |= holds_owner && !dependent.finalizers.is_empty();
            } else if owners().all(|owner| matches!(owner, Owner::Going)) {
                let is_in_foreground = policy == Propagation::Foreground && index.has_dependents(&dependent.uid);
                self.add(resource, dependent, is_in_foreground.then_some(policy), parent);
            } else if owners().any(|owner| matches!(owner, Owner::Undecidable)) {
                self.prediction.is_stuck |= holds_owner;
            } else {
                let alive = owners()
                    .filter_map(|owner| if let Owner::Alive(key, owner) = owner { Some((key, owner)) } else { None });
                self.other_owners.extend(Vec::from_iter(alive));
            }
        }
    }

    fn owner(&self, dependent: &Object, reference: &OwnerRef) -> Owner {
        match self.look_up(dependent, reference) {
            Owner::Alive(_, owner)
                if owner.is_deleting()
                    || self.policies.contains_key(&owner.uid)
                    || (self.is_going)(&owner.uid)
                    || self.is_doomed(&owner) =>
            {
                Owner::Going
            }
            owner => owner,
        }
    }

    /// Whether every way up from the object ends at an owner that has gone, or is going without orphaning.
    fn is_doomed(&self, object: &Arc<Object>) -> bool {
        if object.owners.is_empty() {
            return false;
        }
        let mut open = vec![object.clone()];
        for _ in 0..MAX_ANCESTORS {
            let Some(dependent) = open.pop() else { return true };
            for reference in &dependent.owners {
                match self.look_up(&dependent, reference) {
                    Owner::Going => {}
                    Owner::Alive(_, owner) if owner.chosen_cascade() == Some(model::Cascade::Orphan) => return false,
                    Owner::Alive(_, owner) if owner.is_deleting() => {}
                    Owner::Alive(_, owner) if !owner.owners.is_empty() => open.push(owner),
                    _ => return false,
                }
            }
        }
        false
    }

    /// An owner that exists counts as alive here.
    fn look_up(&self, dependent: &Object, reference: &OwnerRef) -> Owner {
        let Some((kind, served)) = self.kinds.of_owner(reference).filter(|_| reference.is_addressable()) else {
            // The kind of an owner that has just gone may have gone with it.
            return if self.policies.contains_key(&reference.uid) { Owner::Going } else { Owner::Undecidable };
        };
        if served.resource.namespaced && dependent.namespace.is_empty() {
            return Owner::Undecidable;
        }
        let key = ObjectKey { uid: reference.uid.clone(), kind };
        let is_named = |owner: &Arc<Object>| {
            owner.name == reference.name && (!served.resource.namespaced || owner.namespace == dependent.namespace)
        };
        self.index.get(&key).filter(is_named).map_or(Owner::Going, |owner| Owner::Alive(key, owner))
    }
}
