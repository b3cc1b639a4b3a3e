//! What is known of one kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Reason, Resource, Time};
use crate::store::watch::{Interruption, SyncState, Watch};

/// Who stores a kind, by its APIService.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    /// kube-apiserver does, so its resourceVersions are etcd's revisions.
    Local,
    Aggregated,
    Unknown,
}

pub(crate) struct Kind {
    pub(crate) resource: Arc<Resource>,
    pub(crate) watch: Option<Watch>,
    /// Kept here, because a removed kind loses its APIService before its last events have come.
    pub(crate) storage: Storage,
    /// Whether a CRD defines it, or has.
    pub(crate) is_custom: bool,
    /// How many writes were refused, by controller.
    pub(crate) refusals: BTreeMap<&'static str, u64>,
    /// Counted here, so that the counts are dropped with the kind.
    pub(crate) deletions: BTreeMap<Reason, u64>,
    /// Set once discovery no longer lists the kind. Its watch stays open until then at most.
    pub(super) draining_until: Option<Time>,
}

impl Kind {
    pub(crate) fn state(&self) -> Option<&SyncState> {
        self.watch.as_ref().map(|watch| &watch.state)
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.state() == Some(&SyncState::Synced)
    }

    pub(crate) fn is_failing(&self) -> bool {
        matches!(self.state(), Some(SyncState::Failed(_)))
    }

    pub(crate) fn is_served(&self) -> bool {
        self.draining_until.is_none()
    }

    /// The revision up to which the index has this kind's changes. `None` if its revisions cannot be compared.
    pub(crate) fn position(&self) -> Option<u64> {
        self.watch.as_ref().filter(|_| self.storage == Storage::Local)?.position
    }

    pub(crate) fn interruption(&self) -> Option<Interruption> {
        self.watch.as_ref()?.interruption
    }
}
