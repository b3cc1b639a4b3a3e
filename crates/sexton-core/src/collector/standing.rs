//! Where the owner that a reference names stands.

use std::sync::Arc;
use std::time::Duration;

use super::finalizing::Finalizing;
use super::inquiries::{Inquiries, OwnerId, Tick};
use super::verdict::Standing;
use crate::context::Context;
use crate::index::Key;
use crate::object::Cascade;
use crate::{Name, Object, OwnerRef, SyncState};

/// An owner is not looked up while the first list of its kind may still bring it, for at most this long.
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(5);

/// What the collector knows without asking the server.
pub(super) enum Known {
    Is(Standing),
    /// Only a GET can tell, or can confirm a foreground deletion.
    Unconfirmed {
        kind: crate::KindId,
        id: OwnerId,
        in_foreground: bool,
    },
    /// Its kind is not served.
    Unserved,
    /// A cluster-scoped object names a namespaced owner.
    OutOfScope,
}

pub(super) fn known(
    cx: &Context,
    inquiries: &Inquiries,
    finalizing: &Finalizing,
    object: &Object,
    reference: &OwnerRef,
) -> Known {
    if finalizing.is_orphaning(&reference.uid) {
        return Known::Is(Standing::Orphaning);
    }
    let Some((kind, served)) = cx.kinds.of_owner(reference).filter(|_| reference.is_addressable()) else {
        // The last DELETED events of a removed CRD still count.
        let absent = |namespace: &Name| inquiries.of_absent(&OwnerId::named_by(reference, namespace.clone()));
        return absent(&object.namespace).or_else(|| absent(&Name::default())).map_or(Known::Unserved, Known::Is);
    };
    if served.resource.namespaced && object.namespace.is_empty() {
        return Known::OutOfScope;
    }
    let namespace = if served.resource.namespaced { object.namespace.clone() } else { Name::default() };
    let indexed = cx.index.get(&Key { uid: reference.uid.clone(), kind });
    let owner = indexed.filter(|owner| owner.name == reference.name && owner.namespace == namespace);
    if owner.is_some_and(|owner| owner.cascade() != Some(Cascade::Foreground)) {
        return Known::Is(Standing::Alive);
    }
    Known::Unconfirmed { kind, id: OwnerId::named_by(reference, namespace), in_foreground: owner.is_some() }
}

/// Where each owner of a live object stands, and whether one of them is of a kind that is not served.
/// Asks for the GETs that this needs, and reports references that cross a namespace.
pub(super) fn of_owners(
    cx: &mut Context,
    inquiries: &mut Inquiries,
    finalizing: &Finalizing,
    (key, object, known_since): (&Key, &Arc<Object>, Tick),
) -> (Vec<Standing>, bool) {
    let all: Vec<Known> =
        object.owners.iter().map(|reference| known(cx, inquiries, finalizing, object, reference)).collect();
    let unserved = all.iter().any(|known| matches!(known, Known::Unserved));
    // Then the object is not deleted, whatever has become of a foreground deletion.
    let stays = all.iter().any(|known| !matches!(known, Known::Unconfirmed { .. } | Known::Is(Standing::Absent)));
    let unconfirmed = all.iter().filter(|known| matches!(known, Known::Unconfirmed { .. })).count();

    let standing = |(known, reference): (Known, &OwnerRef)| match known {
        Known::Is(standing) => standing,
        Known::Unserved => Standing::Unknown,
        Known::OutOfScope => {
            report_scope(cx, key, object, reference);
            Standing::Unknown
        }
        Known::Unconfirmed { in_foreground: true, .. } if stays => Standing::Foreground,
        Known::Unconfirmed { kind, id, .. } => {
            if cx.index.get(&Key { uid: id.uid.clone(), kind }).is_some_and(|owner| owner.namespace != id.namespace) {
                report_scope(cx, key, object, reference);
            }
            let watch = cx.kinds.get(kind).and_then(|kind| kind.watch.as_ref());
            let first_list = watch.filter(|watch| watch.state == SyncState::Listing && !watch.ever_listed);
            let not_before = first_list.map_or(cx.now, |watch| watch.started + FIRST_LIST_PATIENCE);
            inquiries.consult((cx.now, not_before), kind, id, (key, known_since, unconfirmed))
        }
    };
    (all.into_iter().zip(&object.owners).map(standing).collect(), unserved)
}

fn report_scope(cx: &mut Context, key: &Key, object: &Arc<Object>, reference: &OwnerRef) {
    let OwnerRef { api_version, kind, name, uid, .. } = reference;
    let namespace = &object.namespace;
    // Worded as kube-controller-manager words it: people search for this.
    let message = format!(
        "ownerRef [{api_version}/{kind}, namespace: {namespace}, name: {name}, uid: {uid}] does not exist in namespace \"{namespace}\""
    );
    cx.warn(key.kind, object, "OwnerRefInvalidNamespace", message);
}
