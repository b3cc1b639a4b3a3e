//! What must hold once the faults have stopped.

use sexton_core::{OwnerRef, Quantity};

use crate::admission::measure;
use crate::server::Server;
use crate::store::{Body, Stored};
use crate::{Kind, Place};

/// Whether the collector can never tell what became of this owner, and so rightly leaves its dependent alone.
pub(crate) fn is_undecidable(server: &Server, dependent: &Place, reference: &OwnerRef) -> bool {
    let decidable =
        |kind: Kind| server.version(kind).is_some() && (dependent.kind.is_namespaced() || !kind.is_namespaced());
    !Kind::named(&reference.kind).is_some_and(decidable)
}

/// The first piece of work that is left undone. Charges for failed creates are only taken back by the resync.
pub(crate) fn unfinished(server: &Server, after_resync: bool) -> Option<(&'static str, Place)> {
    server
        .store
        .all()
        .find_map(|(place, stored)| Some((complaint(server, place, stored, after_resync)?, place.clone())))
}

fn complaint(server: &Server, place: &Place, stored: &Stored, after_resync: bool) -> Option<&'static str> {
    if stored.is_deleting() {
        return Some("every deletion ends");
    }
    if place.kind != Kind::Event
        && stored.object.owners.iter().any(|each| server.store.owner(&place.namespace, each).is_none())
    {
        return Some("no garbage and no dangling reference remains");
    }
    let Body::Quota(quota) = &stored.body else { return None };
    let is_true = |entry| {
        let cpu = |each: &Stored| if let Body::Pod(cpu) = each.body { cpu } else { 0 };
        let kind = measure(entry, 0).0;
        let truth = Quantity::from(
            server.store.list(kind, &place.namespace).map(|(_, each)| measure(entry, cpu(each)).1).sum::<i64>(),
        );
        server.version(kind).is_none()
            || quota.used.get(entry).is_some_and(|used| *used == truth || (*used > truth && !after_resync))
    };
    (quota.enforced != quota.hard || !quota.hard.keys().all(|entry| is_true(entry))).then_some("quota usage is true")
}

/// An object whose namespace is gone, of a kind that is watched.
pub(crate) fn stranded(server: &Server) -> Option<Place> {
    let mut places = server
        .store
        .all()
        .map(|(place, _)| place)
        .filter(|place| place.kind.is_namespaced() && place.kind != Kind::Event);
    places.find(|place| server.store.get(&Place::of_namespace(&place.namespace)).is_none()).cloned()
}
