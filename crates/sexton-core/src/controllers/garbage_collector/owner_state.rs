//! Works out the [`OwnerState`] of each owner reference, from the index and the owner cache.

use std::sync::Arc;

use super::deleting_owners::DeletingOwners;
use super::first_lists;
use super::owner_cache::{Lookup, OwnerCache, Sequence, Waiter};
use super::owner_id::OwnerId;
use super::verdict::OwnerState;
use crate::engine::Context;
use crate::model::{Cascade, Name, Object, OwnerRef};
use crate::store::{KindId, ObjectKey};

/// What the collector knows without asking the server.
pub(super) enum CachedState {
    Is(OwnerState),
    /// Only a GET can tell, or can confirm a foreground deletion.
    Unconfirmed {
        kind: KindId,
        id: OwnerId,
        in_foreground: bool,
    },
    /// Its kind is not served.
    Unserved,
    /// A cluster-scoped object names a namespaced owner.
    OutOfScope,
}

pub(super) fn cached(
    cx: &Context,
    owner_cache: &OwnerCache,
    deleting_owners: &DeletingOwners,
    object: &Object,
    reference: &OwnerRef,
) -> CachedState {
    if deleting_owners.is_orphaning(&reference.uid) {
        return CachedState::Is(OwnerState::Orphaning);
    }
    let Some((kind, served)) = cx.kinds.of_owner(reference).filter(|_| reference.is_addressable()) else {
        // The last DELETED events of a removed CRD still count.
        let absent = |namespace: &Name| owner_cache.state_if_absent(&OwnerId::named_by(reference, namespace.clone()));
        return absent(&object.namespace)
            .or_else(|| absent(&Name::default()))
            .map_or(CachedState::Unserved, CachedState::Is);
    };
    if served.resource.namespaced && object.namespace.is_empty() {
        return CachedState::OutOfScope;
    }
    let namespace = if served.resource.namespaced { object.namespace.clone() } else { Name::default() };
    let indexed = cx.index.record(&ObjectKey { uid: reference.uid.clone(), kind });
    let owner = indexed.filter(|owner| *owner.name() == reference.name && *owner.namespace() == namespace);
    if owner.is_some_and(|owner| owner.cascade() != Some(Cascade::Foreground)) {
        return CachedState::Is(OwnerState::Alive);
    }
    CachedState::Unconfirmed { kind, id: OwnerId::named_by(reference, namespace), in_foreground: owner.is_some() }
}

pub(super) struct OwnerStates {
    /// One for each reference.
    pub(super) states: Vec<OwnerState>,
    pub(super) names_unserved_kind: bool,
}

/// The states of a live object's owners. Schedules the GETs that this needs, and reports references that cross a
/// namespace.
pub(super) fn of_owners(
    cx: &mut Context,
    owner_cache: &mut OwnerCache,
    deleting_owners: &DeletingOwners,
    key: &ObjectKey,
    object: &Arc<Object>,
    known_since: Sequence,
) -> OwnerStates {
    let all: Vec<CachedState> =
        object.owners.iter().map(|reference| cached(cx, owner_cache, deleting_owners, object, reference)).collect();
    let names_unserved_kind = all.iter().any(|known| matches!(known, CachedState::Unserved));
    // If another owner keeps the object from being deleted, a foreground deletion needs no confirmation.
    let stays =
        all.iter().any(|known| !matches!(known, CachedState::Unconfirmed { .. } | CachedState::Is(OwnerState::Absent)));
    let unconfirmed_owners = all.iter().filter(|known| matches!(known, CachedState::Unconfirmed { .. })).count();
    let waiter = Waiter { key, known_since, unconfirmed_owners };

    let state = |(known, reference): (CachedState, &OwnerRef)| match known {
        CachedState::Is(state) => state,
        CachedState::Unserved => OwnerState::Unknown,
        CachedState::OutOfScope => {
            report_scope(cx, key, object, reference);
            OwnerState::Unknown
        }
        CachedState::Unconfirmed { in_foreground: true, .. } if stays => OwnerState::Foreground,
        CachedState::Unconfirmed { kind, id, .. } => {
            if cx
                .index
                .get(&ObjectKey { uid: id.uid.clone(), kind })
                .is_some_and(|owner| owner.namespace != id.namespace)
            {
                report_scope(cx, key, object, reference);
            }
            let not_before = first_lists::awaited_until(cx, kind).unwrap_or(cx.now);
            owner_cache.state_or_request(cx.now, Lookup { kind, id, not_before }, waiter)
        }
    };
    OwnerStates { states: all.into_iter().zip(&object.owners).map(state).collect(), names_unserved_kind }
}

fn report_scope(cx: &mut Context, key: &ObjectKey, object: &Arc<Object>, reference: &OwnerRef) {
    let OwnerRef { api_version, kind, name, uid, .. } = reference;
    let namespace = &object.namespace;
    // Worded as kube-controller-manager words it: people search for this.
    let message = format!(
        "ownerRef [{api_version}/{kind}, namespace: {namespace}, name: {name}, uid: {uid}] does not exist in namespace \"{namespace}\""
    );
    cx.warn(key.kind, object, "OwnerRefInvalidNamespace", message);
}
