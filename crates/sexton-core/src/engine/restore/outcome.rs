//! The outcome of a restore check.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Time;
use crate::store::{Kind, KindId, Kinds, ObjectKey, Storage};

/// How much of what the watches had shown is confirmed to be in etcd.
#[derive(Default)]
pub(crate) struct RestoreOutcome {
    /// etcd holds the history that was seen up to this revision. `None` if it was, or may have been, restored.
    pub(crate) revision: Option<u64>,
    /// When the reads were planned. A later event came from a watch that has not broken since.
    pub(crate) as_of: Time,
    /// The kinds with later changes that could not be confirmed.
    pub(crate) unconfirmed: BTreeSet<KindId>,
    /// Up to where each kind's later events were confirmed.
    pub(super) replayed: BTreeMap<KindId, u64>,
    /// The objects that went in those events.
    pub(super) deleted: BTreeSet<ObjectKey>,
    /// The kinds whose CRDs have gone.
    pub(super) undefined: BTreeSet<KindId>,
}

impl RestoreOutcome {
    pub(crate) fn includes(&self, revision: u64) -> bool {
        self.revision.is_some_and(|outcome| revision <= outcome)
    }

    /// Whether an object that was seen to go at this revision is still gone.
    pub(crate) fn includes_deletion(&self, key: &ObjectKey, revision: u64) -> bool {
        self.includes(revision) || self.deleted.contains(key) || self.undefined.contains(&key.kind)
    }

    /// Whether it includes all that the index holds of a kind, so that its watch can go on.
    pub(crate) fn includes_kind(&self, kinds: &Kinds, id: KindId) -> bool {
        kinds.get(id).is_some_and(|kind| kind.position().is_some() && self.includes_history(id, kind) == Some(true))
    }

    /// Whether the index holds an unconfirmed change from a watch that has ended since.
    pub(crate) fn leaves_unconfirmed(&self, kinds: &Kinds, id: KindId) -> bool {
        let kind = kinds.get(id).filter(|kind| kind.storage == Storage::Local && !kind.is_synced());
        kind.and_then(|kind| self.includes_history(id, kind)) == Some(false)
    }

    /// `None` if the kind has no history.
    fn includes_history(&self, id: KindId, kind: &Kind) -> Option<bool> {
        let history = &kind.watch.as_ref()?.history;
        let (base, end) = history.base().zip(history.end())?;
        Some(self.includes(base) && (self.includes(end) || self.replayed.get(&id).is_some_and(|until| end <= *until)))
    }
}
