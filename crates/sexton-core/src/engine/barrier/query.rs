//! What can be asked of the barrier, and what it answers.

use std::sync::Arc;

use crate::engine::barrier::gap::ReadGap;
use crate::model::{Name, Object, Time};
use crate::store::{Kind, KindId, Kinds, ObjectKey};

/// What a question is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BarrierScope {
    /// An owner and its dependents, of every kind that can be collected, as far as the index lacks them.
    Dependents(OnGap),
    /// The same, of the kinds that are not synced.
    UnsyncedDependents,
    /// A namespace's pods.
    Pods,
    /// All that a namespace holds.
    Content(OnGap),
    /// The objects of one kind in a namespace, as far as the index lacks them.
    Unindexed(KindId, OnWatchLag),
    /// Only a kind's current revision.
    Revision(KindId),
}

/// What to do about the kinds that can be read, while another cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OnGap {
    /// Leave them, which makes waiting cheap. An answer with a gap then says nothing of them.
    Stop,
    Continue,
}

/// Whether to wait for a watch to reach the current revision, which is cheaper than a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OnWatchLag {
    List,
    Wait,
}

impl BarrierScope {
    pub(super) fn is_about_owners(self) -> bool {
        matches!(self, Self::Dependents(_) | Self::UnsyncedDependents)
    }

    /// Whether the asker reads the index, and needs to hear only of what that lacks.
    pub(super) fn builds_on_index(self) -> bool {
        !matches!(self, Self::Pods | Self::Content(_))
    }

    pub(super) fn needs_discovery(self) -> bool {
        self.is_about_owners() || matches!(self, Self::Content(_))
    }

    pub(super) fn stops_at(self, gap: &ReadGap) -> bool {
        match self {
            Self::Dependents(OnGap::Stop) => gap.holds_owners(),
            Self::Content(OnGap::Stop) => gap.holds_namespaces(),
            _ => false,
        }
    }

    pub(super) fn stops_at_gaps(self) -> bool {
        matches!(self, Self::Dependents(OnGap::Stop) | Self::Content(OnGap::Stop))
    }

    pub(super) fn covers(self, id: KindId, kind: &Kind, kinds: &Kinds) -> bool {
        let resource = &kind.resource;
        match self {
            Self::Pods => resource.is_pod(),
            // A stale group is a gap of its own, and the two groups of Events hold the same objects.
            Self::Content(_) if resource.is_among(&kinds.stale) || resource.is("events.k8s.io", "events") => false,
            Self::Content(_) => resource.namespaced && resource.verbs.list && resource.verbs.delete,
            Self::Dependents(_) => resource.is_collectable(),
            Self::UnsyncedDependents => resource.is_collectable() && !kind.is_synced(),
            Self::Unindexed(asked, _) | Self::Revision(asked) => asked == id,
        }
    }
}

/// Tells an answer from that to an earlier question about the same object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BarrierId(pub(super) u64);

/// With nothing found and no gaps, there were none when the question was asked.
pub(crate) struct BarrierResult {
    pub(crate) barrier_id: BarrierId,
    pub(crate) asked_at: Time,
    pub(crate) about: ObjectKey,
    /// Where to look; empty for everywhere.
    pub(crate) namespace: Name,
    pub(crate) found: Vec<(KindId, Arc<Object>)>,
    pub(crate) gaps: Vec<ReadGap>,
    /// For a question about one kind, the highest revision at which it was read.
    pub(crate) revision: Option<u64>,
}
