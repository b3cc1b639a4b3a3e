//! What the controllers ask before they delete: whether an object is protected,
//! and whether a cascade breaks the policy.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::Context;
use crate::model::{
    CLAIMS, GroupResource, LEASES, NAMESPACES, Object, PROTECT_LABEL, Policy, Prediction, Resource, Rule, Shape, Uid,
    VOLUMES,
};
use crate::store::{KindId, SyncState, Walk};

use super::garbage_collector::orphan_records;

/// The reason of the Event for a cascade that is held.
pub const CASCADE_HELD: &str = "CascadeHeld";
/// The same for an object that its protection keeps.
pub(super) const DELETION_PROTECTED: &str = "DeletionProtected";
/// How often a deletion that waits for a kind's watch looks again.
pub(super) const SYNC_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How the messages about a held cascade begin.
pub const HELD_WORDS: &str = "held by Sexton's brake";

/// What the names of the brake's records begin with. They have the version of the format.
pub const HELD_PREFIX: &str = "sexton-held.v1.";
pub(super) const RELEASED_PREFIX: &str = "sexton-released.v1.";
pub(super) const RESCUED_PREFIX: &str = "sexton-rescued.v1.";

/// Volumes are read with their spec, because a claim is protected through its volume.
pub(super) fn shape_of(kind: &Resource) -> Shape {
    if VOLUMES.matches(kind) { Shape::Volume } else { Shape::Metadata }
}

pub(super) fn is_unsynced(cx: &Context, kind: GroupResource) -> bool {
    cx.kinds.find_resource(kind).is_some_and(|(_, kind)| kind.resource.is_collectable() && !kind.is_synced())
}

pub(super) fn label(object: &Object) -> Option<String> {
    object.marks.is_protected.then(|| format!("it has the label {PROTECT_LABEL}=true"))
}

/// Why an object must not be deleted, if it must not.
pub(super) fn protection(cx: &Context, kind: KindId, object: &Object) -> Option<String> {
    if object.marks.is_protected {
        return label(object);
    }
    cx.kinds.resource(kind).filter(|resource| CLAIMS.matches(resource))?;
    match cx.index.volume_of(object) {
        Some(volume) if volume.marks.is_protected => {
            Some(format!("its volume {} has the label {PROTECT_LABEL}=true", volume.name))
        }
        _ => is_unsynced(cx, VOLUMES).then(|| "its volume may be protected, and volumes cannot be read now".into()),
    }
}

/// The same for what the deletion of a namespace or a CRD takes along, since nothing can call that off.
pub(super) fn protection_of_content(cx: &Context, kind: KindId, container: &Object) -> Option<String> {
    let describe = |(kind, object): (KindId, Arc<Object>)| {
        let why = protection(cx, kind, &object).filter(|_| !object.is_deleting())?;
        Some(format!("{} {} would go with it, and {why}", cx.kinds.resource(kind)?, object.path()))
    };
    let resource = cx.kinds.resource(kind)?;
    if NAMESPACES.matches(resource) {
        return cx.index.all_in(&container.name).find_map(describe);
    }
    let (plural, group) = container.name.split_once('.').filter(|_| resource.is_definition())?;
    let (kind, defined) = cx.kinds.find(&group.into(), &plural.into())?;
    let is_unread = defined.resource.is_collectable() && !defined.is_synced();
    (cx.index.of_kind(kind).find_map(|object| describe((kind, object))))
        .or_else(|| is_unread.then(|| "its objects may be protected, and cannot be read now".into()))
}

pub(super) fn is_on(policy: &Policy) -> bool {
    policy.has(Rule::DataLoss) || policy.has(Rule::MaxDeleted)
}

/// Whether the index shows enough to judge a cascade. A kind that fails is left out, or it would stop all of them.
pub(super) fn can_judge(cx: &Context, policy: &Policy) -> bool {
    let is_listing = cx.kinds.served().any(|(_, kind)| kind.state() == Some(&SyncState::Listing));
    let lacks_volumes = policy.has(Rule::DataLoss) && is_unsynced(cx, VOLUMES);
    !(is_listing || lacks_volumes || is_unsynced(cx, LEASES))
}

pub(super) fn predict(cx: &Context, start: impl FnOnce(&mut Walk)) -> Prediction {
    let mut walk = Walk::new(cx.index, cx.kinds, &|_| false);
    start(&mut walk);
    walk.finish().prediction
}

/// How a cascade breaks the policy, in words. It has `uncounted` objects beside those of the prediction.
pub(super) fn objection(policy: &Policy, prediction: &Prediction, uncounted: usize) -> Option<String> {
    let max_deleted = policy.max_deleted.map(|max| max.saturating_sub(uncounted));
    let rest = Policy::new(policy.has(Rule::DataLoss).then_some(Rule::DataLoss), max_deleted);
    let violation = rest.violations(prediction).into_iter().next()?;
    Some(match violation.at.map(|position| &prediction.doomed[position]) {
        Some(at_risk) => format!("it would destroy the data of {} {}", at_risk.resource, at_risk.object.path()),
        None => format!(
            "it would delete {} objects, and the limit is {}",
            prediction.doomed.len() + uncounted,
            policy.max_deleted?
        ),
    })
}

/// Whether the record exists that says that this object's cascade was released.
pub(super) fn has_release_record(cx: &Context, uid: &Uid) -> bool {
    let (name, leases) = (orphan_records::name_with(RELEASED_PREFIX, uid, ""), cx.kinds.find_resource(LEASES));
    leases.is_some_and(|(kind, _)| {
        cx.index.of_kind_in(orphan_records::NAMESPACE, kind).any(|lease| Some(&lease.name) == name.as_ref())
    })
}
