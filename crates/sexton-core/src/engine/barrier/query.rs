//! The barrier's queries and their results.

use crate::engine::barrier::gap::ReadGap;
use crate::model::{Name, Time};
use crate::store::{Kind, KindId, KindObject, Kinds, ObjectKey};

/// What a query looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BarrierScope {
    /// An owner's dependents that the index lacks, in every kind that can be collected.
    Dependents(OnGap),
    /// The same, but only in the kinds whose watches are not synced.
    UnsyncedDependents,
    /// A namespace's pods.
    Pods,
    /// All that a namespace holds.
    Content(OnGap),
    /// The objects of one kind in a namespace that the index lacks.
    Unindexed(KindId, OnWatchLag),
    /// Only a kind's current revision.
    Revision(KindId),
}

/// What a round does about the other kinds once one cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OnGap {
    /// Skip them, which makes a long wait cheap. A result with a gap then says nothing about them.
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

    /// Whether the controller reads the index too, so that the result holds only what the index lacks.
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

/// Pairs a result with its query, since an earlier query about the same object may still be running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BarrierId(pub(super) u64);

/// A result with nothing found and no gaps proves that no such object existed when the query was submitted.
pub(crate) struct BarrierResult {
    pub(crate) barrier_id: BarrierId,
    pub(crate) asked_at: Time,
    pub(crate) about: ObjectKey,
    /// Where to look; empty for everywhere.
    pub(crate) namespace: Name,
    pub(crate) found: Vec<KindObject>,
    pub(crate) gaps: Vec<ReadGap>,
    /// For a query about one kind, the highest revision at which it was read.
    pub(crate) revision: Option<u64>,
}
