//! Why a controller writes an object.

use std::fmt;

/// Why an object is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reason {
    /// Every owner is proved absent.
    OwnersGone,
    /// No owner lives, and one is being deleted in the foreground.
    OwnerDeleting,
    /// Another owner lives, so only the references to departed owners go.
    OtherOwnerLives,
    /// An owner is being deleted with the orphan policy.
    Orphaned,
    /// Foreground deletions wait for each other.
    Cycle,
    /// No dependent is left to wait for.
    DependentsDone,
    /// A kind stayed unreadable for the whole of the orphan wait.
    OrphanWaitOver,
    /// The namespace is being deleted.
    NamespaceDeleting,
    /// It was stored after its namespace had been finalized.
    NamespaceGone,
    /// The namespace is proved empty.
    NamespaceEmpty,
    /// The quota was counted.
    Counted,
    /// A claim or a volume lacks its protection.
    Unprotected,
    /// Nothing uses a claim or a volume that is being deleted.
    Unused,
    /// A test cluster has no kubelet to end a pod's deletion.
    NoKubelet,
    /// It is the orphan record of an owner that has gone, and no dependent names that owner any more.
    RecordSpent,
    /// A Job's `ttlSecondsAfterFinished` has passed.
    Expired,
    /// More pods have finished than are kept, and this one is among the first to go.
    OverThreshold,
    /// The pod's node is proved absent.
    NodeGone,
    /// The pod is being deleted, and its node is out of service.
    NodeOutOfService,
    /// The pod is being deleted, and was never scheduled.
    NeverScheduled,
}

impl Reason {
    /// A stable word for metrics and logs.
    pub fn label(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::OwnersGone => ("owners_gone", "its owners are gone"),
            Self::OwnerDeleting => ("owner_deleting", "its owner is being deleted in the foreground"),
            Self::OtherOwnerLives => ("other_owner_lives", "an owner is gone or going, but another lives"),
            Self::Orphaned => ("orphaned", "its owner is being deleted with the orphan policy"),
            Self::Cycle => ("cycle", "foreground deletions were waiting for each other"),
            Self::DependentsDone => ("dependents_done", "no dependent is left to wait for"),
            Self::OrphanWaitOver => ("orphan_wait_over", "a kind stayed unreadable for the whole orphan wait"),
            Self::NamespaceDeleting => ("namespace_deleting", "the namespace is being deleted"),
            Self::NamespaceGone => ("namespace_gone", "it was stored after its namespace had gone"),
            Self::NamespaceEmpty => ("namespace_empty", "the namespace is empty"),
            Self::Counted => ("counted", "its limits or its usage changed"),
            Self::Unprotected => ("unprotected", "it lacks its protection finalizer"),
            Self::Unused => ("unused", "nothing uses it"),
            Self::NoKubelet => ("no_kubelet", "no kubelet will end its deletion"),
            Self::RecordSpent => ("record_spent", "no dependent of the owner that it records is left"),
            Self::Expired => ("expired", "its ttlSecondsAfterFinished has passed"),
            Self::OverThreshold => ("over_threshold", "more pods have finished than are kept"),
            Self::NodeGone => ("node_gone", "its node is gone"),
            Self::NodeOutOfService => ("node_out_of_service", "it is terminating on a node that is out of service"),
            Self::NeverScheduled => ("never_scheduled", "it is terminating, and was never scheduled"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}
