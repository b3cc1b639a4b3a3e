//! A record of the latest deletions, from which a test cluster explains a failed test.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sexton_core::{Edit, Reason, Reply, Request};

const CAPACITY: usize = 10_000;

/// A deletion that the API server accepted.
#[derive(Clone, Debug)]
pub struct Deletion {
    /// The kind, as `plural.group`.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// Why it was deleted.
    pub reason: Reason,
    /// Its owners, with their uids.
    pub owners: String,
}

/// Clones share their entries.
#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Mutex<VecDeque<Deletion>>>);

impl Journal {
    /// Oldest first.
    pub fn deletions(&self) -> Vec<Deletion> {
        self.entries().iter().cloned().collect()
    }

    pub(crate) fn record(&self, request: &Request, reply: &Reply) {
        let Request::Write { resource, object, edit: Edit::Delete(_) | Edit::DeleteNow, reason } = request else {
            return;
        };
        if matches!(reply, Reply::Failed(_)) {
            return;
        }
        let mut entries = self.entries();
        if entries.len() == CAPACITY {
            entries.pop_front();
        }
        entries.push_back(Deletion {
            resource: resource.to_string(),
            namespace: object.namespace.to_string(),
            name: object.name.to_string(),
            reason: *reason,
            owners: crate::log::owners(object),
        });
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Deletion>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
