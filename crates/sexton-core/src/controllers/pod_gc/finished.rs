//! Which finished pods are over the threshold.

use std::collections::BTreeSet;

use crate::model::{Name, Object, PodLife};
use crate::store::ObjectKey;

/// The least goes first: evicted pods, then the oldest, then by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    is_not_evicted: bool,
    created_at: u32,
    name: Name,
    key: ObjectKey,
}

impl Rank {
    /// `None` unless the pod has finished.
    pub(super) fn of(key: ObjectKey, pod: &Object, life: &PodLife) -> Option<Self> {
        let (is_not_evicted, created_at) = (!life.is_evicted, life.created_at);
        life.has_finished.then(|| Self { is_not_evicted, created_at, name: pod.name.clone(), key })
    }
}

/// Every rank in `surplus` is below every rank in `kept`.
pub(super) struct FinishedPods {
    /// Zero turns the rule off.
    threshold: usize,
    kept: BTreeSet<Rank>,
    surplus: BTreeSet<Rank>,
}

impl FinishedPods {
    pub(super) fn new(threshold: usize) -> Self {
        Self { threshold, kept: BTreeSet::new(), surplus: BTreeSet::new() }
    }

    /// Gives the pod that this puts over the threshold.
    pub(super) fn replace(&mut self, old: Option<Rank>, new: Option<Rank>) -> Option<ObjectKey> {
        if self.threshold == 0 || old == new {
            return None;
        }
        if let Some(old) = old.filter(|old| !self.surplus.remove(old))
            && self.kept.remove(&old)
        {
            self.kept.extend(self.surplus.pop_last());
        }
        self.kept.insert(new?);
        let first = if self.kept.len() > self.threshold { self.kept.pop_first()? } else { return None };
        self.surplus.insert(first.clone());
        Some(first.key)
    }

    pub(super) fn is_surplus(&self, rank: &Rank) -> bool {
        self.surplus.contains(rank)
    }

    pub(super) fn entries(&self) -> usize {
        self.kept.len() + self.surplus.len()
    }
}
