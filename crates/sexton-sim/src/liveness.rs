//! What must hold once the faults have stopped.

use sexton_core::{OwnerRef, Quantity};

use crate::admission::measure;
use crate::oracle::Oracle;
use crate::server::Server;
use crate::store::{Body, FOREGROUND, ORPHAN, Stored};
use crate::{Kind, Place};

/// Whether the collector can never tell what became of this owner, and so rightly leaves its dependent alone.
pub(crate) fn is_undecidable(server: &Server, dependent: &Place, reference: &OwnerRef) -> bool {
    let decidable =
        |kind: Kind| server.version(kind).is_some() && (dependent.kind.is_namespaced() || !kind.is_namespaced());
    !Kind::named(&reference.kind).is_some_and(decidable)
}

/// The first piece of work that is left undone. `is_late` allows no charge for a failed create, and no record.
pub(crate) fn unfinished(server: &Server, is_late: bool) -> Option<(&'static str, Place)> {
    server.store.all().find_map(|(place, stored)| Some((broken_rule(server, place, stored, is_late)?, place.clone())))
}

fn broken_rule(server: &Server, place: &Place, stored: &Stored, is_late: bool) -> Option<&'static str> {
    if stored.is_deleting() {
        return Some("every deletion ends");
    }
    if place.kind == Kind::Lease && is_late {
        return Some("no record remains");
    }
    if place.kind != Kind::Event
        && stored.object.owners.iter().any(|each| server.store.owner(&place.namespace, each).is_none())
    {
        return Some("no garbage and no dangling reference remains");
    }
    let Body::Quota(quota) = &stored.body else { return None };
    let is_true = |entry| {
        let kind = measure(entry, 0).0;
        let truth = Quantity::from(
            server.store.list(kind, &place.namespace).map(|(_, each)| measure(entry, each.cpu()).1).sum::<i64>(),
        );
        server.version(kind).is_none()
            || quota.used.get(entry).is_some_and(|used| *used == truth || (*used > truth && !is_late))
    };
    (quota.enforced != quota.hard || !quota.hard.keys().all(|entry| is_true(entry))).then_some("quota usage is true")
}

/// An object whose namespace is gone, of a kind that is watched.
pub(crate) fn stranded(server: &Server) -> Option<Place> {
    let mut places = server
        .store
        .all()
        .map(|(place, _)| place)
        .filter(|place| place.kind.is_namespaced() && !matches!(place.kind, Kind::Event | Kind::Lease));
    places.find(|place| server.store.get(&Place::of_namespace(&place.namespace)).is_none()).cloned()
}

/// An owner that waits although it has no dependent, and never had one of the kinds that are broken.
pub(crate) fn stalled_by(server: &Server, oracle: &Oracle, broken: &[Kind]) -> Option<Place> {
    let is_stalled = |(place, stored): &(&Place, &Stored)| {
        let uid = &stored.object.uid;
        (stored.waits_with(ORPHAN) || stored.waits_with(FOREGROUND))
            && broken.iter().all(|kind| place.kind != *kind && !oracle.ever_had_dependents_of(uid, *kind))
            && !server.store.all().any(|(_, each)| each.object.owners.iter().any(|owner| owner.uid == *uid))
    };
    server.store.all().find(is_stalled).map(|(place, _)| place.clone())
}

/// A dependent that stays although the deletion of each of its owners was seen. Their kind may have gone since.
pub(crate) fn spared_garbage(server: &Server, oracle: &Oracle) -> Option<Place> {
    let mut live = server.store.all().filter(|(place, stored)| place.kind != Kind::Event && !stored.is_deleting());
    live.find(|(_, stored)| oracle.was_proved_garbage(&stored.object)).map(|(place, _)| place.clone())
}
