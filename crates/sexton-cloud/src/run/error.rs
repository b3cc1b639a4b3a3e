//! Why a reconcile failed.

use crate::cloud::{self, ErrorKind};
use crate::cluster;

pub(super) type Result<T, E = ReconcileError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(super) enum ReconcileError {
    #[error(transparent)]
    Kubernetes(#[from] cluster::Error),
    #[error(transparent)]
    Cloud(#[from] cloud::Error),
    /// No request failed, but the reconcile cannot go on.
    #[error("{0}")]
    Other(String),
}

impl ReconcileError {
    pub(super) fn other(message: impl Into<String>) -> Self {
        Self::Other(message.into())
    }

    pub(super) fn is_conflict(&self) -> bool {
        matches!(self, Self::Kubernetes(error) if error.is_conflict())
    }

    pub(super) fn is_in_use(&self) -> bool {
        matches!(self, Self::Cloud(error) if error.kind == ErrorKind::InUse)
    }

    /// Whether the error is expected to clear by itself, so that the object does not count as failing.
    pub(super) fn is_transient(&self) -> bool {
        self.is_conflict() || self.is_in_use()
    }
}
