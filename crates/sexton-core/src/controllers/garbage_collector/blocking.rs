//! Whether a dependent keeps its deleted owner waiting.

use super::work_queue::{Stage, WorkQueue};
use crate::engine::Context;
use crate::model::{Cascade, Object, OwnerRef};
use crate::store::ObjectKey;

#[derive(Clone, Copy)]
pub(super) struct Owner<'a> {
    pub(super) key: &'a ObjectKey,
    pub(super) object: &'a Object,
}

impl<'a> Owner<'a> {
    /// The references of `dependent` that match this owner in uid, name, kind and namespace.
    pub(super) fn references_in(
        self,
        cx: &'a Context,
        dependent: &ObjectKey,
    ) -> impl Iterator<Item = &'a OwnerRef> + use<'a> {
        let Self { key, object: owner } = self;
        let in_reach = cx
            .index
            .record(dependent)
            .filter(|each| owner.namespace.is_empty() || owner.namespace == *each.namespace());
        in_reach.into_iter().flat_map(|dependent| dependent.references_to(&key.uid)).filter(move |reference| {
            reference.name == owner.name && cx.kinds.of_owner(reference).is_some_and(|(kind, _)| kind == key.kind)
        })
    }

    pub(super) fn waits_for(self, cx: &Context, queue: &WorkQueue, cascade: Cascade, dependent: &ObjectKey) -> bool {
        let has_dropped_owner = queue.has_dropped_owner(dependent, &self.key.uid);
        if cascade == Cascade::Orphan {
            return dependent != self.key && !has_dropped_owner;
        }
        if has_dropped_owner && cx.kinds.get(dependent.kind).is_some_and(|kind| !kind.is_synced()) {
            return false;
        }
        // The owner also waits for one attempt on a dependent that does not block. If another finalizer held the
        // owner afterwards, it would count as alive, and that dependent would stay.
        let untried = matches!(queue.stage(dependent), Some(Stage::Queued | Stage::InFlight | Stage::Waiting))
            && cx.index.get(dependent).is_some_and(|object| !object.is_deleting());
        self.references_in(cx, dependent).any(|reference| untried || reference.blocks())
    }
}
