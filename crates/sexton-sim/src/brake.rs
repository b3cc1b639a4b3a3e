//! The oracle's rules for protected objects and held cascades. Like the others, they share no code with the core.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_core::{Time, Uid};

use crate::oracle::{Writer, require};
use crate::store::{Change, Store, Stored};
use crate::{Kind, Place};

/// Without faults, every watch shows a change within this.
const WATCH_DELAY: Duration = Duration::from_secs(1);

pub(crate) fn record(state: &str, owner: &Uid) -> Place {
    Place::new(Kind::Lease, "kube-system", &format!("sexton-{state}.v1.{owner}"))
}

#[derive(Clone, Default)]
pub(crate) struct BrakeOracle {
    pub(crate) max_deleted: Option<usize>,
    /// The owners whose cascade a person has ever released, with all that was below them when it went on.
    released: BTreeSet<Uid>,
    /// When each object last changed.
    changed_at: BTreeMap<Uid, Time>,
    /// When each owner was first deleted.
    deleted_at: BTreeMap<Uid, Time>,
}

impl BrakeOracle {
    pub(crate) fn observe(&mut self, store: &Store, Change { new, removed, .. }: &Change) {
        let uid = &new.object.uid;
        self.released
            .extend(new.object.marks.is_confirmed.then(|| uid.clone()).into_iter().chain(new.releases.clone()));
        self.changed_at.insert(uid.clone(), store.now);
        if *removed || new.is_deleting() {
            self.deleted_at.entry(uid.clone()).or_insert(store.now);
        }
    }

    /// Judges a controller's deletion of an object that is not being deleted yet.
    pub(crate) fn judge(
        &mut self,
        store: &Store,
        writer: &Writer,
        stored: &Stored,
        is_collection: bool,
    ) -> Result<(), &'static str> {
        let object = &stored.object;
        // Without a resourceVersion, a delete can cross a label that is just being put on.
        require(!object.marks.is_protected || writer.is_unpinned, "a protected object is never deleted")?;
        let Some(max_deleted) = self.max_deleted else { return Ok(()) };
        let namespace = store.get(&Place::of_namespace(&object.namespace)).map(|each| &each.object);
        let is_released = |uid: &Uid| self.released.contains(uid) || store.get(&record("released", uid)).is_some();
        let goes_with_namespace = namespace.is_some_and(|each| each.deleted_at.is_some() && is_released(&each.uid));
        let has_released_owner = is_collection && object.owners.iter().any(|owner| is_released(&owner.uid));
        let roots = if is_collection {
            Vec::from_iter(object.owners.iter().map(|owner| &owner.uid))
        } else {
            Vec::from_iter(namespace.map(|each| &each.uid))
        };
        for root in roots.into_iter().filter(|root| !is_released(root) && !goes_with_namespace) {
            let hold = store.get(&record("held", root)).filter(|_| is_collection);
            require(
                hold.is_none_or(|hold| (writer.seen)(Kind::Lease) < Some(hold.revision)),
                "a held cascade stays held",
            )?;
            let is_member = |(place, each): &(&Place, &Stored)| {
                let goes_with_root = match is_collection {
                    true => {
                        !each.object.owners.is_empty()
                            && each
                                .object
                                .owners
                                .iter()
                                .all(|owner| object.owners.contains(owner) && owner.uid == *root)
                    }
                    false => true,
                };
                let was_known = self.changed_at.get(&each.object.uid).map(|at| *at + WATCH_DELAY).as_ref()
                    < self.deleted_at.get(root);
                place.namespace == object.namespace
                    && place.kind != Kind::Event
                    && goes_with_root
                    && was_known
                    && !each.is_deleting()
            };
            let size = 1 + store.all().filter(is_member).count();
            require(!writer.is_calm || size <= max_deleted, "an oversized cascade is held before its first delete")?;
        }
        self.released.extend(has_released_owner.then(|| object.uid.clone()));
        Ok(())
    }
}
